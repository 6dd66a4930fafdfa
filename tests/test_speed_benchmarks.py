"""The PyTorch baselines compute what our layers do, and the benchmarks run. Nothing is timed."""

import json
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from conformance.cases import CASES
from helpers import ROOT, numpy, python, randomize, tensorflow_only

import keras_nsr
from benchmarks import eager_torch
from benchmarks.speed_tasks import TASKS, data

pytestmark = tensorflow_only


def nsr_weights(layer):
    operands, kernel = numpy(layer.operands), numpy(layer.kernel)
    return [*operands, *kernel[..., None], numpy(layer.bias)]


def nalu_weights(layer):
    return [*numpy(layer.kernel), numpy(layer.gate), numpy(layer.bias)]


IN_TORCH_ORDER = {
    "comparison": nsr_weights,
    "piecewise": lambda layer: [
        *nsr_weights(layer.condition),
        *nalu_weights(layer.if_true),
        *nalu_weights(layer.if_false),
    ],
    "minimum": lambda rnn: nsr_weights(rnn.cell.comparator),
}


@pytest.mark.parametrize("name", TASKS)
def test_both_sides_give_the_same_outputs_and_take_the_same_steps(name):
    (x, y), _ = data(name, 0)
    ours, theirs = TASKS[name].paper.model(x), TASKS[name].torch_model()
    randomize(ours, low=-0.5, high=0.5)
    start = IN_TORCH_ORDER[name](ours.layers[0])
    for parameter, values in zip(theirs.parameters(), start, strict=True):
        parameter.data.copy_(torch.tensor(values))
    np.testing.assert_allclose(eager_torch.predict(theirs, x), numpy(ours(x)), 1e-4, 1e-4)

    keras_nsr.train(ours, x, y, steps=20, decay=False, jit_compile=False, verbose=0)
    eager_torch.trainer(theirs, x, y)(20)
    trained = IN_TORCH_ORDER[name](ours.layers[0])
    moves = [
        np.concatenate([(after - before).ravel() for after, before in zip(end, start, strict=True)])
        for end in (trained, [p.detach().numpy() for p in theirs.parameters()])
    ]
    # The two Adams differ in their epsilon, which shows where a gradient is nearly zero.
    assert np.linalg.norm(moves[0] - moves[1]) < 0.05 * np.linalg.norm(moves[0])


def operations(function, *inputs):
    graph = function.get_concrete_function(*inputs).graph.as_graph_def()
    return len(graph.node) + sum(len(inner.node_def) for inner in graph.library.function)


@pytest.mark.parametrize("case", [c for c in CASES if c.kind == "cell"], ids=lambda c: c.name)
def test_tracing_does_not_grow_with_the_length(case):
    counts = []
    for length in (5, 5000):
        model = keras.Sequential(
            [keras.Input((length, case.width)), keras.layers.RNN(case.layer())]
        )
        model.compile("adam", "mse")
        model.optimizer.build(model.trainable_variables)
        batch = [
            tf.TensorSpec((4, *shape[1:])) for shape in (model.input_shape, model.output_shape)
        ]
        counts.append(operations(tf.function(model.train_step), tuple(batch)))
    assert counts[0] == counts[1]


def test_nor_does_it_for_a_hardened_cell():
    model = keras.saving.load_model(ROOT / "saved_models/sequences_min.keras")
    function = tf.function(model)
    shapes = [(4, length, 1) for length in (5, 5000)]
    assert len({operations(function, tf.TensorSpec(shape, "float64")) for shape in shapes}) == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="pins itself to a core")
@pytest.mark.parametrize(("name", "count"), [("speed", 5), ("speed_scaling", 5)])
def test_quick_mode_gives_the_keys_that_are_saved(name, count):
    lines = python("-m", f"benchmarks.{name}", "--quick").stdout.splitlines()
    saved = json.loads((ROOT / f"benchmarks/results/{name}.json").read_text())
    assert len(lines) == count
    for line in lines:
        assert json.loads(line.partition(": ")[2]).keys() in [row.keys() for row in saved.values()]
