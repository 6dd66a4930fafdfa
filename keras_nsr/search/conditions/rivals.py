"""How much a table leaves open of a rule's thresholds, and of its rounding."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from keras_nsr.search.conditions.logic import Atom, Logic, Quantity
from keras_nsr.search.derived import Ranges
from keras_nsr.search.table import Columns

_NEIGHBOURS = 8  # values on either side of a threshold, which show how densely the rows lie there
_MOST_REPEATS = 2
_MOST_REPEATS_ON_A_GRID = 8  # beyond which no value is missing by chance
# Roughly, with the orders in which floats may have been multiplied.
_OTHER_ROUNDINGS, _TIES_THAT_DIFFER = 3, 0.25


def undecided_by_conditions(conditions: Sequence[Logic], columns: Columns) -> float:
    """Of as many new rows, those on which thresholds as round, that fit as well, would disagree.

    The conditions are those of an if/elif/else.
    """
    rows = len(columns[0])
    is_left, expected = np.ones(rows, bool), 0.0
    for condition in conditions:
        verdicts = {atom: atom.on(columns) for atom in condition.atoms}
        for atom in condition.atoms:
            # One that costs nothing is where two branches meet, unless it has no constant.
            if atom.relation in (">", ">=") and (atom.cost or not atom.constant):
                if_on, if_off = condition.if_and_unless(atom, verdicts.__getitem__, rows)
                decides = is_left & (if_on != if_off) & ~atom.quantity.gaps(columns)
                values = atom.quantity.on(columns)[decides]
                expected += _rows_between(atom, _step_of(atom.constant), values)
        is_left &= ~condition.holds(columns)
    return expected


def undecided_by_ranges(ranges: Ranges, columns: Columns) -> float:
    """Likewise. A limit that is rounder than most of the others may be so by chance."""
    quantity = Quantity(ranges.operand)
    values = quantity.on(columns)[~quantity.gaps(columns)]
    atoms = [Atom(quantity, relation, float(limit)) for relation, limit in ranges.limits]
    step = statistics.median_low(_step_of(atom.constant) for atom in atoms)
    return sum(_rows_between(atom, step, values) for atom in atoms)


def undecided_by_ties(ties: int) -> float:
    """Likewise for a rounding. Each tie that the table holds may rule another one out."""
    rivals_left = _OTHER_ROUNDINGS * (1 - _TIES_THAT_DIFFER) ** ties
    return ties * _TIES_THAT_DIFFER * min(1, rivals_left)


class _Neighbours(NamedTuple):
    """The distinct values on either side of a threshold, and the mean number of rows with each."""

    values: np.ndarray
    repeats: float

    @property
    def grid(self) -> int:
        """The step on which they all lie, if they are whole. Otherwise 0."""
        is_whole = not (self.values % 1).any() and np.abs(self.values).max() < 2**62
        return int(np.gcd.reduce(np.diff(self.values).astype("int64"))) if is_whole else 0

    @property
    def mean_gap(self) -> float:
        return (self.values[-1].item() - self.values[0].item()) / (len(self.values) - 1)

    @property
    def are_levels(self) -> bool:
        """Whether they come again so often that no new row will lie between them."""
        fill_their_grid = self.mean_gap < 1.5 * self.grid
        return self.repeats > (_MOST_REPEATS_ON_A_GRID if fill_their_grid else _MOST_REPEATS)


def _neighbours_of(atom: Atom, values: np.ndarray) -> _Neighbours | None:
    """`None` if there are too few, or none on one side."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    edge = np.count_nonzero(~atom.holds(distinct))
    window = slice(max(0, edge - _NEIGHBOURS), edge + _NEIGHBOURS)
    if not 0 < edge < len(distinct) or len(distinct[window]) < _NEIGHBOURS:
        return None
    return _Neighbours(distinct[window], float(counts[window].mean()))


def _rows_between(atom: Atom, step: float, values: np.ndarray) -> float:
    """Of as many new values, how many would lie between it and its furthest rival."""
    near = _neighbours_of(atom, values)
    if near is None or near.are_levels:
        return 0.0

    verdicts = atom.holds(near.values)
    alike = [x for x in _rivals(atom, step) if np.array_equal(x.holds(near.values), verdicts)]
    width = max(abs(_border(rival, near.grid) - _border(atom, near.grid)) for rival in alike)
    return near.repeats * width / near.mean_gap


def _border(atom: Atom, grid: int) -> float:
    """Where its verdict changes: on a grid, half a step from its constant."""
    return atom.constant + grid / 2 * (1 if atom.relation == ">" else -1)


def _step_of(constant: float) -> float:
    """To the next number that ends as it does, or in a 5."""
    _, digits, exponent = Decimal(repr(constant)).normalize().as_tuple()
    unit = 10.0 ** int(exponent)
    return 5 * unit if digits[-1] == 5 and len(digits) > 1 else max(unit / 2, min(unit, 1))


def _rivals(atom: Atom, step: float) -> Iterator[Atom]:
    """With either relation, at it and a step to either side."""
    for offset in (0, -step, step) if atom.constant and math.isfinite(step) else (0,):
        for relation in (">", ">="):
            yield replace(atom, relation=relation, constant=atom.constant + offset)
