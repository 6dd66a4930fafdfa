"""Copies of the layers that have nothing soft in them."""

from tempfile import TemporaryDirectory
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_nsr import _keras
from keras_nsr._core.numerics import WIDE_DTYPES, widest
from keras_nsr._keras import all_layers
from keras_nsr.harden.drafts import Constants, routine_of
from keras_nsr.harden.dtype_flow import WideMasking
from keras_nsr.harden.linear_layers import has_own_precision, is_scaler, scale_and_offset
from keras_nsr.harden.protocol import Evidence, is_operation
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.rows import as_written
from keras_nsr.routine.values import warn_of_float_limit

_FLOATS = ("bfloat16", "float16", "float32", "float64")  # by the digits that they hold


def plain_copy(layer: keras.Operation, incoming: str | list[str] | None) -> keras.Operation:
    """A layer without learned weights is widened, so as not to round the `incoming` dtypes."""
    if is_operation(layer):
        return _keras.unconnected_twin(layer)
    wider = None if has_own_precision(layer) else _wider_float(layer, incoming)
    if wider == "float64" and WideMasking.is_needed_for(layer):
        return WideMasking(layer.mask_value, name=layer.name, dtype=wider)
    if isinstance(layer, keras.layers.Lambda):
        # Not through the config, which would lose the function's globals.
        return keras.layers.Lambda(
            layer.function,
            _keras.lambda_output_shape(layer),
            mask=layer.mask,
            arguments=layer.arguments,
            name=layer.name,
            dtype=wider or layer.dtype_policy,
        )
    try:
        copy = untrained_copy(layer, wider)
        copy_state(layer, copy)
    except (TypeError, ValueError, NotImplementedError) as error:
        if layer.weights:
            raise ValueError(
                f"Cannot copy the layer '{layer.name}' ({type(layer).__name__}). It needs a "
                f"working `get_config` and `build`, as for saving. ({error})"
            ) from error
        if wider:
            reason = f"goes through '{layer.name}', which has no `get_config` to widen it by"
            warn_of_float_limit(layer.compute_dtype, reason)
        return _keras.unconnected_twin(layer)
    if wider:
        _widen_inner_layers(copy, wider)
    return copy


def copy_state(source: keras.Layer, target: keras.Layer) -> None:
    """The weights, and all else that saving and loading would carry over."""
    target.set_weights(source.get_weights())
    for old, new in zip(_with_hooks(source), _with_hooks(target), strict=True):
        copy_own_state(old, new)


def _with_hooks(layer: keras.Layer) -> list[keras.Layer]:
    """The layers in `layer` that load more than their weights."""
    return [
        inner
        for inner in all_layers(layer)
        if type(inner).load_own_variables is not keras.Layer.load_own_variables
        or hasattr(inner, "load_assets")
    ]


def copy_own_state(source: keras.Layer, target: keras.Layer) -> None:
    """Of one layer. Only through these hooks does a `Normalization` or a lookup take up its own."""
    store: dict[str, Any] = {}
    source.save_own_variables(store)
    target.load_own_variables({name: np.asarray(value) for name, value in store.items()})
    # A vocabulary that was given is in the config, and Keras 2 cannot save one given as an array.
    if hasattr(source, "save_assets") and getattr(source, "input_vocabulary", None) is None:
        with TemporaryDirectory() as folder:
            source.save_assets(folder)
            target.load_assets(folder)


def _widen_inner_layers(layer: keras.Layer, dtype: str) -> None:
    """They are not in its config, or have dtypes of their own there."""
    for inner in all_layers(layer):
        if not _wider_float(inner, dtype):
            continue
        if isinstance(inner, keras.layers.InputLayer):
            warn_of_float_limit(inner.dtype, f"goes into a model inside '{layer.name}'")
        else:
            inner.dtype_policy = dtype


def linear_form(layer: keras.Layer, width: int, evidence: Evidence) -> Exact:
    """A small `Dense` or a scaler as formulas, to be revised along with the comparison after it."""
    if is_scaler(layer):
        scale, offset = (np.broadcast_to(part.ravel(), width) for part in scale_and_offset(layer))
        weights = np.vstack([np.diag(scale), offset]).astype("float64")
    else:
        parts = [layer.kernel, layer.bias] if layer.use_bias else [layer.kernel]
        weights = as_written(np.vstack([ops.convert_to_numpy(part) for part in parts]))
    draft = Constants.linear(weights, weights, width)
    exact = Exact(routine_of(draft, width), name=layer.name, dtype=layer.dtype_policy)
    evidence.offer(exact, draft, is_fixed=True, is_scaler=is_scaler(layer))
    return exact


def untrained_copy(layer: keras.Layer, dtype: str | None = None) -> keras.Layer:
    """A new layer from this one's config, built as this one is."""
    if not isinstance(layer, keras.Layer):  # of Keras 2
        copy = type(layer).from_config(layer.get_config())
        copy.build_from_config(layer.get_build_config())
        return copy
    config = keras.saving.serialize_keras_object(layer)
    if dtype:
        config["config"]["dtype"] = dtype
    # The user's classes and activation need not be registered.
    known: dict[str, Any] = {type(inner).__name__: type(inner) for inner in all_layers(layer)}
    activation = getattr(layer, "activation", None)
    if name := getattr(activation, "__name__", None):
        known[name] = activation
    return keras.saving.deserialize_keras_object(config, known, safe_mode=False)


def _wider_float(layer: keras.Layer, incoming: str | list[str] | None) -> str | None:
    """The float dtype that holds what is coming in, if `layer`'s own does not."""
    dtypes = [widest("float") if d in WIDE_DTYPES else d for d in tree.flatten(incoming)]
    floats = [dtype for dtype in dtypes if dtype in _FLOATS]
    own = layer.dtype if isinstance(layer, keras.layers.InputLayer) else layer.compute_dtype
    if not floats or own not in _FLOATS:
        return None
    needed = max(own, *floats, key=_FLOATS.index)
    return None if needed == own else needed
