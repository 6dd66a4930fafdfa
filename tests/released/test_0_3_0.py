"""Pickles and hardened models from 0.3.0 still answer. Never rewrite them."""

import pickle
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import numpy
from running import in_python

import keras_nsr

FOLDER = Path(__file__).parent / "0.3.0"


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def test_a_rule_with_a_price_list():
    rule = load("price_list_rule")
    x = pd.DataFrame({"product": ["p0", "p10"], "qty": [1000, 5]})
    assert (str(rule.expression), rule.exact) == ("qty*table(product)", True)
    assert rule.predict(x).tolist() == numpy(rule.model(x)).ravel().tolist() == [1500, 28]
    with pytest.raises(ValueError, match="a category that is new"):
        rule.predict(x.assign(product="p20"))


def test_a_rule_with_steps_and_a_weekday():
    rule = load("stepped_rule")  # 2.5 for each hour begun, or 1 at the weekend
    friday_and_saturday = pd.to_datetime(["2031-05-02", "2031-05-03"])
    assert rule.predict({"minutes": [6001, 6001], "at": friday_and_saturday}).tolist() == [252.5, 1]
    assert "An exact rule: it is right on all 1,000 rows." in str(rule)


def test_the_rule_of_a_log():
    rule = load("log_rule")
    x = pd.DataFrame({"account": "c", "day": [2, 0, 1], "paid": [5, 0, 10], "spent": [1, 0, 2]})
    assert str(rule.expression) == "paid + prev_balance - spent"
    assert rule.predict(x.assign(balance=[None, 100, None])).tolist() == [112, 100, 108]
    assert rule.exceptions(x, [113, 100, 108]).index.tolist() == [0]


def test_a_complexity_fit():
    fit = load("complexity_fit")
    assert (str(fit), fit.predict(1000)) == ("O(n**2): n**2/2 - n/2 (exact).", 499_500)


@pytest.mark.parametrize(
    "name, function",
    [("symbol_estimate", lambda a: [min(a)]), ("value_estimate", lambda a: a[::-1])],
)
def test_an_estimate(name, function):
    estimate, items = load(name), [3] * 40 + [1] + [2] * 9
    assert (str(estimate.formula), estimate.is_law) == ("n", True)
    assert estimate.run(items) == in_python(estimate)(items) == function(items)


def test_a_hardened_model_that_knows_its_columns():
    model = keras.saving.load_model(FOLDER / "named.keras")
    x = pd.DataFrame({"budget": 10**18, "year": 0, "price": [10**18 + 1, 10**18]})
    assert str(keras_nsr.explain(model)) == "price > budget"
    assert model.predict(x, verbose=0).tolist() == [[1], [0]]


def test_a_hardened_loop():
    model = keras.saving.load_model(FOLDER / "loop.keras")  # the sum of the positive items
    items, sums = [-1, 10**15, -3, 4], [0, 10**15, 10**15, 10**15 + 4]
    assert numpy(model(np.reshape(items, (1, -1, 1)))).ravel().tolist() == sums
    assert in_python(model)(items) == sums
