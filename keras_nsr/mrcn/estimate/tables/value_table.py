"""A value machine's program as a finite table, and running it on Python's own numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import add, eq, getitem, mod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sympy

from keras_nsr.complexity.parse import parse
from keras_nsr.mrcn.estimate.tables.value_listing import listing, reachable_states
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import MOVES, STAY
from keras_nsr.mrcn.machine.values.layer import ValueMachine
from keras_nsr.mrcn.machine.values.wiring import Weights, Wiring

Sight: TypeAlias = tuple[int, ...]  # the state, and then the answers to `Wiring.questions`


class Action(NamedTuple):
    """One step. In `copies`, the value with the first index gets that with the second."""

    copies: list[tuple[int, int]]
    moves: list[int]
    state: int


class Run(NamedTuple):
    """The output column, the last step that changed it, and the cells that the heads are on."""

    output: list[Any]
    steps: int
    places: list[int]


@dataclass(frozen=True, repr=False, eq=False)
class ValueTable:
    """A learned program: for each state and the status bits, what to copy and where to move.

    Printing it shows the rules.

    Attributes:
        wiring: The machine's heads and registers.
        weights: Its hardened weights, from which each entry follows.
        output_length: A formula in `n`.
        steps: Likewise, how many it runs.
        checked_up_to: The greatest length at which it was checked against the function.
    """

    wiring: Wiring
    weights: Weights
    output_length: sympy.Expr
    steps: sympy.Expr
    checked_up_to: int = 0
    _actions: dict[Sight, Action] = field(default_factory=dict, init=False)

    @staticmethod
    def of(machine: ValueMachine) -> "ValueTable":
        """That of a hardened layer."""
        formulas = parse(machine.output_length), parse(machine.steps)
        return ValueTable(machine.wiring, Weights(*machine.get_weights()), *formulas)

    @property
    def states(self) -> int:
        return len(reachable_states(self.wiring, self.weights.kernel))

    def steps_at(self, n: int) -> int:
        return sizes.count(self.steps, n)

    def answer(self, lists: Sequence[Sequence[Any]]) -> list[Any]:
        """For lists of any numbers that Python can compare."""
        n = len(lists[0])
        return self.after(self.steps_at(n), lists, sizes.count(self.output_length, n)).output

    def after(self, steps: int, lists: Sequence[Sequence[Any]], width: int) -> Run:
        """The machine after so many steps, with `width` cells in its output column."""
        wiring, first = self.wiring, lists[0]
        output = [*first[:width], *[first[-1]] * (width - len(first))]
        # Each head gets its column, so all that write share one. A register is a single cell.
        columns: list[Any] = [lists[column] for column in wiring.columns]
        columns += [output] * wiring.write_heads + [[first[0]] for _ in range(wiring.registers)]
        lengths = [len(column) for column in columns]
        first_cells, last_cells = [0] * wiring.heads, [n - 1 for n in lengths[: wiring.heads]]

        places = list(map(mod, self._moves(self.weights.first_moves.argmax(axis=1)), lengths))
        state, last_change, pairs = 0, 0, wiring.pairs
        for step in range(1, steps + 1):
            values: list[Any] = list(map(getitem, columns, places))
            signs = [(values[i] > values[k]) - (values[i] < values[k]) for i, k in pairs]
            sight = (state, *signs, *map(eq, places, first_cells), *map(eq, places, last_cells))
            copies, moves, state = self._actions.get(sight) or self._new_action(sight)
            for taker, source in copies:
                column, place = columns[taker], places[taker]
                if column is output and column[place] != values[source]:
                    last_change = step
                column[place] = values[source]
            places = list(map(mod, map(add, places, moves), lengths))  # round each ring
        return Run(output, last_change, places[: wiring.heads])

    def _new_action(self, sight: Sight) -> Action:
        state, *answers = sight
        logits = self.wiring.bits_for(np.array(answers)) @ self.weights.kernel[state]
        choices = [int(logits[part].argmax()) for part in self.wiring.decisions]
        moves, sources, next_state = self.wiring.parted(choices)
        copies = [copy for copy in enumerate(sources, self.wiring.readers) if copy[0] != copy[1]]
        self._actions[sight] = Action(copies, self._moves(moves), next_state)
        return self._actions[sight]

    def _moves(self, choices: Sequence[int]) -> list[int]:
        return [MOVES[choice] for choice in choices] + [STAY] * self.wiring.registers

    def __repr__(self) -> str:
        return listing(self.wiring, self.weights)
