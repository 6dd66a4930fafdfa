"""A gradient for a register's choice of operands that no column's size can drown.

The true gradient sees a column only through the mixture, where an ID of 1e7 hides a share of 0.3.
This one asks, for each column, how the loss would change if the register read that column alone.
It needs only the signs of the differences between the columns.
"""

from keras import ops

from keras_nsr._core.numerics import Tensor, dtype_of
from keras_nsr.layers.adaptive.gradients import as_table

_MAX_PAIRS = 2**19  # rows times pairs of columns, which bounds the cost of a step
# Without these two, a single register found `==` among six columns in a quarter of its starts.
_CURIOSITY = 3.0  # a weight on the zero bit, of whichever sign would help
_UNDECIDED = 0.2  # share of the other selector that is spread over all the columns


def operand_scores(upstream: Tensor, rows: Tensor, selectors: Tensor, kernel: Tensor) -> Tensor:
    """For each selector, column and register, the loss's change to first order.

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
    sign = ops.cast(_signs(rows), dtype_of(upstream))
    zero = 1 - 2 * sign * sign
    zero -= ops.mean(zero, axis=0)  # what is the same in every row is the bias's work

    def effect_of(bit: Tensor) -> Tensor:
        """Of shape `(minuend, subtrahend, register)`, for a weight of 1 on the bit."""
        per_unit = ops.einsum("rms,ru->msu", bit, upstream)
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


def tied_columns(rows: Tensor) -> Tensor:
    """Whether each column equals another in some row."""
    equals = ops.sum(1 - ops.abs(_signs(rows)), axis=2)  # itself included
    return ops.max(equals, axis=0) > 1


def _signs(rows: Tensor) -> Tensor:
    """Of shape `(row, minuend, subtrahend)`."""
    rows = as_table(rows)[: _most_rows(rows.shape[-1])]
    return ops.sign(rows[:, :, None] - rows[:, None, :])


def _most_rows(columns: int) -> int:
    return max(1, _MAX_PAIRS // columns**2)
