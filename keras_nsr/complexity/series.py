"""Sizes with their counts or timings, and the terms of which their laws are made."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import scipy.special
import sympy
from numpy.typing import NDArray

from keras_nsr._core.columns import as_vector
from keras_nsr.complexity.bounds import MAX_NUMBER
from keras_nsr.complexity.parse import N

Floats: TypeAlias = NDArray[np.float64]
# A column of numbers: a list, a range, an array, a tensor or a pandas Series.
Column: TypeAlias = Iterable[float]

SAMPLE_SIZE = 200  # bounds the time of a fit; `fit_complexity` documents it
_FINEST_CLOCK = 9  # decimals: it counts nanoseconds
_MOST_TICKS = 1e10  # a number with more digits was computed, and not read off a clock

_LARGEST_VALUE = 1e303  # leaves room to add values up below float64's 1.8e308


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


@dataclass(frozen=True, order=True)
class Term:
    """`n!**factorials * base**n * n**power * log(n)**logs`. Terms sort by growth.

    log(0) counts as 0. With a `cache` of so many items, the term is only the share that misses
    it, taken as `n/(n + cache)`.
    """

    factorials: int = 0
    base: float = 1
    power: float = 0
    logs: int = 0
    cache: int = 0

    @property
    def is_explosive(self) -> bool:
        """Whether it outgrows every power of `n`."""
        return self.base > 1 or self.factorials > 0

    @property
    def is_monomial(self) -> bool:
        """Whether the term is a whole power of `n`, and nothing else."""
        return not self.is_explosive and self.logs == 0 and self.power % 1 == 0

    def expression(self, log_base: sympy.Expr = sympy.E) -> sympy.Expr:
        explosive = sympy.factorial(N) ** self.factorials * sympy.Rational(self.base) ** N
        tame = N ** sympy.Rational(self.power) * sympy.log(N, log_base) ** self.logs
        return explosive * tame * N / (N + self.cache)

    def at(self, n: Floats) -> Floats:
        """The term's values, with natural logarithms."""
        with np.errstate(all="ignore"):
            log = np.log(np.where(n == 0, 1, n))
            values = float(self.base) ** n * n**self.power * log**self.logs
            if self.factorials:
                values *= scipy.special.gamma(n + 1) ** self.factorials
            return values * (n / (n + self.cache)) if self.cache else values

    def in_range(self, n: Floats) -> bool:
        """Whether floats can hold the term at these sizes, and it is not zero at all of them."""
        return bool(0 < np.abs(self.at(n)).max() < _LARGEST_VALUE)

    def whole_at(self, n: int, log_base: int) -> int | None:
        """The exact value if it is a whole number, for a whole base and a power in halves."""
        value = int(self.base) ** n * n ** int(self.power)
        if self.factorials:
            value *= math.factorial(n) ** self.factorials
        if self.power % 1:
            root = math.isqrt(n)
            if root**2 != n:
                return None
            value *= root
        if self.logs:
            log = round(math.log(max(n, 1), log_base))
            if log_base**log != max(n, 1):
                return None
            value *= log**self.logs
        return value


ONE = Term()
LOG = Term(logs=1)
SQRT = Term(power=0.5)
LINEAR = Term(power=1)
N_LOG = Term(power=1, logs=1)
SQUARE = Term(power=2)
CUBE = Term(power=3)

# The classes of a first course on algorithms. They win a tie against any other term.
COMMON_TERMS = (ONE, LOG, SQRT, LINEAR, N_LOG, SQUARE, CUBE, Term(base=2), Term(factorials=1))
RARE_TERMS = (
    Term(logs=2),
    Term(power=1, logs=2),
    Term(power=1.5),
    Term(power=2, logs=1),
    Term(power=4),
    Term(power=5),
    Term(base=2, power=1),
    Term(base=2, power=2),
    Term(base=3),
    Term(base=4),
    Term(factorials=1, power=1),
)
TERMS = COMMON_TERMS + RARE_TERMS
