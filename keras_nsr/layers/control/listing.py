"""From a program's weights to the lines that a person would write."""

from typing import NamedTuple

import numpy as np
import sympy

from keras_nsr._core.symbols import columns, size
from keras_nsr.routine.building import substituted
from keras_nsr.routine.expression import if_else
from keras_nsr.routine.rows import numbers
from keras_nsr.routine.tidying import tidy
from keras_nsr.search.programs.layout import (
    CONSTANT,
    START,
    Layout,
    is_carried,
    without_dead_code,
)

_READABLE = 40  # parts of a formula, which fill about a line


class Listing(NamedTuple):
    """A program without dead code, in which short intermediate results are written out.

    The formulas read numbered columns: the item, `history` earlier items, in a loop the old value
    of each line's register, and then the lines' results.

    Attributes:
        registers: For each line, the index of its register in the weights.
        lines: Each register's new value.
        starts: Each register's value before the first step, over the first item.
        history: How many earlier items are read.
    """

    registers: list[int]
    lines: list[sympy.Basic]
    starts: list[sympy.Basic]
    history: int


def listing(program: np.ndarray, layout: Layout) -> Listing:
    program = without_dead_code(program, layout)
    inputs = columns(layout.inputs)
    old, new = ([sympy.Dummy() for _ in program] for _ in range(2))
    lines = {}
    for index, register in enumerate(program):
        lines[index] = _line(register, [*inputs, *new[:index], *old[index:]])

    carried = is_carried(program, layout)
    for index in range(layout.registers - layout.units):
        if not carried[index]:
            lines = _written_out(lines, index, new[index])

    history = _earlier_items_read(program, layout)
    kept = [old[index] for index in lines if layout.is_loop] + [new[index] for index in lines]
    first = layout.features * (1 + history)
    renamed = dict(zip(kept, columns(first + len(kept))[first:], strict=True))
    return Listing(
        registers=list(lines),
        lines=[substituted(line, renamed) for line in lines.values()],
        starts=[_start(program[index], inputs[: layout.features]) for index in lines],
        history=history,
    )


def _line(register: np.ndarray, operands: list[sympy.Symbol]) -> sympy.Basic:
    condition, if_true, if_false = numbers(register[:START]) @ np.array([*operands, 1])
    return tidy(if_else(_is_positive(condition), if_true, if_false))


def _start(register: np.ndarray, item: list[sympy.Symbol]) -> sympy.Basic:
    weights = register[START, [*range(len(item)), CONSTANT]]
    return numbers(weights) @ np.array([*item, 1])


def _earlier_items_read(program: np.ndarray, layout: Layout) -> int:
    is_read = program[..., : layout.inputs].any(axis=(0, 1))
    last_column = int(np.flatnonzero(is_read).max(initial=0))
    return last_column // layout.features


def _is_positive(total: sympy.Expr) -> sympy.Basic:
    """`total > 0`, with no minus signs, and a lone constant on the right."""
    terms = sympy.Add.make_args(total)
    right = -sympy.Add(*(term for term in terms if term.could_extract_minus_sign()))
    left = total + right
    return right < left if left.is_number else left > right


def _written_out(
    lines: dict[int, sympy.Basic], index: int, result: sympy.Dummy
) -> dict[int, sympy.Basic]:
    """Without line `index`, if the lines that read its `result` can hold it and stay readable."""
    others = {other: line for other, line in lines.items() if other != index}
    for other, line in others.items():
        if line.has(result):
            others[other] = tidy(substituted(line, {result: lines[index]}))
            if size(others[other]) > max(_READABLE, size(line)):
                return lines
    return others
