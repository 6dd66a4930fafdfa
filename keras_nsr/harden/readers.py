"""The exact forms of `Symbols` and `Numeral`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core.base_layer import FullPrecisionLayer, checked_layer, register
from keras_nsr._core.failure import refuse_rows
from keras_nsr._core.numerics import Shape, Tensor, by_row, constant, matmul, widest
from keras_nsr._core.tokens import highest, mask_of_rows, one_hot
from keras_nsr.harden.value_tables import ExactValues
from keras_nsr.routine.rows import numbers, on_last_axis, one_hot_row

# In place of a symbol's number: training has left it spare, or only `harden`'s data has lacked it.
DROPPED, REFUSED = -1, -2


@register
class ExactSymbols(FullPrecisionLayer):
    """Gives 1 for the number of the symbol with the highest score, which is linear in its input.

    Args:
        numbers: For each symbol, its place in the output, or `DROPPED`, or `REFUSED`.

    Examples:
        >>> tuple(ExactSymbols([0, 1, 0, -1])(np.ones((5, 8))).shape)
        (5, 4)
    """

    reads_symbols = True
    gives_values = False

    def __init__(self, numbers: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.numbers = tuple(numbers)
        self.count = len(numbers)

    def build(self, input_shape: Shape) -> None:
        self.input_spec = keras.InputSpec(axes={-1: input_shape[-1]})
        self.kernel = self.add_weight((input_shape[-1], self.count), "zeros", name="kernel")
        self.bias = self.add_weight((self.count,), "zeros", name="bias")

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        scores = self.scores(inputs)
        return self._checked(
            one_hot(self.numbers_for(scores), self.count, self.dtype), scores, mask
        )

    def scores(self, inputs: Tensor, mask: Tensor = None, training: bool | None = None) -> Tensor:
        """The logits of the symbols, before they are numbered."""
        rows = ops.reshape(ops.cast(inputs, self.dtype), (-1, inputs.shape[-1]))
        is_unused = constant(np.equal(self.numbers, DROPPED), "bool")
        bias = ops.where(is_unused, -1e30, ops.convert_to_tensor(self.bias))
        scores = matmul(rows, self.kernel) + bias
        return ops.reshape(scores, (*ops.shape(inputs)[:-1], self.count))

    def numbers_for(self, scores: Tensor) -> Tensor:
        return ops.take(constant(self.numbers, "int32"), highest(scores))

    def _checked(self, outputs: Tensor, scores: Tensor, mask: Tensor | None) -> Tensor:
        is_bad = ops.logical_not(ops.all(ops.isfinite(scores), axis=-1))
        advice = f"The layer '{self.name}' got a NaN or an infinity."
        outputs = refuse_rows(outputs, is_bad, "needs a symbol that cannot be read", advice)
        if REFUSED not in self.numbers:
            return outputs
        is_new = ops.equal(self.numbers_for(scores), REFUSED)
        if mask is not None:
            is_new = ops.logical_and(is_new, by_row(ops.cast(mask, "bool"), is_new))
        advice = (
            f"The layer '{self.name}' read none such in the data of `harden`. Give that all kinds."
        )
        return refuse_rows(outputs, is_new, "needs a symbol that is new", advice)

    def of_symbol(self) -> keras.Layer:
        """A layer from a symbol's number to what this one gives for it."""
        return OneHotSymbol(self.count, dtype=self.dtype)

    def readings(self) -> list[sympy.Basic]:
        """What it can read, in rising order."""
        return [sympy.Integer(number) for number in sorted(set(self.numbers) - {DROPPED, REFUSED})]

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return mask_of_rows(previous_mask, 2)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.count)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "numbers": list(self.numbers)}


@register
class ExactNumeral(ExactSymbols):
    """Gives the value of the symbol with the highest score, in the widest floats.

    Args:
        numbers: For each symbol, its key in `values`, or `DROPPED`, or `REFUSED`.
        values: From that key to a value.

    Examples:
        >>> import sympy
        >>> doubled = ExactValues(keras_nsr.Exact.of([2 * sympy.Symbol("x0")], width=1))
        >>> float(ExactNumeral([3, 4], doubled)(np.ones((1, 8)))[0, 0])
        6.0
    """

    gives_values = True

    def __init__(
        self, numbers: Sequence[int], values: ExactValues | dict[str, Any], **kwargs: Any
    ) -> None:
        super().__init__(numbers, **kwargs)
        self.values = checked_layer("values", values)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.values.build((*input_shape[:-1], 1))

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        scores = self.scores(inputs)
        keys = ops.expand_dims(ops.maximum(self.numbers_for(scores), 0), -1)
        return self._checked(self.values(keys), scores, mask)

    def of_symbol(self) -> keras.Layer:
        return self.values

    def readings(self) -> list[sympy.Basic]:
        keys = np.array(super().readings(), "int32")[:, None]
        values = ops.convert_to_numpy(self.values(keys))
        return list(numbers(np.unique(values)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], 1)

    def compute_output_spec(self, inputs: Tensor, mask: Tensor = None) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), widest("float"))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "values": keras.saving.serialize_keras_object(self.values)}


class OneHotSymbol(FullPrecisionLayer):
    """From a symbol's number, `(..., 1)`, to a row of `count` with a 1 in that place."""

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count = count

    def call(self, inputs: Tensor) -> Tensor:
        return one_hot(ops.cast(inputs[..., 0], "int32"), self.count, self.compute_dtype)

    def formula(self, inputs: np.ndarray) -> np.ndarray:
        return on_last_axis(lambda row: one_hot_row(row[0], self.count), inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.count)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "count": self.count}
