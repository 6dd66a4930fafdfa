"""One formula against one series: its values, whether they are exact, and its best parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import scipy.optimize
import sympy

from keras_nsr.complexity.fit.regression import least_squares
from keras_nsr.complexity.fit.series import Floats, Series
from keras_nsr.complexity.formula.bounds import PRINTED_DIGITS
from keras_nsr.complexity.formula.compute import compute_numpy
from keras_nsr.complexity.formula.parse import N

# Values by name: floats while they are fitted, and sympy's numbers once they are rounded.
Parameters: TypeAlias = dict[str, float | sympy.Expr]

EXACT = 1e-11  # a relative error: constants have 15 digits, and a large power magnifies the last
SOLVED = 1e-27  # a cost that float64's own rounding explains

_MAX_FLOAT_COUNT = 10**13  # leaves float64 three digits to spare in computing a count
_WORST = 1e30  # stands in for NaN, which SciPy refuses
_NEARLY_ZERO = 1e-12  # what a fit leaves of a parameter that should be 0
_DIFFERENCE_STEP = 1.5e-8  # relative; SciPy's own default, the root of float64's precision
_EVALUATIONS_PER_PARAMETER = 40  # bounds the time that a bad start can take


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
