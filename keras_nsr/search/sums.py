"""Weighted sums of products and quotients of columns: what a rule compares, or gives."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np
import sympy

from keras_nsr._core.symbols import number
from keras_nsr.search.round_numbers import number_length
from keras_nsr.search.table import Columns, Pair

# Factors with their powers. A factor is a column, or the difference of two.
Term: TypeAlias = tuple[tuple[Pair, int], ...]
Coefficient: TypeAlias = int | Fraction

ONE: Term = ()
_JOIN = 2.0  # nats, for the operation that brings in another column
_DIVISION = 0.1  # so that a product, which is exact, wins a tie
_SAFE = 2.0**62  # whole results that are estimated below this are exact in int64


def column_term(index: int) -> Term:
    return (((index, None), 1),)


def first_pair(term: Term) -> Pair:
    """The column, or the two columns whose difference, its first factor is."""
    pair, _ = term[0]
    return pair


def product(*terms: Term) -> Term:
    powers: dict[Pair, int] = defaultdict(int)
    for term in terms:
        for factor, power in term:
            powers[factor] += power
    kept = [(factor, power) for factor, power in powers.items() if power]
    return tuple(sorted(kept, key=lambda entry: (entry[0][0], entry[0][1] or -1)))


def inverse(term: Term) -> Term:
    return tuple((factor, -power) for factor, power in term)


def is_linear(term: Term) -> bool:
    return len(term) == 1 and term[0][1] == 1


@lru_cache(2**12)
def term_length(term: Term, width: int) -> float:
    """In a table of `width` columns."""
    length = 0.0
    for (_, subtrahend), power in term:
        columns = 1 if subtrahend is None else 2
        length += columns * (math.log(width) + _JOIN) + _JOIN * (abs(power) - 1)
        length += _DIVISION * (power < 0)
    return length


def term_values(term: Term, columns: Columns) -> np.ndarray:
    """Whole numbers wrap around, and a division by zero gives no finite number."""
    above: list[np.ndarray] = []
    below: list[np.ndarray] = []
    for (left, right), power in term:
        factor = columns[left] if right is None else columns[left] - columns[right]
        (above if power > 0 else below).extend([factor] * abs(power))
    if below:
        above, below = ([f.astype(np.result_type(f, 1.0)) for f in fs] for fs in (above, below))
        return math.prod(above) / math.prod(below[1:], start=below[0])
    return math.prod(above[1:], start=above[0]) if above else np.ones(len(columns[0]), "int8")


def term_formula(term: Term, names: Sequence[sympy.Expr]) -> sympy.Expr:
    factors = [
        (names[left] if right is None else names[left] - names[right]) ** power
        for (left, right), power in term
    ]
    return sympy.Mul(*factors)


@dataclass(frozen=True)
class Sum:
    """`Σ coefficient · term`. Make one with `Sum.of`, so that equal sums compare equal."""

    terms: tuple[tuple[Term, Coefficient], ...]

    @staticmethod
    def of(terms: Iterable[tuple[Term, Coefficient]]) -> "Sum":
        totals: dict[Term, Coefficient] = defaultdict(int)
        for term, coefficient in terms:
            match term:
                case (((left, int(right)), 1),):
                    totals[column_term(left)] += coefficient
                    totals[column_term(right)] -= coefficient
                case _:
                    totals[term] += coefficient
        kept = [(t, int(c) if c.denominator == 1 else c) for t, c in totals.items() if c]
        return Sum(tuple(sorted(kept, key=lambda entry: (len(entry[0]), repr(entry[0])))))

    @staticmethod
    def of_pair(left: int, right: int | None = None) -> "Sum":
        """A column, or the difference of two."""
        return Sum.of([((((left, right), 1),), 1)])

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Sums are the keys of several caches, and a fraction is slow to hash."""
        return hash(self.terms)

    def __add__(self, other: "Sum") -> "Sum":
        return Sum.of(self.terms + other.terms)

    def __sub__(self, other: "Sum") -> "Sum":
        return self + other.times(coefficient=-1)

    def times(self, term: Term = ONE, coefficient: Coefficient = 1) -> "Sum":
        return Sum.of((product(t, term), c * coefficient) for t, c in self.terms)

    @cached_property
    def columns(self) -> tuple[int, ...]:
        """Those that it reads, with the ones in positive terms first."""
        terms = sorted(self.terms, key=lambda entry: entry[1] < 0)
        read = (column for term, _ in terms for factor, _ in term for column in factor)
        return tuple(column for column in dict.fromkeys(read) if column is not None)

    @property
    def constant(self) -> Coefficient:
        return dict(self.terms).get(ONE, 0)

    def common_factor(self) -> Term:
        """The factors that all the terms have."""
        shared = set.intersection(*(set(term) for term, _ in self.terms)) if self.terms else ()
        return product(tuple(shared))

    @cached_property
    def common_divisor(self) -> Term:
        """What all the terms are divided by."""
        return inverse(
            tuple((factor, power) for factor, power in self.common_factor() if power < 0)
        )

    def length(self, width: int) -> float:
        return sum(term_length(t, width) + number_length(c) for t, c in self.terms)

    def on(self, columns: Columns) -> np.ndarray:
        """Whole numbers give int64, and stop at its limits. Floats keep their precision."""
        if len(self.columns) == 1 and self.terms == ((column_term(self.columns[0]), 1),):
            return _widened(columns[self.columns[0]])
        read = list(columns)
        for i in self.columns:
            read[i] = _widened(columns[i])
        values = self._total(read)
        if values.dtype.kind == "f":
            return values
        for i in self.columns:
            read[i] = read[i].astype("float64")
        estimate, limit = self._total(read), np.iinfo("int64").max
        values = values.astype("int64")
        has_wrapped = ~(np.abs(estimate - values) < _SAFE)
        return np.where(has_wrapped, np.where(estimate > 0, limit, -limit), values)

    def _total(self, columns: Columns) -> np.ndarray:
        total = np.zeros(len(columns[0]), "int8")
        with np.errstate(all="ignore"):
            if divisor := self.common_divisor:  # `a/c - b/c` may miss 1 where `(a - b)/c` is 1
                return self.times(divisor)._total(columns) / term_values(divisor, columns)
            for term, coefficient in sorted(self.terms, key=lambda entry: entry[0] == ONE):
                values = term_values(term, columns)
                if values.dtype.kind != "f":
                    values = values.astype("int64", copy=False)
                is_whole = isinstance(coefficient, int) and abs(coefficient) < _SAFE
                total = total + (coefficient if is_whole else float(coefficient)) * values
        return total

    def formula(self, names: Sequence[sympy.Expr]) -> sympy.Expr:
        shared = self.common_factor() if len(self.terms) > 1 else ONE
        rest = self.times(inverse(shared)).terms
        total = sympy.Add(*(as_sympy(c) * term_formula(term, names) for term, c in rest))
        return term_formula(shared, names) * total


def as_sympy(coefficient: Coefficient) -> sympy.Expr:
    """A decimal, unless none is exact, as for a third."""
    if coefficient.denominator == 1 or Fraction(repr(float(coefficient))) != coefficient:
        return sympy.Rational(coefficient.numerator, coefficient.denominator)
    return number(float(coefficient))


def _widened(column: np.ndarray) -> np.ndarray:
    if column.dtype == "uint64":
        return column
    if column.dtype.kind in "iub":
        return column.astype("int64", copy=False)
    return column if column.itemsize >= 4 else column.astype("float32")
