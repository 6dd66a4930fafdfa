"""Columns with few values, such as a deductible or a zone, which a regression misreads.

On the rows of one deductible, it sees a constant. Through three zones, it draws a parabola.
"""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from keras_nsr.search.sums import Sum, column_term, product
from keras_nsr.search.values.factors import Factors
from keras_nsr.search.values.value import Value

_ROWS = 200
_NEARLY_ALL = 0.9  # share of a value's rows. Others may fit it by chance


def generalised(value: Value, factors: Factors, rows: np.ndarray) -> Iterator[Value]:
    """The same value on these rows, with a column that is fixed there in one coefficient."""
    if not len(rows):
        return
    for index in factors.numbers:
        sample = factors.columns[index][rows[:_ROWS]]
        level = np.sort(sample)[len(sample) // 2].item()
        if not level or np.mean(sample == level) < _NEARLY_ALL:
            continue
        for term, coefficient in value.numerator.terms:
            scaled = (product(term, column_term(index)), coefficient / Fraction(repr(level)))
            numerator = value.numerator + Sum.of([scaled, (term, -coefficient)])
            yield value._replace(numerator=numerator)


def interpolates(value: Value, factors: Factors, rows: np.ndarray) -> bool:
    """Whether it has as many powers of a column as that has values on these rows.

    It would then fit any numbers, and branches say so more plainly. A flag may be a factor.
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
