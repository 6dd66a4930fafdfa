"""Tensors of symbols: their numbers, their one-hot rows and their masks."""

from keras import ops

from keras_nsr._core.failure import refuse
from keras_nsr._core.numerics import Tensor, constant, is_integer, widest


def checked_tokens(tokens: Tensor, count: int, layer_name: str) -> tuple[Tensor, Tensor]:
    """Refuses anything but whole numbers from 0 to `count - 1`.

    Returns:
        The tokens as int32, and for each row of the last axis whether one has been refused. That
        row must be marked, for the runtimes that cannot raise an error.
    """
    numbers = ops.cast(tokens, widest("float") if is_integer(tokens) else tokens.dtype)
    is_token = (numbers >= 0) & (numbers <= count - 1) & ops.equal(ops.floor(numbers), numbers)
    is_bad = refuse(
        ops.logical_not(ops.all(is_token, axis=-1)),
        "needs a token that is out of range",
        f"The layer '{layer_name}' takes whole numbers from 0 to {count - 1}.",
    )
    return ops.clip(ops.cast(numbers, "int32"), 0, count - 1), is_bad


def highest(scores: Tensor) -> Tensor:
    """The place of the first highest on the last axis. Keras's own `argmax` has no ONNX form."""
    is_highest = ops.equal(scores, ops.max(scores, axis=-1, keepdims=True))
    return ops.cast(ops.argmax(ops.cast(is_highest, "int32"), axis=-1), "int32")


def one_hot(symbols: Tensor, count: int, dtype: str) -> Tensor:
    """With one more axis. Any number but those from 0 to `count - 1` gives zeros."""
    matches = ops.equal(ops.expand_dims(symbols, -1), constant(range(count), "int32"))
    return ops.cast(matches, dtype)


def mask_of_rows(mask: Tensor | None, rank: int) -> Tensor | None:
    """The mask on its first `rank` axes alone. A row is padding if all its parts are."""
    if mask is None or len(mask.shape) <= rank:
        return mask
    return ops.any(mask, axis=tuple(range(rank, len(mask.shape))))
