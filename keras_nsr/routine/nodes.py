"""The expressions of a routine: constants, variables, and tuples such as `("Gt", age, 65)`.

Unlike sympy's, their operands keep an order. It decides how floats round, and what is tested first.
A decimal is a `Fraction`. A finite float stands for the decimal that it prints as.

`operations.py` defines the names. Printed code also has `("Item", list, index)`, a table's
`("Row", table, *key)`, `sqrt`, the tests `IsFinite`, `IsFloat` and `IsOneOf`, and two casts:
`Index` of a whole float, and in C `Wide`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from typing import Any, TypeAlias

from keras_nsr.routine.operations import OPERATIONS, Kind
from keras_nsr.routine.operations import RELATIONS as RELATIONS
from keras_nsr.routine.table import Table

_OPPOSITES = {"Gt": "Le", "Ge": "Lt", "Lt": "Ge", "Le": "Gt", "Eq": "Ne", "Ne": "Eq"}
_KINDS = {name: operation.kind for name, operation in OPERATIONS.items()}
_KINDS |= dict.fromkeys(("IsFinite", "IsFloat", "IsOneOf"), Kind.TEST)
_KINDS["sqrt"] = Kind.FUNCTION


class Type(Enum):
    BOOL = auto()
    INDEX = auto()  # a length, or a place in a list
    INT = auto()
    UNSIGNED = auto()
    FLOAT = auto()
    FLOAT32 = auto()  # computed with as a `FLOAT`
    TEXT = auto()
    ROW = auto()  # of a table

    @staticmethod
    def of_dtype(dtype: str) -> "Type":
        default = Type.FLOAT if "float" in dtype else Type.INT
        return {"uint64": Type.UNSIGNED, "float32": Type.FLOAT32}.get(dtype, default)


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
    type: Type = Type.FLOAT
    length: "Node | None" = None
    is_input: bool = False
    has_gaps: bool = False
    is_time: bool = False
    note: str = ""


Node: TypeAlias = bool | int | Fraction | float | str | Variable | tuple[Any, ...]


def check(node: Node, known: set[Variable], is_condition: bool | None = None) -> None:
    """Refuses anything but an expression of the `known` variables: if given, of that kind."""
    operands: list[tuple[Node, bool]]
    match node:
        case int() | float() | Fraction():
            operands = []
        case Variable() if node in known:
            operands = []
        case ("If", condition, then, otherwise):
            operands = [(condition, True), (then, False), (otherwise, False)]
        case ("LookUp", Table() as table, int(column), *key) if table.takes(column, len(key)):
            operands = [(part, False) for part in key]
        case (str(name), *parts) if name in OPERATIONS and OPERATIONS[name].takes(len(parts)):
            operands = [(part, kind_of(node) == Kind.LOGIC) for part in parts]
        case _:
            raise ValueError(f"Not a formula that keras_nsr knows: {str(node)[:80]}")

    if is_condition not in (None, is_a_condition(node)):
        wanted = "a condition" if is_condition else "a number"
        raise ValueError(f"This part of a formula must be {wanted}: {str(node)[:80]}")
    for operand, must_be_a_condition in operands:
        check(operand, known, must_be_a_condition)


def replaced(node: Node, replacements: dict[Variable, Node]) -> Node:
    if isinstance(node, tuple):
        return tuple(replaced(part, replacements) for part in node)
    return replacements.get(node, node) if isinstance(node, Variable) else node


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


def kind_of(node: Node) -> Kind | None:
    return _KINDS.get(node[0]) if isinstance(node, tuple) else None


def is_a_condition(node: Node) -> bool:
    return isinstance(node, bool) or kind_of(node) in (Kind.TEST, Kind.LOGIC)


def operands_of(node: Node) -> list[Node]:
    return list(node[1:]) if isinstance(node, tuple) else []


def parts_of(node: Node) -> Iterator[Node]:
    """The node, and every node within it."""
    yield node
    for operand in operands_of(node):
        yield from parts_of(operand)


def variables_in(nodes: Iterable[Node]) -> set[Variable]:
    return {part for node in nodes for part in parts_of(node) if isinstance(part, Variable)}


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
    if is_a_condition(node):
        return Type.BOOL
    match node:
        case int() | ("Index" | "Wide", _):
            return Type.INT
        case str():
            return Type.TEXT
        case ("If", _, *branches):
            return common_type(branches)
        case ("LookUp", table, column, *_):
            return common_type(row[column] for row in table.entries.values())
        case ("pow", base, int(exponent)) if exponent > 0:
            return type_of(base)
        case (_, *operands) if kind_of(node) == Kind.ARITHMETIC:
            return common_type(operands)
        case (_, ("Divide", *operands)) | (_, *operands) if kind_of(node) == Kind.ROUNDING:
            return Type.INT if all(map(is_rational, operands)) else Type.FLOAT
    return Type.FLOAT


def is_rational(node: Node) -> bool:
    """Whether it is computed from integers and decimals, with nothing rounded on the way."""
    match node:
        case Fraction() | ("LookUp", *_):
            return True
        case ("If", _, *operands):
            return all(map(is_rational, operands))
        case ("Divide", base, int() | Fraction() as constant) if constant:
            return is_rational(base)
        case ("pow", base, int(exponent)) if exponent > 0:
            return is_rational(base)
        case (_, *operands) if kind_of(node) == Kind.ARITHMETIC:
            return all(map(is_rational, operands))
    return is_whole(node)


def common_type(nodes: Iterable[Node]) -> Type:
    types = set(map(type_of, nodes))
    return types.pop() if len(types) == 1 else Type.FLOAT


def without_nul(text: str, language: str) -> str:
    if "\0" in text:
        raise ValueError(f"{language} cannot hold the NUL character of {text!r}.")
    return text
