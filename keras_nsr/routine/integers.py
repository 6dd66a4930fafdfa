"""Tensors of integers of any size, made of the backend's own integers.

A number is `Σ limbs[i] · BASE**i`, as in long arithmetic, except that a limb may be negative or
far larger than the base. Each limb comes with a bound on its size, which is worked out from the
dtypes while the graph is traced. Digits are carried only when the next step could otherwise wrap
around, so small numbers and plain comparisons cost what they always do.

With 64-bit integers, the base is 2**27 and arithmetic keeps every limb within 2**61, its room:

- Each pass of carrying divides the largest bound by about 2**23, down to 1.5 times the base.
- Limbs of that size can be multiplied, and 56 of the products added, within the room. Callers keep
  numbers below 2**1023, which is 38 limbs, so carrying always makes a product fit.
- To find a sign, a total is clipped at twice the room over the base. After the next shift it is
  then twice any limb, so that no limb can turn it, and their sum still fits in 63 bits.

Only operations that ONNX and LiteRT do exactly are used: no integer division, and no `>`, `<`,
`minimum` or `maximum`, for which tf2onnx rounds integers to float32.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product, zip_longest
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_nsr._core.numerics import (
    Tensor,
    constant,
    dtype_of,
    significant_bits,
    widest,
    widest_bits,
)


def _base() -> int:
    return 2 ** (widest_bits() // 2 - 5)


def _room() -> int:
    return 2 ** (widest_bits() - 3)


def _integer(value: int) -> Tensor:
    return constant(value, widest("int"))


class Limb(NamedTuple):
    values: Tensor
    bound: int  # no value is larger in size

    def plus(self, other: "Limb | None") -> "Limb":
        if other is None:
            return self
        return Limb(self.values + other.values, self.bound + other.bound)

    def split(self) -> tuple["Limb", "Limb"]:
        """`low` and `high`, such that `low + high · BASE` is exactly this limb."""
        base, dtype = _base(), widest("int")
        # Any `high` is right, as `low` makes up the rest. A float32 quotient keeps `low` small.
        high = ops.cast(ops.cast(self.values, "float32") * (1 / base), dtype)
        low = ops.cast(self.values, dtype) - high * _integer(base)
        error = self.bound >> (significant_bits("float32") - 1)
        return Limb(low, base + error), Limb(high, (self.bound + error) // base)


@dataclass(frozen=True)
class WideInt:
    """Integers that never wrap around. The least significant limb comes first."""

    limbs: tuple[Limb, ...]

    @staticmethod
    def of(x: Tensor) -> "WideInt":
        """From a tensor of any integer dtype, or of bools."""
        dtype = dtype_of(x)
        limits = np.iinfo("uint8" if dtype == "bool" else dtype)
        bound = max(limits.max, -limits.min)
        if dtype == widest("uint"):
            return WideInt(Limb(x, bound).split())
        return WideInt((Limb(ops.cast(x, widest("int")), bound),))

    @staticmethod
    def of_number(value: int) -> "WideInt":
        limbs = []
        while abs(value) > np.iinfo(widest("int")).max:
            value, digit = divmod(value, _base())
            limbs.append(Limb(_integer(digit), digit))
        return WideInt((*limbs, Limb(_integer(value), abs(value))))

    @property
    def bound(self) -> int:
        """No value is larger in size."""
        return sum(limb.bound * _base() ** place for place, limb in enumerate(self.limbs))

    @property
    def _limb_bound(self) -> int:
        return max(limb.bound for limb in self.limbs)

    @cached_property
    def _carried(self) -> "WideInt":
        """The same numbers, after one pass of carrying from each large limb to the next."""
        limbs, carry = [], None
        for limb in self.limbs:
            low, high = limb.split() if limb.bound > 1.5 * _base() else (limb, None)
            limbs.append(low.plus(carry))
            carry = high
        return WideInt(tuple(limbs) if carry is None else (*limbs, carry))

    def _with_limbs_up_to(self, bound: int) -> "WideInt":
        return self if self._limb_bound <= bound else self._carried._with_limbs_up_to(bound)

    def __add__(self, other: "WideInt") -> "WideInt":
        a, b = (number._with_limbs_up_to(_room() // 2) for number in (self, other))
        shorter, longer = sorted((a.limbs, b.limbs), key=len)
        return WideInt(tuple(x.plus(y) for x, y in zip_longest(longer, shorter)))

    def __neg__(self) -> "WideInt":
        limbs = self._with_limbs_up_to(_room()).limbs
        return WideInt(tuple(Limb(-limb.values, limb.bound) for limb in limbs))

    def __sub__(self, other: "WideInt") -> "WideInt":
        return self + -other

    def __mul__(self, other: "WideInt") -> "WideInt":
        terms = min(len(self.limbs), len(other.limbs))  # in one limb of the product
        if terms * self._limb_bound * other._limb_bound > _room():
            smaller, larger = sorted((self, other), key=lambda number: number._limb_bound)
            return smaller * larger._carried
        limbs: dict[int, Limb] = {}
        for (i, a), (j, b) in product(enumerate(self.limbs), enumerate(other.limbs)):
            term = Limb(a.values * b.values, a.bound * b.bound)
            limbs[i + j] = term.plus(limbs.get(i + j))
        return WideInt(tuple(limbs[place] for place in sorted(limbs)))

    def where(self, condition: Tensor, otherwise: "WideInt") -> "WideInt":
        """These numbers where `condition` holds, and `otherwise` elsewhere."""
        zero = Limb(_integer(0), 0)
        limbs = []
        for a, b in zip_longest(self.limbs, otherwise.limbs, fillvalue=zero):
            limbs.append(Limb(ops.where(condition, a.values, b.values), max(a.bound, b.bound)))
        return WideInt(tuple(limbs))

    def comparable_with(self, other: "WideInt") -> tuple[Tensor, Tensor]:
        """Two plain tensors that compare with each other as `self` does with `other`."""
        if len(self.limbs) == len(other.limbs) == 1:
            return self.limbs[0].values, other.limbs[0].values
        return (self - other)._signed(), _integer(0)

    def _signed(self) -> Tensor:
        """A plain tensor with the same signs, by Horner's rule."""
        *lower, top = self._with_limbs_up_to(_room()).limbs
        # Past this, the lower limbs can no longer change the sign, so the total may stop growing.
        high, low = (_integer(sign * 2 * _room() // _base()) for sign in (1, -1))
        total = top.values
        for limb in reversed(lower):
            total = ops.where(total >= high, high, ops.where(total <= low, low, total))
            total = total * _integer(_base()) + limb.values
        return total

    def wrapped(self) -> Tensor:
        """The numbers in the widest integer dtype, in which large ones wrap around."""
        *lower, top = self.limbs
        total = top.values
        for limb in reversed(lower):
            total = total * _integer(_base()) + limb.values
        return total

    @property
    def may_wrap(self) -> bool:
        return len(self.limbs) > 1 and self.bound > np.iinfo(widest("int")).max

    def to_floats(self, dtype: str) -> Tensor:
        """The numbers as floats: exact where the float can be, and otherwise to its last digits."""
        if len(self.limbs) == 1:
            return ops.cast(self.limbs[0].values, dtype)
        wide = widest("float")
        *lower, top = self._with_limbs_up_to(2 ** significant_bits(wide)).limbs
        total = ops.cast(top.values, wide)
        for limb in reversed(lower):
            total = total * float(_base()) + ops.cast(limb.values, wide)
        return ops.cast(total, dtype)

    def rounding_error(self, floats: Tensor) -> "WideInt":
        """What `floats`, which came from `to_floats`, lack of these numbers."""
        base, dtype = _base(), dtype_of(floats)
        places = self.bound.bit_length() // (base.bit_length() - 1) + 1
        limbs = []
        for place in reversed(range(places)):
            unit = constant(float(base**place), dtype)
            digit = ops.cast(floats / unit, widest("int"))
            floats = floats - ops.cast(digit, dtype) * unit
            limbs.append(Limb(digit, base))
        return self - WideInt(tuple(reversed(limbs)))
