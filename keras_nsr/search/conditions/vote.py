"""Weighted votes of comparisons, for logits that no short formula reproduces."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import sympy

from keras_nsr._core.symbols import as_number, number
from keras_nsr.search.conditions.labels import bins_of, rough_atoms, with_a_round_threshold
from keras_nsr.search.conditions.logic import Atom, Quantity, plain_atoms, quantities_of
from keras_nsr.search.regression import least_squares
from keras_nsr.search.table import Columns, Kind, Pair

_MAX_ROWS = 20_000
_BINS = 128
_NEGLIGIBLE = 1e-6  # the squared length of a candidate that adds nothing new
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
    emphasis = np.ones(len(logits))
    if signs_only:
        emphasis = 0.01 + 1 / np.cosh(np.clip(logits / 2, -30, 30))
    if len(logits) > _MAX_ROWS:
        rng = np.random.default_rng(0)
        rows = rng.choice(len(logits), _MAX_ROWS, replace=False, p=emphasis / emphasis.sum())
        columns, logits, emphasis = [c[rows] for c in columns], logits[rows], emphasis[rows]
    histograms = [_Histogram(q, columns, constants) for q in quantities_of(pairs, constants)]
    selection = _ForwardSelection([h for h in histograms if h.atoms], logits, emphasis)
    least_gain = 0.0 if signs_only else _WORTH * emphasis.sum() * np.var(logits)

    def is_done() -> bool:
        return signs_only and _have_same_signs(selection.fitted, logits)

    while len(selection.atoms) < size and not is_done():
        gains = selection.gains()
        if gains.max(initial=0) <= least_gain:
            break
        selection.add(int(gains.argmax()))
    return _fitted_vote(selection, logits, emphasis, prune=is_done())


class _ForwardSelection:
    """Weighted least squares on a growing list of atoms, kept orthogonal by Gram-Schmidt.

    Attributes:
        atoms: Those chosen so far.
        design: A row of ones, and then each atom's verdicts.
    """

    def __init__(
        self, histograms: list[_Histogram], logits: np.ndarray, emphasis: np.ndarray
    ) -> None:
        self.atoms: list[Atom] = []
        self.design: list[np.ndarray] = []
        self._histograms = histograms
        self._candidates = [(atom, h) for h in histograms for atom in h.atoms]
        self._logits, self._root = logits, np.sqrt(emphasis)
        self._basis = np.zeros((0, len(logits)))
        self._residual = self._root * logits
        # For each candidate's part outside the basis: its squared length, and its inner product
        # with the residual.
        self._squares = self._products(self._root)
        self._with_residual = self._products(self._residual)
        self._project_out(np.ones(len(logits)))

    @property
    def fitted(self) -> np.ndarray:
        return self._logits - self._residual / self._root

    def gains(self) -> np.ndarray:
        """The squared error that each candidate would remove."""
        gains = self._with_residual**2 / np.maximum(self._squares, _NEGLIGIBLE)
        return np.where(self._squares > _NEGLIGIBLE, gains, 0.0)

    def add(self, candidate: int) -> None:
        atom, histogram = self._candidates[candidate]
        self.atoms.append(with_a_round_threshold(atom, histogram.values))
        self._project_out(atom.holds(histogram.values).astype(float))

    def _project_out(self, verdicts: np.ndarray) -> None:
        self.design.append(verdicts)
        direction = self._root * verdicts
        direction -= (self._basis @ direction) @ self._basis
        direction /= np.linalg.norm(direction)
        self._basis = np.vstack([self._basis, direction])
        overlaps, step = self._products(direction), direction @ self._residual
        self._residual = self._residual - step * direction
        self._squares = self._squares - overlaps**2
        self._with_residual = self._with_residual - step * overlaps

    def _products(self, vector: np.ndarray) -> np.ndarray:
        """The vector's inner product with every candidate's weighted verdicts."""
        return np.concatenate([[], *(h.totals(self._root * vector) for h in self._histograms)])


def _fitted_vote(
    selection: _ForwardSelection, logits: np.ndarray, emphasis: np.ndarray, prune: bool
) -> Vote:
    """With `prune`, it drops each atom that changes no sign, from the last to the first."""
    design = np.array(selection.design)
    gram, moments = (design * emphasis) @ design.T, design @ (emphasis * logits)

    def weights(used: list[int]) -> np.ndarray:
        return least_squares(gram[np.ix_(used, used)], moments[used]).coefficients.round(4)

    used = list(range(len(design)))
    for k in reversed(used[1:] if prune else []):
        rest = [i for i in used if i != k]
        if _have_same_signs(weights(rest) @ design[rest], logits):
            used = rest
    return Vote(tuple(selection.atoms[k - 1] for k in used[1:]), weights(used))


def _have_same_signs(fitted: np.ndarray, logits: np.ndarray) -> bool:
    return np.array_equal(fitted > 0, logits > 0)
