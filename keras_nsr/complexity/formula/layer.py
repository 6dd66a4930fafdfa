"""A complexity formula as a layer."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core.numerics import Shape, Tensor, float_dtype
from keras_nsr._core.symbols import as_number
from keras_nsr.complexity.formula.bounds import printable
from keras_nsr.complexity.formula.compute import compute
from keras_nsr.complexity.formula.parse import N, parameter_names, parse
from keras_nsr.layers.base import NumericLayer, register

_MAX_WHOLE_PARAMETER = 1e6  # every large float32 is whole, which says nothing about its last digits


@register
class Formula(NumericLayer):
    """A formula in the size `n`, in which every other name is a trainable parameter.

    It maps sizes of any shape to values, elementwise. The paper's families are `n^a + b`,
    `n^c*log2(n)^d + b`, `n^a + n^c*log2(n)^d + b` and `a*n^2 + b*n + c`. The text is parsed with
    an allow-list and never run, also when it comes from a saved model.

    Values are float32, even under mixed precision; float64 for float64 and 32- or 64-bit integer
    sizes, or with `dtype="float64"`. Whole powers are products, so they are exact as far as that
    type reaches. Zero to a fractional or learned power is 0 (1 to the power 0), which keeps
    `log2(n)^d` and its gradients finite at `n = 1`. Gradients pass straight through `ceil` and
    `floor`.

    Args:
        text: Up to 500 characters of numbers, names, `+ - * / // ** ^`, and calls of `log`, `ln`,
            `log2`, `log10`, `sqrt`, `exp`, `ceil`, `floor`, `min`, `max` and `abs`.
        initial: Starting values by name. The other parameters start at 1.

    Attributes:
        expression: The formula in sympy, with its parameters free.
        values: The parameters' current values, by name. The weights are in this, sorted, order.
        fitted: The formula in sympy, with those values.

    Raises:
        TypeError: If `text` is not a string, or `initial` is not a dict.
        ValueError: If `text` is not such a formula, or `initial` holds an unknown name or a value
            that is not a finite number.

    Examples:
        >>> formula = keras_nsr.Formula("n^a + b", initial={"a": 2})
        >>> keras.ops.convert_to_numpy(formula(np.array([1, 4, 10]))).tolist()
        [2.0, 17.0, 101.0]
        >>> formula.assign(b=0.5)
        >>> formula.fitted
        n**2 + 0.5
    """

    def __init__(
        self, text: str, *, initial: Mapping[str, float] | None = None, **kwargs: Any
    ) -> None:
        expression = parse(text)
        super().__init__(**kwargs)
        self.text = text
        self.expression = expression
        self._names = tuple(parameter_names(expression))
        self.initial = self._checked("initial", {} if initial is None else initial)
        self._parameter_weights = [
            self.add_full_weight(name, (), keras.initializers.Constant(self.initial.get(name, 1.0)))
            for name in self._names
        ]
        self.built = True

    def __call__(self, inputs: Tensor | float | range, *args: Any, **kwargs: Any) -> Tensor:
        # Keras refuses a plain number, and would take a list for several inputs.
        if all(isinstance(x, numbers.Real | range) for x in keras.tree.flatten(inputs)):
            inputs = np.asarray(inputs)
        return super().__call__(inputs, *args, **kwargs)

    def call(self, inputs: Tensor) -> Tensor:
        sizes = ops.cast(inputs, self._output_dtype(inputs))
        return compute(self.expression, {"n": sizes, **self._weights_by_name()})

    @property
    def values(self) -> dict[str, float]:
        # Through text, so that a float32 0.1 reads 0.1.
        weights = self._weights_by_name().items()
        return {name: float(str(ops.convert_to_numpy(weight))) for name, weight in weights}

    @property
    def fitted(self) -> sympy.Expr:
        return substitute(self.expression, self.values)

    def assign(self, values: Mapping[str, float] | None = None, /, **more: float) -> None:
        """Sets parameters, from a dict or from keywords. The others keep their values.

        Raises:
            TypeError: If `values` is not a dict.
            ValueError: For an unknown name, or a value that is not a finite number. Nothing is
                set then.
        """
        given = self._checked("values", {} if values is None else values)
        given |= self._checked("values", more)
        weights = self._weights_by_name()
        for name, value in given.items():
            weights[name].assign(np.float64(value))

    def formula(self, inputs: np.ndarray) -> np.ndarray:
        fitted = self.fitted
        return np.frompyfunc(lambda size: fitted.xreplace({N: as_number(size)}), 1, 1)(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def compute_output_spec(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(inputs.shape, self._output_dtype(inputs))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "text": self.text, "initial": dict(self.initial)}

    def __repr__(self) -> str:
        return f"<Formula {self.text!r}, name={self.name}, values={self.values}>"

    def _weights_by_name(self) -> dict[str, keras.Variable]:
        return dict(zip(self._names, self._parameter_weights, strict=True))

    def _output_dtype(self, inputs: Tensor) -> str:
        return "float64" if self.variable_dtype == "float64" else float_dtype(inputs)

    def _checked(self, argument: str, values: Mapping[str, float]) -> dict[str, float]:
        if not isinstance(values, Mapping):
            raise TypeError(f"`{argument}` must be a dict. Received: {argument}={values!r}")
        for name, value in values.items():
            if name not in self._names:
                raise ValueError(
                    f"{name!r} is not a parameter of {self.text!r}, whose parameters are "
                    f"{list(self._names)}."
                )
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            if not (is_number and math.isfinite(value)):
                raise ValueError(f"`{name}` must be a finite number. Received: {name}={value!r}")
        return {name: float(value) for name, value in values.items()}


def substitute(expression: sympy.Expr, values: Mapping[str, float | sympy.Expr]) -> sympy.Expr:
    """`expression` with numbers for its parameters; whole numbers become integers."""
    numbers_by_symbol = {sympy.Symbol(name): _to_sympy(value) for name, value in values.items()}
    return printable(expression.xreplace(numbers_by_symbol))


def _to_sympy(value: float | sympy.Expr) -> sympy.Expr:
    if isinstance(value, float) and value.is_integer() and abs(value) <= _MAX_WHOLE_PARAMETER:
        return sympy.Integer(int(value))
    return sympy.Number(value)
