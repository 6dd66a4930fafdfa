"""Changes a machine's moves, and adds states, so that it makes fewer mistakes on some traces."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from keras_nsr.search.automata.machine import UNKNOWN, Machine, Run

MOST_REPEATS = 3  # of one mistake at one entry. More are no misreading, however rare the entry
_MOST_SPLITS = 16
_SPLITS_TRIED = 4  # for each that is made


def rerouted(run: Run) -> Run:
    """Sends each entry to the state that leaves the fewest errors, for as long as that helps."""
    while run.errors >= 1 and run.machine.states > 1:
        errors, moves = run.errors_by_move(unknown_is_wrong=True), run.machine.moves
        gains = run.at_own_moves(errors) - errors.min(axis=-1)
        # Changes may spoil each other, so failing all at once, the best one is tried alone.
        choices = (gains >= 1, gains >= max(1, gains.max()))
        tables = (np.where(chosen, errors.argmin(axis=-1), moves) for chosen in choices)
        trials = (run.with_moves(table) for table in tables)
        better = next((trial for trial in trials if trial.errors < run.errors), None)
        if better is None:
            break
        run = better
    return run.pruned()


def with_more_states(run: Run) -> Run:
    """Gives a move a state of its own, for as long as that mends a repeated mistake.

    Gradient descent often leaves two rare cases in one state, and most often in the first.
    """
    moves = run.machine.moves
    run = rerouted(_with_a_copy(run, 0, moves == 0))
    for _ in range(_MOST_SPLITS):
        if run.totals(run.is_wrong).max() <= MOST_REPEATS:
            break
        trials = (trial for trial in _splits(run) if repeats(trial, run) > MOST_REPEATS)
        best = min(trials, key=lambda trial: trial.errors, default=run)
        if best.errors >= run.errors - MOST_REPEATS:
            break
        run = best
    return run


def _splits(run: Run) -> Iterator[Run]:
    """Of the moves after which mistakes are both many and likely."""
    moves = run.machine.moves
    errors = run.at_own_moves(run.errors_by_move(unknown_is_wrong=True))
    shares = errors / (1 + run.totals(run.traces.later_weights))
    entries = np.arange(moves.size).reshape(moves.shape)
    for entry in np.argsort(-errors * shares, axis=None)[:_SPLITS_TRIED]:
        yield rerouted(_with_a_copy(run, moves.flat[entry], entries == entry))


def _with_a_copy(run: Run, state: int, leads_there: np.ndarray) -> Run:
    """With one more state, which has the moves of `state`, and to which some entries lead."""
    moves = np.where(leads_there, run.machine.states, run.machine.moves)
    return run.with_moves(np.concatenate([moves, moves[[state]]]))


def moore_forms(run: Run) -> list[Machine]:
    """The nearest machine in which the state after a step decides the answer, if there is one.

    Each answer then tests a move too. Otherwise only later answers do, and in a comparison of long
    numbers those seldom depend on it.
    """
    moves, answers = run.machine.moves, run.answers
    is_known = (moves != UNKNOWN) & (answers != UNKNOWN)
    votes = np.zeros((run.machine.states, run.traces.classes))
    evidence = run.totals(run.traces.later_weights)
    np.add.at(votes, (moves[is_known], answers[is_known]), evidence[is_known])
    of_state = np.where(votes.any(axis=1), votes.argmax(axis=1), UNKNOWN)

    must_change = is_known & (of_state[moves] != answers)
    would_fit = of_state == answers[..., None]
    if not must_change.any() or not would_fit[must_change].any(axis=-1).all():
        return []
    errors = np.where(would_fit, run.errors_by_move(unknown_is_wrong=True), np.inf)
    return [replace(run.machine, moves=np.where(must_change, errors.argmin(axis=-1), moves))]


def repeats(run: Run, changed: Run) -> int:
    """The most sure answers of any one entry of `run` that a change has spoiled."""
    is_spoiled = changed.is_wrong & ~run.is_wrong & run.traces.is_sure
    return int(np.bincount(run.entries[is_spoiled]).max(initial=0))
