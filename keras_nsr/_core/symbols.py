"""Columns, numbers and conditions as sympy objects."""

from decimal import Decimal

import numpy as np
import sympy
from sympy.logic.boolalg import Boolean

_DEFAULT_DIGITS = 15  # that sympy keeps and prints


def columns(count: int) -> list[sympy.Symbol]:
    """`x0`, `x1`, ..."""
    return [sympy.Symbol(f"x{i}") for i in range(count)]


def number(value: float | np.number) -> sympy.Expr:
    """An `Integer` if whole, so that `1.0*x` reads `x`. Else a `Float` that prints in full."""
    if isinstance(value, int | np.integer | np.bool_) or float(value).is_integer():
        return sympy.Integer(int(value))
    text = repr(float(value))
    digits = len(Decimal(text).as_tuple().digits)
    return sympy.Float(float(value)) if digits <= _DEFAULT_DIGITS else sympy.Float(text, digits)


def is_boolean(value: object) -> bool:
    return isinstance(value, Boolean) and not isinstance(value, sympy.Symbol)


def as_number(value: sympy.Basic) -> sympy.Expr:
    """A condition counts as 1 or 0."""
    return sympy.Piecewise((1, value), (0, True)) if is_boolean(value) else value
