"""What one branch of a rule gives, a sum or the quotient of two, and its coefficients."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import sympy
from scipy.optimize import linprog

from keras_nsr.search.round_numbers import number_length, simplest_near
from keras_nsr.search.sums import ONE, Coefficient, Sum, Term, is_linear, term_values
from keras_nsr.search.table import Columns, centered, unit_of
from keras_nsr.search.values.target import Target, difference

UNIT = Sum.of([(ONE, 1)])
LONGEST_PRODUCTS = 55.0  # nats: about eight with round coefficients, or two with seven digits

_SIGMAS = 4.0  # standard errors by which rounding may move a coefficient
_FLOAT_NOISE = 4 * float(np.finfo("float64").eps)


class Value(NamedTuple):
    numerator: Sum
    denominator: Sum = UNIT

    @staticmethod
    def of_constant(constant: Coefficient) -> "Value":
        return Value(Sum.of([(ONE, constant)]))

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(self.numerator.columns + self.denominator.columns))

    def length(self, width: int) -> float:
        return self.numerator.length(width) + self.denominator.length(width) - UNIT.length(width)

    def products_length(self) -> float:
        terms = self.numerator.terms + self.denominator.terms
        return Sum.of((t, c) for t, c in terms if t != ONE and not is_linear(t)).length(width=1)

    def is_short(self) -> bool:
        """Enough powers with fitted coefficients imitate any smooth function, and are no rule."""
        return self.products_length() <= LONGEST_PRODUCTS

    def on(self, columns: Columns) -> np.ndarray:
        if self.denominator == UNIT:
            return self.numerator.on(columns)
        with np.errstate(all="ignore"):
            return self.numerator.on(columns) / self.denominator.on(columns)

    def formula(self, names: Sequence[sympy.Expr]) -> sympy.Expr:
        return self.numerator.formula(names) / self.denominator.formula(names)


class Form(NamedTuple):
    """A value's terms, without their coefficients.

    `y = Σ above / (pivot + Σ below)` is linear in them, as `y·pivot = Σ above - y·Σ below`.
    """

    above: tuple[Term, ...]
    below: tuple[Term, ...] = ()
    pivot: Term = ONE

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.above + self.below

    @property
    def is_a_sum(self) -> bool:
        return not self.below and self.pivot == ONE

    def may_be_short(self) -> bool:
        """Saves rounding the coefficients of a long series."""
        return self.value([1] * len(self.terms)).is_short()

    def value(self, coefficients: Sequence[Coefficient]) -> Value:
        pairs = list(zip(self.terms, coefficients, strict=True))
        above, below = pairs[: len(self.above)], pairs[len(self.above) :]
        return Value(Sum.of(above), Sum.of([(self.pivot, 1), *below]))


class Equations:
    """A form's equations on some rows, which are linear in its coefficients."""

    def __init__(self, form: Form, columns: list[np.ndarray], target: Target) -> None:
        self.form, self._columns, self._target = form, columns, target
        y, self._has_constant = target.values.astype("float64"), ONE in form.above
        above = [as_floats(term, columns, center=self._has_constant) for term in form.above]
        self._below = np.array([as_floats(term, columns) for term in (form.pivot, *form.below)])
        self.design = np.array([*above, *(-y * self._below[1:])]).reshape(-1, len(y)).T
        is_centered = self._has_constant and form.is_a_sum
        self.goal = centered(target.values) if is_centered else y * self._below[0]

    def fit(self, weights: np.ndarray) -> np.ndarray:
        """The coefficients, except that the constant's is for centred columns."""
        return _solved(self.design * weights[:, None], self.goal * weights)[0]

    def denominators(self, coefficients: np.ndarray) -> np.ndarray:
        sizes = np.abs(np.append(1.0, coefficients[len(self.form.above) :]) @ self._below)
        return np.maximum(sizes, 1e-9 * sizes.max() + 1e-300)

    def errors(self, coefficients: np.ndarray) -> np.ndarray:
        """The size of each row's error, beyond that of this arithmetic."""
        noise = 64 * _FLOAT_NOISE * (np.abs(self.design) @ np.abs(coefficients))
        errors = np.maximum(np.abs(self.goal - self.design @ coefficients) - noise, 0)
        return errors / self.denominators(coefficients)

    def rounded(self, weights: np.ndarray) -> Value:
        """Fixes one coefficient after another at a round number, and fits the others again."""
        fixed: dict[int, Coefficient] = {}
        terms = range(len(self.form.terms))
        unknowable = max(_FLOAT_NOISE, self._target.precision.eps / 4)  # share of a coefficient
        while free := [k for k in terms if k not in fixed]:
            remainder = self._remainder(fixed, center=self._has_constant and len(free) > 1)
            design = self.design[:, free] * weights[:, None]
            solution, sensitivities = _solved(design, remainder * weights)
            errors = remainder * weights - design @ solution
            unit = unit_of(errors)
            noise = unit * np.linalg.norm(errors / unit) / np.sqrt(max(1, len(errors) - len(free)))
            margins = _SIGMAS * noise * sensitivities + unknowable * np.abs(solution)
            options = {
                k: simplest_near(float(estimate), float(margin))
                for k, estimate, margin in zip(free, solution, margins, strict=True)
                if not self._is_constant(k) or len(free) == 1  # its fit is for centred columns
            }
            k = min(options, key=lambda k: number_length(options[k]))
            is_whole = self._is_constant(k) and (remainder == remainder[0]).all()
            fixed[k] = self._exact_constant(fixed, options[k]) if is_whole else options[k]
        return self.form.value([fixed[k] for k in terms])

    def _is_constant(self, index: int) -> bool:
        return index < len(self.form.above) and self.form.above[index] == ONE

    def _partial(self, fixed: dict[int, Coefficient]) -> Value:
        return self.form.value([fixed.get(k, 0) for k in range(len(self.form.terms))])

    def _remainder(self, fixed: dict[int, Coefficient], *, center: bool = False) -> np.ndarray:
        """What the fixed coefficients leave of the goal. On whole numbers, that is exact.

        With `center`, it is right only up to a constant, and an offset costs it no digits.
        """
        numerator, denominator = self._partial(fixed)
        y, explained = self._target.values, numerator.on(self._columns)
        if not self.form.is_a_sum:
            y = y * denominator.on(self._columns).astype("float64")
        elif center and np.isfinite(explained[0]):
            y, explained = centered(y), centered(explained)
        return np.nan_to_num(difference(y, explained), posinf=0, neginf=0)

    def _exact_constant(self, fixed: dict[int, Coefficient], rough: Coefficient) -> Coefficient:
        """A whole one may have more digits than a float."""
        rest = self._partial(fixed).on(self._columns)
        if self.form.is_a_sum and rest.dtype.kind == self._target.values.dtype.kind == "i":
            return int(self._target.values[0]) - int(rest[0])
        return rough

    def within_margins(self) -> Iterator[Value]:
        """The roundest value that is within the margin on every row, if there is one.

        Least squares lose some rows where the numbers are rounded and the coefficients are not.
        """
        margins = self._target.margins * self.denominators(self.fit(1 / self._target.margins))
        fixed: dict[int, Coefficient] = {}
        terms = range(len(self.form.terms))
        for k in sorted(terms, key=self._is_constant):
            free = [k, *(other for other in terms if other != k and other not in fixed)]
            design, goal = self.design[:, free] / margins[:, None], self._remainder(fixed) / margins
            if (interval := _feasible_interval(design, goal)) is None:
                return
            fixed[k] = simplest_near(sum(interval) / 2, (interval[1] - interval[0]) / 2)
        yield self.form.value([Fraction(fixed[k]) for k in terms])


def as_floats(term: Term, columns: list[np.ndarray], *, center: bool = False) -> np.ndarray:
    """The term's values, with 0 where it has none. With `center`, a column loses its offset."""
    if term == ONE:
        return np.ones(len(columns[0]))
    values = np.ones(len(columns[0]))
    with np.errstate(all="ignore"):
        for factor, power in term:
            exact = term_values(((factor, 1),), columns)
            if center and is_linear(term):
                return centered(exact)
            values *= exact.astype("float64") ** power
    return np.where(np.isfinite(values), values, 0.0)


def _solved(design: np.ndarray, goal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Least squares, and each coefficient's standard error for errors of size 1."""
    units, unit = unit_of(design), unit_of(goal)
    inverted = np.linalg.pinv(design / units, rcond=1e-12)
    solution = inverted @ (goal / unit)
    solution += inverted @ (goal / unit - design / units @ solution)
    with np.errstate(over="ignore"):
        return np.nan_to_num(solution * (unit / units)), np.linalg.norm(inverted, axis=1) / units


def _feasible_interval(design: np.ndarray, goal: np.ndarray) -> tuple[float, float] | None:
    """Of the first coefficient, for which the others can bring every error within ±1."""
    start, units = _solved(design, goal)[0], unit_of(design)
    errors = goal - design @ start
    matrix, limits = np.vstack([design, -design]) / units, np.concatenate([1 + errors, 1 - errors])
    ends = []
    for sign in (1, -1):
        result = linprog(sign * np.eye(len(start))[0], matrix, limits, bounds=(None, None))
        if not result.success:
            return None
        ends.append(float(start[0] + result.x[0] / units[0]))
    return ends[0], ends[1]
