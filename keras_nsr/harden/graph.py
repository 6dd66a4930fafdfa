"""Following the calls inside a layer that is made of layers, without altering it."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops, tree

from keras_nsr import _keras
from keras_nsr._core.numerics import Shape
from keras_nsr._core.recording import Call
from keras_nsr._core.running import batches, cleared_states, in_batches, run, to_numpy
from keras_nsr._keras import all_layers, own_weights
from keras_nsr.harden.padding import Padding, has_a_loop_of_steps
from keras_nsr.harden.protocol import (
    Evidence,
    exact_form_of,
    is_operation,
    is_soft,
    runs_users_code,
)
from keras_nsr.routine.cell import ExactCell
from keras_nsr.routine.finite import FiniteLayer
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.routine import Routine

Graph: TypeAlias = keras.Function | keras.Sequential

_MAY_BE_SOFT = (keras.layers.Attention, keras.layers.Embedding)
_ADVICE = "Write its `call` with layers and `keras.ops` only, or as a Functional model."


def declared_inputs(layer: keras.Layer) -> Any:
    """The symbolic inputs of a Functional or built Sequential model, else `None`."""
    if isinstance(layer, keras.Function):
        return layer.input
    inputs = getattr(layer, "inputs", None) if hasattr(layer, "fit") else None
    if not inputs:
        return None
    return inputs[0] if len(inputs) == 1 else inputs


def as_graph(layer: keras.Layer, specs: Any) -> Graph:
    """A Functional or Sequential model as it is. A subclassed layer, traced on inputs like `specs`.

    Raises:
        ValueError: If its `call` cannot be traced, or uses weights outside its layers.
    """
    if isinstance(layer, Graph):
        return layer
    graph = traced(layer, specs)
    if own := [weight.name for weight in own_weights(layer)]:
        raise ValueError(
            f"The subclassed layer {described(layer)} has weights of its own, {own}. {_ADVICE}"
        )
    return graph


def traced(layer: keras.Layer, *args: Any, **kwargs: Any) -> keras.Function:
    """The graph of the layer's `call` outside training. Its inputs are the symbolic arguments.

    Raises:
        ValueError: If `call` does not work on symbolic tensors.
    """

    def fresh(x: Any) -> Any:
        return keras.Input(x.shape[1:], dtype=x.dtype) if is_symbolic(x) else x

    args, kwargs = tree.map_structure(fresh, (args, kwargs))
    inputs = list(filter(is_symbolic, tree.flatten((args, kwargs))))
    if "training" in list(inspect.signature(layer.call).parameters)[len(args) :]:
        kwargs["training"] = False
    try:
        graph = keras.Function(inputs, layer.call(*args, **kwargs))
    except Exception as error:  # the user's `call` may raise anything on symbolic tensors
        raise ValueError(
            f"Cannot follow the subclassed layer {described(layer)}. {_ADVICE} ({error})"
        ) from error
    _keras.forget_calls(graph)
    return graph


def inner_graph(
    layer: keras.Operation, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> keras.Function | None:
    """The calls that can stand in for a nested model, a `Lambda` or a layer of the user's."""
    if is_operation(layer) or exact_form_of(layer):
        return None
    if (graph := _keras.graph_of(layer)) is not None:
        return graph
    if not (runs_users_code(layer) or isinstance(layer, keras.Sequential)):
        return None
    try:
        return traced(layer, *args, **kwargs)
    except ValueError:
        return None


def is_symbolic(x: object) -> bool:
    return isinstance(x, keras.KerasTensor)


def described(layer: keras.Operation) -> str:
    """The name and the class, for a message."""
    return f"'{layer.name}' ({type(layer).__name__})"


def is_cell(layer: keras.Operation) -> bool:
    """Whether it is a step of an `RNN`."""
    return hasattr(layer, "state_size") and not hasattr(layer, "cell")


def takes_any_length(layer: keras.Operation) -> bool:
    """Whether it is a loop or a sort."""
    return isinstance(layer, keras.layers.RNN) or getattr(layer, "orders_rows", False)


def routines_in(model: keras.Layer) -> list[Routine]:
    holders = (Exact, ExactCell, FiniteLayer)
    return [layer.routine for layer in all_layers(model) if isinstance(layer, holders)]


def cells_of(rnn: keras.layers.RNN) -> list[keras.Layer]:
    return rnn.cell.cells if isinstance(rnn.cell, keras.layers.StackedRNNCells) else [rnn.cell]


def initial_states(cell: keras.Layer) -> list[np.ndarray]:
    """One row of each of the states that the cell starts from.

    Raises:
        ValueError: If the rows differ, as random ones do.
    """
    if not hasattr(cell, "get_initial_state"):
        return [np.zeros(size) for size in tree.flatten(cell.state_size)]
    states = to_numpy(tree.flatten(cell.get_initial_state(batch_size=2)))
    if not all(np.array_equal(state[0], state[1], equal_nan=True) for state in states):
        raise ValueError(
            f"The cell {described(cell)} starts each row from another state. Give it one initial "
            "state, or pass `initial_state` to its `RNN`."
        )
    return [np.asarray(state)[0] for state in states]


def traced_step(cell: keras.Layer, item_shape: Shape, dtype: str) -> keras.Function:
    """The graph of a cell, from an item and the states to the output and the new states."""
    item = keras.KerasTensor((None, *item_shape), dtype)
    states = [keras.KerasTensor((None, *row.shape), dtype) for row in initial_states(cell)]
    graph = traced(cell, item, states)
    if len(graph.outputs) != len(graph.inputs):
        raise ValueError(
            f"The cell {described(cell)} must return one output and its {len(states)} states."
        )
    return graph


def interpret(graph: Graph, inputs: Any, apply: Callable[..., Any]) -> Any:
    """The graph's outputs, with `apply(operation, *args, **kwargs)` in place of each call."""
    if not isinstance(graph, keras.Sequential):
        return _keras.run_graph(graph, inputs, apply)
    for layer in graph.layers:
        inputs = apply(layer, inputs)
    return inputs


def record_calls(layer: keras.Layer, graph: Graph, evidence: Evidence) -> dict[int, list[Call]]:
    """Runs `layer`'s graph on the evidence. Gives the calls that `harden` needs, by `id`."""
    calls: dict[int, list[Call]] = defaultdict(list)
    padding = Padding()

    def apply(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        if args and (is_soft(operation) or isinstance(operation, _MAY_BE_SOFT)):
            calls[id(operation)].append(_call_to(operation, args, kwargs))
        return padding.call(operation, *args, **kwargs)

    mask = evidence.options.get("mask")
    is_masked = isinstance(mask, np.ndarray)
    function = _keras.graph_of(graph)
    with cleared_states(layer):
        for x in [evidence.inputs] if is_masked else batches(layer, evidence.inputs):
            inputs = x if function is None else _keras.as_input_tensors(function, x)
            if is_masked:
                _keras.set_mask(tree.flatten(inputs)[0], ops.convert_to_tensor(mask))
            interpret(graph if function is None else function, inputs, apply)
    return calls


def run_like_its_copy(model: keras.Layer, x: Any) -> Any:
    """As `run`, but without two ways in which a soft model is meant to differ from the exact one.

    What follows a loop passes over padding, and a sort does not blend rows whose keys are near.
    """
    are_arrays = all(isinstance(array, np.ndarray) for array in tree.flatten(x))
    if not (are_arrays and (has_a_loop_of_steps(model) or _has_a_soft_sort(model))):
        return run(model, x)
    graph = _keras.graph_of(model)
    if graph is None:
        specs = tree.map_structure(lambda a: keras.KerasTensor(a.shape, a.dtype.name), x)
        graph = as_graph(model, specs)

    def outputs_for(batch: Any) -> Any:
        inputs = _keras.as_input_tensors(graph, batch)
        return to_numpy(interpret(graph, inputs, Padding(_unblended).call))

    return in_batches(outputs_for, model, x)


def _has_a_soft_sort(operation: keras.Operation) -> bool:
    return any(hasattr(layer, "blends_rows") for layer in all_layers(operation))


def _unblended(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
    if hasattr(operation, "blends_rows"):
        return operation(*args, **kwargs, blend=False)
    if _has_a_soft_sort(operation) and (graph := _keras.graph_of(operation)):
        return _keras.run_graph(graph, tree.flatten(args[0]), Padding(_unblended).call)
    return operation(*args, **kwargs)


def takes_mask(operation: keras.Operation) -> bool:
    return "mask" in inspect.signature(operation.call).parameters


def _call_to(operation: keras.Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    inputs, *others = args
    options = dict(kwargs)
    if others:
        options["states" if is_cell(operation) else "initial_state"] = others[0]
    if options.get("mask") is None and takes_mask(operation):
        options["mask"] = tree.map_structure(_keras.mask_of, inputs)
    return Call(to_numpy(inputs), to_numpy(options))


def joined(calls: list[Call], outer: Evidence) -> Evidence:
    """One `Evidence` from all the calls to a layer: batch after batch, or at several places."""
    if not calls:
        return replace(outer, inputs=None, options={}, importance=None)
    inputs = tree.map_structure(_stacked, *(call.inputs for call in calls))
    options = tree.map_structure(_stacked, *(call.options for call in calls))
    # The outer layer's importance is per row, so it carries over only if the rows do.
    rows = np.prod(tree.flatten(inputs)[0].shape[:-1])
    same_rows = outer.importance is not None and len(outer.importance) == rows
    importance = outer.importance if same_rows and options.get("mask") is None else None
    return replace(outer, inputs=inputs, options=options, importance=importance)


def _stacked(first: Any, *others: Any) -> Any:
    """The arrays whose rows are shaped like the first one's. Of anything else, the first."""
    if not isinstance(first, np.ndarray) or not first.ndim:
        return first
    alike = [other for other in others if np.shape(other)[1:] == first.shape[1:]]
    return np.concatenate([first, *alike])
