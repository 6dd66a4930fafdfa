"""Merges the states and the symbols that act alike on some traces.

This is evidence-driven state merging (Lang, Pearlmutter and Price, 1998), with two changes. It
starts from a learned machine and not from the traces' prefix tree, and a merge is judged by running
the traces, so that a move which little data has trained cannot forbid it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from keras_nsr.search.automata.machine import UNKNOWN, Machine, Run, Traces
from keras_nsr.search.automata.mending import (
    MOST_REPEATS,
    moore_forms,
    repeats,
    rerouted,
    with_more_states,
)

Alphabet: TypeAlias = tuple[int, ...]  # the inputs whose symbols one reader gives

_SCREENING_ROWS = 300  # on which most merges fail
# A reader may learn a few training examples by heart, under the wrong symbol or a spare one.
_MISREADINGS = 2  # from `_ENOUGH_USES` on
_ENOUGH_USES = 200
_MISREAD_SHARE = 0.005  # of a symbol's uses, beside those
STRAY = 0.1  # of a typical symbol's uses, below which a symbol may be a spare one
_STRAY_LOSS = 0.25  # the share of such a symbol's uses that merging it may get wrong
_MOORE_LOSS = 0.1  # errors for each entry, whose move its answer then decides
_ENTRY_COST = 0.5  # in wrong labels


def fitted(
    machine: Machine, traces: Traces, labels: np.ndarray, alphabets: Sequence[Alphabet]
) -> Run:
    """As `smallest`, but mended by the true answers, if they pay for any entries that it gains.

    The soft machine's answers are free of the labels' noise, but may share its mistakes.
    """
    plain = smallest(machine, traces, alphabets)
    labelled = replace(traces, answers=labels, is_sure=labels != UNKNOWN)

    def errors(run: Run) -> int:
        return int((labelled.is_due & (run.given != labels)).sum())

    if not errors(plain):
        return plain
    mended = smallest(with_more_states(Run(machine, labelled)).machine, labelled, alphabets)
    return min(plain, mended, key=lambda run: errors(run) + _ENTRY_COST * run.size)


def smallest(machine: Machine, traces: Traces, alphabets: Sequence[Alphabet]) -> Run:
    """A machine with the fewest states and symbols that gives the answers about as well.

    Args:
        machine: The likeliest moves of a soft one.
        traces: Its answers.
        alphabets: The groups of inputs whose symbols have been learned. Other symbols are given, so
            they keep their numbers, and without any learned ones no sure answer may change.
    """
    run = rerouted(Run(machine, traces))
    while True:
        size = run.size
        for alphabet in alphabets:
            run = _with_fewer_symbols(run, alphabet)
        run = rerouted(_with_fewer_states(_compact(run, alphabets), bool(alphabets)))
        allowance = _MOORE_LOSS * run.size if alphabets else 0
        run = _best_of(run, moore_forms(run), allowance)
        if run.size >= size:
            return _compact(run, alphabets)


def _with_fewer_symbols(run: Run, alphabet: Alphabet) -> Run:
    """Tries each symbol, from the rarest on."""
    uses = _symbol_uses(run, alphabet)
    for symbol in _rarest_first(uses):
        is_stray = uses[symbol] < STRAY * typical(uses)
        allowance = _misreadings(uses[symbol]) + _MISREAD_SHARE * uses[symbol]
        if is_stray:
            allowance = _MISREADINGS + _STRAY_LOSS * uses[symbol]
        evidence = run.totals(run.traces.later_weights)
        merge = partial(_with_symbols_merged, run.machine, evidence, alphabet, symbol)
        others = [other for other in _rarest_first(uses)[::-1] if other != symbol]
        if typical(uses) < _ENOUGH_USES:
            others = [other for other in others if _stands_in_for(run, alphabet, other, symbol)]
        run = _best_of(run, list(map(merge, others)), allowance)
        uses = _symbol_uses(run, alphabet)
    return run


def _stands_in_for(run: Run, alphabet: Alphabet, other: int, symbol: int) -> bool:
    """Whether it was met in most of the symbol's entries. Two that never were cannot disagree."""
    is_met = run.totals(run.traces.is_read) > 0
    by_symbol = np.hstack(
        [np.moveaxis(is_met, 1 + i, 0).reshape(is_met.shape[1 + i], -1) for i in alphabet]
    )
    return bool(by_symbol[other][by_symbol[symbol]].mean() > 0.5)


def _with_fewer_states(run: Run, is_read: bool) -> Run:
    """Tries each state but the first, from the rarest on."""
    for state in _rarest_first(_state_uses(run)):
        uses = _state_uses(run)
        if state == 0 or not uses[state]:
            continue
        allowance = _misreadings(uses[state]) if is_read else 0
        may_be_alike = _conflicts(run, state) < allowance + 0.5
        evidence = run.totals(run.traces.later_weights)
        merges = [
            _with_states_merged(run.machine, evidence, state, other, folds)
            for other in _rarest_first(uses)[::-1]
            for folds in (False, True)
            if other != state and may_be_alike[other]
        ]
        run = _best_of(run, merges, allowance)
    return run


def _conflicts(run: Run, state: int) -> np.ndarray:
    """For each other state, the weight of the answers that would be outvoted if they were one."""
    votes = run.votes.reshape(run.machine.states, -1, run.traces.classes)
    apart = votes.max(axis=-1) + votes[state].max(axis=-1)
    return (apart - (votes + votes[state]).max(axis=-1)).sum(axis=1)


def _misreadings(uses: float) -> float:
    return _MISREADINGS * min(1.0, uses / _ENOUGH_USES)


def _best_of(run: Run, merges: list[Machine], allowance: float) -> Run:
    """The merge with the fewest errors, and of those the fewest entries. Failing any, `run`."""
    limit = run.errors + int(allowance) + 0.5
    few = run.traces.first(_SCREENING_ROWS)
    trials = (Run(merge, run.traces) for merge in merges if Run(merge, few).errors < limit + 0.5)
    good = (x for x in trials if x.errors < limit and repeats(run, x) <= MOST_REPEATS)
    best = min(good, key=lambda trial: (round(trial.errors), trial.size, trial.errors), default=run)
    return best.pruned()


def _with_symbols_merged(
    machine: Machine, evidence: np.ndarray, alphabet: Alphabet, symbol: int, into: int
) -> Machine:
    """Of two moves, the one with more evidence stays."""
    moves, evidence, legends = machine.moves.copy(), evidence.copy(), machine.legends.copy()
    for index in alphabet:
        by_symbol, support = (np.moveaxis(array, 1 + index, 0) for array in (moves, evidence))
        by_symbol[into] = np.where(support[symbol] > support[into], *by_symbol[[symbol, into]])
        support[into] += support[symbol]
        legends[index, legends[index] == symbol] = into
    return Machine(moves, legends)


def _with_states_merged(
    machine: Machine, evidence: np.ndarray, state: int, into: int, folds: bool
) -> Machine:
    """Of two moves, the one with more evidence stays. With `folds`, their ends are merged too."""
    moves, evidence = machine.moves.copy(), evidence.copy()
    merged_into = np.arange(machine.states)
    pending = [(state, into)]
    while pending:
        kept, dropped = sorted(merged_into[list(pending.pop())])
        if kept == dropped:
            continue
        if folds:
            ends = moves[[kept, dropped]].reshape(2, -1).T
            pending += set(map(tuple, ends[(ends != UNKNOWN).all(axis=1)].tolist()))
        moves[kept] = np.where(evidence[dropped] > evidence[kept], *moves[[dropped, kept]])
        evidence[kept] += evidence[dropped]
        merged_into[merged_into == dropped] = kept
    return replace(machine, moves=np.where(moves == UNKNOWN, UNKNOWN, merged_into[moves]))


def _compact(run: Run, alphabets: Sequence[Alphabet]) -> Run:
    """Without the states and the learned symbols that are out of use."""
    moves, legends = run.machine.moves, run.machine.legends.copy()
    is_used = _state_uses(run) > 0
    moves = _renumbering(is_used)(moves[is_used])
    for alphabet in alphabets:
        is_used = _symbol_uses(run, alphabet) > 0
        for index in alphabet:
            moves = moves.compress(is_used, axis=1 + index)
            legends[index] = _renumbering(is_used)(legends[index])
    return Run(Machine(moves, legends), run.traces)


def _renumbering(is_kept: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    numbers = np.where(is_kept, is_kept.cumsum() - 1, UNKNOWN)
    return np.append(numbers, UNKNOWN).take  # which `UNKNOWN` itself, as an index, picks


def _symbol_uses(run: Run, alphabet: Alphabet) -> np.ndarray:
    places = [run.places[index][run.traces.is_read] for index in alphabet]
    return np.bincount(np.concatenate(places), minlength=run.machine.moves.shape[1 + alphabet[0]])


def _state_uses(run: Run) -> np.ndarray:
    return run.totals(run.traces.is_read).reshape(run.machine.states, -1).sum(axis=1)


def _rarest_first(uses: np.ndarray) -> list[int]:
    """Those that are in use."""
    return [index for index in np.argsort(uses, kind="stable").tolist() if uses[index]]


def typical(uses: np.ndarray) -> float:
    """The count of the thing that the median use is of."""
    counts = np.sort(uses.ravel())
    return float(counts[np.searchsorted(counts.cumsum(), counts.sum() / 2)])


def period(machine: Machine, lengths: np.ndarray) -> int:
    """The stride at which answers after so many steps decide those at other lengths.

    On six bits, counting the ones and counting the zeros give the same parity, and on seven they
    do not. Such a rival applies one of the machine's symmetries to its state in every step.
    """
    gap = np.gcd.reduce(np.diff(lengths), initial=0)
    return int(np.lcm.reduce([order for order in _symmetries(machine) if gap % order == 0]))


def _symmetries(machine: Machine) -> Iterator[int]:
    """The order of each renaming of the states that leaves the moves as they are."""
    moves = machine.moves.reshape(machine.states, -1)
    for first in range(machine.states):
        image, pending = {0: first}, [0]
        while pending and len(set(image.values())) == len(image):
            state = pending.pop()
            pairs = zip(moves[state].tolist(), moves[image[state]].tolist(), strict=True)
            ends = {pair for pair in pairs if UNKNOWN not in pair}
            pending += {end for end, _ in ends} - image.keys()
            image = dict(ends) | image
            if not ends <= image.items():
                break
        else:
            if sorted(image.values()) == sorted(image):
                yield _order(image)


def _order(image: dict[int, int]) -> int:
    order, state = 1, image[0]
    while state != 0:
        order, state = order + 1, image[state]
    return order
