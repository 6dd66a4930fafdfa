"""The base of every layer that must get its inputs unrounded."""

from typing import Any, Self

import keras
import numpy as np
from keras import ops, tree

from keras_nsr import _migrate
from keras_nsr._core.numerics import Tensor, widest_bits

register = keras.saving.register_keras_serializable(package="keras_nsr")


class FullPrecisionLayer(keras.layers.Layer):
    """A layer that passes masks on, and never lowers its inputs' precision."""

    def __init__(self, **kwargs: Any) -> None:
        # Forced here because Keras does not save `autocast` in the config.
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if has_explicit_x64_on_jax():
            args = tree.map_structure(_with_its_dtype, args)
        return super().__call__(*args, **kwargs)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config(_migrate.layer_config(cls, config))


def has_explicit_x64_on_jax() -> bool:
    return keras.backend.backend() == "jax" and widest_bits() == 64


def _with_its_dtype(x: Tensor) -> Tensor:
    """JAX cuts a NumPy array to 32 bits unless its dtype is named."""
    return ops.convert_to_tensor(x, x.dtype.name) if isinstance(x, np.ndarray) else x
