"""Going through designs of value machines, the quickest first, until a start is exact."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy

from keras_nsr.complexity.parse import N
from keras_nsr.mrcn.estimate.data.dataset import Batch, Dataset
from keras_nsr.mrcn.estimate.tables.value_table import ValueTable
from keras_nsr.mrcn.estimate.values.pruning import pruned, runs, steps_if_right
from keras_nsr.mrcn.estimate.values.training import STARTS, Design, Trainer
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.values.layer import checked_wiring, on_grid
from keras_nsr.mrcn.machine.values.wiring import FIRM, LOOSE

LONGEST_LIST = 8  # that takes part in training or in the choice among starts
UPDATES_A_ROUND = 3_000  # what one round of starts counts for; it takes about as long
_TRAINING_LENGTHS = 4
_CASES = 160  # of each length, on which a start must be right
_TIMED_CASES = 2_000  # of each kind, on which it must keep to `max_steps`


@dataclass(frozen=True)
class Options:
    """What the user has fixed. `None` leaves it to the search."""

    read_heads: Sequence[int] | None
    write_heads: int | None
    registers: int | None
    in_place: bool
    max_steps: int | None


@dataclass(frozen=True)
class Found:
    """The table that a search ends with, after so many `starts`: an exact one, or the closest."""

    table: ValueTable
    is_exact: bool
    starts: int


class _Shape(NamedTuple):
    """A design before the user's options. Without heads on the inputs, it works in place."""

    heads_an_input: int
    write_heads: int
    registers: int
    states: int
    budget: sympy.Expr
    lean: float = FIRM

    @property
    def is_in_place(self) -> bool:
        return self.heads_an_input == 0


def designs(options: Options, data: Dataset) -> list[Design]:
    """Those that the options allow, in the order in which to try them."""
    if options.read_heads is not None and np.shape(options.read_heads) != (data.columns,):
        raise ValueError(f"`read_heads` must have one count for each of the {data.columns} inputs.")
    shapes = _shapes(data)
    if options.in_place:
        shapes = [shape for shape in shapes if shape.is_in_place]
    found = [_with_options(shape, options, data) for shape in shapes]
    return list(dict.fromkeys(filter(None, found)))


def _shapes(data: Dataset) -> list[_Shape]:
    m = data.output_length
    one_pass, two_passes, all_pairs = sympy.Max(N, m) + 1, N + m + 1, N**2
    shapes = [
        _Shape(1, 1, 1, 1, one_pass),
        _Shape(0, 2, 0, 1, all_pairs),
        _Shape(1, 1, 1, 2, one_pass),
        _Shape(1, 2, 1, 1, one_pass),
        _Shape(1, 1, 1, 2, two_passes),
        _Shape(1, 1, 0, 2, two_passes, LOOSE),
    ]
    can_be_in_place = data.columns == 1 and m == N
    return [shape for shape in shapes if can_be_in_place or not shape.is_in_place]


def _with_options(shape: _Shape, options: Options, data: Dataset) -> Design | None:
    """`None` if it would be too slow, or have no two values to compare."""
    share = (options.max_steps or sizes.LARGEST) / sizes.count(shape.budget, data.lengths[-1])
    # Only work in place can end long before its budget does.
    if share < 1 and not shape.is_in_place:
        return None
    read_heads = tuple(options.read_heads or [shape.heads_an_input] * data.columns)
    write_heads = shape.write_heads if options.write_heads is None else options.write_heads
    registers = shape.registers if options.registers is None else options.registers
    if sum(read_heads) + write_heads + registers <= 1:
        return None
    wiring = checked_wiring(read_heads, write_heads, registers, shape.states)
    return Design(wiring, shape.budget, min(share, 1), shape.lean)


def search(
    data: Dataset, allowed: list[Design], updates: int, report: Callable[[str], None]
) -> Found:
    """Goes round the designs. Of a round's exact starts, it keeps the one with the fewest steps."""
    short = [n for n in data.training_lengths if n <= LONGEST_LIST]
    if not short:
        raise ValueError(
            f"A value machine learns from lists of at most {LONGEST_LIST} items. Put one such "
            "length, at which `function` works, in `lengths`."
        )
    cases = [data.training(n, _CASES) for n in short]
    trainers: dict[Design, Trainer] = {}
    shares: dict[ValueTable, float] = {}
    for turn, design in enumerate(_rounds(allowed, updates), start=1):
        report(f"Searching: round {turn}, {_in_words(design)}")
        if design not in trainers:
            with_room = [n for n in short if n >= max(design.wiring.write_heads, 2)]
            trainers[design] = Trainer(design, data, (with_room or short)[:_TRAINING_LENGTHS])
        tables = [
            ValueTable(design.wiring, on_grid(weights), data.output_length, design.budget)
            for weights in trainers[design].trained_starts()
        ]
        if quickest := _quickest_exact(tables, cases, design, data):
            report("Pruning the quickest exact start")
            plain = pruned(quickest, cases)
            kept = plain if _is_quick(plain, design, data) else quickest
            return Found(kept, True, turn * STARTS)
        shares |= {table: _share_right(table, cases[-1]) for table in tables}
    return Found(max(shares, key=shares.__getitem__), False, len(shares))


def _rounds(allowed: list[Design], updates: int) -> Iterator[Design]:
    """The first two designs solve most functions, so they get two rounds before the others."""
    order = itertools.chain(allowed[:2], itertools.cycle(allowed))
    return itertools.islice(order, -(-updates // UPDATES_A_ROUND))


def _quickest_exact(
    tables: list[ValueTable], cases: list[Batch], design: Design, data: Dataset
) -> ValueTable | None:
    costs = {table: cost for table in tables if (cost := steps_if_right(table, cases))}
    ranked = sorted(costs, key=costs.__getitem__)
    return next((table for table in ranked if _is_quick(table, design, data)), None)


def _is_quick(table: ValueTable, design: Design, data: Dataset) -> bool:
    """Whether it keeps to its share of the budget at the user's greatest length."""
    if design.share == 1:
        return True
    n = data.lengths[-1]
    budget = table.steps_at(n)
    varied = data.training(n, _TIMED_CASES).x
    # A sort's worst case may be one ordering in thousands, yet it is common among zeros and ones.
    bits = data.rng.integers(2, size=varied.shape)
    cases = np.concatenate([varied, bits]).tolist()
    allowed = round(design.share * budget)
    return all(table.after(budget, lists, n).steps <= allowed for lists in cases)


def _share_right(table: ValueTable, cases: Batch) -> float:
    return float(np.mean([run.output == answer for run, answer in runs(table, cases)]))


def _in_words(design: Design) -> str:
    wiring = design.wiring
    parts = f"{wiring.heads} heads, {wiring.registers} register(s), {wiring.states} state(s)"
    return f"{parts}, {design.budget} steps"
