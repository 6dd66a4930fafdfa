"""A parsed formula's value, in `keras.ops` or in NumPy."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from types import ModuleType

import numpy as np
import scipy.special
import sympy
from keras import ops
from numpy.typing import ArrayLike, NDArray

from keras_nsr._core.numerics import Tensor, float_dtype

# How far from a whole number the argument of `floor` or `ceil` still counts as that number.
_ROUNDING_ERROR = 1.5  # in machine epsilons: half of one each for two logarithms and their quotient
_MAX_ROUNDING_ERROR = 1e-4  # among large numbers, that many epsilons would swallow real fractions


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
