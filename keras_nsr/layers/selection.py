"""Choosing between two values by a probability: a blend while soft, a selection once hardened."""

from collections.abc import Callable

import keras
import sympy
from keras import ops

from keras_nsr._core.numerics import Tensor, as_floats
from keras_nsr._core.symbols import as_condition, as_number, clipped, if_else
from keras_nsr._keras import all_layers
from keras_nsr.layers.adaptive.gradients import with_gradient_of
from keras_nsr.routine import arithmetic, values
from keras_nsr.routine.values import Verdict

# A squared error leaves a trained cell up to 1% in doubt. Up to this, the stretch also lowered the
# error of cells that had trained for two epochs.
_DOUBT = 0.05


def without_doubt(
    outcome: Callable[[Tensor], Tensor],
    probability: Tensor,
    source: keras.Layer,
    training: bool | None,
) -> Tensor:
    """`outcome(probability)`. At inference, a pruned NSR's is first stretched to reach 0 and 1.

    A sigmoid never gets there, and 0.999 would blend a thousandth of any size into a choice.
    Training sees the doubt, and so goes on to shrink it. Gradients always do. The probability of
    another `source`, which may be meant as a blend, is left as it is.
    """
    in_doubt = outcome(probability)
    if training or not _is_pruned(source):
        return in_doubt
    return with_gradient_of(in_doubt, outcome(stretched(probability, _DOUBT)))


def stretched(probability: Tensor, doubt: float) -> Tensor:
    """0 up to `doubt`, and 1 from `1 - doubt` on."""
    return ops.clip((probability - doubt) / (1 - 2 * doubt), 0.0, 1.0)


def formula_without_doubt(probability: sympy.Basic, source: keras.Layer) -> sympy.Basic:
    """The probability that `without_doubt` passes on at inference."""
    if not _is_pruned(source):
        return probability
    return clipped((as_number(probability) - _DOUBT) / (1 - 2 * _DOUBT), 0, 1)


def _is_pruned(source: keras.Layer) -> bool:
    return any(getattr(layer, "prune", None) is True for layer in all_layers(source))


def choose(probability: Tensor, if_true: Tensor, if_false: Tensor, select: bool) -> Tensor:
    """A blend of two tensors, or with `select` one of them, untouched by the other.

    Either way, a probability of NaN gives NaN.
    """
    if not select:
        probability, if_true, if_false = as_floats(probability, if_true, if_false)
        blend = probability * if_true + (1 - probability) * if_false
        # Rounding would make a blend of two equal numbers a third one.
        return with_gradient_of(blend, ops.where(if_true == if_false, if_true, blend))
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
