"""The exact form of a `keras.layers.Attention` that has learned to look one row up."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_nsr._core.base_layer import FullPrecisionLayer, checked_layer, register
from keras_nsr._core.failure import refuse_rows
from keras_nsr._core.numerics import Shape, Tensor, any_in_row, dtype_of, select
from keras_nsr._core.running import to_numpy
from keras_nsr._core.tokens import highest
from keras_nsr._keras import attention_scores
from keras_nsr.harden.copying import plain_copy
from keras_nsr.harden.protocol import Evidence

# It picks if, for so many of the queries, one row has at least this weight.
_MOST_QUERIES, _NEARLY_ALL = 0.99, 0.8
_ROWS = 2000


def is_attention(layer: keras.Operation) -> bool:
    return type(layer) is keras.layers.Attention


def exact_attention(layer: keras.layers.Attention, evidence: Evidence) -> keras.Layer:
    """A plain copy, unless its weights are nearly one-hot."""
    copy = plain_copy(layer, evidence.dtype)

    def first_rows(x: Any) -> Any:
        return ops.convert_to_tensor(x[:_ROWS]) if isinstance(x, np.ndarray) else x

    inputs, options = tree.map_structure(first_rows, (evidence.inputs, evidence.options))
    _, weights = to_numpy(layer(inputs, **options | {"return_attention_scores": True}))
    counts = weights.any(axis=-1)
    if (asks := tree.flatten(options.get("mask"))[0]) is not None:
        counts &= to_numpy(asks)
    is_sure = weights.max(axis=-1)[counts] >= _NEARLY_ALL
    if not (evidence.may_pick and counts.any() and is_sure.mean() >= _MOST_QUERIES):
        return copy
    copy.name = f"{layer.name}_weights"
    return PickingAttention(copy, name=layer.name, dtype=copy.dtype_policy)


@register
class PickingAttention(FullPrecisionLayer):
    """Gives each query the value with the highest score, untouched by the other values.

    The value keeps its dtype. A NaN score is an error, and so are an infinite highest one and a tie
    between values that differ.

    Args:
        attention: The `Attention` that scores them. This layer is called as that one is.

    Examples:
        >>> query, keys, values = np.array([[[0.0, 1]]]), np.eye(2)[None], np.array([[[1e30], [7]]])
        >>> float(PickingAttention(keras.layers.Attention())([query, values, keys])[0, 0, 0])
        7.0
    """

    def __init__(self, attention: keras.Layer | dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.attention = checked_layer("attention", attention)

    def build(self, input_shape: list[Shape]) -> None:
        if not self.attention.built:
            self.attention.build(input_shape)

    def call(
        self,
        inputs: list[Tensor],
        mask: list[Tensor] | None = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Tensor:
        floats = [ops.cast(x, self.attention.compute_dtype) for x in inputs]
        scores = attention_scores(self.attention, query=floats[0], key=floats[-1])
        is_open = _open_pairs(scores, mask, use_causal_mask)
        scores = select(is_open, scores, ops.full_like(scores, -math.inf))
        is_highest = ops.equal(scores, ops.max(scores, axis=-1, keepdims=True)) & is_open
        is_highest_number = ops.cast(is_highest, dtype_of(scores))

        values = inputs[1]
        picked = ops.take_along_axis(values, highest(is_highest_number)[..., None], axis=-2)
        differs = ops.any(ops.not_equal(values[:, None], picked[:, :, None]), axis=-1)
        is_tied = ops.sum(is_highest_number, axis=-1, keepdims=True) > 1
        is_undecided = is_highest & ((is_tied & differs) | ops.isinf(scores))
        is_undecided |= ops.isnan(scores)

        is_answered = ops.any(is_open, axis=-1, keepdims=True)
        picked = select(is_answered, picked, ops.zeros_like(picked))
        advice = f"In '{self.name}', the highest score is not finite, or different values have it."
        picked = refuse_rows(picked, any_in_row(is_undecided), "needs one row to pick", advice)
        return (picked, is_highest_number) if return_attention_scores else picked

    def compute_mask(self, inputs: list[Tensor], previous_mask: Any) -> Tensor | None:
        return self.attention.compute_mask(inputs, previous_mask)

    def get_config(self) -> dict[str, Any]:
        attention = keras.saving.serialize_keras_object(self.attention)
        return {**super().get_config(), "attention": attention}


def _open_pairs(scores: Tensor, mask: list[Tensor] | None, is_causal: bool) -> Tensor:
    """Which values each query may pick. Keras scores the others -1e9, which may be the highest."""
    is_open = ops.ones_like(scores, dtype="bool")
    for part, axis in zip(mask or (), (-1, -2), strict=False):  # of the queries, and the values
        if part is not None:
            is_open &= ops.expand_dims(ops.cast(part, "bool"), axis)
    if is_causal:
        queries, values = ops.shape(scores)[-2:]
        is_open &= ops.arange(values) <= ops.arange(queries)[:, None]
    return is_open
