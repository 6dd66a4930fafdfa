"""Choosing between two values by a probability: a blend while soft, a selection once hardened."""

from typing import Any

from keras_nsr._core import numerics
from keras_nsr._core.numerics import Tensor
from keras_nsr._core.symbols import as_number
from keras_nsr.symbolic.evaluate import promote
from keras_nsr.symbolic.expression import as_condition, if_else


def choose(probability: Tensor, if_true: Tensor, if_false: Tensor, select: bool) -> Tensor:
    """A blend of two values, or with `select` one of them, untouched by the other."""
    if select:
        return numerics.select(probability > 0.5, *promote([if_true, if_false]))
    probability, if_true, if_false = promote([probability, if_true, if_false], floats=True)
    return probability * if_true + (1 - probability) * if_false


def choice_formula(probability: Any, if_true: Any, if_false: Any, select: bool) -> Any:
    if_true, if_false = as_number(if_true), as_number(if_false)
    if select:
        return if_else(as_condition(probability), if_true, if_false)
    return as_number(probability) * if_true + (1 - as_number(probability)) * if_false
