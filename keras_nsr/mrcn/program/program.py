"""A controller's step in its frame: what `Estimate.program` is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations, product
from typing import Any

import numpy as np

from keras_nsr import _migrate
from keras_nsr.mrcn.machine.memory import BLANK
from keras_nsr.mrcn.program.frame import Action, Frame, Lists, Rings, Run, Sight
from keras_nsr.mrcn.program.listing import listing
from keras_nsr.mrcn.program.step import key_of, states_of, table_of
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.values import to_floats

_FEW_VALUES = 5  # have 541 orders, on all of which a routine runs about as quickly as on one


@dataclass(frozen=True, repr=False, eq=False)
class MachineProgram:
    """A learned program: for each state and what the heads see, what to write and where to move.

    Printing it shows the table or the rules.

    Attributes:
        step: The controller's.
        frame: The heads, the registers, and the numbers of steps and of output cells.
        checked_up_to: The greatest length at which it was checked against the function.
    """

    step: Routine
    frame: Frame
    checked_up_to: int = 0
    _actions: dict[tuple[int, Sight], Action] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return {"step": self.step, "frame": self.frame, "checked_up_to": self.checked_up_to}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_migrate.program_attributes(state), _actions={})

    def __repr__(self) -> str:
        return listing(self.step, self.frame)

    @property
    def states(self) -> int:
        return len(states_of(self.step))

    def answer(self, lists: Lists) -> list[Any] | None:
        """For symbols, or any numbers that Python can compare. `None` if a table lacks a case."""
        steps, width = self.frame.sizes_at(len(lists[0]))
        run = self.after(steps, lists, width)
        return run and run.output

    def after(self, steps: int, lists: Lists, width: int) -> Run | None:
        """The machine after so many steps, with `width` cells in its output column."""
        return self.frame.run(self._action, lists, steps, width)

    def runs(self, x: np.ndarray) -> Iterator[Run | None]:
        """For each of the cases `(rows, columns, n)` in turn."""
        return self.frame.runs(self._action, x)

    def answers(self, x: np.ndarray) -> np.ndarray:
        """For many short cases `(rows, columns, n)`, all at once. It leaves unwritten cells -1.

        Raises:
            ValueError: If a table lacks a case.
        """
        frame, n = self.frame, x.shape[2]
        steps, width = frame.sizes_at(n)
        rings = Rings(frame, n, width)
        cells = np.array([frame.load(lists, width) for lists in x.tolist()], x.dtype)
        rows = np.arange(len(x))
        places = [np.full(len(x), place) for place in rings.starts]
        state: Any = 0  # and then one for each row
        for _ in range(steps):
            values = np.stack([cells[rows, place] for place in places])
            flags = [flag for head in range(frame.heads) for flag in rings.ends(head, places[head])]
            writes, moves, state = frame.action_of(self._decided(values, flags, state))
            for place, choice in zip(places[frame.readers :], writes, strict=True):
                written = values[choice, rows] if frame.holds_numbers else choice
                cells[rows, place] = np.where(choice == BLANK, cells[rows, place], written)
            for head, move in enumerate(moves):
                places[head] = rings.moved(head, places[head], move)
        return cells[:, rings.output]

    def _decided(self, values: np.ndarray, flags: Sequence[Any], state: Any) -> Any:
        """The step's writes, moves and next state. Each is `(rows,)`, as is each of its inputs."""
        others = np.broadcast_arrays(*flags, state, values[0])[:-1]
        columns = [*values, *(column.astype("float32") for column in others)]
        results: list[Any] = self.step.run([column[:, None] for column in columns])
        return np.array([to_floats(result, "float32")[:, 0] for result in results], int)

    def _action(self, state: int, sight: Sight) -> Action | None:
        """The step, for a frame that shows it one sight at a time."""
        if not self.frame.holds_numbers:
            row: Any = table_of(self.step).entries.get(key_of(state, sight))
            return row and self.frame.action_of(row)

        if (state, sight) not in self._actions:
            # The step only compares, so any numbers in the same order give the same action.
            count = len(self.frame.columns)
            orders = _all_orders(count) if count <= _FEW_VALUES else [sight.readings]
            values = np.array([_numbers_with(signs, count) for signs in orders], "float32")
            rows = self._decided(values.T, sight.flags, state).T.tolist()
            for signs, row in zip(orders, rows, strict=True):
                self._actions[state, Sight(signs, sight.ends)] = self.frame.action_of(row)
        return self._actions[state, sight]


@cache
def _all_orders(count: int) -> list[tuple[int, ...]]:
    """Of so many numbers, with ties. Each is the sign of the difference of each two."""
    cases = product(range(count), repeat=count)
    return list({tuple((a > b) - (a < b) for a, b in combinations(case, 2)) for case in cases})


def _numbers_with(signs: Sequence[int], count: int) -> list[int]:
    """Each is how many it exceeds, less how many exceed it."""
    numbers = [0] * count
    for (i, k), sign in zip(combinations(range(count), 2), signs, strict=True):
        numbers[i] += sign
        numbers[k] -= sign
    return numbers
