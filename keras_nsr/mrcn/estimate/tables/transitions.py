"""The entries of a table: what the heads see, and what the machine then does."""

from typing import NamedTuple, TypeAlias


class Cell(NamedTuple):
    """What a head sees. One that only writes sees no symbol."""

    symbol: int | None
    is_first: bool
    is_last: bool


Seen: TypeAlias = tuple[Cell, ...]  # by each head


class Action(NamedTuple):
    """One step.

    Attributes:
        writes: Pairs of a head and a symbol. A write that never lasted is left out.
        moves: -1, 0 or 1 for each head, or `None` for a step that was always the last.
        state: The next one.
    """

    writes: tuple[tuple[int, int], ...]
    moves: tuple[int, ...] | None
    state: int


Transitions: TypeAlias = list[dict[Seen, Action]]  # for each state; the run starts in state 0
