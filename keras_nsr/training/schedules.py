"""What changes as training goes on: the layers' own schedules, and the learning rate."""

import math
from collections.abc import Iterable

import keras
import numpy as np
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr._keras import all_layers

_DECAY_FROM = 0.5  # share of training
_FINAL_RATE = 1e-3  # share of the optimiser's own


def scheduled_layers(model: keras.Model) -> list[keras.Layer]:
    """The layers, however nested, that have a `schedule(progress)` method and are not frozen."""
    trained = {id(weight) for weight in model.trainable_weights}
    return [
        layer
        for layer in all_layers(model)
        if callable(getattr(layer, "schedule", None)) and _is_trained(layer, trained)
    ]


def _is_trained(layer: keras.Layer, trained: set[int]) -> bool:
    if not (layer.built and layer.trainable):
        return False
    # A layer around it may freeze it without setting its flag, so the model's weights decide.
    # A Keras 2 model lists the `value` of a Keras 3 weight.
    weights = layer.trainable_weights
    return not weights or any(id(w) in trained or id(w.value) in trained for w in weights)


def constant_rate(optimizer: keras.Optimizer) -> float | None:
    """The optimiser's learning rate, or `None` if that is a schedule or a function."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)  # of a `LossScaleOptimizer`
    if not isinstance(optimizer.get_config().get("learning_rate"), float | np.floating):
        return None
    return float(optimizer.learning_rate.numpy())


def set_progress(
    layers: Iterable[keras.Layer],
    optimizer: keras.Optimizer,
    progress: Tensor | float,
    rate: Tensor | float | None,
) -> None:
    """Sets every schedule for a share `progress` of training, from 0 to 1.

    The learning rate falls from `rate` along half a cosine. With `None` it is left alone.
    """
    for layer in layers:
        layer.schedule(progress)
    if rate is None:
        return
    decayed = ops.maximum(progress - _DECAY_FROM, 0.0) / (1 - _DECAY_FROM)
    share = _FINAL_RATE + (1 - _FINAL_RATE) * (1 + ops.cos(math.pi * decayed)) / 2
    optimizer.learning_rate.assign(ops.cast(rate * share, optimizer.learning_rate.dtype))
