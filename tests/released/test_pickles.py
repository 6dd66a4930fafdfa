"""Pickles written by 0.1.0 (format 1, commit 6cab249) still load and answer. Never rewrite them."""

import pickle
from pathlib import Path

import numpy as np
import sympy
from helpers import numpy

import keras_nsr

N = sympy.Symbol("n")


def load(name):
    return pickle.loads((Path(__file__).parent / "pickles" / f"{name}.pickle").read_bytes())


def test_a_yes_no_rule_on_named_columns():
    rule = load("yes_no_rule")
    x = {"budget": [10**18, 10**18, 1], "cost": [10**18 + 1, 10**18, 2], "age": [65, 65, 64]}
    assert isinstance(rule, keras_nsr.Rule)
    assert str(rule) == "(age >= 65) & (cost > budget)\nRight on 100% of 80 held-out rows."
    assert rule.predict(x).tolist() == [True, False, False]
    assert numpy(rule.model(rule.inputs(x))).tolist() == [[1], [0], [0]]


def test_a_numeric_rule_on_an_array():
    rule = load("numeric_rule")
    x = np.array([[10**18 + 1, 3], [3, 10**18 + 1]])
    assert (rule.score, rule.held_out, rule.fits) == (1, 80, True)
    assert rule.predict(x).tolist() == [10**18 - 2] * 2
    assert numpy(rule.model(rule.inputs(x))).tolist() == [[10**18 - 2]] * 2


def test_a_complexity_fit():
    fit = load("complexity_fit")
    assert isinstance(fit, keras_nsr.ComplexityFit)
    assert str(fit) == "O(n**2): n**2/2 - n/2 (exact)."
    assert (fit.predict(1000), fit.ambiguous) == (499_500, False)


def test_an_estimate():
    estimate = load("estimate")  # of `lambda a: [min(a)]`, on four symbols
    assert isinstance(estimate, keras_nsr.Estimate)
    assert (estimate.formula, estimate.big_o, estimate.exact_match) == (N, N, 1)
    assert estimate.steps == {4: 4, 5: 5, 6: 6, 7: 7}
    assert estimate.run([3] * 40 + [1] + [2] * 9) == [1]
    assert "Checked up to n = 200" in str(estimate)
