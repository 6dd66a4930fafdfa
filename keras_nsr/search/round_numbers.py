"""The roundest number that will do in place of a fitted one."""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

import numpy as np

_FLOAT_DIGITS = 17  # enough to write any float64
_QUOTIENT = 3.0  # nats, for writing a number as a quotient


def roundings(value: float) -> Iterator[Fraction]:
    """A finite `value` to 1, 2, ... significant digits. The last converts back to `value`."""
    previous = None
    for digits in range(1, _FLOAT_DIGITS + 1):
        rounded = Fraction(f"{value:.{digits}g}")
        if rounded != previous:
            yield rounded
        if float(rounded) == value:
            return
        previous = rounded


def roundest(value: float, will_do: Callable[[Fraction], bool]) -> Fraction:
    """The first of `roundings(value)` that `will_do`, or else the last.

    >>> print(roundest(0.24871, lambda number: abs(number - 0.24871) < 0.01))
    1/4
    """
    for number in roundings(value):
        if will_do(number):
            break
    return number


def is_short_decimal(number: Fraction) -> bool:
    return 10**4 % number.denominator == 0


def description_length(values: np.ndarray) -> float:
    """About the nats that it takes to write the numbers. A zero is free.

    >>> lengths = [description_length(np.array([value])) for value in (1, 2, 5000, 0.37, 0.371)]
    >>> lengths == sorted(lengths)
    True
    """
    length = 0.0
    for value in values[values != 0].tolist():
        number = Decimal(repr(abs(value))).normalize()
        exponent = int(number.as_tuple().exponent)
        digits = float(number.scaleb(-exponent))
        # The sign, the digits, the place of the point, and whether there is a fraction.
        length += math.log(2 * digits) + math.log1p(abs(exponent)) + (exponent < 0)
    return length


@lru_cache(2**12)
def number_length(number: int | Fraction) -> float:
    """As `description_length`, for one number that may be shorter as a quotient, such as 1/3."""
    number = Fraction(number)
    as_quotient = _QUOTIENT + description_length(np.array(number.as_integer_ratio(), float))
    return min(description_length(np.array([float(number)])), as_quotient)


def simplest_near(value: float, margin: float) -> Fraction:
    """The shortest decimal, reciprocal of one, or quotient that is within `margin` of `value`.

    >>> print(simplest_near(0.3334, 0.001), simplest_near(1 / 2.54, 1e-9), simplest_near(0.01, 0.1))
    1/3 50/127 0
    """
    if abs(value) <= margin or not value:
        return Fraction(0)

    def is_near(number: Fraction) -> bool:
        return abs(number - Fraction(value)) <= margin

    candidates = [roundest(value, is_near)]
    if 1e-300 < abs(value) < 1e300:
        candidates.append(1 / roundest(1 / value, lambda number: is_near(1 / number)))
        candidates += [Fraction(value).limit_denominator(10**digits) for digits in (1, 2, 3)]
    return min(filter(is_near, candidates), key=number_length, default=candidates[0])
