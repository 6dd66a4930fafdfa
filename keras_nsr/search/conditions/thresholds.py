"""The constants with which a quantity may be compared: rough ones first, then round ones."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from keras_nsr.search.conditions.atoms import Atom, Quantity
from keras_nsr.search.round_numbers import description_length
from keras_nsr.search.table import Kind

Number: TypeAlias = int | float

CONSTANT_COST = 2.0  # nats, for having a constant at all; its digits cost extra
_TIE_BREAK_FOR_DIGITS = 1e-3  # far below any real cost, so it only chooses among equals
_TIE_BREAK_FOR_SIZE = 1e-6  # likewise, among those of as many digits
_EQUALITY_COST = 1.0
# Where each relation starts to hold, among sorted values.
_SIDES: dict[str, Literal["left", "right"]] = {">": "right", ">=": "left"}
_SECOND = 10**9  # in nanoseconds
_TIME_STEPS = (86_400 * _SECOND, 3_600 * _SECOND, 60 * _SECOND)


class Bins(NamedTuple):
    """The lowest value of each bin, and whether that is its only value."""

    starts: np.ndarray
    is_single: np.ndarray


def bins_of(values: np.ndarray, most: int) -> Bins:
    """About `most` bins. A frequent value gets one of its own, and zero starts and ends one."""
    ordered = np.sort(values)
    starts = distinct = np.unique(ordered)
    if len(distinct) > most:
        # Dense near both ends, where a rule with few true rows has its threshold.
        shares = (1 - np.cos(np.linspace(0, np.pi, most))) / 2
        starts = ordered[(shares * (len(ordered) - 1)).astype(int)]
        frequent = starts[1:][starts[1:] == starts[:-1]]
        following = [np.searchsorted(distinct, frequent) + 1]
        following += [[np.searchsorted(distinct, 0, side) for side in ("left", "right")]]
        extra = distinct[np.minimum(np.concatenate(following), len(distinct) - 1)]
        starts = np.unique(np.concatenate([starts, extra]))
    ends = ordered[np.append(np.searchsorted(ordered, starts[1:]) - 1, -1)]
    return Bins(starts, starts == ends)


def rough_atoms(quantity: Quantity, bins: Bins, kind: Kind) -> list[Atom]:
    """Thresholds at the bins' edges, and equalities with the values that fill a bin."""
    starts, is_single = bins
    cost = _constant_cost(starts, math.log(len(starts)))
    atoms = []
    if kind != Kind.CATEGORY:
        atoms += [Atom(quantity, ">=", v, cost=cost) for v in starts[1:].tolist()]
    if not quantity.absolute and (kind == Kind.CATEGORY or len(starts) > 2):
        cost += _EQUALITY_COST * (kind != Kind.CATEGORY)
        atoms += [Atom(quantity, "==", v, cost=cost) for v in starts[is_single].tolist()]
    return atoms


def _constant_cost(distinct: np.ndarray, digits: float) -> float:
    """A column with few values leaves few constants to choose from, and a flag leaves none."""
    return min(CONSTANT_COST + digits, 2 * math.log(max(1, len(distinct) - 1)))


def round_atoms(
    quantity: Quantity, values: np.ndarray, gains: np.ndarray, kind: Kind
) -> Iterator[tuple[Atom, float]]:
    """The best atom for each roundness of constant, with the sum of `gains` where it holds."""
    distinct, index = np.unique(values, return_inverse=True)
    each = np.bincount(index, gains)
    if not quantity.absolute:
        cost = _constant_cost(distinct, math.log(len(distinct)))
        cost += _EQUALITY_COST * (kind != Kind.CATEGORY)
        yield Atom(quantity, "==", _shortest(distinct[each.argmax()]), cost=cost), each.max()
    if kind != Kind.CATEGORY:
        yield from _round_thresholds(quantity, distinct, each, kind)


def _round_thresholds(
    quantity: Quantity, distinct: np.ndarray, each: np.ndarray, kind: Kind
) -> Iterator[tuple[Atom, float]]:
    """Those near the best cut through the `distinct` values. `each` is one value's gain."""
    above = np.append(np.cumsum(each[::-1])[::-1], 0.0)  # of the rows from each value on
    cut = int(np.clip(above.argmax(), 1, max(1, len(distinct) - 1)))
    low, high = _shortest(distinct[cut - 1]), _shortest(distinct[min(cut, len(distinct) - 1)])
    span = float(distinct[-1]) - float(distinct[0])
    is_whole = distinct.dtype.kind != "f"
    for constant, digits in _round_numbers(low, high, span, is_whole, kind.is_time):
        if is_whole and abs(constant) > np.iinfo(distinct.dtype).max:
            continue
        constant = _as_in_data(constant, distinct)
        is_far_from_zero = abs(constant) > abs(low / 2 + high / 2)  # as `>= 4` is, beside `> 3`
        cost = _constant_cost(distinct, digits) + _TIE_BREAK_FOR_DIGITS * digits
        cost += _TIE_BREAK_FOR_SIZE * is_far_from_zero
        needle = np.array(constant, None if is_whole and constant < 0 else distinct.dtype)
        for relation, side in _SIDES.items():
            gain = float(above[np.searchsorted(distinct, needle, side)])
            yield Atom(quantity, relation, constant, cost=cost), gain


@lru_cache(2**10, typed=True)
def _round_numbers(
    low: Number, high: Number, span: float, is_whole: bool, is_time: bool
) -> list[tuple[Number, float]]:
    """The multiples of ever finer steps that are nearest to the gap, each with its length."""
    top = math.ceil(math.log10(min(span, 1e300) or 1.0))
    steps = [m * Fraction(10) ** k for k in range(top, top - 19, -1) for m in (5, 1)]
    steps = [*map(Fraction, _TIME_STEPS), *steps] if is_time else steps
    middle = (Fraction(str(low)) + Fraction(str(high))) / 2
    found: dict[Number, float] = {}
    for step in (step for step in steps if step >= 1 or not is_whole):
        for multiple in (middle // step, middle // step + 1):
            constant = int(multiple * step) if step >= 1 else float(multiple * step)
            written = description_length(np.array([float(constant)]))
            found.setdefault(constant, min(written, math.log1p(span / step)))
        if any(low <= constant <= high for constant in found):
            return list(found.items())
    return [*found.items(), (high, description_length(np.array([float(high)])))]


def _shortest(value: np.generic) -> Number:
    """A Python number that converts back to `value`: 0.1 for float32's 0.1."""
    return int(value.item()) if value.item() % 1 == 0 else float(str(value))


def _as_in_data(constant: Number, values: np.ndarray) -> Number:
    """A whole constant is compared exactly, so it must not stand in for a float near it."""
    if values.dtype.kind != "f" or not isinstance(constant, int):
        return constant
    nearest = values.dtype.type(constant)
    return int(nearest) if nearest in values else constant
