"""Heads that stand in for an unknown program, so that a network can find its symbols."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr.layers.symbols.readers import drawn
from keras_nsr.layers.symbols.tables import LookupTable
from keras_nsr.training.reading.task import Task

_UNITS = 64
_SHARPNESS = (1.0, 3.0)  # a factor on the scores before a symbol is drawn, first and last
_MOST_TABLE_INPUTS = 2
_LEAST_ROWS_PER_CLASS = 10


def stand_in_for(task: Task) -> tuple[keras.Layer, Any]:
    """The head and its targets: a table where that is small, as its gradient is exact."""
    distinct, classes = task.distinct_labels()
    weights = (task.weights / task.weights.sum(axis=1).mean()).astype("float32")
    is_small = len(task.readers) <= _MOST_TABLE_INPUTS and len(set(task.readers)) == 1
    has_few_labels = 1 < len(distinct) <= len(classes) / _LEAST_ROWS_PER_CLASS
    if is_small and has_few_labels and not task.is_loop:
        return TableHead(len(distinct)), (classes.clip(0), weights)

    labels = task.labels
    if task.are_classes:
        labels = np.eye(len(distinct))[classes]
    counted = labels[task.weights > 0]
    standard = (labels - counted.mean(axis=0)) / np.maximum(counted.std(axis=0), 1e-12)
    # The absolute error of a yes or no is least for the commoner answer, whatever the inputs.
    power = 2 if np.isin(counted, (0, 1)).all() else 1
    head = RecurrentHead(labels.shape[-1], power, task.is_loop)
    return head, (standard.astype("float32"), weights)


class TableHead(keras.Layer):
    """The cross-entropy of a `LookupTable`."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.table = LookupTable(classes)

    def call(self, columns: list[Tensor], targets: Any, training: bool | None = None) -> Tensor:
        classes, weights = targets
        chances = self.table(ops.softmax(ops.concatenate(columns, axis=1)))
        return weights[:, 0] * keras.losses.sparse_categorical_crossentropy(classes[:, 0], chances)


class RecurrentHead(keras.Layer):
    """The error of a GRU that reads drawn symbols. Without a loop, it takes one at a time."""

    def __init__(self, units: int, power: int, is_loop: bool) -> None:
        super().__init__()
        self.power, self.is_loop = power, is_loop
        self.loop = keras.layers.GRU(_UNITS, return_sequences=True)
        self.answer = keras.layers.Dense(units)
        self.seed_generator = keras.random.SeedGenerator()
        self.sharpness = self.add_weight((), "ones", trainable=False, name="sharpness")

    def schedule(self, progress: Tensor) -> None:
        first, last = _SHARPNESS
        self.sharpness.assign(first + (last - first) * progress)

    def call(self, columns: list[Tensor], targets: Any, training: bool | None = None) -> Tensor:
        labels, weights = targets
        symbols = [drawn(self.sharpness * scores, self.seed_generator) for scores in columns]
        if self.is_loop:
            states = self.loop(ops.concatenate(symbols, axis=-1))
        else:
            widest = max(row.shape[-1] for row in symbols)
            symbols = [
                ops.pad(row, [(0, 0), (0, 0), (0, widest - row.shape[-1])]) for row in symbols
            ]
            states = self.loop(ops.concatenate(symbols, axis=1))[:, -1:]
        errors = ops.mean(ops.abs(self.answer(states) - labels) ** self.power, axis=-1)
        return ops.sum(weights * errors, axis=1)
