"""`exact` means that `predict` gives every label, however it was rounded."""

from decimal import ROUND_DOWN, ROUND_HALF_EVEN, ROUND_HALF_UP, Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_nsr import learn_rule


def orders(seed, lowest=100):
    rng = np.random.default_rng(seed)
    cents = rng.integers(lowest, 90_000, 800)
    return pd.DataFrame({"cents": cents, "net": cents / 100, "qty": rng.integers(1, 20, 800)})


def in_decimals(amounts, rate, rounding):
    exact = (Decimal(str(amount)) * Decimal(rate) for amount in amounts.tolist())
    return np.array([float(x.quantize(Decimal("0.01"), rounding)) for x in exact])


@pytest.mark.parametrize(
    "truth",
    [
        lambda t: (t.qty * t.net * 0.85).round(2),
        lambda t: (0.85 * t.net * t.qty).round(2),
        lambda t: (t.net + t.net * 0.075).round(2),
        lambda t: (t.net * 15 / 100).round(2),
        lambda t: (1.25 * (t.net + t.qty)).round(2),
        lambda t: np.array([round(net * 0.75, 2) for net in t.net.tolist()]),
        lambda t: in_decimals(t.net, "1.15", ROUND_HALF_UP),
        lambda t: in_decimals(t.net, "1.15", ROUND_HALF_EVEN),
        lambda t: in_decimals(t.net, "1.15", ROUND_DOWN),
        lambda t: np.ceil(t.net * 1.19 * 20) / 20,
        lambda t: (t.net * t.qty).round(2),
        lambda t: ((1.1 * t.net).round(2) + (0.417 * t.qty).round(2)).round(2),
    ],
)
@pytest.mark.parametrize("lowest", [100, -90_000])
def test_new_rows_get_their_labels_to_the_last_bit(truth, lowest):
    x, new = (orders(seed, lowest)[["net", "qty"]] for seed in (0, 1))
    rule = learn_rule(x, truth(x), seed=0)
    assert rule.exact and rule.predict(new).tolist() == truth(new).tolist()


@settings(max_examples=15)
@given(st.integers(1, 9), st.sampled_from([2, 3, 7, 10, 12, 60]), st.booleans())
def test_a_whole_quotient_holds_at_any_size(factor, divisor, is_up):
    def truth(n):
        return -(-n * factor // divisor) if is_up else n * factor // divisor

    x, far = orders(0)[["cents"]], 10**15 + np.arange(200)
    rule = learn_rule(x, truth(x.cents), seed=0)
    assert rule.exact and rule.predict({"cents": far}).tolist() == truth(far).tolist()


def test_ties_that_go_either_way_are_neither_exact_nor_exceptions():
    x = orders(0)[["net"]]
    y = (0.25 * x.net + np.random.default_rng(0).choice([-1e-7, 1e-7], len(x))).round(2)
    y[3] += 0.02
    rule = learn_rule(x.drop(3), y.drop(3), seed=0)
    assert rule.fits and not rule.exact and "Not exact, but right on all 799 rows" in str(rule)
    assert rule.exceptions(x, y).index.tolist() == [3]


def test_a_curve_fit_within_the_rounding_is_an_approximation():
    x = np.random.default_rng(0).uniform(1000, 1300, (300, 1))
    rule = learn_rule(x, (x[:, 0] ** 1.3 / 1000).round(2), seed=0)
    assert not rule.exact and "approximation" in str(rule)


def test_inputs_that_were_stored_to_ten_digits_do_not_hide_a_mean():
    mid, gap = np.random.default_rng(0).uniform([92, 2], [132, 12], (500, 2)).T
    x = pd.DataFrame({"low": mid - gap, "high": mid + gap, "mid": mid})
    rule = learn_rule(x.map(lambda value: float(f"{value:.10g}")), "mid", seed=0)
    assert rule.fits and not rule.exact and str(rule.expression) == "0.5*high + 0.5*low"


def test_noise_of_a_few_units_is_no_rounding():
    x = orders(0)[["qty", "cents"]] // 3
    assert not learn_rule(x, x.qty + x.cents % 90 + x.index % 5, seed=0).fits
