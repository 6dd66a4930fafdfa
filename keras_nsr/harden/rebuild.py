"""Rebuilds a layer, or a graph of layers, with the soft ones in their exact forms."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_nsr._core.base_layer import FullPrecisionLayer
from keras_nsr._core.failure import held_warnings
from keras_nsr._core.recording import Call
from keras_nsr._keras import (
    all_layers,
    forget_calls,
    graph_of,
    handed_their_masks,
    mask_of,
    steps,
    unconnected_twin,
)
from keras_nsr.harden.attention import PickingAttention, exact_attention, is_attention
from keras_nsr.harden.copying import linear_form, plain_copy
from keras_nsr.harden.drafts import Constants
from keras_nsr.harden.dtype_flow import DtypeFlow, changes_numbers
from keras_nsr.harden.graph import (
    Graph,
    as_graph,
    declared_inputs,
    described,
    inner_graph,
    interpret,
    is_cell,
    is_symbolic,
    joined,
    record_calls,
    takes_any_length,
    takes_mask,
)
from keras_nsr.harden.linear_layers import feeding_layers, has_own_precision, scales_columns
from keras_nsr.harden.padding import Padding
from keras_nsr.harden.parts import ExactModel, ExactSequential
from keras_nsr.harden.protocol import (
    Evidence,
    ExactForm,
    exact_form_of,
    is_comparison,
    is_operation,
    is_soft,
    is_soft_itself,
    runs_users_code,
)
from keras_nsr.harden.value_tables import exact_embedding, is_small_embedding
from keras_nsr.harden.widening import reaches_ours
from keras_nsr.routine.layer import Exact


def harden_layer(layer: keras.Operation, evidence: Evidence) -> keras.Operation:
    """The exact form of any layer; a plain copy if there is nothing soft in it."""
    if is_soft(layer):
        if evidence.inputs is None:
            raise ValueError(
                f"Cannot harden the layer '{layer.name}': `x` does not reach it eagerly."
            )
        exact_form = exact_form_of(layer)
        return exact_form(evidence) if exact_form else harden_graph(layer, evidence)
    if _may_wrap_unseen(layer, evidence):
        inputs = keras.Input((*[None] * (evidence.inputs.ndim - 2), evidence.inputs.shape[-1]))
        layer = keras.Model(inputs, unconnected_twin(layer)(inputs), name=f"{layer.name}_checked")
    if declared_inputs(layer) is None:
        return plain_copy(layer, evidence.dtype)
    # A model with learned weights keeps its own dtypes, as such a layer does.
    if has_own_precision(layer):
        evidence = replace(evidence, dtype=None)
    return harden_graph(layer, evidence)


def _may_wrap_unseen(layer: keras.Operation, evidence: Evidence) -> bool:
    """Whether it is a function that gets integers from a container, where no graph checks it."""
    is_in_a_container = isinstance(evidence.inputs, np.ndarray)
    gets_integers = evidence.is_provisional or "int" in str(evidence.dtype)
    is_a_function = runs_users_code(layer) and not (layer.weights or is_cell(layer))
    return is_in_a_container and gets_integers and is_a_function


def harden_graph(layer: keras.Layer, evidence: Evidence) -> keras.Model:
    """Rebuilds a Sequential, Functional or subclassed layer as an ordinary model."""
    inputs = _new_inputs(layer, evidence)
    graph = as_graph(layer, inputs)
    calls = record_calls(layer, graph, evidence) if is_soft(layer) else {}
    builder = _Builder(calls, evidence, _before_comparisons(layer, graph, evidence))
    if (function := graph_of(graph)) is not None:
        builder.finding_their_masks = handed_their_masks(function)
        builder.embeddings = _before_our_layers(function)
    if evidence.is_provisional:
        builder.flow.note_provisional(inputs)
    outputs = interpret(graph, inputs, builder.apply)
    is_chain = isinstance(layer, keras.Sequential) and not tree.is_nested(inputs)
    if is_chain and not (builder.flow.has_new_steps or builder.padding.has_new_steps):
        start = keras.Input(batch_shape=inputs.shape, dtype=inputs.dtype, name=inputs.name)
        copies = [builder.copies[id(inner)] for inner in layer.layers]
        forget_calls(keras.Function(inputs, outputs))  # or a layer's `output` would be of these
        with held_warnings():  # as in `DtypeFlow.call`
            return ExactSequential([start, *copies], name=layer.name)
    return ExactModel(inputs, outputs, name=layer.name)


def _before_comparisons(layer: keras.Layer, graph: Graph, evidence: Evidence) -> set[int]:
    """The `id` of each `Dense`, scaler or nested model that a comparison may take in."""
    function = graph_of(graph)
    compares = evidence.is_compared or any(map(is_comparison, all_layers(layer)))
    if function is None or not compares:
        return set()

    found = feeding_layers(function)
    widths = defaultdict(set)
    for operation, inputs, outputs in steps(function):
        width = inputs[0].shape[-1] if inputs[0].shape else None
        widths[id(operation)].add(width)
        only_prepares = graph_of(operation) and not has_own_precision(operation)
        is_linear = scales_columns(operation, width) or only_prepares
        if is_linear and reaches_ours(outputs[0], function, or_outputs=evidence.is_compared):
            found.add(id(operation))
    return {each for each in found if len(widths[each]) == 1}


def _before_our_layers(graph: keras.Function) -> set[int]:
    """The `id` of each small `Embedding` whose numbers reach one of this library's layers."""
    return {
        id(operation)
        for operation, _, outputs in steps(graph)
        if is_small_embedding(operation) and reaches_ours(outputs[0], graph, or_outputs=False)
    }


class _Builder:
    """Makes the new graph, one call of the old one at a time."""

    def __init__(
        self, calls: dict[int, list[Call]], evidence: Evidence, compared: set[int]
    ) -> None:
        self.calls = calls
        self.evidence = evidence
        self.copies: dict[int, keras.Operation] = {}  # by the original's `id`, as it may be shared
        self.flow = DtypeFlow(evidence.afterwards)
        self.padding = Padding(self._call, refuses=True)
        self._exact_forms: set[int] = set()  # the `id`s of the soft layers' copies
        self._compared = compared  # the `id`s of Keras's layers that become formulas
        self.finding_their_masks: set[int] = set()  # the `id`s of layers that take their input's
        self.embeddings: set[int] = set()  # the `id`s of those that become tables
        self._opened: list[keras.Function] = []  # which keeps the `id`s of their operations apart

    def apply(self, operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        if id(operation) in self.finding_their_masks and mask_of(args[0]) is not None:
            kwargs.pop("mask", None)  # that of an exact loop may differ from the soft one's
        soft = is_soft(operation) or id(operation) in self._compared | self.embeddings
        soft |= is_attention(operation) and id(operation) in self.calls
        if not soft:
            args = self.flow.prepared_for(operation, args)
            if (graph := self._hidden_steps(operation, args, kwargs)) is not None:
                operands = list(filter(is_symbolic, tree.flatten((args, kwargs))))
                return interpret(graph, operands, self.apply)
        if id(operation) not in self.copies:
            self.copies[id(operation)] = self._harden(operation, args[0] if args else None)
        copy = self.copies[id(operation)]
        if soft and is_soft_itself(operation) and not isinstance(copy, FullPrecisionLayer):
            args = self.flow.prepared_for(copy, args, only_provisional=True)  # a user's exact form
        if soft and not takes_mask(copy):
            kwargs.pop("mask", None)  # an exact form passes its mask on unread
        if soft and isinstance(copy, Exact | PickingAttention):
            kwargs.pop("training", None)
        if soft:
            self._exact_forms.add(id(copy))
        return self.padding.call(copy, *args, **kwargs)

    def _call(self, copy: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        return self.flow.call(copy, args, kwargs, was_soft=id(copy) in self._exact_forms)

    def _hidden_steps(
        self, layer: keras.Operation, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> keras.Function | None:
        """Those of a `Lambda` or a layer of the user's, if its copy would wrap or round numbers."""
        tensors = list(filter(is_symbolic, tree.flatten((args, kwargs))))
        has_mask = any(mask_of(x) is not None for x in tensors) or getattr(layer, "mask", None)
        if has_mask or getattr(layer, "weights", None) or graph_of(layer) is not None:
            return None
        if (graph := inner_graph(layer, args, kwargs)) is None:
            return None
        called = [step.operation for step in steps(graph)]
        if soft := [inner.name for inner in called if is_soft(inner)]:
            raise ValueError(
                f"Cannot harden '{soft[0]}', as {described(layer)} calls it without owning it. "
                "Call it outside that layer."
            )
        calls_layers = isinstance(layer, keras.layers.Lambda) and not all(map(is_operation, called))
        if not (calls_layers or any(map(changes_numbers, steps(graph)))):
            return None
        self._opened.append(graph)
        self.flow.has_new_steps = True
        return graph

    def _harden(self, operation: keras.Operation, inputs: Any) -> keras.Operation:
        is_the_users = is_soft_itself(operation) and not isinstance(operation, FullPrecisionLayer)
        if is_the_users and self.flow.settle_integers(inputs):  # it is told that it gets integers
            for entry in self.evidence.entries:
                entry.is_fixed |= isinstance(entry.draft, Constants) and entry.draft.is_whole
        outer = replace(
            self.evidence,
            dtype=self.flow.dtypes(inputs),
            is_provisional=self.flow.is_provisional(inputs),
            is_compared=id(operation) in self._compared,
        )

        known = len(outer.entries)
        if outer.is_compared and graph_of(operation) is None:
            copy = linear_form(operation, inputs.shape[-1], outer)
        else:
            seen = joined(self.calls.get(id(operation), []), outer)
            copy = self._exact_form_for(operation, seen)(operation, seen)
        if any(isinstance(entry.draft, Constants) for entry in outer.entries[known:]):
            self.flow.revisable.add(id(copy))
        return copy

    def _exact_form_for(self, operation: keras.Operation, seen: Evidence) -> ExactForm:
        """Two of Keras's layers have one, if they were seen at work beside ours."""
        if seen.inputs is not None and id(operation) in self.embeddings:
            return exact_embedding
        if seen.inputs is not None and is_attention(operation):
            return exact_attention
        return harden_layer


def _new_inputs(layer: keras.Layer, evidence: Evidence) -> Any:
    """Symbolic inputs like the layer's own, or failing those its data, in the evidence's dtypes."""
    declared = declared_inputs(layer)
    structure = evidence.inputs if declared is None else declared
    originals = tree.flatten(structure)
    dtypes = tree.flatten(evidence.dtype)
    if len(dtypes) != len(originals):
        dtypes = dtypes[:1] * len(originals)
    inputs = []
    for original, dtype in zip(originals, dtypes, strict=True):
        if declared is None:
            shape = _row_shape(layer, original.shape)
            inputs.append(keras.Input(shape, dtype=dtype or original.dtype.name))
        else:
            dtype = dtype or original.dtype
            inputs.append(keras.Input(batch_shape=original.shape, dtype=dtype, name=original.name))
    return tree.pack_sequence_as(structure, inputs)


def _row_shape(layer: keras.Layer, shape: tuple[int, ...]) -> tuple[int | None, ...]:
    """Sequences may have any length before a loop or a sort, unless a layer needs to know it."""
    layers = all_layers(layer)
    fixes_length = any(
        isinstance(inner, keras.layers.Flatten | keras.layers.Reshape) for inner in layers
    )
    if len(shape) == 3 and any(map(takes_any_length, layers)) and not fixes_length:
        return (None, shape[2])
    return shape[1:]
