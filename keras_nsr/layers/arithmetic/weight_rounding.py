"""Rounds a layer's weights as far as its outputs on the data allow."""

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import cache, partial
from itertools import product
from typing import Protocol, TypeAlias

import numpy as np
import sympy

from keras_nsr._core.numerics import Tensor, constant, widest
from keras_nsr._core.running import to_numpy
from keras_nsr._core.symbols import columns
from keras_nsr.harden.drafts import BIAS_REACH, REACH, Constants
from keras_nsr.routine.rows import as_written
from keras_nsr.search.regression import DECIMAL_SHARE
from keras_nsr.search.round_numbers import Options, round_then_refit

Weights: TypeAlias = dict[str, np.ndarray]  # each of shape (rows, outputs)
Place: TypeAlias = tuple[str, int]  # of one output's weight: its matrix and its row

_ROWS = 2_000  # on which roundings are tried
_MAX_TERMS = 5_000  # in an exact formula
_SHARES_OF_REACH = (1.0, 0.2, 0.02, 0.0)
_ONE_BY_ONE_UP_TO = 512  # weights that are not whole, as each costs several passes over the data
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
    reference = outputs(weights)
    spread = np.abs(reference - np.median(reference, axis=0)).mean(axis=0)
    least_spread = 1e-3 * np.abs(reference).mean(axis=0)  # for a constant output
    allowed = tolerance * np.maximum(spread, least_spread)

    # All at once first: with correlated inputs, the weights' errors make up for each other.
    rounded, pending = weights, np.ones(len(allowed), bool)
    for start, share in product([*shortcuts, weights], _SHARES_OF_REACH):
        snapped = {name: _snapped(name, matrix, share) for name, matrix in start.items()}
        taken = pending & (np.abs(outputs(snapped) - reference).mean(axis=0) <= allowed)
        rounded = {name: np.where(taken, snapped[name], rounded[name]) for name in weights}
        pending &= ~taken
    if sum(np.count_nonzero(matrix % 1) for matrix in rounded.values()) > _ONE_BY_ONE_UP_TO:
        return rounded

    units = []
    for unit in range(len(allowed)):
        own = {name: matrix[:, [unit]] for name, matrix in rounded.items()}
        units.append(_one_by_one(own, outputs, reference[:, [unit]], allowed[unit]))
    return {name: np.hstack([own[name] for own in units]) for name in weights}


def _one_by_one(
    weights: Weights,
    outputs: Callable[[Weights], np.ndarray],
    reference: np.ndarray,
    allowed: float,
) -> Weights:
    """Rounds the weights of one output, as long as it stays within `allowed` of `reference`."""
    options = {
        (name, row): _numbers_near(name, weight)
        for name, matrix in weights.items()
        for row, weight in enumerate(matrix[:, 0].tolist())
        if weight % 1 > 0
    }

    def replaced(pairs: Iterable[tuple[Place, Fraction]]) -> Weights:
        copies = {name: matrix.copy() for name, matrix in weights.items()}
        for (name, row), number in pairs:
            copies[name][row] = float(number)
        return copies

    @cache
    def change(*pairs: tuple[Place, Fraction]) -> float:
        return float(np.abs(outputs(replaced(pairs)) - reference).mean())

    def refit(fixed: dict[Place, Fraction]) -> Options[Place] | None:
        """The other weights stay as they were learned. Only the whole model can refit them."""
        if pairs := list(fixed.items()):
            *earlier, (_, number) = pairs
            share = 1 if number.denominator == 1 else DECIMAL_SHARE
            if not change(*pairs) <= min(allowed, change(*earlier) + share * allowed):
                return None
        return {place: numbers for place, numbers in options.items() if place not in fixed}

    return replaced(round_then_refit(refit).items())


def _numbers_near(name: str, weight: float) -> list[Fraction]:
    """A whole number within reach, and decimals whose next digit would have been near 0."""
    numbers = [Fraction(round(weight))] if abs(round(weight) - weight) <= _reach(name) else []
    for decimals in range(1, _FLOAT32_DECIMALS + 1):
        number = round(Fraction(weight), decimals)
        if abs(number - weight) <= 2 * REACH / 10**decimals:
            numbers.append(number)
    return numbers


def _reach(name: str) -> float:
    return BIAS_REACH if name == "bias" else REACH


def _snapped(name: str, weights: np.ndarray, share: float) -> np.ndarray:
    """The weights, with those made whole that lie within `share` of the reach."""
    reach = share * _reach(name)
    return np.where(np.abs(weights - weights.round()) <= reach, weights.round(), weights)
