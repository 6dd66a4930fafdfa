import graph_model
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_gnn as tfgnn
import tf_keras
from helpers import python
from shortest_paths import reference

from keras_nsr import NAU, NSRAggregation, harden
from keras_nsr._core.symbols import columns
from keras_nsr.gnn import NSRConv
from keras_nsr.symbolic.layer import Exact
from keras_nsr.tasks import graphs

pytestmark = pytest.mark.xdist_group("gnn")


@pytest.fixture(scope="module")
def model():
    return graph_model.learn(0, verbose=0)[0]


def test_it_equals_dijkstra_on_a_larger_graph(model):
    graph = graphs.random_graph(3000, 10**12, np.random.default_rng(0), extra=3000)
    assert graph_model.solve(model, graph, 5)[0].tolist() == reference(graph, 5).tolist()


def test_loops_parallel_edges_zeros_and_unreachable_nodes(model):
    ends = np.array([(0, 0), (0, 1), (0, 1), (1, 2), (2, 2), (3, 4)])
    graph = graphs.undirected(6, ends, np.array([3, 9, 0.5, 0, 0, 1]))
    expected = [0, 0.5, 0.5, np.inf, np.inf, np.inf]
    assert (
        graph_model.solve(model, graph, 0)[0].tolist() == expected == reference(graph, 0).tolist()
    )
    lonely = graphs.undirected(2, ends[:0], np.array([]))
    assert graph_model.solve(model, lonely, 1)[0].tolist() == [np.inf, 0]


def test_a_merged_batch(model):
    parts, before, after = zip(*graphs.training_steps(np.random.default_rng(9))[:4], strict=True)
    tensors = [
        graph_model.graph_tensor([g], np.array(d)) for g, d in zip(parts, before, strict=True)
    ]
    spec = tensors[0].spec.relax(num_nodes=True, num_edges=True)
    batch = next(
        iter(tf.data.Dataset.from_generator(lambda: tensors, output_signature=spec).batch(4))
    )
    assert model(batch.merge_batch_to_components()).numpy()[:, 0].tolist() == sum(after, [])


def test_the_saved_model_has_no_built_in_minimum(model, tmp_path):
    model.save(tmp_path)
    saved = (tmp_path / "saved_model.pb").read_bytes()
    assert b"SegmentMin" not in saved and b"SegmentMax" not in saved
    graph = graphs.random_graph(50, 1000, np.random.default_rng(0))
    loaded = tf_keras.models.load_model(tmp_path)
    assert graph_model.solve(loaded, graph, 0)[0].tolist() == reference(graph, 0).tolist()


@pytest.mark.parametrize("tag", [tfgnn.SOURCE, tfgnn.TARGET])
def test_with_a_fixed_comparator_it_is_simple_conv(tag):
    graph = graphs.random_graph(20, 9, np.random.default_rng(0), extra=20)
    graph = graph._replace(weights=np.arange(len(graph.weights)) % 7)
    states = np.random.default_rng(0).normal(size=20)
    tensor = graph_model.graph_tensor([graph], states)
    held, new = columns(2)
    message = tf_keras.layers.Dense(1, dtype="float64")
    options = {"receiver_tag": tag, "sender_edge_feature": "weight"}
    minimum = NSRAggregation(Exact.of([new < held], 2), select=True)
    ours = NSRConv(message, aggregation=minimum, **options)(tensor, edge_set_name="edges")
    theirs = tfgnn.keras.layers.SimpleConv(message, "min", **options)(tensor, edge_set_name="edges")
    np.testing.assert_allclose(ours, np.minimum(theirs, states[:, None]))


@pytest.mark.parametrize(
    ("before", "advice"),
    [
        ("import sys; sys.modules['tensorflow_gnn'] = None", 'pip install ".[gnn]"'),
        ("import tensorflow as tf; tf.keras.layers", "TF_USE_LEGACY_KERAS=1"),
    ],
)
def test_a_failing_import_says_what_to_do(before, advice):
    assert (
        advice
        in python("-c", f"{before}; import keras_nsr.gnn", check=False).stderr.splitlines()[-1]
    )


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
