"""A machine's program as a function to print: its frame's loop around its step."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import sympy

from keras_nsr.complexity.parse import N
from keras_nsr.harden.explain import symbols
from keras_nsr.mrcn.machine.addressing import BACK, FORWARD, STAY
from keras_nsr.mrcn.machine.memory import BLANK
from keras_nsr.mrcn.program.frame import Frame
from keras_nsr.mrcn.program.program import MachineProgram
from keras_nsr.routine.formulas import node_of
from keras_nsr.routine.nodes import Node, Type, Variable, any_of, is_whole, name_of, opposite
from keras_nsr.routine.printers.exactness import exactly
from keras_nsr.routine.printers.lowering import spelled_out
from keras_nsr.routine.printers.statements import (
    Assign,
    For,
    Function,
    If,
    Return,
    Statement,
    failing_if,
    mentions,
)
from keras_nsr.routine.routine import Routine


def machine_function(program: MachineProgram, feature_names: Sequence[Hashable] | None) -> Function:
    memory = _Memory(program.frame, feature_names)
    step = memory.step(program.step)
    starts = [start for start in memory.starts() if start.target in mentions(step)]
    body = [
        *memory.loading(),
        *starts,
        For(Variable("step", Type.INDEX), _count(program.frame.steps, memory.n), step),
        *memory.check_of_the_output(),
        Return([memory.output]),
    ]
    return Function(memory.inputs, body, [memory.output], needs_guards=False)


class _Memory:
    """The variables of a frame, and the statements that work on them."""

    def __init__(self, frame: Frame, feature_names: Sequence[Hashable] | None) -> None:
        self._frame, item = frame, Type.FLOAT if frame.holds_numbers else Type.INT
        self.n, self._i = Variable("n", Type.INDEX), Variable("i", Type.INDEX)
        self._state = Variable("state", Type.INDEX)

        names = frame.list_names if feature_names is None else feature_names
        names = [symbol.name for symbol in symbols(names, len(frame.read_heads))]
        self.inputs = [Variable(name, item, self.n, is_input=True) for name in names]
        self._width = _count(frame.output_length, self.n)
        self.output = Variable("output", item, self._width, note="gets the result")
        self._m = self.n if self._width == self.n else Variable("m", Type.INDEX)

        heads = frame.names[: frame.heads]
        columns = [[*self.inputs, self.output][column] for column in frame.columns[: frame.heads]]
        self._lengths = [self._m if column is self.output else self.n for column in columns]
        self._places = [Variable(f"at_{name}", Type.INDEX) for name in heads]
        self._registers = [Variable(name, item) for name in frame.names[frame.heads :]]
        under_heads = [("Item", *pair) for pair in zip(columns, self._places, strict=True)]
        self._cells: list[Node] = [*under_heads, *self._registers]

        # All decisions are made at once, so they read these copies from before the step.
        self._values = [Variable(f"{name}_value", item) for name in frame.names]

    def loading(self) -> list[Statement]:
        """Checks the inputs, and fills the output."""
        n, m, i, first = self.n, self._m, self._i, self.inputs[0]
        statements = failing_if(("Eq", n, 0), "there are no items")
        if self._frame.holds_numbers:
            is_missing = any_of([("IsMissing", ("Item", items, i)) for items in self.inputs])
            statements.append(For(i, n, failing_if(is_missing, "an item is NaN")))
        if m is not n:
            statements.append(Assign(m, self._width))

        cell: Node = ("Item", first, ("Add", n, -1)) if self._frame.holds_numbers else BLANK
        if self._frame.in_place:
            copy = ("Item", first, i)
            cell = copy if m is n else ("If", ("Lt", i, n), copy, cell)
        return [*statements, For(i, m, [Assign(("Item", self.output, i), cell)])]

    def starts(self) -> list[Assign]:
        """Of the heads, the registers and the state."""
        starts = []
        for head, move in enumerate(self._frame.first_moves):
            length = self._lengths[head]
            last, second = ("Add", length, -1), ("Mod", 1, length)
            places: dict[int, Node] = {BACK: last, STAY: 0, FORWARD: second}
            starts.append(Assign(self._places[head], places[move]))
        starts += [Assign(register, ("Item", self.inputs[0], 0)) for register in self._registers]
        return [*starts, Assign(self._state, 0)]

    def check_of_the_output(self) -> list[Statement]:
        if self._frame.holds_numbers:
            return []
        is_blank = ("Eq", ("Item", self.output, self._i), BLANK)
        return [For(self._i, self._m, failing_if(is_blank, "a part of the result was not written"))]

    def step(self, routine: Routine) -> list[Statement]:
        """The heads look, the controller decides, and its decisions are carried out."""
        frame, (state,) = self._frame, routine.states
        looks = list(map(Assign, self._values, self._cells))
        leaves: dict[Node, Node] = dict(zip(routine.inputs, self._values, strict=False))
        leaves[state] = self._state
        flags = routine.inputs[len(self._values) :]
        for flag, test in zip(flags, self._end_tests(), strict=True):
            holds = Variable(flag.name, Type.BOOL)
            looks.append(Assign(holds, test))
            leaves |= {flag: holds, ("Eq", flag, 1): holds, ("Eq", flag, 0): opposite(holds)}

        deeds: list[Callable[[Node], list[Statement]]]
        deeds = [partial(self._write, cell) for cell in self._cells[frame.readers :]]
        deeds += [partial(self._move, head) for head in range(frame.heads)]
        deed_of = dict(zip([*routine.outputs, state], [*deeds, self._go_to], strict=True))

        # A chain of choices becomes `if` statements. Anything else is computed before any deed.
        computed: list[Statement] = []
        done: list[Statement] = []
        for variable, value in routine.steps:
            value = _translated(value, leaves)
            if variable not in deed_of or name_of(value) == "LookUp":
                target = leaves.setdefault(variable, Variable(variable.name, Type.INDEX))
                computed.append(Assign(target, value))
                value = target
            if variable in deed_of:
                done += _carried_out(value, deed_of[variable])
        used = mentions([*computed, *done])
        return [*(look for look in looks if look.target in used), *computed, *done]

    def _end_tests(self) -> list[Node]:
        """For each head, whether it is on its first cell, and whether on its last."""
        tests: list[Node] = []
        for place, length in zip(self._places, self._lengths, strict=True):
            tests += [("Eq", place, 0), ("Eq", place, ("Add", length, -1))]
        return tests

    def _write(self, cell: Node, choice: Node) -> list[Statement]:
        if isinstance(choice, int):  # the index of a value
            return [] if choice == BLANK else [Assign(cell, self._values[choice])]
        return [If(("Ne", choice, BLANK), [Assign(cell, choice)])]

    def _move(self, head: int, by: Node) -> list[Statement]:
        """On a ring. C's remainder of a negative number is negative."""
        place, length = self._places[head], self._lengths[head]
        total = ("Add", place, 1) if by == FORWARD else ("Add", place, length, by)
        return [] if by == STAY else [Assign(place, ("Mod", total, length))]

    def _go_to(self, state: Node) -> list[Statement]:
        return [] if state is self._state else [Assign(self._state, state)]


def _translated(node: Node, parts: dict[Node, Node]) -> Node:
    """With each of those parts replaced."""
    if node in parts:
        return parts[node]
    return tuple(_translated(part, parts) for part in node) if isinstance(node, tuple) else node


def _carried_out(decision: Node, deed: Callable[[Node], list[Statement]]) -> list[Statement]:
    """Statements that do the deed with whatever is chosen."""
    match decision:
        case ("If", condition, then, otherwise):
            if_so, if_not = _carried_out(then, deed), _carried_out(otherwise, deed)
            if if_so:
                return [If(condition, if_so, if_not)]
            return [If(opposite(condition), if_not)] if if_not else []
    return deed(decision)


def _count(formula: sympy.Expr, n: Variable) -> Node:
    """As `sizes.count`: to the nearest whole number, and at least 1."""
    count = exactly(spelled_out(node_of(formula, {N: n})))
    if not is_whole(count):
        count = ("floor", exactly(spelled_out(node_of(formula + sympy.S.Half, {N: n}))))
        count = count if is_whole(count) else ("Index", count)
    is_enough = (formula.subs(N, 1 + sympy.Dummy(nonnegative=True)) - 1).expand().is_nonnegative
    return count if is_enough else ("Max", count, 1)
