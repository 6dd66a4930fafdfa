"""Rivals that no ranking of the listed laws can show: laws outside the list, and slowed ones."""

import numpy as np
import sympy

from keras_nsr.complexity.fit.growth import big_o
from keras_nsr.complexity.fit.selection import (
    CACHES,
    MAX_SLOWDOWN,
    Candidate,
    fit_candidates,
    plausible,
)
from keras_nsr.complexity.fit.series import Series
from keras_nsr.complexity.fit.terms import COMMON_TERMS, Term
from keras_nsr.complexity.formula.parse import N

_FEWEST_SIZES = 6
_FEWEST_SMALL_SIZES = 4
_MEMORY_SLOWDOWN = 100  # of a random read from main memory, against one from the nearest cache
_SLIGHT = 0.02  # a mean relative error by which real timings drift under any law
_SMOOTH = 1.5  # errors this many times their own roughness are no noise, which gives 0.8


def slowed_terms(lead: Term, series: Series) -> list[sympy.Expr]:
    """Common terms that several levels of cache could slow down to look like an unusual `lead`."""
    if lead in COMMON_TERMS or series.n[-1] < CACHES[0]:
        return []
    ends = np.maximum(series.n[[0, -1]], 2)
    found = []
    for term in sorted(COMMON_TERMS, reverse=True):
        first, last = lead.at(ends) / term.at(ends)
        if term < lead and last < MAX_SLOWDOWN * first:
            found.append(term.expression())
    return found


@np.errstate(all="ignore")
def terms_within_the_caches(lead: Term, series: Series) -> list[sympy.Expr]:
    """The common term of the small sizes, if misses of the caches could turn it into `lead`.

    Where the sizes end at the edge of a cache, the start of the slowdown looks like a higher power.
    """
    is_small = series.n < CACHES[0]
    if is_small.all() or len(np.unique(series.n[is_small])) < _FEWEST_SMALL_SIZES:
        return []
    small = Series.of(series.n[is_small], series.y[is_small])
    term = _likeliest_common_term(small)
    if term >= lead:
        return []
    at_edge, at_end = term.at(np.array([small.n[-1], series.n[-1]]))
    without_misses = small.y[-1] * at_end / at_edge
    return [term.expression()] if series.y[-1] < _MEMORY_SLOWDOWN * without_misses else []


def _likeliest_common_term(series: Series) -> Term:
    common = [
        candidate
        for candidate in fit_candidates(series)
        if candidate.law.lead in COMMON_TERMS and not candidate.law.rate_kind
    ]
    return plausible(common, odds=1)[0].law.lead


def unlisted_terms(best: Candidate, series: Series) -> list[sympy.Expr]:
    """If the data curve away from the best law, how they grow over the largest sizes."""
    sizes, rows = np.unique(series.n, return_index=True)
    levels = np.array([np.median(part) for part in np.split(series.magnitude, rows[1:])])
    if len(sizes) < _FEWEST_SIZES or not _misses_smoothly(best.predicted[rows], levels):
        return []
    top = slice(-(len(sizes) // 3), None)
    if best.law.lead.is_explosive:
        base = np.exp(np.polyfit(sizes[top], np.log(levels[top]), 1)[0])
        return [sympy.Float(base, 3) ** N]
    power = np.polyfit(np.log(sizes[top]), np.log(levels[top]), 1)[0]
    return [big_o(N ** sympy.Float(f"{power:.3g}")) if power > _SLIGHT else sympy.S.One]


def _misses_smoothly(predicted: np.ndarray, measured: np.ndarray) -> bool:
    errors = (measured - predicted) / np.maximum(measured, np.abs(predicted))
    roughness = errors[1:-1] - (errors[:-2] + errors[2:]) / 2
    return bool(np.abs(errors).mean() > max(_SLIGHT, _SMOOTH * np.abs(roughness).mean()))
