"""What the soft and the exact sort share: their options, shapes and masks."""

from typing import Any

import keras
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.failure import refuse_rows
from keras_nsr._core.numerics import Shape, Tensor
from keras_nsr.layers.base import NumericLayer, build_inner, checked_layer

MOST_PAIRED_ROWS = 5_000  # of one list, all of whose pairs are compared
_OUTPUTS = ("items", "ranks")


class SortingLayer(NumericLayer):
    """From lists `(batch, n, features)` to their first `k` places. Padding comes last."""

    orders_rows = True  # so a formula takes one row of a list

    def __init__(self, k: int | None, comparator: Any, output: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if output not in _OUTPUTS:
            raise ValueError(f'`output` must be "items" or "ranks". Received: output={output!r}')
        self.k = None if k is None else checks.positive_int("k", k)
        self.comparator = None if comparator is None else checked_layer("comparator", comparator)
        self.gives = output  # Keras has its own `output`

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 3:
            raise ValueError(
                "NSRSort takes lists of shape (batch, n, features). For lists of numbers, add a "
                f"last axis of size 1. Received: input_shape={input_shape}"
            )
        self.features = self.fix_width(input_shape)
        self._check_length(input_shape[1])
        if self.comparator is None:
            return
        if (shape := build_inner(self.comparator, (None, 2 * self.features)))[1:] != (1,):
            raise ValueError(f"`comparator` must give one probability. It gives shape {shape}.")

    def _check_length(self, length: int | None) -> None:
        if length is not None and length < (self.k or 0):
            raise ValueError(f"`k` is {self.k}, but the lists have only {length} rows.")

    def real_rows(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        """Of shape `(batch, n)`: whether each row is no padding."""
        self._check_length(inputs.shape[1])
        if mask is None:
            return ops.ones(ops.shape(inputs)[:2], "bool")
        return ops.cast(mask, "bool")

    def check_pairs(self, inputs: Tensor) -> None:
        if (inputs.shape[1] or 0) > MOST_PAIRED_ROWS:
            raise ValueError(
                f"The layer '{self.name}' compares all the pairs in a list, which may so have "
                f"{MOST_PAIRED_ROWS:,} rows. Hardened to the order of one column, it takes any."
            )

    def verdicts(self, rows: Tensor, training: bool | None = None) -> Tensor:
        """Of shape `(batch, n, n)`: the comparator's answer for each row and each other row."""
        assert self.comparator is not None
        batch, length, _ = ops.shape(rows)
        first = ops.repeat(rows[:, :, None], length, axis=2)
        pairs = ops.concatenate([first, ops.swapaxes(first, 1, 2)], axis=-1)
        answers = self.comparator(ops.reshape(pairs, (-1, 2 * self.features)), training=training)
        return ops.reshape(answers, (batch, length, length))

    def unless_too_short(self, outputs: Tensor, is_real: Tensor) -> Tensor:
        if self.k is None:
            return outputs
        is_short = ops.sum(ops.cast(is_real, "int32"), axis=1) < self.k
        cause = "needs more rows than the list has"
        return refuse_rows(outputs, is_short, cause, f"`k` is {self.k} in '{self.name}'.")

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        if previous_mask is None or self.gives == "ranks":
            return previous_mask
        is_real = ops.cast(previous_mask, "int32")
        places = ops.cumsum(ops.ones_like(is_real), axis=1)[:, : self.k]
        return places <= ops.sum(is_real, axis=1, keepdims=True)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, length, features = input_shape
        places = self.k or length
        return (batch, places, features) if self.gives == "items" else (batch, length, places)

    def get_config(self) -> dict[str, Any]:
        comparator = keras.saving.serialize_keras_object(self.comparator)
        return {**super().get_config(), "k": self.k, "comparator": comparator, "output": self.gives}
