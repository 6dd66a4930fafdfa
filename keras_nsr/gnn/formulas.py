"""Formulas for TF-GNN's layers around an `NSRConv`: a node's state after one edge's message."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow_gnn as tfgnn
import tf_keras
from keras import tree

from keras_nsr.gnn.conv import NSRConv
from keras_nsr.harden.formulas.walk import formula_of
from keras_nsr.harden.graph import described
from keras_nsr.harden.protocol import register_layer
from keras_nsr.routine.rows import numbers
from keras_nsr.routine.scope import Owner, Scope


@dataclass(frozen=True)
class _Graph:
    """Stands for a graph in `explain`.

    Attributes:
        nodes: One node's features that have a formula, by the names of the set and the feature.
    """

    spec: tfgnn.GraphTensorSpec
    scope: Scope
    nodes: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: "_Graph | tfgnn.GraphTensorSpec", scope: Scope) -> "_Graph":
        return graph if isinstance(graph, cls) else cls(graph, scope)

    def width(self, node_set: str, feature: str) -> int:
        if (node_set, feature) in self.nodes:
            return len(self.nodes[node_set, feature])
        return _width(self.spec.node_sets_spec[node_set][feature])

    def node(self, node_set: str, feature: str) -> np.ndarray:
        """The node's own feature: what an update made of it, or else symbols."""
        if (node_set, feature) not in self.nodes:
            width = self.width(node_set, feature)
            self.nodes[node_set, feature] = _row(
                self.scope, feature, width, f"the node's {feature!r}"
            )
        return self.nodes[node_set, feature]


def _width(spec: Any) -> int:
    if spec.shape.rank > 2 or None in spec.shape[1:]:
        raise NotImplementedError(f"it reads a feature of shape {spec.shape}")
    return spec.shape[1:].num_elements()


def _row(scope: Scope, name: str, width: int, note: str) -> np.ndarray:
    return np.array(scope.variables(name, width, note), object)


def _with_prefix(config: dict[str, Any], prefix: str) -> dict[str, tf_keras.layers.Layer]:
    """TF-GNN's configs hold a dict of layers as keys with a common prefix."""
    return {k.removeprefix(prefix): config[k] for k in sorted(config) if k.startswith(prefix)}


def _graph_update(
    layer: tfgnn.keras.layers.GraphUpdate, inputs: _Graph | tfgnn.GraphTensorSpec, scope: Scope
) -> _Graph:
    config = layer.get_config()
    if config["context"] is not None or _with_prefix(config, "edge_sets/"):
        raise NotImplementedError("it updates edges or the context, and only nodes have a formula")
    scope.prefer_assignments()
    graph = _Graph.of(inputs, scope)
    updated = {}
    for node_set, update in _with_prefix(config, "node_sets/").items():
        updated[node_set, tfgnn.HIDDEN_STATE] = _next_state(update, graph, node_set)
    return _Graph(graph.spec, graph.scope, {**graph.nodes, **updated})


def _next_state(update: tf_keras.layers.Layer, graph: _Graph, node_set: str) -> np.ndarray:
    _require(update, tfgnn.keras.layers.NodeSetUpdate)
    config = update.get_config()
    if config["context_input_feature"] is not None:
        raise NotImplementedError(f"its layer {described(update)} reads the context")
    convs = _with_prefix(config, "edge_set_inputs/")
    pooled = [_pooled(conv, graph, edge_set) for edge_set, conv in convs.items()]

    next_state = config["next_state"]
    _require(
        next_state, tfgnn.keras.layers.SingleInputNextState, tfgnn.keras.layers.NextStateFromConcat
    )
    if isinstance(next_state, tfgnn.keras.layers.SingleInputNextState):
        return pooled[0]
    features = sorted(filter(None, tree.flatten(config["node_input_feature"])))
    own = [graph.node(node_set, feature) for feature in features]
    return formula_of(
        next_state.get_config()["transformation"],
        np.concatenate([*own, *pooled]),
        scope=graph.scope,
    )


def _require(layer: tf_keras.layers.Layer, *classes: type) -> None:
    """A subclass may compute anything, so it does not count."""
    if type(layer) not in classes:
        raise NotImplementedError(f"its layer {described(layer)} has no formula")


def _pooled(conv: tf_keras.layers.Layer, graph: _Graph, edge_set: str) -> np.ndarray:
    """The receiver's state once the message along one more edge has been folded into it."""
    _require(conv, NSRConv)
    edges = graph.spec.edge_sets_spec[edge_set]
    receivers = edges.adjacency_spec.node_set_name(conv.receiver_tag)
    senders = edges.adjacency_spec.node_set_name(tfgnn.reverse_tag(conv.receiver_tag))

    scope, own = graph.scope, graph.scope.owned_by(Owner(conv.name))
    parts = []
    if (feature := conv.sender_edge_feature) is not None:
        parts.append(_row(own, feature, _width(edges[feature]), f"the edge's {feature!r}"))
    for name, node_set, feature in (
        ("sender", senders, conv.sender_node_feature),
        ("receiver", receivers, conv.receiver_feature),
    ):
        if feature is not None:
            parts.append(
                _row(own, name, graph.width(node_set, feature), f"the {name}'s {feature!r}")
            )
    note = f"starts at the node's {conv.initial_feature!r}, and is updated for each edge"
    state = _row(own, "state", graph.width(receivers, conv.initial_feature), note)

    combined = np.concatenate(parts) if conv.combine_type == "concat" else sum(parts)
    message = numbers(formula_of(conv.message_fn, combined, scope=scope))
    folded = formula_of(conv.aggregation, [state, message, None], scope=scope)
    return np.array(scope.assigned(state, folded), object)


def _readout(
    layer: tfgnn.keras.layers.Readout,
    inputs: _Graph | tfgnn.GraphTensorSpec,
    scope: Scope,
    node_set_name: str | None = None,
    feature_name: str | None = None,
) -> np.ndarray:
    node_set = node_set_name or layer.location.get("node_set_name")
    if node_set is None:
        raise NotImplementedError("it reads edges or the context, and only nodes have a formula")
    feature = feature_name or layer.feature_name or tfgnn.HIDDEN_STATE
    return _Graph.of(inputs, scope).node(node_set, feature)


register_layer(tfgnn.keras.layers.GraphUpdate, formula=_graph_update)
register_layer(tfgnn.keras.layers.Readout, formula=_readout)
