"""The difference that each register of an NSR reads, kept right at any size of the columns.

A softmax leaves every column a share, which grows with the column, so small shares are dropped.
That happens in training too, where the weights that remain make up for those that go. The columns
are then subtracted before they are mixed, as a plain product would round their difference away.

The rows of a batch lie along the last axis, as a processor is far quicker on one long axis than on
many short ones. So inputs are `(columns, rows)` here, and differences `(registers, rows)`.
"""

import numpy as np
from keras import ops

from keras_nsr._core.numerics import (
    Tensor,
    as_floats,
    difference,
    dtype_of,
    is_integer,
    matmul,
    widest,
)
from keras_nsr.layers.adaptive.gradients import as_table, with_gradient_of

# The two limits were tuned on 4 to 30 columns under Adam's defaults, between rules of one or two
# comparisons, which want more pruning, and weighted sums of the columns, which want less.
_LEAST_SHARE = 0.05  # of an operand's largest share
_LEAST_IMBALANCE = 0.05
_TINY = 1e-30
_PARTS = 3  # three float32 numbers have the digits of one 64-bit number
_SATURATED = 1e15  # differences are clipped here, so that no gradient overflows
_GAIN_RANGE = (16.0, 100.0)  # of a register with a constant, per standard deviation


def selectors(operands: Tensor) -> Tensor:
    """`softmax([W_M, W_S])` over the columns."""
    # `ops.softmax` transposes on TensorFlow, which XLA cannot differentiate inside a loop.
    odds = ops.exp(operands - ops.stop_gradient(ops.max(operands, 1, keepdims=True)))
    return odds / ops.sum(odds, axis=1, keepdims=True)


def without_small_shares(shares: Tensor, are_alike: bool) -> Tensor:
    """Softmaxes over axis 1, with exact zeros.

    The limit is relative, so that a mean of any number of columns stays whole. Where the columns
    `are_alike` in size, a dropped share keeps its gradient, and can return. Elsewhere that of an ID
    of 1e7 would drown the others, and a column returns by its score as an operand.
    """
    largest = ops.max(shares, axis=1, keepdims=True)
    kept = ops.where(shares < _LEAST_SHARE * largest, 0.0, shares)
    pruned = kept / ops.sum(kept, axis=1, keepdims=True)
    return with_gradient_of(shares, pruned) if are_alike else pruned


def balanced(mixture: Tensor, spread: Tensor) -> Tensor:
    """For standardised columns: `a − 0.98·b` becomes `a − b`, in the columns' own units.

    What the two sides lack of cancelling is a share too, and grows with the numbers.

    Args:
        mixture: Each register's weight on each standardised column, `(columns, registers)`.
        spread: What each column was divided by.
    """
    in_own_units = mixture / spread[:, None]
    added = ops.sum(ops.relu(in_own_units), axis=0)
    subtracted = ops.sum(ops.relu(-in_own_units), axis=0)
    nearly_cancel = ops.abs(added - subtracted) < _LEAST_IMBALANCE * added
    factor = ops.where(nearly_cancel, added / (subtracted + _TINY), 1.0)
    return with_gradient_of(mixture, ops.where(mixture < 0, mixture * factor, mixture))


def by_column(inputs: Tensor) -> Tensor:
    """From `(..., columns)` to `(columns, rows)`."""
    return ops.transpose(as_table(inputs), (1, 0))


def mixed(inputs: Tensor, mixture: Tensor) -> Tensor:
    return matmul(ops.transpose(mixture, (1, 0)), inputs)


def from_first_column(inputs: Tensor, mixture: Tensor, unit: float) -> Tensor:
    """What the columns have in common cancels first. A large first column swamps small ones."""
    shifted = difference(inputs[1:], inputs[:1])
    return mixed(in_units(shifted, unit, dtype_of(mixture)), mixture[1:])


def from_own_pair(inputs: Tensor, mixture: Tensor, unit: float) -> Tensor:
    """Each register's two main columns are subtracted directly, and the rest is added to that.

    So a register with only two columns is exact, at any size of these and of the others.
    """
    columns, dtype = mixture.shape[0], dtype_of(mixture)
    minuend, subtrahend = ops.argmax(mixture, axis=0), ops.argmin(mixture, axis=0)
    pair = ops.one_hot(minuend, columns, axis=0, dtype=dtype)
    pair -= ops.one_hot(subtrahend, columns, axis=0, dtype=dtype)
    weight = ops.stop_gradient(ops.minimum(ops.max(mixture, axis=0), -ops.min(mixture, axis=0)))

    if is_integer(inputs):
        of_pair = difference(*(ops.take(inputs, side, axis=0) for side in (minuend, subtrahend)))
    else:  # a product with ones and zeros rounds as a subtraction does, and is quicker than `take`
        (floats,) = as_floats(inputs)
        largest = float(np.finfo(dtype_of(floats)).max)
        of_pair = mixed(ops.clip(floats, -largest, largest), ops.cast(pair, dtype_of(floats)))
    of_rest = from_first_column(inputs, mixture - weight * pair, unit)
    return weight[:, None] * in_units(of_pair, unit, dtype) + of_rest


def standardized(inputs: Tensor, center: Tensor, spread: Tensor) -> Tensor:
    """The columns less their centres, over their spreads. Integers are subtracted exactly."""
    parts = ops.cast(center, widest("float"))
    if is_integer(inputs):
        whole = ops.round(parts)
        centered = difference(inputs, ops.sum(ops.cast(whole, widest("int")), axis=0))
        centered -= ops.sum(parts - whole, axis=0)
    else:
        centered = difference(inputs, ops.sum(parts, axis=0))
    return in_units(centered, ops.cast(spread, dtype_of(centered)), dtype_of(spread))


def in_units(differences: Tensor, unit: Tensor | float, dtype: str) -> Tensor:
    scaled = differences / ops.convert_to_tensor(unit, dtype_of(differences))
    return ops.cast(ops.clip(scaled, -_SATURATED, _SATURATED), dtype)


def log_gain(mixture: Tensor, spread: Tensor, resolution: float) -> Tensor:
    """The logarithm of each register's λ, per standard deviation of the columns that it mixes."""
    share = ops.abs(ops.stop_gradient(mixture)) + 1e-12
    log_spread = ops.sum(share * ops.log(spread)[:, None], axis=0) / ops.sum(share, axis=0)
    low, high = np.log(_GAIN_RANGE).tolist()
    return ops.clip(log_spread - float(np.log(resolution)), low, high)


def center_and_spread(rows: np.ndarray, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, as three parts that add up to it, and its standard deviation.

    Raises:
        ValueError: If weights of `dtype` cannot hold a column's scale.
    """
    if not (rows.dtype.kind in "iu" and rows.itemsize == 8):
        rows = rows.astype("float64")
    middle = len(rows) // 2
    median = np.partition(rows, middle, axis=0)[middle]
    spread = _standard_deviation(rows, median)
    limits = np.finfo(dtype)
    size = np.maximum(np.abs(median.astype("float64")), spread)
    out_of_range = ~(size <= limits.max) | (spread < limits.tiny)
    if out_of_range.any():
        column = out_of_range.argmax()
        raise ValueError(
            f"Column {column} has a median of {median[column]:.3g} and a spread of "
            f"{spread[column]:.3g}, which {dtype} weights cannot hold. Rescale it, or give the "
            'layer dtype="float64".'
        )
    parts = [_in_parts(value, dtype) for value in median.tolist()]
    return np.array(parts).T, spread


def _standard_deviation(rows: np.ndarray, median: np.ndarray) -> np.ndarray:
    """Of each column; 1 for a constant one."""
    # Subtracted in the data's own dtype, and never below zero, so that integers lose nothing.
    above = (np.maximum(rows, median) - median).astype("float64")
    below = (median - np.minimum(rows, median)).astype("float64")
    # A power of two changes no digit, and keeps the squares from overflowing or vanishing.
    exponent = np.frexp(np.maximum(above, below).max(axis=0))[1]
    deviation = np.ldexp(np.std(np.ldexp(above - below, -exponent), axis=0), exponent)
    return np.where(deviation > 0, deviation, 1.0)


def _in_parts(value: float, dtype: str) -> list[float]:
    parts = []
    for _ in range(_PARTS):
        part = np.array(value, dtype).item()
        parts.append(part)
        value -= int(part) if isinstance(value, int) else part
    return parts
