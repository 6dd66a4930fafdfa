"""The layer that `harden` puts in place of a soft one."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_nsr._core.numerics import Shape, Tensor, dtype_of
from keras_nsr.symbolic import activations, expression
from keras_nsr.symbolic.evaluate import evaluate, promote
from keras_nsr.symbolic.rows import on_last_axis


@keras.saving.register_keras_serializable(package="keras_nsr")
class Exact(keras.layers.Layer):
    """Computes one formula per output, reading only the columns that it names.

    It has no weights: the formulas are its config. Comparisons happen in the inputs' own dtypes
    and give 0 or 1. Sums of integers stay integers; other arithmetic is done in float32, or in
    float64 for inputs that float32 cannot hold.

    Args:
        formulas: JSON text, as written by `Exact.of`.
        width: The number of input columns.
        activation: Applied to the formulas' values.

    Input shape: `(..., width)`, or a list of tensors, of any dtypes, whose widths add up to it.
    Output shape: `(..., formulas)`.
    """

    def __init__(self, formulas: str, width: int, *, activation: Any = None, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True
        self.formulas = formulas
        self.width = width
        self.activation = keras.activations.get(activation)
        trees = json.loads(formulas)
        if max(map(expression.check_tree, trees)) > width:
            raise ValueError(f"The formulas read more than the layer's {width} columns.")
        self.units = len(trees)

    @classmethod
    def of(cls, formulas: Sequence[Any], width: int, **options: Any) -> "Exact":
        """From sympy formulas over `x0`, `x1`, ..."""
        return cls(json.dumps([expression.to_tree(f) for f in formulas]), width, **options)

    def build(self, input_shape: Any) -> None:
        self.built = True

    def call(self, inputs: Any) -> Tensor:
        parts = tree.flatten(inputs)
        places = [(part, i) for part in parts for i in range(part.shape[-1])]
        if len(places) != self.width:
            raise ValueError(
                f"Layer '{self.name}' expects axis -1 of its input to have {self.width} columns. "
                f"Received: {len(places)}"
            )

        @cache
        def column(index: int) -> Tensor:
            part, i = places[index]
            values = ops.expand_dims(part[..., i], -1)  # TensorFlow copies `i : i + 1` row by row
            return ops.cast(values, "int32") if dtype_of(part) == "bool" else values

        values = [self._as_tensor(evaluate(t, column), column) for t in json.loads(self.formulas)]
        outputs = values[0] if len(values) == 1 else ops.concatenate(promote(values), axis=-1)
        if self.activation is keras.activations.linear:
            return outputs
        return self.activation(ops.cast(outputs, self.compute_dtype))

    def _as_tensor(self, value: Any, column: Any) -> Tensor:
        if isinstance(value, bool):
            return ops.full_like(column(0), float(value), self.compute_dtype)
        if isinstance(value, int | float):
            return sum(promote([ops.zeros_like(column(0)), value]))
        return ops.cast(value, self.compute_dtype) if dtype_of(value) == "bool" else value

    def formula(self, inputs: Any) -> np.ndarray:
        def of_row(row: np.ndarray) -> list[Any]:
            values = [expression.from_tree(t, list(row)) for t in json.loads(self.formulas)]
            return activations.apply(self.activation, values)

        return on_last_axis(of_row, np.concatenate(tree.flatten(inputs), axis=-1))

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        return tree.flatten(previous_mask)[0]

    def compute_output_shape(self, input_shape: Any) -> Shape:
        first = input_shape[0] if isinstance(input_shape[0], list | tuple) else input_shape
        return (*first[:-1], self.units)

    def compute_output_spec(self, inputs: Any) -> Any:
        # Traces `call`, because the dtype depends on the inputs' dtypes.
        return keras.Operation.compute_output_spec(self, inputs)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "formulas": self.formulas,
            "width": self.width,
            "activation": keras.activations.serialize(self.activation),
        }
