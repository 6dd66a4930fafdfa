"""Right formulas draw no warning from rounded or noisy labels, and wrong ones always do."""

import warnings

import keras
import numpy as np
import pytest
import sympy
from helpers import integers, numpy, sequential
from hypothesis import given
from hypothesis import strategies as st

import keras_nsr
from keras_nsr import NAU, Exact, HardeningWarning, explain, harden
from keras_nsr.search.noise import is_noise

pytestmark = pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")
A, B, C = sympy.symbols("x:3")
RNG = np.random.default_rng(0)
X, NOISE = RNG.uniform(-10, 10, (1000, 3)), RNG.normal(size=1000)
WHOLE = integers(1000, 3)
SUM = X[:, 0] - 0.37 * X[:, 1]


def sums(weights, bias=None, loss="mse"):
    model = sequential((len(weights),), NAU(1, use_bias=bias is not None), loss=loss)
    model.layers[0].kernel.assign(np.array(weights, "float32")[:, None])
    if bias is not None:
        model.layers[0].bias.assign([bias])
    return model


def fixed(formula, loss="mse"):
    return sequential((3,), Exact.of([formula], 3), loss=loss)


@pytest.mark.parametrize(
    "y",
    [SUM.round(2), SUM.round(), SUM + 0.05 * NOISE, SUM * (1 + 0.01 * NOISE)],
    ids=["cents", "whole", "noise", "relative noise"],
)
def test_the_right_sum_draws_no_warning(y):
    assert explain(harden(sums([0.99, -0.36, 0.01]), X, y)) == A - 0.37 * B


SKEWED, TWICE = np.exp(X / 2), RNG.integers(1000, size=1000)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, np.floor(100 * SUM) / 100),
        (X, np.ceil(SUM)),
        (SKEWED, (SKEWED[:, 0] - 0.37 * SKEWED[:, 1]) * (1 + 0.01 * NOISE)),
        (X[TWICE], (SUM + 0.05 * NOISE)[TWICE]),
    ],
    ids=["down", "up", "skewed", "repeated rows"],
)
def test_other_rounding_and_noise(x, y):
    harden(fixed(A - 0.37 * B), x, y)


def test_the_right_comparison_draws_no_warning_from_flipped_labels():
    x = WHOLE // 2
    y = (x[:, 0] > x[:, 2]) ^ (NOISE > 1.8)
    assert explain(harden(fixed(A > C, "binary_crossentropy"), x, y)) == (A > C)


@pytest.mark.parametrize(
    ("formula", "x", "y"),
    [
        (A - 0.37 * B, X, SUM + 0.002 * X[:, 1] * X[:, 2] + 0.05 * NOISE),
        (A - 0.37 * B, X, SUM + 3 * (X[:, 2] > 9.7) + 0.05 * NOISE),
        (A - 0.37 * B, X, SUM + 0.1 + 0.05 * NOISE),
        (0.99 * A - B, WHOLE, WHOLE[:, 0] - WHOLE[:, 1]),
        (A - B + 0.5, WHOLE, WHOLE[:, 0] - WHOLE[:, 1] + WHOLE[:, 2] % 2),
        (A > C, WHOLE, WHOLE[:, 0] >= WHOLE[:, 2]),
        (A > C, WHOLE, (WHOLE[:, 0] > WHOLE[:, 2]) | (WHOLE[:, 1] == 4)),
        (A > C, WHOLE, (WHOLE[:, 0] > WHOLE[:, 2]) | (np.arange(1000) == WHOLE[:, 2].argmax())),
        (A > C, WHOLE, (WHOLE[:, 0] > WHOLE[:, 2]) | (WHOLE.sum(axis=1) % 23 == 0)),
        (sympy.Integer(0), X, NOISE),
    ],
    ids=["product", "rare", "offset", "near", "odd", "ties", "or", "one", "remainder", "junk"],
)
def test_a_wrong_formula_is_reported_beside_the_soft_model(formula, x, y):
    with pytest.warns(HardeningWarning, match=r"labels wrong. Its mean error is .* soft model"):
        harden(fixed(formula), x, y)


@given(st.integers(0, 2**32 - 1), st.integers(1, 8), st.booleans())
def test_independent_errors_are_noise(seed, columns, are_whole):
    rng = np.random.default_rng(seed)
    x = rng.integers(-9, 10, (600, columns)) if are_whole else rng.normal(size=(600, columns))
    errors = rng.laplace(size=600)
    assert is_noise(errors, x.sum(axis=1), x)


def test_labels_of_0_and_1_are_numbers_under_a_squared_error():
    x = integers(500, 3, 0, 2)
    y, formula = x[:, 0] * x[:, 1], 0.4 * A + 0.4 * B
    harden(fixed(formula, "binary_crossentropy"), x, y)
    with pytest.warns(HardeningWarning, match="labels wrong"):
        harden(fixed(formula, keras.losses.MeanSquaredError()), x, y)


@pytest.mark.parametrize("weight", [0, 1e-9])
def test_labels_without_weight_have_no_say(weight):
    counts = NOISE > 0.3
    y, weights = (WHOLE[:, 0] - WHOLE[:, 1]) * counts, np.where(counts, 1.0, weight)
    assert explain(harden(sums([0.9, -0.8, 0.1]), WHOLE, y, sample_weight=weights)) == A - B


@pytest.mark.parametrize(
    ("weights", "message"),
    [(np.zeros(1000), "zero everywhere"), (-np.ones(1000), "negative"), (np.ones(7), "has shape")],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        harden(sums([1, 0, 0]), X, SUM, sample_weight=weights)


def pinball(y, predicted):
    return keras.ops.maximum(0.9 * (y - predicted), 0.1 * (predicted - y))


@pytest.mark.parametrize(
    ("model", "y", "loss"),
    [
        (lambda: sums([0.4, 0, 0]), X[:, 0] * (NOISE > 0.25), np.square),
        (lambda: sums([1, 0, 0], 1.28, pinball), X[:, 0] + NOISE, lambda e: e * (0.9 - (e < 0))),
    ],
    ids=["mostly zeros", "quantile"],
)
def test_labels_never_raise_the_models_own_loss(model, y, loss):
    with warnings.catch_warnings(action="ignore"):
        copies = harden(model(), X, y), harden(model(), X)
    with_labels, without = (loss(y - numpy(copy(X))[:, 0]).mean() for copy in copies)
    assert with_labels <= without


def test_train_says_when_no_start_fits():
    y = WHOLE[:, 0] * WHOLE[:, 1]
    with pytest.warns(HardeningWarning, match="None of the 2 starts fits.*labels wrong"):
        keras_nsr.train(sums([1, 0, 0]), WHOLE, y, steps=5, starts=2, verbose=0)


def test_train_keeps_quiet_about_noise():
    history = keras_nsr.train(sums([1, 0, 0]), X, SUM.round(2), steps=5, starts=4, verbose=0)
    assert (history.params["starts"], history.params["share_wrong"]) == (1, 0)
