"""How an adaptive NSR learns: its steps, the scale of its data, and gradients of its own.

The rates and shares here were tuned on 4 to 30 random columns, under Adam's defaults.
"""

from collections.abc import Callable, Mapping

from keras import ops

from keras_nsr._core.numerics import Tensor, dtype_of
from keras_nsr.layers.adaptive.gradients import as_table, follow, from_log, towards_size
from keras_nsr.layers.adaptive.pace import Paced, ramp
from keras_nsr.layers.comparison.differences import by_column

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

_MAX_PAIRS = 2**19  # rows times pairs of columns, which bounds the cost of a step
# Without these two, a single register found `==` among six columns in a quarter of its starts.
_CURIOSITY = 3.0  # a weight on the zero bit, of whichever sign would help
_UNDECIDED = 0.2  # share of the other selector that is spread over all the columns

# Between rules of one or two comparisons, which want more pruning, and weighted sums.
_WEAK = 0.6  # of the weight of an output's strongest register
_SHRINKAGE = 0.3  # of a full step, which only a gradient of a steady sign outweighs
_CENTERING = 0.9  # not 1, or a batch whose rows are all alike would teach nothing
_TINY = 1e-30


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
    """Each register's differences times its λ: a learned sharpness over their mean size."""
    if training:
        log_size = values["log_size"]
        direction = towards_size(log_size + _LEAST_SHARPNESS, _mean_of_rows(ops.abs(differences)))
        differences = follow(differences, log_size, direction)
        values = {**values, "log_size": ops.stop_gradient(log_size)}
    return differences * sharpness(values)[:, None]


def _mean_of_rows(x: Tensor) -> Tensor:
    """Along axis 1, without a gradient. As a product, which XLA runs faster on a CPU than a sum."""
    rows, dtype = ops.shape(x)[1], dtype_of(x)
    totals = ops.matmul(ops.stop_gradient(x), ops.ones((rows, 1), dtype))
    return ops.reshape(totals, (-1,)) / ops.maximum(ops.cast(rows, dtype), 1.0)


def sharpness(values: Mapping[str, Tensor]) -> Tensor:
    return from_log(values["sharpness"] - values["log_size"])


def standardized(
    x: Tensor, values: Mapping[str, Tensor], adapted: Tensor, training: bool, is_real: Tensor | None
) -> Tensor:
    """The columns less their medians, over their spreads, for a layer that `adapt` has not seen."""
    shift, log_spread = values["shift"], values["log_spread"]
    centered = x - ops.stop_gradient(shift)
    standard = centered * from_log(-ops.stop_gradient(log_spread))
    if not training:
        return standard
    is_early = ops.cast(values["progress"] < _STANDARDIZE_UNTIL, dtype_of(x))
    moves = is_early * (1 - adapted)
    towards_median = _mean_of_real_rows(ops.sign(centered), is_real)
    standard = follow(standard, shift, moves * towards_median)
    size = _mean_of_real_rows(ops.abs(centered), is_real)
    return follow(standard, log_spread, moves * towards_size(log_spread, size))


def real_rows(inputs: Tensor, mask: Tensor | None) -> Tensor | None:
    """Which rows are no padding, as `(..., 1)`. A mask of the columns themselves says nothing."""
    if mask is None or len(mask.shape) >= len(inputs.shape):
        return None
    further_axes = (None,) * (len(inputs.shape) - len(mask.shape))
    return ops.cast(mask, "bool")[(..., *further_axes)]


def _mean_of_real_rows(x: Tensor, is_real: Tensor | None) -> Tensor:
    """For each column. It is 0 if there are none."""
    if is_real is None:
        return _mean_of_rows(by_column(x))
    share = _mean_of_rows(by_column(ops.where(is_real, ops.ones_like(x), 0)))
    return _mean_of_rows(by_column(ops.where(is_real, x, 0))) / ops.maximum(share, _TINY)


def spread(values: Mapping[str, Tensor]) -> Tensor:
    return from_log(values["log_spread"])


def with_centered_gradient(logits: Tensor, bits: list[Tensor], kernel: Tensor) -> Tensor:
    """`logits` unchanged. What a bit has in common over the batch is left for the bias to learn.

    Otherwise a spare register, whose bits are the same in most rows, would serve as a second bias
    until a row came in which they are not.

    Args:
        logits: Of shape `(..., units)`.
        bits: `[S, Z]`, each of shape `(registers, rows)`.
        kernel: `[W_+, W_0]`, of shape `(2, registers)`.
    """
    means = ops.stack([_mean_of_rows(bit) for bit in bits])
    mean_votes = ops.sum(kernel * means, axis=0)
    mean_logits = ops.sum(ops.reshape(mean_votes, (logits.shape[-1], -1)), axis=1)
    return logits - _CENTERING * (mean_logits - ops.stop_gradient(mean_logits))


def with_weak_registers_shrunk(units: int, kernel: Tensor, step: Tensor) -> Tensor:
    """The proximal step of a group lasso that spares each output's strong registers.

    It is measured in the optimiser's steps, so it acts alike under a loss of any scale.
    """
    strength = ops.reshape(ops.sum(ops.abs(kernel), axis=0), (units, -1))
    strongest = ops.max(strength, axis=1, keepdims=True)
    weakness = ops.relu(1 - strength / (_WEAK * strongest + _TINY))
    left = ops.relu(strength - _SHRINKAGE * step * weakness)
    return kernel * ops.reshape(left / (strength + _TINY), (-1,))


def operand_scores(upstream: Tensor, rows: Tensor, selectors: Tensor, kernel: Tensor) -> Tensor:
    """For each selector, column and register, the loss's change to first order.

    The true gradient sees a column only through the mixture, where an ID of 1e7 hides a share of
    0.3. This one asks how the loss would change if the register read that column alone.

    Args:
        upstream: The loss's gradient for the logits, `(..., units)`.
        rows: The inputs as floats, `(..., columns)`.
        selectors: `softmax([W_M, W_S])`, of shape `(2, columns, registers)`.
        kernel: `[W_+, W_0]`, of shape `(2, registers)`.

    Returns:
        Scores shaped like `selectors`, with a mean of zero over the columns.
    """
    columns, registers = selectors.shape[1:]
    upstream = as_table(upstream)[: _most_rows(columns)]
    sign = ops.reshape(ops.cast(_signs(rows), dtype_of(upstream)), (columns**2, -1))
    zero = 1 - 2 * sign * sign
    zero -= _mean_of_rows(zero)[:, None]  # what is the same in every row is the bias's work

    def effect_of(bit: Tensor) -> Tensor:
        """Of shape `(minuend, subtrahend, register)`, for a weight of 1 on the bit."""
        per_unit = ops.reshape(ops.matmul(bit, upstream), (columns, columns, -1))
        return ops.repeat(per_unit, registers // upstream.shape[-1], axis=-1)

    of_sign, of_zero = effect_of(sign), effect_of(zero)
    # A pair that other registers compare is no news. So some stay free for a rare equality.
    novelty = ops.exp(-_taken_by_others(selectors, units=upstream.shape[-1]))
    of_pair = kernel[0] * of_sign + kernel[1] * of_zero - _CURIOSITY * novelty * ops.abs(of_zero)

    chances = (1 - _UNDECIDED) * selectors + _UNDECIDED / columns
    as_minuend = ops.sum(of_pair * chances[1][None, :], axis=1)
    as_subtrahend = ops.sum(of_pair * chances[0][:, None], axis=0)
    scores = ops.stack([as_minuend, as_subtrahend])
    return (scores - ops.mean(scores, axis=1, keepdims=True)) / columns


def _taken_by_others(selectors: Tensor, units: int) -> Tensor:
    """For each pair of columns and register, how many others of its output compare that pair."""
    columns = selectors.shape[1]
    own = selectors[0][:, None] * selectors[1][None, :]
    own = own + ops.transpose(own, (1, 0, 2))
    by_unit = ops.reshape(own, (columns, columns, units, -1))
    others = ops.sum(by_unit, axis=-1, keepdims=True) - by_unit
    return ops.reshape(others, own.shape)


def tied_columns(rows: Tensor, is_real: Tensor | None) -> Tensor:
    """Whether each column equals another in some row that is no padding."""
    if is_real is not None:
        rows = ops.where(is_real, rows, ops.arange(rows.shape[-1], dtype=dtype_of(rows)))
    equals = ops.sum(1 - ops.abs(_signs(rows)), axis=1)  # itself included
    return ops.any(equals > 1, axis=1)


def _signs(rows: Tensor) -> Tensor:
    """Of shape `(minuend, subtrahend, row)`."""
    columns = by_column(as_table(rows)[: _most_rows(rows.shape[-1])])
    return ops.sign(columns[:, None] - columns[None, :])


def _most_rows(columns: int) -> int:
    return max(1, _MAX_PAIRS // columns**2)
