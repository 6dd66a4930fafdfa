"""The columns that a search reads. A gap is NaN among floats, and `INTEGER_GAP` among integers."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from functools import cached_property
from typing import TypeAlias

import numpy as np

Columns: TypeAlias = Sequence[np.ndarray]
Pair: TypeAlias = tuple[int, int | None]  # the difference of two columns, or one column

INTEGER_GAP = np.iinfo("int64").min  # as in NumPy's NaT
ROWS_PER_CATEGORY = 1.5  # with fewer, a column is an ID, and a list of its values would be no rule


class Kind(Enum):
    """What a column's numbers stand for. Times are nanoseconds, and categories are codes."""

    NUMBER = "number"
    DATE = "date"
    DURATION = "duration"
    CATEGORY = "category"

    @property
    def is_time(self) -> bool:
        return self in (Kind.DATE, Kind.DURATION)


class Use(IntEnum):
    """Where a column may stand. Each use allows those before it."""

    NOWHERE = auto()
    IN_VALUES = auto()
    AS_A_TEST = auto()  # on its own, against a constant
    IN_TESTS = auto()


@dataclass(frozen=True)
class Table:
    """Columns of equal length. Equal texts have equal codes in all of them.

    Attributes:
        clocks: For a column of dates with a zone, the column that holds their local times. That one
            is read only for its hour, weekday and month.
        changes: In a log, each column of numbers with the one that holds it in the row before.
        uses: What may read a column, if not everything may.
        lengths: What it costs to write a column, if it is derived from others.
    """

    columns: list[np.ndarray]
    kinds: list[Kind]
    clocks: Mapping[int, int] = field(default_factory=dict)
    changes: Sequence[tuple[int, int]] = ()
    uses: Mapping[int, Use] = field(default_factory=dict)
    lengths: Mapping[int, float] = field(default_factory=dict)

    @staticmethod
    def of_numbers(columns: Columns) -> "Table":
        return Table(list(columns), [Kind.NUMBER] * len(columns))

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def width(self) -> int:
        return len(self.columns)

    def take(self, rows: np.ndarray) -> "Table":
        return replace(self, columns=[column[rows] for column in self.columns])

    def informative(self, *kinds: Kind, use: Use = Use.IN_TESTS) -> list[int]:
        """The columns, of these kinds if any, that vary and are no copy of an earlier one."""
        hidden = {*self.clocks.values(), *(i for i, most in self.uses.items() if most < use)}
        first: dict[bytes, int] = {}
        for i, digest in self._digests.items():
            if i not in hidden and (not kinds or self.kinds[i] in kinds):
                first.setdefault(digest, i)
        return list(first.values())

    @cached_property
    def _digests(self) -> dict[int, bytes]:
        """Of the columns that vary."""
        digests = {}
        for i, column in enumerate(self.columns):
            values = as_comparable(column)
            if not ((values == values[:1]).all() or gaps_in(column).all()):
                digests[i] = hashlib.sha1(values.tobytes(), usedforsecurity=False).digest()
        return digests


def gaps_in(column: np.ndarray) -> np.ndarray:
    return np.isnan(column) if column.dtype.kind == "f" else column == INTEGER_GAP


def filled(column: np.ndarray) -> np.ndarray:
    """With 0 in the gaps, as int64 or float64."""
    wide = column.astype("float64" if column.dtype.kind == "f" else "int64", copy=False)
    gaps = gaps_in(column)
    return np.where(gaps, 0, wide) if gaps.any() else wide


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
