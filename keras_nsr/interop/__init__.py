"""Keras 2 (`tf_keras`). This package never loads it unasked."""

import importlib
import sys
from typing import TYPE_CHECKING

import keras

if TYPE_CHECKING:
    import tf_keras


def as_tf_keras(layer: keras.Layer) -> "tf_keras.layers.Layer":
    """Wraps a layer or a cell, soft or hardened, for use in a Keras 2 (`tf_keras`) model.

    Unwrapped, a Keras 3 layer runs there without an error but never trains. The wrapper shares
    the layer's weights, and carries its constraints, regularisers and masks. With it,
    `model.save("dir")` writes a SavedModel that loads without this package.

    The two also share one `trainable` flag. Changing it on the layer, on the wrapper or on a
    Keras 2 model around them freezes or unfreezes the layer and all its sublayers, with their
    schedules and penalties. As always in Keras 2, compile again afterwards.

    Args:
        layer: Any Keras 3 layer, a whole hardened model included. Wrap a cell to use it in
            `tf_keras.layers.RNN`.

    Returns:
        A `tf_keras` layer, whose `keras3_layer` is `layer`.

    Raises:
        TypeError: If `layer` is not a Keras 3 layer.
        ValueError: If Keras's backend is not TensorFlow.
        ImportError: If tf-keras, which the `keras2` extra installs, is missing.

    Examples:
        >>> import tf_keras
        >>> nsr = keras_nsr.as_tf_keras(keras_nsr.RedundantNSR())
        >>> len(tf_keras.Sequential([tf_keras.Input((2,)), nsr]).trainable_weights)
        4
    """
    if not isinstance(layer, keras.Layer):
        raise TypeError(f"`as_tf_keras` takes a Keras 3 layer. Received: {layer!r}")
    if keras.backend.backend() != "tensorflow":
        raise ValueError("Keras 2 runs on TensorFlow only. Set KERAS_BACKEND=tensorflow.")
    try:
        from keras_nsr.interop import wrapper
    except ModuleNotFoundError as error:
        raise ImportError(
            "`as_tf_keras` needs the package tf-keras. In the keras-nsr checkout, run: "
            'pip install ".[keras2]"'
        ) from error
    is_cell = hasattr(layer, "state_size") and not isinstance(layer, keras.layers.RNN)
    return wrapper.Keras3Cell(layer) if is_cell else wrapper.Keras3Layer(layer)


if sys.modules.get("tf_keras") and keras.backend.backend() == "tensorflow":
    importlib.import_module("keras_nsr.interop.wrapper")  # so that saved wrappers load
