"""Ways to find rows that follow one value, among rows that follow several."""

from collections.abc import Callable, Iterator

import numpy as np

from keras_nsr.search.sums import ONE
from keras_nsr.search.table import Kind, centered, gaps_in, unit_of
from keras_nsr.search.values.coefficients import Equations
from keras_nsr.search.values.factors import Factors, as_floats
from keras_nsr.search.values.selection import row_weights
from keras_nsr.search.values.target import Target
from keras_nsr.search.values.value import Form

_LINES = 60  # for each column
_QUANTILES = (0.15, 0.35, 0.5, 0.65, 0.85)
_LEVELS = 8  # of a category: its most frequent
_TERMS = 10
_SPLITS = 2
_RIDGE = 1e-10  # a side may have too few rows to fix every coefficient
_ROUNDING = 1e-8  # a smaller share of a sum of squares is lost in a subtraction
_TOO_FEW_SPARE_ROWS = 4  # beyond the number of terms, to judge a fit by
_TINY = 1e-300  # keeps a variance's logarithm finite

Test = Callable[[np.ndarray], np.ndarray]  # from the indices of rows to a verdict for each


def likeliest_line(
    factors: Factors, rows: np.ndarray, target: Target, rng: np.random.Generator
) -> tuple[Form, np.ndarray]:
    """A constant or a line in one column, and which of the rows lie on it.

    It tries lines through two random rows (RANSAC), which works for a value that few rows follow.
    """
    y, margins, columns = centered(target.values[rows]), target.margins[rows], factors.at(rows)
    levels, counts = np.unique(y, return_counts=True)
    best = Form((ONE,)), np.abs(y - levels[counts.argmax()]) <= margins
    first, second = rng.integers(len(rows), size=(2, _LINES))
    for term in factors.plain:
        x = as_floats(term, columns, center=True)
        with np.errstate(all="ignore"):
            slopes = (y[second] - y[first]) / (x[second] - x[first])
            lines = y[first, None] + slopes[:, None] * (x - x[first, None])
            is_on = np.abs(lines - y) <= 2 * margins
        line = is_on[is_on.sum(axis=1).argmax()]
        if line.sum() > best[1].sum() + 2 * (best[0].terms == (ONE,)):
            best = Form((ONE, term)), line
    return best


def best_sides(
    factors: Factors, target: Target, equations: Equations, rows: np.ndarray, region: np.ndarray
) -> Iterator[tuple[float, np.ndarray]]:
    """Parts of `region` on which the equations may fit better, each with its relative error.

    `equations` are on `rows`, which are a sample of the region.
    """
    tests = list(_tests(factors, target, rows))
    sides = np.array([test(rows) for test in tests], float)
    sides = np.concatenate([sides, 1 - sides])
    variances = _variances(equations, row_weights(target.values[rows]), sides)
    sizes = sides.sum(axis=1)
    costs = (sizes * np.log(variances)).reshape(2, -1).sum(axis=0)
    costs[(sizes < 0.05 * len(rows)).reshape(2, -1).any(axis=0)] = np.inf
    cheapest_first = np.argsort(costs, kind="stable")
    for index in cheapest_first[: min(_SPLITS, np.isfinite(costs).sum())].tolist():
        verdicts = tests[index](region)
        yield float(variances[index]), region[verdicts]
        yield float(variances[index + len(tests)]), region[~verdicts]


def _tests(factors: Factors, target: Target, rows: np.ndarray) -> Iterator[Test]:
    def above(column: np.ndarray, limit: float) -> Test:
        return lambda indices: column[indices] > limit

    def equal(column: np.ndarray, level: float) -> Test:
        return lambda indices: column[indices] == level

    kinds = [*factors.table.kinds, Kind.NUMBER]
    for column, kind in zip([*factors.columns, target.values], kinds, strict=True):
        if kind == Kind.CATEGORY:
            levels, counts = np.unique(column[rows], return_counts=True)
            commonest = levels[np.argsort(-counts, kind="stable")[:_LEVELS]]
            yield from (equal(column, level) for level in commonest)
        else:
            limits = np.unique(np.quantile(column[rows], _QUANTILES, method="lower"))
            yield from (above(column, limit) for limit in limits)
    for column in factors.table.columns:
        if gaps_in(column[rows]).any():
            yield equal(gaps_in(column), True)


def _variances(equations: Equations, weights: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """For each row of `sides`, the share of the goal's variance that a fit on it leaves."""
    design = equations.design[:, :_TERMS] * weights[:, None]
    basis = np.linalg.qr(design / unit_of(design)).Q
    goal = equations.goal * weights / unit_of(equations.goal)
    residual = goal - basis @ (basis.T @ goal)

    unexplained = sides @ residual**2 - _explained_squares(basis, residual, sides)
    unexplained = np.maximum(unexplained, _ROUNDING * (residual @ residual) + _TINY)
    spare_rows = sides.sum(axis=1) - basis.shape[1]
    by_side = unexplained / np.maximum(spare_rows, 1)
    variances = np.where(spare_rows > _TOO_FEW_SPARE_ROWS, by_side, residual.var() + _TINY)
    return variances / (goal.var() + _TINY)


def _explained_squares(basis: np.ndarray, residual: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """What a least-squares fit on each side takes off `residual`, by the normal equations."""
    rows, terms = basis.shape
    outer_products = basis[:, :, None] * basis[:, None]
    grams = (sides @ outer_products.reshape(rows, -1)).reshape(-1, terms, terms)
    moments = (sides * residual) @ basis
    coefficients = np.linalg.solve(grams + _RIDGE * np.eye(terms), moments[..., None])[..., 0]
    return np.sum(moments * coefficients, axis=1)
