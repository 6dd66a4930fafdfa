"""The layer that `harden` puts in place of a `Program`."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import sympy
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.numerics import Tensor, dtype_of, nan_where, significant_bits
from keras_nsr.harden.formulas.variables import assigned, prefer_assignments, variable_symbols
from keras_nsr.layers.base import register
from keras_nsr.routine import arithmetic, expression
from keras_nsr.routine.evaluate import Evaluator
from keras_nsr.routine.expression import Tree
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.values import Value, is_exact


@register
class ExactProgram(Exact):
    """An `Exact` that first computes some values by name, which its formulas read as columns.

    Written out, formulas that read each other would grow threefold with each.

    Args:
        formulas: As for `Exact`.
        width: The number of input columns.
        steps: JSON text, as written by `of_steps`. The result of step `i` is column `width + i`.
        whole: Floats stand for whole numbers, so a sum that they may have rounded is NaN.

    Examples:
        >>> import sympy
        >>> a, b, gap = sympy.symbols("x:3")
        >>> layer = ExactProgram.of_steps([abs(a - b)], [gap * gap + gap], width=2)
        >>> int(layer(np.array([[3, 5]]))[0, 0])
        6
    """

    def __init__(
        self, formulas: str, width: int, *, steps: str = "[]", whole: bool = False, **kwargs: Any
    ) -> None:
        self.steps = steps
        self.whole = checks.flag("whole", whole)
        super().__init__(formulas, width, **kwargs)
        for index, step in enumerate(self.step_trees()):
            if expression.check_tree(step) > width + index:
                raise ValueError(f"Step {index} reads a column that comes after it.")

    @classmethod
    def of_steps(
        cls,
        steps: Sequence[sympy.Basic],
        formulas: Sequence[sympy.Basic],
        width: int,
        **kwargs: Any,
    ) -> "ExactProgram":
        """The layer for sympy formulas over `x0`, `x1`, ..., which go on past `width`."""
        return cls.of(formulas, width, steps=expression.to_json(steps), **kwargs)

    def step_trees(self) -> list[Tree]:
        return json.loads(self.steps)

    def _readable_columns(self) -> int:
        return self.width + len(self.step_trees())

    def _evaluator(self, inputs: Tensor | list[Tensor]) -> Evaluator:
        read, steps = super()._evaluator(inputs).column, self.step_trees()

        @cache
        def column(index: int) -> Value:
            if index < self.width:
                return read(index)
            return self._value(steps[index - self.width], evaluator)

        evaluator = (_WholeEvaluator if self.whole else Evaluator)(column, self.version)
        return evaluator

    def _formulas_of_row(self, row: np.ndarray) -> list[sympy.Basic]:
        columns, steps = list(row), self.step_trees()
        for name, step in zip(variable_symbols("r", len(steps)), steps, strict=True):
            prefer_assignments()
            columns += assigned([name], [expression.from_tree(step, columns)])
        return super()._formulas_of_row(np.array(columns, object))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "steps": self.steps, "whole": self.whole}


class _WholeEvaluator(Evaluator):
    """Checks each addition as it is made, since a later one may hide that it was rounded."""

    def value(self, tree: Tree) -> Value:
        match tree:
            case ["Add", first, *others]:
                total = self.value(first)
                for term in others:
                    total = _unless_rounded(arithmetic.add(total, self.value(term)))
                return total
            case ["Mul", factor, *_] if factor not in (-2, -1, 2):  # which round nothing
                return _unless_rounded(super().value(tree))
        return super().value(tree)


def _unless_rounded(value: Value) -> Value:
    if is_exact(value):
        return value
    return nan_where(ops.abs(value) >= 2.0 ** significant_bits(dtype_of(value)), value)
