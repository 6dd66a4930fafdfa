"""The roundest number that will do in place of a fitted one."""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction

import numpy as np

_FLOAT_DIGITS = 17  # enough to write any float64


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
