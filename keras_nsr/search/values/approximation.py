"""The closest value where no rule fits: a plain sum that is about as good as least squares."""

import numpy as np

from keras_nsr.search.sums import ONE
from keras_nsr.search.table import some_of, unit_of
from keras_nsr.search.values.selection import Factors, select
from keras_nsr.search.values.target import Target, difference
from keras_nsr.search.values.value import Equations, Form, Value

_ROWS = 20_000
_SELECTING_ROWS = 2_000
_ROUNDED_TERMS = 16  # with more, rounding them one by one is slow
_DEVIATIONS = (4, 1, 0.25)  # standard errors by which a coefficient may be rounded
_AS_GOOD = 1.005  # times the squared error of least squares
_PRODUCTS, _WORTH_PRODUCTS = 2, 0.5  # if they leave this share of it


def approximation(factors: Factors, target: Target, rng: np.random.Generator) -> Value:
    rows = some_of(np.arange(len(target)), _ROWS, rng)
    columns, sample, weights = factors.at(rows), target.take(rows), np.ones(len(rows))

    def solved(form: Form) -> tuple[Equations, np.ndarray]:
        equations = Equations(form, columns, sample)
        return equations, equations.goal - equations.design @ equations.fit(weights)

    def squares(errors: np.ndarray) -> float:
        return float(np.sum((errors / unit_of(equations.goal)) ** 2))

    has_rows_enough = len(rows) > 2 * len(factors.plain)
    selecting = rows[:_SELECTING_ROWS]
    linear = select(factors, selecting, target, most_added=0)
    equations, errors = solved(Form((ONE, *factors.plain)) if has_rows_enough else linear)
    sparse, its_errors = solved(linear)
    if squares(its_errors) <= _AS_GOOD * squares(errors):
        equations = sparse
    with_products, their_errors = solved(select(factors, selecting, target, most_added=_PRODUCTS))
    if squares(their_errors) < _WORTH_PRODUCTS * squares(errors):
        equations, errors = with_products, their_errors

    if len(equations.form.terms) > _ROUNDED_TERMS:
        return equations.unrounded(weights)
    for deviations in _DEVIATIONS:
        value = equations.rounded(weights, deviations)
        if squares(difference(sample.values, value.on(columns))) <= _AS_GOOD * squares(errors):
            break
    return value
