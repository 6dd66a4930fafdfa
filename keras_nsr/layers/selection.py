"""Choosing between two values by a probability: a blend while soft, a selection once hardened."""

import sympy

from keras_nsr._core.numerics import Tensor, as_floats
from keras_nsr._core.symbols import as_number
from keras_nsr.symbolic import arithmetic, values
from keras_nsr.symbolic.expression import as_condition, if_else
from keras_nsr.symbolic.verdicts import Verdict


def choose(probability: Tensor, if_true: Tensor, if_false: Tensor, select: bool) -> Tensor:
    """A blend of two tensors, or with `select` one of them, untouched by the other.

    Either way, a probability of NaN gives NaN.
    """
    if not select:
        probability, if_true, if_false = as_floats(probability, if_true, if_false)
        return probability * if_true + (1 - probability) * if_false
    verdict = Verdict.of_probability(probability)
    chosen = arithmetic.choose(verdict, values.from_tensor(if_true), values.from_tensor(if_false))
    return values.to_tensors([chosen])[0]


def choice_formula(
    probability: sympy.Basic, if_true: sympy.Basic, if_false: sympy.Basic, select: bool
) -> sympy.Expr:
    """What `choose` computes."""
    if_true, if_false = as_number(if_true), as_number(if_false)
    if select:
        return if_else(as_condition(probability), if_true, if_false)
    probability = as_number(probability)
    return probability * if_true + (1 - probability) * if_false
