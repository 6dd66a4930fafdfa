"""Argument checks that give the argument, what was expected and what was received."""

import math
import numbers
from typing import Any

import numpy as np


def positive_int(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}")
    return int(value)


def count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
        raise ValueError(f"`{name}` must be zero or a positive integer. Received: {name}={value!r}")
    return int(value)


def positive_float(name: str, value: Any, *, or_zero: bool = False) -> float:
    number = not isinstance(value, bool) and isinstance(value, numbers.Real)
    if not (number and math.isfinite(value) and (value > 0 or (or_zero and value == 0))):
        kind = "zero or a positive" if or_zero else "a positive"
        raise ValueError(f"`{name}` must be {kind}, finite number. Received: {name}={value!r}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"`{name}` must be True or False. Received: {name}={value!r}")
    return bool(value)


def finite(name: str, values: np.ndarray) -> None:
    """Refuses an array that holds anything but finite numbers."""
    if values.dtype.kind in "OSUMmc":
        raise TypeError(f"{name} must hold real numbers. Received dtype {values.dtype}.")
    if values.dtype.kind not in "biu" and not (good := np.isfinite(values)).all():
        where = tuple(np.argwhere(~good)[0])
        kind = "NaN" if np.isnan(values[where]) else "an infinite value"
        raise ValueError(f"{name} holds {kind} in row {where[0]}. Drop or fill such rows first.")
