"""Ranks the laws that could lie behind noisy data, by their Bayesian evidence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Literal

import numpy as np
import sympy

from keras_nsr.complexity.fit.regression import Regression, least_squares, noise_shapes, regress
from keras_nsr.complexity.fit.series import Series
from keras_nsr.complexity.fit.terms import LINEAR, LOG, N_LOG, ONE, RARITY, SQUARE, Term
from keras_nsr.complexity.formula.parse import N

# Scores and costs are -2 log(probability): a difference of 6 is odds of 20 to 1.
PLAUSIBLE = 6.0
HOPELESS = 40.0
CONSTANT_COST = 1.0
TERM_COST = 4.0
NEGATIVE_COST = 3.0
DOUBT_COST = 8.0
FREE_RARITY = 5.0

_BY_SCORE = attrgetter("score")
RATE = sympy.Symbol("rate")
Free = Literal["power", "base"]


@dataclass(frozen=True)
class Law:
    """A leading term, which may have a free power or base, and lower-order terms."""

    lead: Term | Free
    lower: tuple[Term, ...]

    @property
    def size(self) -> int:
        return len(self.lower) + (1 if isinstance(self.lead, Term) else 2)

    def lead_expression(self, log_base: sympy.Expr = sympy.E) -> sympy.Expr:
        if isinstance(self.lead, Term):
            return self.lead.expression(log_base)
        return N**RATE if self.lead == "power" else RATE**N

    def expression(self, log_base: sympy.Expr = sympy.E) -> sympy.Expr:
        """With the parameters `c0` for the leading term, `c1`, ... and `rate`."""
        terms = [self.lead_expression(log_base), *(t.expression(log_base) for t in self.lower)]
        return sum(sympy.Symbol(f"c{i}") * term for i, term in enumerate(terms))


@dataclass(frozen=True)
class Candidate:
    """A fitted law. `prior` is the part of `score` that more points would not change."""

    law: Law
    score: float
    prior: float
    fit: Regression
    predicted: np.ndarray
    rate: float = np.nan
    rate_error: float = np.nan


def rank_laws(series: Series) -> list[Candidate]:
    """The laws that are not hopeless, the likeliest first."""
    laws, level = list(_laws(series)), series.level()
    ranked = _rank(laws, series, level)
    # Noise follows the true level, which the best law so far knows better than the data do.
    level = series.level(np.clip(ranked[0].predicted, level / 3, level * 3))
    return _rank([candidate.law for candidate in within(ranked, HOPELESS)], series, level)


def within(ranked: list[Candidate], margin: float) -> list[Candidate]:
    return [candidate for candidate in ranked if candidate.score <= ranked[0].score + margin]


def _laws(series: Series) -> Iterator[Law]:
    leads: list[Term | Free] = [term for term in RARITY if term.in_range(series.n)]
    for lead in [*leads, "power", "base"]:
        below = [None, *(term for term in _second_terms(lead) if term.in_range(series.n))]
        for second in below:
            for constant in (None,) if lead == ONE else (None, ONE):
                law = Law(lead, tuple(term for term in (second, constant) if term))
                if law.size <= series.distinct and law.size < len(series.n):
                    yield law


def _second_terms(lead: Term | Free) -> list[Term]:
    if not isinstance(lead, Term):
        return [LINEAR, SQUARE] if lead == "power" else []
    if lead.base > 1:
        return [LINEAR]
    return [term for term in (LOG, LINEAR, N_LOG, SQUARE, Term(power=3)) if term < lead][-3:]


def _rank(laws: list[Law], series: Series, level: np.ndarray) -> list[Candidate]:
    shapes, rarity = noise_shapes(level)
    found = [
        _fit_free(law, series, level, shapes, rarity)
        for law in laws
        if not isinstance(law.lead, Term)
    ]
    for size in (1, 2, 3):
        group = [(law, law.lead) for law in laws if isinstance(law.lead, Term) and law.size == size]
        if group:
            columns = [[term.at(series.n) for term in (lead, *law.lower)] for law, lead in group]
            designs = np.array(columns).swapaxes(1, 2)[:, None]
            fits = regress(designs, series, level, shapes)
            for i, (law, lead) in enumerate(group):
                evidence, priors = _scores(law, designs[i], fits[i], series)
                scores = evidence + priors + rarity + RARITY[lead]
                j = int(scores.argmin())
                predicted = designs[i, 0] @ fits.coefficients[i, j]
                found.append(
                    Candidate(law, scores[j], priors[j] + RARITY[lead], fits[i, j], predicted)
                )
    share = _independent_share(min(found, key=_BY_SCORE), series)
    found = [replace(c, score=share * c.score + (1 - share) * c.prior) for c in found]
    return sorted(found, key=_BY_SCORE)


def _independent_share(best: Candidate, series: Series) -> float:
    """Residuals that drift, as at a cache's edge, are worth fewer points than there are."""
    with np.errstate(all="ignore"):
        z = np.clip((series.y - best.predicted) / best.fit.deviation, -2.5, 2.5)
        correlation = z[1:] @ z[:-1] / (z @ z)
    if not correlation > 2 / np.sqrt(len(z)):
        return 1.0
    return min(1.0, max((1 - correlation) / (1 + correlation), 6 / len(z)))


@np.errstate(all="ignore")
def _scores(
    law: Law, design: np.ndarray, fit: Regression, series: Series
) -> tuple[np.ndarray, np.ndarray]:
    """The evidence, for coefficients of any order of magnitude, and the cost of the law's form."""
    count = 1 + len(law.lower)
    c = fit.coefficients[:, :count]
    t = c / fit.errors[:, :count]
    evidence = fit.score + np.log1p(t**2).sum(axis=1)
    # Times add up, while counts often fall short of their leading term, as n*(n - 1)/2 does.
    scores = (0.0 if series.whole else NEGATIVE_COST) * (c[:, 1:] < 0).sum(axis=1)
    scores += sum(CONSTANT_COST if term == ONE else TERM_COST for term in law.lower)
    if law.lower:
        # Any law fits with a small enough higher term added, so a leading term has to show: as
        # the largest growing one, clear of its error, and at more than the last size.
        parts = design[..., :count] * c[:, None]
        growing = [0, *(i + 1 for i, term in enumerate(law.lower) if term != ONE)]
        scores += DOUBT_COST * (np.abs(parts[:, -1, growing]).argmax(axis=1) > 0)
        scores += DOUBT_COST * np.clip(3 - t[:, 0], 0, 1)
        before = np.searchsorted(series.n, series.n[-1]) - 1
        rise = parts[:, before, 0] - parts[:, 0, 0]
        scores += DOUBT_COST * ((rise < fit.deviation[:, before]) & (series.distinct > 2))
        total = parts.sum(axis=-1)
        evidence[total[:, -1] < total.max(axis=1)] = np.inf  # falling data do not show growth
    return np.where(np.isfinite(evidence) & (c[:, 0] > 0), evidence, np.inf), np.nan_to_num(scores)


@np.errstate(all="ignore")
def _fit_free(
    law: Law, series: Series, level: np.ndarray, shapes: np.ndarray, rarity: np.ndarray
) -> Candidate:
    """Fits `exp(rate * u)`, where `u` is `log(n)` or `n`, shifted and scaled to end at 0."""
    x, is_power = series.n / series.n[-1], law.lead == "power"
    u = np.log(np.maximum(x, 1e-300)) if is_power else x - 1
    # Any nearer to a lower term, a power only imitates a logarithm.
    least = max((term.power for term in law.lower), default=0) + 0.2
    low, high = (least, 12.0) if is_power else (1.0, 690.0)
    lower = [term.at(series.n) for term in law.lower]

    def design(rate: np.ndarray, with_slope: bool) -> np.ndarray:
        lead = np.exp(rate[..., None] * u)
        slope = [lead * u * rate[..., None]] if with_slope else []
        return np.stack(np.broadcast_arrays(lead, *lower, *slope), axis=-1)

    grid = np.geomspace(low, high, 40)
    misfit = least_squares(design(grid, False), series.y, shapes[:, None])[1]
    rate = grid[np.nan_to_num(np.abs(misfit).sum(axis=-1), nan=np.inf).argmin(axis=1)]
    for _ in range(5):  # Gauss-Newton: the last column's coefficient is the step in log(rate)
        columns = design(rate, True)
        fit = regress(columns, series, level, shapes)
        step = np.nan_to_num(fit.coefficients[:, -1] / fit.coefficients[:, 0])
        error = np.abs(fit.errors[:, -1] / fit.coefficients[:, 0])
        rate = np.clip(rate * (1 + np.clip(step, -0.3, 0.3)), low, high)
        if (settled := np.abs(step) < np.minimum(error / 2, 0.05)).all():
            break
    evidence, priors = _scores(law, columns, fit, series)
    priors += FREE_RARITY
    scores = evidence + priors + rarity + np.log1p(error**-2)
    scores = np.where(settled & (rate > low) & (rate < high), scores, np.inf)
    i = int(scores.argmin())
    value, spread = rate[i], rate[i] * error[i]
    if not is_power:
        value = np.exp(value / series.n[-1])
        spread *= value / series.n[-1]
    predicted = columns[i] @ fit.coefficients[i]
    return Candidate(law, scores[i], priors[i], fit[i], predicted, value, spread)
