"""Random rules on tables as people keep them: with an ID, text, a category and gaps."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

Function: TypeAlias = Callable[[pd.DataFrame], np.ndarray]
Rng: TypeAlias = np.random.Generator

COUNTS = ["n0", "n1", "n2", "n3"]
AMOUNTS = ["a0", "a1", "a2", "a3"]
GROUPS = ["north", "south", "east", "west"]


def table(rows: int, rng: Rng, scale: int = 1) -> pd.DataFrame:
    """Counts from 1 to 99, and amounts in cents around 100; both times `scale`."""
    frame = pd.DataFrame({"id": rng.permutation(rows) + 10_000})
    frame["note"] = [f"ref {number}" for number in rng.integers(10**6, size=rows)]
    frame["group"] = rng.choice(GROUPS, rows, p=[0.4, 0.3, 0.2, 0.1])
    frame["extra"] = np.where(rng.random(rows) < 0.2, np.nan, rng.integers(1, 100, rows))
    for name in COUNTS:
        frame[name] = rng.integers(1, 100 * scale, rows)
    for name in AMOUNTS:
        frame[name] = (100 * scale * rng.lognormal(0, 0.7, rows)).round(2)
    return frame


def _some(names: list[str], count: int, rng: Rng) -> list[str]:
    return rng.choice(names, count, replace=False).tolist()


def _rates(count: int, rng: Rng) -> np.ndarray:
    return rng.choice(np.arange(5, 100), count, replace=False) / 100


def weighted_sum(rng: Rng) -> Function:
    names = _some(COUNTS + AMOUNTS, rng.integers(2, 6), rng)
    weights = rng.choice([-3, -1, -0.5, 0.2, 1, 1.5, 2, 12], len(names))
    constant = rng.integers(100)
    return lambda t: t[names].to_numpy() @ weights + constant


def products_in_cents(rng: Rng) -> Function:
    (m, n), (a, b), rates = _some(COUNTS, 2, rng), _some(AMOUNTS, 2, rng), _rates(2, rng)
    second = [lambda t: t[b], lambda t: t[n] * t[b], lambda t: t[b] / t[n]][rng.integers(3)]
    return lambda t: ((1 + rates[0]) * t[m] * t[a] + rates[1] * second(t)).round(2).to_numpy()


def quotient(rng: Rng) -> Function:
    a, b, c = _some(COUNTS + AMOUNTS, 3, rng)
    forms = [
        lambda t: 100 * t[a] / (t[a] + t[b]),
        lambda t: (t[a] - t[b]) / t[c],
        lambda t: t[a] / t[b] ** 2,
        lambda t: t[a] * t[b] / (t[a] + t[b]),
        lambda t: t[a] / (t[b] + t[c]),
    ]
    form = forms[rng.integers(len(forms))]
    return lambda t: form(t).to_numpy()


def schedule(rng: Rng) -> Function:
    """A rate for each of two to five brackets."""
    (name,), brackets = _some(AMOUNTS, 1, rng), rng.integers(2, 6)
    starts = [0, *np.sort(rng.choice(np.arange(40, 260, 20), brackets - 1, replace=False))]
    rises = np.diff(np.sort(_rates(brackets, rng)), prepend=0)
    return lambda t: np.maximum(t[[name]].to_numpy() - starts, 0) @ rises


def rate_by_group(rng: Rng) -> Function:
    (name,), rates = _some(AMOUNTS, 1, rng), dict(zip(GROUPS, _rates(4, rng), strict=True))
    return lambda t: (t[name] * t.group.map(rates)).round(2).to_numpy(float)


def compared_values(rng: Rng) -> Function:
    (a, b, c, d), rate = _some([COUNTS, AMOUNTS][rng.integers(2)], 4, rng), _rates(1, rng)[0]
    forms = [
        lambda t: t[a] + t[b] > t[c],
        lambda t: t[a] > rate * t[b],
        lambda t: t[a] * t[b] > t[c] * t[d],
        lambda t: t[a] - t[b] > t[c] - t[d],
    ]
    form = forms[rng.integers(len(forms))]
    return lambda t: form(t).to_numpy()


def logic(rng: Rng) -> Function:
    """An or of two or three ands, of two tests each."""
    (k, m, n, p), (a, b, c, d) = _some(COUNTS, 4, rng), _some(AMOUNTS, 4, rng)
    (group,), limits = _some(GROUPS, 1, rng), 5 * rng.integers(5, 16, 2)
    tests = [
        lambda t: t[k] >= limits[0],
        lambda t: t[m] < limits[1],
        lambda t: t[n] <= t[p],
        lambda t: t[a] > t[b],
        lambda t: t[c] > t[d],
        lambda t: t.group == group,
        lambda t: t.extra.isna(),
    ]
    clauses = rng.permutation(len(tests))[: 2 * rng.integers(2, 4)].reshape(-1, 2)
    return lambda t: np.any([tests[i](t) & tests[j](t) for i, j in clauses], axis=0)


def grades(rng: Rng) -> Function:
    (name,) = _some(COUNTS, 1, rng)
    edges = np.sort(rng.choice(np.arange(10, 95, 5), rng.integers(2, 6), replace=False))
    return lambda t: np.array(list("ABCDEF"))[np.searchsorted(edges, t[name], "right")]


def smooth(rng: Rng) -> Function:
    """Outside the language."""
    (a, b), function = _some(AMOUNTS, 2, rng), [np.sqrt, np.log][rng.integers(2)]
    return lambda t: (t[a] * function(t[b])).to_numpy()


def lookup(rng: Rng) -> Function:
    """Outside the language: one of 30 prices for each of 30 ranges."""
    (name,), prices = _some(COUNTS, 1, rng), rng.integers(1, 1000, 30)
    edges = np.sort(rng.choice(np.arange(2, 100), 29, replace=False))
    return lambda t: prices[np.searchsorted(edges, t[name], "right")].astype(float)


class Kind(NamedTuple):
    """`errors` is the share of training rows that get another row's answer."""

    draw: Callable[[Rng], Function]
    errors: float = 0.0


KINDS = {
    "a weighted sum": Kind(weighted_sum),
    "products, rounded to cents": Kind(products_in_cents),
    "a quotient": Kind(quotient),
    "a schedule of rates": Kind(schedule),
    "a schedule, with 1% errors": Kind(schedule, errors=0.01),
    "a rate for each group": Kind(rate_by_group),
    "two values compared": Kind(compared_values),
    "four to six tests joined": Kind(logic),
    "the same, with 5% errors": Kind(logic, errors=0.05),
    "grades": Kind(grades),
    "a root or a logarithm": Kind(smooth),
    "a list of 30 prices": Kind(lookup),
}
