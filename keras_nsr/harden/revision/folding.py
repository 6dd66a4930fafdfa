"""Folds scalers into the comparisons that follow them, so that `a > c` stays `a > c`.

Two columns seldom get the very same mean and spread. Their scaled values then stand in the right
order near the data, and in the wrong one far from it.
"""

from dataclasses import replace
from typing import NamedTuple, TypeAlias

import keras
import numpy as np

from keras_nsr import _keras
from keras_nsr.harden.drafts import Constants, Entry, Rules
from keras_nsr.harden.linear_layers import keeps_columns
from keras_nsr.harden.revision.feeds import Feed
from keras_nsr.harden.revision.gates import Wishes, rule_for, wishes_for
from keras_nsr.harden.revision.judge import Drafts, Judge, Trial

# For each column of a tensor: the scaler that gave it and its index there, if a scaler did. Once
# the columns have been rearranged, only the scalers are known.
Origins: TypeAlias = list[tuple[Entry, int | None] | None]
_REARRANGING = (*_keras.REARRANGING_OPERATIONS, "Flatten", "Permute")


class Folding(NamedTuple):
    """The scalers that lead to nothing but comparisons, and the layers that read them, in order."""

    scalers: list[Entry]
    readers: dict[Entry, Origins]


def find_folding(
    model: keras.Model, copies: dict[Entry, list[keras.Layer]], feeds: list[Feed]
) -> Folding:
    """In the model's graph, and in the graphs inside its layers."""
    walk = _Walk({id(layer): entry for entry, layers in copies.items() for layer in layers})
    for layer in _keras.all_layers(model):
        graph = _keras.graph_of(layer)
        if graph is not None and id(graph) not in walk.graphs:
            for origins in walk.through(graph, list(map(_unscaled, graph.inputs))):
                walk.keep(origins)

    sums = {source for feed in feeds for source in feed.sources} - set(walk.scalers)
    for reader, origins in reversed(walk.readers.items()):
        is_folded_too = reader in walk.scalers and reader not in walk.kept
        are_placed = all(index is not None for _, index in filter(None, origins))
        takes_them_in = are_placed and (reader in sums or is_folded_too)
        if not (isinstance(reader.draft, Rules) or takes_them_in):
            walk.keep(origins)

    scalers = [scaler for scaler in walk.scalers if scaler not in walk.kept]
    readers = {}
    for reader, origins in walk.readers.items():
        to_fold = [origin if origin and origin[0] in scalers else None for origin in origins]
        if any(to_fold):
            readers[reader] = to_fold
    return Folding(scalers, readers)


class _Walk:
    """Follows the scaled columns through a graph, and through the models nested in it.

    Attributes:
        kept: The scalers whose outputs are needed as they are.
    """

    def __init__(self, entries: dict[int, Entry]) -> None:
        self._entries = entries
        self.graphs: set[int] = set()
        self.scalers: list[Entry] = []
        self.kept: set[Entry] = set()
        self.readers: dict[Entry, Origins] = {}

    def keep(self, origins: Origins) -> None:
        self.kept.update(scaler for scaler, _ in filter(None, origins))

    def through(self, graph: keras.Function, given: list[Origins]) -> list[Origins]:
        self.graphs.add(id(graph))
        known = {id(tensor): origins for tensor, origins in zip(graph.inputs, given, strict=True)}
        for operation, inputs, outputs in _keras.steps(graph):
            results = self._call(operation, [known[id(x)] for x in inputs], outputs)
            known.update(zip(map(id, outputs), results, strict=True))
        return [known[id(tensor)] for tensor in graph.outputs]

    def _call(
        self, operation: keras.Operation, given: list[Origins], outputs: list[keras.KerasTensor]
    ) -> list[Origins]:
        if (graph := _keras.graph_of(operation)) is not None:
            return self.through(graph, given[: len(graph.inputs)])
        columns = [origin for origins in given for origin in origins]
        if keeps_columns(operation, outputs[0]):
            return [columns, *map(_unscaled, outputs[1:])]
        if type(operation).__name__ in _REARRANGING:
            scalers = dict.fromkeys(scaler for scaler, _ in filter(None, columns))
            return [[(scaler, None) for scaler in scalers] or _unscaled(x) for x in outputs]
        entry = self._entries.get(id(operation))
        if entry is None:
            self.keep(columns)
        elif self.readers.setdefault(entry, given[0]) != given[0]:  # it is shared
            self.keep(given[0] + self.readers[entry])
        if entry is None or not entry.is_scaler:
            return list(map(_unscaled, outputs))
        if entry not in self.scalers:
            self.scalers.append(entry)
        return [[(entry, index) for index in range(outputs[0].shape[-1])]]


def _unscaled(tensor: keras.KerasTensor) -> Origins:
    return [None] * (tensor.shape[-1] or 0) if tensor.shape else []


def folded(judge: Judge, trial: Trial, folding: Folding) -> Trial:
    """With scalers that change nothing, if the comparisons of the plain columns do as well."""
    if not folding.scalers:
        return trial
    drafts = dict(trial.drafts)
    for reader, origins in folding.readers.items():
        if isinstance(draft := drafts[reader], Constants):
            drafts[reader] = _behind(draft, origins, drafts)
    for scaler in folding.scalers:
        identity = np.eye(*trial.constants(scaler).values.shape)
        drafts[scaler] = replace(trial.constants(scaler), values=identity, estimates=identity)

    unscaled = judge.run(drafts, held=trial)
    for reader in folding.readers:
        if isinstance(drafts[reader], Rules):
            drafts[reader] = _on_plain_columns(judge, trial, reader, unscaled.inputs[reader])
    new = judge.run(drafts)
    return new if judge.is_as_good(new, trial, reroutes=True) else trial


def _behind(sums: Constants, origins: Origins, drafts: Drafts) -> Constants:
    """The same sums, of the columns as they were before their scalers."""
    width = len(origins)
    scale, offset = np.ones(width), np.zeros(width)
    for column, origin in enumerate(origins):
        if origin is not None:
            scaler, index = drafts[origin[0]], origin[1]
            assert isinstance(scaler, Constants) and index is not None
            scale[column], offset[column] = scaler.values[[index, -1], index]
    kernel, bias = sums.values[:width], sums.values[width:].sum(axis=0)
    values = np.vstack([scale[:, None] * kernel, bias + offset @ kernel])
    return Constants.linear(values, values, width)


def _on_plain_columns(judge: Judge, trial: Trial, entry: Entry, inputs: list[np.ndarray]) -> Rules:
    """The comparisons, fitted again to what the layer's calls get without the scalers."""
    draft = trial.rules(entry)
    for unit, pairs in enumerate(draft.pairs):
        wishes = wishes_for(judge, trial, entry, unit) or _as_they_are(trial, entry, unit)
        x = wishes.table(inputs)
        draft = draft.with_rule(unit, rule_for(judge, wishes, x, pairs, constants=True), x)
    return draft


def _as_they_are(trial: Trial, entry: Entry, unit: int) -> Wishes:
    rows = {call: np.ones(x.shape[:-1], bool) for call, x in enumerate(trial.inputs[entry])}
    verdicts = np.concatenate(trial.verdicts[entry])[:, unit]
    return Wishes(rows, verdicts, np.ones(len(verdicts)))
