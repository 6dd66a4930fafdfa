"""Columns, numbers and conditions as sympy objects."""

from decimal import Decimal
from functools import lru_cache

import numpy as np
import sympy
from sympy.core.relational import Relational
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.logic.boolalg import Boolean

_DEFAULT_DIGITS = 15  # that sympy keeps and prints
REMEMBERED_FORMULAS = 2**15  # a formula repeats its parts, so each is worked on once
SMALL_FORMULA = 300  # parts. sympy's own tidying takes milliseconds up to here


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
    return piecewise((sympy.S.One, value), (sympy.S.Zero, True)) if is_boolean(value) else value


def piecewise(*branches: tuple[sympy.Expr, Boolean | bool]) -> sympy.Expr:
    """`sympy.Piecewise`, but a condition that is long or holds a `Piecewise` stays as it is.

    sympy would split such a condition into cases, whose number doubles with each inner one.
    """
    pairs = []
    for value, condition in branches:
        if condition != sympy.false:
            pairs.append(sympy.Tuple.__new__(ExprCondPair, value, condition))
        if condition == sympy.true:
            break
    if all(_is_safe_to_simplify(pair.cond) for pair in pairs):
        return sympy.Piecewise(*pairs)
    return sympy.Basic.__new__(sympy.Piecewise, *pairs)


def _is_safe_to_simplify(condition: Boolean) -> bool:
    """sympy turns some relations round for ever, such as `0.1*a + 0.8*b >= -0.4*a - 0.9*b`."""
    if size(condition) > SMALL_FORMULA or choices_in(condition):
        return False
    turned = [relation.canonical for relation in condition.atoms(Relational)]
    return all(relation.canonical == relation for relation in turned)


@lru_cache(REMEMBERED_FORMULAS)
def size(formula: sympy.Basic) -> int:
    """The number of symbols, numbers and operations in the formula as it prints."""
    return 1 + sum(map(size, formula.args))


@lru_cache(REMEMBERED_FORMULAS)
def choices_in(formula: sympy.Basic) -> frozenset[sympy.Piecewise]:
    """Each `Piecewise` in the formula that is in no other one."""
    if isinstance(formula, sympy.Piecewise):
        return frozenset([formula])
    return frozenset().union(*map(choices_in, formula.args))
