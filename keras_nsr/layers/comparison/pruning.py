"""How an NSR drops what its data does not need, so that large numbers cannot sway it.

Two leftovers of training are harmless on small numbers and wrong on large ones. A softmax leaves
every column a share, which grows with the column. And a spare register, whose bits are the same in
most rows, serves as a second bias until a row comes in which they are not.

The layer is pruned while it trains, so the weights that remain make up for those that go.
"""

from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr.layers.adaptive.gradients import as_table, with_gradient_of

# These were tuned on 4 to 30 columns under Adam's defaults, between rules of one or two
# comparisons, which want more pruning, and weighted sums of the columns, which want less.
_LEAST_SHARE = 0.05  # of an operand's largest share
_LEAST_IMBALANCE = 0.05
_WEAK = 0.6  # of the weight of an output's strongest register
_SHRINKAGE = 0.3  # of a full step, which only a gradient of a steady sign outweighs
_CENTERING = 0.9  # not 1, or a batch whose rows are all alike would teach nothing
_TINY = 1e-30


def without_small_shares(selectors: Tensor) -> Tensor:
    """Softmaxes over axis 1, with exact zeros. A dropped share keeps its gradient, and can return.

    The limit is relative, so that a mean of any number of columns stays whole.
    """
    largest = ops.max(selectors, axis=1, keepdims=True)
    kept = ops.where(selectors < _LEAST_SHARE * largest, 0.0, selectors)
    return with_gradient_of(selectors, kept / ops.sum(kept, axis=1, keepdims=True))


def balanced(mixture: Tensor, spread: Tensor) -> Tensor:
    """For standardised columns: `a − 0.98·b` becomes `a − b`, in the columns' own units.

    What the two sides lack of cancelling is a share too, and grows with the numbers.

    Args:
        mixture: Each register's weight on each standardised column, `(columns, registers)`.
        spread: What each column was divided by.
    """
    in_own_units = mixture / spread[:, None]
    added = ops.sum(ops.relu(in_own_units), axis=0)
    subtracted = ops.sum(ops.relu(-in_own_units), axis=0)
    nearly_cancel = ops.abs(added - subtracted) < _LEAST_IMBALANCE * added
    factor = ops.where(nearly_cancel, added / (subtracted + _TINY), 1.0)
    return with_gradient_of(mixture, ops.where(mixture < 0, mixture * factor, mixture))


def with_centered_gradient(logits: Tensor, bits: list[Tensor], kernel: Tensor) -> Tensor:
    """`logits` unchanged. What a bit has in common over the batch is left for the bias to learn.

    Args:
        logits: Of shape `(..., units)`.
        bits: `[S, Z]`, each of shape `(..., registers)`.
        kernel: `[W_+, W_0]`, of shape `(2, registers)`.
    """
    means = ops.stack([ops.mean(as_table(bit), axis=0) for bit in bits])
    mean_votes = ops.sum(kernel * ops.stop_gradient(means), axis=0)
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
