"""How an adaptive NSR finds the scale of its data while it trains, and how fast it learns.

The rates and shares here were tuned on six random columns, under Adam's defaults.
"""

from collections.abc import Callable, Mapping

from keras import ops

from keras_nsr._core.numerics import Tensor, dtype_of
from keras_nsr.layers.adaptive.gradients import as_table, follow, from_log, towards_size
from keras_nsr.layers.adaptive.pace import Paced, ramp

_OPERAND_RATE = 0.5  # a column that is 1e7 times too large needs a logit of -16 to drop out
_STANDARD_OPERAND_RATE = 0.2  # with constants, where the mixture must stay soft to be improved
_KERNEL_RATE = 0.08
# A sharp register soon leaves Adam too little gradient to grow its logits. Under Adam at 0.1 this
# doubles them, so that a soft selection leaks no more than one with a fixed λ does.
_GROWTH = 0.02
_SHARPNESS_RATE = 0.05
_OFFSET_RATE = 0.02  # in spreads
_SIZE_RATE = 0.2  # of a logarithm, which so crosses five powers of ten in 60 steps
# λ times the mean difference is at least e to this power. A blurrier register serves as a smooth
# regressor, and a `Conditional` then settles on a blend of two wrong branches.
_LEAST_SHARPNESS = 2.0
_STANDARDIZE_UNTIL = 0.3  # share of the schedule; after it, a threshold needs a still scale


def paced_parts(
    columns: int, registers: int, constants: bool, shrink_kernel: Callable[[Tensor, Tensor], Tensor]
) -> dict[str, Paced]:
    """The layer's weights, and the extra values that the functions below read."""
    parts = {
        "operands": Paced(_OPERAND_RATE),
        "kernel": Paced(_KERNEL_RATE, growth=_GROWTH, shrink=shrink_kernel),
        "bias": Paced(_KERNEL_RATE, growth=_GROWTH),
        "sharpness": Paced(_SHARPNESS_RATE, shape=(registers,), constraint=ops.relu),
        "log_size": Paced(_SIZE_RATE, shape=(registers,)),
        "ties": Paced(_SIZE_RATE, shape=(columns,)),  # above 0 once a column has equalled another
    }
    if constants:
        parts["operands"] = Paced(_STANDARD_OPERAND_RATE)
        parts["offset"] = Paced(_OFFSET_RATE)
        parts["shift"] = Paced(_SIZE_RATE, shape=(columns,), unit=spread)
        parts["log_spread"] = Paced(_SIZE_RATE, shape=(columns,), unit=_time_left)
    return parts


def _time_left(values: Mapping[str, Tensor]) -> Tensor:
    """Shortens the last steps of a statistic, which else stops wherever its noise has left it."""
    return 1 - ramp(values["progress"], _STANDARDIZE_UNTIL / 2, _STANDARDIZE_UNTIL)


def sharpened(differences: Tensor, values: Mapping[str, Tensor], training: bool) -> Tensor:
    """Each register's difference times its λ: a learned sharpness over the difference's size."""
    if training:
        log_size = values["log_size"]
        direction = towards_size(log_size + _LEAST_SHARPNESS, differences)
        differences = follow(differences, log_size, direction)
        values = {**values, "log_size": ops.stop_gradient(log_size)}
    return differences * sharpness(values)


def sharpness(values: Mapping[str, Tensor]) -> Tensor:
    return from_log(values["sharpness"] - values["log_size"])


def standardized(
    x: Tensor, values: Mapping[str, Tensor], adapted: Tensor, training: bool
) -> Tensor:
    """The columns less their medians, over their spreads, for a layer that `adapt` has not seen."""
    shift, log_spread = values["shift"], values["log_spread"]
    centered = x - ops.stop_gradient(shift)
    standard = centered * from_log(-ops.stop_gradient(log_spread))
    if not training:
        return standard
    is_early = ops.cast(values["progress"] < _STANDARDIZE_UNTIL, dtype_of(x))
    moves = is_early * (1 - adapted)
    towards_median = ops.mean(ops.sign(as_table(centered)), axis=0)
    standard = follow(standard, shift, moves * towards_median)
    return follow(standard, log_spread, moves * towards_size(log_spread, centered))


def spread(values: Mapping[str, Tensor]) -> Tensor:
    return from_log(values["log_spread"])
