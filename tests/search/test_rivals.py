"""Which of several programs that fit the labels is chosen, and where the labels decide nothing."""

import numpy as np
import pytest
from programs import KADANE, LOOP, interpreted, larger, written

from keras_nsr._core.domain import Bound, Domain
from keras_nsr.search.programs.layout import Layout, of_sums, without_dead_code
from keras_nsr.search.programs.plainness import plainest
from keras_nsr.search.programs.probing import Sequences
from keras_nsr.search.programs.rivals import decided


def always(terms, start=None):
    return {}, terms, terms, start or {}


def smaller(a, b):
    condition, *_ = larger(b, a)
    return condition, a, b


def shown(low=-9, high=9, lengths=(6,), layout=LOOP):
    """Sequences with a label after the last item."""
    rng = np.random.default_rng(0)
    items = rng.integers(low, high + 1, (500, max(lengths), layout.features))
    labelled = np.arange(1, max(lengths) + 1) == rng.choice(lengths, (500, 1))
    return Sequences.of(layout, items, labelled)


def answer(program, items, layout=LOOP):
    return interpreted(program, layout, [np.ravel(item).tolist() for item in items])[-1][0]


def drawdown(items):
    return max(np.maximum.accumulate(items) - items)


def decided_lengths(program, sequences):
    domain = decided(program, sequences)
    return [length for length in range(1, 21) if domain.has_length(length)]


X, R0, R1, R2 = ({name: 1} for name in ("x0", "r0", "r1", "r2"))
FALL = {"x1": 1, "x0": -1}
SUM = written(LOOP, r2=always({**R2, **X}))
COUNT = written(LOOP, r2=(X, {**R2, "one": 1}, R2))
DRAWDOWN = written(LOOP, r1=(*larger(R1, X), X), r2=larger(R2, {**R1, "x0": -1}))
SECOND_LARGEST = written(LOOP, r0=smaller(R1, X), r1=larger(R1, X), r2=larger(R2, R0))
ALTERNATING = written(LOOP, r2=always({"r2": -1, "x0": -1}))
PARITY = written(LOOP, r2=(X, {"r2": -1, "one": 1}, R2))
EVEN, ODD = list(range(2, 21, 2)), list(range(1, 21, 2))


@pytest.mark.parametrize("length", [4, 5, 6, 10, 60])
@pytest.mark.parametrize(
    ("program", "low", "high"),
    [
        (SUM, 1, 9),
        (COUNT, -9, 9),
        (KADANE, -9, 9),
        (DRAWDOWN, 0, 20),
        (written(LOOP, r2=(*larger(R2, X), X)), 1, 9),
        (written(LOOP, r2=always(R2, X)), -9, 9),
        (written(LOOP, r2=always({"r2": 0.8, "x0": 0.2})), 10, 30),
        (written(LOOP, r2=always({"r2": 1, "x0": 0.5})), -9, 9),
        (written(LOOP, r2=always({**R2, **X}, {"one": 1009})), -9, 9),
        (
            written(LOOP, r2=({"r2": -1, "x0": -1, "one": 5}, {**R2, **X}, {**R2, **X, "one": -5})),
            0,
            4,
        ),
    ],
    ids=[
        "sum",
        "count",
        "kadane",
        "drawdown",
        "max",
        "first",
        "average",
        "half",
        "balance",
        "remainder",
    ],
)
def test_a_loop_without_a_rival_is_decided_everywhere(program, low, high, length):
    sequences = shown(low, high, [length])
    assert np.array_equal(plainest(program, sequences), without_dead_code(program, LOOP))
    assert decided(program, sequences) == Domain()


@pytest.mark.parametrize(
    ("program", "sequences", "expected"),
    [
        (written(LOOP, r2=always({**R2, **X}, {"one": 6})), shown(), [6]),
        (written(LOOP, r2=always({**R2, **X, "one": 1})), shown(), [6]),
        (written(LOOP, r2=always({**R2, **X}, {"one": 10})), shown(), [6]),
        (written(LOOP, r2=always({**R2, **X, "one": 5})), shown(lengths=[20]), [20]),
        (written(LOOP, r1=(*larger(R1, X), X), r2=always({**R1, "one": 6})), shown(), [6]),
        (written(LOOP, r2=always({**R2, "x0": 0.167})), shown(), [6]),
        (written(LOOP, r2=(X, {**R2, "one": 0.2}, R2)), shown(lengths=[5]), [5]),
        (written(LOOP, r2=always({**R2, **X}, {"x0": -6})), shown(), [6]),
        (written(LOOP, r0=always(R1), r1=always({"x1": 1}), r2=always(R0)), shown(), [6]),
        (written(LOOP, r2=always({"x0": 1, "x1": 1})), shown(lengths=[2]), [2]),
        (SUM, shown(lengths=[3]), [3]),
        (SECOND_LARGEST, shown(1, 20, [3]), [3]),
        (ALTERNATING, shown(), EVEN),
        (ALTERNATING, shown(lengths=[3, 5, 7]), ODD),
        (PARITY, shown(0, 1), EVEN),
    ],
    ids=[
        "sum plus 6",
        "1 for each item",
        "2 for each gap",
        "sum plus 100",
        "maximum plus 6",
        "mean",
        "share",
        "distances from the first",
        "fourth of six",
        "last two of two",
        "sum of three",
        "median of three",
        "alternating sum",
        "odd lengths",
        "parity",
    ],
)
def test_a_rival_leaves_other_lengths_undecided(program, sequences, expected):
    assert decided_lengths(program, sequences) == expected


@pytest.mark.parametrize(
    "program", [ALTERNATING, PARITY, written(LOOP, r2=always({**R2, **X, "one": 1}))]
)
def test_the_cure_works(program):
    for lengths in ([5, 6], [1, 4], [1, 2, 3, 4, 5, 6]):
        assert decided(program, shown(0, 1, lengths)) == Domain()


def test_a_cell_that_sees_every_item_at_once_has_not_shown_a_loop():
    layout = LOOP._replace(history=5)
    total = written(layout, r2=always({**R2, **X}))
    assert decided_lengths(total, shown(layout=layout)) == [6]
    assert decided(total, shown(lengths=[8], layout=layout)) == Domain()


def test_a_sign_that_needlessly_changes_at_each_step_is_put_right():
    twisted = written(LOOP, r2=always({"x0": 1, "x1": 1, "r2": -1}, {"x0": -1}))
    assert (answer(twisted, [5, 1, 2, 9]), answer(twisted, [5, 1, 9])) == (4, 14)
    assert decided_lengths(twisted, shown()) == EVEN
    plain = plainest(twisted, shown())
    assert (answer(plain, [5, 1, 2, 9]), answer(plain, [5, 1, 9])) == (4, 4)
    assert decided(plain, shown()) == Domain()


def test_a_count_is_chosen_before_what_is_left_of_the_length():
    what_is_left = written(LOOP, r2=(X, R2, {**R2, "one": -1}, {"one": 6}))
    assert answer(plainest(what_is_left, shown()), [3, -1, 4]) == 2


@pytest.mark.parametrize(
    ("program", "low", "high", "rule"),
    [
        (written(LOOP, r2=larger(R2, X)), 1, 9, max),
        (written(LOOP, r2=smaller(R2, X)), -9, -1, min),
        (written(LOOP, r2=(*smaller(R2, X), {"one": 10})), 0, 9, min),
        (
            written(
                LOOP,
                r0=larger(R0, X),
                r1=(*smaller(R1, X), {"one": 9}),
                r2=always({"r0": 1, "r1": -1}),
            ),
            1,
            9,
            np.ptp,
        ),
        (
            written(LOOP, r1=larger({**R1, **FALL}, {}), r2=larger(R2, R1)),
            0,
            20,
            drawdown,
        ),
        (written(LOOP, r1=(R1, {**R1, **FALL}, FALL), r2=larger(R2, R1)), 0, 20, drawdown),
    ],
    ids=["maximum", "minimum", "minimum of digits", "range", "drawdown", "its floor first"],
)
def test_a_start_that_no_label_shows_becomes_the_first_item(program, low, high, rule):
    plain = plainest(program, shown(low, high))
    for items in np.random.default_rng(1).integers(50, size=(10, 7)):
        for offset in (-1000, -25, 1000):
            assert answer(plain, items + offset) == rule(items + offset)
    assert decided(plain, shown(low, high)) == Domain()


def test_the_first_item_may_be_a_sum_of_its_columns():
    layout = Layout(2, 0, 1, 1, True)
    margin = written(layout, r0=larger(R0, {"x0": 1, "x1": -1}))
    sequences = shown(0, 9, layout=layout)
    sequences.items[..., 0] += 10
    assert answer(plainest(margin, sequences), [[1, 5], [2, 9]], layout) == -4


def test_a_start_that_cannot_be_replaced_bounds_the_items():
    program = plainest(SECOND_LARGEST, shown(1, 20))
    assert decided(program, shown(1, 20)) == Domain(bounds=(Bound(0, 0.0, is_upper=False),))


@pytest.mark.parametrize("offset", 10.0 ** np.arange(3, 10, 0.5))
def test_the_rounding_of_large_items_is_taken_for_no_constant(offset):
    sequences = shown(0, 2000)
    sequences.items[:] = sequences.items / 100 + offset
    assert decided(DRAWDOWN, sequences) == Domain()


def test_a_branch_that_is_never_taken_goes():
    layout = Layout(1, 0, 2, 1, False)
    program = written(layout, r0=larger({"x0": 0.25}, {}), r1=smaller(R0, {"one": 2}))
    plain = plainest(program, shown(0, 20, [1], layout))
    assert [answer(plain, [x], layout) for x in (-8, 4, 100)] == [-2, 1, 2]


def test_a_step_of_sums_updates_its_states_together():
    program, layout = of_sums(np.array([[1.0, 0, 1, 0], [0, 1, 0, 10]]))
    assert interpreted(program, layout, [[1], [2]]) == [[1, 10], [12, 11]]


def test_a_patch_for_each_of_two_lengths_decides_no_others():
    """The sum plus 6, on six items and on nine."""
    counting = always({**R1, **X, "one": 1})
    patched = written(LOOP, r0=always({"r0": -1, "one": -3}), r1=counting, r2=always({**R0, **R1}))
    assert [answer(patched, [0] * length) for length in (6, 9)] == [6, 6]
    assert decided_lengths(patched, shown(lengths=(6, 9))) == [6, 9]
    assert decided_lengths(ALTERNATING, shown(lengths=(6, 9))) == list(range(1, 21))
