"""Putting a compiled model back to an untrained state, without compiling it again."""

from contextlib import nullcontext
from typing import TypeAlias

import keras
import numpy as np

from keras_nsr._keras import all_layers, own_weights
from keras_nsr.harden.copying import untrained_copy

State: TypeAlias = list[tuple[keras.Variable, np.ndarray]]  # variables, each with a value


def state_of(model: keras.Model) -> State:
    """The present values of the model's and the optimiser's variables."""
    variables = [*model.weights, *_variables_of(model.optimizer)]
    return [(variable, np.array(variable.numpy())) for variable in variables]


def restore(state: State) -> None:
    for variable, value in state:
        variable.assign(value)


class Restarter:
    """Draws the trained weights anew, and leaves frozen ones and statistics as they are now.

    Raises:
        ValueError: If a layer cannot be made again, or every start would be the same.
    """

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._trained = _trained_weights(model)
        self._before = [(weight, np.array(weight.numpy())) for weight in model.weights]
        first, second = ([value for _, value in self._drawn()] for _ in range(2))
        if all(map(np.array_equal, first, second)):
            raise ValueError(
                "The model cannot be restarted, as no trainable weight starts at random. "
                "Take the seeds off its initialisers, and pass `seed` to `train` instead."
            )
        self._unused_optimizer = _unused_values(model)

    def restart(self) -> None:
        restore(self._before)
        restore(self._drawn())
        variables = _variables_of(self._model.optimizer)
        values = self._unused_optimizer or [np.zeros_like(v.numpy()) for v in variables]
        restore(list(zip(variables, values, strict=True)))

    def _drawn(self) -> State:
        state = []
        for layer, places in self._trained:
            old, new = own_weights(layer), own_weights(_new_layer(layer))
            state += [(old[place], new[place].numpy()) for place in places]
        return state


def _trained_weights(model: keras.Model) -> list[tuple[keras.Layer, list[int]]]:
    """Each layer that the optimiser trains, with the places of such weights among its own."""
    trained = {id(weight) for weight in model.trainable_weights}
    found = []
    for layer in all_layers(model):
        if hasattr(layer, "keras3_layer"):  # its weights are those of the layer in it
            continue
        # A Keras 2 model lists the `value` of a Keras 3 weight.
        forms = [{id(w), id(w.value)} for w in own_weights(layer)]
        if places := [place for place, ids in enumerate(forms) if ids & trained]:
            found.append((layer, places))
    return found


def _new_layer(layer: keras.Layer) -> keras.Layer:
    problem = (
        f"Cannot restart the layer '{layer.name}' ({type(layer).__name__}). It needs a working "
        "`get_config` and `build`, as for saving."
    )
    try:
        new = untrained_copy(layer)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ValueError(f"{problem} ({error})") from error
    if [w.shape for w in own_weights(new)] != [w.shape for w in own_weights(layer)]:
        raise ValueError(problem)
    return new


def _unused_values(model: keras.Model) -> list[np.ndarray] | None:
    """Of an optimiser like the model's. `None` for Keras 2's legacy ones, which start at zero."""
    optimizer = model.optimizer
    if not hasattr(optimizer, "build"):
        return None
    strategy = getattr(model, "distribute_strategy", None)
    with nullcontext() if strategy is None else strategy.scope():
        unused = type(optimizer).from_config(optimizer.get_config())
        unused.build(model.trainable_variables)
    return [np.array(variable.numpy()) for variable in unused.variables]


def _variables_of(optimizer: keras.Optimizer) -> list[keras.Variable]:
    variables = optimizer.variables
    return variables if isinstance(variables, list) else variables()  # a method in legacy ones
