"""Turns what users pass as `x` and `y` into checked NumPy arrays."""

from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_nsr._core import checks, columns


def as_arrays(
    name: str, data: Any, model: keras.Model | None = None, *, same_length: bool = True
) -> Any:
    """An array, or a list or dict of arrays. A nested list of numbers is one array.

    A `GraphTensor` passes through. If `model` has one input, a list of arrays is a list of rows.
    """
    one_input = len(getattr(model, "inputs", None) or []) == 1
    is_rows = isinstance(data, list) and len(data) > 1 and len(set(map(np.shape, data))) == 1
    data = _one_array(name, data) if one_input and is_rows else _nest_of_arrays(name, data)
    lengths = {len(leaf) for leaf in tree.flatten(data) if isinstance(leaf, np.ndarray)}
    if same_length and len(lengths) > 1:
        raise ValueError(f"The arrays in `{name}` differ in length: {sorted(lengths)} rows.")
    return data


def spread_over(shape: tuple[int, ...], leading: np.ndarray) -> np.ndarray:
    """Repeats an array for the leading axes, such as a mask or a weight, along the others."""
    aligned = (*leading.shape, *[1] * len(shape))[: len(shape)]
    return np.broadcast_to(leading.reshape(aligned), shape)


def _nest_of_arrays(name: str, data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _nest_of_arrays(f"{name}[{key!r}]", part) for key, part in data.items()}
    if isinstance(data, list | tuple) and data and all(map(_is_array, data)):
        return [_nest_of_arrays(f"{name}[{i}]", part) for i, part in enumerate(data)]
    if hasattr(data, "node_sets"):
        return data
    return _one_array(name, data)


def _is_array(data: Any) -> bool:
    return len(getattr(data, "shape", ())) > 0


def _one_array(name: str, data: Any) -> np.ndarray:
    array = _from_frame(name, data) if columns.is_frame(data) else from_values(f"`{name}`", data)
    if not len(array):
        raise ValueError(f"`{name}` has no rows.")
    checks.finite(f"`{name}`", array)
    return array


def _from_frame(name: str, frame: Any) -> np.ndarray:
    """Column by column, so that an error can name the one at fault."""
    labels, arrays = [], []
    for key, values in columns.named_columns(frame):
        labels.append(f"Column {key!r} of `{name}`")
        arrays.append(columns.read_column(labels[-1], values))
        checks.finite(labels[-1], arrays[-1])  # refuses times
    if not arrays or not len(arrays[0]):
        raise ValueError(f"`{name}` has no rows.")
    return columns.side_by_side(labels, arrays)


def from_values(what: str, data: Any) -> np.ndarray:
    """An array, a tensor or nested lists as an array, with no value rounded."""
    if np.ma.is_masked(data):
        raise ValueError(f"{what} has masked values. Drop or fill them first.")
    try:
        array = ops.convert_to_numpy(data) if ops.is_tensor(data) else np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{what} is not a rectangular array: {error}") from error
    if not array.ndim:
        raise TypeError(f"{what} must be an in-memory array. Received: {type(data).__name__}")
    if isinstance(data, list | tuple) and array.dtype == "float64" and (abs(array) >= 2**53).any():
        array = np.array(data, dtype=object)  # NumPy may have rounded integers beside floats
    if array.dtype in (object, np.longdouble) and array.size:
        return columns.from_objects(what, array)
    return array
