"""How an exact computation fails visibly, in any runtime."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

import keras
import numpy as np
from keras import ops

from keras_nsr._core.numerics import Tensor, by_row, constant, dtype_of, is_integer, nan_where
from keras_nsr._core.running import is_concrete


class UntrainedError(ValueError):
    """A layer cannot be hardened yet, though it can once it is trained."""


class NoAnswerError(ValueError):
    """An exact computation has refused some `rows`. `why` is its message, after the row."""

    rows: np.ndarray
    why: str


class HardeningWarning(UserWarning):
    """The hardened model may not give the soft model's answer, or may round a whole number."""


_HELD: ContextVar[list[str] | None] = ContextVar("held", default=None)


def warn(message: str) -> None:
    """Gives a `HardeningWarning`, unless warnings are being held."""
    if (held := _HELD.get()) is None:
        warnings.warn(message, HardeningWarning, stacklevel=3)
    else:
        held.append(message)


@contextmanager
def held_warnings() -> Iterator[list[str]]:
    """Collects this thread's messages to `warn`, about a model that may yet be discarded."""
    held: list[str] = []
    token = _HELD.set(held)
    try:
        yield held
    finally:
        _HELD.reset(token)


_NEEDED: ContextVar[tuple[Tensor, ...]] = ContextVar("needed", default=())


@contextmanager
def only_where(needed: Tensor) -> Iterator[None]:
    """In the block, `refuse` passes over what will be thrown away, as a branch not taken is.

    `needed` holds a bool for each row, or for each position along the leading axes.
    """
    token = _NEEDED.set((*_NEEDED.get(), needed))
    try:
        yield
    finally:
        _NEEDED.reset(token)


def refusing_nothing() -> AbstractContextManager[None]:
    """In the block, what would be refused is only marked, as under XLA."""
    return only_where(None)


def refuse(failed: Tensor, cause: str, advice: str) -> Tensor:
    """Raises an error if any entry of `failed` is true, wherever the runtime can raise one.

    An eager call raises a `ValueError`. A graph reads past the end of a table, at a node named
    after `cause`. TensorFlow, ONNX Runtime and LiteRT stop there, but XLA and GPUs carry on.

    Args:
        failed: Bools, with the rows on the first axis.
        cause: What is wrong with the answer, such as "overflows int64". Only words and numbers.
        advice: What the user can do about it.

    Returns:
        `failed`. The caller marks those entries of its result, for the runtimes that carry on.
        That also keeps the check from being pruned from a graph.
    """
    matters = failed
    for needed in _NEEDED.get():
        if needed is None:
            return failed
        trailing_axes = (None,) * (len(failed.shape) - len(needed.shape))
        matters = ops.logical_and(matters, needed[(..., *trailing_axes)])
    if is_concrete(matters):
        places = np.argwhere(np.atleast_1d(ops.convert_to_numpy(matters)))
        if len(places):
            error = NoAnswerError(f"The answer for row {places[0][0]} {cause}. {advice}")
            error.rows, error.why = places[:, 0], f"{cause}. {advice}"
            raise error
        return failed
    with keras.name_scope(cause.replace(" ", "_")):
        failures = ops.sum(ops.cast(matters, "int32"))
        zero = ops.take(constant([0], "int32"), failures)
    return ops.logical_or(failed, ops.equal(zero, 1))


def refuse_or_warn(failed: Tensor, cause: str, advice: str) -> Tensor:
    """As `refuse`, but only a warning while they are held: `harden` still gives its model."""
    if _HELD.get() is None or not is_concrete(failed):
        return refuse(failed, cause, advice)
    if ops.convert_to_numpy(failed).any():
        warn(f"The answer for `x` {cause}. {advice}")
    return failed


def refuse_rows(result: Tensor, failed: Tensor, cause: str, advice: str) -> Tensor:
    """`result`, once its `failed` rows are refused. Where nothing can be raised, they are NaN."""
    failed = refuse_or_warn(failed, cause, advice)
    if is_concrete(failed):
        return result
    if is_integer(result):  # which has no NaN
        return ops.where(by_row(failed, result), _lowest(result), result)
    return nan_where(by_row(failed, result), result)


def _lowest(like: Tensor) -> Tensor:
    dtype = dtype_of(like)
    return constant(False if dtype == "bool" else np.iinfo(dtype).min, dtype)
