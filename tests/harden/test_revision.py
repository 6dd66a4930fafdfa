"""`harden` judges the whole model. The weights are set by hand, as training leaves them."""

import warnings

import keras
import numpy as np
import pytest
import sympy
from helpers import integers, numpy, sequential, tensorflow_only
from keras import layers
from keras.initializers import Constant

from keras_nsr import (
    NAU,
    NMU,
    Conditional,
    Exact,
    HardeningWarning,
    NAUCell,
    NSRAggregation,
    RedundantNSR,
    as_tf_keras,
    explain,
    harden,
)
from keras_nsr.harden.drafts import Constants

pytestmark = pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")
A, B, C, D = sympy.symbols("x:4")
X = integers(600, 4)
FLOATS = np.random.default_rng(0).random((600, 4))
exhaustive = pytest.mark.exhaustive


def greater(a, b, columns, *, tie=-2.0, bias=0.0, resolution=0.2, **options):
    """An NSR that has learned `x[a] > x[b]`, with a logit of `2 * tie + bias` for a tie."""
    operands = np.zeros((2, columns, 1))
    operands[[0, 1], [a, b]] = 50
    return RedundantNSR(
        redundancy=1,
        resolution=resolution,
        operand_initializer=Constant(operands),
        kernel_initializer=Constant([[12], [tie]]),
        bias_initializer=Constant(tie + bias),
        **options,
    )


def sums(*columns, bias=None, cls=NAU, **options):
    """A unit with these weights for each of its outputs."""
    kernel = np.transpose(columns)
    if bias is not None:
        options["use_bias"] = True
    layer = cls(len(columns), kernel_initializer=Constant(kernel), **options)
    layer.build((None, len(kernel)))
    if bias is not None:
        layer.bias.assign(np.atleast_1d(bias))
    return layer


def formula(model, *data, **options):
    return explain(harden(model, *data, **options))


def test_labels_refit_the_branches_and_the_gate():
    then, otherwise = sums([0.02, 0, 0.9, 0], bias=140), sums([0.37, 0, 0, -0.8], bias=0.3)
    model = sequential((4,), Conditional(greater(0, 1, 4, tie=2), then, otherwise))
    y = np.where(X[:, 0] > X[:, 1], X[:, 2] + 5000, 0.37 * X[:, 0] - X[:, 3])
    assert formula(model, X, y) == sympy.Piecewise((C + 5000, A > B), (0.37 * A - D, True))


def test_a_term_that_only_absorbs_blur_is_dropped():
    constant = sums([-0.001014, 0], bias=5.0048)
    model = sequential((2,), Conditional(greater(0, 1, 2), constant, sums([1, 0])))
    assert formula(model, X[:, :2]) == sympy.Piecewise((5, A > B), (A, True))


@exhaustive
def test_a_true_fraction_in_a_rare_branch_stays():
    x = X[:, :2] - [16, 0]
    model = sequential((2,), Conditional(greater(0, 1, 2), sums([0.95, 0]), sums([0, 1])))
    assert formula(model, x) == sympy.Piecewise((0.95 * A, A > B), (B, True))


@exhaustive
def test_a_gate_that_never_opens_is_tried_on_its_operands():
    gate = greater(0, 1, 2, bias=-30)
    model = sequential((2,), Conditional(gate, sums([0.3, 0.2]), sums([0.1, 0.4])))
    x = X[:, :2]
    far = np.array([[10**6, 10**6 + 1], [10**6 + 1, -(10**6)]])
    exact = harden(model, x, abs(x[:, 0] - x[:, 1]))
    assert numpy(exact(far))[:, 0].tolist() == [1, 2 * 10**6 + 1]


@pytest.mark.parametrize(
    ("cls", "left", "right", "expected", "has_labels"),
    [
        (NAU, [0.4973, 0, 0.001, 0], [0, 1, 0, 0], A > 2 * B, True),
        (layers.Dense, [1.1, 2, -0.3, 0.5], [-0.9, 0, 1.7, 0.5], A + B > C, False),
        pytest.param(NAU, [1, 1, -1, 0], [-1, -1, 1, 0], A + B > C, False, marks=exhaustive),
        pytest.param(NMU, [0.8, 0.7, 0, 0], [0, 0.1, 1, 1], A * B > C * D, True, marks=exhaustive),
    ],
)
def test_a_comparison_gets_the_smallest_whole_coefficients(cls, left, right, expected, has_labels):
    x = X + 11 if cls is NMU else X
    first = sums(left, right, cls=cls, name="sides")
    model = sequential((4,), first, greater(0, 1, 2, name="nsr"))
    y = sympy.lambdify([A, B, C, D], expected)(*x.T) if has_labels else None
    exact = harden(model, x, y)
    assert explain(exact) == expected
    assert [layer.name for layer in exact.layers] == ["sides", "nsr"] and not exact.weights
    assert exact.inputs[0].dtype == "float64"


@exhaustive
def test_sums_of_different_columns_are_rescaled_together():
    x = keras.Input((4,))
    sides = [sums([0.31, -0.35])(x[:, :2]), sums([0.3, 1])(x[:, 2:])]
    model = keras.Model(x, greater(0, 1, 2)(layers.Concatenate()(sides)))
    y = X[:, 0] - X[:, 1] >= X[:, 2] + 3 * X[:, 3]
    assert formula(model, X, y) == (A - B >= C + 3 * D)


@exhaustive
def test_a_true_fraction_in_a_comparison_stays():
    x = np.random.default_rng(0).random((4000, 2))
    model = sequential((2,), sums([0.9, 0], [0, 0.55]), greater(0, 1, 2, resolution=0.01))
    assert formula(model, x, x[:, 0] > 0.61 * x[:, 1]) == (A > 0.61 * B)


def test_learned_features_are_left_alone():
    warnings.simplefilter("ignore", HardeningWarning)  # random features have no exact rule
    features = [layers.Dense(8, "relu"), layers.Dense(2)]
    model = sequential((4,), *features, greater(0, 1, 2))
    exact = harden(model, X, numpy(model(X)) > 0.5)
    assert all(map(np.array_equal, exact.get_weights(), model.get_weights()[:4]))
    assert len(exact.weights) == 4


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_a_loop_is_refitted_from_its_last_output_or_masked_steps():
    x = integers(200, 4, 1, 10)[..., None]
    x[::2, 3:] = 0
    totals = np.cumsum(x + 1, axis=1)
    last = np.where(x > 0, x + 1, 0).sum(axis=1)
    for sequences, y in ((False, last), (True, np.where(x > 0, totals, -7))):
        cell = NAUCell(1, unit=sums([0.9963, 0.93], bias=1.475))
        rnn = layers.RNN(cell, return_sequences=sequences)
        model = sequential((None, 1), layers.Masking(), rnn)
        assert str(formula(model, x, y)) == "state + x0 + 1"


def test_noisy_labels_give_round_numbers_and_the_share_that_is_wrong():
    y = X[:, 0] - 0.37 * X[:, 1]
    y[:30] += 100
    with pytest.warns(HardeningWarning, match="5.00% of the labels"):
        assert formula(sequential((4,), sums([0.9, -0.3, 0.1, 0])), X, y) == A - 0.37 * B


def test_a_leftover_is_named_unless_the_labels_confirm_it():
    model = sequential((2,), sums([1, -0.0537], name="total"))
    with pytest.warns(HardeningWarning, match=r"approximate in -0.0537\*x1 of the layer 'total'"):
        harden(model, X[:, :2])
    y = X[:, 0] - 0.0537 * X[:, 1]
    assert formula(model, X[:, :2], y) == A - 0.0537 * B


@pytest.mark.parametrize(
    ("x", "weights", "bias", "named"),
    [
        (X, [0.9913, 0.0124, -1, -0.0071], None, r"0.012\d*\*x1"),
        (X * 10**4, [1, 0.00004, -1, 0], 13.2173, "13"),
    ],
)
def test_the_noise_of_training_is_rounded_away_and_named(x, weights, bias, named):
    with pytest.warns(HardeningWarning, match=f"{named}.*noise of training"):
        assert formula(sequential((4,), sums(weights, bias=bias)), x) == A - C


@pytest.mark.parametrize(("tie", "expected"), [(0.2, A > B), (4, A >= B)])
def test_without_ties_an_order_is_strict_unless_the_layer_knows_better(tie, expected):
    model = sequential((4,), greater(0, 1, 4, tie=tie, resolution=1e-5))
    assert formula(model, FLOATS) == expected


@pytest.mark.parametrize("activation", ["softmax", None])
def test_classes_that_agree_need_no_warning(activation):
    operands = np.zeros((2, 2, 3))
    operands[[0, 1], [0, 1]] = 50
    layer = RedundantNSR(
        3,
        redundancy=1,
        resolution=1.5,
        activation=activation,
        operand_initializer=Constant(operands),
        kernel_initializer=Constant([[-4, 0, 4], [0, 1, 0]]),
    )
    model, x = sequential((2,), layer), X[:, :2]
    classes = np.sign(x[:, 0] - x[:, 1]) + 1
    assert (numpy(harden(model, x)(x)).argmax(axis=1) == classes).all()
    harden(model, x, classes)


@exhaustive
@tensorflow_only
def test_a_keras_2_model_is_refitted():
    tf_keras = pytest.importorskip("tf_keras")
    layer = Conditional(greater(0, 1, 2), sums([0.8, 0.1]), sums([0, 0.7]))
    model = tf_keras.Sequential([tf_keras.Input((2,)), as_tf_keras(layer)])
    exact = harden(model, X[:, :2], X[:, :2].max(axis=1))
    assert numpy(exact(np.array([[1e9, 1e9 + 1], [7e8, -1e9]])))[:, 0].tolist() == [1e9 + 1, 7e8]


@exhaustive
def test_a_revised_model_of_integers_is_exact_and_saves(tmp_path):
    sides = sums([0.4973, 0], [0, 1], cls=layers.Dense)
    model = sequential((2,), sides, greater(0, 1, 2), dtype="int64")
    harden(model, X[:, :2], X[:, 0] > 2 * X[:, 1]).save(tmp_path / "m.keras")
    far = np.array([[2 * 10**18 + 1, 10**18], [2 * 10**18, 10**18]])
    assert numpy(keras.saving.load_model(tmp_path / "m.keras")(far))[:, 0].tolist() == [1, 0]


@exhaustive
def test_labels_remove_a_margin_from_an_aggregation():
    inputs = [keras.Input((1,)), keras.Input((1,)), keras.Input((), dtype="int32")]
    comparator = greater(0, 1, 2, tie=0, bias=-6, resolution=6)
    model = keras.Model(inputs, NSRAggregation(comparator)(inputs))
    x = [X[:, :1], X[:, 1:2], np.arange(len(X), dtype="int32")]
    y = X[:, :2].min(axis=1)
    assert numpy(harden(model, x, y)(x))[:, 0].tolist() == y.tolist()


def test_several_outputs_take_a_dict_of_labels():
    x = keras.Input((2,))
    model = keras.Model(x, [sums([0.8, 0.1], name="sum")(x), greater(0, 1, 2, name="order")(x)])
    y = {"order": X[:, 0] >= X[:, 1], "sum": X[:, 0] + X[:, 1]}
    assert formula(model, X[:, :2], y) == [A + B, A >= B]
    with pytest.raises(ValueError, match="5 rows, but the model gives 600"):
        harden(model, X[:, :2], {**y, "sum": y["sum"][:5]})


class Floor(layers.Layer):
    """`max(x, floor)`, with a floor that is only about right."""

    def call(self, x):
        return keras.ops.maximum(x, 2.71)

    def exact_form(self, evidence):
        def make_draft():
            floor = np.array([[2.71]])
            return Constants(
                floor,
                floor,
                write=lambda values: [sympy.Max(A, sympy.nsimplify(values.item()))],
                refit=True,
            )

        return evidence.revisable(self, make_draft, width=1)


def test_a_layer_of_ones_own_has_its_constants_judged():
    x = X[:, :1]
    assert formula(sequential((1,), Floor()), x, np.maximum(x, 3)) == sympy.Max(A, 3)


def after_a_sum(weights, then):
    """The first draft of the sum may be whole or not, and so may its revision."""
    inputs = keras.Input((2,), dtype="int64")
    return keras.Model(inputs, then(sums(weights)(inputs)))


def nested_sum():
    return keras.Sequential([keras.Input((1,)), sums([1.0])])


@pytest.mark.filterwarnings("ignore:A whole result")
def test_a_sum_that_is_revised_to_integers_is_not_rounded_or_wrapped_after_that():
    x, large = X[:, :2], np.array([[2**60, 1]])
    exact = harden(after_a_sum([0.8, 1.3], nested_sum()), x, x.sum(axis=1))
    assert numpy(exact(large)).item() == 2**60 + 1

    with pytest.warns(HardeningWarning, match="takes floats"):
        exact = harden(after_a_sum([0.8, 1.3], lambda total: 16 * total), x, 16 * x.sum(axis=1))
    assert numpy(exact(np.array([[2**60, 0]]))).item() == 2.0**64
    with pytest.raises(ValueError, match="would be rounded"):
        exact(large)


def test_a_sum_that_is_revised_to_fractions_is_not_cut_off_after_that():
    x = X[:, :2]
    y = x[:, 0] + 0.5 * x[:, 1]
    for then in (nested_sum(), lambda total: total + 0):
        exact = harden(after_a_sum([1.0, 1.0], then), x, y)
        assert numpy(exact(np.array([[10**9, 1]]))).item() == 10**9 + 0.5


def test_each_exact_form_is_made_once():
    class Counted(Floor):
        calls = 0

        def exact_form(self, evidence):
            Counted.calls += 1
            return super().exact_form(evidence)

    x = X[:, :1]
    assert formula(sequential((1,), Counted()), x, np.maximum(x, 3)) == sympy.Max(A, 3)
    assert Counted.calls == 1


def test_a_few_verdicts_that_the_soft_model_was_unsure_of_are_no_disagreement():
    class Blurred(layers.Layer):
        def __init__(self, threshold, sharpness):
            super().__init__()
            self.threshold, self.sharpness = threshold, sharpness

        def call(self, x):
            return keras.ops.sigmoid(self.sharpness * (x - self.threshold))

        def exact_form(self, evidence):
            return Exact.of([A > 0.5], 1)

    x = np.linspace(0, 1, 1000)[:, None]
    assert formula(sequential((1,), Blurred(0.503, 100)), x) == (A > 0.5)
    for surely_other in (Blurred(0.503, 10_000), Blurred(0.53, 10)):
        with pytest.warns(HardeningWarning, match="disagrees"):
            harden(sequential((1,), surely_other), x)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_nested_model_gets_the_integers_of_a_revised_sum(dtype):
    inner = keras.Sequential([keras.Input((2,)), sums([1, -1])])
    model = sequential((3,), sums([0.8, 1, 0], [0, 0, 1]), inner)
    x, large = X[:, :3], np.iinfo(dtype).max // 4
    exact = harden(model, x, x @ [1, 1, -1], dtype=dtype)
    assert numpy(exact(np.array([[large, 1, large]], dtype))).item() == 1


def test_a_users_exact_form_gets_the_integers_that_it_is_told_of():
    class Passes(layers.Identity):
        def exact_form(self, evidence):
            assert evidence.dtype == "int64"
            return layers.Identity()

    exact = harden(sequential((2,), sums([1, 1]), Passes()), X[:, :2], dtype="int64")
    assert numpy(exact(np.array([[2**60, 1]]))).item() == 2**60 + 1


def test_a_function_in_a_branch_does_not_wrap():
    square = layers.Lambda(lambda x: x[:, :1] * x[:, :1])
    model = sequential((2,), Conditional(greater(0, 1, 2), square, sums([0, 1])))
    exact = harden(model, X[:, :2], dtype="int64")
    assert numpy(exact(np.array([[2**31 + 1, 0], [-(2**40), 5]]))).tolist() == [
        [(2**31 + 1) ** 2],
        [5],
    ]
    with pytest.raises(ValueError, match="overflows int64"):
        exact(np.array([[2**40, 1]]))


def test_a_call_that_names_training_is_kept():
    inputs = keras.Input((2,))
    model = keras.Model(inputs, sums([1, 1])(layers.Dropout(0.5)(inputs, training=False)))
    assert numpy(harden(model, X[:, :2])(X[:, :2]))[:, 0].tolist() == X[:, :2].sum(axis=1).tolist()
