"""Reads lists, arrays and DataFrames into columns, each in a dtype that loses nothing."""

import datetime
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import keras
import numpy as np

from keras_nsr._core import checks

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


def read_table(x: Any, wanted: list[str] | None = None, names: Any = None) -> Table:
    """`wanted` picks named columns. `names` are for errors about columns that have none."""
    keys: list[str] | None = None
    if hasattr(x, "columns") or isinstance(x, Mapping):
        labels = list(x.columns if hasattr(x, "columns") else x)
        keys = [str(label) for label in labels]
        if missing := [key for key in wanted or [] if key not in keys]:
            raise ValueError(f"`x` lacks the columns {missing}. It has: {keys}")
        if repeated := sorted(
            {key for key in wanted or keys[: MAX_COLUMNS + 1] if keys.count(key) > 1}
        ):
            raise ValueError(f"Column names must differ, but these repeat: {repeated}")
        by_key = dict(zip(keys, labels, strict=True))
        keys = wanted or keys
        _check_width(len(keys))
        raw = [x[by_key[key]] for key in keys]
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
    if hasattr(values, "isna") and (gaps := np.asarray(values.isna())).any():
        raise _missing(what, np.argwhere(gaps)[0][0])
    if np.ma.is_masked(values):
        raise _missing(what, np.argwhere(values.mask)[0][0])
    if getattr(getattr(values, "dtype", None), "tz", None) is not None:
        values = getattr(values, "dt", values).tz_convert(None)
    column = np.asarray(values) if hasattr(values, "shape") else np.array(values, dtype=object)
    if column.ndim != 1 and column.shape[1:] != (1,):
        raise ValueError(f"{what} must hold one value per row. Received shape {column.shape}.")
    column = column.reshape(len(column))
    if column.dtype.kind in "OSUT":
        column = _from_objects(what, column.tolist())
    if column.dtype.kind in "Mm":
        return _nanoseconds(what, column), True
    checks.finite(what, column)
    if column.dtype.kind == "f":
        return column.astype("float64" if column.itemsize > 4 else "float32", copy=False), False
    if column.dtype == "uint64" and column.max(initial=0) >= 2**63:
        raise _too_large(what)
    return column.astype("int64", copy=False), False


def _from_objects(what: str, values: list[Any]) -> np.ndarray:
    kinds = set(map(type, values))
    if all(issubclass(kind, numbers.Integral | np.bool_) for kind in kinds):
        try:
            return np.array(values, "int64")
        except OverflowError as error:
            raise _too_large(what) from error
    if kinds == {np.float32}:
        return np.array(values, "float32")
    if all(issubclass(kind, datetime.date | np.datetime64) for kind in kinds):
        return np.array([_as_datetime64(value) for value in values])
    if all(issubclass(kind, datetime.timedelta) for kind in kinds):
        return np.array(values, "timedelta64[us]")
    for row, value in enumerate(values):
        if value is None or type(value).__name__ in ("NAType", "NaTType"):
            raise _missing(what, row)
        if not isinstance(value, numbers.Real | Decimal | np.bool_):
            kind = "text" if isinstance(value, str | bytes) else f"a {type(value).__name__}"
            raise ValueError(
                f"{what} holds {kind}, not numbers: {value!r:.40} in row {row}. Convert or drop it."
            )
        if isinstance(value, int) and abs(value) > 2**53:
            raise ValueError(f"{what} mixes floats with {value}, which a float cannot hold.")
    return np.array(values, "float64")


def _as_datetime64(value: Any) -> np.datetime64:
    if hasattr(value, "to_datetime64"):  # pandas, which has nanoseconds
        return value.to_datetime64()
    if getattr(value, "tzinfo", None):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value)


def _nanoseconds(what: str, column: np.ndarray) -> np.ndarray:
    if (gaps := np.isnat(column)).any():
        raise _missing(what, int(gaps.argmax()))
    seconds = column.astype(f"{column.dtype.kind}8[s]").astype("int64")
    if np.abs(seconds).max(initial=0) >= 2**63 // 10**9:
        raise ValueError(f"{what} holds a time beyond what nanoseconds can count (1678 to 2262).")
    return column.astype(f"{column.dtype.kind}8[ns]").astype("int64")


def _missing(what: str, row: int) -> ValueError:
    return ValueError(
        f"{what} has a missing value (NaN) in row {row}. Drop or fill such rows first."
    )


def _too_large(what: str) -> ValueError:
    return ValueError(f"{what} holds an integer that int64 cannot.")
