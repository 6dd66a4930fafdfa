"""A parsed formula's value, in `keras.ops` or in NumPy."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import sympy
from keras import ops

from keras_nsr._core.numerics import Tensor, float_dtype


def compute(expression: sympy.Expr, values: Mapping[str, Tensor]) -> Tensor:
    """`expression` on tensors, elementwise, with the shape of `values["n"]`.

    The result is float32, or float64 if any of the values holds numbers that float32 cannot.
    Gradients pass straight through `ceil` and `floor`.
    """
    tensors = {name: ops.convert_to_tensor(value) for name, value in values.items()}
    dtype = float_dtype(*tensors.values())
    tensors = {name: ops.cast(value, dtype) for name, value in tensors.items()}
    return _Evaluator(ops, dtype, ops.convert_to_tensor, ops.stop_gradient, tensors).run(expression)


def compute_numpy(expression: sympy.Expr, values: Mapping[str, Any]) -> np.ndarray:
    """The same in float64 NumPy, giving NaN or infinity without a warning."""
    arrays = {name: np.asarray(value, "float64") for name, value in values.items()}
    with np.errstate(all="ignore"):
        return _Evaluator(np, "float64", np.asarray, np.asarray, arrays).run(expression)


@dataclass
class _Evaluator:
    xp: Any
    dtype: str
    convert: Callable[..., Tensor]
    stop_gradient: Callable[[Tensor], Tensor]
    values: dict[str, Tensor]

    def run(self, expression: sympy.Expr) -> Tensor:
        return self.value(expression) + self.xp.zeros_like(self.values["n"])

    def constant(self, number: Any) -> Tensor:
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
            case "floor":
                return self.rounded(xp.floor, *parts)
            case "ceiling":
                return self.rounded(xp.ceil, *parts)
        raise ValueError(f"A formula cannot hold {type(node).__name__}. Received: {node}")

    def product(self, node: sympy.Expr) -> Tensor:
        """Divides last, so that `n/3` is as exact as division is."""
        above, below = [], []
        for factor in node.args:
            if factor.is_Rational:
                above.append(self.constant(factor.p))
                below.append(self.constant(factor.q))
            elif factor.is_Pow and factor.exp.is_Integer and factor.exp < 0:
                below.append(self.value(1 / factor))
            else:
                above.append(self.value(factor))
        result = reduce(operator.mul, above or [self.constant(1)])
        return result / reduce(operator.mul, below) if below else result

    def power(self, base: Tensor, exponent: sympy.Expr) -> Tensor:
        if exponent.is_Number and float(exponent).is_integer():
            result = reduce(operator.mul, [base] * abs(int(exponent)), self.constant(1))
            return 1 / result if exponent < 0 else result
        # A base of zero, as in `log2(1)**d`, would put log(0) into the gradient.
        xp, zero, one = self.xp, self.constant(0), self.constant(1)
        is_zero, power = xp.equal(base, zero), self.value(exponent)
        at_zero = xp.where(xp.equal(power, zero), one, zero)
        return xp.where(is_zero, at_zero, xp.power(xp.where(is_zero, one, base), power))

    def rounded(self, direction: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """A rounding error must not tip `ceil(log2(8))` over to 4."""
        xp, fixed = self.xp, self.stop_gradient(x)
        nearest = xp.round(fixed)
        error = 1.5 * self.constant(np.finfo(self.dtype).eps) * xp.abs(fixed)
        is_whole = xp.abs(fixed - nearest) <= xp.minimum(error, self.constant(1e-4))
        return xp.where(is_whole, nearest, direction(fixed)) + (x - fixed)
