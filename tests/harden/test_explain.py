import keras
import numpy as np
import pytest
import sympy
from helpers import integers, numpy, randomize, sequential
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

from keras_nsr import NSR, RedundantNSR, explain, harden
from keras_nsr._core.symbols import columns
from keras_nsr.routine.layer import Exact
from keras_nsr.tasks import tables

A, B, C = columns(3)


def evaluated(formulas, x):
    formulas = formulas if isinstance(formulas, list) else [formulas]
    rows = [dict(zip(columns(x.shape[1]), map(sympy.S, row), strict=True)) for row in x.tolist()]
    values = [[f.xreplace(row) for f in formulas] for row in rows]
    return np.array([[bool(v) if v.is_Boolean else float(v) for v in row] for row in values], float)


@settings(max_examples=15)
@given(
    st.integers(0, 10**6), st.integers(2, 4), st.integers(1, 2), st.integers(1, 3), st.booleans()
)
@pytest.mark.filterwarnings("ignore::keras_nsr.HardeningWarning")
@pytest.mark.exhaustive
def test_the_formula_equals_the_hardened_model(seed, width, units, redundancy, constants):
    layer = RedundantNSR(units, redundancy=redundancy, constants=constants)
    model = keras.Sequential([keras.Input((width,), dtype="int64"), layer])
    randomize(layer, seed, -6, 6)
    x = integers(200, width, seed=seed)
    exact = harden(model, x)
    test = np.concatenate([x[:10], tables.close_calls(10, width, 10**17, np.random.default_rng(0))])
    np.testing.assert_array_equal(evaluated(explain(exact), test), numpy(exact(test)))


@pytest.mark.parametrize("constants", [False, True])
def test_a_soft_model_among_keras_layers(constants):
    x = integers(5, 3, -3, 4, dtype="float32")
    inputs, normalize = keras.Input((3,)), layers.Normalization()
    normalize.adapt(x)
    hidden = layers.Dense(2, "relu")(normalize(inputs))
    joined = layers.Concatenate()([inputs[:, 1:] * 0.5 - inputs[:, :1], hidden])
    nsr = NSR(2, constants=constants, resolution=2.0)
    model = keras.Model(inputs, layers.Activation("softmax")(layers.Flatten()(nsr(joined))))
    np.testing.assert_allclose(evaluated(explain(model), x), numpy(model(x)), atol=1e-4)


def test_comparisons_of_comparisons_read_as_logic():
    model = sequential((3,), Exact.of([A > B, B > C], 3), Exact.of([A > B], 2))
    assert explain(model) == (A > B) & (B <= C)


def test_names_are_text():
    names = ["N", "lambda", "цена за __import__('os')"]
    formula = explain(sequential((3,), Exact.of([(A > B) | sympy.Eq(C, 2)], 3)), names)
    n, keyword, text = map(sympy.Symbol, names)
    assert formula == (n > keyword) | sympy.Eq(text, 2)


@pytest.mark.parametrize("names", [["a"], ["a", "a"], "ab"])
def test_bad_names_are_refused(names):
    with pytest.raises((ValueError, TypeError), match="names"):
        explain(sequential((2,), NSR()), names)


class Squaring(layers.Dense):
    def call(self, x):
        return super().call(x) ** 2


@pytest.mark.parametrize(
    "make",
    [
        layers.LayerNormalization,
        lambda **o: layers.Dense(2, "gelu", **o),
        lambda **o: Squaring(2, **o),
    ],
)
def test_a_layer_without_a_formula_is_named(make):
    with pytest.raises(ValueError, match="culprit"):
        explain(sequential((2,), keras.Sequential([make(name="culprit")]), NSR()))
