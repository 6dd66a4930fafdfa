"""Finds the `Program` or `ProgramCell` that gives a model's outputs, and what it must learn."""

from typing import NamedTuple

import keras
import numpy as np
from keras import tree

from keras_nsr import _keras
from keras_nsr.harden.graph import joined, record_calls
from keras_nsr.harden.labels import labels_for, outputs_of
from keras_nsr.harden.protocol import Evidence
from keras_nsr.layers.control.registers import RegisterLayer
from keras_nsr.training.data import Data


class ProgramData(NamedTuple):
    """A program, with what it reads and should give. A table is sequences of one step.

    Attributes:
        program: The layer or the cell.
        items: Of shape `(rows, steps, features)`, in the order in which they are read.
        labels: Of shape `(rows, steps, units)`.
        weights: Of shape `(rows, steps)`; 0 where there is no label.
    """

    program: RegisterLayer
    items: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


def program_data(model: keras.Model, data: Data) -> ProgramData | None:
    """`None` unless the model ends in a program, trains nothing else, and has the usual step."""
    layer = _last_layer(model)
    program = None if layer is None else _program_in(layer)
    if program is None or not _has_plain_step(model):
        return None
    if not 0 < len(program.trainable_weights) == len(model.trainable_weights):
        return None

    calls = record_calls(model, model, Evidence(data.x))[id(layer)]
    seen = joined(calls, Evidence(None))
    outputs = outputs_of(model, data.x)
    (checked,) = labels_for(model, outputs, data.y, data.sample_weight)
    if seen.options.get("initial_state") is not None or checked.values.shape != outputs.shape:
        return None
    labels, weights = checked.values, checked.weights.max(axis=-1)
    mask = tree.flatten(seen.options.get("mask"))[0]
    if isinstance(layer, RegisterLayer):
        weights = weights * ~np.ma.getmaskarray(outputs).any(axis=-1)
        items = seen.inputs.reshape(weights.size, 1, -1)
        return ProgramData(
            program, items, labels.reshape(weights.size, 1, -1), weights.reshape(-1, 1)
        )
    mask = np.ones(seen.inputs.shape[:2], bool) if mask is None else mask
    return ProgramData(program, *_in_reading_order(layer, seen.inputs, mask, labels, weights))


def _last_layer(model: keras.Model) -> keras.Operation | None:
    """The one that gives a Keras 3 graph's only output, if it is called nowhere else."""
    graph = _keras.graph_of(model) if isinstance(model, keras.Model) else None
    if graph is None or len(graph.outputs) != 1:
        return None
    *others, last = (step.operation for step in _keras.steps(graph))
    inner = {id(layer) for other in others for layer in _keras.all_layers(other)}
    return last if inner.isdisjoint(map(id, _keras.all_layers(last))) else None


def _program_in(layer: keras.Operation) -> RegisterLayer | None:
    """The layer itself, or the cell of a plain `RNN`."""
    if type(layer) is keras.layers.RNN and not (layer.stateful or layer.return_state):
        layer = layer.cell
    return layer if isinstance(layer, RegisterLayer) else None


def _has_plain_step(model: keras.Model) -> bool:
    methods = ("train_step", "compute_loss")
    is_stock = all(getattr(type(model), name) is getattr(keras.Model, name) for name in methods)
    return is_stock and model.loss is not None


def _in_reading_order(
    rnn: keras.layers.RNN,
    items: np.ndarray,
    mask: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The items, labels and weights by step, with the padding last."""
    if rnn.go_backwards:  # its outputs are in the order of reading already
        items, mask = items[:, ::-1], mask[:, ::-1]
    padding_last = np.argsort(~mask, axis=1, kind="stable")
    in_order = (np.arange(len(items))[:, None], padding_last)
    items, mask = items[in_order], mask[in_order]
    if rnn.return_sequences:
        return items, labels[in_order], weights[in_order] * mask
    last_step = mask.sum(axis=1, keepdims=True) - 1
    is_last = np.arange(mask.shape[1]) == last_step
    return items, labels[:, None] * is_last[..., None], weights[:, None] * is_last
