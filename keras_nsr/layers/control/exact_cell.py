"""The cell that `harden` puts in place of a `ProgramCell`."""

import json
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.base_layer import FullPrecisionLayer, register
from keras_nsr._core.domain import Domain
from keras_nsr._core.failure import refuse
from keras_nsr._core.numerics import (
    Shape,
    Tensor,
    constant,
    is_integer,
    select,
    significant_bits,
    unshared,
)
from keras_nsr._core.running import is_concrete, to_numpy
from keras_nsr._core.symbols import columns
from keras_nsr.harden.formulas.variables import (
    assigned,
    prefer_assignments,
    state_symbols,
    variable_symbols,
)
from keras_nsr.layers.control.exact_program import ExactProgram
from keras_nsr.routine import expression, values
from keras_nsr.routine.layer import Exact


@register
class ExactProgramCell(FullPrecisionLayer):
    """A loop body without weights, whose registers are floats of the cell's dtype.

    With `whole`, a sum that reaches 2^53 (2^24 in float32) is an error in an eager call. In a
    graph it is NaN, as is whatever depends on it or on an infinite item. An integer item that the
    floats would round is always an error.

    Args:
        lines: JSON text, as written by `of`: each register's new value. Its columns are the item,
            the earlier items, the old registers and the new ones.
        starts: Likewise, each register's value before the first step, over the first item.
        features: The width of an item.
        history: How many earlier items the lines read.
        units: Number of outputs, which are the last registers.
        whole: The numbers are whole, so none may be rounded.

    States: the outputs, each other register, each earlier item, and unless all the starts are
    zero, 1 once there has been an item.

    Examples:
        >>> import sympy
        >>> item, total = sympy.symbols("x:2")
        >>> cell = ExactProgramCell.of([sympy.Max(0, total + item)], [sympy.S.Zero], features=1)
        >>> float(keras.layers.RNN(cell)(np.array([[[3], [-5], [4]]]))[0, 0])
        4.0
    """

    has_the_soft_states = False  # dead registers and unread items are gone
    domain = Domain()  # what `harden` has found, for the `ExactRNN` that it makes

    def __init__(
        self,
        lines: str,
        starts: str,
        *,
        features: int,
        history: int = 0,
        units: int = 1,
        whole: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.lines, self.starts = lines, starts
        self.features = checks.positive_int("features", features)
        self.history = checks.count("history", history)
        self.units = self.output_size = checks.positive_int("units", units)
        self.whole = checks.flag("whole", whole)

        count = len(json.loads(lines))
        width = self.features * (1 + self.history) + count
        results = columns(width + count)[width:]
        options = {"name": f"{self.name}_step", "dtype": self.dtype_policy}
        self.step = ExactProgram.of(results, width, steps=lines, whole=whole, **options)
        self.start = None
        if any(json.loads(starts)):
            self.start = ExactProgram(starts, features, whole=whole, dtype=self.dtype_policy)
        self._others = count - self.units
        flag = [] if self.start is None else [1]
        self.state_size = [self.units, *[1] * self._others, *[features] * self.history, *flag]

    @classmethod
    def of(
        cls, lines: Sequence[sympy.Basic], starts: Sequence[sympy.Basic], **options: Any
    ) -> "ExactProgramCell":
        """The cell for sympy formulas over `x0`, `x1`, ... The options are the class's."""
        return cls(expression.to_json(lines), expression.to_json(starts), **options)

    @property
    def needs_an_item(self) -> bool:
        """Unless the outputs are registers that start at 0, and are carried from step to step."""
        old_outputs = range(self.step.width - self.units, self.step.width)
        return self.start is not None or not self._columns_read().issuperset(old_outputs)

    def build(self, input_shape: Shape) -> None:
        self.input_spec = keras.InputSpec(axes={-1: self.features})
        self.built = True

    def call(self, inputs: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        item = self._item(inputs)
        states = [ops.cast(state, self.compute_dtype) for state in states]
        registers, earlier = self._registers(states), states[1 + self._others :][: self.history]
        flag = []
        if self.start is not None:
            started, starts = states[-1] >= 1, self._floats(self.start, [item])
            registers = [select(started, *pair) for pair in zip(registers, starts, strict=True)]
            flag = [ops.ones_like(states[-1])]

        registers = self._floats(self.step, [item, *earlier, *registers])
        if self.whole:
            self._refuse_overflow(registers, [item, *states])
        others, outputs = registers[: self._others], registers[self._others :]
        output = outputs[0] if self.units == 1 else ops.concatenate(outputs, axis=-1)
        earlier = [item, *earlier][: self.history]
        return output, unshared([output, *others, *earlier, *flag], states)

    def _registers(self, states: list[Tensor]) -> list[Tensor]:
        """A column for each, with the outputs last."""
        outputs, others = states[0], states[1 : 1 + self._others]
        return others + ([outputs] if self.units == 1 else ops.split(outputs, self.units, axis=-1))

    def _floats(self, layer: Exact, parts: list[Tensor]) -> list[Tensor]:
        return [values.to_floats(value, self.compute_dtype) for value in layer.evaluate(parts)]

    def _item(self, inputs: Tensor) -> Tensor:
        """As floats. An integer that they would round is refused, in a column that is read."""
        if not is_integer(inputs):
            return ops.cast(inputs, self.compute_dtype)
        window = self.features * (1 + self.history)
        read = [column % self.features for column in self._columns_read() if column < window]
        for start in json.loads(self.starts):
            read += expression.columns_in(start)
        is_read = np.isin(np.arange(self.features), read)
        return values.unrounded_floats(inputs, self.compute_dtype, constant(is_read, "bool"))

    def _refuse_overflow(self, registers: list[Tensor], operands: list[Tensor]) -> None:
        """In an eager call. In a graph, this would double the cost of a step, so the NaN stays."""
        if not is_concrete(operands[0]):
            return
        is_finite, was_finite = (
            np.isfinite(np.hstack(to_numpy(parts))).all(axis=-1) for parts in (registers, operands)
        )
        if (overflowed := was_finite & ~is_finite).any():
            refuse(
                constant(overflowed, "bool"),
                f"overflows a {self.compute_dtype} register",
                f"That holds whole numbers up to 2**{significant_bits(self.compute_dtype)}.",
            )

    def _columns_read(self) -> set[int]:
        return set().union(*map(expression.columns_in, self.step.step_trees()))

    def formula(self, inputs: np.ndarray) -> list[sympy.Basic]:
        prefer_assignments(always=self.start is not None)  # only they show a start
        lines, read = self.step.step_trees(), self._columns_read()
        earlier = earlier_items(inputs, self.history)
        # The columns are the item, the earlier items, the old registers and the new ones.
        first_old, first_new = self.step.width - len(lines), self.step.width
        names = []
        for index, start in enumerate(json.loads(self.starts)):
            name = "state" if len(lines) == 1 else f"r{index}"
            if first_old + index in read:
                names += state_symbols(name, [expression.from_tree(start, list(inputs))])
            else:
                names += variable_symbols(name, 1)

        operands = [*inputs, *earlier, *names]
        for index, (name, line) in enumerate(zip(names, lines, strict=True)):
            formula = expression.from_tree(line, operands)
            is_named = not read.isdisjoint({first_old + index, first_new + index})
            operands += assigned([name], [formula]) if is_named else [formula]
        assigned(earlier, [*inputs, *earlier][: len(earlier)])
        return operands[-self.units :]

    def get_config(self) -> dict[str, Any]:
        names = ("lines", "starts", "features", "history", "units", "whole")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def earlier_items(item: np.ndarray, history: int) -> list[sympy.Dummy]:
    """States for the columns of the last `history` items, latest first: `prev_x`, `prev2_x`, ..."""
    names = [x.name if x.is_Symbol else f"item{index}" for index, x in enumerate(item)]
    prefixes = ["prev" if lag == 1 else f"prev{lag}" for lag in range(1, history + 1)]
    names = [f"{prefix}_{name}" for prefix in prefixes for name in names]
    return [state_symbols(name, [sympy.S.Zero])[0] for name in names]
