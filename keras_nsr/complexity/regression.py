"""Regression with Student's t noise, and its Bayesian evidence, for many models at a time.

A design has the shape `(..., points, columns)`, with one model for each leading index. The
libraries' solvers take one model a call, and a ranking fits several hundred.
"""

from dataclasses import dataclass

import numpy as np

from keras_nsr.complexity.series import Floats
from keras_nsr.search.regression import matvec, normalized_design

# Costs are -2 log(probability). Noise is taken to be proportional until the data say otherwise.
ADDITIVE_NOISE_COST = 2.0
# Of Student's t. Four is the usual choice for robust regression.
DEGREES_OF_FREEDOM = 4
# A law leaves out small terms, so fits that come closer than this share are equally good.
PRECISION = 1e-3

_MEDIAN_STEPS = 5
_LIKELIHOOD_STEPS = 3
_MIN_POINTS_FOR_MEDIAN = 6  # with fewer, a law of three terms passes through more than half
_ROUNDING_DEVIATION = 12**-0.5  # that of an error which is uniform between -1/2 and 1/2
_RIDGE = 1e-14  # some fifty float64 roundings: keeps equal columns invertible


@dataclass(frozen=True)
class RobustFit:
    """One model, fitted with Student's t noise.

    Attributes:
        coefficients: One for each column.
        errors: Their standard errors.
        residuals: Each point's, in units of its noise.
        scale: What to divide the residuals by, to get this fit from plain least squares.
        deviance: -2 log(likelihood), up to a constant.
        cost: -2 log(marginal likelihood): the deviance, and what the coefficients and the kind
            of noise add to it.
    """

    coefficients: Floats
    errors: Floats
    residuals: Floats
    scale: Floats
    deviance: float
    cost: float


@np.errstate(all="ignore")
def robust_fits(designs: Floats, y: Floats, level: Floats, *, tick: float) -> list[RobustFit]:
    """Fits each of `designs` to `y` by iteratively reweighted least squares.

    Each is fitted with noise proportional to `level` and with additive noise, and keeps the
    likelier.

    Args:
        designs: Of the shape `(models, points, columns)`.
        y: The value to fit at each point.
        level: A positive guess at what would be measured without noise, at each point.
        tick: The step to which the measurements may have been rounded, or 0.
    """
    noise_shapes = np.stack([level, np.full_like(level, level.max())])
    noise_costs = np.array([0, ADDITIVE_NOISE_COST])

    # From here on, the leading axes are (model, noise), and values are in units of the shape.
    x, units = normalized_design(designs[:, None], noise_shapes)
    target = y / noise_shapes
    least_noise = _least_noise(level, tick) / noise_shapes
    points, columns = x.shape[-2:]

    weights = np.ones(x.shape[:-1])
    noise = np.ones(x.shape[:-1])
    for step in range(_MEDIAN_STEPS + _LIKELIHOOD_STEPS):
        solution, covariance = _solve_normal_equations(x, target, weights / noise**2)
        misfit = target - matvec(x, solution)
        # At first, outliers would inflate the mean square so much that they looked normal.
        if step < _MEDIAN_STEPS and points >= _MIN_POINTS_FOR_MEDIAN:
            spread = _median_spread(misfit, columns)
        else:
            spread = _root_mean_square(misfit, weights, columns)
        noise = np.maximum(spread, least_noise)
        residuals = misfit / noise
        weights = (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM + residuals**2)

    coefficients = solution / units
    errors = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1)) / units
    scale = noise * noise_shapes / np.sqrt(weights)
    deviance = _nan_to_infinity(_deviance(residuals, noise * noise_shapes))
    cost = _nan_to_infinity(deviance + _occam_cost(solution, covariance) + noise_costs)

    likeliest = enumerate(cost.argmin(axis=1))
    return [
        RobustFit(coefficients[i], errors[i], residuals[i], scale[i], deviance[i], cost[i])
        for i in likeliest
    ]


def _least_noise(level: Floats, tick: float) -> Floats:
    """The noise below which a closer fit is no better."""
    left_out_terms = PRECISION * np.minimum(level, np.ptp(level))
    # The normal equations give about nine digits.
    rounding = _ROUNDING_DEVIATION * tick if tick else 1e-9 * level
    return np.maximum(left_out_terms, rounding)


def _solve_normal_equations(x: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The coefficients and their covariance. Quicker than `least_squares`, with fewer digits."""
    weighted = x.swapaxes(-1, -2) * weights[..., None, :]
    gram = weighted @ x
    norms = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1))
    norm_products = norms[..., :, None] * norms[..., None, :]
    cosines = np.nan_to_num(gram / norm_products)
    covariance = np.linalg.inv(cosines + _RIDGE * np.eye(x.shape[-1])) / norm_products
    return matvec(covariance, matvec(weighted, y)), covariance


def _median_spread(misfit: Floats, columns: int) -> Floats:
    """The median size of the misfit, not counting the points that the fit could pass through."""
    points = misfit.shape[-1]
    middle = (points + columns) // 2
    return np.sort(np.abs(misfit), axis=-1)[..., min(middle, points - 1), None]


def _root_mean_square(misfit: Floats, weights: Floats, columns: int) -> Floats:
    points = misfit.shape[-1]
    spare_points = max(points - columns, 1)
    mean_square = (weights * misfit**2).sum(axis=-1) / weights.sum(axis=-1)
    return np.sqrt(mean_square * points / spare_points)[..., None]


def _deviance(residuals: Floats, noise: Floats) -> Floats:
    tails = (DEGREES_OF_FREEDOM + 1) * np.log1p(residuals**2 / DEGREES_OF_FREEDOM)
    return (tails + 2 * np.log(noise)).sum(axis=-1)


def _occam_cost(coefficients: Floats, covariance: Floats) -> Floats:
    """-2 log(the posterior's volume / the prior's), by Laplace's approximation.

    Any order of magnitude is as likely as another, so each coefficient's prior is about as wide as
    the coefficient, or as its error if that is larger. The unit of time then does not matter.
    """
    variances = np.diagonal(covariance, axis1=-2, axis2=-1)
    log_prior_volume = np.log(coefficients**2 + variances).sum(axis=-1)
    return log_prior_volume - np.linalg.slogdet(covariance)[1]


def _nan_to_infinity(costs: Floats) -> Floats:
    """A fit that overflowed must lose every comparison."""
    return np.where(np.isfinite(costs), costs, np.inf)
