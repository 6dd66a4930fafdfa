"""From counts or timings to a law."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy

from keras_nsr.complexity.fit.choice import choose_law
from keras_nsr.complexity.fit.growth import big_o
from keras_nsr.complexity.fit.parameters import evaluate, fit_parameters
from keras_nsr.complexity.fit.series import Series
from keras_nsr.complexity.formula import bounds
from keras_nsr.complexity.formula.layer import Formula, substitute
from keras_nsr.complexity.formula.parse import N, parameter_names, parse

POOR = 0.25


@dataclass(frozen=True)
class ComplexityFit:
    """A law fitted to counts or timings. Printing it gives a summary in words.

    Attributes:
        formula: The law, in sympy, in the symbol `n`.
        big_o: Its leading term, without the coefficient.
        alternatives: Other leading terms that the data cannot rule out, the likeliest first.
        exact: Whether the formula gives every value, to 11 digits or more.
        relative_error: The mean of `|formula - value| / max(|formula|, value)`.
        parameters: The values of a given formula's parameters, by name.
    """

    formula: sympy.Expr
    big_o: sympy.Expr
    alternatives: tuple[sympy.Expr, ...]
    exact: bool
    relative_error: float
    parameters: dict[str, float] = field(default_factory=dict)

    @property
    def ambiguous(self) -> bool:
        """Whether the data also allow another leading term."""
        return bool(self.alternatives)

    def predict(self, n: Any) -> Any:
        """The formula's value: a float for one size, an array for several."""
        sizes = np.asarray(n, "float64")
        if not np.all(sizes >= 0):
            raise ValueError(f"Sizes must not be negative or NaN. Received: n={n!r}")
        values = evaluate(self.formula, sizes, {})
        return values if sizes.ndim else float(values)

    def __str__(self) -> str:
        quality = "exact" if self.exact else f"mean error {100 * self.relative_error:.2g}%"
        text = f"O({self.big_o}): {sympy.sstr(self.formula, full_prec=False)} ({quality})."
        if self.relative_error > POOR:
            text += " The fit is poor: the data are very noisy, or follow another law."
        if self.ambiguous:
            others = ", ".join(f"O({term})" for term in self.alternatives[:4])
            others += ", others" * (len(self.alternatives) > 4)
            others = " or ".join(others.rsplit(", ", 1))
            text += (
                f" The data cannot tell O({self.big_o}) apart from {others}: measure more sizes, "
                "over a wider range."
            )
        return text


def fit_complexity(sizes: Any, steps: Any, *, formula: Any = None) -> ComplexityFit:
    """Finds the simplest law that fits counted operations or timings, or fits a given formula.

    A short law that gives every value exactly wins, and has exact constants. Otherwise, laws from
    a constant to an exponential, with up to two lower-order terms, are ranked by their Bayesian
    evidence, allowing for outliers and for noise that is proportional, constant or in between.
    Constants are rounded as far as the noise allows. A law describes the sizes measured; it
    proves nothing about larger ones.

    Args:
        sizes: Non-negative numbers, in any order, at least two of them different. They may repeat.
            Of more than 200 measurements, a fixed sample is fitted. log(0) counts as 0.
        steps: The non-negative count or time at each size.
        formula: Text or a `Formula`, whose parameters are fitted from several starts. A `Formula`
            is left as it is. No other law is tried, so there are no `alternatives`.

    Example:

    >>> print(keras_nsr.fit_complexity(range(4, 11), [6, 10, 15, 21, 28, 36, 45]))
    O(n**2): n**2/2 - n/2 (exact).
    >>> n = np.geomspace(10, 1e5, 20).round()
    >>> seconds = 2e-7 * n * np.log(n) * np.random.default_rng(0).normal(1, 0.05, 20)
    >>> keras_nsr.fit_complexity(n, seconds).big_o
    n*log(n)
    >>> keras_nsr.fit_complexity([4, 5, 6], [17, 26, 37], formula="n^a + b").parameters
    {'a': 2.0, 'b': 1.0}
    """
    series = Series.of(sizes, steps)
    if formula is not None:
        return _fit_given(series, formula)
    if series.distinct < 2:
        raise ValueError(
            f"A law needs at least two different sizes. Received only the size {series.n[0]:g}."
        )
    return _result(series, *choose_law(series.sample()), {})


def _fit_given(series: Series, formula: Any) -> ComplexityFit:
    if isinstance(formula, Formula):
        expression, start = formula.expression, formula.values
    elif isinstance(formula, str | sympy.Expr):
        expression = parse(str(formula))
        start = dict.fromkeys(parameter_names(expression), 1.0)
    else:
        raise TypeError(f"`formula` must be text or a Formula. Received: {type(formula).__name__}")
    if len(start) > 1 and N not in expression.free_symbols:
        raise ValueError(f"The size must be called `n`, but {expression} has only {list(start)}.")
    if series.distinct < len(start):
        raise ValueError(
            f"There are fewer sizes than parameters: {expression} has {len(start)} parameters, "
            f"and `sizes` has {series.distinct} different sizes."
        )
    values = fit_parameters(expression, series.sample(), start)
    if not (good := np.isfinite(evaluate(expression, series.n, values))).all():
        raise ValueError(
            f"Cannot fit {expression}: it has no finite value at n = {series.n[~good][0]:g}."
        )
    parameters = {name: float(values[name]) for name in start}
    try:
        law = bounds.checked(substitute(expression, values))
    except bounds.Refused as error:
        raise ValueError(
            f"Cannot fit {expression} to these data. With the best parameters, {parameters}, "
            f"{error}."
        ) from None
    return _result(series, law, [], parameters)


def _result(
    series: Series, law: sympy.Expr, others: list[sympy.Expr], parameters: dict[str, float]
) -> ComplexityFit:
    lead, predicted = big_o(law), evaluate(law, series.n, {})
    misfit = np.abs(predicted - series.y)
    exact = series.matches(predicted)
    larger = np.maximum(np.abs(predicted), series.y)
    error = 0.0 if exact else float(np.mean(misfit / np.where(larger > 0, larger, 1)))
    alternatives = tuple(term for term in dict.fromkeys(others) if term != lead)
    return ComplexityFit(law, lead, alternatives, exact, error, parameters)
