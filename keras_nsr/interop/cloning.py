"""Copying a Keras 2 model, with other Keras 3 layers inside its wrappers."""

import itertools
import json
from functools import partial
from typing import Any

import keras
import tensorflow as tf
import tf_keras

from keras_nsr._core.running import run
from keras_nsr._keras import all_layers, own_weights
from keras_nsr.harden.copying import copy_own_state, copy_state
from keras_nsr.harden.protocol import Evidence
from keras_nsr.harden.recurrent import state_dtype


def register(cls: type) -> type:
    tf_keras.saving.get_custom_objects()[cls.__name__] = cls  # as a `.h5` file names it
    return tf_keras.saving.register_keras_serializable(package="keras_nsr")(cls)


class LayerText(str):
    """A Keras 3 layer's config as JSON, so that Keras 2 does not try to load that itself."""

    layer_id: int  # which tells apart two layers of one config


def as_text(layer: keras.Layer) -> LayerText:
    text = LayerText(json.dumps(keras.saving.serialize_keras_object(layer)))
    text.layer_id = id(layer)
    return text


def wrapped_layers(root: tf_keras.layers.Layer) -> list[keras.Layer]:
    """The Keras 3 layer of each wrapper in `root`."""
    return [layer.keras3_layer for layer in _keras_2_layers(root) if _is_wrapper(layer)]


def clone(
    model: tf_keras.Model, replacements: dict[int, keras.Layer], evidence: Evidence
) -> tf_keras.Model:
    """A copy of `model` with its weights, for inputs like those in `evidence`.

    It is made from configs, as only they reach a wrapper that sits deep in another layer.

    Args:
        model: A Sequential or Functional model.
        replacements: New Keras 3 layers, by the `id` of the wrapped layer that each replaces.
        evidence: Inputs to build the copy with, and the dtype that its inputs are to have.

    Raises:
        ValueError: If the model's configs do not describe it.
    """
    classes = {type(layer).__name__: type(layer) for layer in _keras_2_layers(model)}
    texts = {layer_id: as_text(layer) for layer_id, layer in replacements.items()}
    with tf_keras.saving.custom_object_scope(classes):
        try:
            copy = _clone_without_weights(model, evidence, texts)
        except (ValueError, NotImplementedError) as error:
            raise ValueError(
                f"Cannot copy the Keras 2 model '{model.name}'. It must be Sequential or "
                f"Functional, and each of its layers needs a `get_config`. ({error})"
            ) from error
        if not copy.built:
            run(copy, evidence.inputs)
        for old, new in zip(_keras_2_layers(model), _keras_2_layers(copy), strict=True):
            _copy_weights(old, new, replacements)
    return copy


def _clone_without_weights(
    model: tf_keras.Model, evidence: Evidence, texts: dict[int, LayerText]
) -> tf_keras.Model:
    inputs = []
    if evidence.dtype is None:  # a graph, whose spec fixes the dtypes
        tensors = tf.nest.flatten(evidence.inputs, expand_composites=True)
        wide = any(tensor.dtype == "float64" for tensor in tensors)
    else:
        dtypes = tf.nest.flatten(evidence.dtype)
        wide = state_dtype(model, dtypes) == "float64"
        for old, dtype in zip(model.inputs or [], itertools.cycle(dtypes)):
            inputs.append(tf_keras.Input(batch_shape=old.shape, dtype=dtype, name=old.name))
    return tf_keras.models.clone_model(
        model, inputs or None, partial(_clone_layer, texts=texts, wide=wide)
    )


def _clone_layer(
    layer: tf_keras.layers.Layer, texts: dict[int, LayerText], wide: bool
) -> tf_keras.layers.Layer:
    """`texts` has the new config for each wrapped layer that is replaced.

    With `wide`, layers that only pass values on do so in float64.
    """
    if isinstance(layer, tf_keras.layers.Bidirectional):  # its config has one direction only
        forward = _clone_layer(layer.forward_layer, texts, wide)
        backward = _clone_layer(layer.backward_layer, texts, wide)
        return type(layer)(
            forward, layer.merge_mode, backward_layer=backward, name=layer.name, dtype=forward.dtype
        )
    # TF-GNN's configs hold their inner layers, and only the legacy format copies those too.
    config = tf_keras.layers.serialize(layer, use_legacy_format=True)
    is_widened = wide and not _has_keras_2_weights(layer)

    def changed(part: Any, key: str = "") -> Any:
        if isinstance(part, list):
            return list(map(changed, part))
        if isinstance(part, dict):
            return {name: changed(value, name) for name, value in part.items()}
        if isinstance(part, LayerText):
            return texts.get(part.layer_id, part)
        return "float64" if is_widened and key == "dtype" and part == "float32" else part

    return tf_keras.layers.deserialize(changed(config), use_legacy_format=True)


def _copy_weights(
    old: tf_keras.layers.Layer, new: tf_keras.layers.Layer, replacements: dict[int, keras.Layer]
) -> None:
    if not _is_wrapper(old):
        for source, target in zip(own_weights(old), own_weights(new), strict=True):
            if isinstance(source, tf.Variable):  # a lookup lists its table as a weight too
                target.assign(source)
        copy_own_state(old, new)
        new.finalize_state()
        return
    wanted = replacements.get(id(old.keras3_layer), old.keras3_layer)
    if len(new.keras3_layer.weights) != len(wanted.weights):
        raise ValueError(f"Cannot harden '{old.name}': it is in no layer's config.")
    copy_state(wanted, new.keras3_layer)


def _is_wrapper(layer: tf_keras.layers.Layer) -> bool:
    return hasattr(layer, "keras3_layer")


def _keras_2_layers(root: tf_keras.layers.Layer) -> list[tf_keras.layers.Layer]:
    return [
        layer
        for layer in all_layers(root)
        if isinstance(layer, tf_keras.layers.Layer)
        and not isinstance(layer, tf_keras.metrics.Metric)
    ]


def _has_keras_2_weights(root: tf_keras.layers.Layer) -> bool:
    wrappers = filter(_is_wrapper, _keras_2_layers(root))
    return len(root.weights) != sum(len(wrapper.weights) for wrapper in wrappers)
