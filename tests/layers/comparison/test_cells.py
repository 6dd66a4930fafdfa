import keras
import numpy as np
import pytest
import sympy
from helpers import numpy, sequential, tensorflow_only, trained
from hypothesis import given
from hypothesis import strategies as st
from keras.layers import RNN, Dense
from scipy.special import expit

import keras_nsr
from keras_nsr import NAUCell, NSRCountCell, NSRSelectCell, explain, harden
from keras_nsr.tasks import sequences

ITEM, STATE, FIRST = sympy.symbols("item state first")


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=5))
def test_the_cells_follow_their_equations(items):
    def comparator():
        return Dense(1, "sigmoid", kernel_initializer=keras.initializers.Constant([[0.5], [-0.3]]))

    held, count = items[0], 0.0
    for item in items[1:]:
        p = expit(0.5 * held - 0.3 * item)
        held, count = p * item + (1 - p) * held, count + expit(0.5 * items[0] - 0.3 * item)
    x = np.array(items, "float32").reshape(1, -1, 1)
    found = [numpy(RNN(cell(comparator()))(x)).item() for cell in (NSRSelectCell, NSRCountCell)]
    np.testing.assert_allclose(found, [held, count], atol=1e-5)


@tensorflow_only
@pytest.mark.parametrize(
    ("task", "cell", "step"),
    [
        ("min", NSRSelectCell, sympy.Min(ITEM, STATE)),
        ("max", NSRSelectCell, sympy.Max(ITEM, STATE)),
        ("count", NSRCountCell, sympy.Piecewise((STATE + 1, sympy.Eq(FIRST, ITEM)), (STATE, True))),
        ("sum", lambda: NAUCell(1), ITEM + STATE),
    ],
)
@pytest.mark.exhaustive
def test_short_training_holds_on_long_sequences(task, cell, step):
    rng = np.random.default_rng(0)
    x, y = sequences.training_set(task, rng)
    model = sequential((None, 1), RNN(cell()), loss="mse")
    keras_nsr.train(model, x, y, verbose=0)
    exact = harden(model, x)
    far, truth = sequences.far_set(task, 3, 2000, 10**12, rng)
    assert exact.predict_on_batch(far).tolist() == truth.tolist()
    formula = explain(exact, ["item"])
    for item in (2, 3, 4):
        values = {ITEM: item, STATE: 3, FIRST: 3}
        assert formula.subs(values) == step.subs(values)


@tensorflow_only
@pytest.mark.exhaustive
def test_a_whole_row_is_carried_along():
    def argmin(x):
        return x[np.arange(len(x)), x[..., 1].argmin(axis=1)]

    rng = np.random.default_rng(0)
    x, far = rng.integers(1, 11, (400, 5, 2)), rng.integers(0, 30, (20, 100, 2)) + 10**12
    model = trained(x, argmin(x), RNN(NSRSelectCell(features=2, key=1)), loss="mse")
    longer = keras.Sequential([keras.Input((None, 2)), model.layers[0]])
    assert numpy(harden(longer, x)(far)).tolist() == argmin(far).tolist()


def test_a_column_called_state_stays_apart():
    model = sequential((None, 1), RNN(NAUCell(1)))
    assert {s.name for s in explain(model, ["state"]).free_symbols} == {"state", "state_"}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: NSRSelectCell(), "set `features`"),
        (lambda: NSRSelectCell(features=2, key=2), "`key`"),
        (lambda: NSRCountCell(Dense(2), features=2), "one probability"),
        (lambda: NSRCountCell("=="), "`comparator`"),
        (lambda: NAUCell(2, unit=Dense(1)), "`unit`"),
    ],
)
def test_bad_options_are_named(make, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        RNN(make())(np.ones((1, 3, 2)))


def test_each_direction_has_its_own_state():
    formulas = explain(sequential((None, 1), keras.layers.Bidirectional(RNN(NAUCell(1)))))
    assert [{s.name for s in f.free_symbols} for f in formulas] == [
        {"x0", "state"},
        {"x0", "state_"},
    ]


@pytest.mark.exhaustive
def test_under_a_high_rate_the_soft_minimum_hardly_leaks():
    rng = np.random.default_rng(0)
    x, y = sequences.training_set("min", rng)
    model = sequential((None, 1), RNN(NSRSelectCell()), loss="mse", rate=0.1)
    keras_nsr.train(model, x, y, verbose=0)
    x, y = sequences.far_set("min", 50, 50, 512, rng)
    assert np.array_equal(numpy(model(x)).round(), y)
