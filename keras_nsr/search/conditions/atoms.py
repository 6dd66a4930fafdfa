"""Single comparisons on a table, and what each costs to write down."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
import sympy
from sympy.codegen.cfunctions import isnan
from sympy.logic.boolalg import Boolean

from keras_nsr._core.symbols import number
from keras_nsr.search.sums import Sum, term_formula
from keras_nsr.search.table import Columns, Kind, Pair, gaps_in

_SHORT = 2  # significant digits, of a constant that someone chose
_TESTS = {">": np.greater, ">=": np.greater_equal, "==": np.equal}
_RELATIONS = {">": sympy.Gt, ">=": sympy.Ge, "==": sympy.Eq}
_ABSOLUTE_COST = 2.0


class Quantity(NamedTuple):
    """A sum, or its absolute value."""

    sum: Sum
    absolute: bool = False

    @staticmethod
    def of_pair(left: int, right: int | None = None, absolute: bool = False) -> "Quantity":
        return Quantity(Sum.of_pair(left, right), absolute)

    @property
    def pair(self) -> Pair:
        """For a column, or the difference of two."""
        left, right, *_ = *self.sum.columns, None
        return left, right

    @property
    def is_signed(self) -> bool:
        """Whether comparing it with 0 compares some terms with others."""
        return not self.absolute and len({c > 0 for _, c in self.sum.terms}) == 2

    def kind(self, kinds: Sequence[Kind]) -> Kind:
        """That of its first column, if it is in that column's units."""
        is_in_units = all(sum(power for _, power in term) == 1 for term, _ in self.sum.terms)
        return kinds[self.sum.columns[0]] if is_in_units else Kind.NUMBER

    def length(self, width: int) -> float:
        return self.sum.length(width) + _ABSOLUTE_COST * self.absolute

    def on(self, columns: Columns) -> np.ndarray:
        values = self.sum.on(columns)
        return np.abs(values) if self.absolute else values

    def gaps(self, columns: Columns) -> np.ndarray:
        return reduce(np.logical_or, (gaps_in(columns[i]) for i in self.sum.columns))


@dataclass(frozen=True)
class Atom:
    """`quantity > constant`, `>=` or `==`. The other three relations are their negations.

    Attributes:
        relation: One of those three, or "gap", which holds only where a column has a gap.
        on_gap: The verdict where a column has a gap. `None` if no gap has mattered.
        cost: The length of the constant, and of that verdict.
    """

    quantity: Quantity
    relation: str
    constant: int | float = 0
    on_gap: bool | None = None
    cost: float = field(default=0.0, compare=False)

    def holds(self, values: np.ndarray) -> np.ndarray:
        """For values of the quantity that are no gaps."""
        if self.relation == "gap":
            return np.zeros(values.shape, bool)
        return _TESTS[self.relation](values, self.constant)

    def on(self, columns: Columns) -> np.ndarray:
        verdicts = self.holds(self.quantity.on(columns))
        if self.on_gap is not None:
            verdicts[self.quantity.gaps(columns)] = self.on_gap
        return verdicts

    def is_a_guess(self, columns: Columns) -> bool:
        """Whether the constant is long, and no two neighbouring whole numbers enclose it."""
        if self.relation == "==" or float(f"{self.constant:.{_SHORT}g}") == self.constant:
            return False
        values = self.quantity.on(columns)
        above, below = values[self.holds(values)], values[~self.holds(values)]
        if not len(above) or not len(below) or (values % 1).any():
            return True
        return bool(above.min() - below.max() > 1)

    def formula(
        self, names: Sequence[sympy.Expr], negated: bool = False, guarded: Sequence[int] = ()
    ) -> Boolean:
        """It says what happens at a gap in the `guarded` columns, and is undecided at others."""
        if self.relation == "gap":
            is_gap = isnan(names[self.quantity.pair[0]])
            return ~is_gap if negated else is_gap
        comparison = self._comparison(names, negated)
        tests = [isnan(names[i]) for i in self.quantity.sum.columns if i in guarded]
        if bool(self.on_gap) != negated:
            return sympy.Or(*tests, comparison)
        return sympy.And(*map(sympy.Not, tests), comparison)

    def _comparison(self, names: Sequence[sympy.Expr], negated: bool) -> Boolean:
        left, right = self._sides(names)
        (_, first_coefficient), *_ = self.quantity.sum.terms
        if self.relation == "==" and first_coefficient < 0 and not right.is_number:
            left, right = right, left  # in the order of the columns
        relation = _RELATIONS[self.relation](left, right)
        relation = relation.negated if negated else relation
        if not right.is_number:
            is_turned = relation.rel_op in ("<", "<=") and abs(self.constant) in (0, 1)
            return relation.reversed if is_turned else relation
        return relation.reversedsign if right < 0 and self.quantity.is_signed else relation

    def _sides(self, names: Sequence[sympy.Expr]) -> tuple[sympy.Expr, sympy.Expr]:
        """As people write them: `a + b > c`, `a > 0.43*b`, but `a/b**2 > 30`."""
        total, constant = self.quantity.sum, number(self.constant)
        dividend = total.times(total.common_divisor)
        divisor = term_formula(total.common_divisor, names)  # which is positive
        if self.quantity.absolute:
            return sympy.Abs(dividend.formula(names)), constant * divisor
        if self.quantity.is_signed and constant == 0:
            left = Sum.of(entry for entry in total.terms if entry[1] > 0)
            return left.formula(names), (left - total).formula(names)
        is_plain_ratio = divisor.is_Symbol and len(dividend.columns) == 1
        if dividend.columns and (is_plain_ratio or constant == 1):
            return dividend.formula(names), constant * divisor
        return total.formula(names), constant


def plain_atoms(quantity: Quantity) -> list[Atom]:
    """Those that need no constant."""
    return [Atom(quantity, relation) for relation in _TESTS] if quantity.is_signed else []


def quantities_of(pairs: Sequence[Pair], constants: bool) -> list[Quantity]:
    """Everything that can be compared, for the given pairs of columns."""
    quantities = []
    for left, right in pairs:
        if right is not None:
            left, right = sorted((left, right))
        if right is not None or constants:
            quantities.append(Quantity.of_pair(left, right))
        if right is not None and constants:
            quantities.append(Quantity.of_pair(left, right, absolute=True))
    return list(dict.fromkeys(quantities))
