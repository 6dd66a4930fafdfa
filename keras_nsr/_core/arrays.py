"""Turning what users pass as `x` and `y` into checked NumPy arrays."""

from typing import Any

import numpy as np
from keras import ops, tree

from keras_nsr._core import checks


def as_arrays(name: str, data: Any, model: Any = None, *, same_length: bool = True) -> Any:
    """An array, or a list or dict of arrays. A nested list of numbers is one array.

    A composite tensor, such as a `GraphTensor`, passes through. If `model` has one input, a list
    of arrays is a list of rows.
    """
    one_input = len(getattr(model, "inputs", None) or []) == 1
    if one_input and isinstance(data, list) and len(data) > 1:
        data = np.asarray(data) if len({np.shape(row) for row in data}) == 1 else data
    data = _convert(name, data)
    arrays = [leaf for leaf in tree.flatten(data) if isinstance(leaf, np.ndarray)]
    if same_length and len(lengths := {len(a) for a in arrays}) > 1:
        raise ValueError(f"The arrays in `{name}` differ in length: {sorted(lengths)} rows.")
    return data


def _convert(name: str, data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _convert(f"{name}[{key!r}]", part) for key, part in data.items()}
    if isinstance(data, list | tuple) and data and all(getattr(p, "ndim", 0) for p in data):
        return [_convert(f"{name}[{i}]", part) for i, part in enumerate(data)]
    if hasattr(data, "node_sets"):
        return data
    if hasattr(data, "columns"):
        _check_frame(name, data)
    try:
        array = ops.convert_to_numpy(data) if ops.is_tensor(data) else np.asarray(data)
        if array.dtype == object and array.ndim:
            array = np.array(array.tolist())  # a DataFrame of numbers and bools
    except ValueError as error:
        raise ValueError(f"`{name}` is not a rectangular array: {error}") from error
    if not array.ndim:
        raise TypeError(f"`{name}` must be an in-memory array. Received: {type(data).__name__}")
    if not len(array):
        raise ValueError(f"`{name}` has no rows.")
    checks.finite(f"`{name}`", array)
    return array


def _check_frame(name: str, frame: Any) -> None:
    """Names the column at fault, while the columns still have their names and dtypes."""
    kinds = {getattr(dtype, "kind", "O") for dtype in frame.dtypes}
    for label, column in frame.items():
        what = f"Column {label!r} of `{name}`"
        if (gaps := np.asarray(column.isna())).any():
            raise ValueError(f"{what} holds NaN in row {gaps.argmax()}. Drop or fill such rows.")
        checks.finite(what, values := np.asarray(column))
        if "f" in kinds and values.dtype.kind in "iu" and np.abs(values).max(initial=0) > 2**53:
            raise ValueError(
                f"{what} holds integers that would be rounded in one array with the float columns. "
                "Give them an input of their own, or use `learn_rule`."
            )
