"""Each unit against a NumPy version of its published equations."""

import keras
import numpy as np
import pytest
import sympy
from helpers import examples, numpy, randomize, sequential, tensorflow_only, trained
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from keras_nsr import (
    INALU,
    NAC,
    NALU,
    NAU,
    NMRU,
    NMU,
    NPU,
    RealNPU,
    callbacks,
    explain,
    harden,
    train,
)

EPS = 1e-7
A, B, C = sympy.symbols("x:3")


def nac(x, pair):
    return x @ (np.tanh(pair[0]) * expit(pair[1]))


def nalu(x, pair, gate):
    g = expit(x @ gate)
    return g * nac(x, pair) + (1 - g) * np.exp(nac(np.log(abs(x) + EPS), pair))


def inalu(x, pairs, gate):
    w_a, w_m = np.tanh(pairs[0]) * expit(pairs[1])
    signs = [[np.prod(np.sign(row) * abs(w) + 1 - abs(w)) for w in w_m.T] for row in x]
    product = np.exp(np.minimum(np.log(np.maximum(abs(x), EPS)) @ w_m, 20)) * signs
    return expit(gate) * (x @ w_a) + (1 - expit(gate)) * product


def nmu(x, weights):
    return np.array([[np.prod(w * row + 1 - w) for w in weights.T] for row in x])


def nmru(x, weights):
    z = np.hstack([x, 1 / x])
    return nmu(abs(z), weights) * np.cos(np.pi * (z < 0) @ weights)


def npu(x, real, gate, imaginary=0):
    """As a product of complex powers."""
    z = (gate.T * (abs(x) + EPS) + 1 - gate.T) * np.exp(1j * np.pi * gate.T * (x < 0))
    return np.exp(np.log(z) @ (real + 1j * imaginary)).real


EQUATIONS = {
    NAC: nac,
    NALU: nalu,
    INALU: inalu,
    NAU: np.matmul,
    NMU: nmu,
    NMRU: nmru,
    NPU: npu,
    RealNPU: npu,
}


def published_weights(layer):
    return [weight for weight in layer.trainable_weights if weight.name != "pace"]


@pytest.mark.parametrize("unit", EQUATIONS)
@settings(max_examples=examples(8))
@given(st.sampled_from([1, 3, 14]), st.integers(1, 3), st.integers(0, 1000))
def test_it_is_the_published_formula(unit, inputs, units, seed):
    layer = unit(units, dtype="float64")
    layer.build((None, inputs))
    randomize(layer, seed, low=0 if issubclass(unit, NMU | RealNPU) else -1)
    if issubclass(unit, NMU):
        layer.schedule(1.0)  # its pace is random too, and early in training it snaps its weights
    x = np.random.default_rng(seed).uniform(-3, 3, (5, inputs))
    expected = EQUATIONS[unit](x, *map(numpy, published_weights(layer)))
    np.testing.assert_allclose(numpy(layer(x)), expected, 1e-5, 1e-9)


def test_the_nac_starts_with_glorots_variance():
    layer = NAC(300)
    layer.build((None, 100))
    assert numpy(layer.terms()["kernel"]).var() == pytest.approx(2 / 400, rel=0.05)


def test_a_layer_behind_a_closed_weight_still_learns():
    x = np.random.default_rng(0).uniform(1, 2, (64, 2)).astype("float32")
    first, second = NAU(2), NMU(1, stochastic=True)
    model = keras.Sequential([keras.Input((2,)), first, second])
    first.kernel.assign(np.array([[1, 0.1], [1, 0.1]]))
    second.kernel.assign(np.array([[1.0], [0.0]]))
    model.compile(keras.optimizers.Adam(0.05), "mse")
    model.train_on_batch(x, x.sum(axis=1) ** 2)
    assert (numpy(first.kernel)[:, 1] > 0.1).all() and numpy(second.kernel)[1, 0] == 0


def test_noise_is_for_training_and_cancels_at_whole_weights():
    layer, x = (
        NMU(1, stochastic=True),
        np.random.default_rng(0).uniform(-2, 2, (20, 3)).astype("float32"),
    )
    assert not np.allclose(numpy(layer(x, training=True)), numpy(layer(x)))
    layer.kernel.assign([[1.0], [0.0], [1.0]])
    np.testing.assert_allclose(numpy(layer(x, training=True))[:, 0], x[:, 0] * x[:, 2], 1e-5)


@pytest.mark.parametrize(("unit", "low"), [(NAU, -1), (NMU, 0), (NMRU, 0)])
def test_clip_and_penalty_act_after_a_reload(unit, low, tmp_path):
    layer = unit(2, sparsity=0.5, adaptive=unit is NAU)
    keras.Sequential([keras.Input((2,)), layer]).save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    layer = model.layers[0]
    distance = np.minimum(abs(numpy(layer.kernel)), 1 - abs(numpy(layer.kernel))).mean()
    for progress, share in [(0, 0), (0.4, 0), (0.55, 0.5), (0.7, 1), (1, 0.01)]:
        layer.schedule(progress)
        assert numpy(sum(model.losses)) == pytest.approx(0.5 * share * distance, abs=1e-6)
    model.compile(keras.optimizers.SGD(1e3), "mse")
    model.train_on_batch(np.full((1, 2), 2.0), np.array([[1e3, -1e3]]))
    assert (numpy(layer.kernel).min(), numpy(layer.kernel).max()) == (low, 1)


def test_the_other_penalties():
    npu, inalu = NPU(1, sparsity=1.0, fade=False), INALU(1, fade=False)
    for layer in (npu, inalu):
        layer.build((None, 2))
    for progress, share in [(0.1, 0.01), (0.3, 0.1), (0.9, 1)]:
        npu.schedule(progress)
        norm = sum(abs(numpy(w)).sum() for w in npu.trainable_weights)
        assert numpy(sum(npu.losses)) == pytest.approx(share * norm, rel=1e-5)
    inalu.schedule(1.0)
    expected = sum(0.05 * (20 - abs(numpy(w))).mean() for w in inalu.trainable_weights)
    assert numpy(sum(inalu.losses)) == pytest.approx(expected, rel=1e-5)


def test_the_callback_drives_the_ramp():
    model = sequential((2,), NAU(1, fade=False), loss="mse")
    model.fit(np.ones((4, 2)), np.ones(4), callbacks=[callbacks.Schedule()], verbose=0)
    assert numpy(model.layers[0].pressure) == 1


def with_weights(layer, *weights):
    model = keras.Sequential([keras.Input((3,)), layer])
    for variable, values in zip(published_weights(layer), weights, strict=True):
        variable.assign(np.reshape(values, variable.shape))
    return model


DIVIDE = [[9, -9, 0], [9, 9, -9]]  # tanh and sigmoid weights for x0 / x1


@pytest.mark.parametrize(
    ("make", "expected", "by_zero"),
    [
        (lambda: with_weights(NMRU(1), [0.9999, 0, 0, 0, 0.9999, 0]), A / B, 2e7),
        (lambda: with_weights(RealNPU(1), [1.0001, -1, 0.4], [1, 1, 0]), A / B, 2e7),
        (lambda: with_weights(NPU(1), [1, -1, 0], [1, 1, 0.3], [1e-5, 0, 0]), A / B, 2e7),
        (lambda: with_weights(INALU(1), np.repeat(DIVIDE, 2, axis=0), -9), A / B, 0),
        (lambda: with_weights(NALU(1), DIVIDE, [0, 0, -9]), abs(A) / abs(B), 2e7),
    ],
)
def test_division_with_signs_and_zeros(make, expected, by_zero):
    model, x = make(), np.random.default_rng(0).uniform(1, 3, (200, 3))
    x[:, :2] *= np.random.default_rng(1).choice([-1, 1], (200, 2))
    assert explain(harden(model, x)) == expected
    assert numpy(model(np.array([[2.0, 0, 3]])))[0, 0] == pytest.approx(by_zero, rel=0.02, abs=5e3)


@pytest.mark.parametrize(
    ("unit", "size"), [(NAC, 1e30), (NAU, 1e30), (INALU, 1e30), (NMU, 1e9), (NMRU, 1e9)]
)
def test_the_stated_ranges_beyond_1e7(unit, size):
    assert np.isfinite(numpy(unit(2)(size * np.array([[1, -1, 1], [0, 1, 1]], "float32")))).all()


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([0.3701, 0.9996, -0.0003], 0.37 * A + B),
        ([0.97, -1, 0], 0.97 * A - B),
        ([0.125, 0, 0.6], 0.125 * A + 0.6 * C),
    ],
)
def test_hardening_rounds_only_what_the_data_supports(weights, expected):
    x = np.random.default_rng(0).uniform(-2, 2, (200, 3))
    assert explain(harden(with_weights(NAU(1), weights), x)) == expected


def test_a_small_column_keeps_its_coefficient_and_copies_pool_theirs():
    x = np.random.default_rng(0).uniform(-2, 2, (200, 3)) * [1e4, 1, 1]
    assert explain(harden(with_weights(NAU(1), [1, 0.37, 0]), x)) == A + 0.37 * B
    assert explain(harden(with_weights(NAU(1), [0.3, 0.7, 0]), x[:, [1, 1, 2]])) == A


@tensorflow_only
@pytest.mark.parametrize(
    ("unit", "formula"), [(NAC, A + C), (NALU, A + B), (INALU, A * B), (NMU, A * C), (NPU, A * B)]
)
def test_training_finds_the_operation(unit, formula):
    x, far = (np.random.default_rng(0).uniform(1, top, (500, 3)) for top in (5, 1e6))
    function = sympy.lambdify([A, B, C], formula)
    exact = harden(trained(x, function(*x.T), unit(1), loss="mse", rate=0.05, steps=10_000), x)
    np.testing.assert_allclose(numpy(exact(far))[:, 0], function(*far.T), 1e-12)


@pytest.mark.parametrize(
    "options", [{"units": 0}, {"units": 1, "sparsity": -1}, {"units": 1, "use_bias": 2}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        NAU(**options)


@pytest.mark.parametrize("unit", [NALU, INALU, NPU])
def test_capped_products_stay_finite_in_float16(unit):
    layer = unit(1, kernel_initializer=keras.initializers.Constant(9), dtype="mixed_float16")
    assert np.isfinite(numpy(layer(np.full((1, 3), 1000, "float32")))).all()


def test_a_residual_network_beside_a_product_leaves_it_its_own_columns():
    x = np.random.default_rng(0).uniform(0, 3, (2000, 3)).astype("float32")
    inputs, product = keras.Input((3,)), NMU(1)
    residual = keras.layers.Dense(1)(keras.layers.Dense(32, "tanh")(inputs))
    model = keras.Model(inputs, product(inputs) + residual)
    model.compile("adam", "mse")
    train(model, x, x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]), batch_size=32, verbose=0)
    assert numpy(product.kernel).round().ravel().tolist() == [1, 1, 0]
