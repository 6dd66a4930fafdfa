"""What `harden` does with the layers that it only copies."""

import keras
import numpy as np
import pytest
import sympy
from helpers import integers, numpy, sequential, tensorflow_only
from keras import layers, ops

from keras_nsr import Exact, HardeningWarning, explain, harden

pytestmark = pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")
X = integers(500, 2)
A, B = sympy.symbols("x:2")


def test_an_adapted_normalization_is_the_same_before_and_after_saving(tmp_path):
    x = (X + np.array([50, 0])).astype("float32")
    normalization = layers.Normalization()
    normalization.adapt(x)
    exact = harden(keras.Sequential([keras.Input((2,)), normalization, Exact.of([A * B], 2)]), x)
    exact.save(tmp_path / "exact.keras")
    for model in (exact, keras.saving.load_model(tmp_path / "exact.keras")):
        np.testing.assert_allclose(
            numpy(model.layers[0](x)), (x - x.mean(axis=0)) / x.std(axis=0), atol=1e-4
        )


@tensorflow_only
def test_an_adapted_lookup_keeps_its_vocabulary():
    lookup = layers.IntegerLookup()
    lookup.adapt(np.array([7, 7, 7, 3, 3, 90]))
    exact = harden(sequential((2,), lookup, dtype="int64"), X)
    assert numpy(exact(np.array([[90, 7], [3, 5]]))).tolist() == [[3, 1], [2, 0]]


class Flat(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.inner = layers.Flatten()

    def build(self, input_shape):
        self.inner.build(input_shape)

    def call(self, x):
        return self.inner(x)


class RunningMaximum(layers.Layer):
    state_size = 2

    def call(self, item, states):
        largest = ops.maximum(item, states[0])
        return largest, [largest]


@pytest.mark.parametrize("make", [Flat, lambda: layers.RNN(RunningMaximum())])
def test_the_layers_inside_a_widened_one_are_widened_too(make):
    model = sequential((1, 2), make(), Exact.of([A > B], 2))
    exact = harden(model, X[:, None], dtype=np.float64)
    assert numpy(exact(ops.convert_to_tensor([[[1e9 + 1, 1e9]]], "float64"))).item() == 1


def test_a_layer_that_makes_floats_of_int64_is_named():
    model = sequential((2,), layers.Rescaling(1.0, name="scale"), dtype="int64")
    with pytest.warns(HardeningWarning, match="'scale' as floats"):
        harden(model, X)


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.CategoryEncoding(2),
        lambda: layers.Lambda(lambda x: ops.one_hot(x, 2)),
        lambda: layers.Rescaling(1 / 255),
    ],
)
def test_encodings_and_fractions_of_int64_need_no_warning(make):
    model, bits = sequential((2,), make(), dtype="int64"), X % 2
    np.testing.assert_allclose(numpy(harden(model, bits)(bits)), numpy(model(bits)), 1e-6)


class Shifted(layers.Layer):
    """Its dropout is not in its config, and its shift is in no weight."""

    def __init__(self, **options):
        super().__init__(**options)
        self.dropout = None
        self.shift = 0.0

    def build(self, input_shape):
        self.scale = self.add_weight((), "ones")

    def call(self, x):
        return x * self.scale + self.shift

    def save_own_variables(self, store):
        store["shift"] = self.shift

    def load_own_variables(self, store):
        self.shift = float(store["shift"][()])


def test_a_users_layer_is_copied_through_its_own_hooks():
    layer = Shifted()
    layer.dropout, layer.shift = layers.Dropout(0.1), 3.0
    assert (numpy(harden(sequential((2,), layer), X)(X)) == X + 3).all()


def test_a_quantised_dense_has_no_formula():
    model = keras.Sequential([keras.Input((2,)), layers.Dense(1)])
    model.layers[0].quantize("int8")
    with pytest.raises(ValueError, match="quantised"):
        explain(model)
