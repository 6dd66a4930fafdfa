"""Each kind of rule comes back as it was written, from a table as people keep it."""

import numpy as np
import pandas as pd
import pytest
import sympy

from benchmarks.table_tasks import KINDS, table
from benchmarks.tables import share_right
from keras_nsr import learn_rule

T = table(600, np.random.default_rng(0))
FAR = table(300, np.random.default_rng(1), scale=1000)


@pytest.mark.parametrize(
    "text", ["a0*n1", "100*a0/(a0 + a1)", "a2/n0**2", "(a0 - a1)/n3", "n0 + n1 > n2", "a0 > 0.4*a1"]
)
def test_a_formula_is_recovered(text):
    rule = learn_rule(T, T.eval(text), seed=0)
    assert rule.exact and sympy.simplify(rule.expression) == sympy.simplify(text)


@pytest.mark.parametrize("name", KINDS)
def test_random_rules_hold_far_away(name):
    rng = np.random.default_rng(2000)
    truth, x = KINDS[name].draw(rng), table(1500, rng)
    y = np.where(rng.random(len(x)) < KINDS[name].errors, rng.permutation(truth(x)), truth(x))
    rule = learn_rule(x, y, seed=0)
    assert share_right(rule.predict(FAR), truth(FAR)) == 1
    assert rule.exceptions(x, y).index.tolist() == np.flatnonzero(y != truth(x)).tolist()
    assert rule.exact == (y == truth(x)).all()


def test_branches_change_where_they_meet():
    rule = learn_rule(T, 0.062 * T.a0.clip(upper=163.5), seed=0)
    assert rule.predict({"a0": [163.4, 163.5, 163.6]}) == pytest.approx([10.1308, 10.137, 10.137])


def test_a_minimum_fare_begins_where_the_meter_meets_it():
    rule = learn_rule(T, np.maximum(125, 2.5 + 1.75 * T.n0 + 0.3 * T.a0).round(2), seed=0)
    assert "1.75*n0 > 122.5" in str(rule)


def test_a_quotient_that_reaches_one_keeps_that_threshold():
    rule = learn_rule(T, (T.n0 - T.n1).abs() < T.n2, seed=0)
    assert rule.predict({"n0": [10**6] * 2, "n1": [1, 0], "n2": [10**6] * 2}).tolist() == [1, 0]


def test_numbers_on_a_grid_need_not_be_rounded():
    rule = learn_rule(T, 20 * T.n0 + 10 * (T.n0 - 40).clip(lower=0), seed=0)
    assert rule.predict({"n0": [10**15, -5]}).tolist() == [30 * 10**15 - 400, -100]
    assert "rounded" not in str(rule)


@pytest.mark.parametrize(
    ("rounding", "text"),
    [
        (lambda y: y.round(2), "round(1.0825*a1, 2)"),
        (np.floor, "floor(1.0825*a1)"),
        (lambda y: y.astype("float32"), "`y` is its value, rounded to float32."),
    ],
)
def test_rounding_is_exact_and_is_printed(rounding, text):
    rule = learn_rule(T, rounding(1.0825 * T.a1), seed=0)
    assert rule.exact and text in str(rule).splitlines()


def test_a_constant_beats_a_column_that_happens_to_agree():
    hours = np.where(T.n0 > 50, 100 + 10 * T.n1, 0)
    assert str(learn_rule(T.assign(hours=hours), hours > 0, seed=0).expression) == "hours > 0"


def test_amounts_of_eight_digits_are_not_taken_for_float32():
    x = pd.DataFrame({"base": (70_000 + 500 * T.n0 + T.a0).round(2), "bonus": T.a1})
    y = (x.base + x.bonus + 0.01 * (T.index % 100 == 0)).round(2)
    assert learn_rule(x, y, seed=0).exceptions(x, y).index.tolist() == list(range(0, 600, 100))


def test_a_column_of_few_values_is_read_as_a_column():
    x = T[["a0", "n1"]].assign(excess=np.array([25, 50, 100])[T.n0 % 3])
    rule = learn_rule(x, (x.a0 - x.excess).clip(lower=0).round(2), seed=0)
    assert rule.predict({"a0": [900.0, 6.0], "excess": [7, 7]}).tolist() == [893, 0]


def test_zones_get_branches_and_no_parabola():
    x = pd.DataFrame({"zone": T.n0 % 3 + 1, "kg": T.a0})
    rule = learn_rule(x, x.kg * x.zone.map({1: 0.4, 2: 0.55, 3: 2.3}), seed=0)
    assert {str(value) for value, _ in rule.expression.args} == {"0.4*kg", "0.55*kg", "2.3*kg"}


def test_a_rate_that_leaves_five_remainders_has_one_constant():
    rule = learn_rule(T[["a0"]], np.minimum(T.a0, 0.2 * T.a0 + 60).round(2), seed=0)
    assert rule.exact and "0.2*a0 + 60, 2" in str(rule) and "a0 > 75\n" in str(rule)


@pytest.mark.parametrize(
    "truth",
    [
        lambda t: (t.n0 * t.a0 + t.n1 * t.a1) / (t.n0 + t.n1),
        lambda t: np.where(t.group == "north", 1, -1) * (t.a0 - t.a1) * t.n0 - t.n1,
        lambda t: np.where(t.group.isin(["east", "west"]), 0, 0.06 * t.a0),
    ],
)
def test_business_formulas_hold_for_negative_amounts(truth):
    refunds = T.assign(a0=-T.a0)
    rule = learn_rule(T, truth(T).round(2), seed=0)
    assert rule.predict(refunds) == pytest.approx(np.asarray(truth(refunds)), abs=0.0051)


def test_bands_all_compare_one_quantity():
    bands = np.array(list("DCBA"))[np.searchsorted([0.5, 1.5, 4], T.a0 / T.n0)]
    rule = learn_rule(T[["a0", "n0", "n1"]], bands, seed=0)
    assert rule.exact and len(rule.expression.atoms(sympy.core.relational.Relational)) == 3


def test_a_truth_table_of_few_rows():
    bits = (np.arange(64)[:, None] >> np.arange(6)) & 1
    y = bits[np.arange(64), 2 + 2 * bits[:, 0] + bits[:, 1]]
    assert learn_rule(bits, y, seed=0).exact


def test_times_print_as_times():
    opened = pd.Timestamp("2024-01-01") + pd.to_timedelta(T.id * 977, unit="s")
    x = pd.DataFrame({"opened": opened, "closed": opened + pd.to_timedelta(T.a0 * 1800, unit="s")})
    late = learn_rule(x, x.closed - x.opened > pd.Timedelta("48h"), seed=0)
    assert str(late).startswith("closed - opened > 48 h\n")
    assert "2024-04-26" in str(learn_rule(x, x.opened >= "2024-04-26", seed=0))


@pytest.mark.parametrize(
    "y", [np.sin(T.a0 / 90).astype("float32"), T.a0 + np.random.default_rng(2).normal(size=len(T))]
)
def test_an_approximation_says_so(y):
    rule = learn_rule(T[["a0", "n0"]], y, seed=0)
    assert not rule.exact and not rule.fits and "only an approximation" in str(rule)


def test_the_closest_rule_is_a_sum_as_good_as_least_squares():
    x = T[["n0", "n1", "a0", "a1"]]
    y = x @ [0.31, -0.07, 0.013, 0.2] + np.random.default_rng(0).normal(0, 9, len(x))
    design = np.c_[x, np.ones(len(x))]
    least = np.std(y - design @ np.linalg.lstsq(design, y)[0])
    rule = learn_rule(x, y, seed=0)
    assert rule.expression.as_poly().total_degree() == 1
    assert np.std(y - rule.predict(x)) < 1.01 * least


def test_a_quotient_by_the_sum_of_two_like_columns():
    x = T[["a0", "n0"]].assign(like=(T.a0 + T.n1 / 100).round(2))
    rule = learn_rule(x, (200 * x.n0 / (x.a0 + x.like)).round(1), seed=0)
    assert str(rule.expression) == "round(200*n0/(a0 + like), 1)"


def test_a_threshold_is_not_put_on_a_reciprocal():
    x = np.r_[4999:5004, 4000:6000:4][:, None]
    assert learn_rule(x, x[:, 0] > 5001, seed=0).predict([[-5], [6000]]).tolist() == [False, True]


def test_a_threshold_that_few_rows_leave_open_is_not_exact():
    scores = np.r_[1:68:2, 77:99:2][:, None]
    rule = learn_rule(scores, scores[:, 0] >= 75, seed=0)
    assert rule.score == 1 and not rule.exact and "too few to make it exact" in str(rule)


def test_ranges_whose_limits_fall_between_the_rows_are_not_exact():
    rng = np.random.default_rng(0)
    limits, prices = np.arange(7, 200, 7), rng.integers(1, 1000, 29)
    every = np.repeat(np.arange(200), 3)
    for weights, is_exact in ((every, True), (every[~np.isin(every, limits[::2])], False)):
        rule = learn_rule(weights[:, None], prices[np.searchsorted(limits, weights)], seed=0)
        assert rule.score == 1 and rule.exact == is_exact


def test_a_rounding_that_few_ties_have_chosen_is_not_exact():
    amounts = np.random.default_rng(0).integers(1000, 50_000, (2000, 1)) / 100
    y = (0.85 * amounts[:, 0]).round(2)
    few, many = learn_rule(amounts[:50], y[:50], seed=0), learn_rule(amounts, y, seed=0)
    assert few.score == 1 and not few.exact and "round a tie" in str(few)
    assert many.exact


def test_a_schedule_changes_its_rate_where_neighbouring_branches_meet():
    """The first and the last branch meet at 226.38, which fits these rows too."""
    amounts = np.r_[2.5:220:2, 245.5:330:4][:, None]
    y = np.maximum(amounts - [0, 160, 200, 240], 0) @ [0.42, 0.06, 0.04, 0.37]
    assert learn_rule(amounts, y, seed=0).predict([[230.0]]) == pytest.approx(102)
