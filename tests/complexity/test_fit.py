import math
import re
from functools import cmp_to_key

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_nsr.complexity.fit import fit_complexity
from keras_nsr.complexity.formula import Formula
from keras_nsr.complexity.parse import parse

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
n = sympy.Symbol("n")
WIDE = np.geomspace(10, 1e5, 20).round()


def printed_formula(fit):
    return parse(re.search(r"\): (.+) \((exact|mean error)", str(fit)).group(1))


def fitted(function, sizes, **options):
    fit = fit_complexity(sizes, [function(size) for size in sizes], **options)
    assert parse(str(fit.formula)) == fit.formula
    assert parse(str(fit.big_o)) == fit.big_o
    assert printed_formula(fit) == fit.formula
    return fit


@pytest.mark.parametrize("sizes", [range(4, 11), range(12), [40, 3, 17, 3, 100, 8, 61]], ids=str)
@pytest.mark.parametrize(
    ("function", "law", "lead"),
    [
        (lambda n: 0, "0", "1"),
        (lambda n: 7, "7", "1"),
        (lambda n: n + 1, "n + 1", "n"),
        (lambda n: n * (n - 1) // 2, "n^2/2 - n/2", "n^2"),
        (lambda n: 3 * n**3 + 2 * n, "3*n^3 + 2*n", "n^3"),
        (lambda n: 2**n - 1, "2^n - 1", "2^n"),
        (lambda n: n * math.log2(n or 1), "n*log2(n)", "n*log(n)"),
        (lambda n: 3e-7 * n**2 + 1e-5, "3e-7*n^2 + 1e-5", "n^2"),
        (lambda n: n**1.585, "n^1.585", "n^1.585"),
        (lambda n: (n + 1) // 2, "ceil(n/2)", "n"),
    ],
)
def test_exact_data_give_exact_constants(function, law, lead, sizes):
    fit = fitted(function, sizes)
    assert (fit.formula, fit.big_o, fit.exact) == (parse(law), parse(lead), True)
    assert fit.predict(200) == pytest.approx(function(200))


@given(
    st.lists(st.integers(0, 50), max_size=4),
    st.integers(1, 9),
    st.sets(st.integers(0, 10**9), min_size=8, max_size=12),
)
def test_any_polynomial_is_found_digit_for_digit(lower, lead, sizes):
    coefficients = [*lower, lead]
    fit = fitted(lambda x: sum(c * x**i for i, c in enumerate(coefficients)), list(sizes))
    assert fit.formula == sum(c * n**i for i, c in enumerate(coefficients))
    assert not fit.ambiguous


@pytest.mark.parametrize("formula", [None, "a*n"])
@pytest.mark.parametrize("slope", [10**11, 10**14, 10**20])
def test_a_large_count_that_is_off_by_one_is_not_exact(slope, formula):
    assert fitted(lambda x: slope * x, range(1, 11), formula=formula).exact
    assert not fitted(lambda x: slope * x + (x == 7), range(1, 11), formula=formula).exact


@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (lambda n: 3**n + 1, range(40)),
        (lambda n: n * (n.bit_length() - 1), [0, *(2**k for k in range(0, 70, 7))]),
        (lambda n: 10**15 * ((n + 1) // 2), range(12)),
        (lambda n: 10**15 * n.bit_length(), range(1, 20)),
    ],
)
def test_large_counts_are_checked_to_the_last_digit(function, sizes):
    fit = fitted(function, sizes)
    assert fit.exact
    last = sizes[-1]
    assert not fitted(lambda x: function(x) + (x == last), sizes, formula=fit.formula).exact


def test_three_sizes_can_be_enough_and_two_never_are():
    for steps, law in [([16, 25, 36], n**2), ([5, 6, 7], n + 1)]:
        three, two = fit_complexity([4, 5, 6], steps), fit_complexity([4, 5], steps[:2])
        assert (three.formula, three.ambiguous) == (law, False)
        assert (two.formula, two.ambiguous) == (law, True)
        assert "cannot tell" in str(two) and "cannot tell" not in str(three)


def sort_comparisons(size):
    calls = []
    items = np.random.default_rng(size).permutation(size).tolist()
    items.sort(key=cmp_to_key(lambda a, b: calls.append(1) or a - b))
    return len(calls)


def inversions(size):
    items = np.random.default_rng(size).permutation(size)
    return np.triu(items[:, None] > items).sum()


def halvings(size):
    return 1 + halvings(size // 2) if size else 0


def karatsuba(size):
    return 3 * karatsuba(size // 2) + size if size > 1 else 1


def fibonacci_calls(size):
    return 1 + fibonacci_calls(size - 1) + fibonacci_calls(size - 2) if size > 1 else 1


@pytest.mark.parametrize(
    ("count", "sizes", "lead"),
    [
        (sort_comparisons, range(20, 1000, 70), "n*log(n)"),
        (inversions, range(20, 1000, 70), "n^2"),
        (halvings, range(100), "log(n)"),
        (karatsuba, [2**k for k in range(1, 11)], "n^1.585"),
        (fibonacci_calls, range(2, 20), "1.618^n"),
        (lambda size: sum(1 / k for k in range(1, size + 1)), range(10, 1000, 20), "log(n)"),
        (lambda size: 100 - size, range(25), "1"),
    ],
)
def test_counted_algorithms(count, sizes, lead):
    assert fitted(count, sizes).big_o == parse(lead)


def test_a_recurrence_with_an_irrational_power_is_exact():
    fit = fitted(karatsuba, [2**k for k in range(1, 11)])
    assert fit.exact and not fit.ambiguous
    assert round(fit.predict(2**14)) == karatsuba(2**14)


@pytest.mark.parametrize(
    ("lead", "function"),
    [
        ("1", np.ones_like),
        ("log(n)", np.log),
        ("sqrt(n)", np.sqrt),
        ("n", lambda n: n + 300),
        ("n*log(n)", lambda n: n * np.log(n)),
        ("n^2", lambda n: n**2 + 50 * n),
        ("n^3", lambda n: n**3),
    ],
)
def test_noisy_timings_with_outliers(lead, function):
    rng = np.random.default_rng(1)
    sizes = rng.permutation(np.repeat(WIDE, 2))
    seconds = 1e-7 * function(sizes) * rng.lognormal(0, 0.05, 40)
    seconds[:3] *= 6
    fit = fit_complexity(pd.Series(sizes, index=range(40, 0, -1)), pd.Series(seconds))
    assert (fit.big_o, fit.exact, fit.ambiguous) == (parse(lead), False, False)
    np.testing.assert_allclose(fit.predict(WIDE), 1e-7 * function(WIDE), 0.1)


def test_noise_does_not_shrink_the_constants():
    sizes = np.geomspace(10, 1e5, 200).round()
    noise = np.random.default_rng(0).gamma(25, 1 / 25, 200)  # 20%, with a mean of 1
    fit = fit_complexity(sizes, sizes**2 * noise)
    assert fit.predict(1000) == pytest.approx(1000**2 * noise.mean(), rel=0.025)


@pytest.mark.parametrize("unit", [1e-200, 1e250])
def test_sizes_at_the_ends_of_the_floats_get_an_answer(unit):
    sizes = np.arange(1, 11)
    fit = fit_complexity(unit * sizes, sizes**2 + 0.1 * (sizes % 2))
    assert not fit.exact and math.isfinite(fit.relative_error)


def test_three_close_sizes_do_not_prove_an_odd_power():
    assert fitted(lambda x: 5 * x**0.3 + 1, [4, 5, 6]).ambiguous


def test_a_slow_last_run_is_not_growth():
    seconds = WIDE * np.random.default_rng(0).normal(1, 0.03, 20)
    seconds[-1] *= 4
    assert fit_complexity(WIDE, seconds).big_o == n


def test_a_narrow_range_is_said_to_be_ambiguous():
    sizes = np.arange(100, 201, 10)
    fit = fit_complexity(sizes, sizes * np.random.default_rng(0).normal(1, 0.05, 11))
    assert {n, n * sympy.log(n)} <= {fit.big_o, *fit.alternatives}
    assert "cannot tell" in str(fit)


def test_a_long_series_is_sampled_but_checked_whole():
    sizes = np.arange(5000)
    assert fit_complexity(sizes, 2 * sizes + 3).exact
    fit = fit_complexity(sizes, 2 * sizes + 3 + (sizes == 2501))
    assert (fit.formula, fit.exact) == (2 * n + 3, False)


@settings(max_examples=5)
@given(st.integers(-200, 200))
def test_the_unit_of_time_does_not_matter(exponent):
    seconds = WIDE**2 * np.random.default_rng(2).lognormal(0, 0.1, 20) / 1e11
    fit = fit_complexity(WIDE, seconds * 10.0**exponent)
    assert fit.big_o == n**2
    assert fit.predict(1e5) / 10.0**exponent == pytest.approx(0.1, rel=0.1)


@settings(max_examples=25)
@given(
    st.dictionaries(
        st.integers(0, 30) | st.floats(0, 1e9),
        st.integers(0, 10**25) | st.floats(0, 1e6, allow_subnormal=False),
        min_size=2,
        max_size=8,
    )
)
def test_any_series_gets_a_usable_answer(points):
    fit = fitted(points.get, list(points))
    assert np.isfinite(fit.predict(list(points))).all() and math.isfinite(fit.relative_error)


@pytest.mark.parametrize(
    ("text", "function", "parameters"),
    [
        ("n^a + b", lambda n: n + 1, {"a": 1, "b": 1}),
        ("n^c*log2(n)^d + b", lambda n: n * math.log2(n) + 2, {"b": 2, "c": 1, "d": 1}),
        ("a*n^2 + b*n + c", lambda n: n * (n - 1) // 2, {"a": 0.5, "b": -0.5, "c": 0}),
        ("a*b^n", lambda n: 3e-7 * 1.3**n, {"a": 3e-7, "b": 1.3}),
        ("max(a*n, b)", lambda n: max(2 * n, 11), {"a": 2, "b": 11}),
        ("n + 1", lambda n: n + 1, {}),
    ],
)
def test_a_given_formula_gets_its_parameters(text, function, parameters):
    fit = fitted(function, range(1, 11), formula=text)
    assert fit.exact and fit.parameters == parameters


def test_a_given_layer_is_fitted_as_scipy_would_and_left_alone():
    layer = Formula("a*n^b")
    seconds = 2e-7 * WIDE**1.7 * np.random.default_rng(0).normal(1, 0.02, 20)
    expected, _ = scipy.optimize.curve_fit(
        lambda n, a, b: a * n**b, WIDE, seconds, (2e-7, 1.7), sigma=seconds
    )
    fit = fit_complexity(WIDE, seconds, formula=layer)
    np.testing.assert_allclose(list(fit.parameters.values()), expected, 0.02)
    assert layer.values == {"a": 1, "b": 1}


@pytest.mark.parametrize(
    ("sizes", "steps", "formula", "error", "cause"),
    [
        ([1, 2], [1, -2], None, ValueError, "`steps` must not be negative"),
        ([-1, 2], [1, 2], None, ValueError, "`sizes` must not be negative"),
        ([1, 2], [1, np.nan], None, ValueError, "NaN in row 1"),
        ([1, 2], [np.inf, 1], None, ValueError, "infinite"),
        ([1, 2], [1, 10**400], None, ValueError, "too large"),
        ([1, 2, 3], [1, 2], None, ValueError, "same length"),
        ([], [], None, ValueError, "empty"),
        ([3, 3], [1, 2], None, ValueError, "two different sizes"),
        (np.ones((2, 2)), [1, 2], None, ValueError, "one axis"),
        ([1, 2], ["1", "2"], None, TypeError, "real numbers"),
        (5, [1], None, TypeError, "list of numbers"),
        ([1, 2], {1: 5, 2: 6}, None, TypeError, "list of numbers"),
        ([1, 2, 2], [1, 2, 3], "a*n^2 + b*n + c", ValueError, "fewer sizes than parameters"),
        ([1, 2], [1, 2], "a/(n - 1)", ValueError, "no finite value at n = 1"),
        ([0, 1, 2, 4], [0, 8, 4, 2], "a*n^b", ValueError, "no finite value at n = 0"),
        ([100, 101], [1, 3], "a*n^b", ValueError, "exponent too large"),
        ([1, 2], [1, 2], "f(n)", ValueError, "unknown function"),
        ([1, 2], [1, 2], len, TypeError, "text or a Formula"),
    ],
)
def test_bad_input_is_refused_with_its_cause(sizes, steps, formula, error, cause):
    with pytest.raises(error, match=cause):
        fit_complexity(sizes, steps, formula=formula)
