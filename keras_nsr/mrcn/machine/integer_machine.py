"""The hardened machine: integer pointers, and a step that touches only the cells under them."""

from typing import NamedTuple, TypeAlias

import sympy
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import MODES
from keras_nsr.mrcn.machine.cell import Controller, MRCNCell
from keras_nsr.mrcn.machine.memory import input_lengths
from keras_nsr.mrcn.machine.portable_ops import argmax, one_hot

Decision: TypeAlias = tuple[Controller, list[Tensor], list[Tensor]]  # see `MRCNCell.control`


class State(NamedTuple):
    """All that changes from one step to the next."""

    controller: Controller
    positions: list[Tensor]  # for each head, (batch,) floats
    indices: list[Tensor]  # for each head, the cell that it is on, (batch,) integers
    output: Tensor  # the examples' output columns, end to end in one vector


class IntegerMachine:
    """Runs `cell` on int32 inputs `(batch, columns, n)`.

    The inputs are kept in one vector and the outputs in another, so that one `take` reads a head's
    cell in every example.
    """

    def __init__(self, cell: MRCNCell, inputs: Tensor, output_length: sympy.Expr) -> None:
        self.cell = cell
        self.layout = cell.layout
        self.inputs = inputs
        self.flat_inputs = ops.reshape(inputs, (-1,))
        self.rows, columns, n = ops.shape(inputs)
        self.output_width = sizes.count(output_length, n)

        lengths = input_lengths(inputs)
        output_lengths = ops.minimum(sizes.count(output_length, lengths), self.output_width)
        self.column_lengths = [lengths] * columns + [output_lengths]

        row = ops.arange(self.rows, dtype="int32")
        self.column_starts = [(row * columns + column) * n for column in range(columns)]
        self.column_starts.append(row * self.output_width)

    def start(self) -> State:
        zero = ops.zeros((self.rows,), "int32")
        output = self.layout.first_output(self.inputs, self.output_width)
        return State(
            controller=self.cell.idle(self.rows),
            positions=[ops.cast(zero, self.cell.variable_dtype)] * self.cell.heads,
            indices=[zero] * self.cell.heads,
            output=ops.reshape(output, (-1,)),
        )

    def step(self, state: State, running: Tensor | None = None) -> State:
        """Reads, writes and moves once. `running` says which examples may still write."""
        return self.act(state, self.decide(state), running)

    def act(self, state: State, decision: Decision, running: Tensor | None = None) -> State:
        controller, symbol_logits, controls = decision
        output = self._write(state, symbol_logits, running)
        positions, indices = self._move(state, controls)
        return State(controller, positions, indices, output)

    def decide(self, state: State) -> Decision:
        """`MRCNCell.control` on what the heads now see."""
        reads = [self._read(state, head) for head in self.layout.readers]
        flags = [self._flags(state, head) for head in range(self.cell.heads)]
        return self.cell.control([*reads, *flags], state.controller)

    def output(self, state: State) -> Tensor:
        """The output column, `(batch, output length)`."""
        return ops.reshape(state.output, (self.rows, self.output_width))

    def _address(self, state: State, head: int) -> Tensor:
        """Where the head's cell is in its vector."""
        return self.column_starts[self.layout.columns[head]] + state.indices[head]

    def _read(self, state: State, head: int) -> Tensor:
        address, dtype = self._address(state, head), self.cell.variable_dtype
        if self.layout.columns[head] < self.layout.input_columns:
            return one_hot(ops.take(self.flat_inputs, address), self.layout.symbols, dtype)
        return self.layout.content(ops.take(state.output, address), dtype)

    def _flags(self, state: State, head: int) -> Tensor:
        """Whether the head is on its column's first cell, and whether on its last."""
        index = state.indices[head]
        last = self.column_lengths[self.layout.columns[head]] - 1
        return ops.cast(ops.stack([index == 0, index == last], axis=1), self.cell.variable_dtype)

    def _write(self, state: State, symbol_logits: list[Tensor], running: Tensor | None) -> Tensor:
        output = state.output
        for head, logits in zip(self.layout.writers, symbol_logits, strict=True):
            address = self._address(state, head)
            symbol = argmax(logits)
            if running is not None:
                symbol = ops.where(running, symbol, ops.take(output, address))
            output = ops.scatter_update(output, address[:, None], symbol)
        return output

    def _move(self, state: State, controls: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        mode = MODES[self.layout.addressing]
        positions, indices = [], []
        for head, column in enumerate(self.layout.columns):
            length = self.column_lengths[column]
            position, index = mode.advance(state.positions[head], controls[head], length)
            positions.append(position)
            indices.append(index)
        return positions, indices
