"""The offset and the scale of each column, for registers that compare with constants."""

import numpy as np

_PARTS = 3  # three float32 numbers have the digits of one 64-bit number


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
