"""Times, categories and labels, in the dtypes that data frames have for them."""

import datetime
import enum

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from running import in_python

from keras_nsr import learn_rule
from keras_nsr.sklearn import RuleRegressor

RNG = np.random.default_rng(0)
TIMES = pd.Series(
    pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(10**6, size=800), "min")
)
N = pd.Series(RNG.integers(1, 100, 800))
ZONED = TIMES.dt.tz_localize("UTC").dt.tz_convert("America/New_York")


@pytest.mark.parametrize("sent", [TIMES, ZONED, TIMES - TIMES.min()])
def test_times_are_predicted_as_such(sent):
    x = pd.DataFrame({"sent": sent, "days": N})
    due = sent + pd.to_timedelta(N, "D")
    for rule in (learn_rule(x, due, seed=0), RuleRegressor(random_state=0).fit(x, due)):
        assert (pd.Series(rule.predict(x)) == due).all()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, pa.table])
def test_an_hour_is_that_of_the_zone_in_summer_too(frame):
    x, is_open = pd.DataFrame({"at": ZONED}), ZONED.dt.hour.between(9, 16)
    rule = learn_rule(frame(x), is_open, seed=0)
    in_utc = pd.DataFrame({"at": ZONED.dt.tz_convert("UTC")})
    assert rule.exact and rule.predict(frame(in_utc)).tolist() == is_open.tolist()
    assert rule.model.predict(rule.inputs(x), verbose=0)[:, 0].tolist() == is_open.tolist()


def test_a_zone_adds_no_parameter_that_is_not_read():
    rule = learn_rule({"at": ZONED, "n": N}, N > 50, seed=0)
    assert in_python(rule)(0, 51) is True


@pytest.mark.parametrize(("learned", "given"), [(TIMES, ZONED), (ZONED, TIMES)])
def test_times_with_and_without_a_zone_do_not_mix(learned, given):
    rule = learn_rule({"at": learned}, TIMES > "2024-06-01", seed=0)
    for predict in (rule.predict, rule.model.predict):
        with pytest.raises(ValueError, match="'at' has (a|no) time zone"):
            predict(pd.DataFrame({"at": given}))
    with pytest.raises(ValueError, match="would mix"):
        learn_rule({"a": learned, "b": given[::-1].array}, TIMES[::-1].array < TIMES, seed=0)


def test_hours_begun():
    x = pd.DataFrame({"came": TIMES, "went": TIMES + pd.to_timedelta(3 * N, "min")})
    rule = learn_rule(x, 2.5 * np.ceil(N / 20), seed=0)
    assert str(rule).startswith("2.5*ceiling((-came + went)/(1 h))\n")


def test_periods_and_times_of_day_are_times():
    x = pd.DataFrame({"month": TIMES.dt.to_period("M"), "time": TIMES.dt.time})
    rule = learn_rule(x, (x.month >= "2025-03") & (x.time >= datetime.time(9, 30)), seed=0)
    new = {"month": [pd.Period("2031-01")] * 2, "time": [datetime.time(9), datetime.time(10)]}
    assert rule.predict(new).tolist() == [False, True]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, pa.table])
def test_ordered_categories_have_an_order(frame):
    sizes = ["XS", "S", "M", "L", "XL", "2XL", "3XL"]
    x = pd.DataFrame(RNG.choice(sizes[:-1], (300, 2)), columns=["old", "new"])
    x = x.astype(pd.CategoricalDtype(sizes, ordered=True))
    y = x.new > x.old
    if frame is pl.from_pandas:
        x = pl.from_pandas(x).cast(pl.Enum(sizes))
    rule = learn_rule(x if frame is pl.from_pandas else frame(x), y, seed=0)
    assert rule.predict({"old": ["XL", "3XL"], "new": ["3XL", "S"]}).tolist() == [True, False]


def test_codes_are_no_amounts():
    x = pd.DataFrame({"zone": pd.Categorical(10 + 10 * (N % 3)), "kg": N[::-1].array})
    rule = learn_rule(x, x.kg * x.zone.astype(int), seed=0)
    assert rule.predict({"zone": [20], "kg": [3]}).tolist() == [60]
    with pytest.raises(ValueError, match="'zone' has 40 in row 0, a category that is new"):
        rule.predict({"zone": [40], "kg": [3]})


@pytest.mark.parametrize("key", [lambda n: n + 5000, lambda n: [f"sku {k}" for k in n]])
def test_a_table_has_the_prices_of_rare_categories_too(key):
    prices, products = RNG.integers(100, 9999, 1000) / 100, RNG.integers(1000, size=4000)
    x = pd.DataFrame({"product": key(products), "qty": RNG.integers(1, 9, 4000)})
    rule = learn_rule(x, (prices[products] * x.qty).round(2), seed=0)
    assert rule.exact and "table(product)" in str(rule)
    with pytest.raises(ValueError, match="product"):
        rule.predict({"product": key(np.array([1001])), "qty": [1]})


@pytest.mark.parametrize("form", ["{:,.2f}", "${:.0f}", "{:.1f} EUR", "{:.0f}-Mar-24"])
def test_figures_as_text_are_named(form):
    amounts = RNG.uniform(1, 3000, 300)
    with pytest.raises(ValueError, match="'paid' holds numbers or dates as text"):
        learn_rule({"paid": list(map(form.format, amounts))}, amounts > 1000, seed=0)


Field = enum.StrEnum("Field", ["A", "B", "GAP"])


@pytest.mark.parametrize(
    "labels", [np.arange(3), [0.5, 1.5, 2.5], [("in", 1), ("in", 2), ("out", 1)], list(Field)]
)
def test_y_may_be_any_label(labels):
    x = pd.DataFrame(dict(zip(labels, [N, N[::-1].array, N - N[::-1].array], strict=True)))
    assert learn_rule(x, labels[-1], seed=0).predict(x).tolist() == x[labels[-1]].tolist()


def test_a_lazy_frame_is_refused_as_such():
    with pytest.raises(ValueError, match="collect"):
        learn_rule(pl.LazyFrame({"a": N, "b": N}), "b")


def test_a_gap_in_a_price_list_has_no_answer():
    rng = np.random.default_rng(0)
    products, qty = rng.integers(0, 40, 600), rng.integers(1, 20, 600)
    prices = (rng.integers(100, 9999, 40) / 100)[products]
    x = pd.DataFrame({"sku": [f"S{k}" for k in products], "qty": qty})
    x.loc[3, "sku"], prices[3] = None, 5  # a row that is held out
    y = (prices * qty).round(2)
    rule = learn_rule(x, y, seed=0)
    assert not rule.exact and rule.exceptions(x, y).index.tolist() == [3]
    with pytest.raises(ValueError, match="'sku' has a missing value or NaN in row 3"):
        rule.predict(x)


@pytest.mark.parametrize("most", [6, 20, 200])
def test_amounts_as_text_make_no_price_list(most):
    rng = np.random.default_rng(0)
    qty, price = rng.integers(1, most, 600), rng.integers(100, 20000, 600) / 100
    with pytest.raises(ValueError, match="'qty' holds numbers as text"):
        learn_rule({"qty": qty.astype(str), "price": price}, (qty * price).round(2), seed=0)


@pytest.mark.parametrize("count", [2, 3, 8, 60])
def test_digits_may_be_codes(count):
    rng = np.random.default_rng(0)
    zips, rates = rng.choice(90_000, count, replace=False) + 10_000, rng.integers(100, 999, count)
    places, kg = rng.integers(count, size=600), rng.integers(1, 30, 600)
    x = {"zip": zips[places].astype(str), "kg": kg}
    assert learn_rule(x, rates[places] * kg / 100, seed=0).exact


def test_a_branch_for_a_gap_spares_the_later_tests():
    x = pd.DataFrame({"tier": np.array(["a", "b", "c", None])[N % 4], "qty": N[::-1].array})
    y = np.array([3, 11, 20, 7])[N % 4] * x.qty
    rule = learn_rule(x, y, seed=0)
    assert rule.exact and rule.predict(x).tolist() == y.tolist()


@pytest.mark.parametrize(
    ("sent", "wait"), [(TIMES.dt.to_period("D"), 14), (TIMES.dt.date, datetime.timedelta(14))]
)
def test_periods_and_days_come_back_as_such(sent, wait):
    x, due = pd.DataFrame({"sent": sent}), sent + wait
    assert (learn_rule(x, due, seed=0).predict(x) == due).all()
