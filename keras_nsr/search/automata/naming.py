"""Numbers a machine's symbols and states so that a short formula describes it, if one can.

Learned symbols have no numbers of their own, but the answers suggest some. In a table of sums, the
symbols' mean answers are in the order of the digits. In a table of sums mod 10 they are all alike,
and the row of the symbol for 0 lists the digits.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

import numpy as np

from keras_nsr.search.automata.formulas import (
    MOST_OPERATIONS,
    Formulas,
    Term,
    formula_finder,
    value_of,
)
from keras_nsr.search.automata.machine import UNKNOWN, Run
from keras_nsr.search.automata.merging import STRAY, Alphabet, typical
from keras_nsr.search.regression import least_squares

_MOST_NAMINGS = 64


@dataclass(frozen=True)
class Column:
    """The moves or the answers of a machine. The arrays are by state, and then by each symbol.

    Attributes:
        entries: Each that the traces have met, and elsewhere `UNKNOWN`.
        decided: Those of them that a formula must give.
        formula: One that does, if it has been found.
    """

    entries: np.ndarray
    decided: np.ndarray
    formula: Term | None = None


@dataclass(frozen=True)
class Named:
    """A machine with its final numbers.

    Attributes:
        axes: The states, and then each input's symbols, as they lie along the columns' axes.
        legends: Of shape `(inputs, symbols)`: the number that each of the soft layer's symbols now
            has, or `UNKNOWN` if it is out of use.
        moves: The next states.
        answers: The classes.
        by_new_state: The answers with the state after the step as their only axis, if it decides
            them.
    """

    axes: tuple[tuple[int, ...], ...]
    legends: np.ndarray
    moves: Column
    answers: Column
    by_new_state: Column | None = None

    @property
    def grid(self) -> np.ndarray:
        """A row for each axis, with a column for each entry."""
        return np.array(np.meshgrid(*self.axes, indexing="ij")).reshape(len(self.axes), -1)


def named(run: Run, alphabets: Sequence[Alphabet]) -> Named:
    """The machine under the numbers that give it the most formulas, and of those the shortest."""
    moves, answers, strays = _columns(run)
    sizes = (*moves.entries.shape, run.traces.classes, int(answers.entries.max()) + 1)
    formulas = formula_finder([*sizes, *(size - 1 for size in sizes)])

    count = run.machine.legends.shape[1]
    options = [list(_namings(answers.decided, alphabet, count)) for alphabet in alphabets]
    candidates = []
    for namings in islice(product(*options), _MOST_NAMINGS):
        names = [np.arange(size) for size in moves.entries.shape[1:]]
        for alphabet, naming in zip(alphabets, namings, strict=True):
            names = [naming if index in alphabet else old for index, old in enumerate(names)]
        candidates.append(_renamed(run.machine.legends, moves, answers, names))

    best = candidates[0]
    for operations in range(MOST_OPERATIONS + 1):
        for index, candidate in enumerate(candidates):
            candidates[index] = _with_formulas(candidate, formulas, operations)
            best = max(best, candidates[index], key=lambda machine: -_tables_in(machine))
            if not _tables_in(best):
                return _checked(best, run, strays)
        if operations < MOST_OPERATIONS and _have_rivals(candidates, formulas, operations):
            break
    return _checked(best, run, strays)


def _have_rivals(
    candidates: Sequence[Named], formulas: Callable[..., Formulas], operations: int
) -> bool:
    """Whether two formulas give the answers, as `a - b` and `Abs(a - b)` do where `a >= b`.

    A longer one would then be a mere guess at the other entries.
    """
    matches = (formulas(x.axes).all_matching(x.answers.decided, operations) for x in candidates)
    return any(len(found) > 1 for found in matches)


def _columns(run: Run) -> tuple[Column, Column, float]:
    """The moves, the answers, and how often an entry is used that only misreadings may have met.

    A move is decided if any other would get a sure answer wrong.
    """
    moves = run.machine.moves
    errors = run.errors_by_move(unknown_is_wrong=False)
    own = run.at_own_moves(errors)[..., None]
    uses = run.totals(run.traces.is_read)
    is_beyond_doubt = run.totals(run.traces.is_read & np.logical_not(run.traces.is_doubtful)) > 0
    is_stray = _is_rare(uses) & ~is_beyond_doubt
    is_move_decided = ((errors < own + 0.5).sum(axis=-1) == 1) & ~is_stray
    is_answer_decided = (run.votes.max(axis=-1) >= 1) & ~is_stray
    return (
        Column(moves, np.where(is_move_decided, moves, UNKNOWN)),
        Column(run.answers, np.where(is_answer_decided, run.answers, UNKNOWN)),
        float(uses[is_stray].sum()),
    )


def _is_rare(uses: np.ndarray) -> np.ndarray:
    """Whether each entry is, beside the others of its state."""
    return np.array([of_state < STRAY * typical(of_state) for of_state in uses])


def _namings(answers: np.ndarray, alphabet: Alphabet, count: int) -> Iterator[np.ndarray]:
    """Distinct numbers below `count` for the alphabet's symbols: their ranks, or their answers."""
    by_symbol = [np.moveaxis(answers, 1 + index, -1) for index in alphabet]
    size = by_symbol[0].shape[-1]
    ranks = _effects(answers, alphabet[0]).argsort(kind="stable").argsort()
    lines = np.concatenate([table.reshape(-1, size) for table in by_symbol])
    lines = np.array([_completed(line) for line in lines])
    for naming in dict.fromkeys(map(tuple, [ranks, *lines, size - 1 - ranks, ranks + 1])):
        if len(set(naming)) == size and min(naming) >= 0 and max(naming) < count:
            yield np.array(naming)


def _effects(answers: np.ndarray, index: int) -> np.ndarray:
    """What each of an input's symbols adds to the answer, by least squares on the known entries."""
    places = np.nonzero(answers != UNKNOWN)
    indicators = [np.eye(size)[place] for size, place in zip(answers.shape, places, strict=True)]
    if not len(places[0]):
        return np.zeros(answers.shape[1 + index])
    fit = least_squares(np.hstack(indicators), answers[places].astype(float), precision=1e-9)
    return np.split(fit.coefficients, np.cumsum(answers.shape))[1 + index].round(6)


def _completed(line: np.ndarray) -> np.ndarray:
    """With one unknown answer taken for the first number that the others leave out."""
    if (line == UNKNOWN).sum() != 1:
        return line
    return np.where(line == UNKNOWN, np.setdiff1d(np.arange(len(line)), line)[0], line)


def _renamed(legends: np.ndarray, moves: Column, answers: Column, names: list[np.ndarray]) -> Named:
    """With the symbols in the order of their names, and the states as they are first reached."""
    orders = [np.argsort(naming) for naming in names]
    by_name = np.ix_(np.arange(len(moves.entries)), *orders)
    states = _breadth_first(moves.decided[by_name], moves.entries[by_name])
    index = np.ix_(np.array(states), *orders)
    numbers = np.append(np.argsort(states), UNKNOWN)  # which `UNKNOWN` itself, as an index, picks
    pairs = zip(names, legends, strict=True)
    return Named(
        (tuple(range(len(states))), *(tuple(sorted(naming.tolist())) for naming in names)),
        np.array([np.append(naming, UNKNOWN)[legend] for naming, legend in pairs]),
        Column(numbers[moves.entries[index]], numbers[moves.decided[index]]),
        Column(answers.entries[index], answers.decided[index]),
    )


def _breadth_first(*tables: np.ndarray) -> list[int]:
    """The states, by the moves of the first table as far as they go, and then by the next's."""
    order = [0]
    for moves in tables:
        for state in order:  # which grows
            ends = dict.fromkeys(moves[state].ravel().tolist())
            order += [end for end in ends if end != UNKNOWN and end not in order]
    return order


def _with_formulas(machine: Named, formulas: Callable[..., Formulas], operations: int) -> Named:
    """With any formulas of this length, for the columns that have none yet."""

    def searched(column: Column, axes: tuple[tuple[int, ...], ...], length: int) -> Column:
        if column.formula is not None:
            return column
        return replace(column, formula=formulas(axes).matching(column.decided, length))

    moves = replace(machine.moves, formula=0)
    if len(machine.axes[0]) > 1:
        moves = searched(machine.moves, machine.axes, operations)
        if moves.formula is not None and not _is_closed(moves.formula, machine):
            moves = machine.moves
    machine = replace(machine, moves=moves)
    by_new_state = _by_new_state(machine)
    if by_new_state is None:
        answers = searched(machine.answers, machine.axes, operations)
        return replace(machine, answers=answers, by_new_state=None)
    # It has one axis, so every length is quickly tried.
    for length in range(MOST_OPERATIONS):
        by_new_state = searched(by_new_state, machine.axes[:1], length)
    return replace(machine, by_new_state=by_new_state)


def _is_closed(formula: Term, machine: Named) -> bool:
    """Whether it leads only to the machine's states. A counter may go on beyond them."""
    return bool(np.isin(value_of(formula, machine.grid), machine.axes[0]).all())


def _by_new_state(machine: Named) -> Column | None:
    """The answers as a function of the state after the step, if all that count are one."""
    answers, ends = machine.answers.entries.ravel(), machine.moves.entries.ravel()
    if len(machine.axes[0]) == 1:
        return None
    if machine.moves.formula is not None:
        answers, ends = (
            machine.answers.decided.ravel(),
            value_of(machine.moves.formula, machine.grid),
        )
    answers, ends = answers[answers != UNKNOWN], ends[answers != UNKNOWN]
    by_state = np.full(len(machine.axes[0]), UNKNOWN)
    by_state[ends] = answers
    if UNKNOWN in ends or UNKNOWN in by_state[1:] or (by_state[ends] != answers).any():
        return None
    return Column(by_state, by_state)


def _tables_in(machine: Named) -> int:
    """Of a row for each entry."""
    has_answers = machine.answers.formula is not None or machine.by_new_state is not None
    return (machine.moves.formula is None) + (not has_answers)


def _checked(machine: Named, run: Run, strays: float) -> Named:
    """Without its formulas, if they get more of the sure answers wrong than strays account for.

    A formula has only had to give the decided entries, and the others may be wrong together.
    """
    traces, grid = run.traces, machine.grid
    moves, answers = (
        column.entries.ravel() if column.formula is None else value_of(column.formula, grid)
        for column in (machine.moves, machine.answers)
    )
    if machine.by_new_state is not None:
        answers = machine.by_new_state.entries[moves]
    places = [
        np.searchsorted(axis, legend[traces.symbols[..., index]])
        for index, (axis, legend) in enumerate(zip(machine.axes[1:], machine.legends, strict=True))
    ]
    errors, states = 0.0, np.zeros(len(traces.symbols), int)
    for step in range(traces.symbols.shape[1]):
        entry = (states, *(place[:, step] for place in places))
        flat = np.ravel_multi_index(entry, machine.moves.entries.shape, mode="clip")
        errors += traces.weights[answers[flat] != traces.answers[:, step], step].sum()
        states = moves[flat]
    if errors <= run.errors + strays + 0.5:
        return machine
    columns = (replace(column, formula=None) for column in (machine.moves, machine.answers))
    return Named(machine.axes, machine.legends, *columns)
