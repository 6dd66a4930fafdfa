"""Formulas for Keras's recurrent wrappers. Each gives one step."""

from typing import Any

import keras
import numpy as np
from keras import layers

from keras_nsr._core.domain import Domain
from keras_nsr.harden.formulas.axes import hidden_axes
from keras_nsr.harden.formulas.walk import formula_of, step_formula
from keras_nsr.harden.graph import cells_of
from keras_nsr.harden.loop import ExactRNN
from keras_nsr.harden.protocol import register_layer
from keras_nsr.routine.assignments import Limit
from keras_nsr.routine.rows import numbers
from keras_nsr.routine.variables import Owner, note_limit, owned_by, prefer_assignments

_MERGES = {
    "ave": lambda forward, backward: (numbers(forward) + numbers(backward)) / 2,
    "concat": lambda forward, backward: np.hstack([forward, backward]),
    "mul": lambda forward, backward: numbers(forward) * numbers(backward),
    "sum": lambda forward, backward: numbers(forward) + numbers(backward),
}


def _rnn_step(
    rnn: layers.RNN, inputs: np.ndarray, initial_state: Any = None
) -> np.ndarray | tuple[np.ndarray, ...]:
    """The output, and with `return_state` the new states."""
    if inputs.ndim != 1:
        raise NotImplementedError("its steps are computed from whole rows; explain its `cell`")
    start = None if initial_state is None else "`initial_state`"
    if isinstance(rnn, ExactRNN) and rnn.domain != Domain():
        note_limit(Limit(rnn.name, rnn.domain, list(inputs)))
    cells = cells_of(rnn)
    states = []
    for cell in cells:
        name = rnn.name if len(cells) == 1 else cell.name
        with owned_by(Owner(name, start, rnn.go_backwards)):
            if rnn.return_state:
                prefer_assignments()
                inputs, new_states = step_formula(cell, inputs)
                states += new_states
            else:
                inputs = formula_of(cell, inputs)
    return (inputs, *states) if rnn.return_state else inputs


def _bidirectional_step(
    layer: layers.Bidirectional, inputs: np.ndarray, initial_state: Any = None
) -> np.ndarray | tuple[np.ndarray, ...]:
    forward, backward = (
        keras.tree.flatten(formula_of(rnn, inputs, initial_state=initial_state))
        for rnn in (layer.forward_layer, layer.backward_layer)
    )
    outputs = [forward[0], backward[0]]
    if layer.merge_mode is not None:
        outputs = [_MERGES[layer.merge_mode](*outputs)]
    rows = (*outputs, *forward[1:], *backward[1:])
    return rows if len(rows) > 1 else rows[0]


def _time_distributed_step(
    layer: layers.TimeDistributed, inputs: np.ndarray, specs: list[keras.KerasTensor]
) -> np.ndarray:
    is_step = len(hidden_axes(inputs, specs[0])) > 1
    if is_step:
        return formula_of(layer.layer, inputs)
    return np.stack([formula_of(layer.layer, step) for step in inputs])


register_layer(layers.RNN, formula=_rnn_step)
register_layer(layers.Bidirectional, formula=_bidirectional_step)
register_layer(layers.TimeDistributed, formula=_time_distributed_step)
