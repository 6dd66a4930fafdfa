"""Where each weight of a program is, and what a program's weights compute.

A program is an array of shape `(registers, 4, columns)`. Each register has four sums over the
columns, which are the item, the earlier items, the registers and 1. Many programs are handled at
once, along a first axis.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# A register begins at its START, and becomes IF_TRUE where its CONDITION is above zero.
CONDITION, IF_TRUE, IF_FALSE, START = range(4)
BRANCHES = slice(IF_TRUE, IF_FALSE + 1)
CONSTANT = -1  # the last column
_DUST = 1e-12  # what binary arithmetic leaves of 0.3 - 0.1 - 0.2


class Layout(NamedTuple):
    """The sizes of a program. The last `units` registers are its outputs."""

    features: int
    history: int
    registers: int
    units: int
    is_loop: bool

    @property
    def inputs(self) -> int:
        """The number of columns before the first register's."""
        return self.features * (1 + self.history)

    @property
    def register_columns(self) -> slice:
        return slice(self.inputs, CONSTANT)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.registers, 4, self.inputs + self.registers + 1

    def usable(self) -> np.ndarray:
        """Which weights can have an effect. The others read a column that is always zero."""
        usable = np.ones(self.shape, bool)
        usable[:, START, self.features : CONSTANT] = False
        if not self.is_loop:
            usable[:, START] = False
            is_earlier = np.tri(self.registers, k=-1, dtype=bool)
            usable[..., self.register_columns] &= is_earlier[:, None, :]
        return usable


def of_sums(weights: np.ndarray) -> tuple[np.ndarray, Layout]:
    """The loop whose new states are `weights @ [item, old states, 1]`, all at once."""
    units = len(weights)
    features = weights.shape[1] - units - 1
    layout = Layout(features, history=0, registers=2 * units, units=units, is_loop=True)
    program = np.zeros(layout.shape)
    # The first registers take the sums, while the outputs still hold the old states.
    program[:units, BRANCHES] = np.insert(weights, [features] * units, 0, axis=1)[:, None]
    program[units:, BRANCHES, features : features + units] = np.eye(units)[:, None]
    return program, layout


def windows(items: np.ndarray, history: int) -> np.ndarray:
    """From `(rows, steps, features)` to `(steps, inputs, rows)`: each item and those before it."""
    steps = items.shape[1]
    padded = np.pad(items, [(0, 0), (history, 0), (0, 0)])
    lagged = [padded[:, history - lag :][:, :steps] for lag in range(history + 1)]
    return np.ascontiguousarray(np.concatenate(lagged, axis=-1).transpose(1, 2, 0))


def _masked_sum(holds: np.ndarray, if_true: np.ndarray, if_false: np.ndarray) -> np.ndarray:
    """`np.where` for finite numbers. It is several times faster on conditions that vary."""
    return holds * if_true + ~holds * if_false


def update_registers(
    programs: np.ndarray,
    columns: np.ndarray,
    layout: Layout,
    select: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] = _masked_sum,
) -> None:
    """One step, in place, on `columns` of shape `(programs, columns, rows)`."""
    sums = np.empty((3, len(programs), columns.shape[-1]), columns.dtype)
    for register in range(layout.registers):
        np.matmul(programs[:, register, :START], columns, out=sums.transpose(1, 0, 2))
        condition, if_true, if_false = sums
        columns[:, layout.inputs + register] = select(condition > 0, if_true, if_false)


def first_columns(programs: np.ndarray, window: np.ndarray, layout: Layout) -> np.ndarray:
    """Those that the first step reads, with the registers at their starts."""
    columns = np.zeros((len(programs), layout.shape[-1], window.shape[-1]), window.dtype)
    columns[:, : layout.inputs] = window
    columns[:, CONSTANT] = 1
    columns[:, layout.register_columns] = programs[:, :, START] @ columns
    return columns


def run(programs: np.ndarray, inputs: np.ndarray, layout: Layout) -> np.ndarray:
    """The outputs on `windows`, of shape `(programs, steps, units, rows)`."""
    steps, _, rows = inputs.shape
    programs = programs.astype(inputs.dtype)
    columns = first_columns(programs, inputs[0], layout)
    outputs = np.empty((len(programs), steps, layout.units, rows), inputs.dtype)
    for step in range(steps):
        columns[:, : layout.inputs] = inputs[step]
        update_registers(programs, columns, layout)
        outputs[:, step] = columns[:, CONSTANT - layout.units : CONSTANT]
    return outputs


def extreme_sign(registers: np.ndarray) -> np.ndarray:
    """For each register, 1 if it takes the larger of its branches, -1 if the smaller, else 0."""
    condition = registers[..., CONDITION, :]
    gap = registers[..., IF_TRUE, :] - registers[..., IF_FALSE, :]
    is_max = (np.abs(condition - gap) < _DUST).all(axis=-1)
    is_min = (np.abs(condition + gap) < _DUST).all(axis=-1)
    return is_max.astype(int) - is_min


def has_threshold(registers: np.ndarray) -> np.ndarray:
    """For each register, whether it has a condition that is not that of a `max` or a `min`."""
    return registers[..., CONDITION, :].any(axis=-1) & (extreme_sign(registers) == 0)


def without_dead_code(program: np.ndarray, layout: Layout) -> np.ndarray:
    """The same program, with zeros for the branches and registers that no output can depend on."""
    program = program * layout.usable()
    for register in program:
        if not register[CONDITION, :CONSTANT].any():
            taken = IF_TRUE if register[CONDITION, CONSTANT] > 0 else IF_FALSE
            register[BRANCHES] = register[taken]
        if np.array_equal(register[IF_TRUE], register[IF_FALSE]):
            register[CONDITION] = 0

    reads = program[..., layout.register_columns].any(axis=1)  # by reader, then by register read
    is_live = np.arange(layout.registers) >= layout.registers - layout.units
    for _ in range(layout.registers):
        is_live |= reads[is_live].any(axis=0)
    program[~is_live] = 0
    program[~is_carried(program, layout), START] = 0
    return program


def is_carried(program: np.ndarray, layout: Layout) -> np.ndarray:
    """For each register, whether a step reads the value that it had before."""
    reads = program[..., layout.register_columns].any(axis=1)
    return np.any(np.triu(reads), axis=0)
