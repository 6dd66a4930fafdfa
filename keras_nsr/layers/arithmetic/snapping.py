"""How an `NAU`'s weights come to rest on whole numbers, and yet can take any other value.

An optimiser leaves each weight jittering by about its rate, and 0.001 of 1e6 is a large error.
Rounding that much away would destroy a true coefficient of 0.001. So each whole number is a
*plateau* instead: a weight spends a few steps in crossing it, and counts as whole meanwhile. If
whole weights fit the data, the gradient then vanishes and they stay. If not, it drives them on.

A weight keeps its place on the plateau in its last digits, which `snapped` ignores.
"""

from keras import ops

from keras_nsr._core.numerics import Tensor, as_floats, dtype_of
from keras_nsr.layers.adaptive.gradients import with_gradient_of

_HALF_WIDTH = 0.005  # of a plateau, in a weight's units: five steps at Adam's default rate
_WIDEST = 0.1
# The last digits are about a hundred roundings of float32: of the number, or at 0, of a step.
_LAST_DIGITS = 1e-5
_LAST_DIGITS_RANGE = (1e-8, 1e-3)


def snapped(weight: Tensor) -> Tensor:
    """The weight, made whole where only its last digits are not."""
    weight = ops.convert_to_tensor(weight)
    whole = ops.round(weight)
    is_whole = ops.abs(weight - whole) <= _last_digits(whole)
    return with_gradient_of(weight, ops.where(is_whole, whole, weight))


def across_plateaus(weight: Tensor, step: Tensor, unit: Tensor) -> Tensor:
    """`weight + step`, on a line on which the last digits are stretched to a plateau."""
    dtype = dtype_of(weight)
    weight, step, unit = as_floats(weight, step, unit)
    whole = ops.round(weight + step)
    narrow, wide = _last_digits(whole), ops.minimum(_HALF_WIDTH * unit, _WIDEST)
    place = _with_middle_resized(weight - whole, narrow, wide) + step
    return ops.cast(whole + _with_middle_resized(place, wide, narrow), dtype)


def _last_digits(whole: Tensor) -> Tensor:
    return ops.clip(_LAST_DIGITS * ops.abs(whole), *_LAST_DIGITS_RANGE)


def _with_middle_resized(offset: Tensor, old: Tensor, new: Tensor) -> Tensor:
    """Maps ±`old` evenly to ±`new`, and shifts what lies beyond."""
    middle = ops.clip(offset, -old, old)
    return (offset - middle) + middle / old * new
