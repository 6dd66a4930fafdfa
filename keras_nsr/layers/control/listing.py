"""From a program's weights to a routine: as they stand, or as a person would write it."""

from fractions import Fraction

import numpy as np
import sympy

from keras_nsr._core.symbols import as_truth, columns, if_else, size, substituted
from keras_nsr.routine.nodes import Node, Variable, joined, product
from keras_nsr.routine.routine import Routine, Step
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


def earlier_names(item: list[str], history: int) -> list[str]:
    """For the columns of the last `history` items, latest first: `prev_x`, `prev2_x`, ..."""
    prefixes = ["prev" if lag == 1 else f"prev{lag}" for lag in range(1, history + 1)]
    return [f"{prefix}_{name}" for prefix in prefixes for name in item]


def literal_routine(program: np.ndarray, layout: Layout) -> Routine:
    """One step for each register. It is quick to make, and its states depend on the layout only."""
    item = [Variable(symbol.name) for symbol in columns(layout.features)]
    earlier = list(map(Variable, earlier_names([x.name for x in item], layout.history)))
    registers = [Variable(f"r{index}") for index in range(layout.registers)]

    def total(weights: np.ndarray) -> Node:
        operands: list[Node] = [*item, *earlier, *registers, 1]
        terms = [
            product([Fraction(str(w)), x]) for w, x in zip(weights, operands, strict=True) if w
        ]
        return joined("Add", terms, 0)

    steps, starts = [], {}
    for register, sums in zip(registers, program * layout.usable(), strict=True):
        condition, if_true, if_false, starts[register] = map(total, sums)
        value = if_true if if_true == if_false else ("If", ("Gt", condition, 0), if_true, if_false)
        steps.append(Step(register, value))
    outputs = registers[-layout.units :]
    if not layout.is_loop:
        return Routine(item, outputs, steps)

    shifts = [Step(*pair) for pair in zip(earlier, [*item, *earlier], strict=False)]
    states = {state: starts.get(state, 0) for state in (*outputs, *registers, *earlier)}
    return Routine(item, outputs, [*steps, *reversed(shifts)], states)


def listed_routine(program: np.ndarray, layout: Layout) -> Routine:
    """Without dead code, and with short intermediate results written out."""
    program = without_dead_code(program, layout)
    item = columns(layout.features)
    earlier = list(map(sympy.Symbol, earlier_names([x.name for x in item], layout.history)))
    old, new = ([sympy.Dummy() for _ in program] for _ in range(2))
    lines = {}
    for index, register in enumerate(program):
        lines[index] = _line(register, [*item, *earlier, *new[:index], *old[index:]])

    carried = is_carried(program, layout)
    for index in range(layout.registers - layout.units):
        if not carried[index]:
            lines = _written_out(lines, index, new[index])

    if not layout.is_loop:
        return _straight_routine(item, {new[i]: line for i, line in lines.items()}, layout.units)
    names = ["state"] if len(lines) == 1 else [f"r{place}" for place in range(len(lines))]
    registers = dict(zip(lines, map(sympy.Symbol, names), strict=True))
    steps = _updates(lines, registers, old, new)
    earlier = earlier[: layout.features * _earlier_items_read(program, layout)]
    steps |= reversed(list(zip(earlier, [*item, *earlier], strict=False)))

    outputs = list(registers.values())[-layout.units :]
    starts = {symbol: _start(program[index], item) for index, symbol in registers.items()}
    states = {s: starts.get(s, sympy.S.Zero) for s in (*outputs, *registers.values(), *earlier)}
    return Routine.of(item, outputs, steps, states)


def _straight_routine(
    item: list[sympy.Symbol], lines: dict[sympy.Dummy, sympy.Expr], units: int
) -> Routine:
    """The last `units` lines are outputs. One is a step too, only if a later line reads it."""
    results = list(lines)
    read = set().union(*(line.free_symbols for line in lines.values()))
    named = [result for result in results if result in read]
    names = ["r"] if len(named) == 1 else [f"r{place}" for place in range(len(named))]
    symbols = dict(zip(named, map(sympy.Symbol, names), strict=True))
    lines = {result: substituted(line, symbols) for result, line in lines.items()}

    outputs = [symbols.get(result, lines[result]) for result in results[-units:]]
    if units == 1 and _is_flag(outputs[0]):
        outputs = [as_truth(outputs[0])]
    return Routine.of(item, outputs, {symbols[result]: lines[result] for result in named})


def _updates(
    lines: dict[int, sympy.Expr],
    registers: dict[int, sympy.Symbol],
    old: list[sympy.Dummy],
    new: list[sympy.Dummy],
) -> dict[sympy.Symbol, sympy.Expr]:
    """Each register's line. Its old value is copied first, if a later line still reads that."""
    symbols = {value[index]: registers[index] for index in lines for value in (old, new)}
    steps = {}
    for index, register in registers.items():
        line = substituted(lines[index], symbols)
        if any(later > index and lines[later].has(old[index]) for later in lines):
            symbols[old[index]] = sympy.Symbol(f"old_{register.name}")
            steps[symbols[old[index]]] = register
        steps[register] = line
    return steps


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


def _is_flag(formula: sympy.Basic) -> bool:
    is_choice = isinstance(formula, sympy.Piecewise)
    return is_choice and {branch.expr for branch in formula.args} == {0, 1}
