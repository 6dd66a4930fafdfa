"""From what the search has found to a sympy formula that provides for the table's gaps."""

from collections.abc import Sequence

import numpy as np
import sympy
from sympy.codegen.cfunctions import isnan
from sympy.logic.boolalg import Boolean

from keras_nsr._core.symbols import piecewise
from keras_nsr.rules.table import Examples
from keras_nsr.search.branches import Branch, predictions
from keras_nsr.search.conditions.logic import Logic
from keras_nsr.search.table import Columns, gaps_in
from keras_nsr.search.values.value import Value


def trusted_rows(branches: Sequence[Branch], examples: Examples) -> Columns:
    """The columns, without the rows whose gaps the formula must not provide for.

    The search counts a gap as 0, or as failing a test. If a rule that is mostly right is mostly
    wrong where a column has gaps, they mean something else, and must be refused.
    """
    columns = examples.table.columns
    gaps = {i: gaps_in(columns[i]) for i in _read_by(branches)}
    gaps = {i: rows for i, rows in gaps.items() if rows.any() and not rows.all()}
    if not gaps:
        return columns
    is_right = examples.precision.is_right(predictions(branches, columns), examples.answers)
    is_trusted = np.ones(len(is_right), bool)
    for rows in gaps.values():
        if is_right[rows].mean() <= 0.5 < is_right[~rows].mean():
            is_trusted &= ~rows
    return _rows(columns, _read_by(branches), is_trusted)


def condition_formula(condition: Logic, columns: Columns, names: Sequence[sympy.Expr]) -> Boolean:
    return condition.formula(names, condition.needed_guards(columns))


def branches_formula(
    branches: Sequence[Branch], columns: Columns, names: Sequence[sympy.Expr]
) -> sympy.Expr:
    """A gap is provided for only in the branches that rows with it reach."""
    read = _read_by(branches)
    cases = []
    for condition, value in branches:
        holds = condition.holds(columns)
        value_formula = _value_formula(value, _rows(columns, read, holds), names)
        cases.append((value_formula, condition_formula(condition, columns, names)))
        columns = _rows(columns, read, ~holds)
    return piecewise(*cases)


def _value_formula(value: Value, columns: Columns, names: Sequence[sympy.Expr]) -> sympy.Expr:
    """In a value, a gap counts as 0."""
    with_gaps = [names[i] for i in value.columns if gaps_in(columns[i]).any()]
    zero_filled = {name: sympy.Piecewise((0, isnan(name)), (name, True)) for name in with_gaps}
    return value.formula(names).xreplace(zero_filled)


def _read_by(branches: Sequence[Branch]) -> set[int]:
    return {i for condition, value in branches for i in (*condition.columns, *value.columns)}


def _rows(columns: Columns, read: set[int], kept: np.ndarray) -> list[np.ndarray]:
    """Only the columns that are read need the right rows."""
    count = np.count_nonzero(kept)
    return [column[kept] if i in read else column[:count] for i, column in enumerate(columns)]
