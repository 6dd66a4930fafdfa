from functools import cache

import keras
import numpy as np
import pytest
from helpers import integers, numpy, randomize, sequential, tensorflow_only, trained
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

import keras_nsr
from keras_nsr import NSR, RedundantNSR
from keras_nsr.tasks import comparisons


@cache
def greater(resolution=1.0, policy="float32"):
    """A register set by hand to `x0 > x1`."""
    layer = NSR(resolution=resolution, dtype=policy)
    layer.build((None, 2))
    layer.operands.assign(9 * np.eye(2)[..., None])
    layer.kernel.assign([[20.0], [0.0]])
    layer.bias.assign([-10.0])
    return layer


def verdicts(layer, x):
    return (numpy(keras.ops.cast(layer(x), "float32"))[:, 0] > 0.5).tolist()


@given(st.integers(2, 6), st.integers(1, 3), st.integers(1, 4), st.floats(0.5, 4), st.integers(0))
def test_it_is_the_papers_formula(columns, units, redundancy, resolution, seed):
    layer = RedundantNSR(units, redundancy=redundancy, resolution=resolution)
    layer.build((None, columns))
    randomize(layer, seed)
    (w_m, w_s), (w_plus, w_zero), bias = map(numpy, layer.trainable_weights)
    x = np.random.default_rng(seed).normal(0, 3, (5, columns))
    sign = np.tanh((x @ softmax(w_m, axis=0) - x @ softmax(w_s, axis=0)) / resolution)
    votes = (w_plus * sign + w_zero * (1 - 2 * sign**2)).reshape(5, units, redundancy)
    np.testing.assert_allclose(numpy(layer(x)), expit(votes.sum(-1) + bias), atol=1e-5)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64", "uint64"])
@given(data=st.data())
def test_no_integer_difference_is_lost(dtype, data):
    if dtype == "uint64" and keras.backend.backend() == "torch":
        pytest.skip("PyTorch has no uint64")
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a, b = data.draw(st.integers(low, high - 1)), data.draw(st.integers(low, high))
    pairs = [(a, a), (a + 1, a), (a, a + 1), (a, b), (low, high), (high, low), (high, high - 1)]
    assert verdicts(greater(), np.array(pairs, dtype)) == [p > q for p, q in pairs]


@pytest.mark.parametrize(
    ("dtype", "size", "resolution"),
    [("float32", 2**24 - 1, 1), ("float64", 2**53 - 1, 1), ("float64", 1e-200, 1e-217)],
)
@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_no_float_difference_is_lost(dtype, size, resolution, policy):
    a, top = np.array(size, dtype), np.finfo(dtype).max
    b = np.nextafter(a, top)
    x = np.array([(b, a), (a, b), (a, a), (top, -top), (-top, top)], dtype)
    assert verdicts(greater(resolution, policy), x) == [True, False, False, True, False]


def test_a_reloaded_mixed_model_keeps_its_operands(tmp_path, mixed_policy):
    keras.Sequential([keras.Input((2,)), greater(policy=mixed_policy)]).save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    assert verdicts(model, np.array([[2049, 2048], [2048, 2048]], "float32")) == [True, False]


def test_a_seeded_initializer_starts_the_selectors_apart():
    layer = NSR(operand_initializer=keras.initializers.GlorotUniform(seed=1))
    layer.build((None, 3))
    assert not np.allclose(*numpy(layer.operands))


def test_regularizer_and_constraint_act_after_a_reload(tmp_path):
    options = {"kernel_regularizer": keras.regularizers.L1(0.5), "kernel_constraint": "non_neg"}
    sequential((2,), RedundantNSR(**options)).save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    kernel = model.layers[0].kernel
    assert numpy(kernel).min() < 0
    np.testing.assert_allclose(numpy(model.losses[0]), 0.5 * np.abs(numpy(kernel)).sum(), 1e-5)
    model.train_on_batch(np.ones((2, 2)), np.ones((2, 1)))
    assert numpy(kernel).min() == 0


@pytest.mark.parametrize("comparison", comparisons.COMPARISONS)
@tensorflow_only
@pytest.mark.exhaustive
def test_train_learns_each_comparison_for_all_sizes(comparison):
    x, test = comparisons.training_pairs("int64"), comparisons.pairs_near(10**15, "int64")
    model = trained(x, comparisons.labels(comparison, x), dtype="int64")
    assert verdicts(model, test) == comparisons.labels(comparison, test)[:, 0].tolist()


@pytest.mark.parametrize("comparison", [">", "=="])
@pytest.mark.exhaustive
def test_plain_fit_learns(comparison):
    x, test = comparisons.training_pairs(), comparisons.pairs_near(10**7)
    model = sequential((2,), RedundantNSR())
    model.fit(x, comparisons.labels(comparison, x), epochs=15, verbose=0)
    assert verdicts(model, test) == comparisons.labels(comparison, test)[:, 0].tolist()


@pytest.mark.parametrize(
    ("dtype", "offset"), [("int64", 1_700_000_000_123_456_789), ("float64", 1e12)]
)
def test_adapt_removes_any_offset(dtype, offset):
    small = integers(50, 2, dtype=dtype)
    near, far = RedundantNSR(constants=True), RedundantNSR(constants=True)
    near.adapt(small)
    far.build((None, 2))
    far.set_weights(near.get_weights())
    far.adapt(small + offset)
    np.testing.assert_allclose(numpy(near.spread), small.std(axis=0), 1e-5)
    np.testing.assert_allclose(numpy(far(small + offset)), numpy(near(small)), atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"units": 0},
        {"units": 1.5},
        {"redundancy": -1},
        {"constants": "yes"},
        *({"resolution": value} for value in (0, -1, np.inf, np.nan, "1")),
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        RedundantNSR(**options)


def test_one_column_needs_constants():
    with pytest.raises(ValueError, match="constants=True"):
        keras_nsr.NSR()(np.ones((3, 1)))
    assert tuple(keras_nsr.NSR(constants=True)(np.ones((3, 1))).shape) == (3, 1)


@tensorflow_only  # on the others, Keras itself refuses such a batch
@pytest.mark.parametrize("constants", [False, True])
def test_a_batch_of_no_rows_leaves_the_weights_finite(constants):
    model = sequential((2,), RedundantNSR(constants=constants), loss="binary_crossentropy")
    model.train_on_batch(np.zeros((0, 2), "float32"), np.zeros((0, 1), "float32"))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_padding_is_no_part_of_the_scale_and_no_tie():
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).integers(1000, 1100, (1000, 8, 2)) + np.array([0, 0.5])
    x[:, 3:] = 0
    layer = RedundantNSR(constants=True)
    model = keras.Sequential([keras.Input((8, 2)), keras.layers.Masking(), layer])
    model.compile("adam", "binary_crossentropy")
    model.fit(x, x[..., :1] >= 1065, epochs=20, verbose=0)
    assert np.mean((numpy(model(x))[:, :3] > 0.5) == (x[:, :3, :1] >= 1065)) > 0.97
    assert layer.never_tied().all()
