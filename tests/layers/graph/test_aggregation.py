import keras
import numpy as np
import pytest
from helpers import numpy
from hypothesis import given
from hypothesis import strategies as st

from keras_nsr import HardeningWarning, NSRAggregation, harden, train
from keras_nsr._core.symbols import columns
from keras_nsr.routine.layer import Exact

HELD, NEW = columns(2)


def minimum():
    return NSRAggregation(Exact.of([NEW < HELD], 2), select=True)


@given(
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 1, 2, 2**53, np.inf])), max_size=20)
)
def test_it_is_a_left_to_right_fold(edges):
    """The second column says which value won, so ties must go to the earliest."""
    initial = [[2, -1], [np.inf, -2], [0, -3], [2**53, -4], [7, -5]]
    expected = list(initial)
    for i, (node, value) in enumerate(edges):
        expected[node] = [value, i] if value < expected[node][0] else expected[node]
    messages = np.array([[value, i] for i, (_, value) in enumerate(edges)], float).reshape(-1, 2)
    receivers = np.array([node for node, _ in edges], "int64")
    assert numpy(minimum()([np.array(initial), messages, receivers])).tolist() == expected


def test_a_star_of_int64_values():
    messages = np.random.default_rng(0).permutation(10_000)[:, None] + 2**60
    found = minimum()([np.full((2, 1), 2**62), messages, np.ones(10_000, "int32")])
    assert numpy(found).tolist() == [[2**62], [2**60]]


@pytest.mark.parametrize(
    ("receivers", "cause"),
    [
        ([0, 2], "holds 2.*2 nodes"),
        ([-1, 0], "holds -1"),
        ([0], "2 messages"),
        ([0.0, 1.0], "integers"),
        ([[0], [1]], "shapes"),
    ],
)
def test_bad_receivers_are_named(receivers, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        NSRAggregation()([np.ones((2, 1)), np.ones((2, 1)), np.array(receivers)])


def graph_model(layer):
    inputs = [keras.Input((1,)), keras.Input((1,)), keras.Input((), dtype="int32")]
    return keras.Model(inputs, layer(inputs))


RING = [np.arange(40.0)[:, None], np.arange(40.0)[::-1, None], np.roll(np.arange(40), 1)]


def test_train_keeps_a_graph_with_as_many_edges_as_nodes_whole():
    model = graph_model(minimum())
    model.compile("adam", "mae")
    y = np.minimum(RING[0], np.roll(RING[1], -1))
    assert train(model, RING, y, steps=2, batch_size=8).history["loss"] == [0, 0]


def test_hardening_warns_of_a_comparison_that_is_no_order():
    held, new = columns(2)
    with pytest.warns(HardeningWarning, match="no plain order"):
        harden(graph_model(NSRAggregation(Exact.of([new < held - 3], 2))), RING)
