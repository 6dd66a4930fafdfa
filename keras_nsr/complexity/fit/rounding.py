"""Round numbers near a fitted constant."""

from collections.abc import Iterator
from fractions import Fraction

import sympy


def simple_numbers(value: float, denominator: int) -> list[sympy.Expr]:
    """The nearest small whole number, and the nearest fractions up to `denominator`."""
    limits = [limit for limit in (1, 2, 4, 12) if limit <= denominator and abs(value) < 100]
    return list(dict.fromkeys(sympy.Rational(Fraction(value).limit_denominator(q)) for q in limits))


def decimals(value: float) -> Iterator[sympy.Expr]:
    """`value` to 1, 2, ... 15 significant digits."""
    for decimal in dict.fromkeys(float(f"{value:.{digits}g}") for digits in range(1, 16)):
        is_whole = decimal.is_integer() and abs(decimal) < 1e15
        yield sympy.Integer(int(decimal)) if is_whole else sympy.Float(decimal)


def roundest(value: float, tolerance: float, denominator: int = 12) -> sympy.Expr:
    """The roundest number within `tolerance` of `value`, or its first 15 digits."""
    numbers = [*simple_numbers(float(value), denominator), *decimals(float(value))]
    return next((x for x in numbers if abs(float(x) - value) <= tolerance), numbers[-1])
