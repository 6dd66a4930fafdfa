"""Keras's linear layers, which become formulas where they stand before a comparison."""

from collections import Counter
from collections.abc import Iterator

import keras
import numpy as np
from keras import layers

from keras_nsr import _keras
from keras_nsr._keras import all_layers
from keras_nsr.harden.protocol import is_comparison
from keras_nsr.routine.rows import as_written

_SCALERS = (layers.BatchNormalization, layers.Normalization, layers.Rescaling)
_MOST_COLUMNS = 256  # as in `learn_rule`
_READABLE = 16  # inputs or outputs; a wider `Dense` is a feature extractor


def is_scaler(layer: keras.Operation) -> bool:
    return type(layer) in _SCALERS


def has_own_precision(layer: keras.Operation) -> bool:
    """Whether it has learned weights, and so keeps its dtype. A scaler's are only statistics."""
    in_scalers = sum(len(inner.weights) for inner in all_layers(layer) if is_scaler(inner))
    return len(getattr(layer, "weights", ())) > in_scalers


def scale_and_offset(layer: keras.Layer) -> tuple[np.ndarray, np.ndarray]:
    """Outside training, a scaler gives `x * scale + offset`."""
    if isinstance(layer, layers.Rescaling):
        return as_written(layer.scale), as_written(layer.offset)
    if isinstance(layer, layers.Normalization):
        mean, variance = as_written(layer.mean), as_written(layer.variance)
        deviation = np.maximum(np.sqrt(variance), keras.config.epsilon())
        return (deviation, mean) if layer.invert else (1 / deviation, -mean / deviation)
    gamma = as_written(layer.gamma) if layer.scale else 1.0
    beta = as_written(layer.beta) if layer.center else 0.0
    scale = gamma / np.sqrt(as_written(layer.moving_variance) + layer.epsilon)
    offset = beta - as_written(layer.moving_mean) * scale
    shape = [1] * layer.input_spec.ndim
    shape[layer.axis] = -1
    return scale.reshape(shape), offset.reshape(shape)


def scales_columns(layer: keras.Operation, width: int | None) -> bool:
    """Whether it is a scaler of `width` columns that treats all rows and steps alike."""
    if not is_scaler(layer) or not layer.built or not 0 < (width or 0) <= _MOST_COLUMNS:
        return False
    return all(set(part.shape[:-1]) <= {1} for part in scale_and_offset(layer))


def is_small_linear_dense(layer: keras.Operation) -> bool:
    """Whether it is a plain `Dense` that could be read as a few sums."""
    if type(layer) is not keras.layers.Dense or not layer.built or layer.quantization_mode:
        return False
    return layer.activation is keras.activations.linear and max(layer.kernel.shape) <= _READABLE


def feeding_layers(graph: keras.Function | None) -> set[int]:
    """The `id` of each small linear `Dense` whose outputs only a comparison reads."""
    found: set[int] = set()
    for sources, reader in sole_readers(graph) if graph else ():
        if is_comparison(reader):
            found.update(map(id, filter(is_small_linear_dense, sources)))
    return found


def sole_readers(graph: keras.Function) -> Iterator[tuple[list[keras.Operation], keras.Operation]]:
    """Yields `(sources, reader)`: layers whose outputs, side by side, only `reader` reads.

    A layer with weights that follows another one, such as a CNN's last `Dense`, is no source.
    """
    steps = list(_keras.steps(graph))
    readers = Counter(id(tensor) for step in steps for tensor in step.inputs)
    readers.update(id(tensor) for tensor in graph.outputs)
    # Both go by a tensor's `id`.
    sources: dict[int, list[keras.Operation]] = {}  # the layers whose outputs it holds
    learned: set[int] = set()  # the tensors that depend on some weight
    for operation, inputs, outputs in steps:
        are_own = all(readers[id(x)] == 1 and id(x) in sources for x in inputs)
        read = [source for x in inputs for source in sources[id(x)]] if are_own else []
        if read and len(inputs) == 1:
            yield read, operation
        has_weights = has_own_precision(operation)
        reads_learned = any(id(x) in learned for x in inputs)
        if has_weights or reads_learned:
            learned.update(map(id, outputs))
        if read and keeps_columns(operation, outputs[0]):
            sources[id(outputs[0])] = read
        elif not (has_weights and reads_learned):
            sources[id(outputs[0])] = [operation]


def keeps_columns(operation: keras.Operation, output: keras.KerasTensor) -> bool:
    """Whether it puts its inputs side by side, or passes one on."""
    name = type(operation).__name__  # of a layer, or of a function of `keras.ops`
    if name == "Concatenate":
        return operation.axis in (-1, len(output.shape) - 1)
    return name in ("Cast", "Dropout", "Identity", "Unrounded")
