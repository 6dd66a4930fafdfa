"""What a hardened machine sees and does, step by step."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_nsr.complexity.parse import parse
from keras_nsr.mrcn.estimate.data.dataset import Batch
from keras_nsr.mrcn.estimate.tables.transitions import Cell, Seen
from keras_nsr.mrcn.machine.addressing import BACK, STAY
from keras_nsr.mrcn.machine.integer_machine import IntegerMachine
from keras_nsr.mrcn.machine.layer import MRCN


class Step(NamedTuple):
    """`writes` has each head and symbol that no later write replaces. A last step has no moves."""

    seen: Seen
    writes: list[tuple[int, int]]
    moves: tuple[int, ...] | None


def traces(machine: MRCN, cases: Batch) -> Iterator[list[Step]]:
    """Of the cases, all of one length, that the machine gets right."""
    layout, n = machine.cell.layout, cases.x.shape[2]
    runner = IntegerMachine(
        machine.cell, ops.convert_to_tensor(cases.x), parse(machine.output_length)
    )
    state, records = runner.start(), []
    for _ in range(machine.steps_at(n)):
        decision = runner.decide(state)
        _, symbol_logits, move_logits = decision
        written = ops.argmax(ops.stack(symbol_logits, 1), -1)
        moved = BACK + ops.argmax(ops.stack(move_logits, 1), -1)
        records.append([ops.stack(state.indices, 1), written, moved])
        state = runner.act(state, decision)

    # Each of the shape (cases, steps, heads).
    places, symbols, moves = (
        ops.convert_to_numpy(ops.stack(parts, 1)) for parts in zip(*records, strict=True)
    )
    lengths = [n if head in layout.readers else cases.y.shape[1] for head in range(moves.shape[2])]
    moves = np.where(np.array(lengths) == 1, STAY, moves)  # on one cell, all moves are alike
    is_right = (ops.convert_to_numpy(runner.output(state)) == cases.y).all(axis=1)
    for row in np.flatnonzero(is_right):
        tapes = [cases.x[row, layout.columns[head]].tolist() for head in layout.readers]
        tapes += [[None] * cases.y.shape[1]] * layout.write_heads
        yield _steps(tapes, places[row].tolist(), symbols[row].tolist(), moves[row].tolist())


def _steps(
    tapes: list[list[int | None]],
    places: list[list[int]],
    symbols: list[list[int]],
    moves: list[list[int]],
) -> list[Step]:
    steps, last_writes = [], {}
    for at, written, move in zip(places, symbols, moves, strict=True):
        seen = tuple(
            Cell(tape[i], i == 0, i == len(tape) - 1) for tape, i in zip(tapes, at, strict=True)
        )
        steps.append(Step(seen, [], tuple(move)))
        for head, symbol in enumerate(written, start=len(tapes) - len(written)):
            last_writes[at[head]] = steps[-1], head, symbol
    for step, head, symbol in sorted(last_writes.values(), key=lambda write: write[1]):
        step.writes.append((head, symbol))
    return [*steps[:-1], steps[-1]._replace(moves=None)]
