"""The table of a learned machine as a routine: one loop over its steps."""

from collections.abc import Hashable, Sequence

import keras
import numpy as np

from keras_nsr.mrcn.estimate.result import Estimate
from keras_nsr.mrcn.estimate.tables.symbol_listing import numbered
from keras_nsr.mrcn.estimate.tables.symbol_table import SymbolTable
from keras_nsr.mrcn.estimate.tables.value_listing import cases_of, clauses_for, reachable_states
from keras_nsr.mrcn.estimate.tables.value_table import ValueTable
from keras_nsr.mrcn.machine.addressing import MOVES, STAY
from keras_nsr.mrcn.machine.memory import BLANK
from keras_nsr.mrcn.machine.values.layer import ValueMachine
from keras_nsr.routine.nodes import (
    Node,
    Type,
    Variable,
    all_of,
    any_of,
    opposite,
)
from keras_nsr.routine.printers.statements import (
    Assign,
    For,
    Function,
    If,
    LookUp,
    Statement,
    failing_if,
    mentions,
)
from keras_nsr.source.memory import Memory
from keras_nsr.source.models import only_layer

_RELATIONS = {(-1,): "Lt", (0,): "Eq", (1,): "Gt", (-1, 0): "Le", (0, 1): "Ge", (-1, 1): "Ne"}
_NO_STATE = -1  # after a step that was always the last


def machine_routine(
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

    step: list[Statement] = [LookUp([*writes, *moves, state], key, entries, legend)]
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

    def __init__(self, table: ValueTable, memory: Memory) -> None:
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
