"""Trained layers on large numbers, before they are hardened."""

import keras
import numpy as np
import pytest
import sympy
from helpers import integers, numpy, randomize, tensorflow_only
from scipy.special import expit

from keras_nsr import NAU, NSR, Conditional, NSRCountCell, NSRSelectCell, RedundantNSR, explain

FAR = 10**6


def register(minuend, subtrahend, weight=20.0, **options):
    """An NSR with these shares, which says whether the minuend is the greater."""
    layer = NSR(**options)
    layer.build((None, len(minuend) - options.get("constants", False)))
    layer.operands.assign(np.log([minuend, subtrahend])[..., None])
    layer.kernel.assign([[weight], [0.0]])
    layer.bias.assign([-weight / 4])
    return layer


def leaky(**options):
    """`x1 > x2`, with a little of `x0` in one operand."""
    return register([0.02, 0.97, 0.01], [0.001, 0.001, 0.998], **options)


def verdicts(layer, x):
    return (numpy(layer(x))[:, 0] > 0.5).tolist()


def fitted(layer, x, y, loss="binary_crossentropy", batch_size=32, epochs=30):
    model = keras.Sequential([keras.Input(x.shape[1:]), layer])
    model.compile("adam", loss, steps_per_execution=63)
    model.fit(x, y, batch_size, epochs, verbose=0)
    return model


def far_rows():
    """The first four columns make two close pairs. In half of the rows the others tie too."""
    x = integers(2000, 6, -FAR, FAR, seed=1)
    x[:1000] = FAR + integers(1000, 6, -2, 3, seed=2)
    x[:, [0, 2]] = x[:, [1, 3]] + integers(2000, 2, -2, 3, seed=3)
    return x


@pytest.mark.parametrize(
    "rule",
    [
        pytest.param(lambda a, b, c, d: (a > b) & (c < d), id="and"),
        pytest.param(lambda a, b, c, d: (a > b) | (c < d), id="or", marks=pytest.mark.exhaustive),
        pytest.param(lambda a, b, c, d: a > b, id=">", marks=pytest.mark.exhaustive),
        pytest.param(lambda a, b, c, d: a == b, id="==", marks=pytest.mark.exhaustive),
    ],
)
@tensorflow_only
@pytest.mark.exhaustive
def test_plain_fit_is_right_near_a_million(rule):
    x, far = integers(2000, 6), far_rows()
    model = fitted(RedundantNSR(), x, rule(*x.T[:4]))
    truth = rule(*far.T[:4]).tolist()
    assert (model.predict(far, 2000, verbose=0)[:, 0] > 0.5).tolist() == truth
    assert verdicts(model.layers[0], far) == truth


def accuracy_on_a_mean(**options):
    """Any two columns give at most 84%."""
    x = np.random.default_rng(0).normal(0, 5, (2000, 4))
    y = x[:, 0] + x[:, 1] > 2 * x[:, 2]
    return np.mean(np.equal(verdicts(fitted(RedundantNSR(), x, y, **options), x), y))


@tensorflow_only
@pytest.mark.exhaustive
def test_a_mean_that_the_data_needs_is_learned():
    assert accuracy_on_a_mean() > 0.99


@tensorflow_only
@pytest.mark.exhaustive
def test_single_rows_teach_a_mean_within_three_starts():
    """Their noise leaves about one start in nine with single columns, and near 90%."""
    assert any(accuracy_on_a_mean(batch_size=1, epochs=5) > 0.95 for _ in range(3))


@pytest.mark.parametrize(
    ("dtype", "spare", "low", "high"),
    [("float32", 1e9, 0.25, 3.5), ("float32", -3e7, 1e7, 1e7 + 1), ("int64", 0, 2**62, 2**62 + 1)],
)
def test_a_spare_column_of_any_size_has_no_say(dtype, spare, low, high):
    x = np.array([[spare, high, low], [spare, low, high], [spare, low, low]], dtype)
    assert verdicts(leaky(), x) == [True, False, False]
    assert verdicts(leaky(prune=False), x) != [True, False, False]


def test_a_mean_of_many_columns_stays_whole():
    shares = np.r_[np.full(50, 0.02), np.full(50, 1e-4)]
    x = np.random.default_rng(0).normal(size=(20, 100))
    sign = np.tanh(x[:, :50].mean(axis=1) - x[:, 50:].mean(axis=1))
    found = numpy(register(shares, shares[::-1])(x))[:, 0]
    np.testing.assert_allclose(found, expit(20 * sign - 5), atol=1e-5)


def test_with_constants_two_sides_that_nearly_cancel_do():
    layer = register([0.98, 0.01, 0.01], [0.01, 0.98, 0.01], constants=True)
    layer.offset.assign([0.0])
    layer.spread.assign([5.0, 5.1])
    x = np.array([[1, 0], [0, 1]]) + np.array([[[FAR]], [[-FAR]]])
    assert verdicts(layer, x.reshape(4, 2)) == [True, False, True, False]


def test_training_and_inference_agree_row_by_row():
    layer, x = RedundantNSR(2), integers(8, 5, dtype="float32")
    layer.build(x.shape)
    alone = np.vstack([numpy(layer(row[None])) for row in x])
    np.testing.assert_allclose(numpy(layer(x, training=True)), alone, atol=1e-5)


@tensorflow_only
def test_a_sure_condition_and_its_other_branch_keep_their_gradients():
    import tensorflow as tf

    layer = Conditional(leaky(weight=8.0), NAU(1), NAU(1))
    x = tf.constant([[5.0, 2.0, 1.0]])
    with tf.GradientTape() as tape:
        outputs = layer(x)
    assert numpy(outputs) == numpy(layer.if_true(x))
    for gradient in tape.gradient(outputs, [layer.condition.kernel, layer.if_false.kernel]):
        assert numpy(gradient).all()


@tensorflow_only
def test_the_size_of_a_dropped_column_is_kept_out_of_the_gradient():
    import tensorflow as tf

    layer = register([0.01, 0.6, 0.39], [0.001, 0.39, 0.6], weight=1.0)
    with tf.GradientTape() as tape:
        outputs = layer(tf.constant([[1e3, 0.5, 0.25]]))
    sizes = np.abs(numpy(tape.gradient(outputs, layer.operands)))
    assert sizes[:, 0].max() < 1e-4 * sizes[:, 1:].min()


@pytest.mark.parametrize("constants", [False, True])
def test_the_formula_is_what_a_call_computes(constants):
    layer = Conditional(RedundantNSR(redundancy=2, constants=constants), NAU(1), NAU(1))
    model = keras.Sequential([keras.Input((3,)), layer])
    randomize(layer.if_true)
    layer.condition.operands.assign(3 * layer.condition.operands)
    layer.condition.kernel.assign([[3.0, 1.0], [0.5, -0.5]])
    x = integers(50, 3, dtype="float32")
    formula = sympy.lambdify(sympy.symbols("x:3"), explain(model), "math")
    np.testing.assert_allclose(
        [formula(*row) for row in x.tolist()], numpy(model(x))[:, 0], 0, 1e-3
    )


def test_a_sure_condition_takes_nothing_of_the_other_branch():
    def first_or_second(**options):
        branches = [
            NAU(1, kernel_initializer=keras.initializers.Constant(k))
            for k in np.eye(3)[:2, :, None]
        ]
        return Conditional(leaky(weight=16.0, **options), *branches)

    x = np.array([[7, FAR, 0], [FAR, 3, 3]], "float32")
    assert numpy(first_or_second()(x))[:, 0].tolist() == [7, 3]
    assert numpy(first_or_second()(x, training=True))[1, 0] > 1000
    assert numpy(first_or_second(prune=False)(x))[0, 0] > 8


@pytest.mark.parametrize(("cell", "expected"), [(NSRSelectCell, 5), (NSRCountCell, 2)])
def test_a_sure_cell_is_exact_but_trains_on_its_doubt(cell, expected):
    rnn = keras.layers.RNN(cell(register([0.99, 0.01], [0.01, 0.99], weight=16.0)))
    x = np.array([[[FAR], [FAR], [5], [9]]], "float32")
    assert numpy(rnn(x)).item() == expected
    assert numpy(rnn(x, training=True)).item() != expected


def test_a_config_without_the_option_is_not_pruned():
    config = RedundantNSR().get_config()
    assert config.pop("prune")
    assert not RedundantNSR.from_config(config).prune


@pytest.mark.parametrize("prune", [False, True])
def test_saved_weights_answer_as_they_did_in_a_default_layer(prune, tmp_path):
    saved = keras.Sequential([keras.Input((3,)), leaky(prune=prune)])
    saved.save_weights(tmp_path / "m.weights.h5")
    model = keras.Sequential([keras.Input((3,)), NSR()])
    model.load_weights(tmp_path / "m.weights.h5")
    x = np.array([[FAR, 0, 1]], "float32")
    assert verdicts(model, x) == verdicts(saved, x) == [not prune]
