"""The labels of a model that reads numbers, step by step, and what trains its network on them."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_nsr._core.failure import refusing_nothing
from keras_nsr._core.numerics import Tensor
from keras_nsr.harden.labels import Labels, labels_for, outputs_of
from keras_nsr.harden.routines import recurrent_layers
from keras_nsr.harden.split import Split
from keras_nsr.training.data import Data
from keras_nsr.training.descent import descend
from keras_nsr.training.plan import Plan, Watcher
from keras_nsr.training.program_starts import in_reading_order, new_optimizer
from keras_nsr.training.schedules import scheduled_layers


class Task:
    """Without a loop, a row is one step, which holds all its symbols.

    Attributes:
        split: The model's two parts.
        x: Its inputs.
        is_loop: Whether the program takes a step for each place on the symbols' second axis.
        shapes: Of one row of each reading's symbols.
        readers: That of each symbol in a step.
        order: Of shape `(rows, steps)`: those places in the order of reading, with padding last.
        labels: Of shape `(rows, steps, units)`.
        weights: Of shape `(rows, steps)`; 0 where there is no label.
        are_classes: Whether the labels are the indices of classes.
    """

    def __init__(self, model: keras.Model, split: Split, data: Data) -> None:
        self.split, self.x = split, data.x
        read = split.read(data.x)
        with refusing_nothing():  # an untrained reader gives any combination
            outputs = outputs_of(split.program, read.inputs)
        parts = labels_for(model, outputs, data.y, data.sample_weight)
        self.are_classes = parts[0].values.ndim < tree.flatten(outputs)[0].ndim

        symbols = read.inputs[: len(split.readings)]
        self.shapes = [array.shape[1:] for array in symbols]
        loops = recurrent_layers(split.program)
        lengths = {array.shape[1] for array in symbols}
        self.is_loop = bool(loops) and len(lengths) == len(parts) == 1
        rows, steps = len(symbols[0]), min(lengths) if self.is_loop else 1
        self.readers = [
            reading.reader
            for reading, array in zip(split.readings, symbols, strict=True)
            for _ in range(array[0].size // steps)
        ]

        has_steps = self.is_loop and all(loop.return_sequences for loop in loops)
        labels, weights = _side_by_side(parts, (rows, steps) if has_steps else (rows,))
        places = np.tile(np.arange(steps, dtype="int32"), (rows, 1))
        if self.is_loop:
            mask = read.masks[0] if read.masks else np.ones(places.shape, bool)
            is_real = mask.reshape(rows, steps, -1).max(axis=-1)
            self.order, self.labels, self.weights = in_reading_order(
                places, is_real, labels, weights, backwards=loops[0].go_backwards
            )
        else:
            self.order, self.labels, self.weights = places, labels[:, None], weights[:, None]

    def distinct_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Each once, and for each step the index of its own, or -1."""
        distinct, indices = np.unique(self.labels[self.weights > 0], axis=0, return_inverse=True)
        places = np.full(self.weights.shape, -1, "int32")
        places[self.weights > 0] = indices.ravel()
        return distinct, places


def _side_by_side(parts: list[Labels], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The labels of all outputs along one more axis, and a weight for each place in `shape`."""
    labels = np.concatenate([part.values.reshape(*shape, -1) for part in parts], axis=-1)
    weights = np.concatenate([part.weights.reshape(*shape, -1) for part in parts], axis=-1)
    return labels, weights.max(axis=-1)


class ReadingModel(keras.Model):
    """A task's network and readers, before a `head` that gives each row's loss.

    The head gets the scores of each symbol of a step, as `(rows, steps, count)`, and its targets.
    """

    def __init__(self, task: Task, head: keras.Layer) -> None:
        super().__init__()
        self.network, self.head = task.split.network, head
        self.readers = [reading.reader.reader for reading in task.split.readings]
        self._scores = task.split.scores
        self._is_loop = task.is_loop

    def call(self, inputs: tuple[Any, ...], training: bool | None = None) -> Tensor:
        x, order, targets = inputs
        columns = []
        for scores in self._scores(x, training)[: len(self.readers)]:
            steps, count = order.shape[1], scores.shape[-1]
            width = int(np.prod(scores.shape[1:-1])) // steps
            scores = ops.reshape(scores, (-1, steps, width, count))
            if self._is_loop:
                scores = ops.take_along_axis(scores, order[:, :, None, None], axis=1)
            columns += ops.unstack(scores, width, axis=2)
        return self.head(columns, targets, training=training)


def fit_network(
    model: keras.Model,
    task: Task,
    head: keras.Layer,
    targets: Any,
    plan: Plan,
    rng: np.random.Generator,
    watch: Watcher,
) -> keras.callbacks.History:
    """Trains the network, its readers and `head`, with an optimiser like the model's."""
    trainer = ReadingModel(task, head)
    rows = len(task.order)
    data = Data(((task.x, task.order, targets), np.zeros(rows, "float32")), rows)
    trainer(data.sample(2).x)
    trainer.compile(new_optimizer(model), _own_loss, run_eagerly=model.run_eagerly)
    return descend(trainer, data, replace(plan, layers=scheduled_layers(trainer)), rng, watch)


def _own_loss(unused_labels: Tensor, losses: Tensor) -> Tensor:
    return losses
