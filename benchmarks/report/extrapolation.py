"""Trained layers on large numbers, with no `harden`."""

import re

from benchmarks.report.tables import count, load, table


def _task(key: str) -> str:
    """The rule and the option as code, with the word between them as text."""
    return re.sub(r", (with|after) ", r"`, \1 `", f"`{key}`")


def comparisons() -> str:
    rows = load("extrapolation").items()
    return table(
        ["Rule", "Right"], ([_task(key), count(row)] for key, row in rows if "error" not in row)
    )


def choices() -> str:
    lines = [
        [_task(key), count(row), f"{row['error']:,.0f}"]
        for key, row in load("extrapolation").items()
        if "error" in row
    ]
    return table(["Task", "Right", "Largest error, median seed"], lines)
