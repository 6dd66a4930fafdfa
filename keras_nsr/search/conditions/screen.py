"""Ranks pairs of columns by how much comparing them tells about some verdicts."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from keras_nsr.search.conditions.atoms import Quantity, quantities_of
from keras_nsr.search.conditions.labels import Labels
from keras_nsr.search.conditions.logic import Logic
from keras_nsr.search.costs import label_cost
from keras_nsr.search.table import Kind, Pair, filled, some_of

_BINS = 12
_BY_ORDER = 28  # pairs
_BY_SIZE = 8
_ROWS = 1_000  # that the formula so far gets right, and as many that it gets wrong
_KNOWN_ATOMS = 3
_NEAR_ZERO = 1e6  # a column that starts within this needs no shift


def promising_pairs(labels: Labels, logic: Logic, rng: np.random.Generator) -> list[Quantity]:
    """Differences of like columns that tell most beyond what `logic` knows."""
    wrong = labels.wrong(logic)
    rows = np.concatenate([some_of(np.flatnonzero(side), _ROWS, rng) for side in (wrong, ~wrong)])
    groups = labels.verdicts[rows].astype(int)
    for i, atom in enumerate(logic.atoms[:_KNOWN_ATOMS], start=1):
        groups += labels.verdicts_of(atom)[rows] * 2**i

    sample = labels.table.take(rows)
    pairs: list[Pair] = []
    by_order, by_size = [], []
    for kind in Kind:
        like = sample.informative(kind)
        if len(like) < 2:
            continue
        x = _as_floats([filled(sample.columns[i]) for i in like])
        pairs += combinations(like, 2)
        for left in range(len(like) - 1):
            gaps = x[left] - x[left + 1 :]
            by_order += _information((gaps > 0).astype(int) + (gaps >= 0), 3, groups).tolist()
            gaps -= gaps.mean(axis=1, keepdims=True)
            gaps *= _BINS / 5 / np.maximum(gaps.std(axis=1, keepdims=True), 1e-300)
            bins = np.clip(gaps + _BINS / 2, 0, _BINS - 1).astype(int)
            by_size += _information(bins, _BINS, groups).tolist()

    sized = quantities_of(_best(pairs, by_size, _BY_SIZE), constants=True)
    sized = [q for q in sized if q.kind(sample.kinds) != Kind.CATEGORY]
    return quantities_of(_best(pairs, by_order, _BY_ORDER), constants=False) + sized


def _information(bins: np.ndarray, count: int, groups: np.ndarray) -> np.ndarray:
    """For each row of `bins`, minus the cost of the verdicts once the bins are known.

    The lowest bit of a group is the verdict, and the others are what is known already.
    """
    width = 2 * (groups.max() // 2 + 1)
    index = (bins + count * np.arange(len(bins))[:, None]) * width + groups
    counts = np.bincount(index.ravel(), minlength=len(bins) * count * width)
    counts = counts.reshape(len(bins), -1, 2)
    chance = 0.5 * (counts.sum(axis=2) > 0)  # what a bin gains from noise alone
    return -(label_cost(counts[..., 0], counts[..., 1]) + chance).sum(axis=1)


def _best(pairs: Sequence[Pair], scores: Sequence[float], count: int) -> list[Pair]:
    return [pairs[i] for i in np.argsort(np.negative(scores), kind="stable")[:count]]


def _as_floats(columns: list[np.ndarray]) -> np.ndarray:
    """A float64 row near zero for each column. Those that overlap keep their differences."""
    x = np.array(list(map(_shifted, columns, _origins(columns))), "float64")
    _, exponent = np.frexp(np.abs(x).max())
    return np.ldexp(x, -exponent)  # so that squares stay finite


def _origins(columns: list[np.ndarray]) -> list[int]:
    """What to take off each column. It is the same for those whose ranges are close."""
    ranges = [(column.min().item(), column.max().item()) for column in columns]
    origins = [0] * len(columns)
    origin, reach = 0, -np.inf
    for i in sorted(range(len(columns)), key=lambda i: ranges[i][0]):
        low, high = ranges[i]
        stands_apart = low > reach + (high - low)
        if stands_apart:
            origin = int(low) if abs(low) > _NEAR_ZERO else 0
        origins[i] = origin
        reach = max(reach, high)
    return origins


def _shifted(column: np.ndarray, origin: int) -> np.ndarray:
    """In integers where they hold the result, since a float would round first."""
    largest = max(column.max().item() - origin, -origin)
    if column.dtype.kind == "i" and largest < 2**63:
        return column - origin
    return column.astype("float64") - float(origin)
