"""The recurrent wrappers that `harden` puts in place of Keras's."""

from functools import reduce
from typing import Any

import keras
from keras import layers, ops, tree

from keras_nsr._core.base_layer import register
from keras_nsr._core.domain import LENGTH_CURE, RANGE_CURE, Domain
from keras_nsr._core.failure import refuse_rows
from keras_nsr._core.numerics import Tensor, any_in_row, by_row, constant, nan_where, select
from keras_nsr._keras import mask_of
from keras_nsr.harden.graph import cells_of
from keras_nsr.harden.padding import at_step, last_real_step


@register
class ExactRNN(layers.RNN):
    """An `RNN` that hands on its mask, and refuses the sequences that it has no answer for.

    A sequence of no items, or of only padding, gives the state that is the cell's output: 0 for a
    sum. It is refused if a cell has `needs_an_item`, as a minimum does. That state is the first,
    unless the cell's `output_state` has another index, or `None`.

    It also keeps to the cell's `domain`, if that has one: the sequences that the labels decided.
    If the cell has a `cause_of_nan`, an output that is NaN is refused with it.

    Examples:
        >>> rnn = ExactRNN(keras.layers.SimpleRNNCell(1))
        >>> tuple(rnn(np.ones((1, 4, 1))).shape)
        (1, 1)
    """

    def __init__(self, cell: keras.Layer, **kwargs: Any) -> None:
        super().__init__(cell, **kwargs)
        self.supports_masking = True

    @property
    def domain(self) -> Domain:
        domain = getattr(self.cell, "domain", None)
        return domain if isinstance(domain, Domain) else Domain()

    def call(
        self,
        sequences: Tensor,
        initial_state: Any = None,
        mask: Tensor | None = None,
        training: bool = False,
    ) -> Any:
        # Keras hands over no mask to a call with an `initial_state`.
        mask = mask_of(sequences) if mask is None else tree.flatten(mask)[0]
        if sequences.shape[1] != 0:
            return super().call(sequences, initial_state, mask, training)

        rows = ops.shape(sequences)[0]
        padding = ops.zeros((rows, 1, *sequences.shape[2:]), sequences.dtype)
        results = super().call(padding, initial_state, ops.zeros((rows, 1), "bool"), training)
        output, *states = tree.flatten(results)
        output = output[:, :0] if self.return_sequences else output
        return (output, *states) if self.return_state else output

    def inner_loop(
        self, sequences: Tensor, initial_state: Any, mask: Tensor | None, training: bool = False
    ) -> tuple[Tensor, Tensor, Any]:
        last, outputs, states = super().inner_loop(sequences, initial_state, mask, training)
        if mask is None and self.domain == Domain() and not self._cause_of_nan:
            return last, outputs, states

        is_real = self._real_steps(sequences, mask)
        if self.return_sequences:
            outputs = self._in_domain(self._without_nan(outputs), sequences, is_real)
            return last, self._without_undecided_steps(outputs, is_real), states
        if mask is not None:
            if keras.backend.backend() == "jax" and not self.zero_output_for_mask:
                # Its masked steps give the first state, which need not be the output.
                last = at_step(outputs, last_real_step(self._in_reading_order(is_real)))
            last = self._with_empty_rows(last, states, is_real)
        return self._in_domain(self._without_nan(last), sequences, is_real), outputs, states

    @property
    def _cause_of_nan(self) -> str | None:
        return getattr(self.cell, "cause_of_nan", None)

    def _without_nan(self, output: Tensor) -> Tensor:
        if not self._cause_of_nan:
            return output
        advice = f"The loop '{self.name}' has no entry for it. Train on such sequences too."
        return refuse_rows(output, any_in_row(ops.isnan(output)), self._cause_of_nan, advice)

    def _real_steps(self, sequences: Tensor, mask: Tensor | None) -> Tensor:
        if mask is None:
            return ops.ones(ops.shape(sequences)[:2], "bool")
        mask = ops.cast(mask, "bool")
        return mask if len(mask.shape) == 2 else ops.any(mask, axis=-1)

    def _in_reading_order(self, steps: Tensor) -> Tensor:
        return ops.flip(steps, axis=1) if self.go_backwards else steps

    def _with_empty_rows(self, last: Tensor, states: Any, is_real: Tensor) -> Tensor:
        """Keras would give 0 for them, whatever the states hold."""
        cells = cells_of(self)
        refused = is_empty = ops.logical_not(ops.any(is_real, axis=1))
        if (index := getattr(cells[-1], "output_state", 0)) is not None:
            own_states = states[-1] if isinstance(self.cell, layers.StackedRNNCells) else states
            held = ops.cast(tree.flatten(own_states)[index], last.dtype)
            last = select(by_row(is_empty, last), held, last)
            if not any(getattr(cell, "needs_an_item", False) for cell in cells):
                return last
            refused = ops.logical_and(is_empty, self._are_untouched(states))
        return refuse_rows(
            last,
            refused,
            "needs at least one item",
            f"The loop '{self.name}' has no value for a sequence that is empty, or only padding.",
        )

    def _are_untouched(self, states: Any) -> Tensor:
        """For each row. States that an earlier call has left may stand in for an item."""
        states = tree.flatten(states)
        starts = tree.flatten(self.get_initial_state(ops.shape(states[0])[0]))
        changes = [any_in_row(ops.not_equal(*pair)) for pair in zip(states, starts, strict=True)]
        return ops.logical_not(reduce(ops.logical_or, changes))

    def _in_domain(self, output: Tensor, sequences: Tensor, is_real: Tensor) -> Tensor:
        if self.domain.limits_lengths:
            lengths = ops.sum(ops.cast(is_real, "int32"), axis=1)
            output = refuse_rows(
                output,
                self._is_undecided(lengths),
                "is undecided at its length",
                f"The labels of '{self.name}' fit several rules, which are known to agree only "
                f"where the number of items is {self.domain.lengths_in_words()}. {LENGTH_CURE}",
            )
        for bound in self.domain.bounds:
            column = ops.cast(sequences[:, :, bound.column], self.compute_dtype)
            limit = constant(bound.limit, self.compute_dtype)
            is_beyond = column > limit if bound.is_upper else column < limit
            output = refuse_rows(
                output,
                ops.any(ops.logical_and(is_beyond, is_real), axis=1),
                "is undecided for its items",
                f"With an item {bound} in column {bound.column}, the loop '{self.name}' depends "
                f"on a constant that no label has shown. {RANGE_CURE}",
            )
        return output

    def _without_undecided_steps(self, outputs: Tensor, is_real: Tensor) -> Tensor:
        """NaN on the way to a decided length, after the steps that have had no labels."""
        if not self.domain.limits_lengths:
            return outputs
        lengths = ops.cumsum(ops.cast(self._in_reading_order(is_real), "int32"), axis=1)
        return nan_where(ops.expand_dims(self._is_undecided(lengths), -1), outputs)

    def _is_undecided(self, lengths: Tensor) -> Tensor:
        is_decided = ops.equal(lengths, 0)
        for first, last, step in self.domain.spans:
            is_in_span = (lengths >= first) & ops.equal(ops.mod(lengths, step), first % step)
            is_decided |= is_in_span if last is None else is_in_span & (lengths <= last)
        return ops.logical_not(is_decided)

    def compute_mask(self, sequences: Tensor, mask: Any) -> Any:
        mask = tree.flatten(mask)[0]
        if mask is None or not self.return_sequences:
            return None
        return self._in_reading_order(mask)  # as the outputs are; the states after them get none


@register
class ExactBidirectional(layers.Bidirectional):
    """A `Bidirectional` that hands on its mask."""

    def __init__(self, layer: keras.Layer, **kwargs: Any) -> None:
        super().__init__(layer, **kwargs)
        self.supports_masking = True

    def compute_mask(self, sequences: Tensor, mask: Any) -> Any:
        mask = tree.flatten(mask)[0]
        if mask is None or not self.return_sequences:
            return None
        return mask if self.merge_mode else [mask, mask]
