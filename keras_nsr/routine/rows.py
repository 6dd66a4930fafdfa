"""Object arrays of sympy expressions, each standing for a tensor's row, and their activations."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr._core.symbols import (
    IsClass,
    as_number,
    built,
    clipped,
    exp,
    first_extreme,
    maximum,
    number,
    reciprocal,
    tanh,
)


def numbers(values: Tensor | np.ndarray | float) -> np.ndarray:
    """Weights or formulas as an object array of sympy numbers. Conditions count as 1 or 0."""
    if is_row(values):
        return np.vectorize(as_number, otypes=[object])(values)
    array = as_written(values)
    return np.array([number(value) for value in array.ravel()], object).reshape(array.shape)


def as_written(values: Tensor | np.ndarray | float) -> np.ndarray:
    """The values as an array. Floats become float64 through text, so that 0.37 stays 0.37."""
    is_tensor = ops.is_tensor(values) or isinstance(values, keras.Variable)
    array = np.asarray(ops.convert_to_numpy(values) if is_tensor else values)
    if array.dtype.kind in "iub":
        return array
    return np.array([float(str(value)) for value in array.ravel()]).reshape(array.shape)


def is_row(value: object) -> bool:
    """Whether it holds formulas, unlike a constant or an option."""
    return isinstance(value, np.ndarray) and value.dtype == object


def times_matrix(rows: np.ndarray, matrix: Tensor | np.ndarray) -> np.ndarray:
    """`rows @ matrix`. NumPy would add one term at a time, and sympy sort them after each."""
    columns = numbers(matrix).T
    return on_last_axis(lambda row: [sympy.Add(*row * column) for column in columns], numbers(rows))


def on_last_axis(
    function: Callable[[np.ndarray], Sequence[sympy.Basic]], inputs: np.ndarray
) -> np.ndarray:
    rows = [function(row) for row in inputs.reshape(-1, inputs.shape[-1])]
    return np.array(rows, object).reshape(*inputs.shape[:-1], -1)


def one_hot_row(index: sympy.Basic, count: int) -> list[sympy.Basic]:
    return [IsClass(as_number(index), place, evaluate=False) for place in range(count)]


def class_of(row: Sequence[sympy.Basic]) -> sympy.Basic | None:
    """The index from which `one_hot_row` made the row, if it did."""
    index = row[0].args[0] if isinstance(row[0], IsClass) else None
    return index if index is not None and list(row) == one_hot_row(index, len(row)) else None


def likeliest(row: np.ndarray) -> sympy.Basic:
    """The index of the row's largest entry."""
    index = class_of(list(row))
    return first_extreme(sympy.Ge, maximum, list(numbers(row))) if index is None else index


def sigmoid(x: Any) -> Any:
    return reciprocal(1 + exp(-x))


ACTIVATIONS: dict[Any, Callable[[Any], Any]] = {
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


def activated(activation: Any, values: Sequence[Any]) -> list[Any]:
    if activation is keras.activations.linear:
        return list(values)
    values = [as_number(value) for value in values]
    if activation is keras.activations.softmax:
        powers = list(map(exp, values))
        share = reciprocal(sympy.Add(*powers))
        return [built(sympy.Mul, [power, share]) for power in powers]
    if activation not in ACTIVATIONS:
        name = getattr(activation, "__name__", activation)
        raise NotImplementedError(f"the activation `{name}` has no formula")
    return [ACTIVATIONS[activation](value) for value in values]
