"""Moves the numbers that tables have given to learned symbols into the readers of those symbols."""

from collections import defaultdict

import keras
import numpy as np

from keras_nsr import _keras
from keras_nsr.harden.protocol import Naming, is_operation
from keras_nsr.harden.split import MaskedBy, Split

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
    # By a tensor's `id`: the reader of all its symbols, or one for each input of a table.
    sources = {id(r.output): [r.reader] for r in split.readings if not r.reader.gives_values}
    wishes, reached = defaultdict(list), set()
    for operation, inputs, outputs in _keras.steps(split.program):
        if not any(id(tensor) in sources for tensor in inputs):
            continue
        inputs = [tensor for tensor in inputs if tensor.dtype != "bool"]
        if not all(id(tensor) in sources for tensor in inputs):
            return None
        readers = [reader for tensor in inputs for reader in sources[id(tensor)]]
        if naming := by_table.get(id(getattr(operation, "cell", operation))):
            if len(readers) not in (1, len(naming.legends)):
                return None
            reached.add(id(naming.layer))
            for index, legend in enumerate(naming.legends):
                wishes[readers[index % len(readers)]].append(legend)
        elif not _only_moves(operation):
            return None
        elif len(set(readers)) == 1:
            sources |= {id(tensor): readers[:1] for tensor in outputs}
        elif getattr(operation, "axis", None) in (-2, outputs[0].ndim - 2):
            sources[id(outputs[0])] = readers
        else:
            return None
    is_an_output = any(id(tensor) in sources for tensor in split.program.outputs)
    return None if is_an_output or reached != by_table.keys() else wishes


def _only_moves(operation: keras.Operation) -> bool:
    """Whether it keeps the rows of the last axis whole, given that a table can read its result."""
    if is_operation(operation):
        return type(operation).__name__ in (*_keras.JOINING_OPERATIONS, *_keras.AXIS_OPERATIONS)
    return isinstance(operation, _MOVERS)
