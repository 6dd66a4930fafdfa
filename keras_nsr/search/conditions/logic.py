"""An and/or/not of comparisons."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np
import sympy
from sympy.logic.boolalg import Boolean

from keras_nsr.search.conditions.atoms import Atom
from keras_nsr.search.table import Columns, Pair, gaps_in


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
