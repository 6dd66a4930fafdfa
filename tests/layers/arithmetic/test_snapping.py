"""Weights that end whole without hardening, and those that must not."""

import keras
import numpy as np
import pytest
import sympy
from helpers import numpy

from keras_nsr import NAU, NMU, explain

NEARLY_WHOLE = np.array([[0.999995], [5e-9], [0.999]], "float32")
LARGE = np.eye(3, dtype="float32") * 1e9


def with_kernel(layer, kernel):
    model = keras.Sequential([keras.Input((len(kernel),)), layer])
    layer.kernel.assign(kernel)
    return model


def test_only_the_last_digits_are_ignored_and_the_formula_agrees():
    model = with_kernel(NAU(1), NEARLY_WHOLE)
    np.testing.assert_array_equal(numpy(model(LARGE)), [[1e9], [0], 1e9 * NEARLY_WHOLE[2]])
    a, b = sympy.Poly(explain(model)).coeffs()
    assert float(a) == 1 and float(b) == pytest.approx(0.999)


def test_earlier_configs_and_weights_answer_as_they_did(tmp_path):
    with_kernel(NAU(1, snap=False), NEARLY_WHOLE).save_weights(tmp_path / "old.weights.h5")
    model = with_kernel(NAU(1), 0 * NEARLY_WHOLE)
    model.load_weights(tmp_path / "old.weights.h5")
    np.testing.assert_array_equal(numpy(model(LARGE)), 1e9 * NEARLY_WHOLE)
    for layer in (NAU(1), NMU(1)):
        config = layer.get_config()
        assert config.pop("snap") and not layer.from_config(config).snap


def fitted(weights, loss):
    x = np.random.default_rng(0).integers(-10, 10, (2016, len(weights))).astype("float32")
    model = keras.Sequential([keras.Input((len(weights),)), NAU(1)])
    model.compile("adam", loss, steps_per_execution=63)
    model.fit(x, x @ weights, epochs=30, verbose=0)
    return numpy(model(np.eye(len(weights), dtype="float32"))).ravel()


on_compiled_backends = pytest.mark.skipif(
    keras.backend.backend() == "torch", reason="its `fit` is eager, and slow"
)


@on_compiled_backends
@pytest.mark.exhaustive
def test_whole_weights_end_exactly_whole():
    assert fitted([1, 0, -1, 0, 1], "mae").tolist() == [1, 0, -1, 0, 1]


@on_compiled_backends
@pytest.mark.parametrize(
    ("loss", "error"),
    [
        pytest.param("mse", 1e-4, marks=pytest.mark.slow),
        pytest.param("mae", 2e-3, marks=pytest.mark.slow),
    ],
)
def test_fractions_beside_whole_numbers_are_learned(loss, error):
    weights = [0.01, 0.37, -0.004, 0.995]
    np.testing.assert_allclose(fitted(weights, loss), weights, atol=error)


def test_a_product_that_is_stopped_early_has_whole_factors():
    kernel = np.array([[1], [0.01], [0.98]], "float32")
    model, x = with_kernel(layer := NMU(1), kernel), np.array([[300, 500, 7]], "float32")
    layer.schedule(0.2)
    assert numpy(model(x)).item() == 2100 and str(explain(model)) == "x0*x2"
    layer.schedule(1.0)
    assert numpy(model(x)).item() == pytest.approx(np.prod(kernel.T * x + 1 - kernel.T))
