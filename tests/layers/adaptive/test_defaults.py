"""Learning under Keras's defaults, from columns in their own units."""

import keras
import numpy as np
import pytest
from helpers import exhaustive, numpy
from scipy.special import softmax

import keras_nsr
from keras_nsr import NAU, NMRU, NMU, NSR, RedundantNSR
from keras_nsr.layers.comparison.guidance import operand_scores

RNG = np.random.default_rng(0)
# Two shares, two salaries, an ID and a debt with zeros.
TABLE = (RNG.random((2000, 6)) * [1, 1, 1e5, 1e5, 1e7, -20]).astype("float32")
TABLE[:, 2:] = TABLE[:, 2:].round()
TABLE[::4, 3] = TABLE[::4, 2]
A, B, C, D, E, F = TABLE.T
BCE = "binary_crossentropy"
TASKS = {
    "a > b": (RedundantNSR, BCE, A > B),
    "Eq(c, d)": (NSR, BCE, C == D),
    "c > 60000": (lambda: RedundantNSR(constants=True), BCE, C > 60_000),
    "a - b": (lambda: NAU(1), "mse", A - B),
    "c*f": (lambda: NMU(1), "mse", C * F),
    "f/a": (lambda: NMRU(1), "mae", F / A),
}


def learned(formula, optimizer="adam"):
    layer, loss, y = TASKS[formula]
    model = keras.Sequential([keras.Input((6,)), layer()])
    model.compile(
        optimizer, loss, steps_per_execution=63 if keras.backend.backend() != "torch" else 1
    )
    model.fit(TABLE, y.astype("float32"), epochs=30, verbose=0)
    return str(keras_nsr.explain(keras_nsr.harden(model, TABLE), list("abcdef")))


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


pytestmark = pytest.mark.filterwarnings("ignore::keras_nsr.HardeningWarning")


@pytest.mark.parametrize(
    "formula", [*exhaustive("a > b", "Eq(c, d)", "a - b", "c*f"), *slow("c > 60000", "f/a")]
)
@pytest.mark.skipif(keras.backend.backend() == "torch", reason="its `fit` is eager, and slow")
def test_fit_finds_the_rule(formula):
    assert learned(formula) == formula


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["a > b", "c*f"])
@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: "rmsprop",
        lambda: keras.optimizers.Adam(0.1),
        lambda: keras.optimizers.AdamW(1e-4, global_clipnorm=1),
        lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam()),
    ],
)
def test_other_optimisers_do_too(formula, optimizer):
    assert learned(formula, optimizer()) == formula


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"momentum": 0.0}, {"momentum": 0.9, "use_ema": True}])
def test_sgd_learns_from_columns_of_one_size(options):
    x = RNG.integers(-10, 11, (2000, 6))
    model = keras.Sequential([keras.Input((6,)), RedundantNSR()])
    model.compile(keras.optimizers.SGD(**options), BCE, steps_per_execution=63)
    model.fit(x, x[:, 0] > x[:, 1], epochs=30, verbose=0)
    assert str(keras_nsr.explain(keras_nsr.harden(model, x))) == "x0 > x1"


@pytest.mark.exhaustive
def test_a_product_is_learned_from_batches_of_one_row():
    x = RNG.uniform(1, 2, (500, 3)).astype("float32")
    model = keras.Sequential([keras.Input((3,)), NMU(1)])
    model.compile("adam", "mse")
    keras_nsr.train(model, x, x[:, 0] * x[:, 2], batch_size=1, verbose=0)
    assert str(keras_nsr.explain(keras_nsr.harden(model, x))) == "x0*x2"


@pytest.mark.parametrize("dtype", ["int64", *exhaustive("float64", "mixed_float16")])
@pytest.mark.parametrize("formula", ["c > 60000", "a > b", "a - b", "c*f"])
def test_a_training_step_works_in_any_dtype_and_rank(formula, dtype):
    layer = TASKS[formula][0]()
    if dtype == "mixed_float16":
        layer.dtype_policy, dtype = dtype, "float32"
    x = RNG.integers(-5, 5, (8, 2, 3)).astype(dtype)
    model = keras.Sequential([keras.Input((2, 3), dtype=dtype), layer])
    model.compile("adam", "mae", run_eagerly=True, auto_scale_loss=False)
    before = layer.get_weights()[0]
    model.train_on_batch(x, np.ones((8, 2, 1), "float32"))
    assert all(np.isfinite(weight).all() for weight in layer.get_weights())
    assert 0.01 < np.abs(layer.get_weights()[0] - before).max() <= 0.51


def test_training_does_not_change_what_a_comparison_or_a_sum_computes():
    for layer in (RedundantNSR(), RedundantNSR(constants=True), NAU(2, use_bias=True)):
        np.testing.assert_array_equal(numpy(layer(TABLE, training=True)), numpy(layer(TABLE)))


def test_the_operand_scores_are_the_loss_changes_of_each_pair():
    rows, upstream = RNG.integers(-2, 3, (9, 4)).astype("float32"), RNG.normal(size=(9, 1))
    selectors, (plus, zero) = softmax(RNG.normal(size=(2, 4, 2)), axis=1), (0.7, -0.2)
    rival = np.outer(*selectors[..., 1])
    of_pair = np.zeros((4, 4))
    for i, j in np.ndindex(4, 4):
        ties = 2.0 * (rows[:, i] == rows[:, j])
        of_zero = (ties - ties.mean()) @ upstream[:, 0]
        of_sign = np.sign(rows[:, i] - rows[:, j]) @ upstream[:, 0]
        curiosity = 3 * np.exp(-rival[i, j] - rival[j, i])
        of_pair[i, j] = plus * of_sign + zero * of_zero - curiosity * abs(of_zero)
    minuend, subtrahend = 0.8 * selectors[..., 0] + 0.05
    expected = np.stack([of_pair @ subtrahend, minuend @ of_pair])
    arguments = (upstream, rows, selectors, [[plus, 0], [zero, 0]])
    found = operand_scores(*(keras.ops.convert_to_tensor(a, "float32") for a in arguments))
    expected = (expected - expected.mean(axis=1, keepdims=True)) / 4
    np.testing.assert_allclose(numpy(found)[..., 0], expected, atol=1e-5)
