import random

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import integers, numpy, sequential, tensorflow_only

import keras_nsr
from keras_nsr import NAU, RedundantNSR, train

X = integers(64, 2, dtype="float32")
Y = X[:, 0] > X[:, 1]
DIFFERENCE = X[:, :1] - 0.37 * X[:, 1:]
NO_XLA = {"jit_compile": False}  # compiling takes longer than these few steps
EAGER = keras.backend.backend() != "jax"  # the quickest way to run a step or two
# Eagerly, TensorFlow takes the route through `fit` that the other backends always take.
ROUTES = pytest.mark.parametrize(
    "eagerly", [False, True] if keras.backend.backend() == "tensorflow" else [False]
)


@pytest.mark.parametrize(("steps", "batch_size"), [(1, None), (47, 10)])
def test_it_runs_exactly_the_steps_asked_for(steps, batch_size):
    model = sequential((2,), RedundantNSR())
    history = train(model, X, Y, steps=steps, batch_size=batch_size, **NO_XLA)
    assert numpy(model.optimizer.iterations) == steps
    assert (
        isinstance(history, keras.callbacks.History) and np.isfinite(history.history["loss"]).all()
    )
    assert numpy(model.optimizer.learning_rate) == pytest.approx(0.1)
    assert numpy(model.layers[0].annealed) == 1


def test_it_is_gradient_descent():
    model = sequential((2,), keras.layers.Dense(1, use_bias=False))
    model.compile(keras.optimizers.SGD(0.001), "mse", metrics=["mae"])
    (w,), y, weights = model.get_weights(), X[:, :1] - X[:, 1:], np.linspace(0, 2, 64)
    history = train(model, X, y, steps=23, sample_weight=weights, **NO_XLA)
    for _ in range(23):
        w = w - 0.001 * 2 * X.T @ (weights[:, None] * (X @ w - y)) / 64
    np.testing.assert_allclose(model.get_weights()[0], w, 1e-4)
    assert history.history["mae"][-1] < history.history["mae"][0]


def test_the_schedule_advances_and_rows_keep_64_bits():
    class Probe(keras.layers.Dense):
        def build(self, shape):
            super().build(shape)
            self.total = self.add_weight(shape=(), initializer="zeros", trainable=False)

        def schedule(self, progress):
            self.total.assign_add(progress)

    x = X.astype("float64") + 1e15
    model = sequential((2,), RedundantNSR(), Probe(1, "sigmoid"), dtype="float64")
    assert train(model, x, Y, steps=200).history["loss"][-1] < 0.1
    assert numpy(model.layers[1].total) == pytest.approx(sum(range(200)) / 200 + 1, abs=1e-3)


@tensorflow_only
def test_lists_dicts_and_unbuilt_models():
    a, b = keras.Input((1,), name="a"), keras.Input((1,), name="b")
    for inputs, x in [
        ([a, b], [X[:, :1], X[:, 1:]]),
        ({"a": a, "b": b}, {"a": X[:, 0], "b": X[:, 1]}),
    ]:
        model = keras.Model(inputs, RedundantNSR()(keras.layers.Concatenate()([a, b])))
        model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
        assert train(model, x, Y, steps=300, batch_size=16, **NO_XLA).history["loss"][-1] < 0.1
    model = keras.Sequential([RedundantNSR()])
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    assert train(model, X.tolist(), Y.tolist(), steps=300, **NO_XLA).history["loss"][-1] < 0.1


@ROUTES
@pytest.mark.exhaustive
def test_the_optimizers_options_act_as_in_fit(eagerly):
    def new_model(**options):
        model = keras.Sequential([keras.Input((2,)), NAU(1, kernel_initializer="zeros")])
        optimizer = keras.optimizers.SGD(
            keras.optimizers.schedules.CosineDecay(0.05, 30),
            momentum=0.5,
            weight_decay=0.1,
            clipnorm=1.0,
            use_ema=True,
            ema_momentum=0.9,
            gradient_accumulation_steps=2,
        )
        model.compile(optimizer, "mse", **options)
        return model

    ours, theirs = new_model(run_eagerly=eagerly), new_model()
    weights = np.linspace(0, 2, len(X))
    train(ours, X, DIFFERENCE, steps=24, sample_weight=weights, **NO_XLA)
    x, y, weights = (np.concatenate([part] * 24) for part in (X, DIFFERENCE, weights))
    schedule = keras_nsr.callbacks.Schedule()
    theirs.fit(x, y, len(X), sample_weight=weights, shuffle=False, callbacks=[schedule], verbose=0)
    np.testing.assert_allclose(ours.get_weights()[0], theirs.get_weights()[0], 1e-4)
    assert numpy(ours.optimizer.iterations) == 12


@ROUTES
def test_the_rate_decays_under_loss_scaling(eagerly):
    unit = NAU(1, kernel_initializer="zeros", sparsity=0, adaptive=False)
    model = keras.Sequential([keras.Input((1,)), unit])
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.01))
    model.compile(optimizer, "mae", run_eagerly=eagerly)
    train(model, np.ones((4, 1)), np.ones(4), steps=8, **NO_XLA)
    shares = [1, 1, 1, 1, 1, 0.8537, 0.5005, 0.1473]  # the gradient is -1, so the rates add up
    assert model.get_weights()[0].item() == pytest.approx(0.01 * sum(shares), 1e-4)
    assert numpy(model.optimizer.learning_rate) == pytest.approx(0.01)


@ROUTES
@pytest.mark.filterwarnings("ignore:Your input ran out")  # in the last, shorter execution
def test_steps_per_execution_changes_no_step(eagerly):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, use_bias=False)])
    model.compile(keras.optimizers.SGD(0.001), "mse", steps_per_execution=4, run_eagerly=eagerly)
    (w,) = model.get_weights()
    history = train(model, X, DIFFERENCE, steps=6, batch_size=32, seed=5, **NO_XLA)
    rng = np.random.default_rng(5)
    for rows in np.concatenate([rng.permutation(64) for _ in range(3)]).reshape(6, 32):
        w = w - 0.001 * 2 * X[rows].T @ (X[rows] @ w - DIFFERENCE[rows]) / 32
    np.testing.assert_allclose(model.get_weights()[0], w, 1e-4)
    assert model.history is history


def test_a_seed_leaves_global_random_state_alone():
    def states():
        found = [random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]]
        if keras.backend.backend() == "torch":
            import torch

            found.append(torch.get_rng_state().tolist())
        return found

    class Late(keras.layers.Layer):
        def build(self, shape):  # an initialiser draws its seed when it is made
            self.kernel = self.add_weight(shape=(2, 1), initializer="random_normal")

        def call(self, x):
            return keras.ops.matmul(x, self.kernel)

    kernels = []
    for seed in (1, np.int64(1), 2):
        model = keras.Sequential([Late()])
        model.compile("sgd", "mse", run_eagerly=EAGER)
        random.random()
        before = states()
        train(model, X, DIFFERENCE, steps=1, batch_size=8, seed=seed)
        assert states() == before
        kernels.append(model.get_weights()[0].tolist())
    assert kernels[0] == kernels[1] != kernels[2]


def test_the_callback_counts_updates_not_batches():
    model = keras.Sequential([keras.Input((2,)), RedundantNSR(resolution=1)])
    model.compile(keras.optimizers.SGD(gradient_accumulation_steps=2), "mse", run_eagerly=EAGER)
    model.fit(X, Y, batch_size=16, callbacks=[keras_nsr.callbacks.Schedule(16)], verbose=0)
    assert numpy(model.layers[0].annealed) == 0.25  # 2 updates of 16, and it is done at half


def test_it_adapts_nested_layers_once():
    layer = RedundantNSR(constants=True)
    model = sequential((2,), keras.layers.Rescaling(10.0), keras.Sequential([layer]))
    model.run_eagerly = EAGER
    for x in (X, 5 * X):
        train(model, x, Y, steps=2)
        np.testing.assert_allclose(numpy(layer.spread), 10 * X.std(axis=0), 1e-5)


def test_an_input_that_rounds_the_data_is_reported():
    model = sequential((2,), NAU(1))
    model.run_eagerly = EAGER
    with pytest.warns(UserWarning, match='dtype="int64"'):
        train(model, X.astype("int64") + 10**15, Y, steps=1)


@pytest.mark.parametrize(
    ("x", "y", "options", "cause"),
    [
        (np.where(X[3, 0] == X, np.nan, X), Y, {}, "`x` holds NaN"),
        (X, np.where(Y, np.inf, 0), {}, "`y` holds an infinite value"),
        (X, Y[:-1], {}, "64 rows.*63 rows"),
        (X[:0], Y[:0], {}, "no rows"),
        (X.astype(str), Y, {}, "real numbers"),
        (integers(64, 3), Y, {}, "shape"),
        (X, Y, {"steps": 0}, "steps"),
        (X, Y, {"batch_size": -1}, "batch_size"),
        (X, Y, {"epochs": 3}, "epochs"),
    ],
)
def test_bad_input_is_named_before_any_step(x, y, options, cause):
    model = sequential((2,), RedundantNSR())
    with pytest.raises((ValueError, TypeError), match=cause):
        train(model, x, y, **options)
    assert numpy(model.optimizer.iterations) == 0


def test_an_uncompiled_model_is_refused():
    with pytest.raises(ValueError, match="compile"):
        train(keras.Sequential([RedundantNSR()]), X, Y)


@pytest.mark.parametrize(
    ("steps", "expected"), [(None, [0, 0.5, 1, 1]), (16, [0, 0.25, 0.5, 0.75])]
)
def test_the_callback_anneals_during_fit(steps, expected):
    model, seen = sequential((2,), RedundantNSR(resolution=1)), []
    model.run_eagerly = EAGER and steps is None

    class Watch(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if batch == 0:
                seen.append(float(numpy(self.model.layers[0].annealed)))

    model.fit(X, Y, epochs=4, callbacks=[keras_nsr.callbacks.Schedule(steps), Watch()], verbose=0)
    assert seen == expected
    assert numpy(model.layers[0].annealed) == 1


@tensorflow_only
def test_padding_does_not_count_in_adapt():
    x = np.zeros((16, 8, 2), "float32")
    x[:, :2] = 1000 + X[:32].reshape(16, 2, 2)
    layer = RedundantNSR(constants=True)
    model = sequential((None, 2), keras.layers.Masking(), layer)
    model.run_eagerly = EAGER
    train(model, x, x[..., :1] > 1000, steps=1)
    np.testing.assert_allclose(numpy(layer.spread), X[:32].std(axis=0), 1e-4)


def test_rows_frames_and_fixed_batches():
    model = sequential((2,), RedundantNSR())
    model.run_eagerly = EAGER
    assert train(model, list(X), Y, steps=1).history["loss"]
    with pytest.raises(ValueError, match="'b'.*NaN in row 1"):
        train(model, pd.DataFrame({"a": [1, 2], "b": pd.array([1, None], "Int64")}), [0, 1])
    with pytest.raises(ValueError, match="'a'.*rounded"):
        train(model, pd.DataFrame({"a": [2**60, 1], "b": [0.5, 1]}), [0, 1])
    fixed = keras.Sequential([keras.Input((2,), batch_size=8), RedundantNSR()])
    fixed.compile("adam", "mae")
    with pytest.raises(ValueError, match="batch_size=8"):
        train(fixed, X, Y)
