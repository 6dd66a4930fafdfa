"""Keras's activations as formulas."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import sympy

from keras_nsr._core.symbols import as_number
from keras_nsr.routine.building import built, clipped, exp, maximum, reciprocal, tanh


def sigmoid(x: Any) -> Any:
    return reciprocal(1 + exp(-x))


ELEMENTWISE: dict[Any, Callable[[Any], Any]] = {
    keras.activations.sigmoid: sigmoid,
    keras.activations.tanh: tanh,
    keras.activations.relu: lambda x: maximum(x, 0),
    keras.activations.relu6: lambda x: clipped(x, 0, 6),
    keras.activations.leaky_relu: lambda x: maximum(x, 0.2 * x),
    keras.activations.hard_tanh: lambda x: clipped(x, -1, 1),
    keras.activations.exponential: exp,
    keras.activations.softplus: lambda x: sympy.log(1 + exp(x)),
    keras.activations.silu: lambda x: x * sigmoid(x),
}


def apply(activation: Any, values: Sequence[Any]) -> list[Any]:
    if activation is keras.activations.linear:
        return list(values)
    values = [as_number(value) for value in values]
    if activation is keras.activations.softmax:
        powers = list(map(exp, values))
        share = reciprocal(sympy.Add(*powers))
        return [built(sympy.Mul, [power, share]) for power in powers]
    if activation not in ELEMENTWISE:
        name = getattr(activation, "__name__", activation)
        raise NotImplementedError(f"the activation `{name}` has no formula")
    return [ELEMENTWISE[activation](value) for value in values]
