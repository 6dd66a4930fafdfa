"""A finite-state transducer, and how it stands to some traces.

A table is the case of one state, with traces of one step. An *entry* is a state with one symbol
for each input.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

UNKNOWN = -1


@dataclass(frozen=True)
class Traces:
    """Sequences of symbols, with the padding last, and the answers that are due.

    Attributes:
        symbols: Of shape `(rows, steps, inputs)`.
        answers: Of shape `(rows, steps)`: a class, or `UNKNOWN` where none is due.
        is_sure: Like `answers`. One that is not sure only breaks ties.
        classes: A number above every answer.
        is_doubtful: Like `answers`, or one for all: whether a step's symbols may be misread.
    """

    symbols: np.ndarray
    answers: np.ndarray
    is_sure: np.ndarray
    classes: int
    is_doubtful: np.ndarray | bool = False

    @cached_property
    def is_due(self) -> np.ndarray:
        return self.answers != UNKNOWN

    @cached_property
    def weights(self) -> np.ndarray:
        """Of each answer: 1 if it is sure. All the others together weigh less than a half."""
        unsure = self.is_due & ~self.is_sure
        return self.is_due * np.where(unsure, 0.4 / max(1, unsure.sum()), 1.0)

    @cached_property
    def later_weights(self) -> np.ndarray:
        """For each step, the largest weight among the answers after it."""
        shifted = np.pad(self.weights[:, 1:], [(0, 0), (0, 1)])
        return np.maximum.accumulate(shifted[:, ::-1], axis=1)[:, ::-1]

    @cached_property
    def is_read(self) -> np.ndarray:
        """For each step, whether an answer depends on it."""
        return self.is_due | (self.later_weights > 0)

    def first(self, rows: int) -> "Traces":
        return Traces(self.symbols[:rows], self.answers[:rows], self.is_sure[:rows], self.classes)


@dataclass(frozen=True)
class Machine:
    """Where each entry leads. It starts in state 0, and its answers follow from the traces.

    Attributes:
        moves: Of shape `(states, *sizes)`, with a size for each input: the next state, or
            `UNKNOWN`.
        legends: Of shape `(inputs, symbols)`: each symbol's place on its input's axis of `moves`.
    """

    moves: np.ndarray
    legends: np.ndarray

    @property
    def states(self) -> int:
        return len(self.moves)

    @property
    def keys(self) -> int:
        """The number of entries of one state."""
        return math.prod(self.moves.shape[1:])


@dataclass(frozen=True)
class Run:
    """A machine on some traces. A row that makes an unknown move stays in a sink, and is wrong."""

    machine: Machine
    traces: Traces

    @cached_property
    def places(self) -> list[np.ndarray]:
        """For each input, the place of each step's symbol."""
        legends, symbols = self.machine.legends, self.traces.symbols
        return [legend[symbols[..., index]] for index, legend in enumerate(legends)]

    @cached_property
    def keys(self) -> np.ndarray:
        """For each step, its entry's place among those of a state."""
        return np.ravel_multi_index(self.places, self.machine.moves.shape[1:], mode="clip")

    @cached_property
    def _moves(self) -> np.ndarray:
        """By state and key, with the sink as one more state."""
        machine = self.machine
        moves = np.vstack([machine.moves.reshape(machine.states, -1), [UNKNOWN] * machine.keys])
        return np.where(moves == UNKNOWN, machine.states, moves)

    @cached_property
    def states(self) -> np.ndarray:
        """Before each step."""
        states = np.zeros(self.keys.shape[::-1], int)
        for step, keys in enumerate(self.keys.T[:-1]):
            states[step + 1] = self._moves[states[step], keys]
        return states.T

    @cached_property
    def entries(self) -> np.ndarray:
        """That of each step, as a flat index."""
        return self.states * self.machine.keys + self.keys

    def totals(self, weights: np.ndarray) -> np.ndarray:
        """For each entry, the sum of the weights of the steps that use it."""
        moves = self.machine.moves
        totals = np.bincount(self.entries.ravel(), weights.ravel(), moves.size)
        return totals[: moves.size].reshape(moves.shape)

    @cached_property
    def votes(self) -> np.ndarray:
        """For each entry, the weight of each answer."""
        traces, moves = self.traces, self.machine.moves
        places = (self.entries * traces.classes + traces.answers)[traces.is_due]
        size = moves.size * traces.classes
        votes = np.bincount(places, traces.weights[traces.is_due], size)
        return votes[:size].reshape(*moves.shape, traces.classes)

    @cached_property
    def answers(self) -> np.ndarray:
        """For each entry the one with the most weight, or `UNKNOWN`."""
        return np.where(self.votes.any(axis=-1), self.votes.argmax(axis=-1), UNKNOWN)

    @cached_property
    def given(self) -> np.ndarray:
        """For each step, its entry's answer."""
        return np.append(self.answers, [UNKNOWN] * self.machine.keys)[self.entries]

    @cached_property
    def is_wrong(self) -> np.ndarray:
        """For each step, whether another answer is due."""
        return self.traces.is_due & (self.given != self.traces.answers)

    @cached_property
    def errors(self) -> float:
        """The weight of the answers that it gets wrong. One that it cannot give counts in full."""
        is_lost = self.traces.is_due & (self.states == self.machine.states)
        missed = self.traces.weights[~is_lost].sum() - self.votes.max(axis=-1).sum()
        return float(missed + is_lost.sum())

    @cached_property
    def size(self) -> int:
        """The number of entries that it uses."""
        return int(np.count_nonzero(self.totals(self.traces.is_read)))

    def errors_by_move(self, unknown_is_wrong: bool) -> np.ndarray:
        """For each entry and each state: the errors afterwards, if the entry led to that state.

        Each use of the entry is changed alone, so all follow from one pass from the last step back.
        """
        machine, traces = self.machine, self.traces
        answers = np.vstack([self.answers.reshape(machine.states, -1), [UNKNOWN] * machine.keys])
        totals = np.zeros((self._moves.size, machine.states + 1))
        later = np.zeros((len(self.keys), machine.states + 1))  # by row, and state after the step
        for step in reversed(range(self.keys.shape[1])):
            np.add.at(totals, self.entries[:, step], later)
            given = answers[:, self.keys[:, step]].T
            is_wrong = given != traces.answers[:, step, None]
            is_wrong &= unknown_is_wrong | (given != UNKNOWN)
            later = np.take_along_axis(later, self._moves[:, self.keys[:, step]].T, axis=1)
            later += is_wrong * traces.weights[:, step, None]
        return totals[: machine.moves.size, :-1].reshape(*machine.moves.shape, machine.states)

    def at_own_moves(self, by_move: np.ndarray) -> np.ndarray:
        """From a number for each entry and each state, that of the state which it leads to."""
        return np.take_along_axis(by_move, self.machine.moves[..., None], axis=-1)[..., 0]

    def pruned(self) -> "Run":
        """Without the moves that no answer depends on."""
        is_used = self.totals(self.traces.later_weights) > 0
        return self.with_moves(np.where(is_used, self.machine.moves, UNKNOWN))

    def with_moves(self, moves: np.ndarray) -> "Run":
        return Run(replace(self.machine, moves=moves), self.traces)
