"""Hardened selections at the edges: a NaN, an overflow, and a state that cannot hold a value."""

from itertools import permutations

import keras
import numpy as np
import pytest
import sympy
from helpers import needs_dtypes, numpy

from keras_nsr import (
    Conditional,
    Exact,
    HardeningWarning,
    NAUCell,
    NSRAggregation,
    NSRCountCell,
    NSRSelectCell,
)

A, B = sympy.symbols("x:2")
ORDERS = np.array(list(permutations([5, 4, np.nan, 1])), "float32")


def exact(*formulas):
    return Exact.of(formulas, 2)


def run(cell, items, dtype="int64"):
    rnn = keras.layers.RNN(cell, dtype=cell.dtype_policy)
    return numpy(
        rnn(keras.ops.convert_to_tensor(np.array(items, dtype)[None, :, None], dtype))
    ).item()


def check_refused(cell, items, cause):
    if keras.backend.backend() == "jax":  # its loops are compiled by XLA, which cannot raise
        assert not abs(run(cell, items)) < 2**63
        return
    with pytest.raises(ValueError, match=cause):
        run(cell, items)


@pytest.mark.parametrize("takes_new", [A > B, A <= B, A - B > 0.5], ids=str)
def test_a_nan_gives_nan_wherever_it_stands(takes_new):
    for cell in (NSRSelectCell, NSRCountCell):
        rnn = keras.layers.RNN(cell(exact(takes_new), select=True))
        assert np.isnan(numpy(rnn(ORDERS[..., None]))).all()
    receivers = np.repeat(np.arange(len(ORDERS), dtype="int32"), 3)
    inputs = [ORDERS[:, :1], ORDERS[:, 1:].reshape(-1, 1), receivers]
    assert np.isnan(numpy(NSRAggregation(exact(takes_new), select=True)(inputs))).all()
    pairs = np.array([[np.nan, 1], [1, np.nan]], "float32")
    for layer in (
        Conditional(exact(takes_new), exact(A), exact(B), select=True),
        exact(takes_new, sympy.Max(A, B), sympy.Piecewise((1, takes_new), (2, True))),
    ):
        assert np.isnan(numpy(layer(pairs))).all()


def test_a_nan_that_decides_nothing_has_no_effect():
    x = np.array([[1, np.nan], [-1, np.nan]], "float32")
    found = numpy(exact(A > 0, (A > 0) | (B > 0), (A > 0) & (B > 0))(x))
    np.testing.assert_array_equal(found, [[1, 1, np.nan], [0, np.nan, 0]])


def test_equal_infinities_are_no_distance_apart():
    assert run(NSRSelectCell(exact(A - B > 0.5), select=True), [np.inf, np.inf, 3], "float32") == 3


def test_a_comparison_after_a_float_overflow_is_undecided():
    assert np.isnan(numpy(exact(2 * A - B > A)(np.full((1, 2), 3e38, "float32")))).all()


def test_a_nan_cannot_choose_between_integers():
    inputs = [np.array([[7]]), np.array([[np.nan]], "float32")]
    with pytest.raises(ValueError, match="integer that depends on a NaN"):
        exact(sympy.Piecewise((A, B > 0), (2 * A, True)))(inputs)


@pytest.mark.parametrize("shape", [(2, 2), (1, 2, 2)])
def test_an_overflow_matters_only_in_the_branch_taken(shape):
    layer = Conditional(exact(A > B), exact(A - B), exact(A + B), select=True)
    x = np.array([[2**62 + 9, 2**62], [1, 2]]).reshape(shape)
    assert numpy(layer(x)).ravel().tolist() == [9, 3]
    with pytest.raises(ValueError, match="overflows int64"):
        layer(x[..., ::-1].copy())


@pytest.mark.parametrize("shape", [(2, 2), (1, 2, 2)])
def test_nor_does_a_nested_branch_fail_where_it_is_not_taken(shape):
    inner = Conditional(exact(A / B > 2), exact(A), exact(A + B), select=True)
    layer = Conditional(exact(sympy.Eq(A, B)), exact(A), inner, select=True)
    for tie in (0, 2**62):  # 0/0, and an overflow
        x = np.array([[tie, tie], [1, 2]]).reshape(shape)
        assert numpy(layer(x)).ravel().tolist() == [tie, 3]


def test_uint64_is_selected_or_refused():
    needs_dtypes("uint64")
    layer = NSRAggregation(exact(A > B), select=True)
    receivers = np.zeros(1, "int32")
    low, high = (np.array([[value]], "uint64") for value in (2**63 - 1, 2**63))
    assert numpy(layer([low, low - 1, receivers])).tolist() == [[2**63 - 2]]
    with pytest.raises(ValueError, match="overflows int64"):
        layer([low, high, receivers])


def test_a_whole_branch_beside_a_fractional_one_warns():
    layer = Conditional(exact(A > B), exact(A), exact(B / 2), select=True)
    with pytest.warns(HardeningWarning, match=r"2\*\*53"):
        layer(np.array([[2**60 + 1, 0]]))


def test_a_state_never_rounds_an_integer():
    smallest = NSRSelectCell(exact(A > B), select=True, dtype="float64")
    assert run(smallest, [2**60, 2**53]) == 2**53
    assert run(smallest, [5, 3, 2**63 - 1]) == 3
    check_refused(smallest, [2**53, 2**53 + 1], "rounded in a float64 state")
    check_refused(smallest, [2**60, 2**53 + 1], "rounded in a float64 state")
    check_refused(smallest, [2**63 - 1], "rounded in a float64 state")
    total = NAUCell(1, unit=exact(A + B), dtype="float64")
    assert run(total, [2**52, -(2**53) - 1]) == -(2**52) - 1
    check_refused(total, [2**52, 2**52, 1], "rounded in a float64 state")


def test_a_count_never_stalls():
    cell = NSRCountCell(exact(sympy.Eq(A, B)), select=True)
    ones = keras.ops.ones((1, 1))
    assert numpy(cell(ones, [ones * (2**24 - 1), ones, ones])[0]).item() == 2**24
    with pytest.raises(ValueError, match="count that outgrows"):
        cell(ones, [ones * 2**24, ones, ones])
