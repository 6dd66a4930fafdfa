"""Among programs that give the same labels, the one that adds least to what the data shows.

The shortest program is not always that one. A register starts at 0 for free, and a sign that
changes at each step costs no more than one that stays.
"""

from collections.abc import Iterator
from itertools import combinations, islice, product

import numpy as np

from keras_nsr.search.programs.layout import (
    BRANCHES,
    CONSTANT,
    IF_FALSE,
    IF_TRUE,
    START,
    is_carried,
    without_dead_code,
)
from keras_nsr.search.programs.probing import Sequences, period, uneven_sides, unshown_sides
from keras_nsr.search.programs.shortening import lengths

# Bits by which two programs may differ and be about equally short. A start at the first item
# takes 1, and a count of the items that fail a test, taken from their number, about 2 more than
# a count of those that pass it.
_MARGIN = 1.5
# Bounds on the work, for a program that nothing mends. The mends that we know come far earlier.
_MOST_EDITS = 2_000
_MOST_STARTS = 100


def plainest(program: np.ndarray, shown: Sequences) -> np.ndarray:
    """A program with the same answers on `shown`, and without what those never called for."""
    program = _without_idle_branches(without_dead_code(program, shown.layout), shown)
    if not shown.layout.is_loop:
        return program
    program = _without_a_total(program, shown)
    program = _without_a_clock(program, shown)
    program = _without_unshown_starts(program, shown)
    if not unshown_sides(program, shown):
        return program
    for form in _shortest_first(program, _with_a_floor_last(program), shown):
        if not unshown_sides(mended := _without_unshown_starts(form, shown), shown):
            return mended
    return program


def _without_idle_branches(program: np.ndarray, shown: Sequences) -> np.ndarray:
    """Without the choices that make no difference, such as `max(0, x)` on positive numbers."""
    edits = []
    for index, (if_true, if_false) in enumerate(program[:, BRANCHES]):
        if np.array_equal(if_true, if_false):
            continue
        for kept in (if_true, if_false):
            edits.append(program.copy())
            edits[-1][index, BRANCHES] = kept
    plainer = next(_shortest_first(program, edits, shown), None)
    return program if plainer is None else _without_idle_branches(plainer, shown)


def _without_a_total(program: np.ndarray, shown: Sequences) -> np.ndarray:
    """Takes a count in place of the length less another count, for example."""
    for edit in _shortest_first(program, with_a_constant_moved(program, shown.lengths[0]), shown):
        if not is_as_plain(program, edit):
            return edit
    return program


def _without_a_clock(program: np.ndarray, shown: Sequences) -> np.ndarray:
    """Labels at even lengths cannot tell a sign that changes at each step from one that stays."""
    if period(program, shown) == 1:
        return program
    edits = _shortest_first(program, _with_signs_changed(program), shown)
    return next((edit for edit in edits if period(edit, shown) == 1), program)


def _without_unshown_starts(program: np.ndarray, shown: Sequences) -> np.ndarray:
    """Starts registers at the first item, where that does away with a constant."""
    uneven = uneven_sides(program, shown)
    if not uneven:
        return program
    edits = _shortest_first(program, _with_other_starts(program, shown), shown.few)
    for edit in islice(edits, _MOST_STARTS):
        is_evener = all(uneven_sides(edit, rows) < uneven for rows in (shown.few, shown))
        if is_evener and list(shown.alike(program, edit[None])) and not unshown_sides(edit, shown):
            return edit
    return program


def _shortest_first(
    program: np.ndarray, edits: Iterator[np.ndarray] | list[np.ndarray], shown: Sequences
) -> Iterator[np.ndarray]:
    """The edits that give the program's answers."""
    others = np.array([without_dead_code(e, shown.layout) for e in islice(edits, _MOST_EDITS)])
    if len(others):
        yield from shown.alike(program, others[lengths(others, 1).argsort(kind="stable")])


def is_as_plain(program: np.ndarray, other: np.ndarray) -> bool:
    """Whether it is about as short as the other, or has no more constants."""
    is_as_short = lengths(program, 1) <= lengths(other, 1) + _MARGIN
    return bool(is_as_short) or _count_constants(program) <= _count_constants(other)


def _count_constants(program: np.ndarray) -> int:
    """In the branches and the starts. One that both branches have counts once."""
    if_true, if_false, start = program[:, [IF_TRUE, IF_FALSE, START], CONSTANT].T
    return int(np.count_nonzero([if_true, if_false * (if_false != if_true), start]))


def with_a_constant_moved(program: np.ndarray, length: int) -> Iterator[np.ndarray]:
    """A constant that is added once is spread over the steps, or the other way round."""
    for index, register in enumerate(program):
        start, if_true, if_false = register[[START, IF_TRUE, IF_FALSE], CONSTANT]
        for rows, total in ((START, start), (BRANCHES, if_true if if_true == if_false else 0)):
            if total:
                without = program.copy()
                without[index, rows, CONSTANT] = 0
                yield from _with_a_constant_added(without, abs(total), length)


def _with_a_constant_added(program: np.ndarray, size: float, length: int) -> Iterator[np.ndarray]:
    """Over `length` steps, or one more or one fewer, as between the posts of a fence."""
    amounts = []  # at the start, and at each step
    for extra in (0, 1, -1):
        amounts.append((size * (length + extra), 0.0))
        share = size / max(1, length + extra)
        if size % 1 or not share % 1:
            amounts.append((extra * share, share))
    for index, sign, (once, each) in product(range(len(program)), (1, -1), amounts):
        edit = program.copy()
        edit[index, START, CONSTANT] += sign * once
        edit[index, BRANCHES, CONSTANT] += sign * each
        yield edit


def _with_a_floor_last(program: np.ndarray) -> Iterator[np.ndarray]:
    """`max(0, r + x)` in place of `max(0, r) + x`, whose floor would cut the start short."""
    for index, register in enumerate(program):
        for branch, sign in product(register[BRANCHES], (1, -1)):
            edit = program.copy()
            edit[index, :START] = sign * branch, branch, 0 * branch
            yield edit


def _with_signs_changed(program: np.ndarray) -> Iterator[np.ndarray]:
    """Those of one term first, then of two, and so on. A term is in all of a register's sums."""
    terms = [(index, slice(START), column) for index, column in _places(program[:, :START])]
    terms += [(index, slice(START, None), column) for index, column in _places(program[:, START:])]
    for count in range(1, len(terms) + 1):
        for chosen in combinations(terms, count):
            edit = program.copy()
            for term in chosen:
                edit[term] *= -1
            yield edit


def _places(sums: np.ndarray) -> list[list[int]]:
    """Each register's index, with each column that one of its sums reads."""
    return np.argwhere(sums.any(axis=1)).tolist()


def _with_other_starts(program: np.ndarray, shown: Sequences) -> Iterator[np.ndarray]:
    """With one start changed first, then two, and so on."""
    is_readable = shown.layout.usable()[0, START]
    columns = np.eye(len(is_readable))[: shown.layout.features]
    branches = program[:, BRANCHES].reshape(-1, len(is_readable)) * is_readable
    starts = np.unique(np.vstack([0 * columns, columns, -columns, branches, -branches]), axis=0)
    carried = np.flatnonzero(is_carried(program, shown.layout)).tolist()
    for count in range(1, len(carried) + 1):
        for chosen in combinations(carried, count):
            for new_starts in product(starts + 0.0, repeat=count):
                edit = program.copy()
                edit[list(chosen), START] = new_starts
                yield edit
