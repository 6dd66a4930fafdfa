"""What a program does away from its data: on shifted items, and on long runs of one item."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from keras_nsr.search.programs.examples import as_decimals
from keras_nsr.search.programs.layout import Layout, run, windows

FAR = 1000.0  # times the largest item: beyond any constant that fits the data
_ROUNDING = 1e-9  # of the largest number compared: what float64 may lose in a short loop
_SCREENING_ROWS = 50
_LONGEST_PERIOD = 12
_OPENING = 6  # items before a run, which leave the registers in no special state


@dataclass(frozen=True)
class Sequences:
    """What a program has been shown. A table has sequences of one step.

    Attributes:
        layout: That of the program.
        items: Finite floats of shape `(rows, steps, features)`, with any padding last.
        labelled: Of shape `(rows, steps)`: whether the output after that step has a label.
    """

    layout: Layout
    items: np.ndarray
    labelled: np.ndarray

    @staticmethod
    def of(layout: Layout, items: np.ndarray, labelled: np.ndarray) -> "Sequences | None":
        """Of the rows that are finite and have a label. `None` if there is no such row."""
        is_read = _up_to_the_last(labelled)
        items = np.where(is_read[..., None], as_decimals(items), 0.0)
        rows = labelled.any(axis=1) & np.isfinite(items).all(axis=(1, 2))
        if not rows.any():
            return None
        steps = is_read[rows].sum(axis=1).max()
        return Sequences(layout, items[rows, :steps], labelled[rows, :steps])

    @cached_property
    def lengths(self) -> list[int]:
        """Those that have a label, in order."""
        return (np.flatnonzero(self.labelled.any(axis=0)) + 1).tolist()

    @cached_property
    def is_read(self) -> np.ndarray:
        """Like `labelled`: whether a label depends on that step."""
        return _up_to_the_last(self.labelled)

    @cached_property
    def pool(self) -> np.ndarray:
        """All the items, as a table."""
        return self.items[self.is_read]

    @cached_property
    def size(self) -> float:
        return float(np.abs(self.pool).max()) or 1.0

    @cached_property
    def few(self) -> "Sequences":
        """Enough rows to rule out most wrong programs."""
        rows = slice(_SCREENING_ROWS)
        return replace(self, items=self.items[rows], labelled=self.labelled[rows])

    def drawn(self, rows: int, steps: int) -> np.ndarray:
        """New sequences of the same items. They are the same in every call.

        Every other one repeats three items, or else long ones would all have the same maximum.
        """
        rng = np.random.default_rng(0)
        choices = rng.integers(len(self.pool), size=(rows, steps))
        repeats = rng.integers(min(3, steps), size=choices[::2].shape)
        choices[::2] = np.take_along_axis(choices[::2], repeats, axis=1)
        return self.pool[choices]

    def with_lengths(self, lengths: Sequence[int]) -> "Sequences":
        """With drawn sequences that have labels at these lengths too."""
        if not lengths:
            return self
        items = self.drawn(_SCREENING_ROWS, max(lengths))
        labelled = np.broadcast_to(np.isin(np.arange(max(lengths)) + 1, lengths), items.shape[:2])
        items, labelled = map(stacked_sequences, (self.items, self.labelled), (items, labelled))
        return Sequences(self.layout, items, labelled)

    def answers(self, programs: np.ndarray, shift: np.ndarray | float = 0.0) -> np.ndarray:
        """Of shape `(programs, labels, units)`, once `shift` is added to each item."""
        return outputs(programs, self.items + shift, self.layout)[:, self.labelled]

    def alike(self, program: np.ndarray, others: np.ndarray) -> Iterator[np.ndarray]:
        """Those of `others` that give the program's answers, in their order."""
        own, *screened = self.few.answers(np.concatenate([[program], others]))
        plausible = others[[agree(own, answers) for answers in screened]]
        for other in plausible:
            if agree(*self.answers(np.array([program, other]))):
                yield other


def stacked_sequences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The rows of both. The shorter ones get zeros for their last steps."""
    steps = max(first.shape[1], second.shape[1])
    stacked = np.zeros(
        (len(first) + len(second), steps, *first.shape[2:]), np.result_type(first, second)
    )
    stacked[: len(first), : first.shape[1]] = first
    stacked[len(first) :, : second.shape[1]] = second
    return stacked


def _up_to_the_last(labelled: np.ndarray) -> np.ndarray:
    return np.logical_or.accumulate(labelled[:, ::-1], axis=1)[:, ::-1]


def outputs(programs: np.ndarray, items: np.ndarray, layout: Layout) -> np.ndarray:
    """Of shape `(programs, rows, steps, units)`, for items of shape `(rows, steps, features)`."""
    with np.errstate(all="ignore"):
        return run(programs, windows(items, layout.history), layout).transpose(0, 3, 1, 2)


def agree(a: np.ndarray, b: np.ndarray, operand_size: float = 0.0) -> bool:
    """Whether the numbers are finite, and equal but for their rounding or their operands'."""
    with np.errstate(all="ignore"):
        gap = np.abs(a - b).max()
        return bool(np.isfinite(gap) and gap <= _ROUNDING * max(np.abs(a).max(), operand_size))


def directions(features: int) -> np.ndarray:
    """Ways to move an item: each column alone, and all together."""
    return np.unique(np.vstack([np.eye(features), np.ones(features)]), axis=0)


class Side(NamedTuple):
    """A way out of the data: by adding more and more of `sign * direction` to every item."""

    direction: tuple[float, ...]
    sign: int


def uneven_sides(program: np.ndarray, shown: Sequences) -> set[Side]:
    """Those on which the items meet a constant of the program, or a 0.

    Add c to every item, and a maximum rises by c, whatever c is. One that starts at 0 does so
    only while c is above some value.
    """
    ways = map(tuple, directions(shown.layout.features).tolist())
    sides = [Side(direction, sign) for direction in ways for sign in (1, -1)]
    samples = (shown.few, shown)
    return {side for side in sides if not all(_is_even(program, rows, side) for rows in samples)}


def unshown_sides(program: np.ndarray, shown: Sequences) -> list[Side]:
    """Those with a constant that lies beyond all the data, as the opposite side is even."""
    uneven = uneven_sides(program, shown)
    return sorted(side for side in uneven if side._replace(sign=-side.sign) not in uneven)


def _is_even(program: np.ndarray, shown: Sequences, side: Side) -> bool:
    """Whether the answers lie on a line, for no shift, a small one and a large one."""
    step = side.sign * shown.size * np.array(side.direction)
    at_rest, near, far = (shown.answers(program[None], times * step) for times in (0, 1, FAR))
    with np.errstate(all="ignore"):
        return agree(far, at_rest + FAR * (near - at_rest), shown.size)


def period(program: np.ndarray, shown: Sequences) -> int:
    """The steps after which a clock in the loop comes round, or 1 if it has no clock.

    A clock, such as a register that changes its sign at each step, swings the output whichever
    item is repeated. A remainder does not, as it rests on zeros.
    """
    repeated = np.vstack([np.zeros_like(shown.pool[:1]), shown.drawn(3, 1)[:, 0]])
    openings = shown.drawn(8, _OPENING)
    steps = shown.layout.history + 5 * _LONGEST_PERIOD
    runs = np.concatenate([_followed_by(openings, item, steps) for item in repeated])
    (found,) = outputs(program[None], runs, shown.layout)
    late = found[:, -4 * _LONGEST_PERIOD :]
    if not _swings(late).reshape(len(repeated), -1).any(axis=1).all():
        return 1
    for stride in range(2, _LONGEST_PERIOD + 1):
        if not any(_swings(late[:, phase::stride]).any() for phase in range(stride)):
            return stride
    return 1


def _followed_by(items: np.ndarray, item: np.ndarray, steps: int) -> np.ndarray:
    return np.concatenate([items, np.tile(item, (len(items), steps, 1))], axis=1)


def _swings(values: np.ndarray) -> np.ndarray:
    """For each row and unit, whether its curve along the steps bends both ways."""
    with np.errstate(all="ignore"):
        bends = np.diff(values, 2, axis=1)
        noise = _ROUNDING * np.abs(values).max(axis=1, keepdims=True)
        return (bends > noise).any(axis=1) & (bends < -noise).any(axis=1)
