"""The search for a short law that gives every count exactly."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import combinations

import numpy as np
import sympy

from keras_nsr.complexity.fit.regression import least_squares
from keras_nsr.complexity.fit.rounding import roundest
from keras_nsr.complexity.fit.series import Series
from keras_nsr.complexity.fit.terms import RARITY, Term
from keras_nsr.complexity.formula.compute import compute_numpy
from keras_nsr.complexity.formula.parse import N

MAX_DEGREE = 8
MAX_TRIALS = 80
BITS_PER_TERM = 4
FLOAT_ERROR = 1e-13

_LOG2 = sympy.log(N, 2)
_STAIRS = [
    direction(inner)
    for inner in (_LOG2, N / 2, N / 3, N / 4, sympy.sqrt(N), sympy.log(N, 10))
    for direction in (sympy.floor, sympy.ceiling)
]
_STAIRS += [sympy.ceiling(sympy.log(N + 1, 2)), N * _STAIRS[0], N * _STAIRS[1]]


def exact_laws(series: Series) -> list[sympy.Expr]:
    """The laws that give the series exactly and are shorter than it, the shortest first."""
    if np.ptp(series.y) == 0 and (not series.whole or len({y for _, y in series.whole}) == 1):
        value = series.y[0]
        return [sympy.Integer(series.whole[0][1]) if series.whole else roundest(value, 0.0)]
    found = [*_sums(series), *_staircases(series)]
    return [law for _, law in sorted(found, key=lambda pair: pair[0])]


def _sums(series: Series) -> Iterator[tuple[float, sympy.Expr]]:
    terms = [term for term in _all_terms() if term.in_range(series.n)]
    log_base = _log_base(series)
    if whole := series.whole:
        terms = [t for t in terms if all(t.whole_at(n, log_base) is not None for n, _ in whole)]
    solved: list[set[Term]] = []
    trials = 0
    for group, estimate, error in _close_fits(terms, series):
        if any(done <= set(group) for done in solved):
            continue
        if (trials := trials + 1) > MAX_TRIALS:
            return
        if whole:
            rows = [[term.whole_at(n, log_base) for term in group] + [y] for n, y in whole]
            coefficients, base = _solve_exactly(rows), sympy.Integer(log_base)
        else:
            coefficients, base = _round_floats(group, estimate, error)
        if not coefficients or not all(coefficients) or coefficients[-1] < 0:
            continue
        bits = sum(map(_bits, coefficients))
        if _is_evidence(group, coefficients, bits, series):
            solved.append(set(group))
            law = sum(c * t.expression(base) for c, t in zip(coefficients, group, strict=True))
            yield bits + sum(BITS_PER_TERM + RARITY.get(term, 6) for term in group), law


def _all_terms() -> list[Term]:
    return sorted({*RARITY, *(Term(power=power) for power in range(MAX_DEGREE + 1))})


def _is_polynomial(group: Sequence[Term]) -> bool:
    return all(term.base == 1 and not term.logs and not term.power % 1 for term in group)


def _log_base(series: Series) -> int:
    """A base of which every size is a power, if there is one."""
    log, sizes = Term(logs=1), [n for n, _ in series.whole or []]
    bases = (b for b in (2, 10, 3, 5) if all(log.whole_at(n, b) is not None for n in sizes))
    return next(bases, 2)


def _close_fits(
    terms: list[Term], series: Series
) -> Iterator[tuple[Sequence[Term], np.ndarray, np.ndarray]]:
    """Groups of terms that fit as far as floats can tell, with coefficients and their errors."""
    columns, level = {term: term.at(series.n) for term in terms}, series.level(series.y)
    powers = [term for term in terms if _is_polynomial([term])]
    for count in range(1, min(series.distinct, len(powers)) + 1):
        groups = list(combinations(terms, count)) if count <= 3 else [tuple(powers[:count])]
        if count == 4:
            groups += [(*powers[:3], term) for term in terms if term.base > 1]
        if count == series.distinct:
            groups = [tuple(powers[:count])]
        groups.sort(key=lambda group: sum(RARITY.get(term, 6) for term in group))
        design = np.array([[columns[term] for term in group] for group in groups]).swapaxes(1, 2)
        estimates, residuals, errors = least_squares(design, series.y, level)
        worst = np.abs(residuals).max(axis=1)
        for i in np.flatnonzero(worst < (1e-9 if series.whole else FLOAT_ERROR)):
            yield groups[i], estimates[i], errors[i] * FLOAT_ERROR


def _solve_exactly(rows: list[list]) -> list[sympy.Expr]:
    """The one solution of the equations in an augmented matrix, or an empty list."""
    count = len(rows[0]) - 1
    pivots: dict[int, list[Fraction]] = {}

    def without(row: list[Fraction], column: int, pivot: list[Fraction]) -> list[Fraction]:
        return [a - row[column] * b for a, b in zip(row, pivot, strict=True)]

    for row in rows:
        for column, pivot in pivots.items():
            row = without(row, column, pivot)
        lead = next((i for i, value in enumerate(row) if value), None)
        if lead == count:
            return []
        if lead is not None:
            row = [Fraction(value) / row[lead] for value in row]
            pivots = {i: without(old, lead, row) for i, old in pivots.items()} | {lead: row}
    return [sympy.Rational(pivots[i][-1]) for i in range(count)] if len(pivots) == count else []


def _round_floats(
    group: Sequence[Term], estimate: np.ndarray, error: np.ndarray
) -> tuple[list[sympy.Expr], sympy.Expr]:
    """Round coefficients, and the base of the logarithm that makes them roundest."""
    if not np.all(error < 1e-3 * np.abs(estimate)):
        return [], sympy.E
    options = []
    for base in (sympy.E, sympy.Integer(2), sympy.Integer(10)):
        scale = np.array([math.log(base) ** term.logs for term in group])
        options.append((list(map(roundest, estimate * scale, error * scale / 10)), base))
    return min(options, key=lambda option: sum(map(_bits, option[0])))


def _bits(number: sympy.Expr) -> float:
    if number.is_Rational:
        return math.log2(1 + abs(number.p)) + math.log2(number.q)
    digits = f"{abs(float(number)):.14e}".split("e")[0].replace(".", "").rstrip("0")
    return 4 + len(digits) * math.log2(10)


def _is_evidence(
    group: Sequence[Term], coefficients: list[sympy.Expr], bits: float, series: Series
) -> bool:
    """Among many laws, one will pass through a few points by chance, but with long constants."""
    spare = series.distinct - len(group)
    if not series.whole:
        return spare > 0
    data_bits = np.log2(1 + np.unique(series.y)).sum()
    if spare == 0:
        return bits <= 0.6 * data_bits and all(c.q <= 2 for c in coefficients)
    if len(group) >= 3 and not _is_polynomial(group):
        return bits <= data_bits * (1 if spare > 1 else 0.25)
    return spare > 2 or bits <= data_bits + 8


def _staircases(series: Series) -> Iterator[tuple[float, sympy.Expr]]:
    """Laws such as `2*ceiling(n/2) + 1`, with whole coefficients."""
    if not series.whole or series.distinct < 4 or series.n[-1] > 2**40:
        return
    for stair in _STAIRS:
        column = compute_numpy(stair, {"n": series.n})
        if np.isfinite(column).all():
            rows = [[1, int(x), y] for x, (_, y) in zip(column, series.whole, strict=True)]
            solution = _solve_exactly(rows)
            if solution and solution[1] > 0 and all(c.is_Integer for c in solution):
                bits = sum(BITS_PER_TERM + _bits(c) for c in solution if c)
                yield bits + 3 * BITS_PER_TERM, solution[0] + solution[1] * stair
