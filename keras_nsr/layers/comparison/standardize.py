"""The offset and the scale of each column, for registers that compare with constants."""

import numpy as np
from keras import ops

from keras_nsr._core.numerics import Tensor, difference, dtype_of, is_integer, widest

_PARTS = 3  # three float32 numbers have the digits of one 64-bit number
_SATURATED = 1e15  # differences are clipped here, so that no gradient overflows
_GAIN_RANGE = (16.0, 100.0)  # of a register with a constant, per standard deviation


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
