"""Thousands of rough atoms with their verdicts as bits, and a beam search for a clause of them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keras_nsr.search.conditions.atoms import Atom, Quantity, plain_atoms
from keras_nsr.search.conditions.labels import GAP_COST, Labels
from keras_nsr.search.conditions.logic import Clause, Literal
from keras_nsr.search.conditions.thresholds import bins_of, rough_atoms
from keras_nsr.search.table import Kind

_BINS = 24
_CATEGORIES = 64  # of a column that has more, the frequent ones take part


class Growth(NamedTuple):
    """A clause, the rows on which it holds as bits, and how much it tells beyond its length."""

    clause: Clause
    wanted: np.ndarray
    unwanted: np.ndarray
    merit: float


class Pool:
    """The atoms from which clauses are grown, on a sample in which every row counts alike."""

    def __init__(
        self, labels: Labels, quantities: Iterable[Quantity], known: Sequence[Atom]
    ) -> None:
        self._worth = labels.total / labels.rows  # of a row
        self._atoms: list[Atom] = []
        bits, lengths, families = [], [], []
        groups = [(quantity, self._atoms_of(labels, quantity)) for quantity in quantities]
        groups += [(atom.quantity, [atom]) for atom in known]
        for index, (quantity, atoms) in enumerate(groups):
            is_known = len(atoms) == 1
            length = labels.quantity_length(quantity)
            lengths += [labels.atom_length(a) if is_known else length + a.cost for a in atoms]
            families += [2 * index + (atom.relation == "==") for atom in atoms]
            bits.append(_packed(_verdicts(labels, quantity, atoms)))
            self._atoms += atoms
        self._bits = np.concatenate([_packed(np.zeros((0, labels.rows), bool)), *bits])
        # A literal's index is its atom's, plus the number of atoms if it is negated.
        self._lengths = np.tile(lengths, 2) + math.log(2)
        self._families = np.concatenate([2 * np.array(families), 2 * np.array(families) + 1])

    def _atoms_of(self, labels: Labels, quantity: Quantity) -> list[Atom]:
        kind, gaps = quantity.kind(labels.table.kinds), quantity.gaps(labels.table.columns)
        values = labels.values(quantity)
        values = values[~gaps & np.isfinite(values)]
        atoms = plain_atoms(quantity)
        if kind == Kind.CATEGORY and quantity.is_signed:
            atoms = [atom for atom in atoms if atom.relation == "=="]
        elif labels.constants and len(values):
            bins = bins_of(values, _CATEGORIES if kind == Kind.CATEGORY else _BINS)
            atoms += rough_atoms(quantity, bins, kind)
        if not gaps.any():
            return atoms
        atoms = [
            replace(atom, on_gap=verdict, cost=atom.cost + GAP_COST)
            for atom in atoms
            for verdict in (False, True)
        ]
        is_a_column = len(quantity.sum.columns) == 1
        return atoms + [Atom(quantity, "gap", on_gap=True, cost=GAP_COST)] * is_a_column

    def grown(
        self, start: Clause, wanted: np.ndarray, unwanted: np.ndarray, widths: Sequence[int]
    ) -> Iterator[tuple[Clause, float]]:
        """Longer clauses, each with the weight of the wanted rows less the unwanted that it covers.

        Args:
            start: The literals to begin with.
            wanted: The rows that it should cover, of those on which `start` holds.
            unwanted: Likewise, those that it should not.
            widths: How many clauses go on, after each literal that is added.
        """
        odds = wanted.sum() / max(1, (wanted | unwanted).sum())
        beam = [Growth(start, _packed(wanted), _packed(unwanted), 0.0)] if odds else []
        had_a_winner = False
        for width in widths:
            longer = [new for old in beam for new in self._extensions(old, odds, width)]
            longer.sort(key=lambda growth: -growth.merit)
            beam = list({frozenset(growth.clause): growth for growth in longer}.values())[:width]
            for clause, right, wrong, _ in beam:
                yield clause, self._worth * float(_count(right) - _count(wrong))
            if not beam or had_a_winner:
                return
            had_a_winner = not beam[0].unwanted.any()  # two short literals may yet beat a long one
            beam = [growth for growth in beam if growth.unwanted.any()]

    def _extensions(self, growth: Growth, odds: float, most: int) -> Iterator[Growth]:
        """The clause with each of the best literals added."""
        merits = self._merits(growth, odds)
        for index in self._best_of_their_families(merits, most):
            is_negated, atom = divmod(index, len(self._atoms))
            bits = ~self._bits[atom] if is_negated else self._bits[atom]
            clause = (*growth.clause, Literal(self._atoms[atom], not is_negated))
            yield Growth(clause, growth.wanted & bits, growth.unwanted & bits, merits[index])

    def _merits(self, growth: Growth, odds: float) -> np.ndarray:
        """For each literal, FOIL's information gain less the length of the clause with it."""
        right, wrong = self._counts(growth.wanted), self._counts(growth.unwanted)
        precision = (right + odds) / (right + wrong + 1)
        gains = self._worth * right * np.log(precision / odds)
        lengths = self._lengths + _length_of(growth.clause)
        helps = (right > 0) & (wrong < _count(growth.unwanted))
        return np.where(helps, gains - lengths, -np.inf)

    def _best_of_their_families(self, merits: np.ndarray, most: int) -> list[int]:
        """Literals of one family differ only in their threshold, so one stands for them all."""
        ranked = np.argsort(-merits, kind="stable")[: most * 4 * _BINS]
        ranked = ranked[np.isfinite(merits[ranked])]
        _, first_of_each = np.unique(self._families[ranked], return_index=True)
        return ranked[np.sort(first_of_each)[:most]].tolist()

    def _counts(self, rows: np.ndarray) -> np.ndarray:
        """For each literal, on how many of the rows it holds."""
        counts = _count(self._bits & rows)
        return np.concatenate([counts, _count(rows) - counts])


def _length_of(clause: Clause) -> float:
    """Near enough to rank clauses with as many literals."""
    return sum(atom.cost + 4 * len(atom.quantity.sum.columns) for atom, _ in clause)


def _verdicts(labels: Labels, quantity: Quantity, atoms: list[Atom]) -> np.ndarray:
    values, gaps = labels.values(quantity), quantity.gaps(labels.table.columns)
    verdicts = np.array([atom.holds(values) for atom in atoms], bool).reshape(-1, len(values))
    verdicts[:, gaps] = np.array([bool(atom.on_gap) for atom in atoms], bool)[:, None]
    return verdicts


def _packed(verdicts: np.ndarray) -> np.ndarray:
    """Along the last axis, 64 to a word."""
    padded = np.zeros((*verdicts.shape[:-1], -(-verdicts.shape[-1] // 64) * 64), bool)
    padded[..., : verdicts.shape[-1]] = verdicts
    return np.packbits(padded, axis=-1).view("uint64")


def _count(bits: np.ndarray) -> np.ndarray:
    return np.bitwise_count(bits).sum(axis=-1, dtype="int32")
