"""The exact forms and formulas of Keras 2 models."""

import itertools
from functools import partial, reduce
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from keras_nsr._core.keras_private import all_layers
from keras_nsr._core.recording import recording
from keras_nsr._core.running import run
from keras_nsr.exact.explain import formula_of
from keras_nsr.exact.protocol import Evidence, is_soft, register_container, register_layer
from keras_nsr.exact.rebuild import harden_layer, joined
from keras_nsr.exact.recurrent import state_dtype
from keras_nsr.interop.wrapper import EXACT, Keras3Layer


def _exact_model(model: tf_keras.Model, evidence: Evidence) -> tf_keras.Model:
    """Copies a Keras 2 model through its config, in which the wrappers give their exact forms."""
    soft = [i.keras3_layer for i in _own_layers(model) if isinstance(i, Keras3Layer) and is_soft(i)]
    with recording(soft) as calls:
        run(model, evidence.inputs)
    exact = {
        id(layer): harden_layer(layer, joined(calls.get(id(layer), []), evidence)) for layer in soft
    }

    token = EXACT.set(exact)
    try:
        classes = {type(layer).__name__: type(layer) for layer in _own_layers(model)}
        with tf_keras.saving.custom_object_scope(classes):
            copy = _copy_model(model, evidence)
    except (ValueError, NotImplementedError) as error:
        raise ValueError(
            f"Cannot copy the Keras 2 model '{model.name}'. It must be Sequential or Functional, "
            f"and each of its layers needs a `get_config`. ({error})"
        ) from error
    finally:
        EXACT.reset(token)

    if not copy.built:
        run(copy, evidence.inputs)
    for old, new in zip(_own_layers(model), _own_layers(copy), strict=True):
        if isinstance(old, Keras3Layer):
            wanted: Any = exact.get(id(old.keras3_layer), old.keras3_layer)
            if len(new.keras3_layer.weights) != len(wanted.weights):
                raise ValueError(f"Cannot harden '{old.name}': it is in no layer's config.")
            new.keras3_layer.set_weights(wanted.get_weights())
        else:
            for source, target in zip(_own_weights(old), _own_weights(new), strict=True):
                target.assign(np.asarray(source))
    return copy


def _copy_model(model: tf_keras.Model, evidence: Evidence) -> tf_keras.Model:
    inputs = None
    if evidence.dtype is None:  # a graph, whose spec fixes the dtypes
        parts = tf.nest.flatten(evidence.inputs, expand_composites=True)
        wide = any(part.dtype == "float64" for part in parts)
    else:
        dtypes = tf.nest.flatten(evidence.dtype)
        wide = state_dtype(model, dtypes) == "float64"
        pairs = zip(model.inputs or [], itertools.cycle(dtypes))
        inputs = [tf_keras.Input(batch_shape=t.shape, dtype=d, name=t.name) for t, d in pairs]
    return tf_keras.models.clone_model(model, inputs or None, partial(_copy_layer, wide=wide))


def _copy_layer(layer: Any, wide: bool) -> Any:
    """With `wide`, layers that only pass values on do so in float64."""
    wrappers = (i for i in _own_layers(layer) if isinstance(i, Keras3Layer))
    widen = wide and len(layer.weights) == sum(len(i.weights) for i in wrappers)
    if isinstance(layer, tf_keras.layers.Bidirectional):  # its config has one direction only
        forward, backward = (
            _copy_layer(i, wide) for i in (layer.forward_layer, layer.backward_layer)
        )
        options = {"backward_layer": backward, "name": layer.name, "dtype": forward.dtype}
        return type(layer)(forward, layer.merge_mode, **options)
    # TF-GNN's configs hold their inner layers, and only the legacy format copies those too.
    config = tf_keras.layers.serialize(layer, use_legacy_format=True)
    return tf_keras.layers.deserialize(
        _in_float64(config) if widen else config, use_legacy_format=True
    )


def _in_float64(config: Any) -> Any:
    if isinstance(config, list):
        return [_in_float64(part) for part in config]
    if not isinstance(config, dict):
        return config
    changed = {"dtype": "float64"} if config.get("dtype") == "float32" else {}
    return {key: _in_float64(part) for key, part in config.items()} | changed


def _own_layers(model: Any) -> list[Any]:
    return [
        layer
        for layer in all_layers(model)
        if isinstance(layer, tf_keras.layers.Layer)
        and not isinstance(layer, tf_keras.metrics.Metric)
    ]


def _own_weights(layer: Any) -> list[Any]:
    inner = {id(w) for sublayer in all_layers(layer)[1:] for w in sublayer.weights}
    return [w for w in layer.weights if id(w) not in inner]


def _chain(model: tf_keras.Model, inputs: Any) -> Any:
    if not isinstance(model, tf_keras.Sequential):
        raise NotImplementedError("in Keras 2, explain a Sequential model or a wrapped layer")
    return reduce(lambda values, layer: formula_of(layer, values), model.layers, inputs)


register_container(tf_keras.Model, _exact_model)
register_layer(tf_keras.Model, formula=_chain)
register_layer(tf_keras.Sequential, formula=_chain)
register_layer(tf_keras.layers.RNN, formula=lambda rnn, inputs: formula_of(rnn.cell, inputs))
register_layer(Keras3Layer, formula=lambda layer, inputs: formula_of(layer.keras3_layer, inputs))
