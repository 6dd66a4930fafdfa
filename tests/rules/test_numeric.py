import numpy as np
import pytest
import sympy
from helpers import integers
from hypothesis import given
from hypothesis import strategies as st

from keras_nsr import explain, learn_rule
from keras_nsr.routine.tidying import tidy
from keras_nsr.tasks import piecewise, tables

A, B, C = sympy.symbols("x:3")


@given(
    st.lists(st.integers(-3, 3), min_size=4, max_size=4).filter(any), st.integers(-(10**6), 10**6)
)
def test_sums_of_integers_are_exact(coefficients, constant):
    x, far = integers(60, 4), integers(20, 4, -(10**17), 10**17)
    predicted = learn_rule(x, x @ coefficients + constant, seed=0).predict(far)
    assert predicted.dtype == "int64" and (predicted == far @ coefficients + constant).all()


def test_timestamps_and_fractions():
    stamps = integers(200, 3, 16 * 10**17, 17 * 10**17)
    assert learn_rule(stamps, stamps[:, 0] - stamps[:, 2] + 5).expression == A - C + 5
    x = np.random.default_rng(0).normal(size=(200, 3))
    assert learn_rule(x, 0.37 * x[:, 0] - x[:, 1] + 1.5).expression == 0.37 * A - B + 1.5


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, c, d, e: abs(a - b),
        lambda a, b, c, d, e: max(c, e),
        lambda a, b, c, d, e: b + 10 if a >= 5 else b,
        piecewise.g,  # one row in twenty takes its first branch here
    ],
)
def test_two_branches(function):
    x, far = integers(800, 5), tables.close_calls(500, 5, 10**17, np.random.default_rng(0))
    rule = learn_rule(x, [function(*row) for row in x.tolist()], seed=0)
    assert rule.score == 1 and isinstance(rule.expression, sympy.Piecewise)
    assert rule.predict(far).tolist() == [function(*row) for row in far.tolist()]
    assert explain(rule.model) == tidy(rule.expression)


def test_a_few_wrong_answers_do_not_change_the_rule():
    x, y = piecewise.training_set("f", np.random.default_rng(0))
    rule = learn_rule(x, np.where(np.arange(len(y)) % 23 == 0, 999, y), seed=0)
    assert rule.fits and (rule.predict(x) == y).all()


def test_given_names_are_matched_and_overflow_is_refused():
    x = integers(100, 2)
    rule = learn_rule(x, 1000 * x[:, 0] + x[:, 1], feature_names=["a", "b"])
    assert rule.predict({"b": [1], "a": [2]}).tolist() == [2001]
    with pytest.raises(ValueError, match="lacks.*'a'"):
        rule.predict({"b": [1], "A": [2]})
    with pytest.raises(ValueError, match="row 1 overflows"):
        rule.predict([[1, 1], [10**16, 2]])


def test_one_array_cannot_hold_large_integers_beside_floats():
    rows = [[a + 2**60, b + 2**60, a / 7] for a, b in integers(100, 2).tolist()]
    rule = learn_rule(rows, [a - b for a, b, _ in rows])
    assert rule.predict(rows).tolist() == [a - b for a, b, _ in rows]
    with pytest.raises(ValueError, match="would round"):
        rule.inputs(rows)
