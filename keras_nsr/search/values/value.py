"""What one branch of a rule gives, a sum or the quotient of two, and its coefficients."""

import math
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import sympy
from scipy.optimize import linprog

from keras_nsr.search.regression import SIGNIFICANT, LeastSquares, least_squares
from keras_nsr.search.round_numbers import Options, round_then_refit, simplest_near
from keras_nsr.search.sums import ONE, Coefficient, Sum, Term, is_linear, term_values
from keras_nsr.search.table import Columns, centered, unit_of
from keras_nsr.search.values.target import Target, difference

UNIT = Sum.of([(ONE, 1)])
LONGEST_PRODUCTS = 55.0  # nats: about eight with round coefficients, or two with seven digits

_PRECISION = 1e-12  # of a term's values
_MANY_DIGITS = 100  # as a whole number
_ROWS_PER_EDGE = 4  # near each end of its margin, which between them bound a coefficient
_SPARE_NATS = 2.0  # for each term, which was the best of many
_MOSTLY = 0.7  # of the rows; ties may go either way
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

    def without_and_with_its_constant(self) -> list["Form"]:
        return [self._replace(above=self.above[1:]), self] if len(self.above) > 1 else [self]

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
        return _solved(self.design, self.goal, weights).coefficients

    def denominators(self, coefficients: np.ndarray) -> np.ndarray:
        sizes = np.abs(np.append(1.0, coefficients[len(self.form.above) :]) @ self._below)
        return np.maximum(sizes, 1e-9 * sizes.max() + 1e-300)

    def errors(self, coefficients: np.ndarray) -> np.ndarray:
        """The size of each row's error, beyond that of this arithmetic."""
        noise = 64 * _FLOAT_NOISE * (np.abs(self.design) @ np.abs(coefficients))
        errors = np.maximum(np.abs(self.goal - self.design @ coefficients) - noise, 0)
        return errors / self.denominators(coefficients)

    def rounded(self, weights: np.ndarray, deviations: float = SIGNIFICANT**0.5) -> Value:
        """With the roundest coefficients that are within so many standard errors of the best."""
        unknowable = max(_FLOAT_NOISE, self._target.precision.eps / 4)  # share of a coefficient

        def refit(fixed: dict[int, Fraction]) -> Options[int]:
            if not (free := self._free(fixed)):
                return {}
            remainder = self._remainder(fixed, center=self._has_constant and len(free) > 1)
            fit = _solved(self.design[:, free], remainder, weights)
            margins = fit.margins(deviations * _noise(fit.residuals, len(free)))
            margins += unknowable * np.abs(fit.coefficients)
            if self._target.values.dtype.kind == "f" and self._is_constant(free[0]):
                margins[0] += _FLOAT_NOISE * np.median(np.abs(self.goal))
            numbers = map(simplest_near, fit.coefficients.tolist(), margins.tolist())
            options = dict(zip(free, numbers, strict=True))
            if len(free) > 1:  # the constant waits, as its fit is for centred columns
                return {k: [number] for k, number in options.items() if not self._is_constant(k)}
            (k,) = free
            is_whole = self._is_constant(k) and (remainder == remainder[0]).all()
            return {k: [self._exact_constant(fixed, options[k]) if is_whole else options[k]]}

        return self._partial(round_then_refit(refit))

    def shorter_forms(self) -> list[Form]:
        """A sum's terms that reach beyond the margins, and its largest alone.

        The others may have fitted the errors of rounding, in the answers or in the inputs.
        """
        if not self.form.is_a_sum or len(self.form.terms) < 3:
            return []
        margins = self._target.margins
        sizes = np.abs(self.design * self.fit(margins.min() / margins)) / margins[:, None]
        by_term = dict(zip(self.form.above, np.quantile(sizes, 0.9, axis=0), strict=True))
        by_term.pop(ONE, None)
        large = [term for term in by_term if by_term[term] > 1]
        return [Form((ONE, *large)), Form((ONE, max(by_term, key=by_term.__getitem__)))]

    def unrounded(self, weights: np.ndarray) -> Value:
        """For a sum with a constant, which comes first. The other coefficients keep four digits."""
        slopes = {k: Fraction(f"{c:.4g}") for k, c in enumerate(self.fit(weights).tolist()) if k}
        constant = np.average(self._remainder(slopes), weights=weights**2)
        return self._partial({0: Fraction(f"{constant:.6g}"), **slopes})

    def within_margins(self) -> Iterator[Value]:
        """The roundest value that is within the margin on every row, if there is one.

        Least squares lose some rows where the numbers are rounded and the coefficients are not.
        """
        margins = self._target.margins * self.denominators(self.fit(1 / self._target.margins))

        def refit(fixed: dict[int, Fraction]) -> Options[int] | None:
            if not (free := sorted(self._free(fixed), key=self._is_constant)):
                return {}
            design, goal = self.design[:, free] / margins[:, None], self._remainder(fixed) / margins
            if (interval := _feasible_interval(design, goal)) is None:
                return None
            low, high = interval
            return {free[0]: [simplest_near((low + high) / 2, (high - low) / 2)]}

        fixed = round_then_refit(refit)
        if not self._free(fixed):
            yield self._partial(fixed)

    def _free(self, fixed: Mapping[int, Coefficient]) -> list[int]:
        return [k for k in range(len(self.form.terms)) if k not in fixed]

    def _is_constant(self, index: int) -> bool:
        return index < len(self.form.above) and self.form.above[index] == ONE

    def _partial(self, fixed: Mapping[int, Coefficient]) -> Value:
        return self.form.value([fixed.get(k, 0) for k in range(len(self.form.terms))])

    def _remainder(self, fixed: Mapping[int, Coefficient], *, center: bool = False) -> np.ndarray:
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

    def _exact_constant(self, fixed: Mapping[int, Coefficient], rough: Fraction) -> Fraction:
        """A whole one may have more digits than a float."""
        rest = self._partial(fixed).on(self._columns)
        if self.form.is_a_sum and rest.dtype.kind == self._target.values.dtype.kind == "i":
            return Fraction(int(self._target.values[0]) - int(rest[0]))
        return rough


def is_pinned_down(value: Value, columns: list[np.ndarray], target: Target) -> bool:
    """Whether its coefficients have fewer digits than rounded answers allow a curve fit to have.

    Each row narrows the coefficients that round to the answers, by about as much as the last. So a
    formula of the wrong kind needs all the digits that are left open, and the right one does not.
    Round coefficients count as given, so that their spare digits excuse no others.
    """
    (pivot, _), *below = value.denominator.terms
    coefficients = [c for _, c in (*value.numerator.terms, *below)]
    form = Form(tuple(t for t, _ in value.numerator.terms), tuple(t for t, _ in below), pivot)
    digits = np.log([float(_mantissa(coefficient)) for coefficient in coefficients])
    is_long = digits >= math.log(_MANY_DIGITS)
    if not is_long.any() or len(target) <= len(digits):
        return True
    numbers = np.array(coefficients, "float64")
    equations = Equations(form, columns, target)
    design = (
        equations.design * numbers / (target.margins * equations.denominators(numbers))[:, None]
    )
    design = np.unique(design[:, is_long], axis=0)  # a row that comes again narrows nothing
    # For each coefficient in turn, how many values of its size the rows tell apart.
    resolutions = np.abs(np.diag(np.linalg.qr(design).R)) * math.sqrt(len(design)) / _ROWS_PER_EDGE
    return bool(np.log1p(resolutions).sum() > (digits[is_long] + _SPARE_NATS).sum())


def is_rounded_by_line(value: Value, columns: Columns, target: Target) -> bool:
    """Whether rounding each term of a sum gives more of the answers than rounding it whole does."""
    if target.precision.step is None or value.denominator != UNIT or not len(target):
        return False
    step = float(target.precision.step)
    answers = (target.values / step).round()
    lines = [Sum((term,)).on(columns) / step for term in value.numerator.terms if term[0] != ONE]
    lines = [line.round(6) for line in lines]  # without the errors of floats

    def most_given(parts: list[np.ndarray]) -> int:
        """But for a constant."""
        rests = (answers - sum(map(rounded, parts)) for rounded in (np.round, np.floor, np.ceil))
        return max(np.unique(rest, return_counts=True)[1].max() for rest in rests)

    by_line = most_given(lines)
    return by_line > max(most_given([sum(lines, 0 * answers)]), _MOSTLY * len(target))


def _mantissa(number: Coefficient) -> int:
    """Its digits as a decimal, or those of its two parts as a quotient, if they are fewer."""
    as_decimal = int("".join(map(str, Decimal(repr(float(number))).normalize().as_tuple().digits)))
    above, below = (int(str(abs(part)).rstrip("0")) for part in number.as_integer_ratio())
    return min(as_decimal, above * below)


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


def _solved(design: np.ndarray, goal: np.ndarray, weights: np.ndarray) -> LeastSquares:
    return least_squares(design * weights[:, None], goal * weights, precision=_PRECISION)


def _noise(residuals: np.ndarray, coefficients: int) -> float:
    """The standard deviation that a fit of so many coefficients leaves."""
    unit = unit_of(residuals)
    spare_rows = max(1, len(residuals) - coefficients)
    return float(unit * np.linalg.norm(residuals / unit) / np.sqrt(spare_rows))


def _feasible_interval(design: np.ndarray, goal: np.ndarray) -> tuple[float, float] | None:
    """Of the first coefficient, for which the others can bring every error within ±1."""
    start, errors, _ = least_squares(design, goal, precision=_PRECISION)
    units = unit_of(design)
    matrix, limits = np.vstack([design, -design]) / units, np.concatenate([1 + errors, 1 - errors])
    ends = []
    for sign in (1, -1):
        result = linprog(sign * np.eye(len(start))[0], matrix, limits, bounds=(None, None))
        if not result.success:
            return None
        ends.append(float(start[0] + result.x[0] / units[0]))
    return ends[0], ends[1]
