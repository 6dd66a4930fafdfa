"""A learned minimum over each node's messages."""

from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core.failure import refuse, warn
from keras_nsr._core.numerics import (
    Shape,
    Tensor,
    as_floats,
    dtype_of,
    float_dtype,
    is_integer,
    select,
    widest,
)
from keras_nsr._core.symbols import as_condition, columns
from keras_nsr.harden.formulas.walk import formula_of
from keras_nsr.harden.protocol import Evidence
from keras_nsr.layers.base import register
from keras_nsr.layers.comparison.comparing import ComparingLayer
from keras_nsr.layers.graph.indices import check_indices
from keras_nsr.layers.selection import choice_formula, choose
from keras_nsr.routine.scope import NO_SCOPE, Scope
from keras_nsr.routine.values import from_tensor, to_tensors, warn_of_float_limit

_MAX_ROUNDS = 31


@register
class NSRAggregation(ComparingLayer):
    """Folds each node's messages into its initial value, with the step of `NSRSelectCell`.

    The values of a node meet in pairs, earlier against later, as in a knockout tournament. That
    takes log2(largest degree) rounds, and memory in proportion to nodes plus edges. Once the
    layer is hardened to an order, such as `<`, the winner is the one that a left-to-right fold
    would give. `harden` warns of any other comparison.

    A node without messages keeps its initial value. Parallel edges and self-loops are messages
    like any other. Infinite values work once it is hardened; train with a large finite one.
    A NaN among a node's keys makes its result NaN, wherever it stands.

    Args:
        comparator: Any layer from two numbers to a probability. By default a `RedundantNSR`.
        key: The column that is compared, if the values have several. The rest is carried along.
        select: Take the later value where `p > 0.5` instead of blending. `harden` sets this.

    Inputs: `[initial, messages, receivers]`, of shapes `(nodes, features)`, `(edges, features)`
    and `(edges,)`. `receivers` holds node indices. One out of range is an error, except in a
    compiled soft layer or under XLA, which leave its message out.
    Output shape: `(nodes, features)`.

    The first axes are not a batch, so use `train`, and call a soft model itself: Keras's `fit` and
    `predict` would cut the graph up. A hardened model's `predict` keeps it whole.

    Examples:
        >>> initial, messages = np.array([[5.0], [7.0]]), np.array([[1.0], [2.0]])
        >>> float(keras_nsr.NSRAggregation()([initial, messages, np.array([0, 0])])[1, 0])
        7.0

    Reference: Faber and Wattenhofer, "Neural Status Registers", ICML 2023, section 4.5, which
    folds one message at a time.
    """

    whole_batch = True  # the rows refer to each other, so they cannot be run in slices

    def __init__(
        self,
        comparator: keras.Layer | None = None,
        *,
        key: int = 0,
        select: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(comparator, key=key, select=select, **kwargs)
        self.supports_masking = False

    def build(self, input_shape: list[Shape]) -> None:
        ranks = [len(s) if isinstance(s, list | tuple) else None for s in input_shape]
        if ranks != [2, 2, 1] or input_shape[0][1] != input_shape[1][1]:
            raise ValueError(
                "NSRAggregation takes [initial, messages, receivers], of shapes (nodes, features), "
                f"(edges, features) and (edges,). Received shapes: {input_shape}"
            )
        self.build_comparator(input_shape[0][1] or 0)

    def call(self, inputs: list[Tensor]) -> Tensor:
        initial, messages, receivers = inputs
        check_indices("receivers", receivers, initial, messages, "messages")
        nodes = ops.arange(ops.shape(initial)[0], dtype="int32")
        # An index that is out of range must not wrap around into it.
        inside = ops.cast(receivers, "float32") < 2.0**31
        inside &= ops.cast(receivers, "float32") >= 0
        if self.select:
            last = ops.cast(ops.shape(nodes)[0] - 1, widest("int"))
            inside &= ops.cast(receivers, widest("int")) <= last
            inside = ~refuse(~inside, "needs a node that the graph lacks", "")
        owners = ops.concatenate([nodes, ops.where(inside, ops.cast(receivers, "int32"), -1)])
        order = ops.argsort(owners)  # stable, so that each node's initial value leads
        values = ops.concatenate(self._in_one_dtype(initial, messages))
        owners, values = ops.take(owners, order), ops.take(values, order, axis=0)
        winners = self._tournament(owners, values)
        # Where each initial value went. `searchsorted` has no form in ONNX or LiteRT.
        size = ops.shape(order)[0]
        places = ops.scatter(order[:, None], ops.arange(size, dtype="int32"), (size,))
        return ops.take(winners, ops.take(places, nodes), axis=0)

    def _in_one_dtype(self, initial: Tensor, messages: Tensor) -> list[Tensor]:
        if not self.select:
            return as_floats(initial, messages)
        return to_tensors([from_tensor(initial), from_tensor(messages)])

    def _tournament(self, owners: Tensor, values: Tensor) -> Tensor:
        """After the round of stride `s`, an entry is the winner of the `2s` from it onwards."""
        size = ops.shape(owners)[0]
        index = ops.arange(size, dtype="int32")

        def rivals(stride: Tensor) -> Tensor:
            later = ops.where(index + stride <= size - 1, index + stride, index)
            return ops.where(ops.take(owners, later) == owners, later, index)

        def unfinished(stride: Tensor, values: Tensor) -> Tensor:
            return ops.any(rivals(stride) != index)

        def play(stride: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
            rival = rivals(stride)
            later = ops.take(values, rival, axis=0)
            winner = choose(self.compare(values, later), later, values, self.select)
            winner = (select if self.select else ops.where)(
                (rival != index)[:, None], ops.cast(winner, dtype_of(values)), values
            )
            return 2 * stride, ops.reshape(winner, ops.shape(values))

        rounds = max(size - 1, 1).bit_length() if isinstance(size, int) else _MAX_ROUNDS
        stride = ops.convert_to_tensor(1, "int32")
        if keras.backend.backend() != "jax":
            return ops.while_loop(unfinished, play, (stride, values), maximum_iterations=rounds)[1]

        # JAX differentiates only loops of a fixed length, so the spare rounds are skipped.
        def play_or_skip(_: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            return ops.cond(unfinished(*state), lambda: play(*state), lambda: state)

        return ops.fori_loop(0, rounds, play_or_skip, (stride, values))[1]

    def exact_form(self, evidence: Evidence) -> "NSRAggregation":
        initial, messages, receivers = evidence.inputs
        exact = self.hardened(initial[receivers], messages, evidence, ties_matter=False)
        evidence.afterwards.append(exact._warn_unless_an_order)
        return exact

    def _warn_unless_an_order(self) -> None:
        if not _is_an_order(self.comparator):
            warn(
                f"The comparison of '{self.name}' is no plain order. Messages meet in pairs, so "
                "its answer may differ from that of its formula, applied to one after another."
            )

    def formula(self, inputs: list[np.ndarray], scope: Scope = NO_SCOPE) -> list[Any]:
        """One step: a node's value after one message."""
        held, new, _ = inputs
        take = self.compare_formula(held, new, scope)
        return [choice_formula(take, *pair, self.select) for pair in zip(new, held, strict=True)]

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return tuple(input_shape[0])

    def compute_output_spec(self, inputs: list[Any]) -> Any:
        initial, messages, _ = inputs
        is_whole = self.select and is_integer(initial) and is_integer(messages)
        dtype = widest("int") if is_whole else float_dtype(initial, messages)
        if self.select and is_integer(initial) != is_integer(messages):
            warn_of_float_limit(dtype, f"stands beside floats in '{self.name}'")
        return keras.KerasTensor(inputs[0].shape, dtype)


def _is_an_order(comparator: keras.Layer) -> bool:
    """Whether it ranks its two numbers by one measure, so that their grouping does not matter."""
    held, new = columns(2)
    try:
        verdict = as_condition(formula_of(comparator, np.array([held, new]))[0])
    except ValueError:  # a layer that has no formula
        return False
    if not isinstance(verdict, sympy.Gt | sympy.Ge | sympy.Lt | sympy.Le):
        return not verdict.free_symbols
    return bool(verdict.lhs.xreplace({held: new, new: held}) == verdict.rhs)
