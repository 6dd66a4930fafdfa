"""Arithmetic on integers and decimals, rewritten so that nothing rounds before the last division.

`debt > 0.43*income` becomes `100*debt > 43*income`, and `0.1*a - 0.1*b` becomes `(a - b)/10`.
"""

import math
from fractions import Fraction

import numpy as np

from keras_nsr.routine.nodes import (
    RELATIONS,
    Node,
    Type,
    all_of,
    any_of,
    is_constant,
    is_negative,
    is_whole,
    joined,
    operands_of,
    opposite,
    product,
    variable_of,
)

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
        case ("If", _, *parts) | ("Add" | "Mul" | "Min" | "Max" | "Abs", *parts):
            each = [below for part in parts if (below := denominator(part))]
            if len(each) < len(parts):
                return None
            return math.prod(each) if node[0] == "Mul" else math.lcm(*each)
    return 1 if is_whole(node) else None


def _scaled(node: Node, factor: int) -> Node:
    """`factor * node` in whole numbers. `factor` is a multiple of its denominator."""
    match node:
        case int() | Fraction():
            return int(node * factor)
        case ("If", condition, *values):
            return ("If", exactly(condition), *(_scaled(value, factor) for value in values))
        case ("Add", *terms):
            in_order = sorted(terms, key=is_constant)
            return ("Add", *_positive_first([_scaled(term, factor) for term in in_order]))
        case ("Min" | "Max" | "Abs" as name, *parts):
            return (name, *(_scaled(part, factor) for part in parts))
        case ("Mul", *parts):
            wholes = [_scaled(part, denominator(part) or 1) for part in parts]
            constants = [part for part in wholes if isinstance(part, int)]
            coefficient = factor // (denominator(node) or 1) * math.prod(constants)
            return product([coefficient, *(part for part in wholes if not is_constant(part))])
    return product([factor, node])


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
        case ("If" | "Mod", _, *parts) | ("Min" | "Max" | "Abs", *parts):
            return max(map(bound, parts))
    return _BOUNDS[Type.INDEX]  # only lengths are rounded up or down


def magnitude(node: Node) -> Node:
    """A float that is at least as large as the value, and as each partial result."""
    operands = operands_of(node)
    match node:
        case int():
            return abs(float(node)) if abs(node) >= INT64_LIMIT else abs(node)
        case Fraction():
            return abs(node)
        case ("Add", *_):
            return ("Add", *map(magnitude, operands))
        case ("Mul", *_):
            factors = [size for size in map(magnitude, operands) if size != 1]
            # A last factor of zero must not hide the size of the others.
            if len(factors) > 2:
                factors = [size if is_constant(size) else ("Add", size, 1) for size in factors]
            return product(factors)
        case ("If", _, *parts) | ("Min" | "Max" | "Abs", *parts):
            return joined("Add", [size for size in map(magnitude, parts) if size != 0], 0)
    return ("Abs", ("Float", node)) if is_whole(node) else ("Abs", node)
