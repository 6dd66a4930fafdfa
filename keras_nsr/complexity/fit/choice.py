"""Chooses a law, exact or likely, and names its rivals."""

from typing import Any

import numpy as np
import sympy

from keras_nsr.complexity.fit.exact_laws import exact_laws
from keras_nsr.complexity.fit.growth import big_o
from keras_nsr.complexity.fit.parameters import Curve, evaluate, round_parameters
from keras_nsr.complexity.fit.rounding import roundest
from keras_nsr.complexity.fit.selection import PLAUSIBLE, RATE, Candidate, rank_laws, within
from keras_nsr.complexity.fit.series import Series
from keras_nsr.complexity.fit.terms import LINEAR, LOG, N_LOG, SQUARE, Term
from keras_nsr.complexity.formula.layer import substitute
from keras_nsr.complexity.formula.parse import parameter_names


def choose_law(series: Series) -> tuple[sympy.Expr, list[sympy.Expr]]:
    """The law, and the leading terms that the data allow; those may repeat, or be the law's."""
    if laws := exact_laws(series):
        law, others = laws[0], [big_o(other) for other in laws[1:]]
        if _may_be_chance(law, series):
            others += _leads(within(rank_laws(series), PLAUSIBLE))
    else:
        ranked = rank_laws(series)
        if (exact := _exact_free_law(ranked, series)) is not None:
            return exact, []
        ranked = within(ranked, PLAUSIBLE)
        law, others = _rounded(ranked[0], series), _leads(ranked[1:], ranked[0])
    # With lower-order terms added, any of these passes through so few points as well.
    if series.distinct <= max(2, len(sympy.Add.make_args(law))):
        rivals = (LINEAR, N_LOG, SQUARE, LOG) if big_o(law) != 1 else (LOG,)
        others += [term.expression() for term in rivals]
    return law, others


def _exact_free_law(ranked: list[Candidate], series: Series) -> sympy.Expr | None:
    """An exact law with a fitted power or base, such as Karatsuba's `3*n**1.585 - 2*n`."""
    free = [c for c in ranked if not isinstance(c.law.lead, Term) and np.isfinite(c.score)]
    for candidate in sorted(free, key=lambda c: c.law.size):
        is_close = np.allclose(candidate.predicted, series.y, rtol=0.01, atol=0)
        if is_close and candidate.law.size < series.distinct:
            law = _rounded(candidate, series)
            if series.matches(evaluate(law, series.n, {})):
                return law
    return None


def _may_be_chance(law: sympy.Expr, series: Series) -> bool:
    """Whether an exact law rests on hardly more points than it has terms, or on a few stairs."""
    if law.has(sympy.floor, sympy.ceiling):
        return len(np.unique(series.y)) <= 5
    count = len(sympy.Add.make_args(law))
    return count >= 3 and series.distinct <= count + 1


def _rounded(best: Candidate, series: Series) -> sympy.Expr:
    """The law with its constants, in base-2 logarithms if that makes the first one round."""
    in_base_two = isinstance(best.law.lead, Term) and best.law.lead.logs and series.whole
    for log_base in [*([sympy.Integer(2)] if in_base_two else []), sympy.E]:
        expression = best.law.expression(log_base)
        start = {**dict.fromkeys(parameter_names(expression), 1.0), RATE.name: best.rate}
        values = round_parameters(Curve(expression, series, best.fit.scale), start)
        if isinstance(values["c0"], sympy.Rational) and values["c0"].q <= 2:
            break
    return substitute(expression, {name: values[name] for name in parameter_names(expression)})


def _leads(ranked: list[Candidate], *chosen: Candidate) -> list[sympy.Expr]:
    """The leading terms. A free power or base counts once, and not if it is a fixed one's twin."""
    fixed = [c.law.lead for c in (*chosen, *ranked) if isinstance(c.law.lead, Term)]
    leads: dict[Any, sympy.Expr] = {}
    for candidate in ranked:
        lead = candidate.law.lead
        if isinstance(lead, Term):
            leads.setdefault(lead, lead.expression())
            continue
        known = [getattr(term, lead) for term in fixed if lead == "base" or term.base == 1]
        is_twin = any(abs(candidate.rate - rate) < 3 * candidate.rate_error for rate in known)
        if not is_twin and all(lead != c.law.lead for c in chosen):
            rate = roundest(candidate.rate, candidate.rate_error / 2, denominator=1)
            leads.setdefault(lead, big_o(candidate.law.lead_expression().xreplace({RATE: rate})))
    return list(leads.values())
