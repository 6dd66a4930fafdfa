"""Bounds on what a formula asks of sympy, which evaluates eagerly and without limit."""

import math
import sys

import sympy

MAX_EXPONENT = 100
MAX_NUMBER = 10**300
MAX_TERMS = 300

_FUNCTIONS = (sympy.log, sympy.exp, sympy.ceiling, sympy.floor, sympy.Min, sympy.Max, sympy.Abs)
_NODES = (sympy.Symbol, sympy.Rational, sympy.Float, sympy.Add, sympy.Mul, sympy.Pow, *_FUNCTIONS)
_TOO_LARGE = "it holds a number too large to compute with, beyond 1e300"


class Refused(Exception):
    """The reason why a formula cannot be used."""


def power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    _check_exponent(exponent)
    if exponent.is_Integer:
        return base**exponent
    return _root(operand(base), operand(exponent))


def _root(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    """In floats where an exact root would take factorising, or numbers of many digits."""
    if any(factor.is_number for factor in sympy.Mul.make_args(base)):
        steep = {x for x in exponent.atoms(sympy.Rational) if x.q > 2}
        if exponent.is_Rational or exponent.has(sympy.log):
            exponent = exponent.xreplace({x: sympy.Float(x) for x in steep})
    large = {x for x in base.atoms(sympy.Rational) if max(abs(x.p), x.q) > 10**9}
    return base.xreplace({x: sympy.Float(x) for x in large}) ** exponent


def absolute(x: sympy.Expr) -> sympy.Expr:
    """`abs` for real symbols; sympy would write `abs(2**n)` as `2**re(n)`."""
    return sympy.Abs(x).replace(sympy.re, lambda x: x).replace(sympy.im, lambda x: sympy.S.Zero)


def operand(x: sympy.Expr) -> sympy.Expr:
    """An argument of a function, which sympy may multiply out to learn its sign."""
    if terms(x) > MAX_TERMS:
        raise Refused("the argument of a function or a root is too large when multiplied out")
    # sympy would chase every digit of a large irrational number to round it.
    irrational = [part for part in sympy.Add.make_args(x) if part.is_number and not part.is_Number]
    return x.xreplace({part: part.evalf() for part in irrational if abs(part.evalf()) > 1e15})


def checked(expression: sympy.Expr) -> sympy.Expr:
    """Refuses an intermediate result before the next step can make it larger."""
    for node in sympy.postorder_traversal(expression):
        if node in (sympy.oo, -sympy.oo):
            raise Refused(_TOO_LARGE)
        if not isinstance(node, _NODES) and node is not sympy.E:
            raise Refused("it divides by zero, or a part of it is not a real number")
        if isinstance(node, sympy.Pow | sympy.exp):
            _check_exponent(node.exp)
        if node.is_Rational:
            if max(abs(node.p), node.q) > MAX_NUMBER:
                raise Refused(_TOO_LARGE)
        elif node.is_number:
            value = node.evalf()
            if not value.is_real:
                raise Refused("a part of it is not a real number")
            if abs(value) > MAX_NUMBER:
                raise Refused(_TOO_LARGE)
            if 0 < abs(value) < sys.float_info.min:
                raise Refused("it holds a number too small to compute with")
    return expression


def printable(expression: sympy.Expr) -> sympy.Expr:
    """Keeps the 15 digits that sympy prints, so that its text gives the same expression back."""
    roots = [x for x in expression.atoms(sympy.Pow) if x.exp.is_Rational and x.exp.q > 1]
    expression = expression.xreplace({x: _root(x.base, x.exp) for x in roots})
    for _ in range(3):  # a replaced number may merge with its neighbours into a longer one
        numbers = expression.atoms(sympy.Float, sympy.NumberSymbol)
        shorter = {x: sympy.Float(float(f"{float(x):.15g}")) for x in numbers}
        expression = expression.xreplace(shorter)
    return expression


def _check_exponent(exponent: sympy.Expr) -> None:
    if any(not inner.exp.is_number for inner in exponent.atoms(sympy.Pow, sympy.exp)):
        raise Refused("it holds a tower of powers")
    numbers = [exponent] if exponent.is_number else []
    if any(abs(x.evalf()) > MAX_EXPONENT for x in [*numbers, *exponent.atoms(sympy.Number)]):
        raise Refused(f"it holds a tower of powers, or an exponent too large: above {MAX_EXPONENT}")


def terms(x: sympy.Expr) -> int:
    """A bound on the number of terms in `x` multiplied out, with each symbol complex."""
    if x.is_Atom:
        return 2 if x.is_Symbol else 1
    parts = [terms(part) for part in x.args]
    if x.is_Mul:
        count = math.prod(parts)
    elif x.is_Pow and x.exp.is_Rational:
        degree = math.ceil(abs(x.exp))
        count = math.comb(parts[0] + degree - 1, degree)
    else:
        count = sum(parts)
    return min(count, MAX_TERMS + 1)
