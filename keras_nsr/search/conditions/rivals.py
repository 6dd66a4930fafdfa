"""How much a table leaves open of a rule's thresholds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np

from keras_nsr.search.conditions.logic import Atom, Logic
from keras_nsr.search.table import Columns

_NEIGHBOURS = 8  # rows on either side of a threshold, which show how densely they lie there


def undecided_share(conditions: Sequence[Logic], columns: Columns) -> float:
    """That of new rows on which thresholds that are as round, and fit as well, would disagree.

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
                expected += _rows_between(atom, atom.quantity.on(columns)[decides])
        is_left &= ~condition.holds(columns)
    return expected / rows


def _rows_between(atom: Atom, values: np.ndarray) -> float:
    """Of as many new values, how many would lie between it and its furthest rival."""
    values = np.sort(values[np.isfinite(values)])
    edge = np.count_nonzero(~atom.holds(values))
    near = values[max(0, edge - _NEIGHBOURS) : edge + _NEIGHBOURS]
    if not 0 < edge < len(values) or len(np.unique(near)) < _NEIGHBOURS:
        return 0.0  # a few levels have nothing between them
    is_whole = not (near % 1).any() and np.abs(near).max() < 2**62
    spacing = np.gcd.reduce(np.diff(near).astype("int64")) if is_whole else 0

    def border(test: Atom) -> float:
        return test.constant + spacing / 2 * (1 if test.relation == ">" else -1)

    alike = [x for x in _rivals(atom) if np.array_equal(x.holds(near), atom.holds(near))]
    width = max(abs(border(rival) - border(atom)) for rival in alike)
    return width * (len(near) - 1) / (float(near[-1]) - float(near[0]))


def _rivals(atom: Atom) -> Iterator[Atom]:
    """With either relation, at it and at the next numbers that end as it does, or in a 5."""
    _, digits, exponent = Decimal(repr(atom.constant)).normalize().as_tuple()
    unit = 10.0 ** int(exponent)
    step = 5 * unit if digits[-1] == 5 and len(digits) > 1 else max(unit / 2, min(unit, 1))
    for offset in (0, -step, step) if atom.constant and math.isfinite(step) else (0,):
        for relation in (">", ">="):
            yield replace(atom, relation=relation, constant=atom.constant + offset)
