"""The layers' own steps, against what the optimiser alone would have done."""

import keras
import numpy as np
import pytest
from helpers import exhaustive, numpy, randomize

from keras_nsr import NAU, NMRU, NMU, RedundantNSR
from keras_nsr.layers.adaptive.pace import Pace, Paced
from keras_nsr.layers.base import NumericLayer

ONES = np.ones((2, 3), "float32")


class Offset(NumericLayer):
    def build(self, input_shape):
        self.offset = self.add_full_weight("offset", (3,), "zeros")
        self.pace = Pace(self, {"offset": Paced(0.05)})

    def call(self, inputs):
        return inputs + self.pace.read()["offset"]


def offset_model(optimizer):
    """Its gradient is constant, so each of Adam's steps is as long as the rate."""
    model = keras.Sequential([keras.Input((3,)), Offset()])
    model.compile(optimizer, "mae", run_eagerly=True)
    return model


def step(model):
    before = numpy(model.layers[0].offset)
    model.train_on_batch(ONES, 100 * ONES)
    return numpy(model.layers[0].offset) - before


def progress(model):
    return float(numpy(model.layers[0].pace.read()["progress"]))


@pytest.mark.parametrize(("rate", "early"), [(1e-5, 0.005), (1e-3, 0.05), (0.2, 0.2)])
def test_steps_are_the_layers_at_first_and_the_optimisers_at_last(rate, early):
    model = offset_model(keras.optimizers.Adam(rate))
    np.testing.assert_allclose(step(model), early, 1e-3)
    model.layers[0].pace.schedule(0.75)
    np.testing.assert_allclose(step(model), np.sqrt(early * rate), 1e-3)
    model.layers[0].pace.schedule(1.0)
    np.testing.assert_allclose(step(model), rate, 1e-3)


def test_a_falling_rate_is_followed():
    model = offset_model(keras.optimizers.Adam())
    step(model)
    model.optimizer.learning_rate = 1e-4
    np.testing.assert_allclose(step(model), 0.005, 1e-3)


@pytest.mark.parametrize(
    ("options", "ticks"),
    [({}, 4), ({"weight_decay": 50}, 4), ({"gradient_accumulation_steps": 2}, 2)],
)
def test_the_clock_counts_updates(options, ticks):
    model = offset_model(keras.optimizers.Adam(**options))
    for _ in range(4):
        step(model)
    assert progress(model) == pytest.approx(ticks / 1500, 1e-4)


@pytest.mark.parametrize("kind", [RedundantNSR, NMU, *exhaustive(NAU, NMRU)])
def test_weights_without_a_pace_load_and_mean_the_same(kind, tmp_path):
    old, new = (keras.Sequential([keras.Input((3,)), kind(2, adaptive=a)]) for a in (False, None))
    randomize(old, low=0)
    x = np.random.default_rng(0).uniform(-3, 3, (8, 3))
    old.save_weights(tmp_path / "old.weights.h5")
    new.load_weights(tmp_path / "old.weights.h5")
    np.testing.assert_array_equal(numpy(new(x)), numpy(old(x)))
    assert progress(new) == 1


def test_the_published_options_and_old_configs_turn_it_off():
    published = [RedundantNSR(resolution=1), RedundantNSR(anneal_from=1), NAU(1, fade=False)]
    assert not any(layer.adaptive for layer in [*published, NMU(1, stochastic=False)])
    assert not RedundantNSR(operand_initializer="ones").adaptive
    for layer in (RedundantNSR(), NAU(1), NMU(1), NMRU(1)):
        config = layer.get_config()
        assert config.pop("adaptive") and not layer.from_config(config).adaptive


def test_a_regulariser_and_a_constraint_act_on_the_longer_step():
    layer = RedundantNSR(
        kernel_initializer="ones",
        kernel_regularizer=keras.regularizers.L1(1e3),
        kernel_constraint=keras.constraints.NonNeg(),
    )
    model = keras.Sequential([keras.Input((3,)), layer])
    model.compile("adam", "mse")
    for _ in range(20):
        model.train_on_batch(ONES, ONES[:, :1])
    assert not numpy(layer.kernel).any()


@pytest.mark.parametrize("kind", [NMU, *exhaustive(NAU, RedundantNSR)])
def test_the_order_of_the_weights_does_not_matter(kind):
    def stepped(order):
        layer = kind(1, kernel_initializer=keras.initializers.Constant(0.98))
        layer.build((None, 3))
        gradients = [keras.ops.full(weight.shape, -1.0) for weight in layer.trainable_weights]
        keras.optimizers.Adam().apply(gradients[::order], layer.trainable_weights[::order])
        return numpy(layer.kernel)

    np.testing.assert_array_equal(stepped(-1), stepped(1))
    assert stepped(-1).min() >= 1  # a step of the optimiser's own would give 0.981


def test_a_frozen_weight_stays_as_it_is():
    layer = NAU(1, use_bias=True, kernel_initializer=keras.initializers.Constant(0.3))
    model = keras.Sequential([keras.Input((3,)), layer])
    layer.kernel.trainable = False
    model.compile("adam", "mae", run_eagerly=True)
    model.train_on_batch(ONES, 100 * ONES[:, :1])
    assert (numpy(layer.kernel) == np.float32(0.3)).all() and numpy(layer.bias) > 0.01
