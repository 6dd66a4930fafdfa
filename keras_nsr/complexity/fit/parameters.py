"""Fits the parameters of one formula, and rounds them as far as the data allow."""

from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np
import scipy.optimize
import sympy

from keras_nsr.complexity.fit.regression import least_squares, noise_shapes, regress
from keras_nsr.complexity.fit.rounding import decimals, simple_numbers
from keras_nsr.complexity.fit.series import Series
from keras_nsr.complexity.formula.compute import compute_numpy
from keras_nsr.complexity.formula.parse import N, parameter_names

DRAWS = 150
STARTS = 6
TOLERANCE = 1e-13  # relative errors below this come from floats, not from the formula
_SOLVED = 1e-27
_WORST = 1e30  # stands in for NaN, which scipy refuses

Values = dict[str, Any]


def evaluate(expression: sympy.Expr, n: np.ndarray, values: Values) -> np.ndarray:
    """The formula's values, with log(0) counted as 0 so that a series may start at size 0."""
    result = compute_numpy(expression, {**values, "n": n})
    if np.any(n == 0) and expression.has(sympy.log(N)):
        without_log = expression.xreplace({sympy.log(N): sympy.Symbol("log n")})
        at_zero = compute_numpy(without_log, {**values, "n": 0.0, "log n": 0.0})
        result = np.where(n == 0, at_zero, result)
    return result


@dataclass(frozen=True)
class Curve:
    """Weighted least squares. Linear parameters are solved for; scipy searches the others."""

    expression: sympy.Expr
    series: Series
    scale: np.ndarray

    def residuals(self, values: Values) -> np.ndarray:
        with np.errstate(all="ignore"):
            misfit = (self.series.y - self.at(self.expression, values)) / self.scale
        return np.clip(np.nan_to_num(misfit, nan=_WORST), -_WORST, _WORST)

    def cost(self, values: Values) -> float:
        return float(np.sum(self.residuals(values) ** 2))

    def at(self, expression: sympy.Expr, values: Values) -> np.ndarray:
        return evaluate(expression, self.series.n, values)

    def project(self, values: Values, parts: dict[str, sympy.Expr]) -> Values:
        """`values` with the best linear parameters, whose columns are `parts`."""
        if not parts:
            return values
        rest = self.residuals({**values, **dict.fromkeys(parts, 0.0)}) * self.scale
        design = np.stack([self.at(part, values) for part in parts.values()], axis=-1)
        solution = least_squares(design, rest, self.scale)[0]
        return {**values, **dict(zip(parts, solution, strict=True))}

    def refine(self, values: Values, free: list[str]) -> Values:
        parts = linear_parts(self.expression, free)
        searched = [name for name in free if name not in parts]

        def complete(point: np.ndarray) -> Values:
            return self.project({**values, **dict(zip(searched, point, strict=True))}, parts)

        point = np.array([float(values[name]) for name in searched])
        if searched and self.cost(complete(point)) > _SOLVED:
            # In units of the start, since scipy's difference step is absolute below 1.
            units = np.where(np.abs(point) > 1e-12, np.abs(point), 1.0)
            with np.errstate(all="ignore"):
                found = scipy.optimize.least_squares(
                    lambda x: self.residuals(complete(x * units)),
                    point / units,
                    method="lm",
                    x_scale="jac",
                    max_nfev=40 * (1 + len(point)),
                    **dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15),
                )
            point = found.x * units
        return complete(point)

    @np.errstate(all="ignore")
    def jacobian(self, values: Values, free: list[str]) -> np.ndarray:
        parts = linear_parts(self.expression, free)

        def column(name: str) -> np.ndarray:
            if name in parts:
                return self.at(parts[name], values)
            value = float(values[name])
            step = 1e-7 * (abs(value) if abs(value) > 1e-12 else 1)
            up, down = (
                self.at(self.expression, {**values, name: value + s}) for s in (step, -step)
            )
            return (up - down) / (2 * step)

        return np.nan_to_num(np.stack([column(name) for name in free], axis=-1))


def linear_parts(expression: sympy.Expr, names: list[str]) -> dict[str, sympy.Expr]:
    """Parameters in which the formula is linear, all at once, and what multiplies each."""
    parts: dict[str, sympy.Expr] = {}
    for name in names:
        part = _factor_of(expression, sympy.Symbol(name))
        if part is not None and not part.has(*map(sympy.Symbol, parts)):
            parts[name] = part
    return parts


def _factor_of(expression: sympy.Expr, symbol: sympy.Symbol) -> sympy.Expr | None:
    if expression == symbol:
        return sympy.S.One
    holders = [part for part in expression.args if part.has(symbol)]
    if not (expression.is_Add or (expression.is_Mul and len(holders) == 1)):
        return None
    factors = [_factor_of(part, symbol) for part in holders]
    if None in factors:
        return None
    others = [part for part in expression.args if part not in holders] if expression.is_Mul else []
    return sympy.Mul(sympy.Add(*factors), *others)


def fit_parameters(expression: sympy.Expr, series: Series, start: Values) -> Values:
    """The best of several starts, fitted again once the noise and the outliers are known."""
    names, level = parameter_names(expression), series.level()
    if not names:
        return {}
    curve = Curve(expression, series, level)
    values = _search(curve, start)
    if len(series.n) > len(names) + 1 and curve.cost(values) > 1e-20:
        shapes, rarity = noise_shapes(level)
        for _ in range(2):
            design = curve.jacobian(values, names)
            misfit = curve.residuals(values) * curve.scale
            fits = regress(design, Series(series.n, misfit, None), level, shapes)
            score = fits.score + rarity - 2 * np.log(fits.errors + 1e-300).sum(axis=1)
            fit = fits[int(np.nan_to_num(score, nan=np.inf).argmin())]
            if np.isfinite(fit.score):
                curve = Curve(expression, series, fit.scale)
                values = curve.refine(values, names)
    return round_parameters(curve, values)


def _search(curve: Curve, start: Values) -> Values:
    names = parameter_names(curve.expression)
    parts = linear_parts(curve.expression, names)
    searched = [name for name in names if name not in parts]
    if not searched:
        return curve.project(start, parts)
    draws = _draws(curve.series, len(searched))
    tried = [curve.project({**start, **dict(zip(searched, d, strict=True))}, parts) for d in draws]
    tried = [curve.project(start, parts), *tried]
    costs = np.maximum([curve.cost(values) for values in tried], _SOLVED)
    order = np.argsort(costs, kind="stable")
    if costs[order[0]] == _SOLVED:
        return tried[order[0]]
    return min((curve.refine(tried[i], names) for i in {0, *order[:STARTS]}), key=curve.cost)


def _draws(series: Series, count: int) -> np.ndarray:
    """Starts for parameters that may be exponents, bases, sizes, counts or any other scale."""
    rng, shape = np.random.default_rng(0), (DRAWS, count)
    kinds = [
        rng.integers(0, 7, shape) / 2,
        rng.uniform(-1, 4, shape),
        1 + rng.random(shape) / (1 + series.n[-1]),
        rng.choice(series.n, shape),
        rng.choice(series.y, shape),
        10 ** rng.uniform(-9, 4, shape),
    ]
    drawn = np.choose(rng.choice(6, shape, p=[0.25, 0.25, 0.1, 0.1, 0.1, 0.2]), kinds)
    whole = list(islice(product((1, 0, 2, 3), repeat=count), 64))
    return np.concatenate([whole, drawn])


def round_parameters(curve: Curve, values: Values) -> Values:
    """Fixes one parameter after another at a round number, within about its standard error."""
    names, series = parameter_names(curve.expression), curve.series
    linear = linear_parts(curve.expression, names)
    free = sorted(names, key=lambda name: name in linear)
    values = curve.refine(values, free)
    best, spare = curve.cost(values), len(series.n) - len(names)
    float_noise = float(np.sum((TOLERANCE * series.level(series.y) / curve.scale) ** 2))
    variance = float_noise + (best / spare if spare else 0)
    is_exact = best <= float_noise
    simple = partial(simple_numbers, denominator=12 if is_exact else 4 if series.whole else 1)

    def is_rounded_off(trial: Values) -> bool:
        misfit = np.abs(series.y - curve.at(curve.expression, trial))
        return bool(series.whole) and not is_exact and misfit.max() <= 0.5

    # Simple numbers first: once an exponent is rounded, a coefficient has to make up for it.
    for numbers, share in ((simple, 2.0), (decimals, 0.3)):
        for name in [name for name in free if np.isfinite(values[name])]:
            value, limit = float(values[name]), curve.cost(values) + share * variance
            errors = least_squares(curve.jacobian(values, free), series.y, curve.scale)[2]
            reach = 2 * errors[free.index(name)] * np.sqrt(variance)
            others = [other for other in free if other != name]
            for number in numbers(value):
                if numbers is decimals and abs(float(number) - value) > reach:
                    continue
                trial = curve.refine({**values, name: number}, others)
                # Where noise leaves much room, a fraction would only pretend to be exact.
                is_vague = number.is_Rational and number.q > 1 and reach > 0.01 and not is_exact
                fits = curve.cost(trial) <= limit and not is_vague
                if fits or (numbers is simple and is_rounded_off(trial)):
                    values, free = trial, others
                    break
    return values
