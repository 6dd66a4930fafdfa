"""The search for a short law that gives every value exactly.

Floats pick out the sums of terms that fit to their precision. For whole counts, those are then
solved in fractions. Laws are compared by their description length, in bits.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np
import sympy
from sympy.polys.matrices import DomainMatrix

from keras_nsr.complexity.bounds import MAX_NUMBER, PRINTED_DIGITS
from keras_nsr.complexity.curve import FLOAT_ERROR, round_constant
from keras_nsr.complexity.formula import compute_numpy
from keras_nsr.complexity.parse import N
from keras_nsr.complexity.series import COMMON_TERMS, LOG, TERMS, Floats, Series, Term
from keras_nsr.search.regression import least_squares

# A budget of time: how many terms may be combined freely, how long a polynomial may be, and how
# many of the sums that fit in floats are examined.
MAX_FREE_TERMS = 3
MAX_DEGREE = 8
MAX_TRIALS = 80

BITS_PER_TERM = 4  # names one of about sixteen terms; a rare term takes twice as many

_COUNT_TOLERANCE = 1e-9  # loose, since the solution in fractions has the last word
_MAX_RELATIVE_ERROR = 1e-3  # a coefficient with fewer than three known digits may be noise
_MAX_STAIRCASE_SIZE = 2**40  # float64 still tells log2(n + 1) from log2(n), with room to spare

_LOG2 = sympy.log(N, 2)
_STAIRCASES = [
    *(
        direction(inner)
        for inner in (_LOG2, N / 2, N / 3, N / 4, sympy.sqrt(N), sympy.log(N, 10))
        for direction in (sympy.floor, sympy.ceiling)
    ),
    sympy.ceiling(sympy.log(N + 1, 2)),  # the number of bits in n
    N * sympy.floor(_LOG2),
    N * sympy.ceiling(_LOG2),
]

# The terms of one sum, in order of growth.
Terms: TypeAlias = Sequence[Term]


class _ExactLaw(NamedTuple):
    bits: float
    expression: sympy.Expr


class _CloseFit(NamedTuple):
    """A sum that fits as far as floats can tell, and what they leave open of its coefficients."""

    terms: Terms
    coefficients: Floats
    errors: Floats


class _Solution(NamedTuple):
    coefficients: list[sympy.Expr]
    log_base: sympy.Expr

    @property
    def bits(self) -> float:
        return sum(_number_bits(number) for number in self.coefficients)


def exact_laws(series: Series) -> list[sympy.Expr]:
    """The laws that give the series exactly and are shorter than it, the shortest first."""
    if series.whole:
        counts = {count for _, count in series.whole}
        if len(counts) == 1:
            return [sympy.Integer(counts.pop())]
    elif np.ptp(series.y) == 0:
        return [round_constant(series.y[0], tolerance=0)]
    laws = [*_sums(series), *_staircases(series)]
    return [law.expression for law in sorted(laws, key=lambda law: law.bits)]


def _sums(series: Series) -> Iterator[_ExactLaw]:
    """Laws such as `n**2/2 - n/2`."""
    log_base = _whole_log_base(series)
    solved: list[set[Term]] = []
    trials = 0
    for fit in _close_fits(_usable_terms(series, log_base), series):
        # A sum that holds a solved one would be the same law, with zeros for the other terms.
        if any(terms <= set(fit.terms) for terms in solved):
            continue
        trials += 1
        if trials > MAX_TRIALS:
            return

        if series.whole:
            solution = _solve_counts(fit.terms, series.whole, log_base)
        else:
            solution = _round_coefficients(fit)
        if solution is None or not _grows(solution) or not _is_evidence(fit, solution, series):
            continue

        solved.append(set(fit.terms))
        pairs = zip(solution.coefficients, fit.terms, strict=True)
        expression = sum(number * term.expression(solution.log_base) for number, term in pairs)
        yield _ExactLaw(solution.bits + _term_bits(fit.terms), expression)


def _whole_log_base(series: Series) -> int:
    """A base of which every size is a power, or else 2."""
    for base in (2, 10, 3, 5):
        if _is_whole(LOG, series, base):
            return base
    return 2


def _is_whole(term: Term, series: Series, log_base: int) -> bool:
    return all(term.whole_at(n, log_base) is not None for n, _ in series.whole or [])


def _usable_terms(series: Series, log_base: int) -> list[Term]:
    """In order of growth. Whole counts can only be made of terms that are whole at their sizes."""
    monomials = [Term(power=power) for power in range(MAX_DEGREE + 1)]
    in_range = [term for term in sorted({*TERMS, *monomials}) if term.in_range(series.n)]
    return [term for term in in_range if _is_whole(term, series, log_base)]


def _close_fits(terms: list[Term], series: Series) -> Iterator[_CloseFit]:
    """The sums that fit in floats: those with fewer terms, and then commoner ones, first."""
    columns = {term: term.at(series.n) for term in terms}
    tolerance = _COUNT_TOLERANCE if series.whole else FLOAT_ERROR
    for sums in _sums_by_length(terms, series.distinct_sizes):
        sums.sort(key=_term_bits)
        designs = np.array([[columns[term] for term in each] for each in sums]).swapaxes(1, 2)
        fits = least_squares(designs, series.y, scale=series.magnitude)
        worst_residuals = np.abs(fits.residuals).max(axis=1)
        for i in np.flatnonzero(worst_residuals < tolerance):
            yield _CloseFit(sums[i], fits.coefficients[i], fits.errors[i] * FLOAT_ERROR)


def _sums_by_length(terms: list[Term], distinct_sizes: int) -> Iterator[list[Terms]]:
    """The sums to try that have one term, then those with two, and so on."""
    monomials = [term for term in terms if term.is_monomial]
    exponentials = [term for term in terms if term.is_explosive]
    for length in range(1, min(distinct_sizes, len(monomials)) + 1):
        polynomial = monomials[:length]
        if length == distinct_sizes:  # any sum would fit, so only the plainest is tried
            yield [polynomial]
        elif length <= MAX_FREE_TERMS:
            yield list(combinations(terms, length))
        elif length == MAX_FREE_TERMS + 1:
            yield [polynomial, *([*polynomial[:-1], term] for term in exponentials)]
        else:
            yield [polynomial]


def _solve_counts(terms: Terms, pairs: list[tuple[int, int]], log_base: int) -> _Solution | None:
    rows = [[*(term.whole_at(n, log_base) for term in terms), count] for n, count in pairs]
    coefficients = _unique_solution(rows)
    return _Solution(coefficients, sympy.Integer(log_base)) if coefficients else None


def _unique_solution(rows: Sequence[Sequence[int | None]]) -> list[sympy.Rational] | None:
    """The solution of the equations in an augmented matrix, if they have exactly one."""
    unknowns = len(rows[0]) - 1
    reduced, pivots = DomainMatrix.from_list(rows, sympy.QQ).rref()
    if pivots != tuple(range(unknowns)):
        return None
    return list(reduced[:unknowns, unknowns:].to_Matrix())


def _round_coefficients(fit: _CloseFit) -> _Solution | None:
    """Round coefficients, for the base of the logarithm that makes them roundest."""
    with np.errstate(all="ignore"):
        is_known = fit.errors < _MAX_RELATIVE_ERROR * np.abs(fit.coefficients)
    if not np.all(is_known & (np.abs(fit.coefficients) <= MAX_NUMBER)):
        return None
    solutions = []
    for base in (sympy.E, sympy.Integer(2), sympy.Integer(10)):
        coefficients = []
        for term, value, error in zip(fit.terms, fit.coefficients, fit.errors, strict=True):
            factor = math.log(base) ** term.logs
            # A tenth of the error, so that all the roundings together still fit.
            coefficients.append(round_constant(factor * value, tolerance=factor * error / 10))
        solutions.append(_Solution(coefficients, base))
    return min(solutions, key=lambda solution: solution.bits)


def _grows(solution: _Solution) -> bool:
    """Whether every term is used, and the leading one is added."""
    return all(solution.coefficients) and bool(solution.coefficients[-1] > 0)


def _is_evidence(fit: _CloseFit, solution: _Solution, series: Series) -> bool:
    """Whether a law is too short to be chance.

    Among many laws, one will pass through a few points, but with constants about as long as the
    counts themselves. The fewer sizes are left over to test it, and the more laws of its kind
    were tried, the shorter its constants must be. The shares are rules of thumb.
    """
    if not series.whole and _shows_at_one_size_only(fit, series):
        return False
    spare_sizes = series.distinct_sizes - len(fit.terms)
    if not series.tick:  # one more float that fits to 13 digits is no accident
        return spare_sizes > 0

    data_bits = np.log2(1 + np.unique(series.y) / series.tick).sum()
    if spare_sizes == 0:
        if not series.whole:
            return False
        in_halves = all(number.q <= 2 for number in solution.coefficients)
        return in_halves and solution.bits <= 0.6 * data_bits
    is_polynomial = all(term.is_monomial for term in fit.terms)
    if len(fit.terms) >= MAX_FREE_TERMS and not is_polynomial:  # hundreds of these are tried
        share = 0.25 if spare_sizes == 1 else 1
        return solution.bits <= share * data_bits
    return spare_sizes > 2 or solution.bits <= data_bits + 2 * BITS_PER_TERM


def _shows_at_one_size_only(fit: _CloseFit, series: Series) -> bool:
    """A steep enough leading term fits any last value, and vanishes at the other sizes."""
    leading = np.abs(fit.coefficients[-1] * fit.terms[-1].at(series.n))
    return len(np.unique(series.n[leading > FLOAT_ERROR * series.magnitude])) < 2


def _staircases(series: Series) -> Iterator[_ExactLaw]:
    """Laws such as `2*ceiling(n/2) + 1`, with whole coefficients and two sizes to spare."""
    if not series.whole or series.distinct_sizes < 4 or series.n[-1] > _MAX_STAIRCASE_SIZE:
        return
    counts = [count for _, count in series.whole]
    for staircase in _STAIRCASES:
        heights = compute_numpy(staircase, {"n": series.n})
        if not np.isfinite(heights).all():
            continue
        rows = [[1, int(height), count] for height, count in zip(heights, counts, strict=True)]
        solution = _unique_solution(rows)
        if solution is None:
            continue
        offset, slope = solution
        if offset.is_Integer and slope.is_Integer and slope > 0:
            bits = sum(BITS_PER_TERM + _number_bits(number) for number in solution if number)
            # Charged as three more terms, so that a smooth law wins if there is one.
            yield _ExactLaw(bits + 3 * BITS_PER_TERM, offset + slope * staircase)


def _term_bits(terms: Terms) -> int:
    return sum(BITS_PER_TERM if term in COMMON_TERMS else 2 * BITS_PER_TERM for term in terms)


def _number_bits(number: sympy.Expr) -> float:
    if number.is_Rational:
        return math.log2(1 + abs(number.p)) + math.log2(number.q)
    mantissa, _ = f"{abs(float(number)):.{PRINTED_DIGITS - 1}e}".split("e")
    digits = mantissa.replace(".", "").rstrip("0")
    exponent_bits = 4
    return exponent_bits + len(digits) * math.log2(10)
