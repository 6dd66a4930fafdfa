"""A hardened MRCN as a table."""

from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_nsr import MRCN, Estimate, MRCNCell
from keras_nsr.mrcn.estimate.data.dataset import Dataset
from keras_nsr.mrcn.estimate.data.oracle import Oracle
from keras_nsr.mrcn.estimate.tables import extraction, merging
from keras_nsr.mrcn.estimate.tables.extraction import NoTable
from keras_nsr.mrcn.estimate.tables.symbol_listing import listing
from keras_nsr.mrcn.estimate.tables.transitions import Action, Cell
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


def test_addition_is_two_states_and_the_state_is_the_carry(table):
    assert table.states == 2
    for carry, actions in enumerate(table.transitions):
        for (a, b, out), action in actions.items():
            if not out.is_last:
                assert (action.state, action.writes[0][1]) == divmod(
                    a.symbol + b.symbol + carry, 10
                )
    assert "      1  9    0    1    2" in str(table) and str(table).count("b=9") == 1


@given(st.integers(0, 10**300), st.integers(0, 10**300))
def test_the_table_adds_as_python_does(table, a, b):
    n = len(str(max(a, b)))
    digits = table.answer([[int(digit) for digit in f"{x:0{n}}"[::-1]] for x in (a, b)])
    assert int("".join(map(str, digits[::-1]))) == a + b


def test_run_uses_the_table_and_the_machine_where_that_has_no_entry(model, table):
    first, *others = table.transitions
    nines = {seen: action._replace(writes=((2, 9),)) for seen, action in first.items()}
    assert Estimate(model=model, program=replace(table, transitions=[nines, *others])).run(
        [1, 2], [3, 4]
    ) == [9, 9, 9]
    empty = Estimate(model=model, program=replace(table, transitions=[{}]))
    assert empty.run([1, 2], [3, 4]) == [4, 6, 0]


def test_a_table_that_fails_on_longer_inputs_is_none(table):
    def drifting(a, b):
        return add(a, b) if len(a) < 20 else [0] * (len(a) + 1)

    assert extraction.checked(table, examples(add), 40, silent).checked_up_to == 40
    with pytest.raises(NoTable, match="fits the lengths of training, but not n = 20"):
        extraction.checked(table, examples(drifting), 40, silent)


def test_too_many_states_are_a_reason(model, monkeypatch):
    monkeypatch.setattr(merging, "MAX_STATES", 1)
    monkeypatch.setattr(extraction, "_COMPLETE", 100)
    with pytest.raises(NoTable, match="more than .* states"):
        extraction.extracted(model.layers[-1], examples(add), silent)


def test_gaussian_pointers_are_a_reason():
    machine = MRCN("n + 1", read_heads=(1, 1), addressing="gaussian", exact=True)
    with pytest.raises(NoTable, match="heads that shift"):
        extraction.extracted(machine, examples(add), silent)


def test_a_listing_says_how_many_columns_it_leaves_out():
    writer = Cell(None, False, False)
    copies = {(Cell(s, False, False), writer): Action(((1, s),), (1, 1), 0) for s in range(20)}
    layout = MRCNCell(symbols=20, output_symbols=20, read_heads=(1,)).layout
    *_, moves, header, row = listing([copies], layout).splitlines()
    assert moves == "  the heads move → →" and header.endswith("a=15  ... and 4 more")
    assert row.split() == ["0", *map(str, range(16))]
