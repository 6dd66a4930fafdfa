"""A hardened recurrent model as a routine: one loop, whose body is `explain`'s step."""

from collections.abc import Hashable, Sequence
from typing import Any

import keras
import sympy
from keras import tree

from keras_nsr._core.symbols import number
from keras_nsr._keras import all_layers, graph_of, mask_of, steps
from keras_nsr.harden.explain import explain
from keras_nsr.routine.assignments import Assignments
from keras_nsr.routine.nodes import Type, Variable
from keras_nsr.routine.printers.statements import Function
from keras_nsr.source.loops import Loop
from keras_nsr.source.models import holds_whole_floats, input_columns


def recurrent_layers(model: keras.Layer) -> list[Any]:
    """Of Keras 3 or Keras 2."""
    return [x for x in all_layers(model) if hasattr(x, "cell") and hasattr(x, "go_backwards")]


def loop_routine(model: keras.Layer, feature_names: Sequence[Hashable] | None) -> Function:
    """It returns the last step's outputs, or a list of every step's for each output column."""
    _check_is_one_loop(model)
    gives_sequences = all(layer.return_sequences for layer in recurrent_layers(model))
    columns = input_columns(model, feature_names)
    step = explain(model, [column.name for column in columns], assignments=True)
    assert isinstance(step, Assignments)
    if without_start := [name for name in step.notes if name not in step.starts]:
        raise ValueError(
            f"'{step.owners[without_start[0]]}' has an `initial_state`, which cannot be printed."
        )
    if step.masked:
        raise ValueError(
            f"'{step.masked[0]}' is given a `mask`, which cannot be printed. Use `Masking`."
        )

    n = Variable("n", Type.INDEX)
    parameters = [column.parameter(n if len(column.spec.shape) > 2 else None) for column in columns]
    loop = Loop(step, parameters, n, recurrent_layers(model)[0].go_backwards, _padding(model))
    if gives_sequences and loop.padding is not None:
        raise ValueError("A sequence with `Masking` cannot be printed. Leave that layer out.")
    body, lists = loop.giving_every_step() if gives_sequences else (loop.giving_the_last(), [])
    return Function(parameters, body, lists, holds_whole_floats(model))


def _check_is_one_loop(model: keras.Layer) -> None:
    """All layers must take their steps together, and give either sequences or last values."""
    layers = recurrent_layers(model)
    for layer in layers:
        if layer.stateful:
            raise ValueError(f"The layer '{layer.name}' is stateful, and a function is not.")
        if layer.go_backwards and (len(layers) > 1 or layer.return_sequences):
            raise ValueError(
                f"The layer '{layer.name}' runs backwards. That can be printed only for a sole "
                "`RNN` that gives its last output."
            )
        if layer.return_state and layer.return_sequences:
            raise ValueError(f"The layer '{layer.name}' gives both a sequence and its last states.")
    if len(tree.flatten(getattr(model, "outputs", None))) > 1:
        raise ValueError("A recurrent model must have one output tensor. Concatenate them.")


def _padding(model: keras.Layer) -> sympy.Expr | None:
    """The value that `Masking` skips."""
    maskings = [layer for layer in all_layers(model) if hasattr(layer, "mask_value")]
    if not maskings:
        _check_gets_no_mask(model)
        return None
    if not _is_masked_throughout(model, maskings):
        raise ValueError(
            f"The layer '{maskings[-1].name}' can be printed only if it masks the model's whole "
            "input, and each `RNN` gets its mask."
        )
    return number(maskings[0].mask_value)


def _check_gets_no_mask(model: keras.Layer) -> None:
    """A layer of the user's own may have made one."""
    graphs = filter(None, map(graph_of, all_layers(model)))
    for call in (call for graph in graphs for call in steps(graph)):
        if recurrent_layers(call.operation) and mask_of(call.inputs[0]) is not None:
            raise ValueError(
                f"'{call.operation.name}' gets a mask, which cannot be printed. Use `Masking`."
            )


def _is_masked_throughout(model: keras.Layer, maskings: list[keras.Layer]) -> bool:
    """Many layers drop a mask. Keras's `RNN` does, and the one that `harden` makes does not."""
    graph = graph_of(model)
    if graph is None or len(graph.inputs) > 1:
        return False
    calls = list(steps(graph))
    readers = [call.operation for call in calls if any(x is graph.inputs[0] for x in call.inputs)]
    masked = [call.operation for call in calls if mask_of(call.inputs[0]) is not None]
    return readers == maskings and all(layer in masked for layer in recurrent_layers(model))
