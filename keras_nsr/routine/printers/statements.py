"""The statements of a function, which Python and C both have."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from keras_nsr.routine.nodes import Node, Type, Variable, parts_of, variable_of, variables_in


@dataclass(frozen=True)
class Assign:
    target: Node  # a variable or an item
    value: Node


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
class Sort:
    """Fills `order` with the indices of the list `keys`, in a stable order. A NaN fails."""

    order: Variable
    keys: Variable
    falls: bool


@dataclass(frozen=True)
class Return:
    values: Sequence[Node]


@dataclass(frozen=True)
class Fail:
    cause: str


Statement: TypeAlias = Assign | If | For | Sort | Return | Fail
Block: TypeAlias = Sequence[Statement]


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


def with_rows_kept(block: Block) -> list[Statement]:
    """Where several assignments in a run look up one row, it is found once."""
    result: list[Statement] = []
    rest = list(block)
    while rest:
        match rest[0]:
            case Assign(_, ("LookUp", table, _, *key)) if len(run := _of_one_row(rest)) > 1:
                row = Variable("row", Type.ROW)
                result.append(Assign(row, ("Row", table, *key)))
                result += [Assign(target, ("Item", row, column)) for target, column in run]
                del rest[: len(run) - 1]
            case If(condition, then, otherwise):
                result.append(If(condition, with_rows_kept(then), with_rows_kept(otherwise)))
            case For(index, count, body):
                result.append(For(index, count, with_rows_kept(body)))
            case statement:
                result.append(statement)
        del rest[0]
    return result


def _of_one_row(block: Block) -> list[tuple[Node, int]]:
    """The targets and columns of its first look-ups, until the key is another or is assigned to."""
    run, first = [], None
    for statement in block:
        match statement:
            case Assign(target, ("LookUp", table, column, *key)) if first in (None, (table, key)):
                first = table, key
                run.append((target, column))
                if variable_of(target) not in variables_in(key):
                    continue
        break
    return run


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
        case If(node) | For(_, node):
            return [node]
        case Sort(order, keys):
            return [order, keys]
        case Return(values):
            return values
    return []
