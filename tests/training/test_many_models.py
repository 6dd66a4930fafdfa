"""A process that trains one model after another, as a hyperparameter search does."""

import gc
import time
import weakref
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import integers, sequential

from keras_nsr import NAU, NMU, NSRSelectCell, RedundantNSR, train
from keras_nsr._core.tf_graph import has_only_cpu
from keras_nsr.training import xla_session

X = integers(16, 2, dtype="float32")
Y = X[:, :1] - X[:, 1:]
on_linux_without_a_gpu = pytest.mark.skipif(
    not (Path("/proc/self/maps").exists() and has_only_cpu()), reason="counts Linux's mappings"
)


def bytes_of_compiled_code():
    """Those that can be executed, and come from no file.

    A count of the mappings would waver, as Linux joins those that happen to be neighbours.
    """
    rows = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    ranges = [row[0].split("-") for row in rows if "x" in row[1] and len(row) == 5]
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)


@pytest.fixture
def before(monkeypatch):
    """The compiled code of earlier tests, which is then neither collected nor pushed out."""
    monkeypatch.setattr(xla_session, "_sessions", weakref.WeakKeyDictionary())
    gc.collect()
    return bytes_of_compiled_code()


def megabytes():
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return resident_pages * 4096 / 2**20


def trained_with_xla(layer):
    model = sequential((2,), layer, loss="mse")
    train(model, X, Y, steps=501, seed=0)
    return model


@on_linux_without_a_gpu
def test_compiled_code_is_freed_with_its_model(before):
    model = trained_with_xla(keras.layers.Dense(1))
    of_one = bytes_of_compiled_code() - before
    assert of_one > 0
    del model
    gc.collect()
    assert round((bytes_of_compiled_code() - before) / of_one) == 0


@on_linux_without_a_gpu
def test_of_models_that_are_kept_only_the_last_keep_their_code(monkeypatch, before):
    monkeypatch.setattr(xla_session, "_MOST_SESSIONS", 1)
    first = trained_with_xla(keras.layers.Dense(1))
    of_one = bytes_of_compiled_code() - before
    second = trained_with_xla(keras.layers.Dense(1))
    assert round((bytes_of_compiled_code() - before) / of_one) == 1

    first.set_weights([-weight for weight in second.get_weights()])
    train(first, X, Y, steps=501)
    assert int(first.optimizer.iterations) == 1002
    np.testing.assert_allclose(first(X), Y, atol=0.01)


def test_a_session_trains_the_same_weights_as_a_plain_call(monkeypatch):
    def weights():
        keras.utils.set_random_seed(0)
        dropout = keras.layers.Dropout(0.5)  # whose seed is a variable that no optimiser knows
        model = sequential((2,), dropout, keras.layers.Dense(1), loss="mse")
        train(model, X, Y, steps=45, batch_size=8, jit_compile=True)
        return [variable.numpy() for variable in model.variables + model.optimizer.variables]

    in_a_session = weights()
    monkeypatch.setattr(xla_session, "call", lambda trace, *arguments: trace(*arguments))
    np.testing.assert_equal(in_a_session, weights())


def test_a_model_with_a_lookup_table_trains():
    lookup = keras.layers.IntegerLookup(vocabulary=[1, 2], output_mode="multi_hot")
    model = sequential((2,), lookup, keras.layers.Dense(1), dtype="int64", loss="mse")
    history = train(model, X.astype("int64"), np.full(len(X), 3.0), steps=40, jit_compile=True)
    assert history.history["loss"][-1] < history.history["loss"][0] / 10


@pytest.mark.parametrize(
    "new_layer",
    [RedundantNSR, lambda: NAU(1), lambda: NMU(1), lambda: keras.layers.RNN(NSRSelectCell())],
    ids=["RedundantNSR", "NAU", "NMU", "NSRSelectCell"],
)
def test_a_layers_own_gradients_do_not_keep_its_graph(new_layer):
    def traced_graph():
        layer = new_layer()
        x = tf.constant(X[..., None] if isinstance(layer, keras.layers.RNN) else X)
        layer(x)

        @tf.function(autograph=False)
        def gradients():
            with tf.GradientTape() as tape:
                outputs = layer(x, training=True)
            return tape.gradient(outputs, layer.trainable_weights)

        return weakref.ref(gradients.get_concrete_function().graph)

    graph = traced_graph()
    gc.collect()
    assert graph() is None


@pytest.fixture
def usual_garbage_collection():
    """Under this suite's own threshold, hundreds of dead models wait for one full sweep."""
    own = gc.get_threshold()
    gc.set_threshold(700)
    yield
    gc.set_threshold(*own)


@pytest.mark.slow
@on_linux_without_a_gpu
@pytest.mark.usefixtures("usual_garbage_collection")
def test_a_thousand_models_train_in_one_process():
    """Nine in ten are a `Dense`, which is the quickest to compile."""
    seconds, sizes = [], []
    for count in range(1, 1001):
        start = time.process_time()
        model = trained_with_xla(NAU(1) if count % 10 == 1 else keras.layers.Dense(1))
        seconds.append(time.process_time() - start)
        sizes.append(megabytes())
        np.testing.assert_allclose(model(X), Y, atol=0.1)
        mappings = len(Path("/proc/self/maps").read_text().splitlines())
        assert bytes_of_compiled_code() > 0 and mappings < 20_000
        if count % 50 == 0:
            mean = np.mean(seconds[-50:])
            print(f"{count}: {mappings} mappings, {sizes[-1]:.0f} MB, {mean:.2f} s a model")
    assert max(sizes[-100:]) < max(sizes[:100]) + 500
    assert np.mean(seconds[-100:]) < 2 * np.mean(seconds[:100])
