import pickle
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import sympy
import tensorflow as tf
import tf_keras
from conformance.cases import CASES
from helpers import exhaustive, integers, python

import keras_nsr
from keras_nsr import (
    NAU,
    NSRSelectCell,
    RedundantNSR,
    as_tf_keras,
    callbacks,
    explain,
    harden,
    train,
)
from keras_nsr.tasks import sequences, tables

pytestmark = pytest.mark.filterwarnings("ignore::keras_nsr.HardeningWarning")
QUICK = {"jit_compile": False, "verbose": 0}


def in_keras_2(case, layer):
    # Keras 2's RNN wants states of fixed widths, and does not show an automaton its sequences.
    if case.kind == "machine cell" or case.cls is keras_nsr.AutomatonCell:
        whole = case.model(layer)
        inputs = [tf_keras.Input(tensor.shape[1:]) for tensor in whole.inputs]
        return tf_keras.Model(inputs, as_tf_keras(whole)(inputs))
    return case.model(as_tf_keras(layer), keras=tf_keras)


def sequential(shape, *layers, loss="mse", dtype="float32"):
    model = tf_keras.Sequential([tf_keras.Input(shape, dtype=dtype), *layers])
    model.compile(tf_keras.optimizers.Adam(0.1), loss)
    return model


def each_kind_and_slowly_the_rest():
    """The wrapper treats all layers of a kind alike. NMRU adds random state to a plain layer."""
    quick = ("NSR", "NMRU", "Conditional", "NSRCountCell", "NSRAggregation", "MRCN")
    return [
        pytest.param(case, id=case.name, marks=() if case.name in quick else pytest.mark.slow)
        for case in CASES
    ]


@pytest.mark.parametrize("case", each_kind_and_slowly_the_rest())
def test_every_layer_trains_hardens_and_reloads(case, tmp_path):
    layer, x = case.layer(), case.inputs()
    old, new = in_keras_2(case, layer), case.model(layer)
    np.testing.assert_allclose(old(x), new(x), 1e-5)
    np.testing.assert_allclose(sum(old.losses), sum(new.losses), 1e-5)
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(old(x))
    gradients = tape.gradient(total, old.trainable_weights)
    assert len(gradients) == len(layer.trainable_weights) and all(g is not None for g in gradients)

    exact = case.hardened(old)
    assert isinstance(exact, tf_keras.Model)
    np.testing.assert_allclose(exact(x), case.hardened(new)(x), 1e-2, 1e-2)
    for model in (old, exact):
        model.save(tmp_path / "m.keras")
        np.testing.assert_allclose(tf_keras.models.load_model(tmp_path / "m.keras")(x), model(x))


FRESH_PROCESS = """
import pickle, sys, numpy as np, tensorflow as tf
for path, (x, y) in pickle.load(open(sys.argv[1] + "/expected", "rb")).items():
    model = tf.saved_model.load(path)
    np.testing.assert_allclose(model(x), y, 1e-5, 1e-6)
assert "keras_nsr" not in sys.modules

import tf_keras, keras_nsr
model = tf_keras.models.load_model(sys.argv[1] + "/sum.keras", compile=False)
print(keras_nsr.explain(keras_nsr.harden(model, np.eye(2))))
assert "tensorflow_gnn" not in sys.modules
"""


@pytest.mark.parametrize(
    ("soft_names", "exact_names"),
    [
        pytest.param(["NMRU"], ["NSRCountCell"], id="one of each"),
        pytest.param(
            ["NSR", "NSRCountCell", "NSRAggregation"],
            ["NSR", "NMRU", "NSRAggregation"],
            id="the rest",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.exhaustive
def test_saved_models_load_without_the_package_and_files_with_it(soft_names, exact_names, tmp_path):
    expected = {}
    for case in CASES:
        models = {}
        if case.name in soft_names:
            models[case.name] = in_keras_2(case, case.layer())
        if case.name in exact_names:
            models[f"exact_{case.name}"] = case.hardened(in_keras_2(case, case.layer()))
        for name, model in models.items():
            x = case.inputs(rows=9, length=7)
            model.save(tmp_path / name)
            expected[str(tmp_path / name)] = (x, model(x).numpy())
    (tmp_path / "expected").write_bytes(pickle.dumps(expected))
    sequential((2,), as_tf_keras(NAU(1, kernel_initializer="ones"))).save(tmp_path / "sum.keras")
    assert python("-c", FRESH_PROCESS, tmp_path).stdout.strip() == "x0 + x1"


def test_constraint_penalty_and_schedule_work_in_fit():
    model = sequential((2,), as_tf_keras(NAU(1, fade=False, sparsity=1e-4)))
    x = integers(200, 2, dtype="float32")
    model.fit(
        x, 3 * x[:, 0] + 0.5 * x[:, 1], epochs=15, callbacks=[callbacks.Schedule()], verbose=0
    )
    assert model.get_weights()[0][0, 0] == 1 and sum(model.losses) > 0


def test_train_and_harden_beside_keras_2_layers():
    x, far = integers(1000, 4), tables.close_calls(100, 4, 10**15, np.random.default_rng(0))
    scale = tf_keras.layers.Dense(1, kernel_initializer="ones", trainable=False)
    model = sequential((4,), as_tf_keras(RedundantNSR()), scale, dtype="int64")
    train(model, x, x[:, 1] > x[:, 3], steps=500, **QUICK)
    scale.kernel.assign([[5.0]])
    assert (harden(model, x)(far).numpy()[:, 0] == 5 * (far[:, 1] > far[:, 3])).all()


@pytest.mark.exhaustive
def test_masks_pass_through():
    x, y = sequences.training_set("min", np.random.default_rng(0))
    identity = as_tf_keras(NAU(1, kernel_initializer="ones", trainable=False))
    rnn = keras.layers.RNN(NSRSelectCell())
    for last in (tf_keras.layers.RNN(as_tf_keras(NSRSelectCell())), as_tf_keras(rnn)):
        model = sequential((None, 1), tf_keras.layers.Masking(-1), identity, last)
        train(model, x, y, steps=300, **QUICK)
        padded = np.array([[-1, 7, 0, 9, -1], [-1, -1, -1, 4, 2]], "float32")[..., None]
        assert harden(model, x)(padded + (padded > -1)).numpy().tolist() == [[1], [3]]


def test_only_keras_3_layers_are_wrapped():
    with pytest.raises(TypeError, match="Keras 3 layer"):
        as_tf_keras(tf_keras.layers.Dense(1))


@pytest.mark.exhaustive
def test_bidirectional_in_64_bits():
    x, y = sequences.training_set("min", np.random.default_rng(0))
    rnn = tf_keras.layers.RNN(as_tf_keras(NSRSelectCell()))
    model = sequential((None, 1), tf_keras.layers.Bidirectional(rnn))
    train(model, x, np.hstack([y, x.max(axis=1)]), steps=300, **QUICK)
    found = harden(model, x)(np.array([[[3.0], [2], [5], [4]]]) + 1e15)
    assert (found.numpy() - 1e15).tolist() == [[2, 5]]


@pytest.mark.exhaustive
def test_explain_with_a_legacy_optimizer():
    x, model = integers(500, 3), sequential((3,), as_tf_keras(RedundantNSR()))
    model.compile(tf_keras.optimizers.legacy.Adam(0.1), "binary_crossentropy")
    train(model, x, x[:, 2] > x[:, 0], steps=300, **QUICK)
    exact = harden(model, x)
    assert str(explain(exact)) == str(explain(exact.layers[0])) == "x2 > x0"


def test_a_missing_tf_keras_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tf_keras", None)
    monkeypatch.delitem(sys.modules, "keras_nsr.interop.wrapper", raising=False)
    monkeypatch.delattr(keras_nsr.interop, "wrapper", raising=False)
    with pytest.raises(ImportError, match=r"\[keras2\]"):
        as_tf_keras(NAU(1))


@pytest.mark.parametrize("eagerly", [False, True])
def test_train_scales_the_loss_decays_and_averages_as_fit_does(eagerly):
    def new_model(**options):
        model = sequential((2,), as_tf_keras(NAU(1, kernel_initializer="zeros", adaptive=False)))
        optimizer = tf_keras.optimizers.SGD(0.01, use_ema=True, ema_momentum=0.5)
        model.compile(tf_keras.mixed_precision.LossScaleOptimizer(optimizer), "mse", **options)
        return model

    ours, theirs = new_model(run_eagerly=eagerly), new_model(run_eagerly=True)
    x = integers(16, 2, dtype="float32")
    y = x[:, :1] - 0.37 * x[:, 1:]
    train(ours, x, y, steps=4, **QUICK)
    rates = tf_keras.callbacks.LearningRateScheduler(lambda step: [0.01, 0.005005][step == 3])
    theirs.fit(x, y, epochs=4, callbacks=[callbacks.Schedule(), rates], verbose=0)
    np.testing.assert_allclose(ours.get_weights()[0], theirs.get_weights()[0], 1e-5)


class Product(keras.Layer):
    """A cell that starts at 1, and has no `build`."""

    state_size = output_size = 1

    def __init__(self):
        super().__init__()
        self.scale = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")

    def get_initial_state(self, batch_size=None):
        return [keras.ops.ones((batch_size, 1))]

    def call(self, inputs, states):
        product = states[0] * self.scale(inputs)
        return product, [product]


def test_a_users_cell_keeps_its_start_and_its_sublayers_train():
    model = sequential((None, 1), tf_keras.layers.RNN(as_tf_keras(Product())))
    assert model(np.array([[[2.0], [3.0], [4.0]]])).numpy().item() == 24
    assert len(model.trainable_weights) == 1


def test_a_copy_keeps_an_adapted_normalization():
    x = integers(100, 2, 50, 70, dtype="float32")
    normalization = tf_keras.layers.Normalization()
    normalization.adapt(x)
    model = tf_keras.Sequential([tf_keras.Input((2,)), normalization, as_tf_keras(NAU(1))])
    normalized = harden(model, x).layers[0](x)
    np.testing.assert_allclose(normalized, (x - x.mean(axis=0)) / x.std(axis=0), atol=1e-4)


def test_a_numpy_dtype_widens_an_rnn():
    rnn = tf_keras.layers.RNN(as_tf_keras(NSRSelectCell()))
    model = tf_keras.Sequential([tf_keras.Input((None, 1)), rnn])
    exact = harden(model, integers(50, 3)[..., None], dtype=np.float64)
    assert float(exact(np.array([[[1e9 + 1]]]))[0, 0]) == 1e9 + 1


@pytest.mark.parametrize(
    ("make", "is_adapted"),
    [
        (lambda: tf_keras.layers.Discretization(num_bins=4), True),
        (tf_keras.layers.IntegerLookup, True),
        (lambda: tf_keras.layers.IntegerLookup(vocabulary=np.arange(9, 0, -1)), False),
    ],
)
def test_a_copy_keeps_its_bins_and_its_vocabulary(make, is_adapted):
    x, layer = integers(100, 2, 0, 10, dtype="int64"), make()
    if is_adapted:
        layer.adapt(x)
    model = sequential((2,), layer, as_tf_keras(NAU(1)), dtype="int64")
    np.testing.assert_array_equal(harden(model, x).layers[0](x), layer(x))


class WithModule(tf_keras.layers.Layer):
    def build(self, input_shape):
        self.module = tf.Module()
        self.module.scale = tf.Variable(1.0)

    def call(self, x):
        return x * self.module.scale


def test_a_copy_keeps_the_variables_of_a_module():
    model = sequential((2,), WithModule(), as_tf_keras(NAU(1)))
    model.layers[0].module.scale.assign(7)
    assert harden(model, integers(100, 2)).layers[0](np.ones((1, 2))).numpy().tolist() == [[7, 7]]


@pytest.mark.parametrize("path", ["exact.keras", *exhaustive("exact.h5", "exact")])
@pytest.mark.parametrize("functional", [False, True])
def test_a_hardened_model_checks_its_inputs(functional, path, tmp_path):
    a, b = sympy.symbols("x:2")
    layer, inputs = as_tf_keras(keras_nsr.Exact.of([a > b], 2)), tf_keras.Input((2,), name="pairs")
    if functional:
        model = tf_keras.Model(inputs, layer(inputs))
    else:
        model = tf_keras.Sequential([inputs, layer])
    model.compile("adam", "mae")
    exact = keras_nsr.harden(model, pd.DataFrame({"price": [1, 2], "budget": [2, 1]}))
    exact.save(tmp_path / path)
    rows = pd.DataFrame({"budget": [250000.01], "price": [250000.02]})
    for copy in (exact, tf_keras.models.load_model(tmp_path / path)):
        assert copy.predict(rows, verbose=0).item() == copy(rows).numpy().item() == 1
        assert copy.evaluate(rows, np.array([1]), verbose=0) == 0
        assert str(keras_nsr.explain(copy)) == "price > budget"
        with pytest.raises(ValueError, match="which float64 cannot hold"):
            copy.predict(np.array([[10**18 + 1, 10**18]]), verbose=0)


def test_two_wrapped_layers_of_one_name_and_config_keep_their_own_rules():
    units = [keras_nsr.NAU(1, name="sum") for _ in range(2)]
    inputs = tf_keras.Input((2,))
    inner = tf_keras.Sequential([tf_keras.Input((2,)), as_tf_keras(units[1])])
    model = tf_keras.Model(inputs, [as_tf_keras(units[0])(inputs), inner(inputs)])
    for unit, weights in zip(units, ([[1], [1]], [[1], [-1]]), strict=True):
        unit.kernel.assign(weights)
    x = np.array([[5, 2], [1, 4]], "float32")
    total, gap = keras_nsr.harden(model, x)(x)
    assert (total.numpy().tolist(), gap.numpy().tolist()) == ([[7], [5]], [[3], [-3]])
