"""Values that are each right on some of the rows. They are peeled off one at a time.

A sparse regression finds a value if most of its rows follow one. Otherwise the rows are split,
again and again, in the way that most improves the fit on one side.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import count, permutations
from typing import NamedTuple

import numpy as np

from keras_nsr.search.sums import ONE, Sum, Term, column_term, first_pair, inverse, product
from keras_nsr.search.table import Kind, centered, gaps_in, some_of, unit_of
from keras_nsr.search.values.selection import Factors, row_weights, select
from keras_nsr.search.values.target import Target
from keras_nsr.search.values.value import LONGEST_PRODUCTS, Equations, Form, Value, as_floats

_ROWS = 400  # of a regression, or three for each column
_FINAL_ROWS = 2_000  # for the coefficients
_SELECTIONS = 3
_CONCENTRATIONS = 6
_KEPT = 0.6  # share of the rows, those that fit best, on which the next fit is made
_NEAR = 1.5  # margins
_MOST = 0.5  # share of the rows. A value that has so many needs no rival
_REGRESSIONS = 24  # for one value
_FEWEST = 20  # rows of a regression after a split
_PIVOTS = 6
_QUOTIENTS = 16  # columns, of which the derived ones come last
_WIDER = 1.1  # times the rows; a few more may be chance
_PLATEAU = 0.2  # share of the rows
_NEARLY_MET = 0.8  # share of a value's rows, from which other coefficients may meet them all

_LINES = 60  # for each column
_QUANTILES = (0.15, 0.35, 0.5, 0.65, 0.85)
_LEVELS = 8  # of a category: its most frequent
_TERMS = 10
_SPLITS = 2
_RIDGE = 1e-10  # a side may have too few rows to fix every coefficient
_ROUNDING = 1e-8  # a smaller share of a sum of squares is lost in a subtraction
_TOO_FEW_SPARE_ROWS = 4  # beyond the number of terms, to judge a fit by
_TINY = 1e-300  # keeps a variance's logarithm finite

Test = Callable[[np.ndarray], np.ndarray]  # from the indices of rows to a verdict for each

_LEVEL_ROWS = 200  # from which a column's usual value is read
_NEARLY_ALL = 0.9  # share of a value's rows. Others may fit it by chance


class _Fit(NamedTuple):
    """A form that has been fitted to most of `rows`, with its errors on them all."""

    form: Form
    rows: np.ndarray
    errors: np.ndarray


class Sketch(NamedTuple):
    """As a `_Fit`, with whether each of its rows has had a say."""

    form: Form
    rows: np.ndarray
    errors: np.ndarray
    is_kept: np.ndarray


class _Piece(NamedTuple):
    """A value, the rows left over that it gets right, and the nats that it saves on them."""

    value: Value
    rows: np.ndarray
    saving: float


class Peeler:
    """Finds values for `target`."""

    def __init__(self, factors: Factors, target: Target, rng: np.random.Generator) -> None:
        self._factors, self._target, self._rng = factors, target, rng
        self._size = max(_ROWS, 3 * len(factors.plain))

    def values(self, most: int) -> list[Value]:
        """Each gets more rows right than its length explains, and a fair share of those left."""
        values: list[Value] = []
        left = np.arange(len(self._target))
        while len(left) > 1 and len(values) < most:
            piece = self._plateau(left) or self._best_piece(left)
            if piece is None or most * len(piece.rows) < _MOST * len(left):
                break
            values.append(piece.value)
            if sum(value.products_length() for value in values) > 2 * LONGEST_PRODUCTS:
                return []  # they imitate a curve, stretch by stretch
            left = np.setdiff1d(left, piece.rows, assume_unique=True)
        return values

    def sketch(self) -> Sketch:
        """One regression on all the rows, which is quick."""
        fit = self._robust_fit(np.arange(len(self._target)))
        is_kept = self._is_near(fit) | (fit.errors <= np.quantile(fit.errors, _KEPT))
        return Sketch(fit.form, fit.rows, fit.errors, is_kept)

    def one_value(self) -> Value | None:
        """That of one regression, or one quotient, if the rows that it fits are no accident."""
        everything = np.arange(len(self._target))
        fits = [self._robust_fit(everything), *self._likeliest_quotient(everything)]
        pieces = filter(None, (self._piece(fit, everything) for fit in fits))
        best = max(pieces, key=lambda piece: piece.saving, default=None)
        return None if best is None else best.value

    def _likeliest_quotient(self, region: np.ndarray) -> Iterator[_Fit]:
        """Of two columns. One that hardly varies is lost among the sums that imitate it."""
        rows = some_of(region, self._size, self._rng)
        y, columns = self._target.values[rows].astype("float64"), self._factors.at(rows)
        factors = {x: as_floats(x, columns) for x in self._factors.multipliable[-_QUOTIENTS:]}
        errors = {}
        for above, below in permutations(factors, 2):
            quotient = factors[above] / factors[below]
            missed = np.abs(y - np.median(y / quotient) * quotient)
            errors[product(above, inverse(below))] = np.nan_to_num(missed, nan=np.inf)
        if errors:
            term = min(errors, key=lambda term: np.median(errors[term]))
            yield _Fit(Form((ONE, term)), rows, errors[term])

    def _plateau(self, left: np.ndarray) -> _Piece | None:
        """A floor or a cap: one number on many rows, which slows the search for the others."""
        target = self._target.take(left)
        rows, counts = target.levels()
        if len(counts) < _FEWEST or counts[0] < _PLATEAU * len(left):
            return None
        return self._widest(Value.of_constant(target.as_number(rows[0])), left)

    def _best_piece(self, left: np.ndarray) -> _Piece | None:
        best, budget = None, _REGRESSIONS
        for spent, fit in enumerate(self._fits(left), start=1):
            piece = self._piece(fit, left)
            if piece is not None and piece.saving > (best.saving if best else 0):
                best, budget = piece, min(budget, spent + 4)
            if spent >= budget or (best and len(best.rows) > _MOST * len(left) and spent > 1):
                break
        return best

    def _fits(self, left: np.ndarray) -> Iterator[_Fit]:
        """The likeliest first."""
        rows = some_of(left, self._size, self._rng)
        form, near = _likeliest_line(self._factors, rows, self._target, self._rng)
        yield _Fit(form, rows, np.where(near, 0.0, np.inf))
        if len(left) < 6:
            return
        whole = self._robust_fit(left)
        yield whole
        yield from self._quotients(whole, left)

        order = count()
        queue: list[tuple[float, int, np.ndarray]] = []
        fit, region = whole, left
        while True:
            design = self._equations(fit.form, fit.rows)
            for error, side in _best_sides(self._factors, self._target, design, fit.rows, region):
                if len(side) >= _FEWEST:
                    heapq.heappush(queue, (error, next(order), side))
            if not queue:
                return
            region = heapq.heappop(queue)[-1]
            yield (fit := self._robust_fit(region))

    def _quotients(self, whole: _Fit, left: np.ndarray) -> Iterator[_Fit]:
        """A denominator holds 1 or a column, most likely one that the best sum reads."""
        read = [((factor, 1),) for term in whole.form.terms for factor, _ in term]
        read.sort(key=lambda term: -read.count(term))
        usable = self._factors.multipliable
        pivots = [term for term in dict.fromkeys([*read, *usable]) if term in usable]
        fits = [self._robust_fit(left, pivot) for pivot in [ONE, *pivots[:_PIVOTS]]]
        yield min(fits, key=lambda fit: (-self._is_near(fit).sum(), len(fit.form.terms)))

    def _equations(self, form: Form, rows: np.ndarray) -> Equations:
        return Equations(form, self._factors.at(rows), self._target.take(rows))

    def _is_near(self, fit: _Fit) -> np.ndarray:
        return fit.errors <= _NEAR * self._target.margins[fit.rows]

    def _robust_fit(self, region: np.ndarray, pivot: Term | None = None) -> _Fit:
        """Least trimmed squares: it selects and fits again on the rows that fit best."""
        rows = some_of(region, self._size, self._rng)
        weights, is_kept = row_weights(self._target.values[rows]), np.ones(len(rows), bool)
        for _ in range(_SELECTIONS):
            form = select(self._factors, rows[is_kept], self._target, pivot)
            equations, was_on = self._equations(form, rows), is_kept
            for _ in range(_CONCENTRATIONS):
                fit = _Fit(form, rows, equations.errors(equations.fit(weights * is_kept)))
                errors = fit.errors * weights
                is_kept = self._is_near(fit) | (errors <= np.quantile(errors, _KEPT))
                if self._is_near(fit)[is_kept].all():
                    break
            if self._is_near(fit)[was_on].all():
                break
        return fit

    def _piece(self, fit: _Fit, left: np.ndarray) -> _Piece | None:
        """The form's value with round coefficients, if the rows that it fits are no accident."""
        near = fit.rows[self._is_near(fit)]
        if len(near) < 2 * len(fit.form.terms) or not fit.form.may_be_short():
            return None
        near = self._grown(fit.form, near, left)
        forms = [fit.form]
        if not fit.form.is_a_sum:  # which may be one, with a factor above and below
            forms.append(select(self._factors, some_of(near, self._size, self._rng), self._target))
        rounded = (x for form in forms if form.may_be_short() for x in self._roundings(form, near))
        values = filter(Value.is_short, rounded)
        pieces = [self._widest(value, left) for value in values]
        laws = [
            piece for piece in pieces if not _interpolates(piece.value, self._factors, piece.rows)
        ]
        return max(laws, key=lambda piece: piece.saving, default=None)

    def _widest(self, value: Value, left: np.ndarray) -> _Piece:
        """The value, or a more general one that gets further rows right."""
        piece = self._judged(value, left)
        others = [self._judged(v, left) for v in _generalised(value, self._factors, piece.rows)]
        wider = [other for other in others if len(other.rows) > _WIDER * len(piece.rows)]
        return max([piece, *wider], key=lambda candidate: candidate.saving)

    def _judged(self, value: Value, left: np.ndarray) -> _Piece:
        target = self._target.take(left)
        predicted = value.on(self._factors.columns)[left]
        saving = target.saving(predicted) - value.length(self._factors.table.width)
        return _Piece(value, left[target.hits(predicted)], saving)

    def _grown(self, form: Form, near: np.ndarray, left: np.ndarray) -> np.ndarray:
        """The rows that the form fits, as it is fitted to more and more of them."""
        others = some_of(np.setdiff1d(left, near, assume_unique=True), _FINAL_ROWS, self._rng)
        rows = np.concatenate([near, others])
        equations, margins = self._equations(form, rows), self._target.margins[rows]
        is_near = np.arange(len(rows)) < len(near)
        for _ in range(_CONCENTRATIONS):
            errors = equations.errors(equations.fit(is_near * (margins.min() / margins)))
            is_near, before = errors <= _NEAR * margins, is_near
            if np.array_equal(is_near, before) or not is_near.any():
                break
        return rows[before]

    def _roundings(self, form: Form, rows: np.ndarray) -> Iterator[Value]:
        """A constant that is not needed would blur the other coefficients, so it goes first."""
        target, columns = self._target.take(rows), self._factors.at(rows)
        if (target.values == target.values[0]).all():
            yield Value.of_constant(target.as_number(0))
            return
        is_rounded = target.precision.half_step(target.values).any() and not target.precision.play
        forms = [form, *Equations(form, columns, target).shorter_forms()]
        forms = [x for each in dict.fromkeys(forms) for x in each.without_and_with_its_constant()]
        is_enough = False
        for each in forms:
            equations = Equations(each, columns, target)
            weights = target.margins.min() / target.margins
            value = equations.rounded(weights / equations.denominators(equations.fit(weights)))
            share = target.hits(value.on(columns)).mean()
            yield value
            if is_rounded and _NEARLY_MET < share < 1 and not is_enough:
                yield from equations.within_margins()
            is_enough |= share == 1


def _likeliest_line(
    factors: Factors, rows: np.ndarray, target: Target, rng: np.random.Generator
) -> tuple[Form, np.ndarray]:
    """A constant or a line in one column, and which of the rows lie on it.

    It tries lines through two random rows (RANSAC), which works for a value that few rows follow.
    """
    y, margins, columns = centered(target.values[rows]), target.margins[rows], factors.at(rows)
    levels, counts = np.unique(y, return_counts=True)
    best = Form((ONE,)), np.abs(y - levels[counts.argmax()]) <= margins
    first, second = rng.integers(len(rows), size=(2, _LINES))
    for term in factors.plain:
        x = as_floats(term, columns, center=True)
        with np.errstate(all="ignore"):
            slopes = (y[second] - y[first]) / (x[second] - x[first])
            lines = y[first, None] + slopes[:, None] * (x - x[first, None])
            is_on = np.abs(lines - y) <= 2 * margins
        line = is_on[is_on.sum(axis=1).argmax()]
        if line.sum() > best[1].sum() + 2 * (best[0].terms == (ONE,)):
            best = Form((ONE, term)), line
    return best


def _best_sides(
    factors: Factors, target: Target, equations: Equations, rows: np.ndarray, region: np.ndarray
) -> Iterator[tuple[float, np.ndarray]]:
    """Parts of `region` on which the equations may fit better, each with its relative error.

    `equations` are on `rows`, which are a sample of the region.
    """
    tests = list(_tests(factors, target, rows))
    sides = np.array([test(rows) for test in tests], float)
    sides = np.concatenate([sides, 1 - sides])
    variances = _variances(equations, row_weights(target.values[rows]), sides)
    sizes = sides.sum(axis=1)
    costs = (sizes * np.log(variances)).reshape(2, -1).sum(axis=0)
    costs[(sizes < 0.05 * len(rows)).reshape(2, -1).any(axis=0)] = np.inf
    cheapest_first = np.argsort(costs, kind="stable")
    for index in cheapest_first[: min(_SPLITS, np.isfinite(costs).sum())].tolist():
        verdicts = tests[index](region)
        yield float(variances[index]), region[verdicts]
        yield float(variances[index + len(tests)]), region[~verdicts]


def _tests(factors: Factors, target: Target, rows: np.ndarray) -> Iterator[Test]:
    def above(column: np.ndarray, limit: float) -> Test:
        return lambda indices: column[indices] > limit

    def equal(column: np.ndarray, level: float) -> Test:
        return lambda indices: column[indices] == level

    kinds = [*factors.table.kinds, Kind.NUMBER]
    for column, kind in zip([*factors.columns, target.values], kinds, strict=True):
        if kind == Kind.CATEGORY:
            levels, counts = np.unique(column[rows], return_counts=True)
            commonest = levels[np.argsort(-counts, kind="stable")[:_LEVELS]]
            yield from (equal(column, level) for level in commonest)
        else:
            limits = np.unique(np.quantile(column[rows], _QUANTILES, method="lower"))
            yield from (above(column, limit) for limit in limits)
    for left, right in map(first_pair, factors.multipliable):
        if right is not None:
            yield above(factors.columns[left] - factors.columns[right], 0)
    for column in factors.table.columns:
        if gaps_in(column[rows]).any():
            yield equal(gaps_in(column), True)


def _variances(equations: Equations, weights: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """For each row of `sides`, the share of the goal's variance that a fit on it leaves."""
    design = equations.design[:, :_TERMS] * weights[:, None]
    basis = np.linalg.qr(design / unit_of(design)).Q
    goal = equations.goal * weights / unit_of(equations.goal)
    residual = goal - basis @ (basis.T @ goal)

    unexplained = sides @ residual**2 - _explained_squares(basis, residual, sides)
    unexplained = np.maximum(unexplained, _ROUNDING * (residual @ residual) + _TINY)
    spare_rows = sides.sum(axis=1) - basis.shape[1]
    by_side = unexplained / np.maximum(spare_rows, 1)
    variances = np.where(spare_rows > _TOO_FEW_SPARE_ROWS, by_side, residual.var() + _TINY)
    return variances / (goal.var() + _TINY)


def _explained_squares(basis: np.ndarray, residual: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """What a least-squares fit on each side takes off `residual`, by the normal equations."""
    rows, terms = basis.shape
    outer_products = basis[:, :, None] * basis[:, None]
    grams = (sides @ outer_products.reshape(rows, -1)).reshape(-1, terms, terms)
    moments = (sides * residual) @ basis
    coefficients = np.linalg.solve(grams + _RIDGE * np.eye(terms), moments[..., None])[..., 0]
    return np.sum(moments * coefficients, axis=1)


def _generalised(value: Value, factors: Factors, rows: np.ndarray) -> Iterator[Value]:
    """The same value on these rows, with a column that is fixed there in one coefficient.

    On the rows of one deductible, a regression sees only a constant.
    """
    if not len(rows):
        return
    for index in factors.numbers:
        sample = factors.columns[index][rows[:_LEVEL_ROWS]]
        level = np.sort(sample)[len(sample) // 2].item()
        if not level or np.mean(sample == level) < _NEARLY_ALL:
            continue
        for term, coefficient in value.numerator.terms:
            scaled = (product(term, column_term(index)), coefficient / Fraction(repr(level)))
            numerator = value.numerator + Sum.of([scaled, (term, -coefficient)])
            yield value._replace(numerator=numerator)


def _interpolates(value: Value, factors: Factors, rows: np.ndarray) -> bool:
    """Whether it has as many powers of a column as that has values on these rows.

    It would then fit any numbers, as a parabola does through three zones, and branches say so more
    plainly. A flag may be a factor.
    """
    for index in value.columns:
        cofactors = Counter(
            tuple(entry for entry in term if entry[0] != (index, None))
            for term, _ in value.numerator.terms
        )
        powers, column = max(cofactors.values(), default=0), factors.columns[index]
        if 2 <= len(np.unique(column[rows])) <= powers and len(np.unique(column)) > 2:
            return True
    return False
