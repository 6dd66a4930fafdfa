"""The expressions of a routine: constants, variables, and tuples such as `("Gt", age, 65)`.

Unlike sympy's, their operands keep an order. It decides how floats round, and what is tested first.

| Kind | Operations |
|---|---|
| Numbers | `Add`, `Mul`, `Divide`, `Mod`, `Min`, `Max`, `Abs`, and the `FUNCTIONS` |
| Conditions | The `RELATIONS`, `And`, `Or`, `Not`, `IsMissing`, `IsFinite`, `IsFloat`, `IsOneOf` |
| Casts | `Float`, and in C `Wide`, which only tell a printer how to convert an integer |
| Either | `("If", condition, then, otherwise)`, `("Item", list, index)` |
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from typing import Any, TypeAlias

import sympy
from sympy.codegen.cfunctions import isnan

RELATIONS = {"Gt": ">", "Ge": ">=", "Lt": "<", "Le": "<=", "Eq": "==", "Ne": "!="}
FUNCTIONS = ("pow", "sqrt", "exp", "log", "cos", "sin", "tanh", "floor", "ceil")  # C's names
_OPPOSITES = {"Gt": "Le", "Ge": "Lt", "Lt": "Ge", "Le": "Gt", "Eq": "Ne", "Ne": "Eq"}
_CONDITIONS = (*RELATIONS, "And", "Or", "Not", "IsMissing", "IsFinite", "IsFloat", "IsOneOf")
_NAMES = {
    **{getattr(sympy, name): name for name in (*RELATIONS, "Add", "Min", "Max", "Abs", "Not")},
    **{getattr(sympy, name): name for name in ("exp", "log", "cos", "sin", "tanh", "floor")},
    sympy.ceiling: "ceil",
    isnan: "IsMissing",
}


class Type(Enum):
    BOOL = auto()
    INDEX = auto()  # a length, or a place in a list
    INT = auto()
    UNSIGNED = auto()
    FLOAT = auto()
    FLOAT32 = auto()  # computed with as a `FLOAT`
    TEXT = auto()


_COMPUTED_AS = {Type.INDEX: Type.INT, Type.UNSIGNED: Type.INT, Type.FLOAT32: Type.FLOAT}


@dataclass(eq=False)
class Variable:
    """A parameter or a local variable. Two of one name are still two.

    Attributes:
        name: Any text. A printer makes an identifier of it.
        type: Its own, or that of its items.
        length: For a list, how many items it has.
        is_input: Whether it holds the user's data, in which anything may be missing.
        has_gaps: Whether the formula itself provides for its being missing.
        is_time: Whether it is a date or a duration, in nanoseconds.
        note: What a caller must know of it.
    """

    name: str
    type: Type
    length: "Node | None" = None
    is_input: bool = False
    has_gaps: bool = False
    is_time: bool = False
    note: str = ""


Node: TypeAlias = bool | int | Fraction | float | str | Variable | tuple[Any, ...]


def node_of(formula: sympy.Basic, leaves: Mapping[sympy.Basic, Node]) -> Node:
    """The formula, with `leaves` in place of its symbols.

    Raises:
        ValueError: Naming a function that has no node.
    """
    if formula in leaves:
        return leaves[formula]
    if formula in (sympy.true, sympy.false):
        return bool(formula)
    if formula.is_number:
        return _constant(formula)
    if isinstance(formula, sympy.ITE | sympy.Xor | sympy.Equivalent | sympy.Implies):
        return node_of(formula.to_nnf(), leaves)
    if isinstance(formula, sympy.Piecewise):
        return choice([(node_of(c, leaves), node_of(value, leaves)) for value, c in formula.args])
    if isinstance(formula, sympy.Mul | sympy.Pow):
        return _product(formula, leaves)
    if isinstance(formula, sympy.And | sympy.Or):
        in_order = sorted(formula.args, key=lambda part: not part.has(isnan))
        return (formula.func.__name__, *(node_of(part, leaves) for part in in_order))
    operands = [node_of(operand, leaves) for operand in formula.args]
    if isinstance(formula, sympy.sign):
        return choice([(("Gt", *operands, 0), 1), (("Lt", *operands, 0), -1), (True, 0)])
    if formula.func not in _NAMES:
        raise ValueError(f"`{formula.func.__name__}` cannot be printed as source, in: {formula}")
    return (_NAMES[formula.func], *operands)


def _constant(number: sympy.Expr) -> Node:
    """A decimal counts as it prints."""
    if number.is_Rational:
        exact = Fraction(number.p, number.q)
    elif number.is_infinite and number.is_extended_real:
        return float(number)
    elif number.is_real:
        exact = Fraction(repr(float(number)))
    else:
        raise ValueError(f"The constant {number} cannot be printed as source.")
    return int(exact) if exact.denominator == 1 else exact


def _product(formula: sympy.Expr, leaves: Mapping[sympy.Basic, Node]) -> Node:
    """Negative powers divide, so that `a / b` is correctly rounded."""
    above: list[Node] = []
    below: list[Node] = []
    for factor in sympy.Mul.make_args(formula):
        if not factor.is_Pow or factor.is_number:
            above.append(node_of(factor, leaves))
        elif factor.exp.is_negative:
            below.append(_power(node_of(factor.base, leaves), node_of(-factor.exp, leaves)))
        else:
            above.append(_power(node_of(factor.base, leaves), node_of(factor.exp, leaves)))
    return ("Divide", product(above), product(below)) if below else product(above)


def _power(base: Node, exponent: Node) -> Node:
    if isinstance(exponent, int) and (exponent <= 2 or is_whole(base)):
        return product([base] * exponent)
    return ("sqrt", base) if exponent == Fraction(1, 2) else ("pow", base, exponent)


def product(factors: list[Node]) -> Node:
    return joined("Mul", [factor for factor in factors if factor != 1], 1)


def any_of(conditions: list[Node]) -> Node:
    return _connected("Or", conditions, neutral=False)


def all_of(conditions: list[Node]) -> Node:
    return _connected("And", conditions, neutral=True)


def _connected(name: str, conditions: list[Node], neutral: bool) -> Node:
    parts = [p for c in conditions for p in (operands_of(c) if name_of(c) == name else [c])]
    if any(part is (not neutral) for part in parts):
        return not neutral
    return joined(name, [part for part in dict.fromkeys(parts) if part is not neutral], neutral)


def joined(name: str, operands: list[Node], if_none: Node) -> Node:
    """The operation, unless it has fewer than two operands."""
    if len(operands) < 2:
        return operands[0] if operands else if_none
    return (name, *operands)


def choice(branches: list[tuple[Node, Node]]) -> Node:
    """The value beside the first condition that holds. The last one must be True."""
    *others, (last_condition, result) = branches
    if last_condition is not True:
        raise ValueError("A formula that has no value in some cases cannot be printed as source.")
    for condition, value in reversed(others):
        result = ("If", condition, value, result)
    return result


def opposite(condition: Node) -> Node:
    """Its negation, with `Not` only before a test that has no opposite."""
    match condition:
        case bool():
            return not condition
        case ("Not", part):
            return part
        case ("And", *parts):
            return any_of(list(map(opposite, parts)))
        case ("Or", *parts):
            return all_of(list(map(opposite, parts)))
        case (name, left, right) if name in RELATIONS:
            return (_OPPOSITES[name], left, right)
    return ("Not", condition)


def is_negative(term: Node) -> bool:
    """Whether it prints with a leading minus."""
    match term:
        case ("Mul" | "Divide", first, *_):
            return is_negative(first)
    return isinstance(term, int | float | Fraction) and term < 0


def without_minus(term: Node) -> Node:
    """For a term that `is_negative`."""
    match term:
        case ("Mul", first, *others):
            return product([without_minus(first), *others])
        case ("Divide", above, below):
            return ("Divide", without_minus(above), below)
    assert isinstance(term, int | float | Fraction)
    return -term


def name_of(node: Node) -> str | None:
    return node[0] if isinstance(node, tuple) else None


def operands_of(node: Node) -> list[Node]:
    return list(node[1:]) if isinstance(node, tuple) else []


def parts_of(node: Node) -> Iterator[Node]:
    """The node, and every node within it."""
    yield node
    for operand in operands_of(node):
        yield from parts_of(operand)


def variable_of(node: Node) -> Variable | None:
    """That which a variable or an item reads."""
    if name_of(node) == "Item":
        node = operands_of(node)[0]
    return node if isinstance(node, Variable) else None


def is_constant(node: Node) -> bool:
    return not isinstance(node, Variable | tuple)


def is_whole(node: Node) -> bool:
    return type_of(node) == Type.INT


def type_of(node: Node) -> Type:
    """`BOOL`, `INT`, `FLOAT` or `TEXT`."""
    if (variable := variable_of(node)) is not None:
        return _COMPUTED_AS.get(variable.type, variable.type)
    match node:
        case bool():
            return Type.BOOL
        case int() | ("floor" | "ceil" | "Wide", _):
            return Type.INT
        case str():
            return Type.TEXT
        case (name, *_) if name in _CONDITIONS:
            return Type.BOOL
        case ("If", _, *operands) | ("Add" | "Mul" | "Mod" | "Min" | "Max" | "Abs", *operands):
            return common_type(operands)
    return Type.FLOAT


def common_type(nodes: Iterable[Node]) -> Type:
    types = set(map(type_of, nodes))
    return types.pop() if len(types) == 1 else Type.FLOAT


def without_nul(text: str, language: str) -> str:
    if "\0" in text:
        raise ValueError(f"{language} cannot hold the NUL character of {text!r}.")
    return text
