"""From a model to a sympy formula."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import sympy
from keras import tree

from keras_nsr._core.keras_private import all_layers
from keras_nsr.exact import keras_formulas  # noqa: F401 (it registers them)
from keras_nsr.exact.graph import interpret
from keras_nsr.exact.protocol import method
from keras_nsr.exact.rebuild import declared_inputs


def explain(model: Any, feature_names: Sequence[Any] | None = None) -> Any:
    """The model's function as a sympy expression, or a list of them for several outputs.

    A hardened model gives a short, exact formula: a Boolean where the model outputs 0 or 1, a
    `Piecewise` or arithmetic. A soft model gives its own long one, with `tanh` and `exp`. A
    recurrent model gives its step: the new output in terms of the input and of `state`.

    Args:
        model: A Keras 3 model, or a built layer.
        feature_names: One name per input column; by default `x0`, `x1`, ..., or the keys of a
            model that takes a dict of columns. Each becomes a plain `Symbol` as it is.

    Raises:
        ValueError: Naming the first layer that has no formula. `register_layer` adds one.
    """
    if not hasattr(model, "built"):
        raise TypeError(f"`explain` needs a Keras model. Received: {type(model).__name__}")
    model = getattr(model, "keras3_layer", model)
    specs = _input_specs(model)
    parts = list(specs.values()) if isinstance(specs, dict) else tree.flatten(specs)
    shapes = [_row_shape(model, part) for part in parts]
    count = sum(map(math.prod, shapes))
    if feature_names is None:
        by_key = isinstance(specs, dict) and count == len(specs)
        feature_names = list(specs) if by_key else [f"x{i}" for i in range(count)]
    names = iter(symbols(feature_names, count))
    arrays = [_array([next(names) for _ in range(math.prod(s))]).reshape(s) for s in shapes]
    is_dict = isinstance(specs, dict)
    inputs = (
        dict(zip(specs, arrays, strict=True)) if is_dict else tree.pack_sequence_as(specs, arrays)
    )
    outputs = [f for part in tree.flatten(formula_of(model, inputs)) for f in part.ravel()]
    outputs = _name_states(outputs, {str(name) for name in feature_names})
    return outputs[0] if len(outputs) == 1 else outputs


def _name_states(formulas: list[Any], taken: set[str]) -> list[Any]:
    """Gives each cell's state a plain symbol of its own: `state`, `state_`, ..."""
    formulas = [sympy.S(f) if isinstance(f, int | float) else f for f in formulas]
    states = {state for formula in formulas for state in formula.atoms(sympy.Dummy)}
    names = {}
    for state in sorted(states, key=lambda state: state.dummy_index):
        name = state.name
        while name in taken:
            name += "_"
        taken.add(name)
        names[state] = sympy.Symbol(name)
    return [formula.xreplace(names) for formula in formulas]


def symbols(feature_names: Sequence[Any], count: int) -> list[sympy.Symbol]:
    if isinstance(feature_names, str):
        raise TypeError(f"`feature_names` must be a list of names. Received: {feature_names!r}")
    names = [str(name) for name in feature_names]
    if len(names) != count:
        raise ValueError(f"`feature_names` has {len(names)} names for {count} columns.")
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"Column names must differ, but these repeat: {repeated}")
    return [sympy.Symbol(name) for name in names]


def formula_of(layer: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    """Any layer's outputs for one row of sympy `inputs`, as object arrays."""
    name = f"'{layer.name}' ({type(layer).__name__})"
    if formula := method(layer, "formula"):
        if not hasattr(layer, "weights"):  # an operation's arguments are all operands
            return _array(formula(inputs, *args, **kwargs))
        try:
            return _array(formula(inputs))
        except NotImplementedError as error:
            raise ValueError(f"Cannot explain the layer {name}: {error}.") from error
    if isinstance(layer, keras.Layer) and len(all_layers(layer)) > 1:
        specs = tree.map_structure(lambda a: keras.KerasTensor((None, *a.shape)), inputs)
        return interpret(layer, inputs, formula_of, specs)
    raise ValueError(
        f"Cannot explain the layer {name}: it has no formula. Explain the part of the model "
        "after it, or give it one with `keras_nsr.register_layer`."
    )


def _array(values: Any) -> np.ndarray:
    return np.array(values, dtype=object)


def _input_specs(model: Any) -> Any:
    if (declared := declared_inputs(model)) is not None:
        return declared
    shape = (model.get_build_config() or {}).get("input_shape") if model.built else None
    if shape is None:
        raise ValueError(f"`explain` needs a built model. Call '{model.name}' first.")
    if isinstance(shape[0], list | tuple):
        return [keras.KerasTensor(part) for part in shape]
    return keras.KerasTensor(shape)


def _row_shape(model: Any, spec: Any) -> tuple[int, ...]:
    """One row's shape; one step's, for a recurrent model or an axis of free length."""
    recurrent = any(isinstance(layer, keras.layers.RNN) for layer in all_layers(model))
    return (
        tuple(spec.shape[1:][-1:]) if recurrent or None in spec.shape[1:] else tuple(spec.shape[1:])
    )
