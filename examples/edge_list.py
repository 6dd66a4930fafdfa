"""Reads a CSV edge list with the columns source, target and weight."""

import csv
import io
import math
import re
import unicodedata
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

from keras_nsr.tasks import graphs

COLUMNS = ["source", "target", "weight"]
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
# Digits in groups of three, or not grouped, and then perhaps a fraction and an exponent.
NUMBER = (
    "[+-]?(?:(?:[1-9][0-9]{{0,2}}(?:[{group} '’\u00a0\u202f][0-9]{{3}})+|[0-9]+)"
    "(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][+-]?[0-9]+)?"
)


def read(
    path: Path, decimal: str | None = None, directed: bool = False
) -> tuple[graphs.Graph, list[str]]:
    """The graph and its nodes' names. A `ValueError` names the line that is at fault."""
    text = unicodedata.normalize("NFC", _decoded(path.read_bytes()))
    lines = io.StringIO(text, newline=None).readlines()
    start, separator, header = _find_header(lines)
    try:
        table = pd.read_csv(
            io.StringIO("".join(lines)),
            sep=separator,
            header=None,
            skiprows=start,
            dtype=str,
            na_filter=False,  # a node may be called NA
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise ValueError(f"{str(error).strip()}. Quote values that hold {separator!r}.") from error
    table.index += start + 1  # line numbers
    table = table.iloc[1:, [header.index(name) for name in COLUMNS]].set_axis(COLUMNS, axis=1)
    table = table.apply(lambda column: column.str.strip())
    table = table[(table != "").any(axis=1)]
    if table.empty:
        raise ValueError("there are no edges below the header")
    for name in COLUMNS:
        _refuse(table[name], table[name] == "", f"the {name} is missing")

    ends, names = pd.factorize(table[["source", "target"]].to_numpy().ravel())
    weights = _weights(table.weight, separator, decimal)
    if directed:
        return graphs.Graph(len(names), ends[::2], ends[1::2], weights), list(names)
    return graphs.undirected(len(names), ends.reshape(-1, 2), weights), list(names)


def _decoded(data: bytes) -> str:
    # Names and numbers are not prose, so the library's score for "looks like text" is not used.
    matches = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=math.inf)
    if not matches:
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252")
    return str(min(matches, key=lambda match: ENCODINGS.index(match.encoding)))


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:50]):
        for separator in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            header = [cell.strip().lower() for cell in cells]
            if all(header.count(name) == 1 for name in COLUMNS):
                return number, separator, header
    raise ValueError("found no header with the columns source, target and weight, once each")


def _weights(text: pd.Series, separator: str, decimal: str | None) -> np.ndarray:
    readable = {
        point: text.str.fullmatch(NUMBER.format(point=point, group=group))
        for point, group in (".,", ",.")
    }
    if decimal is None:
        if all(mask.all() for mask in readable.values()):
            unclear = text.str.contains("," if separator == "," else "[.,]")
            _refuse(text, unclear, "cannot tell thousands from decimals; pass --decimal")
        decimal = max(readable, key=lambda point: readable[point].sum())
    _refuse(text, ~readable[decimal], "the weight is not a number")
    digits = text.str.replace(rf"[^\d{re.escape(decimal)}eE+-]", "", regex=True)
    weights = digits.str.replace(",", ".").astype(float)
    _refuse(text, weights < 0, "the weight is negative")
    _refuse(text, ~np.isfinite(weights), "the weight is too large")
    return weights.to_numpy()


def _refuse(column: pd.Series, wrong: pd.Series, cause: str) -> None:
    if wrong.any():
        line = wrong.idxmax()
        raise ValueError(f"line {line}: {cause}" + (f" ({column[line]!r})" if column[line] else ""))
