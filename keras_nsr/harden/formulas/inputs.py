"""A symbol for each input column of a model."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import keras
import numpy as np
import sympy
from keras import tree

from keras_nsr._keras import all_layers
from keras_nsr.harden.graph import declared_inputs


def symbols(feature_names: Sequence[Hashable], count: int) -> list[sympy.Symbol]:
    """One symbol for each of `count` columns."""
    if isinstance(feature_names, str):
        raise TypeError(f"`feature_names` must be a list of names. Received: {feature_names!r}")
    names = [str(name) for name in feature_names]
    if len(names) != count:
        raise ValueError(f"`feature_names` has {len(names)} names for {count} columns.")
    if repeated := sorted(name for name, uses in Counter(names).items() if uses > 1):
        raise ValueError(f"Column names must differ, but these repeat: {repeated}")
    return [sympy.Symbol(name) for name in names]


def input_symbols(model: keras.Layer, feature_names: Sequence[Hashable] | None) -> Any:
    """One row of the model's inputs, with a symbol in each place."""
    specs = input_specs(model)
    if not all(hasattr(spec, "dtype") for spec in map(_type_spec, tree.flatten(specs))):
        if feature_names is not None:
            raise ValueError("A model of a graph takes no `feature_names`: the graph has its own.")
        return _type_spec(specs)
    is_dict = isinstance(specs, dict)  # named in its own order, whereas `flatten` sorts the keys
    shapes = [row_shape(model, s) for s in (specs.values() if is_dict else tree.flatten(specs))]
    count = sum(map(math.prod, shapes))
    if feature_names is None and len(getattr(model, "feature_names", None) or ()) == count:
        feature_names = model.feature_names
    if feature_names is None:
        one_key_each = is_dict and count == len(specs)
        feature_names = list(specs) if one_key_each else [f"x{i}" for i in range(count)]
    remaining = iter(symbols(feature_names, count))
    rows = [np.fromiter(remaining, object, math.prod(shape)).reshape(shape) for shape in shapes]
    return dict(zip(specs, rows, strict=True)) if is_dict else tree.pack_sequence_as(specs, rows)


def _type_spec(tensor: Any) -> Any:
    """Keras 2 describes an input that is no tensor, such as a graph, by a spec without a dtype."""
    return getattr(tensor, "type_spec", tensor)


def input_specs(model: keras.Layer) -> Any:
    """The symbolic tensors that a model declares, or that a layer was built for."""
    if (declared := declared_inputs(model)) is not None:
        return declared
    build_config = model.get_build_config() if model.built else None
    shape = (build_config or {}).get("input_shape")
    if shape is None:
        raise ValueError(f"A formula needs a built model. Call '{model.name}' first.")
    if isinstance(shape[0], list | tuple):
        return [keras.KerasTensor(part) for part in shape]
    return keras.KerasTensor(shape)


def row_shape(model: keras.Layer, spec: keras.KerasTensor) -> tuple[int, ...]:
    """One row's shape; one step's, for a recurrent model or an axis of free length."""
    shape = tuple(spec.shape[1:])
    is_recurrent = any(isinstance(layer, keras.layers.RNN) for layer in all_layers(model))
    if shape[-1:] == (None,):
        return ()
    return shape[-1:] if is_recurrent or None in shape else shape
