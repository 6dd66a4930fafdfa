"""Reads columns from data frames, series, tensors and lists, and never rounds a value."""

import datetime
import numbers
import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from keras import ops

from keras_nsr._core import checks

_QUARTER_HOUR = 900  # seconds


def is_frame(data: object) -> bool:
    """Whether it is a data frame in memory: of pandas, polars, Arrow or the like."""
    return nw.dependencies.is_into_dataframe(data)


def named_columns(table: Any) -> list[tuple[str, Any]]:
    """Each column of a data frame or a dict, unread, with its name as text."""
    # pandas allows a name to repeat, which narwhals refuses even in columns that nobody needs.
    if isinstance(table, Mapping) or nw.dependencies.is_pandas_like_dataframe(table):
        return [(str(name), column) for name, column in table.items()]
    frame = nw.from_native(table, eager_only=True)
    return [(column.name, column.to_native()) for column in frame.iter_columns()]


def as_vector(what: str, values: Any) -> np.ndarray:
    """One value per row, as it came: a list gives Python objects. `what` is for errors."""
    vector, are_null = _without_nulls(what, values)
    _refuse_gaps(what, are_null)
    return vector


def without_gaps(what: str, values: Any) -> tuple[np.ndarray, np.ndarray]:
    """As `as_vector`, less the nulls, NaNs and NaTs; and for each row, whether it held one."""
    vector, gaps = _without_nulls(what, values)
    if vector.dtype.kind == "O":
        are_missing = np.fromiter(map(_is_missing, vector), bool, len(vector))
    else:
        are_missing = vector != vector
    gaps[~gaps] = are_missing
    return vector[~are_missing] if are_missing.any() else vector, gaps


def _without_nulls(what: str, values: Any) -> tuple[np.ndarray, np.ndarray]:
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):  # with nulls, NumPy would get integers as floats
        vector, are_null = series.drop_nulls().to_numpy(), np.array(series.is_null(), bool)
        return _on_one_axis(what, vector), are_null
    if is_frame(values) and len(columns := named_columns(values)) == 1:
        return _without_nulls(what, columns[0][1])
    if ops.is_tensor(values):
        vector = ops.convert_to_numpy(values)
    elif hasattr(values, "__array__"):
        vector = np.asarray(values)
    else:
        is_collection = isinstance(values, Iterable) and not isinstance(values, str | Mapping | set)
        vector = np.array(list(values) if is_collection else values, dtype=object)
    vector = _on_one_axis(what, vector)
    if np.ma.is_masked(values):
        return vector[~values.mask.ravel()], values.mask.ravel().copy()
    return vector, np.zeros(len(vector), bool)


def _on_one_axis(what: str, vector: np.ndarray) -> np.ndarray:
    if vector.ndim != 1 and vector.shape[1:] != (1,):
        raise ValueError(
            f"{what} must hold one value per row, on one axis. Received shape {vector.shape}."
        )
    return vector.reshape(len(vector))


def _is_missing(value: Any) -> bool:
    return _is_null(value) or (isinstance(value, numbers.Number | np.datetime64) and value != value)


def _is_null(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def read_column(what: str, values: Any) -> np.ndarray:
    """Finite numbers, bools or times, in a NumPy dtype that holds each as it was."""
    column = as_vector(what, values)
    if column.dtype.kind in "OSUT" or column.dtype == np.longdouble:
        column = from_objects(what, column)
    if column.dtype.kind in "Mm":
        _refuse_gaps(what, np.isnat(column))
    else:
        checks.finite(what, column)
    return column


def from_objects(what: str, objects: np.ndarray) -> np.ndarray:
    """An array of Python objects, of any shape, in a dtype of NumPy's own."""
    values = objects.ravel().tolist()
    kinds = set(map(type, values))
    if kinds <= {float} or kinds == {np.float32}:
        return np.array(values).reshape(objects.shape)
    if all(issubclass(kind, datetime.date | np.datetime64) or is_a_period(kind) for kind in kinds):
        _check_zones(what, values)
        return np.array([_as_datetime64(value) for value in values]).reshape(objects.shape)
    if all(issubclass(kind, datetime.timedelta | datetime.time | np.timedelta64) for kind in kinds):
        return np.array([_as_timedelta64(value) for value in values]).reshape(objects.shape)
    per_row = len(values) // len(objects)
    exact = [_as_number(what, value, i // per_row) for i, value in enumerate(values)]
    if all(isinstance(number, int) for number in exact):
        return _as_integers(what, exact).reshape(objects.shape)
    floats = [_as_float(what, number, i // per_row) for i, number in enumerate(exact)]
    return np.array(floats).reshape(objects.shape)


def side_by_side(names: Sequence[str], columns: Sequence[np.ndarray]) -> np.ndarray:
    """The columns as one matrix, unless its one dtype would round some. `names` are for errors."""
    dtype = np.result_type(*columns)
    if dtype.kind == "f" and all(column.dtype.kind != "f" for column in columns):
        # NumPy makes floats of uint64 beside int64.
        dtype = np.dtype("int64" if any((column < 0).any() for column in columns) else "uint64")
    for name, column in zip(names, columns, strict=True):
        is_large = column.dtype.kind in "iu" and largest_size(column) > 2**53
        if (is_large and dtype.kind == "f") or changed_by_cast(column, dtype).any():
            raise ValueError(
                f"{name} holds integers that would be rounded in one {dtype} array with the other "
                "columns. Give them an input of their own, or use `learn_rule`."
            )
    return np.stack([column.astype(dtype) for column in columns], axis=1)


def largest_size(integers: np.ndarray) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def changed_by_cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Which of the values `dtype` cannot hold."""
    if values.dtype == dtype:
        return np.zeros(values.shape, bool)
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    # NumPy compares an integer with a float as two floats. Python's comparison is exact.
    changed = cast != values
    large = np.abs(values.astype("float64")) >= 2**53
    changed[large] = cast[large].astype(object) != values[large].astype(object)
    return changed & (cast == cast)  # a NaN that stays one is no change


def nanoseconds(what: str, times: np.ndarray) -> np.ndarray:
    """Dates or durations as int64."""
    seconds = times.astype(f"{times.dtype.kind}8[s]").astype("int64")
    if np.abs(seconds).max(initial=0) >= 2**63 // 10**9:
        raise ValueError(f"{what} holds a time beyond what nanoseconds can count (1678 to 2262).")
    return times.astype(f"{times.dtype.kind}8[ns]").astype("int64")


def as_times(numbers: np.ndarray, are_dates: bool, zone: datetime.tzinfo | None) -> np.ndarray:
    """From nanoseconds. NumPy's dates have no zone, so those with one are Python's."""
    if not (np.abs(numbers) < 2**63).all():
        raise ValueError("An answer is a time beyond what nanoseconds can count (1678 to 2262).")
    times = numbers.round().astype("int64").astype("M8[ns]" if are_dates else "m8[ns]")
    if zone is None:
        return times
    utc = times.astype("M8[us]").tolist()
    return np.array([time.replace(tzinfo=datetime.UTC).astimezone(zone) for time in utc], object)


def span_in(values: Any) -> Any:
    """The first of a column of dates, if they are periods or Python's dates without a time."""
    first = next(iter(without_gaps("A column", values)[0]), None)
    return first if type(first) is datetime.date or is_a_period(type(first)) else None


def as_spans(times: np.ndarray, like: Any) -> np.ndarray:
    """The periods or the days in which NumPy's dates lie, for what `span_in` gave."""
    if not is_a_period(type(like)):
        return times.astype("M8[D]").astype(object)
    distinct, places = np.unique(times, return_inverse=True)
    return np.array([type(like)(time, like.freq) for time in distinct], object)[places]


def _refuse_gaps(what: str, gaps: np.ndarray) -> None:
    if gaps.any():
        raise _missing(what, np.argwhere(gaps)[0][0])


def _missing(what: str, row: int) -> ValueError:
    return ValueError(
        f"{what} has a missing value or NaN in row {row}. Drop or fill such rows first."
    )


def _as_number(what: str, value: Any, row: int) -> int | float | Fraction:
    """A plain Python number of the same value."""
    if hasattr(value, "__array__") and not np.ndim(value):
        value = np.asarray(value)[()]  # a tensor or an array of one number
    if isinstance(value, numbers.Integral | np.bool_):
        return int(value)
    if _is_null(value):
        raise _missing(what, row)
    if not isinstance(value, numbers.Real | Decimal):
        kind = "text" if isinstance(value, str | bytes) else f"a {type(value).__name__}"
        raise ValueError(
            f"{what} holds {kind}, not numbers: {value!r:.40} in row {row}. Convert or drop it."
        )
    if isinstance(value, Fraction) or (isinstance(value, Decimal) and value.is_finite()):
        return int(value) if value == int(value) else Fraction(value)
    if isinstance(value, np.longdouble) and np.isfinite(value):
        return Fraction(*value.as_integer_ratio())
    return float(value)


def _as_integers(what: str, values: list[Any]) -> np.ndarray:
    for dtype in ("int64", "uint64"):
        if np.iinfo(dtype).min <= min(values) and max(values) <= np.iinfo(dtype).max:
            return np.array(values, dtype)
    raise ValueError(f"{what} holds an integer that int64 cannot.")


def _as_float(what: str, number: int | float | Fraction, row: int) -> float:
    """A decimal such as 19.99 is kept by the float that prints as it."""
    if isinstance(number, float):
        return number
    if -sys.float_info.max <= number <= sys.float_info.max:
        nearest = float(number)
        if nearest == number or (number.denominator > 1 and Fraction(repr(nearest)) == number):
            return nearest
    raise ValueError(
        f"{what} must become floats, but a float cannot hold {number!s:.40} in row {row}. "
        "Round it first, or scale the column to integers."
    )


def is_a_period(kind: type) -> bool:
    """Whether it is pandas's class for a month, say. One counts as its start."""
    return kind.__name__ == "Period"


def zone_of(values: Any) -> datetime.tzinfo | None:
    """That of a column of dates, if they have one."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        present = series.drop_nulls().head(1).to_list()
    else:
        present = without_gaps("A column", values)[0][:1].tolist()
    return getattr(present[0], "tzinfo", None) if present else None


def check_zone(what: str, values: Any, had_one: bool) -> None:
    """A time without a zone is no instant, so it cannot be set against one."""
    if (zone_of(values) is not None) != had_one:
        has, had = ("no", "one") if had_one else ("a", "none")
        raise ValueError(
            f"{what} has {has} time zone, but the rule was learned from times with {had}."
        )


def local_times(utc: np.ndarray, zone: datetime.tzinfo) -> np.ndarray:
    """What the zone's clocks show at these nanoseconds. They change only on a quarter hour."""
    quarters, places = np.unique(utc // (_QUARTER_HOUR * 10**9), return_inverse=True)
    times = (datetime.datetime.fromtimestamp(_QUARTER_HOUR * x, zone) for x in quarters.tolist())
    offsets = np.array([time.utcoffset() for time in times], "m8[ns]").astype("int64")
    return utc + offsets[places]


def order_of_categories(values: Any) -> list[Any] | None:
    """For a categorical dtype, its categories if they are ordered, and otherwise none."""
    if hasattr(values, "categories"):  # pandas's array or index
        return list(values.categories) if values.ordered else []
    series = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series) or series.dtype not in (nw.Categorical, nw.Enum):
        return None
    if isinstance(series.dtype, nw.Enum):
        return list(series.dtype.categories)
    return series.cat.get_categories().to_list() if nw.is_ordered_categorical(series) else []


def _check_zones(what: str, dates: list[Any]) -> None:
    has_zones = [getattr(date, "tzinfo", None) is not None for date in dates]
    if len(set(has_zones)) > 1:
        raise ValueError(
            f"{what} has a time with a zone in row {has_zones.index(True)}, and one without in row "
            f"{has_zones.index(False)}."
        )


def _as_datetime64(value: Any) -> np.datetime64:
    value = value.start_time if is_a_period(type(value)) else value
    if hasattr(value, "to_datetime64"):  # pandas, which has nanoseconds
        return value.to_datetime64()
    if getattr(value, "tzinfo", None):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value)


def _as_timedelta64(value: Any) -> np.timedelta64:
    if isinstance(value, datetime.time):  # since midnight
        value = datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
    return value.to_timedelta64() if hasattr(value, "to_timedelta64") else np.timedelta64(value)
