import pytest
import sympy

tfgnn = pytest.importorskip("tensorflow_gnn")

import graph_model  # noqa: E402
import tf_keras  # noqa: E402

from keras_nsr import Exact, NSRAggregation, as_tf_keras, explain  # noqa: E402
from keras_nsr._core.symbols import columns  # noqa: E402
from keras_nsr.gnn import NSRConv  # noqa: E402

A, B, C = columns(3)
gnn_layers = tfgnn.keras.layers


def model_of(conv, next_state):
    inputs = tf_keras.Input(type_spec=graph_model.SPEC)
    update = gnn_layers.NodeSetUpdate({"edges": conv}, next_state)
    graph = gnn_layers.GraphUpdate(node_sets={"nodes": update})(inputs)
    return tf_keras.Model(inputs, gnn_layers.Readout(node_set_name="nodes")(graph))


def test_the_order_of_the_features_and_a_layer_after_the_fold():
    largest = NSRAggregation(Exact.of([B > A], 2), select=True)
    message = Exact.of([A + 2 * B + 3 * C], 3)
    conv = NSRConv(message, aggregation=largest, sender_edge_feature="weight", dtype="float64")
    after = gnn_layers.NextStateFromConcat(as_tf_keras(Exact.of([B - A], 2)), dtype="float64")
    step = explain(model_of(conv, after))
    state, weight, sender, receiver, own = sympy.symbols(
        "state weight sender receiver hidden_state"
    )
    assert dict(step) == {
        "state": sympy.Max(state, weight + 2 * sender + 3 * receiver),
        "output": state - own,
    }


def test_another_convolution_is_named():
    conv = gnn_layers.SimpleConv(tf_keras.layers.Dense(1), name="culprit")
    with pytest.raises(ValueError, match="culprit"):
        explain(model_of(conv, gnn_layers.SingleInputNextState()))
