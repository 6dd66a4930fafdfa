"""Tells a true rule with exceptions from an approximation, by where its mistakes lie."""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc

from keras_nsr.search.branches import Branch
from keras_nsr.search.conditions.atoms import Atom
from keras_nsr.search.table import Columns

_NEAR = 0.1  # share of the rows, on either side of a threshold
_CHANCE = 1e-3


def has_blurred_edges(branches: Sequence[Branch], columns: Columns, wrong: np.ndarray) -> bool:
    """Whether more mistakes lie near the thresholds than chance would put there."""
    is_near = np.zeros(len(wrong), bool)
    for condition, _ in branches:
        verdicts = {atom: atom.on(columns) for atom in condition.atoms}
        for atom in condition.atoms:
            if_on, if_off = condition.if_and_unless(atom, verdicts.__getitem__, len(wrong))
            is_near[_nearest(atom, columns, np.flatnonzero(if_on != if_off))] = True
    near_mistakes = np.count_nonzero(wrong & is_near)
    return bool(bdtrc(near_mistakes - 1, np.count_nonzero(wrong), is_near.mean()) < _CHANCE)


def _nearest(atom: Atom, columns: Columns, rows: np.ndarray) -> np.ndarray:
    if atom.relation not in (">", ">="):
        return rows[:0]
    values = atom.quantity.on(columns)[rows]
    rows = rows[np.argsort(values, kind="stable")]
    edge, reach = np.count_nonzero(~atom.holds(values)), round(_NEAR * len(rows))
    return rows[max(0, edge - reach) : edge + reach]
