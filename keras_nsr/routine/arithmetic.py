"""Arithmetic, comparisons and selections of values. They are exact until a float joins in."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import reduce

import numpy as np

from keras_nsr._core.failure import refuse
from keras_nsr._core.numerics import Tensor, dtype_of, significant_bits
from keras_nsr.routine.backend import Backend
from keras_nsr.routine.integers import WideInt
from keras_nsr.routine.values import (
    Order,
    Ratio,
    Value,
    Verdict,
    all_to_floats,
    as_ratio,
    backend_of,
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

ZERO, ONE, TWO = map(Fraction, range(3))
MOST_FACTORS = 8  # a power of floats is a product up to here, as runtimes differ in their `pow`


def add(a: Value, b: Value) -> Value:
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return a + b
    dtype, backend = common_float_dtype(a, b), backend_of(a, b)
    if is_exact(a) and is_exact(b):
        x, y, denominator = _over_one_denominator(a, b, backend)
        if _within_reach(x.bound + y.bound, denominator, backend):
            return Ratio(x + y, denominator, dtype)
    for ratio, other in ((a, b), (b, a)):
        if isinstance(ratio, Ratio):
            # The last digits join last, so that they survive if the rest cancels.
            floats, rounding_error = to_float_pair(ratio, dtype)
            return add(add(floats, to_floats(other, dtype, backend)), rounding_error)
    x, y = all_to_floats(a, b)
    return backend.sealed(x + y)


def total(*terms: Value) -> Value:
    """Constants are added last: `a - b + 1` must not lose the 1 to a huge `a`."""
    ratios = [term for term in terms if isinstance(term, Ratio)]
    floats = [term for term in terms if not is_exact(term)]
    constants = [term for term in terms if isinstance(term, Fraction)]
    return reduce(add, [*ratios, *floats, *constants])


def negative(value: Value) -> Value:
    if isinstance(value, Ratio):
        return Ratio(-value.numerator, value.denominator, value.float_dtype)
    return -value


def multiply(a: Value, b: Value) -> Value:
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return a * b
    if isinstance(a, Fraction) and a == -1:
        return negative(b)
    backend = backend_of(a, b)
    if is_exact(a) and is_exact(b):
        x, y = as_ratio(a, backend), as_ratio(b, backend)
        denominator = x.denominator * y.denominator
        if _within_reach(x.numerator.bound * y.numerator.bound, denominator, backend):
            return Ratio(x.numerator * y.numerator, denominator, common_float_dtype(a, b))
    left, right = all_to_floats(a, b)
    return backend.sealed(left * right)


def product(*factors: Value) -> Value:
    return reduce(multiply, factors)


def divide(a: Value, b: Value) -> Value:
    if is_exact(a) and isinstance(b, Fraction) and b:
        return multiply(a, 1 / b)
    backend = backend_of(a, b)
    above, below = all_to_floats(a, b)
    if isinstance(b, Fraction):
        below = backend.hidden(below, beside=above)
    return backend.sealed(above / below)


def power(base: Value, exponent: Value) -> Value:
    backend = backend_of(base, exponent)
    most = _largest_exponent(backend) if is_exact(base) else MOST_FACTORS
    if isinstance(exponent, Fraction) and is_whole(exponent) and 0 < exponent <= most:
        return product(*[base] * int(exponent))
    x, y = all_to_floats(base, exponent)
    if isinstance(exponent, Fraction):
        y = backend.hidden(y, beside=x)
    return backend.ops.power(x, y)


def in_floats(function: str, value: Value) -> Tensor:
    """A function that Keras and NumPy both have, by its name."""
    return getattr(backend_of(value).ops, function)(*all_to_floats(value))


def as_floats(value: Value) -> Tensor:
    warn_if_rounded(value, common_float_dtype(value))
    return all_to_floats(value)[0]


def absolute(value: Value) -> Value:
    if not isinstance(value, Ratio):
        return in_floats("abs", value)
    size = value.numerator.where(compare(value, ZERO).at_least, -value.numerator)
    return Ratio(size, value.denominator, value.float_dtype)


def sign(value: Value) -> Value:
    if not isinstance(value, Ratio):
        return in_floats("sign", value)
    order = compare(value, ZERO)
    unless_above = choose(order.verdict("Lt"), -ONE, ZERO)
    signs = as_ratio(choose(order.verdict("Gt"), ONE, unless_above), backend_of(value))
    return replace(signs, float_dtype=value.float_dtype)


def floor(value: Value, divisor: Value = ONE) -> Value:
    """That of `value / divisor`. Floats stay floats."""
    if is_exact(value) and is_exact(divisor):
        return _exact_floor(value, divisor)
    return in_floats("floor", divide(value, divisor))


def ceiling(value: Value, divisor: Value = ONE) -> Value:
    return negative(floor(negative(value), divisor))


def nearest(value: Value, divisor: Value = ONE) -> Value:
    """The whole number nearest to `value / divisor`. Of two, the even one, as in NumPy."""
    if not (is_exact(value) and is_exact(divisor)):
        return in_floats("round", divide(value, divisor))
    twice, twice_the_divisor = multiply(TWO, value), multiply(TWO, divisor)
    half_up = floor(add(twice, divisor), twice_the_divisor)
    half_down = ceiling(add(twice, negative(divisor)), twice_the_divisor)
    is_even = compare(remainder(half_up, TWO), ZERO).verdict("Eq")
    return choose(is_even, half_up, half_down)


def remainder(value: Value, divisor: Value) -> Value:
    """It has the divisor's sign, as in Python."""
    if is_exact(value) and is_exact(divisor):
        return add(value, negative(multiply(divisor, floor(value, divisor))))
    return backend_of(value, divisor).ops.mod(*all_to_floats(value, divisor))


def _exact_floor(value: Fraction | Ratio, divisor: Fraction | Ratio) -> Ratio:
    backend = backend_of(value, divisor)
    above, below, _ = _over_one_denominator(value, divisor, backend)
    dtype = common_float_dtype(value, divisor)
    if isinstance(divisor, Fraction) and divisor > 0:
        is_whole_already = is_whole(value) and divisor == 1
        return Ratio(above if is_whole_already else divmod(above, below)[0], float_dtype=dtype)

    order = compare(Ratio(below), ZERO)
    is_zero = refuse(order.at_least & order.at_most, "divides by zero", "Drop such rows first.")
    above, below = (side.where(order.at_least, -side) for side in (above, below))
    below = WideInt.of_number(1, backend).where(is_zero, below)
    return Ratio(with_failures(divmod(above, below)[0], is_zero), float_dtype=dtype)


def compare(a: Value, b: Value) -> Order:
    backend = backend_of(a, b)
    if is_exact(a) and is_exact(b):
        x, y, _ = _over_one_denominator(a, b, backend)
        return Order.of(*x.comparable_with(y), total=True)
    if is_exact(a):
        return compare(b, a).reversed()
    if isinstance(b, Fraction):
        below, above = (backend.constant(x, dtype_of(a)) for x in _neighbours(b, dtype_of(a)))
        return Order(a >= above, a <= below)

    dtype = common_float_dtype(a, b)
    if isinstance(b, Ratio):
        floats, rounding_error = to_float_pair(b, dtype)
        return Order.of(to_floats(a, dtype) - floats, rounding_error)
    return Order.of(*all_to_floats(a, b))


def is_missing(value: Value) -> Verdict:
    """Among integers, int64's lowest stands for a gap, as it does in NumPy's NaT."""
    if is_exact(value):
        return compare(value, Fraction(np.iinfo("int64").min)).verdict("Eq")
    is_nan = backend_of(value).ops.isnan(value)
    return Verdict(is_nan, ~is_nan, total=True)


def choose(verdict: Verdict, if_true: Value, if_false: Value) -> Value:
    """One of two values, untouched by the other. An undecided verdict gives NaN, or an error."""
    backend = backend_of(verdict.holds)
    if is_exact(if_true) and is_exact(if_false):
        x, y, denominator = _over_one_denominator(if_true, if_false, backend)
        if _within_reach(max(x.bound, y.bound), denominator, backend):
            dtype = common_float_dtype(if_true, if_false)
            if denominator > 1:
                warn_if_rounded(if_true, dtype)
                warn_if_rounded(if_false, dtype)
            return Ratio(_choose_integers(verdict, x, y, denominator), denominator, dtype)

    chosen = backend.select(verdict.holds, *to_tensors([if_true, if_false]))
    return chosen if verdict.total else backend.nan_where(verdict.undecided, chosen)


def extreme(relation: str, *values: Value) -> Value:
    """The value that stands in this relation, `"Le"` or `"Ge"`, to all the others."""
    best, *others = values
    for other in others:
        has_ratio = isinstance(best, Ratio) or isinstance(other, Ratio)
        # One operation does it, but in float32 not on LiteRT, whose maximum may drop a NaN.
        if not has_ratio and common_float_dtype(best, other) == "float64":
            ops = backend_of(best, other).ops
            best = (ops.minimum if relation == "Le" else ops.maximum)(*all_to_floats(best, other))
        else:
            best = choose(compare(best, other).verdict(relation), best, other)
    return best


def unless_rounded(value: Value) -> Value:
    """For floats that stand for whole numbers: NaN where they are too large to hold them all."""
    if is_exact(value):
        return value
    backend = backend_of(value)
    is_large = backend.ops.abs(value) >= 2.0 ** significant_bits(dtype_of(value))
    return backend.nan_where(is_large, value)


def with_failures(numbers: WideInt, failed: Tensor, denominator: int = 1) -> WideInt:
    """The lowest integer marks a refused entry, for the runtimes that cannot raise an error."""
    backend = numbers.backend
    lowest = np.iinfo(backend.widest("int")).min * denominator
    return WideInt.of_number(lowest, backend).where(failed, numbers)


def _choose_integers(verdict: Verdict, x: WideInt, y: WideInt, denominator: int) -> WideInt:
    chosen = x.where(verdict.holds, y)
    if verdict.total:
        return chosen
    undecided = refuse(
        verdict.undecided,
        "is an integer that depends on a NaN",
        "Drop or fill such rows first.",
    )
    return with_failures(chosen, undecided, denominator)


def _over_one_denominator(a: Value, b: Value, backend: Backend) -> tuple[WideInt, WideInt, int]:
    denominator = math.lcm(a.denominator, b.denominator)
    x, y = (as_ratio(value, backend).numerator_over(denominator) for value in (a, b))
    return x, y, denominator


def _largest_exponent(backend: Backend) -> int:
    """Exact numbers stay below 2 to this power, so that they can still be turned into floats."""
    return np.finfo(backend.widest("float")).maxexp - 1


def _within_reach(bound: int, denominator: int, backend: Backend) -> bool:
    if max(bound, denominator).bit_length() <= _largest_exponent(backend):
        return True
    if denominator == 1:
        warn_of_float_limit(backend.widest("float"), "has too many factors to compute in integers")
    return False


def _neighbours(number: Fraction, dtype: str) -> tuple[np.floating, np.floating]:
    """The nearest floats at or below a constant, and at or above it."""
    with np.errstate(over="ignore"):
        closest = np.dtype(dtype).type(nearest_float(number))
        below = closest if float(closest) <= number else np.nextafter(closest, -np.inf)
        above = closest if float(closest) >= number else np.nextafter(closest, np.inf)
    return below, above
