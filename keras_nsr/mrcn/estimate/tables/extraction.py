"""The table of a hardened machine, checked against the function."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from keras_nsr.complexity.parse import parse
from keras_nsr.mrcn.estimate.data.dataset import Batch, Dataset
from keras_nsr.mrcn.estimate.longer import longer_cases
from keras_nsr.mrcn.estimate.tables.merging import MAX_STATES, TooManyStates, minimal, table_of
from keras_nsr.mrcn.estimate.tables.symbol_table import SymbolTable
from keras_nsr.mrcn.estimate.tables.traces import Step, traces
from keras_nsr.mrcn.estimate.tables.transitions import Transitions
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.layer import MRCN

_COMPLETE = 20_000  # up to so many inputs of a length are all checked, and all traced if wrong
_CHECKED = 1_500  # of any other length, in each round
_TRACED = 200  # of those
_ROUNDS = 20  # each takes seconds, and another start takes a minute
_MOST_STEPS = 110_000  # of one longer check


class NoTable(Exception):
    """Says why."""


def checked(
    table: SymbolTable, data: Dataset, check_up_to: int, report: Callable[[str], None]
) -> SymbolTable:
    """The table, with the length up to which it has been right on random and extreme inputs.

    Raises:
        NoTable: If it makes a mistake on them.
    """
    table = replace(table, checked_up_to=data.lengths[-1])
    for cases in longer_cases(data, table.steps, check_up_to, _MOST_STEPS):
        n = cases.x.shape[2]
        report(f"Checking the table at n = {n}")
        if cases.y.shape[1] != data.output_length_at(n) or not all(verdicts(table, cases)):
            raise NoTable(f"its table fits the lengths of training, but not n = {n}.")
        table = replace(table, checked_up_to=max(table.checked_up_to, n))
    return table


def can_have_a_table(machine: MRCN) -> bool:
    layout = machine.cell.layout
    return layout.addressing == "shift" and not layout.output_heads


def extracted(machine: MRCN, data: Dataset, report: Callable[[str], None]) -> SymbolTable:
    """A table that is right on all short inputs and on fresh ones.

    The machine is traced wherever the table so far is wrong, until that is nowhere.

    Raises:
        NoTable: If there is no such table.
    """
    if not can_have_a_table(machine):
        raise NoTable("a table is made only for heads that shift, and do not read the output.")
    empty = SymbolTable([{}], machine.cell.layout, data.output_length, parse(machine.steps.text))
    complete = {n: data.complete(n, _COMPLETE) for n in data.training_lengths}
    recorded: list[list[Step]] = []
    table = empty
    for _ in range(_ROUNDS):
        cases = [batch or data.training(n, _CHECKED) for n, batch in complete.items()]
        wrong = [np.flatnonzero(~np.fromiter(verdicts(table, batch), bool)) for batch in cases]
        if not any(map(len, wrong)):
            return replace(table, transitions=_minimal(table, cases))
        for batch, rows, is_complete in zip(cases, wrong, complete.values(), strict=True):
            if len(rows):
                recorded += traces(machine, batch.take(rows if is_complete else rows[:_TRACED]))
        try:
            table = replace(empty, transitions=table_of(recorded))
        except TooManyStates:
            raise NoTable(f"its controller has more than {MAX_STATES} states.") from None
        report(f"Tabulating: {table.states} states from {len(recorded):,} runs")
    raise NoTable(f"{table.states} states, from {len(recorded):,} runs, still make mistakes.")


def verdicts(table: SymbolTable, cases: Batch) -> Iterator[bool]:
    """For each case, whether the table gets it right."""
    steps = sizes.count(table.steps, cases.x.shape[2])
    for x, y in zip(cases.x, cases.y, strict=True):
        yield table.after(steps, x.tolist(), len(y)) == y.tolist()


def _minimal(table: SymbolTable, cases: list[Batch]) -> Transitions:
    def is_right(transitions: Transitions) -> bool:
        trial = replace(table, transitions=transitions)
        return all(all(verdicts(trial, batch)) for batch in reversed(cases))

    return minimal(table.transitions, is_right)
