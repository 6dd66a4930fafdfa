"""What a machine can read: integers `(batch, columns, n)`, padded at the end with -1.

Where the values are known, anything else is an error. In a graph they are not, so there
`is_readable` marks the examples whose answers must be spoiled.
"""

import numpy as np
from keras import ops

from keras_nsr._core.numerics import Shape, Tensor, dtype_of
from keras_nsr._core.running import is_concrete

PADDING = -1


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
