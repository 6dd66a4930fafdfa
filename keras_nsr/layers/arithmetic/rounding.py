"""Rounds a layer's weights as far as its outputs on the data allow."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

Weights: TypeAlias = dict[str, np.ndarray]  # each of shape (rows, outputs)

# A weight further than this from a whole number is a true fraction, however little it matters
# on the data: a small column today may be a large one tomorrow.
_REACH = 0.1
_BIAS_REACH = 0.25
_ONE_BY_ONE_UP_TO = 64  # rows


def round_weights(
    weights: Weights,
    outputs: Callable[[Weights], np.ndarray],
    tolerance: float,
    shortcuts: Sequence[Weights] = (),
) -> Weights:
    """Each output may move by `tolerance` times its spread, on average over the rows."""
    reference = outputs(weights)
    spread = np.abs(reference - np.median(reference, axis=0)).mean(axis=0)
    allowed = tolerance * np.maximum(spread, 1e-3 * np.abs(reference).mean(axis=0))

    def change(candidate: Weights) -> np.ndarray:
        return np.abs(outputs(candidate) - reference).mean(axis=0)

    def adopt(candidate: Weights, where: np.ndarray) -> Weights:
        return {name: np.where(where, candidate[name], w) for name, w in weights.items()}

    # All at once first: with correlated inputs, the weights' errors make up for each other.
    original, settled = weights, np.zeros(len(allowed), bool)
    for start in (*shortcuts, original):
        for share in (1.0, 0.2, 0.02, 0.0):
            candidate = {name: _snapped(name, w, share) for name, w in start.items()}
            good = ~settled & (change(candidate) <= allowed)
            weights, settled = adopt(candidate, good), settled | good

    for name, matrix in original.items():
        for row in range(len(matrix) if len(matrix) <= _ONE_BY_ONE_UP_TO else 0):
            settled = weights[name][row] % 1 == 0
            limit = np.minimum(allowed, change(weights) + allowed / 5)
            for digits in range(7):
                if settled.all():
                    break
                candidate = {**weights, name: weights[name].copy()}
                old = weights[name][row]
                candidate[name][row] = old.round(digits) if digits else _snapped(name, old, 1.0)
                near = np.abs(candidate[name][row] - old) <= _REACH / 10**digits * 2
                moved = near if digits else candidate[name][row] != old
                good = ~settled & moved & (change(candidate) <= (limit if digits else allowed))
                weights, settled = adopt(candidate, good), settled | good
    return weights


def _snapped(name: str, weight: np.ndarray, share: float) -> np.ndarray:
    reach = share * (_BIAS_REACH if name == "bias" else _REACH)
    return np.where(np.abs(weight - weight.round()) <= reach, weight.round(), weight)
