"""Sparse regression: the few terms, out of all products and quotients, that explain some numbers.

Forward selection adds the term that takes most from the residual (orthogonal least squares). It
goes on past what is needed, since the residual vanishes once the true terms are among the chosen,
and backward elimination then leaves only those.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from scipy.linalg import solve_triangular

from keras_nsr.search.regression import least_squares
from keras_nsr.search.round_numbers import description_length
from keras_nsr.search.sums import (
    ONE,
    Term,
    column_term,
    inverse,
    is_linear,
    product,
    term_length,
)
from keras_nsr.search.table import Kind, Pair, Table, Use, centered, filled, unit_of
from keras_nsr.search.values.target import Target
from keras_nsr.search.values.value import Form, as_floats

_ALIKE = 0.9  # the correlation of two columns whose difference is a factor of its own
_DIFFERENCES = 12
_ROWS = 2_000

_FACTORS = 20  # that take part in products, of a table that has more
_ADDED = 20  # terms
_PATIENCE = 3  # terms in a row that are not worth their length
_INDEPENDENT = 1e-7  # the share of a term's size that the chosen terms must leave unexplained
_PART = 1e-6  # likewise, the share in another term that lets that one take its place
_FLOAT_NOISE = 1e-14
_EQUIVALENTS = 12


class Factors:
    """A table with zeros in its gaps.

    Attributes:
        columns: As int64 or float64.
        numbers: The indices of those that hold numbers or durations, and vary.
        plain: The terms that are one column.
        multipliable: Those that may be a factor of a product. A date is one only in a difference.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.columns = [filled(column) for column in table.columns]
        usable = table.informative(Kind.NUMBER, Kind.DURATION, Kind.DATE, use=Use.IN_VALUES)
        # Of two columns that say the same, an integer one keeps a sum exact.
        usable.sort(key=lambda i: self.columns[i].dtype.kind == "f")
        dates = [i for i in usable if table.kinds[i] == Kind.DATE]
        self.numbers = numbers = [i for i in usable if i not in dates]
        changes = [pair for pair in table.changes if set(pair) <= set(numbers)]
        alike = [pair for pair in self._alike(numbers) if pair[::-1] not in changes]
        differences = [(b, a) for a, b in combinations(dates, 2)] + alike + changes
        pairs: list[Pair] = [(i, None) for i in numbers]
        self.plain: list[Term] = [column_term(i) for i in usable]
        pairs += differences[:_DIFFERENCES]
        self.multipliable: list[Term] = [((pair, 1),) for pair in pairs]

    def _alike(self, numbers: list[int]) -> list[tuple[int, int]]:
        """Pairs whose difference is small beside either, and so would not be found term by term."""
        if len(numbers) < 2:
            return []
        stride = max(1, len(self.table) // _ROWS)
        x = np.column_stack([centered(self.columns[i][::stride]) for i in numbers])
        covariances = np.cov((x / unit_of(x).max()).T)
        totals = np.add.outer(np.diag(covariances), np.diag(covariances))
        likeness = np.triu(2 * covariances / np.maximum(totals, 1e-300), k=1)
        order = np.argsort(-likeness, axis=None, kind="stable")
        best = order[: np.count_nonzero(likeness > _ALIKE)]
        return [(numbers[b], numbers[a]) for a, b in (divmod(i, len(numbers)) for i in best)]

    def at(self, rows: np.ndarray) -> list[np.ndarray]:
        return [column[rows] for column in self.columns]


@dataclass(frozen=True, eq=False)
class _Entry:
    """A term with its weighted values, scaled to length 1. One that is below is multiplied by y."""

    term: Term
    is_below: bool
    values: np.ndarray
    scale: float


def select(
    factors: Factors,
    rows: np.ndarray,
    target: Target,
    pivot: Term | None = None,
    most_added: int = _ADDED,
) -> Form:
    """The terms that explain `target` on these rows. With a `pivot`, they may form a quotient."""
    problem = _Problem(factors, rows, target.take(rows), pivot)
    start = problem.pruned(problem.linear_start())
    chosen = problem.forward(start, most_added)
    chosen = problem.exchanged(problem.pruned(chosen))
    above = tuple(entry.term for entry in chosen if not entry.is_below)
    below = tuple(entry.term for entry in chosen if entry.is_below)
    return Form(above, below, pivot or ONE)


def row_weights(y: np.ndarray) -> np.ndarray:
    """So that a few very large values do not decide a fit."""
    offsets = centered(y)
    distances = np.abs(offsets - np.median(offsets))
    typical = np.median(distances) or distances.max() or 1.0
    return 1 / (1 + distances / (3 * typical))


class _Problem:
    def __init__(
        self, factors: Factors, rows: np.ndarray, target: Target, pivot: Term | None
    ) -> None:
        self.factors, self.columns, self.rows = factors, factors.at(rows), len(rows)
        self.pivot, self.y = pivot, target.values.astype("float64")
        self.weights = row_weights(target.values)
        if pivot is None:
            goal, margins = centered(target.values), target.precision.slack(target.values)
        else:
            scale = as_floats(pivot, self.columns)
            self.weights = self.weights * row_weights(scale)
            goal, margins = self.y * scale, target.precision.slack(target.values) * scale
        self.unit = float(unit_of(goal))
        self.goal = self.weights * (goal / self.unit)
        noise = _FLOAT_NOISE * np.linalg.norm(self.goal)
        self.floor = (
            max(np.linalg.norm(self.weights * (margins / self.unit)) / 4, noise, 1e-100) ** 2
        )
        self.equivalents: list[Term] = []

    def entry(self, term: Term, is_below: bool = False) -> _Entry:
        values = as_floats(term, self.columns, center=not is_below)
        values, scale = _normalized(self.weights * values * (self.y if is_below else 1))
        return _Entry(term, is_below, values, float(scale))

    def length(self, entry: _Entry) -> float:
        """A coefficient needs more digits the more rows there are."""
        return term_length(entry.term, self.factors.table.width) + math.log(self.rows) / 2

    def nats(self, squares: float | np.ndarray) -> float | np.ndarray:
        """What it costs to put right errors with this sum of squares, up to a constant."""
        return self.rows / 2 * np.log(np.maximum(squares, self.floor))

    def linear_start(self) -> list[_Entry]:
        """The constant and every column, if the rows are enough. Products then need only add."""
        terms = [ONE, *self.factors.plain] if self.rows > 2 * len(self.factors.plain) else [ONE]
        return _independent([self.entry(term) for term in terms])

    def pruned(self, entries: list[_Entry]) -> list[_Entry]:
        """Without the terms that are not worth their length. The constant stays."""
        design = _design(entries)
        basis, triangle = np.linalg.qr(design)
        inverted = solve_triangular(triangle, np.eye(len(entries)), check_finite=False)
        projected = basis.T @ self.goal
        squares = float(np.sum((self.goal - basis @ projected) ** 2))
        lengths = np.array([self.length(entry) for entry in entries])
        is_kept = np.ones(len(entries), bool)
        # A row of `inverted` is the direction that only its term explains.
        while is_kept[1:].any():
            sizes = np.maximum(np.sum(inverted**2, axis=1), 1e-300)
            rises = (inverted @ projected) ** 2 / sizes
            losses = self.nats(squares + rises) - self.nats(squares) - lengths
            losses[~is_kept], losses[0] = np.inf, np.inf
            if losses[worst := losses.argmin()] > 0:
                break
            is_kept[worst], squares = False, squares + rises[worst]
            inverted -= np.outer(inverted @ inverted[worst], inverted[worst] / sizes[worst])
        return [entry for entry, kept in zip(entries, is_kept, strict=True) if kept]

    def forward(self, chosen: list[_Entry], most_added: int) -> list[_Entry]:
        basis = np.linalg.qr(_design(chosen)).Q.T
        residual = self.goal - (basis @ self.goal) @ basis
        candidates = _Candidates(self, self._likely_factors(residual), basis)
        in_vain = 0
        for _ in range(min(most_added, self.rows // 3 - len(chosen))):
            squares = residual @ residual
            if squares <= self.floor or in_vain == _PATIENCE:
                break
            entry = candidates.best(residual)
            direction = _fresh_part(entry.values, basis)
            if direction is None:
                break
            chosen, basis = [*chosen, entry], np.vstack([basis, direction])
            residual = residual - (direction @ residual) * direction
            is_worth_it = self.nats(squares) - self.nats(residual @ residual) > self.length(entry)
            in_vain = 0 if is_worth_it else in_vain + 1
            candidates.after(entry, basis)
        self.equivalents = candidates.explained()
        return chosen

    def _likely_factors(self, residual: np.ndarray) -> list[Term]:
        """Those that occur in the products which go best with the residual."""
        terms = self.factors.multipliable
        if len(terms) <= _FACTORS:
            return terms
        x = _normalized(np.array([as_floats(term, self.columns) for term in terms]))[0]
        inverses = _normalized(np.array([as_floats(inverse(t), self.columns) for t in terms]))[0]
        scores = np.zeros(len(terms))
        for others in (x, inverses):
            statistics = self._score_statistics(x, others, residual)
            as_either_factor = [statistics.max(axis)[1:] for axis in (0, 1)]
            scores = np.maximum.reduce([scores, *as_either_factor])
        plain = np.abs(np.nan_to_num(_normalized(x - x.mean(axis=1, keepdims=True))[0] @ self.goal))
        by_plain, by_score = np.argsort([-plain, -scores], kind="stable")
        best = [*by_plain[: _FACTORS // 3], *by_score]
        return [terms[i] for i in list(dict.fromkeys(best))[:_FACTORS]]

    def _score_statistics(
        self, left: np.ndarray, right: np.ndarray, residual: np.ndarray
    ) -> np.ndarray:
        """The score test of the residual against each product of a row of `left` and of `right`.

        The first row and column are for a factor of 1.
        """
        left, right = (_with_ones(m - m.mean(axis=1, keepdims=True)) for m in (left, right))
        sums = (left * (self.weights * residual)) @ right.T
        variances = (left**2 * residual**2 * self.weights**2) @ right.T**2
        return sums**2 / np.maximum(variances, 1e-300)

    def exchanged(self, chosen: list[_Entry]) -> list[_Entry]:
        """Where columns depend on each other, several sums are equal. This finds a short one."""
        terms = {entry.term for entry in chosen}
        basis = np.linalg.qr(_design(chosen)).Q.T
        others = [self.entry(term) for term in self.equivalents if term not in terms]
        others = [entry for entry in others if _fresh_part(entry.values, basis) is None]
        cost = cache(self._cost)
        for other in sorted(others, key=self.length)[:_EQUIVALENTS]:
            shares = least_squares(_design(chosen), other.values).coefficients
            parts = [k for k in range(1, len(chosen)) if abs(shares[k]) > _PART]
            swaps = [self.pruned([*chosen[:k], other, *chosen[k + 1 :]]) for k in parts]
            chosen = min([chosen, *swaps], key=lambda entries: cost(*entries))
        return chosen

    def _cost(self, *entries: _Entry) -> float:
        solution, residuals, _ = least_squares(_design(entries), self.goal)
        squares = np.sum(residuals**2)
        coefficients = solution * self.unit / [entry.scale for entry in entries]
        digits = description_length(np.char.mod("%.4g", coefficients[1:]).astype(float))
        return round(self.nats(squares) + sum(map(self.length, entries)) + digits, 3)


class _Candidates:
    """Every `left · right`, where the right is a factor, its inverse or its square's inverse.

    The left is a factor or a chosen term, so terms grow by a factor at a time. No product is
    formed until it is chosen: matrix products give their inner products with a vector.
    """

    def __init__(self, problem: _Problem, factors: list[Term], basis: np.ndarray) -> None:
        self._problem = problem
        divisors = [t for t in factors if len(np.unique(as_floats(t, problem.columns))) > 2]
        inverses = [inverse(term) for term in divisors]
        self._rights = [ONE, *factors, *inverses, *(product(term, term) for term in inverses)]
        values = [as_floats(term, problem.columns) for term in self._rights]
        self._right = _normalized(np.array(values))[0]
        self._right_lengths = np.array([self._length(term) for term in self._rights])
        self._lefts: list[tuple[Term, bool]] = []
        self._left = np.zeros((0, problem.rows))
        self._sizes = self._fresh = self._lengths = np.zeros((0, len(self._rights)))

        self._add([(term, False) for term in (ONE, *factors)], basis)
        others = [(term, False) for term in problem.factors.plain if term not in factors]
        self._add(others, basis, allowed=[ONE])
        if problem.pivot is not None:
            below = [term for term in (ONE, *divisors) if term != problem.pivot]
            self._add([(ONE, True)], basis, allowed=below)

    def _length(self, term: Term) -> float:
        return term_length(term, self._problem.factors.table.width)

    def _add(
        self, lefts: list[tuple[Term, bool]], basis: np.ndarray, allowed: list[Term] | None = None
    ) -> None:
        if not lefts:
            return
        problem = self._problem
        values = [
            as_floats(term, problem.columns, center=allowed == [ONE]) * (problem.y if below else 1)
            for term, below in lefts
        ]
        left = _normalized(problem.weights * np.array(values))[0]
        sizes = left**2 @ self._right.T**2
        explained = np.sum(((left[:, None] * basis) @ self._right.T) ** 2, axis=1)
        lengths = np.add.outer([self._length(term) for term, _ in lefts], self._right_lengths)
        lengths[:, [allowed is not None and term not in allowed for term in self._rights]] = np.inf
        self._lefts += lefts
        self._left = np.vstack([self._left, left])
        self._sizes = np.vstack([self._sizes, sizes])
        self._fresh = np.vstack([self._fresh, sizes - explained])
        self._lengths = np.vstack([self._lengths, lengths])

    def _is_fresh(self) -> np.ndarray:
        return self._fresh > 100 * _INDEPENDENT**2 * self._sizes

    def best(self, residual: np.ndarray) -> _Entry:
        pulls = (self._left * residual) @ self._right.T
        gains = np.divide(pulls**2, self._fresh, np.zeros_like(pulls), where=self._is_fresh())
        squares = residual @ residual
        costs = self._problem.nats(np.maximum(squares - gains, 1e-9 * squares)) + self._lengths
        costs[~self._is_fresh()] = np.inf
        left, right = divmod(int(costs.argmin()), len(self._rights))
        term, is_below = self._lefts[left]
        return self._problem.entry(product(term, self._rights[right]), is_below)

    def after(self, entry: _Entry, basis: np.ndarray) -> None:
        """Takes note that `entry` has been chosen, and has given `basis` its last row."""
        self._fresh = self._fresh - ((self._left * basis[-1]) @ self._right.T) ** 2
        if not (entry.is_below or is_linear(entry.term)):
            self._add([(entry.term, False)], basis)

    def explained(self) -> list[Term]:
        """The shortest terms that are sums of the chosen ones."""
        places = np.argwhere(~self._is_fresh() & (self._sizes > 0) & np.isfinite(self._lengths))
        places = places[np.argsort(self._lengths[tuple(places.T)], kind="stable")].tolist()
        terms = (
            product(self._lefts[i][0], self._rights[k]) for i, k in places[: 10 * _EQUIVALENTS]
        )
        return [term for term in dict.fromkeys(terms) if term != ONE]


def _design(entries: Sequence[_Entry]) -> np.ndarray:
    return np.array([entry.values for entry in entries]).T


def _normalized(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With length 1 along the last axis, unless all are zero; and the lengths that they had."""
    units = unit_of(values.T)[..., None]
    sizes = np.linalg.norm(values / units, axis=-1, keepdims=True)
    sizes = np.where(sizes > 0, sizes, 1.0)
    return values / units / sizes, (units * sizes)[..., 0]


def _with_ones(matrix: np.ndarray) -> np.ndarray:
    return np.vstack([np.ones(matrix.shape[1]), matrix])


def _fresh_part(values: np.ndarray, basis: np.ndarray) -> np.ndarray | None:
    """What the orthonormal rows of `basis` leave of a unit vector, as a unit vector."""
    for _ in range(2):  # the second pass removes the rounding error of the first
        values = values - (basis @ values) @ basis
    size = np.linalg.norm(values)
    return values / size if size > _INDEPENDENT else None


def _independent(entries: list[_Entry]) -> list[_Entry]:
    """Those that are no sum of earlier ones."""
    basis = np.zeros((len(entries), len(entries[0].values)))
    kept: list[_Entry] = []
    for entry in entries:
        if (direction := _fresh_part(entry.values, basis[: len(kept)])) is not None:
            basis[len(kept)] = direction
            kept.append(entry)
    return kept
