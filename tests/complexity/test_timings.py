"""Timings as machines give them: with caches, and with laws that are not in the list."""

import math

import numpy as np
import pytest
import sympy
from matplotlib.figure import Figure

from keras_nsr import fit_complexity

N = sympy.Symbol("n")
WIDE = np.geomspace(100, 3e6, 16).round()


def timed(operations, seed=0):
    noise = np.random.default_rng(seed).lognormal(0, 0.02, len(operations))
    return 1e-8 * np.array(operations, float) * noise


def test_factorial_counts_are_exact():
    fit = fit_complexity(range(1, 9), [math.factorial(n) + 1 for n in range(1, 9)])
    assert fit.exact and fit.formula == sympy.factorial(N) + 1
    assert fit.predict(12) == pytest.approx(math.factorial(12) + 1)


def test_factorial_timings():
    sizes = range(2, 12)
    fit = fit_complexity(sizes, timed([math.factorial(n) + 20 for n in sizes]))
    assert fit.big_o == sympy.factorial(N)


@pytest.mark.parametrize("law", [N, N * sympy.log(N)])
def test_the_edge_of_a_cache_is_not_growth(law):
    misses = np.maximum(0, 1 - 100_000 / WIDE)
    seconds = timed(sympy.lambdify(N, law)(WIDE) * (1 + 4 * misses))
    fit = fit_complexity(WIDE, seconds)
    assert law in (fit.big_o, *fit.alternatives) and "cache" in str(fit)
    assert fit.predict(WIDE[-1]) == pytest.approx(seconds[-1], rel=0.3)


@pytest.mark.parametrize("law", [sympy.S.One, N])
@pytest.mark.parametrize("last_slowdowns", [(1.3, 2.5, 6), (1, 1.6, 4.5), (8, 20, 35)])
def test_sizes_that_end_at_the_edge_of_a_cache_leave_the_law_in_question(law, last_slowdowns):
    slowdowns = np.ones(len(WIDE))
    slowdowns[-3:] = last_slowdowns
    fit = fit_complexity(WIDE, timed(sympy.lambdify(N, law)(WIDE) * slowdowns))
    assert law in (fit.big_o, *fit.alternatives)


@pytest.mark.parametrize("overhead_an_item", [0, 100, 10_000])
def test_a_square_is_no_cache(overhead_an_item):
    fit = fit_complexity(WIDE, timed(WIDE**2 + overhead_an_item * WIDE))
    assert fit.big_o == N**2 and fit.cache is None and not fit.ambiguous


def test_a_steady_slowdown_leaves_the_common_law_in_question():
    fit = fit_complexity(WIDE, timed(WIDE**1.12 * np.log(WIDE)))
    assert N * sympy.log(N) in (fit.big_o, *fit.alternatives)


@pytest.mark.parametrize(
    ("sizes", "law"),
    [
        (np.geomspace(10, 600, 12).round(), lambda n: 2 ** np.sqrt(n)),
        (np.geomspace(4, 200, 12).round(), lambda n: n ** np.log(n)),
        (np.arange(2.0, 12), lambda n: n**n),
    ],
)
def test_a_law_outside_the_list_is_doubted(sizes, law):
    assert fit_complexity(sizes, timed(law(sizes))).ambiguous


def test_the_plot_shows_the_data_and_the_law():
    seconds = timed(WIDE)
    fit = fit_complexity(WIDE, seconds)
    axes = fit.plot(Figure().subplots())
    measured, curve = axes.lines
    assert measured.get_ydata().tolist() == seconds.tolist()
    assert curve.get_ydata() == pytest.approx(fit.predict(curve.get_xdata()))
    assert axes.get_xscale() == axes.get_yscale() == "log"


@pytest.mark.parametrize(
    ("sizes", "seconds"),
    [
        ([1000, 2000, 4000], [0.05, 0.078, 0.19]),
        ([10, 100, 1000, 10000], [0.002, 0.004, 0.02, 0.148]),
        ([100, 200, 400, 800, 1600], [0, 0, 0, 0, 0.001]),
    ],
)
def test_a_few_ticks_of_a_clock_settle_no_odd_law(sizes, seconds):
    fit = fit_complexity(sizes, seconds)
    assert fit.big_o == N or fit.ambiguous


def test_a_negative_leading_term_is_doubted():
    fit = fit_complexity(WIDE, timed(WIDE**0.97), formula="a*n^2 + b*n + c")
    assert fit.parameters["a"] < 0 and N in fit.alternatives


@pytest.mark.parametrize(
    ("formula", "cause"),
    [("a*n*logn", "log\\(n\\)"), ("a*n*log2n", "log\\(n\\)"), ("N*log(N)", "`n`")],
)
def test_a_slip_in_a_formula_is_no_parameter(formula, cause):
    with pytest.raises(ValueError, match=cause):
        fit_complexity(WIDE, timed(WIDE), formula=formula)


@pytest.mark.parametrize(
    ("sizes", "seconds"),
    [([40, 80, 160, 320], [0, 0, 0, 0.016]), ([100, 200, 300, 400, 500], [0.01] * 4 + [0.02])],
)
def test_one_tick_at_the_last_size_proves_no_exponential(sizes, seconds):
    fit = fit_complexity(sizes, seconds)
    assert N in (fit.big_o, *fit.alternatives) and fit.ambiguous
