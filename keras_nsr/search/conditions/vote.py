"""Weighted votes of comparisons, for logits that no short formula reproduces."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import sympy

from keras_nsr._core.symbols import as_number, number
from keras_nsr.search.conditions.atoms import Atom, Quantity, plain_atoms, quantities_of
from keras_nsr.search.conditions.thresholds import bins_of, rough_atoms
from keras_nsr.search.table import Columns, Kind, Pair

_MAX_ROWS = 20_000
_BINS = 128
_AS_LOGIC_UP_TO = 7  # atoms
_WORTH = 1e-3  # share of the logits' variance that an atom must explain, where values matter


@dataclass(frozen=True)
class Vote:
    """`weights[0] + Σ weights[i + 1] · atoms[i]`."""

    atoms: tuple[Atom, ...]
    weights: np.ndarray

    def logits(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        total = np.full(len(columns[0]), self.weights[0])
        for atom, weight in zip(self.atoms, self.weights[1:], strict=True):
            total += weight * atom.on(columns)
        return total

    def value(self, names: Sequence[sympy.Symbol]) -> Any:
        terms = [1, *(as_number(atom.formula(names)) for atom in self.atoms)]
        return sympy.Add(*(number(w) * term for w, term in zip(self.weights, terms, strict=True)))

    def holds(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        return self.logits(columns) > 0

    def formula(self, names: Sequence[sympy.Symbol]) -> Any:
        if len(self.atoms) > _AS_LOGIC_UP_TO:
            return sympy.Gt(self.value(names), 0, evaluate=False)
        inputs = sympy.symbols(f"b:{len(self.atoms)}", cls=sympy.Dummy)
        cases = product((0, 1), repeat=len(inputs))
        true = [list(case) for case in cases if self.weights @ (1, *case) > 0]
        forms = (sympy.SOPform(inputs, true), sympy.POSform(inputs, true))
        atoms = {b: atom.formula(names) for b, atom in zip(inputs, self.atoms, strict=True)}
        formula = min(forms, key=sympy.count_ops).xreplace(atoms)
        return min(formula, sympy.simplify(formula), key=sympy.count_ops)


class _Histogram:
    """One quantity's atoms. Its rows are binned, so that sums over all the atoms are quick."""

    def __init__(self, quantity: Quantity, columns: Columns, constants: bool) -> None:
        self.values = quantity.on(columns)
        bins = bins_of(self.values, _BINS)
        self.atoms = plain_atoms(quantity)
        if constants:
            self.atoms += rough_atoms(quantity, bins, Kind.NUMBER)
        self._bins = np.searchsorted(bins.starts, self.values, "right") - 1
        self._members = np.array([atom.holds(bins.starts) for atom in self.atoms], float)

    def totals(self, weights: np.ndarray) -> np.ndarray:
        """For each atom, the weight of the rows where it holds."""
        return self._members @ np.bincount(self._bins, weights)


def find_vote(
    columns: Sequence[np.ndarray],
    logits: np.ndarray,
    pairs: Sequence[Pair],
    size: int,
    *,
    constants: bool,
    signs_only: bool,
) -> Vote:
    """Adds the atom that best explains what is left of the logits, until none helps.

    With `signs_only`, rows near a logit of zero count most, and it stops once all signs agree.
    """
    emphasis = (
        0.01 + 1 / np.cosh(np.clip(logits / 2, -30, 30)) if signs_only else np.ones(len(logits))
    )
    if len(logits) > _MAX_ROWS:
        rng = np.random.default_rng(0)
        rows = rng.choice(len(logits), _MAX_ROWS, replace=False, p=emphasis / emphasis.sum())
        columns, logits, emphasis = [c[rows] for c in columns], logits[rows], emphasis[rows]
    histograms = [_Histogram(q, columns, constants) for q in quantities_of(pairs, constants)]
    histograms = [histogram for histogram in histograms if histogram.atoms]
    candidates = [(atom, histogram) for histogram in histograms for atom in histogram.atoms]
    root = np.sqrt(emphasis)

    def products(vector: np.ndarray) -> np.ndarray:
        """The vector's inner product with every candidate's weighted column."""
        return np.concatenate([[], *(h.totals(root * vector) for h in histograms)])

    def mistakes(fitted: np.ndarray) -> int:
        return int(((fitted > 0) != (logits > 0)).sum())

    # Forward selection by Gram-Schmidt: `fresh` is what each candidate adds to those chosen.
    design, basis = (np.ones((size + 1, len(logits))) for _ in range(2))
    residual, fresh, pull = root * logits, products(root), products(root * logits)
    atoms: list[Atom] = []
    least_gain = 0.0 if signs_only else _WORTH * emphasis.sum() * np.var(logits)
    for k in range(size + 1):
        column = root * design[k]
        column -= (basis[:k] @ column) @ basis[:k]
        basis[k] = column / np.linalg.norm(column)
        overlap, step = products(basis[k]), basis[k] @ residual
        residual, fresh, pull = (
            residual - step * basis[k],
            fresh - overlap**2,
            pull - step * overlap,
        )
        fitted = logits - residual / root
        gains = np.where(fresh > 1e-6, pull**2 / np.maximum(fresh, 1e-6), 0.0)
        if k == size or gains.max(initial=0) <= least_gain or (signs_only and not mistakes(fitted)):
            break
        atom, histogram = candidates[gains.argmax()]
        atoms.append(atom)
        design[k + 1] = atom.holds(histogram.values)

    design = design[: len(atoms) + 1]
    gram, moments = (design * emphasis) @ design.T, design @ (emphasis * logits)

    def solve(used: list[int]) -> tuple[np.ndarray, np.ndarray]:
        weights = np.linalg.lstsq(gram[np.ix_(used, used)], moments[used])[0].round(4)
        return weights, weights @ design[used]

    used = list(range(len(atoms) + 1))
    if signs_only and not mistakes(fitted):  # drop what changes no verdict
        for k in used[:0:-1]:
            rest = [i for i in used if i != k]
            used = used if mistakes(solve(rest)[1]) else rest
    return Vote(tuple(atoms[k - 1] for k in used[1:]), solve(used)[0])
