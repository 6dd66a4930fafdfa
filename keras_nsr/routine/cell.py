"""The cell that `harden` puts in place of a `ProgramCell`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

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
from keras_nsr.routine.layer import side_by_side
from keras_nsr.routine.nodes import variables_in
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.scope import NO_SCOPE, Scope
from keras_nsr.routine.values import Value, as_numbers, to_floats, unrounded_floats


@register
class ExactCell(FullPrecisionLayer):
    """A routine as the body of a loop. It has no weights, and its states are floats of its dtype.

    If the routine is `whole`, a sum that reaches 2^53 (2^24 in float32) is an error in an eager
    call. In a graph it is NaN, as is whatever depends on it or on an infinite item. An integer item
    that the floats would round is always an error.

    Args:
        routine: The step, or the JSON text of that. Its outputs must be its first states.
        state_size: The widths of the tensors that hold the routine's states, side by side. Unless
            all of those start at zero, a further, last column is 1 once there has been an item.
            By default, the outputs have one tensor and each other column has its own.

    Examples:
        >>> import sympy
        >>> item, total = sympy.symbols("item total")
        >>> step = {total: sympy.Max(0, total + item)}
        >>> cell = ExactCell(Routine.of([item], [total], step, states={total: sympy.S.Zero}))
        >>> float(keras.layers.RNN(cell)(np.array([[[3], [-5], [4]]]))[0, 0])
        4.0
    """

    has_the_soft_states = False  # dead registers and unread items are gone

    def __init__(
        self, routine: Routine | str, *, state_size: Sequence[int] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.routine = routine if isinstance(routine, Routine) else Routine.from_json(routine)
        self.output_size = len(self.routine.outputs)
        width = len(self.routine.states) + self._has_starts
        self.state_size = list(state_size or [self.output_size, *[1] * (width - self.output_size)])

        if list(self.routine.outputs) != list(self.routine.states)[: self.output_size]:
            raise ValueError("The outputs of a cell's routine must be its first states.")
        if not variables_in(self.routine.states.values()) <= set(self.routine.inputs):
            raise ValueError("A cell's states must start at formulas of the first item alone.")
        if self.state_size[0] != self.output_size or sum(self.state_size) < width:
            raise ValueError(
                f"`state_size` must begin with {self.output_size}, and add up to {width} or more. "
                f"Received: state_size={state_size}"
            )

    @property
    def domain(self) -> Domain:
        return self.routine.domain

    @property
    def needs_an_item(self) -> bool:
        """Unless the outputs start at 0, and are carried from step to step."""
        return self._has_starts or not self.routine.carried().issuperset(self.routine.outputs)

    @property
    def _has_starts(self) -> bool:
        return any(start != 0 for start in self.routine.states.values())

    def build(self, input_shape: Shape) -> None:
        self.input_spec = keras.InputSpec(axes={-1: len(self.routine.inputs)})
        self.built = True

    def call(self, inputs: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        item = self._item(inputs)
        states = [ops.cast(state, self.compute_dtype) for state in states]
        columns = [column for state in states for column in _columns_of(state)]
        old, spare = columns[: len(self.routine.states)], columns[len(self.routine.states) :]

        if self._has_starts:
            has_started, starts = spare[-1] >= 1, self._floats(self.routine.starts(item))
            old = [select(has_started, *pair) for pair in zip(old, starts, strict=True)]
            spare[-1] = ops.ones_like(spare[-1])
        new = self._floats(self.routine.run([item, *old])[self.output_size :])
        if self.routine.whole:
            self._refuse_overflow(new, [item, *states])

        remaining = iter([*new, *spare])
        groups = [[next(remaining) for _ in range(size)] for size in self.state_size]
        new_states = unshared(list(map(side_by_side, groups)), states)
        return new_states[0], new_states

    def _floats(self, results: list[Value]) -> list[Tensor]:
        numbers = as_numbers(results, self.compute_dtype)
        return [to_floats(number, self.compute_dtype) for number in numbers]

    def _item(self, inputs: Tensor) -> Tensor:
        """As floats. An integer that they would round is refused, in a column that is read."""
        if not is_integer(inputs):
            return ops.cast(inputs, self.compute_dtype)
        needed = self.routine.needed()
        is_read = constant([column in needed for column in self.routine.inputs], "bool")
        return unrounded_floats(inputs, self.compute_dtype, where=is_read)

    def _refuse_overflow(self, results: list[Tensor], operands: list[Tensor]) -> None:
        """In an eager call. In a graph, this would double the cost of a step, so the NaN stays."""
        if not is_concrete(operands[0]):
            return
        is_finite, was_finite = (
            np.isfinite(np.hstack(to_numpy(parts))).all(axis=-1) for parts in (results, operands)
        )
        if (overflowed := was_finite & ~is_finite).any():
            refuse(
                constant(overflowed, "bool"),
                f"overflows a {self.compute_dtype} register",
                f"That holds whole numbers up to 2**{significant_bits(self.compute_dtype)}.",
            )

    def formula(self, inputs: np.ndarray, scope: Scope = NO_SCOPE) -> list[sympy.Basic]:
        scope.prefer_assignments(always=self._has_starts)  # only they show a start
        return self.routine.formulas(inputs, scope)

    def get_config(self) -> dict[str, Any]:
        own = {"routine": self.routine.to_json(), "state_size": list(self.state_size)}
        return {**super().get_config(), **own}


def _columns_of(state: Tensor) -> list[Tensor]:
    width = state.shape[-1]
    return [state] if width == 1 else ops.split(state, width, axis=-1)
