from functools import partial

import keras
import numpy as np
import pytest
from helpers import numpy, tensorflow_only
from keras import layers

import keras_nsr
from conformance.cases import CASES

pytestmark = [
    pytest.mark.parametrize("case", [c for c in CASES if c.kind == "cell"], ids=lambda c: c.name),
    pytest.mark.filterwarnings("ignore::keras_nsr.HardeningWarning"),
]


def model_of(*parts, batch_size=None):
    return keras.Sequential([keras.Input((None, 3), batch_size), *parts])


def close(found, expected):
    np.testing.assert_allclose(numpy(found), numpy(expected), 1e-4, 1e-5)


@pytest.mark.parametrize("hardened", [False, True])
def test_padded_equals_unpadded(case, hardened):
    x = case.inputs(rows=3) - 1  # zeros are data
    pad = np.full_like(x[:, :2], -1)
    model = model_of(layers.Masking(-1), layers.RNN(case.layer()))
    model = keras_nsr.harden(model, np.hstack([pad, x])) if hardened else model
    for parts in ([pad, x], [x, pad], [x[:, :1], pad, x[:, 1:]]):
        close(model(np.hstack(parts)), model(x))
    if hardened and getattr(model.layers[-1].cell, "needs_an_item", False):
        with pytest.raises(ValueError, match="needs at least one item"):
            model(pad)
    else:
        assert not numpy(model(pad)).any()


@pytest.mark.parametrize("hardened", [False, True])
def test_stateful_continues_and_resets(case, hardened):
    x, model = case.inputs(), model_of(layers.RNN(case.layer(), stateful=True), batch_size=6)
    model = keras_nsr.harden(model, x) if hardened else model
    whole = numpy(model(x))
    model.layers[0].reset_state()
    model(x[:, :2])
    keras_nsr.harden(model, x)  # must leave the state alone
    close(model(x[:, 2:]), whole)


@pytest.mark.slow
def test_stacked(case):
    x, first, second = case.inputs(), case.layer(), keras_nsr.NAUCell(1)
    stacked = model_of(layers.RNN([first, second]))
    chained = model_of(layers.RNN(first, return_sequences=True), layers.RNN(second))
    close(stacked(x), chained(x))
    if case.cls is keras_nsr.AutomatonCell:
        with pytest.raises(ValueError, match="only cell of its `RNN`"):
            keras_nsr.harden(stacked, x)
        return
    close(keras_nsr.harden(stacked, x)(x), keras_nsr.harden(chained, x)(x))


@pytest.mark.slow
def test_bidirectional(case, tmp_path):
    x, model = case.inputs(), model_of(layers.Bidirectional(layers.RNN(case.layer())))
    if case.cls is keras_nsr.ProgramCell:  # fractions would be refitted to the whole model
        model.set_weights([(2 * weights).round() for weights in model.get_weights()])
    forward, backward = (
        model_of(layers.RNN(side.cell))
        for side in (model.layers[0].forward_layer, model.layers[0].backward_layer)
    )
    flipped = x[:, ::-1].copy()
    close(model(x), keras.ops.hstack([forward(x), backward(flipped)]))
    harden = partial(keras_nsr.harden, tolerance=0)  # or the whole may round as its parts do not
    harden(model, x).save(tmp_path / "m.keras")
    sides = [harden(forward, x)(x), harden(backward, flipped)(flipped)]
    close(keras.saving.load_model(tmp_path / "m.keras")(x), keras.ops.hstack(sides))


@tensorflow_only
def test_keras_refuses_a_sequence_of_no_steps(case):
    with pytest.raises(Exception, match="out of bounds"):
        case.model()(case.inputs(length=0))
