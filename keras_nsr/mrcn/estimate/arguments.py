"""The lists that `Estimate.run` is given, checked before a machine starts on them."""

import numbers
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np


def as_symbols(lists: Sequence[Sequence[int]], columns: int, symbols: int) -> np.ndarray:
    """int32 `(columns, n)`. The values are checked first, as the cast would wrap or cut them."""
    arrays = _flat_arrays(lists, columns, dtype=None)
    for items, array in zip(lists, arrays, strict=True):
        holds_integers = array.dtype.kind in "iub" and not np.ma.is_masked(items)
        if not holds_integers or array.min() < 0 or array.max() >= symbols:
            raise ValueError(f"The lists must hold integers from 0 to {symbols - 1}.")
    return np.array(arrays, "int32")


def as_numbers(lists: Sequence[Sequence[Any]], columns: int) -> list[list[Any]]:
    """Python's own numbers, which compare exactly whatever their types."""
    if any(map(np.ma.is_masked, lists)):
        raise ValueError("A list holds a masked value. Drop or fill it first.")
    arrays = _flat_arrays(lists, columns, dtype=object)
    return [[_as_number(item, place) for place, item in enumerate(array)] for array in arrays]


def _as_number(item: Any, place: int) -> Any:
    if isinstance(item, np.number | np.bool_):
        item = item.item()
    if not isinstance(item, numbers.Real | Decimal):
        raise ValueError(f"A list holds {item!r:.40} at index {place}, which is no real number.")
    if item != item:
        raise ValueError(f"A list holds NaN at index {place}, which has no place in an order.")
    return item


def _flat_arrays(lists: Sequence[Any], columns: int, dtype: type | None) -> list[np.ndarray]:
    if len(lists) != columns:
        raise ValueError(f"`run` takes {columns} list(s). Received {len(lists)}.")
    arrays = [np.asarray(items, dtype) for items in lists]
    shapes = [array.shape for array in arrays]
    if len(set(shapes)) > 1 or arrays[0].ndim != 1 or arrays[0].size == 0:
        raise ValueError(f"`run` needs flat lists of one non-zero length. Received: {shapes}")
    return arrays
