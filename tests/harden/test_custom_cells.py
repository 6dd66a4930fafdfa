"""`harden` and `explain` for cells that users write, against plain Python loops."""

import keras
import numpy as np
import pytest
import sympy
from helpers import numpy, python, sequential, tensorflow_only
from keras import layers, ops

import keras_nsr
from keras_nsr import Exact, HardeningWarning, explain, harden
from keras_nsr._core.symbols import columns

pytestmark = [
    tensorflow_only,  # on JAX, Keras cuts an array to 32 bits on its way into a model
    pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning"),
    pytest.mark.filterwarnings("ignore:`build..` was called", "ignore:.*with a mask"),
]

A, B, C = columns(3)
X = np.random.default_rng(0).integers(-9, 10, (6, 3, 1))
FAR = np.random.default_rng(1).integers(-(10**14), 10**14, (4, 6, 1))


class Greater(keras.Layer):
    """A comparison of two integers as it is after training."""

    def call(self, x):
        return ops.sigmoid(60 * (x[:, :1] - x[:, 1:]) - 30)

    def exact_form(self, evidence):
        self.seen = evidence.inputs
        return Exact.of([A > B], 2)


class Kadane(keras.Layer):
    """The largest sum of a run. It is not registered, and its config cannot be saved."""

    state_size = [1, 1]
    state_names = ["best", "run"]

    def __init__(self, greater):
        super().__init__()
        self.greater = greater

    def get_config(self):
        raise NotImplementedError

    def get_initial_state(self, batch_size):
        return [ops.full((batch_size, 1), -100.0), ops.zeros((batch_size, 1))]

    def call(self, inputs, states, training=None):
        best, run = states
        run = ops.relu(run) + ops.cast(inputs, "float32")
        p = self.greater(ops.concatenate([run, best], axis=-1))
        best = p * run + (1 - p) * best
        return best, [best, run]


def kadane(items, best=-100, run=0):
    history = []
    for item in items:
        run = max(run, 0) + item
        best = max(best, run)
        history.append(best)
    return history, run


def best_sums(x):
    return [[kadane(row)[0][-1]] for row in x[..., 0].tolist()]


class Halve(keras.Layer):
    def call(self, x):
        return ops.cast(x, self.compute_dtype) / 2


@keras.saving.register_keras_serializable("tests")  # as `Bidirectional` needs
class Rises(keras.Layer):
    """The mean of the item and the one before, plus 0.1 if it rose. Its state is no output."""

    state_size = 1

    def build(self, input_shape):
        self.greater, self.halve = Greater(), Halve()
        self.join = layers.Lambda(lambda parts: ops.concatenate(parts, axis=-1))
        self.bonus = self.add_weight((1,), keras.initializers.Constant(0.1))

    def call(self, inputs, states):
        item = ops.cast(inputs, self.compute_dtype)
        rose = self.greater(self.join([item, states[0]]))
        return self.halve(item + states[0]) + rose * self.bonus, item


def rises(items):
    return [(b + a) / 2 + 0.1 * (b > a) for a, b in zip([0, *items], items, strict=False)]


class Step(keras.Layer):
    """A cell around `function(self, item, *states)`, which gives the output and the states."""

    def __init__(self, function, count=1, **parts):
        super().__init__()
        self.function, self.state_size = function, [1] * count
        for name, layer in parts.items():
            setattr(self, name, layer)

    def call(self, inputs, states):
        output, *states = self.function(self, ops.cast(inputs, "float32"), *states)
        return output, states


def soft(formula, width):
    """One of our soft layers that computes `formula`."""
    parts = [Exact.of([part], width) for part in (sympy.true, formula, formula)]
    return keras_nsr.Conditional(*parts)


def run(step, items, **states):
    """Carries out `explain`'s assignments for each item."""
    values, outputs = {sympy.Symbol(name): sympy.S(v) for name, v in states.items()}, []
    for item in items:
        values[A] = sympy.S(item)
        for name, formula in step.items():
            values[sympy.Symbol(name)] = formula.xreplace(values)
        outputs.append(float(values[sympy.Symbol("output")]))
    return outputs


@pytest.fixture(scope="module")
def exact():
    return harden(sequential((None, 1), layers.RNN(Kadane(Greater()), name="sums")), X)


def test_it_is_exact_far_away_and_keeps_the_initial_state(exact):
    for x in (FAR, -abs(X), -abs(FAR)):
        assert numpy(exact(x)).tolist() == best_sums(x)


def test_explain_shows_every_state_in_order(exact):
    step = explain(exact, ["x"])
    assert str(step).splitlines() == [
        "run = x + Max(0, run)  # in 'sums', starts at 0",
        "best = Max(best, run)  # in 'sums', starts at -100",
        "output = best",
    ]
    assert step[sympy.Symbol("best")] == step["best"] == sympy.Max(*sympy.symbols("best run"))


def test_an_output_that_is_no_state_and_what_a_cell_may_hold(tmp_path):
    model = sequential((None, 1), layers.RNN(Rises(), return_sequences=True))
    exact = harden(model, X)
    exact.save(tmp_path / "m.keras")
    expected = [rises(row) for row in FAR[..., 0].tolist()]
    assert numpy(keras.saving.load_model(tmp_path / "m.keras")(FAR))[..., 0].tolist() == expected
    assert numpy(exact(X))[0, :, 0].tolist() == rises(X[0, :, 0].tolist())
    np.testing.assert_allclose(run(explain(exact), [3, 3, 5, 1], state=0), rises([3, 3, 5, 1]))


def test_states_that_read_each_other_are_copied_first():
    cell = Step(lambda _, x, a, b: (a, b + x, a - b), count=2)
    model = sequential((None, 1), layers.RNN(cell, return_sequences=True))
    items = [3, 1, 4, 1, 5]
    expected = numpy(model(np.reshape(items, (1, -1, 1)))).ravel().tolist()
    assert run(explain(model), items, state0=0, state1=0) == expected


def test_one_state_that_is_the_output_is_one_expression():
    model = sequential((None, 1), layers.RNN(Step(lambda _, x, s: [ops.where(x > s, x, s)] * 2)))
    assert explain(model) == sympy.Max(A, sympy.Symbol("state"))


def test_given_states_masks_and_direction():
    greater = Greater()
    inputs = [keras.Input((None, 1)), keras.Input((1,)), keras.Input((1,))]
    rnn = layers.RNN(Kadane(greater), return_state=True, go_backwards=True)
    model = keras.Model(inputs, rnn(layers.Masking(-99)(inputs[0]), initial_state=inputs[1:]))
    starts = [np.full((6, 1), 77), np.full((6, 1), 70)]
    exact = harden(model, [X, *starts])
    assert (greater.seen[:6, 1] == 77).all()

    padded = np.array([[[10**15 + 1], [-99], [-5], [-99]]])
    found = exact([padded, np.array([[3]]), np.array([[10**15]])])
    history, last_run = kadane([-5, 10**15 + 1], best=3, run=10**15)
    assert [numpy(part).item() for part in found] == [history[-1], history[-1], last_run]
    assert explain(exact).notes["run"] == "starts at `initial_state`, runs backwards"


@pytest.mark.exhaustive
def test_bidirectional_and_stacked():
    both = harden(sequential((None, 1), layers.Bidirectional(layers.RNN(Rises()))), X)
    rows = FAR[..., 0].tolist()
    assert numpy(both(FAR)).tolist() == [[rises(row)[-1], rises(row[::-1])[-1]] for row in rows]
    assert len(set(explain(both).owners.values())) == 2

    stacked = harden(sequential((None, 1), layers.RNN([Kadane(Greater()), Rises()])), X)
    assert numpy(stacked(FAR)).tolist() == [[rises(kadane(row)[0])[-1]] for row in rows]
    assert len(explain(stacked).owners) == 3


def test_integers_that_a_state_would_round_are_an_error():
    def step(cell, x, total):
        gap = cell.gap(ops.concatenate([x, x + 1], axis=-1))  # -1, by way of the item's square
        return [total + x + gap] * 2

    cell = Step(step, gap=soft(A * (B + 1) - B * B, 2))
    model = sequential((None, 1), layers.RNN(cell), dtype="int64")
    cell = harden(model, X[:, :2]).layers[0].cell
    assert numpy(cell(np.array([[2**30 + 1]]), [np.ones((1, 1))])[0]).item() == 2**30 + 1
    with pytest.raises(ValueError, match="row 1 needs an integer that would be rounded"):
        cell(np.array([[1], [3]]), [np.full((2, 1), 2.0**53 - 2)])
    with pytest.raises(ValueError, match="row 0"):
        cell(np.array([[2**53 + 1]]), [np.zeros((1, 1))])


def test_a_layer_with_float32_weights_is_named():
    parts = {"first": soft(A, 1), "dense": layers.Dense(1, name="culprit")}
    cell = Step(lambda cell, x, s: [cell.dense(cell.first(x)) + s] * 2, **parts)
    with pytest.warns(HardeningWarning, match="culprit.*float32"):
        harden(sequential((None, 1), layers.RNN(cell)), X[:, :1], dtype="float64")


def test_a_cell_that_cannot_be_followed_is_named():
    def step(cell, x, state):
        return [cell.inner(x) + ops.ones((ops.shape(x)[0], 1))] * 2

    model = sequential((None, 1), layers.RNN(Step(step, inner=soft(A, 1))))
    for use in (explain, lambda model: harden(model, X[:, :1])):
        with pytest.raises(ValueError, match=r"Cannot follow.*\(Step\)"):
            use(model)


@pytest.mark.exhaustive
def test_it_exports(exact, tmp_path):
    import tensorflow as tf

    exact.export(str(tmp_path / "m"), verbose=False)
    loaded = tf.saved_model.load(str(tmp_path / "m"))
    assert loaded.serve(FAR.astype("float64")).numpy().tolist() == best_sums(FAR)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::keras_nsr.HardeningWarning")
def test_a_learned_cell_loads_in_a_process_that_never_saw_its_class(tmp_path):
    x = np.random.default_rng(0).integers(-9, 10, (400, 5, 1))
    model = sequential((None, 1), layers.RNN(Kadane(keras_nsr.RedundantNSR())), loss="mae")
    keras_nsr.train(model, x, np.array(best_sums(x)), verbose=0)
    harden(model, x, dtype="int64").save(tmp_path / "m.keras")
    script = f"""
import keras, keras_nsr, numpy
model = keras.saving.load_model({str(tmp_path / "m.keras")!r})
print(model.predict_on_batch(numpy.array({FAR.tolist()})).astype(int).tolist())
"""
    assert python("-c", script).stdout.strip() == str(best_sums(FAR))
