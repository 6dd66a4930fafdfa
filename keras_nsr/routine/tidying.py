"""Shorter ways to write a formula, each of which is the same function of real numbers."""

from collections import defaultdict
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

import sympy
from sympy.logic.boolalg import Boolean

from keras_nsr._core.symbols import (
    REMEMBERED_FORMULAS,
    SMALL_FORMULA,
    IsClass,
    absolute,
    built,
    choices_in,
    clipped,
    maximum,
    minimum,
    piecewise,
    size,
    substituted,
)

Terms: TypeAlias = dict[sympy.Expr, Fraction]  # a sum: each term's coefficient, the constant at 1

_MAX_CONDITIONS = 3  # that are tried around one operation, as the tries multiply


@lru_cache(REMEMBERED_FORMULAS)
def tidy(formula: sympy.Basic) -> sympy.Basic:
    """The formula, with `Min`, `Max`, `Abs` or one `Piecewise` wherever that is shorter.

    Args:
        formula: A number or a condition, over symbols that stand for real numbers.

    Returns:
        A formula with the same value everywhere, ties included.

    Examples:
        >>> import sympy
        >>> a, b = sympy.symbols("a b")
        >>> tidy(sympy.Piecewise((a - b, a > b), (b - a, True)))
        Abs(a - b)
        >>> tidy(3 * sympy.Piecewise((1, a > b), (0, True)) - 1)
        Piecewise((2, a > b), (-1, True))
    """
    if isinstance(formula, sympy.Piecewise):
        return _tidy_branches(formula)
    operands = tuple(map(tidy, formula.args))
    if isinstance(formula, IsClass):  # a row of these must stay one
        return IsClass(*operands, evaluate=False)
    if operands != formula.args:
        formula = built(formula.func, operands)
    if isinstance(formula, sympy.Min | sympy.Max):
        formula = _tidy_extreme(formula)
    if isinstance(formula, sympy.Expr) and not isinstance(formula, sympy.Piecewise):
        return _with_the_choice_outside(formula)
    return formula


def _tidy_branches(formula: sympy.Piecewise) -> sympy.Expr:
    *branches, (result, last_condition) = formula.args
    if last_condition != sympy.true or not isinstance(result, sympy.Expr):
        return formula
    result = tidy(result)
    for value, condition in reversed(branches):
        result = _choice(tidy(condition), tidy(value), result)
    return result


def _choice(condition: Boolean, if_true: sympy.Expr, if_false: sympy.Expr) -> sympy.Expr:
    """The shortest form of an if/else whose parts are tidy."""
    if if_true == if_false:
        return if_true
    if condition.is_Relational and max(size(if_true), size(if_false)) <= SMALL_FORMULA:
        closed_form = _without_condition(condition, if_true, if_false)
        if closed_form is not None:
            return _tidy_extreme(closed_form)
    if isinstance(if_false, sympy.Piecewise):
        return piecewise((if_true, condition), *if_false.args)
    return piecewise((if_true, condition), (if_false, True))


def _without_condition(relation: Boolean, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr | None:
    """`a if relation else b`, if that can be proved to be always the larger or the smaller."""
    gap = _difference(relation.lhs, relation.rhs)
    opposite = _difference(relation.rhs, relation.lhs)
    if isinstance(relation, sympy.Eq | sympy.Ne):
        if _at_least(a, b, gap) and _at_least(b, a, opposite):
            return b if isinstance(relation, sympy.Eq) else a  # they agree where the sides do
        return None
    holds, fails = (gap, opposite) if isinstance(relation, sympy.Gt | sympy.Ge) else (opposite, gap)
    if _at_least(a, b, holds) and _at_least(b, a, fails):
        return maximum(a, b)
    if _at_least(b, a, holds) and _at_least(a, b, fails):
        return minimum(a, b)
    return None


def _at_least(a: sympy.Expr, b: sympy.Expr, known: Terms) -> bool:
    """Whether `a >= b` follows from `known >= 0`."""
    if _follows(_difference(a, b), known):
        return True
    if isinstance(b, sympy.Max):
        return all(_at_least(a, part, known) for part in b.args)
    if isinstance(a, sympy.Min):
        return all(_at_least(part, b, known) for part in a.args)
    if isinstance(a, sympy.Max) and any(_at_least(part, b, known) for part in a.args):
        return True
    return isinstance(b, sympy.Min) and any(_at_least(a, part, known) for part in b.args)


def _follows(claim: Terms, known: Terms) -> bool:
    """Whether `claim` is a multiple of `known` plus a constant, and neither is negative."""
    variables = (claim.keys() | known.keys()) - {sympy.S.One}
    if not variables & claim.keys():
        return claim.get(sympy.S.One, 0) >= 0
    if not variables <= claim.keys() & known.keys():
        return False
    factor, *other_factors = {claim[term] / known[term] for term in variables}
    constant = claim.get(sympy.S.One, 0) - factor * known.get(sympy.S.One, 0)
    return not other_factors and factor > 0 and constant >= 0


def _difference(a: sympy.Expr, b: sympy.Expr) -> Terms:
    """`a - b` without rounding. A decimal counts as it prints."""
    terms: Terms = defaultdict(Fraction)
    for sign, side in ((1, a), (-1, b)):
        for part in sympy.Add.make_args(side):
            coefficient, term = part.as_coeff_Mul()
            if not coefficient.is_finite:
                coefficient, term = sympy.S.One, part
            text = repr(float(coefficient)) if coefficient.is_Float else str(coefficient)
            terms[term] += sign * Fraction(text)
    return {term: coefficient for term, coefficient in terms.items() if coefficient}


def _tidy_extreme(formula: sympy.Expr) -> sympy.Expr:
    """`Max(a, -a)` is `Abs(a)`, and a value between two constants reads `Min(5, Max(-3, x))`."""
    if not isinstance(formula, sympy.Min | sympy.Max) or len(formula.args) != 2:
        return formula
    a, b = sorted(formula.args, key=lambda part: not part.is_number)
    if not _difference(a, -b):
        magnitude = absolute(b if a.could_extract_minus_sign() else a)
        return magnitude if isinstance(formula, sympy.Max) else -magnitude
    if isinstance(formula, sympy.Max) and a.is_number and isinstance(b, sympy.Min):
        high, *values = sorted(b.args, key=lambda part: not part.is_number)
        if high.is_number and a <= high:
            return clipped(minimum(*values), a, high)
    return formula


def _with_the_choice_outside(formula: sympy.Expr) -> sympy.Expr:
    """Arithmetic on choices as a choice between results, if that is shorter."""
    conditions = {branch.cond for choice in choices_in(formula) for branch in choice.args[:-1]}
    if len(conditions) > _MAX_CONDITIONS:
        return formula
    shortest = formula
    for condition in sorted(conditions, key=sympy.default_sort_key):
        cases = [_in_case(formula, condition, holds) for holds in (True, False)]
        if None not in cases:
            shortest = min(shortest, _choice(condition, *cases), key=size)
    return shortest


def _in_case(formula: sympy.Expr, condition: Boolean, holds: bool) -> sympy.Expr | None:
    """The formula once `condition` is settled. `None` if it is long, or has no real value there."""
    if size(formula) > SMALL_FORMULA + 2 * size(condition):
        return None
    verdict = sympy.true if holds else sympy.false
    try:
        case = substituted(formula, {condition: verdict, ~condition: ~verdict})
    except (TypeError, ValueError):  # sympy refuses to compare such a value
        return None
    if case.has(sympy.nan, sympy.zoo, sympy.I):
        return None
    return tidy(case)
