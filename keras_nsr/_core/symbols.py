"""Builds sympy formulas, without the simplifications that are slow, or wrong, on nested ones."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

import numpy as np
import sympy
from sympy.core.relational import Relational
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.logic.boolalg import Boolean

_SMALL_TRANSCENDENTAL = 20  # parts, such as a sigmoid of a short sum
_MAX_CASES = 4  # conditions over which a relation is expanded, as each doubles its length
_DEFAULT_DIGITS = 15  # that sympy keeps and prints
REMEMBERED_FORMULAS = 2**15  # a formula repeats its parts, so each is worked on once
SMALL_FORMULA = 300  # parts. sympy's own tidying takes milliseconds up to here


def columns(count: int) -> list[sympy.Symbol]:
    """`x0`, `x1`, ..."""
    return [sympy.Symbol(f"x{i}") for i in range(count)]


def numbered(name: str, count: int) -> list[str]:
    """`a` alone, or `a1` and `a2`."""
    return [name] if count == 1 else [f"{name}{i + 1}" for i in range(count)]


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


class Round(sympy.Function):
    """The nearest whole number, and of two the even one. A second argument keeps some decimals."""

    _imp_ = staticmethod(np.round)  # for `lambdify`

    @classmethod
    def eval(cls, value: sympy.Expr, decimals: int | None = None) -> sympy.Expr | None:
        return value.round(decimals) if value.is_Number else None

    def _sympystr(self, printer: Any) -> str:
        return f"round({', '.join(map(printer.doprint, self.args))})"


class IsClass(sympy.Function):
    """`IsClass(c, k)` is the entry `k` of the one-hot row for the class `c`."""

    @classmethod
    def eval(cls, value: sympy.Expr, place: sympy.Expr) -> sympy.Expr | None:
        return sympy.Integer(int((value - place).is_zero)) if value.is_Number else None


def first_extreme(relation: type, extreme: Any, values: Sequence[sympy.Expr]) -> sympy.Expr:
    """The index of the first value that no later one beats."""
    branches = []
    for index, value in enumerate(values[:-1]):
        wins = by_cases(relation(value, extreme(*values[index + 1 :])))
        branches.append((sympy.Integer(index), wins))
    return piecewise(*branches, (sympy.Integer(len(values) - 1), True))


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
    if any(map(is_heavy, operands)) or (cls is sympy.Mod and operands[0].free_symbols):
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


def compared(relation: type[sympy.Basic], left: sympy.Expr, right: sympy.Expr) -> sympy.Basic:
    return by_cases(built(relation, [left, right]))


def as_condition(probability: sympy.Basic) -> sympy.Basic:
    """Whether the probability is above a half."""
    if is_boolean(probability):
        return probability
    return by_cases(sympy.Gt(probability, sympy.S.Half))


def as_truth(value: sympy.Basic) -> sympy.Basic:
    """Whether the value is not zero, which is how Keras reads a number as a bool."""
    return value if is_boolean(value) else by_cases(sympy.Ne(value, 0))


def if_else(condition: sympy.Basic, if_true: sympy.Expr, if_false: sympy.Expr) -> sympy.Expr:
    """Ordered so that the condition reads `a > b` or `a == b` rather than their negations."""
    if isinstance(condition, sympy.Ne | sympy.Ge | sympy.Le):
        return piecewise((if_false, condition.negated), (if_true, True))
    return piecewise((if_true, condition), (if_false, True))


def by_cases(relation: sympy.Basic) -> sympy.Basic:
    """Turns a comparison of a few earlier comparisons' results into and, or and not."""
    steps = sorted(filter(_is_step_function, choices_in(relation)), key=sympy.default_sort_key)
    conditions = sum(len(step.args) - 1 for step in steps)
    if not 0 < conditions <= _MAX_CASES:
        return relation
    try:
        return sympy.simplify_logic(_expanded(relation, steps), deep=False)
    except (TypeError, ValueError):  # a case divides by zero, and sympy cannot compare the result
        return relation


def _expanded(relation: sympy.Basic, steps: list[sympy.Piecewise]) -> sympy.Basic:
    if not steps:
        return relation
    step, *others = steps
    formula = sympy.false
    for value, condition in reversed(step.args):
        case = _expanded(substituted(relation, {step: value}), others)
        formula = (condition & case) | (~condition & formula)
    return formula


def _is_step_function(choice: sympy.Piecewise) -> bool:
    return all(value.is_number for value, _ in choice.args)
