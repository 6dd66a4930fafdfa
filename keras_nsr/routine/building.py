"""Builds sympy formulas without the simplifications that are slow, or wrong, on nested ones."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

import sympy

from keras_nsr._core.symbols import REMEMBERED_FORMULAS, SMALL_FORMULA, piecewise, size

_SMALL_TRANSCENDENTAL = 20  # parts, such as a sigmoid of a short sum


def is_heavy(formula: sympy.Basic) -> bool:
    """Whether sympy may take long to compute with the formula.

    It asks whether an operand is real or finite, and expands each `exp` and `tanh` to find out.
    """
    limit = _SMALL_TRANSCENDENTAL if _is_transcendental(formula) else SMALL_FORMULA
    return isinstance(formula, sympy.Expr) and size(formula) > limit and not formula.is_number


@lru_cache(REMEMBERED_FORMULAS)
def _is_transcendental(formula: sympy.Basic) -> bool:
    is_itself = isinstance(formula, sympy.exp | sympy.log | sympy.tanh)
    return is_itself or any(map(_is_transcendental, formula.args))


def maximum(*values: sympy.Expr | int) -> sympy.Expr:
    return _extreme(sympy.Max, values)


def minimum(*values: sympy.Expr | int) -> sympy.Expr:
    return _extreme(sympy.Min, values)


def clipped(value: sympy.Expr, low: sympy.Expr | int, high: sympy.Expr | int) -> sympy.Expr:
    return minimum(high, maximum(low, value))


def _extreme(cls: type[sympy.Expr], values: Sequence[sympy.Expr | int]) -> sympy.Expr:
    """sympy itself compares every pair, and drops too much beside a constant in a nested `Min`."""
    parts: set[sympy.Expr] = set()
    for value in values:
        parts.update(value.args if isinstance(value, cls) else [sympy.sympify(value, strict=True)])
    constants = {part for part in parts if part.is_number}
    best_constant = cls(*constants)  # an infinity if there is none
    if best_constant == cls.zero:
        return best_constant
    return cls(*(parts - constants) | ({best_constant} - {cls.identity}), evaluate=False)


def absolute(value: sympy.Expr) -> sympy.Expr:
    """sympy takes symbols for complex numbers, and would write `Abs(exp(x))` with `re(x)`."""
    is_plain = size(value) <= SMALL_FORMULA and not value.has(sympy.Function, sympy.Min, sympy.Max)
    return sympy.Abs(value, evaluate=is_plain or value.is_number)


def reciprocal(value: sympy.Expr) -> sympy.Expr:
    return built(sympy.Pow, [value, sympy.S.NegativeOne])


def exp(value: sympy.Expr) -> sympy.Expr:
    return built(sympy.exp, [value])


def tanh(value: sympy.Expr) -> sympy.Expr:
    return built(sympy.tanh, [value])


def built(cls: type[sympy.Basic], operands: Sequence[sympy.Basic]) -> sympy.Basic:
    """`cls(*operands)`, by the functions above, and as it stands if an operand is heavy."""
    if cls in (sympy.Min, sympy.Max):
        return _extreme(cls, operands)
    if cls is sympy.Abs:
        return absolute(*operands)
    if any(map(is_heavy, operands)):
        return cls(*operands, evaluate=False)
    return cls(*operands)


def substituted(
    formula: sympy.Basic, replacements: Mapping[sympy.Basic, sympy.Basic]
) -> sympy.Basic:
    """As `formula.xreplace`, but it works on a repeated part once, and rebuilds with `built`."""

    @cache
    def new(part: sympy.Basic) -> sympy.Basic:
        if part in replacements:
            return replacements[part]
        if isinstance(part, sympy.Piecewise):
            branches = [(new(value), new(condition)) for value, condition in part.args]
            unchanged = branches == [tuple(branch) for branch in part.args]
            return part if unchanged else piecewise(*branches)
        operands = tuple(map(new, part.args))
        return part if operands == part.args else built(part.func, operands)

    return new(formula)
