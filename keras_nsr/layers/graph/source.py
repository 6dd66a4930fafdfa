"""A hardened `NSRPropagation` as a function to print: rounds until nothing changes."""

from collections.abc import Hashable, Sequence

import keras
import numpy as np
import sympy

from keras_nsr._core.symbols import as_condition, columns, numbered
from keras_nsr.harden.formulas.walk import formula_of
from keras_nsr.harden.routines import Column, input_columns, only_layer
from keras_nsr.layers.graph.propagation import NSRPropagation
from keras_nsr.routine.formulas import node_of
from keras_nsr.routine.nodes import Node, Type, Variable, any_of
from keras_nsr.routine.printers.lowering import spelled_out, widen
from keras_nsr.routine.printers.statements import (
    Assign,
    Fail,
    For,
    Function,
    If,
    Return,
    Statement,
    failing_if,
)
from keras_nsr.routine.rows import numbers


def graph_function(model: keras.Layer, feature_names: Sequence[Hashable] | None) -> Function:
    """Its parameters are the first values, the edges' features, the senders and the receivers."""
    layer = only_layer(model, NSRPropagation)
    graph = _Graph(input_columns(model, feature_names))
    settling = For(Variable("round", Type.INDEX), ("Max", graph.nodes, 1), graph.round(layer))
    body = [
        graph.check_of_the_edges(),
        graph.copy(graph.values, graph.initial),
        settling,
        Fail("the values have not settled after as many rounds as there are nodes"),
    ]
    return Function([*graph.initial, *graph.features, *graph.ends], body, graph.values + graph.old)


class _Graph:
    """The lists of a graph. Each of a node's or an edge's columns is one."""

    def __init__(self, columns: list[Column]) -> None:
        self.nodes, self.edges = Variable("nodes", Type.INDEX), Variable("edges", Type.INDEX)
        self.node, self.edge = Variable("i", Type.INDEX), Variable("e", Type.INDEX)
        *data, senders, receivers = columns
        width = sum(column.spec is data[0].spec for column in data)
        self.initial = [column.parameter(self.nodes) for column in data[:width]]
        self.features = [column.parameter(self.edges) for column in data[width:]]
        self.ends = [Variable(end.name, Type.INDEX, self.edges) for end in (senders, receivers)]
        self.values = self._for_each_node("value", "gets each node's result")
        self.old = self._for_each_node("old", "is scratch space")

    def _for_each_node(self, name: str, note: str) -> list[Variable]:
        names = numbered(name, len(self.initial))
        return [Variable(each, Type.INT, self.nodes, note=note) for each in names]

    def copy(self, targets: list[Variable], sources: list[Variable]) -> Statement:
        copies = map(Assign, _items(targets, self.node), _items(sources, self.node))
        return For(self.node, self.nodes, list(copies))

    def check_of_the_edges(self) -> Statement:
        ends = _items(self.ends, self.edge)
        is_outside = any_of([("Or", ("Lt", end, 0), ("Ge", end, self.nodes)) for end in ends])
        cause = "an edge has a node that is not in the graph"
        return For(self.edge, self.edges, failing_if(is_outside, cause))

    def round(self, layer: NSRPropagation) -> list[Statement]:
        """Every message is made from the old values. It returns once none is taken."""
        sender, receiver = _items(self.ends, self.edge)
        messages = [Variable(name, Type.INT) for name in numbered("message", len(self.values))]
        formulas = _messages(layer, _items(self.old, sender) + _items(self.features, self.edge))
        widen(
            [
                *zip(self.values, self.initial, strict=True),
                *zip(self.old, self.values, strict=True),
                *zip(messages, formulas, strict=True),
                *zip(self.values, messages, strict=True),
            ]
        )

        has_changed, held = Variable("has_changed", Type.BOOL), _items(self.values, receiver)
        is_better = _is_better(layer, held[layer.key], messages[layer.key])
        offer = If(is_better, [*map(Assign, held, messages), Assign(has_changed, True)])
        return [
            self.copy(self.old, self.values),
            Assign(has_changed, False),
            For(self.edge, self.edges, [*map(Assign, messages, formulas), offer]),
            If(("Not", has_changed), [Return(self.values)]),
        ]


def _messages(layer: NSRPropagation, sent: list[Node]) -> list[Node]:
    symbols = columns(len(sent))
    leaves: dict[sympy.Basic, Node] = dict(zip(symbols, sent, strict=True))
    formulas = numbers(formula_of(layer.message, np.array(symbols)))
    return [spelled_out(node_of(formula, leaves)) for formula in formulas]


def _is_better(layer: NSRPropagation, held: Node, message: Node) -> Node:
    """Only under an order does it not matter that a node meets its messages one by one."""
    pair = columns(2)
    verdict = as_condition(formula_of(layer.comparator, np.array(pair))[0])
    is_order = isinstance(verdict, sympy.Gt | sympy.Ge | sympy.Lt | sympy.Le)
    if not is_order or set(verdict.args) != set(pair):
        raise ValueError(f"The comparator of '{layer.name}' is no order, but {verdict}.")
    return node_of(verdict.strict, dict(zip(pair, (held, message), strict=True)))


def _items(lists: list[Variable], index: Node) -> list[Node]:
    return [("Item", items, index) for items in lists]
