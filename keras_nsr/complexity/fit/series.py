"""Sizes and their counts or timings, checked and sorted."""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from keras import ops

from keras_nsr.complexity.formula.bounds import MAX_NUMBER

SAMPLE_SIZE = 200
EXACT = 1e-11


@dataclass(frozen=True)
class Series:
    """Measurements in order of size.

    Attributes:
        n: The sizes, as floats.
        y: The counts or timings, as floats.
        whole: Both as pairs of Python integers, which lose no digit, if all are whole numbers.
    """

    n: np.ndarray
    y: np.ndarray
    whole: list[tuple[int, int]] | None

    @classmethod
    def of(cls, sizes: Any, steps: Any) -> "Series":
        n, y = _column("sizes", sizes), _column("steps", steps)
        if len(n) != len(y):
            raise ValueError(
                f"`sizes` and `steps` must have the same length. Received: {len(n)} and {len(y)}"
            )
        pairs = sorted(zip(n, y, strict=True))
        table = np.array(pairs, "float64")
        is_whole = all(isinstance(value, int) for value in n + y)
        return cls(table[:, 0], table[:, 1], pairs if is_whole else None)

    @property
    def distinct(self) -> int:
        return len(np.unique(self.n))

    def matches(self, predicted: np.ndarray) -> bool:
        return bool(np.all(np.abs(predicted - self.y) <= EXACT * self.level(self.y)))

    def sample(self) -> "Series":
        """Part of a long series, the same each time, that keeps its smallest sizes."""
        count = len(self.n)
        if count <= SAMPLE_SIZE:
            return self
        firsts = np.unique(self.n, return_index=True)[1]
        spread = firsts[np.geomspace(1, len(firsts), SAMPLE_SIZE // 4).round().astype(int) - 1]
        # At random, because a fixed stride could meet only the even sizes.
        drawn = np.random.default_rng(0).choice(count, SAMPLE_SIZE * 3 // 4, replace=False)
        rows = np.union1d(spread, drawn)
        return Series(self.n[rows], self.y[rows], self.whole and [self.whole[i] for i in rows])

    def level(self, guess: np.ndarray | None = None) -> np.ndarray:
        """The positive value against which each error is relative: `guess`, or a running median."""
        if guess is None:
            padded = np.pad(self.y, 1, mode="edge")
            guess = np.median([padded[:-2], self.y, padded[2:]], axis=0)
        positive = guess[guess > 0]
        least = positive.min() if positive.size else self.y.max() or 1.0
        return np.maximum(guess, max(least, self.y.min()))


def _column(name: str, values: Any) -> list[Any]:
    if ops.is_tensor(values):
        values = ops.convert_to_numpy(values)
    if hasattr(values, "__array__"):
        values = np.asarray(values)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if values.ndim != 1:
            raise ValueError(f"`{name}` must have one axis. Received shape {values.shape}.")
        values = values.tolist()
    unordered = isinstance(values, Mapping) or type(values) in (set, frozenset)
    if unordered or isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"`{name}` must be a list of numbers. Received: {type(values).__name__}")
    column = [_number(name, row, value) for row, value in enumerate(values)]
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
