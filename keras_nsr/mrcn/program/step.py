"""A controller's step as a `Routine`: making one, and taking it apart again.

Its inputs are the frame's values, and then each head's first and last flag. Its outputs are the
writes and the moves of an `Action`, and its one state is the controller's. Each of those is a
*decision*: a column of a table, or a chain of `If`s that ends in constants.
"""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from keras_nsr.mrcn.machine.memory import BLANK
from keras_nsr.mrcn.program.frame import STOPPED, Action, Frame, Sight
from keras_nsr.routine.nodes import Node, Type, Variable, operands_of
from keras_nsr.routine.routine import Routine, Step
from keras_nsr.routine.table import Table

Transitions: TypeAlias = list[dict[Sight, Action]]  # for each state

_LEGEND = (
    "From the state, the symbols that are read, and whether each head is on its first and its "
    f"last cell, to what is written ({BLANK} for nothing), the moves and the next state."
)


class Parts:
    """The variables of a new step."""

    def __init__(self, frame: Frame) -> None:
        heads = frame.names[: frame.heads]
        self.values = [Variable(name) for name in frame.names]
        self.flags = [Variable(f"{name}_is_{end}") for name in heads for end in ("first", "last")]
        self.state = Variable("state", Type.INDEX)
        self._writes = [Variable(f"write_{name}") for name in frame.names[frame.readers :]]
        self._moves = [Variable(f"move_{name}") for name in heads]

    def routine(self, decisions: Sequence[Node], before: Sequence[Step] = ()) -> Routine:
        """`decisions` are the writes, the moves and the next state."""
        outputs = [*self._writes, *self._moves]
        steps = [*before, *map(Step, [*outputs, self.state], decisions)]
        return Routine([*self.values, *self.flags], outputs, steps, {self.state: 0})


def table_step(frame: Frame, transitions: Transitions) -> Routine:
    """One that looks its action up."""
    entries: dict = {
        key_of(state, sight): (*action.writes, *action.moves, action.state)
        for state, actions in enumerate(transitions)
        for sight, action in actions.items()
    }
    table, parts = Table(entries, _LEGEND), Parts(frame)
    key = [parts.state, *parts.values[: frame.readers], *parts.flags]
    columns = range(frame.write_heads + frame.heads + 1)
    return parts.routine([("LookUp", table, column, *key) for column in columns])


def key_of(state: int, sight: Sight) -> tuple[int, ...]:
    return (state, *sight.readings, *sight.flags)


def table_of(step: Routine) -> Table:
    """That of a `table_step`."""
    table = operands_of(decisions_of(step)[0])[0]
    assert isinstance(table, Table)
    return table


def decisions_of(step: Routine) -> list[Node]:
    """The writes, the moves and the next state."""
    return [value for _, value in step.steps[-len(step.outputs) - 1 :]]


def in_state(step: Routine, decision: Node, state: int) -> Node:
    """What is left of a decision, once the state is known."""
    match decision:
        case ("If", ("Eq", variable, number), then, otherwise) if variable in step.states:
            return then if number == state else in_state(step, otherwise, state)
    return decision


def branches(decision: Node) -> Iterator[tuple[Node, Node]]:
    """Each condition with its choice. The last condition is True."""
    match decision:
        case ("If", condition, then, otherwise):
            yield condition, then
            yield from branches(otherwise)
        case _:
            yield True, decision


def states_of(step: Routine) -> list[int]:
    """The first, and those that a step can lead to."""
    return sorted({0, *_constants_chosen(decisions_of(step)[-1])} - {STOPPED})


def _constants_chosen(decision: Node) -> list[int]:
    match decision:
        case ("If", _, then, otherwise):
            return _constants_chosen(then) + _constants_chosen(otherwise)
        case ("LookUp", table, column, *_):
            return [row[column] for row in table.entries.values()]
    return [decision] if isinstance(decision, int) else []
