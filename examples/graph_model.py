"""One learned round of a graph algorithm as a TF-GNN model: training it, and iterating it."""

import keras_nsr.gnn  # isort: skip (it must come before TF-GNN)

import numpy as np
import tensorflow as tf
import tensorflow_gnn as tfgnn
import tf_keras

from keras_nsr.tasks import graphs

NODES = 5  # of a training graph, which so settles within NODES - 1 rounds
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
    whole = graphs.joined(parts)
    senders, receivers = whole.senders.astype("int32"), whole.receivers.astype("int32")
    nodes = tfgnn.NodeSet.from_fields(
        sizes=[graph.nodes for graph in parts],
        features={tfgnn.HIDDEN_STATE: tf.constant(distances[:, None], "float64")},
    )
    edges = tfgnn.EdgeSet.from_fields(
        sizes=[len(graph.weights) for graph in parts],
        features={"weight": tf.constant(whole.weights[:, None], "float64")},
        adjacency=tfgnn.Adjacency.from_indices(("nodes", senders), ("nodes", receivers)),
    )
    return tfgnn.GraphTensor.from_pieces(node_sets={"nodes": nodes}, edge_sets={"edges": edges})


def one_round() -> tf_keras.layers.Layer:
    """A learned message along each edge, and a learned choice among a node's messages."""
    conv = keras_nsr.gnn.NSRConv(
        keras_nsr.Program(registers=1, dtype="float64"),  # float64 keeps long sums exact
        comparator=keras_nsr.NSR(dtype="float64"),
        sender_edge_feature="weight",
        receiver_feature=None,
        dtype="float64",
    )
    next_state = tfgnn.keras.layers.SingleInputNextState(dtype="float64")
    update = tfgnn.keras.layers.NodeSetUpdate({"edges": conv}, next_state)
    return tfgnn.keras.layers.GraphUpdate(node_sets={"nodes": update}, name="round")


def build(update: tf_keras.layers.Layer | None = None, rounds: int = 1) -> tf_keras.Model:
    """From a graph with values on its nodes to the values after so many rounds."""
    update = update or one_round()
    inputs = graph = tf_keras.Input(type_spec=SPEC)
    for _ in range(rounds):
        graph = update(graph)
    return tf_keras.Model(inputs, tfgnn.keras.layers.Readout(node_set_name="nodes")(graph))


def learn(
    seed: int, verbose: str | int = "auto", algorithm: str = "shortest"
) -> tuple[tf_keras.Model, int]:
    """A hardened model of one round, and the restarts that it took to get every value right."""
    rng = np.random.default_rng(seed)
    graph, initial, final = graphs.final_values(graphs.ALGORITHMS[algorithm], rng, nodes=NODES)
    x, y = graph_tensor([graph], initial), final[:, None]
    tf_keras.utils.set_random_seed(seed)
    model = build(rounds=NODES - 1)
    model.compile("adam", "mae")
    history = keras_nsr.train(model, x, y, steps=500, batch_size=None, starts=32, verbose=verbose)
    if history.params["share_wrong"]:
        raise SystemExit("No start learned the training graphs. Try another --seed.")
    exact = keras_nsr.harden(model, x, y)
    return build(exact.get_layer("round")), history.params["starts"] - 1


def solve(
    model: tf_keras.Model, graph: graphs.Graph, source: int, algorithm: str = "shortest"
) -> tuple[np.ndarray, int]:
    """Applies the model until nothing changes. Returns the values and the iterations."""
    values = graphs.ALGORITHMS[algorithm].initial(graph.nodes, source)
    tensor = graph_tensor([graph], values)
    step = tf.function(model, input_signature=[SPEC])
    for iteration in range(1, graph.nodes + 1):
        state = {"nodes": {tfgnn.HIDDEN_STATE: tf.constant(values[:, None])}}
        updated = step(tensor.replace_features(node_sets=state)).numpy()[:, 0]
        if np.array_equal(updated, values):
            return values, iteration
        values = updated
    raise SystemExit("The values did not settle, so the model has not learned the algorithm.")
