"""The derived columns that are worth a search: those that may explain what a rule leaves over."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from itertools import combinations
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from keras_nsr.search.costs import label_cost
from keras_nsr.search.derived import CALENDAR, DAY, HOUR, Derived, Division, Function
from keras_nsr.search.round_numbers import simplest_near
from keras_nsr.search.sums import ONE, Sum, is_linear
from keras_nsr.search.table import Kind, Table, filled, gaps_in, unit_of

_MOST_CURVED, _MOST_ADDED = 4, 8  # columns
_MOST_CYCLES = 3
_MOST_SIGNS = 8
_STRAY = 0.02  # share of the rows, on which a root or a logarithm may have no value
_MOST_OFFSETS = 120
_ROUGHLY = 0.02  # share of a fitted slope
_SCREENED_ROWS = 500
_FEW_PHASES = 31
_NEGLIGIBLE = 1e-6  # as a squared error, where the largest are 1
_ALIKE = 0.6  # their usual gap over their spread, for two columns whose sum is one of its own
_FINDING = 6.0  # nats beyond its length, as the best of thousands gains some by chance
_CLIPPED = 3  # times the median size of the residuals
_OTHER_DIVISORS = (125, 128, 144, 168, 256, 365, 512, 1024, 1440, 86_400)  # than of two digits
_FRACTIONAL_DIVISORS = (0.05, 0.1, 0.2, 0.25, 0.5, 1, 1.5, 2.5, 7.5)
_MINUTE = HOUR // 60
_DURATIONS = (
    10**9,
    *(minutes * _MINUTE for minutes in (1, 2, 3, 5, 6, 10, 12, 15, 20, 30, 45, 90)),
    *(hours * HOUR for hours in (1, 2, 3, 4, 6, 8, 12)),
    *(days * DAY for days in (1, 2, 3, 5, 7, 10, 14, 28, 30, 90, 365)),
)


class Residuals(NamedTuple):
    """What a fit leaves on some rows.

    Attributes:
        rows: Their indices.
        errors: One for each.
        design: The columns that the fit has had, if any.
    """

    rows: np.ndarray
    errors: np.ndarray
    design: np.ndarray


def complete(table: Table, *kinds: Kind) -> list[int]:
    """The columns of these kinds that vary, and have no gaps."""
    return [i for i in table.informative(*kinds) if not gaps_in(table.columns[i]).any()]


def curves(table: Table, read: Sequence[int]) -> list[Derived]:
    """Roots and logarithms of the first columns that a fit has read, and sums of two like ones."""
    usable = table.informative(Kind.NUMBER)
    stride = max(1, len(table) // 2000)
    samples = {i: filled(table.columns[i][::stride]) for i in read if i in usable}
    measures = [i for i in samples if len(np.unique(samples[i])) > 3]

    found: list[Derived] = []
    for i in measures[:_MOST_CURVED]:
        lowest = np.quantile(samples[i], _STRAY)
        names = ["sqrt", "cbrt", "log1p"] * bool(lowest >= 0) + ["log"] * bool(lowest > 0)
        found += [Function(name, Sum.of_pair(i)) for name in names]
    for i, k in combinations(measures[:_MOST_ADDED], 2):
        if _are_alike(samples[i], samples[k]):
            found.append(Function("sum", Sum.of_pair(i) + Sum.of_pair(k)))
    return found


def dividends(fitted: Sum) -> list[Sum]:
    """What a fitted line may be the rounded quotient of: itself, or it in whole proportions."""
    slopes = [(term, float(c)) for term, c in fitted.terms if term != ONE]
    if not 0 < len(slopes) <= _MOST_CURVED or not all(is_linear(term) for term, _ in slopes):
        return []
    largest = max(abs(slope) for _, slope in slopes)
    least = min(abs(slope) for _, slope in slopes if abs(slope) > _ROUGHLY * largest)
    proportions = [(term, round(c / least)) for term, c in slopes]
    rounded = [(term, simplest_near(c, _ROUGHLY * abs(c))) for term, c in slopes]
    return [Sum.of(proportions), Sum.of(rounded)]


def signs(table: Table) -> list[Derived]:
    """In a log, whether each column has risen or fallen."""
    usable = set(complete(table, Kind.NUMBER))
    changes = [Sum.of_pair(*pair) for pair in table.changes if usable.issuperset(pair)]
    turning = [x for x in changes if np.ptp(np.sign(x.on(table.columns))) == 2]
    return [Function("sign", change) for change in turning[:_MOST_SIGNS]]


class _Probes(NamedTuple):
    """Vectors that stand for derived columns, with the most nats that each can explain.

    Few of the columns are wanted, so they are made on demand, by their index.
    """

    vectors: np.ndarray
    limits: np.ndarray
    column: Callable[[int], Derived]


def cycles(
    table: Table, residuals: Residuals, sums: Sequence[Sum] = (), fewest: int = 2
) -> list[Derived]:
    """Divisions and parts of a date that save more on the residuals than they cost to write.

    A quotient is its dividend less a sawtooth, so it is that which the residuals must follow.

    Args:
        table: The columns.
        residuals: Those of the best fit so far.
        sums: Dividends beside the columns, and the differences of dates.
        fewest: The number of times that a divisor must go into the range of its dividend.
    """
    dates = table.informative(Kind.DATE)
    sources = [Sum.of_pair(i) for i in table.informative(Kind.NUMBER, Kind.DURATION)]
    sources += [Sum.of_pair(later, first) for first, later in combinations(dates, 2)]
    sources += [Sum.of_pair(table.clocks.get(i, i)) for i in dates]
    few = Residuals(*(part[:_SCREENED_ROWS] for part in residuals))
    screen = _Regression(table, few, sums, fewest)
    screened = {source: screen.probes(source) for source in dict.fromkeys([*sources, *sums])}
    regression = _Regression(table, residuals, sums, fewest)

    found: list[Derived] = []
    while screened and len(found) < _MOST_CYCLES:
        savings = {source: screen.best(probes)[0] for source, probes in screened.items()}
        source = max(savings, key=savings.__getitem__)
        if savings[source] <= 0 and not found:
            break
        # Rare multiples, such as centuries among years, show only on all the rows.
        source = source if savings[source] > 0 else found[-1].operand
        _, column, vector = regression.best(regression.probes(source))
        if isinstance(column, Division) and column.name != "Mod":
            _, column, vector = regression.best(regression.offsets(column))
        if column is None:
            break
        found.append(column)
        explained = np.column_stack([vector, *regression.phases(_cycle_of(column))])
        regression.add(explained)
        screen.add(explained[:_SCREENED_ROWS])
    return list(dict.fromkeys([*found, *map(_cycle_of, found)]))


def _cycle_of(column: Derived) -> Derived:
    return replace(column, name="Mod") if isinstance(column, Division) else column


class _Regression:
    """Of the residuals on their design, to which probes are added one by one."""

    def __init__(
        self, table: Table, residuals: Residuals, sums: Sequence[Sum], fewest: int
    ) -> None:
        sample = table.take(residuals.rows)
        self._sample = replace(sample, columns=list(map(filled, sample.columns)))
        self._sums, self._fewest = sums, fewest
        self._mistakes = int(np.count_nonzero(residuals.errors))
        self._basis, self._errors = np.ones((len(self._sample), 1)), _clipped(residuals.errors)
        self.add(residuals.design / unit_of(residuals.design))

    def add(self, columns: np.ndarray) -> None:
        self._basis = orth(np.column_stack([self._basis, columns]), rcond=1e-7)
        self._errors = self._errors - self._basis @ (self._basis.T @ self._errors)

    def phases(self, cycle: Derived) -> list[np.ndarray]:
        """If it has few values, where it has each. They are all that it can explain."""
        values = cycle.on(self._sample.columns)
        levels = np.unique(values)
        return [values == level for level in levels] if len(levels) <= _FEW_PHASES else []

    def probes(self, source: Sum) -> list[_Probes]:
        is_a_date = len(source.columns) == 1 and self._sample.kinds[source.columns[0]] == Kind.DATE
        groups = [_calendar_probes(source, self._sample, self._errors)] if is_a_date else []
        if not is_a_date or source in self._sums:
            groups += _division_probes(source, self._sample, self._mistakes, self._fewest)
        return groups

    def offsets(self, quotient: Division) -> list[_Probes]:
        """With each constant that may be added to its dividend, such as free minutes."""
        dividend, divisor = quotient.operand, quotient.divisor
        values = dividend.on(self._sample.columns).astype("float64")
        count = divisor if divisor.denominator == 1 and divisor <= _MOST_OFFSETS else _MOST_OFFSETS
        offsets = sorted((k * divisor / count for k in range(1 - int(count), int(count))), key=abs)

        def division(name: str, index: int) -> Division:
            return Division(name, dividend + Sum.of([(ONE, offsets[index])]), divisor)

        teeth = _teeth((values + np.array(offsets, "float64")[:, None]) / float(divisor))
        limits = np.full(len(offsets), np.inf)
        return [_Probes(teeth[name], limits, partial(division, name)) for name in teeth]

    def best(self, groups: list[_Probes]) -> tuple[float, Derived | None, np.ndarray]:
        """The nats that the best one saves beyond its length, its column and its vector."""
        best: tuple[float, Derived | None, np.ndarray] = (0.0, None, self._errors)
        for probes in groups:
            gains = self._gains(probes)
            for index in np.argsort(-gains, kind="stable")[:2].tolist():
                if gains[index] > best[0] + _FINDING:
                    column = probes.column(index)
                    saving = gains[index] - column.length(self._sample.width) - _FINDING
                    best = max(best, (saving, column, probes.vectors[index]), key=itemgetter(0))
        return best

    def _gains(self, probes: _Probes) -> np.ndarray:
        """The nats that each saves on the errors, as one more column."""
        vectors, errors = probes.vectors, self._errors
        sizes = np.einsum("ij,ij->i", vectors, vectors)
        fresh = sizes - np.sum((vectors @ self._basis.astype(vectors.dtype)) ** 2, axis=1)
        pulls = vectors @ errors.astype(vectors.dtype)
        squares = errors @ errors + _NEGLIGIBLE * len(errors)
        shares = np.divide(
            pulls**2 / squares, fresh, np.zeros(len(fresh)), where=fresh > 1e-4 * sizes
        )
        return np.minimum(-len(errors) / 2 * np.log1p(-np.minimum(shares, 0.999)), probes.limits)


def _calendar_probes(date: Sum, sample: Table, errors: np.ndarray) -> _Probes:
    """The mean error in each hour, say, where that is more than chance would give."""
    columns: list[Derived] = [Function(name, date) for name in CALENDAR]
    vectors, limits = [], []
    for column in columns:
        _, groups, counts = np.unique(
            column.on(sample.columns), return_inverse=True, return_counts=True
        )
        means = (np.bincount(groups, errors) / counts)[groups]
        vectors.append(means)
        limits.append(len(errors) / 2 * (means @ means) / (errors @ errors + 1e-300) - len(counts))
    return _Probes(np.array(vectors), np.array(limits), columns.__getitem__)


def _division_probes(dividend: Sum, sample: Table, mistakes: int, fewest: int) -> Iterator[_Probes]:
    values = dividend.on(sample.columns).astype("float64")
    is_a_time = sample.kinds[dividend.columns[0]].is_time
    sizes = np.array(_DURATIONS, "float64") if is_a_time else _divisors(not (values % 1).any())
    is_usable = (fewest * sizes < np.ptp(values)) & (sizes > 1e-9 * np.abs(values).max())
    if not is_usable.any() or not np.isfinite(values).all():
        return

    def division(name: str, index: int) -> Division:
        return Division(name, dividend, Fraction(str(sizes[is_usable][index])))

    teeth = _teeth(values / sizes[is_usable, None])
    divides = teeth["floor"] == 0
    between = ("floor", np.abs(teeth["round"]))  # follows teeth that begin where none of these do
    for name, vectors in (*teeth.items(), between):
        yield _Probes(vectors, np.full(len(vectors), np.inf), partial(division, name))

    # One wrong label is always a multiple of something.
    witnesses = np.minimum(divides.sum(axis=1), mistakes)
    limits = label_cost(witnesses, len(sample) - witnesses)
    yield _Probes(divides.astype("float32"), limits, partial(division, "Mod"))


def _teeth(quotients: np.ndarray) -> dict[str, np.ndarray]:
    """What each rounding takes away, but for a constant."""
    rests = (quotients - np.floor(quotients)).astype("float32")
    return {"floor": rests, "ceil": rests + (rests == 0), "round": rests - (rests > 0.5)}


@cache
def _divisors(of_whole_numbers: bool) -> np.ndarray:
    short = {digits * 10**power for digits in range(1, 100) for power in range(6)} - {1}
    fractions = () if of_whole_numbers else _FRACTIONAL_DIVISORS
    return np.array(sorted({*short, *_OTHER_DIVISORS, *fractions}), "float64")


def _clipped(errors: np.ndarray) -> np.ndarray:
    """Within ±1. Where most are 0, only their signs count."""
    limit = _CLIPPED * np.median(np.abs(errors))
    return np.clip(errors, -limit, limit) / limit if limit else np.sign(errors)


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = first.astype("float64"), second.astype("float64")
    spread = np.median(np.abs(first - np.median(first)))
    return bool(np.median(np.abs(first - second)) < _ALIKE * spread)
