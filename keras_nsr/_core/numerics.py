"""Subtraction and selection that lose nothing, for every numeric dtype."""

import math
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[int | None, ...]


def dtype_of(x: Tensor) -> str:
    return keras.backend.standardize_dtype(x.dtype)


def is_integer(x: Tensor) -> bool:
    return "float" not in dtype_of(x)


def is_signed(x: Tensor) -> bool:
    return dtype_of(x).startswith("int")


def widest(kind: str) -> str:
    """The widest `"int"` or `"float"` dtype in which the backend computes."""
    return kind + ("32" if keras.config.x64_mode() == "off" else "64")


def float_dtype(*tensors: Tensor) -> str:
    """float32, or float64 if any of the tensors holds numbers that float32 cannot."""
    wide = {"float64", "int64", "uint64", "int32", "uint32"}
    return widest("float") if any(dtype_of(x) in wide for x in tensors) else "float32"


def constant(value: float, dtype: str) -> Tensor:
    # Through NumPy, because JAX cuts a Python number to 32 bits before it applies the dtype.
    return ops.convert_to_tensor(np.array(value, dtype), dtype)


def difference(a: Tensor, b: Tensor) -> Tensor:
    """`a - b` as floats, with the right sign always and zero only for equal numbers.

    Large integers are subtracted before they are cast, and do not wrap around.
    """
    dtype = float_dtype(a, b)
    if is_integer(a) and is_integer(b):
        rough = ops.cast(a, dtype) - ops.cast(b, dtype)
        whole = widest("int")
        wrapped = ops.cast(ops.cast(a, whole) - ops.cast(b, whole), dtype)
        return ops.where(ops.abs(rough) < 2.0 ** (int(whole[3:]) - 2), wrapped, rough)
    (high_a, low_a), (high_b, low_b) = _split(a, dtype), _split(b, dtype)
    return (high_a - high_b) + (low_a - low_b)


def _split(x: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    """Two floats whose sum is exactly `x`."""
    rough = ops.cast(x, dtype)
    if not is_integer(x) or dtype_of(x)[-2:] != dtype[-2:]:
        return rough, 0.0
    low = ops.where(ops.abs(rough) < 2.0**24, ops.zeros_like(x), x % 2048)
    return ops.cast(x - low, dtype), ops.cast(low, dtype)


def subtract(a: Tensor, b: Tensor) -> Tensor:
    """Like `difference`, but integers stay integers, and stop at the dtype's limit."""
    if not (is_integer(a) and is_integer(b)):
        return difference(a, b)
    whole = widest("int")
    limit = constant(2 ** (int(whole[3:]) - 1) - 1, whole)
    left, right = ops.cast(a, whole), ops.cast(b, whole)
    # Signed integers need no float64, which LiteRT lacks.
    ahead = left >= right if is_signed(a) and is_signed(b) else difference(a, b) >= 0
    wrapped = left - right
    fits = (ahead & (wrapped >= 0)) | (~ahead & (wrapped >= -limit) & (wrapped <= -1))
    return ops.where(fits, wrapped, ops.where(ahead, limit, -limit))


def select(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """`ops.where` that stays a selection in ONNX, so an infinity not taken has no effect."""
    if not is_integer(if_true):
        # tf2onnx multiplies each branch by 0 or 1, unless the condition is a test for NaN.
        condition = ops.isnan(ops.where(condition, math.nan, 0.0))
    return ops.where(condition, if_true, if_false)
