"""Copies a layer, or a graph of layers, with the soft ones in their exact forms."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_nsr._core.keras_private import all_layers
from keras_nsr._core.numerics import is_integer, widest
from keras_nsr._core.running import run
from keras_nsr.exact.graph import Call, interpret, recording
from keras_nsr.exact.protocol import Evidence, is_soft, method

_FLOATS = ("bfloat16", "float16", "float32", "float64")


def harden_layer(layer: Any, evidence: Evidence) -> Any:
    """The exact form of any layer; a plain copy if there is nothing soft in it."""
    if not is_soft(layer):
        return _plain_copy(layer, evidence)
    if evidence.inputs is None:
        raise ValueError(f"Cannot harden the layer '{layer.name}': `x` does not reach it eagerly.")
    exact_form = method(layer, "exact_form")
    return exact_form(evidence) if exact_form else harden_graph(layer, evidence)


def harden_graph(layer: Any, evidence: Evidence) -> keras.Model:
    """Rebuilds a Sequential, Functional or subclassed layer as an ordinary model."""
    calls: dict[int, list[Call]] = {}
    if is_soft(layer):
        with recording(filter(is_soft, all_layers(layer)[1:])) as calls:
            run(layer, evidence.inputs, **_only_mask(evidence.options))
    copies: dict[int, Any] = {}

    whole: dict[int, Any] = {}  # integer outputs of exact layers, where the soft ones gave floats
    casts = []

    def as_float(tensor: Any) -> Any:
        if id(tensor) not in whole:
            return tensor
        casts.append(keras.ops.cast(tensor, widest("float")))
        return casts[-1]

    def apply(operation: Any, *args: Any, **kwargs: Any) -> Any:
        soft = isinstance(operation, keras.Layer) and is_soft(operation)
        args = args if soft else tree.map_structure(as_float, args)
        if isinstance(operation, keras.Layer) and id(operation) not in copies:
            dtype = tree.map_structure(lambda t: t.dtype, args[0]) if args else None
            seen = joined(calls.get(id(operation), []), replace(evidence, dtype=dtype))
            copies[id(operation)] = harden_layer(operation, seen)
        outputs = copies.get(id(operation), operation)(*args, **kwargs)
        whole.update({id(t): t for t in tree.flatten(outputs) if soft and is_integer(t)})
        return outputs

    inputs = _new_inputs(layer, evidence)
    outputs = interpret(layer, inputs, apply, specs=inputs)
    if isinstance(layer, keras.Sequential) and not tree.is_nested(inputs) and not casts:
        start = keras.Input(batch_shape=inputs.shape, dtype=inputs.dtype, name=inputs.name)
        return keras.Sequential([start, *(copies[id(i)] for i in layer.layers)], name=layer.name)
    return keras.Model(inputs, outputs, name=layer.name)


def declared_inputs(layer: Any) -> Any:
    """The symbolic inputs of a Functional or built Sequential model, else `None`."""
    if isinstance(layer, keras.Function):
        return layer.input
    inputs = getattr(layer, "inputs", None) if hasattr(layer, "fit") else None
    return (inputs[0] if len(inputs) == 1 else inputs) if inputs else None


def _new_inputs(layer: Any, evidence: Evidence) -> Any:
    declared = declared_inputs(layer)
    like = evidence.inputs if declared is None else declared
    flat = tree.flatten(like)
    dtypes = tree.flatten(evidence.dtype)
    if len(dtypes) != len(flat):
        dtypes = dtypes[:1] * len(flat)
    inputs = []
    for old, dtype in zip(flat, dtypes, strict=True):
        if declared is None:  # any batch size and length, but a fixed width
            shape = [None, *old.shape[1:]]
            shape[1:2] = [None] if old.ndim == 3 and _has_free_length(layer) else shape[1:2]
            inputs.append(keras.Input(batch_shape=shape, dtype=dtype or old.dtype.name))
        else:
            inputs.append(
                keras.Input(batch_shape=old.shape, dtype=dtype or old.dtype, name=old.name)
            )
    return tree.pack_sequence_as(like, inputs)


def _has_free_length(layer: Any) -> bool:
    layers = all_layers(layer)
    fixed = (keras.layers.Flatten, keras.layers.Reshape)
    return any(isinstance(i, keras.layers.RNN) for i in layers) and not any(
        isinstance(i, fixed) for i in layers
    )


def _only_mask(options: dict[str, Any]) -> dict[str, Any]:
    return {"mask": options["mask"]} if isinstance(options.get("mask"), np.ndarray) else {}


def joined(calls: list[Call], outer: Evidence) -> Evidence:
    """One `Evidence` from all the calls to a layer: batch after batch, or at several places."""
    if not calls:
        return replace(outer, inputs=None, options={}, importance=None)

    def join(*parts: Any) -> Any:
        if not isinstance(parts[0], np.ndarray) or not parts[0].ndim:
            return parts[0]
        return np.concatenate([p for p in parts if np.shape(p)[1:] == parts[0].shape[1:]])

    inputs = tree.map_structure(join, *(call.inputs for call in calls))
    options = tree.map_structure(join, *(call.options for call in calls))
    rows = np.prod(tree.flatten(inputs)[0].shape[:-1])
    aligned = outer.importance is not None and len(outer.importance) == rows
    aligned &= options.get("mask") is None
    return replace(
        outer, inputs=inputs, options=options, importance=outer.importance if aligned else None
    )


def _plain_copy(layer: Any, evidence: Evidence) -> Any:
    if declared_inputs(layer) is not None:
        return harden_graph(layer, replace(evidence, dtype=None) if layer.weights else evidence)
    if isinstance(layer, keras.layers.Lambda):
        # Not through the config, which would lose the function's globals.
        options = {"mask": layer.mask, "arguments": layer.arguments, "name": layer.name}
        dtype = wider_float(layer, evidence.dtype) or layer.dtype_policy
        return keras.layers.Lambda(layer.function, layer._output_shape, dtype=dtype, **options)
    try:
        config = keras.saving.serialize_keras_object(layer)
        if not layer.weights and (dtype := wider_float(layer, evidence.dtype)):
            config["config"]["dtype"] = dtype
        classes: dict[str, Any] = {type(inner).__name__: type(inner) for inner in all_layers(layer)}
        activation = getattr(layer, "activation", None)
        classes[getattr(activation, "__name__", "")] = activation
        copy = keras.saving.deserialize_keras_object(config, classes, safe_mode=False)
        copy.set_weights(layer.get_weights())
    except (TypeError, ValueError, NotImplementedError) as error:
        if not layer.weights:
            return layer
        raise ValueError(
            f"Cannot copy the layer '{layer.name}' ({type(layer).__name__}). It needs a working "
            f"`get_config` and `build`, as for saving. ({error})"
        ) from error
    return copy


def wider_float(layer: Any, incoming: Any) -> str | None:
    """The incoming float dtype, if `layer` would lower it."""
    ranks = [_FLOATS.index(d) for d in tree.flatten(incoming) if d in _FLOATS]
    lowers = ranks and layer.compute_dtype in _FLOATS[: max(ranks)]
    return _FLOATS[max(ranks)] if lowers else None
