import copy
import gc
import pickle
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from helpers import integers, sequential

from keras_nsr import NAU, as_tf_keras, train
from keras_nsr.training import tf_loop
from keras_nsr.training.plan import Plan

X = integers(16, 2, dtype="float32")
Y = X[:, :1] - X[:, 1:]
NO_XLA = {"jit_compile": False}


class Spy(keras.layers.Layer):
    """Notes, each time that it is traced, whether that is for XLA."""

    def __init__(self, check=lambda x: None):
        super().__init__()
        self.check = check
        self.traces = []

    def call(self, x):
        self.traces.append(tf.__internal__.get_enclosing_xla_context() is not None)
        self.check(x)
        return x


def test_it_traces_again_only_when_the_step_changes():
    spy, first, second = Spy(), NAU(2), NAU(1)
    model = sequential((2,), spy, first, second, loss="mse")

    def traces_in_training(steps=2, y=Y):
        spy.traces.clear()
        history = train(model, X, y, steps=steps, **NO_XLA)
        return len(spy.traces), history.history["loss"][0]

    assert traces_in_training()[0]
    model.optimizer.learning_rate = 0.01
    assert not traces_in_training(steps=50, y=2 * Y)[0]

    first.trainable = False
    frozen = first.get_weights()[0]
    assert traces_in_training()[0]
    np.testing.assert_array_equal(first.get_weights()[0], frozen)

    model.compile(model.optimizer, "mae")
    expected = np.abs(model(X) - Y).mean()
    assert traces_in_training()[1] == pytest.approx(expected)


@pytest.mark.parametrize("api", [keras, tf_keras])
def test_a_trained_model_copies_saves_and_is_freed(api, tmp_path):
    def use_a_model():
        model = api.Sequential([api.Input((2,)), NAU(1) if api is keras else as_tf_keras(NAU(1))])
        model.compile("sgd", "mse")
        train(model, X, Y, steps=2)
        model.save(tmp_path / "m.keras")
        loaded = api.models.load_model(tmp_path / "m.keras")
        for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), loaded):
            np.testing.assert_array_equal(other(X), model(X))
        return weakref.ref(model)

    dropped = use_a_model()
    gc.collect()
    assert dropped() is None


@pytest.mark.parametrize("eagerly", [False, True])
def test_the_history_is_what_a_custom_train_step_returns(eagerly):
    class Custom(keras.Sequential):
        def __init__(self, layers):
            super().__init__(layers)
            self.tracker = keras.metrics.Sum(name="anything")

        def train_step(self, data):
            x, y = data
            self.tracker.update_state(1.0)
            return {"steps": self.tracker.result(), "total_loss": tf.reduce_max(y) / 0.0}

    model = Custom([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", run_eagerly=eagerly)
    with pytest.warns(UserWarning, match="not finite"):
        history = train(model, X, Y, steps=23, **NO_XLA).history
    assert history == {"steps": [2] * 11 + [1], "total_loss": [np.inf] * 12}


@pytest.mark.parametrize(
    ("api", "units", "compiled", "argument", "expected"),
    [
        (keras, 1, {}, None, True),
        (keras, 10_000, {}, None, False),
        (keras, 10_000, {"jit_compile": True}, None, True),
        (keras, 1, {"jit_compile": True}, False, False),
        (tf_keras, 1, {}, None, True),
        (tf_keras, 1, {"jit_compile": False}, None, False),
        (tf_keras, 1, {"jit_compile": False}, True, True),
    ],
)
def test_who_decides_on_xla(api, units, compiled, argument, expected):
    if tf.config.list_physical_devices("GPU") and api is keras and not compiled:
        expected = True  # Keras's own default there
    model = api.Sequential([api.Input((2,)), api.layers.Dense(units)])
    model.compile("sgd", "mse", **compiled)
    assert tf_loop.wants_xla(model, Plan(2000, None, [], None, argument)) == expected


def test_by_default_the_librarys_layers_get_xla_on_long_runs():
    spy = Spy()
    model = sequential((2,), spy, NAU(1), loss="mse")
    spy.traces.clear()
    train(model, X, Y, steps=2)
    train(model, X, Y, steps=501)
    assert spy.traces == [False, True]


def test_xla_does_not_drop_the_checks_of_a_model_compiled_without_it():
    spy = Spy(lambda x: tf.debugging.assert_positive(x, "a negative input"))
    model = keras.Sequential([keras.Input((2,)), spy, keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match="a negative input"):
        train(model, X, Y, steps=501)


def test_a_step_that_xla_refuses_runs_without_it_from_then_on():
    calls = []
    spy = Spy(lambda x: tf.py_function(lambda: calls.append(1), [], []))
    model = sequential((2,), spy, keras.layers.Dense(1), loss="mse")
    train(model, X, Y, steps=3, jit_compile=True)
    spy.traces.clear()
    train(model, X, Y, steps=3, jit_compile=True)
    assert len(calls) == 6 and not spy.traces


def test_a_users_schedule_may_branch_on_a_tensor():
    class Late(keras.layers.Dense):
        def schedule(self, progress):
            if progress > 0.5:
                self.bias.assign([7.0])

    model = keras.Sequential([keras.Input((2,)), Late(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    losses = train(model, X, Y, steps=4, batch_size=None, **NO_XLA).history["loss"]
    assert losses[0] == losses[2] != losses[3]
