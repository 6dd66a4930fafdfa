"""Formulas for Keras's own layers and for the functions of `keras.ops`."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import sympy
from keras import layers, ops, tree

from keras_nsr.exact.protocol import register_layer
from keras_nsr.symbolic import activations
from keras_nsr.symbolic.rows import numbers, on_last_axis


def _activate(layer: Any, inputs: np.ndarray) -> np.ndarray:
    return on_last_axis(lambda row: activations.apply(layer.activation, row), inputs)


def _dense(layer: Any, inputs: np.ndarray) -> np.ndarray:
    bias = numbers(layer.bias) if layer.use_bias else 0
    return _activate(layer, numbers(inputs) @ numbers(layer.kernel) + bias)


def _normalization(layer: Any, inputs: np.ndarray) -> np.ndarray:
    mean = numbers(layer.mean)[0]
    deviation = numbers(np.maximum(np.sqrt(ops.convert_to_numpy(layer.variance)), 1e-7))[0]
    return (
        numbers(inputs) * deviation + mean if layer.invert else (numbers(inputs) - mean) / deviation
    )


def _rearranged(layer: Any, inputs: Any, *args: Any, **kwargs: Any) -> np.ndarray:
    """Runs the layer on the entries' positions, to see where each one goes."""
    entries: list[Any] = []

    def positions(array: np.ndarray) -> Any:
        entries.extend(array.ravel())
        found = np.arange(len(entries) - array.size, len(entries), dtype="int32")
        return ops.convert_to_tensor(found.reshape(1, *array.shape))

    moved = ops.convert_to_numpy(layer(tree.map_structure(positions, inputs), *args, **kwargs))
    return np.array(entries, object)[moved[0].astype(int)]


def _elementwise(function: Callable[..., Any], arity: int) -> Callable[..., Any]:
    return lambda _, *inputs: np.frompyfunc(function, arity, 1)(*map(numbers, inputs))


def _merge(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, inputs: reduce(np.frompyfunc(function, 2, 1), map(numbers, inputs))


register_layer(layers.Dense, formula=_dense)
register_layer(layers.Activation, formula=_activate)
register_layer(layers.Normalization, formula=_normalization)
register_layer(
    layers.Rescaling,
    formula=lambda layer, x: numbers(x) * numbers(layer.scale) + numbers(layer.offset),
)
for cls in (layers.Identity, layers.Dropout, layers.Masking):
    register_layer(cls, formula=lambda _, inputs: inputs)
for cls in (layers.Concatenate, layers.Flatten, layers.Reshape, layers.Permute):
    register_layer(cls, formula=_rearranged)
for name in ("GetItem", "Concatenate", "Stack", "Reshape", "ExpandDims", "Squeeze", "Take"):
    register_layer(name, formula=_rearranged)
for name, function in {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Minimum": sympy.Min,
    "Maximum": sympy.Max,
}.items():
    register_layer(getattr(layers, name), formula=_merge(function))
    register_layer(name, formula=_elementwise(function, 2))
for name in ("Divide", "TrueDivide"):
    register_layer(name, formula=_elementwise(operator.truediv, 2))
register_layer("Negative", formula=_elementwise(operator.neg, 1))
register_layer("Absolute", formula=_elementwise(sympy.Abs, 1))
