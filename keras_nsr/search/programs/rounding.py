"""From the weights that gradient descent has left to whole ones."""

import math
from collections.abc import Iterator
from decimal import Decimal
from itertools import product

import numpy as np

from keras_nsr.search.programs.examples import typical_size
from keras_nsr.search.programs.layout import (
    CONDITION,
    CONSTANT,
    IF_FALSE,
    IF_TRUE,
    START,
    extreme_sign,
)

RATE_DECIMALS = 4  # of a weight that the search solves for
_NEGLIGIBLE = 0.01  # of a typical item, for a constant
_NEARLY_WHOLE = 0.03  # flags and counts are whole among any items
_BLUR = 0.15  # likewise, for how far a `max` switches from where its branches meet
_NO_CONDITION = 0.01  # the largest weight of a condition that training has given up
_TIE = 0.1  # a condition's constant this little above a whole number still excludes the tie


def has_whole_weights(program: np.ndarray) -> bool:
    """Whatever its constants are."""
    return not (program[..., :CONSTANT] % 1).any()


def is_round(program: np.ndarray) -> bool:
    """Whether its numbers have fewer digits than gradient descent leaves in a float32.

    A condition may have fractions only as a `max` or a `min` of branches that do.
    """
    weights, constants = program[..., :CONSTANT], program[..., CONSTANT]
    is_short = (constants % 1 == 0) | (constants == _to_digits(constants, 6))
    has_short_weights = (weights == weights.round(RATE_DECIMALS)).all()
    plain_conditions = program[extreme_sign(program) == 0, CONDITION]
    return bool(is_short.all() and has_short_weights and has_whole_weights(plain_conditions))


def rounded(programs: np.ndarray, items: np.ndarray, reach: float = 0.5) -> np.ndarray:
    """With whole weights, apart from those of a branch that are beyond `reach` of any.

    Constants become whole if the `items` are or they nearly are, and otherwise keep three digits.
    """
    programs = programs.copy()
    conditions = programs[..., CONDITION, :]  # their scale is free
    largest = np.abs(conditions[..., :CONSTANT]).max(axis=-1, keepdims=True)
    conditions /= np.where(largest > _NO_CONDITION, np.minimum(largest, 1), 1)

    reaches = np.full((4, 1), reach)
    reaches[[CONDITION, START]] = 0.5
    whole = programs.round()
    result = np.where(np.abs(programs - whole) <= reaches, whole, programs.round(3))

    items = items[np.isfinite(items)]
    constants = programs[..., CONSTANT]
    if (items % 1).any():
        is_negligible = np.abs(constants) < _NEGLIGIBLE * typical_size(items)
        is_whole = (np.abs(programs - whole) < _NEARLY_WHOLE)[..., CONSTANT] & (
            whole[..., CONSTANT] != 0
        )
        constants_kept = np.where(is_whole, whole[..., CONSTANT], _to_digits(constants, 3))
        result[..., CONSTANT] = np.where(is_negligible, 0, constants_kept)
    else:
        result[..., CONDITION, CONSTANT] = np.ceil(constants[..., CONDITION] - _TIE)
    _sharpen_extremes(result, constants[..., CONDITION], _BLUR * typical_size(items))
    return result + 0.0  # without -0


def rounder_numbers(value: float) -> Iterator[float]:
    """0, and then its neighbours among the multiples of ..., 10, 5, 1, 0.5, 0.1, ...

    It ends where `value` is such a multiple itself. No neighbour is off by more than half of it.

    >>> list(rounder_numbers(19.49))
    [0.0, 20.0, 10.0, 15.0, 19.0, 19.5, 19.4, 19.45]
    """
    yield 0.0
    exact, seen = Decimal(repr(float(value))), set()
    for exponent, share in product(range(exact.adjusted() + 1, exact.adjusted() - 17, -1), (1, 2)):
        step = Decimal(10) ** exponent / share
        below = math.floor(exact / step) * step
        if below == exact:
            return
        for number in sorted([below, below + step], key=lambda number: abs(number - exact)):
            if number not in seen and abs(number - exact) <= abs(exact) / 2:
                seen.add(number)
                yield float(number)


def _sharpen_extremes(programs: np.ndarray, constants: np.ndarray, blur: float) -> None:
    """Makes a `max` or a `min` of each register that switches near where its branches meet."""
    conditions = programs[..., CONDITION, :]
    for sign in (1, -1):
        gaps = sign * (programs[..., IF_TRUE, :] - programs[..., IF_FALSE, :])
        is_parallel = (conditions == gaps)[..., :CONSTANT].all(axis=-1)
        is_near = is_parallel & (np.abs(constants - gaps[..., CONSTANT]) <= blur)
        is_near &= conditions[..., :CONSTANT].any(axis=-1)
        conditions[is_near] = gaps[is_near]


def _to_digits(numbers: np.ndarray, digits: int) -> np.ndarray:
    return np.char.mod(f"%.{digits}g", numbers).astype("float64")
