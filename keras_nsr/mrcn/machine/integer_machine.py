"""The hardened machine: integer pointers, and a step that touches only the cells under them."""

from typing import Any, NamedTuple

from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import MODES, best, one_hot
from keras_nsr.mrcn.machine.cell import Controller, MRCNCell


class State(NamedTuple):
    controller: Controller
    positions: list[Tensor]  # for each head, (batch,) floats
    cells: list[Tensor]  # the same as integers
    output: Tensor  # all the examples' symbols in one row; -1 is a blank


class IntegerMachine:
    """`cell` on int32 inputs `(batch, columns, n)`."""

    def __init__(self, cell: MRCNCell, inputs: Tensor, output_length: Any) -> None:
        self.cell, self.inputs = cell, inputs
        self.rows, count, n = ops.shape(inputs)
        self.width = sizes.count(output_length, n)
        lengths = sizes.input_lengths(inputs)
        used = ops.minimum(sizes.count(output_length, lengths), self.width)
        self.lengths = [*[lengths] * count, used]
        self.flat_inputs = ops.reshape(inputs, (-1,))
        row = ops.arange(self.rows, dtype="int32")
        self.offsets = [*((row * count + column) * n for column in range(count)), row * self.width]

    def start(self) -> State:
        zero, heads = ops.zeros((self.rows,), "int32"), self.cell.heads
        return State(
            self.cell.idle(self.rows),
            [ops.cast(zero, self.cell.variable_dtype)] * heads,
            [zero] * heads,
            ops.reshape(self.cell.layout.first_output(self.inputs, self.width), (-1,)),
        )

    def step(self, state: State, running: Tensor | None = None) -> State:
        """`running` says which examples may still write."""
        cell, dtype = self.cell, self.cell.variable_dtype
        columns, writers = cell.layout.columns, cell.write_heads
        places = [
            self.offsets[column] + at for column, at in zip(columns, state.cells, strict=True)
        ]
        seen = [
            one_hot(ops.take(self.flat_inputs, place), cell.symbols, dtype)
            if column < len(cell.read_heads)
            else cell.layout.content(ops.take(state.output, place), dtype)
            for column, place in zip(columns[:-writers], places, strict=False)
        ]
        for column, at in zip(columns, state.cells, strict=True):
            flags = ops.stack([at == 0, at == self.lengths[column] - 1], axis=1)
            seen.append(ops.cast(flags, dtype))
        controller, scores, controls = cell.control(seen, state.controller)

        output = state.output
        for place, score in zip(places[-writers:], scores, strict=True):
            symbol = best(score)
            if running is not None:
                symbol = ops.where(running, symbol, ops.take(output, place))
            output = ops.scatter_update(output, place[:, None], symbol)
        moved = [
            MODES[cell.addressing].advance(position, control, self.lengths[column])
            for position, control, column in zip(state.positions, controls, columns, strict=True)
        ]
        return State(controller, [p for p, _ in moved], [at for _, at in moved], output)

    def output(self, state: State) -> Tensor:
        """The output column, `(batch, output length)`."""
        return ops.reshape(state.output, (self.rows, self.width))
