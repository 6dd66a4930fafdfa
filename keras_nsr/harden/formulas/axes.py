"""Formulas for what works along an axis: rearranging, reducing and pooling.

None may work along an axis that rows leave out, as one row or one step does not tell the result.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import keras
import numpy as np
import sympy
from keras import layers, ops, tree

from keras_nsr._core.numerics import Shape, Tensor
from keras_nsr._core.symbols import as_number, as_truth, first_extreme, maximum, minimum
from keras_nsr._keras import REARRANGING_OPERATIONS
from keras_nsr.harden.protocol import register_layer
from keras_nsr.routine.rows import activated, is_row, likeliest, numbers, on_last_axis

Reduction: TypeAlias = Callable[[np.ndarray], sympy.Basic]

_MIXED = "its input mixes the steps of a sequence"
_ACROSS = "it works across the rows of a batch or the steps of a sequence"
# What stands in for a free batch size and a free length. Slices of the time axis are shorter.
_TRIAL_ROWS = 3
_TRIAL_STEPS = 101


class Probabilities(np.ndarray):
    """The row that a softmax gives. Its `logits` are in the same order, and far shorter."""

    logits: np.ndarray | None = None  # what is computed from the row does not inherit them

    @classmethod
    def of(cls, logits: np.ndarray) -> "Probabilities":
        softmax = partial(activated, keras.activations.softmax)
        row = on_last_axis(softmax, logits).view(cls)
        row.logits = logits
        return row

    def copy(self, order: Any = "C") -> "Probabilities":
        row = super().copy(order)
        row.logits = self.logits
        return row


def hidden_axes(row: np.ndarray, spec: keras.KerasTensor) -> Shape:
    """The sizes of the leading axes that the row leaves out: the batch, and perhaps the time."""
    count = len(spec.shape) - row.ndim
    sizes = zip(spec.shape[count:], row.shape, strict=False)
    if count < 1 or any(declared not in (None, found) for declared, found in sizes):
        raise NotImplementedError(_MIXED)
    return tuple(spec.shape[:count])


def check_last_axis(row: np.ndarray, spec: keras.KerasTensor) -> None:
    """Refuses a row with only a part of the last axis, as after a `Flatten` of steps."""
    width = spec.shape[-1] if spec.ndim > 1 else None
    if width is not None and row.shape[-1:] != (width,):
        raise NotImplementedError(_MIXED)


def _rearranged(
    layer: keras.Operation, inputs: Any, *args: Any, specs: list[keras.KerasTensor], **kwargs: Any
) -> np.ndarray | tuple[np.ndarray, ...]:
    """Runs the layer on the entries' positions in a trial batch, to see where each one goes."""
    rows = tree.flatten(inputs)
    if len(rows) != len(specs) or not all(map(is_row, rows)):
        raise NotImplementedError("only its inputs may vary, and they all must")
    hidden, *others = (_trial_sizes(row, spec) for row, spec in zip(rows, specs, strict=True))
    if any(other != hidden for other in others):
        raise NotImplementedError(_ACROSS)
    entries = np.concatenate([row.ravel() for row in rows])
    # Each row or step of the trial batch numbers its entries from an offset of its own.
    offsets = len(entries) * np.arange(math.prod(hidden))[:, None]

    positions, start = [], 0
    for row in rows:
        table = offsets + np.arange(start, start + row.size)
        positions.append(ops.convert_to_tensor(table.reshape(*hidden, *row.shape), "int32"))
        start += row.size

    def row_of(moved: Tensor) -> np.ndarray:
        moved = ops.convert_to_numpy(moved).astype(int)
        if moved.shape[:1] != hidden[:1] or moved.size % len(offsets):
            raise NotImplementedError(_ACROSS)
        sources = moved.reshape(len(offsets), -1) - offsets
        if (sources != sources[0]).any():
            raise NotImplementedError(_ACROSS)
        keeps_steps = moved.shape[: len(hidden)] == hidden
        return entries[sources[0]].reshape(moved.shape[len(hidden) :] if keeps_steps else -1)

    moved = layer(tree.pack_sequence_as(inputs, positions), *args, **kwargs)
    return tuple(map(row_of, moved)) if tree.is_nested(moved) else row_of(moved)


def _trial_sizes(row: np.ndarray, spec: keras.KerasTensor) -> tuple[int, ...]:
    batch, *steps = hidden_axes(row, spec)
    return (batch or _TRIAL_ROWS, *(length or _TRIAL_STEPS for length in steps))


def _row_axes(
    axis: int | Sequence[int] | None, row: np.ndarray, spec: keras.KerasTensor
) -> list[int]:
    """The tensor's axes as axes of its row."""
    rank = len(spec.shape)
    hidden = len(hidden_axes(row, spec))
    axes = [int(a) % rank - hidden for a in np.ravel(range(rank) if axis is None else axis)]
    if min(axes, default=0) < 0:
        raise NotImplementedError(_ACROSS)
    return axes


def _reduce(function: Reduction, row: np.ndarray, axes: list[int], keepdims: bool) -> np.ndarray:
    kept = [axis for axis in range(row.ndim) if axis not in axes]
    kept_shape = [row.shape[axis] for axis in kept]
    groups = row.transpose(*kept, *axes).reshape(math.prod(kept_shape), -1)
    result = np.array([function(group) for group in groups], object).reshape(kept_shape)
    return np.expand_dims(result, tuple(axes)) if keepdims else result


def _reduction(
    function: Reduction, operation: keras.Operation, x: np.ndarray, specs: list[keras.KerasTensor]
) -> np.ndarray:
    if getattr(operation, "initial", None) is not None:
        raise NotImplementedError("it has an `initial` value")
    axes = _row_axes(operation.axis, x, specs[0])
    return _reduce(function, x, axes, getattr(operation, "keepdims", False))


def _pooling(
    function: Reduction, layer: keras.Layer, x: np.ndarray, specs: list[keras.KerasTensor]
) -> np.ndarray:
    rank = len(specs[0].shape)
    pooled = range(1, rank - 1) if layer.data_format == "channels_last" else range(2, rank)
    return _reduce(function, x, _row_axes(pooled, x, specs[0]), layer.keepdims)


def _mean(values: np.ndarray) -> sympy.Expr:
    return sympy.Add(*numbers(values)) / len(values)


def _index_of_least(values: np.ndarray) -> sympy.Expr:
    return first_extreme(sympy.Le, minimum, list(numbers(values)))


def _index_of_extreme(
    function: Reduction, operation: keras.Operation, x: np.ndarray, specs: list[keras.KerasTensor]
) -> np.ndarray:
    logits = getattr(x, "logits", None)
    if logits is not None and _row_axes(operation.axis, x, specs[0]) == [x.ndim - 1]:
        x = logits
    return _reduction(function, operation, x, specs)


def _softmax(layer: keras.Operation, x: np.ndarray, specs: list[keras.KerasTensor]) -> np.ndarray:
    if _row_axes(layer.axis, x, specs[0]) != [x.ndim - 1]:
        raise NotImplementedError("it works along another axis than the last")
    return Probabilities.of(x)


def _cumsum(
    operation: keras.Operation, x: np.ndarray, specs: list[keras.KerasTensor]
) -> np.ndarray:
    (axis,) = _row_axes(operation.axis, x, specs[0])
    return np.cumsum(numbers(x), axis)


def _matmul(
    operation: keras.Operation, x: Any, matrix: Any, specs: list[keras.KerasTensor]
) -> np.ndarray:
    if is_row(matrix) or numbers(matrix).ndim > 2:
        raise NotImplementedError("its second operand must be a constant matrix")
    _row_axes(-1, x, specs[0])
    return np.array(numbers(x) @ numbers(matrix), object)


_REDUCTIONS: dict[str, Reduction] = {  # by the names of their operations' classes
    "All": lambda values: sympy.And(*map(as_truth, values)),
    "Amax": lambda values: maximum(*numbers(values)),
    "Amin": lambda values: minimum(*numbers(values)),
    "Any": lambda values: sympy.Or(*map(as_truth, values)),
    "CountNonzero": lambda values: sympy.Add(*(as_number(as_truth(value)) for value in values)),
    "Max": lambda values: maximum(*numbers(values)),
    "Mean": _mean,
    "Min": lambda values: minimum(*numbers(values)),
    "Prod": lambda values: sympy.Mul(*numbers(values)),
    "Sum": lambda values: sympy.Add(*numbers(values)),
}

for name, reduction in _REDUCTIONS.items():
    register_layer(name, formula=partial(_reduction, reduction))
for name, index_of in (("Argmax", likeliest), ("Argmin", _index_of_least)):
    register_layer(name, formula=partial(_index_of_extreme, index_of))
for cls in (layers.GlobalMaxPooling1D, layers.GlobalMaxPooling2D, layers.GlobalMaxPooling3D):
    register_layer(cls, formula=partial(_pooling, _REDUCTIONS["Max"]))
for cls in (layers.GlobalAvgPool1D, layers.GlobalAvgPool2D, layers.GlobalAvgPool3D):
    register_layer(cls, formula=partial(_pooling, _mean))
for cls in (layers.Concatenate, layers.Flatten, layers.Reshape, layers.Permute):
    register_layer(cls, formula=_rearranged)
for name in REARRANGING_OPERATIONS:
    register_layer(name, formula=_rearranged)
register_layer("Cumsum", formula=_cumsum)
register_layer("Matmul", formula=_matmul)
register_layer("Softmax", formula=_softmax)
register_layer(layers.Softmax, formula=_softmax)
