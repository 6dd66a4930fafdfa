import itertools
import random
from dataclasses import replace
from fractions import Fraction

import keras
import numpy as np
import pytest
import sympy

from keras_nsr import MRCN, Estimate, estimate_complexity
from keras_nsr.mrcn.estimate.trials import Learner
from keras_nsr.tasks import algorithms

n = sympy.Symbol("n")
pytestmark = pytest.mark.xdist_group("estimate")


def next_global_draws():
    """From Python's, NumPy's and Keras's generators, and the backend's own."""
    draws = [random.random(), np.random.random(), float(keras.random.uniform(()))]
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        draws.append(float(tf.random.uniform(())))
    return draws


def undisturbed_draws():
    keras.utils.set_random_seed(7)
    draws = next_global_draws()
    keras.utils.set_random_seed(7)
    return draws


@pytest.fixture(scope="module")
def learning():
    """Its answer is shorter than its steps, and needs the whole input."""
    expected = undisturbed_draws()
    estimate = estimate_complexity(
        lambda a: [min(a)], lengths=range(4, 8), symbols=4, seed=0, check_up_to=200, units=24
    )
    return estimate, expected, next_global_draws()


@pytest.fixture
def learned(learning):
    return learning[0]


def test_a_seeded_estimate_leaves_the_global_generators_alone(learning):
    _, expected, drawn = learning
    assert drawn == expected


def test_the_law_is_found_and_holds_on_long_inputs(learned):
    assert learned.formula == n and learned.exact_match == 1 and learned.checked_up_to == 200
    assert learned.steps == {size: size for size in range(4, 8)}
    assert "upper bound" in str(learned) and "n = 200" in str(learned)
    assert learned.run([3] * 150 + [1] + [3] * 150) == [1] and learned.run([2]) == [2]


def test_the_program_needs_no_more_states_than_symbols(learned):
    assert learned.program.states <= 4 and learned.program.checked_up_to == 200
    assert f"a table of {learned.program.states} states" in str(learned)


def test_one_step_fewer_is_not_enough(learned):
    x = np.array(list(itertools.product(range(4), repeat=5)))[:, None]
    *_, before, last = learned.machine.trace(x, learned.steps[5])
    expected = x.min(axis=2)
    assert np.array_equal(last.output, expected) and not np.array_equal(before.output, expected)


def test_the_gate_agrees_with_the_count_and_leaves_the_global_generators_alone(learned):
    expected = undisturbed_draws()
    found = learned.gate("a*n + b", step_cost=0.003)(list(learned.steps))
    assert next_global_draws() == expected
    assert np.round(found).tolist() == list(learned.steps.values())


def test_the_model_saves(learned, tmp_path):
    learned.model.save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    assert np.argmax(model(np.array([[[3, 2, 3] * 9]])), -1).tolist() == [[2]]


@pytest.mark.parametrize(
    "lists",
    [
        (),
        ([1], [2]),
        ([],),
        ([4],),
        ([-1],),
        ([0.5],),
        (["1"],),
        (3,),
        ([2**32 + 1],),
        ([2**64 + 1],),
        (np.array([2**63 + 1], "uint64"),),
        ([Fraction(1, 2)],),
        ([np.nan],),
        (np.ma.array([1, 2], mask=[True, False]),),
    ],
)
def test_run_refuses_what_the_machine_cannot_read(learned, lists):
    with pytest.raises(ValueError, match="list"):
        learned.run(*lists)


def test_run_refuses_to_guess_an_unwritten_cell():
    machine = MRCN("n", steps=2, units=2, exact=True)
    estimate = Estimate(model=keras.Sequential([keras.Input((1, None), dtype="int32"), machine]))
    with pytest.raises(ValueError, match="of its 5 output cells unwritten"):
        estimate.run([1, 2, 3, 4, 5])


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_machine_that_fails_on_longer_inputs_has_no_law(learned):
    failed = replace(learned, checked_up_to=7, failed_at=14, program=None)
    assert str(failed).startswith("These counts are no law") and "O(n)" not in str(failed)
    assert "7 at n = 7" in str(failed) and "no law" not in str(learned)
    assert failed.run([2] * 7) == [2]
    with pytest.raises(ValueError, match="n = 8 may well be wrong.*fails at n = 14"):
        failed.run([2] * 8)
    assert replace(failed, program=learned.program).run([2] * 20) == [2]
    with pytest.raises(ValueError, match="may well be wrong.*not learned"):
        replace(failed, failure="it is too hard.").run([2] * 7)


def learn_to_write_zero(learner, checkpoint, data, windows, rates, rng):
    """Stands in for `Learner.advance`, with the best that one step can do for `all_equal`."""
    learner.machine.set_weights(checkpoint.weights)
    learner.machine.cell.symbol_bias.assign([100.0, 0.0])
    checkpoint.weights = learner.machine.get_weights()
    checkpoint.losses.append(2.0)


def all_equal(a):
    return [int(len(set(a)) == 1)]


@pytest.mark.parametrize(
    ("function", "cause", "advance"),
    [
        (all_equal, "(100.00|99.9.)% of the held-out.*validation", learn_to_write_zero),
        pytest.param(all_equal, "validation", Learner.advance, marks=pytest.mark.exhaustive),
        (sorted, "max_steps", Learner.advance),
    ],
)
def test_too_few_steps_give_no_formula(function, cause, advance, monkeypatch):
    monkeypatch.setattr(Learner, "advance", advance)
    with pytest.warns(UserWarning, match=f"not learned.*{cause}"):
        result = estimate_complexity(function, lengths=[6], max_steps=1, updates=600, units=8)
    assert (result.formula, result.big_o, result.steps) == (None, None, {})
    assert not result.learned and "not learned" in str(result)


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda a: [1 // a[0]], {}, "ZeroDivisionError"),
        (algorithms.add, {}, "`inputs`=1"),
        (lambda a: [random.randrange(10)], {}, "not deterministic"),
        (lambda a: [x / 2 for x in a], {}, "float"),
        (lambda a: [str(x) for x in a], {}, "integers"),
        (lambda a: [x - 5 for x in a], {}, "non-negative"),
        (lambda a: [10**30], {}, "digits"),
        (max, {}, "list of integers"),
        (lambda a: [], {}, "empty"),
        (lambda a: sorted(set(a)), {}, "depend on n only"),
        ("sorted", {}, "callable"),
        (sorted, {"lengths": [10**9]}, "GB"),
        (sorted, {"lengths": range(1, 10**12)}, "lengths"),
        (lambda a: [0] * 2 ** len(a), {"lengths": range(4, 60)}, "GB"),
        (sorted, {"lengths": []}, "lengths"),
        (sorted, {"lengths": [0, 4]}, "lengths"),
        (sorted, {"lengths": 5}, "lengths"),
        (sorted, {"symbols": 10**9}, "symbols"),
        (sorted, {"max_steps": 0}, "max_steps"),
        (sorted, {"untis": 8}, "untis"),
        (sorted, {"read_heads": (1, 1)}, "read_heads"),
        (sorted, {"directions": (1, 1)}, "needs `read_heads`"),
        (sorted, {"state_grid": -1}, "state_grid"),
    ],
)
def test_bad_input_is_named(function, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        estimate_complexity(function, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "law"), [("pool", n + 1), ("outer", n**2), ("max", n), ("reverse", n + 1)]
)
def test_the_defaults(name, law):
    function, inputs, lengths = {**algorithms.PAPER, **algorithms.OTHERS}[name]
    result = estimate_complexity(function, inputs=inputs, lengths=lengths, seed=10)
    assert result.formula == law and result.exact_match >= 0.9999 and result.failed_at is None
    assert result.program is not None
