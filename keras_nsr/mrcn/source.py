"""The table of a learned machine as a function to print: one loop over its steps."""

from collections.abc import Hashable, Sequence

import keras
import numpy as np
import sympy

from keras_nsr.complexity.parse import N
from keras_nsr.harden.explain import symbols
from keras_nsr.harden.routines import only_layer
from keras_nsr.mrcn.estimate.result import Estimate
from keras_nsr.mrcn.estimate.tables.symbol_listing import head_names, numbered
from keras_nsr.mrcn.estimate.tables.symbol_table import SymbolTable
from keras_nsr.mrcn.estimate.tables.value_listing import cases_of, clauses_for, reachable_states
from keras_nsr.mrcn.estimate.tables.value_table import ValueTable
from keras_nsr.mrcn.machine.addressing import MOVES, STAY
from keras_nsr.mrcn.machine.memory import BLANK
from keras_nsr.mrcn.machine.values.layer import ValueMachine
from keras_nsr.routine.formulas import node_of
from keras_nsr.routine.nodes import Node, Type, Variable, all_of, any_of, is_whole, opposite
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
from keras_nsr.routine.table import Table

_RELATIONS = {(-1,): "Lt", (0,): "Eq", (1,): "Gt", (-1, 0): "Le", (0, 1): "Ge", (-1, 1): "Ne"}
_NO_STATE = -1  # after a step that was always the last


def machine_function(
    model: Estimate | keras.Layer, feature_names: Sequence[Hashable] | None
) -> Function:
    """For an estimate's `program`, or for a model that is a hardened `ValueMachine`."""
    if not isinstance(model, Estimate):
        return _value_routine(ValueTable.of(only_layer(model, ValueMachine)), feature_names)
    if isinstance(model.program, ValueTable):
        return _value_routine(model.program, feature_names)
    if isinstance(model.program, SymbolTable):
        return _symbol_routine(model.program, feature_names)
    reason = model.why_no_program or model.failure or "it was made by version 0.1.0."
    raise ValueError(f"This `Estimate` has no `program` to print: {reason}")


def _symbol_routine(table: SymbolTable, feature_names: Sequence[Hashable] | None) -> Function:
    layout = table.layout
    memory = Memory(table, layout.read_heads, layout.write_heads, Type.INT, feature_names)
    heads, state = range(len(memory.places)), Variable("state", Type.INDEX)
    writes = [Variable(name, Type.INDEX) for name in numbered("write", layout.write_heads)]
    moves = [Variable(f"move_{name}", Type.INDEX) for name in memory.names]

    entries = {}
    for number, actions in enumerate(table.transitions):
        for seen, action in actions.items():
            read = [seen[head].symbol or 0 for head in layout.readers]
            ends = [int(flag) for cell in seen for flag in (cell.is_first, cell.is_last)]
            written = [dict(action.writes).get(head, BLANK) for head in layout.writers]
            shifts = action.moves or [STAY] * len(heads)
            next_state = action.state if action.moves else _NO_STATE
            entries[(number, *read, *ends)] = (*written, *shifts, next_state)
    legend = (
        "From the state, the symbols that are read, and whether each head is on its first and its "
        f"last cell, to what is written ({BLANK} for nothing), the moves and the next state."
    )
    key: list[Node] = [state, *(memory.cells[head] for head in layout.readers)]
    key += [flag for head in heads for flag in memory.ends(head)]

    actions_by_key = Table(entries, legend)
    step: list[Statement] = [
        Assign(target, ("LookUp", actions_by_key, column, *key))
        for column, target in enumerate([*writes, *moves, state])
    ]
    for head, symbol in zip(layout.writers, writes, strict=True):
        step.append(If(("Ne", symbol, BLANK), [Assign(memory.cells[head], symbol)]))
    step += map(memory.move, heads, moves)
    before: list[Statement] = [Assign(variable, 0) for variable in (*memory.places, state)]
    is_blank = ("Eq", ("Item", memory.output, memory.i), BLANK)
    after = For(memory.i, memory.m, failing_if(is_blank, "a part of the result was not written"))
    cell = memory.copy_of_the_input(BLANK) if layout.in_place else BLANK
    return memory.routine(cell, before, step, [after])


def _value_routine(table: ValueTable, feature_names: Sequence[Hashable] | None) -> Function:
    wiring = table.wiring
    memory = Memory(table, wiring.read_heads, wiring.write_heads, Type.FLOAT, feature_names)
    controller, first = _Controller(table, memory), memory.inputs[0]
    step = controller.step()

    is_missing = any_of([("IsMissing", ("Item", items, memory.i)) for items in memory.inputs])
    before: list[Statement] = [For(memory.i, memory.n, failing_if(is_missing, "an item is NaN"))]
    for place, length, choice in zip(
        memory.places, memory.lengths, table.weights.first_moves, strict=True
    ):
        starts: dict[int, Node] = {-1: ("Add", length, -1), 0: 0, 1: ("Mod", 1, length)}
        before.append(Assign(place, starts[MOVES[choice.argmax()]]))
    before += [Assign(register, ("Item", first, 0)) for register in controller.registers]
    before.append(Assign(controller.state, 0))
    used = mentions(step)
    before = [each for each in before if not isinstance(each, Assign) or each.target in used]
    last_item = ("Item", first, ("Add", memory.n, -1))
    return memory.routine(memory.copy_of_the_input(last_item), before, step, [])


class _Controller:
    """A value machine's decisions as `if` statements."""

    def __init__(self, table: ValueTable, memory: "Memory") -> None:
        self._wiring, self._kernel, self._memory = table.wiring, table.weights.kernel, memory
        self.state = Variable("state", Type.INDEX)
        self.registers = [Variable(r, Type.FLOAT) for r in numbered("r", self._wiring.registers)]
        self._slots: list[Node] = [*memory.cells, *self.registers]

        # All decisions are made at once, so they read these copies from before the step.
        names = [*memory.names, *(register.name for register in self.registers)]
        self._values = [Variable(f"{name}_value", Type.FLOAT) for name in names]
        self._flags = [
            Variable(f"{name}_is_{end}", Type.BOOL)
            for end in ("first", "last")
            for name in memory.names
        ]

    def step(self) -> list[Statement]:
        *others, last = reachable_states(self._wiring, self._kernel)
        decisions = self._in_state(last)
        for state in reversed(others):
            decisions = [If(("Eq", self.state, state), self._in_state(state), decisions)]
        firsts, lasts = zip(*map(self._memory.ends, range(self._wiring.heads)), strict=True)
        copies = map(Assign, [*self._values, *self._flags], [*self._slots, *firsts, *lasts])
        used = mentions(decisions)
        return [*(copy for copy in copies if copy.target in used), *decisions]

    def _in_state(self, state: int) -> list[Statement]:
        wiring = self._wiring
        moves, sources, states = wiring.parted(
            [self._kernel[state][:, d] for d in wiring.decisions]
        )
        statements = []
        for destination, logits in enumerate(sources, start=wiring.readers):
            copies = {i: Assign(self._slots[destination], v) for i, v in enumerate(self._values)}
            statements += self._decision(logits, copies, no_op=destination)
        for head, logits in enumerate(moves):
            shifts = {i: self._memory.move(head, move) for i, move in enumerate(MOVES)}
            statements += self._decision(logits, shifts, no_op=MOVES.index(STAY))
        jumps = {other: Assign(self.state, other) for other in range(wiring.states)}
        return statements + self._decision(states, jumps, no_op=state)

    def _decision(
        self, kernel: np.ndarray, actions: dict[int, Assign], no_op: int
    ) -> list[Statement]:
        if (cases := cases_of(self._wiring, kernel)) is None:
            raise ValueError("A decision of this machine has more cases than can be printed.")
        statements: list[Statement] = []
        for choice in actions.keys() - {no_op}:
            clauses = clauses_for(self._wiring, cases, choice)
            condition = any_of([all_of([*map(self._test, c, c.values())]) for c in clauses])
            if condition is not False:
                statements += (
                    [actions[choice]] if condition is True else [If(condition, [actions[choice]])]
                )
        return statements

    def _test(self, question: int, allowed: set[int]) -> Node:
        pairs = self._wiring.pairs
        if question < len(pairs):
            return (_RELATIONS[tuple(sorted(allowed))], *(self._values[i] for i in pairs[question]))
        flag = self._flags[question - len(pairs)]
        return flag if 1 in allowed else opposite(flag)


class Memory:
    """A machine's input lists, its output list, and the place of each head."""

    def __init__(
        self,
        table: SymbolTable | ValueTable,
        read_heads: Sequence[int],
        write_heads: int,
        item: Type,
        feature_names: Sequence[Hashable] | None,
    ) -> None:
        self.n, self.i = Variable("n", Type.INDEX), Variable("i", Type.INDEX)
        self.steps = _count(table.steps, self.n)
        names = head_names([1] * len(read_heads), 0) if feature_names is None else feature_names
        names = [symbol.name for symbol in symbols(names, len(read_heads))]
        self.inputs = [Variable(name, item, self.n, is_input=True) for name in names]
        width = _count(table.output_length, self.n)
        self.output = Variable("output", item, width, note="gets the result")
        self.m = self.n if width == self.n else Variable("m", Type.INDEX)

        self.names = head_names(read_heads, write_heads)
        columns = [self.inputs[i] for i, count in enumerate(read_heads) for _ in range(count)]
        columns += [self.output] * write_heads
        self.lengths = [self.m if column is self.output else self.n for column in columns]
        self.places = [Variable(f"at_{name}", Type.INDEX) for name in self.names]
        self.cells: list[Node] = [
            ("Item", *pair) for pair in zip(columns, self.places, strict=True)
        ]

    def ends(self, head: int) -> tuple[Node, Node]:
        """Whether the head is on its first cell, and whether on its last."""
        place = self.places[head]
        return ("Eq", place, 0), ("Eq", place, ("Add", self.lengths[head], -1))

    def move(self, head: int, by: Node) -> Assign:
        """On a ring. C's remainder of a negative number is negative."""
        place, length = self.places[head], self.lengths[head]
        total = ("Add", place, 1) if by == 1 else ("Add", place, length, by)
        return Assign(place, ("Mod", total, length))

    def copy_of_the_input(self, beyond_it: Node) -> Node:
        """For the output's cell `i`."""
        item = ("Item", self.inputs[0], self.i)
        return item if self.m is self.n else ("If", ("Lt", self.i, self.n), item, beyond_it)

    def routine(
        self, cell: Node, before: list[Statement], step: list[Statement], after: list[Statement]
    ) -> Function:
        """`cell` is what the output's cell `i` holds at first."""
        body = [
            *failing_if(("Eq", self.n, 0), "there are no items"),
            *([] if self.m is self.n else [Assign(self.m, self.output.length or 0)]),
            For(self.i, self.m, [Assign(("Item", self.output, self.i), cell)]),
            *before,
            For(Variable("step", Type.INDEX), self.steps, step),
            *after,
            Return([self.output]),
        ]
        return Function(self.inputs, body, [self.output])


def _count(formula: sympy.Expr, n: Variable) -> Node:
    """As `sizes.count`: to the nearest whole number, and at least 1."""
    count = exactly(spelled_out(node_of(formula, {N: n})))
    if not is_whole(count):
        count = ("floor", exactly(spelled_out(node_of(formula + sympy.S.Half, {N: n}))))
        count = count if is_whole(count) else ("Index", count)
    is_enough = (formula.subs(N, 1 + sympy.Dummy(nonnegative=True)) - 1).expand().is_nonnegative
    return count if is_enough else ("Max", count, 1)
