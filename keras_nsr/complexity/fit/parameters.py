"""Fits the parameters of a formula that the user gives."""

from itertools import islice, product

import numpy as np
import sympy

from keras_nsr.complexity.fit.constants import round_parameters
from keras_nsr.complexity.fit.curve import EXACT, SOLVED, Curve, Parameters, linear_factors
from keras_nsr.complexity.fit.regression import robust_fits
from keras_nsr.complexity.fit.series import Floats, Series
from keras_nsr.complexity.formula.parse import parameter_names

# A budget of time. Trying a start costs one linear fit, and refining it up to a few hundred.
WHOLE_STARTS = 64
RANDOM_STARTS = 150
REFINED_STARTS = 6

_REWEIGHTINGS = 2  # the first works on a curve that the outliers have bent


def fit_parameters(expression: sympy.Expr, series: Series, start: Parameters) -> Parameters:
    """The best of several starts, fitted again once the noise is known, and then rounded."""
    names = parameter_names(expression)
    if not names:
        return {}
    curve = Curve(expression, series, scale=series.level)
    values = _best_of_many_starts(curve, start)

    is_noisy = curve.cost(values) > len(series.n) * EXACT**2
    if is_noisy and len(series.n) > len(names) + 1:
        for _ in range(_REWEIGHTINGS):
            curve = _reweighted(curve, values)
            values = curve.refine(values, names)
    return round_parameters(curve, values)


@np.errstate(all="ignore")
def _reweighted(curve: Curve, values: Parameters) -> Curve:
    """The curve with the weights of a robust fit to its linear approximation at `values`."""
    names = parameter_names(curve.expression)
    series = curve.series
    jacobian = curve.jacobian(values, names)
    misfit = series.y - curve.predict(values)
    # With this added, the coefficients are the parameters themselves, and not steps from them.
    linear_part = jacobian @ np.array([float(values[name]) for name in names])
    target = linear_part + misfit
    [fit] = robust_fits(jacobian[None], target, series.level, tick=series.tick)
    if not np.isfinite(fit.cost):
        return curve
    return Curve(curve.expression, series, fit.scale)


def _best_of_many_starts(curve: Curve, start: Parameters) -> Parameters:
    names = parameter_names(curve.expression)
    factors = linear_factors(curve.expression, names)
    searched = [name for name in names if name not in factors]
    given = curve.solve_linear(start, factors)
    if not searched:
        return given

    starts = [given]
    for point in _starting_points(curve.series, len(searched)):
        moved = dict(zip(searched, point, strict=True))
        starts.append(curve.solve_linear({**start, **moved}, factors))
    # Exact starts tie, so that the earliest wins: the given one, or else one of whole numbers.
    starts.sort(key=lambda values: max(curve.cost(values), SOLVED))
    if curve.cost(starts[0]) <= SOLVED:
        return starts[0]

    promising = [values for values in starts[:REFINED_STARTS] if values is not given]
    refined = [curve.refine(values, names) for values in (given, *promising)]
    return min(refined, key=curve.cost)


def _starting_points(series: Series, count: int) -> Floats:
    """Rows of `count` values: small whole numbers, then draws of whatever a parameter may be."""
    whole = list(islice(product((1, 0, 2, 3), repeat=count), WHOLE_STARTS))

    rng = np.random.default_rng(0)
    shape = (RANDOM_STARTS, count)
    shares_and_draws = [
        (0.25, rng.integers(0, 7, shape) / 2),  # an exponent in halves
        (0.25, rng.uniform(-1, 4, shape)),  # any exponent, or a base
        (0.1, 1 + rng.random(shape) / (1 + series.n[-1])),  # a base for large sizes
        (0.1, rng.choice(series.n, shape)),  # a size, such as a threshold
        (0.1, rng.choice(series.y, shape)),  # a count or a time, such as a ceiling
        (0.2, 10 ** rng.uniform(-9, 4, shape)),  # a coefficient, from nanoseconds up
    ]
    shares, draws = zip(*shares_and_draws, strict=True)
    kinds = rng.choice(len(draws), shape, p=shares)
    return np.concatenate([whole, np.choose(kinds, draws)])
