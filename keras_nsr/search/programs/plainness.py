"""Among programs that give the same labels, the one that adds least to what the data shows.

The shortest program is not always that one. A register starts at 0 for free, and a sign that
changes at each step costs no more than one that stays.
"""

from collections.abc import Iterator
from itertools import combinations, islice, product

import numpy as np

from keras_nsr.search.programs.layout import (
    BRANCHES,
    CONDITION,
    CONSTANT,
    IF_FALSE,
    IF_TRUE,
    START,
    extreme_sign,
    has_threshold,
    is_carried,
    without_dead_code,
)
from keras_nsr.search.programs.probing import (
    Sequences,
    agree,
    outputs,
    period,
    uneven_sides,
    unshown_sides,
)
from keras_nsr.search.programs.rounding import rounder_numbers
from keras_nsr.search.programs.shortening import lengths

# Bits by which two programs may differ and be about equally short. A start at the first item
# takes 1, and a count of the items that fail a test, taken from their number, about 2 more than
# a count of those that pass it.
_MARGIN = 1.5
# Bounds on the work, for a program that nothing mends. The mends that we know come far earlier.
_MOST_EDITS = 2_000
_MOST_STARTS = 100
_TIE = 1e-7  # of the largest item: what float32 may lose


def plainest(program: np.ndarray, shown: Sequences) -> np.ndarray:
    """A program with the same answers on `shown`, and without what those never called for."""
    program = _without_idle_branches(without_dead_code(program, shown.layout), shown)
    program = _with_round_constants(_as_a_latch(program, shown), shown)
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


def _with_round_constants(program: np.ndarray, shown: Sequences) -> np.ndarray:
    """Each becomes the roundest that the rows allow: `x > 0` and not `x > 0.668`, for 0 or 1."""
    for index, row in np.argwhere(program[..., CONSTANT]).tolist():
        if row == CONDITION and extreme_sign(program[index]):
            continue
        edits = np.array(list(_with_a_rounder_constant(program, index, row, shown)))
        if len(edits):
            program = next(shown.alike(program, edits), program)
    return program


def _with_a_rounder_constant(
    program: np.ndarray, index: int, row: int, shown: Sequences
) -> Iterator[np.ndarray]:
    """The roundest first. A threshold may also change between `>` and `>=`."""
    register = program[index]
    sign, is_lone_sum = extreme_sign(register), not register[CONDITION].any()
    for number in rounder_numbers(register[row, CONSTANT]):
        edit = program.copy()
        edit[index, BRANCHES if is_lone_sum and row != START else row, CONSTANT] = number
        condition, if_true, if_false, start = edit[index]
        if sign:
            edit[index, CONDITION] = sign * (if_true - if_false)
        forms = [edit]
        if row == CONDITION:
            forms.append(edit.copy())
            forms[-1][index] = -condition + 0.0, if_false, if_true, start
        yield from (form for form in forms if not _rests_on_rounding(form, shown))


def _rests_on_rounding(program: np.ndarray, shown: Sequences) -> bool:
    """Whether a tie matters in a condition that adds fractions, as `0.1 + 0.2 > 0.3` does."""
    has_fractions = np.tile((shown.pool % 1).any(axis=0), 1 + shown.layout.history)
    if not has_fractions.any():
        return False
    may_be_inexact = np.append(has_fractions, np.ones(shown.layout.registers + 1, bool))
    terms = np.count_nonzero(program[:, CONDITION] * may_be_inexact, axis=1)
    nudge = np.zeros(program.shape)
    nudge[has_threshold(program) & (terms > 2), CONDITION, CONSTANT] = _TIE * shown.size
    if not nudge.any():
        return False
    return not agree(*shown.answers(np.array([program + nudge, program - nudge])))


def _as_a_latch(program: np.ndarray, shown: Sequences) -> np.ndarray:
    """A flag with a memory as "on beyond this threshold, off beyond that", if it is one.

    Training finds `x < 19.5 + 2*flag`, or the like. No edit of one term leads from there.
    """
    layout = shown.layout
    if not (layout.is_loop and layout.units == 1 < layout.registers):
        return program
    flags = outputs(program[None], shown.items, layout)[0, ..., 0]
    if not np.isin(flags[shown.is_read], (0, 1)).all():
        return program
    # What is compared is a column of the item, or the item's part of a condition.
    sums = np.vstack([np.eye(layout.features), program[:, CONDITION, : layout.features]])
    latches = (
        _latch(weights, start, flags, shown)
        for weights, start in product(np.unique([*sums, *-sums], axis=0), (0, 1))
    )
    found = [latch for latch in latches if latch is not None]
    return next(_shortest_first(program, found, shown), program)


def _latch(
    weights: np.ndarray, start: int, flags: np.ndarray, shown: Sequences
) -> np.ndarray | None:
    """The one that high sums turn on and low sums turn off. `None` if the flags show no such."""
    sums = shown.items @ weights
    was_on = np.pad(flags[:, :-1], [(0, 0), (1, 0)], constant_values=start) == 1
    thresholds = []
    for steps in (shown.is_read & ~was_on, shown.is_read & was_on):
        low, high = sums[steps & (flags == 0)], sums[steps & (flags == 1)]
        if not (low.size and high.size and low.max() < high.min()):
            return None
        thresholds.append((low.max() + high.min()) / 2)
    on_above, off_below = thresholds
    if not ((off_below < sums) & (sums < on_above) & shown.is_read).any():  # it never just holds
        return None

    layout = shown.layout
    latch = np.zeros(layout.shape)
    turned_on, flag = latch[-2:]
    turned_on[CONDITION, : layout.features], turned_on[CONDITION, CONSTANT] = weights, -on_above
    turned_on[IF_TRUE, CONSTANT] = turned_on[IF_FALSE, CONSTANT - 1] = 1
    flag[CONDITION, : layout.features], flag[CONDITION, CONSTANT] = -weights, off_below
    flag[IF_FALSE, CONSTANT - 2] = 1
    flag[START, CONSTANT] = start
    return latch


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
