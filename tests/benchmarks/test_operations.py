"""The count of operations, and the oracles to which learned loops are compared."""

import numpy as np
import pytest

from benchmarks.programs import ORACLES, operations
from keras_nsr.tasks.programs import LOOPS


@pytest.mark.parametrize("name", LOOPS)
def test_each_oracle_is_its_loop(name):
    (x,), (y,) = LOOPS[name].examples(1, 50, np.random.default_rng(0))
    variables = {"Max": max, "Min": min, "r": 0, "y": 0}
    for (item,), (answer,) in zip(x, y, strict=True):
        variables["x"] = item
        exec(ORACLES[name], variables)
        assert variables["y"] == answer


def test_python_and_explain_count_alike():
    printed = (
        "r0 = Piecewise((r0 + 1, x > 0), (0, True))  # starts at 0\nr1 = Max(r0, r1)\nout = r1"
    )
    assert operations(printed) == operations(ORACLES["longest run"]) == 3
