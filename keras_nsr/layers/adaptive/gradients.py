"""Gradients that a layer gives its weights in training, in place of or beside the loss's own."""

import weakref
from collections.abc import Callable

from keras import ops

from keras_nsr._core.numerics import Tensor, dtype_of

_FOLLOW = 0.1  # the size of a gradient that only gives a direction; a loss's own is about that
_LOG_LIMIT = 30.0  # sizes from 1e-13 to 1e13, whose products with gradients still fit float32


def with_gradient(
    outputs: Tensor, weight: Tensor, gradient: Callable[..., Tensor], *context: Tensor
) -> Tensor:
    """`outputs` unchanged. In the backward pass, `weight` gets `gradient(upstream, *context)` too.

    `upstream` is the loss's gradient for `outputs`. Any tensor that `gradient` needs belongs in
    `context`, and not in its closure.
    """
    context = tuple(map(ops.stop_gradient, context))

    @ops.custom_gradient
    def unchanged(outputs: Tensor, weight: Tensor, *context: Tensor) -> tuple[Tensor, Callable]:
        dtype = dtype_of(weight)
        references = [_reference_to(tensor) for tensor in context]

        def backward(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, ...]:
            if upstream is None:  # only PyTorch passes it by name
                (upstream,) = args
            context = [reference() for reference in references]
            for_weight = ops.cast(gradient(upstream, *context), dtype)
            return upstream, for_weight, *map(ops.zeros_like, context)

        return outputs + 0, backward

    return unchanged(outputs, weight, *context)


def _reference_to(tensor: Tensor) -> Callable[[], Tensor]:
    """Weak if a graph owns the tensor.

    TensorFlow keeps each gradient function that it has traced until the process ends, and through
    one of its tensors would keep the model's whole graph.
    """
    return weakref.ref(tensor) if hasattr(tensor, "graph") else lambda: tensor


def with_gradient_of(smooth: Tensor, value: Tensor) -> Tensor:
    """Exactly `value`, with the gradient of `smooth`: the straight-through estimator."""
    return ops.stop_gradient(value) + (smooth - ops.stop_gradient(smooth))


def follow(outputs: Tensor, value: Tensor, direction: Tensor) -> Tensor:
    """`outputs` unchanged. The optimiser moves `value` in `direction`, which is from -1 to 1.

    That keeps a statistic of the data without an assignment, which JAX forbids inside an `RNN`.
    """
    return with_gradient(outputs, value, lambda upstream, d: -_FOLLOW * d, direction)


def towards_size(log_size: Tensor, size: Tensor) -> Tensor:
    """The direction from `log_size` to the logarithm of `size`; none where that is zero."""
    size = ops.cast(size, dtype_of(log_size))
    gap = ops.log(ops.where(size > 0, size, 1.0)) - log_size
    return ops.where(size > 0, ops.clip(gap, -1.0, 1.0), 0.0)


def towards_median_size(log_size: Tensor, x: Tensor) -> Tensor:
    """The direction from `log_size` to the logarithm of the median size of all that is not zero."""
    sizes = ops.cast(ops.abs(x), dtype_of(log_size))
    return ops.mean(ops.where(sizes > 0, ops.sign(sizes - from_log(log_size)), 0.0))


def mean_size(x: Tensor) -> Tensor:
    """Each column's mean absolute value."""
    return ops.mean(ops.abs(as_table(x)), axis=0)


def as_table(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, x.shape[-1]))


def from_log(log_size: Tensor) -> Tensor:
    return ops.exp(ops.clip(log_size, -_LOG_LIMIT, _LOG_LIMIT))
