"""`NSRSort`, against NumPy's sort and a sum over every outcome of its coin flips."""

import itertools

import keras
import numpy as np
import pytest
import sympy
from helpers import numpy, tensorflow_only
from keras import layers, ops
from running import FAILED, in_c, in_python
from scipy.special import expit

import keras_nsr
from keras_nsr.layers.sorting.exact import ExactSort
from keras_nsr.layers.sorting.ranks import rank_probabilities

pytestmark = pytest.mark.filterwarnings("error::keras_nsr.HardeningWarning")

a, b, other_a, other_b = sympy.symbols("x:4")
X = np.random.default_rng(0).integers(-20, 20, (600, 5, 2))


def model_of(*parts, width=2, dtype="float32"):
    return keras.Sequential([keras.Input((None, width), dtype=dtype), *parts])


def in_order(x, keys, k=None):
    return np.take_along_axis(x, np.argsort(keys, axis=1, kind="stable")[:, :k, None], axis=1)


def sorting_by(formula, *before, **options):
    sort = keras_nsr.NSRSort(comparator=keras_nsr.Exact.of([formula], width=4), **options)
    return keras_nsr.harden(model_of(*before, sort), X[:20] * 1.0)


@pytest.mark.parametrize("is_nested", [False, True])
def test_without_labels_only_a_key_that_mixes_columns_draws_a_warning(is_nested):
    sort = keras_nsr.NSRSort(2)
    model = model_of(model_of(sort) if is_nested else sort)
    sort.kernel.assign([0.0, -1.0])
    exact = keras_nsr.harden(model, X)
    assert numpy(exact(X)).tolist() == in_order(X, -X[..., 1], 2).tolist()
    sort.kernel.assign([0.8, -1.0])
    with pytest.warns(keras_nsr.HardeningWarning, match="disagrees with the original"):
        keras_nsr.harden(model, X)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_labels_decide_between_columns_that_are_alike(sign):
    x = np.stack([sign * (10 * X[..., 0] + X[..., 1]), X[..., 1], X[..., 0]], axis=-1)
    sort = keras_nsr.NSRSort()
    model = model_of(sort, width=3)
    sort.kernel.assign([sign, 0.0, 0.0])
    y = in_order(x, x[..., 2])
    assert numpy(keras_nsr.harden(model, x, y)(x)).tolist() == y.tolist()


@pytest.mark.parametrize("places", [None, 2])
def test_a_rank_is_a_sum_of_coin_flips(places):
    ahead = np.random.default_rng(0).random((3, 5, 5)).astype("float32") * (
        1 - np.eye(5, dtype="f")
    )
    expected = np.zeros((3, 5, 6))
    for flips in itertools.product([0, 1], repeat=5):
        expected[..., sum(flips)] += np.where(flips, ahead, 1 - ahead).prod(axis=-1)
    found = numpy(rank_probabilities(ops.convert_to_tensor(ahead), places))
    np.testing.assert_allclose(found, expected[..., : places or 5], atol=1e-6)


def test_the_law_on_a_long_list_is_near_the_true_one():
    keys = np.random.default_rng(0).normal(size=40)
    ahead = (expit(5 * (keys[:, None] - keys)) * (1 - np.eye(40))).astype("float32")
    expected = [np.poly1d(1)] * 40
    for chances in ahead.T:
        expected = [law * np.poly1d([p, 1 - p]) for law, p in zip(expected, chances, strict=True)]
    expected = [[law[place] for place in range(40)] for law in expected]
    found = numpy(rank_probabilities(ops.convert_to_tensor(ahead[None]), None))[0]
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-5)
    assert np.abs(found - expected).sum(axis=1).mean() < 0.15


@pytest.mark.parametrize(("k", "sign"), [(None, 1), (2, -1), (1, -1)])
def test_it_learns_the_column_and_the_direction(k, sign):
    model, y = model_of(keras_nsr.NSRSort(k)), in_order(X, sign * X[..., 1], k)
    model.compile("adam", "mae")
    model.fit(X, y, epochs=5, verbose=0)
    exact = keras_nsr.harden(model, X, y)
    line = f"sorted((id, age), key={'-' * (sign < 0)}age){f'[:{k}]' * bool(k)}"
    assert str(keras_nsr.explain(exact, ["id", "age"])) == line
    large = np.random.default_rng(1).integers(-1000, 1000, (2, 3000, 2)) * 1000
    np.testing.assert_array_equal(numpy(exact(large)), in_order(large, sign * large[..., 1], k))


def test_ranks_train_a_network_before_it():
    ranks = (2 * X[..., 0] - X[..., 1]).argsort(axis=1, kind="stable").argsort(axis=1)
    model = model_of(layers.Dense(1), keras_nsr.NSRSort(output="ranks"))
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit(X, ranks, epochs=15, verbose=0)
    first, second = model.get_weights()[0].ravel()
    assert first / second == pytest.approx(-2, abs=0.2)


def test_a_learned_comparator_hardens_to_a_plain_order():
    model = model_of(keras_nsr.NSRSort(comparator=keras_nsr.RedundantNSR()))
    model.compile("adam", "mae")
    keras_nsr.train(model, X, in_order(X, -X[..., 0]), steps=300, batch_size=32, verbose=0)
    exact = keras_nsr.harden(model, X, in_order(X, -X[..., 0]))
    assert exact.layers[0].order == (0, True)


@tensorflow_only
@pytest.mark.parametrize("falls", [False, True])
@pytest.mark.parametrize("dtype", ["int64", "float64", "int8"])
def test_the_model_and_its_source_are_stable_sorts_on_extreme_keys(dtype, falls, tmp_path):
    keys = [-np.inf, -1e308, -0.0, 0.0, 1e-300, np.inf]
    if dtype != "float64":
        limits = np.iinfo(dtype)
        keys = [limits.min, limits.min + 1, -1, 0, limits.max - 1, limits.max]
    keys = np.random.default_rng(0).choice(np.array(keys, dtype), 100)
    rows = np.stack([np.arange(100, dtype=dtype), keys], axis=1)
    expected = sorted(rows.tolist(), key=lambda row: row[1], reverse=falls)
    model = model_of(ExactSort(order=(1, falls)), dtype=dtype)
    assert numpy(model(rows[None]))[0].tolist() == expected

    columns = tuple(np.array(expected, dtype).T.tolist())
    assert in_python(model)(*rows.T.tolist()) == columns
    assert in_c(model)(*rows.T.tolist(), 100, [0] * 100, [0] * 100, [0] * 100)[:2] == columns


def test_printed_ranks_and_their_failures():
    model = model_of(ExactSort(2, order=(0, True), output="ranks"), width=1)
    in_c_too = in_c(model)

    def from_c(keys):
        result = in_c_too(keys, len(keys), [0] * len(keys), [0] * len(keys))
        return result if result is FAILED else result[0]

    for ranks in (in_python(model), from_c):
        assert ranks([1.0, 5.0, 1.0, 3.0]) == [2, 0, 3, 1]
        assert ranks([1.0, np.nan]) is ranks([1.0]) is FAILED
    with pytest.raises(ValueError, match="SQL cannot express"):
        keras_nsr.to_source(model, "sql")


@pytest.mark.parametrize("formula", [b < other_b, b <= other_b, abs(b + 50) < abs(other_b + 50)])
@pytest.mark.parametrize("output", ["items", "ranks"])
def test_padding_comes_last_and_changes_nothing(formula, output):
    exact = sorting_by(formula, layers.Masking(99), output=output)
    assert (exact.layers[-1].order is None) == formula.has(sympy.Abs)
    found = numpy(exact(np.insert(X, [0, 3], 99, axis=1)))
    if output == "items":
        np.testing.assert_array_equal(found[:, :5], in_order(X, X[..., 1]))
    else:
        ranks = X[..., 1].argsort(axis=1, kind="stable").argsort(axis=1)
        np.testing.assert_array_equal(found.argmax(axis=-1), np.insert(ranks, [0, 3], [5, 6], 1))


def test_padding_changes_no_soft_answer():
    model = model_of(layers.Masking(99), keras_nsr.NSRSort())
    found = numpy(model(np.insert(X, [0, 3], 99, axis=1)))
    np.testing.assert_allclose(found[:, :5], numpy(model(X)), atol=1e-4)


def test_a_second_column_can_break_ties():
    exact = sorting_by((a < other_a) | (sympy.Eq(a, other_a) & (b > other_b)))
    np.testing.assert_array_equal(numpy(exact(X)), in_order(X, 100 * X[..., 0] - X[..., 1]))
    assert "before=" in str(keras_nsr.explain(exact))
    with pytest.raises(ValueError, match="only if one column decides"):
        keras_nsr.to_source(exact, "python")


@pytest.mark.parametrize(
    "formula", [sympy.Eq(sympy.Mod(other_a - a, 3), 1), sympy.Ne(a, other_a), a < other_a - 1]
)
def test_a_comparator_that_is_no_order_is_refused(formula):
    exact = model_of(ExactSort(comparator=keras_nsr.Exact.of([formula], width=4)))
    with pytest.raises(ValueError, match="needs an order that the list lacks"):
        exact(np.array([[[0, 0], [1, 0], [2, 0]]]))


def test_a_nan_is_refused_as_a_key_and_carried_elsewhere():
    exact = model_of(ExactSort(1, order=(0, False)))
    assert np.isnan(numpy(exact(np.array([[[1, np.nan], [2, 0]]])))[0, 0, 1])
    with pytest.raises(ValueError, match="row 1 needs an order"):
        exact(np.array([[[1, 0], [2, 0]], [[1, 0], [np.nan, 0]]]))


def test_k_beyond_the_list_is_refused():
    with pytest.raises(ValueError, match="`k` is 6, but the lists have only 5 rows"):
        model_of(keras_nsr.NSRSort(6))(X)
    exact = model_of(layers.Masking(99), ExactSort(2, order=(0, False)))
    with pytest.raises(ValueError, match="row 0 needs more rows"):
        exact(np.array([[[1, 0], [99, 99]]]))


def test_too_long_a_list_for_all_its_pairs_is_refused():
    with pytest.raises(ValueError, match="5,000 rows"):
        model_of(keras_nsr.NSRSort())(np.zeros((1, 100_000, 2)))
