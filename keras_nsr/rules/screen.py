"""Ranks pairs of columns by how much comparing them tells about the labels."""

from collections.abc import Sequence

import numpy as np

from keras_nsr.search.atoms import Pair, label_cost

_BINS = 12


def promising_pairs(
    x: np.ndarray, labels: np.ndarray, cells: np.ndarray
) -> tuple[list[Pair], list[Pair]]:
    """Pairs whose order, and pairs or columns whose size, tells most about the labels.

    `cells` groups the rows by what the rule so far says, so that only news counts.
    """
    groups = 2 * cells + labels
    rows = np.ascontiguousarray(x.T)
    ranks = np.array([np.searchsorted(np.sort(row), row) for row in rows])
    by_size = _news(ranks * _BINS // len(x), _BINS, groups).tolist()
    singles: list[Pair] = [(i, None) for i in range(len(rows))]
    pairs: list[Pair] = []
    by_order: list[float] = []
    for left in range(len(rows) - 1):
        gaps = rows[left] - rows[left + 1 :]
        pairs += [(left, right) for right in range(left + 1, len(rows))]
        by_order += _news((gaps > 0).astype(int) + (gaps >= 0), 3, groups).tolist()
        gaps -= gaps.mean(axis=1, keepdims=True)
        gaps *= _BINS / 5 / np.maximum(gaps.std(axis=1, keepdims=True), 1e-300)
        bins = np.clip(gaps + _BINS / 2, 0, _BINS - 1).astype(int)
        by_size += _news(bins, _BINS, groups).tolist()
    sized = _ranked(singles + pairs, by_size)
    # One telling column makes all its pairs look telling, so columns get places of their own.
    first = [pair for pair in sized if pair[1] is None][:4]
    return _ranked(pairs, by_order), list(dict.fromkeys(first + sized))


def _news(bins: np.ndarray, count: int, groups: np.ndarray) -> np.ndarray:
    """For each row of `bins`, minus the cost of the labels once the bins are known."""
    width = 2 * (groups.max() // 2 + 1)
    index = (bins + count * np.arange(len(bins))[:, None]) * width + groups
    table = np.bincount(index.ravel(), minlength=len(bins) * count * width).reshape(
        len(bins), -1, 2
    )
    chance = 0.5 * (table.sum(axis=2) > 0)  # what a bin gains from noise alone
    return -(label_cost(table[..., 0], table[..., 1]) + chance).sum(axis=1)


def _ranked(pairs: Sequence[Pair], scores: Sequence[float]) -> list[Pair]:
    return [pairs[i] for i in np.argsort(np.negative(scores), kind="stable")]
