"""The leading term of a formula in `n`, read off the formula's structure."""

from functools import cmp_to_key
from typing import NamedTuple

import sympy

from keras_nsr.complexity import bounds
from keras_nsr.complexity.parse import N

SHOWN_DIGITS = 4  # of an exponent or a base, as in Karatsuba's n**1.585

_ONE = sympy.S.One
# Terms are compared by their logarithms here, where even n**0.001 has overtaken log(n)**9.
_FAR = {
    sympy.log(sympy.factorial(N)): sympy.Float("1e309"),
    sympy.log(N): sympy.Float(1e9),
    N: sympy.Float(1e300),
}


class _Asymptote(NamedTuple):
    """An expression approaches `coefficient * term` as `n` grows."""

    coefficient: sympy.Expr
    term: sympy.Expr


_CONSTANT = _Asymptote(_ONE, _ONE)


def big_o(expression: sympy.Expr) -> sympy.Expr:
    """The fastest-growing term without its coefficient, and with its exponents shortened."""
    term = _asymptote(expression).term
    term = term.xreplace({x: _shorten(float(x)) for x in term.atoms(sympy.Float)})
    for power in term.atoms(sympy.Pow):
        if power.base.is_Rational and not power.base.is_Integer:  # 1.5**n, and not (3/2)**n
            decimal = sympy.Float(f"{float(power.base):.{SHOWN_DIGITS}g}")
            term = term.xreplace({power.base**N: decimal**N})
    return term


def is_added(term: sympy.Expr) -> bool:
    """Whether it ends up positive as `n` grows."""
    return bool(_asymptote(term).coefficient.is_positive)


def _shorten(value: float) -> sympy.Expr:
    # What matters in a base such as 1.00002 is its distance from 1.
    offset = 1 if 1 < value < 1.1 else 0
    distance = float(f"{value - offset:.{SHOWN_DIGITS}g}")
    short = float(f"{offset + distance:.{bounds.PRINTED_DIGITS}g}")
    is_in_halves = (2 * short).is_integer()
    return sympy.Rational(short) if is_in_halves else sympy.Float(short)


def _compare_growth(a: _Asymptote, b: _Asymptote) -> int:
    """Positive if `a` ends up above `b`, and negative if below."""
    if a.term == b.term:
        return int(sympy.sign(a.coefficient - b.coefficient))
    log_ratio = sympy.expand_log(sympy.log(a.term) - sympy.log(b.term), force=True)
    far_value, _ = log_ratio.xreplace(_FAR).evalf().as_real_imag()
    return 1 if far_value > 0 else -1


_BY_GROWTH = cmp_to_key(_compare_growth)


def _asymptote(x: sympy.Expr) -> _Asymptote:
    if not x.has(N):
        return _Asymptote(x.evalf(), _ONE)
    if x in (N, sympy.log(N), sympy.factorial(N)):
        return _Asymptote(_ONE, x)
    if isinstance(x, sympy.Pow | sympy.exp):
        return _of_power(x.base, x.exp)

    parts = [_asymptote(part) for part in x.args]
    if x.is_Add:
        return _of_sum(x, parts)
    if x.is_Mul:
        coefficients, terms = zip(*parts, strict=True)
        return _Asymptote(sympy.Mul(*coefficients), sympy.Mul(*terms))
    if isinstance(x, sympy.Max):
        positive = [part for part in parts if part.coefficient > 0]
        return max(positive or parts, key=_BY_GROWTH)
    if isinstance(x, sympy.Min):
        return min(parts, key=_BY_GROWTH)

    argument = parts[0]
    if isinstance(x, sympy.log):
        return _of_logarithm(argument)
    if isinstance(x, sympy.Abs):
        return _Asymptote(abs(argument.coefficient), argument.term)
    # What is left is `floor` or `ceiling`, which matters only if its argument does not grow.
    return argument if _compare_growth(argument, _CONSTANT) > 0 else _CONSTANT


def _of_sum(x: sympy.Expr, parts: list[_Asymptote]) -> _Asymptote:
    term = max(parts, key=_BY_GROWTH).term
    coefficient = sympy.Add(*(part.coefficient for part in parts if part.term == term))
    # The leading terms cancel, as in (n + 1)**2 - n**2.
    if coefficient.is_zero and bounds.expanded_terms(x) <= bounds.MAX_TERMS:
        expanded = x.expand()
        if expanded != x:
            return _asymptote(expanded)
    return _Asymptote(coefficient, term)


def _of_logarithm(argument: _Asymptote) -> _Asymptote:
    if argument.term == 1:
        return _Asymptote(sympy.log(abs(argument.coefficient)), _ONE)
    logarithm = sympy.expand_log(sympy.log(argument.term), force=True)
    if isinstance(logarithm, sympy.log):  # such as log(log(n)), which has no simpler form
        return _Asymptote(_ONE, logarithm)
    return _asymptote(logarithm)


def _of_power(base: sympy.Expr, exponent: sympy.Expr) -> _Asymptote:
    coefficient, term = _asymptote(base)
    if not exponent.has(N):
        if not exponent.is_Integer:
            coefficient = abs(coefficient)
        # Factor by factor, since sympy does not know that (n**2)**0.5 is n.
        factors = [factor.as_base_exp() for factor in sympy.Mul.make_args(term)]
        raised = [inner ** (power * exponent) for inner, power in factors]
        return _Asymptote(coefficient**exponent, sympy.Mul(*raised))
    if base.is_zero:
        return _Asymptote(sympy.S.Zero, _ONE)
    if base.has(N):
        return _Asymptote(_ONE, base**exponent)

    # The exponent is `offset + rate * growing`.
    offset, rest = exponent.as_independent(N, as_Add=True)
    rate, growing = rest.as_independent(N, as_Add=False)
    coefficient = abs(coefficient) ** offset
    if growing == sympy.log(N):  # b**log(n) is n**log(b)
        return _Asymptote(coefficient, N ** (rate * sympy.log(abs(base))).evalf())
    new_base = abs(base) ** rate
    if not new_base.is_Rational:
        new_base = new_base.evalf()
    return _Asymptote(coefficient, new_base**growing)
