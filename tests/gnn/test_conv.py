import sys

import numpy as np
import pytest
import tensorflow as tf

tfgnn = pytest.importorskip("tensorflow_gnn")

import graph_model  # noqa: E402
import shortest_paths  # noqa: E402
import tf_keras  # noqa: E402
from shortest_paths import reference  # noqa: E402

from keras_nsr import NAU, NSRAggregation, explain, harden  # noqa: E402
from keras_nsr._core.symbols import columns  # noqa: E402
from keras_nsr.gnn import NSRConv  # noqa: E402
from keras_nsr.routine.layer import Exact  # noqa: E402
from keras_nsr.tasks import graphs  # noqa: E402
from keras_nsr.training.schedules import scheduled_layers  # noqa: E402

pytestmark = pytest.mark.xdist_group("gnn")


@pytest.fixture(scope="module")
def model():
    return graph_model.learn(0, verbose=0)[0]


@pytest.mark.exhaustive
def test_it_equals_dijkstra_on_a_larger_graph(model):
    graph = graphs.random_graph(3000, 10**12, np.random.default_rng(0), extra=3000)
    assert graph_model.solve(model, graph, 5)[0].tolist() == reference(graph, 5).tolist()


@pytest.mark.exhaustive
def test_it_reads_as_a_step_of_bellman_ford(model):
    assert str(explain(model)) == "Min(state, sender + weight)"


@pytest.mark.exhaustive
def test_loops_parallel_edges_zeros_and_unreachable_nodes(model):
    ends = np.array([(0, 0), (0, 1), (0, 1), (1, 2), (2, 2), (3, 4)])
    graph = graphs.undirected(6, ends, np.array([3, 9, 0.5, 0, 0, 1]))
    expected = [0, 0.5, 0.5, np.inf, np.inf, np.inf]
    assert (
        graph_model.solve(model, graph, 0)[0].tolist() == expected == reference(graph, 0).tolist()
    )
    lonely = graphs.undirected(2, ends[:0], np.array([]))
    assert graph_model.solve(model, lonely, 1)[0].tolist() == [np.inf, 0]


@pytest.mark.exhaustive
def test_a_merged_batch(model):
    parts, before, after = zip(*graphs.training_steps(np.random.default_rng(9))[:4], strict=True)
    tensors = [
        graph_model.graph_tensor([g], np.array(d)) for g, d in zip(parts, before, strict=True)
    ]
    spec = tensors[0].spec.relax(num_nodes=True, num_edges=True)
    serialized = [tfgnn.write_example(tensor).SerializeToString() for tensor in tensors]
    batch = tfgnn.parse_example(spec, tf.constant(serialized))
    assert model(batch.merge_batch_to_components()).numpy()[:, 0].tolist() == sum(after, [])


@pytest.mark.exhaustive
def test_the_script_solves_a_users_file_and_saves_no_built_in_minimum(
    model, tmp_path, monkeypatch, capsys
):
    def run_script(source):
        arguments = ["--edges", tmp_path / "edges.csv", "--source", source, "--out", tmp_path]
        monkeypatch.setattr(sys, "argv", ["shortest_paths.py", *map(str, arguments)])
        shortest_paths.main()

    monkeypatch.setattr(graph_model, "learn", lambda seed, algorithm: (model, 0))
    edges = "source,target,weight\nZürich,NA,1.5\nNA,007,1200\n$x_,y$,2\n"
    (tmp_path / "edges.csv").write_text(edges, encoding="utf-8")
    with pytest.raises(SystemExit):
        run_script("Bern")
    assert "'Bern' is not a node" in capsys.readouterr().err
    run_script("007")
    assert "5 of 5 nodes" in capsys.readouterr().out
    rows = (tmp_path / "distances.csv").read_text(encoding="utf-8").split()
    assert rows == ["node,distance", "Zürich,1201.5", "NA,1200.0", "007,0.0", "$x_,inf", "y$,inf"]
    assert (tmp_path / "graph.png").exists()

    saved = (tmp_path / "saved_model/saved_model.pb").read_bytes()
    assert b"SegmentMin" not in saved and b"SegmentMax" not in saved
    graph = graphs.random_graph(50, 1000, np.random.default_rng(0))
    loaded = tf_keras.models.load_model(tmp_path / "saved_model")
    assert graph_model.solve(loaded, graph, 0)[0].tolist() == reference(graph, 0).tolist()


def minimum():
    held, new = columns(2)
    return NSRAggregation(Exact.of([new < held], 2), select=True)


def two_graphs(state_shape=(-1, 1)):
    """The nodes 0, 1, 2 and the nodes 3, 4. The first context is above all its values."""

    def state(*values):
        return {tfgnn.HIDDEN_STATE: tf.reshape(tf.constant(values, "float32"), state_shape)}

    nodes = tfgnn.NodeSet.from_fields(sizes=[3, 2], features=state(5, 3, 8, 2, 7))
    adjacency = tfgnn.Adjacency.from_indices(("n", [0, 1, 3]), ("n", [1, 2, 4]))
    edges = tfgnn.EdgeSet.from_fields(sizes=[2, 1], adjacency=adjacency, features=state(6, 4, 9))
    context = tfgnn.Context.from_fields(features=state(10, 1))
    return tfgnn.GraphTensor.from_pieces(context, {"n": nodes}, {"e": edges})


@pytest.mark.parametrize("state_shape", [(-1,), (-1, 1)])
def test_the_call_chooses_the_receivers_and_the_state_keeps_its_shape(state_shape):
    graph = two_graphs(state_shape)
    options = {"aggregation": minimum(), "receiver_tag": None, "receiver_feature": None}
    conv = NSRConv(tf_keras.layers.Layer(), **options)
    conv = NSRConv.from_config(conv.get_config())
    edge_conv = NSRConv(tf_keras.layers.Layer(), sender_edge_feature=tfgnn.HIDDEN_STATE, **options)
    for layer, arguments, expected in [
        (conv, {"receiver_tag": tfgnn.TARGET, "edge_set_name": "e"}, [5, 3, 3, 2, 2]),
        (conv, {"receiver_tag": tfgnn.SOURCE, "edge_set_name": "e"}, [3, 3, 8, 2, 7]),
        (conv, {"receiver_tag": tfgnn.CONTEXT, "node_set_name": "n"}, [3, 1]),
        (edge_conv, {"receiver_tag": tfgnn.CONTEXT, "edge_set_name": "e"}, [4, 1]),
    ]:
        found = layer(graph, **arguments).numpy()
        assert found.tolist() == np.reshape(expected, state_shape).tolist()


def test_what_has_no_meaning_is_refused_by_name():
    with pytest.raises(TypeError, match="reduce_type"):
        NSRConv(NAU(1), "min")
    for conv, graph, cause in [
        (NSRConv(receiver_tag=None), two_graphs(), "receiver_tag"),
        (NSRConv(initial_feature="cost"), two_graphs(), "initial_feature.*'cost'"),
        (NSRConv(), two_graphs((-1, 1, 1)), "initial_feature.*shape"),
        (NSRConv(receiver_tag=tfgnn.CONTEXT, receiver_feature=None), two_graphs(), "sender_edge"),
    ]:
        with pytest.raises(ValueError, match=cause):
            conv(graph, edge_set_name="e")


def test_a_frozen_convolution_has_no_schedule():
    for trainable, scheduled in [(True, 2), (False, 0)]:
        conv = NSRConv(trainable=trainable)
        conv(two_graphs(), edge_set_name="e")
        assert len(scheduled_layers(conv)) == scheduled


@pytest.mark.parametrize("tag", [tfgnn.SOURCE, tfgnn.TARGET])
def test_with_a_fixed_comparator_it_is_simple_conv(tag):
    graph = graphs.random_graph(20, 9, np.random.default_rng(0), extra=20)
    graph = graph._replace(weights=np.arange(len(graph.weights)) % 7)
    states = np.random.default_rng(0).normal(size=20)
    tensor = graph_model.graph_tensor([graph], states)
    message = tf_keras.layers.Dense(1, dtype="float64")
    options = {"receiver_tag": tag, "sender_edge_feature": "weight"}
    ours = NSRConv(message, aggregation=minimum(), **options)(tensor, edge_set_name="edges")
    theirs = tfgnn.keras.layers.SimpleConv(message, "min", **options)(tensor, edge_set_name="edges")
    np.testing.assert_allclose(ours, np.minimum(theirs, states[:, None]))


@pytest.mark.filterwarnings("ignore::keras_nsr.HardeningWarning")
def test_hardening_follows_a_float64_graph():
    conv = NSRConv(NAU(1, kernel_initializer="ones"), receiver_feature=None)  # float32 throughout
    update = tfgnn.keras.layers.NodeSetUpdate(
        {"edges": conv}, tfgnn.keras.layers.SingleInputNextState()
    )
    inputs = tf_keras.Input(type_spec=graph_model.SPEC)
    graph = tfgnn.keras.layers.GraphUpdate(node_sets={"nodes": update})(inputs)
    soft = tf_keras.Model(inputs, tfgnn.keras.layers.Readout(node_set_name="nodes")(graph))
    parts, states = [graphs.random_graph(20, 9, np.random.default_rng(0))], np.arange(20.0)
    exact = harden(soft, graph_model.graph_tensor(parts, states))
    near, far = (exact(graph_model.graph_tensor(parts, states + at)) for at in (0, 1e15))
    np.testing.assert_array_equal(far - 1e15, near)
    with pytest.raises(ValueError, match="spec fixes the dtypes"):
        harden(soft, graph_model.graph_tensor(parts, states), dtype="float64")
