"""The exact forms and formulas of Keras 2's own models and layers."""

from typing import Any

import tf_keras
from numpy.typing import NDArray

from keras_nsr._core.recording import recording
from keras_nsr._core.running import run
from keras_nsr.exact.explain import formula_of
from keras_nsr.exact.graph import joined
from keras_nsr.exact.protocol import Evidence, is_soft, register_container, register_layer
from keras_nsr.exact.rebuild import harden_layer
from keras_nsr.interop.cloning import clone, wrapped_layers


def register_keras_2() -> None:
    """Teaches `harden` and `explain` about Keras 2."""
    register_container(tf_keras.Model, _exact_model)
    register_layer(tf_keras.Model, formula=_model_formula)
    register_layer(tf_keras.Sequential, formula=_model_formula)
    register_layer(tf_keras.layers.RNN, formula=_rnn_formula)


def _exact_model(model: tf_keras.Model, evidence: Evidence) -> tf_keras.Model:
    """A copy in which each wrapper holds the exact form of its layer."""
    soft_layers = [layer for layer in wrapped_layers(model) if is_soft(layer)]
    with recording(soft_layers) as calls:
        run(model, evidence.inputs)
    exact_layers = {
        id(layer): harden_layer(layer, joined(calls[id(layer)], evidence)) for layer in soft_layers
    }
    return clone(model, exact_layers, evidence)


def _model_formula(model: tf_keras.Model, inputs: NDArray[Any]) -> NDArray[Any]:
    if not isinstance(model, tf_keras.Sequential):
        raise NotImplementedError("in Keras 2, explain a Sequential model or a wrapped layer")
    values = inputs
    for layer in model.layers:
        values = formula_of(layer, values)
    return values


def _rnn_formula(rnn: tf_keras.layers.RNN, inputs: NDArray[Any]) -> NDArray[Any]:
    return formula_of(rnn.cell, inputs)
