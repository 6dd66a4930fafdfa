"""How often a hardened MRCN is right, and after how many steps.

An *error rate* is the share of cases whose output is not exactly right.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from keras import ops

from keras_nsr._core.loops import repeat
from keras_nsr._core.numerics import Tensor
from keras_nsr.complexity.parse import parse
from keras_nsr.mrcn.estimate.batches import in_batches
from keras_nsr.mrcn.estimate.data import Batch
from keras_nsr.mrcn.estimate.result import Score
from keras_nsr.mrcn.machine.integer_machine import IntegerMachine, State
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.mrcn.machine.memory import BLANK

GOOD_ERROR_RATE = 1e-3  # the most that a learned machine may have on held-out cases
# A step counts as the last if its error rate is within this factor and this margin of the lowest.
# Without them, one rare mistake would move the count.
_FACTOR = 1.5
_MARGIN = 2e-4


@dataclass
class Profile:
    """A hardened machine's mistakes on some cases, after each step.

    Attributes:
        data: The cases.
        wrong: `(steps, cases)`: how many output cells are wrong or blank. Row 0 is after step 1.
        blank: Likewise, how many are blank.
    """

    data: Batch
    wrong: np.ndarray
    blank: np.ndarray

    @classmethod
    def of(cls, machine: MRCN, data: Batch, steps: int) -> "Profile":
        wrong, blank = in_batches(partial(_mistakes, machine, steps), data).T
        return cls(data, wrong, blank)

    def by_length(self, steps_at: Mapping[int, int]) -> "dict[int, Profile]":
        """The cases of each length `n`, as far as step `steps_at[n]`."""
        profiles = {}
        for n, steps in steps_at.items():
            rows = self.data.n == n
            wrong, blank = self.wrong[:steps, rows], self.blank[:steps, rows]
            profiles[n] = Profile(self.data.take(rows), wrong, blank)
        return profiles

    @property
    def steps(self) -> int:
        """How many were run."""
        return len(self.wrong)

    @property
    def error_rates(self) -> np.ndarray:
        """After each step."""
        return (self.wrong > 0).mean(axis=1)

    def error_rate_after(self, steps: int) -> float:
        """Past the steps that were run nothing is known, so there every case counts as wrong."""
        return self.error_rates[steps - 1] if steps <= self.steps else 1.0

    def steps_needed(self, margin: float = _MARGIN) -> int:
        """The first step at which the machine is as good as it ever gets."""
        error_rates = self.error_rates
        good_enough = error_rates <= error_rates.min() * _FACTOR + margin
        return int(np.argmax(good_enough)) + 1


def _mistakes(machine: MRCN, steps: int, cases: list[Tensor]) -> Tensor:
    """`(cases, steps, 2)`: how many output cells are wrong after each step, and how many blank."""
    x, y = cases
    runner = IntegerMachine(machine.cell, x, parse(machine.output_length))

    def count(cells: Tensor) -> Tensor:
        return ops.sum(ops.cast(ops.logical_and(cells, y >= 0), "int32"), axis=1)

    def step(index: Tensor, before: tuple[State, Tensor]) -> tuple[State, Tensor]:
        state, counts = before
        state = runner.step(state)
        output = runner.output(state)
        latest = ops.stack([count(output != y), count(output == BLANK)], axis=1)
        return state, ops.scatter_update(counts, ops.reshape(index, (1, 1)), latest[None])

    no_counts = ops.zeros((steps, runner.rows, 2), "int32")
    _, counts = repeat(steps, step, (runner.start(), no_counts))
    return ops.cast(ops.swapaxes(counts, 0, 1), "int16")


def profiles_of(
    machine: MRCN, cases: Mapping[int, Batch], steps_at: Mapping[int, int]
) -> dict[int, Profile]:
    """For the cases of each length `n`, as far as step `steps_at[n]`."""
    steps = {n: steps_at[n] for n in cases}
    joined = Batch.join(list(cases.values()))
    return Profile.of(machine, joined, max(steps.values())).by_length(steps)


def scores_of(machine: MRCN, cases: Mapping[int, Batch]) -> dict[int, Score]:
    """Of a hardened machine at each length, when it stops after its own number of steps."""
    profiles = profiles_of(machine, cases, {n: machine.steps_at(n) for n in cases})
    return {n: Score.of(profiles[n].wrong[-1], batch.y.shape[1]) for n, batch in cases.items()}
