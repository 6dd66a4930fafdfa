"""Least squares, also with outliers, and the roundest coefficients that fit about as well."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from keras_nsr.search.round_numbers import Options, numbers_near, round_then_refit
from keras_nsr.search.table import unit_of

SIGNIFICANT = 16.0  # the χ² of a coefficient that is four standard errors off
DECIMAL_SHARE = 0.2  # of an allowance, for one decimal. That leaves room for the others
_REWEIGHTINGS = 30
_OUTLIER = 6.0  # times the median error
_SLOPE_PRECISION = 1e-6  # the designs of `robust_fit` are finite differences
_UNDETERMINED = 1e-6  # the share of a coefficient that the rows may leave open


class LeastSquares(NamedTuple):
    """One fit, or one for each leading index.

    Attributes:
        coefficients: One for each column.
        residuals: Each row's, divided by its scale.
        errors: The coefficients' standard errors, if the scale is the noise's deviation. One is
            infinite if other columns can stand in for its own.
    """

    coefficients: np.ndarray
    residuals: np.ndarray
    errors: np.ndarray

    def margins(self, deviation: float) -> np.ndarray:
        """How far each coefficient may move, for `deviation**2` more in the sum of squares."""
        with np.errstate(all="ignore"):
            return np.where(np.isinf(self.errors), np.inf, deviation * self.errors)


@np.errstate(all="ignore")
def least_squares(
    design: np.ndarray, y: np.ndarray, scale: np.ndarray | float = 1.0, *, precision: float = 1e-15
) -> LeastSquares:
    """Minimises the squares of `(y - design @ coefficients) / scale`, whatever the columns' sizes.

    Args:
        design: Of the shape `(..., rows, columns)`, with one problem for each leading index.
        y: Of the shape `(..., rows)`.
        scale: What to divide each row by. An infinite one leaves its row out.
        precision: The relative error of the design. Columns that differ by less count as
            dependent, and get the shortest solution.

    >>> x = np.arange(5.0)
    >>> least_squares(np.c_[x, np.ones(5)], 2 * x + 3).coefficients.round(9).tolist()
    [2.0, 3.0]
    """
    x, units = normalized_design(design, scale)
    y_unit = unit_of(y / scale, axis=-1)[..., None]
    target = y / scale / y_unit

    inverse, is_determined = _pseudoinverse(x, precision)
    solution = matvec(inverse, target)
    # One step of iterative refinement regains the digits that similar columns cost.
    solution += matvec(inverse, target - matvec(x, solution))
    residuals = target - matvec(x, solution)

    errors = np.where(is_determined, np.linalg.norm(inverse, axis=-1) / units, np.inf)
    return LeastSquares(np.nan_to_num(solution * (y_unit / units)), residuals * y_unit, errors)


def _pseudoinverse(x: np.ndarray, precision: float) -> tuple[np.ndarray, np.ndarray]:
    """As NumPy's `pinv`; and for each column, whether the rows determine its coefficient."""
    u, sizes, vt = np.linalg.svd(x, full_matrices=False)
    is_kept = sizes > precision * sizes[..., :1]
    v = vt.swapaxes(-1, -2) * is_kept[..., None, :]
    inverse = (v / np.where(is_kept, sizes, 1.0)[..., None, :]) @ u.swapaxes(-1, -2)
    return inverse, np.sum(v**2, axis=-1) > 1 - _UNDETERMINED


def normalized_design(
    design: np.ndarray, scale: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted columns of about size 1, and their units. The square of `2**n` would overflow."""
    x = np.nan_to_num(design / np.asarray(scale)[..., None])
    units = unit_of(x, axis=-2)
    return x / units[..., None, :], units


def matvec(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def share_by_chance(labels: int) -> float:
    """The share of the error on so many labels that fitting a constant to noise may remove."""
    return SIGNIFICANT / max(labels, 10 * SIGNIFICANT)


@dataclass(frozen=True)
class Fit:
    """A least-squares problem on its inliers, reduced to one equation for each coefficient.

    The sum of squared errors is `|factor · (coefficients − start) − target|²`.

    Attributes:
        rows: The number of inliers.
    """

    factor: np.ndarray
    target: np.ndarray
    start: np.ndarray
    rows: int

    def rounded(self, allowance: float, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The roundest coefficients that fit about as well.

        Of dependent columns, only those with the largest coefficients stay. The coefficient of a
        column of zeros is left as it was.

        Args:
            allowance: The root mean square error that rounding may add, beyond the noise.
            reach: How far each coefficient may move.

        Returns:
            The round coefficients, and the estimate from which each was rounded.
        """
        _, best = self._refitted({})
        least = np.sum(best.residuals**2)
        noise = SIGNIFICANT * least / max(1, self.rows - len(self.start))
        allowed = self.rows * allowance**2
        estimates = self.start.astype("float64")

        def refit(fixed: dict[int, Fraction]) -> Options[int]:
            free, fit = self._refitted(fixed)
            estimates[free] = self.start[free] + fit.coefficients
            spare = allowed - (np.sum(fit.residuals**2) - least)
            for_a_decimal = min(spare, DECIMAL_SHARE**2 * allowed)
            margins, whole_margins = (
                np.minimum(fit.margins(np.sqrt(max(noise, rise))), reach[free])
                for rise in (for_a_decimal, spare)
            )
            options = map(numbers_near, estimates[free].tolist(), margins, whole_margins)
            pairs = zip(free, options, strict=True)
            return dict(sorted(pairs, key=lambda pair: abs(estimates[pair[0]])))

        fixed = round_then_refit(refit)
        return _with_fixed(estimates, fixed), estimates

    def _refitted(self, fixed: dict[int, Fraction]) -> tuple[list[int], LeastSquares]:
        """The other coefficients that have an effect, and the best change to them."""
        free = [i for i in np.flatnonzero(self.factor.any(axis=0)).tolist() if i not in fixed]
        remainder = self.target - self.factor @ (_with_fixed(self.start, fixed) - self.start)
        return free, least_squares(self.factor[:, free], remainder, precision=_SLOPE_PRECISION)


def _with_fixed(coefficients: np.ndarray, fixed: dict[int, Fraction]) -> np.ndarray:
    return np.array([fixed.get(i, value) for i, value in enumerate(coefficients)], "float64")


def least_absolute(design: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients with the least absolute errors, and those, by reweighted least squares."""
    smallest = 1e-9 * np.abs(y).mean() + 1e-100
    scale = np.ones(len(y))
    for _ in range(_REWEIGHTINGS):
        coefficients = least_squares(design, y, scale, precision=_SLOPE_PRECISION).coefficients
        errors = np.maximum(np.abs(y - design @ coefficients), smallest)
        if errors.max() <= smallest:
            break
        scale = np.sqrt(errors)
    return coefficients, errors


def robust_fit(design: np.ndarray, residuals: np.ndarray, start: np.ndarray) -> Fit:
    """The problem `design · (coefficients − start) ≈ residuals`, less the rows that are far off.

    Those are found from the least absolute errors.
    """
    _, errors = least_absolute(design, residuals)
    inliers = errors <= _OUTLIER * np.median(errors)
    if np.linalg.matrix_rank(design[inliers]) < np.linalg.matrix_rank(design):
        inliers[:] = True  # the others hold all that is known of some coefficient
    triangle = np.linalg.qr(np.column_stack([design, residuals])[inliers]).R
    return Fit(triangle[:, :-1], triangle[:, -1], start, int(inliers.sum()))
