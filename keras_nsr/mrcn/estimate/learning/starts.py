"""The machines that the search starts: their budgets of steps, their heads, and how those walk.

Gradient descent seldom turns a head round, and a generous budget invites a slow program. So the
starts have heads that walk each way, and the tightest budget comes first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy

from keras_nsr.complexity.parse import N
from keras_nsr.mrcn.machine.addressing import BACK, FORWARD, STAY

ONE_PASS = 0  # the level of the tightest budget
TWO_PASSES = 1
_SPARE_STEPS = 2  # so that a head may wait or turn
_LEVELS_PER_HEAD = 1.5  # a second head on each column is tried after one more level, before two


@dataclass(frozen=True)
class CellOptions:
    """The options of `MRCNCell` that a user may fix. `None` leaves one to the search."""

    units: int
    read_heads: Sequence[int] | None
    write_heads: int
    registers: int
    addressing: str
    output_heads: int
    in_place: bool
    directions: Sequence[int] | None
    state_grid: float | None


class Design(NamedTuple):
    """What a group of starts share. They differ in their heads' directions."""

    level: int  # of the budget
    read_heads: tuple[int, ...]


def budget(level: int, output_length: sympy.Expr) -> sympy.Expr:
    """One pass; then one to read and one to write; then twice as many steps at each level."""
    if level == ONE_PASS:
        return sympy.Max(N, output_length) + _SPARE_STEPS
    return 2 ** (level - TWO_PASSES) * (N + output_length + _SPARE_STEPS)


def designs(options: CellOptions, columns: int, top_level: int) -> list[Design]:
    """Every design up to the budget `top_level`, the cheapest first."""
    levels = range(top_level + 1)
    if options.read_heads is not None:
        return [Design(level, tuple(options.read_heads)) for level in levels]

    def cost(design: Design) -> float:
        return design.level + _LEVELS_PER_HEAD * design.read_heads[0]

    one_head = [Design(level, (1,) * columns) for level in levels]
    two_heads = [Design(level, (2,) * columns) for level in levels]
    return sorted(one_head + two_heads, key=cost)


def directions(
    options: CellOptions, read_heads: tuple[int, ...], output_length: sympy.Expr
) -> list[tuple[int, ...]]:
    """The values of `MRCNCell`'s `directions` to try, the most promising first."""
    if options.directions is not None:
        return [tuple(options.directions)]
    readers = sum(read_heads) + options.output_heads

    def alternating(odd: int) -> tuple[int, ...]:
        return tuple(odd if head % 2 else FORWARD for head in range(readers))

    all_forward, all_back = (FORWARD,) * readers, (BACK,) * readers
    if options.read_heads is None and max(read_heads) > 1:
        # A second head that walks with the first would see nothing new.
        walks = [(alternating(BACK), FORWARD), (alternating(STAY), FORWARD)]
    else:
        walks = [
            (all_forward, FORWARD),
            (all_forward, BACK),
            (all_back, BACK),
            (all_back, FORWARD),
            (alternating(BACK), FORWARD),
        ]

    distinct = []
    for reading, writing in walks:
        if output_length == 1:  # the write head has nowhere to go
            writing = FORWARD
        all_heads = reading + (writing,) * options.write_heads
        if all_heads not in distinct:
            distinct.append(all_heads)
    return distinct
