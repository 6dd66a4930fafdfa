"""A trained program, rounded, as a draft that `harden` may revise."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from keras_nsr.harden.drafts import BIAS_REACH, REACH, Constants
from keras_nsr.layers.control.listing import listing
from keras_nsr.search.programs.examples import Examples
from keras_nsr.search.programs.layout import (
    BRANCHES,
    CONDITION,
    CONSTANT,
    IF_FALSE,
    IF_TRUE,
    Layout,
    extreme_sign,
    update_registers,
    without_dead_code,
)
from keras_nsr.search.programs.plainness import plainest
from keras_nsr.search.programs.probing import Sequences, outputs
from keras_nsr.search.programs.rounding import has_whole_weights, is_round, rounded
from keras_nsr.search.programs.shortening import shortest

_REACH = 0.2  # the layer draws its weights to whole numbers, so few belong this near to one


class RoundedProgram:
    """A draft's numbers are the branches' weights, on the columns that rounding has left in use.

    Args:
        learned: The soft layer's weights.
        layout: Their layout.
        x: The layer's inputs, as a table.

    Attributes:
        is_final: Whether the numbers were round already. A search or a person has then settled on
            them, perhaps by more data than `x`, and so nothing is refitted or dropped.
    """

    def __init__(self, learned: np.ndarray, layout: Layout, x: np.ndarray) -> None:
        self._learned = learned
        self._layout = layout
        self.is_final = is_round(learned)
        whole = learned if self.is_final else rounded(learned, x, _REACH)
        self._first = without_dead_code(whole, layout)
        self._is_free = np.zeros(layout.shape, bool)
        self._is_free[:, BRANCHES] = self._first[:, BRANCHES].any(axis=1, keepdims=True)

    def draft(self) -> Constants:
        reach = np.full(self._layout.shape, REACH)
        reach[..., CONSTANT] = BIAS_REACH
        return Constants(
            values=self._values_of(self._first),
            estimates=self._values_of(self._learned),
            compute=self._stand_in,
            write=lambda values: listing(self.program(values), self._layout).lines,
            reach=self._values_of(reach),
            refit=not self.is_final and bool(self._is_free.any()),
            shortcuts=self._with_one_branch_less,
        )

    def program(self, values: np.ndarray) -> np.ndarray:
        """With a draft's numbers. A `max` or a `min` stays one."""
        program, signs = self._first.copy(), extreme_sign(self._first)[:, None]
        program[self._is_free] = values.ravel()
        gaps = program[:, IF_TRUE] - program[:, IF_FALSE]
        program[:, CONDITION] = np.where(signs != 0, signs * gaps, program[:, CONDITION])
        return program

    def simplified(self, values: np.ndarray, shown: Sequences) -> np.ndarray:
        """The `program`, without the terms and constants that make no difference on `shown`."""
        program = self.program(values)
        if self.is_final:
            return program
        (answers,) = outputs(program[None], shown.items, self._layout)
        if not np.isfinite(answers).all():
            return program
        if has_whole_weights(program):
            examples = Examples.of(self._layout, shown.items, answers, shown.labelled)
            program = examples.off_grid(shortest(examples.on_grid(program), examples))
        return plainest(program, shown)

    def _values_of(self, weights: np.ndarray) -> np.ndarray:
        return weights[self._is_free][:, None]

    def _with_one_branch_less(self, values: np.ndarray) -> Iterator[np.ndarray]:
        for index, (if_true, if_false) in enumerate(self.program(values)[:, BRANCHES]):
            if self.is_final or np.array_equal(if_true, if_false):
                continue
            for kept in (if_true, if_false):
                program = self.program(values)
                program[index, BRANCHES] = kept
                yield self._values_of(program)

    def _stand_in(self, values: np.ndarray, x: np.ndarray) -> np.ndarray:
        """What the first draft's exact form would give, were its numbers `values`."""
        read, given = self._columns
        columns = np.zeros((1, self._layout.shape[-1], len(x)))
        columns[0, read] = x.T
        columns[0, CONSTANT] = 1
        update_registers(self.program(values)[None], columns, self._layout, select=np.where)
        return columns[0, given].T

    @cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        """Those that the first draft's exact form reads, and those that it gives."""
        layout = self._layout
        if not layout.is_loop:
            last = np.arange(layout.registers)[-layout.units :]
            return np.arange(layout.features), layout.inputs + last
        found = listing(self._first, layout)
        items = np.arange(layout.features * (1 + found.history))
        registers = layout.inputs + np.array(found.registers)
        return np.concatenate([items, registers]), registers
