"""What the sections share: reading results, and writing Markdown."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import mean
from typing import Any, TypeAlias

Row: TypeAlias = dict[str, Any]

RESULTS = Path(__file__).parents[1] / "results"
NOT_RUN = "not run"


class NotRun(Exception):
    """There is nothing to show. The page then says so."""


def load(name: str) -> dict[str, Row]:
    """One benchmark's figures by key, or none if it has not been run."""
    path = RESULTS / f"{name}.json"
    rows = json.loads(path.read_text()) if path.exists() else {}
    for row in rows.values():
        row.pop("record", None)
    return rows


def matching(name: str, pattern: str) -> Iterator[tuple[Any, ...]]:
    """For each row whose key matches `pattern`: the pattern's groups, then the row."""
    for key, row in load(name).items():
        if match := re.fullmatch(pattern, key):
            yield (*match.groups(), row)


def table(header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> str:
    names, *body = ([str(cell).replace("|", r"\|") for cell in row] for row in (header, *rows))
    if not body:
        raise NotRun
    head, *lines = (f"| {' | '.join(row)} |" for row in (names, *body))
    return "\n".join([head, "|---" * len(names) + "|", *lines])


def count(row: Row | None, field: str = "solved", total: str = "seeds") -> str:
    """Such as `18/20`."""
    return f"{row[field]}/{row[total]}" if row else NOT_RUN


def spread(rows: list[Row], field: str, decimals: int = 2) -> str:
    """The mean, with the range if there are several."""
    values = [row[field] for row in rows]
    middle, low, high = (f"{f(values):.{decimals}f}" for f in (mean, min, max))
    return f"{middle} ({low} to {high})" if len(rows) > 1 else middle
