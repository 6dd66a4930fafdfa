"""Least squares that ignore outliers, and the roundest coefficients that fit about as well."""

from dataclasses import dataclass

import numpy as np

from keras_nsr.search.round_numbers import roundings

SIGNIFICANT = 16.0  # the χ² of a coefficient that is four standard errors off
_REWEIGHTINGS = 30
_OUTLIER = 6.0  # times the median error
_RANK = 1e-6  # share of the largest singular value below which columns count as dependent
_DECIMAL_SHARE = 0.2  # of the allowance for one decimal, which leaves room for the others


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

    def solve(self, fixed: dict[int, float]) -> tuple[np.ndarray, float]:
        """The best coefficients, given the `fixed` ones, and their sum of squared errors."""
        coefficients = self.start.copy()
        coefficients[list(fixed)] = list(fixed.values())
        free = [i for i in range(len(coefficients)) if i not in fixed]
        residuals = self.target - self.factor @ (coefficients - self.start)
        change = _least_squares(self.factor[:, free], residuals)
        coefficients[free] += change
        return coefficients, float(np.sum((residuals - self.factor[:, free] @ change) ** 2))

    def rounded(self, allowance: float, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rounds one coefficient after another, and fits the rest again each time.

        Zeros come first, so of dependent columns only those with the largest coefficients stay.
        The coefficient of a column of zeros is left as it was.

        Args:
            allowance: The root mean square error that rounding may add, beyond the noise.
            reach: How far each coefficient may move.

        Returns:
            The round coefficients, and the estimate from which each was rounded.
        """
        fixed = {i: self.start[i] for i in np.flatnonzero(~self.factor.any(axis=0)).tolist()}
        coefficients, least = self.solve(fixed)
        estimates = coefficients.copy()
        noise = SIGNIFICANT * least / max(1, self.rows - len(coefficients))
        squares = least

        def settle(i: int, value: float, share: float = 1.0) -> bool:
            nonlocal coefficients, squares
            if i in fixed or abs(value - coefficients[i]) > reach[i]:
                return i in fixed
            candidate, new_squares = self.solve({**fixed, i: value})
            within_allowance = new_squares - least <= self.rows * allowance**2
            is_small = new_squares - squares <= self.rows * (share * allowance) ** 2
            if new_squares - squares <= noise or (within_allowance and is_small):
                fixed[i], estimates[i] = value, coefficients[i]
                coefficients, squares = candidate, new_squares
            return i in fixed

        for i in np.argsort(np.abs(coefficients), kind="stable").tolist():
            settle(i, 0.0)
        for i in np.argsort(np.abs(coefficients - coefficients.round()), kind="stable").tolist():
            settle(i, float(coefficients[i].round()))
        for i in range(len(coefficients)):
            for number in roundings(float(coefficients[i])):
                if settle(i, float(number), _DECIMAL_SHARE):
                    break
        return coefficients, estimates


def robust_fit(design: np.ndarray, residuals: np.ndarray, start: np.ndarray) -> Fit:
    """The problem `design · (coefficients − start) ≈ residuals`, less the rows that are far off.

    Those are found from the least absolute errors, by iteratively reweighted least squares.
    """
    smallest = 1e-9 * np.abs(residuals).mean() + 1e-100
    roots = np.ones(len(residuals))
    for _ in range(_REWEIGHTINGS):
        change = _least_squares(design * roots[:, None], residuals * roots)
        errors = np.maximum(np.abs(residuals - design @ change), smallest)
        if errors.max() <= smallest:
            break
        roots = 1 / np.sqrt(errors)
    inliers = errors <= _OUTLIER * np.median(errors)
    if np.linalg.matrix_rank(design[inliers]) < np.linalg.matrix_rank(design):
        inliers[:] = True  # the others hold all that is known of some coefficient
    triangle = np.linalg.qr(np.column_stack([design, residuals])[inliers]).R
    return Fit(triangle[:, :-1], triangle[:, -1], start, int(inliers.sum()))


def _least_squares(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The shortest solution, whatever the scales of the columns."""
    sizes = np.abs(design).max(axis=0, initial=0.0)
    sizes = np.where(sizes > 0, sizes, 1.0)
    return np.linalg.lstsq(design / sizes, target, rcond=_RANK)[0] / sizes
