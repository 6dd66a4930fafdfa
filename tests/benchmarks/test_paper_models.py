"""The baselines and the data of benchmarks/paper/, against NumPy and SciPy."""

import numpy as np
import pytest
from helpers import numpy, randomize
from scipy.sparse.csgraph import dijkstra
from scipy.special import expit

from benchmarks.paper import figure3, figure4a, graph_models, table5, table6


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_mlp(rng):
    model, x = table5.build("MLP", True), rng.normal(size=(8, 2))
    randomize(model)
    w1, b1, w2, b2 = model.get_weights()
    np.testing.assert_allclose(numpy(model(x)), expit(expit(x @ w1 + b1) @ w2 + b2), atol=1e-5)


def test_baselines_have_at_least_half_the_weights_of_the_nsr():
    def size(name):
        return sum(np.prod(w.shape) for w in table5.build(name, True).trainable_weights)

    assert all(0.5 < size(name) / size("NSR") < 2 for name in table5.MODELS)


def test_the_counting_lstm_sees_the_first_item(rng):
    model, x = figure3.build("LSTM", "count", True), rng.normal(size=(4, 6, 1))
    kernel, recurrent, bias, w, b = model.get_weights()
    h = c = np.zeros((4, 10))
    for item in x.transpose(1, 0, 2):
        i, f, new, o = np.split(np.hstack([x[:, 0], item]) @ kernel + h @ recurrent + bias, 4, 1)
        c = expit(f) * c + expit(i) * np.tanh(new)
        h = expit(o) * np.tanh(c)
    np.testing.assert_allclose(numpy(model(x)), h @ w + b, atol=1e-5)


def test_neg(rng):
    model, (x, _) = graph_models.build("NEG", True), figure4a.iterations(10, 10, rng)[1]
    randomize(model)
    (h, senders, receivers, weights), (w1, b1, w2, b2) = x, model.get_weights()
    least = np.hstack([h, 0 * h]) @ w1 + b1
    np.minimum.at(least, receivers, np.hstack([h[senders], weights]) @ w1 + b1)
    np.testing.assert_allclose(numpy(model(x)), np.hstack([h, least]) @ w2 + b2, atol=1e-3)


def test_itergnn_scales_with_its_inputs(rng):
    model, (x, _) = graph_models.build("IterGNN", True), figure4a.iterations(10, 10, rng)[1]
    randomize(model)
    scaled = [8 * x[0], x[1], x[2], 8 * x[3]]
    np.testing.assert_allclose(numpy(model(scaled)), 8 * numpy(model(x)), rtol=1e-5)


def test_graphs_grow_and_end_at_the_shortest_paths(rng):
    steps = figure4a.iterations(160, 40, rng)
    _, senders, receivers, weights = steps[0][0]
    lengths = np.full((160, 160), np.inf)
    np.minimum.at(lengths, (senders, receivers), weights[:, 0])
    np.testing.assert_array_equal(steps[-1][1][:, 0], dijkstra(lengths, indices=0))


def test_a_model_that_is_bellman_ford_has_no_error(rng):
    class BellmanFord:
        def predict_on_batch(self, x):
            after = x[0].copy()
            np.minimum.at(after, x[2], x[0][x[1]] + x[3])
            return after

    assert not figure4a.errors((10, 40), BellmanFord(), rng).any()


def test_equality_sets_are_balanced(rng):
    x, y = table5.training_set("==", rng)
    assert len(x) == 40 and y.mean() == 0.5
    for pairs in (table5.pairs_at("!=", 10**7), table6.rows_at("g", 512, rng)[0]):
        assert (pairs[:, 0] == pairs[:, 1]).mean() == 0.5
