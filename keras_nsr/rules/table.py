"""The user's table and answers, read into columns that lose nothing, and checked."""

import datetime
import numbers
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import keras
import narwhals.stable.v2 as nw
import numpy as np

from keras_nsr._core import columns
from keras_nsr.search.table import INTEGER_GAP, Kind

_NOT_TEXT = (numbers.Number, np.generic, datetime.date, datetime.time, datetime.timedelta)

Codes = dict[str, int]  # a number for each text


class Column(NamedTuple):
    """Of int64, float32 or float64, with gaps as in `search/table.py`."""

    values: np.ndarray
    kind: Kind
    has_gaps: bool


@dataclass(frozen=True)
class Unread:
    """The columns of `x` as they came. If they had labels, those, and those as text."""

    columns: list[Any]
    keys: list[str] | None
    labels: Sequence[Hashable] = ()

    @staticmethod
    def of(x: Any) -> "Unread":
        if hasattr(x, "collect") and not columns.is_frame(x):
            raise ValueError("`x` is a lazy frame. Pass what its `collect()` gives.")
        if columns.is_frame(x) or isinstance(x, Mapping):
            named = columns.named_columns(x)
            if isinstance(x, Mapping):
                _warn_of_other_indexes(x)
            keys = [key for key, _ in named]
            labels = list(x.keys()) if hasattr(x, "keys") else keys
            return Unread([column for _, column in named], keys, labels)
        return Unread(list(_as_matrix(x).T), None)

    def without(self, index: int) -> "Unread":
        keys = self.keys and self.keys[:index] + self.keys[index + 1 :]
        return Unread(self.columns[:index] + self.columns[index + 1 :], keys)

    def key_of(self, label: Any, argument: str) -> str:
        """For the label of a column, which the user has passed as that argument."""
        if self.keys is None:
            raise ValueError(
                f"`{argument}` is the name {label!r}, but the columns of `x` have no names."
            )
        key = self.keys[self.labels.index(label)] if label in self.labels else str(label)
        self.named([key])
        return key

    def named(self, wanted: Sequence[str]) -> list[Any]:
        keys = self.keys or []
        if missing := [key for key in wanted if key not in keys]:
            raise ValueError(f"`x` lacks the columns {missing}. It has: {keys}")
        if repeated := sorted({key for key in wanted if keys.count(key) > 1}):
            raise ValueError(f"Column names must differ, but these repeat: {repeated}")
        return [self.columns[keys.index(key)] for key in wanted]


def _warn_of_other_indexes(x: Mapping[Any, Any]) -> None:
    indexes = [c.index for c in x.values() if nw.dependencies.is_pandas_like_series(c)]
    if not all(index.equals(indexes[0]) for index in indexes):
        warnings.warn(
            "The columns of `x` have different indexes, and are matched by position. Pass "
            "`pd.DataFrame(x)` to match them by label.",
            stacklevel=2,
        )


def answers_beside(x: Any, unread: Unread, y: Any) -> tuple[Any, int | None]:
    """The answers, and the index of their column in `x` if `y` is its name."""
    is_a_tuple = isinstance(y, tuple) and all(isinstance(part, Hashable) for part in y)
    is_one_thing = isinstance(y, str) or not (isinstance(y, Iterable) or hasattr(y, "__array__"))
    if is_one_thing or isinstance(y, np.generic) or (is_a_tuple and y in unread.labels):
        key = unread.key_of(y, "y")
        place = (unread.keys or []).index(key)
        return unread.columns[place], place
    is_pandas = nw.dependencies.is_pandas_like_dataframe
    has_index = is_pandas(y) or nw.dependencies.is_pandas_like_series(y)
    if is_pandas(x) and has_index and len(x) == len(y) and not x.index.equals(y.index):
        raise ValueError(
            "`y` has another index than `x`, so their rows may not belong together. Pass "
            "`y.loc[x.index]` to match them by label, or `y.to_numpy()` to match them by position."
        )
    return y, None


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
    return matrix


def check_lengths(read: Sequence[np.ndarray]) -> None:
    if len(lengths := set(map(len, read))) > 1:
        raise ValueError(f"The columns of `x` differ in length: {sorted(lengths)} rows.")


def read_column(what: str, values: Any, codes: Codes | None) -> Column:
    """Text gets numbers from `codes`, to which new texts are added. Without them it is refused."""
    present, gaps = columns.without_gaps(what, values)
    has_gaps = bool(gaps.any())
    if codes is not None and _is_text(present):
        return Column(_with_gaps(coded(present, codes), gaps), Kind.CATEGORY, has_gaps)
    if not len(present):
        return Column(np.full(len(gaps), np.nan), Kind.NUMBER, has_gaps)
    if has_gaps:  # so that an error gives the true row
        present = present[np.maximum(np.cumsum(~gaps) - 1, 0)]
    column = columns.read_column(what, present)
    kind = {"M": Kind.DATE, "m": Kind.DURATION}.get(column.dtype.kind, Kind.NUMBER)
    column = columns.nanoseconds(what, column) if kind.is_time else _as_numbers(what, column)
    if not has_gaps:
        return Column(column, kind, False)
    if kind == Kind.NUMBER and column.dtype.kind == "i":
        is_large = columns.changed_by_cast(column, np.dtype("float64")).any()
        column = column if is_large else column.astype("float64")
    return Column(_with_gaps(column[~gaps], gaps), kind, True)


def _is_text(values: np.ndarray) -> bool:
    if values.dtype.kind != "O":
        return values.dtype.kind in "SUT"
    return any(issubclass(kind, str) or not _is_numeric(kind) for kind in set(map(type, values)))


def _is_numeric(kind: type) -> bool:
    return issubclass(kind, _NOT_TEXT) or hasattr(kind, "__array__") or columns.is_a_period(kind)


def coded(values: np.ndarray, codes: Codes) -> np.ndarray:
    texts = list(map(str, values.tolist()))
    new = [text for text in dict.fromkeys(texts) if text not in codes]
    codes.update(zip(new, count(max(codes.values(), default=-1) + 1)))
    return np.array([codes[text] for text in texts], "float64")


def _with_gaps(present: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    column = np.full(len(gaps), np.nan if present.dtype.kind == "f" else INTEGER_GAP, present.dtype)
    column[~gaps] = present
    return column


def _as_numbers(what: str, column: np.ndarray) -> np.ndarray:
    if column.dtype.kind == "f":
        return column.astype("float64" if column.itemsize > 4 else "float32", copy=False)
    if column.dtype == "uint64" and column.max(initial=0) >= 2**63:
        raise ValueError(f"{what} holds an integer that int64 cannot.")
    return column.astype("int64", copy=False)


def column_title(name: Hashable) -> str:
    return f"Column {name!r}"


def listed(x: Any, rows: np.ndarray, expected: np.ndarray, actual: np.ndarray) -> Any:
    """The rows that break a rule, in the kind of table that they came in."""
    added = {"row": rows, "expected": expected, "actual": actual}
    if not columns.is_frame(x):
        return np.rec.fromarrays(
            list(added.values()), [(name, a.dtype) for name, a in added.items()]
        )
    if nw.dependencies.is_pandas_like_dataframe(x):
        del added["row"]  # the index says more
        return x.iloc[rows].assign(**_under_free_names(added, list(x.columns)))
    frame = nw.from_native(x, eager_only=True)
    series = [
        nw.new_series(name, _as_series_values(values), backend=frame.implementation)
        for name, values in _under_free_names(added, frame.columns).items()
    ]
    return frame[rows.tolist(), :].with_columns(*series).to_native()


def _as_series_values(values: np.ndarray) -> Any:
    return values.tolist() if values.dtype == object else values


def _under_free_names(added: dict[str, np.ndarray], taken: list[str]) -> dict[str, np.ndarray]:
    renamed = {}
    for name, values in added.items():
        while name in taken:
            name += "_"
        renamed[name] = values
    return renamed
