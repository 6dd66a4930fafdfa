"""How an adaptive `NMU` or `NMRU` finds its factors, at any size and sign of the columns.

A product's true gradient is of little use. It overflows on large columns, a few rows dominate it,
and on negative columns the way to the right factors leads through a product of zero. So each row
only votes on whether the output is too large, and a column is turned up if it is large in the
rows where the output is too small. Early on, the columns are divided by their typical values and
the output has a free scale, so that the wrong factors do not make every row vote alike.

The numbers here were tuned on random columns, under Adam's defaults.
"""

from collections.abc import Callable, Mapping

from keras import ops

from keras_nsr._core.numerics import Tensor, dtype_of
from keras_nsr.layers.adaptive.gradients import as_table, from_log, mean_size, with_gradient
from keras_nsr.layers.adaptive.pace import Paced, ramp

EXPLORE_UNTIL = 0.4  # share of the schedule in which the columns are normalised
_PULL_FROM = 0.2  # share of the schedule from which weights are pulled to 0 or 1

_RATE = 0.05
_SCALE_RATE = 0.2  # of a logarithm
_PULL = 0.6  # more than the noise in the votes of 32 rows, and less than a clear majority
_THRIFT = 0.05  # a pull to 0, which drops a column that the votes say nothing about
_FULL_VOTE = 0.1  # share of the mean gradient from which a row's vote counts about fully
_LOG_LIMIT = 3.0  # so that a zero counts as a small number
_TINY = 1e-30
_NO_SPREAD = 1e-5  # of a column's logarithms, which is then rounding noise


def paced_parts(units: int) -> dict[str, Paced]:
    return {
        "kernel": Paced(_RATE),
        "log_scale": Paced(_SCALE_RATE, shape=(units,)),
        "sign": Paced(_RATE, shape=(units,)),
    }


def guided_product(
    product: Callable[[Tensor, Tensor], Tensor], x: Tensor, values: Mapping[str, Tensor]
) -> Tensor:
    """`product(x, kernel)` for training. Its weights get votes, and `x` gets the true gradient."""
    values = {name: ops.cast(value, dtype_of(x)) for name, value in values.items()}
    if all(size == 1 for size in x.shape[:-1]):
        return _product_of_one_row(product, x, values["kernel"])
    fixed = {name: ops.stop_gradient(value) for name, value in values.items()}
    kernel, exploring = fixed["kernel"], _is_exploring(fixed)

    typical = _typical(x)
    x = x / ops.where(exploring, typical, 1.0)
    unscaled = product(x, kernel)
    outputs = unscaled * ops.where(exploring, _free_scale(fixed, typical), 1.0)

    pull = _PULL * ramp(fixed["progress"], _PULL_FROM, EXPLORE_UNTIL)
    is_on = ops.cast(exploring, dtype_of(x))
    outputs = with_gradient(outputs, values["kernel"], _kernel_gradient, x, outputs, kernel, pull)
    outputs = with_gradient(outputs, values["log_scale"], _scale_gradient, x, outputs, is_on)
    return with_gradient(outputs, values["sign"], _sign_gradient, unscaled, fixed["sign"])


def _product_of_one_row(
    product: Callable[[Tensor, Tensor], Tensor], x: Tensor, kernel: Tensor
) -> Tensor:
    """A lone row has none to be compared with. The weights get its true gradient, at vote size."""

    def rescaled(upstream: Tensor) -> Tensor:
        return upstream * (_FULL_VOTE / (mean_size(upstream) + _TINY))

    return product(x, with_gradient(ops.stop_gradient(kernel), kernel, rescaled))


def _is_exploring(values: Mapping[str, Tensor]) -> Tensor:
    """Early in training, unless the unit starts from whole weights, which someone has set."""
    kernel, progress = values["kernel"], values["progress"]
    is_set_by_hand = (progress == 0) & ops.all(kernel == ops.round(kernel))
    return (progress < EXPLORE_UNTIL) & ~is_set_by_hand


def _free_scale(values: Mapping[str, Tensor], typical: Tensor) -> Tensor:
    """Of each output. Its sign is free too if a negative column has been divided away."""
    flipped = (values["sign"] < 0) & ops.any(typical < 0)
    return _negated_where(flipped, from_log(values["log_scale"]))


def _typical(x: Tensor) -> Tensor:
    """Each column's mean size, or 1 for zeros. It is negative if no entry is positive."""
    size = mean_size(x)
    is_negative = ops.max(as_table(x), axis=0) <= 0
    return ops.where(size > 0, _negated_where(is_negative, size), 1.0)


def _votes(upstream: Tensor) -> Tensor:
    """For each row and output, from -1 for "raise it" to 1 for "lower it"."""
    upstream = as_table(upstream)
    return upstream / (ops.abs(upstream) + _FULL_VOTE * mean_size(upstream) + _TINY)


def _too_large(upstream: Tensor, x: Tensor, outputs: Tensor) -> Tensor:
    """The votes on the outputs' absolute values."""
    votes = _negated_where(as_table(outputs) < 0, _votes(upstream))
    # A row with the wrong sign always says "too large". The others must be able to outvote it.
    return ops.where((votes < 0) & ops.any(x < 0), 2 * votes, votes)


def _scale_gradient(upstream: Tensor, x: Tensor, outputs: Tensor, is_on: Tensor) -> Tensor:
    return is_on * ops.mean(_too_large(upstream, x, outputs), axis=0)


def _sign_gradient(upstream: Tensor, unscaled: Tensor, sign: Tensor) -> Tensor:
    """Adding `sign` keeps it within ±1, from where it soon turns."""
    return ops.mean(_votes(upstream) * ops.sign(as_table(unscaled)), axis=0) + sign


def _kernel_gradient(
    upstream: Tensor, x: Tensor, outputs: Tensor, kernel: Tensor, pull: Tensor
) -> Tensor:
    votes = _too_large(upstream, x, outputs)
    votes -= ops.mean(votes, axis=0)

    def covariance(features: Tensor) -> Tensor:
        return ops.mean(features[:, :, None] * votes[:, None, :], axis=0)

    by_size = covariance(_standard_logs(x))
    # If the rows where a column is negative have the wrong sign, its weight is on the wrong side.
    by_sign = covariance(ops.cast(as_table(x) < 0, dtype_of(x)))
    if kernel.shape[0] > x.shape[-1]:  # the second half weighs the reciprocals
        by_size = ops.concatenate([by_size, -by_size])
        by_sign = ops.concatenate([by_sign, ops.zeros_like(by_sign)])
    to_nearer_end = _negated_where(kernel >= 0.5, pull - by_sign)
    return by_size + to_nearer_end + _THRIFT * mean_size(votes)


def _standard_logs(x: Tensor) -> Tensor:
    """The logarithms of the columns' sizes, each with a mean of 0 and a mean size of 1."""
    logs = ops.log(ops.abs(as_table(x) / _typical(x)) + _TINY)
    logs = ops.clip(logs, -_LOG_LIMIT, _LOG_LIMIT)
    logs -= ops.mean(logs, axis=0)
    return logs / (mean_size(logs) + _NO_SPREAD)


def _negated_where(condition: Tensor, x: Tensor) -> Tensor:
    return ops.where(condition, -x, x)
