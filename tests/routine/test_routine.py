"""A routine in NumPy and in Keras, against Python's integers and fractions."""

import math
import pickle
from fractions import Fraction

import keras
import numpy as np
import pytest
import sympy
from helpers import needs_dtypes, numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_nsr import Exact, explain
from keras_nsr._core.symbols import Round
from keras_nsr.routine.nodes import Variable
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.table import Table
from keras_nsr.routine.values import as_numbers, to_tensors

A, B, C = COLUMNS = sympy.symbols("x:3")
INT64 = st.integers(-(2**63), 2**63 - 1) | st.integers(-30, 30)
WHOLE_RESULTS = {
    sympy.floor(A / 12): lambda a, b, c: a // 12,
    sympy.ceiling(A / 60): lambda a, b, c: -(-a // 60),
    sympy.floor(0.37 * A): lambda a, b, c: math.floor(Fraction(37, 100) * a),
    sympy.floor(A / B): lambda a, b, c: a // b,
    sympy.ceiling(A * C / B): lambda a, b, c: -(-a * c // b),
    sympy.floor(A / B + C): lambda a, b, c: a // b + c,
    sympy.sign(C) * A: lambda a, b, c: ((c > 0) - (c < 0)) * a,
    Round(A / 2): lambda a, b, c: round(Fraction(a, 2)),
    Round(A / B): lambda a, b, c: round(Fraction(a, b)),
    sympy.Mod(A, B): lambda a, b, c: a % b,
    sympy.Mod(A * C, -7): lambda a, b, c: a * c % -7,
}


def in_numpy(routine, x):
    return np.hstack(to_tensors(as_numbers(routine.run([x]), "float32")))


def in_keras(routine, x):
    needs_dtypes(x.dtype.name)
    return numpy(Exact(routine)(x))


@pytest.mark.parametrize("formula", WHOLE_RESULTS, ids=str)
@settings(max_examples=10)
@given(rows=st.lists(st.tuples(INT64, INT64.filter(bool), INT64), min_size=20, max_size=20))
def test_quotients_of_integers_are_rounded_exactly(formula, rows):
    oracle = WHOLE_RESULTS[formula]
    rows = [row for row in [(7, 2, 1), (-5, 2, 1), *rows] if abs(oracle(*row)) < 2**63]
    found = in_numpy(Routine.of(COLUMNS, [formula]), np.array(rows))
    assert found[:, 0].tolist() == [oracle(*row) for row in rows]


def test_keras_and_numpy_agree():
    rng = np.random.default_rng(0)
    x = rng.integers(1, 2**62, (200, 3)) >> rng.integers(0, 62, (200, 3)) | 1
    x[:, 2] %= 2
    x *= rng.choice([-1, 1], x.shape)
    routine = Routine.of(COLUMNS, list(WHOLE_RESULTS))
    assert in_keras(routine, x).tolist() == in_numpy(routine, x).tolist()


@pytest.mark.parametrize("run", [in_numpy, in_keras])
def test_floats_are_rounded_as_in_numpy(run):
    x = np.array([[49, 49, 0], [-2.5, 1, 0], [1e300, 3, 0], [np.nan, 1, 0], [7.5, -2, 0]])
    a, b, _ = x.T
    formulas = [sympy.floor(A / 49), sympy.ceiling(A / B), Round(A), sympy.Mod(A, B)]
    expected = np.transpose([np.floor(a / 49), np.ceil(a / b), np.round(a), a % b])
    np.testing.assert_array_equal(run(Routine.of(COLUMNS, formulas), x), expected)


@pytest.mark.parametrize("run", [in_numpy, in_keras])
@pytest.mark.parametrize("formula", [sympy.floor(A / B), sympy.Mod(A, B)], ids=str)
def test_a_whole_quotient_by_zero_is_refused(run, formula):
    with pytest.raises(ValueError, match="row 1 divides by zero"):
        run(Routine.of(COLUMNS, [formula]), np.array([[1, 2, 3], [1, 0, 3]]))


def price_list():
    size, zone = Variable("size"), Variable("zone")
    table = Table({(1, -1): (3, Fraction("0.5")), (2, 4): (2**60 + 1, Fraction("1.25"))})
    return Routine([size, zone], [("LookUp", table, 0, size, zone)]), table


@pytest.mark.parametrize("run", [in_numpy, in_keras])
@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_a_table_gives_its_entries_and_no_others(run, dtype):
    routine, table = price_list()
    x = np.array([[2, 4], [1, -1]], dtype)
    assert run(routine, x).tolist() == [[2**60 + 1], [3]]
    prices = Routine(routine.inputs, [("LookUp", table, 1, *routine.inputs)])
    assert run(prices, x).tolist() == [[1.25], [0.5]]

    strangers = [[1, 4], [3, 4], [1, 5], [0, 5], [2**40, 4]]
    for key in strangers + [[1.5, 4], [np.nan, 4]] * (dtype == "float32"):
        with pytest.raises(ValueError, match="row 1 needs an entry"):
            run(routine, np.array([[2, 4], key], dtype))


def test_a_routine_survives_json_pickle_and_sympy():
    total = sympy.Symbol("total")
    steps = {total: sympy.Max(total + A / 3, sympy.Mod(B, 7) * 0.37)}
    loop = Routine.of([A, B], [total], steps, {total: A - 1}, whole=True)
    x = np.array([[2.0, 4.0, 5.0]])
    for routine, columns in ((loop, x), (price_list()[0], x[:, :2])):
        copy = pickle.loads(pickle.dumps(routine))
        assert copy.to_json() == routine.to_json()
        np.testing.assert_array_equal(in_numpy(copy, columns), in_numpy(routine, columns))

    for routine in (Routine.of(COLUMNS, list(WHOLE_RESULTS)), price_list()[0]):
        model = keras.Sequential([keras.Input((len(routine.inputs),)), Exact(routine)])
        lines = explain(model, assignments=True)
        formulas = [lines[name] for name in lines.outputs]
        again = Routine.of(COLUMNS[: len(routine.inputs)], formulas)
        row = np.array([[2, 4, 9]])[:, : len(routine.inputs)]
        assert in_numpy(again, row).tolist() == in_numpy(routine, row).tolist()


def test_a_later_format_asks_for_an_upgrade():
    text = Routine.of([A], [A]).to_json().replace('"format": 3', '"format": 4')
    with pytest.raises(ValueError, match="Upgrade keras-nsr"):
        Routine.from_json(text)


def test_a_decimal_divisor_is_explained_exactly():
    a = Variable("a")
    routine = Routine([a], [("floor", ("Divide", a, Fraction("0.43")))])
    assert routine.formulas([A]) == [sympy.floor(100 * A / 43)]
