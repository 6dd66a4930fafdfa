"""How often the hardened machine is right, and after how many steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_nsr.mrcn.estimate.dataset import Batch
from keras_nsr.mrcn.machine.layer import MRCN

TOLERANCE = 2e-4  # share of the cases that may still change for the better after the counted step
_ROWS = 5000


class Score(NamedTuple):
    """The paper's three measures at one length."""

    exact_match: float
    digit_accuracy: float
    cases: int
    digits: int


@dataclass
class Profile:
    """After `t + 1` steps, `wrong[t, row]` cells are wrong or blank, `blank[t, row]` blank."""

    data: Batch
    wrong: np.ndarray
    blank: np.ndarray

    @classmethod
    def of(cls, machine: MRCN, data: Batch, steps: int) -> "Profile":
        counts = np.zeros((2, steps, len(data.x)), "uint16")
        for start in range(0, len(data.x), _ROWS):
            rows = slice(start, start + _ROWS)
            x, y = data.x[rows], data.y[rows]
            for t, step in enumerate(machine.trace(x, steps)):
                counts[:, t, rows] = (np.stack([step.output != y, step.output < 0]) & (y >= 0)).sum(
                    2
                )
        return cls(data, *counts)

    def by_length(self, budget: Mapping[int, int]) -> "dict[int, Profile]":
        def part(rows: np.ndarray, steps: int) -> Profile:
            return Profile(self.data.take(rows), self.wrong[:steps, rows], self.blank[:steps, rows])

        return {n: part(self.data.n == n, steps) for n, steps in budget.items()}

    @property
    def errors(self) -> np.ndarray:
        """The share of the cases that are not exactly right, after each step."""
        return (self.wrong > 0).mean(axis=1)

    def count(self, tolerance: float = TOLERANCE) -> int:
        """The first step at which the machine is as good as it ever gets."""
        errors = self.errors
        return int(np.argmax(errors <= errors.min() * 1.5 + tolerance)) + 1


def score(machine: MRCN, data: Batch) -> Score:
    """Of a hardened machine on one length, when it stops after its own number of steps."""
    wrong = Profile.of(machine, data, machine.steps_at(data.x.shape[2])).wrong[-1]
    return Score(
        float(np.mean(wrong == 0)), float(1 - wrong.sum() / data.y.size), len(wrong), data.y.size
    )
