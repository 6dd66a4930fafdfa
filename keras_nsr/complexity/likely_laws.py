"""Bayesian model selection: ranks the laws that could lie behind noisy data.

A law's cost is -2 log(its probability), up to a constant: the cost of its fit to the data, plus
the prior cost of its form. A difference of 6 is odds of 20 to 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import sympy

from keras_nsr.complexity.parse import N
from keras_nsr.complexity.regression import RobustFit, robust_fits
from keras_nsr.complexity.series import (
    COMMON_TERMS,
    CUBE,
    LINEAR,
    LOG,
    N_LOG,
    ONE,
    SQUARE,
    TERMS,
    Floats,
    Series,
    Term,
)

# The prior. These are round numbers, compared on `benchmarks/complexity_fit.py`'s generator with
# other seeds than its own, and on real timings.
CONSTANT_COST = 1.0  # for an added constant
UNUSUAL_COST = 4.0  # for a rare or fitted leading term, and for a second growing term
HIDDEN_LEAD_COST = 8.0  # for a leading term that does not show in the data

SIGNIFICANT = 3  # standard errors

# Data that outgrow the caches make each operation slower, but only by so much.
CACHES = (30_000, 100_000, 300_000, 1_000_000, 3_000_000, 10_000_000)  # items
MAX_SLOWDOWN = 10

_MAX_POWER = 12
_MIN_POWER_GAP = 0.2  # any nearer to a lower term's power, a fitted one only imitates a logarithm
_MAX_LOG_GROWTH = 690  # exp(690) is 1e300
_GRID_POINTS = 10
_GRID_ROUNDS = 4  # each narrows the search 4.5 times, to within 0.4% of the best value
# However residuals drift, the data count for this many points: with next to none, the prior alone
# would choose the law. It is twice the coefficients of the longest one.
_MIN_EFFECTIVE_POINTS = 6

RATE = sympy.Symbol("rate")
# The field of a `Term` that is fitted, as in `n**rate` or `rate**n`.
RateKind: TypeAlias = Literal["power", "base"]


class Rate(NamedTuple):
    """A fitted power or base, and its standard error."""

    value: float
    error: float


@dataclass(frozen=True)
class Law:
    """A sum of terms, each with a coefficient still to be fitted.

    Attributes:
        lead: The fastest-growing term.
        lower: The others. One may be the lead's misses of a cache.
        rate_kind: If the lead's power or base is fitted too, which. `lead` holds an estimate.
    """

    lead: Term
    lower: tuple[Term, ...]
    rate_kind: RateKind | None = None

    @property
    def parameter_count(self) -> int:
        return len(self.columns())

    @property
    def cache(self) -> int | None:
        return next((term.cache for term in self.lower if term.cache), None)

    def columns(self) -> list[Term]:
        """The terms, and last the lead's derivative by its power or by the log of its base.

        That column makes up for a rate that is slightly off, and gives the rate's error.
        """
        terms = [self.lead, *self.lower]
        if self.rate_kind == "power":
            terms.append(Term(power=self.lead.power, logs=1))
        elif self.rate_kind == "base":
            terms.append(Term(base=self.lead.base, power=1))
        return terms

    def lead_expression(self, log_base: sympy.Expr = sympy.E) -> sympy.Expr:
        if self.rate_kind == "power":
            return N**RATE
        if self.rate_kind == "base":
            return RATE**N
        return self.lead.expression(log_base)

    def expression(self, log_base: sympy.Expr = sympy.E) -> sympy.Expr:
        """With the parameters `c0` for the leading term, `c1`, ... and `rate`."""
        terms = [self.lead_expression(log_base)]
        terms += [term.expression(log_base) for term in self.lower]
        return sum(sympy.Symbol(f"c{i}") * term for i, term in enumerate(terms))


@dataclass(frozen=True)
class Candidate:
    """A law fitted to a series.

    Attributes:
        law: Its form.
        fit: Its coefficients and its noise.
        predicted: Its value at each point.
        prior_cost: The cost of its form, which more points would not change.
    """

    law: Law
    fit: RobustFit
    predicted: Floats
    prior_cost: float

    @property
    def rate(self) -> Rate:
        """The estimate of the power or base, if the law has one to fit."""
        with np.errstate(all="ignore"):
            error = self.fit.errors[-1] / self.fit.coefficients[0]
        if self.law.rate_kind == "power":
            return Rate(self.law.lead.power, error)
        return Rate(self.law.lead.base, self.law.lead.base * error)

    @property
    def data_cost(self) -> float:
        """The fit's cost, and that of singling out the rate among all of its size."""
        if not self.law.rate_kind:
            return self.fit.cost
        value, error = self.rate
        distance = value if self.law.rate_kind == "power" else value - 1  # from no growth
        with np.errstate(all="ignore"):
            return self.fit.cost + np.log1p((distance / error) ** 2)


@np.errstate(all="ignore")
def fit_candidates(series: Series) -> list[Candidate]:
    """Every law that the series has enough points for, and whose fit describes growth."""
    laws = [*_listed_laws(series), *_laws_with_a_cache(series), *_laws_with_a_rate(series)]
    candidates = []
    for count in sorted({law.parameter_count for law in laws}):
        batch = [law for law in laws if law.parameter_count == count]
        designs = np.stack([_design(law, series) for law in batch])
        fits = robust_fits(designs, series.y, series.level, tick=series.tick)
        for law, design, fit in zip(batch, designs, fits, strict=True):
            term_values = design * fit.coefficients
            predicted = term_values.sum(axis=1)
            prior_cost = _prior_cost(law, fit, term_values, series)
            candidate = Candidate(law, fit, predicted, prior_cost)
            # The constant always stays, so that there is an answer.
            if law == Law(ONE, ()) or _describes_growth(candidate):
                candidates.append(candidate)
    return candidates


def plausible(candidates: list[Candidate], odds: float) -> list[Candidate]:
    """Those that are at most `odds` times less likely than the best, the likeliest first."""
    data_costs = np.array([candidate.data_cost for candidate in candidates])
    prior_costs = np.array([candidate.prior_cost for candidate in candidates])
    best = candidates[np.argmin(data_costs + prior_costs)]

    costs = _effective_share(best.fit.residuals) * data_costs + prior_costs
    limit = costs.min() + 2 * np.log(odds)
    return [candidates[i] for i in np.argsort(costs, kind="stable") if costs[i] <= limit]


def noise_scale(candidate: Candidate, series: Series) -> Floats:
    """What to divide each residual by, when fitting the candidate's constants.

    Noise follows the true level, which the candidate knows better than the data do. Weights from
    the data favour the values that happen to be low, and make the constants too small.
    """
    level = np.clip(candidate.predicted, series.level / 3, series.level * 3)  # keeps it positive
    design = _design(candidate.law, series)
    [fit] = robust_fits(design[None], series.y, level, tick=series.tick)
    return fit.scale if np.isfinite(fit.cost) else series.level


def _listed_laws(series: Series) -> Iterator[Law]:
    for lead in TERMS:
        if not lead.in_range(series.n):
            continue
        if lead.is_explosive:
            second_terms = [LINEAR]
        else:
            slower = [term for term in (LOG, LINEAR, N_LOG, SQUARE, CUBE) if term < lead]
            second_terms = slower[-3:]  # a still slower one would be lost beside the lead
        choices = [()] if lead == ONE else _lower_terms(second_terms, series)
        for lower in choices:
            if _has_points_for(1 + len(lower), series):
                yield Law(lead, lower)


def _laws_with_a_cache(series: Series) -> Iterator[Law]:
    caches = [cache for cache in CACHES if series.n[0] <= cache <= series.n[-1]]
    for lead, cache in product((ONE, LOG, LINEAR, N_LOG, SQUARE), caches):
        for overhead in [()] if lead == ONE else [(), (ONE,)]:
            lower = (replace(lead, cache=cache), *overhead)
            if lead.in_range(series.n) and _has_points_for(1 + len(lower), series):
                yield Law(lead, lower)


def _laws_with_a_rate(series: Series) -> Iterator[Law]:
    # Divide and conquer gives such sums: Karatsuba's has `n`, and Strassen's `n**2`.
    second_terms: dict[RateKind, list[Term]] = {"power": [LINEAR, SQUARE], "base": []}
    for kind, terms in second_terms.items():
        for lower in _lower_terms(terms, series):
            if _has_points_for(2 + len(lower), series):
                lead = _search_lead(kind, lower, series)
                if lead is not None:
                    yield Law(lead, lower, kind)


def _lower_terms(second_terms: list[Term], series: Series) -> list[tuple[Term, ...]]:
    """Every choice of at most one of `second_terms`, with and without a constant."""
    choices: list[tuple[Term, ...]] = [(), (ONE,)]
    for term in second_terms:
        if term.in_range(series.n):
            choices += [(term,), (term, ONE)]
    return choices


def _has_points_for(parameter_count: int, series: Series) -> bool:
    """Each parameter needs a size of its own, and the noise one more point."""
    return parameter_count <= series.distinct_sizes and parameter_count < len(series.n)


@np.errstate(all="ignore")
def _search_lead(kind: RateKind, lower: tuple[Term, ...], series: Series) -> Term | None:
    """The best power or base on ever finer grids, or None if it lies at the end of its range."""
    if kind == "power":
        lowest = max((term.power for term in lower), default=0) + _MIN_POWER_GAP
        highest = _MAX_POWER
    else:  # the grid holds log(base**n) at the largest size
        lowest, highest = 1, _MAX_LOG_GROWTH

    def lead_at(value: float) -> Term:
        return Term(power=value) if kind == "power" else Term(base=np.exp(value / series.n[-1]))

    grid = np.geomspace(lowest, highest, _GRID_POINTS)
    for _ in range(_GRID_ROUNDS):
        designs = np.stack([_design(Law(lead_at(value), lower), series) for value in grid])
        fits = robust_fits(designs, series.y, series.level, tick=series.tick)
        index = int(np.argmin([fit.deviance for fit in fits]))
        best = grid[index]
        below, above = grid[max(index - 1, 0)], grid[min(index + 1, _GRID_POINTS - 1)]
        grid = np.geomspace(below, above, _GRID_POINTS)

    lead = lead_at(best)
    is_usable = lowest < best < highest and lead > ONE and lead.in_range(series.n)
    return lead if is_usable else None


def _design(law: Law, series: Series) -> Floats:
    return np.stack([term.at(series.n) for term in law.columns()], axis=-1)


def _describes_growth(candidate: Candidate) -> bool:
    """Whether the lead adds time, and lower terms do not make the law fall towards the end."""
    if not np.isfinite(candidate.data_cost):
        return False
    coefficients = candidate.fit.coefficients
    if candidate.law.cache and not 0 < coefficients[1] < (MAX_SLOWDOWN - 1) * coefficients[0]:
        return False
    falls = candidate.law.lower and candidate.predicted[-1] < candidate.predicted.max()
    return bool(coefficients[0] > 0 and not falls)


def _prior_cost(law: Law, fit: RobustFit, term_values: Floats, series: Series) -> float:
    cost = 0.0
    if law.rate_kind or law.lead not in COMMON_TERMS:
        cost += UNUSUAL_COST
    if law.lead.logs > 1:  # rarer still, and hard to tell from a single logarithm
        cost += UNUSUAL_COST
    for term in law.lower:
        cost += CONSTANT_COST if term == ONE else UNUSUAL_COST
    if law.lower and not law.cache and not _lead_shows(law, fit, term_values, series):
        cost += HIDDEN_LEAD_COST
    return cost


def _lead_shows(law: Law, fit: RobustFit, term_values: Floats, series: Series) -> bool:
    """Whether the lead is significant, shows before the last size, and ends as the largest term.

    Any law still fits with a small enough higher term added, which says nothing for that term.
    """
    if fit.coefficients[0] < SIGNIFICANT * fit.errors[0]:
        return False
    # One slow run at the largest size is not growth.
    before_last = np.searchsorted(series.n, series.n[-1]) - 1
    rise = term_values[before_last, 0] - term_values[0, 0]
    if series.distinct_sizes > 2 and rise < fit.scale[before_last]:
        return False
    # A constant may be larger: it is an overhead, and no rival.
    last = np.abs(term_values[-1])
    return all(last[0] >= last[i] for i, term in enumerate(law.lower, 1) if term != ONE)


@np.errstate(all="ignore")
def _effective_share(residuals: Floats) -> float:
    """The effective sample size, as a share of the points, of autoregressive residuals.

    Residuals that drift, as at a cache's edge, are worth fewer points than there are.
    """
    points = len(residuals)
    # An outlier would hide the drift of all the others.
    clipped = np.clip(residuals, -SIGNIFICANT, SIGNIFICANT)
    correlation = (clipped[1:] @ clipped[:-1]) / (clipped @ clipped)
    # Independent residuals stay below this bound 39 times in 40.
    if not correlation > 2 / np.sqrt(points):
        return 1.0
    share = float((1 - correlation) / (1 + correlation))
    return min(1.0, max(share, _MIN_EFFECTIVE_POINTS / points))
