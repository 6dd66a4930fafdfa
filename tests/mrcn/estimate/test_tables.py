"""A hardened MRCN as a table."""

import gc
import pickle
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from keras_nsr import MRCN, Estimate
from keras_nsr.mrcn.estimate import extraction
from keras_nsr.mrcn.estimate.data import Dataset, Oracle
from keras_nsr.mrcn.estimate.extraction import NoTable
from keras_nsr.mrcn.estimate.profile import profiles_of
from keras_nsr.mrcn.estimate.scoring import check_longer_inputs
from keras_nsr.mrcn.program.frame import Action, Frame, Sight
from keras_nsr.mrcn.program.program import MachineProgram
from keras_nsr.mrcn.program.step import table_of, table_step
from keras_nsr.tasks.algorithms import add

pytestmark = pytest.mark.xdist_group("tables")
SAVED = Path(__file__).parents[3] / "saved_models/complexity_add.keras"


def examples(function):
    rng = np.random.default_rng(0)
    return Dataset(Oracle(function), 2, [4, 5], 10, True, rng, check_size=lambda *sizes: None)


def silent(text):
    pass


@pytest.fixture(scope="module")
def model():
    return keras.saving.load_model(SAVED)


@pytest.fixture(scope="module")
def table(model):
    return extraction.extracted(model.layers[-1], examples(add), silent)


def test_garbage_is_collected_again_after_a_table_is_given_up(model, monkeypatch):
    monkeypatch.setattr(extraction, "MAX_STATES", 0)
    with pytest.raises(NoTable, match="more than 0 states"):
        extraction.extracted(model.layers[-1], examples(add), silent)
    assert gc.isenabled()


def test_the_profiles_of_several_lengths_are_those_of_their_traces(model):
    machine, data = model.layers[-1], examples(add)
    cases, steps = {n: data.training(n, 1500) for n in (4, 5)}, {4: 6, 5: 8}
    for n, profile in profiles_of(machine, cases, steps).items():
        outputs = np.array([snapshot.output for snapshot in machine.trace(cases[n].x, steps[n])])
        assert np.array_equal(profile.wrong, (outputs != cases[n].y).sum(axis=2))
        assert np.array_equal(profile.blank, (outputs < 0).sum(axis=2))


def test_addition_is_two_states_and_the_state_is_the_carry(table):
    assert table.states == 2
    for (carry, a, b, *_, out_is_last), (digit, *_, state) in table_of(table.step).entries.items():
        if not out_is_last:
            assert (state, digit) == divmod(a + b + carry, 10)
    assert "      1  9    0    1    2" in str(table) and str(table).count("b=9") == 1


@given(st.integers(0, 10**300), st.integers(0, 10**300))
def test_the_table_adds_as_python_does(table, a, b):
    n = len(str(max(a, b)))
    digits = table.answer([[int(digit) for digit in f"{x:0{n}}"[::-1]] for x in (a, b)])
    assert int("".join(map(str, digits[::-1]))) == a + b


def test_many_cases_are_answered_at_once_and_after_pickling(table):
    x = np.random.default_rng(0).integers(10, size=(50, 2, 6))
    again = pickle.loads(pickle.dumps(table))
    assert again.answers(x).tolist() == [add(a, b) for a, b in x.tolist()]
    assert str(again) == str(table)


def test_run_uses_the_table_and_the_machine_where_that_has_no_entry(model, table):
    first, inside, last = (True, False), (False, False), (False, True)
    sights = [
        Sight((1, 3), (first, first, first)),
        Sight((2, 4), (last, last, inside)),
        Sight((1, 3), (first, first, last)),
    ]
    step = table_step(table.frame, [dict.fromkeys(sights, Action((9,), (1, 1, 1), 0))])
    nines = Estimate(model=model, program=replace(table, step=step))
    assert nines.run([1, 2], [3, 4]) == [9, 9, 9]
    assert nines.run([1, 2], [3, 5]) == [4, 7, 0]


def test_a_table_that_fails_on_longer_inputs_is_none(model, table):
    def drifting(a, b):
        return add(a, b) if len(a) < 20 else [0] * (len(a) + 1)

    right, wrong = Estimate(model=model, program=table), Estimate(model=model, program=table)
    check_longer_inputs(right, examples(add), 40, silent)
    check_longer_inputs(wrong, examples(drifting), 40, silent)
    assert (right.program.checked_up_to, right.checked_up_to, right.failed_at) == (40, 40, None)
    assert (wrong.program, wrong.checked_up_to, wrong.failed_at) == (None, 10, 20)
    assert "fits the lengths of training, but not n = 20" in wrong.why_no_program


def test_too_many_states_are_a_reason(model, monkeypatch):
    monkeypatch.setattr(extraction, "MAX_STATES", 1)
    monkeypatch.setattr(extraction, "_COMPLETE", 100)
    with pytest.raises(NoTable, match="more than .* states"):
        extraction.extracted(model.layers[-1], examples(add), silent)


def test_gaussian_pointers_are_a_reason():
    machine = MRCN("n + 1", read_heads=(1, 1), addressing="gaussian", exact=True)
    with pytest.raises(NoTable, match="heads that shift"):
        extraction.extracted(machine, examples(add), silent)


def test_a_listing_says_how_many_columns_it_leaves_out():
    n = sympy.Symbol("n")
    frame = Frame((1,), 1, n, n, first_moves=(0, 0), in_place=False)
    copies = {Sight((s,), ((False, False),) * 2): Action((s,), (1, 1), 0) for s in range(20)}
    *_, moves, header, row = str(MachineProgram(table_step(frame, [copies]), frame)).splitlines()
    assert moves == "  the heads move → →" and header.endswith("a=15  ... and 4 more")
    assert row.split() == ["0", *map(str, range(16))]
