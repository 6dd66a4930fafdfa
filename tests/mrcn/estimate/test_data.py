import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_nsr.mrcn.estimate.data import Dataset, Oracle
from keras_nsr.tasks import algorithms


def dataset(function=list, columns=1, lengths=(4, 5, 6), symbols=10, seed=0):
    rng = np.random.default_rng(seed)
    return Dataset(Oracle(function), columns, list(lengths), symbols, True, rng, lambda *_: None)


def rows(batch):
    return {row.tobytes() for row in batch.x}


@pytest.mark.parametrize(
    ("n", "symbols", "count"), [(4, 10, 2000), (4, 2, 3), (5, 10, 10_000), (9, 10, 10_000)]
)
def test_held_out_inputs_are_distinct_and_never_trained_on(n, symbols, count):
    held_out = rows(dataset(lengths=[n], symbols=symbols).held_out(n))
    assert len(held_out) == count
    assert not held_out & rows(dataset(lengths=[n], symbols=symbols, seed=1).training(n, 20_000))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: [max(a)],
        lambda a: a[::2],
        lambda a: a[1::3] + [0],
        lambda a: sorted(a)[:3],
        lambda a: sorted(a)[:5],
        lambda a: [a[2], *a, *a],
        lambda a: tuple(x < y for i, x in enumerate(a) for y in a[:i]),
        lambda a: np.outer(a, a).ravel(),
    ],
)
def test_the_outputs_length_is_inferred_beyond_the_examples(function):
    data = dataset(function)
    for n in (*data.training_lengths, 41, 42, 43):
        assert data.output_length_at(n) == len(function([0] * n))


def test_a_shorter_length_at_which_the_function_fails_is_dropped():
    data = dataset(lambda a: [a[min(a)]], lengths=(10, 11))
    assert set(data.mixed(20_000).n) == set(data.training_lengths) == {10, 11}


def test_a_function_may_change_its_arguments():
    batch = dataset(lambda a: a.sort() or a).training(5, 100)
    assert np.array_equal(batch.y, np.sort(batch.x[:, 0])) and (batch.y != batch.x[:, 0]).any()


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=30))
def test_the_papers_tasks(pairs):
    a, b = map(list, zip(*pairs, strict=True))

    def number(digits):
        return int("".join(map(str, digits[::-1])))

    assert number(algorithms.add(a, b)) == number(a) + number(b)
    assert algorithms.outer(a, b) == np.outer(a, b).ravel().tolist()
    assert algorithms.pool(a) == np.max([a, [0, *a[:-1]], [*a[1:], 0]], axis=0).tolist()
    pairs_of_items = len(a) * (len(a) - 1) // 2
    assert algorithms.bubble_sort_comparisons(a) == pairs_of_items
    assert algorithms.quicksort_operations(list(range(len(a)))) == pairs_of_items
