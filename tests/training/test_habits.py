"""`train` and `harden` with what `fit` takes: data sets, validation, class weights, callbacks."""

import csv

import keras
import numpy as np
import pytest
import sympy
from helpers import numpy, tensorflow_only
from keras import callbacks, layers

import keras_nsr
from keras_nsr._core import data_sets
from keras_nsr._core.numerics import widest_bits

pytestmark = pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")

X = np.random.default_rng(0).integers(-10, 10, (400, 3)).astype("float32")
Y = (X[:, 2] > X[:, 0]).astype("float32")


def compiled(layer=None, loss="binary_crossentropy", shape=(3,), dtype=None):
    model = keras.Sequential([keras.Input(shape, dtype=dtype), layer or keras_nsr.RedundantNSR()])
    model.compile("adam", loss)
    return model


def linear():
    return compiled(layers.Dense(1, kernel_initializer="zeros"), "mse")


class Batches(keras.utils.PyDataset):
    def __init__(self, *arrays, count=8):
        super().__init__()
        self.arrays, self.count, self.read, self.epochs = arrays, count, [], 0

    @property
    def num_batches(self):
        return self.count

    def __getitem__(self, index):
        self.read.append(index)
        return tuple(array[index % 8 :: 8] for array in self.arrays)

    def on_epoch_end(self):
        self.epochs += 1


class Listed(keras.utils.PyDataset):
    def __init__(self, *batches):
        super().__init__()
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]


def lists(length, sign=1, rows=16):
    """With the row of each whose second column is least."""
    x = np.random.default_rng(length).normal(size=(rows, length, 2)).astype("float32")
    return x, np.take_along_axis(x, (sign * x[..., 1:]).argmin(axis=1)[:, None], axis=1)


def picker():
    model = compiled(keras_nsr.NSRSort(1), "mae", (None, 2))
    model.layers[0].kernel.assign([0.0, 1.0])
    return model


def tf_batches(*arrays):
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices(arrays).batch(50)


KINDS = pytest.mark.parametrize("kind", [Batches, pytest.param(tf_batches, marks=tensorflow_only)])


@KINDS
def test_a_data_set_trains_and_hardens(kind):
    model = compiled()
    history = keras_nsr.train(model, kind(X, Y), steps=300, starts=2, verbose=0)
    assert history.params["share_wrong"] == 0
    assert str(keras_nsr.explain(keras_nsr.harden(model, kind(X, Y)))) in ("x2 > x0", "x0 < x2")


def test_training_reads_on_where_the_first_rows_end(monkeypatch):
    monkeypatch.setattr(data_sets, "MOST_ROWS", 100)
    model, batches = linear(), Batches(X, Y, count=30)
    keras_nsr.train(model, batches, steps=65, verbose=0)
    assert set(batches.read) == set(range(30)) and batches.epochs == 2
    assert int(numpy(model.optimizer.iterations)) == 65


def test_a_data_set_may_have_a_few_batches_of_another_length():
    model, batches = picker(), Listed(*map(lists, [5] * 8 + [3, 6]))
    keras_nsr.train(model, batches, steps=12, seed=0, verbose=0)
    assert int(numpy(model.optimizer.iterations)) == 12


def test_a_data_set_without_an_end_gives_the_stated_rows():
    [(x, y, weights)] = data_sets.first_rows("x", Batches(X, Y, count=None), linear())
    assert (x.shape, y.shape, weights) == ((20_000, 3), (20_000,), None)


@KINDS
@pytest.mark.parametrize(
    ("arrays", "message"),
    [((X[:0], Y[:0]), "no rows"), ((X,), "needs labels"), ((X, X), "the model gives shape")],
)
def test_a_bad_data_set_is_refused_before_any_step(kind, arrays, message):
    model = compiled()
    with pytest.raises(ValueError, match=message):
        keras_nsr.train(model, kind(*arrays), verbose=0)
    assert not numpy(model.optimizer.iterations)


def test_arrays_of_labels_that_do_not_fit_are_refused():
    x, y = lists(3)
    with pytest.raises(ValueError, match="the model gives shape"):
        keras_nsr.train(picker(), x, y[:, 0], verbose=0)


def first_label(y, outputs):
    return abs(y[:, :1] - outputs)


class OwnLoss(keras.Sequential):
    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return super().compute_loss(x, y[:, :1], y_pred, sample_weight, training)


@pytest.mark.parametrize(
    ("cls", "loss", "y"),
    [
        (keras.Sequential, first_label, X),
        (OwnLoss, "mse", X),
        (
            keras.Sequential,
            keras.losses.SparseCategoricalCrossentropy(True, ignore_class=-1),
            Y - 1,
        ),
    ],
)
def test_a_loss_may_have_labels_of_its_own_kind(cls, loss, y):
    model = cls([keras.Input((3,)), layers.Dense(2)])
    model.compile("sgd", loss)
    assert np.isfinite(keras_nsr.train(model, X, y, steps=2, verbose=0).history["loss"]).all()


@pytest.mark.parametrize("as_data_set", [False, True])
def test_class_weights_move_the_best_constant(as_data_set):
    model, x = linear(), np.zeros_like(X)
    model.compile(keras.optimizers.SGD(0.01), "mse")
    data = [Batches(x, Y)] if as_data_set else [x, Y]
    keras_nsr.train(model, *data, class_weight={1: 3.0}, steps=300, verbose=0)
    assert numpy(model(x))[0, 0] == pytest.approx(np.average(Y, weights=1 + 2 * Y), abs=0.02)


def test_validation_figures_are_those_of_evaluate():
    model = linear()
    history = keras_nsr.train(model, X, Y, steps=40, validation_data=(X[:50], -Y[:50]), verbose=0)
    assert len(history.history["val_loss"]) == 20
    expected = np.mean((numpy(model(X[:50]))[:, 0] + Y[:50]) ** 2)
    assert history.history["val_loss"][-1] == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match="In `validation_data`: `y` has shape"):
        keras_nsr.train(model, X, Y, validation_data=(X, X), verbose=0)


@pytest.mark.skipif(widest_bits() < 64, reason="needs float64")
def test_validation_data_is_not_rounded():
    model, times = compiled(dtype="float64"), X.astype("float64") + 1_700_000_000
    history = keras_nsr.train(model, times, Y, steps=20, validation_data=(times, Y), verbose=0)
    outputs = model(keras.ops.convert_to_tensor(times, "float64"))
    expected = numpy(keras.losses.BinaryCrossentropy()(Y[:, None], outputs))
    assert history.history["val_loss"][-1] == pytest.approx(expected, rel=1e-3)


def test_validation_data_counts_in_all_its_shapes():
    model, batches = picker(), [lists(3, rows=32), lists(4, -1), lists(5, -1, rows=8)]
    options = {"steps": 4, "starts": 2, "validation_data": Listed(*batches), "verbose": 0}
    with pytest.warns(keras_nsr.HardeningWarning, match="fits `validation_data`"):
        history = keras_nsr.train(model, *lists(3), **options)
    errors = np.concatenate([abs(numpy(model(x)) - y) for x, y in batches])
    assert history.history["val_loss"][-1] == pytest.approx(errors.mean(), rel=1e-4)


def test_harden_checks_the_labels_of_every_shape():
    unweighted = (*lists(5, -1), np.zeros(16))
    keras_nsr.harden(picker(), Listed(*[(*lists(n), np.ones(16)) for n in (3, 4)], unweighted))
    with pytest.warns(keras_nsr.HardeningWarning, match="gets 25.00% of the labels wrong"):
        keras_nsr.harden(picker(), Listed(lists(3, rows=48), lists(4, -1)))


def test_early_stopping_restores_its_best_weights():
    model, stopping = linear(), callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    options = {"validation_data": (X, -Y), "callbacks": [stopping], "verbose": 0}
    losses = keras_nsr.train(model, X, Y, steps=200, **options).history["val_loss"]
    assert len(losses) == 3
    assert model.evaluate(X, -Y, verbose=0) == pytest.approx(losses[0], rel=1e-4)


def test_the_last_checkpoint_and_the_last_line_are_of_the_start_that_is_kept(tmp_path):
    model, y = compiled(), np.random.default_rng(0).permutation(Y)
    given = [
        callbacks.ModelCheckpoint(tmp_path / "last.weights.h5", save_weights_only=True),
        callbacks.CSVLogger(tmp_path / "log.csv"),
        callbacks.EarlyStopping("loss", min_delta=10, patience=1),
    ]
    with pytest.warns(keras_nsr.HardeningWarning, match="None of the 3 starts"):
        history = keras_nsr.train(model, X, y, steps=40, starts=3, callbacks=given, verbose=0)
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [int(row["epoch"]) for row in rows] == list(range(3 * 2 + 1))
    assert float(rows[-1]["loss"]) == history.history["loss"][-1]
    kept = numpy(model(X))
    model.load_weights(tmp_path / "last.weights.h5")
    np.testing.assert_array_equal(numpy(model(X)), kept)


@tensorflow_only
def test_tensorboard_gets_both_curves(tmp_path):
    pytest.importorskip("tensorboard")
    options = {"validation_data": (X, Y), "callbacks": [callbacks.TensorBoard(tmp_path)]}
    keras_nsr.train(linear(), X, Y, steps=20, verbose=0, **options)
    for name in ("train", "validation"):
        assert any(b"epoch_loss" in file.read_bytes() for file in (tmp_path / name).iterdir())


def test_a_callback_that_sets_the_rate_is_not_overruled():
    model, stop = compiled(), callbacks.LearningRateScheduler(lambda epoch: 0.0)
    before = numpy(model(X))
    keras_nsr.train(model, X, Y, steps=20, callbacks=[stop], verbose=0)
    assert numpy(model.optimizer.learning_rate) == 0
    np.testing.assert_allclose(numpy(model(X)), before, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: x[:, -1] - x[:, 0], marks=pytest.mark.slow),
        lambda x: x.sum(axis=1) + 6,
        lambda x: (x + 1).sum(axis=1),
    ],
)
def test_longer_validation_sequences_settle_rival_loops(function, tmp_path):
    rng = np.random.default_rng(0)
    x, longer, longest = (rng.integers(-9, 10, (400, length, 1)) for length in (6, 9, 100))
    model = compiled(layers.RNN(keras_nsr.ProgramCell()), "mae", (None, 1))
    validation = (longer, function(longer))
    keras_nsr.train(model, x, function(x), starts=256, validation_data=validation, verbose=0)
    model.save(tmp_path / "loop.keras")
    exact = keras_nsr.harden(keras.saving.load_model(tmp_path / "loop.keras"), x, function(x))
    for items in (longest, longest[:, 1:]):
        np.testing.assert_array_equal(numpy(exact(items)), function(items))


def test_a_rule_that_fails_the_validation_is_reported():
    with pytest.warns(keras_nsr.HardeningWarning, match="fits `validation_data`"):
        keras_nsr.train(compiled(), X, Y, steps=300, starts=2, validation_data=(X, 1 - Y))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_a_network_trains_through_a_hardened_model(dtype):
    a, b = sympy.symbols("x:2")
    given = keras_nsr.Exact.of([2 * sympy.Max(a, b) + 1], width=2)
    exact = keras_nsr.harden(keras.Sequential([keras.Input((2,)), given]), X[:, :2], dtype=dtype)
    start = keras.initializers.Constant([[0.5, 0.1], [0.1, 0.1], [0.1, 0.5]])
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2, kernel_initializer=start), exact])
    model.compile(keras.optimizers.Adam(0.01), "mse")
    keras_nsr.train(model, X, 2 * X[:, ::2].max(axis=1) + 1, steps=400, verbose=0)
    np.testing.assert_allclose(model.get_weights()[0], np.eye(3)[:, ::2], atol=0.05)


@pytest.mark.parametrize("as_data_set", [False, True])
def test_a_backup_outlives_an_interrupt(as_data_set, tmp_path):
    def interrupt(epoch, logs):
        if epoch == 18:
            raise KeyboardInterrupt

    model, backup = compiled(), callbacks.BackupAndRestore(tmp_path / "backup")
    given = [backup, callbacks.LambdaCallback(on_epoch_end=interrupt)]
    data = [Batches(X, Y)] if as_data_set else [X, Y]
    with pytest.raises(KeyboardInterrupt):
        keras_nsr.train(model, *data, steps=20, callbacks=given, verbose=0)
    assert (tmp_path / "backup").exists()
    keras_nsr.train(model, *data, steps=20, callbacks=[backup], verbose=0)
    assert int(numpy(model.optimizer.iterations)) == 19 + 20
    assert not (tmp_path / "backup").exists()
    assert numpy(model.optimizer.learning_rate) == pytest.approx(1e-3)


@pytest.mark.parametrize("as_data_set", [False, True])
@pytest.mark.parametrize("first", [0, 12])
def test_a_rate_that_any_callback_sets_stays(first, as_data_set):
    class SetsOnce(callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == first:
                self.model.optimizer.learning_rate.assign(0.5)

        def on_epoch_end(self, epoch, logs=None):
            logs["rate"] = float(numpy(self.model.optimizer.learning_rate))

    data = [Batches(X, Y)] if as_data_set else [X, Y]
    history = keras_nsr.train(compiled(), *data, steps=20, callbacks=[SetsOnce()], verbose=0)
    assert set(history.history["rate"][first:]) == {0.5}


def test_a_callback_that_waits_hears_of_epochs_and_validation():
    heard = []
    callback = callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, logs: heard.append(epoch),
        on_test_begin=lambda logs: heard.append("test"),
        on_test_end=lambda logs: heard.extend(logs),
        patience=3,
    )
    keras_nsr.train(linear(), X, Y, steps=2, validation_data=(X, Y), callbacks=[callback])
    assert heard == [0, "test", "loss", 1, "test", "loss"]


def test_one_marked_step_in_each_sequence_is_no_one_hot_row():
    marks = np.eye(3)[X.argmax(axis=1)]
    head = layers.Dense(2, "softmax", kernel_initializer="zeros")
    model = compiled(head, "sparse_categorical_crossentropy", shape=(3, 1))
    history = keras_nsr.train(model, X[..., None], marks, steps=1, class_weight={1: 4})
    assert history.history["loss"] == pytest.approx([np.log(2) * (1 + 1 + 4) / 3])


def test_the_best_checkpoint_is_of_the_start_that_is_kept(tmp_path):
    def score(epoch, logs):
        logs["score"] = epoch  # the first is the best

    model, y, path = compiled(), np.random.default_rng(0).permutation(Y), tmp_path / "a.weights.h5"
    best = callbacks.ModelCheckpoint(
        path, "score", mode="min", save_best_only=True, save_weights_only=True
    )
    given = [callbacks.LambdaCallback(on_epoch_end=score), best]
    with pytest.warns(keras_nsr.HardeningWarning, match="None of the 2 starts"):
        keras_nsr.train(model, X, y, steps=4, starts=2, callbacks=given, verbose=0)
    kept = numpy(model(X))
    model.load_weights(path)
    np.testing.assert_array_equal(numpy(model(X)), kept)
    assert best.save_best_only


@KINDS
@pytest.mark.parametrize(
    ("x", "y", "units", "loss"),
    [
        (X, Y > 0, 1, "binary_crossentropy"),
        (X, np.eye(2)[Y.astype(int)], 2, "categorical_crossentropy"),
        (X[..., None], (X > 0).astype("int32"), 2, "sparse_categorical_crossentropy"),
    ],
)
def test_class_weights_act_on_a_data_set_as_on_arrays(kind, x, y, units, loss):
    model = compiled(layers.Dense(units, "sigmoid"), loss, x.shape[1:])
    model.compile(keras.optimizers.SGD(0.0), loss)
    options = {"class_weight": {1: 3.0}, "steps": 8, "verbose": 0}
    losses = keras_nsr.train(model, kind(x, y), **options).history["loss"]
    expected = keras_nsr.train(model, x, y, **options).history["loss"]
    assert np.mean(losses) == pytest.approx(expected[0], rel=1e-4)


def test_class_weights_must_be_a_dict():
    with pytest.raises(TypeError, match="must be a dict"):
        keras_nsr.train(linear(), X, Y, class_weight="balanced")


@tensorflow_only
def test_a_data_set_must_give_batches_again_and_again():
    import tensorflow as tf

    model, batches = linear(), tf_batches(X, Y[:, None])
    once = batches.as_numpy_iterator()
    used_up = tf.data.Dataset.from_generator(lambda: once, output_signature=batches.element_spec)
    with pytest.raises(ValueError, match="empty when it is read again"):
        keras_nsr.train(model, used_up)
    with pytest.raises(ValueError, match="Call its `batch`"):
        keras_nsr.train(model, batches.unbatch())
    for iterator in (iter(batches), (batch for batch in batches)):
        with pytest.raises(TypeError, match="read only once"):
            keras_nsr.train(model, iterator)
    assert not numpy(model.optimizer.iterations)
