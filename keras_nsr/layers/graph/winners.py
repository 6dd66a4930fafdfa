"""Which of a node's messages wins. Each function gives an edge's index for each node.

A node at which none wins gets the number of edges.
"""

import keras
import numpy as np
from keras import ops

from keras_nsr._core.numerics import Tensor, constant, dtype_of, is_integer, select


def largest_gain(
    held: Tensor, new: Tensor, preference: Tensor, receivers: Tensor, nodes: Tensor | int
) -> Tensor:
    """The one that a blend by `preference` moves the node's key furthest towards."""
    gains = ops.cast(preference, dtype_of(held)) * ops.abs(new - held)
    gains = ops.where(ops.isnan(gains), np.inf, ops.stop_gradient(gains))
    return _first_largest(gains, receivers, nodes)


def best_preferred(
    held: Tensor, new: Tensor, preference: Tensor, receivers: Tensor, nodes: Tensor | int
) -> Tensor:
    """Of the preferred keys, the furthest from the node's. An undecided verdict beats them all."""
    mirrored = -1 - new if is_integer(new) else -new  # neither overflows
    highest = np.iinfo(dtype_of(new)).max if is_integer(new) else np.inf
    is_undecided = ops.isnan(preference)
    ranks = select(new >= held, new, mirrored)
    ranks = select(is_undecided, constant(highest, dtype_of(new)), ranks)
    # An equal key brings nothing new, and could keep the other columns changing for ever.
    counts = is_undecided | ((preference > 0.5) & (new != held))
    return _first_largest(ranks, ops.where(counts, receivers, nodes), nodes)


def _first_largest(ranks: Tensor, groups: Tensor, nodes: Tensor | int) -> Tensor:
    """`groups` holds each edge's receiver, or `nodes` for an edge that is out of the running."""
    edges = ops.shape(groups)[0]
    highest = _segment_max(ranks, groups, nodes + 1)
    is_highest = ranks >= ops.take(highest, groups)
    from_the_end = ops.where(is_highest, edges - ops.arange(edges, dtype="int32"), 0)
    first = _segment_max(from_the_end, groups, nodes + 1)[:-1]
    return edges - ops.maximum(first, 0)


def _segment_max(x: Tensor, groups: Tensor, count: Tensor | int) -> Tensor:
    """The largest of each group. That of an empty one is at most 0."""
    if keras.backend.backend() == "torch":  # where Keras's own rounds `x` to float32
        return x.new_zeros(count).scatter_reduce(0, groups.long(), x, "amax", include_self=False)
    return ops.segment_max(x, groups, num_segments=count)
