"""A convolution whose message and whose minimum are both learned."""

from typing import Any

import keras
import tensorflow as tf
import tensorflow_gnn as tfgnn
import tf_keras

from keras_nsr.interop import as_tf_keras
from keras_nsr.interop.wrapper import register
from keras_nsr.layers.arithmetic.additive import NAU
from keras_nsr.layers.graph.aggregation import NSRAggregation


@register
class NSRConv(tf_keras.layers.Layer):
    """Like TF-GNN's `SimpleConv`, but it pools with `NSRAggregation`, not a built-in reduction.

    Each edge's message is `message_fn` of its edge feature, its sender's and its receiver's, in
    that order. The messages are folded into the receiver's own state, so a node without edges
    keeps it. Use it in a `NodeSetUpdate`, with `SingleInputNextState` for Bellman-Ford.

    Args:
        message_fn: A Keras 3 or Keras 2 layer, whose output is as wide as the state. By default
            `NAU(1)`, which hardens to an exact sum.
        comparator: A Keras 3 layer from two numbers to a probability. By default a `RedundantNSR`.
        combine_type: How the features are joined for `message_fn`: `"concat"` or `"sum"`.
        receiver_tag: Which end of an edge receives: `tfgnn.TARGET` or `tfgnn.SOURCE`.
        receiver_feature: The receiver's feature for `message_fn`, or `None`.
        sender_node_feature: The sender's feature for `message_fn`, or `None`.
        sender_edge_feature: The edge's feature for `message_fn`, or `None`.
        initial_feature: The receiver's feature into which the messages are folded.
        aggregation: An `NSRAggregation` to use instead of `NSRAggregation(comparator)`.

    Input: a scalar `GraphTensor`; call `merge_batch_to_components` on a batch.
    Output shape: `(receivers, state width)`.
    """

    def __init__(
        self,
        message_fn: Any = None,
        *,
        comparator: keras.Layer | None = None,
        combine_type: str = "concat",
        receiver_tag: Any = tfgnn.TARGET,
        receiver_feature: str | None = tfgnn.HIDDEN_STATE,
        sender_node_feature: str | None = tfgnn.HIDDEN_STATE,
        sender_edge_feature: str | None = None,
        initial_feature: str = tfgnn.HIDDEN_STATE,
        aggregation: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if receiver_tag not in (tfgnn.SOURCE, tfgnn.TARGET):
            raise ValueError(f"`receiver_tag` must be SOURCE or TARGET. Received: {receiver_tag!r}")
        if combine_type not in ("concat", "sum"):
            raise ValueError(
                f'`combine_type` must be "concat" or "sum". Received: {combine_type!r}'
            )
        if comparator is not None and aggregation is not None:
            raise ValueError("Pass `comparator` or `aggregation`, not both.")
        if (receiver_feature, sender_node_feature, sender_edge_feature) == (None, None, None):
            raise ValueError("A message needs a feature of the edge, the sender or the receiver.")
        self.message_fn = _in_keras_2(message_fn or NAU(1, dtype=self.dtype))
        self.aggregation = _in_keras_2(aggregation or NSRAggregation(comparator, dtype=self.dtype))
        self.combine_type = combine_type
        self.receiver_tag = receiver_tag
        self.receiver_feature = receiver_feature
        self.sender_node_feature = sender_node_feature
        self.sender_edge_feature = sender_edge_feature
        self.initial_feature = initial_feature

    def call(self, graph: tfgnn.GraphTensor, *, edge_set_name: str, training: Any = None) -> Any:
        tfgnn.check_scalar_graph_tensor(graph, "NSRConv")
        edges = graph.edge_sets[edge_set_name]
        features = [] if self.sender_edge_feature is None else [edges[self.sender_edge_feature]]
        for tag, name in (
            (tfgnn.reverse_tag(self.receiver_tag), self.sender_node_feature),
            (self.receiver_tag, self.receiver_feature),
        ):
            if name is not None:
                features.append(
                    tfgnn.broadcast(graph, tag, edge_set_name=edge_set_name, feature_name=name)
                )
        initial = graph.node_sets[edges.adjacency.node_set_name(self.receiver_tag)][
            self.initial_feature
        ]
        features = [f[:, tf.newaxis] if f.shape.rank == 1 else f for f in features]
        messages = self.message_fn(
            tfgnn.combine_values(features, self.combine_type), training=training
        )
        return self.aggregation([initial, messages, edges.adjacency[self.receiver_tag]])

    def get_config(self) -> dict[str, Any]:
        layers = {name: tf_keras.layers.serialize(getattr(self, name)) for name in _LAYERS}
        return {
            **super().get_config(),
            **layers,
            **{name: getattr(self, name) for name in _OPTIONS},
        }


_LAYERS = ("message_fn", "aggregation")
_OPTIONS = (
    "combine_type",
    "receiver_tag",
    "receiver_feature",
    "sender_node_feature",
    "sender_edge_feature",
    "initial_feature",
)


def _in_keras_2(layer: Any) -> Any:
    if isinstance(layer, dict):
        return tf_keras.layers.deserialize(layer)
    return layer if isinstance(layer, tf_keras.layers.Layer) else as_tf_keras(layer)
