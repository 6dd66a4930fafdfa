"""A derived column as a routine computes it, and as it prints."""

from collections.abc import Sequence
from fractions import Fraction

import sympy

from keras_nsr.routine.formulas import formula_of_node, node_of
from keras_nsr.routine.nodes import Node, Variable, choice
from keras_nsr.routine.table import Table
from keras_nsr.rules.rounding import Written
from keras_nsr.search.derived import CALENDAR, DAY, HOUR, Derived, Division, Lookup, Ranges


def written(column: Derived, inputs: Sequence[Variable], names: Sequence[sympy.Symbol]) -> Written:
    """For a table whose own columns are these `inputs`, which print as `names`."""
    symbols = [sympy.Symbol(variable.name) for variable in inputs]
    operand = node_of(column.operand.formula(symbols), dict(zip(symbols, inputs, strict=True)))
    shown = column.operand.formula(names)
    node = _node(column, operand, str(shown))
    if column.name in (*CALENDAR, "log10", "log2"):
        return Written(node, sympy.Function(column.name)(shown))
    return Written(node, formula_of_node(node, dict(zip(inputs, names, strict=True))))


def _node(column: Derived, x: Node, title: str) -> Node:
    match column:
        case Division("Mod", _, divisor):
            return ("Mod", x, _number(divisor))
        case Division(name, _, divisor):
            return (name, x if divisor == 1 else ("Divide", x, _number(divisor)))
        case Lookup(name, _, keys, numbers):
            entries: dict = {(key,): (_number(n),) for key, n in zip(keys, numbers, strict=True)}
            return ("LookUp", Table(entries, f"Its key is {title!r}.", name), 0, x)
        case Ranges(_, limits, numbers):
            below = [({">": "Le", ">=": "Lt"}[sign], x, _number(at)) for sign, at in limits]
            return choice(list(zip([*below, True], map(_number, numbers), strict=True)))
    return _function(column.name, x)


def _function(name: str, x: Node) -> Node:
    match name:
        case "sqrt" | "cbrt":
            return ("pow", x, Fraction(1, 2 if name == "sqrt" else 3))
        case "log" | "sign":
            return (name, x)
        case "log1p":
            return ("log", ("Add", x, 1))
        case "log10" | "log2":
            return ("Divide", ("log", x), float(sympy.log(int(name[3:]))))
        case "hour":
            return ("Mod", _quotient(x, HOUR), 24)
        case "weekday":
            return ("Mod", ("Add", _quotient(x, DAY), 3), 7)
        case "month":
            return _month(_quotient(x, DAY))
    return x


def _month(days: Node) -> Node:
    """From the days since 1970, in years that begin in March (Neri and Schneider, 2023)."""
    since_year_0 = ("Add", days, 719_468)
    of_century = _quotient(("Mod", _scaled(since_year_0, 4, 3), 146_097), 4)
    of_year = _quotient(("Mod", _scaled(of_century, 4, 3), 1_461), 4)
    since_march = _quotient(_scaled(of_year, 5, 2), 153)
    return ("Add", ("Mod", ("Add", since_march, 2), 12), 1)


def _quotient(x: Node, divisor: int) -> Node:
    return ("floor", ("Divide", x, divisor))


def _scaled(x: Node, factor: int, offset: int) -> Node:
    return ("Add", ("Mul", factor, x), offset)


def _number(number: Fraction) -> int | Fraction:
    return int(number) if number.denominator == 1 else number
