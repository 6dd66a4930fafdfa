"""The base of every layer that must get its inputs unrounded."""

from typing import Any, Self

import keras
import numpy as np
from keras import ops, tree

from keras_nsr import _migrate
from keras_nsr._core.numerics import X64_ADVICE, Tensor, available, widest_bits

register = keras.saving.register_keras_serializable(package="keras_nsr")


class FullPrecisionLayer(keras.layers.Layer):
    """A layer that passes masks on, and never lowers its inputs' precision."""

    def __init__(self, **kwargs: Any) -> None:
        # Forced here because Keras does not save `autocast` in the config.
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if widest_bits() == 32:
            tree.map_structure(self._check_width, args)
        elif has_explicit_x64_on_jax():
            args = tree.map_structure(_with_its_dtype, args)
        return super().__call__(*args, **kwargs)

    def _check_width(self, x: Tensor) -> None:
        """The backend would wrap large integers around before the layer saw them."""
        if isinstance(x, np.ndarray) and x.dtype.kind in "iu":
            narrow = np.dtype(available(x.dtype.name))
            if (x != x.astype(narrow)).any():
                raise ValueError(
                    f"The layer '{self.name}' got integers that {narrow} cannot hold. {X64_ADVICE}"
                )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config(_migrate.layer_config(cls, config))


def checked_layer(name: str, layer: Any) -> keras.Layer:
    """An argument that is a layer, or a saved one's config."""
    if isinstance(layer, dict):
        layer = keras.saving.deserialize_keras_object(layer)
    if not isinstance(layer, keras.Layer):
        raise TypeError(f"`{name}` must be a Keras layer. Received: {name}={layer!r}")
    return layer


def has_explicit_x64_on_jax() -> bool:
    return keras.backend.backend() == "jax" and widest_bits() == 64


def _with_its_dtype(x: Tensor) -> Tensor:
    """JAX cuts a NumPy array to 32 bits unless its dtype is named."""
    return ops.convert_to_tensor(x, x.dtype.name) if isinstance(x, np.ndarray) else x
