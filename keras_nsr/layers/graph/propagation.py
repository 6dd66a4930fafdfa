"""A learned graph algorithm: messages along the edges, round after round."""

from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np
import sympy
from keras import ops, tree

from keras_nsr._core import checks, numerics
from keras_nsr._core.failure import refuse, refuse_or_warn
from keras_nsr._core.loops import repeat
from keras_nsr._core.numerics import (
    Shape,
    Tensor,
    constant,
    dtype_of,
    float_dtype,
    is_integer,
    widest,
)
from keras_nsr._core.running import to_numpy
from keras_nsr._core.symbols import as_condition
from keras_nsr.harden.formulas.walk import formula_of
from keras_nsr.harden.protocol import Evidence
from keras_nsr.harden.rebuild import harden_layer
from keras_nsr.layers.base import build_inner, checked_layer, register
from keras_nsr.layers.comparison.comparing import ComparingLayer
from keras_nsr.layers.comparison.nsr import NSR
from keras_nsr.layers.control.program import Program
from keras_nsr.layers.graph.indices import indices_in_range
from keras_nsr.layers.graph.winners import best_preferred, largest_gain
from keras_nsr.layers.selection import choice_formula, choose
from keras_nsr.routine.rows import numbers
from keras_nsr.routine.scope import NO_SCOPE, Owner, Scope
from keras_nsr.routine.values import from_tensor, to_tensors, warn_of_float_limit


class _Edges(NamedTuple):
    features: Tensor
    senders: Tensor
    receivers: Tensor

    def sent(self, values: Tensor) -> Tensor:
        """What the messages are made from."""
        return ops.concatenate([ops.take(values, self.senders, axis=0), self.features], axis=1)


@register
class NSRPropagation(ComparingLayer):
    """Learns a graph algorithm of Bellman-Ford's kind, from the nodes' final values alone.

    In each round, every edge sends a message, and every node keeps the best value it has seen:

        message = message([value of the sender, features of the edge])
        value = of the messages that the comparator prefers to it, the furthest from it

    That covers shortest, widest and minimax paths, hop counts and components. Edges are directed,
    so list an undirected one twice. For a batch, pass the graphs as one, with their nodes
    numbered on. Train with `batch_size=None` and several `starts`, on graphs that settle within
    `rounds`, and with any number beyond the real ones where an infinity is meant.

    Hardened, it runs until nothing changes, and takes infinite values. If the values still change
    after as many rounds as there are nodes, as on a negative cycle, that is an error. So is an
    index that is no node's. Under XLA, which cannot raise one, all the results are then NaN, or
    the lowest integer; and an integer message that overflows stops at the limit, from which later
    rounds go on. A NaN among a node's keys makes its value NaN. Call the model on a whole graph:
    `predict` and `fit` would cut it into batches.

    Args:
        message: Any layer from `features + edge features` columns to `features`. By default a
            `Program` with one register for each.
        comparator: Any layer from two numbers to the probability that the second is the better.
            By default an `NSR`.
        rounds: How many the soft layer runs.
        key: The column that is compared. The others are carried along, as a predecessor is.
        select: Choose instead of blending, and run until nothing changes. `harden` sets this.

    Inputs: `[initial, edge_features, senders, receivers]`, of shapes `(nodes, features)`,
    `(edges, edge features)`, `(edges,)` and `(edges,)`. Output shape: `(nodes, features)`.

    Examples:
        >>> import sympy
        >>> a, b = sympy.symbols("x:2")
        >>> add, is_less = keras_nsr.Exact.of([a + b], 2), keras_nsr.Exact.of([b < a], 2)
        >>> layer = keras_nsr.NSRPropagation(add, comparator=is_less, select=True)
        >>> initial, weights = np.array([[0], [np.inf], [np.inf]]), np.array([[2.0], [3.0], [9.0]])
        >>> float(layer([initial, weights, np.array([0, 1, 0]), np.array([1, 2, 2])])[2, 0])
        5.0

    Reference: Faber and Wattenhofer, "Neural Status Registers", ICML 2023, section 4.5, which
    learns shortest paths from every intermediate step.
    """

    whole_batch = True  # the rows refer to each other, so they cannot be run in slices

    def __init__(
        self,
        message: keras.Layer | None = None,
        *,
        comparator: keras.Layer | None = None,
        rounds: int = 8,
        key: int = 0,
        select: bool = False,
        **kwargs: Any,
    ) -> None:
        if comparator is None:  # spare registers would fit the first, wrong messages instead
            comparator = NSR(dtype=kwargs.get("dtype"))
        super().__init__(comparator, key=key, select=select, **kwargs)
        self.supports_masking = False
        self.until_settled = self.select  # or else it makes `rounds` rounds
        self.message = None if message is None else checked_layer("message", message)
        self.rounds = checks.positive_int("rounds", rounds)

    def build(self, input_shape: list[Shape]) -> None:
        ranks = [len(s) if isinstance(s, list | tuple) else None for s in input_shape]
        if ranks != [2, 2, 1, 1] or not input_shape[0][1] or input_shape[1][1] is None:
            raise ValueError(
                "NSRPropagation takes [initial, edge_features, senders, receivers], of shapes "
                "(nodes, features), (edges, edge features), (edges,) and (edges,). "
                f"Received shapes: {input_shape}"
            )
        features, edge_features = input_shape[0][1], input_shape[1][1]
        if self.message is None:
            self.message = Program(features, registers=features, dtype=self.dtype_policy)
        shape = build_inner(self.message, (None, features + edge_features))
        if shape[1:] != (features,):
            raise ValueError(f"`message` must give {features} features. It gives shape {shape}.")
        self.build_comparator(features)

    def call(self, inputs: list[Tensor], training: bool | None = None) -> Tensor:
        values, edges, has_bad_index = self._graph(*inputs)
        failed = refuse(
            has_bad_index, "needs a node that is not in the graph", "Number the nodes from 0."
        )
        if self.until_settled:
            values, has_changed = self._until_settled(values, edges)
            failed |= refuse_or_warn(
                ops.reshape(has_changed, (1, 1)),
                "has not settled after as many rounds as there are nodes",
                "The graph may have a negative cycle, or the model may have learned another rule.",
            )
        elif training:
            values = self._rounds_in_training(values, edges)
        else:
            values = self._fixed_rounds(values, edges)
        mark = np.iinfo(dtype_of(values)).min if is_integer(values) else np.nan
        return numerics.select(~failed, values, constant(mark, dtype_of(values)))

    def _graph(
        self, initial: Tensor, edge_features: Tensor, senders: Tensor, receivers: Tensor
    ) -> tuple[Tensor, _Edges, Tensor]:
        """The first values and the edges, in one dtype, and whether an index is out of range."""
        senders, bad_sender = indices_in_range("senders", senders, initial, edge_features)
        receivers, bad_receiver = indices_in_range("receivers", receivers, initial, edge_features)
        dtype = self._dtype_of_values(initial, edge_features)
        values, features = (_as_dtype(x, dtype) for x in (initial, edge_features))
        return values, _Edges(features, senders, receivers), bad_sender | bad_receiver

    def _rounds_in_training(self, initial: Tensor, edges: _Edges) -> Tensor:
        """A blend with a far stand-in for infinity would drown real values, so it is clipped."""
        sizes = ops.abs(initial)
        is_real = 2 * sizes < ops.max(sizes, initial=0)  # the rest stand for infinity
        largest_real = ops.max(ops.where(is_real, sizes, 0), initial=0)
        unit = ops.maximum(largest_real, ops.max(ops.abs(edges.features), initial=0))
        reach = self.rounds * ops.where(unit > 0, unit, 1)  # about the most that a real value gets
        near = ops.clip(initial, -2 * reach, 2 * reach)
        values = self._fixed_rounds(near, edges)
        # A node that no real value has reached gets its own stand-in back.
        is_unreached = ops.abs(values - near) < reach
        return values + ops.where(is_unreached, initial - near, 0)

    def _fixed_rounds(self, values: Tensor, edges: _Edges) -> Tensor:
        return repeat(self.rounds, lambda _, old: self._round(old, edges), values)

    def _until_settled(self, values: Tensor, edges: _Edges) -> tuple[Tensor, Tensor]:
        """The values, and whether the last round still changed them."""
        nodes = ops.shape(values)[0]

        def goes_on(done: Tensor, has_changed: Tensor, old: Tensor) -> Tensor:
            return has_changed & (done < nodes)

        def one_round(done: Tensor, has_changed: Tensor, old: Tensor) -> tuple[Tensor, ...]:
            new = self._round(old, edges)
            is_same = (new == old) | ((new != new) & (old != old))
            return done + 1, ~ops.all(is_same), new

        before = (constant(0, "int32"), ops.convert_to_tensor(nodes > 0), values)
        _, has_changed, values = ops.while_loop(goes_on, one_round, before)
        return values, has_changed

    def _messages(self, values: Tensor, edges: _Edges) -> Tensor:
        assert self.message is not None
        return self.message(edges.sent(values))

    def _round(self, values: Tensor, edges: _Edges) -> Tensor:
        messages = ops.cast(self._messages(values, edges), dtype_of(values))
        held = ops.take(values, edges.receivers, axis=0)
        preference = self.compare(held, messages)[:, 0]
        keys = held[:, self.key], messages[:, self.key]
        find_winners = best_preferred if self.select else largest_gain
        winners = find_winners(*keys, preference, edges.receivers, ops.shape(values)[0])

        # One more message, which nobody prefers, is the winner at a node without any.
        messages, preference = _with_row_of_zeros(messages), _with_row_of_zeros(preference)
        take = ops.take(preference, winners)[:, None]
        new = choose(take, ops.take(messages, winners, axis=0), values, self.select)
        return ops.reshape(ops.cast(new, dtype_of(values)), ops.shape(values))

    def exact_form(self, evidence: Evidence) -> "NSRPropagation":
        inputs = [constant(array, array.dtype.name) for array in evidence.inputs]
        values, edges, _ = self._graph(*inputs)
        sent, held, messages = [], [], []
        for _ in range(self.rounds):
            sent.append(edges.sent(values))
            held.append(ops.take(values, edges.receivers, axis=0))
            messages.append(self._messages(values, edges))
            values = self._round(values, edges)
        rows, old, new = (np.concatenate(to_numpy(tensors)) for tensors in (sent, held, messages))
        rows = rows[np.isfinite(rows).all(axis=1)]
        dtype, *others = tree.flatten(evidence.dtype)
        if "float" in (dtype or "") and others[:1] in (["int64"], ["uint64"]):
            warn_of_float_limit(widest("float"), f"stands beside float values in '{self.name}'")
        seen = replace(evidence, inputs=rows, options={}, importance=None, dtype=dtype)
        message = harden_layer(self.message, seen)
        return self.hardened(old, new, seen, ties_matter=False, message=message)

    def formula(self, inputs: list[np.ndarray], scope: Scope = NO_SCOPE) -> list[sympy.Basic]:
        """One step: a node's value after the message along one more edge."""
        initial, edge_features, *_ = inputs
        scope.prefer_assignments()
        own = scope.owned_by(Owner(self.name))
        sender = own.variables("sender", len(initial), "the sender's value")
        note = f"starts at {', '.join(map(str, initial))}, and is updated until it settles"
        state = own.variables("state", len(initial), note)

        sent = np.array([*sender, *edge_features])
        message = numbers(formula_of(self.message, sent, scope=scope))
        take = self.compare_formula(state, message, scope)
        if self.select and len(state) > 1:
            take = _without_ties(take, state[self.key], message[self.key])
        pairs = zip(message, state, strict=True)
        return scope.assigned(state, [choice_formula(take, *pair, self.select) for pair in pairs])

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return tuple(input_shape[0])

    def compute_output_spec(self, inputs: list[keras.KerasTensor]) -> keras.KerasTensor:
        return keras.KerasTensor(inputs[0].shape, self._dtype_of_values(*inputs[:2]))

    def _dtype_of_values(self, initial: Tensor, edge_features: Tensor) -> str:
        """Integers stay integers, unless they are blended or the message has fractions."""
        assert self.message is not None
        floats = float_dtype(initial, edge_features)
        if not (self.select and is_integer(initial)):
            return floats
        row = keras.KerasTensor((None, initial.shape[1] + edge_features.shape[1]), widest("int"))
        if is_integer(edge_features) and is_integer(self.message.compute_output_spec(row)):
            return widest("int")
        narrowest = min(floats, float_dtype(self.message.compute_output_spec(row)))
        warn_of_float_limit(narrowest, f"stands beside floats in '{self.name}'")
        return floats

    def get_config(self) -> dict[str, Any]:
        message = keras.saving.serialize_keras_object(self.message)
        return {**super().get_config(), "message": message, "rounds": self.rounds}


def _with_row_of_zeros(x: Tensor) -> Tensor:
    """JAX cannot differentiate `ops.pad` in float64."""
    return ops.concatenate([x, ops.zeros((1, *x.shape[1:]), dtype_of(x))], axis=0)


def _without_ties(probability: sympy.Basic, held: sympy.Expr, new: sympy.Expr) -> sympy.Basic:
    verdict = as_condition(probability)
    is_order = isinstance(verdict, sympy.Gt | sympy.Ge | sympy.Lt | sympy.Le)
    if is_order and {verdict.lhs, verdict.rhs} == {held, new}:
        return verdict.strict
    return verdict & sympy.Ne(held, new)


def _as_dtype(x: Tensor, dtype: str) -> Tensor:
    """A uint64 that int64 cannot hold is refused."""
    return to_tensors([from_tensor(x)])[0] if "int" in dtype else ops.cast(x, dtype)
