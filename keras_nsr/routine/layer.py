"""The layer that `harden` puts in place of a soft one."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np
import sympy
from keras import ops, tree

from keras_nsr._core import checks
from keras_nsr._core.base_layer import FullPrecisionLayer, register
from keras_nsr._core.failure import warn
from keras_nsr._core.numerics import Shape, Tensor
from keras_nsr._core.symbols import columns, substituted
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.rows import activated, on_last_axis
from keras_nsr.routine.scope import NO_SCOPE, Scope
from keras_nsr.routine.values import Value, Verdict, all_to_floats, as_numbers, to_tensors


@register
class Exact(FullPrecisionLayer):
    """Computes one formula per output, reading only the columns that it names.

    It has no weights: the formulas are its config. Make one with `Exact.of`.

    On integers of any dtype, sums, products, comparisons, remainders and the floors of quotients
    are exact at any size. Whole results come out as int64, and one that int64 cannot hold is an
    error; under XLA, which cannot raise one, it is int64's limit. Other results are float32, or
    float64 for inputs that float32 cannot hold. On floats, each operation is rounded as it is in
    NumPy. A condition gives 1 or 0, and NaN if it depends on a NaN.

    Args:
        routine: What it computes, or the JSON text of that.
        activation: Applied to the formulas' values, in the layer's compute dtype.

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
        routine: Routine | str,
        *,
        activation: str | Callable[[Tensor], Tensor] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.routine = routine if isinstance(routine, Routine) else Routine.from_json(routine)
        if self.routine.states:
            raise ValueError("A routine with states is the body of a loop. Use `ExactCell`.")
        self.activation = keras.activations.get(activation)
        self.width, self.units = len(self.routine.inputs), len(self.routine.outputs)

    @classmethod
    def of(
        cls,
        formulas: Sequence[sympy.Basic],
        width: int,
        *,
        activation: str | Callable[[Tensor], Tensor] | None = None,
        **kwargs: Any,
    ) -> Self:
        """The layer for sympy formulas over its `width` columns, `x0`, `x1`, ...

        The other arguments are the class's.

        Returns:
            A layer with one output for each formula.

        Raises:
            ValueError: For a function that has no exact form, or a symbol that is no column.
        """
        if any(isinstance(formula, bool) for formula in formulas):
            warn("A formula is just True or False, as `a == b` is in sympy. Write `Eq(a, b)`.")
        inputs = columns(checks.positive_int("width", width))
        outputs = [_with_plain_symbols(sympy.sympify(formula, strict=True)) for formula in formulas]
        return cls(Routine.of(inputs, outputs), activation=activation, **kwargs)

    def build(self, input_shape: Shape | list[Shape]) -> None:
        self.built = True

    def call(self, inputs: Tensor | list[Tensor]) -> Tensor:
        results = self._run(inputs)
        numbers = as_numbers(results, self.compute_dtype)
        if self.activation is not keras.activations.linear:
            floats = [ops.cast(*all_to_floats(number), self.compute_dtype) for number in numbers]
            return self.activation(side_by_side(floats))
        if all(isinstance(result, Verdict) for result in results):
            return side_by_side(numbers)
        return side_by_side(to_tensors(numbers))

    def evaluate(self, inputs: Tensor | list[Tensor]) -> list[Value]:
        """Each formula's value, of shape `(..., 1)`, before it is fitted into a dtype."""
        return as_numbers(self._run(inputs), self.compute_dtype)

    def _run(self, inputs: Tensor | list[Tensor]) -> list[Value | Verdict]:
        tensors = tree.flatten(inputs)
        if (width := sum(tensor.shape[-1] for tensor in tensors)) != self.width:
            raise ValueError(
                f"Layer '{self.name}' expects axis -1 of its input to have {self.width} columns. "
                f"Received: {width}"
            )
        return self.routine.run(tensors)

    def formula(self, inputs: np.ndarray | list[np.ndarray], scope: Scope = NO_SCOPE) -> np.ndarray:
        def of_row(row: np.ndarray) -> list[sympy.Basic]:
            return activated(self.activation, self.routine.formulas(row, scope))

        if self.routine.steps:
            scope.prefer_assignments()
        return on_last_axis(of_row, np.concatenate(tree.flatten(inputs), axis=-1))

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
            "routine": self.routine.to_json(),
            "activation": keras.activations.serialize(self.activation),
        }


def side_by_side(columns: list[Tensor]) -> Tensor:
    return columns[0] if len(columns) == 1 else ops.concatenate(columns, axis=-1)


def _with_plain_symbols(formula: sympy.Basic) -> sympy.Basic:
    """A column is known by its name alone, whatever assumptions its symbol has."""
    plain = {symbol: sympy.Symbol(symbol.name) for symbol in formula.free_symbols}
    return substituted(formula, plain) if plain.keys() != set(plain.values()) else formula
