"""From what the search has found to a routine, which provides for the table's gaps and rounding."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import sympy
from sympy.codegen.cfunctions import isnan

from keras_nsr._core.failure import refusing_nothing
from keras_nsr._core.symbols import columns as column_symbols
from keras_nsr._core.symbols import piecewise
from keras_nsr.routine.evaluate import Evaluator
from keras_nsr.routine.formulas import formula_of_node, node_of
from keras_nsr.routine.nodes import Node, Variable, replaced
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.values import all_to_floats
from keras_nsr.rules import derived
from keras_nsr.rules.examples import Examples
from keras_nsr.rules.rounding import Rounder, Written
from keras_nsr.search.shortest import Attempt
from keras_nsr.search.table import Columns, filled, gaps_in
from keras_nsr.search.values.value import Value

_ROUNDED_ROWS = 20_000  # of a branch


class Formula(NamedTuple):
    """A rule, with a number for each text.

    Attributes:
        routine: What `predict` computes.
        expression: That, as it prints.
        unrounded: The routine of the values as they were fitted, if it has been given a rounding.
        ties: For each rounding, the number of answers that were ties.
    """

    routine: Routine
    expression: sympy.Basic
    unrounded: Routine | None
    ties: list[int]


def formula_of(attempt: Attempt, examples: Examples) -> Formula:
    """For an attempt on all the examples' rows."""
    return _Writer(attempt, examples).formula()


class _Writer:
    """The formula is built in sympy. A symbol stands for each derived column and rounded value."""

    def __init__(self, attempt: Attempt, examples: Examples) -> None:
        self._attempt, self._examples = attempt, examples
        self._symbols = column_symbols(attempt.table.width)
        self._inputs = [Variable(symbol.name) for symbol in self._symbols[: examples.table.width]]
        self._leaves = list(map(Written, self._inputs, examples.names))
        self._leaves += [
            derived.written(column, self._inputs, examples.names)
            if index in attempt.used
            else self._leaves[0]
            for index, column in enumerate(attempt.derived, len(self._inputs))
        ]
        self._meanings = dict(zip(self._symbols, self._leaves, strict=True))
        self._read = {i for test, x in attempt.branches for i in (*test.columns, *x.columns)}
        self._ties: list[int] = []

    def formula(self) -> Formula:
        """A gap is provided for only in the branches that rows with it reach."""
        attempt, is_trusted = self._attempt, self._is_trusted()
        is_left = is_trusted.copy()
        conditions, values, rounded = [], [], []
        for (condition, value), rows in zip(attempt.branches, attempt.rows_by_branch, strict=True):
            guarded = condition.needed_guards(self._on(np.flatnonzero(is_left)))
            conditions.append(condition.formula(self._symbols, guarded))
            is_left[rows] = False
            rows = rows[is_trusted[rows]]
            with_gaps = [i for i in value.columns if gaps_in(attempt.table.columns[i][rows]).any()]
            values.append(value.formula(self._symbols).xreplace(self._zero_filled(with_gaps)))
            rounded.append(self._rounded(value, rows, with_gaps) or values[-1])

        if self._examples.answers.dtype == bool:
            return Formula(*self._finished(conditions[0]), None, [])
        routine, expression = self._finished(piecewise(*zip(rounded, conditions, strict=True)))
        if rounded == values:
            return Formula(routine, expression, None, [])
        unrounded, _ = self._finished(piecewise(*zip(values, conditions, strict=True)))
        return Formula(routine, expression, unrounded, self._ties)

    def _is_trusted(self) -> np.ndarray:
        """For each row, whether the formula may provide for its gaps.

        The search counts a gap as 0, or as failing a test. If a rule that is mostly right is mostly
        wrong where a column has gaps, they mean something else, and must be refused.
        """
        is_trusted = np.ones(len(self._attempt.table), bool)
        for i in self._read:
            gaps = gaps_in(self._attempt.table.columns[i])
            if gaps.any() and not gaps.all():
                hits = self._attempt.hits
                is_trusted &= ~(gaps & (hits[gaps].mean() <= 0.5 < hits[~gaps].mean()))
        return is_trusted

    def _on(self, rows: np.ndarray) -> Columns:
        """Only the columns that are read need the right rows."""
        columns = enumerate(self._attempt.table.columns)
        return [column[rows] if i in self._read else column[: len(rows)] for i, column in columns]

    def _zero_filled(self, indices: Sequence[int]) -> dict[sympy.Symbol, sympy.Expr]:
        names = [self._symbols[i] for i in indices]
        return {name: sympy.Piecewise((0, isnan(name)), (name, True)) for name in names}

    def _gap_tests(self) -> dict[sympy.Basic, sympy.Basic]:
        """A derived column has a gap where one that it reads has."""
        tests = [isnan(symbol) for symbol in self._symbols]
        return {
            tests[index]: sympy.Or(*(tests[i] for i in column.operand.columns))
            for index, column in self._attempt.used.items()
        }

    def _rounded(
        self, value: Value, rows: np.ndarray, with_gaps: Sequence[int]
    ) -> sympy.Symbol | None:
        """The symbol for the value with its rounding, if the answers show one."""
        attempt = self._attempt
        rows = rows[attempt.hits[rows]][:_ROUNDED_ROWS]
        has_a_step = attempt.target.precision.step is not None
        if not (has_a_step and value.columns and len(rows) and attempt.is_a_rule):
            return None

        def run(nodes: Sequence[Node], some: np.ndarray) -> np.ndarray:
            tensors = [column[rows[some], None] for column in self._examples.table.columns]
            evaluator = Evaluator(self._inputs, tensors, whole=False)
            with np.errstate(all="ignore"), refusing_nothing():
                return np.array([all_to_floats(evaluator.result(x))[0][:, 0] for x in nodes])

        leaves = list(self._leaves)
        for i, formula in zip(with_gaps, self._zero_filled(with_gaps).values(), strict=True):
            leaves[i] = self._written(formula)
        atoms = [atom for condition, _ in attempt.branches for atom in condition.atoms]
        limits = [
            Fraction(str(x.constant)) for x in atoms if x.quantity.sum.columns == value.columns
        ]
        columns = [filled(column) for column in self._on(rows)]
        rounded = Rounder(columns, attempt.target.take(rows), leaves, limits, run).rounded(value)
        if rounded is None:
            return None
        symbol = sympy.Symbol(f"value{len(self._meanings)}")
        self._meanings[symbol] = rounded.written
        self._ties.append(rounded.ties)
        return symbol

    def _written(self, formula: sympy.Basic) -> Written:
        formula = formula.xreplace(self._gap_tests())
        variables = {symbol: Variable(symbol.name) for symbol in formula.free_symbols}
        node = node_of(formula, variables)
        meanings = {variable: self._meanings[symbol] for symbol, variable in variables.items()}
        return Written(
            replaced(node, {variable: x.node for variable, x in meanings.items()}),
            formula_of_node(node, {variable: x.formula for variable, x in meanings.items()}),
        )

    def _finished(self, formula: sympy.Basic) -> tuple[Routine, sympy.Basic]:
        node, expression = self._written(formula)
        return Routine(self._inputs, [node]), _with_plain_multiples(expression)


def _with_plain_multiples(formula: sympy.Basic) -> sympy.Basic:
    """A remainder is never negative, so `Mod(n, 4) <= 0` reads better as an equation."""
    tests = [x for x in formula.atoms(sympy.Le, sympy.Gt) if x.lhs.func == sympy.Mod and x.rhs == 0]
    equations = {sympy.Le: sympy.Eq, sympy.Gt: sympy.Ne}
    return formula.xreplace({test: equations[test.func](*test.args) for test in tests})
