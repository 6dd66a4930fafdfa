"""The order in which a model's drafts are revised."""

from typing import Any

import keras
import numpy as np
from keras import tree

from keras_nsr._core.keras_private import all_layers
from keras_nsr.exact.drafts import Constants, Entry, Ledger, Rules, Scores
from keras_nsr.exact.revision.constants import drop_jitter, refit, snap
from keras_nsr.exact.revision.gates import refit_gate, rule_length
from keras_nsr.exact.revision.judge import Drafts, Judge, NotEagerError, Trial
from keras_nsr.exact.revision.linear_forms import find_feeds, rescale
from keras_nsr.symbolic.layer import Exact

_ROUNDS = 4  # of fitting branches and gates in turn
_ROWS = 20_000
# With more weights than this, the copied layers are a feature extractor. Each trial would run it
# again, and its outputs are too noisy for a rule without mistakes.
_MOST_COPIED_WEIGHTS = 5_000


def revise(
    model: keras.Model,
    ledger: Ledger,
    x: Any,
    targets: list[np.ndarray],
    *,
    has_labels: bool,
    tolerance: float,
) -> None:
    """Puts better or simpler drafts into the ledger, where there are any.

    Args:
        model: The hardened model that was built from the ledger's first drafts.
        ledger: Its drafts.
        x: The inputs.
        targets: For each output, the labels or the soft model's outputs.
        has_labels: Which of the two `targets` holds.
        tolerance: As in `harden`.
    """
    if sum(int(np.prod(weight.shape)) for weight in model.weights) > _MOST_COPIED_WEIGHTS:
        return
    copies = _copies(model, ledger)
    feeds = find_feeds(model, copies)
    drafts: Drafts = {}
    for entry in copies:
        entry.is_formula |= entry in feeds
        if entry.is_formula and not isinstance(entry.draft, Scores):
            drafts[entry] = entry.draft
    if not drafts or (not has_labels and not feeds and _needs_no_judge(drafts)):
        return
    x, targets = _sample(model, x, targets)
    copies = {entry: copies[entry] for entry in drafts}
    judge = Judge(model, copies, x, targets, has_labels, tolerance)
    try:
        trial = judge.run(drafts)
    except NotEagerError:
        return
    trial = _improved(judge, trial, feeds)
    if not has_labels:
        trial = _without_jitter(judge, trial, feeds)
    for entry, draft in trial.drafts.items():
        entry.is_revised = draft is not entry.draft
        entry.draft = draft


def _improved(judge: Judge, trial: Trial, feeds: dict[Entry, Entry]) -> Trial:
    """Alternates between numbers and rules until nothing changes."""
    for _ in range(_ROUNDS):
        before = trial
        trial = snap(judge, trial, _fractional(trial, feeds))
        trial = _refitted(judge, trial, feeds)
        if trial is before or (trial.is_exact and not _fractional(trial, feeds)):
            break
    if judge.has_labels:
        for entry in reversed(_fractional(trial, feeds)):
            trial = _forced_whole(judge, trial, feeds, entry)
    return trial


def _refitted(
    judge: Judge, trial: Trial, feeds: dict[Entry, Entry], fixed: Entry | None = None
) -> Trial:
    """Refits each layer in turn, apart from `fixed`."""
    entries = [entry for entry in trial.drafts if entry is not fixed and entry not in feeds]
    if judge.has_labels or len(trial.drafts) > 1:  # alone, a layer would refit to its own outputs
        for entry in entries:
            trial = refit(judge, trial, entry)
    for source, reader in feeds.items():
        if not judge.is_exhausted:
            trial = rescale(judge, trial, source, reader)
    for entry in entries:
        if entry not in feeds.values():
            trial = refit_gate(judge, trial, entry)
    return trial


def _forced_whole(judge: Judge, trial: Trial, feeds: dict[Entry, Entry], entry: Entry) -> Trial:
    """Makes a layer's numbers whole however far that is, if the other layers can make up for it."""
    draft = trial.drafts[entry]
    if judge.is_exhausted or not isinstance(draft, Constants) or draft.is_whole:
        return trial
    values = draft.values
    largest = np.abs(values).max(axis=0)
    if draft.is_linear:  # a small sum must not round to nothing
        values = values / np.where(largest > 0, np.minimum(largest, 1), 1)
    new = judge.run({**trial.drafts, entry: draft.with_values(values.round())})
    new = _refitted(judge, new, feeds, fixed=entry)
    return new if judge.is_as_good(new, trial) else trial


def _without_jitter(judge: Judge, trial: Trial, feeds: dict[Entry, Entry]) -> Trial:
    for entry in _fractional(trial, feeds):
        before, trial = trial, drop_jitter(judge, trial, entry)
        draft = before.drafts[entry]
        if not judge.is_as_good(trial, before) and isinstance(draft, Constants):
            entry.with_jitter = draft
    return trial


def _fractional(trial: Trial, feeds: dict[Entry, Entry]) -> list[Entry]:
    """The layers with numbers that are not whole, and whose scale is not free."""
    return [
        entry
        for entry, draft in trial.drafts.items()
        if isinstance(draft, Constants) and not draft.is_whole and entry not in feeds
    ]


def _needs_no_judge(drafts: Drafts) -> bool:
    """Whether the soft model has nothing more to tell about these drafts."""
    numbers = [draft for draft in drafts.values() if isinstance(draft, Constants)]
    rules = [rule for draft in drafts.values() if isinstance(draft, Rules) for rule in draft.rules]
    are_plain = all(rule_length(rule) <= 1 for rule in rules)
    return all(draft.is_whole for draft in numbers) and (are_plain or not numbers)


def _copies(model: keras.Model, ledger: Ledger) -> dict[Entry, list[keras.Layer]]:
    """Each entry's layers in the model. Some containers make theirs anew, from a config."""
    by_identity = {id(entry.copy): entry for entry in ledger.entries}
    by_config = {
        (entry.copy.name, entry.copy.formulas): entry
        for entry in ledger.entries
        if isinstance(entry.copy, Exact)
    }
    copies: dict[Entry, list[keras.Layer]] = {entry: [] for entry in ledger.entries}
    for layer in all_layers(model):
        entry = by_identity.get(id(layer))
        if entry is None and isinstance(layer, Exact):
            entry = by_config.get((layer.name, layer.formulas))
        if entry is not None:
            copies[entry].append(layer)
    return {entry: layers for entry, layers in copies.items() if layers}


def _sample(model: keras.Model, x: Any, targets: list[np.ndarray]) -> tuple[Any, list[np.ndarray]]:
    """Some of the rows, if there are many and they are independent."""
    arrays = [*tree.flatten(x), *targets]
    if not all(isinstance(array, np.ndarray) for array in arrays):
        return x, targets
    lengths = set(map(len, arrays))
    is_linked = any(
        getattr(layer, "whole_batch", False) or getattr(layer, "stateful", False)
        for layer in all_layers(model)
    )
    if len(lengths) > 1 or max(lengths) <= _ROWS or is_linked:
        return x, targets
    rows = np.random.default_rng(0).choice(max(lengths), _ROWS, replace=False)
    return tree.map_structure(lambda array: array[rows], x), [target[rows] for target in targets]
