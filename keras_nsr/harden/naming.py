"""Moves the numbers that tables have given to learned symbols into the readers of those symbols."""

from collections import defaultdict
from itertools import cycle
from typing import TypeAlias

import keras
import numpy as np

from keras_nsr import _keras
from keras_nsr.harden.protocol import Naming, is_operation
from keras_nsr.harden.split import MaskedBy, Split

# The reader of all a tensor's symbols, or one for each input of a table.
Readers: TypeAlias = list[keras.Layer]

_MOVERS = (keras.layers.Concatenate, keras.layers.Identity, keras.layers.Reshape, MaskedBy)


def move_into_readers(split: Split, namings: list[Naming]) -> None:
    """Leaves all as it is, unless only tables use the symbols and they agree on the numbers."""
    wishes = _wishes(split, namings)
    if wishes is None:
        return
    numbers = {}
    for reader, legends in wishes.items():
        # A table that has not met a symbol has no number for it, and no objection.
        numbers[reader] = np.max(legends, axis=0)
        if not all(((legend < 0) | (legend == numbers[reader])).all() for legend in legends):
            return
    for reader, new in numbers.items():
        reader.numbers = tuple(np.where(np.less(reader.numbers, 0), reader.numbers, new).tolist())
    for naming in namings:
        naming.layer.routine = naming.plain_routine


def _wishes(split: Split, namings: list[Naming]) -> dict[keras.Layer, list[np.ndarray]] | None:
    """For each reader, the legend of each table's input that it feeds. `None`: it feeds more."""
    by_table = {id(naming.layer): naming for naming in namings}
    calls = _calls_of_tables(split, by_table)
    if calls is None or {id(naming.layer) for naming, _ in calls} != by_table.keys():
        return None
    wishes = defaultdict(list)
    for naming, readers in calls:
        if len(readers) not in (1, len(naming.legends)):
            return None
        for reader, legend in zip(cycle(readers), naming.legends):
            wishes[reader].append(legend)
    return wishes


def _calls_of_tables(
    split: Split, by_table: dict[int, Naming]
) -> list[tuple[Naming, Readers]] | None:
    """Follows the symbols to the tables. `None`: they reach something else too."""
    sources = {id(r.output): [r.reader] for r in split.readings if not r.reader.gives_values}
    calls = []
    for operation, inputs, outputs in _keras.steps(split.program):
        known = [sources.get(id(tensor)) for tensor in inputs if tensor.dtype != "bool"]
        if not any(known):
            continue
        if not all(known):
            return None
        readers = [reader for of_tensor in known for reader in of_tensor or []]
        if naming := by_table.get(id(getattr(operation, "cell", operation))):
            calls.append((naming, readers))
        elif moved := _after(operation, readers, outputs[0].ndim):
            sources |= {id(tensor): moved for tensor in outputs}
        else:
            return None
    is_an_output = any(id(tensor) in sources for tensor in split.program.outputs)
    return None if is_an_output else calls


def _after(operation: keras.Operation, readers: Readers, rank: int) -> Readers:
    """Those of its output, which has this rank. None, if it mixes their symbols."""
    if not _only_moves(operation):
        return []
    if len(set(readers)) == 1:
        return readers[:1]
    joins_inputs = getattr(operation, "axis", None) in (-2, rank - 2)
    return readers if joins_inputs else []


def _only_moves(operation: keras.Operation) -> bool:
    """Whether it keeps the rows of the last axis whole, given that a table can read its result."""
    if is_operation(operation):
        return type(operation).__name__ in (*_keras.JOINING_OPERATIONS, *_keras.AXIS_OPERATIONS)
    return isinstance(operation, _MOVERS)
