"""Keras 2 layers that own a Keras 3 layer."""

import importlib
import inspect
import json
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf
import tf_keras

from keras_nsr._core.keras_private import set_constraint
from keras_nsr._core.recording import report

register = tf_keras.saving.register_keras_serializable(package="keras_nsr")

# While a model is copied through its config: the exact layer for the `id` of each soft one.
EXACT: ContextVar[dict[int, keras.Layer] | None] = ContextVar("exact", default=None)


@register
class Keras3Layer(tf_keras.layers.Layer):
    """See `keras_nsr.as_tf_keras`. `layer` is a Keras 3 layer, or its config as JSON."""

    def __init__(self, layer: keras.Layer | str, **kwargs: Any) -> None:
        if isinstance(layer, str):
            layer = keras.saving.deserialize_keras_object(json.loads(layer))
        assert not isinstance(layer, str)
        defaults = {
            "name": layer.name,
            "trainable": layer.trainable,
            "dtype": layer.dtype_policy.name,
        }
        super().__init__(**{**defaults, **kwargs, "autocast": False})
        # Untracked: a SavedModel needs the variables only, not a second tree of layers.
        object.__setattr__(self, "keras3_layer", layer)
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        layer = self.keras3_layer
        with tf.init_scope():  # eagerly, even when the first call is being traced
            if not layer.built:
                layer.build(_as_tuples(input_shape))
        self.held = [variable.value for variable in layer.variables]
        for weight in layer.trainable_weights:
            for replica in tf.distribute.get_strategy().experimental_local_results(weight.value):
                set_constraint(replica, weight.constraint)
            if weight.regularizer is not None:
                self.add_loss(_penalty(weight))
        super().build(input_shape)

    def call(self, inputs: Any, mask: Any = None, training: Any = None) -> Any:
        takes_mask = "mask" in inspect.signature(self.keras3_layer.call).parameters
        options = {"mask": mask} if takes_mask and mask is not None else {}
        report(self.keras3_layer, inputs, mask=mask)
        outputs = self.keras3_layer(inputs, training=bool(training), **options)
        # The weights' penalties come last, and `build` has added those.
        losses, weights = self.keras3_layer.losses, self.keras3_layer.trainable_weights
        for loss in losses[: len(losses) - sum(w.regularizer is not None for w in weights)]:
            self.add_loss(loss)
        return outputs

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if all(part is None for part in tf.nest.flatten(mask)):
            return None
        return self.keras3_layer.compute_mask(inputs, mask)

    def get_config(self) -> dict[str, Any]:
        layer = (EXACT.get() or {}).get(id(self.keras3_layer), self.keras3_layer)
        # As text, so that Keras 2 does not try to load the Keras 3 config itself.
        config = json.dumps(keras.saving.serialize_keras_object(layer))
        return {**super().get_config(), "layer": config}


@register
class Keras3Cell(Keras3Layer):
    """A Keras 3 cell for `tf_keras.layers.RNN`."""

    @property
    def state_size(self) -> Any:
        size = self.keras3_layer.state_size
        return size if isinstance(size, int) else list(size)

    @property
    def output_size(self) -> int:
        return getattr(self.keras3_layer, "output_size", tf.nest.flatten(self.state_size)[0])

    def get_initial_state(
        self, inputs: Any = None, batch_size: Any = None, dtype: Any = None
    ) -> Any:
        rows = tf.shape(inputs)[0] if batch_size is None else batch_size
        dtype = self.keras3_layer.compute_dtype
        return tf.nest.map_structure(lambda size: tf.zeros((rows, size), dtype), self.state_size)

    def call(self, inputs: Any, states: Any, training: Any = None) -> Any:  # type: ignore[override]
        report(self.keras3_layer, inputs, states=tf.nest.flatten(states))
        output, new = self.keras3_layer(inputs, tf.nest.flatten(states), training=bool(training))
        return output, tf.nest.pack_sequence_as(states, tf.nest.flatten(new))


def _as_tuples(shape: Any) -> Any:
    if isinstance(shape, dict):
        return {key: _as_tuples(part) for key, part in shape.items()}
    sizes = all(size is None or isinstance(size, int) for size in shape)
    return tuple(shape) if sizes else [_as_tuples(part) for part in shape]


def _penalty(weight: keras.Variable) -> Callable[[], tf.Tensor]:
    return lambda: weight.regularizer(weight.value)


# Last, as it needs the classes above; here, because loading a saved model imports only this file.
importlib.import_module("keras_nsr.interop.forms")
