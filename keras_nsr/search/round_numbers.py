"""The roundest numbers that will do in place of fitted ones."""

import heapq
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import repeat
from typing import TypeAlias, TypeVar

import numpy as np

_FLOAT_DIGITS = 17  # enough to write any float64
_QUOTIENT = 3.0  # nats, for writing a number as a quotient
_PERIODS = (7, 12, 52, 360, 365)  # by which a rate is commonly divided

Key = TypeVar("Key", bound=Hashable)
# For each constant that is not fixed yet, the numbers to try in its place, the likeliest first.
Options: TypeAlias = Mapping[Key, Iterable[Fraction]]


def round_then_refit(
    refit: Callable[[dict[Key, Fraction]], Options[Key] | None],
) -> dict[Key, Fraction]:
    """Fixes one constant after another at a round number, and fits the others again each time.

    The constant with the shortest option goes next, as a short number is the least likely to fit
    by chance. Each one that is fixed narrows the others down.

    Args:
        refit: Takes the constants that are fixed, in the order of their fixing. It gives the
            options for the others, or `None` if those that are fixed do not fit the data.

    Returns:
        The fixed constants. One is missing if none of its options fits.

    Examples:
        Two shares add up to 1, so rounding one of them settles the other.

        >>> def refit(fixed):
        ...     if not fixed:
        ...         return {"a": numbers_near(0.3712, 0.002), "b": numbers_near(0.6288, 0.0005)}
        ...     return {} if "b" in fixed else {"b": [1 - fixed["a"]]}
        >>> round_then_refit(refit)
        {'a': Fraction(37, 100), 'b': Fraction(63, 100)}
    """
    fixed: dict[Key, Fraction] = {}
    refused: set[tuple[Key, Fraction]] = set()
    options = refit(fixed)
    while options:
        for key, number in _shortest_first(options):
            if (key, number) in refused:
                continue
            trial = {**fixed, key: number}
            if (remaining := refit(trial)) is not None:
                fixed, options = trial, remaining
                break
            refused.add((key, number))
        else:
            break
    return fixed


def _shortest_first(options: Options[Key]) -> Iterable[tuple[Key, Fraction]]:
    """Each constant's options keep their order. Of equally short ones, the earlier goes first."""
    queues = [zip(repeat(key), numbers) for key, numbers in options.items()]
    return heapq.merge(*queues, key=lambda option: number_length(option[1]))


def numbers_near(value: float, margin: float, whole_margin: float = 0.0) -> Iterator[Fraction]:
    """Options for a finite `value`: 0, the nearest whole number, and then ever longer decimals.

    All are within `margin` of it, except that the first two may be within `whole_margin`.

    >>> [float(number) for number in numbers_near(2.047, 0.005, whole_margin=0.1)]
    [2.0, 2.05, 2.047]
    """
    for whole in dict.fromkeys([0, round(value)]):
        if abs(whole - value) <= max(margin, whole_margin):
            yield Fraction(whole)
    yield from (number for number in roundings(value) if abs(float(number) - value) <= margin)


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
    as_decimal = description_length(np.array([float(number)]))
    if number.denominator > 1e300:
        return as_decimal
    as_quotient = _QUOTIENT + description_length(np.array(number.as_integer_ratio(), float))
    return min(as_decimal, as_quotient)


def simplest_near(value: float, margin: float) -> Fraction:
    """The shortest decimal, reciprocal of one, or quotient that is within `margin` of `value`.

    >>> print(simplest_near(0.3334, 0.001), simplest_near(1 / 2.54, 1e-9), simplest_near(0.01, 0.1))
    1/3 50/127 0
    """
    if abs(value) <= margin or not value:
        return Fraction(0)

    low, high = Fraction(value) - Fraction(margin), Fraction(value) + Fraction(margin)

    def is_near(number: Fraction) -> bool:
        return low <= number <= high

    def over(period: int) -> Fraction:
        return roundest(value * period, lambda number: is_near(number / period)) / period

    candidates = [roundest(value, is_near)]
    if 1e-300 < abs(value) < 1e300:
        candidates.append(1 / roundest(1 / value, lambda number: is_near(1 / number)))
        candidates += [Fraction(value).limit_denominator(10**digits) for digits in (1, 2, 3)]
        if number_length(candidates[0]) > 3 * _QUOTIENT:
            candidates += map(over, _PERIODS)
    return min(filter(is_near, candidates), key=number_length, default=candidates[0])
