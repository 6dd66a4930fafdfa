"""The layer against the table, and both against a plain reading of the documented machine."""

import itertools

import keras
import numpy as np
import pytest
from helpers import numpy, random_value_machine
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_nsr
from keras_nsr import ValueMachine
from keras_nsr.mrcn.program import rules
from keras_nsr.mrcn.program.rules import HardWeights


def documented_run(machine, lists):
    wiring, (kernel, first_moves) = machine.wiring, machine.get_weights()
    n, width = len(lists[0]), machine.compute_output_shape((1, 1, len(lists[0])))[1]
    output = [lists[0][min(i, n - 1)] for i in range(width)]
    columns = [lists[c] for c in wiring.columns] + [output] * wiring.write_heads
    places = [(move.argmax() - 1) % len(c) for move, c in zip(first_moves, columns, strict=True)]
    registers, state = [lists[0][0]] * wiring.registers, 0
    for _ in range(machine.steps_at(n)):
        values = [column[place] for column, place in zip(columns, places, strict=True)] + registers
        signs = [int(a > b) - int(a < b) for a, b in itertools.combinations(values, 2)]
        bits = [*signs, *(s == 0 for s in signs), *(place == 0 for place in places)]
        bits += [place == len(c) - 1 for place, c in zip(places, columns, strict=True)] + [1]
        logits = np.array(bits, float) @ kernel[state]
        moves, sources, state = wiring.parted([logits[d].argmax() for d in wiring.decisions])
        for head in range(wiring.readers, wiring.heads):
            if (source := sources[head - wiring.readers]) != head:
                output[places[head]] = values[source]
        registers = [values[source] for source in sources[wiring.write_heads :]]
        places = [(p + m - 1) % len(c) for p, m, c in zip(places, moves, columns, strict=True)]
    return output


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.integers(1, 6))
def test_the_layer_and_the_table_are_the_documented_machine(seed, n):
    machine = random_value_machine(seed, exact=True)
    x = np.random.default_rng(seed).integers(4, size=(5, len(machine.wiring.read_heads), n))
    x = x + 2**62  # which no float tells apart
    expected = [documented_run(machine, lists) for lists in x.tolist()]
    assert numpy(machine(x)).tolist() == expected
    assert [run.output for run in HardWeights.of(machine).runs(x)] == expected


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("most_cases", [2_000, 2])
def test_the_program_is_the_documented_machine(seed, most_cases, monkeypatch):
    """With its decisions as rules, and as sums where they have too many cases."""
    monkeypatch.setattr(rules, "_MOST_CASES", most_cases)
    machine, rng = random_value_machine(seed, exact=True), np.random.default_rng(seed)
    kernel, first_moves = machine.get_weights()
    machine.set_weights([kernel * (rng.random(kernel.shape[:2]) < 0.2)[..., None], first_moves])
    program = HardWeights.of(machine).program()
    x = rng.integers(4, size=(2, len(machine.wiring.read_heads), 3)) + 2**62
    expected = [documented_run(machine, lists) for lists in x.tolist()]
    assert [program.answer(lists) for lists in x.tolist()] == expected
    assert program.answers(x).tolist() == expected
    assert ("more cases than can be listed" in str(program)) == (most_cases == 2)


@pytest.mark.parametrize("seed", range(4))
def test_a_sure_soft_machine_is_the_hardened_one(seed):
    soft, hard = random_value_machine(seed, scale=100), random_value_machine(seed, exact=True)
    # Two values only, so that every register is saturated or exactly zero.
    x = np.random.default_rng(seed).integers(2, size=(6, len(soft.wiring.read_heads), 7)) * 1e6
    np.testing.assert_allclose(numpy(soft(x)), numpy(hard(x)), atol=1)


def test_infinities_are_moved_like_any_number():
    machine = random_value_machine(0, exact=True)
    lists = [[np.inf, 1.0, -np.inf, 0.5]]
    assert numpy(machine(np.array([lists]))).tolist() == [documented_run(machine, lists)]


def test_a_compiled_call_spoils_the_example_with_nan():
    model = keras.Sequential([keras.Input((1, None)), random_value_machine(0, exact=True)])
    found = model.predict_on_batch(np.array([[[1, np.nan, 2]], [[3, 1, 2]]], "float32"))
    assert np.isnan(found[0]).all() and set(found[1]) <= {1, 2, 3}


def test_too_many_steps_are_refused_before_the_first():
    with pytest.raises(ValueError, match="limit is 16,777,216"):
        ValueMachine(steps="n^2", exact=True)(np.zeros((1, 1, 5000)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"read_heads": 1}, "read_heads"),
        ({"read_heads": (0,), "registers": 0}, "from 2 to 12"),
        ({"registers": 100}, "from 2 to 12"),
        ({"states": 0}, "states"),
        ({"steps": "a*n"}, "on n only"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        ValueMachine(**options)


@pytest.mark.exhaustive
def test_it_learns_in_a_model_of_your_own():
    x = np.random.default_rng(0).normal(size=(500, 1, 5)).astype("float32")
    y = np.maximum.accumulate(x[:, 0], axis=1)
    model = keras.Sequential([keras.Input((1, None)), ValueMachine()])
    model.compile(keras.optimizers.Adam(0.1), "mae")
    keras_nsr.train(model, x, y, steps=300, batch_size=32, starts=16, verbose=0)
    far = np.random.default_rng(1).normal(0, 1e12, (3, 1, 200)).astype("float32")
    found = numpy(keras_nsr.harden(model, x, y)(far))
    np.testing.assert_array_equal(found, np.maximum.accumulate(far[:, 0], axis=1))
