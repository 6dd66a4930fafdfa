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

from keras_nsr._core.numerics import Tensor, dtype_of, significant_bits
from keras_nsr.routine.backend import Backend, backend_for

_DOUBTFUL_BITS = 8  # of a quotient of two floats, which are themselves rounded sums of limbs


def _base(backend: Backend) -> int:
    return 2 ** (backend.bits // 2 - 5)


def _room(backend: Backend) -> int:
    return 2 ** (backend.bits - 3)


def _integer(value: int, backend: Backend) -> Tensor:
    return backend.constant(value, backend.widest("int"))


class Limb(NamedTuple):
    values: Tensor
    bound: int  # no value is larger in size

    def plus(self, other: "Limb | None") -> "Limb":
        if other is None:
            return self
        return Limb(self.values + other.values, self.bound + other.bound)

    def split(self) -> tuple["Limb", "Limb"]:
        """`low` and `high`, such that `low + high · BASE` is exactly this limb."""
        backend = backend_for(self.values)
        base, dtype = _base(backend), backend.widest("int")
        # Any `high` is right, as `low` makes up the rest. A float32 quotient keeps `low` small.
        high = backend.cast(backend.cast(self.values, "float32") * (1 / base), dtype)
        low = backend.cast(self.values, dtype) - high * _integer(base, backend)
        error = self.bound >> (significant_bits("float32") - 1)
        return Limb(low, base + error), Limb(high, (self.bound + error) // base)


@dataclass(frozen=True)
class WideInt:
    """Integers that never wrap around. The least significant limb comes first."""

    limbs: tuple[Limb, ...]

    @staticmethod
    def of(x: Tensor) -> "WideInt":
        """From a tensor of any integer dtype, or of bools."""
        backend, dtype = backend_for(x), dtype_of(x)
        limits = np.iinfo("uint8" if dtype == "bool" else dtype)
        bound = max(limits.max, -limits.min)
        if dtype == backend.widest("uint"):
            return WideInt(Limb(x, bound).split())
        return WideInt((Limb(backend.cast(x, backend.widest("int")), bound),))

    @staticmethod
    def of_number(value: int, backend: Backend) -> "WideInt":
        limbs = []
        while abs(value) > np.iinfo(backend.widest("int")).max:
            value, digit = divmod(value, _base(backend))
            limbs.append(Limb(_integer(digit, backend), digit))
        return WideInt((*limbs, Limb(_integer(value, backend), abs(value))))

    @staticmethod
    def of_floats(floats: Tensor, bound: int) -> "WideInt":
        """From whole floats, none of which is larger in size than about `bound`."""
        backend, dtype = backend_for(floats), dtype_of(floats)
        base = _base(backend)
        places = bound.bit_length() // (base.bit_length() - 1) + 1
        limbs = []
        for place in reversed(range(places)):
            unit = backend.constant(float(base**place), dtype)
            digit = backend.cast(floats / unit, backend.widest("int"))
            floats = floats - backend.cast(digit, dtype) * unit
            limbs.append(Limb(digit, base))
        return WideInt(tuple(reversed(limbs)))

    @property
    def backend(self) -> Backend:
        return backend_for(self.limbs[0].values)

    @property
    def bound(self) -> int:
        """No value is larger in size."""
        return sum(
            limb.bound * _base(self.backend) ** place for place, limb in enumerate(self.limbs)
        )

    @property
    def _limb_bound(self) -> int:
        return max(limb.bound for limb in self.limbs)

    @cached_property
    def _carried(self) -> "WideInt":
        """The same numbers, after one pass of carrying from each large limb to the next."""
        limbs, carry = [], None
        for limb in self.limbs:
            low, high = limb.split() if limb.bound > 1.5 * _base(self.backend) else (limb, None)
            limbs.append(low.plus(carry))
            carry = high
        return WideInt(tuple(limbs) if carry is None else (*limbs, carry))

    def _with_limbs_up_to(self, bound: int) -> "WideInt":
        return self if self._limb_bound <= bound else self._carried._with_limbs_up_to(bound)

    def __add__(self, other: "WideInt") -> "WideInt":
        a, b = (number._with_limbs_up_to(_room(self.backend) // 2) for number in (self, other))
        shorter, longer = sorted((a.limbs, b.limbs), key=len)
        return WideInt(tuple(x.plus(y) for x, y in zip_longest(longer, shorter)))

    def __neg__(self) -> "WideInt":
        limbs = self._with_limbs_up_to(_room(self.backend)).limbs
        return WideInt(tuple(Limb(-limb.values, limb.bound) for limb in limbs))

    def __sub__(self, other: "WideInt") -> "WideInt":
        return self + -other

    def __mul__(self, other: "WideInt") -> "WideInt":
        terms = min(len(self.limbs), len(other.limbs))  # in one limb of the product
        if terms * self._limb_bound * other._limb_bound > _room(self.backend):
            smaller, larger = sorted((self, other), key=lambda number: number._limb_bound)
            return smaller * larger._carried
        limbs: dict[int, Limb] = {}
        for (i, a), (j, b) in product(enumerate(self.limbs), enumerate(other.limbs)):
            term = Limb(a.values * b.values, a.bound * b.bound)
            limbs[i + j] = term.plus(limbs.get(i + j))
        return WideInt(tuple(limbs[place] for place in sorted(limbs)))

    def __divmod__(self, divisor: "WideInt") -> tuple["WideInt", "WideInt"]:
        """For a positive divisor. Each pass takes as many digits as a quotient of floats has."""
        backend = self.backend
        dtype = backend.widest("float")
        zero, one = (WideInt.of_number(number, backend) for number in (0, 1))
        quotient, remainder = zero, self
        digits_left = self.bound
        while digits_left:
            estimate = remainder.to_floats(dtype) / divisor.to_floats(dtype)
            digits = WideInt.of_floats(backend.ops.floor(estimate + 0.5), digits_left)
            quotient, remainder = quotient + digits, remainder - digits * divisor
            digits_left >>= significant_bits(dtype) - _DOUBTFUL_BITS

        # That was the nearest quotient, or nearly. The one below is wanted.
        fits = remainder.is_at_least(zero)
        return quotient.where(fits, quotient - one), remainder.where(fits, remainder + divisor)

    def is_at_least(self, other: "WideInt") -> Tensor:
        left, right = self.comparable_with(other)
        return left >= right

    def where(self, condition: Tensor, otherwise: "WideInt") -> "WideInt":
        """These numbers where `condition` holds, and `otherwise` elsewhere."""
        zero = Limb(_integer(0, self.backend), 0)
        limbs = []
        for a, b in zip_longest(self.limbs, otherwise.limbs, fillvalue=zero):
            limbs.append(
                Limb(self.backend.ops.where(condition, a.values, b.values), max(a.bound, b.bound))
            )
        return WideInt(tuple(limbs))

    def comparable_with(self, other: "WideInt") -> tuple[Tensor, Tensor]:
        """Two plain tensors that compare with each other as `self` does with `other`."""
        if len(self.limbs) == len(other.limbs) == 1:
            return self.limbs[0].values, other.limbs[0].values
        return (self - other)._signed(), _integer(0, self.backend)

    def _signed(self) -> Tensor:
        """A plain tensor with the same signs, by Horner's rule."""
        backend = self.backend
        base, room, where = _base(backend), _room(backend), backend.ops.where
        *lower, top = self._with_limbs_up_to(room).limbs
        # Past this, the lower limbs can no longer change the sign, so the total may stop growing.
        high, low = (_integer(sign * 2 * room // base, backend) for sign in (1, -1))
        total = top.values
        for limb in reversed(lower):
            total = where(total >= high, high, where(total <= low, low, total))
            total = total * _integer(base, backend) + limb.values
        return total

    def wrapped(self) -> Tensor:
        """The numbers in the widest integer dtype, in which large ones wrap around."""
        *lower, top = self.limbs
        total = top.values
        for limb in reversed(lower):
            total = total * _integer(_base(self.backend), self.backend) + limb.values
        return total

    @property
    def may_wrap(self) -> bool:
        return len(self.limbs) > 1 and self.bound > np.iinfo(self.backend.widest("int")).max

    def to_floats(self, dtype: str) -> Tensor:
        """The numbers as floats: exact where the float can be, and otherwise to its last digits."""
        if len(self.limbs) == 1:
            return self.backend.cast(self.limbs[0].values, dtype)
        wide = self.backend.widest("float")
        *lower, top = self._with_limbs_up_to(2 ** significant_bits(wide)).limbs
        total = self.backend.cast(top.values, wide)
        for limb in reversed(lower):
            total = total * float(_base(self.backend)) + self.backend.cast(limb.values, wide)
        return self.backend.cast(total, dtype)

    def rounding_error(self, floats: Tensor) -> "WideInt":
        """What `floats`, which came from `to_floats`, lack of these numbers."""
        return self - WideInt.of_floats(floats, self.bound)
