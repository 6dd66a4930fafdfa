"""The law of a row's rank: the number of rows before it, if each is there by a coin flip.

This is SoftRank's (Taylor, Guiver, Robertson and Minka, 2008). It costs n³, so on a long list a
logistic law with the same mean and variance takes its place.
"""

import math

from keras import ops

from keras_nsr._core.numerics import Tensor, dtype_of

LONGEST_EXACT = 16
_LEAST_VARIANCE = 1e-4


def rank_probabilities(ahead: Tensor, places: int | None) -> Tensor:
    """Each row's probability of each of the first `places`, or of all.

    Args:
        ahead: Of shape `(batch, n, n)`: for each row, the chance that each other row is before it.
        places: How many to give.
    """
    length = ops.shape(ahead)[1]
    if isinstance(length, int):
        if not length:
            return ahead
        law = _exact if length <= LONGEST_EXACT else _approximate
        return law(ahead, places or length)
    count = places or length
    return ops.cond(
        length <= LONGEST_EXACT, lambda: _exact(ahead, count), lambda: _approximate(ahead, count)
    )


def _exact(ahead: Tensor, places: Tensor | int) -> Tensor:
    """Each flip in turn leaves the row where it is, or moves it one place back."""
    if ahead.shape[2] is None:
        ahead = ops.pad(ahead, [(0, 0), (0, 0), (0, LONGEST_EXACT)])[..., :LONGEST_EXACT]
    is_first = ops.cast(ops.equal(ops.arange(places), 0), dtype_of(ahead))
    law = ops.ones_like(ahead[..., :1]) * is_first
    for chance in ops.unstack(ahead[..., None], ahead.shape[2] or LONGEST_EXACT, axis=2):
        moved = ops.pad(law[..., :-1], [(0, 0), (0, 0), (1, 0)])
        law = (1 - chance) * law + chance * moved
    return law


def _approximate(ahead: Tensor, places: Tensor | int) -> Tensor:
    """The first and the last place take the tails."""
    mean = ops.sum(ahead, axis=-1, keepdims=True)
    variance = ops.sum(ahead * (1 - ahead), axis=-1, keepdims=True)
    steepness = math.pi * ops.rsqrt(3 * variance + _LEAST_VARIANCE)

    edges = ops.cast(ops.arange(1, ops.shape(ahead)[1]), dtype_of(ahead)) - 0.5
    below = ops.sigmoid((edges[:places] - mean) * steepness)
    cumulative = ops.concatenate([ops.zeros_like(mean), below, ops.ones_like(mean)], axis=-1)
    return (cumulative[..., 1:] - cumulative[..., :-1])[..., :places]
