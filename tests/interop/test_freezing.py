import keras
import numpy as np
import pytest
import tf_keras
from helpers import integers

from keras_nsr import NAU, as_tf_keras, callbacks, train

X = integers(16, 2, dtype="float32")
Y = 5 * X[:, :1]


def two_units():
    return keras.Sequential([keras.Input((2,)), NAU(2), NAU(1)])


def around(layer):
    return tf_keras.Sequential([tf_keras.Input((2,)), as_tf_keras(layer)])


def changed_by_training(model, layers):
    """Whether each layer's weights move, its schedule's included, under `train` and `fit`."""
    before = [layer.get_weights() for layer in layers]
    model.compile(tf_keras.optimizers.SGD(0.001), "mse", run_eagerly=True)
    if model.trainable_weights:
        train(model, X, Y, steps=2)
        model.fit(X, Y, callbacks=[callbacks.Schedule()], verbose=0)
    return [
        not all(map(np.array_equal, weights, layer.get_weights()))
        for weights, layer in zip(before, layers, strict=True)
    ]


@pytest.mark.parametrize("wrapped_first", [False, True])
def test_a_frozen_sublayer_stays_frozen_until_it_is_unfrozen(wrapped_first):
    inner = two_units()
    inner.layers[0].trainable = wrapped_first
    model = around(inner)
    inner.layers[0].trainable = False
    assert changed_by_training(model, inner.layers) == [False, True]
    assert len(model.losses) == 1

    inner.layers[0].trainable = True
    inner.layers[0].kernel.assign(np.full((2, 2), 3.0))
    assert changed_by_training(model, inner.layers) == [True, True]
    assert len(model.losses) == 2
    assert abs(inner.layers[0].kernel.numpy()).max() <= 1  # its constraint


@pytest.mark.parametrize("where", ["layer", "wrapper", "model"])
def test_freezing_anywhere_freezes_weights_schedules_statistics_and_penalties(where):
    inner = keras.Sequential([keras.Input((2,)), NAU(2), keras.layers.BatchNormalization()])
    base = around(inner)
    model = tf_keras.Sequential([tf_keras.Input((2,)), base, tf_keras.layers.Dense(1)])
    order = [id(weight) for weight in base.weights]
    part = {"layer": inner, "wrapper": base.layers[0], "model": base}[where]

    part.trainable = False
    assert changed_by_training(model, inner.layers) == [False, False]
    assert not (inner.trainable or base.layers[0].trainable or base.losses)
    assert [id(weight) for weight in base.weights] == order

    part.trainable = True
    assert changed_by_training(model, inner.layers) == [True, True]
    assert len(base.losses) == 1


def test_the_wrapper_unfreezes_a_layer_that_was_made_frozen():
    layer = NAU(1, trainable=False)
    model = around(layer)
    assert not model.trainable_weights
    model.trainable = True
    assert changed_by_training(model, [layer]) == [True]


@pytest.mark.parametrize("name", ["model.keras", "saved_model"])
def test_a_frozen_sublayer_survives_saving(name, tmp_path):
    inner = two_units()
    inner.layers[0].trainable = False
    model = around(inner)
    model.save(tmp_path / name)
    loaded = tf_keras.models.load_model(tmp_path / name)
    np.testing.assert_array_equal(loaded(X), model(X))
    assert changed_by_training(loaded, loaded.layers[0].keras3_layer.layers) == [False, True]
