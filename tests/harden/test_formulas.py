"""`explain` for what surrounds our layers. The model itself is the oracle."""

import itertools

import keras
import numpy as np
import pytest
import sympy
from helpers import integers, numpy, sequential
from keras import layers, ops
from sympy import Abs, Max, Min, Piecewise

from keras_nsr import (
    MRCN,
    NALU,
    NSR,
    Conditional,
    Exact,
    NAUCell,
    NSRCountCell,
    NSRSelectCell,
    explain,
)
from keras_nsr._core.symbols import as_number, columns, size
from keras_nsr.routine.tidying import tidy

A, B, C, D, E = columns(5)
ITEM, STATE = sympy.symbols("item state")
GRID = np.array(list(itertools.product([-2, -1, 0, 1, 2], repeat=3)), "float32")  # full of ties


def model_of(function, shape=(3,)):
    inputs = keras.Input(shape)
    return keras.Model(inputs, function(inputs))


def exact(*formulas, width=3):
    return Exact.of([sympy.sympify(formula) for formula in formulas], width)


def branch(condition, if_true, if_false, width=3):
    parts = [condition, if_true, if_false]
    layers_ = [p if isinstance(p, keras.Layer) else exact(p, width=width) for p in parts]
    return Conditional(*layers_, select=True)


def dense(kernel, bias, activation=None):
    layer = layers.Dense(len(bias), activation)
    layer.build((None, len(kernel)))
    layer.set_weights([np.array(kernel, "float32"), np.array(bias, "float32")])
    return layer


def assert_explained(model, x=GRID):
    formulas = keras.tree.flatten(explain(model))
    function = sympy.lambdify(columns(x[0].size), formulas, "math")
    found = [function(*row.ravel().tolist()) for row in x]
    expected = numpy(model(x)).reshape(len(x), -1)
    np.testing.assert_allclose(np.array(found, float), expected, 1e-5, 1e-5, err_msg=str(formulas))
    return formulas


def wide(x):
    """Three columns again, from one."""
    return ops.repeat(ops.cast(x, "float32"), 3, axis=-1)


def floats(x):
    return ops.cast(x, "float32")


# Each takes two tensors of three columns and gives one. Halves and small integers do not round.
MOVES = [
    lambda x, y: x + y,
    lambda x, y: x - 0.5 * y,
    lambda x, y: ops.roll(x, 1, axis=1),
    lambda x, y: ops.relu(x - y),
    lambda x, y: layers.ReLU(1.5, 0.5, 1)(x),
    lambda x, y: ops.clip(x, -1, 2),
    lambda x, y: ops.sign(x) * y,
    lambda x, y: ops.abs(x) - 1,
    lambda x, y: ops.maximum(x, -y),
    lambda x, y: ops.minimum(x, 1),
    lambda x, y: floats(x > y),
    lambda x, y: floats((x >= 1) ^ ops.equal(x, y)),
    lambda x, y: floats(~(x < y) | (y <= -1) & (x != 0)),
    lambda x, y: ops.where(x > y, x, y),
    lambda x, y: ops.where(x <= y, y - x, x - y),
    lambda x, y: ops.where(x >= 1, 1.0, x),
    lambda x, y: ops.where(ops.equal(x, y), y, x),
    lambda x, y: ops.where(x > 0, y, 2 * x),
    lambda x, y: floats(x > y) * x + (1 - floats(x > y)) * y,
    lambda x, y: floats(ops.cast(x / 2, "int32")),
    lambda x, y: wide(ops.max(x, axis=1, keepdims=True)) - y,
    lambda x, y: wide(ops.sum(floats(x > 0), axis=-1, keepdims=True)),
    lambda x, y: wide(ops.any(x > y, axis=1, keepdims=True)),
    # Keras ranks -0.0 below 0.0, and adding zero removes that sign.
    lambda x, y: wide(ops.argmax(x + 0.0, axis=1)[:, None]),
    lambda x, y: wide(ops.argmin(x + 0.0, axis=1)[:, None]),
    lambda x, y: dense([[1, 0, 2], [-1, 1, 0], [0, 0.5, 1]], [0, 1, -1], "relu")(x),
    lambda x, y: exact(A > B, Min(A, C), Abs(B - C))(x),
    lambda x, y: wide(branch(A > 1, 1, branch(A < -1, -1, A))(x)),
    lambda x, y: wide(branch(A + B >= C, C, A + B)(x)),
]


def random_model(seed, depth):
    rng = np.random.default_rng(seed)
    inputs = keras.Input((3,))
    tensors = [inputs, ops.flip(inputs, axis=1)]
    for _ in range(depth):
        move = MOVES[rng.integers(len(MOVES))]
        tensors.append(move(tensors[-1], tensors[rng.integers(len(tensors) - 1)]))
    return keras.Model(inputs, tensors[-1])


@pytest.mark.parametrize(
    ("seeds", "depth"),
    [
        (range(10), 3),
        pytest.param(range(10, 40), 4, marks=pytest.mark.exhaustive),
        pytest.param(range(50, 450), 5, marks=pytest.mark.slow),
    ],
)
def test_the_formula_of_a_random_composition_equals_the_model(seeds, depth):
    for seed in seeds:
        assert_explained(random_model(seed, depth))


def test_subs_takes_a_choice_inside_a_condition():
    model = sequential((3,), branch(A > B, A + C, 2 * B), branch(A > 1, A * A, 3, width=1))
    formula = explain(model)
    for row, expected in zip(GRID[::25], numpy(model(GRID[::25])), strict=True):
        assert formula.subs(dict(zip((A, B, C), row.astype(int), strict=True))) == int(expected[0])


OPERATIONS = [
    *(layers.ReLU(*options) for options in itertools.product([None, 1.5], [0, 0.5, 2], [0, 1])),
    layers.LeakyReLU(0.25),
    layers.Softmax(),
    layers.Lambda(lambda x: ops.square(x[:, :1]) - x[:, 1:] ** 3),
    lambda x: keras.activations.relu(x, 0.5, 1, -1.5),
    lambda x: ops.stack([ops.relu6(4 * x), ops.hard_tanh(x), ops.sigmoid(x), x % 2, x // 2], 1),
    lambda x: ops.stack([f(x, axis=1) for f in (ops.mean, ops.min, ops.prod)], axis=1),
    lambda x: ops.all(ops.cast(x, "bool"), axis=-1),
    lambda x: ops.where(x > 0, x > 1, x < -1),
    lambda x: ops.cumsum(x, axis=1) @ np.array([[1.0], [2], [3]], "float32"),
    lambda x: layers.Average()(ops.split(x * np.array([[1.0, 2, 3]], "float32"), 3, axis=1)),
    lambda x: layers.GlobalAveragePooling1D()(exact(A > 0, A, width=1)(x[..., None])),
    lambda x: layers.GlobalMaxPooling1D("channels_first", keepdims=True)(x[:, None]),
    lambda x: layers.Flatten()(layers.Masking(-1)(x[..., None])),
    lambda x: layers.TimeDistributed(layers.Flatten())(ops.stack([x, -x], 1)[..., None]),
]


def test_each_operation_equals_the_model():
    def side_by_side(x):
        return ops.hstack([layers.Flatten()(floats(operation(x))) for operation in OPERATIONS])

    assert_explained(model_of(side_by_side), GRID[::2])


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: branch(A > B, A - B, B - A), Abs(A - B)),
        (lambda: branch(A > 5, 5, branch(A < -3, -3, A)), Min(5, Max(-3, A))),
        (lambda: branch(A >= -3, branch(A <= 5, A, 5), -3), Min(5, Max(-3, A))),
        (lambda: branch(A > B, branch(A > C, A, C), branch(B > C, B, C)), Max(A, B, C)),
        (lambda: branch(2 * A < 2 * B, A + C, B + C), Min(A + C, B + C)),
        # Between 5 and 5.5, this is no minimum.
        (lambda: branch(A > 5.5, 5, A), Piecewise((5, A > 5.5), (A, True))),
        (lambda: layers.Lambda(lambda x: (x[:, 0] > x[:, 1]) & (x[:, 2] < 1)), (A > B) & (C < 1)),
        (
            lambda: keras.Sequential([exact(A > B), dense([[8]], [-3])]),
            Piecewise((5, A > B), (-3, True)),
        ),
    ],
)
def test_short_forms(make, expected):
    assert explain(sequential((3,), make())) == expected


def test_a_threshold_has_the_digits_that_keras_compares_with():
    inputs = keras.Input((1,), dtype="float64")
    model = keras.Model(inputs, ops.hstack([inputs >= 0.1, ops.less(2**24 + 1, inputs)]))
    assert_explained(model, np.array([[0.1], [0.100000001], [0.100000002], [2**24 + 1]]))


def test_a_verdict_through_a_dense_head_is_the_verdict():
    head = dense([[8]], [-3], "sigmoid")
    assert explain(model_of(lambda x: head(exact(A > B)(x)) > 0.5)) == (A > B)


def test_a_constant_in_a_nested_minimum_drops_nothing():
    model = sequential((4,), exact(Max(A, Min(1, B)), Max(3, C), 5, width=4), exact(Min(A, B, C)))
    assert_explained(model, integers(60, 4, -1, 7, dtype="float32"))


def test_an_argmax_is_short_even_after_a_softmax():
    model = model_of(lambda x: ops.argmax(layers.Softmax()(x), axis=-1), (5,))
    (formula,) = assert_explained(model, integers(100, 5, 0, 3, dtype="float32"))
    assert len(str(formula)) < 140


def test_a_long_vote_stays_a_sum():
    pairs = itertools.combinations((A, B, C, D, E), 2)
    vote = sum((i % 3 + 1) * as_number(a - b > i % 2) for i, (a, b) in enumerate(pairs)) > 9
    model = sequential((5,), branch(vote, A, branch(vote, B, C, width=5), width=5))
    (formula,) = assert_explained(model, integers(50, 5, -2, 3, dtype="float32"))
    assert size(formula) < 3 * size(vote)


@pytest.mark.slow
def test_soft_layers_in_a_row():
    after = layers.Lambda(lambda x: 1 / x[:, :1] - x[:, 1:] ** 2 / (-x[:, :1] * 3))
    parts = [NALU(2), NSR(2), layers.Dense(2, "softmax"), after, layers.LeakyReLU()]
    assert_explained(sequential((3,), *parts), GRID[::9] + 0.5)


def test_tidy_leaves_a_branch_that_divides_by_zero():
    formula = A / as_number(A > B)
    assert tidy(formula) == formula


def summing(**options):
    return layers.RNN(NAUCell(1, unit=exact(A + B, width=2)), **options)


def largest(**options):
    return layers.RNN(NSRSelectCell(exact(B > A, width=2), select=True), **options)


def test_assignments_say_which_layer_keeps_which_state():
    parts = [summing(name="total", return_sequences=True), largest(name="peak"), dense([[2]], [1])]
    model = sequential((None, 1), layers.Masking(-1), *parts)
    assert explain(model, ["item"]) == 2 * Max(ITEM + STATE, sympy.Symbol("state_")) + 1
    step = explain(model, ["item"], assignments=True)
    assert str(step).splitlines() == [
        "total_state = item + total_state  # in 'total', starts at 0",
        "peak_state = Max(peak_state, total_state)  # in 'peak', starts at the first item",
        "output = 2*peak_state + 1",
    ]
    assert step.owners == {"total_state": "total", "peak_state": "peak"}


def test_an_rnn_that_returns_its_states():
    cell = NSRCountCell(exact(sympy.Eq(A, B), width=2), select=True)
    step = explain(model_of(layers.RNN(cell, return_state=True), (None, 1)))
    assert [str(step[name]) for name in step.outputs] == ["state", "state", "first", "1"]


def test_slices_of_a_step():
    model = model_of(
        lambda x: largest()(x[:, :, 1:] - ops.min(x, axis=2, keepdims=True)), (None, 2)
    )
    assert explain(model) == Max(STATE, B - Min(A, B))


def test_a_value_for_the_whole_sequence_joins_each_step():
    items, limit = keras.Input((None, 1)), keras.Input((1,))
    model = keras.Model([items, limit], summing()(ops.minimum(items, limit[:, None])))
    assert explain(model) == STATE + Min(A, B)


def steps(x):
    return summing(return_sequences=True)(x)


def after_flat_steps(layer, units=1):
    return lambda x: layer(layers.Flatten()(layers.RNN(NAUCell(units), return_sequences=True)(x)))


def test_what_works_on_each_entry_may_follow_flattened_steps():
    tail = keras.Sequential([layers.Flatten(), layers.Activation("relu"), layers.Rescaling(2)])
    assert explain(model_of(lambda x: tail(steps(x)), (4, 1))) == 2 * Max(0, STATE + A)


def masked_mean(x):
    return layers.GlobalAveragePooling1D(name="culprit")(layers.Masking(-1)(x))


@pytest.mark.parametrize(
    ("function", "shape", "name"),
    [
        (ops.erf, (3,), "Erf"),
        (layers.Lambda(ops.erf, name="culprit"), (3,), "Erf.*culprit"),
        (layers.Lambda(lambda x: np.sort(x), (3,), name="culprit"), (3,), "culprit"),
        (lambda x: x - ops.mean(x, axis=0, keepdims=True), (3,), "Mean.*across the rows"),
        (lambda x: ops.flip(x, axis=0), (3,), "Flip.*across the rows"),
        (lambda x: ops.sum(steps(x), axis=1), (4, 1), "Sum.*steps"),
        (lambda x: steps(x[:, 1:] - x[:, :-1]), (None, 1), "GetItem.*steps"),
        (lambda x: steps(x - largest()(x)[:, None]), (None, 1), "Subtract.*steps"),
        (lambda x: ops.sum(layers.Flatten()(steps(x)), axis=1), (4, 1), "Sum.*steps"),
        (after_flat_steps(layers.Dense(1)), (4, 1), "Dense.*mixes the steps"),
        (after_flat_steps(layers.Activation("softmax")), (4, 1), "Activation.*mixes the steps"),
        (after_flat_steps(layers.Rescaling([1, 2, 3, 4])), (4, 1), "Rescaling.*each row or step"),
        (after_flat_steps(Exact.of([A > B], 8), units=2), (4, 1), "Exact.*mixes the steps"),
        (layers.GlobalMaxPooling1D(name="culprit"), (None, 1), "culprit.*steps"),
        (masked_mean, (4, 1), "culprit.*masked"),
        (lambda x: layers.LSTM(1, name="culprit")(x), (None, 1), "culprit"),
        (lambda x: MRCN("n", name="culprit")(x), (1, None), "culprit.*MRCN"),
    ],
)
def test_the_rest_is_refused_by_name(function, shape, name):
    with pytest.raises(ValueError, match=f"(?s)Cannot explain.*{name}"):
        explain(model_of(function, shape))
