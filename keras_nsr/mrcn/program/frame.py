"""The memory around a controller: heads on rings, and the loop over the steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, combinations
from operator import add, itemgetter
from string import ascii_lowercase
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sympy

from keras_nsr._core.symbols import numbered
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import STAY
from keras_nsr.mrcn.machine.memory import BLANK

STOPPED = -1  # the state after a step that was always the last. No step follows from it

Lists: TypeAlias = Sequence[Sequence[Any]]  # a function's arguments, all of one length
Ends: TypeAlias = tuple[tuple[bool, bool], ...]  # whether each head is on its first and last cell


class Sight(NamedTuple):
    """What a controller sees.

    Attributes:
        readings: The symbols under the read heads. Of numbers, it sees only the sign of the
            difference of each two of its *values*: those under the heads and in the registers.
        ends: For each head.
    """

    readings: tuple[int, ...]
    ends: Ends

    @property
    def flags(self) -> list[int]:
        """`ends` as ones and zeros."""
        return [int(flag) for pair in self.ends for flag in pair]


class Action(NamedTuple):
    """What a controller does.

    Attributes:
        writes: For each write head and register, a symbol, or of numbers the index of the value to
            copy. `BLANK` writes nothing.
        moves: -1, 0 or 1 for each head.
        state: The next one.
    """

    writes: tuple[int, ...]
    moves: tuple[int, ...]
    state: int


Controller: TypeAlias = Callable[[int, Sight], Action | None]  # in a state. `None` if it is stuck


class Run(NamedTuple):
    """The output column, and the last step that changed it."""

    output: list[Any]
    steps: int


@dataclass(frozen=True)
class Frame:
    """All of a machine but its controller, which starts in state 0.

    In a step the controller looks, the write heads and the registers are written to in turn, and
    the heads move.

    Attributes:
        read_heads: How many are on each input column.
        write_heads: How many are on the output column.
        output_length: A formula in `n`.
        steps: Likewise, how many it runs.
        first_moves: The move that each head makes from its first cell, before the first step.
        in_place: Whether the output starts as a copy of the first input, and not blank.
        holds_numbers: Whether it compares and copies any numbers, or reads and writes symbols.
        registers: How many. Each holds a number, at first the input's first.
    """

    read_heads: tuple[int, ...]
    write_heads: int
    output_length: sympy.Expr
    steps: sympy.Expr
    first_moves: tuple[int, ...]
    in_place: bool
    holds_numbers: bool = False
    registers: int = 0

    @property
    def readers(self) -> int:
        return sum(self.read_heads)

    @property
    def heads(self) -> int:
        return self.readers + self.write_heads

    @property
    def columns(self) -> list[int]:
        """That of each value. The output follows the inputs, and a register is a ring of one."""
        counts = [*self.read_heads, self.write_heads, *[1] * self.registers]
        return [column for column, count in enumerate(counts) for _ in range(count)]

    @property
    def list_names(self) -> list[str]:
        inputs = range(len(self.read_heads))
        return [ascii_lowercase[i] if i < len(ascii_lowercase) else f"x{i}_" for i in inputs]

    @property
    def names(self) -> list[str]:
        """Of the values: `a` is on the first list, `out` on the output, and `r` is a register."""
        counts = [*self.read_heads, self.write_heads, self.registers]
        return list(chain(*map(numbered, [*self.list_names, "out", "r"], counts)))

    def action_of(self, row: Sequence[int]) -> Action:
        """From the writes, the moves and the next state, side by side."""
        takers = self.write_heads + self.registers
        return Action(tuple(row[:takers]), tuple(row[takers:-1]), row[-1])

    def load(self, lists: Lists, width: int) -> list[Any]:
        """Every column before the first step, end to end, with `width` cells of output."""
        first = lists[0]
        copied = first[:width] if self.in_place else []
        filling = first[-1] if self.holds_numbers else BLANK
        output = [*copied, *[filling] * (width - len(copied))]
        return [*chain(*lists), *output, *[first[0]] * self.registers]

    def run(self, controller: Controller, lists: Lists, steps: int, width: int) -> Run | None:
        """`None` if the controller is stuck, or leaves one of the `width` output cells blank."""
        return _Runner(self, Rings(self, len(lists[0]), width), controller).run(lists, steps)

    def runs(self, controller: Controller, x: np.ndarray) -> Iterator[Run | None]:
        """To the end, for each of the cases `(rows, columns, n)` in turn."""
        steps, width = self.sizes_at(x.shape[2])
        runner = _Runner(self, Rings(self, x.shape[2], width), controller)
        return (runner.run(lists.tolist(), steps) for lists in x)

    def sizes_at(self, n: int) -> tuple[int, int]:
        """The steps, and the output's length."""
        return sizes.count(self.steps, n), sizes.count(self.output_length, n)


class Rings:
    """Where the columns lie in `Frame.load`, for inputs of length `n`. A place is an index there.

    Attributes:
        size: How many places there are.
        width: How many are the output column's.
        output: Those places.
        lengths: That of each value's column.
        firsts: The place of its first cell.
        starts: Each value's place before the first step.
    """

    def __init__(self, frame: Frame, n: int, width: int) -> None:
        inputs = len(frame.read_heads)
        lengths = [n] * inputs + [width] + [1] * frame.registers
        firsts = [0, *accumulate(lengths)]
        self.size, self.width = firsts[-1], width
        self.output = slice(firsts[inputs], firsts[inputs + 1])
        self.lengths = [lengths[column] for column in frame.columns]
        self.firsts = [firsts[column] for column in frame.columns]
        moves = [*frame.first_moves, *[STAY] * frame.registers]
        self.starts = [self.moved(i, self.firsts[i], move) for i, move in enumerate(moves)]

    def moved(self, head: int, place: Any, move: Any) -> Any:
        first = self.firsts[head]
        return first + (place - first + move) % self.lengths[head]

    def ends(self, head: int, place: Any) -> tuple[Any, Any]:
        """Whether the place is the first of the head's column, and whether the last."""
        first = self.firsts[head]
        return place == first, place == first + self.lengths[head] - 1


class _Runner:
    """Runs on Python's own numbers. It asks the controller only once for each state and sight."""

    def __init__(self, frame: Frame, rings: Rings, controller: Controller) -> None:
        self._frame, self._rings, self._controller = frame, rings, controller
        self._pairs = list(combinations(range(len(rings.starts)), 2))
        self._readers, self._heads = frame.readers, frame.heads
        self._effects: dict[Any, Any] = {}

        self._ends = [(False, False)] * rings.size
        for head, (first, length) in enumerate(zip(rings.firsts, rings.lengths, strict=True)):
            for place in (first, first + length - 1):
                self._ends[place] = rings.ends(head, place)

    def run(self, lists: Lists, steps: int) -> Run | None:
        cells = self._frame.load(lists, self._rings.width)
        copies, readers, heads = self._frame.holds_numbers, self._readers, self._heads
        places, state, last_change = self._rings.starts, 0, 0
        for step in range(1, steps + 1):
            look = itemgetter(*places, 0)  # one more, as a single place would give no tuple
            values = look(cells)
            readings = self._signs(values) if copies else values[:readers]
            key = (state, readings, look(self._ends))
            effect = self._effects.get(key) or self._new_effect(key, places)
            if effect is None:
                return None

            writes, shifts, state = effect
            for taker, choice in writes:
                place, value = places[taker], values[choice] if copies else choice
                if taker < heads and cells[place] != value:
                    last_change = step
                cells[place] = value
            places = list(map(add, places, shifts))
        output = cells[self._rings.output]
        return Run(output, last_change) if copies or BLANK not in output else None

    def _signs(self, values: Sequence[Any]) -> tuple[int, ...]:
        return tuple([(values[i] > values[k]) - (values[i] < values[k]) for i, k in self._pairs])

    def _new_effect(self, key: tuple[Any, ...], places: list[int]) -> Any:
        """The action, with what each move adds to a place. The sight shows whether it wraps."""
        state, readings, ends = key
        sight = Sight(readings, ends[: self._heads])
        if state == STOPPED or (action := self._controller(state, sight)) is None:
            return None
        writes = [write for write in enumerate(action.writes, self._readers) if write[1] != BLANK]
        moves = enumerate([*action.moves, *[STAY] * self._frame.registers])
        shifts = [self._rings.moved(i, places[i], move) - places[i] for i, move in moves]
        self._effects[key] = writes, shifts, action.state
        return self._effects[key]
