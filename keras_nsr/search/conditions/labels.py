"""The verdicts that a condition is to give: what a formula costs on them, and how to polish it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from keras_nsr.search.conditions.atoms import Atom, Quantity, plain_atoms
from keras_nsr.search.conditions.logic import Logic
from keras_nsr.search.conditions.thresholds import round_atoms
from keras_nsr.search.costs import mistakes_cost
from keras_nsr.search.table import Kind, Table

GAP_COST = 3.0  # nats, for saying what happens at a gap. A test of a value is likelier
_POLISHING_ROUNDS = 3


class Labels:
    """Verdicts on a table.

    Args:
        table: The rows.
        verdicts: One for each.
        weights: How much each row counts. By default, once.
        constants: Whether a quantity may be compared with a constant.
        given: Atoms that cost nothing, as they follow from the rest of a rule.
        shared: Quantities that cost nothing, as other parts of the rule compare them too.
    """

    def __init__(
        self,
        table: Table,
        verdicts: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        constants: bool = True,
        given: Sequence[Atom] = (),
        shared: Sequence[Quantity] = (),
    ) -> None:
        self.table, self.verdicts = table, verdicts
        self.weights = np.ones(len(verdicts)) if weights is None else weights
        self.constants, self.given, self.shared = constants, given, shared
        self.rows, self.total = len(verdicts), float(self.weights.sum())
        self._free = {(atom.quantity, atom.relation, atom.constant) for atom in given}
        self._values: dict[Quantity, np.ndarray] = {}
        self._verdicts: dict[Atom, np.ndarray] = {}
        self._lengths = dict.fromkeys(shared, 0.0)

    def take(self, rows: np.ndarray) -> "Labels":
        parts = self.table.take(rows), self.verdicts[rows], self.weights[rows]
        return Labels(*parts, constants=self.constants, given=self.given, shared=self.shared)

    def values(self, quantity: Quantity) -> np.ndarray:
        if quantity not in self._values:
            self._values[quantity] = quantity.on(self.table.columns)
        return self._values[quantity]

    def verdicts_of(self, atom: Atom) -> np.ndarray:
        if atom not in self._verdicts:
            self._verdicts[atom] = atom.on(self.table.columns)
        return self._verdicts[atom]

    def quantity_length(self, quantity: Quantity) -> float:
        """Less that of the operation and the coefficient which its first column does not need."""
        if quantity not in self._lengths:
            width = self.table.width
            first = Quantity.of_pair(0).length(width) - math.log(width)
            self._lengths[quantity] = quantity.length(width) - first
        return self._lengths[quantity]

    def atom_length(self, atom: Atom) -> float:
        if (atom.quantity, atom.relation, atom.constant) in self._free:
            return 0.0
        return self.quantity_length(atom.quantity) + atom.cost

    def wrong(self, logic: Logic) -> np.ndarray:
        return (logic.covered(self.verdicts_of, self.rows) == logic.sign) != self.verdicts

    def errors(self, logic: Logic) -> float:
        return float(self.weights @ self.wrong(logic))

    def cost(self, logic: Logic) -> float:
        return logic.length(self.atom_length) + mistakes_cost(self.errors(logic), self.total)

    def constant_logic(self) -> Logic:
        return min(Logic.always(False), Logic.always(True), key=self.errors)

    def decided_by(self, atom: Atom, logic: Logic) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose verdict depends on the atom, and what the atom should say on each."""
        if_on, if_off = logic.if_and_unless(atom, self.verdicts_of, self.rows)
        rows = np.flatnonzero(if_on != if_off)
        return rows, if_on[rows] == self.verdicts[rows]

    def polished(self, logic: Logic) -> Logic:
        """With each constant at its best round number, and without what is not worth its length."""
        for _ in range(_POLISHING_ROUNDS):
            before = logic
            for atom in before.atoms:
                if atom in logic.atoms:
                    logic = logic.replaced(atom, self._retuned(atom, logic))
            logic = self._pruned(logic)
            if logic == before or len(before.atoms) == 1:
                break
        return logic

    def _pruned(self, logic: Logic) -> Logic:
        """A part that changes no verdict goes too, even if it is free."""
        cost, errors = self.cost(logic), self.errors(logic)
        better = [new for new in _shorter(logic) if self.cost(new) < cost]
        better = better or [new for new in _shorter(logic) if self.errors(new) <= errors]
        return self._pruned(min(better, key=self.cost)) if better else logic

    def _retuned(self, atom: Atom, logic: Logic) -> Atom:
        """The atom on the same quantity that, in its place, gives the shortest description."""
        rows, wanted = self.decided_by(atom, logic)
        gains = np.where(wanted, 1, -1) * self.weights[rows]
        values = self.values(atom.quantity)[rows]
        errors_if_off = self.errors(logic) + gains[self.verdicts_of(atom)[rows]].sum()
        is_gap = atom.quantity.gaps(self.table.columns)[rows] & (atom.on_gap is not None)
        is_usable = ~is_gap & np.isfinite(values)
        if atom.relation == "gap" or not is_usable.any():
            return atom

        at_gaps = gains[is_gap].sum()
        on_gap = bool(at_gaps > 0) if is_gap.any() else atom.on_gap
        gap_cost = GAP_COST * is_gap.any()
        found = list(self._options(atom.quantity, values[is_usable], gains[is_usable]))
        options = [replace(new, on_gap=on_gap, cost=new.cost + gap_cost) for new, _ in found]
        errors = errors_if_off - np.array([gain for _, gain in found]) - max(at_gaps, 0)
        lengths = [self._length_in_place_of(atom, option, logic) for option in options]
        costs = mistakes_cost(errors, self.total) + lengths
        return options[costs.round(9).argmin()] if options else atom

    def _length_in_place_of(self, atom: Atom, option: Atom, logic: Logic) -> float:
        """An atom that the rule already has need only be pointed to."""
        is_reused = option != atom and option in logic.atoms
        length = math.log(len(logic.atoms)) if is_reused else self.atom_length(option)
        # Where the data cannot tell, prefer what prints as `>` or `<`: the negation of `>=`.
        sign = next(sign for clause in logic.clauses for other, sign in clause if other == atom)
        strict = ">" if sign == logic.sign else ">="
        return length + 1e-7 * (option.relation != strict)

    def _options(
        self, quantity: Quantity, values: np.ndarray, gains: np.ndarray
    ) -> Iterator[tuple[Atom, float]]:
        """Atoms of the quantity, each with the sum of `gains` where it holds."""
        kind = quantity.kind(self.table.kinds)
        given = [atom for atom in self.given if atom.quantity == quantity]
        for atom in plain_atoms(quantity) + given:
            if kind != Kind.CATEGORY or atom.relation == "==":
                yield atom, gains[atom.holds(values)].sum()
        if self.constants and not (kind == Kind.CATEGORY and quantity.is_signed):
            yield from round_atoms(quantity, values, gains, kind)


def _shorter(logic: Logic) -> Iterator[Logic]:
    """Without one clause, or without one literal."""
    for i, clause in enumerate(logic.clauses):
        before, after = logic.clauses[:i], logic.clauses[i + 1 :]
        yield logic.with_clauses(before + after)
        for k in range(len(clause) if len(clause) > 1 else 0):
            yield logic.with_clauses([*before, clause[:k] + clause[k + 1 :], *after])
