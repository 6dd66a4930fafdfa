"""What a routine computes with, and its way from and to plain tensors.

A number, or `Value`, is one of three things:

- a `Fraction`: a constant, exactly as it prints;
- a `Ratio`: the exact result of arithmetic on integer tensors and constants;
- a float tensor, in which each operation is rounded as it is in NumPy.

A condition is a `Verdict`. It is undecided where a NaN was compared, and follows Kleene's logic.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import numpy as np
from keras import ops

from keras_nsr._core.failure import refuse, warn
from keras_nsr._core.numerics import (
    Tensor,
    constant,
    dtype_of,
    is_integer,
    nan_where,
    significant_bits,
    widest,
)
from keras_nsr._core.running import is_concrete
from keras_nsr.routine.backend import KERAS, Backend, backend_for
from keras_nsr.routine.integers import WideInt


@dataclass(frozen=True)
class Ratio:
    """`numerator / denominator`, with one positive denominator for all the entries.

    Attributes:
        float_dtype: What it becomes as floats, which follows from the dtypes that it came from.
    """

    numerator: WideInt
    denominator: int = 1
    float_dtype: str = "float32"

    def numerator_over(self, denominator: int) -> WideInt:
        """The numerator of the same value, over a multiple of its denominator."""
        factor = denominator // self.denominator
        if factor == 1:
            return self.numerator
        return self.numerator * WideInt.of_number(factor, self.numerator.backend)


Value: TypeAlias = Fraction | Ratio | Tensor


def backend_of(*values: Value) -> Backend:
    """That of the first one that is no constant."""
    for value in values:
        if isinstance(value, Ratio):
            return value.numerator.backend
        if not isinstance(value, Fraction):
            return backend_for(value)
    return KERAS


def from_tensor(x: Tensor) -> Value:
    backend = backend_for(x)
    if not is_integer(x):
        return backend.cast(x, backend.float_dtype(x))
    if dtype_of(x).endswith("64") and backend.bits == 32:
        x = _narrowed(x)
    return Ratio(WideInt.of(x), float_dtype=backend.float_dtype(x))


def _narrowed(x: Tensor) -> Tensor:
    """PyTorch keeps 64-bit tensors even while Keras computes in 32 bits."""
    narrow = ops.cast(x, "int32")
    too_wide = refuse(
        ops.cast(narrow, dtype_of(x)) != x,
        "needs 64 bits",
        "Set KERAS_X64_MODE=explicit_x64.",
    )
    return ops.where(too_wide, constant(np.iinfo("int32").min, "int32"), narrow)


def is_exact(value: Value) -> bool:
    return isinstance(value, Fraction | Ratio)


def is_whole(value: Value) -> bool:
    return is_exact(value) and value.denominator == 1


def as_ratio(value: Fraction | Ratio, backend: Backend) -> Ratio:
    if isinstance(value, Ratio):
        return value
    return Ratio(WideInt.of_number(value.numerator, backend), value.denominator)


def common_float_dtype(*values: Value) -> str:
    """float32, or float64 if any of the values came from numbers that float32 cannot hold."""
    dtypes = [value.float_dtype for value in values if isinstance(value, Ratio)]
    dtypes += [dtype_of(value) for value in values if not is_exact(value)]
    return "float64" if "float64" in dtypes else "float32"


def to_floats(value: Value, dtype: str, backend: Backend | None = None) -> Tensor:
    """Only a constant needs to be told its `backend`."""
    backend = backend or backend_of(value)
    if isinstance(value, Fraction):
        return backend.constant(nearest_float(value), dtype)
    if not isinstance(value, Ratio):
        return backend.cast(value, dtype)
    if value.denominator == 1:
        return value.numerator.to_floats(dtype)

    is_small = max(value.numerator.bound, value.denominator) <= 2 ** significant_bits(dtype)
    wide = dtype if is_small else backend.widest("float")
    above = value.numerator.to_floats(wide)
    below = backend.hidden(backend.constant(float(value.denominator), wide), beside=above)
    return backend.cast(backend.sealed(above / below), dtype)


def all_to_floats(*values: Value) -> list[Tensor]:
    """In their `common_float_dtype`."""
    dtype, backend = common_float_dtype(*values), backend_of(*values)
    return [to_floats(value, dtype, backend) for value in values]


def to_float_pair(value: Ratio, dtype: str) -> tuple[Tensor, Tensor]:
    """The value as floats, and what their rounding took from it if it is whole."""
    floats = to_floats(value, dtype)
    if not may_round(value, dtype):
        return floats, backend_of(value).constant(0, dtype)
    return floats, value.numerator.rounding_error(floats).to_floats(dtype)


def nearest_float(number: Fraction) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def may_round(value: Ratio, dtype: str) -> bool:
    """Whether the value is whole numbers, some of which `dtype` may not hold."""
    return is_whole(value) and value.numerator.bound > 2 ** significant_bits(dtype)


@np.errstate(all="ignore")
def to_tensors(values: Sequence[Value]) -> list[Tensor]:
    """Tensors of one dtype: the widest integers if all the values are whole, else floats."""
    if all(map(is_whole, values)):
        backend = backend_of(*values)
        return [_to_integers(as_ratio(value, backend).numerator) for value in values]
    dtype = common_float_dtype(*values)
    for value in values:
        warn_if_rounded(value, dtype)
    return all_to_floats(*values)


def _to_integers(numbers: WideInt) -> Tensor:
    """A number that the dtype cannot hold is refused, or failing that stops at its limit."""
    backend = numbers.backend
    integers, dtype = numbers.wrapped(), backend.widest("int")
    if not numbers.may_wrap:
        return integers
    true, held = numbers.comparable_with(WideInt.of(integers))
    overflowed = refuse(
        backend.ops.not_equal(true, held),
        f"overflows {dtype}",
        "To get it rounded instead, give the model float inputs.",
    )
    highest = backend.constant(np.iinfo(dtype).max, dtype)
    lowest = backend.constant(np.iinfo(dtype).min, dtype)
    limit = backend.ops.where(true >= held, highest, lowest)
    return backend.ops.where(overflowed, limit, integers)


def warn_if_rounded(value: Value, dtype: str) -> None:
    """For whole numbers that must become floats. Without data at hand, it warns if they may be."""
    if not isinstance(value, Ratio) or not may_round(value, dtype):
        return
    if is_concrete(value.numerator.limbs[0].values):
        errors = to_float_pair(value, dtype)[1]
        if not ops.convert_to_numpy(errors).any():
            return
    warn_of_float_limit(dtype, "stands beside a fractional one, or comes out as a float")


def warn_of_float_limit(dtype: str, reason: str) -> None:
    warn(
        f"A whole result {reason}. It is therefore {dtype}, and exact only up to "
        f"2**{significant_bits(dtype)}."
    )


def unrounded_floats(x: Tensor, dtype: str, where: Tensor = True, kept_in: str = "state") -> Tensor:
    """`x` as floats. `where` it counts, an integer that they round is refused, or else NaN."""
    floats = ops.cast(x, dtype)
    if not is_integer(x) or dtype_of(x) == "bool":
        return floats
    dtype = dtype_of(floats)  # JAX may have made it narrower
    largest = np.iinfo(dtype_of(x)).max
    if largest <= 2 ** significant_bits(dtype):
        return floats
    back, original = (ops.cast(v, widest("int")) for v in (ops.cast(floats, dtype_of(x)), x))
    # The largest integers round up to a float that has no way back.
    rounded = ops.not_equal(back, original) | (floats >= float(largest + 1))
    rounded = refuse(
        ops.logical_and(rounded, where),
        f"needs an integer that would be rounded in a {dtype} {kept_in}",
        f"That holds whole numbers up to 2**{significant_bits(dtype)}. Subtract a common offset, "
        "or give the model float inputs to accept the rounding.",
    )
    return nan_where(rounded, floats)


@dataclass(frozen=True)
class Verdict:
    """Where a condition holds, and where it fails. It is undecided where it does neither.

    Attributes:
        total: Whether it is known to be decided everywhere, as it is on integers.
    """

    holds: Tensor
    fails: Tensor
    total: bool = False

    @staticmethod
    def of_probability(probability: Tensor) -> "Verdict":
        return Verdict(probability > 0.5, probability <= 0.5)

    def __invert__(self) -> "Verdict":
        return Verdict(self.fails, self.holds, self.total)

    def __and__(self, other: "Verdict") -> "Verdict":
        total = self.total and other.total
        return Verdict(self.holds & other.holds, self.fails | other.fails, total)

    def __or__(self, other: "Verdict") -> "Verdict":
        return ~(~self & ~other)

    @property
    def undecided(self) -> Tensor:
        return ~(self.holds | self.fails)

    def to_floats(self, dtype: str) -> Tensor:
        """1 or 0, and NaN where it is undecided."""
        backend = backend_for(self.holds)
        ones = backend.cast(self.holds, dtype)
        return ones if self.total else backend.nan_where(self.undecided, ones)

    def only_where(self, known: Tensor) -> "Verdict":
        return Verdict(self.holds & known, self.fails & known)


@dataclass(frozen=True)
class Order:
    """Where one number is at least another, and where it is at most. A NaN is neither."""

    at_least: Tensor
    at_most: Tensor
    total: bool = False

    @staticmethod
    def of(a: Tensor, b: Tensor, total: bool = False) -> "Order":
        """For two tensors of one dtype."""
        return Order(a >= b, a <= b, total)

    def reversed(self) -> "Order":
        return Order(self.at_most, self.at_least, self.total)

    def greater(self) -> Verdict:
        return Verdict(self.at_least & ~self.at_most, self.at_most, self.total)

    def verdict(self, relation: str) -> Verdict:
        """For a relation by its name in sympy, such as `"Gt"`."""
        match relation:
            case "Gt":
                return self.greater()
            case "Le":
                return ~self.greater()
            case "Lt":
                return self.reversed().greater()
            case "Ge":
                return ~self.reversed().greater()
            case "Ne":
                return self.verdict("Gt") | self.verdict("Lt")
            case "Eq":
                return ~self.verdict("Ne")
        raise ValueError(f"Not a relation: {relation!r}")


def as_numbers(results: Sequence[Value | Verdict], dtype: str) -> list[Value]:
    """With 1 or 0 in `dtype` for each verdict."""
    return [r.to_floats(dtype) if isinstance(r, Verdict) else r for r in results]
