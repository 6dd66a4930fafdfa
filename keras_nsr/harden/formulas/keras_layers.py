"""Formulas for Keras's dense, scaling and merging layers."""

from functools import partial, reduce

import keras
import numpy as np
import sympy
from keras import layers, ops

from keras_nsr._core.symbols import by_cases, piecewise
from keras_nsr.harden.formulas.axes import Probabilities, check_last_axis, hidden_axes
from keras_nsr.harden.formulas.elementwise import ON_NUMBERS, each, on_numbers
from keras_nsr.harden.protocol import register_layer
from keras_nsr.harden.scalers import scale_and_offset
from keras_nsr.routine.rows import (
    activated,
    numbers,
    on_last_axis,
    times_matrix,
)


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
