"""Operations in a form that every backend can compile, and that exports to ONNX."""

from collections.abc import Callable
from typing import TypeVar

import keras
from keras import ops, tree

from keras_nsr._core.numerics import Tensor

State = TypeVar("State")


def argmax(scores: Tensor) -> Tensor:
    """The index of the first largest score. `ops.argmax` has no form in ONNX."""
    size = scores.shape[-1]
    is_largest = ops.cast(scores >= ops.max(scores, axis=-1, keepdims=True), "float32")
    countdown = ops.arange(size, 0, -1, dtype="float32")
    from_the_end = ops.cast(ops.max(is_largest * countdown, axis=-1), "int32")
    return ops.minimum(size - from_the_end, size - 1)  # among NaNs, none is the largest


def one_hot(indices: Tensor, depth: int | Tensor, dtype: str) -> Tensor:
    """All zeros for a negative index. Unlike `ops.one_hot`, `depth` may be a tensor."""
    indices = ops.expand_dims(ops.cast(indices, "int32"), -1)
    return ops.cast(ops.equal(indices, ops.arange(depth, dtype="int32")), dtype)


def hardmax(scores: Tensor) -> Tensor:
    """One-hot at the first largest score."""
    return one_hot(argmax(scores), scores.shape[-1], scores.dtype)


def spoil_unless(valid: Tensor, values: Tensor) -> Tensor:
    """`values` where `valid`, and NaN or infinity elsewhere: a graph cannot raise an error."""
    return values / ops.cast(valid, values.dtype)


def repeat(times: int | Tensor, body: Callable[[Tensor, State], State], start: State) -> State:
    """Applies `body(index, state)` in a loop that can be differentiated."""
    if keras.backend.backend() == "jax":  # differentiates only loops of a fixed length
        return ops.fori_loop(0, times, body, start)

    def unfinished(index: Tensor, *_: Tensor) -> Tensor:
        return index < times

    def flat_body(index: Tensor, *flat: Tensor) -> tuple[Tensor, ...]:
        state = tree.pack_sequence_as(start, flat)
        return (index + 1, *tree.flatten(body(index, state)))

    first = (ops.convert_to_tensor(0, "int32"), *tree.flatten(start))
    _, *last = ops.while_loop(unfinished, flat_body, first, maximum_iterations=times)
    return tree.pack_sequence_as(start, last)
