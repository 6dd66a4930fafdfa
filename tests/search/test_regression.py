from fractions import Fraction

import numpy as np
import pytest

from keras_nsr.search.regression import least_squares, robust_fit
from keras_nsr.search.round_numbers import number_length, round_then_refit

ANYWHERE = np.full(3, np.inf)


def test_a_batch_of_weighted_fits_agrees_with_the_normal_equations():
    rng = np.random.default_rng(0)
    designs, y, scale = rng.normal(size=(4, 30, 3)), rng.normal(size=30), rng.uniform(1, 5, 30)
    fits = least_squares(designs, y, scale)
    for design, coefficients, residuals, errors in zip(designs, *fits, strict=True):
        covariance = np.linalg.inv(design.T / scale**2 @ design)
        np.testing.assert_allclose(coefficients, covariance @ design.T @ (y / scale**2))
        np.testing.assert_allclose(residuals, (y - design @ coefficients) / scale)
        np.testing.assert_allclose(errors, np.sqrt(np.diag(covariance)))


@pytest.mark.parametrize("size", [1e-280, 1e280])
def test_columns_may_have_any_size(size):
    x = np.arange(1.0, 9)
    fit = least_squares(np.c_[size * x, x**2], 3 * x + 2 * x**2)
    np.testing.assert_allclose(fit.coefficients, [3 / size, 2], rtol=1e-13)


def test_only_dependent_columns_have_no_standard_error():
    a, b = np.random.default_rng(0).normal(size=(2, 20))
    fit = least_squares(np.c_[a, b, 2 * a], a + b, precision=1e-12)
    assert np.isinf(fit.margins(0.0)).tolist() == [True, False, True]


def test_the_shortest_option_that_fits_is_fixed_first():
    options = {"a": ["0.4", "0.37"], "b": ["2", "2.125"], "c": ["7"]}
    fitting = {"a": Fraction("0.37"), "b": 2}
    tried = []

    def refit(fixed):
        tried.extend(list(fixed.items())[-1:])
        if any(number != fitting.get(key) for key, number in fixed.items()):
            return None
        return {key: map(Fraction, options[key]) for key in options if key not in fixed}

    assert list(round_then_refit(refit).items()) == [("b", 2), ("a", Fraction("0.37"))]
    assert len(tried) == len(set(tried)) == 4


def test_a_tiny_number_has_a_length():
    assert number_length(Fraction("2e-305")) < number_length(Fraction("1.23456789e-305"))


def test_rounding_sees_through_noise_and_outliers():
    rng = np.random.default_rng(0)
    design = np.c_[rng.uniform(0, 100, (500, 2)), np.ones(500)]
    y = design @ [0.37, 0, 137] + rng.normal(0, 0.1, 500)
    y[::25] = -1000
    coefficients, _ = robust_fit(design, y, np.zeros(3)).rounded(0.0, ANYWHERE)
    assert coefficients.tolist() == [0.37, 0, 137]


def test_of_equal_columns_the_larger_weight_takes_all_and_an_idle_one_stays():
    a = np.random.default_rng(0).normal(size=50)
    design, start = np.c_[a, a, np.zeros(50)], np.array([0.3, 0.69, 0.123])
    fit = robust_fit(design, a - design @ start, start)
    assert fit.rounded(1e-3, ANYWHERE)[0].tolist() == [0, 1, 0.123]
    assert fit.rounded(1e-3, np.full(3, 0.1))[0][0] == 0.3
