"""`NSRPropagation` against SciPy and plain Python."""

import keras
import numpy as np
import pytest
import sympy
from helpers import examples, numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import written
from scipy.sparse import csgraph, csr_array

import keras_nsr
from keras_nsr import Exact, HardeningWarning, NSRPropagation, harden
from keras_nsr.search.programs.layout import Layout
from keras_nsr.tasks import graphs

A, B, C, D = sympy.symbols("x:4")
RULES = {
    "shortest": (A + B, B < A),
    "widest": (sympy.Min(A, B), B > A),
    "minimax": (sympy.Max(A, B), A >= B),
    "hops": (A + 1, B <= A),
    "components": (A, A > B),
}


def by_hand(name="shortest", **options):
    message, preference = (Exact.of([formula], 2) for formula in RULES[name])
    return NSRPropagation(message, comparator=preference, **{"select": True, **options})


def inputs_of(graph, initial):
    weights = graph.weights[:, None].astype(initial.dtype)
    return [initial[:, None], weights, graph.senders, graph.receivers]


def model_of(layer, x):
    inputs = [keras.Input(array.shape[1:], dtype=array.dtype.name) for array in x]
    return keras.Model(inputs, layer(inputs))


def directed(nodes, edges, seed):
    rng = np.random.default_rng(seed)
    return graphs.Graph(nodes, *rng.integers(nodes, size=(2, edges)), rng.integers(0, 9, edges))


def path(nodes):
    return graphs.Graph(nodes, np.arange(nodes - 1), np.arange(1, nodes), np.ones(nodes - 1, int))


def test_the_tasks_own_answers_are_scipys():
    graph = directed(60, 120, seed=0)
    _, first = np.unique(graph.senders * 60 + graph.receivers, return_index=True)
    graph = graphs.Graph(60, graph.senders[first], graph.receivers[first], graph.weights[first] + 1)
    matrix = csr_array((graph.weights, (graph.senders, graph.receivers)), (60, 60))
    for name in ("shortest", "hops"):
        rule = graphs.ALGORITHMS[name]
        expected = csgraph.dijkstra(matrix, indices=0, unweighted=name == "hops")
        assert rule.final(graph, rule.initial(60)).tolist() == expected.tolist()


@settings(max_examples=examples(20))
@given(st.sampled_from(list(RULES)), st.integers(1, 12), st.integers(0, 30), st.integers(0, 99))
def test_it_settles_where_dijkstra_does(name, nodes, edges, seed):
    graph, rule = directed(nodes, edges, seed), graphs.ALGORITHMS[name]
    found = by_hand(name)(inputs_of(graph, rule.initial(nodes)))
    assert numpy(found)[:, 0].tolist() == rule.final(graph, rule.initial(nodes)).tolist()


def test_soft_it_runs_its_rounds_and_hardened_as_many_as_it_takes():
    x = inputs_of(path(12), np.array([0.0] + [99.0] * 11))
    assert numpy(by_hand(select=False, rounds=3)(x))[:5, 0].tolist() == [0, 1, 2, 3, 99]
    assert model_of(by_hand(rounds=3), x)(x)[-1, 0] == 11


def test_in_training_a_far_stand_in_for_infinity_does_not_leak_into_real_values():
    hesitant = Exact.of([sympy.Piecewise((0.999, B < A), (0, True))], 2)
    layer = NSRPropagation(Exact.of([A + B], 2), comparator=hesitant, rounds=2)
    found = layer(inputs_of(path(2), np.array([0, 1e9])), training=True)
    np.testing.assert_allclose(numpy(found)[:, 0], [0, 1], atol=1e-4)
    unreached = layer(inputs_of(path(2), np.array([1e9, 0])), training=True)
    assert numpy(unreached)[:, 0].tolist() == [1e9, 0]


def test_integers_stay_exact_or_are_refused():
    graph = path(3)._replace(weights=np.array([2**60 + 1, 2**60 + 2]))
    x = inputs_of(graph, np.array([0, 2**62, 2**62]))
    assert numpy(model_of(by_hand(), x)(x))[2, 0] == 2**61 + 3
    if keras.backend.backend() != "jax":  # whose loops are always compiled
        with pytest.raises(ValueError, match="overflows int64"):
            by_hand()(inputs_of(graph, np.array([0, 2**63 - 1, 2**63 - 1])))


def test_a_predecessor_is_carried_along_and_ties_do_not_keep_it_changing():
    graph = graphs.undirected(4, np.array([(0, 1), (1, 2), (2, 3), (0, 3)]), np.array([1, 0, 0, 5]))
    initial = np.array([[0, -1], *[[np.inf, -1]] * 3])
    layer = NSRPropagation(Exact.of([A + C, D], 4), comparator=Exact.of([B <= A], 2), select=True)
    features = np.column_stack([graph.weights, graph.senders]).astype(float)
    found = layer([initial, features, graph.senders, graph.receivers])
    assert numpy(found).tolist() == [[0, -1], [1, 0], [1, 1], [1, 2]]


def test_a_nan_reaches_only_what_depends_on_it():
    graph = graphs.Graph(
        4, np.array([0, 0, 1, 0]), np.array([1, 1, 2, 3]), np.array([1, np.nan, 1, 1])
    )
    found = numpy(by_hand()(inputs_of(graph, np.array([0, 9, 9, 9.0]))))
    assert np.isnan(found[:, 0]).tolist() == [False, True, True, False]


def test_a_negative_cycle_is_an_error_and_under_xla_nan():
    graph = graphs.Graph(3, np.arange(3), np.array([1, 2, 0]), np.array([1, 1, -3]))
    x = inputs_of(graph, np.array([0, 9, 9], "float32"))
    with pytest.raises(ValueError, match="has not settled"):
        by_hand()(x)
    if keras.backend.backend() != "torch":
        model = model_of(by_hand(), x)
        model.compile(jit_compile=True)
        assert np.isnan(model.predict_on_batch(x)).all()


def test_hardening_a_model_that_does_not_settle_warns():
    graph = graphs.Graph(3, np.arange(3), np.array([1, 2, 0]), np.array([1, 1, -3]))
    x = inputs_of(graph, np.array([0, 9, 9], "float32"))
    with pytest.warns(keras_nsr.HardeningWarning) as caught:
        keras_nsr.harden(model_of(by_hand(select=False), x), x, np.zeros((3, 1)))
    messages = " ".join(str(warning.message) for warning in caught)
    assert "has not settled" in messages and "100.00% of the labels wrong" in messages


@pytest.mark.parametrize("index", [-1, 3, 2**32])
@pytest.mark.parametrize("end", [2, 3])
def test_an_index_out_of_range_is_an_error_and_under_xla_nan(index, end):
    x = inputs_of(graphs.Graph(3, np.arange(3), np.arange(3), np.ones(3)), np.zeros(3, "float32"))
    x[end][1] = index
    with pytest.raises(ValueError, match=f"holds {index}, but there are only 3 nodes"):
        by_hand()(x)
    if keras.backend.backend() == "tensorflow":
        model = model_of(by_hand(), x)
        with pytest.raises(Exception, match="not_in_the_graph"):
            model.predict_on_batch(x)
        model.compile(jit_compile=True)
        assert np.isnan(model.predict_on_batch(x)).all()


def test_bad_inputs_are_named():
    x = inputs_of(path(3), np.zeros(3))
    with pytest.raises(ValueError, match=r"takes \[initial, edge_features, senders, receivers\]"):
        NSRPropagation()(x[:3])
    with pytest.raises(ValueError, match="2 rows of edge features but 1 senders"):
        NSRPropagation()([*x[:2], x[2][:1], x[3]])
    with pytest.raises(ValueError, match="`message` must give 1 features"):
        NSRPropagation(keras_nsr.NAU(2))(x)


def test_labels_drop_a_branch_that_only_the_stand_in_for_infinity_takes():
    rule = graphs.ALGORITHMS["shortest"]
    graph, initial, final = graphs.final_values(rule, np.random.default_rng(0))
    x, layout = inputs_of(graph, initial), Layout(2, 0, 1, 1, False)
    layer = NSRPropagation(comparator=Exact.of([B < A], 2))
    model = model_of(layer, x)
    capped = ({"x0": 1, "one": 1 - initial.max()}, {"one": 50}, {"x0": 0.991374, "x1": 1})
    layer.message.set_programs(written(layout, r0=capped)[None])
    layer.message.schedule(1.0)
    assert str(keras_nsr.explain(keras_nsr.harden(model, x, final))) == "Min(state, sender + x1)"


def test_it_reads_as_a_step():
    model = model_of(by_hand("widest"), inputs_of(path(3), np.zeros(3)))
    found = keras_nsr.explain(model, ["first", "width", "from", "to"])
    assert str(found) == "Max(state, Min(sender, width))"


@pytest.mark.exhaustive
@pytest.mark.skipif(keras.backend.backend() == "torch", reason="its `fit` is eager, and slow")
def test_widest_paths_are_learned_from_final_values():
    rule = graphs.ALGORITHMS["widest"]
    graph, initial, final = graphs.final_values(rule, np.random.default_rng(0))
    x = inputs_of(graph, initial)
    model = model_of(NSRPropagation(), x)
    model.compile("adam", "mae")
    keras_nsr.train(model, x, final, batch_size=None, starts=16, verbose=0)
    large = graphs.random_graph(500, 10**9, np.random.default_rng(0), extra=500)
    found = keras_nsr.harden(model, x, final)(inputs_of(large, rule.initial(500)))
    assert numpy(found)[:, 0].tolist() == rule.final(large, rule.initial(500)).tolist()


def test_hardening_keeps_indices_whole_and_warns_of_int64_weights_beside_floats():
    a, b = sympy.symbols("x:2")
    inputs = [keras.Input((1,), dtype=dtype) for dtype in ("float64", "int64")]
    inputs += [keras.Input((), dtype="int32") for _ in range(2)]
    layer = NSRPropagation(Exact.of([a + b], 2), comparator=Exact.of([b < a], 2))
    model = keras.Model(inputs, layer(inputs))
    x = [np.array([[0.0], [99], [99]]), np.array([[2], [3]]), np.array([0, 1]), np.array([1, 2])]
    with pytest.warns(HardeningWarning, match="beside float values"):
        harden(model, x)
    assert numpy(harden(model, x, dtype="float64")(x))[:, 0].tolist() == [0, 2, 5]
