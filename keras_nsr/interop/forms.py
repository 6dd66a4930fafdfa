"""The exact forms and formulas of Keras 2's own models and layers."""

from dataclasses import replace
from functools import partial
from typing import Any

import tf_keras
from keras import tree
from numpy.typing import NDArray

from keras_nsr._core.recording import recording
from keras_nsr._core.running import run
from keras_nsr._keras import all_layers, keras_2_functional_class, run_keras_2_graph
from keras_nsr.harden.formulas.walk import formula_of
from keras_nsr.harden.graph import joined
from keras_nsr.harden.model import as_hardened
from keras_nsr.harden.protocol import Evidence, is_soft, register_container, register_layer
from keras_nsr.harden.recurrent import harden_layer_or_cell
from keras_nsr.interop.cloning import clone, wrapped_layers
from keras_nsr.interop.hardened import hardened_keras_2
from keras_nsr.routine.scope import Owner, Scope
from keras_nsr.routine.values import warn_of_float_limit


def register_keras_2() -> None:
    """Teaches `harden` and `explain` about Keras 2."""
    register_container(tf_keras.Model, _exact_model)
    as_hardened.register(tf_keras.Model, hardened_keras_2)
    register_layer(keras_2_functional_class(), formula=_functional_formula)
    register_layer(tf_keras.Sequential, formula=_sequential_formula)
    register_layer(tf_keras.layers.RNN, formula=_rnn_formula)


def _exact_model(model: tf_keras.Model, evidence: Evidence) -> tf_keras.Model:
    """A copy in which each wrapper holds the exact form of its layer."""
    has_a_nested_model = any(isinstance(x, tf_keras.Model) for x in all_layers(model)[1:])
    if has_a_nested_model and "int64" in str(evidence.dtype):
        # That would cast them unchecked, whereas the hardened model's own inputs are checked.
        warn_of_float_limit("float64", f"goes into a model inside '{model.name}'")
        dtypes = ["float64" if "int64" in d else d for d in tree.flatten(evidence.dtype)]
        evidence = replace(evidence, dtype=dtypes)

    soft_layers = [layer for layer in wrapped_layers(model) if is_soft(layer)]
    with recording(soft_layers) as calls:
        run(model, evidence.inputs)
    exact_layers = {}
    for layer in soft_layers:
        exact_layers[id(layer)] = harden_layer_or_cell(layer, joined(calls[id(layer)], evidence))
    return clone(model, exact_layers, evidence)


def _functional_formula(
    model: tf_keras.Model, inputs: Any, scope: Scope
) -> tuple[NDArray[Any], ...] | Any:
    outputs = run_keras_2_graph(model, tree.flatten(inputs), partial(formula_of, scope=scope))
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _sequential_formula(
    model: tf_keras.Sequential, inputs: NDArray[Any], scope: Scope
) -> NDArray[Any]:
    values = inputs
    for layer in model.layers:
        values = formula_of(layer, values, scope=scope)
    return values


def _rnn_formula(rnn: tf_keras.layers.RNN, inputs: NDArray[Any], scope: Scope) -> NDArray[Any]:
    if rnn.return_state:
        raise NotImplementedError("in Keras 2 it must not return its states; explain its `cell`")
    owner = Owner(rnn.name, backwards=rnn.go_backwards)
    return formula_of(rnn.cell, inputs, scope=scope.owned_by(owner))
