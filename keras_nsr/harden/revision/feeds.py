"""Finds the linear layers that do nothing but feed a comparison."""

from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np

from keras_nsr import _keras
from keras_nsr.harden.drafts import Constants, Entry, Rules
from keras_nsr.harden.revision.judge import Drafts, Trial
from keras_nsr.harden.scalers import sole_readers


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
