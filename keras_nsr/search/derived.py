"""Columns that a rule may compute from the table's own, and then read like any other."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from keras_nsr.search.round_numbers import number_length
from keras_nsr.search.sums import Sum
from keras_nsr.search.table import INTEGER_GAP, Columns, Kind, Table, Use, filled, gaps_in

HOUR = 3_600 * 10**9
DAY = 24 * HOUR
_OPERATION = 4.0  # nats, for saying which

CURVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sqrt": np.sqrt,
    "log": np.log,
    "log10": np.log10,
    "log2": np.log2,
    "log1p": np.log1p,
    "cbrt": np.cbrt,
}
CALENDAR: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "hour": lambda time: time // HOUR % 24,
    "weekday": lambda time: (time // DAY + 3) % 7,  # from Monday; 1970 began on a Thursday
    "month": lambda time: time.view("M8[ns]").astype("M8[M]").view("int64") % 12 + 1,
}


@dataclass(frozen=True)
class Function:
    """One of `CURVES` or `CALENDAR` of a sum, its "sign", or as "sum" that sum itself."""

    name: str
    operand: Sum

    def on(self, columns: Columns) -> np.ndarray:
        values = self.operand.on(columns)
        if self.name in CURVES:
            curve = CURVES[self.name](values.astype("float64"))
            return np.nan_to_num(curve, posinf=0, neginf=0)
        if self.name == "sign":
            return np.sign(values)
        return CALENDAR[self.name](values) if self.name in CALENDAR else values

    def length(self, width: int) -> float:
        """Beyond that of naming it as a column."""
        if self.name == "sum":
            return self.operand.length(width) - Sum.of_pair(0).length(width)
        return self.operand.length(width) + _OPERATION


@dataclass(frozen=True)
class Division:
    """Of a sum by a constant: its remainder "Mod", or the "floor", "ceil" or "round" of it."""

    name: str
    operand: Sum
    divisor: Fraction

    def on(self, columns: Columns) -> np.ndarray:
        values = self.operand.on(columns)
        is_whole = values.dtype.kind == "i" and self.divisor.denominator == 1
        divisor = int(self.divisor) if is_whole else float(self.divisor)
        if self.name == "Mod":
            return values % divisor
        if is_whole and self.name != "round":
            return values // divisor if self.name == "floor" else -(-values // divisor)
        return getattr(np, self.name)(values / divisor)

    def length(self, width: int) -> float:
        return self.operand.length(width) + number_length(self.divisor) + _OPERATION


@dataclass(frozen=True)
class Lookup:
    """A number for each value of a column, whose `keys` rise. Under the name "rank" it is free."""

    name: str
    operand: Sum
    keys: tuple[int, ...]
    numbers: tuple[Fraction, ...]

    def on(self, columns: Columns) -> np.ndarray:
        places = np.searchsorted(self.keys, self.operand.on(columns))
        return _as_array(self.numbers).take(places, mode="clip")

    def length(self, width: int) -> float:
        lengths = [max(number_length(number), math.log(2)) for number in self.numbers]
        return 0.0 if self.name == "rank" else sum(lengths)


@dataclass(frozen=True)
class Ranges:
    """A number for each range of a column.

    Attributes:
        limits: Where each range but the first begins, as a relation, ">" or ">=", and a constant.
    """

    operand: Sum
    limits: tuple[tuple[str, Fraction], ...]
    numbers: tuple[Fraction, ...]
    name = "ranges"

    def on(self, columns: Columns) -> np.ndarray:
        values = self.operand.on(columns)
        places = np.zeros(len(values), int)
        for relation, limit in self.limits:
            constant = int(limit) if limit.denominator == 1 else float(limit)
            places += values > constant if relation == ">" else values >= constant
        return _as_array(self.numbers)[places]

    def length(self, width: int) -> float:
        return sum(map(number_length, [*self.numbers, *(limit for _, limit in self.limits)]))


Derived: TypeAlias = Function | Division | Lookup | Ranges
# A test of a root or a quotient, say, is one of the column itself.
_USES = {
    "rank": Use.IN_TESTS,
    "table": Use.IN_TESTS,
    **dict.fromkeys(("Mod", *CALENDAR), Use.AS_A_TEST),
}


def extended(table: Table, derived: Sequence[Derived]) -> Table:
    """With these as its last columns."""
    with np.errstate(all="ignore"):
        columns = [_with_its_gaps(column, table.columns) for column in derived]
    kinds = [_kind(column, table) for column in derived]
    uses = {i: _USES.get(x.name, Use.IN_VALUES) for i, x in enumerate(derived, table.width)}
    lengths = {i: x.length(table.width) for i, x in enumerate(derived, table.width)}
    columns, kinds = table.columns + columns, table.kinds + kinds
    return replace(table, columns=columns, kinds=kinds, uses=uses, lengths=lengths)


def _with_its_gaps(column: Derived, columns: Columns) -> np.ndarray:
    read = column.operand.columns
    gaps = np.any([gaps_in(columns[i]) for i in read], axis=0)
    if not gaps.any():
        return column.on(columns)
    values = column.on([filled(x) if i in read else x for i, x in enumerate(columns)])
    return np.where(gaps, np.nan if values.dtype.kind == "f" else INTEGER_GAP, values)


def _kind(column: Derived, table: Table) -> Kind:
    is_of_times = table.kinds[column.operand.columns[0]].is_time
    return Kind.DURATION if is_of_times and column.name in ("Mod", "sum") else Kind.NUMBER


def _as_array(numbers: Sequence[Fraction]) -> np.ndarray:
    are_whole = math.lcm(*(number.denominator for number in numbers)) == 1
    return np.array([int(number) if are_whole else float(number) for number in numbers])
