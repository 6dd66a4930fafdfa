"""One learned step of Bellman-Ford as a TF-GNN model: building it, training it, iterating it."""

import keras_nsr.gnn  # isort: skip (it must come before TF-GNN)

import numpy as np
import tensorflow as tf
import tensorflow_gnn as tfgnn
import tf_keras

from keras_nsr.tasks import graphs

SPEC = tfgnn.GraphTensorSpec.from_piece_specs(
    node_sets_spec={
        "nodes": tfgnn.NodeSetSpec.from_field_specs(
            features_spec={tfgnn.HIDDEN_STATE: tf.TensorSpec((None, 1), "float64")},
            sizes_spec=tf.TensorSpec((None,), "int32"),
        )
    },
    edge_sets_spec={
        "edges": tfgnn.EdgeSetSpec.from_field_specs(
            features_spec={"weight": tf.TensorSpec((None, 1), "float64")},
            sizes_spec=tf.TensorSpec((None,), "int32"),
            adjacency_spec=tfgnn.AdjacencySpec.from_incident_node_sets("nodes", "nodes"),
        )
    },
)


def graph_tensor(parts: list[graphs.Graph], distances: np.ndarray) -> tfgnn.GraphTensor:
    """The graphs as the components of one `GraphTensor`."""
    node_counts = [graph.nodes for graph in parts]
    edge_counts = [len(graph.weights) for graph in parts]
    first_nodes = np.cumsum([0, *node_counts[:-1]])
    offsets = np.repeat(first_nodes, edge_counts)  # each graph numbers its own nodes from 0
    senders = (np.concatenate([graph.senders for graph in parts]) + offsets).astype("int32")
    receivers = (np.concatenate([graph.receivers for graph in parts]) + offsets).astype("int32")
    weights = np.concatenate([graph.weights for graph in parts]).astype("float64")
    nodes = tfgnn.NodeSet.from_fields(
        sizes=node_counts,
        features={tfgnn.HIDDEN_STATE: tf.constant(distances[:, None], "float64")},
    )
    edges = tfgnn.EdgeSet.from_fields(
        sizes=edge_counts,
        features={"weight": tf.constant(weights[:, None])},
        adjacency=tfgnn.Adjacency.from_indices(("nodes", senders), ("nodes", receivers)),
    )
    return tfgnn.GraphTensor.from_pieces(node_sets={"nodes": nodes}, edge_sets={"edges": edges})


def build() -> tf_keras.Model:
    """From a graph with distances to the next distances. float64 keeps long sums exact."""
    conv = keras_nsr.gnn.NSRConv(
        sender_edge_feature="weight", receiver_feature=None, dtype="float64"
    )
    next_state = tfgnn.keras.layers.SingleInputNextState(dtype="float64")
    update = tfgnn.keras.layers.NodeSetUpdate({"edges": conv}, next_state)
    inputs = tf_keras.Input(type_spec=SPEC)
    graph = tfgnn.keras.layers.GraphUpdate(node_sets={"nodes": update})(inputs)
    return tf_keras.Model(inputs, tfgnn.keras.layers.Readout(node_set_name="nodes")(graph))


def learn(seed: int, verbose: str | int = "auto") -> tuple[tf_keras.Model, int]:
    """A hardened model and the restarts that it took to get every training step right."""
    parts, before, after = zip(*graphs.training_steps(np.random.default_rng(seed)), strict=True)
    x = graph_tensor(list(parts), np.concatenate(before))
    y = np.concatenate(after)[:, None]
    tf_keras.utils.set_random_seed(seed)
    model = build()
    model.compile("adam", "mse")
    history = keras_nsr.train(model, x, y, steps=500, batch_size=None, starts=16, verbose=verbose)
    if history.params["share_wrong"]:
        raise SystemExit("No start learned the training graphs. Try another --seed.")
    return keras_nsr.harden(model, x, y), history.params["starts"] - 1


def solve(model: tf_keras.Model, graph: graphs.Graph, source: int) -> tuple[np.ndarray, int]:
    """Applies the model until nothing changes. Returns the distances and the iterations."""
    distances = np.where(np.arange(graph.nodes) == source, 0.0, np.inf)
    tensor = graph_tensor([graph], distances)
    step = tf.function(model, input_signature=[SPEC])
    for iteration in range(1, graph.nodes + 1):
        state = {"nodes": {tfgnn.HIDDEN_STATE: tf.constant(distances[:, None])}}
        updated = step(tensor.replace_features(node_sets=state)).numpy()[:, 0]
        if np.array_equal(updated, distances):
            return distances, iteration
        distances = updated
    raise SystemExit("The distances did not settle, so the model has not learned Bellman-Ford.")
