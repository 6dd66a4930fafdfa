"""The routine of a whole hardened model, and the function that prints it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import sympy
from keras import tree

from keras_nsr._core.symbols import columns, number, size
from keras_nsr._keras import all_layers, graph_of, mask_of, steps
from keras_nsr.harden.explain import explain, input_specs, input_symbols
from keras_nsr.harden.graph import described, is_cell, routines_in
from keras_nsr.routine.assignments import Assignments
from keras_nsr.routine.formulas import node_of
from keras_nsr.routine.nodes import Node, Type, Variable
from keras_nsr.routine.printers.lowering import MOST_PARTS, loop_function, straight_function
from keras_nsr.routine.printers.statements import Function
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.rows import is_row


class Column(NamedTuple):
    """An input column, and the symbolic tensor that it is in."""

    name: str
    spec: keras.KerasTensor

    @property
    def is_a_sequence(self) -> bool:
        """In a recurrent model. Tokens for an `Embedding` have no axis after that of the steps."""
        return len(self.spec.shape) > 2 or self.spec.shape[1:] == (None,)

    def parameter(self, length: Variable | None = None) -> Variable:
        dtype = keras.backend.standardize_dtype(self.spec.dtype)
        is_one_step = length is None and None in self.spec.shape[1:]
        note = "is one step's value, and not a sequence" if is_one_step else ""
        return Variable(self.name, Type.of_dtype(dtype), length, is_input=True, note=note)


def input_columns(model: keras.Layer, feature_names: Sequence[Hashable] | None) -> list[Column]:
    """In the order of `feature_names`."""
    specs, rows = input_specs(model), input_symbols(model, feature_names)
    if not all(map(is_row, tree.flatten(rows))):
        raise ValueError("A TF-GNN model cannot be printed as source. An `NSRPropagation` can.")
    if isinstance(specs, dict):
        specs, rows = list(specs.values()), list(rows.values())
    pairs = zip(tree.flatten(specs), tree.flatten(rows), strict=True)
    return [Column(symbol.name, spec) for spec, row in pairs for symbol in row.flat]


def formula_function(
    model: keras.Layer, feature_names: Sequence[Hashable] | None, in_one_expression: bool = False
) -> Function:
    """For a model without a loop."""
    if is_cell(model):
        raise ValueError(f"The cell {described(model)} is one step. Print a model with its `RNN`.")
    parameters = [column.parameter() for column in input_columns(model, feature_names)]
    # sympy orders a sum by its symbols' names. With these, floats round as they do in the model.
    inputs = columns(len(parameters))
    formulas = _assignments(model, inputs)
    if formulas.owners:
        owner = min(formulas.owners.values())
        raise ValueError(f"The layer '{owner}' cannot be printed as source.")

    steps = _by_symbol(formulas)
    outputs = [steps.pop(sympy.Symbol(name)) for name in formulas.outputs]
    routine = Routine.of(inputs, outputs, steps, whole=_holds_whole_floats(model))
    return straight_function(routine, parameters, in_one_expression)


def loop_routine(model: keras.Layer) -> Routine:
    """One step of a recurrent model, with a variable for each of its input columns."""
    return _step_of(model, input_columns(model, None))[0]


def _step_of(model: keras.Layer, given: list[Column]) -> tuple[Routine, Assignments]:
    _check_is_one_loop(model)
    inputs = [sympy.Symbol(column.name) for column in given]
    step = _assignments(model, inputs)
    if without_start := [name for name in step.notes if name not in step.starts]:
        raise ValueError(
            f"'{step.owners[without_start[0]]}' has an `initial_state`, which cannot be printed."
        )
    outputs = list(map(sympy.Symbol, step.outputs))
    steps, states = _by_symbol(step), _by_symbol(step.starts)
    return Routine.of(inputs, outputs, steps, states, whole=_holds_whole_floats(model)), step


def recurrent_function(model: keras.Layer, feature_names: Sequence[Hashable] | None) -> Function:
    """It returns the last step's outputs, or a list of every step's for each output column."""
    loops, given = recurrent_layers(model), input_columns(model, feature_names)
    routine, step = _step_of(model, given)
    if step.masked:
        raise ValueError(
            f"'{step.masked[0]}' is given a `mask`, which cannot be printed. Use `Masking`."
        )
    every_step, padding = all(loop.return_sequences for loop in loops), _padding(model)
    if every_step and padding is not None:
        raise ValueError("A sequence with `Masking` cannot be printed. Leave that layer out.")

    n = Variable("n", Type.INDEX)
    return loop_function(
        routine,
        [column.parameter(n if column.is_a_sequence else None) for column in given],
        every_step=every_step,
        backwards=loops[0].go_backwards,
        padding=padding,
        limits=step.limits,
    )


def _assignments(model: keras.Layer, inputs: list[sympy.Symbol]) -> Assignments:
    formulas = explain(model, inputs, assignments=True)
    assert isinstance(formulas, Assignments)
    if (parts := max(map(size, formulas.values()))) > MOST_PARTS:
        raise ValueError(f"A formula has {parts:,} parts. The limit is {MOST_PARTS:,}.")
    return formulas


def _by_symbol(formulas: Mapping[str, sympy.Basic]) -> dict[sympy.Symbol, sympy.Basic]:
    return {sympy.Symbol(name): formula for name, formula in formulas.items()}


def _holds_whole_floats(model: keras.Layer) -> bool:
    return any(routine.whole for routine in routines_in(model))


def only_layer(model: keras.Layer, kind: type[keras.Layer]) -> keras.Layer:
    """The layer of this `kind`, which must get the model's inputs as they are."""
    if isinstance(model, kind):
        return model
    if (graph := graph_of(model)) is not None:
        first, *others = steps(graph)
        is_in_order = list(map(id, first.inputs)) == list(map(id, graph.inputs))
        if is_in_order and not others and isinstance(first.operation, kind):
            return first.operation
    raise ValueError(f"A `{kind.__name__}` can be printed only if it is the whole model.")


def recurrent_layers(model: keras.Layer) -> list[Any]:
    """Of Keras 3 or Keras 2."""
    return [x for x in all_layers(model) if hasattr(x, "cell") and hasattr(x, "go_backwards")]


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


def _padding(model: keras.Layer) -> Node | None:
    """The value that `Masking`, or an `Embedding` with `mask_zero`, skips."""
    maskings = [layer for layer in all_layers(model) if hasattr(layer, "mask_value")]
    maskings += [layer for layer in all_layers(model) if getattr(layer, "mask_zero", False)]
    if not maskings:
        _check_gets_no_mask(model)
        return None
    if not _is_masked_throughout(model, maskings):
        raise ValueError(
            f"The layer '{maskings[-1].name}' can be printed only if it masks the model's whole "
            "input, and each `RNN` gets its mask."
        )
    return node_of(number(getattr(maskings[0], "mask_value", 0)), {})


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
