"""`train(starts=...)` on a model that ends in a program."""

import keras
import numpy as np
import pytest
from helpers import integers, numpy
from keras import layers
from programs import KADANE, LOOP

import keras_nsr
from keras_nsr import Program, ProgramCell, explain, harden, train
from keras_nsr.search.programs.examples import Examples
from keras_nsr.tasks.programs import LOOPS
from keras_nsr.training.data import checked_data
from keras_nsr.training.program_starts import program_data


def compiled(shape, *stack):
    model = keras.Sequential([keras.Input(shape), *stack])
    model.compile("adam", "mae")
    return model


def task_of(model, x, y, sample_weight=None):
    return program_data(model, checked_data(model, x, y, sample_weight, 512))


@pytest.mark.parametrize("every_step", [False, True])
@pytest.mark.parametrize("backwards", [False, True])
def test_the_search_sees_what_the_cell_sees(every_step, backwards):
    x = integers(30, 7)[..., None]
    x[np.random.default_rng(0).random(x.shape) < 0.3] = 99
    x[0] = 99
    cell = ProgramCell()
    rnn = layers.RNN(cell, return_sequences=every_step, go_backwards=backwards)
    model = compiled((None, 1), layers.Masking(99), layers.LeakyReLU(2.0), rnn)
    cell.set_programs(KADANE[None])
    cell.schedule(1.0)
    task = task_of(model, x, numpy(model(x)))
    assert task.program is cell
    assert task.weights.sum() == ((x != 99).sum() if every_step else (x != 99).any(axis=1).sum())
    examples = Examples.of(LOOP, task.items, task.labels, task.weights != 0)
    assert examples.labels.any() and not examples.errors(KADANE[None]).any()


def test_a_program_on_each_step_reads_rows_and_keeps_their_weights():
    x, weights = integers(4, 6).reshape(4, 3, 2), np.arange(4.0)
    task = task_of(compiled((3, 2), Program()), x, x[..., :1], weights)
    assert task.items.tolist() == x.reshape(12, 1, 2).tolist()
    assert task.weights.ravel().tolist() == weights.repeat(3).tolist()


def test_other_models_train_one_start_at_a_time():
    x = integers(8, 2)
    frozen = layers.Dense(2, trainable=False)
    assert task_of(compiled((2,), frozen, Program()), x, x[:, :1])
    for stack in ([layers.Dense(2), Program()], [Program(), layers.ReLU()], [layers.Dense(1)]):
        assert task_of(compiled((2,), *stack), x, x[:, :1]) is None


@pytest.mark.exhaustive
@pytest.mark.skipif(keras.backend.backend() == "torch", reason="its `fit` is eager, and slow")
def test_a_loop_is_learned_from_its_last_output():
    loop, rng = LOOPS["largest drawdown"], np.random.default_rng(0)
    x, y = loop.examples(500, 6, rng)
    model = compiled((None, 1), layers.RNN(ProgramCell()))
    history = train(model, x, y[:, -1], starts=256, verbose=0)
    assert history.params["share_wrong"] == 0 and history.history["loss"] == [0]
    x_far, y_far = loop.examples(5, 300, rng, largest=10**9)
    assert np.array_equal(harden(model, x).predict_on_batch(x_far), y_far[:, -1])


def learned_on_six_items(rule, low):
    x = np.random.default_rng(0).integers(low, 10, (500, 6, 1))
    model = compiled((None, 1), layers.RNN(ProgramCell()))
    train(model, x, rule(x), starts=64, seed=0, verbose=0)
    return harden(model, x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "low"),
    [(lambda x: x[:, -1] - x[:, 0], -9), (lambda x: x.max(axis=1), 1)],
    ids=["last minus first", "maximum of positive numbers"],
)
def test_the_plainest_loop_is_right_on_what_it_never_saw(rule, low):
    exact = learned_on_six_items(rule, low)
    for length in (2, 5, 9):
        x = integers(20, length, -1000, -500)[..., None]
        assert np.array_equal(numpy(exact(x)), rule(x))


@pytest.mark.slow
def test_a_loop_with_a_rival_refuses_other_lengths():
    exact = learned_on_six_items(lambda x: x.sum(axis=1) + 6, -9)
    assert numpy(exact(np.full((1, 6, 1), 1000))).item() == 6006
    with pytest.raises(ValueError, match="several lengths"):
        exact(np.ones((1, 7, 1)))


@pytest.mark.exhaustive
def test_a_program_is_still_found_when_every_start_diverges():
    x = integers(60, 1, dtype="float32")
    model = keras.Sequential([keras.Input((1,)), Program(registers=1)])
    model.compile("adam", lambda y, predicted: predicted * np.nan)
    history = train(model, x, abs(x), steps=5, starts=3, seed=0, verbose=0)
    assert history.params["share_wrong"] == 0


@pytest.mark.exhaustive
def test_a_seed_fixes_the_result_and_noise_is_reported():
    x, y = integers(60, 1), np.random.default_rng(1).integers(0, 50, (60, 1))
    found = []
    for _ in range(2):
        keras.utils.set_random_seed(0)
        model = compiled((1,), Program(registers=1))
        history = train(model, x, y, steps=20, starts=3, seed=5, verbose=0)
        found.append(model.get_weights()[0])
    assert np.array_equal(*found) and history.params["starts"] == 3
    share = f"{history.params['share_wrong']:.2%} of the labels wrong"
    with pytest.warns(keras_nsr.HardeningWarning, match=share):
        harden(model, x, y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scale", "rule", "formula"),
    [
        (10**5, lambda a: a.clip(20_000, 60_000), "Min(60000, Max(20000, x0))"),
        (100, lambda a: np.maximum(0.25 * a - 5, 0), "Max(0, 0.25*x0 - 5)"),
        (100, lambda a: 0.1 * a + 0.17 * np.maximum(a - 40, 0), "Max(0.1*x0, 0.27*x0 - 6.8)"),
        (None, lambda a: np.minimum(a, 0.3), "Min(0.3, x0)"),
    ],
)
def test_constants_in_the_datas_own_units(scale, rule, formula):
    rng = np.random.default_rng(0)
    x = rng.integers(0, scale, (1000, 1)) if scale else rng.random((1000, 1))
    model = compiled((1,), Program())
    train(model, x, rule(x), starts=256, verbose=0)
    assert str(explain(harden(model, x, rule(x)))) == formula


def test_a_short_program_on_whole_numbers_is_found_before_any_step():
    x = integers(60, 1)
    model = keras.Sequential([keras.Input((1,)), Program(registers=1)])
    model.compile("adam", "mae", metrics=["mse"])
    history = train(model, x, abs(x), starts=100, seed=0, verbose=0)
    assert history.params == {"steps": 2000, "starts": 50, "found_by": "search", "share_wrong": 0}
    assert history.history == {"loss": [0], "mse": [0]}
    assert model.layers[0].is_learned() and np.array_equal(numpy(model(x)), abs(x))


@pytest.mark.exhaustive
def test_gradient_descent_is_named_where_it_finds_the_program():
    x = integers(200, 2) / 4
    history = train(
        compiled((2,), Program(registers=1)),
        x,
        x[:, :1] - x[:, 1:],
        steps=400,
        starts=8,
        seed=0,
        verbose=0,
    )
    assert (history.params["found_by"], history.params["share_wrong"]) == ("gradient descent", 0)


def test_one_start_that_does_not_fit_is_reported():
    x = integers(60, 1)
    with pytest.warns(keras_nsr.HardeningWarning, match="The one start does not fit"):
        history = train(compiled((1,), Program(registers=1)), x, x % 3, steps=2, verbose=0)
    assert history.params["starts"] == 1 and history.params["share_wrong"] > 0
