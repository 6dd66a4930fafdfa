"""`Symbols` and `Numeral`, on vectors that stand for images of digits."""

import keras
import numpy as np
import pytest
import sympy
from helpers import numpy, tensorflow_only
from keras import layers, ops

import keras_nsr

pytestmark = pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")

SHOWS = np.array([3, 0, 5, 1, 4, 2, 3])  # the digit of each kind of image. Two show a 3
KINDS = np.argwhere(np.ones((7, 7))).repeat(4, axis=0)


def images(kinds):
    return np.eye(len(SHOWS), dtype="float32")[kinds]


def with_a_symbol_for_each_kind(reader):
    reader.build((None, len(SHOWS)))
    symbols = getattr(reader, "reader", reader)
    symbols.kernel.assign(10 * np.eye(len(SHOWS), symbols.count))
    return reader


def table_for(function, classes):
    table = keras_nsr.LookupTable(classes)
    table.build((None, 2, 8))
    digits = np.append(SHOWS, 0)
    table.answers.assign(9 * np.eye(classes)[function(digits[:, None], digits).astype(int)][None])
    return table


def symbols():
    return with_a_symbol_for_each_kind(keras_nsr.Symbols(8, name="digit"))


@pytest.mark.parametrize("nested", [False, True])
def test_hardened_symbols_are_the_digits(nested):
    reader = symbols()
    if nested:
        network = [keras.Input((7,)), layers.Identity(), reader]
        reader = layers.TimeDistributed(keras.Sequential(network))
    table = table_for(lambda a, b: (a + b) % 6, 6)
    model = keras.Sequential([keras.Input((2, 7), name="pair"), reader, table])
    exact = keras_nsr.harden(model, images(KINDS), SHOWS[KINDS].sum(axis=1) % 6)
    assert str(keras_nsr.explain(exact)).splitlines() == [
        "a = digit(pair[0])  # one of 6 symbols: 0 to 5",
        "b = digit(pair[1])  # one of 6 symbols: 0 to 5",
        "output = Mod(a + b, 6)",
    ]
    read = numpy(exact.layers[0](images(KINDS))).argmax(axis=-1)
    assert set(((read - SHOWS[KINDS]) % 6).ravel()) in ({0}, {3})  # the sum cannot tell
    assert "return (a + b) % 6" in keras_nsr.to_source(exact, "python")


@pytest.mark.parametrize(("ink", "answer"), [(1.0, 0), (0.3, 7)])
def test_a_rare_exception_stays_unless_it_is_read_with_doubt(ink, answer):
    def sum_but_for_one_pair(a, b):
        return np.where((a == 2) & (b == 5), 0, a + b)

    common = np.array([pair for pair in np.ndindex(6, 6) if pair != (5, 2)]).repeat(60, axis=0)
    x = np.concatenate([images(common), ink * images([[5, 2]] * 2)])
    model = keras.Sequential([keras.Input((2, 7)), symbols(), table_for(sum_but_for_one_pair, 11)])
    exact = keras_nsr.harden(model, x)
    assert numpy(exact(images([[5, 2]]))).argmax() == answer


def test_a_label_that_is_always_missed_is_no_misreading():
    """The images of one digit are all read, with doubt, as another."""
    kinds = np.random.default_rng(0).integers(6, size=(2000, 2))
    x = np.where(kinds[..., None] == 3, 0.3 * images(np.full_like(kinds, 5)), images(kinds))
    model = keras.Sequential([keras.Input((2, 7)), symbols(), table_for(np.maximum, 6)])
    with pytest.warns(keras_nsr.HardeningWarning, match="of the labels wrong"):
        keras_nsr.harden(model, x, SHOWS[kinds].max(axis=1))


def test_symbols_that_the_labels_do_not_tell_apart_are_merged():
    table = table_for(lambda a, b: (a + b) % 2, 2)
    model = keras.Sequential([keras.Input((2, 7)), symbols(), table])
    assert "one of 2 symbols" in str(keras_nsr.explain(keras_nsr.harden(model, images(KINDS))))


def test_two_readers_each_get_their_numbers():
    inputs = [keras.Input((7,), name=name) for name in ("left", "right")]
    readers = [with_a_symbol_for_each_kind(keras_nsr.Symbols(8, name=name)) for name in "fg"]
    pair = ops.stack([reader(x) for reader, x in zip(readers, inputs, strict=True)], axis=1)
    model = keras.Model(inputs, table_for(np.multiply, 26)(pair))
    lines = keras_nsr.explain(keras_nsr.harden(model, list(images(KINDS.T))))
    assert list(map(str, lines.values())) == ["f(left)", "g(right)", "a*b"]


def test_symbols_that_something_else_reads_keep_their_places():
    pair = keras.Input((2, 7))
    read = symbols()(pair)
    model = keras.Model(pair, [table_for(np.add, 11)(read), layers.Dense(1)(read)])
    x = images(KINDS)
    for exact, soft in zip(keras_nsr.harden(model, x)(x), model(x), strict=True):
        np.testing.assert_allclose(numpy(exact), numpy(soft), atol=0.01)


def test_a_table_in_a_nested_model_numbers_the_symbols_from_one_row_of_each_kind():
    head = keras.Sequential([keras.Input((2, 8)), table_for(np.greater, 2)])
    model = keras.Sequential([keras.Input((2, 7)), symbols(), head])
    lines = keras_nsr.explain(keras_nsr.harden(model, images(KINDS[::4])))
    assert str(lines["output"]) == "a > b" and "6 symbols" in lines.notes["a"]


def test_a_symbol_that_harden_has_not_seen_is_refused_unless_it_is_spare():
    reader = symbols()
    model = keras.Sequential([keras.Input((2, 7)), reader, table_for(np.add, 11)])
    x, new = images(KINDS[(KINDS != 2).all(axis=1)]), images(np.array([[2, 0]]))
    with pytest.raises(ValueError, match="symbol that is new"):
        keras_nsr.harden(model, x)(new)
    for _ in range(150):
        reader(x[::12], training=True)
    assert numpy(keras_nsr.harden(model, x)(new)).sum() == 1


def test_printed_code_has_its_parameters_in_the_order_of_the_inputs():
    a, b, c = sympy.symbols("x:3")
    reader = with_a_symbol_for_each_kind(keras_nsr.Numeral(values=SHOWS / 3))
    inputs = [keras.Input((7,)), keras.Input((1,)), keras.Input((7,))]
    columns = layers.Concatenate()([reader(inputs[2]), inputs[1], reader(inputs[0])])
    model = keras.Model(inputs, keras_nsr.Exact.of([c + 10 * b + 100 * a], width=3)(columns))
    exact = keras_nsr.harden(model, [images(KINDS[:, 0]), KINDS[:, :1], images(KINDS[:, 1])])
    assert str(keras_nsr.explain(exact)["output"]) == "a + 10*b + 100*c"


def test_a_frozen_embedding_keeps_every_value():
    for first in (7.0, 1.2345678e-12):
        embedding, nau = layers.Embedding(2, 1, mask_zero=True, trainable=False), keras_nsr.NAU(1)
        model = keras.Sequential([keras.Input((2,)), embedding, layers.Flatten(), nau])
        model.set_weights([np.array([[first], [5.0]]), np.ones((2, 1)), *nau.get_weights()[1:]])
        exact = keras_nsr.harden(model, np.array([[1, 1], [0, 1], [1, 0]], "float32"))
        assert float(exact(np.array([[0, 1]]))[0, 0]) == pytest.approx(first + 5)


def test_a_nan_is_not_read_as_a_symbol():
    exact = keras_nsr.harden(keras.Sequential([keras.Input((7,)), symbols()]), images(KINDS[:, 0]))
    with pytest.raises(ValueError, match="cannot be read"):
        exact(np.full((1, 7), np.nan, "float32"))


def numeral(values):
    reader = with_a_symbol_for_each_kind(keras_nsr.Numeral(7, name="number"))
    reader.values.set_numbers(values)
    return reader


def test_values_are_fitted_to_the_labels_and_rounded():
    prices = np.array([0.05, 0.1, 0.25, 0.5, 1, 19.99])[SHOWS]
    add = keras_nsr.Exact.of([sum(sympy.symbols("x:2"))], width=2)
    reader = numeral(prices + np.linspace(-0.0123, 0.0171, 7))
    model = keras.Sequential([keras.Input((2, 7)), reader, layers.Flatten(), add])
    exact = keras_nsr.harden(model, images(KINDS), prices[KINDS].sum(axis=1))
    assert "one of 6 values: 0.05, 0.1, 0.25, 0.5, 1, 19.99" in str(keras_nsr.explain(exact))


def test_before_a_comparison_values_become_ranks():
    nsr = keras_nsr.NSR(resolution=0.1)
    reader = numeral(0.37 * SHOWS**1.3 + np.linspace(0, 0.011, 7))
    model = keras.Sequential([keras.Input((2, 7)), reader, layers.Flatten(), nsr])
    nsr.operands.assign(20 * np.eye(2)[..., None])
    nsr.kernel.assign([[8.0], [-4.0]])
    nsr.bias.assign([-2.0])
    digits = SHOWS[KINDS]
    exact = keras_nsr.harden(model, images(KINDS), digits[:, 0] > digits[:, 1])
    assert str(keras_nsr.explain(exact)["output"]) == "a > b"
    np.testing.assert_array_equal(numpy(exact.layers[0](images(KINDS)))[..., 0], digits)


@pytest.mark.parametrize("values", [[1], [1, np.nan], [np.pi, 1e6], [[1, 2], [3, 4]]])
def test_bad_values_are_refused(values):
    with pytest.raises(ValueError, match="`values`"):
        keras_nsr.Numeral(values=values)


def test_an_embedding_hardens_to_round_numbers_for_the_tokens_that_it_has_met():
    coins, x = np.array([1, 5, 10, 25]), np.argwhere(np.ones((4, 4)))
    embedding, nau = layers.Embedding(5, 1), keras_nsr.NAU(1)
    model = keras.Sequential([keras.Input((2,), dtype="int32"), embedding, layers.Flatten(), nau])
    embedding.embeddings.assign(np.array([[1.013], [4.987], [10.021], [24.96], [0.031]]))
    nau.kernel.assign(np.ones((2, 1)))
    exact = keras_nsr.harden(model, x, coins[x].sum(axis=1))
    assert "| 1 5 10 25" in str(keras_nsr.explain(exact))
    names = {}
    exec(keras_nsr.to_source(exact, "python"), names)
    assert names["rule"](3, 1) == float(exact(np.array([[3, 1]]))[0, 0]) == 30
    with pytest.raises(ValueError, match="entry that its table lacks"):
        exact(np.array([[4, 1]]))


@tensorflow_only
@pytest.mark.exhaustive
def test_fit_learns_the_digits_and_long_addition_from_sums():
    rng = np.random.default_rng(0)
    looks = rng.normal(size=(4, 16))

    def sums(rows, length):
        digits = rng.integers(4, size=(rows, length, 2))
        numbers = [sum(sum(map(int, pair)) * 4**i for i, pair in enumerate(row)) for row in digits]
        answers = [[number // 4**i % 4 for i in range(length)] for number in numbers]
        return looks[digits] + 0.2 * rng.normal(size=(*digits.shape, 16)), np.array(answers)

    loop = layers.RNN(keras_nsr.AutomatonCell(4, states=8), return_sequences=True)
    model = keras.Sequential([keras.Input((None, 2, 16)), keras_nsr.Symbols(8), loop])
    model.compile("adam", "sparse_categorical_crossentropy")
    x, y = sums(2000, 3)
    model.fit(x, y, epochs=10, verbose=0)
    exact = keras_nsr.harden(model, x, y)
    assert str(keras_nsr.explain(exact)["output"]) == "Mod(a + b + state, 4)"
    x, y = sums(3, 500)
    np.testing.assert_array_equal(exact.predict(x, verbose=0).argmax(axis=-1), y)


@pytest.mark.parametrize("count", [10, 16])  # with 16, six digits have two symbols
def test_near_values_that_a_comparison_tells_apart_stay_apart_without_labels(count):
    numeral, nsr = keras_nsr.Numeral(count), keras_nsr.RedundantNSR(resolution=1.0)
    kinds = np.random.default_rng(0).integers(count, size=(2000, 2))
    digits = kinds % 10
    values = np.array([-2.7, -1.9, -1.2, -0.6, -0.1, 0.5, 1.0, 1.6, 2.0, 2.8]) + 0.003
    values = np.append(values, values + 0.01)[:count]
    head = keras.Sequential([keras.Input((2,)), nsr])
    head.compile("adam", "binary_crossentropy")
    keras_nsr.train(head, values[kinds], digits[:, 0] > digits[:, 1], steps=1000, verbose=0)
    model = keras.Sequential([keras.Input((2, count)), numeral, layers.Flatten(), nsr])
    numeral.reader.kernel.assign(np.eye(count))
    numeral.values.set_numbers(values)
    x = np.eye(count)[kinds]
    verdicts = numpy(keras_nsr.harden(model, x)(x))[:, 0] > 0.5
    np.testing.assert_array_equal(verdicts, digits[:, 0] > digits[:, 1])


def test_symbols_that_few_rows_never_set_side_by_side_stay_apart():
    model = keras.Sequential([keras.Input((2, 7)), symbols(), table_for(np.add, 11)])
    exact = keras_nsr.harden(model, images(np.array([[0, 1], [2, 3], [4, 5]])))
    assert "one of 6 symbols" in str(keras_nsr.explain(exact))


def test_no_longer_formula_settles_what_two_short_ones_leave_open():
    kinds = KINDS[np.diff(SHOWS[KINDS]).ravel() <= 0]
    table = table_for(lambda a, b: abs(a - b), 6)
    exact = keras_nsr.harden(
        keras.Sequential([keras.Input((2, 7)), symbols(), table]), images(kinds)
    )
    with pytest.raises(ValueError, match="never met"):
        exact(images(np.array([[1, 2]])))


def test_a_hardened_chain_shows_what_it_reads():
    exact = keras_nsr.harden(
        keras.Sequential([keras.Input((2, 7)), symbols(), table_for(np.add, 11)]), images(KINDS)
    )
    reader = keras.Model(exact.inputs[0], exact.get_layer("digit").output)
    np.testing.assert_array_equal(numpy(reader(images(KINDS))).argmax(axis=-1), SHOWS[KINDS])
