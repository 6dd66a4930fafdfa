"""The exact layer against Python's own arithmetic and sympy's evaluation."""

import json
import operator

import numpy as np
import pytest
import sympy
from helpers import numpy
from hypothesis import given
from hypothesis import strategies as st

import keras_nsr
from keras_nsr._core.symbols import columns
from keras_nsr.routine.layer import Exact

A, B, C = NAMES = columns(3)
RELATIONS = [sympy.Gt, sympy.Ge, sympy.Lt, sympy.Le, sympy.Eq, sympy.Ne]
INT64 = st.integers(-(2**63), 2**63 - 1)

comparisons = st.builds(
    lambda relation, sides: relation(*sides),
    st.sampled_from(RELATIONS),
    st.sampled_from([(A, B), (C, A), (B, 2), (A - C, 3), (B - A, -1.5), (abs(A - B), 2), (C, 0.5)]),
)
formulas = st.recursive(
    comparisons,
    lambda parts: st.builds(sympy.And, parts, parts) | st.builds(sympy.Or, parts, parts),
    max_leaves=4,
)


@given(formulas, INT64, st.lists(st.tuples(*[st.integers(-4, 4)] * 3), min_size=4, max_size=4))
def test_it_computes_its_formula(formula, base, offsets):
    base = min(max(base, -(2**63) + 4), 2**63 - 5)
    rows = [*offsets, *([base + o for o in row] for row in offsets), (base, -base - 1, 0)]
    layer = Exact.of([formula], 3)
    found = numpy(layer(np.array(rows, "int64")))[:, 0]
    explained = keras_nsr.explain(layer)
    for row, value in zip(rows, found, strict=True):
        values = dict(zip(NAMES, map(sympy.Integer, row), strict=True))
        assert bool(value) == bool(formula.xreplace(values)) == bool(explained.xreplace(values))


@given(INT64, st.sampled_from([-1, 0, 1]), st.sampled_from(["gt", "ge", "eq"]))
def test_an_integer_and_a_float_compare_as_in_python(a, step, name):
    b = float(np.nextafter(float(a), step * np.inf)) if step and a else float(a)
    layer = Exact.of([getattr(sympy, name.title())(A, B)], 2)
    found = layer([np.array([[a]], "int64"), np.array([[b]], "float64")])
    assert bool(numpy(found)[0, 0]) == getattr(operator, name)(a, b)


def test_sums_of_integers_stay_whole_and_products_do_not_wrap():
    x = np.array([[2**60 + 1, 2**60, 7]])
    assert numpy(Exact.of([A - B + 4, A - 2 * C], 3)(x)).tolist() == [[5, 2**60 - 13]]
    np.testing.assert_allclose(numpy(Exact.of([A * B, C / 2], 3)(x)), [[2.0**120, 3.5]])


@pytest.mark.parametrize(
    "tree",
    [
        ["__import__", "os"],
        "open('x')",
        ["Variable", -1],
        ["Variable", 5],
        ["Abs"],
        ["Not", 1],
        ["Add", True, 1],
    ],
)
def test_a_config_holds_only_formulas(tree):
    saved = json.loads(Exact.of([A], 2).get_config()["routine"])
    with pytest.raises(ValueError, match="formula"):
        Exact(json.dumps(saved | {"outputs": [tree]}))


def test_whole_constants_are_kept():
    choice = sympy.Piecewise((100_000_001, B > 0), (5, True))
    assert numpy(Exact.of([choice], 2)(np.ones((1, 2), "float32"))).item() == 100_000_001
    assert numpy(Exact.of([A >= 1e23], 1)(np.array([[1e23]]))).item() == 1


def test_a_layer_saved_by_0_1_0_keeps_its_ways():
    equal = Exact.from_config({"formulas": '[["Eq", ["column", 0], 33000000000]]', "width": 1})
    assert numpy(equal(np.array([[3.3e10]], "float32"))).item() == 1
    product = Exact.from_config({"formulas": '[["Mul", ["column", 0], ["column", 1]]]', "width": 2})
    assert numpy(product(np.array([[2**40, 2**40]]))).item() == 2.0**80


def test_only_a_config_without_a_version_is_of_0_1_0():
    product = Exact.from_config(
        {"formulas": '[["Mul", ["column", 0], ["column", 1]]]', "width": 2, "version": 2}
    )
    x = np.array([[2**31 + 1, 2**31 + 1]])
    for layer in (product, Exact.from_config(product.get_config())):
        assert numpy(layer(x)).item() == (2**31 + 1) ** 2
