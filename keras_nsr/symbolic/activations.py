"""Keras's activations as formulas."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import sympy

from keras_nsr._core.symbols import as_number


def sigmoid(x: Any) -> Any:
    return 1 / (1 + sympy.exp(-x))


_ELEMENTWISE: dict[Any, Callable[[Any], Any]] = {
    keras.activations.sigmoid: sigmoid,
    keras.activations.tanh: sympy.tanh,
    keras.activations.relu: lambda x: sympy.Max(x, 0),
    keras.activations.exponential: sympy.exp,
    keras.activations.softplus: lambda x: sympy.log(1 + sympy.exp(x)),
    keras.activations.silu: lambda x: x * sigmoid(x),
}


def apply(activation: Any, values: Sequence[Any]) -> list[Any]:
    if activation is keras.activations.linear:
        return list(values)
    values = [as_number(value) for value in values]
    if activation is keras.activations.softmax:
        return [sympy.exp(value) / sum(map(sympy.exp, values)) for value in values]
    if activation not in _ELEMENTWISE:
        name = getattr(activation, "__name__", activation)
        raise NotImplementedError(f"the activation `{name}` has no formula")
    return [_ELEMENTWISE[activation](value) for value in values]
