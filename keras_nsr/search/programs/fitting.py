"""Least squares on the numbers of programs, and the roundest numbers that fit about as well."""

from collections.abc import Iterable

import numpy as np

from keras_nsr.search.programs.examples import Examples, typical_size
from keras_nsr.search.programs.layout import (
    BRANCHES,
    CONDITION,
    CONSTANT,
    IF_FALSE,
    IF_TRUE,
    Layout,
    extreme_sign,
    run,
    without_dead_code,
)
from keras_nsr.search.programs.rounding import RATE_DECIMALS
from keras_nsr.search.regression import robust_fit
from keras_nsr.search.round_numbers import description_length, roundings

_MOST_NUMBERS = 16  # that are fitted in one program. It is no rule with more
_NUDGE = 1e-6
_PER_NUMBER = 8.0  # nats: about two digits and their place. Noise alone saves less than that


class Fitter:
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
            numbers = np.array([0, *roundings(condition[CONSTANT])], float)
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
