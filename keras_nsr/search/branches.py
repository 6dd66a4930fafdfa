"""The shortest rule for verdicts, classes or numbers, as if/elif/else."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from keras_nsr.search.conditions.find import best_condition, simple_condition
from keras_nsr.search.conditions.labels import Labels
from keras_nsr.search.conditions.logic import Atom, Logic, Quantity
from keras_nsr.search.round_numbers import is_short_decimal, number_length, simplest_near
from keras_nsr.search.sums import ONE, Coefficient, Sum, inverse
from keras_nsr.search.table import Columns, Table, filled
from keras_nsr.search.values.pieces import Peeler
from keras_nsr.search.values.selection import Factors
from keras_nsr.search.values.target import Target, distance
from keras_nsr.search.values.value import UNIT, Value

_SPARE_VALUES = 4  # that may be found beyond the branches allowed; some prove to be needless
_WORTH_ARRANGING = 0.5  # share of the rows that the values must get right between them

_RIVALS = 3  # values whose conditions may have several tests, for each branch
_THOROUGH = 2  # of those, the ones that may get the full search
_FULL_SEARCHES = 6  # for one rule
_MOSTLY_NOISE = 0.9  # unexplained share, of a condition that makes mistakes


class Branch(NamedTuple):
    """The last one of a rule holds always."""

    condition: Logic
    value: Value


class Found(NamedTuple):
    """Branches, and their length."""

    branches: list[Branch]
    length: float

    def cost(self, table: Table, target: Target) -> float:
        """With that of their mistakes."""
        return self.length + target.cost(predictions(self.branches, table.columns))


def predictions(branches: Sequence[Branch], columns: Columns) -> np.ndarray:
    read = {i for _, value in branches for i in value.columns}
    numbers = [filled(column) if i in read else column for i, column in enumerate(columns)]
    values = [value.on(numbers) for _, value in branches]
    return np.select([condition.holds(columns) for condition, _ in branches], values)


def one_value(value: Value, width: int) -> Found:
    return Found([Branch(Logic.always(True), value)], value.length(width))


def learn_verdicts(
    table: Table, target: Target, most_branches: int, rng: np.random.Generator
) -> Found:
    """A branch that gives 1, and one that gives 0."""
    labels = Labels(table, target.values.astype(bool))
    condition = best_condition(labels, simple_condition(labels, rng), rng)
    branches = [Branch(condition, Value.of_constant(1))]
    branches += [Branch(Logic.always(True), Value.of_constant(0))]
    return Found(branches, condition.length(labels.atom_length))


def learn_classes(
    table: Table, target: Target, most_branches: int, rng: np.random.Generator
) -> Found:
    """Branches that give whole numbers which stand for classes."""
    return _arranged(table, _levels(target, most_branches), target, most_branches, rng)


def learn_numbers(
    table: Table, target: Target, most_branches: int, rng: np.random.Generator
) -> Found:
    """The cheaper of: values that are right on some rows each, and levels."""
    factors = Factors(table)
    rules = []
    values, assumed = _peeled(factors, target, most_branches + _SPARE_VALUES, rng)
    is_met = assumed.hits(_nearest(values, factors, target)[0])
    if is_met.mean() >= _WORTH_ARRANGING:
        rules.append(_arranged(table, values, assumed, most_branches, rng))
    levels = _levels(target, most_branches + 1)
    is_one_value = len(values) == 1 and is_met.all()
    if len(levels) <= most_branches and set(levels) != set(values) and not is_one_value:
        rules.append(_arranged(table, levels, target, most_branches, rng))
    rules = rules or [one_value(levels[0], table.width)]
    return rules[0] if len(rules) == 1 else min(rules, key=lambda rule: rule.cost(table, target))


def _peeled(
    factors: Factors, target: Target, most: int, rng: np.random.Generator
) -> tuple[list[Value], Target]:
    """Values, and the target as they meet it. Numbers may be rounded, or on a grid by nature."""
    values = Peeler(factors, target, rng).values(most)
    nearest, _ = _nearest(values, factors, target)
    is_rounded = target.hits(nearest) & ~target.precision.is_same(nearest, target.values)
    if not is_rounded.any():
        return values, target

    def cost(candidates: list[Value]) -> float:
        length = sum(value.length(factors.table.width) for value in candidates)
        answers, choices = _nearest(candidates, factors, target)
        choosing = len(choices) * entr(np.bincount(choices) / len(choices)).sum()
        return length + choosing + target.cost(answers)

    unrounded = Target.of(target.values, target.precision.unrounded())
    others = Peeler(factors, unrounded, rng).values(most)
    return (others, unrounded) if cost(others) < cost(values) else (values, target)


def _nearest(
    values: list[Value], factors: Factors, target: Target
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the answer of the value that comes nearest, and that value's index."""
    choices = np.zeros(len(target), int)
    if not values:
        return np.full(len(target), np.nan), choices
    nearest = values[0].on(factors.columns)
    for index, value in enumerate(values[1:], start=1):
        answers = value.on(factors.columns)
        is_nearer = distance(answers, target.values) < distance(nearest, target.values)
        nearest = np.where(is_nearer, answers, nearest)
        choices[is_nearer] = index
    return nearest, choices


def _levels(target: Target, most: int) -> list[Value]:
    """The most frequent values of the target, as constants."""
    rows, _ = target.levels()
    return [Value.of_constant(target.as_number(row)) for row in rows[:most]]


def _arranged(
    table: Table, values: list[Value], target: Target, most: int, rng: np.random.Generator
) -> Found:
    """The values as at most `most` branches.

    Bands such as grades compare one quantity throughout, which only some of them may reveal. So
    each quantity that is a whole condition is offered to all the branches.
    """
    first = _in_turn(table, values, target, most, [], rng)
    conditions = [branch.condition for branch in first.branches[:-1]]
    if len(conditions) < 2 or len({a.quantity for c in conditions for a in c.atoms}) < 2:
        return first
    lone = [condition.atoms[0].quantity for condition in conditions if len(condition.atoms) == 1]
    found = [first]
    for quantity in dict.fromkeys(q for q in lone if len(q.sum.columns) > 1):
        branches, length = _in_turn(table, values, target, most, [quantity], rng)
        found.append(Found(branches, length + quantity.length(table.width)))
    return min(found, key=lambda rule: rule.cost(table, target))


def _in_turn(
    table: Table,
    values: list[Value],
    target: Target,
    most: int,
    shared: list[Quantity],
    rng: np.random.Generator,
) -> Found:
    """Takes the value with the clearest condition first, and goes on with the other rows."""
    numbers = [filled(column) for column in table.columns]
    hits = {value: target.hits(value.on(numbers)) for value in values}
    is_left = np.ones(len(table), bool)
    branches: list[Branch] = []
    length, chooser = 0.0, _Chooser(rng)
    while len(hits := _needed(hits, is_left, table.width)) > 1 and len(branches) < most - 1:
        given = _meetings(list(hits), target) + _echoes(branches)
        questions = {value: _labels(table, hits, value, is_left, given, shared) for value in hits}
        previous = branches[-1].condition if branches else None
        value, condition = chooser.clearest(questions, previous)
        labels = questions[value]
        is_flawless = condition.atoms and not labels.errors(condition)
        if not is_flawless and _unexplained(labels, condition) > _MOSTLY_NOISE:
            break
        branches.append(Branch(condition, value))
        length += condition.length(labels.atom_length) + value.length(table.width)
        is_left &= ~condition.holds(table.columns)
        del hits[value]
    last = max(hits, key=lambda value: np.count_nonzero(hits[value] & is_left))
    return Found([*branches, Branch(Logic.always(True), last)], length + last.length(table.width))


def _needed(
    hits: dict[Value, np.ndarray], is_left: np.ndarray, width: int
) -> dict[Value, np.ndarray]:
    """Without the values whose remaining rows the others get right too. The rarest go first."""
    kept = dict(hits)
    for value in sorted(
        hits, key=lambda v: (np.count_nonzero(hits[v] & is_left), -v.length(width))
    ):
        others = [rows for other, rows in kept.items() if other != value]
        if others and not (hits[value] & is_left & ~np.any(others, axis=0)).any():
            del kept[value]
    return kept


def _labels(
    table: Table,
    hits: dict[Value, np.ndarray],
    value: Value,
    is_left: np.ndarray,
    given: list[Atom],
    shared: list[Quantity],
) -> Labels:
    """Where `value` must be given, and where it must not. Other rows may go either way."""
    by_others = np.any([rows for other, rows in hits.items() if other != value], axis=0)
    rows = np.flatnonzero(is_left & (hits[value] != by_others))
    return Labels(table.take(rows), hits[value][rows], given=given, shared=shared)


class _Chooser:
    """Finds the next branch. Searches get wider only while no condition is flawless."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._full_searches = _FULL_SEARCHES

    def clearest(
        self, questions: dict[Value, Labels], previous: Logic | None
    ) -> tuple[Value, Logic]:
        """The value whose condition leaves least unexplained. A ladder keeps its direction."""
        found = {value: simple_condition(questions[value], self._rng, 1) for value in questions}
        plain = [v for v in found if found[v].atoms and not questions[v].errors(found[v])]
        if plain:
            best = min(
                plain, key=lambda v: (not _continues(found[v], previous), _is_negation(found[v]))
            )
            return best, found[best]

        def unexplained(value: Value) -> float:
            return _unexplained(questions[value], found[value])

        # Of two values, each one's condition is the other's negation.
        rivals = sorted(found, key=unexplained)[: 1 if len(found) == 2 else _RIVALS]
        for value in rivals:
            found[value] = simple_condition(questions[value], self._rng)
        for value in sorted(rivals, key=unexplained)[: min(_THOROUGH, self._full_searches)]:
            self._full_searches -= 1
            found[value] = best_condition(questions[value], found[value], self._rng)
            if not questions[value].errors(found[value]):
                break
        best = min(rivals, key=unexplained)
        return best, found[best]


def _unexplained(labels: Labels, logic: Logic) -> float:
    """The formula's cost, as a share of that without one."""
    return labels.cost(logic) / (labels.cost(labels.constant_logic()) + 1e-9) if logic.atoms else 1


def _direction(logic: Logic) -> tuple[Quantity, bool]:
    """For a single comparison: what it compares, and whether it is written without a negation."""
    ((atom, sign),) = logic.clauses[0]
    return atom.quantity, sign == logic.sign


def _continues(logic: Logic, previous: Logic | None) -> bool:
    if previous is None or len(previous.atoms) != 1:
        return False
    return _direction(logic) == _direction(previous)


def _is_negation(logic: Logic) -> bool:
    return not _direction(logic)[1]


def _echoes(branches: Sequence[Branch]) -> list[Atom]:
    """After `a > b`, a rule may well ask whether `a == b`."""
    atoms = [atom for condition, _ in branches for atom in condition.atoms]
    long = [atom for atom in atoms if len(atom.quantity.sum.columns) > 1]
    return [Atom(a.quantity, relation, a.constant) for a in long for relation in (">", ">=", "==")]


def _meetings(values: list[Value], target: Target) -> list[Atom]:
    """For each two sums, the comparison that changes where they are equal. The roundest first."""
    half_step = float(target.precision.half_step(target.values).min())
    atoms = []
    for first, second in combinations([v for v in values if v.denominator == UNIT], 2):
        gap = first.numerator - second.numerator
        gap = gap.times(inverse(gap.common_factor())) if len(gap.terms) > 1 else gap
        varying = gap - Sum.of([(ONE, gap.constant)])
        if not varying.terms:
            continue
        slope = _scale_to_drop(varying)
        crossing = -float(gap.constant / slope)
        point = simplest_near(crossing, half_step / abs(float(slope)) + 1e-15 * abs(crossing))
        constant = int(point) if point.denominator == 1 else float(point)
        quantity = Quantity(varying.times(coefficient=1 / Fraction(slope)))
        atoms.append(Atom(quantity, ">", constant))
    return sorted(atoms, key=lambda atom: number_length(Fraction(str(atom.constant))))


def _scale_to_drop(total: Sum) -> Coefficient:
    """Its first coefficient, or only that one's sign if the others would be no decimals then."""
    first = total.terms[0][1]
    if all(is_short_decimal(Fraction(c) / first) for _, c in total.terms):
        return first
    return 1 if first > 0 else -1
