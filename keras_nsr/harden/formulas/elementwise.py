"""Formulas for the functions of `keras.ops` that work entry by entry."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import sympy
from keras import layers, ops

from keras_nsr._core.numerics import constant
from keras_nsr._core.symbols import (
    Round,
    absolute,
    as_number,
    as_truth,
    built,
    by_cases,
    clipped,
    exp,
    if_else,
    is_boolean,
    maximum,
    minimum,
    piecewise,
    tanh,
)
from keras_nsr._keras import CAST_OPERATIONS
from keras_nsr.harden.formulas.axes import hidden_axes
from keras_nsr.harden.protocol import register_layer
from keras_nsr.routine.rows import ACTIVATIONS, is_row, numbers, sigmoid

Function = Callable[..., sympy.Basic]

# All by the names of their operations' classes.
ON_NUMBERS: dict[str, Function] = {
    "Abs": absolute,
    "Absolute": absolute,
    "Add": operator.add,
    "Ceil": sympy.ceiling,
    "Cos": sympy.cos,
    "Divide": operator.truediv,
    "Exp": exp,
    "Floor": sympy.floor,
    "FloorDivide": lambda a, b: sympy.floor(a / b),
    "HardTanh": ACTIVATIONS[keras.activations.hard_tanh],
    "Log": sympy.log,
    "Maximum": maximum,
    "Minimum": minimum,
    "Mod": lambda a, b: built(sympy.Mod, [a, b]),
    "Multiply": operator.mul,
    "Negative": operator.neg,
    "OnesLike": lambda x: sympy.S.One,
    "Power": operator.pow,
    "Reciprocal": lambda x: 1 / x,
    "Relu": ACTIVATIONS[keras.activations.relu],
    "Relu6": ACTIVATIONS[keras.activations.relu6],
    "Sigmoid": sigmoid,
    "Sign": sympy.sign,
    "Silu": ACTIVATIONS[keras.activations.silu],
    "Sin": sympy.sin,
    "Softplus": ACTIVATIONS[keras.activations.softplus],
    "Sqrt": sympy.sqrt,
    "Square": lambda x: x**2,
    "Subtract": operator.sub,
    "Tanh": tanh,
    "TrueDivide": operator.truediv,
    "ZerosLike": lambda x: sympy.S.Zero,
}
_RELATIONS: dict[str, Function] = {
    "Equal": sympy.Eq,
    "Greater": sympy.Gt,
    "GreaterEqual": sympy.Ge,
    "Less": sympy.Lt,
    "LessEqual": sympy.Le,
    "NotEqual": sympy.Ne,
}
_ON_TRUTHS: dict[str, Function] = {
    "LogicalAnd": sympy.And,
    "LogicalNot": sympy.Not,
    "LogicalOr": sympy.Or,
    "LogicalXor": lambda p, q: (p & ~q) | (~p & q),
}


def each(
    function: Function, operands: Sequence[Any], specs: Sequence[keras.KerasTensor]
) -> np.ndarray:
    """`function` of each entry of the operands, which are rows and constants, broadcast."""
    rows = list(filter(is_row, operands))
    hidden_ranks = [len(hidden_axes(row, spec)) for row, spec in zip(rows, specs, strict=True)]
    ranks = []
    for row, hidden_rank in zip(rows, hidden_ranks, strict=True):
        if hidden_rank == max(hidden_ranks):
            ranks.append(row.ndim)
        elif any(entry.has(sympy.Dummy) for entry in row.flat):
            raise NotImplementedError("it joins the steps of a sequence with a final state")
    arrays = [_of_rank(x if is_row(x) else numbers(x), max(ranks)) for x in operands]
    return np.array(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _of_rank(array: np.ndarray, rank: int) -> np.ndarray:
    """An operand that is the same for all rows or steps, without its axes for them."""
    extra = max(array.ndim - rank, 0)
    if any(length > 1 for length in array.shape[:extra]):
        raise NotImplementedError("it has a different operand for each row or step")
    return array.reshape(array.shape[extra:])


def on_numbers(function: Function) -> Function:
    return lambda *values: function(*map(as_number, values))


def _on_truths(function: Function) -> Function:
    return lambda *values: function(*map(as_truth, values))


def _comparison(
    relation: Function, operation: keras.Operation, *operands: Any, specs: list[keras.KerasTensor]
) -> np.ndarray:
    if specs[0].dtype == "float64":
        operands = tuple(_as_compared(x, operation) for x in operands)
    compare = on_numbers(lambda a, b: by_cases(relation(a, b)))
    return _fixed(compare, operation, *operands, specs=specs)


def _as_compared(x: Any, operation: keras.Operation) -> Any:
    """Keras may round a Python number to float32 before it compares a float64 with it."""
    if not isinstance(x, int | float):
        return x
    rounded = float(constant(x, "float32"))
    trial = constant([x, rounded], "float64")
    is_rounded = ops.any(ops.logical_xor(operation(trial, x), operation(trial, trial[0])))
    return rounded if is_rounded else x


def _where(condition: sympy.Basic, if_true: sympy.Basic, if_false: sympy.Basic) -> sympy.Basic:
    condition = as_truth(condition)
    if is_boolean(if_true) and is_boolean(if_false):
        return (condition & if_true) | (~condition & if_false)
    return if_else(condition, as_number(if_true), as_number(if_false))


def _fixed(
    function: Function, operation: keras.Operation, *operands: Any, specs: list[keras.KerasTensor]
) -> np.ndarray:
    """For an operation without options."""
    if len({len(spec.shape) for spec in specs}) > 1:
        raise NotImplementedError("its operands have different ranks, so it mixes the rows")
    return each(function, operands, specs)


def _clip(operation: keras.Operation, x: np.ndarray, specs: list[keras.KerasTensor]) -> np.ndarray:
    low = -np.inf if operation.x_min is None else operation.x_min
    high = np.inf if operation.x_max is None else operation.x_max
    return each(on_numbers(clipped), [x, low, high], specs)


def _round(operation: keras.Operation, x: np.ndarray, specs: list[keras.KerasTensor]) -> np.ndarray:
    scale = sympy.Integer(10) ** operation.decimals
    return each(on_numbers(lambda value: Round(value * scale) / scale), [x], specs)


def _relu(layer: keras.Operation, x: np.ndarray, specs: list[keras.KerasTensor]) -> np.ndarray:
    """For `ReLU` and `LeakyReLU`, as layers and as operations."""

    def relu(value: sympy.Expr, slope: sympy.Expr, top: sympy.Expr, start: sympy.Expr) -> Any:
        if slope == 0 and start == 0:
            return clipped(value, 0, top)
        # Beside a top, Keras also cuts off what lies between a negative threshold and zero.
        above = clipped(value, 0, top) if start < 0 and top.is_finite else minimum(value, top)
        return piecewise((above, by_cases(value > start)), (slope * (value - start), True))

    max_value = getattr(layer, "max_value", None)
    top = np.inf if max_value is None else max_value
    threshold = getattr(layer, "threshold", 0)
    return each(on_numbers(relu), [x, layer.negative_slope, top, threshold], specs)


def _cast(operation: keras.Operation, x: np.ndarray, specs: list[keras.KerasTensor]) -> np.ndarray:
    def truncated(value: sympy.Basic) -> sympy.Basic:
        if is_boolean(value) or value.is_integer:
            return value
        return sympy.sign(value) * sympy.floor(absolute(value))

    dtype = keras.backend.standardize_dtype(operation.dtype or specs[0].dtype)
    if dtype == "bool":
        return each(as_truth, [x], specs)
    if "int" in dtype and "float" in specs[0].dtype:
        return each(truncated, [x], specs)
    return x


def _full_like(
    operation: keras.Operation, x: np.ndarray, fill_value: Any, specs: list[keras.KerasTensor]
) -> np.ndarray:
    values = each(lambda _, value: value, [x, fill_value], specs)
    if "float" in str(operation.dtype or specs[0].dtype) or all(v.is_integer for v in values.flat):
        return values
    raise NotImplementedError("it fills integers with a fraction")


for name, function in ON_NUMBERS.items():
    register_layer(name, formula=partial(_fixed, on_numbers(function)))
for name, function in _RELATIONS.items():
    register_layer(name, formula=partial(_comparison, function))
for name, function in _ON_TRUTHS.items():
    register_layer(name, formula=partial(_fixed, _on_truths(function)))
for name in CAST_OPERATIONS:
    register_layer(name, formula=_cast)
for cls in ("ReLU", "LeakyRelu", layers.ReLU, layers.LeakyReLU):
    register_layer(cls, formula=_relu)
register_layer("Clip", formula=_clip)
register_layer("FullLike", formula=_full_like)
register_layer("Round", formula=_round)
register_layer("StopGradient", formula=lambda operation, x: x)
register_layer("Where", formula=partial(_fixed, _where))
