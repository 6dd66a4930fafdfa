"""Takes one row of formulas through a model, a layer at a time.

A row is an object array that stands for a tensor without its batch axis. In a model that is
explained step by step, it lacks the time axis too. A formula that has a parameter `specs` gets
its operands' symbolic tensors there, which tell their dtypes and the axes that are left out.
One that has a parameter `scope` gets the `Scope` in which to declare its variables.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import sympy
from keras import layers, tree

from keras_nsr import _keras
from keras_nsr._core.symbols import number, size
from keras_nsr._keras import all_layers, own_weights
from keras_nsr.harden.formulas.axes import check_last_axis
from keras_nsr.harden.graph import (
    described,
    initial_states,
    interpret,
    is_cell,
    traced,
    traced_step,
)
from keras_nsr.harden.protocol import FormulaOf, formula_method_of, is_operation
from keras_nsr.routine.rows import is_row, numbers
from keras_nsr.routine.scope import NO_SCOPE, Scope
from keras_nsr.routine.tidying import tidy

_MAX_SIZE = 3_000_000  # parts of one row. Printing so many takes minutes
_MASK_READERS = (layers.GlobalAveragePooling1D, layers.GlobalMaxPooling1D, layers.Softmax)


class NoFormulaError(ValueError):
    """An error that already names its layer."""


class _Arguments(NamedTuple):
    """Of one call, with rows for tensors. `specs` has the symbolic tensor of each row."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    specs: list[keras.KerasTensor]
    scope: Scope


def formula_of(
    layer: keras.Operation, inputs: Any, *args: Any, scope: Scope = NO_SCOPE, **kwargs: Any
) -> Any:
    """Any layer's outputs for one row of sympy `inputs`, as object arrays.

    Raises:
        ValueError: Naming the layer or the operation that has no formula.
    """
    args = (inputs, *args)
    rows = filter(is_row, tree.flatten((args, kwargs)))
    specs = [_spec_of(row, layer) for row in rows]
    return _call(layer, _Arguments(args, kwargs, specs, scope))


def _spec_of(row: np.ndarray, layer: keras.Operation) -> keras.KerasTensor:
    """Outside a graph, only the shape that the layer was built for tells of a time axis."""
    config = layer.get_build_config() if isinstance(layer, keras.Layer) else None
    shape = tuple((config or {}).get("input_shape") or ())
    is_step = len(shape) > row.ndim + 1 and shape[-row.ndim :] == row.shape and not is_cell(layer)
    return keras.KerasTensor(shape if is_step else (None, *row.shape))


def _call(layer: keras.Operation, arguments: _Arguments) -> Any:
    try:
        _check_masks(layer, arguments)
        if formula := formula_method_of(layer):
            outputs = _as_rows(_apply(formula, layer, arguments))
        else:
            outputs = _follow(layer, arguments)
        return tree.map_structure(partial(_tidy_row, arguments.scope), outputs)
    except NoFormulaError:
        raise
    except (NotImplementedError, ValueError, TypeError, IndexError) as error:
        kind = "operation" if is_operation(layer) else "layer"
        reason = str(error).removesuffix(".")
        raise NoFormulaError(f"Cannot explain the {kind} {described(layer)}: {reason}.") from error


def _check_masks(layer: keras.Operation, arguments: _Arguments) -> None:
    is_masked = any(_keras.mask_of(spec) is not None for spec in arguments.specs)
    if any(map(is_row, tree.flatten(_by_name(layer, arguments).get("mask")))):
        arguments.scope.note_mask(layer.name)
        is_masked = True
    if is_masked and any(isinstance(inner, _MASK_READERS) for inner in all_layers(layer)):
        raise NotImplementedError("its result depends on which steps are masked")


def _apply(formula: FormulaOf, layer: keras.Operation, arguments: _Arguments) -> Any:
    """An operation's formula gets all its arguments; a layer's, its inputs and those it names."""
    args, kwargs, specs, scope = arguments
    parameters = inspect.signature(formula).parameters
    options: dict[str, Any] = {"specs": specs} if "specs" in parameters else {}
    if is_operation(layer):
        return formula(*args, **kwargs, **options)
    if not options and is_row(args[0]) and (layer.weights or _is_ours(layer)):
        check_last_axis(args[0], specs[0])
    if "scope" in parameters:
        options["scope"] = scope
    for name, value in _by_name(layer, arguments).items():
        if name in parameters:
            options[name] = value
        elif not name.endswith("mask") and any(map(is_row, tree.flatten(value))):
            raise NotImplementedError(f"its formula does not cover the argument `{name}`")
    return formula(args[0], **options)


def _is_ours(layer: keras.Operation) -> bool:
    return type(layer).__module__.startswith("keras_nsr.")


def _by_name(layer: keras.Operation, arguments: _Arguments) -> dict[str, Any]:
    """The arguments after the inputs."""
    args, kwargs = arguments.args, arguments.kwargs
    if len(args) <= 1:
        return kwargs
    names = list(inspect.signature(layer.call).parameters)
    return kwargs | dict(zip(names[1:], args[1:], strict=False))


def _as_rows(result: Any) -> Any:
    """A formula gives a row in any form that NumPy takes, or a tuple of arrays for several."""
    if is_row(result) or (isinstance(result, tuple) and all(map(is_row, result))):
        return result
    if isinstance(result, Sequence | np.ndarray | sympy.Basic | int | float):
        return np.array(result, object)
    return result  # it stands for something other than a tensor, such as a graph


def _tidy_row(scope: Scope, row: Any) -> Any:
    if not is_row(row):
        return row
    entries = (x if isinstance(x, sympy.Basic) else number(x) for x in row.flat)
    result = row.copy()
    result.flat = np.fromiter(
        (scope.abbreviated(tidy(entry)) for entry in entries), object, row.size
    )
    if (parts := sum(size(scope.written_out(entry)) for entry in result.flat)) > _MAX_SIZE:
        raise NotImplementedError(f"its formulas would have {parts:,} parts")
    return result


def _follow(layer: keras.Operation, arguments: _Arguments) -> Any:
    """For a layer without a formula: those of the layers and operations that it calls."""
    args, kwargs, specs, scope = arguments
    if isinstance(layer, keras.Layer) and is_cell(layer) and len(args) == 1:
        return step_formula(layer, args[0], scope)[0]
    if (graph := _keras.graph_of(layer)) is not None:
        return graph_formula(graph, args[0], scope)
    if not isinstance(layer, keras.Layer) or _is_ours(layer) or own_weights(layer):
        raise NotImplementedError(
            "it has no formula. Explain the part of the model after it, or give it one with "
            "`keras_nsr.register_layer`"
        )
    remaining = iter(specs)
    symbolic_args, symbolic_kwargs = tree.map_structure(
        lambda x: next(remaining) if is_row(x) else x, (args, dict(sorted(kwargs.items())))
    )
    graph = traced(layer, *symbolic_args, **symbolic_kwargs)
    return _inside(layer, graph, list(filter(is_row, tree.flatten((args, kwargs)))), scope)


def _inside(
    layer: keras.Layer, graph: keras.Function, inputs: Any, scope: Scope, **options: Any
) -> Any:
    """The user never named the operations of a traced layer, so an error names the layer too."""
    try:
        return graph_formula(graph, inputs, scope, **options)
    except NoFormulaError as error:
        raise NoFormulaError(f"{error} It is in the layer {described(layer)}.") from error


def graph_formula(
    graph: keras.Function,
    inputs: Any,
    scope: Scope,
    seen: Callable[[keras.KerasTensor, np.ndarray], np.ndarray] = lambda tensor, row: row,
) -> Any:
    """The graph's output rows. `seen(tensor, row)` may replace the row of each tensor."""
    steps = _keras.steps(graph)

    def apply(operation: keras.Operation, *args: Any, **kwargs: Any) -> list[np.ndarray]:
        step = next(steps)
        rows = tree.flatten(_call(operation, _Arguments(args, kwargs, step.inputs, scope)))
        return [seen(tensor, row) for tensor, row in zip(step.outputs, rows, strict=True)]

    return interpret(graph, inputs, apply)


def step_formula(
    cell: keras.Layer, item: np.ndarray, scope: Scope
) -> tuple[np.ndarray, list[np.ndarray]]:
    """A cell's output and its new states, from its own `step_formula` or else from its `call`."""
    if formula_method_of(cell) is None:
        return graph_step_formula(cell, traced_step(cell, item.shape, "float32"), item, scope)
    if not hasattr(cell, "step_formula"):
        raise NotImplementedError(f"the formula of its cell '{cell.name}' does not give the states")
    takes_scope = "scope" in inspect.signature(cell.step_formula).parameters
    output, states = cell.step_formula(item, scope) if takes_scope else cell.step_formula(item)
    return np.array(output, object), [np.array(state, object) for state in states]


def graph_step_formula(
    cell: keras.Layer, graph: keras.Function, item: np.ndarray, scope: Scope
) -> tuple[np.ndarray, list[np.ndarray]]:
    """As `step_formula`, for a cell whose step is `graph`."""
    scope.prefer_assignments()
    starts = initial_states(cell)
    states = list(map(partial(_state_row, scope), state_names(cell, len(starts)), starts))
    new_states: dict[int, np.ndarray] = {}

    def assign(index: int, row: np.ndarray) -> np.ndarray:
        results = scope.assigned(states[index].ravel(), row.ravel())
        new_states[index] = np.array(results, object).reshape(row.shape)
        return new_states[index]

    def seen(tensor: keras.KerasTensor, row: np.ndarray) -> np.ndarray:
        """Assigns a state as soon as it is computed, so that the rest of the step can name it."""
        for index, state_tensor in enumerate(graph.outputs[1:]):
            if tensor is state_tensor:
                row = assign(index, row)
        return row

    output, *rows = tree.flatten(_inside(cell, graph, [item, *states], scope, seen=seen))
    for index, row in enumerate(rows):
        if index not in new_states:  # it is the item, or an old state
            assign(index, row)
    return output, [new_states[index] for index in range(len(states))]


def state_names(cell: keras.Layer, count: int) -> list[str]:
    """The cell's own `state_names`, or else `state`, or `state0`, `state1`, ...

    Raises:
        ValueError: If it has other than one name for each state.
    """
    names = getattr(cell, "state_names", None)
    if names is None:
        return ["state"] if count == 1 else [f"state{index}" for index in range(count)]
    if isinstance(names, str) or len(names) != count:
        raise ValueError(
            f"The `state_names` of '{cell.name}' must list {count} names. Received: {names!r}"
        )
    return list(map(str, names))


def _state_row(scope: Scope, name: str, start: np.ndarray) -> np.ndarray:
    values = numbers(start).ravel()
    stem = f"{name}_" if name[-1:].isdigit() else name
    names = [name] if start.size == 1 else [f"{stem}{index}" for index in range(start.size)]
    symbols = [scope.states(n, [value])[0] for n, value in zip(names, values, strict=True)]
    return np.array(symbols, object).reshape(start.shape)
