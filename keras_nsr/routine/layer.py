"""The layer that `harden` puts in place of a soft one."""

import json
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any, Self

import keras
import numpy as np
import sympy
from keras import ops, tree

from keras_nsr._core import checks
from keras_nsr._core.base_layer import FullPrecisionLayer, register
from keras_nsr._core.failure import warn
from keras_nsr._core.numerics import Shape, Tensor
from keras_nsr.routine import activations, expression, values
from keras_nsr.routine.evaluate import Evaluator
from keras_nsr.routine.expression import Tree
from keras_nsr.routine.rows import on_last_axis
from keras_nsr.routine.values import Value

_VERSION = 2


@register
class Exact(FullPrecisionLayer):
    """Computes one formula per output, reading only the columns that it names.

    It has no weights: the formulas are its config. Make one with `Exact.of`.

    On integers of any dtype, sums, products and comparisons are exact at any size. Whole results
    come out as int64, and one that int64 cannot hold is an error; under XLA, which cannot raise
    one, it is int64's limit. Other results are float32, or float64 for inputs that float32 cannot
    hold. On floats, each operation is rounded as it is in NumPy. A condition gives 1 or 0, and
    NaN if it depends on a NaN.

    Args:
        formulas: JSON text, as written by `Exact.of`.
        width: The number of input columns.
        activation: Applied to the formulas' values, in the layer's compute dtype.
        version: Of the formulas' meaning. A layer saved by 0.1.0 loads with 1, in which a product
            of integers comes out as floats, and a large whole constant stands for the float that
            prints as it.

    Input shape: `(..., width)`, or a list of tensors, of any dtypes, whose widths add up to it.
    Output shape: `(..., formulas)`.

    Examples:
        >>> import sympy
        >>> a, b, c = sympy.symbols("x:3")
        >>> layer = keras_nsr.Exact.of([a + b > c], width=3)
        >>> float(layer(np.array([[2**62, 2**62, 2**63 - 1]]))[0, 0])
        1.0
    """

    def __init__(
        self,
        formulas: str,
        width: int,
        *,
        activation: str | Callable[[Tensor], Tensor] | None = None,
        version: int = _VERSION,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.formulas = formulas
        self.width = checks.positive_int("width", width)
        self.activation = keras.activations.get(activation)
        self.version = checks.positive_int("version", version)
        if version > _VERSION:
            raise ValueError(f"This layer has version {version}. Upgrade keras-nsr to load it.")
        trees = self.trees()
        if not isinstance(trees, list) or not trees:
            raise ValueError(f"`formulas` must hold at least one formula. Received: {formulas!r}")
        if max(map(expression.check_tree, trees)) > self._readable_columns():
            raise ValueError(f"The formulas read more than the layer's {width} columns.")
        self.units = len(trees)

    @classmethod
    def of(
        cls,
        formulas: Sequence[sympy.Basic],
        width: int,
        *,
        activation: str | Callable[[Tensor], Tensor] | None = None,
        **kwargs: Any,
    ) -> Self:
        """The layer for sympy formulas over `x0`, `x1`, ... The other arguments are the class's.

        Returns:
            A layer with one output for each formula.

        Raises:
            ValueError: For a function that has no exact form, or a symbol that is no column.
        """
        if any(isinstance(formula, bool) for formula in formulas):
            warn("A formula is just True or False, as `a == b` is in sympy. Write `Eq(a, b)`.")
        text = expression.to_json([sympy.sympify(formula, strict=True) for formula in formulas])
        return cls(text, width, activation=activation, **kwargs)

    def trees(self) -> list[Tree]:
        return json.loads(self.formulas)

    def _readable_columns(self) -> int:
        return self.width

    def build(self, input_shape: Shape | list[Shape]) -> None:
        self.built = True

    def call(self, inputs: Tensor | list[Tensor]) -> Tensor:
        results = self.evaluate(inputs)
        if self.activation is not keras.activations.linear:
            floats = [values.to_floats(r, values.common_float_dtype(r)) for r in results]
            outputs = [ops.cast(column, self.compute_dtype) for column in floats]
            return self.activation(_side_by_side(outputs))
        if all(map(expression.is_condition, self.trees())):
            return _side_by_side(results)
        return _side_by_side(values.to_tensors(results))

    def evaluate(self, inputs: Tensor | list[Tensor]) -> list[Value]:
        """Each formula's value, of shape `(..., 1)`, before it is fitted into a dtype."""
        evaluator = self._evaluator(inputs)
        return [self._value(formula, evaluator) for formula in self.trees()]

    def _evaluator(self, inputs: Tensor | list[Tensor]) -> Evaluator:
        places = [(part, i) for part in tree.flatten(inputs) for i in range(part.shape[-1])]
        if len(places) != self.width:
            raise ValueError(
                f"Layer '{self.name}' expects axis -1 of its input to have {self.width} columns. "
                f"Received: {len(places)}"
            )

        @cache
        def column(index: int) -> Value:
            part, i = places[index]
            if part.shape[-1] > 1:  # TensorFlow would copy the slice `i : i + 1` row by row
                part = ops.expand_dims(part[..., i], -1)
            return values.from_tensor(part)

        return Evaluator(column, self.version)

    def _value(self, formula: Tree, evaluator: Evaluator) -> Value:
        if isinstance(formula, bool):
            return values.to_floats(evaluator.spread(Fraction(formula)), self.compute_dtype)
        if expression.is_condition(formula):
            return evaluator.verdict(formula).to_floats(self.compute_dtype)
        value = evaluator.value(formula)
        if isinstance(value, Fraction):
            return evaluator.spread(value)
        if self.version == 1 and expression.multiplies_columns(formula):
            dtype = values.common_float_dtype(value)
            values.warn_if_rounded(value, dtype)
            return values.to_floats(value, dtype)
        return value

    def formula(self, inputs: np.ndarray | list[np.ndarray]) -> np.ndarray:
        return on_last_axis(self._formulas_of_row, np.concatenate(tree.flatten(inputs), axis=-1))

    def _formulas_of_row(self, row: np.ndarray) -> list[sympy.Basic]:
        formulas = [expression.from_tree(formula, list(row)) for formula in self.trees()]
        return activations.apply(self.activation, formulas)

    def compute_mask(self, inputs: Tensor | list[Tensor], previous_mask: Tensor) -> Tensor:
        return tree.flatten(previous_mask)[0]

    def compute_output_shape(self, input_shape: Any) -> Shape:
        first = input_shape[0] if isinstance(input_shape[0], list | tuple) else input_shape
        return (*first[:-1], self.units)

    def compute_output_spec(self, inputs: Tensor | list[Tensor]) -> keras.KerasTensor:
        # Traces `call`, because the dtype depends on the inputs' dtypes.
        return keras.Operation.compute_output_spec(self, inputs)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "formulas": self.formulas,
            "width": self.width,
            "activation": keras.activations.serialize(self.activation),
            "version": self.version,
        }


def _side_by_side(columns: list[Tensor]) -> Tensor:
    return columns[0] if len(columns) == 1 else ops.concatenate(columns, axis=-1)
