"""Programs that give their labels, as a person would write them."""

import numpy as np
import pytest
from programs import LOOP, interpreted, written

from keras_nsr.search.programs.layout import Layout
from keras_nsr.search.programs.plainness import plainest
from keras_nsr.search.programs.probing import Sequences

TABLE = Layout(features=2, history=0, registers=1, units=1, is_loop=False)
ONE = {"one": 1}


def shown(layout, items):
    return Sequences.of(layout, items, np.ones(items.shape[:2], bool))


@pytest.mark.parametrize(
    ("values", "learned", "plain"),
    [
        ([0, 1], 0.668, ({"x0": 1}, ONE, {})),
        (range(30), 12.3, ({"x0": 1, "one": -12}, ONE, {})),
        (range(200), 99, ({"x0": -1, "one": 100}, {}, ONE)),
        ([0.3, 18.2, 21.7], 18.91, ({"x0": 1, "one": -20}, ONE, {})),
        (np.arange(100, dtype="float32") / 100, 0.295, ({"x0": -1, "one": 0.3}, {}, ONE)),
        (np.arange(100, dtype="float32") / 100, 0.305, ({"x0": 1, "one": -0.3}, ONE, {})),
    ],
    ids=["0 or 1", "whole", "at least 100", "a gap", "at least 0.3", "above 0.3"],
)
def test_a_threshold_is_the_roundest_that_the_rows_allow(values, learned, plain):
    items = np.repeat(np.array(values)[:, None, None], 2, axis=2)
    program = written(TABLE, r0=({"x0": 1, "one": -learned}, ONE, {}))
    assert np.array_equal(plainest(program, shown(TABLE, items)), written(TABLE, r0=plain))


def test_a_threshold_keeps_clear_of_a_tie_that_floats_would_round():
    tenths = np.arange(10) / 10
    items = np.stack(np.meshgrid(tenths, tenths), axis=-1).reshape(-1, 1, 2)
    program = written(TABLE, r0=({"x0": 1, "x1": 1, "one": -1.0321}, ONE, {}))
    assert plainest(program, shown(TABLE, items))[0, 0, -1] == -1.05


@pytest.mark.parametrize("sign", [1, -1])
def test_a_thermostat_gets_its_two_thresholds(sign):
    items = np.random.default_rng(0).uniform(17, 24, (300, 6, 1))
    learned = written(LOOP, r2=({"x0": -sign, "r2": 2, "one": 19.5001}, ONE, {}))
    plain = plainest(learned, shown(LOOP, sign * items))
    assert sorted(np.abs(plain[1:, 0, -1])) == [19.5, 21.5]
    temperatures = sign * np.array([[20], [19], [21.4], [22], [20], [-1e9], [1e9]])
    assert interpreted(plain, LOOP, temperatures.tolist()) == [[0], [1], [1], [0], [0], [1], [0]]


def test_a_flag_without_a_memory_is_no_latch():
    items = np.random.default_rng(0).uniform(17, 24, (300, 6, 1))
    program = written(LOOP, r2=({"x0": 1, "one": -20}, ONE, {}))
    assert np.array_equal(plainest(program, shown(LOOP, items)), program)
