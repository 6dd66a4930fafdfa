"""What one branch of a rule gives: a sum, or the quotient of two."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy

from keras_nsr.search.sums import ONE, Coefficient, Sum, Term, is_linear
from keras_nsr.search.table import Columns

UNIT = Sum.of([(ONE, 1)])
LONGEST_PRODUCTS = 55.0  # nats: about eight with round coefficients, or two with seven digits


class Value(NamedTuple):
    numerator: Sum
    denominator: Sum = UNIT

    @staticmethod
    def of_constant(constant: Coefficient) -> "Value":
        return Value(Sum.of([(ONE, constant)]))

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(self.numerator.columns + self.denominator.columns))

    def length(self, width: int) -> float:
        return self.numerator.length(width) + self.denominator.length(width) - UNIT.length(width)

    def products_length(self) -> float:
        terms = self.numerator.terms + self.denominator.terms
        return Sum.of((t, c) for t, c in terms if t != ONE and not is_linear(t)).length(width=1)

    def is_short(self) -> bool:
        """Enough powers with fitted coefficients imitate any smooth function, and are no rule."""
        return self.products_length() <= LONGEST_PRODUCTS

    def on(self, columns: Columns) -> np.ndarray:
        if self.denominator == UNIT:
            return self.numerator.on(columns)
        with np.errstate(all="ignore"):
            return self.numerator.on(columns) / self.denominator.on(columns)

    def formula(self, names: Sequence[sympy.Expr]) -> sympy.Expr:
        return self.numerator.formula(names) / self.denominator.formula(names)


class Form(NamedTuple):
    """A value's terms, without their coefficients.

    `y = Σ above / (pivot + Σ below)` is linear in them, as `y·pivot = Σ above - y·Σ below`.
    """

    above: tuple[Term, ...]
    below: tuple[Term, ...] = ()
    pivot: Term = ONE

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.above + self.below

    @property
    def is_a_sum(self) -> bool:
        return not self.below and self.pivot == ONE

    def may_be_short(self) -> bool:
        """Saves rounding the coefficients of a long series."""
        return self.value([1] * len(self.terms)).is_short()

    def value(self, coefficients: Sequence[Coefficient]) -> Value:
        pairs = list(zip(self.terms, coefficients, strict=True))
        above, below = pairs[: len(self.above)], pairs[len(self.above) :]
        return Value(Sum.of(above), Sum.of([(self.pivot, 1), *below]))
