"""Learned machines, against plain Python and against their own tables."""

import keras
import numpy as np
import pytest
from helpers import ROOT, numpy, random_value_machine
from running import FAILED, in_c, in_python

from keras_nsr import Estimate, ValueMachine, to_source
from keras_nsr.mrcn.estimate.data import Dataset, Oracle
from keras_nsr.mrcn.estimate.extraction import extracted
from keras_nsr.mrcn.program import rules
from keras_nsr.tasks.algorithms import add


@pytest.mark.exhaustive
def test_long_addition():
    model = keras.saving.load_model(ROOT / "saved_models/complexity_add.keras")
    data = Dataset(Oracle(add), 2, [3, 4], 10, True, np.random.default_rng(0), lambda *_: None)
    estimate = Estimate(model=model, program=extracted(model.layers[-1], data, lambda text: None))
    python, c = in_python(estimate), in_c(estimate)
    for n in (1, 2, 3, 500):
        a, b = np.random.default_rng(n).integers(10, size=(2, n)).tolist()
        assert python(a, b) == c(a, b, n, [0] * (n + 1)) == add(a, b)
    for a, b in [([10], [1]), ([2**32], [1]), ([], [])]:
        assert python(a, b) is c(a, b, len(a), [0] * 2) is FAILED


@pytest.mark.parametrize("seed", range(7))
def test_any_value_machine(seed, monkeypatch):
    if seed == 4:  # so that its decisions compare sums
        monkeypatch.setattr(rules, "_MOST_CASES", 2)
    machine = random_value_machine(seed, exact=True)
    kernel, first_moves = machine.get_weights()
    asked = np.random.default_rng(seed).random(kernel.shape[:2]) < 0.2  # as after pruning
    machine.set_weights([kernel * asked[..., None], first_moves])
    python, c = in_python(machine), in_c(machine)
    for n in (1, 5):
        x = np.random.default_rng(n).integers(4, size=(5, len(machine.wiring.read_heads), n)) / 2
        for lists, expected in zip(x.tolist(), numpy(machine(x)).tolist(), strict=True):
            assert python(*lists) == c(*lists, n, [0] * len(expected)) == expected
    assert python(*[[1.0, np.nan]] * x.shape[1]) is FAILED


def test_what_has_no_table_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="no `program`.*it counts"):
        to_source(Estimate(why_no_program="it counts."), "python")
    with pytest.raises(ValueError, match="loop"):
        to_source(Estimate(), "sql")
    with pytest.raises(ValueError, match="its `Estimate`"):
        to_source(keras.saving.load_model(ROOT / "saved_models/complexity_add.keras"), "c")


@pytest.mark.parametrize("steps", ["n * log2(n + 1)", "ceil(n / 3) + n / 2"])
def test_a_count_of_steps_that_is_not_whole_is_rounded(steps):
    machine = ValueMachine("n", steps=steps, read_heads=(1,), write_heads=2, states=2, exact=True)
    machine.build((None, 1, None))
    rng = np.random.default_rng(0)
    kernel, first_moves = (rng.integers(-999, 999, w.shape) for w in machine.weights)
    machine.set_weights([kernel * (rng.random(kernel.shape[:2]) < 0.2)[..., None], first_moves])
    python, c = in_python(machine), in_c(machine)
    x = rng.integers(9, size=(5, 1, 5)) / 2
    for lists, expected in zip(x.tolist(), numpy(machine(x)).tolist(), strict=True):
        assert python(*lists) == c(*lists, 5, [0] * len(expected)) == expected
