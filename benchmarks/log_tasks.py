"""Random rules on logs: each answer follows from its row and the row before."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

Rng: TypeAlias = np.random.Generator
Step: TypeAlias = Callable[[Any, Any, float], float]  # of a row, the row before, and its answer


def log(step: Step, accounts: int, length: int, rng: Rng, scale: int = 1) -> pd.DataFrame:
    """Several logs, with their rows shuffled together. `scale` is that of the amounts."""
    parts = []
    for account in range(accounts):
        part = pd.DataFrame({"account": f"a{account}", "day": rng.integers(1, 4, length).cumsum()})
        part["kind"] = rng.choice(["in", "out"], length)
        part["amount"] = (50 * scale * rng.lognormal(0, 0.7, length)).round(2)
        part["came"], part["went"] = rng.integers(0, 30 * scale, (2, length))
        part["price"] = (100 * scale * np.exp(rng.normal(0, 0.02, length).cumsum())).round(2)
        rows, answers = list(part.itertuples()), [float(rng.integers(20, 60))]
        for row, before in zip(rows[1:], rows, strict=False):
            answers.append(step(row, before, answers[-1]))
        parts.append(part.assign(answer=answers))
    return pd.concat(parts, ignore_index=True).sample(frac=1, random_state=0, ignore_index=True)


def balance(rng: Rng) -> Step:
    fee = rng.choice([0, 0.25, 1.5])
    return lambda row, _, old: round(
        old + (row.amount if row.kind == "in" else -row.amount - fee), 2
    )


def interest(rng: Rng) -> Step:
    rate = 1 + rng.integers(1, 30) / 10_000
    return lambda row, _, old: float(np.round(old * rate + row.amount, 2))


def stock(rng: Rng) -> Step:
    """It never falls below a floor, and may have a ceiling, as a battery has."""
    floor, ceiling = 5 * rng.integers(3), rng.choice([80, 100, 120, np.inf])
    return lambda row, _, old: min(max(old + row.came - row.went, floor), ceiling)


def moving_average(rng: Rng) -> Step:
    share = 2 / (1 + rng.integers(3, 40))
    return lambda row, _, old: old + share * (row.price - old)


def by_the_change(rng: Rng) -> Step:
    """Of the day or the price."""
    rate = rng.integers(1, 20) / 4
    forms: list[Step] = [
        lambda row, before, old: old + rate * (row.day - before.day) - row.went,
        lambda row, before, old: old + np.sign(row.price - before.price) * row.came,
        lambda row, before, old: old + before.came * (row.price - before.price),
    ]
    return forms[rng.integers(len(forms))]


KINDS: dict[str, Callable[[Rng], Step]] = {
    "a balance": balance,
    "an account with interest": interest,
    "a stock level or a charge": stock,
    "a moving average": moving_average,
    "a total of changes": by_the_change,
}
