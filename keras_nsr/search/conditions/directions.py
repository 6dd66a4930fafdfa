"""The simplest linear form whose value tells some verdicts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from keras_nsr.search.costs import label_cost
from keras_nsr.search.round_numbers import description_length

_LARGEST_MULTIPLE = 12
_DIGITS = (1, 2, 3)
_NEGLIGIBLE = 0.02  # share of the most important column's effect
_SMALL = 4  # a form with no larger coefficient is likelier than a blurred boundary is exact
_CONSTANT_COST = 5.0  # nats, for a constant of a digit or two
_RIDGE = 1e-7  # next to none, so that separable verdicts get the boundary with the widest margin


class Direction(NamedTuple):
    """A linear form's round coefficients, and the estimate from which they were rounded."""

    coefficients: np.ndarray
    estimate: np.ndarray


def simplest_direction(
    x: np.ndarray,
    verdicts: np.ndarray,
    weights: np.ndarray,
    learned: list[np.ndarray],
    tolerance: float,
) -> Direction | None:
    """The form with the shortest description of itself and its mistakes.

    The verdicts may be those of a threshold on the form's value, of an equality or of a band.

    Args:
        x: A table of floats.
        verdicts: One for each row.
        weights: How much each row counts.
        learned: Forms that are about right, up to their scale.
        tolerance: The share of mistakes that is forgiven a form of small whole coefficients.

    Returns:
        The form, whose first coefficient that is not zero is positive. `None` if all the verdicts
        are alike, or the table is not finite.
    """
    if verdicts.all() or not verdicts.any() or not np.isfinite(x).all():
        return None
    spreads = x.std(axis=0)
    if not spreads.any():
        return None
    units = np.where(spreads > 0, spreads, 1.0)
    standard = (x - x.mean(axis=0)) / units
    boundary = _boundary(standard, verdicts, weights) / units
    bands = [_thinnest(standard[verdicts == side], spreads > 0) / units for side in (True, False)]
    candidates: dict[bytes, Direction] = {}
    for estimate in (boundary, *learned, *bands):
        for direction in _roundings(estimate, spreads):
            candidates.setdefault(direction.coefficients.tobytes(), direction)

    total = weights.sum()
    best, least_cost = None, np.inf
    for direction in sorted(candidates.values(), key=lambda d: description_length(d.coefficients)):
        cost = description_length(direction.coefficients)
        if cost >= least_cost:
            break
        values = x @ direction.coefficients
        is_small = np.isin(direction.coefficients, range(-_SMALL, _SMALL + 1)).all()
        forgiven = tolerance * total if is_small else 0.0
        mistakes = np.array([_mistakes(v, verdicts, weights) for v in (np.sign(values), values)])
        mistakes = np.maximum(mistakes - forgiven, 0.0)
        against_zero, against_a_constant = label_cost(mistakes, total - mistakes)
        cost += min(against_zero, against_a_constant + _CONSTANT_COST)
        if cost < least_cost:
            best, least_cost = direction, cost
    return best


def _boundary(x: np.ndarray, verdicts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The coefficients of a logistic regression."""
    signed = np.column_stack([x, np.ones(len(x))]) * np.where(verdicts, 1.0, -1.0)[:, None]
    shares = weights / weights.sum()

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signed @ coefficients
        loss = shares @ np.logaddexp(0, -margins) + _RIDGE * coefficients @ coefficients
        return loss, 2 * _RIDGE * coefficients - (shares * expit(-margins)) @ signed

    start = np.zeros(signed.shape[1])
    return minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-10).x[:-1]


def _thinnest(x: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """The direction in which these rows vary least, as those that satisfy an equality do."""
    centered = (x - x.mean(axis=0))[:, varies]
    direction = np.zeros(x.shape[1])
    direction[varies] = np.linalg.eigh(centered.T @ centered).eigenvectors[:, 0]
    return direction


def _roundings(estimate: np.ndarray, spreads: np.ndarray) -> Iterator[Direction]:
    """Scales the form so that one coefficient is a small whole number, and rounds the others."""
    effects = np.abs(estimate) * spreads
    matters = effects > _NEGLIGIBLE * effects.max()
    for pivot in np.flatnonzero(matters):
        scaled = estimate / abs(estimate[pivot])
        for kept in (scaled * matters, scaled * (spreads > 0)):
            for multiple in range(1, _LARGEST_MULTIPLE + 1):
                yield _oriented((multiple * kept).round(), multiple * scaled)
            for digits in _DIGITS:
                yield _oriented(np.array([float(f"{c:.{digits}g}") for c in kept]), scaled)


def _oriented(coefficients: np.ndarray, estimate: np.ndarray) -> Direction:
    sign = np.sign(coefficients[np.flatnonzero(coefficients)[0]])
    return Direction(sign * coefficients + 0.0, sign * estimate)  # adding zero removes a −0.0


def _mistakes(values: np.ndarray, verdicts: np.ndarray, weights: np.ndarray) -> float:
    """The weight of the rows that the best interval of values, or its complement, gets wrong."""
    _, index = np.unique(values, return_inverse=True)
    least = np.inf
    for inside in (verdicts, ~verdicts):
        gains = np.bincount(index, np.where(inside, weights, -weights))
        totals = np.concatenate([[0.0], np.cumsum(gains)])
        best_interval = (totals - np.minimum.accumulate(totals)).max()
        least = min(least, weights[inside].sum() - best_interval)
    return max(float(least), 0.0)
