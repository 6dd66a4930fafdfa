"""How an adaptive `NAU` learns from columns of unlike sizes, such as an ID beside a share.

On columns of one size, this comes down to a higher learning rate.
"""

from collections.abc import Callable, Mapping

from keras import ops

from keras_nsr._core.numerics import Tensor, dtype_of
from keras_nsr.layers.adaptive.gradients import (
    as_table,
    follow,
    from_log,
    mean_size,
    towards_size,
    with_gradient,
)
from keras_nsr.layers.adaptive.pace import Paced, heat
from keras_nsr.layers.arithmetic.snapping import across_plateaus

_RATE = 0.05
_ALIKE = 10  # columns within this factor of each other take the same steps
_EARLY_LENIENCE = 30.0
_HEADROOM = 1000  # such columns are hardly clipped, so that a cell's steps keep their proportions
_SIZE_RATE = 0.4  # of a logarithm, which must find a column's size before its weight goes far


def paced_parts(inputs: int, use_bias: bool, snap: bool) -> dict[str, Paced]:
    """A step changes a term by a share of the output's largest term, whatever its column's size."""
    move = across_plateaus if snap else None
    parts = {
        "kernel": Paced(_RATE, unit=_kernel_unit, move=move),
        "log_size": Paced(_SIZE_RATE, shape=(inputs,)),
    }
    if use_bias:
        parts["bias"] = Paced(_RATE, unit=_bias_unit, move=move)
    return parts


def guided_sum(
    total: Callable[[Tensor, Mapping[str, Tensor]], Tensor], x: Tensor, values: Mapping[str, Tensor]
) -> Tensor:
    """`total(x, values)`, with the weights' gradients clipped to the smallest column's size.

    Adam remembers its largest gradients for thousands of steps. Unclipped, the first errors that
    a large column makes would leave the small columns' weights with no step at all.
    """
    outputs = total(x, {name: ops.stop_gradient(value) for name, value in values.items()})
    x = ops.cast(x, dtype_of(outputs))
    outputs = with_gradient(outputs, values["kernel"], _kernel_gradient, x)
    if "bias" in values:
        outputs = with_gradient(outputs, values["bias"], _bias_gradient, x)
    return follow(outputs, values["log_size"], towards_size(values["log_size"], x))


def _kernel_gradient(upstream: Tensor, x: Tensor) -> Tensor:
    return ops.matmul(ops.transpose(as_table(x)), _clipped(upstream, x))


def _bias_gradient(upstream: Tensor, x: Tensor) -> Tensor:
    return ops.sum(_clipped(upstream, x), axis=0)


def _clipped(upstream: Tensor, x: Tensor) -> Tensor:
    """The outputs' gradient, with each output's total held to the smallest column's size."""
    upstream, sizes = as_table(upstream), mean_size(x)
    limit = _smallest(sizes)
    error = ops.sum(ops.abs(upstream), axis=0)
    error = ops.where(ops.max(sizes) > _ALIKE * limit, error, error / _HEADROOM)
    # Tiny data is scaled up too, or its gradients would vanish beside Adam's epsilon.
    return upstream * (ops.maximum(limit, 1.0) / ops.maximum(error, limit))


def _kernel_unit(values: Mapping[str, Tensor]) -> Tensor:
    sizes = from_log(values["log_size"])
    # More lenient at first: a cell's state shrinks with its item's weight, which must cross zero.
    alike = ops.min(sizes) * _ALIKE * _EARLY_LENIENCE ** heat(values["progress"])
    return ops.minimum(ops.maximum(_largest_term(values), alike) / sizes[:, None], 1.0)


def _bias_unit(values: Mapping[str, Tensor]) -> Tensor:
    return ops.maximum(_largest_term(values), ops.abs(values["bias"]))


def _largest_term(values: Mapping[str, Tensor]) -> Tensor:
    """For each output. It is at least the smallest column, so that weights of 0 can move."""
    sizes = from_log(values["log_size"])
    return ops.maximum(ops.max(sizes[:, None] * ops.abs(values["kernel"]), axis=0), ops.min(sizes))


def _smallest(sizes: Tensor) -> Tensor:
    """Of the sizes that are not zero; 1 if there is none."""
    largest = ops.max(sizes)
    otherwise = ops.where(largest > 0, largest, 1.0)
    return ops.min(ops.where(sizes > 0, sizes, otherwise))
