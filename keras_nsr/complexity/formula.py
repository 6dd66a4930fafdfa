"""A complexity formula as a layer, and its value in `keras.ops` or in NumPy."""

import math
import numbers
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from types import ModuleType
from typing import Any

import keras
import numpy as np
import scipy.special
import sympy
from keras import ops
from numpy.typing import ArrayLike, NDArray

from keras_nsr._core.numerics import Shape, Tensor, float_dtype
from keras_nsr._core.symbols import as_number
from keras_nsr.complexity.bounds import printable
from keras_nsr.complexity.parse import N, parameter_names, parse
from keras_nsr.layers.base import NumericLayer, register

_MAX_WHOLE_PARAMETER = 1e6  # every large float32 is whole, which says nothing about its last digits

# How far from a whole number the argument of `floor` or `ceil` still counts as that number.
_ROUNDING_ERROR = 1.5  # in machine epsilons: half of one each for two logarithms and their quotient
_MAX_ROUNDING_ERROR = 1e-4  # among large numbers, that many epsilons would swallow real fractions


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


def compute(expression: sympy.Expr, values: Mapping[str, Tensor]) -> Tensor:
    """`expression` on tensors, elementwise, with the shape of `values["n"]`.

    Gradients pass straight through `ceil` and `floor`.

    Args:
        expression: A parsed formula.
        values: The sizes under `"n"`, and each parameter under its name.

    Returns:
        A float32 tensor, or a float64 one if any of the values holds numbers that float32 cannot.

    Raises:
        ValueError: If a value is missing, or `expression` holds a function that `parse` refuses.
    """
    tensors = {name: ops.convert_to_tensor(value) for name, value in values.items()}
    dtype = float_dtype(*tensors.values())
    tensors = {name: ops.cast(value, dtype) for name, value in tensors.items()}
    evaluator = _Evaluator(ops, dtype, ops.convert_to_tensor, ops.stop_gradient, tensors)
    return evaluator.run(expression)


def compute_numpy(expression: sympy.Expr, values: Mapping[str, ArrayLike]) -> NDArray[np.float64]:
    """`compute` in float64 NumPy, giving NaN or infinity without a warning."""
    arrays = {name: np.asarray(value, "float64") for name, value in values.items()}
    evaluator = _Evaluator(np, "float64", np.asarray, np.asarray, arrays)
    with np.errstate(all="ignore"):
        return evaluator.run(expression)


@dataclass
class _Evaluator:
    """Walks an expression with the array library `xp`, which is `keras.ops` or NumPy."""

    xp: ModuleType
    dtype: str
    convert: Callable[..., Tensor]
    stop_gradient: Callable[[Tensor], Tensor]
    values: dict[str, Tensor]

    def run(self, expression: sympy.Expr) -> Tensor:
        return self.value(expression) + self.xp.zeros_like(self.values["n"])

    def constant(self, number: float | sympy.Expr) -> Tensor:
        return self.convert(float(number), dtype=self.dtype)

    def value(self, node: sympy.Expr) -> Tensor:
        xp = self.xp
        if node.is_Symbol:
            if node.name not in self.values:
                raise ValueError(f"The formula needs a value for `{node.name}`.")
            return self.values[node.name]
        if node.is_number:
            return self.constant(node)
        if node.is_Pow:
            return self.power(self.value(node.base), node.exp)
        if node.is_Mul:
            return self.product(node)
        parts = [self.value(part) for part in node.args]
        match type(node).__name__:
            case "Add":
                return reduce(operator.add, parts)
            case "Min":
                return reduce(xp.minimum, parts)
            case "Max":
                return reduce(xp.maximum, parts)
            case "log" | "exp" | "Abs" as name:
                return getattr(xp, name.lower())(*parts)
            case "factorial" if xp is np:  # only a fitted law has one
                return scipy.special.gamma(parts[0] + 1)
            case "floor":
                return self.rounded(xp.floor, *parts)
            case "ceiling":
                return self.rounded(xp.ceil, *parts)
        raise ValueError(f"A formula cannot hold {type(node).__name__}. Received: {node}")

    def product(self, node: sympy.Expr) -> Tensor:
        """Divides last, so that `n/3` is as exact as division is."""
        numerators, denominators = [], []
        for factor in node.args:
            if factor.is_Rational:
                numerators.append(self.constant(factor.p))
                denominators.append(self.constant(factor.q))
            elif factor.is_Pow and factor.exp.is_Integer and factor.exp < 0:
                denominators.append(self.value(1 / factor))
            else:
                numerators.append(self.value(factor))
        numerator = reduce(operator.mul, numerators or [self.constant(1)])
        if not denominators:
            return numerator
        return numerator / reduce(operator.mul, denominators)

    def power(self, base: Tensor, exponent: sympy.Expr) -> Tensor:
        if exponent.is_Number and float(exponent).is_integer():  # a product is exact
            result = reduce(operator.mul, [base] * abs(int(exponent)), self.constant(1))
            return 1 / result if exponent < 0 else result
        # A base of zero, as in `log2(1)**d`, would put log(0) into the gradient.
        xp = self.xp
        zero, one = self.constant(0), self.constant(1)
        power = self.value(exponent)
        is_zero = xp.equal(base, zero)
        safe_base = xp.where(is_zero, one, base)
        at_zero = xp.where(xp.equal(power, zero), one, zero)
        return xp.where(is_zero, at_zero, xp.power(safe_base, power))

    def rounded(self, direction: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """A rounding error must not tip `ceil(log2(8))` over to 4."""
        xp = self.xp
        fixed = self.stop_gradient(x)
        nearest = xp.round(fixed)
        error = _ROUNDING_ERROR * self.constant(np.finfo(self.dtype).eps) * xp.abs(fixed)
        tolerance = xp.minimum(error, self.constant(_MAX_ROUNDING_ERROR))
        is_whole = xp.abs(fixed - nearest) <= tolerance
        straight_through = x - fixed  # zero, with the gradient of `x`
        return xp.where(is_whole, nearest, direction(fixed)) + straight_through
