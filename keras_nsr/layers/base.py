"""What the library's layers share."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import keras

from keras_nsr._core.base_layer import FullPrecisionLayer, has_explicit_x64_on_jax
from keras_nsr._core.base_layer import checked_layer as checked_layer
from keras_nsr._core.base_layer import register as register
from keras_nsr._core.numerics import Shape, Tensor

# Options as Keras takes them: an object, its name, or its config from a saved model.
Activation: TypeAlias = Callable[[Tensor], Tensor] | str | dict[str, Any] | None
Constraint: TypeAlias = keras.constraints.Constraint | str | dict[str, Any] | None
Initializer: TypeAlias = keras.Initializer | str | dict[str, Any] | None
Regularizer: TypeAlias = keras.Regularizer | str | dict[str, Any] | None


class Penalty(keras.regularizers.Regularizer):
    """A layer's built-in regulariser, which may read its schedule. Never serialised.

    Unlike `add_loss`, a weight's regulariser also works inside a recurrent cell.
    """

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self.function = function

    def __call__(self, weight: Tensor) -> Tensor:
        return self.function(weight)


class AfterStep(keras.constraints.Constraint):
    """A layer's built-in constraint, which may read its schedule. Never serialised."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self.function = function

    def __call__(self, weight: Tensor) -> Tensor:
        return self.function(keras.ops.convert_to_tensor(weight))


def build_inner(layer: keras.Layer, input_shape: Shape) -> Shape:
    """Builds a sublayer, so that its weights exist for loading, and gives its output shape."""
    if not layer.built:
        layer.build(tuple(input_shape))
    inputs = keras.KerasTensor(tuple(input_shape), layer.compute_dtype)
    return tuple(layer.compute_output_spec(inputs).shape)


class NumericLayer(FullPrecisionLayer):
    """A layer on the last axis that keeps masks and never lowers its inputs' precision."""

    def fix_width(self, input_shape: Shape) -> int:
        """Returns the number of input columns, and refuses any other from now on."""
        if not input_shape or not isinstance(input_shape[-1], int) or input_shape[-1] < 1:
            raise ValueError(
                f"{type(self).__name__} needs one input whose last axis has a known, non-zero "
                f"size. Received: input_shape={input_shape}"
            )
        self.input_spec = keras.InputSpec(min_ndim=1, axes={-1: input_shape[-1]})
        return input_shape[-1]

    def add_full_weight(self, name: str, shape: Shape, start: Any, **options: Any) -> Any:
        """Adds a weight that a mixed-precision policy does not lower."""
        if self.variable_dtype == "float64" and has_explicit_x64_on_jax():
            start = partial(_start_on_jax, keras.initializers.get(start))
        return self.add_weight(name=name, shape=shape, initializer=start, autocast=False, **options)


def _start_on_jax(initializer: Callable[..., Tensor], shape: Shape, dtype: str) -> Tensor:
    try:
        return initializer(shape, dtype=dtype)
    except TypeError:  # it cannot draw normal numbers in float64
        return keras.ops.cast(initializer(shape, dtype="float32"), dtype)
