import keras
import numpy as np
import pytest
from helpers import numpy

import keras_nsr
from keras_nsr import MRCN, Formula
from keras_nsr.mrcn.machine.gate import fit_gate


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("n^a + b", lambda n: n + 1),
        ("n^a + b", lambda n: n * n),
        ("a*n^2 + b*n + c", lambda n: 2 * n - 1),
    ],
)
def test_the_gate_finds_the_step_at_which_the_errors_end(text, law):
    sizes, start = np.arange(4, 8), Formula(text)
    wrong = {n: 0.9 * np.maximum(law(n) - np.arange(1, law(n) + 3), 0) for n in sizes.tolist()}
    fitted = fit_gate(start, wrong, 0.3)
    assert np.round(fitted(sizes)).tolist() == law(sizes).tolist()
    assert set(start.values.values()) == {1}


def test_the_gate_of_a_frozen_cell_trains_alone():
    steps = Formula("n + b", initial={"b": 3})
    machine = MRCN("n", steps=steps, step_cost=10, units=2, symbols=2, output_symbols=2)
    model = keras.Sequential([keras.Input((1, 1), dtype="int32"), machine])
    machine.cell.trainable = False
    before = machine.cell.get_weights()
    model.compile(keras.optimizers.SGD(0.2), "sparse_categorical_crossentropy", run_eagerly=True)
    model.train_on_batch(np.array([[[0]], [[1]]]), np.array([[1], [0]]))
    assert all(map(np.array_equal, before, machine.cell.get_weights()))
    assert steps.values["b"] < 2


def test_the_gates_sharpness_is_kept_in_its_range():
    sharpness = MRCN("n", steps="n + b").gate.log_sharpness
    clipped = sharpness.constraint(keras.ops.array([-9.0, 0.0, 9.0]))
    assert np.exp(numpy(clipped)) == pytest.approx([0.05, 1, 4])


@pytest.mark.exhaustive
def test_a_machine_and_its_gate_train_with_an_ordinary_loss():
    rng = np.random.default_rng(0)
    x = rng.integers(3, size=(2000, 1, 6))
    x[np.arange(6) >= rng.integers(2, 7, (2000, 1, 1))] = -1
    y = np.where(x[:, 0] < 0, -1, 2 - x[:, 0])
    steps = Formula("a*n + b", initial={"a": 1.5})
    machine = MRCN("n", steps=steps, units=8, symbols=3, output_symbols=3)
    model = keras.Sequential([keras.Input((1, None), dtype="int32"), machine])
    loss = keras.losses.SparseCategoricalCrossentropy(ignore_class=-1)
    model.compile(keras.optimizers.Adam(0.01), loss)
    keras_nsr.train(model, x, y, steps=1500, batch_size=32)
    assert [machine.steps_at(n) for n in range(2, 7)] == [2, 3, 4, 5, 6]

    machine.cell.trainable = False
    steps.assign(b=3.0)
    before = machine.cell.get_weights()
    model.compile(keras.optimizers.Adam(0.01), loss)
    keras_nsr.train(model, x, y, steps=1000, batch_size=32)
    assert all(map(np.array_equal, before, machine.cell.get_weights()))
    assert steps.values["b"] < 2
    longer = rng.integers(3, size=(50, 1, 8))
    assert np.array_equal(np.argmax(keras_nsr.harden(model, x)(longer), -1), 2 - longer[:, 0])
