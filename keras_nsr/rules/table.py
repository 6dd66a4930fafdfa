"""Reads lists, arrays and data frames into columns, each in a dtype that loses nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_nsr._core import columns

MAX_COLUMNS = 256


@dataclass(frozen=True)
class Table:
    """Columns of int64, float32 or float64. Times are int64 nanoseconds, in UTC."""

    columns: list[np.ndarray]
    keys: list[str] | None  # if the columns came with names
    times: frozenset[int]

    def __len__(self) -> int:
        return len(self.columns[0])

    def take(self, rows: np.ndarray) -> "Table":
        return Table([column[rows] for column in self.columns], self.keys, self.times)


def column_names(x: Any) -> list[str] | None:
    """Those of a data frame or a dict."""
    if not (columns.is_frame(x) or isinstance(x, Mapping)):
        return None
    return [key for key, _ in columns.named_columns(x)]


def read_table(x: Any, wanted: list[str] | None = None, names: Any = None) -> Table:
    """`wanted` picks named columns. `names` are for errors about columns that have none."""
    keys = column_names(x)
    if keys is not None:
        if missing := [key for key in wanted or [] if key not in keys]:
            raise ValueError(f"`x` lacks the columns {missing}. It has: {keys}")
        _check_width(len(wanted or keys))
        if repeated := sorted({key for key in wanted or keys if keys.count(key) > 1}):
            raise ValueError(f"Column names must differ, but these repeat: {repeated}")
        by_key = dict(columns.named_columns(x))
        keys = wanted or keys
        raw = [by_key[key] for key in keys]
    else:
        raw = list(_as_matrix(x).T)
    shown = keys or (
        list(names) if names is not None and len(names) == len(raw) else range(len(raw))
    )
    read = [
        read_column(f"Column {name!r}", values) for name, values in zip(shown, raw, strict=True)
    ]
    if len(lengths := {len(column) for column, _ in read}) > 1:
        raise ValueError(f"The columns of `x` differ in length: {sorted(lengths)} rows.")
    times = frozenset(i for i, (_, is_time) in enumerate(read) if is_time)
    return Table([column for column, _ in read], keys, times)


def _as_matrix(x: Any) -> np.ndarray:
    if keras.ops.is_tensor(x):
        x = keras.ops.convert_to_numpy(x)
    # As objects, so that a float in one column does not round the integers in another.
    matrix = np.asarray(x) if hasattr(x, "dtype") else np.array(x, dtype=object)
    if np.ma.is_masked(x):
        matrix = np.ma.array(matrix, mask=x.mask)
    if matrix.ndim != 2:
        raise ValueError(
            "`x` must be a table with the same number of values in each row. Received: "
            f"{type(x).__name__} of shape {matrix.shape}. For one column, use shape (rows, 1)."
        )
    _check_width(matrix.shape[1])
    return matrix


def _check_width(count: int) -> None:
    if not 1 <= count <= MAX_COLUMNS:
        raise ValueError(f"`x` must have from 1 to {MAX_COLUMNS} columns. It has {count}.")


def read_column(what: str, values: Any) -> tuple[np.ndarray, bool]:
    """The values as numbers, and whether they are times."""
    column = columns.read_column(what, values)
    if column.dtype.kind in "Mm":
        return _nanoseconds(what, column), True
    if column.dtype.kind == "f":
        return column.astype("float64" if column.itemsize > 4 else "float32", copy=False), False
    if column.dtype == "uint64" and column.max(initial=0) >= 2**63:
        raise ValueError(f"{what} holds an integer that int64 cannot.")
    return column.astype("int64", copy=False), False


def _nanoseconds(what: str, column: np.ndarray) -> np.ndarray:
    seconds = column.astype(f"{column.dtype.kind}8[s]").astype("int64")
    if np.abs(seconds).max(initial=0) >= 2**63 // 10**9:
        raise ValueError(f"{what} holds a time beyond what nanoseconds can count (1678 to 2262).")
    return column.astype(f"{column.dtype.kind}8[ns]").astype("int64")
