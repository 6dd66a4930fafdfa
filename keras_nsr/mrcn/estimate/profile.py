"""How often a hardened MRCN is right, and after how many steps.

An *error rate* is the share of cases whose output is not exactly right.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from keras_nsr.mrcn.estimate.data import Batch
from keras_nsr.mrcn.estimate.result import Score
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.mrcn.machine.memory import BLANK

GOOD_ERROR_RATE = 1e-3  # the most that a learned machine may have on held-out cases
# A step counts as the last if its error rate is within this factor and this margin of the lowest.
# Without them, one rare mistake would move the count.
_FACTOR = 1.5
_MARGIN = 2e-4
_ROWS_AT_ONCE = 5000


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
        wrong = np.zeros((steps, len(data.x)), "uint16")
        blank = np.zeros_like(wrong)
        for first in range(0, len(data.x), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            x, y = data.take(rows)
            scored = y >= 0
            for index, snapshot in enumerate(machine.trace(x, steps)):
                wrong[index, rows] = (scored & (snapshot.output != y)).sum(axis=1)
                blank[index, rows] = (scored & (snapshot.output == BLANK)).sum(axis=1)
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


def score(machine: MRCN, data: Batch) -> Score:
    """Of a hardened machine on one length, when it stops after its own number of steps."""
    steps = machine.steps_at(data.x.shape[2])
    return Score.of(Profile.of(machine, data, steps).wrong[-1], data.y.shape[1])
