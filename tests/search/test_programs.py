"""Running, editing and searching programs in NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from programs import KADANE, LOOP, interpreted, larger, random_program, written

from keras_nsr.search.programs.annealing import Annealer, with_thresholds_tuned
from keras_nsr.search.programs.examples import Examples
from keras_nsr.search.programs.layout import (
    Layout,
    run,
    windows,
    without_dead_code,
)
from keras_nsr.search.programs.mutations import Mutator
from keras_nsr.search.programs.rounding import rounded
from keras_nsr.search.programs.shortening import lengths, shortest
from keras_nsr.tasks.programs import LOOPS

LAYOUTS = st.sampled_from([LOOP, Layout(2, 2, 4, 2, True), Layout(3, 0, 3, 1, False)])
SEEDS = st.integers(0, 10**6)


def items_for(layout, seed, rows=20):
    steps = 5 if layout.is_loop else 1
    return np.random.default_rng(seed).integers(-9, 10, (rows, steps, layout.features))


def examples_of(layout, x, y):
    return Examples.of(layout, x, y, np.ones(x.shape[:2], bool))


@given(LAYOUTS, SEEDS)
def test_run_is_the_interpreter_with_or_without_dead_code(layout, seed):
    program, items = random_program(layout, seed), items_for(layout, seed)
    expected = [interpreted(program, layout, sequence) for sequence in items.tolist()]
    both = np.array([program, without_dead_code(program, layout)])
    for outputs in run(both, windows(items.astype("float64"), layout.history), layout):
        assert outputs.transpose(2, 0, 1).tolist() == expected


def test_dead_registers_become_zeros():
    assert without_dead_code(KADANE, LOOP).any(axis=(1, 2)).tolist() == [False, True, True]


@given(LAYOUTS, SEEDS)
def test_mutants_are_whole_and_mostly_new(layout, seed):
    items, program = items_for(layout, seed), random_program(layout, seed)
    examples = examples_of(layout, items, items[..., :1].repeat(layout.units, axis=-1))
    parents = np.repeat(program[None], 200, axis=0)
    mutants = Mutator(examples, np.random.default_rng(seed)).mutants(parents)
    assert (parents == program).all()
    assert not (mutants % 1).any() and not mutants[:, ~layout.usable()].any()
    assert (mutants != program).any(axis=(1, 2, 3)).mean() > 0.6


@given(LAYOUTS, SEEDS)
def test_the_shortest_program_gives_the_same_answers(layout, seed):
    program, items = random_program(layout, seed, density=0.15), items_for(layout, seed)
    labels = np.array([interpreted(program, layout, sequence) for sequence in items.tolist()])
    short = shortest(program, examples_of(layout, items, labels))
    assert [interpreted(short, layout, sequence) for sequence in items.tolist()] == labels.tolist()
    assert np.count_nonzero(short.any(axis=(1, 2))) <= np.count_nonzero(program.any(axis=(1, 2)))


def test_shortening_drops_what_small_numbers_hide_and_turns_signs():
    x, y = LOOPS["largest subarray"].examples(300, 6, np.random.default_rng(0))
    clumsy = written(
        LOOP,
        r0=({"x0": 1, "one": -50}, {"one": 50}, {"x0": 1}),  # no item is above 50
        r1=({"r0": 1, "r1": -1, "one": 1}, {"r1": 1, "r0": -1}, {}),  # minus the run
        r2=larger({"r1": -1}, {"r2": 1}),
    )
    examples = examples_of(LOOP, x, y)
    assert not examples.errors(clumsy[None]).any()
    short, kadane = shortest(clumsy, examples), without_dead_code(KADANE, LOOP)
    assert lengths(short, 1) == lengths(kadane, 1) and (short[:, 1:] >= 0).all()


def test_a_cost_is_zero_only_where_every_label_is_met():
    x, y = LOOPS["largest subarray"].examples(50, 6, np.random.default_rng(0))
    y[7, 2] += 1
    counted = np.ones(x.shape[:2], bool)
    assert Examples.of(LOOP, x, y, counted).costs(KADANE[None]) > 0
    counted[7, 2] = False
    assert Examples.of(LOOP, x, y, counted).costs(KADANE[None]) == 0


def test_annealing_finds_a_remainder_from_a_running_sum():
    rng = np.random.default_rng(0)
    loop = LOOPS["sum mod 5"]
    annealer = Annealer(examples_of(LOOP, *loop.examples(200, 6, rng)), rng)
    found = annealer.improve(written(LOOP, r2=({}, {"r2": 1, "x0": 1}, {"r2": 1, "x0": 1}))[None])
    assert found.is_exact and not found.was_given
    x, y = loop.examples(1, 500, rng)
    assert interpreted(found.program, LOOP, x[0].tolist()) == y[0].tolist()


@pytest.mark.exhaustive
def test_annealing_finds_the_round_constant_on_floats():
    rng, layout = np.random.default_rng(0), Layout(1, 0, 1, 1, False)
    x = rng.random((500, 1, 1)).astype("float32")
    examples = examples_of(layout, x, np.where(x > 0.3, x - np.float32(0.25), 0))
    near = written(layout, r0=({"x0": 1, "one": -0.31}, {"x0": 1, "one": -0.243}, {}))
    found = Annealer(examples, rng).improve(examples.on_grid(near[None]))
    assert sorted(np.abs(examples.off_grid(found.program)[0, :, -1])) == [0, 0, 0.25, 0.3]


@pytest.mark.parametrize(("constant", "whole"), [(0.02, 0), (-0.02, 0), (0.2, 1), (-1.1, -2)])
def test_rounding_scales_a_condition_and_keeps_its_verdicts(constant, whole):
    layout = Layout(2, 0, 1, 1, False)
    condition = {"x0": 0.4, "x1": -0.37, "one": constant}
    soft = written(layout, r0=(condition, {"x0": 0.95}, {"x1": 0.37}))
    expected = written(layout, r0=({"x0": 1, "x1": -1, "one": whole}, {"x0": 1}, {"x1": 0.37}))
    assert np.array_equal(rounded(soft, np.arange(5), reach=0.2), expected)


def test_rounding_takes_a_blurred_minimum_for_a_minimum():
    layout = Layout(2, 0, 1, 1, False)
    soft = written(layout, r0=({"x0": -1, "x1": 0.93, "one": 0.4}, {"x0": 1}, {"x1": 0.99}))
    expected = written(layout, r0=({"x0": -1, "x1": 1}, {"x0": 1}, {"x1": 1}))
    assert np.array_equal(rounded(soft, np.linspace(1, 10, 50)), expected)


def test_a_program_is_shortened_though_a_few_labels_are_wrong():
    rng = np.random.default_rng(0)
    x, y = LOOPS["floored balance"].examples(300, 6, rng)
    y = y + 7 * (rng.random(y.shape) < 0.04)
    clumsy = written(
        LOOP,
        r1=larger({"r2": -1, "x0": -1}, {}),
        r2=({}, *[{"r2": 1, "x0": 1, "r1": 1}] * 2),
    )
    found = Annealer(examples_of(LOOP, x, y), rng).improve(clumsy[None], budget=0)
    plain = written(LOOP, r2=larger({"r2": 1, "x0": 1}, {}))
    assert not found.is_exact and found.was_given
    assert lengths(found.program, 1) == lengths(plain, 1)
    x, y = LOOPS["floored balance"].examples(1, 100, rng)
    assert interpreted(found.program, LOOP, x[0].tolist()) == y[0].tolist()


def test_a_threshold_that_is_a_little_off_is_tuned():
    x, layout = np.arange(3000).reshape(-1, 1, 1), Layout(1, 0, 1, 1, False)
    near = written(layout, r0=({"x0": 1, "one": -1500}, {"one": 1}, {}))
    assert with_thresholds_tuned(near, examples_of(layout, x, x > 1737))[0, 0, -1] == -1737


def test_a_float32_item_ties_with_the_decimal_that_it_stands_for():
    x, layout = (
        (np.arange(100) / 100).astype("float32").reshape(-1, 1, 1),
        Layout(1, 0, 1, 1, False),
    )
    for tie in range(1, 99):
        examples = examples_of(layout, x, np.arange(100).reshape(x.shape) > tie)
        program = written(layout, r0=({"x0": 1, "one": -tie / 100}, {"one": 1}, {}))
        assert examples.are_met_by(examples.on_grid(program))
