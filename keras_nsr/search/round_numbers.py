"""The roundest number that will do in place of a fitted one."""

from collections.abc import Callable, Iterator
from fractions import Fraction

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
