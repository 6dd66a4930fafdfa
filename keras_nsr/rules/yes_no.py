"""Learns a yes/no rule: rank pairs of columns, and search for the simplest formula over them."""

import hashlib

import numpy as np

from keras_nsr.rules.screen import promising_pairs
from keras_nsr.rules.table import Table
from keras_nsr.search.atoms import Pair
from keras_nsr.search.logic import Logic, balanced_sample, find_logic

# How many of the best pairs each round searches.
_BY_ORDER = 26
_BY_SIZE = 10
_ROWS = 4_000  # on which pairs are ranked
_MAX_ROUNDS = 6
_PATIENCE = 2  # rounds without a better rule


def learn_logic(table: Table, labels: np.ndarray, rng: np.random.Generator) -> Logic:
    """The simplest and/or/not of comparisons found for `labels`."""

    def search(pairs: list[Pair]) -> Logic:
        weights = np.ones(len(labels))
        return find_logic(table.columns, labels, weights, pairs, constants=True, times=table.times)

    best, useful = search([]), informative_columns(table)
    if not useful or not best.errors:
        return best
    stale = 0
    for _ in range(_MAX_ROUNDS):
        # Half of the rows are those that the rule so far gets wrong.
        rows, _ = balanced_sample(best.holds(table.columns) != labels, _ROWS, rng)
        sample = table.take(rows)
        x = as_floats([sample.columns[i] for i in useful])
        by_order, by_size = promising_pairs(x, labels[rows], best.cells(sample.columns))
        ranked = by_order[:_BY_ORDER] + by_size[:_BY_SIZE]
        pairs = [(useful[a], None if b is None else useful[b]) for a, b in ranked]

        before = best.cost
        best = min(best, search(best.pairs + pairs), key=lambda logic: logic.cost)
        if best.is_final or (not best.errors and len(best.atoms) == 1):
            break
        stale = stale + 1 if best.cost > before - 1 else 0
        if stale == _PATIENCE or (stale and not best.errors):
            break
    return best


def informative_columns(table: Table) -> list[int]:
    """The columns that are neither constant nor a copy of an earlier one."""
    first: dict[bytes, int] = {}
    for i, column in enumerate(table.columns):
        if column.min() != column.max():
            exact_as_float = np.abs(column).max() < 2**53
            values = column.astype("float64") + 0.0 if exact_as_float else column
            first.setdefault(hashlib.blake2b(values.tobytes()).digest(), i)
    return list(first.values())


def as_floats(columns: list[np.ndarray]) -> np.ndarray:
    """A float64 matrix near zero. Columns whose ranges overlap keep their differences."""
    shifted: dict[int, np.ndarray] = {}
    origin, reach = 0, -np.inf
    for i in sorted(range(len(columns)), key=lambda i: columns[i].min().item()):
        low, high = columns[i].min().item(), columns[i].max().item()
        if low > reach + (high - low):
            origin = int(low) if abs(low) > 1e6 else 0
        reach = max(reach, high)
        fits = columns[i].dtype.kind == "i" and max(high - origin, -origin) < 2**63
        shifted[i] = columns[i] - origin if fits else columns[i].astype("float64") - float(origin)
    x = np.stack([shifted[i].astype("float64") for i in range(len(columns))], axis=1)
    return np.ldexp(x, -np.frexp(np.abs(x).max())[1])  # so that squares stay finite
