"""Bounds on what a formula asks of sympy, which evaluates eagerly and without limit.

Without them a short text such as `9**9**9`, in a saved model, would hang the process that loads it.
"""

import math
import sys

import sympy

# Far beyond any law of complexity, and small enough for sympy to answer at once.
MAX_EXPONENT = 100
MAX_TERMS = 300
MAX_NUMBER = 10**300  # a round number below float64's 1.8e308
PRINTED_DIGITS = 15  # what sympy prints of a float

_MAX_EXACT_RADICAND = 10**9  # sympy factorises a number to take its root

_FUNCTIONS = (sympy.log, sympy.exp, sympy.ceiling, sympy.floor, sympy.Min, sympy.Max, sympy.Abs)
_NODES = (sympy.Symbol, sympy.Rational, sympy.Float, sympy.Add, sympy.Mul, sympy.Pow, *_FUNCTIONS)
_TOO_LARGE = "it holds a number too large to compute with, beyond 1e300"


class Refused(Exception):
    """The reason why a formula cannot be used."""


def power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    """`base**exponent`, or `Refused` if that would be too much work."""
    _check_exponent(exponent)
    if exponent.is_Integer:
        return base**exponent
    return _root(operand(base), operand(exponent))


def _root(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    """In floats where an exact root would take factorising, or numbers of many digits."""
    has_number = any(factor.is_number for factor in sympy.Mul.make_args(base))
    if has_number and (exponent.is_Rational or exponent.has(sympy.log)):
        beyond_square_roots = [x for x in exponent.atoms(sympy.Rational) if x.q > 2]
        exponent = _with_floats(exponent, beyond_square_roots)
    large = [x for x in base.atoms(sympy.Rational) if _height(x) > _MAX_EXACT_RADICAND]
    return _with_floats(base, large) ** exponent


def _with_floats(expression: sympy.Expr, fractions: list[sympy.Rational]) -> sympy.Expr:
    return expression.xreplace({x: sympy.Float(x) for x in fractions})


def _height(fraction: sympy.Rational) -> int:
    """The larger of the numerator and the denominator."""
    return max(abs(fraction.p), fraction.q)


def absolute(x: sympy.Expr) -> sympy.Expr:
    """`abs` for real symbols; sympy would write `abs(2**n)` as `2**re(n)`."""
    without_real_parts = sympy.Abs(x).replace(sympy.re, lambda argument: argument)
    return without_real_parts.replace(sympy.im, lambda argument: sympy.S.Zero)


def operand(x: sympy.Expr) -> sympy.Expr:
    """An argument of a function, which sympy may multiply out to learn its sign."""
    if expanded_terms(x) > MAX_TERMS:
        raise Refused("the argument of a function or a root is too large when multiplied out")
    # sympy would chase every digit of a large irrational number to round it.
    irrational = [part for part in sympy.Add.make_args(x) if part.is_number and not part.is_Number]
    large = [part for part in irrational if abs(part.evalf()) > 10**PRINTED_DIGITS]
    return x.xreplace({part: part.evalf() for part in large})


def checked(expression: sympy.Expr) -> sympy.Expr:
    """Refuses an intermediate result before the next step can make it larger."""
    for node in sympy.postorder_traversal(expression):
        if node in (sympy.oo, -sympy.oo):
            raise Refused(_TOO_LARGE)
        if not isinstance(node, _NODES) and node is not sympy.E:
            raise Refused("it divides by zero, or a part of it is not a real number")
        if isinstance(node, sympy.Pow | sympy.exp):
            _check_exponent(node.exp)
        if node.is_number:
            _check_number(node)
    return expression


def _check_number(number: sympy.Expr) -> None:
    if number.is_Rational:
        if _height(number) > MAX_NUMBER:
            raise Refused(_TOO_LARGE)
        return
    value = number.evalf()
    if not value.is_real:
        raise Refused("a part of it is not a real number")
    if abs(value) > MAX_NUMBER:
        raise Refused(_TOO_LARGE)
    if 0 < abs(value) < sys.float_info.min:
        raise Refused("it holds a number too small to compute with")


def printable(expression: sympy.Expr) -> sympy.Expr:
    """Keeps the 15 digits that sympy prints, so that its text gives the same expression back."""
    roots = [x for x in expression.atoms(sympy.Pow) if x.exp.is_Rational and x.exp.q > 1]
    expression = expression.xreplace({x: _root(x.base, x.exp) for x in roots})
    for _ in range(3):  # a replaced number may merge with its neighbours into a longer one
        numbers = expression.atoms(sympy.Float, sympy.NumberSymbol)
        shorter = {x: sympy.Float(float(f"{float(x):.{PRINTED_DIGITS}g}")) for x in numbers}
        expression = expression.xreplace(shorter)
    return expression


def _check_exponent(exponent: sympy.Expr) -> None:
    if any(not inner.exp.is_number for inner in exponent.atoms(sympy.Pow, sympy.exp)):
        raise Refused("it holds a tower of powers")
    numbers = list(exponent.atoms(sympy.Number))
    if exponent.is_number:
        numbers.append(exponent)
    if any(abs(x.evalf()) > MAX_EXPONENT for x in numbers):
        raise Refused(f"it holds a tower of powers, or an exponent too large: above {MAX_EXPONENT}")


def expanded_terms(x: sympy.Expr) -> int:
    """A bound on the number of terms in `x` multiplied out, with each symbol complex."""
    if x.is_Atom:
        return 2 if x.is_Symbol else 1  # a real and an imaginary part
    parts = [expanded_terms(part) for part in x.args]
    if x.is_Mul:
        count = math.prod(parts)
    elif x.is_Pow and x.exp.is_Rational:
        degree = math.ceil(abs(x.exp))
        count = math.comb(parts[0] + degree - 1, degree)  # by the multinomial theorem
    else:
        count = sum(parts)
    return min(count, MAX_TERMS + 1)
