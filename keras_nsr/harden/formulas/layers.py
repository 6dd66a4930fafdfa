"""Formulas for Keras's dense, scaling, merging and recurrent layers. A loop gives one step."""

from functools import partial, reduce
from typing import Any

import keras
import numpy as np
import sympy
from keras import layers, ops

from keras_nsr._core.domain import Domain
from keras_nsr._core.symbols import by_cases, piecewise
from keras_nsr.harden.formulas.axes import Probabilities, check_last_axis, hidden_axes
from keras_nsr.harden.formulas.elementwise import ON_NUMBERS, each, on_numbers
from keras_nsr.harden.formulas.walk import formula_of, step_formula
from keras_nsr.harden.graph import cells_of
from keras_nsr.harden.linear_layers import scale_and_offset
from keras_nsr.harden.loop import ExactRNN
from keras_nsr.harden.protocol import register_layer
from keras_nsr.routine.assignments import Limit
from keras_nsr.routine.rows import activated, numbers, on_last_axis, times_matrix
from keras_nsr.routine.scope import Owner, Scope

_MERGES = {
    "ave": lambda forward, backward: (numbers(forward) + numbers(backward)) / 2,
    "concat": lambda forward, backward: np.hstack([forward, backward]),
    "mul": lambda forward, backward: numbers(forward) * numbers(backward),
    "sum": lambda forward, backward: numbers(forward) + numbers(backward),
}


def _unchanged(layer: keras.Layer, inputs: np.ndarray) -> np.ndarray:
    return inputs


def _activation(
    layer: layers.Activation, inputs: np.ndarray, specs: list[keras.KerasTensor]
) -> np.ndarray:
    if layer.activation is keras.activations.softmax:
        check_last_axis(inputs, specs[0])
    return _activated(layer, inputs)


def _activated(layer: layers.Activation | layers.Dense, inputs: np.ndarray) -> np.ndarray:
    if layer.activation is keras.activations.softmax:
        return Probabilities.of(inputs)
    outputs = activated(layer.activation, list(inputs.flat))
    return np.array(outputs, object).reshape(inputs.shape)


def _dense(layer: layers.Dense, inputs: np.ndarray) -> np.ndarray:
    if getattr(layer, "quantization_mode", None):
        raise NotImplementedError("it is quantised. Explain it before `quantize`")
    bias = numbers(layer.bias) if layer.use_bias else 0
    return _activated(layer, times_matrix(inputs, layer.kernel) + bias)


def _normalization(
    layer: layers.Normalization, inputs: np.ndarray, specs: list[keras.KerasTensor]
) -> np.ndarray:
    deviation = np.maximum(np.sqrt(ops.convert_to_numpy(layer.variance)), keras.config.epsilon())
    operands = [numbers(inputs), layer.mean, deviation]
    if layer.invert:
        return each(lambda x, mean, deviation: x * deviation + mean, operands, specs)
    return each(lambda x, mean, deviation: (x - mean) / deviation, operands, specs)


def _rescaling(
    layer: layers.Rescaling, inputs: np.ndarray, specs: list[keras.KerasTensor]
) -> np.ndarray:
    if np.ndim(layer.scale) or np.ndim(layer.offset):  # they may differ from step to step
        operands = [numbers(inputs), layer.scale, layer.offset]
        return each(lambda x, scale, offset: x * scale + offset, operands, specs)
    return numbers(inputs) * numbers(layer.scale) + numbers(layer.offset)


def _batch_normalization(
    layer: layers.BatchNormalization, inputs: np.ndarray, specs: list[keras.KerasTensor]
) -> np.ndarray:
    operands = [numbers(inputs), *scale_and_offset(layer)]
    return each(lambda x, scale, offset: x * scale + offset, operands, specs)


def _masking(
    layer: layers.Masking, inputs: np.ndarray, specs: list[keras.KerasTensor]
) -> np.ndarray:
    """It sets padding to zero. The formula of a single step is for the steps that count."""
    is_step = len(hidden_axes(inputs, specs[0])) > 1
    if is_step or layer.mask_value == 0:
        return inputs
    padding = numbers(layer.mask_value).item()

    def of_step(step: np.ndarray) -> list[sympy.Expr]:
        is_padding = sympy.And(*(by_cases(sympy.Eq(value, padding)) for value in step))
        return [piecewise((sympy.S.Zero, is_padding), (value, True)) for value in step]

    return on_last_axis(of_step, numbers(inputs))


def _merged(
    name: str, layer: keras.Layer, inputs: list[np.ndarray], specs: list[keras.KerasTensor]
) -> np.ndarray:
    return each(on_numbers(lambda *values: reduce(ON_NUMBERS[name], values)), inputs, specs)


def _average(
    layer: layers.Average, inputs: list[np.ndarray], specs: list[keras.KerasTensor]
) -> np.ndarray:
    return _merged("Add", layer, inputs, specs) / len(inputs)


def _rnn_step(
    rnn: layers.RNN, inputs: np.ndarray, scope: Scope, initial_state: Any = None
) -> np.ndarray | tuple[np.ndarray, ...]:
    """The output, and with `return_state` the new states."""
    if inputs.ndim != 1 and not getattr(rnn.cell, "steps_have_any_rank", False):
        raise NotImplementedError("its steps are computed from whole rows; explain its `cell`")
    start = None if initial_state is None else "`initial_state`"
    if isinstance(rnn, ExactRNN) and rnn.domain != Domain():
        scope.note_limit(Limit(rnn.name, rnn.domain, list(inputs)))
    cells = cells_of(rnn)
    states = []
    for cell in cells:
        name = rnn.name if len(cells) == 1 else cell.name
        own = scope.owned_by(Owner(name, start, rnn.go_backwards))
        if rnn.return_state:
            scope.prefer_assignments()
            inputs, new_states = step_formula(cell, inputs, own)
            states += new_states
        else:
            inputs = formula_of(cell, inputs, scope=own)
    return (inputs, *states) if rnn.return_state else inputs


def _bidirectional_step(
    layer: layers.Bidirectional, inputs: np.ndarray, scope: Scope, initial_state: Any = None
) -> np.ndarray | tuple[np.ndarray, ...]:
    forward, backward = (
        keras.tree.flatten(formula_of(rnn, inputs, initial_state=initial_state, scope=scope))
        for rnn in (layer.forward_layer, layer.backward_layer)
    )
    outputs = [forward[0], backward[0]]
    if layer.merge_mode is not None:
        outputs = [_MERGES[layer.merge_mode](*outputs)]
    rows = (*outputs, *forward[1:], *backward[1:])
    return rows if len(rows) > 1 else rows[0]


def _time_distributed_step(
    layer: layers.TimeDistributed, inputs: np.ndarray, specs: list[keras.KerasTensor], scope: Scope
) -> np.ndarray:
    is_step = len(hidden_axes(inputs, specs[0])) > 1
    if is_step:
        return formula_of(layer.layer, inputs, scope=scope)
    return np.stack([formula_of(layer.layer, step, scope=scope) for step in inputs])


register_layer(layers.Activation, formula=_activation)
register_layer(layers.Average, formula=_average)
register_layer(layers.BatchNormalization, formula=_batch_normalization)
register_layer(layers.Dense, formula=_dense)
register_layer(layers.Masking, formula=_masking)
register_layer(layers.Normalization, formula=_normalization)
register_layer(layers.Rescaling, formula=_rescaling)
for cls in (layers.Identity, layers.Dropout):
    register_layer(cls, formula=_unchanged)
for cls in (layers.Add, layers.Subtract, layers.Multiply, layers.Minimum, layers.Maximum):
    register_layer(cls, formula=partial(_merged, cls.__name__))
register_layer(layers.RNN, formula=_rnn_step)
register_layer(layers.Bidirectional, formula=_bidirectional_step)
register_layer(layers.TimeDistributed, formula=_time_distributed_step)
