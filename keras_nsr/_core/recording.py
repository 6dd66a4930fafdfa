"""Seeing what flows into a layer anywhere in a model, without altering the model.

The layer reports its own calls. The listener is private to one thread, and ends with its block.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from keras import tree

from keras_nsr._core.running import is_concrete, to_numpy


class Call(NamedTuple):
    """The arguments of one call to a layer, as NumPy arrays."""

    inputs: Any
    options: dict[str, Any]


_CALLS: ContextVar[dict[int, list[Call]] | None] = ContextVar("calls", default=None)


@contextmanager
def recording(layers: Iterable[object]) -> Iterator[dict[int, list[Call]]]:
    """Collects the eager calls that `layers` report, in a dict by each layer's `id`."""
    calls: dict[int, list[Call]] = {id(layer): [] for layer in layers}
    token = _CALLS.set(calls)
    try:
        yield calls
    finally:
        _CALLS.reset(token)


def report(layer: object, inputs: Any, **options: Any) -> None:
    """Tells the open `recording`, if there is one, of a call to `layer`."""
    calls = _CALLS.get()
    if calls is None or id(layer) not in calls:
        return
    if all(map(is_concrete, tree.flatten(inputs))):
        calls[id(layer)].append(Call(to_numpy(inputs), to_numpy(options)))
