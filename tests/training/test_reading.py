"""`train` behind a `Numeral` or an `Embedding`. Noisy vectors stand for images of digits."""

import itertools

import keras
import numpy as np
import pytest
import sympy
from helpers import numpy
from keras import layers
from scipy.special import softmax

import keras_nsr
from keras_nsr.harden.split import Split
from keras_nsr.training.data import Data
from keras_nsr.training.model_starts import Restarter
from keras_nsr.training.reading import spares
from keras_nsr.training.reading.likelihood import likelihood_for
from keras_nsr.training.reading.task import ReadingModel, Task

pytestmark = pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")

a, b, c = sympy.symbols("x:3")
LOOKS = np.random.default_rng(1).normal(size=(10, 16))


def images(digits):
    noise = np.random.default_rng(digits.size).normal(size=(*digits.shape, 16))
    return (LOOKS[digits] + 0.3 * noise).astype("float32")


def sequences(function, rows, count=10):
    """Of 2 to 5 digits: the digits, which are real, and the answers."""
    rng = np.random.default_rng(0)
    digits, is_real = (
        rng.integers(count, size=(rows, 5)),
        np.arange(5) < rng.integers(2, 6, (rows, 1)),
    )
    answers = [function(row[real]) for row, real in zip(digits, is_real, strict=True)]
    return digits, is_real, np.array(answers)


def compiled(shape, *parts, loss="mae"):
    model = keras.Sequential([keras.Input(shape), *parts])
    model.compile("adam", loss)
    return model


def running_sum():
    return layers.RNN(keras_nsr.NAUCell(1, unit=keras_nsr.Exact.of([a + b], width=2)))


@pytest.mark.parametrize("is_loop", [False, True])
def test_the_likelihood_sums_every_reading_that_gives_the_label(is_loop):
    values, digits = [0, 1, 1, 3], np.random.default_rng(0).integers(4, size=(6, 3))
    x, numeral = images(digits), keras_nsr.Numeral(values=values)
    if is_loop:
        function, model = sum, compiled((None, 16), layers.Masking(), numeral, running_sum())
        x[0, 1] = x[1, 2] = 0
    else:
        program = [layers.Flatten(), keras_nsr.Exact.of([a * b - c], width=3)]
        function, model = lambda v: v[0] * v[1] - v[2], compiled((3, 16), numeral, *program)
    is_real = x.any(axis=-1)
    y = np.array(
        [function(np.take(values, row[real])) for row, real in zip(digits, is_real, strict=True)]
    )

    task = Task(model, Split(model), Data((x, y), len(x)))
    head, targets = likelihood_for(
        task, Split(keras_nsr.harden(model, x), for_printing=True).program
    )
    found = np.exp(-numpy(ReadingModel(task, head)((x, task.order, targets))))
    for row, chances in enumerate(softmax(numpy(numeral.scores(x)), axis=-1)):
        chances = chances[is_real[row]]
        expected = sum(
            chances[range(len(chances)), reading].prod()
            for reading in itertools.product(range(4), repeat=len(chances))
            if function(np.take(values, reading)) == y[row]
        )
        assert found[row] == pytest.approx(expected, abs=2e-5)


def test_a_given_program_with_too_many_readings_is_refused_before_training():
    add = keras_nsr.Exact.of([sum(sympy.symbols("x:7"))], width=7)
    model = compiled((7, 16), keras_nsr.Numeral(values=range(10)), layers.Flatten(), add)
    before, digits = model.get_weights(), np.zeros((40, 7), int)
    with pytest.raises(ValueError, match="1,048,576 ways"):
        keras_nsr.train(model, images(digits), digits.sum(axis=1))
    assert all(map(np.array_equal, before, model.get_weights()))


def test_so_is_a_label_that_it_cannot_give():
    model = compiled((None, 16), keras_nsr.Numeral(values=range(10)), running_sum())
    with pytest.raises(ValueError, match="holds 19"):
        keras_nsr.train(model, images(np.zeros((40, 2), int)), np.arange(40) % 20)


def test_a_restart_keeps_what_the_network_has_learned():
    network, table = layers.Dense(4), keras_nsr.LookupTable(3)
    model = compiled((2, 16), network, keras_nsr.Symbols(3), table)
    model.optimizer.build(model.trainable_variables)
    restarter, old_table = Restarter(model, Split(model).network.layers), numpy(table.answers)
    network.kernel.assign(np.ones((16, 4)))
    restarter.restart()
    assert (numpy(network.kernel) == 1).all() and (numpy(table.answers) != old_table).all()


@pytest.mark.exhaustive
def test_a_hardened_model_teaches_the_network_to_read():
    given = keras.Sequential([keras.Input((None, 1), dtype="int64"), running_sum()])
    given = keras_nsr.harden(given, np.ones((4, 3, 1), "int64"))
    numeral = keras_nsr.Numeral(values=range(10))
    model, (digits, _, _) = compiled((None, 16), numeral, given), sequences(sum, 2000)
    keras_nsr.train(model, images(digits[:, :3]), digits[:, :3].sum(axis=1), steps=500, verbose=0)
    assert (numpy(numeral(images(digits)))[..., 0] == digits).mean() > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "values"), [(np.ptp, range(10)), (sum, [0.05, 0.1, 0.2, 0.5, 1, 1.25])]
)
def test_train_finds_the_symbols_their_values_and_the_loop(function, values):
    values = np.array(values)
    digits, is_real, y = sequences(lambda row: function(values[row]), 3000, len(values))
    x, loop = images(digits) * is_real[..., None], layers.RNN(keras_nsr.ProgramCell())
    model = compiled((None, 16), layers.Masking(), keras_nsr.Numeral(), loop)
    keras_nsr.train(model, x, y, verbose=0)
    longer = np.random.default_rng(1).integers(len(values), size=(100, 12))
    found = keras_nsr.harden(model, x, y).predict(images(longer), verbose=0)[:, 0]
    assert np.isclose(found, [function(row) for row in values[longer]]).mean() > 0.95


@pytest.mark.slow
def test_train_finds_an_order_behind_an_nsr():
    digits = np.random.default_rng(0).integers(10, size=(3000, 2))
    x, y = images(digits), digits[:, 0] > digits[:, 1]
    parts = [keras_nsr.Numeral(), layers.Flatten(), keras_nsr.RedundantNSR()]
    model = compiled((2, 16), *parts, loss="binary_crossentropy")
    keras_nsr.train(model, x, y, steps=1000, verbose=0)
    assert str(keras_nsr.explain(keras_nsr.harden(model, x, y))["output"]) in (
        "a > b",
        "b > a",
        "a < b",
    )


@pytest.mark.slow
def test_train_finds_an_embedding_and_the_loop():
    values = np.array([0, 3, -4, 1, -2, 7, -6])

    def largest_subarray(tokens):
        totals = np.cumsum([0, *values[1 + tokens]])
        return (totals - np.minimum.accumulate(totals)).max()

    tokens, is_real, y = sequences(largest_subarray, 2000, count=6)
    embedding = layers.Embedding(7, 1, mask_zero=True)
    model = compiled((None,), embedding, layers.RNN(keras_nsr.ProgramCell()))
    keras_nsr.train(model, (1 + tokens) * is_real, y, starts=128, verbose=0)
    names, longer = {}, np.random.default_rng(1).integers(6, size=300)
    exec(keras_nsr.to_source(keras_nsr.harden(model, (1 + tokens) * is_real, y), "python"), names)
    assert names["rule"]([0, *(1 + longer)]) == largest_subarray(longer)


@pytest.mark.parametrize(("formula", "is_an_order"), [(a > b, True), (a > 2 * b, False)])
def test_only_an_order_gets_spare_values_between_the_others(formula, is_an_order):
    numeral = keras_nsr.Numeral(8)
    verdict = keras_nsr.Exact.of([sympy.Piecewise((1, formula), (0, True))], width=2)
    split = Split(compiled((2, 16), numeral, layers.Flatten(), verdict))
    numeral.values.set_numbers(np.arange(8.0))
    symbols = np.random.default_rng(0).integers(4, size=(200, 2, 1))
    y = sympy.lambdify((a, b), formula)(symbols[:, 0], symbols[:, 1])
    uses = {numeral: np.bincount(symbols.ravel(), minlength=8)}
    assert spares.only_order_matters(split.program, Data(([symbols], y), 200), uses) == is_an_order

    spares.give_values(uses, y, is_an_order)
    assert len(set(numeral.values.numbers())) == (8 if is_an_order else 4)


@pytest.mark.parametrize(("found", "spare", "twin"), [([0, 1, 2, 4, 5], 3, 2), (range(5), 5, 4)])
def test_a_spare_symbol_fills_a_gap_as_the_twin_of_its_neighbour(found, spare, twin):
    numeral = keras_nsr.Numeral(6)
    numeral.build((None, 16))
    numeral.values.set_numbers(np.array([*found, 0.0]))
    spares.give_values({numeral: np.array([9, 9, 18, 9, 9, 0])}, np.arange(6), is_an_order=False)
    scores = numpy(numeral.scores(LOOKS))
    assert numeral.values.numbers()[5] == spare
    np.testing.assert_allclose(scores[:, 5], scores[:, twin] - 1, atol=1e-5)


def test_coins_are_found_from_their_sums_of_one_length():
    coins, kinds = (
        np.array([1, 5, 10, 25, 100]),
        np.random.default_rng(0).integers(5, size=(600, 4)),
    )
    parts = [layers.Embedding(5, 1), layers.RNN(keras_nsr.ProgramCell())]
    model = compiled((None,), *parts)
    keras_nsr.train(model, kinds, coins[kinds].sum(axis=1), starts=8, steps=20, verbose=0)
    np.testing.assert_array_equal(numpy(parts[0].embeddings).ravel(), coins)


def test_a_reader_that_does_not_fit_a_given_program_starts_again():
    digits = np.random.default_rng(0).integers(4, size=(300, 2))
    add = keras_nsr.Exact.of([a + b], width=2)
    model = compiled((2, 16), keras_nsr.Numeral(values=range(4)), layers.Flatten(), add)
    with pytest.warns(keras_nsr.HardeningWarning, match="None of the 2 starts"):
        keras_nsr.train(model, images(digits), digits[::-1].sum(axis=1), starts=2, steps=20)


def test_a_given_table_may_lack_the_entries_that_the_labels_never_need():
    entries = np.array([[0, 1, 2], [2, 3, 0], [4, 1, 4]])
    digits = np.argwhere(entries != 3).repeat(60, axis=0)
    y, table = entries[*digits.T], keras_nsr.LookupTable(5, symbols=3)
    table.build((None, 2))
    table.answers.assign(9 * np.eye(5)[entries][None])
    given = keras_nsr.harden(compiled((2,), table), digits)
    parts = [keras_nsr.Numeral(values=range(3)), layers.Flatten(), given]
    model = compiled((2, 16), *parts, loss="sparse_categorical_crossentropy")
    keras_nsr.train(model, images(digits), y, steps=600, verbose=0)
    np.testing.assert_array_equal(numpy(model(images(digits))).argmax(axis=-1), y)
