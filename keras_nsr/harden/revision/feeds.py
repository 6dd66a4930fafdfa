"""Gives the linear layers that only feed a comparison their smallest whole coefficients.

The comparison reads differences of sums, whose scale is free. So the layers are revised together:
the sums become the two sides of each comparison, such as `a + b` and `c`.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np

from keras_nsr import _keras
from keras_nsr.harden.drafts import Constants, Entry, Rules
from keras_nsr.harden.linear_layers import sole_readers
from keras_nsr.harden.revision.gates import Wishes, rule_for, rule_length, wishes_for
from keras_nsr.harden.revision.judge import Drafts, Judge, Trial
from keras_nsr.search.conditions.directions import Direction, simplest_direction
from keras_nsr.search.conditions.logic import Logic
from keras_nsr.search.round_numbers import description_length
from keras_nsr.search.table import Pair

_ROUNDS = 3


class Feed(NamedTuple):
    """Linear layers whose outputs, side by side, are a comparison's inputs and nothing else's."""

    sources: tuple[Entry, ...]
    reader: Entry


def find_feeds(model: keras.Model, copies: dict[Entry, list[keras.Layer]]) -> list[Feed]:
    """The feeds in the model's graph, and in the graphs inside its layers."""
    entries = {id(layer): entry for entry, layers in copies.items() for layer in layers}
    feeds = []
    for layer in _keras.all_layers(model):
        if (graph := _keras.graph_of(layer)) is None:
            continue
        for operations, reader in sole_readers(graph):
            if not all(id(operation) in entries for operation in (*operations, reader)):
                continue
            feed = Feed(tuple(entries[id(source)] for source in operations), entries[id(reader)])
            drafts = [source.draft for source in feed.sources]
            are_linear = all(isinstance(draft, Constants) and draft.is_linear for draft in drafts)
            are_distinct = len(set(feed.sources)) == len(feed.sources)
            if are_linear and are_distinct and isinstance(feed.reader.draft, Rules):
                feeds.append(feed)
    return list(dict.fromkeys(feeds))


def rescale(judge: Judge, trial: Trial, feed: Feed) -> Trial:
    """Refits the sums and the comparison that reads them, if that is better or simpler."""
    for _ in range(_ROUNDS):
        before, trial = trial, _rescaled_once(judge, trial, feed)
        # Each of several comparisons is fitted on the rows that the others leave to it.
        are_alone = all(len(rule.atoms) <= 1 for rule in trial.rules(feed.reader).rules)
        if trial is before or are_alone:
            break
    return trial


def _rescaled_once(judge: Judge, trial: Trial, feed: Feed) -> Trial:
    layers = (*feed.sources, feed.reader)
    shapes = {tuple(x.shape[:-1] for x in trial.inputs[entry]) for entry in layers}
    if judge.is_exhausted or len(shapes) > 1:  # one of them is also called elsewhere
        return trial
    units = len(trial.rules(feed.reader).rules)
    found = [wishes_for(judge, trial, feed.reader, unit) for unit in range(units)]
    wishes = [wished for wished in found if wished is not None]
    if len(wishes) < units:
        return trial
    best = trial
    for by_atom in (False, True):
        directions = _directions(judge, trial, feed, wishes, by_atom)
        drafts = _rewritten(judge, trial, feed, wishes, directions)
        if drafts is None:
            continue
        new = judge.run(drafts)
        is_simpler = _length(new, feed) < _length(best, feed)
        if judge.is_better(new, best) or (
            is_simpler and judge.is_as_good(new, best, reroutes=True)
        ):
            best = new
            if new.is_exact or not judge.has_labels:
                break
    return best


def _directions(
    judge: Judge, trial: Trial, feed: Feed, wishes: list[Wishes], by_atom: bool
) -> list[Direction]:
    """The linear forms to compare: one for each output, or for each comparison in its rule."""
    operands, draft = Operands(feed, trial), trial.rules(feed.reader)
    found: dict[bytes, Direction] = {}
    for rule, pairs, wished in zip(draft.rules, draft.pairs, wishes, strict=True):
        x = wished.table(operands.inputs)
        tasks = [(pairs[:1], np.ones(len(x), bool), wished.verdicts)]
        if by_atom and isinstance(rule, Logic) and len(rule.atoms) > 1:
            compared = wished.table(trial.inputs[feed.reader])
            tasks = list(_atom_tasks(rule, compared, wished.verdicts))
        for named, rows, verdicts in tasks:
            learned = [_form(operands.kernel, pair) for pair in named]
            weights = wished.weights[rows]
            direction = simplest_direction(
                x[rows], verdicts[rows], weights, learned, judge.tolerance
            )
            if direction is not None:
                found.setdefault(direction.coefficients.tobytes(), direction)
    return list(found.values())


def _atom_tasks(
    rule: Logic, x: np.ndarray, verdicts: np.ndarray
) -> Iterator[tuple[list[Pair], np.ndarray, np.ndarray]]:
    """For each atom: its operands, the rows that it decides, and what it should say there."""
    columns = list(x.T)
    for atom in rule.atoms:
        if_on, if_off = rule.if_and_unless(atom, lambda other: other.on(columns), len(x))
        yield [atom.quantity.pair], if_on != if_off, if_on == verdicts


def _form(kernel: np.ndarray, pair: Pair) -> np.ndarray:
    """The coefficients of the difference of two operands, or of one operand."""
    left, right = pair
    return kernel[:, left] - (0 if right is None else kernel[:, right])


def _rewritten(
    judge: Judge, trial: Trial, feed: Feed, wishes: list[Wishes], directions: list[Direction]
) -> Drafts | None:
    """The drafts that compare these forms. `None` if the operands cannot hold them."""
    operands = Operands(feed, trial)
    kernel, estimates = np.zeros_like(operands.kernel), np.zeros_like(operands.kernel)
    width = kernel.shape[1]
    if not 0 < len(directions) <= width:
        return None
    pairs: list[Pair] = []
    for i, (coefficients, estimate) in enumerate(directions):
        left, right = (2 * i, 2 * i + 1) if 2 * len(directions) <= width else (i, None)
        on_the_right = _terms_on_the_right(coefficients, operands.is_readable, (left, right))
        pairs.append((left, right if on_the_right.any() else None))
        _write_form(kernel, pairs[-1], coefficients, on_the_right)
        _write_form(estimates, pairs[-1], estimate, on_the_right)
    if kernel[~operands.is_readable].any():
        return None
    rules = replace(trial.rules(feed.reader), pairs=(pairs,) * len(wishes), remarks={})
    for unit, wished in enumerate(wishes):
        x = wished.table(operands.inputs) @ kernel
        rules = rules.with_rule(unit, rule_for(judge, wished, x, pairs, constants=True), x)
    return {**trial.drafts, **operands.drafts(kernel, estimates), feed.reader: rules}


def _terms_on_the_right(
    coefficients: np.ndarray, is_readable: np.ndarray, pair: Pair
) -> np.ndarray:
    """The negative terms, and those that only the right operand's layer reads."""
    left, right = pair
    if right is None:
        return np.zeros(len(coefficients), bool)
    belongs = (coefficients < 0) | ~is_readable[:, left]
    return belongs & is_readable[:, right] & (coefficients != 0)


def _write_form(
    kernel: np.ndarray, pair: Pair, coefficients: np.ndarray, on_the_right: np.ndarray
) -> None:
    """Fills the operands' columns, so that their difference has these coefficients."""
    left, right = pair
    kernel[~on_the_right, left] = coefficients[~on_the_right]
    if right is not None:
        kernel[on_the_right, right] = -coefficients[on_the_right]


def _length(trial: Trial, feed: Feed) -> float:
    """What it takes to write the comparisons in terms of the sums' inputs, and any fractions."""
    kernel = Operands(feed, trial).kernel
    length = 0.0
    for source in feed.sources:
        values = trial.constants(source).values
        length += description_length(values[values % 1 != 0])
    for rule in trial.rules(feed.reader).rules:
        pairs = [atom.quantity.pair for atom in rule.atoms]
        length += rule_length(rule) + sum(description_length(_form(kernel, p)) for p in pairs)
    return length


class Operands:
    """A feed's sources in one trial, as a single linear map.

    Attributes:
        inputs: For each call, the sources' input columns, each once.
        kernel: The weight of each of those columns in each of the comparison's.
        is_readable: Like `kernel`: whether that operand's layer gets that column at all.
    """

    def __init__(self, feed: Feed, trial: Trial) -> None:
        self._drafts = {source: trial.constants(source) for source in feed.sources}
        self._places: dict[Entry, tuple[list[int], slice]] = {}  # in `kernel`
        tables: list[list[np.ndarray]] = []
        width = 0
        for source, draft in self._drafts.items():
            calls = trial.inputs[source]
            is_known = [all(map(np.array_equal, calls, table)) for table in tables]
            index = is_known.index(True) if any(is_known) else len(tables)
            if index == len(tables):
                tables.append(calls)
            first_row = sum(table[0].shape[-1] for table in tables[:index])
            rows = list(range(first_row, first_row + calls[0].shape[-1]))
            units = draft.values.shape[1]
            self._places[source] = rows, slice(width, width + units)
            width += units
        by_call = zip(*tables, strict=True)
        self.inputs = [np.concatenate(parts, axis=-1, dtype="float64") for parts in by_call]
        self.kernel = np.zeros((self.inputs[0].shape[-1], width))
        self.is_readable = np.zeros(self.kernel.shape, bool)
        for source, (rows, units_slice) in self._places.items():
            self.kernel[rows, units_slice] = self._drafts[source].values[: len(rows)]
            self.is_readable[rows, units_slice] = True

    def drafts(self, kernel: np.ndarray, estimates: np.ndarray) -> Drafts:
        """The sources' drafts for another kernel, and no bias."""
        drafts: Drafts = {}
        for source, (rows, units) in self._places.items():
            draft = self._drafts[source]
            bias = np.zeros_like(draft.values[len(rows) :])
            drafts[source] = replace(
                draft,
                values=np.vstack([kernel[rows, units], bias]),
                estimates=np.vstack([estimates[rows, units], bias]),
            )
        return drafts
