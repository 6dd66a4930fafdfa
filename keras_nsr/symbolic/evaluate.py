"""Computes a saved formula with `keras.ops`, in the columns' own precision."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from keras import ops

from keras_nsr._core.numerics import (
    Tensor,
    constant,
    difference,
    dtype_of,
    float_dtype,
    is_integer,
    is_signed,
    select,
    subtract,
    widest,
)
from keras_nsr.symbolic.expression import Tree

Columns = Callable[[int], Tensor]

_RELATIONS = {
    "Gt": ops.greater,
    "Ge": ops.greater_equal,
    "Lt": ops.less,
    "Le": ops.less_equal,
    "Eq": ops.equal,
    "Ne": ops.not_equal,
}
_LOGIC = {"And": ops.logical_and, "Or": ops.logical_or}
_FOLDS = {"Add": operator.add, "Min": ops.minimum, "Max": ops.maximum}
# tf2onnx rounds integers to float32 for `>`, `<`, `min` and `max`, but not for `>=` and `<=`.
_ON_INTEGERS = {
    "Gt": lambda a, b: ops.logical_not(ops.less_equal(a, b)),
    "Lt": lambda a, b: ops.logical_not(ops.greater_equal(a, b)),
    "Min": lambda a, b: ops.where(ops.less_equal(a, b), a, b),
    "Max": lambda a, b: ops.where(ops.greater_equal(a, b), a, b),
}


def evaluate(tree: Tree, column: Columns) -> Tensor:
    """A tensor, or a Python number for a constant formula."""
    if not isinstance(tree, list):
        return tree
    name, *parts = tree
    if name == "column":
        return column(parts[0])
    if name in _RELATIONS:
        return _relation(name, *(_operand(part, column) for part in parts))
    if name == "Mul":
        return _product(parts, column)
    if name == "Pow":
        return _product([tree], column)
    values = [evaluate(part, column) for part in parts]
    if name in _LOGIC:
        return reduce(_LOGIC[name], values)
    if name == "Not":
        return ops.logical_not(values[0])
    if name == "Piecewise":
        *choices, result = promote(values[::2], like=column(0))
        for choice, condition in zip(choices[::-1], values[1:-1:2][::-1], strict=True):
            result = select(condition, choice, result)
        return result
    if name in _FOLDS:
        # Columns before constants: `a - b + 1` must not lose the 1 to a huge `a`.
        values = promote(sorted(values, key=_is_constant))
        return reduce(_operation(name, values[0]), values)
    if name == "Abs":
        return _absolute(values[0])
    return getattr(ops, name)(promote(values, floats=True)[0])


def promote(values: list[Any], floats: bool = False, like: Tensor = None) -> list[Tensor]:
    """Casts to one dtype: the widest integer if all are whole, else a float that loses nothing."""
    tensors = [v for v in values if not _is_constant(v)] or [like]
    whole = all(isinstance(v, int) for v in values if _is_constant(v))
    whole = whole and not floats and all(map(is_integer, tensors))
    dtype = widest("int") if whole else float_dtype(*tensors)
    return [constant(v, dtype) if _is_constant(v) else ops.cast(v, dtype) for v in values]


def _is_constant(value: Any) -> bool:
    return isinstance(value, int | float)


def _operation(name: str, operand: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    return (_RELATIONS | _FOLDS | (_ON_INTEGERS if is_integer(operand) else {}))[name]


def _absolute(value: Tensor) -> Tensor:
    (x,) = promote([value])
    return ops.where(x >= 0, x, -x) if is_integer(x) else ops.abs(x)  # LiteRT has no int64 `abs`


def _operand(tree: Tree, column: Columns) -> Tensor:
    """One side of a relation. `a - b` and `abs(a - b)` must neither round nor wrap around."""
    match tree:
        case ["Abs", inner]:
            return _absolute(_operand(inner, column))
        case ["Add", ["column", a], ["Mul", -1, ["column", b]]] | [
            "Add",
            ["Mul", -1, ["column", b]],
            ["column", a],
        ]:
            return subtract(column(a), column(b))
    return evaluate(tree, column)


def _relation(name: str, a: Any, b: Any) -> Tensor:
    if _is_constant(a) or _is_constant(b):
        too_large = any(
            _is_constant(v) and abs(v) >= 2 ** (int(widest("int")[3:]) - 1) for v in (a, b)
        )
        a, b = promote([a, b], floats=too_large)
    if dtype_of(a) == dtype_of(b) or (is_signed(a) and is_signed(b)):
        return _operation(name, a)(a, b)
    return _RELATIONS[name](difference(a, b), 0.0)


def _product(factors: list[Tree], column: Columns) -> Tensor:
    """Negative powers divide, so that `a / b` is correctly rounded."""
    powers = [f[1:] if isinstance(f, list) and f[0] == "Pow" else (f, 1) for f in factors]
    bases = [evaluate(base, column) for base, _ in powers]
    # Only a multiple of one column stays an integer: a product of two could wrap around.
    linear = sum(not _is_constant(b) for b in bases) == 1 and all(p == 1 for _, p in powers)
    above: list[Tensor] = []
    below: list[Tensor] = []
    for base, (_, power) in zip(promote(bases, floats=not linear), powers, strict=True):
        term = base if abs(power) == 1 else ops.power(base, float(abs(power)))
        (above if power > 0 else below).append(term)
    result = reduce(operator.mul, above) if above else 1.0
    return result / reduce(operator.mul, below) if below else result
