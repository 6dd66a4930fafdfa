"""Sizes and their counts or timings, checked and sorted."""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keras_nsr._core.columns import as_vector
from keras_nsr.complexity.formula.bounds import MAX_NUMBER

Floats: TypeAlias = NDArray[np.float64]
# A column of numbers: a list, a range, an array, a tensor or a pandas Series.
Column: TypeAlias = Iterable[float]

SAMPLE_SIZE = 200  # bounds the time of a fit; `fit_complexity` documents it
_FINEST_CLOCK = 9  # decimals: it counts nanoseconds
_MOST_TICKS = 1e10  # a number with more digits was computed, and not read off a clock


@dataclass(frozen=True)
class Series:
    """Measurements in order of size.

    Attributes:
        n: The sizes, as floats.
        y: The counts or timings, as floats.
        whole: Both as pairs of Python integers, which lose no digit, if all are whole numbers.
    """

    n: Floats
    y: Floats
    whole: list[tuple[int, int]] | None

    @classmethod
    def of(cls, sizes: Column, steps: Column) -> "Series":
        n, y = _column("sizes", sizes), _column("steps", steps)
        if len(n) != len(y):
            raise ValueError(
                f"`sizes` and `steps` must have the same length. Received: {len(n)} and {len(y)}"
            )
        pairs = sorted(zip(n, y, strict=True))
        table = np.array(pairs, "float64")
        is_whole = all(isinstance(value, int) for value in n + y)
        return cls(table[:, 0], table[:, 1], pairs if is_whole else None)

    @cached_property
    def distinct_sizes(self) -> int:
        return len(np.unique(self.n))

    @cached_property
    def tick(self) -> float:
        """The last decimal place to which `y` is rounded: 1 for counts, and 0 if there is none."""
        if self.whole:
            return 1.0
        for places in range(_FINEST_CLOCK + 1):
            tick = 10.0**-places
            if self.y.max() < _MOST_TICKS * tick and np.array_equal(self.y.round(places), self.y):
                return tick
        return 0.0

    @cached_property
    def magnitude(self) -> Floats:
        """`y` without zeros, so that an error can be taken relative to it."""
        return self._without_zeros(self.y)

    @cached_property
    def level(self) -> Floats:
        """The same for a running median of three, which a single outlier does not move."""
        padded = np.pad(self.y, 1, mode="edge")
        running_median = np.median([padded[:-2], self.y, padded[2:]], axis=0)
        return self._without_zeros(running_median)

    def sample(self) -> "Series":
        """Part of a long series, the same each time, that keeps its smallest sizes."""
        if len(self.n) <= SAMPLE_SIZE:
            return self
        # A quarter is spaced geometrically, since only small sizes show the lower-order terms.
        first_rows = np.unique(self.n, return_index=True)[1]
        ranks = np.geomspace(1, len(first_rows), SAMPLE_SIZE // 4).round().astype(int)
        spaced = first_rows[ranks - 1]
        # The rest is drawn at random, because a fixed stride could meet only the even sizes.
        rng = np.random.default_rng(0)
        drawn = rng.choice(len(self.n), SAMPLE_SIZE - len(spaced), replace=False)

        rows = np.union1d(spaced, drawn)
        whole = [self.whole[row] for row in rows] if self.whole else None
        return Series(self.n[rows], self.y[rows], whole)

    def _without_zeros(self, values: Floats) -> Floats:
        """`values`, with each zero raised to the smallest of the others."""
        positive = values[values > 0]
        if positive.size == 0:
            return np.full_like(values, self.y.max() or 1.0)
        return np.maximum(values, positive.min())


def _column(name: str, values: Any) -> list[Any]:
    is_unordered = isinstance(values, Mapping | set | frozenset)
    if is_unordered or isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"`{name}` must be a list of numbers. Received: {type(values).__name__}")
    # Counts may be too large for any dtype, so they stay Python numbers.
    vector = as_vector(f"`{name}`", values)
    column = [_number(name, row, value) for row, value in enumerate(vector.tolist())]
    if not column:
        raise ValueError(f"`{name}` is empty.")
    return column


def _number(name: str, row: int, value: Any) -> int | float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real | Decimal):
        raise TypeError(f"`{name}` must hold real numbers. Received {value!r} in row {row}.")
    number = int(value) if isinstance(value, numbers.Integral) else float(value)
    if number != number:
        raise ValueError(f"`{name}` holds NaN in row {row}. Drop such rows first.")
    if abs(number) > MAX_NUMBER:
        kind = "an infinite value" if abs(number) == np.inf else "a number too large, beyond 1e300,"
        raise ValueError(f"`{name}` holds {kind} in row {row}. Drop such rows first.")
    if number < 0:
        raise ValueError(f"`{name}` must not be negative. Received {number} in row {row}.")
    # Beyond 2**53 every float is whole, and its last digits mean nothing.
    return int(number) if number < 2**53 and number == int(number) else number
