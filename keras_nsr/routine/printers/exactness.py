"""Arithmetic on integers and decimals, rewritten so that nothing rounds before the last division.

`debt > 0.43*income` becomes `100*debt > 43*income`, and `0.1*a - 0.1*b` becomes `(a - b)/10`.
"""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from keras_nsr.routine.nodes import (
    RELATIONS,
    Node,
    Type,
    Variable,
    all_of,
    any_of,
    is_constant,
    is_negative,
    is_whole,
    joined,
    kind_of,
    name_of,
    operands_of,
    opposite,
    product,
    type_of,
    variable_of,
    without_minus,
)
from keras_nsr.routine.operations import Kind
from keras_nsr.routine.table import Table

INT64_LIMIT = 2**63
FLOAT64_LIMIT = 2**53  # up to which it holds every whole number
_MIRRORED = {"Gt": "Lt", "Lt": "Gt", "Ge": "Le", "Le": "Ge"}
_BOUNDS = {Type.INDEX: 2**31, Type.INT: INT64_LIMIT, Type.UNSIGNED: 2 * INT64_LIMIT}


def exactly(node: Node) -> Node:
    """The same value. Its sums are in the order in which `Exact` adds them."""
    if not isinstance(node, tuple) or variable_of(node):
        return node
    if node[0] != "If" and (below := denominator(node)) is not None:
        return _scaled(node, 1) if below == 1 else ("Divide", _scaled(node, below), below)
    name, *operands = node
    if name in RELATIONS:
        return _relation(name, *operands)
    if name == "Add":
        return _sum_with_floats(operands)
    if name in ("And", "Or"):
        return (all_of if name == "And" else any_of)(list(map(exactly, operands)))
    if name == "If" and is_whole(node):
        return (name, *map(exactly, operands))
    return (name, *(_beside_floats(exactly(operand)) for operand in operands))


def denominator(node: Node) -> int | None:
    """A number that makes it whole, or `None` if it is no exact fraction."""
    match node:
        case Fraction():
            return node.denominator
        case ("If", _, *parts) | ("Add" | "Mul" | "Mod" | "Min" | "Max" | "Abs", *parts):
            each = [below for part in parts if (below := denominator(part))]
            if len(each) < len(parts):
                return None
            return math.prod(each) if node[0] == "Mul" else math.lcm(*each)
        case ("Divide", above, int() | Fraction() as divisor) if divisor:
            return denominator(("Mul", 1 / Fraction(divisor), above))
        case ("pow", base, int(exponent)) if exponent > 0:
            return (below := denominator(base)) and below**exponent
        case ("LookUp", table, column, *_):
            return _denominators_of(table)[column]
    return 1 if is_whole(node) else None


def division_of(node: Node) -> tuple[Node, Node] | None:
    """The two integers whose quotient it rounds, or whose remainder it is, if it is either."""
    is_a_rounding = kind_of(node) == Kind.ROUNDING
    if not (is_a_rounding or name_of(node) == "Mod") or not is_whole(node) or wraps_an_index(node):
        return None
    match node:
        case ("Mod", above, below) | (_, ("Divide", above, below)):
            factor = math.lcm(denominator(above) or 1, denominator(below) or 1)
            return _scaled(above, factor), _scaled(below, factor)
    (value,) = operands_of(node)
    return numerator(value), denominator(value) or 1


def wraps_an_index(node: Node) -> bool:
    """Whether it is the remainder of a place by a length. Neither is ever negative."""
    match node:
        case ("Mod", ("Add", *terms), Variable(type=Type.INDEX)):
            return any(isinstance(term, Variable) and term.type == Type.INDEX for term in terms)
        case ("Mod", int(place), Variable(type=Type.INDEX)):
            return place >= 0
        case ("Mod", Variable(type=Type.INDEX), length):
            is_a_count = isinstance(length, Variable) and length.type == Type.INDEX
            return is_a_count or (isinstance(length, int) and length > 0)
    return False


def _scaled(node: Node, factor: int) -> Node:
    """`factor * node` in whole numbers. `factor` is a multiple of its denominator."""
    rest = factor // (denominator(node) or 1)
    match node:
        case int() | Fraction():
            return int(node * factor)
        case ("If", condition, *values):
            return ("If", exactly(condition), *(_scaled(value, factor) for value in values))
        case ("Add", *terms):
            in_order = sorted(terms, key=is_constant)
            return ("Add", *_positive_first([_scaled(term, factor) for term in in_order]))
        case ("Mod" | "Min" | "Max" | "Abs" as name, *parts):
            return (name, *(_scaled(part, factor) for part in parts))
        case ("Mul", *parts):
            return _whole_product([rest, *map(numerator, parts)])
        case ("Divide", above, divisor):
            return _scaled(("Mul", 1 / Fraction(divisor), above), factor)
        case ("pow", base, exponent):
            return product([rest, ("pow", numerator(base), exponent)])
        case ("LookUp", table, column, *key):
            return product([rest, ("LookUp", _whole_table(table), column, *map(exactly, key))])
        case (name, _) if division := division_of(node):
            return product([rest, (name, ("Divide", *division))])
    return product([factor, node])


def numerator(node: Node) -> Node:
    """An exact fraction times its `denominator`."""
    return _scaled(node, denominator(node) or 1)


def _whole_product(factors: list[Node]) -> Node:
    """With one constant, which comes first."""
    flat = [x for f in factors for x in (operands_of(f) if name_of(f) == "Mul" else [f])]
    coefficient = math.prod(factor for factor in flat if isinstance(factor, int))
    return product([coefficient, *(factor for factor in flat if not is_constant(factor))])


def _denominators_of(table: Table) -> list[int]:
    columns = zip(*table.entries.values(), strict=True)
    return [math.lcm(*(number.denominator for number in column)) for column in columns]


def _whole_table(table: Table) -> Table:
    """Each column of decimals is multiplied by its denominator."""
    factors = _denominators_of(table)
    if all(type(number) is int for row in table.entries.values() for number in row):
        return table
    entries: dict = {
        key: tuple(int(number * factor) for number, factor in zip(row, factors, strict=True))
        for key, row in table.entries.items()
    }
    notes = [f"Column {i} is multiplied by {f}." for i, f in enumerate(factors) if f > 1]
    return replace(table, entries=entries, legend=" ".join([table.legend, *notes]).strip())


def _positive_first(terms: list[Node]) -> list[Node]:
    first = next((i for i, term in enumerate(terms) if not is_negative(term)), 0)
    return [terms[first], *terms[:first], *terms[first + 1 :]]


def _relation(name: str, left: Node, right: Node) -> Node:
    """A lone decimal can stay, as no integer lies between it and its float."""
    if isinstance(right, Fraction) and _is_float32(left):
        return _with_float32(name, left, right)
    if isinstance(left, Fraction) and _is_float32(right):
        return _with_float32(_MIRRORED.get(name, name), right, left)
    denominators = [denominator(left), denominator(right)]
    if None in denominators:
        return (name, _beside_floats(exactly(left)), _beside_floats(exactly(right)))
    if 1 in denominators and (isinstance(left, Fraction) or isinstance(right, Fraction)):
        return (name, exactly(left), exactly(right))
    factor = math.lcm(*filter(None, denominators))
    return (name, _scaled(left, factor), _scaled(right, factor))


def _is_float32(node: Node) -> bool:
    return (variable := variable_of(node)) is not None and variable.type == Type.FLOAT32


def _with_float32(name: str, column: Node, decimal: Fraction) -> Node:
    """Its 0.1 may arrive as 0.1, or as 0.10000000149. Both must count as equal to the constant."""
    narrow = np.float32(float(decimal))
    if Fraction(str(narrow)) != decimal or float(narrow) == decimal:
        return (name, column, decimal)
    low, high = sorted([float(narrow), float(decimal)])
    if name in ("Eq", "Ne"):
        is_equal = ("And", ("Ge", column, low), ("Le", column, high))
        return is_equal if name == "Eq" else opposite(is_equal)
    return (name, column, high if name in ("Gt", "Le") else low)


def _sum_with_floats(terms: list[Node]) -> Node:
    """The exact terms, the floats, the constants. Only the first two can swap without rounding."""
    constants = [_beside_floats(term) for term in terms if is_constant(term)]
    exact = [term for term in terms if not is_constant(term) and denominator(term)]
    floats = [term for term in terms if not is_constant(term) and not denominator(term)]
    groups = [joined("Add", exact, 0), *floats] if exact else floats
    in_order = [*map(exactly, groups), *constants]
    return ("Add", *_positive_first(in_order[:2]), *in_order[2:])


def _beside_floats(node: Node) -> Node:
    """1e300 is a whole number too, but no integer type holds it."""
    if isinstance(node, int) and INT64_LIMIT <= abs(node) < 2**1023 and float(node) == node:
        return float(node)
    return node


def with_float_casts(node: tuple[Node, ...]) -> Node:
    """For an operation on floats. Two integers in it would otherwise meet as integers."""
    name, *operands = node
    return (name, *(cast("Float", part) if is_whole(part) else part for part in operands))


def cast(kind: str, node: Node) -> Node:
    """A minus stays outside, so that a sum can print it."""
    if is_constant(node):
        return node
    if is_negative(node):
        return ("Mul", -1, (kind, without_minus(node)))
    return (kind, node)


def would_round(side: Node, beside: Node) -> bool:
    """Whether a comparison in floats may be wrong, since this side is a large integer.

    Rounding an integer never takes it past a constant that is not whole.
    """
    is_float = type_of(beside) == Type.FLOAT and not isinstance(beside, Fraction)
    return is_float and is_whole(side) and bound(side) > FLOAT64_LIMIT


def bound(node: Node) -> int:
    """The greatest size of a whole value."""
    if (variable := variable_of(node)) is not None:
        return _BOUNDS[variable.type]
    match node:
        case int():
            return abs(node)
        case ("Add", *terms):
            return sum(map(bound, terms))
        case ("Mul", *factors):
            return math.prod(map(bound, factors))
        case ("pow", base, exponent):
            return bound(base) ** exponent
        case ("If" | "Mod", _, *parts) | ("Min" | "Max" | "Abs" | "Wide", *parts):
            return max(map(bound, parts))
        case ("LookUp", table, column, *_):
            return max(abs(row[column]) for row in table.entries.values())
    match division_of(node):
        case (above, int(below)) if abs(below) > 1:
            return bound(above) // abs(below) + 1
        case (above, _):
            return bound(above)
    return _BOUNDS[Type.INDEX]  # of the cast `Index`


def magnitude(node: Node) -> Node:
    """A float that is at least as large as the value, and as each partial sum or product."""
    operands = operands_of(node)
    match node:
        case int():
            return abs(float(node)) if abs(node) >= INT64_LIMIT else abs(node)
        case float():
            return abs(node)
        case Fraction():
            return abs(node)
        case ("Add", *parts) | ("If", _, *parts) | ("Min" | "Max" | "Abs", *parts):
            constants, others = _sizes(parts)
            total = magnitude(sum(constants))
            return joined("Add", [*others, total] if total else others, 0)
        case ("Mul", *_):
            constants, others = _sizes(operands)
            # A last factor of zero must not hide the size of what came before it.
            if len(others) > 1 and (len(operands) > 2 or not all(map(variable_of, operands))):
                others = [("Add", size, 1) for size in others]
            return product([magnitude(math.prod(constants)), *others])
        case ("pow", base, exponent) if is_whole(node):
            size = magnitude(base)
            return magnitude(size**exponent) if isinstance(size, int) else ("pow", size, exponent)
        case ("Mod", _, divisor):
            return magnitude(divisor)
        case ("LookUp", *_):
            return magnitude(bound(node))
    match division_of(node):
        case (above, int(below)) if abs(below) > 1:
            return magnitude(("Add", ("Mul", 1 / abs(below), above), 1))
        case (above, _):
            return magnitude(above)
    return ("Abs", ("Float", node)) if is_whole(node) else ("Abs", node)


def _sizes(nodes: list[Node]) -> tuple[list[Any], list[Node]]:
    """Their magnitudes: those that are constant, and the others."""
    sizes = list(map(magnitude, nodes))
    return list(filter(is_constant, sizes)), [size for size in sizes if not is_constant(size)]
