"""Programs with rates, such as a tariff or a moving average, from rounded or noisy labels.

No random edit draws a rate, and no program meets such labels exactly. So here each edit is
followed by least squares, and a program costs the nats that it takes to write it and its errors.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

import numpy as np

from keras_nsr.search.programs.examples import Examples, typical_size
from keras_nsr.search.programs.fitting import Fitter
from keras_nsr.search.programs.layout import (
    BRANCHES,
    CONDITION,
    CONSTANT,
    IF_FALSE,
    IF_TRUE,
    START,
    extreme_sign,
    without_dead_code,
)
from keras_nsr.search.programs.mutations import Mutator, with_a_split
from keras_nsr.search.programs.shortening import edits_of
from keras_nsr.search.values.target import Precision

# The numbers here were tuned on tariffs, moving averages and leaky sums.
_CHAINS = 4
_OF_EACH_KIND = 4  # mutants in a generation
_PATIENCE = 5  # generations without a better program
_MOST_GENERATIONS = 40
_SEARCH_LABELS, _FINAL_LABELS = 300, 4000
_MOST_STEPS = 12  # of a sequence
_NEWTON_STEPS = 5


def may_have_rates(examples: Examples) -> bool:
    """Whether the numbers have fractions, or the labels are so many that they may be rounded."""
    labels = examples.labels[examples.counted]
    return examples.grid < 1 or Precision.shown_by(labels).decimals is not None


def fitted_program(
    programs: np.ndarray, examples: Examples, rng: np.random.Generator
) -> np.ndarray:
    """The cheapest program found from `programs` and from a plain sum, with round numbers."""
    search = _Search(_sample(examples, _SEARCH_LABELS, rng), rng)
    plain_sum = np.zeros(examples.layout.shape)
    plain_sum[-examples.layout.units :, BRANCHES] = _plain_sums(examples)[:, None]
    (plain_sum,), _ = search.fitter.refitted([plain_sum], 4 * _NEWTON_STEPS)
    others, costs = search.fitter.refitted(programs, _NEWTON_STEPS)
    firsts = [plain_sum, plain_sum, *others[costs.argsort()]][:_CHAINS]
    evolved = [search.evolved(program) for program in firsts]

    final = _Search(_sample(examples, _FINAL_LABELS, rng), rng)
    found, costs = final.fitter.refitted(evolved, _NEWTON_STEPS)
    best = final.evolved(final.shortened(found[costs.argmin()]))
    return final.fitter.rounded(best)


def _sample(examples: Examples, labels: int, rng: np.random.Generator) -> Examples:
    """About so many labels, in float64."""
    steps = _MOST_STEPS if examples.counted[0].any() else examples.steps
    per_row = max(1.0, examples.counted[:steps].sum() / examples.rows)
    part = examples.part(rng.permutation(examples.rows)[: math.ceil(labels / per_row)], steps)
    return replace(part, inputs=part.inputs.astype(float), labels=part.labels.astype(float))


def _plain_sums(examples: Examples) -> np.ndarray:
    """For each output: a little of each item and of 1, and in a loop half of its last value."""
    layout = examples.layout
    sums = np.zeros((layout.units, layout.shape[-1]))
    sums[:, : layout.features] = 0.5 / layout.features
    sums[:, CONSTANT] = 1
    if layout.is_loop:
        sums[:, CONSTANT - layout.units : CONSTANT] = np.eye(layout.units) / 2
    return sums


class _Search:
    """Edits programs, and fits each edit to some examples."""

    def __init__(self, examples: Examples, rng: np.random.Generator) -> None:
        self._examples, self._layout, self._rng = examples, examples.layout, rng
        self._mutator = Mutator(examples, np.zeros(0), rng)
        self.fitter = Fitter(examples)

    def evolved(self, program: np.ndarray) -> np.ndarray:
        """The best of its mutants takes its place, until none has been better for a while."""
        cost, in_vain = np.inf, 0
        for _ in range(_MOST_GENERATIONS):
            mutants, costs = self.fitter.refitted([program, *self._mutants(program)], _NEWTON_STEPS)
            in_vain = in_vain + 1 if costs.min() > cost - 1 else 0
            program, cost = mutants[costs.argmin()], costs.min()
            if in_vain == _PATIENCE:
                break
        return program

    def shortened(self, program: np.ndarray) -> np.ndarray:
        """Takes the best of all the simplifying edits, while that lowers the cost."""
        while True:
            edits = {edit.tobytes(): edit for edit in edits_of(program, self._examples)}
            fitted, costs = self.fitter.refitted(edits.values(), 2)
            if costs.min() > costs[0] - 1:
                return fitted[0]
            program = fitted[costs.argmin()]

    def _mutants(self, program: np.ndarray) -> list[np.ndarray]:
        """Random edits that change its live code: new tiers, moved thresholds, simpler forms."""
        simpler = list(edits_of(program, self._examples))
        random = self._mutator.mutants(np.repeat(program[None], 8 * _OF_EACH_KIND, axis=0))
        kinds: list[Iterable[np.ndarray]] = [
            [self._with_a_tier(program) for _ in range(_OF_EACH_KIND)],
            [self._with_a_moved_threshold(program) for _ in range(_OF_EACH_KIND)],
            [simpler[index] for index in self._rng.permutation(len(simpler))],
            random,
        ]
        mutants: list[np.ndarray] = []
        for edits in kinds:
            live = (without_dead_code(edit, self._layout) for edit in edits)
            new = (edit for edit in live if not np.array_equal(edit, program))
            mutants += islice(new, _OF_EACH_KIND)
        return mutants

    def _with_a_tier(self, program: np.ndarray) -> np.ndarray:
        """An output gets a second sum, of a slightly different slope, past some threshold."""
        rng = self._rng
        output = -1 - rng.integers(self._layout.units)
        program = program.copy()
        if program[output, CONDITION].any() and rng.random() < 0.5:  # makes room for a third tier
            (program,) = with_a_split(program[None], self._layout, rng)

        kept = program[output, rng.choice([IF_TRUE, IF_FALSE])].copy()
        condition = self._drawn_condition(kept)
        slope = rng.choice([-0.1, 0.1])
        other = kept + slope * condition
        if rng.random() < 0.5:  # a `max` or a `min`, so that the two go on meeting at the threshold
            condition = np.sign(slope) * (other - kept)
        program[output, :START] = condition, other, kept
        return program

    def _drawn_condition(self, branch: np.ndarray) -> np.ndarray:
        """An item or a column of the branch, against another or against a value that it takes."""
        examples, layout, rng = self._examples, self._layout, self._rng
        is_read = (branch != 0) | (np.arange(len(branch)) < layout.features)
        column, other = rng.choice(np.flatnonzero(is_read[:CONSTANT]), 2)
        condition = np.zeros(len(branch))
        condition[column] = 1
        if other != column and rng.random() < 0.3:
            condition[other] = -1
        elif column < layout.inputs:
            condition[CONSTANT] = -rng.choice(examples.inputs[:, column].ravel())
        else:  # a register, whose values are like the labels
            condition[CONSTANT] = -rng.choice(examples.labels[examples.counted])
        return condition

    def _with_a_moved_threshold(self, program: np.ndarray) -> np.ndarray:
        """By anything from a thousandth of a typical item to all of one. No gradient moves it."""
        program = program.copy()
        has_threshold = program[:, CONDITION].any(axis=-1) & (extreme_sign(program) == 0)
        if has_threshold.any():
            size = typical_size(self._examples.inputs) * 10 ** self._rng.uniform(-3, 0)
            register = self._rng.choice(np.flatnonzero(has_threshold))
            program[register, CONDITION, CONSTANT] += self._rng.choice([-size, size])
        return program
