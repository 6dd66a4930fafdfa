"""The user's table and answers, read into columns that lose nothing, and checked."""

import datetime
import numbers
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import keras
import narwhals.stable.v2 as nw
import numpy as np
import sympy

from keras_nsr._core import columns
from keras_nsr._core.symbols import columns as column_symbols
from keras_nsr.harden.explain import symbols
from keras_nsr.search.table import INTEGER_GAP, Kind, Table, gaps_in
from keras_nsr.search.values.target import Precision

MAX_CLASSES = 64
MAX_COLUMNS = 256
_NOT_TEXT = (numbers.Number, np.generic, datetime.date, datetime.timedelta)

Codes = dict[str, int]  # a number for each text


@dataclass(frozen=True)
class Examples:
    """The rows that have an answer.

    Attributes:
        table: Their columns. One that could not be read is all gaps.
        answers: Bools, numbers, or for classes their indices.
        kind: That of the answers.
        classes: Their texts, if they are text.
        precision: The rounding that they show.
        names: The columns' names, as they print.
        keys: Their names in `x`, if it has any.
        codes: The number of each text in the table.
        unreadable: Why columns could not be read.
    """

    table: Table
    answers: np.ndarray
    kind: Kind
    classes: list[str] | None
    precision: Precision
    names: list[sympy.Symbol]
    keys: list[str] | None
    codes: Codes
    unreadable: list[str]


class Column(NamedTuple):
    """Of int64, float32 or float64, with gaps as in `search/table.py`."""

    values: np.ndarray
    kind: Kind
    has_gaps: bool


@dataclass(frozen=True)
class Unread:
    """The columns of `x` as they came, with their names if they had any."""

    columns: list[Any]
    keys: list[str] | None

    @staticmethod
    def of(x: Any) -> "Unread":
        if columns.is_frame(x) or isinstance(x, Mapping):
            named = columns.named_columns(x)
            if isinstance(x, Mapping):
                _warn_of_other_indexes(x)
            return Unread([column for _, column in named], [key for key, _ in named])
        return Unread(list(_as_matrix(x).T), None)

    def without(self, index: int) -> "Unread":
        keys = self.keys and self.keys[:index] + self.keys[index + 1 :]
        return Unread(self.columns[:index] + self.columns[index + 1 :], keys)

    def named(self, wanted: Sequence[str]) -> list[Any]:
        keys = self.keys or []
        if missing := [key for key in wanted if key not in keys]:
            raise ValueError(f"`x` lacks the columns {missing}. It has: {keys}")
        if repeated := sorted({key for key in wanted if keys.count(key) > 1}):
            raise ValueError(f"Column names must differ, but these repeat: {repeated}")
        return [self.columns[keys.index(key)] for key in wanted]


def read_examples(
    x: Any, y: Any, feature_names: Sequence[Hashable] | None, fewest_rows: int
) -> Examples:
    unread = Unread.of(x)
    y, place = answers_beside(x, unread, y)
    if place is not None:
        if feature_names is not None and len(feature_names) == len(unread.columns):
            feature_names = [name for i, name in enumerate(feature_names) if i != place]
        unread = unread.without(place)
    width = len(unread.columns)
    _check_width(width)
    if unread.keys is not None:
        unread.named(unread.keys)  # which refuses a name that repeats
    default_names = unread.keys or column_symbols(width)
    names = symbols(default_names if feature_names is None else feature_names, width)

    class_codes: Codes = {}
    answers, kind, _ = read_column("`y`", y, class_codes)
    has_answer = ~gaps_in(answers)
    titles = unread.keys or (range(width) if feature_names is None else feature_names)
    codes: Codes = {}
    read, unreadable = _read_columns(unread, titles, codes)
    if len(read[0].values) != len(answers):
        raise ValueError(f"`x` has {len(read[0].values)} rows, but `y` has {len(answers)}.")
    classes = list(class_codes) if kind == Kind.CATEGORY else None
    _check_answers(answers[has_answer], len(answers), classes, fewest_rows)

    table = Table([column.values for column in read], [column.kind for column in read])
    table = table if has_answer.all() else table.take(has_answer)
    answers = _in_own_dtype(answers[has_answer], kind)
    is_numeric = kind != Kind.CATEGORY and answers.dtype != bool
    precision = Precision.shown_by(answers) if is_numeric else Precision()
    return Examples(table, answers, kind, classes, precision, names, unread.keys, codes, unreadable)


def _read_columns(
    unread: Unread, titles: Sequence[Hashable], codes: Codes
) -> tuple[list[Column], list[str]]:
    read: dict[int, Column] = {}
    unreadable = []
    for i, (title, values) in enumerate(zip(titles, unread.columns, strict=True)):
        try:
            read[i] = read_column(column_title(title), values, codes)
        except ValueError as error:
            unreadable.append(str(error))
    if not read:
        raise ValueError(unreadable[0])
    check_lengths([column.values for column in read.values()])
    blank = Column(np.full(len(next(iter(read.values())).values), np.nan), Kind.NUMBER, True)
    return [read.get(i, blank) for i in range(len(titles))], unreadable


def _check_answers(answers: np.ndarray, rows: int, classes: list[str] | None, fewest: int) -> None:
    if rows and not len(answers):
        raise ValueError("`y` is missing in every row.")
    if len(answers) < fewest:
        gaps = f" In the other {rows - len(answers)}, `y` is missing." * (len(answers) < rows)
        raise ValueError(
            f"Too few rows: `learn_rule` needs at least {fewest}, not {len(answers)}.{gaps}"
        )
    if answers.min() == answers.max():
        value = repr(classes[0]) if classes else answers[0]
        raise ValueError(f"`y` has only one class: it is {value} in every row.")
    if classes and len(classes) > MAX_CLASSES:
        raise ValueError(
            f"`y` holds text with {len(classes):,} different values, such as {classes[0]!r:.40}, "
            f"and the limit is {MAX_CLASSES} classes. If they are numbers or dates, convert them."
        )


def _in_own_dtype(answers: np.ndarray, kind: Kind) -> np.ndarray:
    if kind == Kind.CATEGORY:
        return answers.astype("int64")
    return (
        answers.astype(bool) if kind == Kind.NUMBER and np.isin(answers, (0, 1)).all() else answers
    )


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
    if isinstance(y, str | int):
        if unread.keys is None:
            raise ValueError(f"`y` is the name {y!r}, but the columns of `x` have no names.")
        return unread.named([str(y)])[0], unread.keys.index(str(y))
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


def _check_width(count: int) -> None:
    if not 1 <= count <= MAX_COLUMNS:
        raise ValueError(f"`x` must have from 1 to {MAX_COLUMNS} columns. It has {count}.")


def check_lengths(read: Sequence[np.ndarray]) -> None:
    if len(lengths := set(map(len, read))) > 1:
        raise ValueError(f"The columns of `x` differ in length: {sorted(lengths)} rows.")


def read_column(what: str, values: Any, codes: Codes | None) -> Column:
    """Text gets numbers from `codes`, to which new texts are added. Without them it is refused."""
    present, gaps = columns.without_gaps(what, values)
    has_gaps = bool(gaps.any())
    if codes is not None and _is_text(present):
        return Column(_with_gaps(_coded(present, codes), gaps), Kind.CATEGORY, has_gaps)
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
    return issubclass(kind, _NOT_TEXT) or hasattr(kind, "__array__")


def _coded(values: np.ndarray, codes: Codes) -> np.ndarray:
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
