"""From counts or timings to a law."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, overload

import numpy as np
import sympy

from keras_nsr.complexity import bounds
from keras_nsr.complexity.choice import Choice, choose_law
from keras_nsr.complexity.curve import Parameters, evaluate, fit_parameters, is_exact
from keras_nsr.complexity.formula import Formula, substitute
from keras_nsr.complexity.growth import big_o, is_added
from keras_nsr.complexity.parse import N, parameter_names, parse
from keras_nsr.complexity.series import Column, Floats, Series

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POOR_FIT = 0.25  # a mean error above what 20% noise, the benchmark's worst, leaves
ALTERNATIVES_SHOWN = 4

_LOG_WITHOUT_BRACKETS = re.compile(r"(log\d*|lg|ln)_?n$", re.IGNORECASE)


@dataclass(frozen=True)
class ComplexityFit:
    """A law fitted to counts or timings. Printing it gives a summary in words.

    Attributes:
        formula: The law, in sympy, in the symbol `n`.
        big_o: Its leading term, without the coefficient.
        alternatives: Other leading terms that the data cannot rule out, the likeliest first.
        exact: Whether the formula, as printed, gives every value: to 11 digits or more, and to the
            last digit if all the sizes and values are whole numbers.
        relative_error: The mean of `|formula - value| / max(|formula|, value)`.
        parameters: The values of a given formula's parameters, by name.
        cache: If operations get slower as the data outgrow a cache, about its size in items. The
            formula then has a term with the factor `n/(n + cache)`.
        points: The sizes with their counts or timings. Of more than 200, the fitted sample.
    """

    formula: sympy.Expr
    big_o: sympy.Expr
    alternatives: tuple[sympy.Expr, ...]
    exact: bool
    relative_error: float
    parameters: dict[str, float] = field(default_factory=dict)
    cache: int | None = None
    points: tuple[tuple[float, float], ...] = field(default=(), repr=False, compare=False)

    @property
    def ambiguous(self) -> bool:
        """Whether the data also allow another leading term."""
        return bool(self.alternatives)

    @overload
    def predict(self, n: float) -> float: ...

    @overload
    def predict(self, n: Column) -> Floats: ...

    def predict(self, n: float | Column) -> float | Floats:
        """The formula's value in float64.

        As in the fit, log(0) counts as 0, and so does 0 to a fractional power.

        Args:
            n: One size, or several.

        Returns:
            A float for one size, and an array of the same shape for several.

        Raises:
            ValueError: If a size is negative or NaN.
        """
        sizes = np.asarray(n, "float64")
        if not np.all(sizes >= 0):
            raise ValueError(f"Sizes must not be negative or NaN. Received: n={n!r}")
        values = evaluate(self.formula, sizes, {})
        return values if sizes.ndim else float(values)

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """Draws the data and the law, with matplotlib.

        Args:
            axes: Where to draw. By default, on pyplot's current axes.

        Returns:
            Those axes. One is logarithmic if its numbers span more than two powers of ten.

        Raises:
            ValueError: If the fit holds no data, as one that version 0.1.0 has pickled.
        """
        if not self.points:
            raise ValueError("This fit holds no data. Call `fit_complexity` again.")
        if axes is None:
            from matplotlib import pyplot

            axes = pyplot.gca()
        sizes, values = np.array(self.points).T
        between = np.geomspace if _is_wide(sizes) else np.linspace
        curve = between(sizes.min(), sizes.max(), 200)
        axes.plot(sizes, values, "o", markersize=4, label="measured")
        axes.plot(curve, self.predict(curve), label=f"O({self.big_o})")
        xscale, yscale = ("log" if _is_wide(numbers) else "linear" for numbers in (sizes, values))
        axes.set(xlabel="n", xscale=xscale, yscale=yscale)
        axes.legend(title=f"or {_in_words(self.alternatives)}" if self.ambiguous else None)
        return axes

    def __str__(self) -> str:
        quality = "exact" if self.exact else f"mean error {100 * self.relative_error:.2g}%"
        text = f"O({self.big_o}): {sympy.sstr(self.formula, full_prec=False)} ({quality})."
        if self.relative_error > POOR_FIT:
            text += " The fit is poor: the data are very noisy, or follow another law."
        if self.cache:
            text += f" Operations get slower near n = {self.cache:,}, as at the edge of a cache."
        if self.ambiguous:
            text += (
                f" The data cannot tell O({self.big_o}) apart from {_in_words(self.alternatives)}: "
                "measure more sizes, over a wider range."
            )
        return text


def _is_wide(numbers: Floats) -> bool:
    return bool(0 < 100 * numbers.min() < numbers.max())


def _in_words(terms: tuple[sympy.Expr, ...]) -> str:
    """Such as "O(n), O(n**2) or O(n**3)"."""
    names = [f"O({term})" for term in terms[:ALTERNATIVES_SHOWN]]
    if len(terms) > ALTERNATIVES_SHOWN:
        names.append("others")
    if len(names) == 1:
        return names[0]
    return f"{', '.join(names[:-1])} or {names[-1]}"


def fit_complexity(
    sizes: Column, steps: Column, *, formula: str | sympy.Expr | Formula | None = None
) -> ComplexityFit:
    """Finds the simplest law that fits counted operations or timings, or fits a given formula.

    A short law that gives every value exactly wins, and has exact constants. Otherwise, laws from
    a constant to a factorial, with up to two lower-order terms, are ranked by their Bayesian
    evidence, allowing for outliers, caches, and noise that is proportional or additive.
    Constants are rounded as far as the noise allows. A law describes the sizes measured; it
    proves nothing about larger ones.

    Args:
        sizes: Non-negative numbers, in any order, at least two of them different. They may repeat.
            Of more than 200 measurements, a fixed sample is fitted. log(0) counts as 0.
        steps: The non-negative count or time at each size.
        formula: Text or a `Formula`, whose parameters are fitted from several starts. A `Formula`
            is left as it is. No other law is tried. If its leading term comes out negative, the
            `alternatives` are its positive ones.

    Returns:
        A `ComplexityFit`: the law, its leading term, and the others that the data allow.

    Raises:
        TypeError: If `sizes` or `steps` is not a list of real numbers, or `formula` is of another
            type.
        ValueError: If a number is negative, NaN or beyond 1e300, the lengths differ, or there are
            too few different sizes; or if `formula` cannot be parsed, or has no finite value at
            one of the sizes.

    Examples:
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
        return _fit_given_formula(series, formula)
    if series.distinct_sizes < 2:
        raise ValueError(
            f"A law needs at least two different sizes. Received only the size {series.n[0]:g}."
        )
    return _report(series, choose_law(series.sample()), parameters={})


def _fit_given_formula(series: Series, formula: str | sympy.Expr | Formula) -> ComplexityFit:
    expression, start = _expression_and_start(formula)
    if (len(start) > 1 or "N" in start) and N not in expression.free_symbols:
        raise ValueError(f"The size must be called `n`, but {expression} has only {list(start)}.")
    if unbracketed := [name for name in start if _LOG_WITHOUT_BRACKETS.search(name)]:
        raise ValueError(f"{unbracketed[0]!r} would be a parameter. Write a logarithm as `log(n)`.")
    if series.distinct_sizes < len(start):
        raise ValueError(
            f"There are fewer sizes than parameters: {expression} has {len(start)} parameters, "
            f"and `sizes` has {series.distinct_sizes} different sizes."
        )

    values = fit_parameters(expression, series.sample(), start)
    _check_finite(expression, evaluate(expression, series.n, values), series)
    parameters = {name: float(values[name]) for name in start}
    try:
        law = bounds.checked(substitute(expression, values))
    except bounds.Refused as error:
        raise ValueError(
            f"Cannot fit {expression} to these data. With the best parameters, {parameters}, "
            f"{error}."
        ) from None
    # Again, because `n**b` counts as 0 at size 0, while the `1/n` that it may become does not.
    _check_finite(law, evaluate(law, series.n, {}), series)
    # A leading term that is subtracted says nothing of how the data grow.
    rivals = [] if is_added(law) else list(map(big_o, filter(is_added, sympy.Add.make_args(law))))
    return _report(series, Choice(law, rivals), parameters)


def _expression_and_start(formula: str | sympy.Expr | Formula) -> tuple[sympy.Expr, Parameters]:
    if isinstance(formula, Formula):
        return formula.expression, dict(formula.values)
    if isinstance(formula, str | sympy.Expr):
        expression = parse(str(formula))
        return expression, dict.fromkeys(parameter_names(expression), 1.0)
    raise TypeError(f"`formula` must be text or a Formula. Received: {type(formula).__name__}")


def _check_finite(expression: sympy.Expr, predicted: Floats, series: Series) -> None:
    bad_sizes = series.n[~np.isfinite(predicted)]
    if bad_sizes.size:
        raise ValueError(
            f"Cannot fit {expression}: it has no finite value at n = {bad_sizes[0]:g}."
        )


def _report(series: Series, choice: Choice, parameters: dict[str, float]) -> ComplexityFit:
    """Judges the law on the whole series, of which the fit may have seen only a sample."""
    law, rivals, cache = choice
    lead = big_o(law)
    alternatives = tuple(term for term in dict.fromkeys(rivals) if term != lead)
    exact = is_exact(law, series)
    relative_error = 0.0 if exact else _mean_relative_error(law, series)
    sample = series.sample()
    points = tuple(zip(sample.n.tolist(), sample.y.tolist(), strict=True))
    return ComplexityFit(law, lead, alternatives, exact, relative_error, parameters, cache, points)


def _mean_relative_error(law: sympy.Expr, series: Series) -> float:
    predicted = evaluate(law, series.n, {})
    larger = np.maximum(np.abs(predicted), series.y)
    return float(np.mean(np.abs(predicted - series.y) / np.where(larger > 0, larger, 1)))
