"""Layers that `harden` puts beside Keras's own operations, so that these lose no number."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_nsr._core.base_layer import FullPrecisionLayer, register
from keras_nsr._core.failure import refuse
from keras_nsr._core.numerics import Shape, Tensor, constant, dtype_of, is_integer, select, widest
from keras_nsr._keras import set_mask
from keras_nsr.routine.values import unrounded_floats


@register
class Unrounded(FullPrecisionLayer):
    """Casts integers to the widest floats, and refuses one that those would round."""

    def build(self, input_shape: Shape) -> None:
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        return unrounded_floats(inputs, widest("float"), kept_in="operation")

    def compute_output_spec(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(inputs.shape, widest("float"))

    def formula(self, inputs: np.ndarray, specs: list[keras.KerasTensor]) -> np.ndarray:
        return inputs


@register
class Unwrapped(FullPrecisionLayer):
    """Passes on the integer result of an operation, and refuses one that has wrapped around.

    It takes `[result, estimate]`, the second being the same operation on floats. That is rounded,
    but by far less than the whole range of the dtype, by which a wrapped result is off.
    """

    def build(self, input_shape: list[Shape]) -> None:
        self.built = True

    def call(self, inputs: list[Tensor]) -> Tensor:
        result, estimate = inputs
        if not is_integer(result):
            return result
        dtype, floats = dtype_of(result), dtype_of(estimate)
        limits = np.iinfo(dtype)
        is_in_range = (estimate >= limits.min - 1.0) & (estimate <= limits.max + 1.0)
        is_near = ops.abs(ops.cast(result, floats) - estimate) <= 2.0 ** (limits.bits - 2)
        advice = "To get it rounded instead, give the model float inputs."
        has_wrapped = refuse(~(is_in_range & is_near), f"overflows {dtype}", advice)
        limit = ops.where(estimate >= 0, constant(limits.max, dtype), constant(limits.min, dtype))
        return ops.where(has_wrapped, limit, result)

    def compute_mask(self, inputs: list[Tensor], previous_mask: list[Tensor]) -> Tensor:
        return previous_mask[0]

    def compute_output_spec(self, inputs: list[keras.KerasTensor]) -> keras.KerasTensor:
        return keras.KerasTensor(inputs[0].shape, inputs[0].dtype)

    def formula(self, inputs: list[Any], specs: list[keras.KerasTensor]) -> np.ndarray:
        return inputs[0]


@register
class WideMasking(keras.layers.Masking):
    """`Masking` in float64 by a value such as -999.9, which Keras would round to float32 first."""

    @staticmethod
    def is_needed_for(layer: keras.Layer) -> bool:
        if type(layer) is not keras.layers.Masking or np.ndim(layer.mask_value):
            return False
        return float(constant(layer.mask_value, "float32")) != float(layer.mask_value)

    def compute_mask(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        """A step is padding if it holds the value as it was given, or as float32 data has it."""
        is_whole = is_integer(inputs) and float(self.mask_value).is_integer()
        dtype = dtype_of(inputs) if is_whole else widest("float")
        is_real = ops.not_equal(ops.cast(inputs, dtype), constant(self.mask_value, dtype))
        if not is_integer(inputs):
            rounded = constant(np.float32(self.mask_value), dtype)
            is_real = ops.logical_and(is_real, ops.not_equal(inputs, rounded))
        return ops.any(is_real, axis=-1)

    def call(self, inputs: Tensor) -> Tensor:
        mask = self.compute_mask(inputs)
        outputs = select(mask[..., None], inputs, ops.zeros_like(inputs))
        set_mask(outputs, mask)
        return outputs
