"""A scaler before a comparison folds into it."""

import warnings

import keras
import numpy as np
import pytest
import sympy
from helpers import exhaustive, integers, numpy
from keras import layers

import keras_nsr
from keras_nsr import RedundantNSR, explain, harden

pytestmark = pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")
A, B, C = sympy.symbols("x:3")
X = integers(1000, 3)
FAR = integers(200, 3, -2, 3) + 10**12


def normalization(x=X):
    layer = layers.Normalization()
    layer.adapt(x)
    return layer


def by_column(x):
    return layers.Concatenate()([normalization(X[:, [i]])(x[:, i : i + 1]) for i in range(3)])


SCALERS = {
    "Normalization": lambda x: normalization()(x),
    "BatchNormalization": lambda x: layers.BatchNormalization(momentum=0.9)(x),
    "Rescaling": lambda x: layers.Rescaling([0.1, 0.2, 0.1001], 0.3)(x),
    "chain": lambda x: normalization(X / 10)(layers.Dropout(0.0)(layers.Rescaling(0.1)(x))),
    "nested": lambda x: keras.Sequential([keras.Input((3,)), normalization()])(x),
    "by column": by_column,
    "sliced": lambda x: layers.Flatten()(normalization()(x)[:, ::2, None]),
}


def trained(build, x, y, steps=500):
    inputs = keras.Input((3,))
    model = keras.Model(inputs, build(inputs))
    model.compile("adam", "binary_crossentropy")
    keras_nsr.train(model, x, y, steps=steps, verbose=0)
    return model


@pytest.mark.parametrize("name", [*list(SCALERS)[:2], *exhaustive(*list(SCALERS)[2:])])
def test_an_order_stays_an_order(name, tmp_path):
    y = X[:, 0] > X[:, 2]
    model = trained(lambda x: RedundantNSR()(SCALERS[name](x)), X, y)
    harden(model, X, y).save(tmp_path / "exact.keras")
    for exact in (keras.saving.load_model(tmp_path / "exact.keras"), harden(model, X)):
        assert explain(exact) == (A > C)
        assert (numpy(exact(FAR))[:, 0] == (FAR[:, 0] > FAR[:, 2])).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("head", "x", "rule"),
    [
        (RedundantNSR, X // 3, sympy.Eq(A, C)),
        (lambda: RedundantNSR(constants=True), X + 60, B > 64),
        (lambda: RedundantNSR(), X * [2, 1, 1] + integers(1000, 3, 0, 2, seed=1), A > 2 * B),
        (lambda: keras.Sequential([layers.Dense(2), RedundantNSR()]), X, A + B > C),
    ],
    ids=["equality", "threshold", "multiple", "sum"],
)
def test_other_comparisons(head, x, rule):
    truth = sympy.lambdify([A, B, C], rule)
    y = truth(*x.T)
    exact = harden(trained(lambda t: head()(normalization(x)(t)), x, y, steps=2000), x, y)
    for far in (FAR, FAR + [10**12, 0, 0], FAR + [0, 0, 10**12]):
        assert (numpy(exact(far))[:, 0] == truth(*far.T)).all()


@pytest.mark.exhaustive
def test_two_comparisons_share_a_scaler():
    def heads(x):
        scaled = normalization()(x)
        return layers.Concatenate()([RedundantNSR()(scaled), RedundantNSR()(scaled)])

    y = X[:, :2] > X[:, 2:]
    assert explain(harden(trained(heads, X, y), X, y)) == [A > C, B > C]


def test_a_scaler_that_something_else_reads_stays():
    inputs = keras.Input((3,))
    scaled = layers.BatchNormalization()(inputs)
    model = keras.Model(inputs, scaled)
    model.layers[-1].set_weights(np.array([[2.0, 1, 1], [0, 1, 0], [1, 2, 3], [4, 4, 4]]))
    exact = harden(model, X)
    np.testing.assert_allclose(numpy(exact(X)), numpy(model(X)), atol=1e-5)
    formulas = sympy.lambdify([A, B, C], explain(exact))
    np.testing.assert_allclose(np.transpose(formulas(*X.T)), numpy(model(X)), atol=1e-5)


def test_a_scaler_that_no_comparison_follows_stays_a_copy():
    x = np.random.default_rng(0).normal(size=(50, 3))
    model = keras.Sequential([keras.Input((3,)), keras.layers.Rescaling(0.5), keras_nsr.NAU(1)])
    with warnings.catch_warnings(action="ignore"):
        assert type(keras_nsr.harden(model, x).layers[0]) is keras.layers.Rescaling
