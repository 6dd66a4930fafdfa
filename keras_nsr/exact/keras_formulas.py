"""Formulas for Keras's own layers and for the functions of `keras.ops`."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import keras
import numpy as np
import sympy
from keras import layers, ops, tree

from keras_nsr._core.keras_private import ARITHMETIC_OPERATIONS, REARRANGING_OPERATIONS
from keras_nsr._core.numerics import Tensor
from keras_nsr.exact.protocol import register_layer
from keras_nsr.symbolic import activations
from keras_nsr.symbolic.rows import numbers, on_last_axis

_FUNCTIONS: dict[str, Callable[..., sympy.Expr]] = {  # by their names in `keras.ops`
    "absolute": sympy.Abs,
    "add": operator.add,
    "divide": operator.truediv,
    "maximum": sympy.Max,
    "minimum": sympy.Min,
    "multiply": operator.mul,
    "negative": operator.neg,
    "subtract": operator.sub,
}


def _unchanged(layer: keras.Layer, inputs: np.ndarray) -> np.ndarray:
    return inputs


def _activation(layer: layers.Activation | layers.Dense, inputs: np.ndarray) -> np.ndarray:
    return on_last_axis(partial(activations.apply, layer.activation), inputs)


def _dense(layer: layers.Dense, inputs: np.ndarray) -> np.ndarray:
    bias = numbers(layer.bias) if layer.use_bias else 0
    return _activation(layer, numbers(inputs) @ numbers(layer.kernel) + bias)


def _normalization(layer: layers.Normalization, inputs: np.ndarray) -> np.ndarray:
    variance = ops.convert_to_numpy(layer.variance)
    deviation = numbers(np.maximum(np.sqrt(variance), keras.config.epsilon()))[0]
    mean = numbers(layer.mean)[0]
    if layer.invert:
        return numbers(inputs) * deviation + mean
    return (numbers(inputs) - mean) / deviation


def _rescaling(layer: layers.Rescaling, inputs: np.ndarray) -> np.ndarray:
    return numbers(inputs) * numbers(layer.scale) + numbers(layer.offset)


def _rearranged(layer: keras.Operation, inputs: Any, *args: Any, **kwargs: Any) -> np.ndarray:
    """Runs the layer on the entries' positions, to see where each one goes."""
    entries: list[sympy.Basic] = []

    def positions_of(row: np.ndarray) -> Tensor:
        positions = np.arange(len(entries), len(entries) + row.size, dtype="int32")
        entries.extend(row.ravel())
        return ops.convert_to_tensor(positions.reshape(1, *row.shape))

    moved = layer(tree.map_structure(positions_of, inputs), *args, **kwargs)
    return np.array(entries, object)[ops.convert_to_numpy(moved)[0].astype(int)]


def _elementwise(
    function: Callable[..., sympy.Expr], operation: keras.Operation, *operands: np.ndarray
) -> np.ndarray:
    return np.frompyfunc(function, len(operands), 1)(*map(numbers, operands))


def _merged(
    function: Callable[..., sympy.Expr], layer: keras.Layer, inputs: list[np.ndarray]
) -> np.ndarray:
    return reduce(partial(_elementwise, function, layer), inputs)


register_layer(layers.Activation, formula=_activation)
register_layer(layers.Dense, formula=_dense)
register_layer(layers.Normalization, formula=_normalization)
register_layer(layers.Rescaling, formula=_rescaling)
for cls in (layers.Identity, layers.Dropout, layers.Masking):
    register_layer(cls, formula=_unchanged)
for cls in (layers.Concatenate, layers.Flatten, layers.Reshape, layers.Permute):
    register_layer(cls, formula=_rearranged)
for cls in (layers.Add, layers.Subtract, layers.Multiply, layers.Minimum, layers.Maximum):
    register_layer(cls, formula=partial(_merged, _FUNCTIONS[cls.__name__.lower()]))
for operation_name in REARRANGING_OPERATIONS:
    register_layer(operation_name, formula=_rearranged)
for operation_name, function_name in ARITHMETIC_OPERATIONS.items():
    register_layer(operation_name, formula=partial(_elementwise, _FUNCTIONS[function_name]))
