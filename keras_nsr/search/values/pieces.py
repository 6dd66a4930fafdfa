"""Values that are each right on some of the rows. They are peeled off one at a time.

A sparse regression finds a value if most of its rows follow one. Otherwise the rows are split,
again and again, in the way that most improves the fit on one side.
"""

import heapq
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from keras_nsr.search.sums import ONE, Term
from keras_nsr.search.table import some_of
from keras_nsr.search.values.coefficients import Equations
from keras_nsr.search.values.factors import Factors
from keras_nsr.search.values.few_values import generalised, interpolates
from keras_nsr.search.values.selection import row_weights, select
from keras_nsr.search.values.splits import best_sides, likeliest_line
from keras_nsr.search.values.target import Target
from keras_nsr.search.values.value import LONGEST_PRODUCTS, Form, Value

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
_WIDER = 1.1  # times the rows; a few more may be chance
_PLATEAU = 0.2  # share of the rows
_ROUGH_PRODUCTS = 2  # in an approximation


class _Fit(NamedTuple):
    """A form that has been fitted to most of `rows`, with its errors on them all."""

    form: Form
    rows: np.ndarray
    errors: np.ndarray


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

    def approximation(self) -> Value:
        """The sum that comes nearest on all the rows."""
        rows = some_of(np.arange(len(self._target)), _FINAL_ROWS, self._rng)
        form = select(self._factors, rows, self._target, most_added=_ROUGH_PRODUCTS)
        return self._equations(form, rows).rounded(row_weights(self._target.values[rows]))

    def _plateau(self, left: np.ndarray) -> _Piece | None:
        """A floor or a cap: one number on many rows, which would hide the value of the others."""
        target = self._target.take(left)
        _, firsts, counts = np.unique(target.values, return_index=True, return_counts=True)
        if len(counts) < _FEWEST or counts.max() < _PLATEAU * len(left):
            return None
        row = firsts[counts.argmax()]
        value = Value.of_constant(target.as_number(row))
        return self._widest(value, left)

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
        form, near = likeliest_line(self._factors, rows, self._target, self._rng)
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
            design = self._equations(self._with_columns(fit.form), fit.rows)
            for error, side in best_sides(self._factors, self._target, design, fit.rows, region):
                if len(side) >= _FEWEST:
                    heapq.heappush(queue, (error, next(order), side))
            if not queue:
                return
            region = heapq.heappop(queue)[-1]
            yield (fit := self._robust_fit(region))

    def _with_columns(self, form: Form) -> Form:
        """A column that counts up in one branch and down in another is in no fit of both."""
        return form._replace(above=tuple(dict.fromkeys([*form.above, *self._factors.plain])))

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
        if len(near) >= _FEWEST:  # more rows tell better which terms are needed
            forms.append(select(self._factors, near[: 2 * self._size], self._target))
        values = filter(Value.is_short, self._roundings(list(dict.fromkeys(forms)), near))
        pieces = [self._widest(value, left) for value in values]
        laws = [
            piece for piece in pieces if not interpolates(piece.value, self._factors, piece.rows)
        ]
        return max(laws, key=lambda piece: piece.saving, default=None)

    def _widest(self, value: Value, left: np.ndarray) -> _Piece:
        """The value, or a more general one that gets further rows right."""
        piece = self._judged(value, left)
        others = [self._judged(v, left) for v in generalised(value, self._factors, piece.rows)]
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
        return self._rng.permutation(rows[before])

    def _roundings(self, forms: list[Form], rows: np.ndarray) -> Iterator[Value]:
        """A constant that is not needed would blur the other coefficients, so it goes first."""
        target, columns = self._target.take(rows), self._factors.at(rows)
        if (target.values == target.values[0]).all():
            yield Value.of_constant(target.as_number(0))
            return
        without = [form._replace(above=form.above[1:]) for form in forms if len(form.above) > 1]
        is_enough = False
        for form in without + forms:
            equations = Equations(form, columns, target)
            weights = target.margins.min() / target.margins
            value = equations.rounded(weights / equations.denominators(equations.fit(weights)))
            share = target.hits(value.on(columns)).mean()
            yield value
            if (
                0.8 < share < 1
                and not is_enough
                and target.precision.half_step(target.values).any()
            ):
                yield from equations.within_margins()
            is_enough |= share == 1
