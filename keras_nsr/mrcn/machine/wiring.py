"""What a value machine's controller sees and decides, and where each is in its weights."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np

from keras_nsr._core.numerics import Tensor
from keras_nsr.mrcn.machine.addressing import FORWARD, MOVES

# Starting weights. Gradient descent seldom turns a head round, so each start draws its directions.
# The sizes were set on sorting and pooling; `python -m benchmarks.value_machine` judges a change.
_SPREAD = 0.4
_FIRST_MOVE_SPREAD = 6.0
FIRM = 7.0  # a head's logit for its direction
LOOSE = 2.0  # the same, where a head may have to learn to wait for another
_FORWARD_SHARE = 0.75
_KEEP = 2.5  # a cell's or a register's logit for keeping its value


class Weights(NamedTuple):
    """Logits. Where several starts train side by side, each has a further, last axis for them.

    Attributes:
        kernel: `(states, bits, logits)`.
        first_moves: `(heads, 3)`, for the move that each head makes before the first step.
    """

    kernel: Tensor
    first_moves: Tensor


class Question(NamedTuple):
    """How two values compare, or whether a head is on an end: its bits, and its answers."""

    bits: tuple[int, ...]
    answers: tuple[int, ...]


@dataclass(frozen=True)
class Wiring:
    """The controller's *values* are those under the read heads, the write heads and the registers.

    Its *bits* are, in this order: the sign bit of each pair of values, their zero bits, whether
    each head is on its column's first cell, whether on its last, and a constant 1.

    Its *decisions* are each head's move, the value that each write head and each register takes,
    and the next state.
    """

    read_heads: tuple[int, ...]
    write_heads: int
    registers: int
    states: int

    @cached_property
    def columns(self) -> list[int]:
        """The input column of each read head."""
        return [column for column, count in enumerate(self.read_heads) for _ in range(count)]

    @property
    def readers(self) -> int:
        return sum(self.read_heads)

    @property
    def heads(self) -> int:
        return self.readers + self.write_heads

    @property
    def values(self) -> int:
        return self.heads + self.registers

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(self.values), 2))

    @property
    def bits(self) -> int:
        return 2 * len(self.pairs) + 2 * self.heads + 1

    @cached_property
    def questions(self) -> list[Question]:
        """Each pair's sign, then whether each head is on a first cell, then whether on a last."""
        pairs = len(self.pairs)
        orders = [Question((i, pairs + i), (-1, 0, 1)) for i in range(pairs)]
        return orders + [Question((bit,), (0, 1)) for bit in range(2 * pairs, self.bits - 1)]

    def bits_for(self, answers: np.ndarray) -> np.ndarray:
        """From the answers to the `questions`, on the last axis."""
        signs, ends = answers[..., : len(self.pairs)], answers[..., len(self.pairs) :]
        return np.concatenate([signs, signs == 0, ends, np.ones_like(ends[..., :1])], axis=-1)

    @cached_property
    def decisions(self) -> list[slice]:
        """The logits of each."""
        takers = self.write_heads + self.registers
        sizes = [len(MOVES)] * self.heads + [self.values] * takers + [self.states]
        return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]

    def parted(self, decided: list[Tensor]) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """One item for each decision, as the moves, the values' sources and the next state."""
        return decided[: self.heads], decided[self.heads : -1], decided[-1]

    def start(self, rng: np.random.Generator, lean: float = FIRM) -> Weights:
        """Random weights, with which heads tend to walk one way and to change nothing."""
        kernel = rng.normal(0, _SPREAD, (self.states, self.bits, self.decisions[-1].stop))
        moves, sources, _ = self.parted([kernel[:, -1, logits] for logits in self.decisions])
        for bias in moves:
            direction = FORWARD if rng.random() < _FORWARD_SHARE else rng.choice(MOVES[:-1])
            bias[:, MOVES.index(direction)] += lean
        for own_value, bias in enumerate(sources, start=self.readers):
            bias[:, own_value] += _KEEP
        first_moves = rng.normal(0, _FIRST_MOVE_SPREAD, (self.heads, len(MOVES)))
        return Weights(kernel.astype("float32"), first_moves.astype("float32"))
