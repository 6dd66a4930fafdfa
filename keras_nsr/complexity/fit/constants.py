"""Turns fitted constants into those that a person would write: `1/2`, and not `0.49997`."""

from fractions import Fraction

import numpy as np
import sympy

from keras_nsr.complexity.fit.curve import Curve, Parameters, linear_factors
from keras_nsr.complexity.fit.regression import least_squares
from keras_nsr.complexity.formula.bounds import MAX_NUMBER, PRINTED_DIGITS
from keras_nsr.complexity.formula.parse import parameter_names
from keras_nsr.search.round_numbers import roundest, roundings

FLOAT_ERROR = 1e-13  # relative errors below this come from floats, not from the formula

_DENOMINATORS = (1, 2, 4, 12)  # up to what nested loops give, such as the 6 of a sum of squares
_MAX_FRACTION = 100  # a larger constant is rounded to significant digits instead
_MAX_FRACTION_DOUBT = 0.01  # with more room than this, some fraction would always fit

# How much a rounding may raise chi-squared. 1 is a move of one standard error.
_FRACTION_ALLOWANCE = 2.0  # Akaike's price of a parameter, which a simple number saves
_DECIMAL_ALLOWANCE = 0.3  # about half a standard error


def round_constant(value: float, tolerance: float) -> sympy.Expr:
    """A simple fraction within `tolerance` of `value`, or else the shortest such decimal."""
    for fraction in _simple_fractions(value, max(_DENOMINATORS)):
        if abs(float(fraction) - value) <= tolerance:
            return fraction
    return round_decimal(value, tolerance)


def round_decimal(value: float, tolerance: float) -> sympy.Expr:
    """The shortest decimal within `tolerance` of `value`, or all the digits that are printed."""
    decimal = roundest(_as_printed(value), lambda x: abs(float(x) - value) <= tolerance)
    return _to_sympy(decimal)


def round_parameters(curve: Curve, values: Parameters) -> Parameters:
    """Fixes one parameter after another at a round number, within about its standard error."""
    rounder = _Rounder(curve, values)
    # Simple numbers first: once an exponent is rounded, a coefficient has to make up for it.
    for name in rounder.roundable():
        rounder.try_fractions(name)
    for name in rounder.roundable():
        rounder.try_decimals(name)
    return rounder.values


class _Rounder:
    """A fit whose parameters are being fixed. After each, those that are still free are refitted.

    Attributes:
        values: All the parameters.
        free: The names of those that are not fixed yet, the nonlinear ones first.
        variance: That of the curve's residuals.
        is_exact: Whether the residuals are no more than the floats' own errors.
    """

    @np.errstate(all="ignore")
    def __init__(self, curve: Curve, values: Parameters) -> None:
        names = parameter_names(curve.expression)
        linear = linear_factors(curve.expression, names)
        self.curve = curve
        self.free = sorted(names, key=lambda name: name in linear)
        self.values = curve.refine(values, self.free)

        cost = curve.cost(self.values)
        float_cost = float(np.sum((FLOAT_ERROR * curve.series.magnitude / curve.scale) ** 2))
        spare_points = len(curve.series.n) - len(names)
        self.variance = float_cost + (cost / spare_points if spare_points else 0)
        self.is_exact = cost <= float_cost

    def roundable(self) -> list[str]:
        """The free parameters, but for any that has overflowed."""
        return [name for name in self.free if abs(self.values[name]) <= MAX_NUMBER]

    def try_fractions(self, name: str) -> None:
        limit = self._cost_limit(_FRACTION_ALLOWANCE)
        for fraction in _simple_fractions(float(self.values[name]), self._max_denominator()):
            trial = self._refitted(name, fraction)
            fits = self.curve.cost(trial) <= limit and not self._feigns_precision(name, fraction)
            if fits or self._rounds_to_the_counts(trial):
                self._fix(name, trial)
                return

    def try_decimals(self, name: str) -> None:
        value = float(self.values[name])
        limit = self._cost_limit(_DECIMAL_ALLOWANCE)
        margin = self._margin(name)
        for decimal in roundings(_as_printed(value)):
            if abs(float(decimal) - value) > margin:  # not worth a refit
                continue
            trial = self._refitted(name, _to_sympy(decimal))
            if self.curve.cost(trial) <= limit or self._rounds_to_the_counts(trial):
                self._fix(name, trial)
                return

    def _max_denominator(self) -> int:
        """Timings have no reason to be fractions. Counts do, such as `n**2/4` inversions."""
        if self.is_exact:
            return max(_DENOMINATORS)
        return 4 if self.curve.series.whole else 1

    def _feigns_precision(self, name: str, fraction: sympy.Rational) -> bool:
        if fraction.is_Integer or self.is_exact:
            return False
        return self._margin(name) > _MAX_FRACTION_DOUBT

    def _rounds_to_the_counts(self, values: Parameters) -> bool:
        """Whether the counts could be this curve's values, rounded to whole numbers."""
        series = self.curve.series
        if not series.whole or self.is_exact:
            return False
        return bool(np.abs(series.y - self.curve.predict(values)).max() <= 0.5)

    def _cost_limit(self, allowance: float) -> float:
        return self.curve.cost(self.values) + allowance * self.variance

    def _margin(self, name: str) -> float:
        """Two standard errors of a free parameter."""
        jacobian = self.curve.jacobian(self.values, self.free)
        errors = least_squares(jacobian, self.curve.series.y, self.curve.scale).errors
        return 2 * float(errors[self.free.index(name)]) * self.variance**0.5

    def _refitted(self, name: str, number: sympy.Expr) -> Parameters:
        others = [other for other in self.free if other != name]
        return self.curve.refine({**self.values, name: number}, others)

    def _fix(self, name: str, values: Parameters) -> None:
        self.values = values
        self.free.remove(name)


def _simple_fractions(value: float, max_denominator: int) -> list[sympy.Rational]:
    """The nearest whole number, then the nearest fractions with ever larger denominators."""
    if not abs(value) < _MAX_FRACTION:
        return []
    limits = [limit for limit in _DENOMINATORS if limit <= max_denominator]
    fractions = [Fraction(value).limit_denominator(limit) for limit in limits]
    return [sympy.Rational(fraction) for fraction in dict.fromkeys(fractions)]


def _as_printed(value: float) -> float:
    return float(f"{value:.{PRINTED_DIGITS}g}")


def _to_sympy(decimal: Fraction) -> sympy.Expr:
    if decimal.denominator == 1 and abs(decimal) < 10**PRINTED_DIGITS:
        return sympy.Integer(decimal.numerator)
    return sympy.Float(float(decimal))
