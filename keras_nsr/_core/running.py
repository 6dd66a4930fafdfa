"""Running a model eagerly, and reading its tensors."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_nsr._core.numerics import Tensor
from keras_nsr._keras import all_layers

_VALUES_PER_BATCH = 500_000  # input values; a CNN's activations for so many fit in memory


def to_numpy(structure: Any) -> Any:
    """The same nest of lists and dicts, with an array for each tensor."""

    def convert(x: Any) -> Any:
        return ops.convert_to_numpy(x) if ops.is_tensor(x) else x

    return tree.map_structure(convert, structure)


def is_traced(x: Tensor) -> bool:
    """Whether it belongs to a graph of TensorFlow or JAX."""
    return type(x).__name__.endswith(("SymbolicTensor", "Tracer"))


def is_concrete(x: Tensor) -> bool:
    """Whether the tensor's values can be read, unlike those in a graph that is being traced."""
    if isinstance(x, keras.KerasTensor):
        return False
    try:
        ops.convert_to_numpy(x)
    except Exception:  # each backend has its own error for a traced tensor
        return False
    return True


def run(model: keras.Layer, x: Any) -> Any:
    """The model's outputs as arrays, computed eagerly. `predict` would round float64."""
    return in_batches(lambda batch: to_numpy(model(batch)), model, x)


def in_batches(outputs_for: Callable[[Any], Any], model: keras.Layer, x: Any) -> Any:
    """The arrays that `outputs_for` gives for each of the model's `batches`, joined."""
    with cleared_states(model):
        outputs = [outputs_for(batch) for batch in batches(model, x)]
    return outputs[0] if len(outputs) == 1 else tree.map_structure(_joined, *outputs)


def _joined(*parts: np.ndarray) -> np.ndarray:
    return np.ma.concatenate(parts) if np.ma.isMaskedArray(parts[0]) else np.concatenate(parts)


def batches(model: keras.Layer, x: Any) -> Iterator[Any]:
    """`x` in slices of rows that suit the model; whole, if its rows are not independent."""
    arrays = tree.flatten(x)
    if not all(isinstance(array, np.ndarray) for array in arrays):
        yield x
        return
    for rows in batch_slices(model, arrays):
        yield tree.pack_sequence_as(x, [array[rows] for array in arrays])


def batch_slices(model: keras.Layer, arrays: list[Tensor], size: int | None = None) -> list[slice]:
    """Of `size` rows, or as many as suit the model. One of all, if they are not independent."""
    lengths = {array.shape[0] for array in arrays if array is not None}
    if len(lengths) != 1 or reads_a_graph(model):
        return [slice(None)]
    (rows,) = lengths
    values_per_row = sum(math.prod(n or 1 for n in x.shape[1:]) for x in arrays if x is not None)
    size = size or fixed_batch_size(model) or max(1, _VALUES_PER_BATCH // values_per_row)
    if rows <= size:
        return [slice(None)]
    return [slice(start, start + size) for start in range(0, rows, size)]


def is_stateful(model: keras.Layer) -> bool:
    return any(getattr(layer, "stateful", False) for layer in all_layers(model))


def reads_a_graph(model: keras.Layer) -> bool:
    """Whether it has a layer whose rows refer to each other."""
    return any(getattr(layer, "whole_batch", False) for layer in all_layers(model))


def fixed_batch_size(model: keras.Layer) -> int | None:
    inputs = getattr(model, "inputs", None)
    return tree.flatten(inputs)[0].shape[0] if inputs else None


def eager_loops() -> AbstractContextManager[object]:
    """In the block, the bodies of loops are called on concrete tensors."""
    if keras.backend.backend() != "jax":
        return nullcontext()
    import jax

    return jax.disable_jit()


@contextmanager
def cleared_states(model: keras.Layer) -> Iterator[None]:
    """Starts stateful RNNs afresh, and afterwards gives them back the states that they had."""
    states = []
    for layer in all_layers(model):
        if getattr(layer, "stateful", False) and hasattr(layer, "cell") and layer.built:
            states += tree.flatten(layer.states)
    before = [state.numpy() for state in states]
    for state, value in zip(states, before, strict=True):
        state.assign(np.zeros_like(value))
    try:
        yield
    finally:
        for state, value in zip(states, before, strict=True):
            state.assign(value)
