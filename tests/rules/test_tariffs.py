"""Rules of billing that combine steps, tables and rates, checked on larger numbers."""

import numpy as np
import pandas as pd
import pytest
from running import in_c, in_python

from keras_nsr import learn_rule

PRICES = np.random.default_rng(5).integers(100, 9_999, 40) / 100


def orders(seed, scale=1):
    rng = np.random.default_rng(seed)
    item = rng.integers(0, len(PRICES), 1_000)
    columns = {
        "item": item,
        "sku": [f"S{i}" for i in item],
        "zone": [f"Z{i % 4}" for i in item],
        "qty": rng.integers(1, 20 * scale, 1_000),
        "minutes": rng.integers(1, 600 * scale, 1_000),
        "net": rng.integers(100, 2_000_000 * scale, 1_000) / 100,
        "kg": rng.integers(1, 3_000 * scale, 1_000) / 100,
    }
    return pd.DataFrame(columns)


def price(table):
    return PRICES[table["item"]]


TARIFFS = {
    "free minutes": (["minutes", "qty"], lambda t: 2 * np.ceil((t.minutes - 15) / 60)),
    "pallets": (["minutes", "qty"], lambda t: -(-(t.minutes + t.qty) // 48)),
    "ends in 99": (["kg"], lambda t: (np.ceil(1.3 * t.kg) - 0.01).round(2)),
    "interest": (["net", "qty"], lambda t: (t.net * t.qty * 0.045 / 365).round(2)),
    "kilos by zone": (["zone", "kg"], lambda t: (PRICES[t["item"] % 4] * np.ceil(t.kg)).round(2)),
    "hours by item": (["sku", "minutes"], lambda t: price(t) * np.ceil(t.minutes / 60)),
    "with tax": (["sku", "qty"], lambda t: (price(t) * t.qty * 1.19).round(2)),
    "bulk": (["sku", "qty"], lambda t: (price(t) * t.qty * np.where(t.qty >= 10, 0.9, 1)).round(2)),
}


@pytest.mark.parametrize(("columns", "truth"), TARIFFS.values(), ids=TARIFFS)
def test_a_tariff_holds_for_larger_numbers(columns, truth):
    seen, larger = orders(0), orders(1, scale=100)
    rule = learn_rule(seen[columns], truth(seen), seed=0)
    assert rule.exact
    # A tie of half a cent may go either way.
    assert np.isclose(rule.predict(larger), truth(larger), rtol=0, atol=1e-3).mean() > 0.99


def test_a_set_of_numbered_items_has_no_answer_for_a_new_one():
    table = orders(0)[["item", "qty"]]
    rule = learn_rule(table, price(table) > 50, seed=0)
    assert rule.exact
    assert str(rule.expression) == "table(item) > 0"
    with pytest.raises(ValueError, match="item"):
        rule.predict({"item": [len(PRICES)]})


def test_times_are_rounded_down_to_a_quarter_of_an_hour():
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(orders(0, 1_000).minutes, "min")
    rule = learn_rule({"at": times}, times.dt.floor("15min"), seed=0)
    later = times + pd.Timedelta("1000 days 7 min")
    assert np.array_equal(rule.predict({"at": later}), later.dt.floor("15min"))


def test_a_quotient_is_found_in_a_column_with_gaps():
    minutes = orders(0).minutes.astype("Int64")
    minutes[::9] = pd.NA
    rule = learn_rule(minutes.to_frame(), (-(-minutes // 12)).fillna(0), seed=0)
    assert rule.exact
    assert rule.predict({"minutes": [1_201.0, np.nan]}).tolist() == [101, 0]


def test_one_zero_hides_no_logarithm():
    table = orders(0)[["kg"]]
    answers = 2 * np.log(table.kg)
    table.loc[7, "kg"] = 0
    rule = learn_rule(table, answers, seed=0)
    assert str(rule.expression) == "2*log(kg)"
    assert rule.exceptions(table, answers).index.tolist() == [7]


def test_rows_without_a_key_hide_no_price_list():
    table = orders(0)
    totals = price(table) * table.qty
    table.loc[[3, 4, 5, 6], "sku"] = None
    rule = learn_rule(table[["sku", "qty"]], totals, seed=0)
    assert str(rule.expression) == "qty*table(sku)"
    assert rule.exceptions(table, totals).index.tolist() == [3, 4, 5, 6]


@pytest.mark.parametrize("dtype", ["int64", "category"])
def test_a_price_list_may_have_thirteen_digit_codes(dtype):
    codes = np.random.default_rng(0).integers(10**12, 10**13, len(PRICES))
    table = orders(0)
    x = pd.DataFrame({"code": codes[table["item"]], "qty": table.qty}).astype({"code": dtype})
    y = (price(table) * table.qty).round(2)
    rule = learn_rule(x, y, seed=0)
    assert rule.exact and rule.predict(x) == pytest.approx(y.to_numpy())
    assert (
        in_python(rule)(codes[3], 100)
        == in_c(rule)(codes[3], 100)
        == pytest.approx(100 * PRICES[3])
    )
    for absent in (codes.min() - 1, codes[3] + 1, codes.max() + 1):
        with pytest.raises(ValueError, match="its table lacks|that is new"):
            rule.predict({"code": [absent], "qty": [1]})


def test_a_price_makes_no_tie_that_its_rows_do_not_show():
    prices = np.random.default_rng(0).uniform(1, 10, 30).round(4)
    x = pd.DataFrame(
        [(f"S{i}", n) for i in range(30) for n in range(1, 20)] * 6, columns=["sku", "n"]
    )
    y = (np.tile(prices.repeat(19), 6) * x.n).round(2)
    assert learn_rule(x, y, seed=0).predict(x) == pytest.approx(y.to_numpy())
