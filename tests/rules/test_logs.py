"""Rules that read the row before, against a plain Python loop."""

import pickle

import keras
import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf
from helpers import tensorflow_only
from running import FAILED, in_c, in_python

from benchmarks.log_tasks import KINDS, log
from keras_nsr import learn_rule, to_source
from keras_nsr.rules import log_rule


def by_kind(row, before, old):
    return round(old + (row.amount if row.kind == "in" else -row.amount), 2)


LEDGER = log(by_kind, 4, 60, np.random.default_rng(0))
IN_ORDER = LEDGER.sort_values(["account", "day"], ignore_index=True)


def learned(x, y="answer"):
    return learn_rule(x, y, order="day", group="account", seed=0)


@pytest.fixture(scope="module")
def rule():
    return learned(LEDGER)


@pytest.mark.parametrize("name", KINDS)
def test_random_rules_hold_on_longer_logs(name):
    rng = np.random.default_rng(2000)
    step = KINDS[name](rng)
    rule, longer = learned(log(step, 8, 50, rng)), log(step, 2, 500, rng)
    is_first = longer.day == longer.groupby("account").day.transform("min")
    predicted = rule.predict(longer.assign(answer=longer.answer.where(is_first)))
    assert rule.exact and predicted == pytest.approx(longer.answer.to_numpy(), rel=1e-9)


@pytest.mark.parametrize("is_carried_on", [True, False])
def test_a_change_by_hand_is_one_exception(rule, is_carried_on):
    changed = IN_ORDER.copy()
    changed.loc[70 : 119 if is_carried_on else 70, "answer"] += 25
    assert rule.exceptions(changed, "answer").index.tolist() == [70]
    assert "1 exception" in str(learned(changed))


def test_it_prints_as_a_loop(rule):
    one = IN_ORDER[IN_ORDER.account == "a1"]
    arguments = one.kind.tolist(), one.amount.tolist(), one.answer.iloc[0]
    assert in_python(rule)(*arguments) == one.answer.tolist()
    assert in_c(rule)(*arguments, 60, [0.0] * 60) == one.answer.tolist()
    assert in_python(rule)(["in", "other"], [1.0, 2.0], 5) is FAILED
    with pytest.raises(ValueError, match="is a loop"):
        to_source(rule, "sql")


@tensorflow_only
def test_it_saves_and_exports_as_a_loop(rule, tmp_path):
    inputs, expected = rule.inputs(LEDGER), IN_ORDER.answer.tolist()
    rule.model.save(tmp_path / "rule.keras")
    loaded = keras.saving.load_model(tmp_path / "rule.keras")
    assert loaded.predict(inputs, verbose=0).ravel().tolist() == expected
    loaded.export(str(tmp_path / "rule"), verbose=False)
    served = tf.saved_model.load(str(tmp_path / "rule")).serve(inputs)
    assert served.numpy().ravel().tolist() == expected
    assert pickle.loads(pickle.dumps(rule)).predict(IN_ORDER).tolist() == expected


def test_whole_numbers_stay_exact():
    x = pd.DataFrame({"n": range(100), "reading": np.random.default_rng(0).integers(50, size=100)})
    x["total"] = x.reading.shift(fill_value=0).cumsum()
    rule = learn_rule(pl.from_pandas(x), "total", order="n", seed=0)
    assert str(rule.expression) == "prev_reading + prev_total"
    large = x.assign(total=x.total + 2**60)
    assert rule.predict(large).tolist() == large.total.tolist()
    assert (
        rule.model.predict(rule.inputs(large), verbose=0).ravel().tolist() == large.total.tolist()
    )


def test_a_state_may_be_a_class():
    rng = np.random.default_rng(0)
    x, states = pd.DataFrame({"n": range(300), "heat": rng.integers(10, 31, 300)}), ["off"]
    for heat in x.heat[1:]:
        states.append("on" if heat < 15 else "off" if heat > 25 else states[-1])
    x["heater"] = states
    rule = learn_rule(x, "heater", order="n", seed=0)
    assert rule.exact and rule.predict(x).tolist() == states
    assert in_python(rule)(x.heat, "off") == states


def test_a_rule_that_needs_no_row_before_is_a_plain_one():
    rule = learned(LEDGER, LEDGER.came - LEDGER.went)
    assert rule.predict({"came": [5], "went": [3]}).tolist() == [2]


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (IN_ORDER.assign(day=IN_ORDER.day.mask(IN_ORDER.index == 5)), "'day'.*missing.*row 5"),
        (IN_ORDER.assign(account=IN_ORDER.account.mask(IN_ORDER.index == 9)), "'account'.*row 9"),
        (pd.concat([IN_ORDER, IN_ORDER[3:4]]), "'day' is the same in row 3 and row 240"),
        (IN_ORDER.assign(day=IN_ORDER.day.astype(str)), "'day' holds text"),
        (IN_ORDER.drop(columns="day"), "lacks.*'day'"),
    ],
)
def test_a_row_without_a_place_is_named(rule, changed, cause):
    for call in (learned, rule.predict):
        with pytest.raises(ValueError, match=cause):
            call(changed)


def test_a_log_needs_its_first_answer(rule):
    with pytest.raises(ValueError, match="'answer' has no answer in row 60"):
        rule.predict(IN_ORDER.assign(answer=IN_ORDER.answer.mask(IN_ORDER.index == 60)))
    with pytest.raises(ValueError, match="'answer' must give the answer in row 0"):
        rule.predict(IN_ORDER.drop(columns="answer"))


def test_a_gap_in_the_answers_hides_no_change(rule):
    gappy = IN_ORDER.assign(answer=IN_ORDER.answer.mask(IN_ORDER.index.isin([68, 69, 130, 239])))
    gappy.loc[130, ["kind", "amount"]] = None  # so that nothing leads to the next row
    assert learned(gappy).exact and rule.exceptions(gappy, "answer").empty
    gappy.loc[70:119, "answer"] += 25
    assert rule.exceptions(gappy, "answer").index.tolist() == [70]
    assert "1 exception in all 231 rows" in str(learned(gappy))


def test_a_difference_needs_no_first_answer():
    x = pd.DataFrame({"n": range(100), "level": np.random.default_rng(0).integers(99, size=100)})
    change = x.level.diff()
    rule = learn_rule(x.assign(change=change), "change", order="n", seed=0)
    for given in (x, x.assign(change=change)):
        np.testing.assert_array_equal(rule.predict(given), change)
    assert rule.predict(x.assign(change=change.fillna(7)))[0] == 7


def test_a_long_log_is_guessed_and_confirmed_at_once(rule, monkeypatch):
    monkeypatch.delattr(log_rule.LogRule, "_turns")  # so it cannot go step by step
    long = log(by_kind, 2, 300, np.random.default_rng(1))
    assert rule.predict(long).tolist() == long.answer.tolist()


def test_a_guess_that_is_wrong_in_one_row_is_not_used(rule, monkeypatch):
    wrong = IN_ORDER.answer.to_numpy() + (IN_ORDER.index == 70)
    monkeypatch.setattr(log_rule, "guessed", lambda *_: wrong)
    assert rule.predict(IN_ORDER).tolist() == IN_ORDER.answer.tolist()


def test_a_long_log_names_the_row_that_has_no_answer(rule):
    with_a_gap = IN_ORDER.assign(amount=IN_ORDER.amount.mask(IN_ORDER.index == 115))
    with pytest.raises(ValueError, match="row 115"):
        rule.predict(with_a_gap)


def test_a_rule_whose_rounding_adds_up_is_not_exact():
    paid = np.random.default_rng(0).integers(0, 50_000, 2000) / 100
    x = pd.DataFrame({"paid": paid, "total": paid.cumsum()}, dtype="float32").reset_index()
    rule = learn_rule(x, "total", order="index", seed=0)
    assert (str(rule.expression), rule.score, rule.exact) == ("paid + prev_total", 1, False)
    assert "adds up" in str(rule)


def test_a_total_never_wraps_around():
    paid = np.random.default_rng(0).integers(0, 100, 200)
    x = pd.DataFrame({"paid": paid, "total": paid.cumsum()}).reset_index()
    rule = learn_rule(x, "total", order="index", seed=0)
    assert rule.predict(x.assign(total=1e19)) == pytest.approx(1e19)
    x.loc[150, "paid"] = 2**63 - 1
    with pytest.raises(ValueError, match="row 150 overflows"):
        rule.predict(x)


def test_a_long_log_with_a_price_list_is_guessed_too(monkeypatch):
    rng = np.random.default_rng(0)
    prices, items = rng.integers(100, 9_999, 20), rng.integers(20, size=1000)
    x = pd.DataFrame({"item": [f"S{i}" for i in items], "total": prices[items].cumsum()})
    rule = learn_rule(x.reset_index(), "total", order="index", seed=0)
    monkeypatch.delattr(log_rule.LogRule, "_turns")
    assert rule.predict(x.reset_index()).tolist() == x.total.tolist()
