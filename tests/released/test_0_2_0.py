"""Pickles and hardened models from 0.2.0 (commit 81339a6) still answer. Never rewrite them."""

import itertools
import json
import pickle
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import numpy

import keras_nsr

FOLDER = Path(__file__).parent / "0.2.0"
N = sympy.Symbol("n")
LATE_PAYMENTS = pd.DataFrame(
    {
        "tier": ["gold", "basic", "silver", "gold"],
        "score": [10, 10, 10, np.nan],
        "due": pd.to_datetime(["2031-05-01"] * 4),
        "paid": pd.to_datetime(["2031-05-02", "2031-05-02", "2031-05-01", "2031-04-01"]),
    }
)


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def printed_function(learned):
    names = {}
    exec(keras_nsr.to_source(learned, "python"), names)
    return names["rule"]


def test_a_rule_on_categories_gaps_and_dates():
    rule = load("frame_rule")  # pickled after its `model` was made
    assert isinstance(rule, keras_nsr.Rule)
    assert str(rule).splitlines() == [
        "'accept'  if ~isnan(score) & (Eq(tier, 'gold') | (due >= paid))",
        "'review'  otherwise",
        "Right on 100% of 120 held-out rows.",
        "An exact rule: it is right on all 600 rows.",
    ]
    assert rule.classes == ["accept", "review"]
    assert rule.categories == {"basic": 0, "silver": 1, "gold": 2}
    assert rule.predict(LATE_PAYMENTS).tolist() == ["accept", "review", "accept", "review"]
    assert numpy(rule.model(rule.inputs(LATE_PAYMENTS))).tolist() == [[0], [1], [0], [1]]
    assert rule.exceptions(LATE_PAYMENTS, ["accept"] * 4).index.tolist() == [1, 3]
    with pytest.raises(ValueError, match="a category that is new"):
        rule.predict(LATE_PAYMENTS.assign(tier="bronze"))


def test_a_rule_on_an_array():
    rule = load("array_rule")
    x, answer = np.array([[10**9 + 1, 5, 10**9 + 1]]), (10**9 + 1) ** 2 + 7
    assert str(rule.expression) == "x0*x2 + 7"
    assert (rule.score, rule.held_out, rule.fits, rule.exact) == (1, 80, True, True)
    assert rule.predict(x).tolist() == [answer]
    assert numpy(rule.model(rule.inputs(x))).tolist() == [[answer]]
    assert printed_function(rule)(10**9 + 1, 5, 10**9 + 1) == answer


def test_a_rule_whose_answers_were_rounded_to_cents():
    rule = load("rounded_rule")
    x = pd.DataFrame({"net": [10.01, 10.01]})
    assert str(rule.expression) == "1.19*net" and "rounded to 2 decimals" in str(rule)
    assert rule.predict(x) == pytest.approx([11.9119, 11.9119])
    assert rule.exceptions(x, [11.91, 11.93]).index.tolist() == [1]


def test_a_complexity_fit():
    fit = load("complexity_fit")
    assert isinstance(fit, keras_nsr.ComplexityFit)
    assert str(fit) == "O(n**2): n**2/2 - n/2 (exact)."
    assert (fit.predict(1000), fit.ambiguous, fit.points[-1]) == (499_500, False, (128, 8128))


def test_an_estimate_with_a_symbol_machine():
    estimate = load("symbol_estimate")  # of `lambda a: [min(a)]`, on four symbols
    items = [3] * 40 + [1] + [2] * 9
    assert isinstance(estimate, keras_nsr.Estimate)
    assert (estimate.formula, estimate.is_law, estimate.exact_match) == (N, True, 1)
    assert (estimate.steps, estimate.scores[7].cases) == ({4: 4, 5: 5, 6: 6, 7: 7}, 3276)
    assert "a table of 3 states, checked up to n = 200" in str(estimate)
    assert "2  -/0··  -/0→·  -/1→·  -→·" in str(estimate.program)
    assert estimate.run(items) == printed_function(estimate)(items) == [1]
    assert numpy(estimate.model(np.array([[items]]))).tolist() == [[[0, 1, 0, 0]]]


def test_an_estimate_with_a_value_machine():
    estimate = load("value_estimate")  # of the running minimum
    items = np.random.default_rng(0).integers(-(10**15), 10**15, 30).tolist()
    minima = list(itertools.accumulate(items, min))
    assert (estimate.formula, estimate.is_law, estimate.mean_steps[7]) == (N - 1, True, 5.835)
    assert "out gets r  if out > r and a is not first" in str(estimate.program)
    assert estimate.run(items) == printed_function(estimate)(items) == minima
    assert numpy(estimate.model(np.array([[items]], "float64"))).tolist() == [minima]


def test_a_hardened_sequential_model():
    model = keras.saving.load_model(FOLDER / "sequential.keras")
    x = np.array([[10**18 + 1, 0, 10**18], [10**18, 0, 10**18]])
    assert str(keras_nsr.explain(model)) == "x0 > x2"
    assert numpy(model(x)).tolist() == [[1], [0]]


def test_a_hardened_functional_model():
    model = keras.saving.load_model(FOLDER / "functional.keras")
    x = {"a": np.array([[10**9 + 1]]), "b": np.array([[-(10**9) - 3]])}
    assert str(keras_nsr.explain(model)) == "a*b"
    assert numpy(model(x)).tolist() == [[(10**9 + 1) * (-(10**9) - 3)]]


def test_a_hardened_loop():
    model = keras.saving.load_model(FOLDER / "loop.keras")  # the largest sum of consecutive items
    items = [-1, 10**15, -3, 4, -(10**15) - 9, 7, 2]
    sums = [0, 10**15, 10**15, *[10**15 + 1] * 4]
    x = keras.ops.convert_to_tensor(np.reshape(items, (1, -1, 1)), "int64")
    assert numpy(model(x)).ravel().tolist() == sums
    assert printed_function(model)(items) == sums


@pytest.mark.filterwarnings("ignore::keras_nsr.HardeningWarning")
def test_exact_layers_and_cells_answer_as_they_did():
    """Formulas of both versions, and cells with several outputs, earlier items and starts."""
    for case in json.loads((FOLDER / "layers.json").read_text()):
        layer = keras.saving.deserialize_keras_object(case["layer"])
        for dtype, x, recorded in case["runs"]:
            if recorded == "error":
                with pytest.raises(ValueError, match="The answer for row"):
                    layer(np.array(x, dtype))
            else:
                expected = np.array(recorded[1], recorded[0])
                found = numpy(layer(np.array(x, dtype)))
                np.testing.assert_allclose(found, expected, last_digit(expected), strict=True)


def last_digit(array):
    """A processor's `exp` and `pow` may differ there."""
    return 0 if array.dtype.kind == "i" else 2 * np.finfo(array.dtype).eps
