"""A `Rule`'s score, printout, predictions and model all tell the same story."""

import random
from decimal import Decimal

import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sympy
from helpers import integers, numpy
from running import in_python

from keras_nsr import learn_rule

TABLE = pd.DataFrame(integers(500, 2, 0, 100), columns=["a", "b"])
UNIFORM = np.random.default_rng(1).uniform(0, 1, (500, 3))


@pytest.fixture(scope="module")
def greater():
    return learn_rule(TABLE.astype("float32"), TABLE.a > TABLE.b, seed=0)


@pytest.mark.parametrize(
    ("offset", "noise", "dtype"),
    [(1.7e12, 30, "float64"), (1e15, 9, "float64"), (1e6, 1, "float32")],
)
def test_an_offset_does_not_excuse_noise(offset, noise, dtype):
    exact = offset + TABLE.a
    assert learn_rule(TABLE, exact.astype(dtype), seed=0).score == 1
    assert not learn_rule(TABLE, (exact + noise * UNIFORM[:, 0]).astype(dtype), seed=0).fits


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_rounding_of_floats_is_excused(dtype):
    a, b, c = (1000 * UNIFORM).astype(dtype).T
    assert learn_rule(np.stack([a, b, c], 1), a / 3 - 0.37 * b + c, seed=0).score == 1


@pytest.mark.parametrize("scale", [1e-200, 1e300])
def test_extreme_scales(scale):
    x = UNIFORM[:, :2] * scale
    assert str(learn_rule(x, x.sum(axis=1), seed=0).expression) == "x0 + x1"
    assert str(learn_rule(x, x[:, 0] > x[:, 1], seed=0).expression) == "x0 > x1"


def test_the_printed_threshold_gives_the_predictions():
    t = 1.7e9 + TABLE.a.to_numpy() * 1e-6
    rule = learn_rule({"t": t}, t > 1.7e9 + 42.5e-6, seed=0)
    _, relation, printed = str(rule.expression).split()
    says = [bool(sympy.Rel(value, float(printed), relation)) for value in t]
    assert says == rule.predict({"t": t}).tolist() and rule.score == 1


def test_an_answer_that_overflows_is_refused():
    rule = learn_rule(TABLE, TABLE.a + TABLE.b, seed=0)
    assert rule.predict({"a": [2**63 - 1], "b": [0]}).tolist() == [2**63 - 1]
    for a, b in [(2**63 - 1, 1), (-(2**63), -1), (1.5e308, 1.5e308)]:
        with pytest.raises(ValueError, match="overflows"):
            rule.predict({"a": [a], "b": [b]})


def test_inputs_are_not_rounded(greater):
    assert greater.predict({"a": [Decimal(10**18 + 1)], "b": [Decimal(10**18)]})[0]
    assert numpy(greater.model(greater.inputs({"a": [19.99], "b": [19.98]}))).item() == 1
    with pytest.raises(ValueError, match="takes float32, in which row 0 has another answer"):
        greater.inputs({"a": [16777217.0], "b": [16777216.0]})


@pytest.mark.parametrize("frame", [pl.from_pandas, pa.table])
def test_other_data_frames(frame):
    rule = learn_rule(frame(TABLE), frame(TABLE.assign(y=TABLE.a > TABLE.b))["y"], seed=0)
    assert str(rule.expression) == "a > b"
    assert rule.predict(frame(TABLE[["b", "a"]])).tolist() == (TABLE.a > TABLE.b).tolist()


def test_a_seed_leaves_global_random_state_alone():
    before = random.getstate(), np.random.get_state()[1].tolist()
    learn_rule(TABLE, TABLE.a > TABLE.b, seed=0)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_inputs_refuses_only_a_cast_that_changes_an_answer(greater):
    x = {"a": UNIFORM[:, 0], "b": UNIFORM[:, 1]}
    assert numpy(greater.model(greater.inputs(x)))[:, 0].tolist() == (x["a"] > x["b"]).tolist()
    tenths = UNIFORM[:, :1].round(1)
    with pytest.raises(ValueError, match="another answer"):
        learn_rule(tenths, tenths == 0.1, seed=0).inputs(np.array([[0.1]], "float32"))


@pytest.mark.parametrize("relation", [np.equal, np.greater_equal, np.greater])
def test_large_float32_constants(relation):
    x = (integers(300, 1, 1, 8) * 1.1e10).astype("float32")
    y = relation(x[:, 0], np.float32(3.3e10))
    rule = learn_rule(x, y, seed=0)
    printed = [bool(rule.expression.subs("x0", int(value))) for value in x[:, 0]]
    assert printed == rule.predict(x).tolist() == y.tolist()


def test_a_matrix_and_a_list_of_tensors():
    y = [keras.ops.convert_to_tensor(a > b) for a, b in TABLE.to_numpy()]
    assert str(learn_rule(np.asmatrix(TABLE), y, seed=0).expression) == "x0 > x1"


@pytest.mark.parametrize(
    ("formula", "is_exact"),
    [
        (lambda p: (p * np.float32(1.19)).round(2), False),
        (lambda p: np.ceil(p * np.float32(10)), False),
        (lambda p: p * np.float32(1.19), True),
        (lambda p: p >= np.float32(19.99), True),
    ],
)
def test_float32_is_exact_only_if_the_source_agrees(formula, is_exact):
    prices = np.r_[np.random.default_rng(0).integers(100, 20000, 600), [1998, 1999] * 10] / 100
    prices = prices.astype("float32")
    rule, y = learn_rule({"p": prices}, formula(prices), seed=0), formula(prices)
    assert np.allclose(rule.predict({"p": prices}), y, rtol=1e-6)
    assert rule.exact == np.allclose(list(map(in_python(rule), prices)), y, rtol=1e-6) == is_exact
