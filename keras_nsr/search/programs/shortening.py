"""The length of a program, and the shortest one nearby that gives the same answers."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from keras_nsr.search.programs.examples import Examples
from keras_nsr.search.programs.layout import (
    BRANCHES,
    CONDITION,
    CONSTANT,
    IF_FALSE,
    IF_TRUE,
    START,
    Layout,
    extreme_sign,
    without_dead_code,
)
from keras_nsr.search.round_numbers import description_length, roundings

_SCREENING_ROWS = 100
_FRACTION = 3  # more bits for a weight that is not whole
_EXTREME = 0.5  # bits for the condition of a `max` or a `min`, which its branches spell out


def lengths(programs: np.ndarray, grid: float) -> np.ndarray:
    """About the bits that it takes to write each program."""

    def bits(sums: np.ndarray) -> np.ndarray:
        constants = np.abs(sums[..., CONSTANT]) * grid
        of_constants = (constants > 0) + np.log2(1 + constants) / 2
        weights = np.abs(sums[..., :CONSTANT])
        of_weights = np.log2(1 + weights) + _FRACTION * (weights % 1 > 0)
        return of_weights.sum(axis=-1) + of_constants

    condition, if_true, if_false, start = np.moveaxis(bits(programs), -1, 0)
    # The longer branch may be written as the shorter one plus their difference.
    gap = bits(programs[..., IF_TRUE, :] - programs[..., IF_FALSE, :])
    branches = np.minimum(if_true, if_false) + np.minimum(np.maximum(if_true, if_false), gap)
    condition = np.where(extreme_sign(programs) != 0, _EXTREME, condition)
    return (condition + branches + start).sum(axis=-1)


def shortest(program: np.ndarray, examples: Examples) -> np.ndarray:
    """Shortens a program one edit at a time, while it stays right on the examples."""
    layout = examples.layout
    screening = examples.part(np.arange(min(examples.rows, _SCREENING_ROWS)), examples.steps)

    def rank(candidate: np.ndarray) -> tuple[float, int, float]:
        """Fewer terms come first, then fewer minus signs, then rounder constants."""
        terms = candidate.copy()
        terms[..., CONSTANT] = np.sign(candidate[..., CONSTANT]) / examples.grid
        terms[extreme_sign(candidate) == 0, CONDITION, CONSTANT] *= 2  # so that it stays no extreme
        negatives = int((candidate[:, IF_TRUE:, :CONSTANT] < 0).sum())
        length = round(float(lengths(terms, examples.grid)), 6)
        return length, negatives, description_length(candidate[..., CONSTANT])

    program = without_dead_code(program, layout)
    while True:
        edits = np.array([without_dead_code(edit, layout) for edit in edits_of(program, examples)])
        plausible = sorted(edits[screening.costs(edits) == 0], key=rank)
        shorter = (edit for edit in plausible if rank(edit) < rank(program))
        right = next((edit for edit in shorter if not examples.errors(edit[None]).any()), None)
        if right is None:
            return program
        program = right


def edits_of(program: np.ndarray, examples: Examples) -> Iterator[np.ndarray]:
    """Programs that may be shorter. Only the examples can tell whether they are the same."""
    yield program
    for index, register in enumerate(program):
        for edited in _register_edits(register, one=round(1 / examples.grid)):
            yield np.concatenate([program[:index], [edited], program[index + 1 :]])
    yield from _substitutions(program, examples.layout)
    for index in range(len(program)):  # the register holds its negative
        negated = program.copy()
        negated[index, IF_TRUE:] *= -1
        negated[..., examples.layout.inputs + index] *= -1
        yield negated


def _register_edits(register: np.ndarray, one: int) -> Iterator[np.ndarray]:
    def changed(
        place: int | slice | tuple[int | slice, int], value: np.ndarray | float
    ) -> np.ndarray:
        copy = register.copy()
        copy[place] = value
        return copy

    for row, column in np.argwhere(register).tolist():
        weight = register[row, column]
        yield changed((row, column), 0)
        yield changed((BRANCHES, column), 0)
        yield changed((slice(None), column), 0)
        yield changed((row, column), np.sign(weight))
    for row in np.flatnonzero(register[:, CONSTANT]).tolist():
        for rounded in roundings(register[row, CONSTANT]):
            yield changed((row, CONSTANT), float(rounded))

    condition, if_true, if_false, start = register
    for branch in (if_true, if_false):
        yield changed(BRANCHES, branch)
    for sign in (1, -1):
        yield changed(CONDITION, sign * (if_true - if_false))
    yield changed(CONDITION, np.ceil(condition / (np.abs(condition[:CONSTANT]).max() or 1)))
    opposite = np.append(-condition[:CONSTANT], one - condition[CONSTANT])  # on whole numbers
    yield np.array([opposite, if_false, if_true, start])
    for single_column in np.eye(len(start)):
        yield changed(START, single_column)


def _substitutions(program: np.ndarray, layout: Layout) -> Iterator[np.ndarray]:
    """With a register written out where it is read, or taking the place of another."""
    for index, register in enumerate(program):
        column = layout.inputs + index
        for readers in (slice(index + 1, None), slice(None)):
            for branch in register[BRANCHES]:
                edited = program.copy()
                factors = edited[readers, :, column, None].copy()
                edited[readers, :, column] = 0
                edited[readers] += factors * branch
                yield edited
    for source, target in permutations(range(layout.registers), 2):
        edited = program.copy()
        edited[..., layout.inputs + target] += edited[..., layout.inputs + source]
        edited[..., layout.inputs + source] = 0
        yield edited.copy()
        edited[target] = edited[source]
        yield edited
