"""Chooses a law, exact or likely, and names its rivals."""

from typing import NamedTuple

import numpy as np
import sympy

from keras_nsr.complexity.curve import Curve, Parameters, matches, round_decimal, round_parameters
from keras_nsr.complexity.exact_laws import exact_laws
from keras_nsr.complexity.formula import substitute
from keras_nsr.complexity.growth import big_o
from keras_nsr.complexity.likely_laws import (
    CACHES,
    MAX_SLOWDOWN,
    RATE,
    SIGNIFICANT,
    Candidate,
    fit_candidates,
    noise_scale,
    plausible,
)
from keras_nsr.complexity.parse import N, parameter_names
from keras_nsr.complexity.series import COMMON_TERMS, LINEAR, LOG, N_LOG, SQUARE, Series, Term

ODDS = 20  # a law this many times less likely than the best is ruled out, as by a 5% test

_FEW_STAIRS = 5  # a smooth law, rounded to whole numbers, easily gives as many by chance
_SAME_POWER = 0.05  # real timings drift, and n**3.98 is no rival to n**4
_NEARLY_EXACT = 0.01  # what the grid of rates may leave of an exact law's relative error

_FEWEST_SIZES = 6
_FEWEST_SMALL_SIZES = 4
_MEMORY_SLOWDOWN = 100  # of a random read from main memory, against one from the nearest cache
_SLIGHT = 0.02  # a mean relative error by which real timings drift under any law
_SMOOTH = 1.5  # errors this many times their own roughness are no noise, which gives 0.8


class Choice(NamedTuple):
    """A law, and the leading terms that the data allow. Those may repeat, or be the law's own."""

    law: sympy.Expr
    rivals: list[sympy.Expr]
    cache: int | None = None


def choose_law(series: Series) -> Choice:
    """The shortest exact law if there is one, and otherwise the likeliest."""
    if laws := exact_laws(series):
        law = laws[0]
        rivals = [big_o(other) for other in laws[1:]]
        if _may_be_chance(law, series):
            rivals += _leading_terms(plausible(fit_candidates(series), ODDS))
        return Choice(law, rivals + _untestable_terms(law, series))

    candidates = fit_candidates(series)
    law = _exact_law_with_a_rate(candidates, series)
    ranked = plausible(candidates, ODDS)
    if law is not None:  # a few short numbers can follow one by chance
        listed_only = [candidate for candidate in ranked if not candidate.law.rate_kind]
        return Choice(law, _leading_terms(listed_only) if series.tick else [])

    best = ranked[0]
    law = _with_round_constants(best, series)
    rivals = _unlisted_terms(best, series)
    # The best comes first, and `law` has its term already, with the rate rounded differently.
    rivals += _leading_terms(ranked)[1:]
    rivals += _slowed_terms(best.law.lead, series)
    rivals += _terms_within_the_caches(best.law.lead, series)
    rivals += _untestable_terms(law, series)
    return Choice(law, rivals, best.law.cache)


def _may_be_chance(law: sympy.Expr, series: Series) -> bool:
    """Whether an exact law rests on hardly more points than it has terms, or on a few stairs."""
    if law.has(sympy.floor, sympy.ceiling):
        return len(np.unique(series.y)) <= _FEW_STAIRS
    term_count = len(sympy.Add.make_args(law))
    return term_count >= 3 and series.distinct_sizes <= term_count + 1


def _untestable_terms(law: sympy.Expr, series: Series) -> list[sympy.Expr]:
    """Leading terms that, with lower ones added, would pass through so few sizes as well."""
    term_count = len(sympy.Add.make_args(law))
    if series.distinct_sizes > max(2, term_count) and _telling_sizes(series) != 1:
        return []
    terms = [LOG] if big_o(law) == 1 else [LINEAR, N_LOG, SQUARE, LOG]
    return [term.expression() for term in terms]


def _telling_sizes(series: Series) -> int:
    """How many have a value above 0. Any steep law is near 0 at the others."""
    return len(np.unique(series.n[series.y > 0]))


def _exact_law_with_a_rate(candidates: list[Candidate], series: Series) -> sympy.Expr | None:
    """An exact law with a fitted power or base, such as Karatsuba's `3*n**1.585 - 2*n`."""
    telling_sizes = _telling_sizes(series)
    for candidate in sorted(candidates, key=lambda candidate: candidate.law.parameter_count):
        if not candidate.law.rate_kind or candidate.law.parameter_count >= telling_sizes:
            continue
        if np.all(np.abs(candidate.predicted - series.y) <= _NEARLY_EXACT * series.magnitude):
            law = _with_round_constants(candidate, series)
            if matches(law, series):
                return law
    return None


def _with_round_constants(candidate: Candidate, series: Series) -> sympy.Expr:
    """The law with its constants. Counts get base-2 logarithms if those come in halves."""
    if series.whole and candidate.law.lead.logs:
        expression = candidate.law.expression(log_base=sympy.Integer(2))
        values = _round_constants(expression, candidate, series)
        if isinstance(values["c0"], sympy.Rational) and values["c0"].q <= 2:
            return substitute(expression, values)
    expression = candidate.law.expression()
    return substitute(expression, _round_constants(expression, candidate, series))


def _round_constants(expression: sympy.Expr, candidate: Candidate, series: Series) -> Parameters:
    # The coefficients are solved for, so only the rate needs a good start.
    start: Parameters = dict.fromkeys(parameter_names(expression), 1.0)
    if candidate.law.rate_kind:
        start[RATE.name] = candidate.rate.value
    curve = Curve(expression, series, scale=noise_scale(candidate, series))
    return round_parameters(curve, start)


def _leading_terms(ranked: list[Candidate]) -> list[sympy.Expr]:
    """The different leading terms, in order. A fitted power counts once, as does a fitted base."""
    listed = [candidate.law.lead for candidate in ranked if not candidate.law.rate_kind]
    terms: dict[Term | str, sympy.Expr] = {}
    for candidate in ranked:
        law = candidate.law
        if not law.rate_kind:
            terms.setdefault(law.lead, law.lead.expression())
        elif candidate is ranked[0] or not _imitates(candidate, listed):
            rate = round_decimal(candidate.rate.value, tolerance=candidate.rate.error / 2)
            terms.setdefault(law.rate_kind, big_o(law.lead_expression().xreplace({RATE: rate})))
    return list(terms.values())


def _imitates(candidate: Candidate, terms: list[Term]) -> bool:
    """Whether a fitted rate is that of one of `terms`, as far as the noise can tell."""
    value, error = candidate.rate
    tolerance = SIGNIFICANT * error
    if candidate.law.rate_kind == "base":
        return any(abs(value - term.base) < tolerance for term in terms)
    tolerance = max(tolerance, _SAME_POWER)
    return any(not term.is_explosive and abs(value - term.power) < tolerance for term in terms)


def _slowed_terms(lead: Term, series: Series) -> list[sympy.Expr]:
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
def _terms_within_the_caches(lead: Term, series: Series) -> list[sympy.Expr]:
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


def _unlisted_terms(best: Candidate, series: Series) -> list[sympy.Expr]:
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
