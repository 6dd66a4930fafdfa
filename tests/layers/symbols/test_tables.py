"""`LookupTable` and `AutomatonCell` on tokens, and their equations."""

import keras
import numpy as np
import pytest
from helpers import numpy, randomize, tensorflow_only
from keras import layers
from scipy.special import softmax

import keras_nsr

pytestmark = pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")


def table_of(answers):
    """A model that has learned these answers, and none where they are -1."""
    size, classes = len(answers), max(2, answers.max() + 1)
    table = keras_nsr.LookupTable(classes, symbols=size)
    model = keras.Sequential([keras.Input((answers.ndim,), dtype="int32"), table])
    table.answers.assign(9.0 * (answers[None, ..., None] == np.arange(classes)))
    return model, np.argwhere(answers >= 0)


def automaton_of(moves, answers, *before, every_step=True):
    """Both are by state and token."""
    moves, answers = np.array(moves), np.array(answers)
    cell = keras_nsr.AutomatonCell(answers.max() + 1, states=len(moves), symbols=moves.shape[1])
    loop = layers.RNN(cell, return_sequences=every_step)
    model = keras.Sequential([keras.Input((None, 1)), *before, loop])
    cell.moves.assign(20.0 * np.eye(len(moves))[moves])
    cell.answers.assign(20.0 * np.eye(cell.classes)[answers])
    return model


def printed(model):
    names = {}
    exec(keras_nsr.to_source(model, "python"), names)
    return names["rule"]


def tokens(count, rows, length):
    return np.random.default_rng(0).integers(count, size=(rows, length, 1))


def test_a_table_gives_the_expectation():
    chances = softmax(np.random.default_rng(0).normal(size=(5, 3, 4)), axis=-1)
    table = keras_nsr.LookupTable(6)
    table.build(chances.shape)
    entries = softmax(numpy(table.answers)[0], axis=-1)
    expected = np.einsum("ra,rb,rc,abck->rk", *chances.transpose(1, 0, 2), entries)
    np.testing.assert_allclose(numpy(table(chances)), expected, 1e-4)


def test_the_cell_follows_the_forward_algorithm():
    chances = softmax(np.random.default_rng(0).normal(size=(5, 4, 2, 3)), axis=-1)
    loop = layers.RNN(keras_nsr.AutomatonCell(6, states=7), return_sequences=True)
    loop.build(chances.shape)
    randomize(loop)
    found = numpy(loop(chances))
    answers, moves = (softmax(numpy(w), axis=-1) for w in (loop.cell.answers, loop.cell.moves))
    state = np.tile(np.eye(7)[0], (5, 1))
    for step in range(4):
        operands = (state, chances[:, step, 0], chances[:, step, 1])
        expected = np.einsum("rs,ra,rb,sabk->rk", *operands, answers)
        np.testing.assert_allclose(found[:, step], expected, 1e-4)
        state = np.einsum("rs,ra,rb,sabk->rk", *operands, moves)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (np.add, "a + b"),
        (np.greater, "a > b"),
        (lambda a, b: a * b % 7, "Mod(a*b, 7)"),
        (lambda a, b: (a + b) // 2, "floor(a/2 + b/2)"),
    ],
)
def test_a_table_prints_as_its_formula(function, text):
    answers = function(*np.indices((8, 8))).astype(int)
    model, x = table_of(answers)
    exact = keras_nsr.harden(model, x)
    assert str(keras_nsr.explain(exact, ["a", "b"])) == text
    rule = printed(exact)
    assert [rule(*row) for row in x.tolist()] == answers.ravel().tolist()
    assert numpy(exact(x)).argmax(axis=1).tolist() == answers.ravel().tolist()


def test_the_argmax_of_a_table_prints_as_its_class():
    model, x = table_of(np.add(*np.indices((5, 5))))
    exact = keras_nsr.harden(model, x)
    classes = keras.Model(exact.inputs, keras.ops.argmax(exact.outputs[0], -1, keepdims=True))
    assert str(keras_nsr.explain(classes, ["a", "b"])) == "a + b"


def test_a_formula_covers_what_training_never_met():
    answers = np.add(*np.indices((8, 8)))
    answers[3, 7] = -1
    model, _ = table_of(answers)
    exact = keras_nsr.harden(model, np.argwhere(answers >= 0))
    assert numpy(exact(np.array([[3, 7]]))).argmax() == 10


@pytest.mark.parametrize("kind", ["no formula", "one exception", "two formulas"])
def test_otherwise_that_is_refused(kind):
    a, b = np.indices((8, 8))
    answers = {
        "no formula": np.random.default_rng(0).integers(4, size=a.shape),
        "one exception": np.where((a == 1) & (b == 5), 0, a + b),
        "two formulas": np.where(a == b, -1, a > b),  # `>` and `>=`
    }[kind]
    answers[3, 3] = -1
    model, x = table_of(answers)
    exact = keras_nsr.harden(model, x)
    assert numpy(exact(x)).argmax(axis=1).tolist() == answers[answers >= 0].tolist()
    assert "# 3 |" in str(keras_nsr.explain(exact))
    with pytest.raises(ValueError, match="row 1 needs a combination that training never met"):
        exact.predict(np.array([[0, 1], [3, 3]]), verbose=0)
    with pytest.raises(ValueError, match="no entry"):
        printed(exact)(3, 3)


@pytest.mark.parametrize("token", [-1, 8, 2.5, np.nan])
def test_a_token_out_of_range_is_refused(token):
    table = keras_nsr.LookupTable(15, symbols=8)
    with pytest.raises(ValueError, match="whole numbers from 0 to 7"):
        table(np.array([[1, token]]))


def test_train_refuses_tokens_and_labels_out_of_range():
    model, x = table_of(np.add(*np.indices((4, 4))))
    model.compile("adam", "sparse_categorical_crossentropy")
    with pytest.raises(ValueError, match="class indices below 7"):
        keras_nsr.train(model, x, x.sum(axis=1) + 1)
    with pytest.raises(ValueError, match="token that is out of range"):
        keras_nsr.train(model, x + 1, x.sum(axis=1))


def test_a_cell_on_tokens_trains_from_several_starts():
    x, cell = tokens(2, 200, 3), keras_nsr.AutomatonCell(2, states=4, symbols=2)
    model = keras.Sequential([keras.Input((None, 1)), layers.RNN(cell, return_sequences=True)])
    model.compile("adam", "sparse_categorical_crossentropy")
    history = keras_nsr.train(model, x, 1 - x, steps=20, starts=2, verbose=0)
    assert history.params["share_wrong"] == 0


def test_a_table_that_is_too_large_is_refused():
    with pytest.raises(ValueError, match="limit is 16,777,216"):
        keras_nsr.LookupTable(100, symbols=100).build((None, 3))
    with pytest.raises(ValueError, match="1 to 3 symbols"):
        keras_nsr.LookupTable(2).build((None, 4, 2))


def test_states_that_act_alike_are_merged():
    moves = [[(state + bit) % 6 for bit in (0, 1)] for state in range(6)]
    model = automaton_of(moves, np.array(moves) % 3)
    exact = keras_nsr.harden(model, tokens(2, 200, 8))
    assert str(keras_nsr.explain(exact, ["bit"])) == "Mod(bit + state, 3)"
    x = tokens(2, 2, 300)
    np.testing.assert_array_equal(numpy(exact(x)).argmax(axis=-1), x[..., 0].cumsum(axis=1) % 3)


def maximum_and_lengths():
    rng = np.random.default_rng(0)
    x = rng.integers(5, size=(3000, 4, 1))
    x[np.arange(4) >= rng.integers(2, 5, (3000, 1))] = -1
    return x, x.max(axis=(1, 2))


def test_labels_give_a_rare_case_the_state_that_training_left_it_without():
    answers = np.maximum(*np.indices((5, 5)))
    moves = np.where(answers == 0, 2, answers)  # after a zero, it is as after a two
    model = automaton_of(moves, answers, layers.Masking(-1), every_step=False)
    x, y = maximum_and_lengths()
    assert (numpy(model(x)).argmax(axis=-1) != y).any()
    longer = np.arange(5).repeat(50).reshape(5, 50, 1)
    exact = keras_nsr.harden(model, x, y)
    assert numpy(exact(longer)).argmax(axis=-1).tolist() == [0, 1, 2, 3, 4]


def test_wrong_labels_add_no_state():
    answers = np.maximum(*np.indices((5, 5)))
    model = automaton_of(answers, answers, layers.Masking(-1), every_step=False)
    x, y = maximum_and_lengths()
    noisy = np.where(np.arange(len(y)) % 20 == 0, tokens(5, len(y), 1).ravel(), y)
    with pytest.warns(keras_nsr.HardeningWarning, match="of the labels wrong"):
        exact = keras_nsr.harden(model, x, noisy)
    assert keras_nsr.explain(exact) == keras_nsr.explain(keras_nsr.harden(model, x))


def test_a_parity_from_one_length_is_kept_to_the_lengths_that_it_decides():
    model = automaton_of([[0, 1], [1, 0]], [[0, 1], [1, 0]], every_step=False)
    exact = keras_nsr.harden(model, tokens(2, 200, 6))
    assert numpy(exact(np.ones((1, 10, 1)))).argmax() == 0
    with pytest.raises(ValueError, match="undecided at its length"):
        exact(np.ones((1, 7, 1)))


@tensorflow_only
def test_a_loop_refuses_an_entry_only_where_it_needs_it(tmp_path):
    moves, answers = [[1, 1, 0], [1, 0, 1]], [[0, 3, 1], [2, 0, 3]]
    model = automaton_of(moves, answers, layers.Masking(-1))
    x = tokens(2, 100, 5) + 1  # the padding becomes a 0, which is never met
    keras_nsr.harden(model, x).save(tmp_path / "model.keras")
    exact = keras.saving.load_model(tmp_path / "model.keras")
    padded = np.array([[[1], [-1], [2], [1]]])
    assert numpy(exact(padded)).argmax(axis=-1)[0, [0, 2, 3]].tolist() == [3, 3, 0]
    for length in (3, 100):  # the longer runs as a graph
        with pytest.raises(ValueError, match="training never met"):
            exact(np.array([[[1]] * length + [[0]]]))
