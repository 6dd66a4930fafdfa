"""A hardened model without a loop as a routine."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import keras
import sympy
from keras import tree

from keras_nsr._core.symbols import columns, size
from keras_nsr._keras import all_layers, graph_of, own_weights, steps
from keras_nsr.harden.explain import explain
from keras_nsr.harden.formulas.inputs import input_specs, input_symbols
from keras_nsr.harden.graph import described, is_cell
from keras_nsr.layers.graph.aggregation import NSRAggregation
from keras_nsr.mrcn.machine.cell import MRCNCell
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.mrcn.machine.values.layer import ValueMachine
from keras_nsr.routine.assignments import Assignments
from keras_nsr.routine.building import substituted
from keras_nsr.routine.nodes import Node, Type, Variable, node_of, type_of
from keras_nsr.routine.printers.exactness import denominator
from keras_nsr.routine.printers.statements import Assign, Function, Return
from keras_nsr.routine.rows import is_row

_MOST_PARTS = 100_000  # of one formula


class Column(NamedTuple):
    """An input column, and the symbolic tensor that it is in."""

    name: str
    spec: keras.KerasTensor

    def parameter(self, length: Variable | None = None) -> Variable:
        dtype = keras.backend.standardize_dtype(self.spec.dtype)
        is_one_step = length is None and None in self.spec.shape[1:]
        note = "is one step's value, and not a sequence" if is_one_step else ""
        return Variable(self.name, type_of_dtype(dtype), length, is_input=True, note=note)


def type_of_dtype(dtype: str) -> Type:
    default = Type.FLOAT if "float" in dtype else Type.INT
    return {"uint64": Type.UNSIGNED, "float32": Type.FLOAT32}.get(dtype, default)


def check_layers(model: keras.Layer) -> None:
    """A soft layer's formula is only close to the rule, and only near the training data."""
    for layer in all_layers(model):
        if isinstance(layer, MRCN | MRCNCell):
            raise ValueError(f"The machine {described(layer)} has no table. Print its `Estimate`.")
        if isinstance(layer, NSRAggregation):
            raise ValueError(f"The layer {described(layer)} cannot be printed as source.")
        is_ours = isinstance(layer, keras.Layer) and type(layer).__module__.startswith("keras_nsr")
        is_soft = (
            not layer.exact if isinstance(layer, ValueMachine) else is_ours and own_weights(layer)
        )
        if is_soft:
            raise ValueError(
                f"The layer {described(layer)} is soft. Print what `keras_nsr.harden` returns."
            )


def input_columns(model: keras.Layer, feature_names: Sequence[Hashable] | None) -> list[Column]:
    """In the order of `feature_names`."""
    specs, rows = input_specs(model), input_symbols(model, feature_names)
    if not all(map(is_row, tree.flatten(rows))):
        raise ValueError("A TF-GNN model cannot be printed as source. An `NSRPropagation` can.")
    if isinstance(specs, dict):
        specs, rows = list(specs.values()), list(rows.values())
    pairs = zip(tree.flatten(specs), tree.flatten(rows), strict=True)
    return [Column(symbol.name, spec) for spec, row in pairs for symbol in row.flat]


def holds_whole_floats(model: keras.Layer) -> bool:
    return any(getattr(layer, "whole", False) is True for layer in all_layers(model))


def formula_routine(
    model: keras.Layer, feature_names: Sequence[Hashable] | None, in_one_expression: bool = False
) -> Function:
    """Its named intermediate results stay, unless it is to be `in_one_expression`."""
    if is_cell(model):
        raise ValueError(f"The cell {described(model)} is one step. Print a model with its `RNN`.")
    parameters = [column.parameter() for column in input_columns(model, feature_names)]
    # sympy orders a sum by its symbols' names. With these, floats round as they do in the model.
    symbols = columns(len(parameters))
    formulas = explain(model, symbols, assignments=True)
    assert isinstance(formulas, Assignments)
    if formulas.owners:
        raise ValueError(
            f"The layer '{min(formulas.owners.values())}' cannot be printed as source."
        )

    leaves: dict[sympy.Basic, Node] = dict(zip(symbols, parameters, strict=True))
    written_out: dict[sympy.Basic, sympy.Basic] = {}
    body = []
    for name, formula in formulas.items():
        formula = substituted(formula, written_out)
        value = checked_node(formula, leaves)
        is_fraction = denominator(value) not in (None, 1)  # which no variable holds exactly
        if name in formulas.outputs or in_one_expression or is_fraction:
            written_out[sympy.Symbol(name)] = formula
            leaves[sympy.Symbol(name)] = value
        else:
            leaves[sympy.Symbol(name)] = variable = Variable(name, type_of(value))
            body.append(Assign(variable, value))
    results = Return([leaves[sympy.Symbol(name)] for name in formulas.outputs])
    return Function(parameters, [*body, results], holds_whole_floats=holds_whole_floats(model))


def checked_node(formula: sympy.Basic, leaves: dict[sympy.Basic, Node]) -> Node:
    if size(formula) > _MOST_PARTS:
        raise ValueError(f"A formula has {size(formula):,} parts. The limit is {_MOST_PARTS:,}.")
    if formula.has(sympy.floor, sympy.ceiling):  # which a routine has for lengths only
        raise ValueError(f"`floor` and `ceil` cannot be printed as source, in: {formula}")
    return node_of(formula, leaves)


def widen(assignments: Iterable[tuple[Variable, Node]]) -> None:
    """Makes a float of each integer variable that is given one, also by way of another."""
    assignments = list(assignments)
    for _ in assignments:  # each pass takes the floats at least one assignment further
        for variable, value in assignments:
            if type_of(value) == Type.FLOAT:
                variable.type = Type.FLOAT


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
