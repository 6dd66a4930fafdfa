"""A loop that every backend can compile and differentiate."""

from collections.abc import Callable
from typing import TypeVar

import keras
from keras import ops, tree

from keras_nsr._core.numerics import Tensor

State = TypeVar("State")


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
