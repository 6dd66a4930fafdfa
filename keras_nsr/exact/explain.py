"""From a model to a sympy formula."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import keras
import numpy as np
import sympy
from keras import tree

from keras_nsr._core.keras_private import all_layers
from keras_nsr._core.symbols import number
from keras_nsr.exact import keras_formulas  # noqa: F401 (it registers them)
from keras_nsr.exact.graph import as_graph, declared_inputs, interpret
from keras_nsr.exact.protocol import formula_method_of, is_operation


def explain(
    model: keras.Layer, feature_names: Sequence[Hashable] | None = None
) -> sympy.Basic | list[sympy.Basic]:
    """The model's function as a formula.

    A hardened model gives a short, exact one: a Boolean where the model outputs 0 or 1, a
    `Piecewise` or arithmetic. A soft model gives its own long one, with `tanh` and `exp`. A
    recurrent model gives its step: the new output in terms of the input and of `state`.

    Args:
        model: A Keras 3 model, or a built layer.
        feature_names: One name per input column; by default `x0`, `x1`, ..., or the keys of a
            model that takes a dict of columns. Each becomes a plain `Symbol` as it is.

    Returns:
        A sympy expression, or a list of them if the model has several outputs.

    Raises:
        ValueError: Naming the first layer that has no formula. `register_layer` adds one.
    """
    if not hasattr(model, "built"):
        raise TypeError(f"`explain` needs a Keras model. Received: {type(model).__name__}")
    model = getattr(model, "keras3_layer", model)
    inputs = _input_symbols(model, feature_names)
    outputs = _entries(formula_of(model, inputs))
    outputs = _name_states(outputs, taken={symbol.name for symbol in _entries(inputs)})
    return outputs[0] if len(outputs) == 1 else outputs


def formula_of(layer: keras.Operation, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    """Any layer's outputs for one row of sympy `inputs`, as object arrays."""
    name = f"'{layer.name}' ({type(layer).__name__})"
    formula = formula_method_of(layer)
    if formula and is_operation(layer):  # its arguments are all operands
        return np.array(formula(inputs, *args, **kwargs), object)
    if formula:
        try:
            return np.array(formula(inputs), object)
        except NotImplementedError as error:
            raise ValueError(f"Cannot explain the layer {name}: {error}.") from error
    if isinstance(layer, keras.Layer) and len(all_layers(layer)) > 1:
        specs = tree.map_structure(lambda row: keras.KerasTensor((None, *row.shape)), inputs)
        return interpret(as_graph(layer, specs), inputs, formula_of)
    raise ValueError(
        f"Cannot explain the layer {name}: it has no formula. Explain the part of the model "
        "after it, or give it one with `keras_nsr.register_layer`."
    )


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


def _input_symbols(model: keras.Layer, feature_names: Sequence[Hashable] | None) -> Any:
    """One row of the model's inputs, with a symbol in each place."""
    specs = _input_specs(model)
    is_dict = isinstance(specs, dict)  # named in its own order, whereas `flatten` sorts the keys
    shapes = [_row_shape(model, s) for s in (specs.values() if is_dict else tree.flatten(specs))]
    count = sum(map(math.prod, shapes))
    if feature_names is None:
        one_key_each = is_dict and count == len(specs)
        feature_names = list(specs) if one_key_each else [f"x{i}" for i in range(count)]
    remaining = iter(symbols(feature_names, count))
    rows = [np.fromiter(remaining, object, math.prod(shape)).reshape(shape) for shape in shapes]
    return dict(zip(specs, rows, strict=True)) if is_dict else tree.pack_sequence_as(specs, rows)


def _input_specs(model: keras.Layer) -> Any:
    if (declared := declared_inputs(model)) is not None:
        return declared
    build_config = model.get_build_config() if model.built else None
    shape = (build_config or {}).get("input_shape")
    if shape is None:
        raise ValueError(f"`explain` needs a built model. Call '{model.name}' first.")
    if isinstance(shape[0], list | tuple):
        return [keras.KerasTensor(part) for part in shape]
    return keras.KerasTensor(shape)


def _row_shape(model: keras.Layer, spec: keras.KerasTensor) -> tuple[int, ...]:
    """One row's shape; one step's, for a recurrent model or an axis of free length."""
    shape = tuple(spec.shape[1:])
    is_recurrent = any(isinstance(layer, keras.layers.RNN) for layer in all_layers(model))
    return shape[-1:] if is_recurrent or None in shape else shape


def _entries(arrays: Any) -> list[sympy.Basic]:
    entries = [entry for array in tree.flatten(arrays) for entry in array.ravel()]
    return [number(entry) if isinstance(entry, int | float) else entry for entry in entries]


def _name_states(formulas: list[sympy.Basic], taken: set[str]) -> list[sympy.Basic]:
    """Gives each cell's state a plain symbol of its own: `state`, `state_`, ..."""
    states = {state for formula in formulas for state in formula.atoms(sympy.Dummy)}
    renamed = {}
    for state in sorted(states, key=lambda state: state.dummy_index):
        name = state.name
        while name in taken:
            name += "_"
        taken.add(name)
        renamed[state] = sympy.Symbol(name)
    return [formula.xreplace(renamed) for formula in formulas]
