"""The order in which a model's drafts are revised."""

from functools import partial
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_nsr._core.failure import held_warnings
from keras_nsr._core.running import is_stateful, reads_a_graph
from keras_nsr._keras import all_layers
from keras_nsr.harden.drafts import Constants, Entry, Rules, Scores, routine_of
from keras_nsr.harden.labels import Labels
from keras_nsr.harden.revision.constants import drop_idle_biases, drop_jitter, refit, snap
from keras_nsr.harden.revision.feeds import Feed, find_feeds, rescale
from keras_nsr.harden.revision.folding import find_folding, folded
from keras_nsr.harden.revision.gates import refit_gate, revivals
from keras_nsr.harden.revision.judge import Drafts, Judge, NotEagerError, Trial
from keras_nsr.routine.cell import ExactCell
from keras_nsr.routine.layer import Exact

_ROUNDS = 4  # of fitting branches and gates in turn
_ROWS = 20_000
# With more weights than this, the copied layers are a feature extractor. Each trial would run it
# again, and its outputs are too noisy for a rule without mistakes.
_MOST_COPIED_WEIGHTS = 5_000


def revise(
    model: keras.Model,
    entries: list[Entry],
    x: Any,
    targets: list[Labels] | None,
    *,
    has_labels: bool,
    tolerance: float,
) -> None:
    """Gives the model's exact layers better or simpler routines, where there are any.

    Args:
        model: A model of exact layers, which nobody else holds yet.
        entries: Their drafts, which are updated too.
        x: The inputs.
        targets: For each output, the labels or the soft model's outputs, if they are arrays.
        has_labels: Which of the two `targets` holds.
        tolerance: As in `harden`.
    """
    copies = _copies(model, entries)
    drafts: Drafts = {}
    if targets is not None and _weight_count(model) <= _MOST_COPIED_WEIGHTS:
        with held_warnings():
            drafts = _best_drafts(model, copies, x, targets, has_labels, tolerance)

    for entry in entries:
        is_revised = drafts.get(entry, entry.draft) is not entry.draft
        entry.draft = drafts.get(entry, entry.draft)
        if entry.finish or is_revised:
            finish = entry.finish or partial(routine_of, width=entry.width)
            routine = finish(entry.draft)
            for layer in (entry.layer, *copies.get(entry, ())):
                layer.routine = routine


def _best_drafts(
    model: keras.Model,
    copies: dict[Entry, list[keras.Layer]],
    x: Any,
    targets: list[Labels],
    has_labels: bool,
    tolerance: float,
) -> Drafts:
    feeds = find_feeds(model, copies)
    folding = find_folding(model, copies, feeds)
    for entry in (*(source for feed in feeds for source in feed.sources), *folding.scalers):
        entry.is_fixed = False

    drafts: Drafts = {}
    for entry in copies:
        if not entry.is_fixed and not isinstance(entry.draft, Scores):
            drafts[entry] = entry.draft
    # Comparisons have been fitted to the soft layers' outputs already.
    has_numbers = any(isinstance(draft, Constants) for draft in drafts.values())
    if not drafts or not (has_labels or has_numbers):
        return {}

    x, targets = _sample(model, x, targets)
    judge = Judge(model, x, targets, has_labels, tolerance)
    with judge.standing_in({entry: copies[entry] for entry in drafts}):
        try:
            trial = judge.run(drafts)
        except NotEagerError:
            return {}
        return _Revision(judge, feeds, folding.scalers).best(folded(judge, trial, folding)).drafts


class _Revision:
    """Each step takes a trial, and gives it back or a better one."""

    def __init__(self, judge: Judge, feeds: list[Feed], scalers: list[Entry]) -> None:
        self.judge = judge
        self.feeds = feeds
        self.sources = {source for feed in feeds for source in feed.sources} | set(scalers)
        self.readers = {feed.reader for feed in feeds}

    def best(self, trial: Trial) -> Trial:
        for entry in self.fractional(trial):
            trial = self.ranked(trial, entry)
        trial = self.alternated(trial)
        if not self.judge.has_labels:
            return self.without_jitter(trial)
        for entry in trial.drafts:
            trial = self.revived(trial, entry)
        for entry in reversed(self.fractional(trial)):
            trial = self.forced_round(trial, entry)
        for entry in trial.drafts:
            trial = self.shortened(trial, entry)
        return trial

    def ranked(self, trial: Trial, entry: Entry) -> Trial:
        """Puts the fewest ranks that will do in place of values that only comparisons read."""
        draft = trial.constants(entry)
        others = [other for other in trial.drafts.values() if other is not draft]
        if not any(isinstance(other, Rules) for other in others):
            return trial
        best = trial
        for values in draft.orders(draft.values):
            new = self.judge.run({**trial.drafts, entry: draft.with_values(values)})
            new = self.refitted(new, fixed=entry)
            if new.is_exact:
                return new
            # Near values may have misled the first rule, so one more rank must not help either.
            if best is not trial and not self.judge.is_better(new, best):
                break
            if not trial.is_exact and self.judge.is_within_chance(new, trial):
                best = new
        return best

    def alternated(self, trial: Trial) -> Trial:
        """Fits the numbers and the rules in turn, until nothing changes."""
        for _ in range(_ROUNDS):
            before = trial
            trial = self.refitted(snap(self.judge, trial, self.fractional(trial)))
            if trial is before or (trial.is_exact and not self.fractional(trial)):
                break
        return trial

    def refitted(self, trial: Trial, fixed: Entry | None = None) -> Trial:
        """Refits each layer once, apart from `fixed`."""
        entries = [entry for entry in trial.drafts if entry is not fixed]
        # Alone and without labels, a layer would be fitted to its own outputs.
        if self.judge.has_labels or len(entries) > 1:
            for entry in entries:
                if entry not in self.sources:
                    trial = refit(self.judge, trial, entry)
        for feed in self.feeds:
            trial = rescale(self.judge, trial, feed)
        for entry in entries:
            if entry not in self.readers:
                trial = refit_gate(self.judge, trial, entry)
        return trial

    def revived(self, trial: Trial, entry: Entry) -> Trial:
        """Starts again from a plain comparison, where a gate has learned to blend instead."""
        for draft in revivals(trial, entry):
            if trial.is_exact or self.judge.is_exhausted:
                break
            new = self.alternated(self.judge.run({**trial.drafts, entry: draft}))
            if self.judge.is_better(new, trial):
                trial = new
        return trial

    def forced_round(self, trial: Trial, entry: Entry) -> Trial:
        """Rounds a layer's numbers however far that is, if the other layers make up for it."""
        draft = trial.constants(entry)
        if len(trial.drafts) == 1 and draft.refit:
            return trial
        candidates = [draft.values.round()]
        if draft.is_linear:  # the next layer may take over its scale
            largest = np.abs(draft.values).max(axis=0)
            candidates.append((draft.values / np.where(largest > 0, largest, 1)).round())
        candidates.append(draft.values.round(1))
        for values in {values.tobytes(): values for values in candidates}.values():
            if self.judge.is_exhausted or np.array_equal(values, draft.values):
                break
            new = self.judge.run({**trial.drafts, entry: draft.with_values(values)})
            new = self.refitted(new, fixed=entry)
            if self.judge.is_as_good(new, trial):
                return new
        return trial

    def shortened(self, trial: Trial, entry: Entry) -> Trial:
        """Takes the draft's own shortcuts, for as long as the labels are met no worse."""
        draft = trial.drafts[entry]
        if not isinstance(draft, Constants):
            return trial
        for values in draft.shortcuts(draft.values):
            new = self.judge.run({**trial.drafts, entry: draft.with_values(values)})
            if self.judge.is_as_good(new, trial):
                return self.shortened(new, entry)
        return trial

    def without_jitter(self, trial: Trial) -> Trial:
        """Also notes the roundings that the soft model's outputs cannot vouch for."""
        for entry in self.fractional(trial):
            before, trial = trial, drop_jitter(self.judge, trial, entry)
            if not self.judge.is_as_good(trial, before):
                entry.with_jitter = before.constants(entry)
        for entry in trial.drafts:
            before, trial = trial, drop_idle_biases(self.judge, trial, entry)
            if trial is not before:
                entry.with_jitter = entry.with_jitter or before.constants(entry)
        return trial

    def fractional(self, trial: Trial) -> list[Entry]:
        """The layers with numbers that are not whole, and whose scale is not free."""
        return [
            entry
            for entry, draft in trial.drafts.items()
            if isinstance(draft, Constants) and not draft.is_whole and entry not in self.sources
        ]


def _weight_count(model: keras.Model) -> int:
    """Without the tables of Keras 2's preprocessing layers, which have no fixed shape."""
    shapes = [tuple(weight.shape) for weight in model.weights if hasattr(weight, "shape")]
    return sum(int(np.prod(shape)) for shape in shapes if None not in shape)


def _copies(model: keras.Model, entries: list[Entry]) -> dict[Entry, list[keras.Layer]]:
    """Each entry's layers in the model. Some containers make theirs anew, from a config."""
    by_identity = {id(entry.layer): entry for entry in entries}
    by_config = {str(entry.layer.get_config()): entry for entry in entries}
    copies: dict[Entry, list[keras.Layer]] = {entry: [] for entry in entries}
    for layer in all_layers(model):
        entry = by_identity.get(id(layer))
        if entry is None and isinstance(layer, Exact | ExactCell):
            entry = by_config.get(str(layer.get_config()))
        if entry is not None:
            copies[entry].append(layer)
    return {entry: layers for entry, layers in copies.items() if layers}


def _sample(model: keras.Model, x: Any, targets: list[Labels]) -> tuple[Any, list[Labels]]:
    """Some of the rows, if there are many and they are independent."""
    arrays = [*tree.flatten(x), *(target.values for target in targets)]
    if not all(isinstance(array, np.ndarray) for array in arrays):
        return x, targets
    lengths = set(map(len, arrays))
    if len(lengths) > 1 or max(lengths) <= _ROWS or is_stateful(model) or reads_a_graph(model):
        return x, targets
    rows = np.random.default_rng(0).choice(max(lengths), _ROWS, replace=False)
    x = tree.map_structure(lambda array: array[rows], x)
    return x, [target.take(rows) for target in targets]
