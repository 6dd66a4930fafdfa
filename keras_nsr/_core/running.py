"""Running a model eagerly, and reading its tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_nsr._core.keras_private import all_layers

_VALUES_PER_BATCH = 500_000


def to_numpy(structure: Any) -> Any:
    return tree.map_structure(
        lambda x: ops.convert_to_numpy(x) if ops.is_tensor(x) else x, structure
    )


def run(model: Any, x: Any, **options: Any) -> Any:
    """The model's outputs, computed eagerly in batches. `predict` would round float64."""
    leaves, layers = tree.flatten(x), all_layers(model)
    sliceable = all(isinstance(a, np.ndarray) for a in leaves) and len(set(map(len, leaves))) == 1
    with _cleared_states(layers):
        if not sliceable or options or any(getattr(i, "whole_batch", False) for i in layers):
            return to_numpy(model(x, **options))
        rows = len(leaves[0])
        declared = tree.flatten(getattr(model, "inputs", None))[0]
        size = getattr(declared, "shape", [None])[0]
        size = size or max(1, _VALUES_PER_BATCH * rows // max(1, sum(a.size for a in leaves)))
        batches = [
            to_numpy(model(tree.map_structure(lambda a, at=at: a[at : at + size], x)))
            for at in range(0, rows, size)
        ]
    return tree.map_structure(lambda *parts: np.concatenate(parts), *batches)


@contextmanager
def _cleared_states(layers: list[Any]) -> Iterator[None]:
    """Starts stateful RNNs afresh, and afterwards gives them back the states that they had."""
    stateful = [
        i for i in layers if getattr(i, "stateful", False) and hasattr(i, "cell") and i.built
    ]
    saved = [(state, state.numpy()) for i in stateful for state in tree.flatten(i.states)]
    for state, value in saved:
        state.assign(np.zeros_like(value))
    try:
        yield
    finally:
        for state, value in saved:
            state.assign(value)


def is_concrete(x: Any) -> bool:
    if isinstance(x, keras.KerasTensor):
        return False
    try:
        ops.convert_to_numpy(x)
    except Exception:  # each backend has its own error for a traced tensor
        return False
    return True
