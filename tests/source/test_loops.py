"""Recurrent models and graph algorithms, against the models themselves."""

import keras
import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import ROOT, cell_of, numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from keras.layers import RNN, Bidirectional, Masking
from running import FAILED, in_c, in_python

from keras_nsr import (
    Exact,
    NAUCell,
    NSRAggregation,
    NSRCountCell,
    NSRPropagation,
    NSRSelectCell,
    to_source,
)
from keras_nsr.routine.cell import ExactCell
from keras_nsr.routine.routine import Routine

A, B, C, D = sympy.symbols("x:4")
WIDE = {"dtype": "float64"}


def loop(cell, **options):
    return RNN(cell, **WIDE, **options)


def running_sum():
    return NAUCell(1, unit=Exact.of([A + B], 2), **WIDE)


def select(relation, **options):
    return NSRSelectCell(Exact.of([relation], 2), select=True, **WIDE, **options)


def count(relation):
    return NSRCountCell(Exact.of([relation], 2), select=True, **WIDE)


def kadane():
    lines = [sympy.Max(0, B + A), sympy.Max(C, D)]
    return cell_of(lines, [sympy.S.Zero] * 2, features=1, whole=True, **WIDE)


def largest_rise():
    lines, starts = [sympy.Max(C, A - B)], [A - 3]
    return cell_of(lines, starts, features=1, history=1, **WIDE)


# The number of features, and the layers.
MODELS = {
    "minimum": lambda: (1, [loop(select(A > B))]),
    "argmin": lambda: (2, [loop(select(A > B, features=2, key=1))]),
    "count of equals": lambda: (1, [loop(count(sympy.Eq(A, B)))]),
    "count of larger": lambda: (1, [loop(count(B > A), return_sequences=True)]),
    "count above 2": lambda: (1, [loop(count(B > 2))]),
    "kadane": lambda: (1, [loop(kadane(), return_sequences=True)]),
    "history and a start": lambda: (1, [loop(largest_rise())]),
    "backwards": lambda: (1, [loop(count(A < B), go_backwards=True), Exact.of([2 * A], 1)]),
    "stacked": lambda: (1, [loop(running_sum(), return_sequences=True), loop(select(A < B))]),
    "between layers": lambda: (
        2,
        [Exact.of([A * B], 2), loop(running_sum()), Exact.of([A > 4], 1)],
    ),
    "masked": lambda: (1, [Masking(-3, **WIDE), loop(select(A > B))]),
    "masked count": lambda: (1, [Masking(-3, **WIDE), loop(count(A >= B))]),
}


def as_table(result, gives_sequences):
    """As the model gives it: a row for each step, or one row."""
    columns = result if isinstance(result, tuple) else (result,)
    return np.transpose(columns).tolist() if gives_sequences else np.ravel(columns).tolist()


@pytest.mark.parametrize("dtype", ["float64", "int64"])
@pytest.mark.parametrize("name", MODELS)
def test_python_and_c_give_what_the_model_gives(name, dtype):
    features, layers = MODELS[name]()
    model = keras.Sequential([keras.Input((None, features), dtype=dtype), *layers])
    python, c = in_python(model), in_c(model)
    gives_sequences, units = len(model.output_shape) == 3, model.output_shape[-1]
    for n in (1, 7):
        x = np.random.default_rng(n).integers(-3 + (n == 1), 5, (20, n, features)).astype(dtype)
        room = [[0] * n] * units if gives_sequences else [[0]] * units * (units > 1)
        for items, expected in zip(x, numpy(model(x)).tolist(), strict=True):
            lists = items.T.tolist()
            assert as_table(python(*lists), gives_sequences) == expected
            assert as_table(c(*lists, n, *room), gives_sequences) == expected


class Change(keras.Layer):
    """Its output reads the state that the step before has left."""

    state_size = 1

    def call(self, item, states):
        return item - states[0], [item]


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (lambda x: loop(Change(), return_sequences=True)(x), [3, -2, 3, -2]),
        (lambda x: loop(Change())(x), -2),
        (lambda x: loop(running_sum(), return_sequences=True)(x)[..., 0], [3, 4, 8, 10]),
        (lambda x: keras.layers.Reshape((1, 1))(loop(running_sum())(x)), 10),
    ],
)
def test_the_result_is_that_of_the_right_steps(layer, expected):
    inputs = keras.Input((None, 1), **WIDE)
    model = keras.Model(inputs, layer(inputs))
    room = [[0] * 4] if isinstance(expected, list) else []
    assert in_python(model)([3, 1, 4, 2]) == in_c(model)([3, 1, 4, 2], 4, *room) == expected


def test_what_has_no_answer_fails():
    model = keras.saving.load_model(ROOT / "saved_models/sequences_min.keras")
    for items in ([], [1.0, np.nan], [np.nan, 1.0]):
        assert in_python(model)(items) is in_c(model)(items, len(items)) is FAILED
    two_columns = keras.Sequential([keras.Input((None, 2)), *MODELS["argmin"]()[1]])
    assert in_python(two_columns)([1, 2], [1]) is FAILED


def test_whole_numbers_are_never_rounded():
    large = [2**53, 1]
    on_integers, on_floats = (
        keras.Sequential([keras.Input((None, 1), dtype=dtype), loop(kadane())])
        for dtype in ("int64", "float64")
    )
    assert in_python(on_floats)(large) == in_c(on_integers)(large, 2) == 2**53 + 1
    assert in_c(on_floats)(large, 2) is in_c(on_integers)([2**62] * 2, 2) is FAILED


def test_a_fraction_within_a_step_is_not_rounded():
    """In floats, 29 / 100 * 100 is below 29."""
    euros, total = sympy.symbols("euros total")
    steps = {euros: A / 100, total: total + sympy.floor(100 * euros) + sympy.floor(euros)}
    cell = ExactCell(Routine.of([A], [total], steps, {total: sympy.S.Zero}), **WIDE)
    model = keras.Sequential([keras.Input((None, 1), dtype="int64"), loop(cell)])
    assert in_python(model)([29, 157]) == in_c(model)([29, 157], 2) == 187


class SkipNegatives(keras.Layer):
    def call(self, x):
        return x + 0

    def compute_mask(self, x, mask=None):
        return x[..., 0] >= 0


def centred_sum(x):
    centred = x - keras.ops.expand_dims(loop(select(A > B))(x), 1)
    return loop(running_sum())(centred)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (lambda x: Bidirectional(loop(running_sum()))(x), "backwards"),
        (lambda x: loop(running_sum(), name="kept", stateful=True)(x), "'kept' is stateful"),
        (lambda x: loop(running_sum(), return_sequences=True)(Masking()(x)), "`Masking`"),
        (lambda x: loop(running_sum())(Masking(name="late")(x + 1)), "'late'"),
        (lambda x: loop(running_sum())(Masking(name="lost")(x) + 1), "'lost'"),
        (lambda x: loop(kadane())(loop(kadane(), return_sequences=True)(Masking()(x))), "its mask"),
        (lambda x: loop(running_sum(), name="sum")(x, mask=x[..., 0] > 0), "'sum' is given"),
        (lambda x: loop(running_sum(), name="sum")(x, None, x[..., 0] > 0), "'sum' is given"),
        (lambda x: keras.Sequential([loop(running_sum())])(x, mask=x[..., 0] > 0), "is given"),
        (lambda x: loop(running_sum(), name="sum")(SkipNegatives()(x)), "'sum' gets a mask"),
        (lambda x: loop(running_sum())(x[:, 1:]), "steps of a sequence"),
        (lambda x: loop(running_sum(), return_sequences=True)(x)[:, 0], "steps of a sequence"),
        (lambda x: x - loop(kadane(), go_backwards=True, return_sequences=True)(x), "backwards"),
        (lambda x: [x + 1, loop(kadane())(x)], "one output"),
        (centred_sum, "steps of a sequence"),
    ],
)
def test_what_one_loop_cannot_do_is_refused(layer, cause):
    inputs = keras.Input((None, 1), batch_size=2, **WIDE)
    with pytest.raises(ValueError, match=cause):
        to_source(keras.Model(inputs, layer(inputs)), "python")


def test_python_reads_a_pandas_column_in_its_order():
    model = keras.Sequential([keras.Input((None, 1), **WIDE), loop(kadane())])
    assert in_python(model)(pd.Series([5, -9, 5, -9], index=[1, 3, 0, 2])) == 5


def test_python_fails_where_a_float_sum_rounds_and_keeps_integers_exact():
    run = in_python(keras.Sequential([keras.Input((None, 1), **WIDE), loop(kadane())]))
    assert run([2.0**53, 1.0, 1.0]) is FAILED
    assert run([2**53, 1, 1]) == 2**53 + 2


def test_sql_has_no_loops():
    model = keras.Sequential([keras.Input((None, 1)), loop(running_sum(), name="total")])
    with pytest.raises(ValueError, match="'total' is a loop"):
        to_source(model, "sql")


def graph_model(messages, comparison, dtype):
    width = len(messages)
    inputs = [keras.Input((width,), dtype=dtype), keras.Input((width,), dtype=dtype)]
    inputs += [keras.Input((), dtype="int32") for _ in range(2)]
    message, comparator = Exact.of(messages, 2 * width), Exact.of([comparison], 2)
    return keras.Model(inputs, NSRPropagation(message, comparator=comparator, select=True)(inputs))


@pytest.mark.parametrize(
    ("messages", "comparison", "dtype"),
    [
        ([A + B], A > B, "int64"),
        ([sympy.Min(A, B)], A <= B, "float64"),
        ([A + C, D], B < A, "float64"),
    ],
    ids=["shortest", "widest", "predecessors"],
)
def test_a_graph_algorithm_gives_what_the_model_gives(messages, comparison, dtype):
    model, width = graph_model(messages, comparison, dtype), len(messages)
    python, c = in_python(model), in_c(model)

    @settings(max_examples=8)
    @given(st.integers(0, 10**6))
    def check(seed):
        rng = np.random.default_rng(seed)
        initial, features = (rng.integers(9, size=(n, width)).astype(dtype) for n in (6, 14))
        initial[:, 0] *= 9
        ends = rng.integers(6, size=(2, 14))
        expected = numpy(model([initial, features, *ends])).tolist()
        lists = [*initial.T.tolist(), *features.T.tolist(), *ends.tolist()]
        assert as_table(python(*lists), True) == expected
        assert as_table(c(*lists, 6, 14, *[[0] * 6] * 2 * width)[:width], True) == expected

    check()


def test_a_graph_that_never_settles_or_lacks_a_node_fails():
    run = in_python(graph_model([A + B], A > B, "float64"))
    assert run([0, np.inf, np.inf], [2, 3], [0, 1], [1, 2]) == [0, 2, 5]
    assert run([0, 0], [-1, -1], [0, 1], [1, 0]) is FAILED
    assert run([0, 0], [1], [-1], [1]) is FAILED


def test_an_aggregation_is_refused():
    inputs = [keras.Input((1,)), keras.Input((1,)), keras.Input((), dtype="int32")]
    layer = NSRAggregation(Exact.of([A > B], 2), select=True, name="least")
    with pytest.raises(ValueError, match="'least'"):
        to_source(keras.Model(inputs, layer(inputs)), "python")
