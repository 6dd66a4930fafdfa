"""Exact forms and formulas of Keras's recurrent wrappers.

A cell is hardened on single steps: its `Evidence` has the items as `inputs` and the states that
it had before them as `options["states"]`.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import keras
import numpy as np
import sympy
from keras import layers, ops, tree

from keras_nsr._core.numerics import WIDE_DTYPES
from keras_nsr._core.recording import Call
from keras_nsr._core.running import to_numpy
from keras_nsr.exact.explain import formula_of
from keras_nsr.exact.graph import joined
from keras_nsr.exact.protocol import Evidence, register_container, register_layer
from keras_nsr.exact.rebuild import harden_layer

# How much of the data is unrolled: 100,000 steps are plenty for a cell, and take a second.
_SEQUENCES = 2_000
_STEPS = 50


def state_dtype(layer: keras.Layer, incoming: str | list[str] | None) -> str:
    """A float type for states that holds the incoming values."""
    dtypes = {layer.variable_dtype, *tree.flatten(incoming)}
    return "float64" if dtypes & WIDE_DTYPES else "float32"


def state_symbols(name: str, count: int) -> list[sympy.Symbol]:
    """Symbols for one cell's state. `explain` renames them apart from all others."""
    return [sympy.Dummy(name if count == 1 else f"{name}{i}") for i in range(count)]


def _cells(rnn: layers.RNN) -> list[keras.Layer]:
    return rnn.cell.cells if isinstance(rnn.cell, layers.StackedRNNCells) else [rnn.cell]


def _items_by_step(x: np.ndarray, mask: np.ndarray) -> Iterator[np.ndarray]:
    """Each step's items, without padding. Sequences that have ended drop out from the last row."""
    lengths = mask.sum(axis=1)
    longest_first = np.argsort(-lengths, kind="stable")
    padding_last = np.argsort(~mask, axis=1, kind="stable")
    for step in range(min(_STEPS, lengths.max())):
        rows = longest_first[: (lengths > step).sum()]
        yield x[rows, padding_last[rows, step]]


def _unroll(rnn: layers.RNN, x: np.ndarray, mask: np.ndarray | None) -> list[list[Call]]:
    """Each cell's calls. It steps through the sequences itself, as a backend's loop is traced."""
    x = x[:_SEQUENCES]
    mask = np.ones(x.shape[:2], bool) if mask is None else mask[:_SEQUENCES]
    if rnn.go_backwards:
        x, mask = x[:, ::-1], mask[:, ::-1]
    with warnings.catch_warnings(action="ignore"):  # a cell may ask to be given its states
        initial = rnn.get_initial_state(len(x))
    cells = _cells(rnn)
    states = list(initial) if isinstance(rnn.cell, layers.StackedRNNCells) else [initial]
    calls: list[list[Call]] = [[] for _ in cells]
    for items in _items_by_step(x, mask):
        inputs = ops.convert_to_tensor(items, items.dtype.name)
        for i, cell in enumerate(cells):
            before = [state[: len(items)] for state in tree.flatten(states[i])]
            calls[i].append(Call(to_numpy(inputs), {"states": to_numpy(before)}))
            inputs, states[i] = cell(inputs, before)
    return calls


def _exact_rnn(rnn: layers.RNN, evidence: Evidence) -> layers.RNN:
    mask = tree.flatten(evidence.options.get("mask"))[0]
    calls = _unroll(rnn, evidence.inputs, mask)
    if not calls[0]:
        raise ValueError(f"`x` gives the layer '{rnn.name}' only masked steps.")
    dtype = state_dtype(rnn, evidence.dtype)
    cells = []
    for cell, steps in zip(_cells(rnn), calls, strict=True):
        cells.append(harden_layer(cell, joined(steps, replace(evidence, dtype=dtype))))
    exact_cell = cells[0]
    if isinstance(rnn.cell, layers.StackedRNNCells):
        if any(cell.compute_dtype != dtype for cell in cells):  # one with weights keeps its own
            dtype = rnn.compute_dtype
        exact_cell = layers.StackedRNNCells(cells, dtype=dtype)
    return layers.RNN(**{**layers.RNN.get_config(rnn), "cell": exact_cell, "dtype": dtype})


def _exact_bidirectional(layer: layers.Bidirectional, evidence: Evidence) -> keras.Layer:
    forward = harden_layer(layer.forward_layer, evidence)
    exact = layers.Bidirectional(
        forward,
        backward_layer=harden_layer(layer.backward_layer, evidence),
        merge_mode=layer.merge_mode,
        name=layer.name,
        dtype=forward.dtype_policy,
    )
    # `Bidirectional` makes its forward layer anew from the config, without weights.
    if weights := forward.get_weights():
        exact.build(evidence.inputs.shape)
        exact.forward_layer.cell.set_weights(weights)
    return exact


def _exact_time_distributed(layer: layers.TimeDistributed, evidence: Evidence) -> keras.Layer:
    x, mask = evidence.inputs, evidence.options.get("mask")
    rows = x.reshape(-1, *x.shape[2:]) if mask is None else x[mask]
    inner = harden_layer(layer.layer, replace(evidence, inputs=rows, options={}))
    return layers.TimeDistributed(inner, name=layer.name, dtype=state_dtype(layer, evidence.dtype))


def _rnn_step(rnn: layers.RNN, inputs: np.ndarray) -> np.ndarray:
    if rnn.return_state:
        raise NotImplementedError("it returns its states; explain its `cell` instead")
    for cell in _cells(rnn):
        inputs = formula_of(cell, inputs)
    return inputs


def _bidirectional_step(layer: layers.Bidirectional, inputs: np.ndarray) -> np.ndarray:
    if layer.merge_mode != "concat":
        raise NotImplementedError("explain its `forward_layer` and `backward_layer` instead")
    forward = formula_of(layer.forward_layer, inputs)
    backward = formula_of(layer.backward_layer, inputs)
    return np.hstack([forward, backward])


def _time_distributed_step(layer: layers.TimeDistributed, inputs: np.ndarray) -> np.ndarray:
    return formula_of(layer.layer, inputs)


register_container(layers.RNN, _exact_rnn)
register_container(layers.Bidirectional, _exact_bidirectional)
register_container(layers.TimeDistributed, _exact_time_distributed)
register_layer(layers.RNN, formula=_rnn_step)
register_layer(layers.Bidirectional, formula=_bidirectional_step)
register_layer(layers.TimeDistributed, formula=_time_distributed_step)
