"""Learns a numeric rule: one sum of columns, or two with a learned condition between them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_nsr._core.symbols import columns as column_names
from keras_nsr.rules.sums import (
    Sum,
    centered,
    design_matrix,
    fit_sum,
    least_squares,
    power_of_two,
    precision,
)
from keras_nsr.rules.table import Table
from keras_nsr.rules.yes_no import informative_columns, learn_logic
from keras_nsr.symbolic.expression import if_else

_ROWS = 4_000  # from which the branches are fitted
_RANDOM_STARTS = 10
_ROUNDS = 25
_FEWEST = 3  # rows in a branch
_TERM_COST = 10.0  # nats


def learn_numeric(table: Table, y: np.ndarray, rng: np.random.Generator) -> Any:
    """A formula over `x0`, `x1`, ... The branches are found first, then what chooses one."""
    everything = column_names(len(table.columns))
    useful = informative_columns(table) or [0]
    columns, names = [table.columns[i] for i in useful], [everything[i] for i in useful]
    floor = 0.01 if y.dtype.kind == "i" else max(4 * precision(y), 1e-300)

    def cost(errors: np.ndarray, *sums: Sum) -> float:
        """Falls steeply for each row that is exactly right, and hardly minds outliers."""
        terms = sum(1 + len(part.coefficients) for part in sums)
        return float(np.log(np.maximum(errors, floor) / floor).sum()) + _TERM_COST * terms

    rows = rng.permutation(len(y))[:_ROWS]
    single = fit_sum([c[rows] for c in columns], y[rows])
    errors = single.errors(columns, y)
    if (errors <= floor).all():
        return single.formula(names)

    # A rare branch must not be sampled away, so the worst rows join in.
    rows = np.union1d(rows, np.argsort(-errors)[: min(_ROWS // 4, int((errors > floor).sum()))])
    sample = [c[rows] for c in columns]
    branches, least = None, np.inf
    for pair in _two_sums(sample, y[rows], errors[rows] > floor, rng):
        nearer = np.minimum(*(part.errors(sample, y[rows]) for part in pair))
        if (found := cost(nearer, *pair)) < least:
            branches, least = pair, found
        if (nearer <= floor).all():
            break
    if branches is None:
        return single.formula(names)

    first, second = (np.maximum(part.errors(columns, y), floor) for part in branches)
    decisive = np.flatnonzero(first != second)  # at a tie, either branch will do
    if not len(decisive):
        return single.formula(names)
    logic = learn_logic(table.take(decisive), (first < second)[decisive], rng)
    holds = logic.holds(table.columns)
    if min(holds.sum(), (~holds).sum()) < _FEWEST:
        return single.formula(names)
    if (np.where(holds, first, second) > floor).any():  # noisy: fit each on its own rows
        parts = [np.flatnonzero(side)[:_ROWS] for side in (holds, ~holds)]
        refitted = tuple(fit_sum([c[part] for c in columns], y[part]) for part in parts)
    else:
        refitted = branches

    def total(pair: Sequence[Sum]) -> float:
        chosen = np.where(holds, *(part.errors(columns, y) for part in pair))
        return cost(chosen, *pair) + _TERM_COST * len(logic.atoms)

    best = min(branches, refitted, key=total)
    if total(best) >= cost(errors, single):
        return single.formula(names)
    return if_else(logic.formula(everything), *(part.formula(names) for part in best))


def _two_sums(
    columns: list[np.ndarray], y: np.ndarray, missed: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[Sum, ...]]:
    """Pairs of sums, from several starts: each fits the rows that it explains better."""
    design, target = design_matrix(columns)[0], centered(y)
    target = target / power_of_two(np.abs(target).max())
    residual = target - design @ least_squares(design, target, rounds=10)[0]
    # The branches differ along the direction in which the errors grow fastest.
    spread = design.T @ (design * (residual**2 - np.mean(residual**2))[:, None])
    directions = [
        np.linalg.eigh(spread)[1][:, -1],
        *rng.normal(size=(_RANDOM_STARTS, design.shape[1])),
    ]
    starts = [missed, residual > 0, np.abs(residual) > np.quantile(np.abs(residual), 0.9)]
    starts += [residual * (design @ direction) > 0 for direction in directions]
    for side in starts:
        for _ in range(_ROUNDS):
            if min(side.sum(), (~side).sum()) < _FEWEST:
                break
            fits = (least_squares(design[s], target[s], rounds=2)[0] for s in (side, ~side))
            first, second = (np.abs(design @ weights - target) for weights in fits)
            before, side = side, first < second
            if np.array_equal(before, side):
                break
        if min(side.sum(), (~side).sum()) >= _FEWEST:
            yield tuple(fit_sum([c[s] for c in columns], y[s]) for s in (side, ~side))
