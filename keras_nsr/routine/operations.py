"""The operations of a routine. Each has one definition here, and a line in each printer."""

import operator
from collections.abc import Callable
from enum import Enum, auto
from functools import partial, reduce
from typing import Any, NamedTuple

import sympy
from sympy.codegen.cfunctions import isnan

from keras_nsr._core.symbols import Round, built, compared, reciprocal
from keras_nsr.routine import arithmetic
from keras_nsr.routine.values import Value, Verdict

RELATIONS = {"Gt": ">", "Ge": ">=", "Lt": "<", "Le": "<=", "Eq": "==", "Ne": "!="}
ANY = None  # number of operands


class Kind(Enum):
    """What an operation takes and gives."""

    ARITHMETIC = auto()  # a number, which is an integer if all its operands are
    ROUNDING = auto()  # a whole number, which is an integer if its operand is exact
    FUNCTION = auto()  # a float
    TEST = auto()  # a condition on numbers
    LOGIC = auto()  # a condition on conditions


class Operation(NamedTuple):
    """An operation's one definition.

    Attributes:
        kind: What it takes and gives.
        operands: How many.
        compute: On values or verdicts. A rounding takes a divisor too.
        in_sympy: Its class there, if it has one.
        write: Makes its formula from the operands', if that class does not.
    """

    kind: Kind
    operands: int | None
    compute: Callable[..., Any]
    in_sympy: Any = None
    write: Callable[..., sympy.Basic] | None = None

    def takes(self, count: int) -> bool:
        return count > 0 and self.operands in (ANY, count)

    def formula(self, *operands: sympy.Basic) -> sympy.Basic:
        return self.write(*operands) if self.write else built(self.in_sympy, operands)


def _function(name: str) -> Operation:
    """One that sympy, Keras and NumPy name alike."""
    return Operation(Kind.FUNCTION, 1, partial(arithmetic.in_floats, name), getattr(sympy, name))


def _relation(name: str) -> Operation:
    def compute(a: Value, b: Value) -> Verdict:
        return arithmetic.compare(a, b).verdict(name)

    cls = getattr(sympy, name)
    return Operation(Kind.TEST, 2, compute, cls, write=partial(compared, cls))


def _quotient(above: sympy.Expr, below: sympy.Expr) -> sympy.Expr:
    """A decimal divides as a fraction, as no decimal may be its reciprocal."""
    divisors = [sympy.Rational(str(x)) if x.is_Float else x for x in sympy.Mul.make_args(below)]
    factors = [*sympy.Mul.make_args(above), *map(reciprocal, divisors)]
    return built(sympy.Mul, [factor for factor in factors if factor != 1])


# Beside these, a routine has `("If", condition, then, otherwise)`, of which only the branch that is
# taken counts, and `("LookUp", table, column, *key)`.
OPERATIONS = {
    "Add": Operation(Kind.ARITHMETIC, ANY, arithmetic.total, sympy.Add),
    "Mul": Operation(Kind.ARITHMETIC, ANY, arithmetic.product, sympy.Mul),
    "Mod": Operation(Kind.ARITHMETIC, 2, arithmetic.remainder, sympy.Mod),
    "Min": Operation(Kind.ARITHMETIC, ANY, partial(arithmetic.extreme, "Le"), sympy.Min),
    "Max": Operation(Kind.ARITHMETIC, ANY, partial(arithmetic.extreme, "Ge"), sympy.Max),
    "Abs": Operation(Kind.ARITHMETIC, 1, arithmetic.absolute, sympy.Abs),
    "sign": Operation(Kind.ARITHMETIC, 1, arithmetic.sign, sympy.sign),
    "floor": Operation(Kind.ROUNDING, 1, arithmetic.floor, sympy.floor),
    "ceil": Operation(Kind.ROUNDING, 1, arithmetic.ceiling, sympy.ceiling),
    "round": Operation(Kind.ROUNDING, 1, arithmetic.nearest, Round),
    "Divide": Operation(Kind.FUNCTION, 2, arithmetic.divide, write=_quotient),
    "pow": Operation(Kind.FUNCTION, 2, arithmetic.power, sympy.Pow),
    "Float": Operation(Kind.FUNCTION, 1, arithmetic.as_floats, write=lambda x: x),
    **{name: _function(name) for name in ("exp", "log", "cos", "sin", "tanh")},
    **{name: _relation(name) for name in RELATIONS},
    "IsMissing": Operation(Kind.TEST, 1, arithmetic.is_missing, isnan),
    "And": Operation(Kind.LOGIC, ANY, lambda *parts: reduce(operator.and_, parts), sympy.And),
    "Or": Operation(Kind.LOGIC, ANY, lambda *parts: reduce(operator.or_, parts), sympy.Or),
    "Not": Operation(Kind.LOGIC, 1, operator.invert, sympy.Not),
}
