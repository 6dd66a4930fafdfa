import warnings

import keras
import numpy as np
import pytest
import sympy
from helpers import integers, numpy, sequential, trained
from keras import layers

import keras_nsr
from keras_nsr import NSR, HardeningWarning, RedundantNSR, explain, harden, train
from keras_nsr.tasks import comparisons, tables

pytestmark = pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")
X = integers(1000, 6)
FAR = tables.close_calls(500, 6, 10**15, np.random.default_rng(1))


def rule(x):
    return x[:, 4] >= x[:, 1]


def says(model, x):
    return numpy(model(x))[:, 0] > 0.5


@pytest.fixture(scope="module")
def soft():
    keras.utils.set_random_seed(0)
    return trained(X, rule(X))


def test_spare_columns_break_the_soft_model_only(soft):
    weights, config = soft.get_weights(), soft.get_config()
    exact = harden(soft, X)
    spread = FAR.copy()
    spread[:, 0] *= -1
    assert (says(soft, spread) != rule(spread)).any()
    assert (says(exact, spread) == rule(spread)).all()
    assert str(explain(exact)) == "x4 >= x1" and not exact.weights
    assert soft.get_config() == config
    assert all(map(np.array_equal, weights, soft.get_weights()))


def test_the_input_dtype_follows_the_data(soft):
    stamps = 1_700_000_000_000_000_000 + X
    assert harden(soft, X.astype("float32")).inputs[0].dtype == "float32"
    assert harden(soft, X).inputs[0].dtype == "float64"
    assert (says(harden(soft, X, dtype="int64"), stamps) == rule(X)).all()


def test_the_copy_saves_and_exports(soft, tmp_path):
    import tensorflow as tf

    exact = harden(soft, X, dtype="int64")
    exact.save(tmp_path / "m.keras")
    exact.export(str(tmp_path / "m"), verbose=False)
    exported = tf.saved_model.load(str(tmp_path / "m"))
    for model in (keras.saving.load_model(tmp_path / "m.keras"), exported.serve):
        assert (says(model, FAR * 1000 + 1) == rule(FAR)).all()


class Subclassed(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, x):
        return keras.ops.maximum(self.inner(x), 0.0)


def two_inputs(layer):
    parts = {"a": keras.Input((2,), name="a"), "b": keras.Input((4,), name="b")}
    return keras.Model(parts, layer(layers.Concatenate()([parts["a"], parts["b"]])))


def shared(layer):
    x = keras.Input((6,))
    return keras.Model(x, layers.Multiply()([layer(x), layer(x[:, :])]))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: keras.Sequential([keras.Input((6,)), keras.Sequential([layer])]),
        lambda layer: keras.Sequential([layers.Dropout(0.5), layer]),
        lambda layer: Subclassed(keras.Sequential([layer])),
        lambda layer: keras.Sequential([keras.Input((6,)), Subclassed(layer)]),
        two_inputs,
        shared,
    ],
)
def test_any_structure(soft, wrap, tmp_path):
    def split(x):
        return {"b": x[:, 2:], "a": x[:, :2]} if wrap is two_inputs else x

    model = wrap(soft.layers[0])
    model(split(X.astype("float32")))
    harden(model, split(X.astype("float64"))).save(tmp_path / "m.keras")
    exact = keras.saving.load_model(tmp_path / "m.keras")
    assert (says(exact, split(FAR.astype("float64"))) == rule(FAR)).all()


def test_a_subclass_that_cannot_be_followed_is_named(soft):
    class Opaque(Subclassed):
        def call(self, x):
            return self.inner(x) if float(numpy(x).sum()) else x

    model = Opaque(soft.layers[0])
    model(X)
    with pytest.raises(ValueError, match="Opaque.*Functional"):
        harden(model, X)


def test_other_layers_are_copied_not_shared(soft):
    network = [layers.Dense(6, kernel_initializer="identity") for _ in range(2)]
    model = sequential((6,), *network, soft.layers[0])
    exact = harden(model, X)
    assert exact.inputs[0].dtype == "float32"
    model.layers[0].kernel.assign(np.zeros((6, 6)))
    assert (says(exact, X) == rule(X)).all()


@pytest.mark.parametrize("comparison", comparisons.COMPARISONS)
def test_two_columns_need_no_covering_data(comparison):
    x, far = comparisons.training_pairs(), comparisons.pairs_near(10**7)
    exact = harden(trained(x, comparisons.labels(comparison, x)), x[5:6])
    np.testing.assert_array_equal(numpy(exact(far)), comparisons.labels(comparison, far))


@pytest.mark.parametrize(
    ("x", "label", "expected"),
    [
        (
            integers(1000, 3, 0, 100) * [1, 1000, 1] + [0, 0, 10**9],
            lambda x: x[:, 0] >= 65,
            "x0 >= 65",
        ),
        (integers(500, 1, 0, 40) + 10**15, lambda x: x[:, 0] > 10**15 + 16, f"x0 > {10**15 + 16}"),
        (X, lambda x: x[:, 0] - x[:, 3] > 3, "x0 - x3 > 3"),
        (
            np.random.default_rng(0).uniform(0, 1e-3, (1000, 2)),
            lambda x: x[:, 1] < 3e-4,
            "x1 < 0.0003",
        ),
    ],
)
@pytest.mark.exhaustive
def test_constants_come_out_round(x, label, expected):
    warnings.simplefilter("ignore", HardeningWarning)  # a round constant may move a row or two
    model = trained(x, label(x), RedundantNSR(constants=True), dtype=x.dtype.name)
    assert str(explain(harden(model, x))) == expected


@pytest.mark.exhaustive
def test_noisy_operands_get_a_margin():
    clean = integers(3000, 2, 0, 10)
    x = clean + np.random.default_rng(0).uniform(-0.1, 0.1, clean.shape)
    for label in (np.greater, np.equal):
        exact = harden(trained(x, label(*clean.T)), x)
        assert (says(exact, x) == label(*clean.T)).all()
        assert len(explain(exact).atoms(sympy.core.relational.Relational)) == 1


def test_four_comparisons_are_joined():
    warnings.simplefilter("ignore", HardeningWarning)  # it corrects the soft model's few slips

    def label(x):
        return (x[:, ::2] > x[:, 1::2]).all(axis=1)

    x, far = integers(4000, 8), tables.close_calls(2000, 8, 10**15, np.random.default_rng(0))
    exact = harden(trained(x, label(x), RedundantNSR(redundancy=20)), x)
    assert (says(exact, far) == label(far)).all()


@pytest.mark.exhaustive
def test_logits_and_softmax_keep_their_answers():
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    exact = harden(trained(X, rule(X), RedundantNSR(activation=None), loss=loss), X)
    assert ((numpy(exact(FAR))[:, 0] > 0) == rule(FAR)).all()
    three = RedundantNSR(3, activation="softmax")
    model = trained(
        X, np.sign(X[:, 0] - X[:, 2]) + 1, three, loss="sparse_categorical_crossentropy"
    )
    assert (numpy(harden(model, X)(FAR)).argmax(1) == np.sign(FAR[:, 0] - FAR[:, 2]) + 1).all()


def test_a_disagreement_is_reported_with_its_share():
    model = sequential((6,), NSR())
    train(model, X, X[:, :3].sum(1) > X[:, 3:].sum(1), steps=300)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HardeningWarning)
        exact = harden(model, X)
    share = np.mean(says(model, X) != says(exact, X))
    assert share > 0 and any(f"{share:.2%}" in str(w.message) for w in caught)


@pytest.mark.parametrize(
    ("x", "cause"),
    [(X[:0], "no rows"), (X[:, :3], "shape"), (X * np.nan, "NaN"), ("text", "array")],
)
def test_bad_data_is_named(soft, x, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        harden(soft, x)


def beside_a_dense(layer):
    x = keras.Input((6,))
    return keras.Model(x, [layers.Dense(1)(x), layer(x)])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: sequential((6,), layers.Lambda(lambda x: x[:, :6]), layer),
        lambda layer: sequential((6,), sequential((6,), layers.Identity()), layer),
        beside_a_dense,
    ],
)
def test_nothing_on_the_way_rounds_a_widened_input(soft, wrap):
    exact = harden(wrap(soft.layers[0]), X.astype("int32"))
    assert ((numpy(keras.tree.flatten(exact(FAR))[-1])[:, 0] > 0.5) == rule(FAR)).all()


def test_padding_and_time_distributed(soft):
    x = X.reshape(-1, 10, 6).copy()
    x[:, 7:] = -99
    for layer in (soft.layers[0], layers.TimeDistributed(soft.layers[0])):
        exact = harden(sequential((None, 6), layers.Masking(-99), layer), x)
        assert str(explain(exact)) == "x4 >= x1"
        assert (says(lambda a, m=exact: m(a[None])[0], FAR) == rule(FAR)).all()


@pytest.mark.parametrize("rows", [1, 2, 70])
def test_time_distributed_answers_for_every_step_of_a_long_sequence(soft, rows, tmp_path):
    each_step = layers.TimeDistributed(soft.layers[0])
    model = sequential((None, 6), each_step, layers.SimpleRNN(1, return_sequences=True))
    exact = harden(model, X.reshape(-1, 10, 6))
    x = np.random.default_rng(0).integers(-9, 9, (rows, 60, 6)).astype(exact.inputs[0].dtype)
    first_steps = exact.predict(x[:, :5], verbose=0)

    results = [exact.predict(x, verbose=0)]
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        exact.export(str(tmp_path), verbose=False)
        served = tf.saved_model.load(str(tmp_path))
        results.append(served.serve(x).numpy())
    for result in results:
        assert result.shape == (rows, 60, 1)
        np.testing.assert_allclose(result[:, :5], first_steps, atol=1e-5)


def test_exact_integers_reach_later_layers_as_floats():
    sums = keras_nsr.NAU(2, kernel_initializer=keras.initializers.Constant([[1, 0], [1, 1]]))
    model = sequential((2,), sums, layers.LayerNormalization(), dtype="int64")
    x = X[:, :2]
    np.testing.assert_allclose(harden(model, x)(x), model(x), atol=1e-4)


def test_labels_are_not_fitted_through_a_dtype_that_drops_fractions(soft):
    with pytest.raises(ValueError, match="numbers that int64 cannot"):
        harden(soft, X / 2, rule(X), dtype="int64")
