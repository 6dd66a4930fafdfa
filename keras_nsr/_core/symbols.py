"""Columns, numbers and conditions as sympy objects."""

from typing import Any

import sympy
from sympy.logic.boolalg import Boolean


def columns(count: int) -> list[sympy.Symbol]:
    return [sympy.Symbol(f"x{i}") for i in range(count)]


def number(value: Any) -> sympy.Expr:
    """An `Integer` for a whole number, so that `1.0*x` reads `x`; otherwise a `Float`."""
    value = value.item() if hasattr(value, "item") else value
    return sympy.Integer(int(value)) if float(value).is_integer() else sympy.Float(value)


def is_boolean(value: Any) -> bool:
    return isinstance(value, Boolean) and not isinstance(value, sympy.Symbol)


def as_number(value: Any) -> sympy.Expr:
    """A condition counts as 1 or 0."""
    return sympy.Piecewise((1, value), (0, True)) if is_boolean(value) else value
