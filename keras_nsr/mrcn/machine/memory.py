"""The memory that a machine works on: its input columns, its output column and its heads.

It reads integers `(batch, columns, n)`, padded at the end with -1. Where the values are known,
anything else is an error. In a graph they are not, so there `is_readable` marks the examples whose
answers must be spoiled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy
from keras import ops

from keras_nsr._core.numerics import Shape, Tensor, dtype_of
from keras_nsr._core.running import is_concrete
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import MODES
from keras_nsr.mrcn.machine.portable_ops import one_hot

PADDING = -1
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


def input_lengths(inputs: Tensor) -> Tensor:
    """Each example's `n`: its cells before the padding."""
    return ops.maximum(ops.sum(ops.cast(inputs[:, 0] >= 0, "int32"), axis=1), 1)


def check_shape(shape: Shape, columns: int) -> None:
    if len(shape) != 3 or shape[1] != columns or shape[2] == 0:
        raise ValueError(
            f"With `read_heads` for {columns} column(s), the inputs must have the shape "
            f"(batch, {columns}, n), with n at least 1. Received shape: {shape}"
        )


def checked_symbols(inputs: Tensor, columns: int, symbols: int) -> Tensor:
    """`inputs` as int32, after a check of their shape and, if they are known, their values."""
    check_shape(tuple(inputs.shape), columns)
    if is_concrete(inputs):
        values = inputs if isinstance(inputs, np.ndarray) else ops.convert_to_numpy(inputs)
        _check_alphabet(values, symbols)
        _check_padding(values)
    return ops.cast(inputs, "int32")


def _check_alphabet(values: np.ndarray, symbols: int) -> None:
    good = (values >= PADDING) & (values < symbols) & (values == np.floor(values))
    if not good.all():
        raise ValueError(
            f"The inputs must be integers from 0 to {symbols - 1}, or -1 for padding. "
            f"Example {np.argwhere(~good)[0, 0]} holds {values[~good][0]}."
        )


def _check_padding(values: np.ndarray) -> None:
    filled = values >= 0
    lengths = np.maximum(filled[:, :1].sum(axis=-1, keepdims=True), 1)
    misplaced = filled != (np.arange(values.shape[-1]) < lengths)
    if misplaced.any():
        raise ValueError(
            "An example's columns must have one length, of at least 1, with any padding at "
            f"the end. Example {np.argwhere(misplaced)[0, 0]} does not."
        )


def is_readable(inputs: Tensor, symbols: int, *, check_padding: bool) -> Tensor:
    """For each example, `(batch,)`, whether `checked_symbols` would accept it.

    Args:
        inputs: As they were given, before any cast.
        symbols: The size of the alphabet.
        check_padding: Whether misplaced padding counts. A soft machine lets it pass, as a
            training batch may be filled up with rows of padding.
    """
    dtype = dtype_of(inputs)
    integers = ops.cast(inputs, "int32")
    # The largest unsigned integer is cast to -1, and back again.
    lowest = 0 if dtype.startswith("uint") else PADDING
    good = (integers >= lowest) & (integers < symbols)
    if dtype != "int32":
        # Not so for a fraction, NaN or an integer that wrapped. `ops.equal` may drop to 32 bits.
        good = good & (ops.cast(integers, dtype) == inputs)
    if check_padding:
        indices = ops.arange(ops.shape(inputs)[2], dtype="int32")
        inside = indices < input_lengths(integers)[:, None, None]
        good = good & ops.equal(integers >= 0, inside)
    return ops.all(good, axis=(1, 2))


def valid_targets(targets: Tensor, length: int | None, symbols: int) -> Tensor:
    """For each example, whether its targets are symbols or padding. Known ones must be."""
    shape = tuple(targets.shape)
    if len(shape) != 2 or (None not in (length, shape[1]) and shape[1] != length):
        raise ValueError(f"The targets must have the shape (batch, {length}). Received: {shape}")
    is_whole = ops.equal(ops.cast(ops.cast(targets, "int32"), dtype_of(targets)), targets)
    is_valid = ops.all(ops.logical_and(is_whole, ops.less(targets, symbols)), axis=1)
    if is_concrete(is_valid) and not ops.all(is_valid):
        raise ValueError(f"The targets must be integers below output_symbols={symbols}.")
    return is_valid
