"""Judging a table on examples, and dropping what it does not need."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keras_nsr.mrcn.estimate.data.dataset import Batch
from keras_nsr.mrcn.estimate.tables.value_table import Run, ValueTable
from keras_nsr.mrcn.machine.addressing import MOVES, STAY


class _Cut(NamedTuple):
    """In `state`, the decision with these `logits` no longer looks at `bits`.

    If it loses them all, it makes the choice `always`.
    """

    state: int
    logits: slice
    bits: int | slice
    always: int | None = None


def runs(table: ValueTable, cases: Batch) -> Iterator[tuple[Run, list[int]]]:
    """For cases of one length, each one's run with the right answer."""
    steps = table.steps_at(cases.x.shape[2])
    for lists, answer in zip(cases.x.tolist(), cases.y.tolist(), strict=True):
        yield table.after(steps, lists, len(answer)), answer


def steps_if_right(table: ValueTable, cases: Sequence[Batch]) -> tuple[int, float] | None:
    """The worst and the mean count on the last batch. `None` at the first mistake in any."""
    for batch in cases:
        counts = []
        for run, answer in runs(table, batch):
            if run.output != answer:
                return None
            counts.append(run.steps)
    return max(counts), float(np.mean(counts))


def pruned(table: ValueTable, cases: Sequence[Batch]) -> ValueTable:
    """Without each decision and each test that it can lose, and be as right and as quick.

    That makes it readable. It also drops whatever it would do in cases that never arose.
    """
    cost = steps_if_right(table, cases)
    assert cost is not None
    for state, logits, bits, always in _cuts(table):
        kernel = table.weights.kernel.copy()
        kernel[state, bits, logits] = 0
        if always is not None:
            kernel[state, -1, logits.start + always] = 1
        if np.array_equal(kernel, table.weights.kernel):
            continue
        trial = replace(table, weights=table.weights._replace(kernel=kernel))
        new_cost = steps_if_right(trial, cases)
        if new_cost is not None and new_cost[0] <= cost[0]:
            table, cost = trial, new_cost
    return table


def _cuts(table: ValueTable) -> Iterator[_Cut]:
    """First whole decisions, and then single tests, the weakest first."""
    wiring = table.wiring
    for state in range(wiring.states):
        idle = [MOVES.index(STAY)] * wiring.heads + [*range(wiring.readers, wiring.values), state]
        for logits, own in zip(wiring.decisions, idle, strict=True):
            others = [choice for choice in range(logits.stop - logits.start) if choice != own]
            yield from (_Cut(state, logits, slice(None), choice) for choice in [*others, own])
    # Twice, as one test may be needed only to make up for another.
    for state in 2 * list(range(wiring.states)):
        for logits in wiring.decisions:
            sizes_by_bit = np.ptp(table.weights.kernel[state, :-1, logits], axis=1)
            yield from (
                _Cut(state, logits, bit) for bit in np.argsort(sizes_by_bit, kind="stable").tolist()
            )
