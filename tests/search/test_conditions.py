import numpy as np
import pytest
import sympy

from keras_nsr.search.conditions.find import find_logic
from keras_nsr.search.conditions.vote import find_vote

X = sympy.Symbol("x")


def by_logic(column, verdicts):
    return find_logic([column], verdicts, np.ones(len(column)), [(0, None)], constants=True)


def by_vote(column, verdicts):
    logits = np.where(verdicts, 4.0, -4.0)
    return find_vote([column], logits, [(0, None)], 3, constants=True, signs_only=True)


@pytest.mark.parametrize("find", [by_logic, by_vote])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("values", "cut", "written"),
    [
        ([0, 1], 0.668, "x > 0"),
        (range(100), 41.37, "x > 41"),
        (range(3, 90, 7), 41.37, "x > 40"),
        ([17.213, 18.871, 19.4937, 19.5112, 20.73, 22.19], 19.504, "x > 19.5"),
    ],
)
def test_a_threshold_is_the_roundest_that_the_rows_allow(find, dtype, values, cut, written):
    column = np.resize(np.array(values, dtype), 300)
    assert str(find(column, column > cut).formula([X])) == written
