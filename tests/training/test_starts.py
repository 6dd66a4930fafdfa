from typing import NamedTuple

import keras
import numpy as np
import pytest
from helpers import numpy, sequential

import keras_nsr
from keras_nsr.training import model_starts
from keras_nsr.training.starts import Round, Starts

X = np.random.default_rng(0).integers(-10, 10, (64, 2)).astype("float32")
NOISE = np.random.default_rng(1).normal(size=(64, 1)).astype("float32")


class Distance(NamedTuple):
    value: int

    @property
    def is_final(self):
        return self.value == 0

    def beats(self, other):
        return self.value < other.value


class ToTen(Starts):
    """Training doubles a number or drops it if it is negative, and the search adds 1."""

    def __init__(self, *proposals):
        super().__init__()
        self.proposals = list(proposals)

    def propose(self):
        return self.proposals.pop(0) if self.proposals else []

    def train(self, starts):
        return [2 * start for start in starts if start >= 0]

    def mend(self, trained):
        for number in trained:
            yield from [(number, "gradient descent"), (number + 1, "search")]

    def score(self, result):
        return Distance(abs(result - 10))


def test_the_loop_keeps_the_best_records_each_round_and_stops_when_solved():
    assert ToTen([4], [1]).run() == (9, Distance(1), "search")
    starts = ToTen([-1], [-2, 5, 7], [3])
    assert starts.run() == (10, Distance(0), "gradient descent")
    assert starts.rounds == [Round(1, 0, []), Round(3, 2, [(Distance(0), "gradient descent")])]
    assert starts.proposed == 4 and starts.proposals == [[3]]


def dense_model(optimizer="sgd"):
    """It has no exact start, and `harden` copies it as it is."""
    frozen = keras.layers.Dense(2, "tanh", trainable=False)
    model = keras.Sequential([keras.Input((2,)), frozen, keras.layers.Dense(1, "tanh")])
    model.compile(optimizer, "mae")
    return model


def error(model):
    return np.abs(numpy(model(X)) - NOISE).mean()


@pytest.fixture
def judged(monkeypatch):
    """The error of each start that is judged, measured apart from the library."""
    errors, score_of = [], model_starts.score_of

    def spy(model, *data):
        errors.append(error(model))
        return score_of(model, *data)

    monkeypatch.setattr(model_starts, "score_of", spy)
    return errors


def test_the_best_start_is_kept_and_poor_ones_are_dropped(judged):
    model = dense_model("adam")
    frozen, own = model.layers[0].get_weights(), error(model)
    history = keras_nsr.train(model, X, NOISE, steps=4, starts=16, seed=0, verbose=0)
    assert judged[0] == pytest.approx(own, abs=0.02)  # the first start is the model's own
    assert error(model) == min(judged) < judged[-1]
    assert 4 <= len(set(judged)) == len(judged) < history.params["starts"] == 16
    assert int(model.optimizer.iterations) == 4
    assert all(map(np.array_equal, frozen, model.layers[0].get_weights()))


def test_an_interrupt_leaves_the_best_start_so_far(judged, monkeypatch):
    restart = model_starts.Restarter.restart

    def interrupted(restarter):
        restart(restarter)
        if len(judged) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(model_starts.Restarter, "restart", interrupted)
    model = dense_model()
    with pytest.raises(KeyboardInterrupt):
        keras_nsr.train(model, X, NOISE, steps=2, starts=8, verbose=0)
    assert error(model) == min(judged)


def test_it_stops_at_the_first_exact_start(capsys):
    model = sequential((2,), keras_nsr.RedundantNSR())
    model.compile("adam", "binary_crossentropy")
    history = keras_nsr.train(model, X, X[:, 0] > X[:, 1], steps=50, starts=8, verbose=1)
    assert history.params == {
        "steps": 50,
        "starts": 1,
        "found_by": "gradient descent",
        "share_wrong": 0.0,
    }
    assert "1/8" in capsys.readouterr().out


@pytest.mark.exhaustive
def test_a_seed_fixes_every_start():
    first, second = dense_model(), dense_model()
    second.set_weights(first.get_weights())
    for model in (first, second):
        keras_nsr.train(model, X, NOISE, steps=2, starts=4, seed=3, verbose=0)
    assert all(map(np.array_equal, first.get_weights(), second.get_weights()))


@pytest.mark.exhaustive
def test_a_keras_2_model_restarts_its_own_and_the_wrapped_layers():
    tf_keras = pytest.importorskip("tf_keras")
    stack = [keras_nsr.as_tf_keras(keras_nsr.NAU(2)), tf_keras.layers.Dense(1)]
    model = tf_keras.Sequential([tf_keras.Input((2,)), *stack])
    model.compile("adam", "mae")
    history = keras_nsr.train(model, X, NOISE, steps=2, starts=2, verbose=0)
    before = [layer.get_weights()[0] for layer in stack]
    model_starts.Restarter(model).restart()
    assert history.params["starts"] == 2 and int(model.optimizer.iterations) == 0
    assert not any(map(np.allclose, before, [layer.get_weights()[0] for layer in stack]))


class Forgetful(keras.layers.Layer):
    def __init__(self, table):
        super().__init__()
        self.scale = self.add_weight(table.shape)

    def call(self, x):
        return x[:, :1] * self.scale


class Untraceable(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.unit = keras_nsr.NAU(1)
        self.scale = self.add_weight(())

    def call(self, x):
        return self.unit(x) * self.scale


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        (lambda: keras_nsr.NAU(1), {"starts": 0}, "`starts` must be a positive integer"),
        (lambda: keras_nsr.NAU(1), {"y": NOISE[:5]}, "`y` has 5 rows"),
        (lambda: keras_nsr.NAU(1), {"y": X}, r"`y` has shape \(64, 2\)"),
        (lambda: keras_nsr.NAU(1, kernel_initializer="ones"), {}, "cannot be restarted"),
        (lambda: Forgetful(np.ones(1)), {}, "layer 'forgetful"),
        (Untraceable, {}, "weights of its own"),
    ],
)
def test_bad_input_is_refused_before_any_training(layer, options, message):
    model = sequential((2,), layer())
    model.compile("adam", "mse")
    before = model.get_weights()
    with pytest.raises(ValueError, match=message):
        keras_nsr.train(model, **{"x": X, "y": NOISE, "starts": 4, **options})
    assert all(map(np.array_equal, before, model.get_weights()))


@pytest.mark.exhaustive
def test_labels_without_weight_do_not_judge_a_start():
    x = np.random.default_rng(0).integers(-9, 9, (200, 2))
    weights = np.arange(200) % 2
    y = (x[:, 0] > x[:, 1]) == weights
    model = keras.Sequential([keras.Input((2,)), keras_nsr.RedundantNSR()])
    model.compile("adam", "binary_crossentropy")
    options = {"starts": 2, "steps": 300, "batch_size": None, "seed": 0}
    history = keras_nsr.train(model, x, y, sample_weight=weights, **options)
    assert history.params["share_wrong"] == 0
    with pytest.raises(ValueError, match="zero everywhere"):
        keras_nsr.train(model, x, y, sample_weight=0 * weights, **options)


def test_starts_keep_a_fixed_batch_whole():
    x = np.ones((60, 3, 1), "float32")
    rnn = keras.layers.RNN(keras_nsr.NAUCell(1), stateful=True)
    model = keras.Sequential([keras.Input((3, 1), batch_size=20), rnn])
    model.compile("adam", "mse")
    y = np.random.default_rng(0).normal(size=(60, 1))
    history = keras_nsr.train(model, x, y, steps=3, starts=2, batch_size=20, verbose=0)
    assert history.params["starts"] == 2


def test_labels_may_be_a_list_of_rows():
    weights = []
    for y in (NOISE, list(NOISE)):
        keras.utils.set_random_seed(0)
        model = dense_model()
        keras_nsr.train(model, X, y, steps=3, verbose=0)
        weights.append(model.get_weights()[-1])
    np.testing.assert_allclose(*weights)
