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
from keras_nsr.search.programs.layout import (
    BRANCHES,
    CONDITION,
    CONSTANT,
    IF_FALSE,
    IF_TRUE,
    START,
    Layout,
    extreme_sign,
    has_threshold,
    run,
    without_dead_code,
)
from keras_nsr.search.programs.mutations import Mutator, with_a_split
from keras_nsr.search.programs.rounding import RATE_DECIMALS, rounder_numbers
from keras_nsr.search.programs.shortening import edits_of
from keras_nsr.search.regression import robust_fit
from keras_nsr.search.round_numbers import description_length
from keras_nsr.search.values.target import Precision

# The numbers here were tuned on tariffs, moving averages and leaky sums.
_CHAINS = 4
_OF_EACH_KIND = 4  # mutants in a generation
_PATIENCE = 5  # generations without a better program
_MOST_GENERATIONS = 40
_SEARCH_LABELS, _FINAL_LABELS = 300, 4000
_MOST_STEPS = 12  # of a sequence
_NEWTON_STEPS = 5

_MOST_NUMBERS = 16  # that are fitted in one program. It is no rule with more
_NUDGE = 1e-6  # for a slope by finite differences
_PER_NUMBER = 8.0  # nats: about two digits and their place. Noise alone saves less than that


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
        self._mutator = Mutator(examples, rng)
        self.fitter = _Fitter(examples)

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
        if has_threshold(program).any():
            size = typical_size(self._examples.inputs) * 10 ** self._rng.uniform(-3, 0)
            register = self._rng.choice(np.flatnonzero(has_threshold(program)))
            program[register, CONDITION, CONSTANT] += self._rng.choice([-size, size])
        return program


class _Fitter:
    """Fits programs to float64 examples. A cost is the nats to write a program and its errors."""

    def __init__(self, examples: Examples) -> None:
        self._examples, self._layout = examples, examples.layout
        self._labels = examples.labels[examples.counted]
        self._units = np.ones(self._layout.shape)  # of each number
        self._units[..., CONSTANT] = typical_size(self._labels)
        self._least_error = max(examples.tolerance, 1e-9 * typical_size(self._labels))

    def _residuals(self, programs: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            outputs = run(programs, self._examples.inputs, self._layout)
        residuals = self._labels - outputs[:, self._examples.counted]
        return np.clip(np.nan_to_num(residuals, nan=1e30), -1e30, 1e30)

    def _costs(self, programs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """The errors are written as Laplace's noise, on which a few outliers have little hold."""
        errors = np.maximum(np.abs(residuals).mean(axis=1), self._least_error)
        signs = extreme_sign(programs)
        has_branches = programs[:, :, CONDITION].any(axis=-1)
        conditions = np.count_nonzero(programs[:, :, CONDITION], axis=-1) * (signs == 0)
        numbers = _free_numbers(programs).sum(axis=(1, 2, 3)) + conditions.sum(axis=1)
        length = _PER_NUMBER * (numbers + has_branches.sum(axis=1) / 2)
        return len(self._labels) * np.log(errors) + length

    def _slopes(self, programs: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Of the outputs, along each direction: of shape `(programs, directions, labels)`."""
        nudged = programs[:, None] + _NUDGE * directions
        is_used = directions.any(axis=(2, 3, 4))
        slopes = np.zeros((*is_used.shape, len(self._labels)))
        before = self._residuals(programs)[np.nonzero(is_used)[0]]
        slopes[is_used] = (before - self._residuals(nudged[is_used])) / _NUDGE
        return slopes

    def _directions(self, programs: np.ndarray) -> np.ndarray:
        """For each program and each of its free numbers, what a step in that number adds to it."""
        is_free = _free_numbers(programs)
        count = max(1, is_free.sum(axis=(1, 2, 3)).max())
        directions = np.zeros((len(programs), count, *programs.shape[1:]))
        for program, free, own in zip(programs, is_free, directions, strict=True):
            places = np.nonzero(free)
            own[(np.arange(free.sum()), *places)] = self._units[places]
            is_plain = ~program[:, CONDITION].any(axis=-1)
            own[:, is_plain, IF_FALSE] = own[:, is_plain, IF_TRUE]
            gaps = own[:, :, IF_TRUE] - own[:, :, IF_FALSE]
            own[:, :, CONDITION] = extreme_sign(program)[:, None] * gaps
        return directions

    def refitted(self, programs: Iterable[np.ndarray], steps: int) -> tuple[np.ndarray, np.ndarray]:
        """After so many steps of Levenberg and Marquardt's method; and their costs."""
        fitted = np.array([without_dead_code(program, self._layout) for program in programs])
        fitted[_free_numbers(fitted).sum(axis=(1, 2, 3)) > _MOST_NUMBERS] = 0
        signs, directions = extreme_sign(fitted), self._directions(fitted)
        residuals, damping = self._residuals(fitted), np.full(len(fitted), 1e-4)
        for _ in range(steps):
            change = _damped_step(self._slopes(fitted, directions), residuals, damping)
            moved = _with_extremes(fitted + np.einsum("pd,pd...->p...", change, directions), signs)
            new_residuals = self._residuals(moved)
            is_better = np.abs(new_residuals).sum(axis=1) < np.abs(residuals).sum(axis=1)
            fitted[is_better], residuals[is_better] = moved[is_better], new_residuals[is_better]
            damping *= np.where(is_better, 0.01, 100)
        return fitted, self._costs(fitted, residuals)

    def rounded(self, program: np.ndarray) -> np.ndarray:
        """With the roundest thresholds, and then numbers, that the noise leaves room for."""
        program, is_unit = _in_units_of_readers(program, self._layout)
        program = self._with_round_thresholds(program)
        both = self._with_round_numbers(program, is_unit), program
        choices = np.array([self._as_saved(choice, extreme_sign(program)) for choice in both])
        rounder, plain = self._costs(choices, self._residuals(choices))
        # Rounding takes the outputs to be linear in the numbers, which may fail for a long move.
        return choices[0 if rounder <= plain + _PER_NUMBER * np.count_nonzero(program) else 1]

    def _with_round_thresholds(self, program: np.ndarray) -> np.ndarray:
        program = program.copy()
        for register in np.flatnonzero(extreme_sign(program) == 0):
            condition = program[register, CONDITION]
            condition /= np.abs(condition[:CONSTANT]).max() or 1
            condition[:CONSTANT] = condition[:CONSTANT].round()
            numbers = np.array([*rounder_numbers(condition[CONSTANT]), condition[CONSTANT]])
            choices = np.repeat(program[None], len(numbers), axis=0)
            choices[:, register, CONDITION, CONSTANT] = numbers
            lengths = list(map(description_length, numbers[:, None] * self._examples.grid))
            program = choices[np.argmin(self._costs(choices, self._residuals(choices)) + lengths)]
        return program

    def _with_round_numbers(self, program: np.ndarray, is_fixed: np.ndarray) -> np.ndarray:
        (is_free,) = _free_numbers(program[None])
        if not is_free.any():
            return program
        to_written = np.ones(program.shape)  # a constant is rounded in the data's own units
        to_written[..., CONSTANT] = self._examples.grid
        (slopes,) = self._slopes(program[None], self._directions(program[None]))
        design = slopes.T / (self._units * to_written)[is_free] * ~is_fixed[is_free]
        start = (program * to_written)[is_free]

        fit = robust_fit(design, self._residuals(program[None])[0], start)
        numbers, _ = fit.rounded(self._least_error, reach=np.full(len(start), np.inf))
        program = program.copy()
        program[is_free] = numbers / to_written[is_free]
        is_plain = ~program[:, CONDITION].any(axis=-1)
        program[is_plain, IF_FALSE] = program[is_plain, IF_TRUE]
        return program

    def _as_saved(self, program: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """With no more digits than a layer's weights keep."""
        program = program.round(RATE_DECIMALS)
        program[..., CONSTANT] = program[..., CONSTANT].round()
        return without_dead_code(_with_extremes(program, signs), self._layout)


def _in_units_of_readers(program: np.ndarray, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """An inner register's scale is free, so its largest factor becomes ±1. Also which those are."""
    program, signs = program.copy(), extreme_sign(program)
    is_unit = np.zeros(program.shape, bool)
    for register in reversed(range(layout.registers - layout.units)):
        column = layout.inputs + register
        factors = np.abs(program[:, BRANCHES, column])
        factors[register] = 0
        if factors.any():
            reader, branch = np.unravel_index(factors.argmax(), factors.shape)
            is_unit[reader, IF_TRUE + branch, column] = True
            program[register, IF_TRUE:] *= factors.max()
            program[..., column] /= factors.max()
    return _with_extremes(program, signs), is_unit


def _free_numbers(programs: np.ndarray) -> np.ndarray:
    """Those of the branches and starts that are not zero. A lone sum counts once."""
    is_free = programs != 0
    is_free[:, :, IF_FALSE] &= is_free[:, :, CONDITION].any(axis=-1, keepdims=True)
    is_free[:, :, CONDITION] = False
    return is_free


def _with_extremes(programs: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """With the conditions of each `max` and `min` written anew from their branches."""
    gaps = programs[..., IF_TRUE, :] - programs[..., IF_FALSE, :]
    conditions = programs[..., CONDITION, :]
    conditions[signs != 0] = (signs[..., None] * gaps)[signs != 0]
    return programs


def _damped_step(slopes: np.ndarray, residuals: np.ndarray, damping: np.ndarray) -> np.ndarray:
    """For each program. An error beyond the median weighs less, as in Huber's loss."""
    sizes = np.abs(residuals)
    median = np.median(sizes, axis=1, keepdims=True) + 1e-30
    weighted = slopes * np.minimum(1, median / (sizes + 1e-30))[:, None]
    curvature = weighted @ slopes.transpose(0, 2, 1)
    scales = np.sqrt(np.einsum("pdd->pd", curvature)) + 1e-30
    curvature /= scales[:, :, None] * scales[:, None, :]
    curvature += np.maximum(damping, 1e-12)[:, None, None] * np.eye(slopes.shape[1])
    gradient = weighted @ residuals[:, :, None] / scales[:, :, None]
    return np.linalg.solve(curvature, gradient)[..., 0] / scales
