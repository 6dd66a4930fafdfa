"""The simplest and/or/not of up to three comparisons that gives a set of verdicts.

The caller names the operands. This settles the relations, the constants and the
connectives, by the smallest total description length of the formula and its mistakes.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from keras_nsr.search import truth_tables
from keras_nsr.search.atoms import Atom, Pair, Scale, label_cost, scales

_SEARCH_ROWS = 8_000  # the winners are then polished on all rows
_BEAM = (48, 12, 8)  # wide at first: neither half of an exclusive or shows on its own
_FINALISTS = 4
_LITERAL_COST = 1.0


@dataclass(frozen=True)
class Logic:
    """A truth table over atoms; atom `i` is bit `i` of the table's index."""

    atoms: tuple[Atom, ...]
    table: np.ndarray
    errors: float
    cost: float

    def cells(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        bits = [atom.holds(atom.quantity.on(columns)) for atom in self.atoms]
        return _cells(bits, len(columns[0]))

    def holds(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        return self.table[self.cells(columns)]

    @property
    def pairs(self) -> list[Pair]:
        return [(atom.quantity.left, atom.quantity.right) for atom in self.atoms]

    @property
    def is_final(self) -> bool:
        """It makes no mistake, and has no constant that might stand in for a comparison."""
        return self.errors == 0 and all(atom.cost <= 0 for atom in self.atoms)

    def formula(self, names: Sequence[sympy.Symbol]) -> Any:
        return truth_tables.formula(self.table, lambda i, no: self.atoms[i].formula(names, no))


def find_logic(
    columns: Sequence[np.ndarray],
    verdicts: np.ndarray,
    weights: np.ndarray,
    pairs: Sequence[Pair],
    *,
    constants: bool,
    times: frozenset[int] = frozenset(),
) -> Logic:
    """The cheapest formula found over `pairs` of columns. `times` lists datetime columns."""
    # Naming a comparison costs what it takes to pick it out from all the possible ones.
    atom_cost = math.log(3 * len(columns) ** 2)

    def search(rows: Any, scale: Any, chosen: Sequence[Pair]) -> _Search:
        found = scales([column[rows] for column in columns], chosen, constants, times)
        return _Search(found, verdicts[rows], weights[rows] * scale, atom_cost)

    rows, scale = balanced_sample(verdicts, _SEARCH_ROWS, np.random.default_rng(0))
    rough = search(rows, scale / scale.mean(), pairs)
    finalists = rough.finalists()
    if len(rows) < len(verdicts):
        bar = 1.1 * min(logic.cost for logic in finalists) + 30
        finalists = [logic for logic in finalists if logic.cost <= bar]
        full = search(slice(None), 1.0, [pair for logic in finalists for pair in logic.pairs])
        finalists = [full.polish(logic.atoms) for logic in finalists]
    return min(finalists, key=lambda logic: logic.cost)


def balanced_sample(
    verdicts: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `size` rows that keep a rare class, and how many rows each stands for."""
    rare, common = sorted((np.flatnonzero(verdicts), np.flatnonzero(~verdicts)), key=len)
    first = min(len(rare), size // 2)
    rows, scale = [], []
    for group, count in ((rare, first), (common, min(len(common), size - first))):
        rows.append(rng.choice(group, count, replace=False))
        scale.append(np.full(count, len(group) / max(count, 1)))
    return np.concatenate(rows), np.concatenate(scale)


def _cells(bits: Sequence[np.ndarray], rows: int) -> np.ndarray:
    return sum((bit.astype(int) << i for i, bit in enumerate(bits)), np.zeros(rows, int))


class _Search:
    def __init__(
        self, found: list[Scale], verdicts: np.ndarray, weights: np.ndarray, atom_cost: float
    ) -> None:
        self.scales = {scale.quantity: scale for scale in found}
        self.verdicts, self.weights, self.atom_cost = verdicts, weights, atom_cost
        self.total = weights.sum()

    def finalists(self) -> list[Logic]:
        """The cheapest polished formula of each size."""
        beam: list[tuple[Atom, ...]] = [()]
        best = [self.fit(())]
        for width in _BEAM:
            ranked = sorted(
                (e for atoms in beam for e in self.extensions(atoms)), key=lambda e: e[0]
            )
            beam = list({frozenset(atoms): atoms for _, atoms in ranked}.values())[:width]
            if not beam:
                break
            polished = [self.polish(self.exchange(atoms)) for atoms in beam[:_FINALISTS]]
            best.append(min(polished, key=lambda logic: logic.cost))
            beam.append(best[-1].atoms)
            if best[-1].is_final:
                break
        return best

    def extensions(self, atoms: tuple[Atom, ...]) -> Iterable[tuple[float, tuple[Atom, ...]]]:
        """For each quantity, the atom that tells most about the verdicts, given `atoms`."""
        count = 2 ** (len(atoms) + 1)
        groups = 2 * self.cells(atoms) + self.verdicts
        everything = np.bincount(groups, self.weights, count)
        for scale in self.scales.values():
            candidates, costs, _ = scale.rough_atoms
            if candidates:
                inside = scale.totals(groups, count, self.weights)
                split = np.concatenate([inside, everything - inside], axis=1)
                costs = costs + label_cost(split[:, ::2], split[:, 1::2]).sum(axis=1)
                paid = sum(atom.cost for atom in atoms)
                yield costs.min() + paid, (*atoms, candidates[costs.argmin()])

    def exchange(self, atoms: tuple[Atom, ...]) -> tuple[Atom, ...]:
        """Chooses each atom again, now that the others are known."""
        for _ in range(2 * len(atoms) if len(atoms) > 1 else 0):
            atoms = min(self.extensions(atoms[1:]), key=lambda e: e[0])[1]
        return atoms

    def polish(self, atoms: tuple[Atom, ...]) -> Logic:
        """Moves each constant to the best round number, until none moves."""
        logic = self.fit(atoms, rough=True)
        for _ in range(4):
            before = logic.atoms
            for slot in range(len(atoms)):
                logic = self.fit(self.retuned(logic, slot))
            if logic.atoms == before:
                break
        return logic

    def retuned(self, logic: Logic, slot: int) -> tuple[Atom, ...]:
        cells, bit = self.cells(logic.atoms), 1 << slot
        wrong_if_on = logic.table[cells | bit] != self.verdicts
        wrong_if_off = logic.table[cells & ~bit] != self.verdicts
        rows = np.flatnonzero(wrong_if_on != wrong_if_off)
        gains = np.where(wrong_if_off[rows], 1, -1) * self.weights[rows]
        errors = self.weights[wrong_if_off].sum()
        options = list(self.scales[logic.atoms[slot].quantity].exact_atoms(rows, gains))
        if not len(rows) or not options:
            return logic.atoms
        # Where the data cannot tell, prefer what prints as `>` or `<`: the negation of `>=`.
        on = np.arange(len(logic.table)) & bit > 0
        strict = ">" if logic.table[on].sum() >= logic.table[~on].sum() else ">="
        costs = [
            atom.cost + self.error_cost(errors - gain) + 1e-7 * (atom.relation != strict)
            for atom, gain in options
        ]
        best = options[int(np.argmin(np.round(costs, 9)))][0]
        return (*logic.atoms[:slot], best, *logic.atoms[slot + 1 :])

    def fit(self, atoms: tuple[Atom, ...], rough: bool = False) -> Logic:
        """The cheapest truth table over `atoms`."""
        tables, sizes = truth_tables.all_tables(len(atoms))
        groups = 2 * self.cells(atoms) + self.verdicts
        counts = np.bincount(groups, self.weights, 2 * tables.shape[1])
        errors = tables @ counts[::2] + ~tables @ counts[1::2]
        costs = self.error_cost(errors) + _LITERAL_COST * sizes
        if rough:  # before its constants are tuned, an atom may seem to be of no use
            costs = np.where(sizes >= len(atoms), costs, np.inf)
        best = costs.argmin()
        cost = costs[best] + sum(self.atom_cost + atom.cost for atom in atoms)
        return Logic(atoms, tables[best], float(errors[best]), float(cost))

    def error_cost(self, errors: Any) -> Any:
        capped = np.minimum(errors, self.total / 2)
        return label_cost(capped, self.total - capped) + errors - capped

    def cells(self, atoms: Sequence[Atom]) -> np.ndarray:
        bits = [atom.holds(self.scales[atom.quantity].values) for atom in atoms]
        return _cells(bits, len(self.verdicts))
