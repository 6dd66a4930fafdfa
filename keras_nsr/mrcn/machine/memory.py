"""The memory that a machine works on: its input columns, its output column and its heads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import MODES
from keras_nsr.mrcn.machine.inputs import input_lengths
from keras_nsr.mrcn.machine.portable_ops import one_hot

BLANK = -1  # an output cell that has not been written


class Memory(NamedTuple):
    """A soft machine's columns, and a pointer for each head."""

    inputs: list[Tensor]  # each (batch, n, symbols)
    output: Tensor  # (batch, output length, output symbols)
    input_end: Tensor  # one-hot at each example's last cell, (batch, n)
    output_end: Tensor  # the same, (batch, output length)
    pointers: list[Tensor]

    def end(self, column: int) -> Tensor:
        return self.input_end if column < len(self.inputs) else self.output_end

    def flat(self) -> list[Tensor]:
        """As states of rank 2, which is all that a masked RNN can hold on JAX."""
        columns = [_flatten_column(column) for column in (*self.inputs, self.output)]
        return [*columns, self.input_end, self.output_end, *self.pointers]


@dataclass(frozen=True)
class Layout:
    """The options of `MRCNCell` that shape its memory. Saved models list them in this order."""

    symbols: int
    output_symbols: int
    read_heads: tuple[int, ...]
    output_heads: int
    write_heads: int
    addressing: str
    in_place: bool

    @property
    def input_columns(self) -> int:
        return len(self.read_heads)

    @property
    def columns(self) -> list[int]:
        """The column of each head, those that read first. The output is the last column."""
        columns = []
        for column, heads in enumerate([*self.read_heads, self.output_heads + self.write_heads]):
            columns += [column] * heads
        return columns

    @property
    def readers(self) -> range:
        """The heads that read, as indices into `columns`."""
        return range(sum(self.read_heads) + self.output_heads)

    @property
    def writers(self) -> range:
        """The heads that write, likewise."""
        return range(len(self.readers), len(self.columns))

    @property
    def flat_widths(self) -> list[int]:
        """The widths of `Memory.flat` with one cell in each column. They grow with `n`."""
        columns = [self.symbols] * self.input_columns + [self.output_symbols]
        ends = [1, 1]
        pointers = [1] * len(self.columns)
        return [*columns, *ends, *pointers]

    def first_output(self, inputs: Tensor, width: int | Tensor) -> Tensor:
        """The symbols with which the output column starts, `(batch, width)`."""
        blanks = ops.full((ops.shape(inputs)[0], width), BLANK, "int32")
        if not self.in_place:
            return blanks
        extended = ops.concatenate([inputs[:, 0], blanks], axis=1)
        return ops.take(extended, ops.arange(width, dtype="int32"), axis=1)

    def content(self, symbols: Tensor, dtype: str) -> Tensor:
        """Cells of the output column as distributions. A blank is uniform."""
        is_blank = ops.expand_dims(ops.cast(symbols < 0, dtype), -1)
        return one_hot(symbols, self.output_symbols, dtype) + is_blank / self.output_symbols

    def load(self, inputs: Tensor, output_length: sympy.Expr, dtype: str) -> Memory:
        """The memory before the first step, from int32 `(batch, columns, n)`."""
        n = ops.shape(inputs)[2]
        lengths = input_lengths(inputs)
        output_width = sizes.count(output_length, n)
        output_lengths = ops.minimum(sizes.count(output_length, lengths), output_width)
        memory = Memory(
            inputs=[one_hot(inputs[:, i], self.symbols, dtype) for i in range(self.input_columns)],
            output=self.content(self.first_output(inputs, output_width), dtype),
            input_end=one_hot(lengths - 1, n, dtype),
            output_end=one_hot(output_lengths - 1, output_width, dtype),
            pointers=[],
        )
        mode = MODES[self.addressing]
        return memory._replace(pointers=[mode.start(memory.end(column)) for column in self.columns])

    def unflatten(self, states: Sequence[Tensor]) -> Memory:
        """The inverse of `Memory.flat`."""
        inputs = states[: self.input_columns]
        output, input_end, output_end, *pointers = states[self.input_columns :]
        return Memory(
            inputs=[unflatten_column(column, self.symbols) for column in inputs],
            output=unflatten_column(output, self.output_symbols),
            input_end=input_end,
            output_end=output_end,
            pointers=pointers,
        )


def _flatten_column(column: Tensor) -> Tensor:
    return ops.reshape(column, (ops.shape(column)[0], -1))


def unflatten_column(flat: Tensor, symbols: int) -> Tensor:
    rows, width = ops.shape(flat)
    return ops.reshape(flat, (rows, width // symbols, symbols))
