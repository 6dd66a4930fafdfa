"""Operations in a form that every backend can compile, and that exports to ONNX."""

from collections.abc import Callable

import keras
from keras import ops

from keras_nsr._core.loops import State, repeat
from keras_nsr._core.numerics import Tensor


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


def repeat_at_least(
    needed: Tensor, most: int | Tensor, body: Callable[[Tensor, State], State], start: State
) -> State:
    """`repeat`, for a body whose turns after the `needed` ones do not matter.

    TensorFlow leaves those out, without compiling again for each number. Other backends run `most`.
    """
    if keras.backend.backend() != "tensorflow":
        return repeat(most, body, start)

    def unfinished(index: Tensor, _: State) -> Tensor:
        return index < needed

    def turn(index: Tensor, state: State) -> tuple[Tensor, State]:
        return index + 1, body(index, state)

    first = (ops.convert_to_tensor(0, "int32"), start)
    _, last = ops.while_loop(unfinished, turn, first, maximum_iterations=most)
    return last


def spoil_unless(valid: Tensor, values: Tensor) -> Tensor:
    """`values` where `valid`, and NaN or infinity elsewhere: a graph cannot raise an error."""
    return values / ops.cast(valid, values.dtype)
