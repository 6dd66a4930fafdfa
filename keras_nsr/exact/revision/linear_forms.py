"""Gives a linear layer that only feeds a comparison its smallest whole coefficients.

The comparison reads differences of the layer's outputs, whose scale is free. So the two layers
are revised together: the first then gives the two sides of each comparison, such as `a + b`
and `c`, and the second compares them.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import keras
import numpy as np

from keras_nsr._core import keras_private
from keras_nsr.exact.drafts import Constants, Entry, Rules
from keras_nsr.exact.revision.gates import Wishes, rule_for, rule_length, wishes_for
from keras_nsr.exact.revision.judge import Drafts, Judge, Trial
from keras_nsr.search.atoms import Pair
from keras_nsr.search.directions import Direction, simplest_direction
from keras_nsr.search.logic import Logic
from keras_nsr.search.round_numbers import description_length


def find_feeds(model: keras.Model, copies: dict[Entry, list[keras.Layer]]) -> dict[Entry, Entry]:
    """For each linear layer whose only reader is a comparison, that comparison."""
    entries = {id(layer): entry for entry, layers in copies.items() for layer in layers}
    feeds = {}
    for layer in keras_private.all_layers(model):
        if (graph := keras_private.graph_of(layer)) is None:
            continue
        for first, second in _sole_readers(graph):
            source, reader = entries.get(id(first)), entries.get(id(second))
            if source is None or reader is None or not isinstance(reader.draft, Rules):
                continue
            if isinstance(source.draft, Constants) and source.draft.is_linear:
                feeds[source] = reader
    return feeds


def _sole_readers(graph: keras.Function) -> Iterator[tuple[keras.Operation, keras.Operation]]:
    """Each layer with the one that alone reads it, unless it ends a stack of learned features."""
    steps = list(keras_private.steps(graph))
    readers = Counter(id(tensor) for step in steps for tensor in step.inputs)
    readers.update(id(tensor) for tensor in graph.outputs)
    sources: dict[int, keras.Operation] = {}
    learned: set[int] = set()
    for operation, inputs, outputs in steps:
        if len(inputs) == 1 and readers[id(inputs[0])] == 1 and id(inputs[0]) in sources:
            yield sources[id(inputs[0])], operation
        has_weights = bool(getattr(operation, "weights", None))
        reads_learned = any(id(tensor) in learned for tensor in inputs)
        if has_weights or reads_learned:
            learned.update(map(id, outputs))
        if not (has_weights and reads_learned):
            sources.update((id(tensor), operation) for tensor in outputs)


def rescale(judge: Judge, trial: Trial, source: Entry, reader: Entry) -> Trial:
    """Refits the linear layer `source` and the comparison `reader`, if that is an improvement."""
    rules = trial.drafts[reader]
    assert isinstance(rules, Rules)
    if [x.shape[:-1] for x in trial.inputs[source]] != [x.shape[:-1] for x in trial.inputs[reader]]:
        return trial  # one of the two is also called elsewhere
    found = [wishes_for(judge, trial, reader, unit) for unit in range(len(rules.rules))]
    wishes = [unit for unit in found if unit is not None]
    if len(wishes) < len(found):
        return trial
    start = trial
    for by_atom in (False, True):
        directions = _directions(judge, start, source, reader, wishes, by_atom)
        drafts = _rewritten(judge, start, source, reader, wishes, directions)
        if drafts is None:
            continue
        new = judge.run(drafts)
        is_simpler = _length(drafts, source, reader) < _length(trial.drafts, source, reader)
        is_as_good = judge.is_as_good(new, start, reroutes=True)
        if judge.is_better(new, trial) or (is_simpler and is_as_good):
            trial = new
            if new.is_exact or not judge.has_labels:
                break
    return trial


def _directions(
    judge: Judge, trial: Trial, source: Entry, reader: Entry, wishes: list[Wishes], by_atom: bool
) -> list[Direction]:
    """The linear forms to compare: one for each output, or for each comparison in its rule."""
    linear, rules = trial.drafts[source], trial.drafts[reader]
    assert isinstance(linear, Constants) and isinstance(rules, Rules)
    found: dict[bytes, Direction] = {}
    for rule, pairs, wished in zip(rules.rules, rules.pairs, wishes, strict=True):
        x = wished.table(trial.inputs[source]).astype("float64")
        tasks = [(pairs[:1], np.ones(len(x), bool), wished.verdicts)]
        if by_atom and isinstance(rule, Logic) and len(rule.atoms) > 1:
            tasks = list(_atom_tasks(rule, wished.table(trial.inputs[reader]), wished.verdicts))
        for operands, rows, verdicts in tasks:
            learned = [_form(linear.values[: x.shape[1]], pair) for pair in operands]
            direction = simplest_direction(
                x[rows], verdicts[rows], wished.weights[rows], learned, judge.tolerance
            )
            if direction is not None:
                found.setdefault(direction.coefficients.tobytes(), direction)
    return list(found.values())


def _atom_tasks(
    rule: Logic, x: np.ndarray, verdicts: np.ndarray
) -> Iterator[tuple[list[Pair], np.ndarray, np.ndarray]]:
    """For each atom: its operands, the rows that it decides, and what it should say there."""
    cells = rule.cells(list(x.T))
    for slot, pair in enumerate(rule.pairs):
        if_on, if_off = rule.table[cells | 1 << slot], rule.table[cells & ~(1 << slot)]
        yield [pair], if_on != if_off, if_on == verdicts


def _form(kernel: np.ndarray, pair: Pair) -> np.ndarray:
    """The coefficients of the difference of two outputs, or of one output."""
    left, right = pair
    return kernel[:, left] - (0 if right is None else kernel[:, right])


def _rewritten(
    judge: Judge,
    trial: Trial,
    source: Entry,
    reader: Entry,
    wishes: list[Wishes],
    directions: list[Direction],
) -> Drafts | None:
    """The drafts that compare these forms. `None` if the layer has too few outputs for them."""
    linear, rules = trial.drafts[source], trial.drafts[reader]
    assert isinstance(linear, Constants) and isinstance(rules, Rules)
    units = linear.values.shape[1]
    if not 0 < len(directions) <= units:
        return None
    values, estimates = np.zeros_like(linear.values), np.zeros_like(linear.values)
    pairs: list[Pair] = []
    unit = 0
    for coefficients, estimate in directions:
        has_two_sides = 2 * len(directions) <= units and (coefficients < 0).any()
        sides = [coefficients > 0, -1 * (coefficients < 0)] if has_two_sides else [1]
        pairs.append((unit, unit + 1 if has_two_sides else None))
        for side in sides:
            values[: len(coefficients), unit] = side * coefficients
            estimates[: len(coefficients), unit] = side * estimate
            unit += 1
    linear = replace(linear, values=values, estimates=estimates)
    rules = replace(rules, pairs=(pairs,) * len(wishes), remarks={})
    for output, wished in enumerate(wishes):
        x = linear.outputs(wished.table(trial.inputs[source]).astype("float64"))
        rules = rules.with_rule(output, rule_for(judge, wished, x, pairs, constants=True))
    return {**trial.drafts, source: linear, reader: rules}


def _length(drafts: Drafts, source: Entry, reader: Entry) -> float:
    """What it takes to write the comparisons in terms of the linear layer's inputs."""
    linear, rules = drafts[source], drafts[reader]
    assert isinstance(linear, Constants) and isinstance(rules, Rules)
    length = description_length(linear.values[linear.values % 1 != 0])
    for rule in rules.rules:
        pairs = [(atom.quantity.left, atom.quantity.right) for atom in rule.atoms]
        length += rule_length(rule)
        length += sum(description_length(_form(linear.values, pair)) for pair in pairs)
    return length
