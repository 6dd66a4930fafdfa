"""The length of a program, and the shortest one nearby that gives the same answers."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations, product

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
_DECIMAL = 0.5  # more bits for each decimal of a constant
_EXTREME = 0.5  # bits for the condition of a `max` or a `min`, which its branches spell out


def lengths(programs: np.ndarray, grid: float) -> np.ndarray:
    """About the bits that it takes to write each program."""
    gaps = programs[..., [IF_TRUE], :] - programs[..., [IF_FALSE], :]
    bits = _bits(np.concatenate([programs, gaps], axis=-2), grid)
    condition, if_true, if_false, start, gap = np.moveaxis(bits, -1, 0)
    # The longer branch may be written as the shorter one plus their difference.
    branches = np.minimum(if_true, if_false) + np.minimum(np.maximum(if_true, if_false), gap)
    condition = np.where(extreme_sign(programs) != 0, _EXTREME, condition)
    return (condition + branches + start).sum(axis=-1)


def _bits(sums: np.ndarray, grid: float) -> np.ndarray:
    weights, constants = np.abs(sums[..., :CONSTANT]), np.abs(sums[..., CONSTANT])
    of_weights = np.log2(1 + weights) + _FRACTION * (weights != np.rint(weights))
    of_constants = (constants > 0) + np.log2(1 + constants * grid) / 2
    for place in range(round(-np.log10(grid))):
        of_constants += _DECIMAL * (constants % 10 ** (place + 1) != 0)
    return np.einsum("...c->...", of_weights) + of_constants


def rank(program: np.ndarray, examples: Examples) -> tuple[float, ...]:
    """A key by which the program that reads best comes first."""
    terms = program.copy()  # in which any constant is as long as 1
    terms[..., CONSTANT] = np.sign(program[..., CONSTANT]) / examples.grid
    terms[extreme_sign(program) == 0, CONDITION, CONSTANT] *= 2  # so that it stays no extreme
    written = program[:, IF_TRUE:, :CONSTANT].copy()
    written[~program[:, CONDITION].any(axis=-1), 0] = 0  # a lone sum is written once

    length = round(float(lengths(terms, examples.grid)), 6)
    in_each_step = np.count_nonzero(written[:, :-1])
    minus_signs = np.count_nonzero(written < 0)
    earlier_items = np.count_nonzero(
        program[..., examples.layout.features : examples.layout.inputs]
    )
    digits = description_length(program[..., CONSTANT])
    return length, int(in_each_step), int(minus_signs), int(earlier_items), digits


def shortest(program: np.ndarray, examples: Examples) -> np.ndarray:
    """Shortens a program one edit at a time, while it stays right on the examples."""
    layout, key = examples.layout, partial(rank, examples=examples)
    screening = examples.part(np.arange(min(examples.rows, _SCREENING_ROWS)), examples.steps)
    program = without_dead_code(program, layout)
    while True:
        edits = np.array([*edits_of(program, examples), *_with_other_operands(program, layout)])
        edits *= layout.usable()
        plausible = [without_dead_code(e, layout) for e in edits[screening.costs(edits) == 0]]
        to_beat = key(program)
        shorter = sorted((edit for edit in plausible if key(edit) < to_beat), key=key)
        right = next(filter(examples.are_met_by, shorter), None)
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


def _with_other_operands(program: np.ndarray, layout: Layout) -> Iterator[np.ndarray]:
    """With the item in place of an earlier one, or with a branch that is a single column."""
    columns = np.eye(layout.shape[-1])[:CONSTANT]
    for index, (register, sign) in enumerate(zip(program, extreme_sign(program), strict=True)):
        for column in range(layout.features, layout.inputs):
            if register[:, column].any():
                edited = program.copy()
                edited[index, :, column - layout.features] += register[:, column]
                edited[index, :, column] = 0
                yield edited
        long_branches = [row for row in (IF_TRUE, IF_FALSE) if np.count_nonzero(register[row]) > 1]
        for row, operand in product(long_branches, [*columns, *-columns]):
            edited = program.copy()
            edited[index, row if register[CONDITION].any() else BRANCHES] = operand
            if sign:
                edited[index, CONDITION] = sign * (edited[index, IF_TRUE] - edited[index, IF_FALSE])
            yield edited.copy()
            if operand[layout.inputs + index] == 1:  # it now reads itself, so it needs a start
                edited[index, START] = register[IF_TRUE + IF_FALSE - row]
                yield edited
