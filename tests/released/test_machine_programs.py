"""Programs with several heads, pickled by 0.2.0 (commit 81339a6). Never rewrite them."""

import pickle
from pathlib import Path

import numpy as np
from helpers import numpy


def load(name):
    return pickle.loads((Path(__file__).parent / "0.2.0" / f"{name}.pickle").read_bytes())


def test_a_table_that_works_in_place_with_four_heads():
    program = load("in_place_estimate").program  # of `2 - x`, on three symbols
    items = [0, 1, 2, 2, 0] * 6
    assert program.answer([items]) == [2 - item for item in items]
    assert (program.states, program.checked_up_to) == (1, 20)
    assert "The heads are a1, a2, out1, out2." in str(program)


def test_rules_with_three_states_and_a_register():
    estimate = load("three_state_estimate")  # with random weights
    x = np.random.default_rng(0).integers(4, size=(2, 2, 2)).astype("float32")
    assert [estimate.run(*lists) for lists in x] == numpy(estimate.model(x)).tolist()
    assert str(estimate.program).startswith("3 states, from 0 on. The heads are a, b, out1, out2")
