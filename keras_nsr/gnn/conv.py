"""A convolution whose message and whose minimum are both learned."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import keras
import tensorflow as tf
import tensorflow_gnn as tfgnn
import tf_keras

from keras_nsr.interop import as_tf_keras
from keras_nsr.interop.wrapper import register
from keras_nsr.layers.arithmetic.additive import NAU
from keras_nsr.layers.graph.aggregation import NSRAggregation

AnyLayer: TypeAlias = keras.Layer | tf_keras.layers.Layer
Broadcast: TypeAlias = Callable[[tf.Tensor], tf.Tensor]


@register
class NSRConv(tfgnn.keras.layers.AnyToAnyConvolutionBase):
    """Like TF-GNN's `SimpleConv`, but it pools with `NSRAggregation`, not a built-in reduction.

    Each edge's message is `message_fn` of its edge feature, its sender's and its receiver's, in
    that order. The messages are folded into the receiver's own state, so a node without edges
    keeps it. Use it in a `NodeSetUpdate`, with `SingleInputNextState` for Bellman-Ford. With
    `receiver_tag=tfgnn.CONTEXT`, in a `ContextUpdate`, each node or edge sends its message to the
    context of its graph.

    Args:
        message_fn: A Keras 3 or Keras 2 layer, whose output is as wide as the state. By default
            `NAU(1)`, which hardens to an exact sum.
        reduce_type: Must be `None`: the reduction is learned.
        comparator: A Keras 3 layer from two numbers to a probability. By default a `RedundantNSR`.
        combine_type: How the features are joined for `message_fn`: `"concat"` or `"sum"`.
        receiver_tag: What receives: `tfgnn.TARGET`, `tfgnn.SOURCE` or `tfgnn.CONTEXT`. With
            `None`, each call says.
        receiver_feature: The receiver's feature for `message_fn`, or `None`.
        sender_node_feature: The sender's feature for `message_fn`, or `None`.
        sender_edge_feature: The edge's feature for `message_fn`, or `None`.
        initial_feature: The receiver's feature into which the messages are folded: its state.
        aggregation: An `NSRAggregation` to use instead of `NSRAggregation(comparator)`.

    Call arguments:
        graph: A scalar `GraphTensor`; call `merge_batch_to_components` on a batch. Features have
            shape `(items, width)`, or `(items,)`, which counts as a width of 1.
        edge_set_name: The edges that carry the messages.
        node_set_name: Instead, the nodes that send to the context.
        receiver_tag: As above, if it was `None` there.

    Output shape: that of the receivers' state.

    Raises:
        TypeError: If `reduce_type` is given.
        ValueError: If the options contradict each other, or if a call finds no state of rank 1
            or 2 under `initial_feature`.
    """

    def __init__(
        self,
        message_fn: AnyLayer | None = None,
        reduce_type: None = None,
        *,
        comparator: keras.Layer | None = None,
        combine_type: str = "concat",
        receiver_tag: tfgnn.IncidentNodeOrContextTag | None = tfgnn.TARGET,
        receiver_feature: str | None = tfgnn.HIDDEN_STATE,
        sender_node_feature: str | None = tfgnn.HIDDEN_STATE,
        sender_edge_feature: str | None = None,
        initial_feature: str = tfgnn.HIDDEN_STATE,
        aggregation: AnyLayer | None = None,
        **kwargs: Any,
    ) -> None:
        if reduce_type is not None:
            raise TypeError(
                "NSRConv takes no `reduce_type`, as it learns its reduction. For a fixed one, use "
                f"TF-GNN's `SimpleConv`. Received: reduce_type={reduce_type!r}"
            )
        if receiver_tag not in (tfgnn.SOURCE, tfgnn.TARGET, tfgnn.CONTEXT, None):
            raise ValueError(
                "`receiver_tag` must be SOURCE, TARGET, CONTEXT or None. "
                f"Received: {receiver_tag!r}"
            )
        if combine_type not in ("concat", "sum"):
            raise ValueError(
                f'`combine_type` must be "concat" or "sum". Received: {combine_type!r}'
            )
        if comparator is not None and aggregation is not None:
            raise ValueError("Pass `comparator` or `aggregation`, not both.")
        if (receiver_feature, sender_node_feature, sender_edge_feature) == (None, None, None):
            raise ValueError("A message needs a feature of the edge, the sender or the receiver.")
        super().__init__(
            receiver_tag=receiver_tag,
            receiver_feature=receiver_feature,
            sender_node_feature=sender_node_feature,
            sender_edge_feature=sender_edge_feature,
            extra_receiver_ops={"read_state": _read_state},
            **kwargs,
        )
        if message_fn is None:
            message_fn = NAU(1, dtype=self.dtype)
        if aggregation is None:
            aggregation = NSRAggregation(comparator, dtype=self.dtype)
        self.message_fn = _in_keras_2(message_fn)
        self.aggregation = _in_keras_2(aggregation)
        self.combine_type = combine_type
        self.receiver_tag = receiver_tag
        self.receiver_feature = receiver_feature
        self.sender_node_feature = sender_node_feature
        self.sender_edge_feature = sender_edge_feature
        self.initial_feature = initial_feature

    def convolve(
        self,
        *,
        sender_node_input: tf.Tensor | None,
        sender_edge_input: tf.Tensor | None,
        receiver_input: tf.Tensor | None,
        broadcast_from_sender_node: Broadcast,
        broadcast_from_receiver: Broadcast,
        pool_to_receiver: Callable[..., tf.Tensor],
        extra_receiver_ops: Mapping[str, Callable[[str], tf.Tensor]],
        training: bool | None,
    ) -> tf.Tensor:
        """Computes and folds the messages. The base class has found the senders and receivers."""
        features = []
        if sender_edge_input is not None:
            features.append(sender_edge_input)
        if sender_node_input is not None:
            features.append(broadcast_from_sender_node(sender_node_input))
        if receiver_input is not None:
            features.append(broadcast_from_receiver(receiver_input))
        if not features:
            raise ValueError(
                "The messages to the context have no input. From nodes they need "
                "`sender_node_feature`, and from edges `sender_edge_feature`."
            )
        combined = tfgnn.combine_values([_as_table(part) for part in features], self.combine_type)
        messages = self.message_fn(combined, training=training)

        state = extra_receiver_ops["read_state"](self.initial_feature)
        receivers = broadcast_from_receiver(tf.range(tf.shape(state)[0]))
        folded = self.aggregation([_as_table(state), _as_table(messages), receivers])
        return folded[:, 0] if state.shape.rank == 1 else folded

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "message_fn": tf_keras.layers.serialize(self.message_fn),
            "aggregation": tf_keras.layers.serialize(self.aggregation),
            "combine_type": self.combine_type,
            "initial_feature": self.initial_feature,
        }


def _read_state(
    graph: tfgnn.GraphTensor,
    receiver_tag: tfgnn.IncidentNodeOrContextTag,
    *,
    feature_value: str,
    edge_set_name: str | None = None,
    node_set_name: str | None = None,
) -> tf.Tensor:
    """The receivers' feature named `feature_value`. The base class fixes these arguments' names."""
    if receiver_tag == tfgnn.CONTEXT:
        receivers = graph.context
    else:
        adjacency = graph.edge_sets[edge_set_name].adjacency
        receivers = graph.node_sets[adjacency.node_set_name(receiver_tag)]
    if feature_value not in receivers.features:
        raise ValueError(
            "NSRConv folds the messages into the receivers' `initial_feature`, but they have no "
            f"feature {feature_value!r}. They have: {sorted(receivers.features)}"
        )
    state = receivers[feature_value]
    if not isinstance(state, tf.Tensor) or state.shape.rank not in (1, 2):
        raise ValueError(
            "NSRConv's `initial_feature` must be dense, of shape (receivers,) or (receivers, "
            f"width). Received: {feature_value!r} of shape {state.shape}"
        )
    return state


def _as_table(values: tf.Tensor) -> tf.Tensor:
    return values[:, tf.newaxis] if values.shape.rank == 1 else values


def _in_keras_2(layer: AnyLayer | dict[str, Any]) -> tf_keras.layers.Layer:
    if isinstance(layer, dict):  # from `get_config`
        return tf_keras.layers.deserialize(layer)
    return layer if isinstance(layer, tf_keras.layers.Layer) else as_tf_keras(layer)
