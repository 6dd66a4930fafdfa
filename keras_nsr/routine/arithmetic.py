"""Sums, products, comparisons and selections of values. They are exact until a float joins in."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce

import numpy as np
from keras import ops

from keras_nsr._core import numerics
from keras_nsr._core.failure import refuse
from keras_nsr._core.numerics import constant, dtype_of, nan_where, widest
from keras_nsr.routine.integers import WideInt
from keras_nsr.routine.values import (
    Ratio,
    Value,
    as_ratio,
    common_float_dtype,
    is_exact,
    is_whole,
    nearest_float,
    to_float_pair,
    to_floats,
    to_tensors,
    warn_if_rounded,
    warn_of_float_limit,
)
from keras_nsr.routine.verdicts import Order, Verdict


def add(a: Value, b: Value) -> Value:
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return a + b
    dtype = common_float_dtype(a, b)
    if is_exact(a) and is_exact(b):
        x, y, denominator = _over_one_denominator(a, b)
        if _within_reach(x.bound + y.bound, denominator):
            return Ratio(x + y, denominator, dtype)
    for ratio, other in ((a, b), (b, a)):
        if isinstance(ratio, Ratio):
            # The last digits join last, so that they survive if the rest cancels.
            floats, rounding_error = to_float_pair(ratio, dtype)
            return (floats + to_floats(other, dtype)) + rounding_error
    return to_floats(a, dtype) + to_floats(b, dtype)


def total(terms: Sequence[Value]) -> Value:
    """Constants are added last: `a - b + 1` must not lose the 1 to a huge `a`."""
    ratios = [term for term in terms if isinstance(term, Ratio)]
    floats = [term for term in terms if not is_exact(term)]
    constants = [term for term in terms if isinstance(term, Fraction)]
    return reduce(add, [*ratios, *floats, *constants])


def multiply(a: Value, b: Value) -> Value:
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return a * b
    dtype = common_float_dtype(a, b)
    if is_exact(a) and is_exact(b):
        x, y = as_ratio(a), as_ratio(b)
        denominator = x.denominator * y.denominator
        if _within_reach(x.numerator.bound * y.numerator.bound, denominator):
            return Ratio(x.numerator * y.numerator, denominator, dtype)
    return to_floats(a, dtype) * to_floats(b, dtype)


def divide(a: Value, b: Value) -> Value:
    if is_exact(a) and isinstance(b, Fraction) and b:
        return multiply(a, 1 / b)
    dtype = common_float_dtype(a, b)
    return to_floats(a, dtype) / to_floats(b, dtype)


def power(base: Value, exponent: Value) -> Value:
    if isinstance(exponent, Fraction) and is_whole(exponent) and exponent > 0:
        if exponent == 1:
            return base
        if is_exact(base) and exponent <= _largest_exponent():
            return reduce(multiply, [base] * int(exponent))
    dtype = common_float_dtype(base, exponent)
    return ops.power(to_floats(base, dtype), to_floats(exponent, dtype))


def absolute(value: Value) -> Value:
    if isinstance(value, Fraction):
        return abs(value)
    if not isinstance(value, Ratio):
        return ops.abs(value)
    positive = compare(value, Fraction(0)).at_least
    size = value.numerator.where(positive, -value.numerator)
    return Ratio(size, value.denominator, value.float_dtype)


def compare(a: Value, b: Value) -> Order:
    if is_exact(a) and is_exact(b):
        x, y, _ = _over_one_denominator(a, b)
        return Order.of(*x.comparable_with(y), total=True)
    if is_exact(a):
        return compare(b, a).reversed()
    if isinstance(b, Fraction):
        below, above = _neighbours(b, dtype_of(a))
        return Order(a >= constant(above, dtype_of(a)), a <= constant(below, dtype_of(a)))
    dtype = common_float_dtype(a, b)
    if isinstance(b, Ratio):
        floats, rounding_error = to_float_pair(b, dtype)
        return Order.of(to_floats(a, dtype) - floats, rounding_error)
    return Order.of(to_floats(a, dtype), to_floats(b, dtype))


def choose(verdict: Verdict, if_true: Value, if_false: Value) -> Value:
    """One of two values, untouched by the other. An undecided verdict gives NaN, or an error."""
    if is_exact(if_true) and is_exact(if_false):
        x, y, denominator = _over_one_denominator(if_true, if_false)
        if _within_reach(max(x.bound, y.bound), denominator):
            dtype = common_float_dtype(if_true, if_false)
            if denominator > 1:
                warn_if_rounded(if_true, dtype)
                warn_if_rounded(if_false, dtype)
            return Ratio(_choose_integers(verdict, x, y, denominator), denominator, dtype)
    chosen = numerics.select(verdict.holds, *to_tensors([if_true, if_false]))
    return chosen if verdict.total else nan_where(verdict.undecided, chosen)


def extreme(relation: str, a: Value, b: Value) -> Value:
    """`a` if it stands in this relation, `"Le"` or `"Ge"`, to `b`, and otherwise `b`."""
    has_ratio = isinstance(a, Ratio) or isinstance(b, Ratio)
    # One operation does it, but in float32 not on LiteRT, whose maximum may drop a NaN.
    if not has_ratio and common_float_dtype(a, b) == "float64":
        function = ops.minimum if relation == "Le" else ops.maximum
        return function(to_floats(a, "float64"), to_floats(b, "float64"))
    return choose(compare(a, b).verdict(relation), a, b)


def _choose_integers(verdict: Verdict, x: WideInt, y: WideInt, denominator: int) -> WideInt:
    chosen = x.where(verdict.holds, y)
    if verdict.total:
        return chosen
    undecided = refuse(
        verdict.undecided,
        "is an integer that depends on a NaN",
        "Drop or fill such rows first.",
    )
    lowest = WideInt.of_number(np.iinfo(widest("int")).min * denominator)
    return lowest.where(undecided, chosen)


def _over_one_denominator(a: Value, b: Value) -> tuple[WideInt, WideInt, int]:
    denominator = math.lcm(a.denominator, b.denominator)
    x, y = (as_ratio(value).numerator_over(denominator) for value in (a, b))
    return x, y, denominator


def _largest_exponent() -> int:
    """Exact numbers stay below 2 to this power, so that they can still be turned into floats."""
    return np.finfo(widest("float")).maxexp - 1


def _within_reach(bound: int, denominator: int) -> bool:
    if max(bound, denominator).bit_length() <= _largest_exponent():
        return True
    if denominator == 1:
        warn_of_float_limit(widest("float"), "has too many factors to compute in integers")
    return False


def _neighbours(number: Fraction, dtype: str) -> tuple[np.floating, np.floating]:
    """The nearest floats at or below a constant, and at or above it."""
    with np.errstate(over="ignore"):
        nearest = np.dtype(dtype).type(nearest_float(number))
        below = nearest if float(nearest) <= number else np.nextafter(nearest, -np.inf)
        above = nearest if float(nearest) >= number else np.nextafter(nearest, np.inf)
    return below, above
