"""A table in a rule: a number for each category or range of one column, which a value multiplies.

The model is `y = price[key] * scaled + shared`, with two sums. Given the first sum it is linear,
and each key's price drops out of the least squares (variable projection). Terms join one by one.
"""

from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations_with_replacement, permutations

import numpy as np

from keras_nsr.search.derived import Lookup, Ranges
from keras_nsr.search.proposals import Residuals, complete
from keras_nsr.search.regression import SIGNIFICANT, least_squares
from keras_nsr.search.round_numbers import number_length, roundest, simplest_near
from keras_nsr.search.sums import ONE, Sum, Term, first_pair, inverse, product
from keras_nsr.search.table import ROWS_PER_CATEGORY, Kind, Table, filled, gaps_in
from keras_nsr.search.values.selection import Factors, row_weights
from keras_nsr.search.values.target import Target
from keras_nsr.search.values.value import as_floats

MOST_KEYS = 1_000
_MOST_RANGES = 200
_FEWEST_PRICES = 7  # fewer read better as branches
_FEWEST_RANGES = 13  # likewise
_LARGEST_KEY = 2**53 - 1  # a routine's table takes its keys as floats
_MOST_DECIMALS = 10
_EDGE = 1e-4  # the share of a price's range that counts as its bound
_TELLING = 0.15  # the share of a fit's errors that a key must explain, beyond chance
_ROWS, _ROWS_OF_A_KEY = 1_500, 40
_FACTORS = 12
_TERMS = 4
_REWEIGHTINGS = 8
_DOUBT = 8  # times the usual error, as rows that come again are rounded alike
_MOSTLY, _NEARLY_ALL = 0.6, 0.9  # shares
_COMMON_FACTORS = np.arange(500, 1500) / 1000  # a discount or a tax
_MOST_FACTORS = 20
_PART = 0.35  # of the rows, at one end of a column
_MOST_SPLITS = 4  # columns
_KEYS_APART = 8


def tables_for(
    factors: Factors, target: Target, residuals: Residuals, rng: np.random.Generator
) -> Iterator[Lookup | Ranges]:
    """Those that give most of the answers. `residuals` are those of a sum."""
    table = factors.table
    numbers = complete(table, Kind.NUMBER)
    for divisor in [1, *(factors.columns[i] for i in numbers)]:
        prices = _short(target.values / divisor)
        if np.isfinite(prices).all() and len(np.unique(prices[: 8 * _MOST_RANGES])) <= _MOST_RANGES:
            yield from filter(None, (_ranges(i, table.columns[i], prices, target) for i in numbers))
    for key in _telling_keys(table, residuals):
        for is_taken in _parts(table, key):
            rows = np.flatnonzero(is_taken & ~gaps_in(table.columns[key]))
            if not len(rows):
                continue
            sums = _Regression(factors, target, key, rows, rng).sums()
            if sums is not None:
                scaled, shared = (part.on(factors.columns) for part in sums)
                scaled = np.where(is_taken, scaled, np.nan)
                yield from filter(None, [price_list(table, key, target, scaled, shared)])
                break


def _parts(table: Table, key: int) -> Iterator[np.ndarray]:
    """All the rows, and then those at either end of a column, which one branch may have alone."""
    yield np.ones(len(table), bool)
    for i in [i for i in table.informative() if i != key][:_MOST_SPLITS]:
        column = filled(table.columns[i])
        low, high = np.quantile(column, [_PART, 1 - _PART])
        yield from (part for part in (column <= low, column >= high) if not part.all())


def within_keys(factors: Factors, target: Target, residuals: Residuals) -> Iterator[Residuals]:
    """What is left on the rows of a few keys, if each has a fit of its own."""
    for key in _telling_keys(factors.table, residuals, fewest=2)[:1]:
        column = factors.columns[key][residuals.rows]
        keys, counts = np.unique(column, return_counts=True)
        is_of_key = column[:, None] == keys[np.argsort(-counts)[:_KEYS_APART]]
        is_taken = is_of_key.any(axis=1)
        rows = residuals.rows[is_taken]
        numbers = [i for i in factors.table.informative(Kind.NUMBER, Kind.DURATION) if i != key]
        terms = [np.ones(len(rows)), *(factors.columns[i][rows] for i in numbers[:_MOST_SPLITS])]
        design = np.hstack([is_of_key[is_taken] * term[:, None] for term in terms])
        fit = least_squares(design, target.values[rows].astype("float64"), precision=1e-9)
        yield Residuals(rows, fit.residuals, design)


def price_list(
    table: Table, key: int, target: Target, scaled: np.ndarray, shared: np.ndarray
) -> Lookup | Ranges | None:
    """The roundest prices for these values of the two sums, unless something plainer will do."""
    has_a_key = ~gaps_in(table.columns[key])
    column = table.columns[key][has_a_key]
    keys, groups = np.unique(column, return_inverse=True)
    with np.errstate(all="ignore"):
        prices = ((target.values - shared.astype("float64")) / scaled)[has_a_key]
        margins = np.abs(target.margins / scaled)[has_a_key] + 1e-12 * np.abs(prices)
    by_key = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    numbers = _net_prices(np.array([_bounds(prices[rows], margins[rows]) for rows in by_key]))
    floats = np.array(numbers, "float64")
    if len(set(numbers)) < _FEWEST_PRICES or np.abs(floats).max() >= 2**63 / 10**_MOST_DECIMALS:
        return None
    if table.kinds[key] != Kind.CATEGORY:
        if (ranges := _ranges(key, column, floats[groups], target)) is not None:
            return ranges
        # Numbers that follow their keys come from a formula, and the keys are amounts.
        if np.median(np.abs(np.diff(floats, 2))) < 0.25 * floats.std():
            return None
    return Lookup("table", Sum.of_pair(key), tuple(keys.astype(int).tolist()), tuple(numbers))


def set_of(table: Table, key: int, verdicts: np.ndarray) -> Lookup | None:
    """1 for each code in a column of numbers that is true more often than most, and else 0."""
    column = table.columns[key]
    if table.kinds[key] != Kind.NUMBER or gaps_in(column).any() or not _is_a_key(column):
        return None
    keys, groups = np.unique(column, return_inverse=True)
    is_in = np.bincount(groups, verdicts - verdicts.mean()) > 0
    numbers = tuple(map(Fraction, is_in.astype(int).tolist()))
    return Lookup("table", Sum.of_pair(key), tuple(keys.astype(int).tolist()), numbers)


def _bounds(prices: np.ndarray, margins: np.ndarray) -> list[float]:
    """Of what is within the margins of the rows that agree with the median."""
    prices, margins = prices[np.isfinite(prices)], margins[np.isfinite(prices)]
    if not len(prices):
        return [0.0, 0.0]
    middle = np.argsort(prices)[len(prices) // 2]
    agrees = np.abs(prices - prices[middle]) <= 2 * (margins + margins[middle])
    ends = (prices - margins)[agrees].max(), (prices + margins)[agrees].min()
    return sorted(ends)


def _net_prices(bounds: np.ndarray) -> list[Fraction]:
    """The shortest decimals within them, after any common factor that makes them whole cents."""

    def within(factor: float) -> list[Fraction]:
        return _roundest_prices(bounds / factor)

    low, high = 100 * bounds.T[:, None] / _COMMON_FACTORS[:, None]
    are_cents = np.mean(np.ceil(low) <= high, axis=1) >= _NEARLY_ALL
    factors: list[float] = _COMMON_FACTORS[are_cents].tolist()
    if not factors or 1 in factors:
        return within(1)

    def length(factor: float) -> float:
        return sum(map(number_length, [Fraction(str(factor)), *within(factor)]))

    return within(min(factors[:_MOST_FACTORS], key=length))


def _roundest_prices(bounds: np.ndarray) -> list[Fraction]:
    """A price on a bound makes a tie, which may round the other way.

    So it gives way to one inside that has no more decimals than other prices of the list need.
    """

    def roundest_of_each(ranges: np.ndarray) -> list[Fraction]:
        return [round(_roundest_between(*ends), _MOST_DECIMALS) for ends in ranges]

    prices = roundest_of_each(bounds)
    inside = roundest_of_each(bounds + np.diff(bounds) * [_EDGE, -_EDGE])
    common = int(np.quantile(list(map(_decimals, prices)), _NEARLY_ALL))
    return [b if _decimals(b) <= common else a for a, b in zip(prices, inside, strict=True)]


def _decimals(number: Fraction) -> int:
    return next(count for count in range(_MOST_DECIMALS + 1) if round(number, count) == number)


def _roundest_between(low: float, high: float) -> Fraction:
    if low <= 0 <= high:
        return Fraction(0)
    return roundest(low / 2 + high / 2, lambda number: low <= float(number) <= high)


def _short(numbers: np.ndarray) -> np.ndarray:
    """Without the last bits, which a division may have changed."""
    return numbers.round(_MOST_DECIMALS - 1)


def _ranges(index: int, column: np.ndarray, numbers: np.ndarray, target: Target) -> Ranges | None:
    """If the numbers change only now and then as the column rises. A lone one is a mistake."""
    order = np.argsort(column, kind="stable")
    column, numbers = column[order], numbers[order]
    is_lone = np.r_[False, (numbers[:-2] == numbers[2:]) & (numbers[1:-1] != numbers[2:]), False]
    column, numbers = column[~is_lone], numbers[~is_lone]
    starts = np.flatnonzero(numbers[1:] != numbers[:-1]) + 1
    distinct = int(np.count_nonzero(np.diff(column)))
    most = min(_MOST_RANGES, len(column) // 8, distinct // 2)
    if not _FEWEST_RANGES <= len(starts) + 1 <= most or (np.diff(column)[starts - 1] == 0).any():
        return None

    lasts, firsts = column[starts - 1].tolist(), column[starts].tolist()
    limits = list(map(_roundest_between, lasts, firsts))
    are_lasts, are_firsts = (np.array(limits, float) == ends for ends in (lasts, firsts))
    # Where no row lies on a limit, it goes the way of most of the others.
    begin = are_firsts | (~are_lasts & (are_firsts.sum() > are_lasts.sum()))
    relations = np.where(begin, ">=", ">").tolist()
    levels = numbers[np.r_[0, starts]].tolist()
    shortest = [simplest_near(level, target.precision.eps * abs(level)) for level in levels]
    return Ranges(Sum.of_pair(index), tuple(zip(relations, limits, strict=True)), tuple(shortest))


def _telling_keys(table: Table, residuals: Residuals, fewest: int = _FEWEST_PRICES) -> list[int]:
    """The two columns of categories or whole numbers that best tell the signs of the residuals."""
    signs = np.sign(residuals.errors - np.median(residuals.errors))
    shares = {}
    for i in table.informative(Kind.CATEGORY, Kind.NUMBER):
        sample = filled(table.columns[i][residuals.rows])
        if (sample % 1).any() or np.abs(sample).max() > _LARGEST_KEY:
            continue
        _, groups, counts = np.unique(sample, return_inverse=True, return_counts=True)
        within = np.sum((signs - (np.bincount(groups, signs) / counts)[groups]) ** 2)
        if fewest <= len(counts) <= min(MOST_KEYS, len(signs) / ROWS_PER_CATEGORY):
            shares[i] = 1 - within / (len(signs) - len(counts)) / (signs.var() + 1e-9)
    telling = [i for i in shares if shares[i] > _TELLING and _is_a_key(table.columns[i])]
    return sorted(telling, key=lambda i: -shares[i])[:2]


def _is_a_key(column: np.ndarray) -> bool:
    keys = np.unique(filled(column))
    return len(keys) <= MOST_KEYS and not (keys % 1).any() and np.abs(keys).max() <= _LARGEST_KEY


class _Regression:
    """On some rows of some keys, which are sorted by key."""

    def __init__(
        self, factors: Factors, target: Target, key: int, rows: np.ndarray, rng: np.random.Generator
    ) -> None:
        column = factors.columns[key]
        rows = rng.permutation(rows)[: 20 * _ROWS]
        rows = rows[np.argsort(column[rows], kind="stable")]
        place_in_key = np.arange(len(rows)) - np.searchsorted(column[rows], column[rows])
        rows = rows[place_in_key < _ROWS_OF_A_KEY][:_ROWS]
        _, self._starts, self._counts = np.unique(column[rows], True, return_counts=True)

        self._target, self._y = target.take(rows), target.values[rows].astype("float64")
        self._plain_weights = self._weights = row_weights(self._y)
        self._linear = [term for term in factors.multipliable if first_pair(term) != (key, None)]
        self._linear = self._linear[:_FACTORS]
        products = [product(*pair) for pair in combinations_with_replacement(self._linear, 2)]
        quotients = [product(a, inverse(b)) for a, b in permutations(self._linear, 2)]
        columns = factors.at(rows)
        terms = [ONE, *self._linear, *products, *quotients]
        self._values = {term: as_floats(term, columns) for term in terms}

    def sums(self) -> tuple[Sum, Sum] | None:
        """The scaled one, whose first coefficient is 1, and the shared one."""
        scaled, shared = {self._first_term(): 1.0}, dict.fromkeys([ONE, *self._linear], 0.0)
        for _ in range(_TERMS):
            prices, errors, margins = self._fit(scaled, shared)
            if np.mean(np.abs(errors) <= 2 * self._target.margins) >= _MOSTLY:
                return self._rounded(scaled, shared, margins)
            term, is_scaled = self._next_term(scaled, shared, prices)
            (scaled if is_scaled else shared).setdefault(term, 0.0)
        return None

    def _first_term(self) -> Term:
        """That which leaves least, beside all the columns as shared terms."""
        shared = np.array([self._values[term] for term in (ONE, *self._linear)])
        by_itself = {t: self._size(self._rest(self._y, x)) for t, x in self._values.items()}
        likely = [ONE, *self._linear, *sorted(by_itself, key=by_itself.__getitem__)[:5]]

        def error(term: Term) -> float:
            design, goal = (self._rest(x, self._values[term]) for x in (shared, self._y))
            return self._size(least_squares(design.T, goal, precision=1e-9).residuals)

        return min(dict.fromkeys(likely), key=error)

    def _fit(
        self, scaled: dict[Term, float], shared: dict[Term, float]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Updates both by Gauss-Newton steps, in which the rows that fit worst lose their say.

        Returns:
            Each row's price and error, and the margin of each coefficient but the first.
        """
        self._weights = self._plain_weights
        for _ in range(_REWEIGHTINGS):
            factor, goal = self._total(scaled), self._y - self._total(shared)
            design = self._design(scaled, shared, self._prices(goal, factor))
            fit = least_squares(design.T, self._rest(goal, factor), precision=1e-9)
            changes = iter(fit.coefficients.tolist())
            for part, terms in ((scaled, list(scaled)[1:]), (shared, list(shared))):
                part.update({term: part[term] + next(changes) for term in terms})

            factor, goal = self._total(scaled), self._y - self._total(shared)
            prices = self._prices(goal, factor)
            errors = goal - prices * factor
            sizes = np.abs(errors) * self._plain_weights
            typical = 2 * np.median(sizes) + self._target.margins * self._plain_weights
            self._weights = self._plain_weights / (1 + (sizes / typical) ** 2)
        return prices, errors, fit.margins(SIGNIFICANT**0.5 * _DOUBT * self._size(fit.residuals))

    def _design(
        self, scaled: dict[Term, float], shared: dict[Term, float], prices: np.ndarray
    ) -> np.ndarray:
        slopes = [prices * self._values[term] for term in list(scaled)[1:]]
        return self._rest(np.array([*slopes, *map(self._values.get, shared)]), self._total(scaled))

    def _next_term(
        self, scaled: dict[Term, float], shared: dict[Term, float], prices: np.ndarray
    ) -> tuple[Term, bool]:
        """That which takes most from the errors, and whether it is scaled."""
        factor, values = self._total(scaled), np.array(list(self._values.values()))
        basis = np.linalg.qr(self._design(scaled, shared, prices).T).Q
        errors = self._rest(self._y - self._total(shared), factor)
        candidates = self._rest(np.vstack([values, prices * values]), factor)
        fresh = candidates - (candidates @ basis) @ basis.T
        sizes = np.sum(fresh**2, axis=1) + 1e-12 * np.sum(candidates**2, axis=1) + 1e-300
        is_scaled, index = divmod(int(np.argmax((fresh @ errors) ** 2 / sizes)), len(values))
        return list(self._values)[index], bool(is_scaled)

    def _rounded(
        self, scaled: dict[Term, float], shared: dict[Term, float], margins: np.ndarray
    ) -> tuple[Sum, Sum]:
        """Without the shared terms that are not needed, which blur the others."""
        pairs = zip(shared.items(), margins[len(scaled) - 1 :], strict=True)
        shared = {ONE: 0.0} | {
            term: number for (term, number), margin in pairs if abs(number) > margin
        }
        numbers = iter([0.0, *self._fit(scaled, shared)[2].tolist()])
        first, second = (
            Sum.of([(t, simplest_near(c, next(numbers) + 1e-9 * abs(c))) for t, c in part.items()])
            for part in (scaled, shared)
        )
        return first, second

    def _total(self, coefficients: dict[Term, float]) -> np.ndarray:
        return np.array(list(coefficients.values())) @ [self._values[t] for t in coefficients]

    def _prices(self, goals: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """For each row, its key's coefficient of `factor`, by least squares along the last axis."""
        weighted = self._weights**2 * factor
        above = np.add.reduceat(goals * weighted, self._starts, axis=-1)
        below = np.add.reduceat(factor * weighted, self._starts) + 1e-300
        return np.repeat(above / below, self._counts, axis=-1)

    def _rest(self, goals: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """What those prices leave, weighted. Mere rounding errors are 0."""
        rest = goals - self._prices(goals, factor) * factor
        sizes, before = (np.abs(x).max(axis=-1, keepdims=True) for x in (rest, goals))
        return self._weights * rest * (sizes > 1e-12 * before)

    def _size(self, errors: np.ndarray) -> float:
        return float(np.quantile(np.abs(errors), _MOSTLY))
