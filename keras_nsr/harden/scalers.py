"""Keras's layers that shift and scale each column."""

import keras
import numpy as np
from keras import layers

from keras_nsr._keras import all_layers
from keras_nsr.routine.rows import as_written

_SCALERS = (layers.BatchNormalization, layers.Normalization, layers.Rescaling)
_MOST_COLUMNS = 256  # as in `learn_rule`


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
