"""The statements of a routine, which Python and C both have."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from keras_nsr.routine.nodes import Node, Variable, parts_of


@dataclass(frozen=True)
class Assign:
    target: Node  # a variable or an item
    value: Node


@dataclass(frozen=True)
class LookUp:
    """Assigns the integers that `table` has for `key`. It fails if there are none."""

    targets: Sequence[Variable]
    key: Sequence[Node]
    table: dict[tuple[int, ...], tuple[int, ...]]
    legend: str


@dataclass(frozen=True)
class If:
    condition: Node
    then: "Block"
    otherwise: "Block" = ()


@dataclass(frozen=True)
class For:
    """`index` goes from 0 to `count - 1`."""

    index: Variable
    count: Node
    body: "Block"


@dataclass(frozen=True)
class Return:
    values: Sequence[Node]


@dataclass(frozen=True)
class Fail:
    cause: str


Statement: TypeAlias = Assign | LookUp | If | For | Return | Fail
Block: TypeAlias = Sequence[Statement]

NO_ENTRY = "the table has no entry for these symbols"


@dataclass(frozen=True)
class Function:
    """A function.

    Attributes:
        parameters: One for each input column.
        body: Its statements. Every way through them ends in `Return` or `Fail`.
        lists: Those that it fills. In C the caller provides them.
        holds_whole_floats: Whether its floats stand for whole numbers, so that none may be rounded.
        needs_guards: False if it only looks up, compares and copies inputs that it has checked.
    """

    parameters: Sequence[Variable]
    body: Block
    lists: Sequence[Variable] = ()
    holds_whole_floats: bool = False
    needs_guards: bool = True


def failing_if(condition: Node, cause: str) -> list[Statement]:
    return [] if condition is False else [If(condition, [Fail(cause)])]


def ends(block: Block) -> bool:
    """Whether nothing after it is ever reached."""
    match block:
        case [*_, If(_, then, otherwise)]:
            return ends(then) and ends(otherwise)
    return bool(block) and isinstance(block[-1], Return | Fail)


def all_statements(block: Block) -> Iterator[Statement]:
    """Nested ones too."""
    for statement in block:
        yield statement
        match statement:
            case If(_, then, otherwise):
                yield from all_statements([*then, *otherwise])
            case For(_, _, body):
                yield from all_statements(body)


def nodes_in(block: Block) -> list[Node]:
    return [node for statement in all_statements(block) for node in _own_nodes(statement)]


def mentions(block: Block) -> list[Variable]:
    """Each variable, as often as the block reads or assigns it."""
    parts = [part for node in nodes_in(block) for part in parts_of(node)]
    return [part for part in parts if isinstance(part, Variable)]


def _own_nodes(statement: Statement) -> Sequence[Node]:
    match statement:
        case Assign(target, value):
            return [target, value]
        case LookUp(targets, key):
            return [*targets, *key]
        case If(node) | For(_, node):
            return [node]
        case Return(values):
            return values
    return []
