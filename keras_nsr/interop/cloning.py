"""Copying a Keras 2 model, with other Keras 3 layers inside its wrappers."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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

# While a model is copied: what is to replace a Keras 3 layer, by that layer's `id`.
_REPLACEMENTS: ContextVar[dict[int, keras.Layer] | None] = ContextVar("replacements", default=None)


def layer_for_config(layer: keras.Layer) -> keras.Layer:
    """What a wrapper of `layer` puts in its config: the layer, unless `clone` is replacing it."""
    replacements = _REPLACEMENTS.get() or {}
    return replacements.get(id(layer), layer)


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
    with _replacing(replacements), tf_keras.saving.custom_object_scope(classes):
        try:
            copy = _clone_without_weights(model, evidence)
        except (ValueError, NotImplementedError) as error:
            raise ValueError(
                f"Cannot copy the Keras 2 model '{model.name}'. It must be Sequential or "
                f"Functional, and each of its layers needs a `get_config`. ({error})"
            ) from error
        if not copy.built:
            run(copy, evidence.inputs)
        for old, new in zip(_keras_2_layers(model), _keras_2_layers(copy), strict=True):
            _copy_weights(old, new)
    return copy


@contextmanager
def _replacing(replacements: dict[int, keras.Layer]) -> Iterator[None]:
    token = _REPLACEMENTS.set(replacements)
    try:
        yield
    finally:
        _REPLACEMENTS.reset(token)


def _clone_without_weights(model: tf_keras.Model, evidence: Evidence) -> tf_keras.Model:
    inputs = []
    if evidence.dtype is None:  # a graph, whose spec fixes the dtypes
        tensors = tf.nest.flatten(evidence.inputs, expand_composites=True)
        wide = any(tensor.dtype == "float64" for tensor in tensors)
    else:
        dtypes = tf.nest.flatten(evidence.dtype)
        wide = state_dtype(model, dtypes) == "float64"
        for old, dtype in zip(model.inputs or [], itertools.cycle(dtypes)):
            inputs.append(tf_keras.Input(batch_shape=old.shape, dtype=dtype, name=old.name))
    return tf_keras.models.clone_model(model, inputs or None, partial(_clone_layer, wide=wide))


def _clone_layer(layer: tf_keras.layers.Layer, wide: bool) -> tf_keras.layers.Layer:
    """With `wide`, layers that only pass values on do so in float64."""
    if isinstance(layer, tf_keras.layers.Bidirectional):  # its config has one direction only
        forward = _clone_layer(layer.forward_layer, wide)
        backward = _clone_layer(layer.backward_layer, wide)
        return type(layer)(
            forward, layer.merge_mode, backward_layer=backward, name=layer.name, dtype=forward.dtype
        )
    # TF-GNN's configs hold their inner layers, and only the legacy format copies those too.
    config = tf_keras.layers.serialize(layer, use_legacy_format=True)
    if wide and not _has_keras_2_weights(layer):
        config = _in_float64(config)
    return tf_keras.layers.deserialize(config, use_legacy_format=True)


def _in_float64(config: Any) -> Any:
    if isinstance(config, list):
        return [_in_float64(part) for part in config]
    if not isinstance(config, dict):
        return config
    widened = {key: _in_float64(part) for key, part in config.items()}
    if config.get("dtype") == "float32":
        widened["dtype"] = "float64"
    return widened


def _copy_weights(old: tf_keras.layers.Layer, new: tf_keras.layers.Layer) -> None:
    if not _is_wrapper(old):
        for source, target in zip(own_weights(old), own_weights(new), strict=True):
            if isinstance(source, tf.Variable):  # a lookup lists its table as a weight too
                target.assign(source)
        copy_own_state(old, new)
        new.finalize_state()
        return
    wanted = layer_for_config(old.keras3_layer)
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
