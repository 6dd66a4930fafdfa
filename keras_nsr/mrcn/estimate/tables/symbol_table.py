"""A machine's program as a Mealy machine, and running it."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add, getitem, mod

import sympy

from keras_nsr.mrcn.estimate.tables.symbol_listing import listing
from keras_nsr.mrcn.estimate.tables.transitions import Cell, Transitions
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.memory import BLANK, Layout


@dataclass(frozen=True, repr=False)
class SymbolTable:
    """A learned program: for each state and what the heads see, what to write and where to move.

    Printing it shows the table.

    Attributes:
        transitions: For each state, the action for each sight that it has met.
        layout: The machine's heads.
        output_length: A formula in `n`.
        steps: Likewise, how many it runs.
        checked_up_to: The greatest length at which it was checked against the function.
    """

    transitions: Transitions
    layout: Layout
    output_length: sympy.Expr
    steps: sympy.Expr
    checked_up_to: int = 0

    @property
    def states(self) -> int:
        return len(self.transitions)

    def answer(self, lists: Sequence[Sequence[int]]) -> list[int] | None:
        """For lists of symbols. `None` if the run meets a case that the table lacks."""
        n = len(lists[0])
        return self.after(sizes.count(self.steps, n), lists, sizes.count(self.output_length, n))

    def after(self, steps: int, lists: Sequence[Sequence[int]], width: int) -> list[int] | None:
        """The `width` output cells after so many steps."""
        output = [*(lists[0] if self.layout.in_place else ()), *[BLANK] * width][:width]
        columns = [self._cells(column) for column in (*lists, [None] * width)]
        tapes = [columns[column] for column in self.layout.columns]
        lengths = [len(tape) for tape in tapes]
        places, state = [0] * len(tapes), 0
        for steps_left in reversed(range(steps)):
            action = self.transitions[state].get(tuple(map(getitem, tapes, places)))
            if action is None:
                return None
            writes, moves, state = action
            for head, symbol in writes:
                output[places[head]] = symbol
            if moves is not None:
                places = list(map(mod, map(add, places, moves), lengths))
            elif steps_left:
                return None
        return None if BLANK in output else output

    def _cells(self, symbols: Sequence[int | None]) -> list[Cell]:
        inner = {symbol: Cell(symbol, False, False) for symbol in set(symbols)}
        cells = [inner[symbol] for symbol in symbols]
        cells[0] = cells[0]._replace(is_first=True)
        cells[-1] = cells[-1]._replace(is_last=True)
        return cells

    def __repr__(self) -> str:
        return listing(self.transitions, self.layout)
