"""Exact forms of Keras's recurrent wrappers.

A cell is hardened on single steps: its `Evidence` has the items as `inputs` and the states that
it had before them as `options["states"]`. A loop's only cell also gets `options["sequences"]`:
the items in the order of reading, and which steps have labels. Its exact form may then have a
`domain`, to which the loop keeps.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers, ops, tree

from keras_nsr._core.arrays import spread_over
from keras_nsr._core.numerics import WIDE_DTYPES, widest
from keras_nsr._core.recording import Call
from keras_nsr._core.running import to_numpy
from keras_nsr.harden.custom_cells import exact_custom_cell
from keras_nsr.harden.graph import cells_of, is_cell, joined
from keras_nsr.harden.loop import ExactBidirectional, ExactRNN
from keras_nsr.harden.protocol import Evidence, exact_form_of, is_soft, register_container
from keras_nsr.harden.rebuild import harden_layer

# How much of the data is unrolled: 100,000 steps are plenty for a cell, and take a second.
_SEQUENCES = 2_000
_STEPS = 50

_RNN_OPTIONS = (
    "return_sequences",
    "return_state",
    "go_backwards",
    "stateful",
    "unroll",
    "zero_output_for_mask",
    "name",
    "trainable",
)


def state_dtype(layer: keras.Layer, incoming: str | list[str] | None) -> str:
    """A float type for states that holds the incoming values."""
    dtypes = {layer.variable_dtype, *tree.flatten(incoming)}
    return widest("float") if dtypes & WIDE_DTYPES else "float32"


def harden_layer_or_cell(layer: keras.Layer, evidence: Evidence) -> keras.Layer:
    """As `harden_layer`, but also for a cell that the user wrote around soft layers."""
    if not (is_cell(layer) and is_soft(layer)) or exact_form_of(layer) or evidence.inputs is None:
        return harden_layer(layer, evidence)
    soft_dtype = state_dtype(layer, evidence.inputs.dtype.name)
    return exact_custom_cell(layer, evidence, soft_dtype, state_dtype(layer, evidence.dtype))


def _steps(x: np.ndarray, mask: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each step, without padding: the rows that have not ended, longest first, and items."""
    lengths = mask.sum(axis=1)
    longest_first = np.argsort(-lengths, kind="stable")
    padding_last = np.argsort(~mask, axis=1, kind="stable")
    for step in range(min(_STEPS, lengths.max())):
        rows = longest_first[: (lengths > step).sum()]
        yield rows, x[rows, padding_last[rows, step]]


def _starts(rnn: layers.RNN, rows: np.ndarray, given: Any) -> list[list[Any]]:
    """Each cell's states before the first step of these rows."""
    if given is None:
        with warnings.catch_warnings(action="ignore"):  # a cell may ask to be given its states
            states = iter(tree.flatten(rnn.get_initial_state(len(rows))))
    else:
        states = (ops.cast(state[rows], rnn.cell.compute_dtype) for state in tree.flatten(given))
    if len(cells := cells_of(rnn)) == 1:
        return [list(states)]
    return [[next(states) for _ in tree.flatten(cell.state_size)] for cell in cells]


def _as_read(rnn: layers.RNN, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """The items and their mask, in the loop's direction."""
    x, mask = evidence.inputs, tree.flatten(evidence.options.get("mask"))[0]
    mask = np.ones(x.shape[:2], bool) if mask is None else mask.astype(bool)
    return (x[:, ::-1], mask[:, ::-1]) if rnn.go_backwards else (x, mask)


def _sequences(rnn: layers.RNN, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """The items, with the padding last, and for each step whether its output has a label."""
    x, mask = _as_read(rnn, evidence)
    padding_last = (np.arange(len(x))[:, None], np.argsort(~mask, axis=1, kind="stable"))
    weighted = np.ones(mask.shape, bool)
    if evidence.weighted is not None and evidence.weighted.shape in (mask.shape[:1], mask.shape):
        weighted = spread_over(mask.shape, evidence.weighted)
    if rnn.return_sequences:
        return x[padding_last], (mask & weighted)[padding_last]
    is_last = np.arange(1, mask.shape[1] + 1) == mask.sum(axis=1, keepdims=True)
    return x[padding_last], is_last & weighted.any(axis=1, keepdims=True)


def _unroll(rnn: layers.RNN, evidence: Evidence) -> list[list[Call]]:
    """Each cell's calls. It steps through the sequences itself, as a backend's loop is traced."""
    x, mask = (array[:_SEQUENCES] for array in _as_read(rnn, evidence))
    cells = cells_of(rnn)
    calls: list[list[Call]] = [[] for _ in cells]
    for step, (rows, items) in enumerate(_steps(x, mask)):
        if step == 0:
            states = _starts(rnn, rows, evidence.options.get("initial_state"))
        inputs = ops.convert_to_tensor(items, items.dtype.name)
        for i, cell in enumerate(cells):
            before = [state[: len(items)] for state in tree.flatten(states[i])]
            calls[i].append(Call(to_numpy(inputs), {"states": to_numpy(before)}))
            inputs, states[i] = cell(inputs, before)
    return calls


def _exact_rnn(rnn: layers.RNN, evidence: Evidence) -> layers.RNN:
    calls = _unroll(rnn, evidence)
    if not calls[0]:
        raise ValueError(f"`x` gives the layer '{rnn.name}' only masked steps.")
    dtype = state_dtype(rnn, evidence.dtype)
    cells = []
    for cell, steps in zip(cells_of(rnn), calls, strict=True):
        seen = joined(steps, replace(evidence, dtype=dtype))
        if len(calls) == 1 and evidence.options.get("initial_state") is None:
            seen = replace(seen, options={**seen.options, "sequences": _sequences(rnn, evidence)})
        cells.append(harden_layer_or_cell(cell, seen))
    if rnn.return_state or evidence.options.get("initial_state") is not None:
        _check_states_are_kept(rnn, cells)
    exact_cell = cells[0]
    if isinstance(rnn.cell, layers.StackedRNNCells):
        if any(cell.compute_dtype != dtype for cell in cells):  # one with weights keeps its own
            dtype = rnn.compute_dtype
        exact_cell = layers.StackedRNNCells(cells, dtype=dtype)
    # Not through the config, which a user's cell need not have.
    options = {name: getattr(rnn, name) for name in _RNN_OPTIONS}
    return ExactRNN(exact_cell, dtype=dtype, **options)


def _check_states_are_kept(rnn: layers.RNN, exact_cells: list[keras.Layer]) -> None:
    for soft, exact in zip(cells_of(rnn), exact_cells, strict=True):
        if not getattr(exact, "has_the_soft_states", True):
            raise ValueError(
                f"Cannot harden '{rnn.name}': it takes or returns the states of a "
                f"{type(soft).__name__}, whose exact form has others. Harden it without "
                "`initial_state` and `return_state`, and put the hardened cell into a new `RNN`."
            )


def _exact_bidirectional(layer: layers.Bidirectional, evidence: Evidence) -> keras.Layer:
    forward_evidence = backward_evidence = evidence
    if (given := evidence.options.get("initial_state")) is not None:
        half = len(given) // 2
        forward_evidence, backward_evidence = (
            replace(evidence, options={**evidence.options, "initial_state": states})
            for states in (given[:half], given[half:])
        )
    forward = harden_layer(layer.forward_layer, forward_evidence)
    exact = ExactBidirectional(
        forward,
        backward_layer=harden_layer(layer.backward_layer, backward_evidence),
        merge_mode=layer.merge_mode,
        name=layer.name,
        dtype=forward.dtype_policy,
    )
    # `Bidirectional` has made its forward layer anew from the config, without weights or drafts.
    forward.name = exact.forward_layer.name
    del exact.forward_layer
    exact.forward_layer = forward
    return exact


def _exact_time_distributed(layer: layers.TimeDistributed, evidence: Evidence) -> keras.Layer:
    x, mask = evidence.inputs, evidence.options.get("mask")
    rows = x.reshape(-1, *x.shape[2:]) if mask is None else x[mask]
    inner = harden_layer(layer.layer, replace(evidence, inputs=rows, options={}))
    return layers.TimeDistributed(inner, name=layer.name, dtype=state_dtype(layer, evidence.dtype))


register_container(layers.RNN, _exact_rnn)
register_container(layers.Bidirectional, _exact_bidirectional)
register_container(layers.TimeDistributed, _exact_time_distributed)
