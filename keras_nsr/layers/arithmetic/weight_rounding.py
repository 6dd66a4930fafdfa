"""Rounds a layer's weights as far as its outputs on the data allow."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeAlias

import numpy as np
import sympy

from keras_nsr._core.numerics import Tensor, constant, widest
from keras_nsr._core.running import to_numpy
from keras_nsr._core.symbols import columns
from keras_nsr.harden.drafts import BIAS_REACH, REACH, Constants
from keras_nsr.routine.rows import as_written

Weights: TypeAlias = dict[str, np.ndarray]  # each of shape (rows, outputs)

_ROWS = 2_000  # on which roundings are tried
_MAX_TERMS = 5_000  # in an exact formula
_ONE_BY_ONE_UP_TO = 64  # rows, as each costs several passes over the data
_FLOAT32_DECIMALS = 6  # of a weight near 1


class Unit(Protocol):
    """What is read of an arithmetic unit."""

    name: str

    def apply(self, inputs: Tensor, terms: Weights) -> Tensor: ...

    def shortcuts(self, x: np.ndarray, terms: Weights) -> list[Weights]: ...


def unit_draft(
    unit: Unit,
    learned: Weights,
    formulas: Callable[[np.ndarray, Weights], list[sympy.Basic]],
    x: np.ndarray,
    tolerance: float,
) -> Constants:
    """The unit's formulas, with its weights rounded as far as its own outputs on `x` allow.

    Raises:
        ValueError: If too many weights are left for a formula.
    """
    sample = x[:: -(-len(x) // _ROWS)]
    shortcuts = unit.shortcuts(x, learned)
    rounded = round_weights(learned, partial(_outputs, unit, sample), tolerance, shortcuts)
    if (count := np.count_nonzero(rounded["kernel"])) > _MAX_TERMS:
        raise ValueError(
            f"Cannot harden the layer '{unit.name}': {count} of its weights are not zero, "
            f"and a formula holds at most {_MAX_TERMS}. Use `Dense` for a dense map."
        )
    values = np.vstack([as_written(rounded[name]) for name in learned])
    estimates = np.vstack([as_written(matrix) for matrix in learned.values()])
    if _is_linear(unit, learned, x.shape[1]):
        return Constants.linear(values, estimates, width=x.shape[1])

    def named(stacked: np.ndarray) -> Weights:
        ends = np.cumsum([len(matrix) for matrix in learned.values()])
        return dict(zip(learned, np.split(stacked, ends[:-1]), strict=True))

    return Constants(
        values,
        estimates,
        compute=lambda stacked, table: _outputs(unit, table, named(stacked)),
        write=lambda stacked: formulas(np.array(columns(x.shape[1])), named(stacked)),
    )


def _is_linear(unit: Unit, learned: Weights, width: int) -> bool:
    """Whether the unit is `x·kernel + bias` whatever its weights, as random ones show."""
    if list(learned) not in (["kernel"], ["kernel", "bias"]) or len(learned["kernel"]) != width:
        return False
    rng = np.random.default_rng(0)
    weights = {name: rng.uniform(0, 1, matrix.shape) for name, matrix in learned.items()}
    x = rng.uniform(-2, 2, (8, width))
    expected = x @ weights["kernel"] + weights.get("bias", 0)
    return np.allclose(_outputs(unit, x, weights), expected, atol=1e-3)


def _outputs(unit: Unit, x: np.ndarray, weights: Weights) -> np.ndarray:
    dtype = widest("float")
    tensors = {name: constant(matrix, dtype) for name, matrix in weights.items()}
    return to_numpy(unit.apply(constant(x, dtype), tensors))


def round_weights(
    weights: Weights,
    outputs: Callable[[Weights], np.ndarray],
    tolerance: float,
    shortcuts: Sequence[Weights] = (),
) -> Weights:
    """The roundest weights whose `outputs` stay within `tolerance` times each output's spread.

    `shortcuts` are simpler weights that rounding alone would not reach. They are tried first.
    """
    rounding = _Rounding(weights, outputs, tolerance)
    # All at once first: with correlated inputs, the weights' errors make up for each other.
    rounding.snap_all([*shortcuts, weights])
    for name, matrix in weights.items():
        if len(matrix) <= _ONE_BY_ONE_UP_TO:
            for row in range(len(matrix)):
                rounding.round_row(name, row)
    return rounding.weights


class _Rounding:
    """The weights so far. Each output takes or leaves a change to its own column of them."""

    def __init__(
        self, weights: Weights, outputs: Callable[[Weights], np.ndarray], tolerance: float
    ) -> None:
        self.weights = weights
        self.outputs = outputs
        self.reference = outputs(weights)
        spread = np.abs(self.reference - np.median(self.reference, axis=0)).mean(axis=0)
        least_spread = 1e-3 * np.abs(self.reference).mean(axis=0)  # for a constant output
        self.allowed = tolerance * np.maximum(spread, least_spread)

    def change(self, candidate: Weights) -> np.ndarray:
        """How far each output moves, on average over the rows."""
        return np.abs(self.outputs(candidate) - self.reference).mean(axis=0)

    def adopt(self, candidate: Weights, where: np.ndarray, limit: np.ndarray) -> np.ndarray:
        """Takes the candidate for the outputs `where` it stays within `limit`, and says which."""
        taken = where & (self.change(candidate) <= limit)
        self.weights = {
            name: np.where(taken, candidate[name], matrix) for name, matrix in self.weights.items()
        }
        return taken

    def snap_all(self, starts: list[Weights]) -> None:
        """From the first start that allows it, makes as many weights whole as it allows."""
        pending = np.ones(len(self.allowed), bool)
        for start in starts:
            for share in (1.0, 0.2, 0.02, 0.0):
                candidate = {name: _snapped(name, matrix, share) for name, matrix in start.items()}
                pending &= ~self.adopt(candidate, pending, self.allowed)

    def round_row(self, name: str, row: int) -> None:
        """Makes each weight in the row whole, or failing that as short a decimal as will do."""
        before = self.weights[name][row]
        pending = before % 1 != 0
        if not pending.any():
            return
        # One decimal may use a fifth of the allowance, which leaves room for the others.
        limit = np.minimum(self.allowed, self.change(self.weights) + self.allowed / 5)
        whole = _snapped(name, before, 1.0)
        candidate = self._with_row(name, row, whole)
        pending &= ~self.adopt(candidate, pending & (whole != before), self.allowed)
        for decimals in range(1, _FLOAT32_DECIMALS + 1):
            if not pending.any():
                return
            rounded = before.round(decimals)
            is_near = np.abs(rounded - before) <= REACH / 10**decimals * 2
            candidate = self._with_row(name, row, rounded)
            pending &= ~self.adopt(candidate, pending & is_near, limit)

    def _with_row(self, name: str, row: int, values: np.ndarray) -> Weights:
        matrix = self.weights[name].copy()
        matrix[row] = values
        return {**self.weights, name: matrix}


def _snapped(name: str, weights: np.ndarray, share: float) -> np.ndarray:
    """The weights, with those made whole that lie within `share` of the reach."""
    reach = share * (BIAS_REACH if name == "bias" else REACH)
    return np.where(np.abs(weights - weights.round()) <= reach, weights.round(), weights)
