"""The leading term of a formula in `n`."""

from functools import cmp_to_key

import sympy

from keras_nsr.complexity.formula import bounds
from keras_nsr.complexity.formula.parse import N

_ONE = sympy.S.One
# Terms are compared by their logarithms here, where even n**0.001 has overtaken log(n)**9.
_FAR = {sympy.log(N): sympy.Float(1e9), N: sympy.Float(1e300)}


def big_o(expression: sympy.Expr) -> sympy.Expr:
    """The fastest-growing term without its coefficient, and with its exponents shortened."""
    term = _leading(expression)[1]
    term = term.xreplace({x: _short(float(x)) for x in term.atoms(sympy.Float)})
    bases = {p.base for p in term.atoms(sympy.Pow) if p.base.is_Rational and p.base.q > 1}
    return term.xreplace({base**N: sympy.Float(f"{float(base):.4g}") ** N for base in bases})


def _short(value: float) -> sympy.Expr:
    # What matters in a base such as 1.00002 is its distance from 1.
    offset = 1 if 1 < value < 1.1 else 0
    short = float(f"{offset + float(f'{value - offset:.4g}'):.15g}")
    return sympy.Rational(short) if (2 * short).is_integer() else sympy.Float(short)


def _faster(a: tuple[float, sympy.Expr], b: tuple[float, sympy.Expr]) -> int:
    if a[1] == b[1]:
        return int(sympy.sign(a[0] - b[0]))
    ratio = sympy.expand_log(sympy.log(a[1]) - sympy.log(b[1]), force=True)
    return 1 if ratio.xreplace(_FAR).evalf().as_real_imag()[0] > 0 else -1


def _leading(x: sympy.Expr) -> tuple[sympy.Expr, sympy.Expr]:
    """A coefficient and a term whose product approaches `x`."""
    if not x.has(N):
        return x.evalf(), _ONE
    if x == N or x == sympy.log(N):
        return _ONE, x
    if isinstance(x, sympy.Pow | sympy.exp):
        return _leading_power(x.base, x.exp)
    parts = [_leading(part) for part in x.args]
    if x.is_Add:
        return _leading_sum(x, parts)
    if x.is_Mul:
        return sympy.Mul(*(c for c, _ in parts)), sympy.Mul(*(term for _, term in parts))
    if isinstance(x, sympy.Max | sympy.Min):
        kept = [part for part in parts if part[0] > 0] if isinstance(x, sympy.Max) else parts
        return (max if isinstance(x, sympy.Max) else min)(kept or parts, key=cmp_to_key(_faster))
    coefficient, term = parts[0]
    if isinstance(x, sympy.log):
        log = sympy.expand_log(sympy.log(term), force=True)
        if term == 1:
            return sympy.log(abs(coefficient)), _ONE
        return (_ONE, log) if isinstance(log, sympy.log) else _leading(log)
    if isinstance(x, sympy.Abs):
        return abs(coefficient), term
    return parts[0] if _faster(parts[0], (_ONE, _ONE)) > 0 else (_ONE, _ONE)  # floor or ceiling


def _leading_sum(
    x: sympy.Expr, parts: list[tuple[sympy.Expr, sympy.Expr]]
) -> tuple[sympy.Expr, sympy.Expr]:
    term = max(parts, key=cmp_to_key(_faster))[1]
    total = sympy.Add(*(c for c, other in parts if other == term))
    if total.is_zero and bounds.terms(x) <= bounds.MAX_TERMS and (expanded := x.expand()) != x:
        return _leading(expanded)
    return total, term


def _leading_power(base: sympy.Expr, exponent: sympy.Expr) -> tuple[sympy.Expr, sympy.Expr]:
    coefficient, term = _leading(base)
    if not exponent.has(N):
        powers = (factor.as_base_exp() for factor in sympy.Mul.make_args(term))
        coefficient = coefficient if exponent.is_Integer else abs(coefficient)
        return coefficient**exponent, sympy.Mul(*(b ** (e * exponent) for b, e in powers))
    if base.is_zero:
        return sympy.S.Zero, _ONE
    offset, varying = exponent.as_independent(N, as_Add=True)
    if base.has(N):
        return _ONE, base**exponent
    rate, rest = varying.as_independent(N, as_Add=False)
    if rest == sympy.log(N):
        return abs(coefficient) ** offset, N ** (rate * sympy.log(abs(base))).evalf()
    growth = abs(base) ** rate
    return abs(coefficient) ** offset, (growth if growth.is_Rational else growth.evalf()) ** rest
