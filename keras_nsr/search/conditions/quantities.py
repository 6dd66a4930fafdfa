"""What is worth comparing: differences of like columns, and quantities such as `kg/m**2`.

Differences are ranked by what they tell about the verdicts. Longer quantities come from a beam
search that adds one operation at a time. It ranks by the area under the ROC curve, which needs no
threshold, and which rises as a quantity gets nearer to the true one.
"""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

import numpy as np

from keras_nsr.search.conditions.directions import simplest_direction
from keras_nsr.search.conditions.labels import Labels
from keras_nsr.search.conditions.logic import Logic, Quantity, quantities_of
from keras_nsr.search.costs import label_cost
from keras_nsr.search.round_numbers import is_short_decimal, number_length
from keras_nsr.search.sums import (
    ONE,
    Sum,
    Term,
    column_term,
    first_pair,
    inverse,
    product,
    term_values,
)
from keras_nsr.search.table import Kind, Pair, Table, filled, some_of_each, unit_of

_BINS = 12
_BY_ORDER = 28  # pairs
_BY_SIZE = 8
_PAIR_ROWS = 1_000  # that the formula so far gets right, and as many that it gets wrong
_KNOWN_ATOMS = 3
_NEAR_ZERO = 1e6  # a column that starts within this needs no shift

_ROWS = 300  # of each verdict
_FACTORS = 12
_BEAM = 5
_KEPT = 3  # quantities of each length
_OPERATIONS = 4
_WEIGHTED_ROWS = 1_000  # of each verdict


def promising_pairs(labels: Labels, logic: Logic, rng: np.random.Generator) -> list[Quantity]:
    """Differences of like columns that tell most beyond what `logic` knows."""
    wrong = labels.wrong(logic)
    rows = np.concatenate(some_of_each(wrong, _PAIR_ROWS, rng))
    groups = labels.verdicts[rows].astype(int)
    for i, atom in enumerate(logic.atoms[:_KNOWN_ATOMS], start=1):
        groups += labels.verdicts_of(atom)[rows] * 2**i

    sample = labels.table.take(rows)
    pairs: list[Pair] = []
    by_order, by_size = [], []
    for kind in Kind:
        like = sample.informative(kind)
        if len(like) < 2:
            continue
        x = _as_floats([filled(sample.columns[i]) for i in like])
        pairs += combinations(like, 2)
        for left in range(len(like) - 1):
            gaps = x[left] - x[left + 1 :]
            by_order += _information((gaps > 0).astype(int) + (gaps >= 0), 3, groups).tolist()
            gaps -= gaps.mean(axis=1, keepdims=True)
            gaps *= _BINS / 5 / np.maximum(gaps.std(axis=1, keepdims=True), 1e-300)
            bins = np.clip(gaps + _BINS / 2, 0, _BINS - 1).astype(int)
            by_size += _information(bins, _BINS, groups).tolist()

    sized = quantities_of(_best(pairs, by_size, _BY_SIZE), constants=True)
    sized = [q for q in sized if q.kind(sample.kinds) != Kind.CATEGORY]
    return quantities_of(_best(pairs, by_order, _BY_ORDER), constants=False) + sized


def _information(bins: np.ndarray, count: int, groups: np.ndarray) -> np.ndarray:
    """For each row of `bins`, minus the cost of the verdicts once the bins are known.

    The lowest bit of a group is the verdict, and the others are what is known already.
    """
    width = 2 * (groups.max() // 2 + 1)
    index = (bins + count * np.arange(len(bins))[:, None]) * width + groups
    counts = np.bincount(index.ravel(), minlength=len(bins) * count * width)
    counts = counts.reshape(len(bins), -1, 2)
    chance = 0.5 * (counts.sum(axis=2) > 0)  # what a bin gains from noise alone
    return -(label_cost(counts[..., 0], counts[..., 1]) + chance).sum(axis=1)


def _best(pairs: Sequence[Pair], scores: Sequence[float], count: int) -> list[Pair]:
    return [pairs[i] for i in np.argsort(np.negative(scores), kind="stable")[:count]]


def _as_floats(columns: list[np.ndarray]) -> np.ndarray:
    """A float64 row near zero for each column. Those that overlap keep their differences."""
    x = np.array(list(map(_shifted, columns, _origins(columns))), "float64")
    _, exponent = np.frexp(np.abs(x).max())
    return np.ldexp(x, -exponent)  # so that squares stay finite


def _origins(columns: list[np.ndarray]) -> list[int]:
    """What to take off each column. It is the same for those whose ranges are close."""
    ranges = [(column.min().item(), column.max().item()) for column in columns]
    origins = [0] * len(columns)
    origin, reach = 0, -np.inf
    for i in sorted(range(len(columns)), key=lambda i: ranges[i][0]):
        low, high = ranges[i]
        stands_apart = low > reach + (high - low)
        if stands_apart:
            origin = int(low) if abs(low) > _NEAR_ZERO else 0
        origins[i] = origin
        reach = max(reach, high)
    return origins


def _shifted(column: np.ndarray, origin: int) -> np.ndarray:
    """In integers where they hold the result, since a float would round first."""
    largest = max(column.max().item() - origin, -origin)
    if column.dtype.kind == "i" and largest < 2**63:
        return column - origin
    return column.astype("float64") - float(origin)


class _Built(NamedTuple):
    """`rest + sign · last`, with the values of the two parts."""

    rest: Sum
    sign: int
    last: Term
    rest_values: np.ndarray
    last_values: np.ndarray

    @property
    def sum(self) -> Sum:
        return self.rest + Sum.of([(self.last, self.sign)])

    @property
    def values(self) -> np.ndarray:
        return self.rest_values + self.sign * self.last_values


def promising_quantities(
    table: Table,
    verdicts: np.ndarray,
    known: Sequence[int],
    positive: set[int],
    rng: np.random.Generator,
) -> list[Quantity]:
    """Quantities of several columns that may tell the verdicts.

    Args:
        table: The rows.
        verdicts: One for each, and not all alike.
        known: Columns that are known to matter.
        positive: Those by which it is safe to divide.
        rng: For drawing rows.
    """
    rows = _of_each_verdict(verdicts, _ROWS, rng)
    columns, sample = [filled(column[rows]) for column in table.columns], verdicts[rows]
    factors = {term: term_values(term, columns).astype(float) for term in _factors(table)}
    column_of = {term: first_pair(term)[0] for term in factors}
    if len(factors) < 2 and positive.isdisjoint(column_of.values()):
        return []
    merits = _separation(np.array(list(factors.values())), sample)
    merits += [column_of[term] in known for term in factors]
    ranked = [list(factors)[i] for i in np.argsort(-merits, kind="stable")[:_FACTORS]]
    positive_columns = set(map(column_term, positive))
    divisors = [term for term in ranked if term in positive_columns]

    # A flag in a sum or a product of measures stands for an `and`, which reads better.
    flags = {term for term in ranked if len(np.unique(factors[term])) <= 2}
    measures = {term: factors[term] for term in ranked if term not in flags}
    with np.errstate(all="ignore"):
        found = list(_beam_search(measures, divisors, sample))
    rows = _of_each_verdict(verdicts, _WEIGHTED_ROWS, rng)
    for total in _weighted_sums(table.take(rows), verdicts[rows], ranked):
        without_flags = Sum.of(entry for entry in total.terms if entry[0] not in flags)
        found += [Quantity(_reduced(part)) for part in (total, without_flags) if part.terms]
    return found


def _of_each_verdict(verdicts: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """In a random order, so that ties do not sort by verdict."""
    return rng.permutation(np.concatenate(some_of_each(verdicts, most, rng)))


def _factors(table: Table) -> list[Term]:
    pairs: list[Pair] = [(i, None) for i in table.informative(Kind.NUMBER, Kind.DURATION)]
    pairs += [(b, a) for a, b in combinations(table.informative(Kind.DATE), 2)]
    return [((pair, 1),) for pair in pairs]


def _separation(values: np.ndarray, verdicts: np.ndarray) -> np.ndarray:
    """For each row of `values`, from 0 if its order says nothing to 1 if it sorts the verdicts."""
    ones, rows = verdicts.sum(), len(verdicts)
    order = values.argsort(axis=1, kind="stable")  # by default, ties would depend on the processor
    rank_sums = verdicts[order] @ (np.arange(rows) - (rows - 1) / 2)
    is_usable = np.isfinite(values).all(axis=1) & (values != values[:, :1]).any(axis=1)
    return is_usable * np.abs(rank_sums) / (ones * (rows - ones) / 2)


def _beam_search(
    factors: dict[Term, np.ndarray], divisors: list[Term], verdicts: np.ndarray
) -> Iterator[Quantity]:
    """Yields the best quantities of each length, for as long as a longer one separates better."""
    if not factors:
        return
    zeros = np.zeros(len(verdicts))
    beam = [_Built(Sum.of([]), 1, term, zeros, values) for term, values in factors.items()]
    scalings = {term: x for term, x in factors.items() if len(np.unique(x)) > 2}
    scalings |= {inverse(term): 1 / factors[term] for term in divisors if term in factors}
    best = 0.0
    for _ in range(_OPERATIONS):
        longer = [new for built in beam for new in _extensions(built, factors, scalings)]
        values = np.array([new.values() for new in longer])
        by_sign, by_size = (_separation(v, verdicts) for v in (values, np.abs(values)))
        merits = np.maximum(by_sign, by_size).round(9)
        # Quantities of equal merit are mostly one quantity, written in two ways.
        order = np.unique(-merits, return_index=True)[1][:_BEAM]
        if merits[order[0]] <= best:
            return
        best, beam = merits[order[0]], [longer[i].built() for i in order]
        for built, i in zip(beam[:_KEPT], order, strict=False):
            yield from _ways_to_write(built.sum, bool(by_size[i] > by_sign[i]), divisors)


class _Extension(NamedTuple):
    """Few are kept, so the formula is built only on demand."""

    values: Callable[[], np.ndarray]
    built: Callable[[], _Built]


def _extensions(
    built: _Built, addends: dict[Term, np.ndarray], scalings: dict[Term, np.ndarray]
) -> Iterator[_Extension]:
    total, values = built.sum, built.values

    def added(sign: int, term: Term, x: np.ndarray) -> _Extension:
        return _Extension(lambda: values + sign * x, lambda: _Built(total, sign, term, values, x))

    def scaled(term: Term, x: np.ndarray, is_whole_sum: bool) -> _Extension:
        rest_values = built.rest_values * x if is_whole_sum else built.rest_values

        def build() -> _Built:
            rest = built.rest.times(term if is_whole_sum else ONE)
            last = product(built.last, term)
            return _Built(rest, built.sign, last, rest_values, built.last_values * x)

        return _Extension(lambda: rest_values + built.sign * built.last_values * x, build)

    for term, x in addends.items():
        yield from (added(sign, term, x) for sign in (1, -1))
    for term, x in scalings.items():
        yield scaled(term, x, is_whole_sum=False)
        if built.rest.terms:
            yield scaled(term, x, is_whole_sum=True)


def _ways_to_write(total: Sum, absolute: bool, divisors: list[Term]) -> Iterator[Quantity]:
    """A sum may be shorter without its divisors, and a quotient's threshold rounder upside down.

    A test of a reciprocal or a power is one of the column, but for numbers of the other sign.
    """
    total = total - Sum.of([(ONE, total.constant)])
    if not total.terms:
        return
    total = _reduced(total)
    term = total.terms[0][0]
    if len(total.terms) == 1 and len(term) == 1:
        total = Sum.of([(((first_pair(term), 1),), 1)])
    elif len(total.terms) == 1 and all(power < 0 for _, power in term):
        total = Sum.of([(inverse(term), 1)])
    yield Quantity(total)
    if absolute:
        yield Quantity(total, absolute=True)
    term = total.terms[0][0]
    below = {entry for t, _ in total.terms for entry in t if entry[1] < 0}
    if len(total.terms) > 1 and below:
        yield Quantity(total.times(inverse(product(tuple(below)))))
    if len(total.terms) == 1 and below and all(((factor, 1),) in divisors for factor, _ in term):
        yield Quantity(Sum.of([(inverse(term), 1)]))


def _reduced(total: Sum) -> Sum:
    """Without a factor that all its coefficients share, such as -1 or 2."""
    coefficients = {coefficient for _, coefficient in total.terms}
    return total.times(coefficient=1 / Fraction(*coefficients)) if len(coefficients) == 1 else total


def _weighted_sums(table: Table, verdicts: np.ndarray, terms: list[Term]) -> list[Sum]:
    columns = [filled(column) for column in table.columns]
    x = np.column_stack([term_values(term, columns) for term in terms]).astype(float)
    x /= unit_of(x).max()
    direction = simplest_direction(x, verdicts, np.ones(len(x)), [], tolerance=0.0)
    if direction is None:
        return []
    coefficients = [Fraction(repr(c)) for c in direction.coefficients.tolist()]
    return [Sum.of(zip(terms, _with_a_one(coefficients), strict=True))]


def _with_a_one(coefficients: list[Fraction]) -> list[Fraction]:
    """Scaled as people write them, if that gives decimals: `a > 0.4*b`, and not `10*a > 4*b`."""
    scalings = [[c / abs(pivot) for c in coefficients] for pivot in coefficients if pivot]
    decimal = [scaled for scaled in scalings if all(map(is_short_decimal, scaled))]
    return min(decimal, key=lambda scaled: sum(map(number_length, scaled)), default=coefficients)
