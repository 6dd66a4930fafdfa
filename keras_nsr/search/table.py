"""The columns that a search reads. A gap is NaN among floats, and `INTEGER_GAP` among integers."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

import numpy as np

Columns: TypeAlias = Sequence[np.ndarray]
Pair: TypeAlias = tuple[int, int | None]  # the difference of two columns, or one column

INTEGER_GAP = np.iinfo("int64").min  # as in NumPy's NaT


class Kind(Enum):
    """What a column's numbers stand for. Times are nanoseconds, and categories are codes."""

    NUMBER = "number"
    DATE = "date"
    DURATION = "duration"
    CATEGORY = "category"

    @property
    def is_time(self) -> bool:
        return self in (Kind.DATE, Kind.DURATION)


@dataclass(frozen=True)
class Table:
    """Columns of equal length. Equal categories have equal codes in all of them."""

    columns: list[np.ndarray]
    kinds: list[Kind]

    @staticmethod
    def of_numbers(columns: Columns) -> "Table":
        return Table(list(columns), [Kind.NUMBER] * len(columns))

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def width(self) -> int:
        return len(self.columns)

    def take(self, rows: np.ndarray) -> "Table":
        return Table([column[rows] for column in self.columns], self.kinds)

    def informative(self, *kinds: Kind) -> list[int]:
        """The columns, of these kinds if any, that vary and are no copy of an earlier one."""
        first: dict[bytes, int] = {}
        for i, column in enumerate(self.columns):
            values = as_comparable(column)
            is_constant = (values == values[:1]).all() or gaps_in(column).all()
            if not is_constant and (not kinds or self.kinds[i] in kinds):
                first.setdefault(hashlib.blake2b(values.tobytes()).digest(), i)
        return list(first.values())


def gaps_in(column: np.ndarray) -> np.ndarray:
    return np.isnan(column) if column.dtype.kind == "f" else column == INTEGER_GAP


def filled(column: np.ndarray) -> np.ndarray:
    """With 0 in the gaps, as int64 or float64."""
    wide = column.astype("float64") if column.dtype.kind == "f" else column.astype("int64")
    wide[gaps_in(column)] = 0
    return wide


def as_comparable(column: np.ndarray) -> np.ndarray:
    """As float64 without -0, unless that would round it."""
    is_large = column.dtype.kind != "f" and np.abs(column).max(initial=0) >= 2**53
    return column if is_large else column.astype("float64") + 0.0


def centered(values: np.ndarray) -> np.ndarray:
    """As float64, after a subtraction in their own dtype that keeps large integers apart."""
    if values.dtype.kind == "i" and int(values.max()) - int(values.min()) < 2**63:
        return (values - values[0]).astype("float64")
    return values - np.float64(values[0])


def unit_of(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """A power of two near each column's size. Dividing by it is exact, and keeps squares finite."""
    return np.ldexp(1.0, np.frexp(np.abs(values).max(axis=axis, initial=0.0))[1] - 1)


def some_of(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """At most so many of these indices, in a random order."""
    return rng.choice(rows, min(most, len(rows)), replace=False)


def some_of_each(verdicts: np.ndarray, most: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Likewise, of the rows that are true and of those that are false."""
    return [some_of(np.flatnonzero(verdicts == side), most, rng) for side in (True, False)]
