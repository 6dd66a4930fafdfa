"""Comparisons on a table, an and/or/not of them, and what each costs to write down."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import NamedTuple, TypeAlias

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
        relation: One of those three, "in" for one of the `members`, or "gap", which holds only
            where a column has a gap.
        on_gap: The verdict where a column has a gap. `None` if no gap has mattered.
        cost: The length of the constant, and of that verdict.
    """

    quantity: Quantity
    relation: str
    constant: int | float = 0
    on_gap: bool | None = None
    cost: float = field(default=0.0, compare=False)
    members: tuple[int, ...] = ()

    def holds(self, values: np.ndarray) -> np.ndarray:
        """For values of the quantity that are no gaps."""
        if self.relation == "gap":
            return np.zeros(values.shape, bool)
        if self.relation == "in":
            return np.isin(values, self.members)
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
        if self.relation == "in":
            join, test = (sympy.And, sympy.Ne) if negated else (sympy.Or, sympy.Eq)
            column = self.quantity.sum.formula(names)
            return join(*(test(column, member, evaluate=False) for member in self.members))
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


class Literal(NamedTuple):
    """An atom, or its negation."""

    atom: Atom
    sign: bool


Clause: TypeAlias = tuple[Literal, ...]  # it holds where all its literals do
Verdicts: TypeAlias = Callable[[Atom], np.ndarray]


@dataclass(frozen=True)
class Logic:
    """It says `sign` where one of its clauses holds, and the opposite elsewhere."""

    clauses: tuple[Clause, ...]
    sign: bool = True

    @staticmethod
    def of_atom(atom: Atom, sign: bool = True) -> "Logic":
        return Logic(((Literal(atom, True),),), sign)

    @staticmethod
    def always(verdict: bool) -> "Logic":
        return Logic((), not verdict)

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(atom for clause in self.clauses for atom, _ in clause))

    @property
    def pairs(self) -> list[Pair]:
        """For atoms that each read a column or a difference."""
        return [atom.quantity.pair for atom in self.atoms]

    @property
    def columns(self) -> list[int]:
        return list(dict.fromkeys(i for atom in self.atoms for i in atom.quantity.sum.columns))

    def with_clauses(self, clauses: Iterable[Iterable[Literal]]) -> "Logic":
        distinct = (tuple(dict.fromkeys(clause)) for clause in clauses)
        return Logic(tuple(dict.fromkeys(distinct)), self.sign)

    def replaced(self, old: Atom, new: Atom) -> "Logic":
        return self.with_clauses(
            [Literal(new if atom == old else atom, sign) for atom, sign in clause]
            for clause in self.clauses
        )

    def length(self, atom_length: Callable[[Atom], float]) -> float:
        """An atom is written once, and then named. The order of the parts says nothing."""
        literals = sum(map(len, self.clauses))
        length = sum(map(atom_length, self.atoms)) + literals * math.log(2)
        length += (literals - len(self.atoms)) * math.log(1 + len(self.atoms))
        orders = sum(math.lgamma(1 + len(parts)) for parts in (self.clauses, *self.clauses))
        return length + len(self.clauses) * math.log(2) - orders

    def covered(self, verdicts: Verdicts, rows: int) -> np.ndarray:
        """Where a clause holds, given each atom's verdicts."""
        covered = np.zeros(rows, bool)
        for clause in self.clauses:
            covered |= clause_holds(clause, verdicts, rows)
        return covered

    def holds(self, columns: Columns) -> np.ndarray:
        verdicts = {atom: atom.on(columns) for atom in self.atoms}
        return self.covered(verdicts.__getitem__, len(columns[0])) == self.sign

    def if_and_unless(self, atom: Atom, verdicts: Verdicts, rows: int) -> list[np.ndarray]:
        """What it would say if the atom held on every row, and if it held on none."""

        def given(fixed: np.ndarray, other: Atom) -> np.ndarray:
            return fixed if other == atom else verdicts(other)

        cases = (partial(given, np.full(rows, verdict)) for verdict in (True, False))
        return [self.covered(case, rows) == self.sign for case in cases]

    def needed_guards(self, columns: Columns) -> list[int]:
        """The fewest columns whose gaps it must provide for, to be decided on all these rows."""
        guarded = [i for i in self.columns if gaps_in(columns[i]).any()]
        for column in list(guarded):
            others = [i for i in guarded if i != column]
            guarded = others if self._is_decided(columns, others) else guarded
        return guarded

    def _is_decided(self, columns: Columns, guarded: list[int]) -> bool:
        surely, possibly = np.zeros((2, len(columns[0])), bool)
        for clause in self.clauses:
            all_true, none_false = np.ones((2, len(surely)), bool)
            for atom, sign in clause:
                is_true, is_unknown = atom.on(columns) == sign, np.zeros(len(surely), bool)
                for i in atom.quantity.sum.columns:
                    if i not in guarded and atom.relation != "gap":
                        is_unknown |= gaps_in(columns[i])
                all_true &= is_true & ~is_unknown
                none_false &= is_true | is_unknown
            surely |= all_true
            possibly |= none_false
        return np.array_equal(surely, possibly)

    def formula(self, names: Sequence[sympy.Expr], guarded: Sequence[int] = ()) -> Boolean:
        """With what several clauses share written once. See `Atom.formula` for `guarded`."""
        # By De Morgan's laws, a negation swaps the connectives and negates the literals.
        either, both = (sympy.Or, sympy.And) if self.sign else (sympy.And, sympy.Or)

        def written(literal: Literal) -> Boolean:
            return literal.atom.formula(names, literal.sign != self.sign, guarded)

        def factored(clauses: Sequence[Clause]) -> Boolean:
            uses = Counter(literal for clause in clauses for literal in clause)
            if max(uses.values(), default=0) < 2:
                return either(*(both(*map(written, clause)) for clause in clauses))
            ((shared, _),) = uses.most_common(1)
            rests = [
                tuple(x for x in clause if x != shared) for clause in clauses if shared in clause
            ]
            others = [clause for clause in clauses if shared not in clause]
            return either(both(written(shared), factored(rests)), factored(others))

        return factored(self.clauses)


def clause_holds(clause: Clause, verdicts: Verdicts, rows: int) -> np.ndarray:
    holds = np.ones(rows, bool)
    for atom, sign in clause:
        holds &= verdicts(atom) if sign else ~verdicts(atom)
    return holds
