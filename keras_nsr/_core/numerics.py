"""Dtypes, and the subtraction and selection that lose nothing in any of them."""

import math
from functools import cache
from typing import TypeAlias

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_nsr._keras import Tensor as Tensor

Shape: TypeAlias = tuple[int | None, ...]

WIDE_DTYPES = frozenset({"float64", "int64", "uint64", "int32", "uint32"})  # beyond float32
X64_ADVICE = "For 64-bit numbers on this backend, set KERAS_X64_MODE=explicit_x64."


def dtype_of(x: Tensor) -> str:
    if isinstance(x, np.ndarray):  # for which naming the dtype takes longer than a small sum
        return _name_of(x.dtype)
    return keras.backend.standardize_dtype(x.dtype)


@cache
def _name_of(dtype: np.dtype) -> str:
    return keras.backend.standardize_dtype(dtype)


def is_integer(x: Tensor) -> bool:
    return "float" not in dtype_of(x)


def widest_bits() -> int:
    """The width of the widest numbers in which the backend computes."""
    if hasattr(keras.config, "x64_mode"):
        return 32 if keras.config.x64_mode() == "off" else 64
    # Before Keras 3.16, type promotion on the other backends narrows every result to 32 bits.
    return 64 if keras.backend.backend() == "tensorflow" else 32


def widest(kind: str) -> str:
    """The widest `"int"` or `"float"` dtype in which the backend computes."""
    return f"{kind}{widest_bits()}"


def is_wide(dtype: str) -> bool:
    """Whether it is one of the backend's widest dtypes, or holds more than float32."""
    return dtype in WIDE_DTYPES or dtype == widest("float")


def available(dtype: str) -> str:
    """The dtype in which the backend computes on tensors of this one."""
    return dtype.replace("64", str(widest_bits()))


def float_dtype(*tensors: Tensor) -> str:
    """float32, or float64 if any of the tensors holds numbers that float32 cannot."""
    return widest("float") if any(dtype_of(x) in WIDE_DTYPES for x in tensors) else "float32"


def as_floats(*tensors: Tensor) -> list[Tensor]:
    """The tensors, all in their `float_dtype`."""
    dtype = float_dtype(*tensors)
    return [ops.cast(x, dtype) for x in tensors]


def significant_bits(dtype: str) -> int:
    """A float dtype holds every whole number up to 2 to this power."""
    return {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}[dtype]


def constant(value: ArrayLike, dtype: str) -> Tensor:
    # Through NumPy, because JAX cuts a Python number to 32 bits before it applies the dtype.
    with np.errstate(over="ignore"):
        return ops.convert_to_tensor(np.array(value, dtype), dtype)


def difference(a: Tensor, b: Tensor) -> Tensor:
    """`a - b` as floats, with the right sign always and zero only for equal numbers.

    Large integers are subtracted before they are cast, and do not wrap around.
    """
    dtype = float_dtype(a, b)
    if is_integer(a) and is_integer(b):
        estimate = ops.cast(a, dtype) - ops.cast(b, dtype)
        wrapped = ops.cast(a, widest("int")) - ops.cast(b, widest("int"))
        did_not_wrap = ops.abs(estimate) < 2.0 ** (widest_bits() - 2)
        return ops.where(did_not_wrap, ops.cast(wrapped, dtype), estimate)
    high_a, low_a = _split(a, dtype)
    high_b, low_b = _split(b, dtype)
    return (high_a - high_b) + (low_a - low_b)


def _split(x: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    """Two floats whose sum is exactly `x`."""
    rounded = ops.cast(x, dtype)
    if not is_integer(x) or dtype_of(x)[-2:] != dtype[-2:]:
        return rounded, 0.0
    # An integer has at most 11 bits more than a float of its width.
    low = ops.where(ops.abs(rounded) < 2.0**24, ops.zeros_like(x), x % 2**11)
    return ops.cast(x - low, dtype), ops.cast(low, dtype)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """With all of float32's digits. A GPU would round both operands to TF32, which has three."""
    backend = keras.backend.backend()
    if backend == "jax":
        import jax

        with jax.default_matmul_precision("highest"):
            return ops.matmul(a, b)
    if backend == "tensorflow" and dtype_of(a) == "float32" and has_a_gpu():
        return ops.cast(ops.matmul(ops.cast(a, "float64"), ops.cast(b, "float64")), "float32")
    return ops.matmul(a, b)  # PyTorch uses TF32 only on request


@cache
def has_a_gpu() -> bool:
    """For TensorFlow."""
    import tensorflow as tf

    return bool(tf.config.list_physical_devices("GPU"))


def select(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """`ops.where` that stays a selection in ONNX, so an infinity not taken has no effect."""
    if not is_integer(if_true):
        # tf2onnx multiplies each branch by 0 or 1, unless the condition is a test for NaN.
        condition = ops.isnan(ops.where(condition, math.nan, 0.0))
    return ops.where(condition, if_true, if_false)


def nan_where(condition: Tensor, x: Tensor) -> Tensor:
    """The floats `x`, with NaN where `condition` holds."""
    return ops.where(condition, constant(math.nan, dtype_of(x)), x)  # a selection in ONNX too


def any_in_row(flags: Tensor) -> Tensor:
    """A tensor of rank 1 or less is a constant, and counts for every row."""
    rank = len(flags.shape)
    return ops.any(flags, axis=tuple(range(1, rank))) if rank > 1 else ops.any(flags)


def by_row(values: Tensor, like: Tensor) -> Tensor:
    """`values` for the leading axes of `like`, shaped to broadcast against it."""
    for _ in range(len(like.shape) - len(values.shape)):
        values = ops.expand_dims(values, -1)
    return values


def unshared(new_states: list[Tensor], old_states: list[Tensor]) -> list[Tensor]:
    """A cell's new states, with a copy for any that is an old one. LiteRT would overwrite it."""
    return [
        nan_where(ops.isnan(new), new) if any(new is old for old in old_states) else new
        for new in new_states
    ]
