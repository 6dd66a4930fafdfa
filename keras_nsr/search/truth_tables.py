"""The shortest and/or/not formula for every Boolean function of up to three inputs."""

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import sympy


@cache
def _shortest(inputs: int) -> dict[int, tuple[int, Any]]:
    """For each truth table, as a bit mask: the number of literals and a formula with so few."""
    everything = 2 ** (2**inputs) - 1
    best: dict[int, tuple[int, Any]] = {0: (0, sympy.false), everything: (0, sympy.true)}
    by_size: dict[int, list[int]] = {1: []}
    for i in range(inputs):
        mask = sum(1 << cell for cell in range(2**inputs) if cell >> i & 1)
        best[mask], best[everything ^ mask] = (1, (i, False)), (1, (i, True))
        by_size[1] += [mask, everything ^ mask]
    while len(best) <= everything:
        size = len(by_size) + 1
        by_size[size] = []
        for small in range(1, size // 2 + 1):
            for a, b in product(by_size[small], by_size[size - small]):
                for join, mask in ((sympy.And, a & b), (sympy.Or, a | b)):
                    if mask not in best:
                        best[mask] = (size, (join, best[a][1], best[b][1]))
                        by_size[size].append(mask)
    return best


@cache
def all_tables(inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Every truth table as a row, and the number of literals that each needs."""
    masks = np.arange(2 ** (2**inputs))
    tables = (masks[:, None] >> np.arange(2**inputs) & 1).astype(bool)
    return tables, np.array([_shortest(inputs)[mask][0] for mask in masks])


def formula(table: np.ndarray, literal: Callable[[int, bool], Any]) -> Any:
    """`literal(i, negated)` gives the formula of input `i`, which is bit `i` of a table's index."""

    def build(node: Any) -> Any:
        if not isinstance(node, tuple):
            return node
        return literal(*node) if len(node) == 2 else node[0](build(node[1]), build(node[2]))

    mask = sum(1 << int(cell) for cell in np.flatnonzero(table))
    return build(_shortest(len(table).bit_length() - 1)[mask][1])
