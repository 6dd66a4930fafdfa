"""The shortest rule for each kind of answer: verdicts, classes and numbers."""

import numpy as np
from scipy.special import entr

from keras_nsr.search.branches import Branch, arranged, predictions
from keras_nsr.search.conditions.find import best_condition, simple_condition
from keras_nsr.search.conditions.labels import Labels
from keras_nsr.search.conditions.logic import Logic
from keras_nsr.search.table import Table
from keras_nsr.search.values.factors import Factors
from keras_nsr.search.values.pieces import Peeler
from keras_nsr.search.values.target import Precision, Target, distance
from keras_nsr.search.values.value import Value

_SPARE_VALUES = 4  # that may be found beyond the branches allowed; some prove to be needless
_WORTH_ARRANGING = 0.5  # share of the rows that the values must get right between them


def learn_condition(table: Table, verdicts: np.ndarray, rng: np.random.Generator) -> Logic:
    labels = Labels(table, verdicts)
    return best_condition(labels, simple_condition(labels, rng), rng)


def learn_classes(
    table: Table, codes: np.ndarray, most_branches: int, rng: np.random.Generator
) -> list[Branch]:
    """Branches that give whole numbers which stand for classes."""
    target = Target.of(codes, Precision())
    return arranged(table, _levels(target, most_branches), target, most_branches, rng).branches


def learn_numbers(
    table: Table, y: np.ndarray, precision: Precision, most_branches: int, rng: np.random.Generator
) -> list[Branch]:
    """The cheapest of: values that are right on some rows each, levels, and one approximation."""
    target, factors = Target.of(y, precision), Factors(table)
    rules = []
    values, assumed = _peeled(factors, target, most_branches + _SPARE_VALUES, rng)
    is_met = assumed.hits(_nearest(values, factors, target)[0])
    if is_met.mean() >= _WORTH_ARRANGING:
        rules.append(arranged(table, values, assumed, most_branches, rng))
    levels = _levels(target, most_branches + 1)
    is_one_value = len(values) == 1 and is_met.all()
    if len(levels) <= most_branches and set(levels) != set(values) and not is_one_value:
        rules.append(arranged(table, levels, target, most_branches, rng))
    if not any(target.hits(predictions(rule.branches, table.columns)).all() for rule in rules):
        approximation = Peeler(factors, target, rng).approximation()
        rules.append(arranged(table, [approximation], target, 1, rng))
    return min(rules, key=lambda rule: rule.cost(table, target)).branches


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
    _, firsts, counts = np.unique(target.values, return_index=True, return_counts=True)
    rows = firsts[np.argsort(-counts, kind="stable")[:most]]
    return [Value.of_constant(target.as_number(row)) for row in rows]
