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
PRODUCTS = [f"p{number}" for number in range(150)]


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
    frame["product"] = rng.choice(PRODUCTS, rows)
    minutes = rng.integers(0, 2 * 365 * 24 * 60 * min(scale, 50), rows)
    frame["at"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min")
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
    (a, b), function = _some(AMOUNTS, 2, rng), [np.sqrt, np.log][rng.integers(2)]
    return lambda t: (t[a] * function(t[b])).to_numpy()


def rounded_curve(rng: Rng) -> Function:
    (a, b), rate = _some(COUNTS + AMOUNTS, 2, rng), _rates(1, rng)[0]
    function, size = [np.sqrt, np.log, np.log10][rng.integers(3)], rng.integers(2, 20)
    other = rate * rng.integers(2)
    return lambda t: (size * function(t[a]) + other * t[b]).round(2).to_numpy()


def rounded_amount(rng: Rng) -> Function:
    """Down or up to a cent or a unit, or to the nearest 0.05."""
    (a,), (n,), rate = _some(AMOUNTS, 1, rng), _some(COUNTS, 1, rng), 1 + _rates(1, rng)[0]
    function, steps = [
        (np.floor, 100),
        (np.ceil, 100),
        (np.floor, 1),
        (np.ceil, 1),
        (np.round, 20),
    ][rng.integers(5)]
    power = rng.integers(2)
    return lambda t: function(steps * (rate * t[a] * t[n] ** power)).to_numpy() / steps


def rounded_lines(rng: Rng) -> Function:
    (a, b), rates = _some(AMOUNTS, 2, rng), 1 + _rates(2, rng)
    return lambda t: ((rates[0] * t[a]).round(2) + (rates[1] * t[b]).round(2)).round(2).to_numpy()


def quotient_by_a_constant(rng: Rng) -> Function:
    """Boxes, hours begun, and what is left over."""
    (m, n), (a, b) = _some(COUNTS, 2, rng), _some(AMOUNTS, 2, rng)
    size, fee = int(rng.choice([3, 4, 6, 7, 10, 12, 15, 20])), rng.integers(2, 40) / 4
    forms = [
        lambda t: -(-t[m] // size),
        lambda t: fee * np.ceil(t[a] / (5 * size)) + 3,
        lambda t: t[b] * np.ceil(t[m] / size),
        lambda t: fee * (t[m] // size) + 2 * (t[m] % size),
        lambda t: t[m] % size + t[n],
        lambda t: size * np.ceil((t[m] + t[n]) / size),
        lambda t: np.where(t.group == "east", 0, fee * np.ceil(t[m] / size)),
    ]
    form = forms[rng.integers(len(forms))]
    return lambda t: np.asarray(form(t), float)


def remainder_test(rng: Rng) -> Function:
    (m, n), size = _some(COUNTS, 2, rng), rng.integers(2, 13)
    rest, limit = rng.integers(size), rng.choice([0, 30, 50])
    return lambda t: ((t[m] % size == rest) & (t[n] > limit)).to_numpy()


def calendar_test(rng: Rng) -> Function:
    first = rng.integers(5, 10)
    tests = [
        lambda at: at.day_of_week >= 5,
        lambda at: (at.hour >= first) & (at.hour < first + 9),
        lambda at: (at.month >= first) & (at.month <= first + 2),
        lambda at: (at.day_of_week < 5) & (at.hour >= first + 8),
    ]
    test = tests[rng.integers(len(tests))]
    return lambda t: test(t["at"].dt).to_numpy()


def calendar_surcharge(rng: Rng) -> Function:
    (a,), rate, test = _some(AMOUNTS, 1, rng), 1 + _rates(1, rng)[0], calendar_test(rng)
    return lambda t: np.where(test(t), rate * t[a], t[a])


def price_list(rng: Rng) -> Function:
    (m, n), (a,) = _some(COUNTS, 2, rng), _some(AMOUNTS, 1, rng)
    prices = dict(zip(PRODUCTS, rng.integers(50, 20_000, len(PRODUCTS)) / 100, strict=True))
    forms = [
        lambda t, price: price,
        lambda t, price: price * t[m],
        lambda t, price: (price * t[a]).round(2),
        lambda t, price: price * t[m] + 4.95,
        lambda t, price: price * t[m] + t[a],
        lambda t, price: price * t[m] * (1 + t[n] / 100),
    ]
    form = forms[rng.integers(len(forms))]
    return lambda t: form(t, t["product"].map(prices)).to_numpy(float)


def set_of_categories(rng: Rng) -> Function:
    members, (a,) = _some(PRODUCTS, rng.integers(10, 100), rng), _some(AMOUNTS, 1, rng)
    lowest = rng.choice([-np.inf, 50])
    return lambda t: (t["product"].isin(members) & (t[a] > lowest)).to_numpy()


def rate_for_a_set(rng: Rng) -> Function:
    members, (a,) = _some(PRODUCTS, rng.integers(10, 100), rng), _some(AMOUNTS, 1, rng)
    return lambda t: t[a].to_numpy() * np.where(t["product"].isin(members), 1.07, 1.19)


def lookup(rng: Rng) -> Function:
    """One of 30 prices for each of 30 ranges."""
    (name,), prices = _some(COUNTS, 1, rng), rng.integers(1, 1000, 30)
    edges = np.sort(rng.choice(np.arange(2, 100), 29, replace=False))
    return lambda t: prices[np.searchsorted(edges, t[name], "right")].astype(float)


def other_curve(rng: Rng) -> Function:
    """Outside the language, as are the next three."""
    (a, b), decimals = _some(COUNTS + AMOUNTS, 2, rng), rng.choice([0, 1, 2, 4, 15])
    forms = [
        lambda t: t[a] ** 1.3,
        lambda t: 100 * np.exp(-t[a] / 150),
        lambda t: 50 * np.sin(t[a] / 70),
        lambda t: np.hypot(t[a], t[b]),
        lambda t: t[b] * 1.02 ** np.minimum(t[a], 200),
        lambda t: 100 / (1 + np.exp((t[b] - t[a]) / 200)),
    ]
    form = forms[rng.integers(len(forms))]
    return lambda t: form(t).round(decimals).to_numpy()


def curved_boundary(rng: Rng) -> Function:
    a, b = _some(COUNTS, 2, rng)
    forms = [
        lambda t: np.hypot(t[a] - 50, t[b] - 40) < 35,
        lambda t: t[a] > 50 + 30 * np.sin(t[b] / 15),
        lambda t: t[a] ** 1.5 > 7 * t[b],
    ]
    form = forms[rng.integers(len(forms))]
    return lambda t: form(t).to_numpy()


def digits_and_bits(rng: Rng) -> Function:
    m, n = _some(COUNTS, 2, rng)
    forms = [np.gcd, np.bitwise_xor, np.mod, lambda a, b: (a * b) % 10]
    form = forms[rng.integers(len(forms))]
    return lambda t: form(t[m], t[n]).to_numpy(float)


def hidden_cause(rng: Rng) -> Function:
    """A rule of the language, but for rows that no column shows."""
    truth, share = weighted_sum(rng), rng.choice([0.03, 0.1, 0.5])
    return lambda t: (
        truth(t) + 5 * (t.note.str[-3:].str.strip("f ").astype(int) < 1000 * share).array
    )


OUTSIDE = [other_curve, other_curve, curved_boundary, digits_and_bits, hidden_cause]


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
    "one of those, rounded": Kind(rounded_curve),
    "rounded down, up or to 0.05": Kind(rounded_amount),
    "rounded line by line": Kind(rounded_lines),
    "a quotient or remainder by a constant": Kind(quotient_by_a_constant),
    "a test of a remainder": Kind(remainder_test),
    "a test of the hour, weekday or month": Kind(calendar_test),
    "a surcharge by one of those": Kind(calendar_surcharge),
    "a price for each of 30 ranges": Kind(lookup),
    "a price for each of 150 products": Kind(price_list),
    "a set of products": Kind(set_of_categories),
    "a rate for such a set": Kind(rate_for_a_set),
}
