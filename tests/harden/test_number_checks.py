"""Keras's own arithmetic on integers gives Python's answer in a hardened model, or an error."""

import keras
import numpy as np
import pytest
import sympy
from helpers import integers, needs_keras_3_16, numpy
from hypothesis import given
from hypothesis import strategies as st
from keras import layers, ops

from keras_nsr import Exact, RedundantNSR, explain, harden

pytestmark = pytest.mark.filterwarnings("ignore::keras_nsr.HardeningWarning")
A, B = sympy.symbols("x:2")


class Product(keras.Layer):
    def call(self, x):
        return x[:, :1] * x[:, 1:]


def halves(x):
    return [x[:, :1], x[:, 1:]]


OPERATIONS = {
    "product": (lambda x: x[:, :1] * x[:, 1:], lambda a, b: a * b),
    "difference": (lambda x: x[:, :1] - x[:, 1:], lambda a, b: a - b),
    "sum": (lambda x: ops.sum(x, axis=1, keepdims=True), lambda a, b: a + b),
    "square": (lambda x: ops.square(x[:, :1]), lambda a, b: a * a),
    "negative": (lambda x: -x[:, :1], lambda a, b: -a),
    "Add": (lambda x: layers.Add()(halves(x)), lambda a, b: a + b),
    "Multiply": (lambda x: layers.Multiply()(halves(x)), lambda a, b: a * b),
    "Lambda": (layers.Lambda(lambda x: (3 * x[:, :1]) % 7), lambda a, b: 3 * a % 7),
    "Activation": (lambda x: layers.Activation(ops.square)(x[:, :1]), lambda a, b: a * a),
    "Average": (lambda x: layers.Average()(halves(x)), lambda a, b: (float(a) + float(b)) / 2),
    "each step": (
        lambda x: layers.TimeDistributed(layers.Lambda(lambda t: t * t))(x[:, :1, None]),
        lambda a, b: a * a,
    ),
    "own layer": (Product(), lambda a, b: a * b),
    "to int32": (lambda x: ops.cast(x[:, :1], "int32"), lambda a, b: a),
    "to float32": (lambda x: ops.cast(x[:, :1], "float32"), lambda a, b: a),
    "quotient": (lambda x: x[:, :1] / 2, lambda a, b: a / 2),
    "beside a fraction": (lambda x: x[:, :1] > 16777216.0, lambda a, b: a > 16777216),
}


def hardened(operation, dtype="int64"):
    inputs = keras.Input((2,), dtype=dtype)
    return harden(keras.Model(inputs, operation(inputs)), integers(20, 2, 0, 5, dtype=dtype))


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_answer_is_right_or_refused(name):
    needs_keras_3_16("Keras cuts results to 32 bits")
    operation, truth = OPERATIONS[name]
    exact = hardened(operation)
    edges = st.sampled_from([-(2**63), 2**63 - 1, 2**62, 2**32, 2**53 + 1, 2**24 + 1, 3037000500])
    numbers = st.one_of(edges, st.integers(-(2**63), 2**63 - 1), st.integers(-9, 9))

    @given(numbers, numbers)
    def check(a, b):
        try:
            answer = numpy(exact(np.array([[a, b]]))).item()
        except ValueError as error:
            assert "overflows" in str(error) or "rounded" in str(error)
            assert max(abs(a), abs(b)) >= 2**24
        else:
            assert answer == truth(a, b)

    check()


def test_narrow_integers_do_not_wrap_either():
    exact = hardened(lambda x: x[:, :1] * x[:, 1:], "uint8")
    assert numpy(exact(np.array([[15, 17]], "uint8"))).item() == 255
    with pytest.raises(ValueError, match="row 0 overflows uint8"):
        exact(np.array([[16, 16]], "uint8"))


def test_the_check_is_saved_and_does_not_print(tmp_path):
    greater = Exact.of([A > B], 2)
    exact = hardened(lambda x: greater(ops.stack([x[:, 0] * x[:, 0], x[:, 1]], 1)))
    exact.save(tmp_path / "exact.keras")
    loaded = keras.saving.load_model(tmp_path / "exact.keras")
    assert explain(loaded) == (A**2 > B)
    with pytest.raises(ValueError, match="overflows int64"):
        loaded.predict(np.array([[4 * 10**9, 1]]), verbose=0)


def test_a_layer_inside_a_lambda_is_widened_or_refused():
    inner, inputs = layers.Subtract(), keras.Input((2,))
    gap = layers.Lambda(lambda x: inner(halves(x)))(inputs)
    model = keras.Model(inputs, Exact.of([A > 0], 1)(gap))
    assert numpy(harden(model, integers(20, 2))(np.array([[10**9 + 1, 10**9]]))).item() == 1

    soft = RedundantNSR(name="order")
    soft.build((None, 2))
    model = keras.Model(inputs, layers.Lambda(lambda x: soft(x))(inputs))
    with pytest.raises(ValueError, match="Cannot harden 'order'"):
        harden(model, integers(20, 2))


def test_a_left_shift_does_not_wrap():
    inputs = keras.Input((1,), dtype="int64")
    exact = harden(keras.Model(inputs, keras.ops.left_shift(inputs, 4)), np.array([[1], [2]]))
    assert numpy(exact(np.array([[2**58 + 1]]))).item() == 2**62 + 16
    with pytest.raises(ValueError, match="overflows int64"):
        exact(np.array([[2**59]]))
