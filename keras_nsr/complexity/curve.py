"""One formula against one series: whether it is exact, and its best and roundest parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property
from itertools import islice, product
from typing import TypeAlias

import numpy as np
import scipy.optimize
import sympy

from keras_nsr.complexity.bounds import MAX_NUMBER, PRINTED_DIGITS
from keras_nsr.complexity.formula import compute_numpy
from keras_nsr.complexity.parse import N, parameter_names
from keras_nsr.complexity.regression import robust_fits
from keras_nsr.complexity.series import Floats, Series
from keras_nsr.search.regression import least_squares
from keras_nsr.search.round_numbers import Options, round_then_refit, roundest, roundings

# Values by name: floats while they are fitted, and sympy's numbers once they are rounded.
Parameters: TypeAlias = dict[str, float | sympy.Expr]

EXACT = 1e-11  # a relative error: constants have 15 digits, and a large power magnifies the last
SOLVED = 1e-27  # a cost that float64's own rounding explains

_MAX_FLOAT_COUNT = 10**13  # leaves float64 three digits to spare in computing a count
_WORST = 1e30  # stands in for NaN, which SciPy refuses
_NEARLY_ZERO = 1e-12  # what a fit leaves of a parameter that should be 0
_DIFFERENCE_STEP = 1.5e-8  # relative; SciPy's own default, the root of float64's precision
_EVALUATIONS_PER_PARAMETER = 40  # bounds the time that a bad start can take

# A budget of time. Trying a start costs one linear fit, and refining it up to a few hundred.
WHOLE_STARTS = 64
RANDOM_STARTS = 150
REFINED_STARTS = 6

_REWEIGHTINGS = 2  # the first works on a curve that the outliers have bent

FLOAT_ERROR = 1e-13  # relative errors below this come from floats, not from the formula

_DENOMINATORS = (1, 2, 4, 12)  # up to what nested loops give, such as the 6 of a sum of squares
_MAX_FRACTION = 100  # a larger constant is rounded to significant digits instead
_MAX_FRACTION_DOUBT = 0.01  # with more room than this, some fraction would always fit

# How much each rounding may raise chi-squared. 1 is a move of one standard error.
_FRACTION_ALLOWANCE = 2.0  # Akaike's price of a parameter, which a simple number saves
_DECIMAL_ALLOWANCE = 0.3  # about half a standard error


def evaluate(expression: sympy.Expr, n: Floats, values: Mapping[str, float]) -> Floats:
    """The formula's values, with log(0) counted as 0 so that a series may start at size 0."""
    result = compute_numpy(expression, {**values, "n": n})
    if np.any(n == 0) and expression.has(sympy.log(N)):
        without_log = expression.xreplace({sympy.log(N): sympy.Symbol("log n")})
        at_zero = compute_numpy(without_log, {**values, "n": 0.0, "log n": 0.0})
        result = np.where(n == 0, at_zero, result)
    return result


def matches(law: sympy.Expr, series: Series) -> bool:
    """Whether `law` gives every value to 11 digits."""
    misfit = np.abs(evaluate(law, series.n, {}) - series.y)
    return bool(np.all(misfit <= EXACT * series.magnitude))


def is_exact(law: sympy.Expr, series: Series) -> bool:
    """Whether `law` matches, and gives every whole count to its last digit too."""
    if not matches(law, series):
        return False
    if not series.whole:
        return True
    misfit = np.abs(evaluate(law, series.n, {}) - series.y)
    if np.any(misfit[series.y <= _MAX_FLOAT_COUNT] >= 0.5):
        return False
    large = {(n, count) for n, count in series.whole if count > _MAX_FLOAT_COUNT}
    return not large or _gives_large_counts(law, large)


def _gives_large_counts(law: sympy.Expr, pairs: set[tuple[int, int]]) -> bool:
    """The same for counts whose last digit floats cannot check. The constants count as printed."""
    digits = len(str(max(count for _, count in pairs))) + PRINTED_DIGITS
    law = law.xreplace({x: sympy.Float(str(x), digits) for x in law.atoms(sympy.Float)})
    polynomial = sympy.Poly(law, N) if law.is_polynomial(N) else None
    if polynomial is not None and polynomial.domain in (sympy.ZZ, sympy.QQ):
        # Much quicker, for a long series.
        return all(polynomial.eval(n) == count for n, count in pairs)
    for n, count in pairs:
        defined = law if n > 0 else law.xreplace({sympy.log(N): sympy.S.Zero})
        value = defined.xreplace({N: sympy.Integer(n)}).evalf(digits)
        if not (value.is_real and abs(value - count) < 0.5):
            return False
    return True


@dataclass(frozen=True)
class Curve:
    """Weighted least squares by variable projection.

    The parameters in which the formula is linear are solved for, and SciPy searches the others.

    Attributes:
        expression: The formula, with its parameters free.
        series: The measurements.
        scale: What each residual is divided by.
    """

    expression: sympy.Expr
    series: Series
    scale: Floats

    def predict(self, values: Parameters) -> Floats:
        return evaluate(self.expression, self.series.n, values)

    def residuals(self, values: Parameters) -> Floats:
        with np.errstate(all="ignore"):
            residuals = (self.series.y - self.predict(values)) / self.scale
        return np.clip(np.nan_to_num(residuals, nan=_WORST), -_WORST, _WORST)

    def cost(self, values: Parameters) -> float:
        return float(np.sum(self.residuals(values) ** 2))

    @np.errstate(all="ignore")
    def solve_linear(self, values: Parameters, factors: dict[str, sympy.Expr]) -> Parameters:
        """`values` with the best linear parameters, given their `linear_factors`."""
        if not factors:
            return values
        without_linear = {**values, **dict.fromkeys(factors, 0.0)}
        remainder = self.residuals(without_linear) * self.scale
        columns = [evaluate(factor, self.series.n, values) for factor in factors.values()]
        fit = least_squares(np.stack(columns, axis=-1), remainder, self.scale)
        return {**values, **dict(zip(factors, fit.coefficients, strict=True))}

    def refine(self, values: Parameters, free: list[str]) -> Parameters:
        """The nearest minimum of the cost, changing only the parameters in `free`."""
        factors = linear_factors(self.expression, free)
        searched = [name for name in free if name not in factors]

        def values_at(point: Floats) -> Parameters:
            moved = dict(zip(searched, point, strict=True))
            return self.solve_linear({**values, **moved}, factors)

        start = np.array([float(values[name]) for name in searched])
        at_start = values_at(start)
        if not searched or self.cost(at_start) <= SOLVED:
            return at_start

        # In units of the start, since SciPy's difference step is absolute below 1.
        units = _magnitudes(start)
        with np.errstate(all="ignore"):
            found = scipy.optimize.least_squares(
                lambda point: self.residuals(values_at(point * units)),
                start / units,
                method="lm",
                x_scale="jac",
                max_nfev=_EVALUATIONS_PER_PARAMETER * (1 + len(start)),
                ftol=1e-15,  # to every digit, since the law may be exact
                xtol=1e-15,
                gtol=1e-15,
            )
        return values_at(found.x * units)

    @np.errstate(all="ignore")
    def jacobian(self, values: Parameters, free: list[str]) -> Floats:
        """The derivatives by each of `free`, of the shape `(points, parameters)`."""

        def predict_at(point: Floats) -> Floats:
            return self.predict({**values, **dict(zip(free, point, strict=True))})

        point = np.array([float(values[name]) for name in free])
        # A whole step is exact for a linear parameter, and a small one is lost beside larger terms.
        linear = linear_factors(self.expression, free)
        steps = _magnitudes(point) * [1 if name in linear else _DIFFERENCE_STEP for name in free]
        derivatives = scipy.optimize.approx_fprime(point, predict_at, steps)
        return np.nan_to_num(derivatives).reshape(len(self.series.n), len(free))


def _magnitudes(point: Floats) -> Floats:
    return np.where(np.abs(point) > _NEARLY_ZERO, np.abs(point), 1.0)


def linear_factors(expression: sympy.Expr, names: list[str]) -> dict[str, sympy.Expr]:
    """Parameters in which the formula is linear, all at once, and what multiplies each."""
    factors: dict[str, sympy.Expr] = {}
    for name in names:
        factor = _factor_of(expression, sympy.Symbol(name))
        # `a*b*n` is linear in either parameter, but not in both.
        if factor is not None and not factor.has(*map(sympy.Symbol, factors)):
            factors[name] = factor
    return factors


def _factor_of(expression: sympy.Expr, symbol: sympy.Symbol) -> sympy.Expr | None:
    """What multiplies `symbol`, or None if `expression` is not linear in it."""
    if expression == symbol:
        return sympy.S.One
    holders = [part for part in expression.args if part.has(symbol)]
    if expression.is_Add:
        factors = [_factor_of(part, symbol) for part in holders]
        return None if None in factors else sympy.Add(*factors)
    if expression.is_Mul and len(holders) == 1:
        factor = _factor_of(holders[0], symbol)
        others = [part for part in expression.args if not part.has(symbol)]
        return None if factor is None else sympy.Mul(factor, *others)
    return None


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


def round_constant(value: float, tolerance: float) -> sympy.Expr:
    """A simple fraction within `tolerance` of `value`, or else the shortest such decimal."""
    for fraction in _simple_fractions(value, max(_DENOMINATORS)):
        if abs(float(fraction) - value) <= tolerance:
            return sympy.Rational(fraction)
    return round_decimal(value, tolerance)


def round_decimal(value: float, tolerance: float) -> sympy.Expr:
    """The shortest decimal within `tolerance` of `value`, or all the digits that are printed."""
    decimal = roundest(_as_printed(value), lambda x: abs(float(x) - value) <= tolerance)
    return _to_sympy(decimal)


@np.errstate(all="ignore")
def round_parameters(curve: Curve, values: Parameters) -> Parameters:
    """With round numbers for the parameters, each within about its standard error."""
    fit = _Fit.of(curve, values)
    # Simple numbers first: once an exponent is rounded, a coefficient has to make up for it.
    fit = fit.rounded(fit.free, _fractions, sympy.Rational, _FRACTION_ALLOWANCE)
    linear = linear_factors(curve.expression, parameter_names(curve.expression))
    exponents = [name for name in fit.free if name not in linear]
    fit = fit.rounded(exponents, _decimals, _to_sympy, _DECIMAL_ALLOWANCE)
    return fit.rounded(fit.free, _decimals, _to_sympy, _DECIMAL_ALLOWANCE).values


@dataclass(frozen=True)
class _Fit:
    """A curve's best parameters, given those that are fixed.

    Attributes:
        values: All the parameters.
        free: The names of those that are not fixed.
        variance: That of the residuals, when all were free.
        is_exact: Whether those were no more than the floats' own errors.
    """

    curve: Curve
    values: Parameters
    free: list[str]
    variance: float
    is_exact: bool

    @staticmethod
    def of(curve: Curve, start: Parameters) -> "_Fit":
        names = parameter_names(curve.expression)
        linear = linear_factors(curve.expression, names)
        free = sorted(names, key=lambda name: name in linear)
        values = curve.refine(start, free)

        cost = curve.cost(values)
        float_cost = float(np.sum((FLOAT_ERROR * curve.series.magnitude / curve.scale) ** 2))
        spare_points = len(curve.series.n) - len(names)
        variance = float_cost + (cost / spare_points if spare_points else 0)
        return _Fit(curve, values, free, variance, is_exact=cost <= float_cost)

    def rounded(
        self,
        names: list[str],
        numbers_for: Callable[["_Fit", str], list[Fraction]],
        written: Callable[[Fraction], sympy.Expr],
        allowance: float,
    ) -> "_Fit":
        """With those of `names` fixed that one of their numbers fits, within the `allowance`."""

        @cache
        def fixing(*pairs: tuple[str, Fraction]) -> "_Fit":
            if not pairs:
                return self
            *earlier, (name, number) = pairs
            return fixing(*earlier).refitted(name, written(number))

        def refit(fixed: dict[str, Fraction]) -> Options[str] | None:
            pairs = list(fixed.items())
            before, fit = fixing(*pairs[:-1]), fixing(*pairs)
            limit = self.curve.cost(before.values) + allowance * self.variance
            if not (self.curve.cost(fit.values) <= limit or fit.gives_the_counts(within=0.5)):
                return None
            finite = [name for name in fit.free if abs(fit.values[name]) <= MAX_NUMBER]
            return {name: numbers_for(fit, name) for name in finite if name in names}

        return fixing(*round_then_refit(refit).items())

    def refitted(self, name: str, number: sympy.Expr) -> "_Fit":
        others = [other for other in self.free if other != name]
        values = self.curve.refine({**self.values, name: number}, others)
        return replace(self, values=values, free=others)

    def gives_the_counts(self, within: float) -> bool:
        """Whether the counts could be this curve's values, made whole."""
        series = self.curve.series
        if not series.whole or self.is_exact:
            return False
        return bool(np.abs(series.y - self.curve.predict(self.values)).max() <= within)

    @cached_property
    def margins(self) -> dict[str, float]:
        """Two standard errors of each free parameter."""
        jacobian = self.curve.jacobian(self.values, self.free)
        fit = least_squares(jacobian, self.curve.series.y, self.curve.scale)
        return dict(zip(self.free, fit.margins(2 * self.variance**0.5).tolist(), strict=True))


def _fractions(fit: _Fit, name: str) -> list[Fraction]:
    """Timings have no reason to be fractions. Counts do, such as `n**2/4` inversions."""
    value = float(fit.values[name])
    if fit.is_exact:
        return _simple_fractions(value, max(_DENOMINATORS))
    is_precise = fit.curve.series.whole and fit.margins[name] <= _MAX_FRACTION_DOUBT
    return _simple_fractions(value, 4 if is_precise or fit.gives_the_counts(within=1) else 1)


def _decimals(fit: _Fit, name: str) -> list[Fraction]:
    value = float(fit.values[name])
    decimals = roundings(_as_printed(value))
    return [decimal for decimal in decimals if abs(float(decimal) - value) <= fit.margins[name]]


def _simple_fractions(value: float, max_denominator: int) -> list[Fraction]:
    """The nearest whole number, then the nearest fractions with ever larger denominators."""
    if not abs(value) < _MAX_FRACTION:
        return []
    limits = [limit for limit in _DENOMINATORS if limit <= max_denominator]
    fractions = [Fraction(value).limit_denominator(limit) for limit in limits]
    return list(dict.fromkeys(fractions))


def _as_printed(value: float) -> float:
    return float(f"{value:.{PRINTED_DIGITS}g}")


def _to_sympy(decimal: Fraction) -> sympy.Expr:
    if decimal.denominator == 1 and abs(decimal) < 10**PRINTED_DIGITS:
        return sympy.Integer(decimal.numerator)
    return sympy.Float(float(decimal))
