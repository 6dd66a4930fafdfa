"""Formulas in the input's length `n`, and the numbers of cells or steps that they give."""

import math
from typing import TypeAlias

import numpy as np
import sympy
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr.complexity.formula import Formula, compute, compute_numpy
from keras_nsr.complexity.parse import parameter_names, parse
from keras_nsr.layers.base import checked_layer

LARGEST = 2**24  # float32 counts exactly this far

FormulaLike: TypeAlias = str | int | sympy.Expr | Formula


def fixed_formula(name: str, value: FormulaLike) -> str:
    """The argument `name` as the text of a formula that has no parameters."""
    if isinstance(value, Formula):
        value = value.fitted
    text = _as_text(value)
    if text is None:
        raise TypeError(f'`{name}` must be a formula in n, such as "n + 1". Received: {value!r}')
    if parameters := parameter_names(parse(text)):
        raise ValueError(f"`{name}` may depend on n only, but {text!r} also has {parameters}.")
    return text


def as_formula(steps: FormulaLike | dict[str, object]) -> Formula:
    """A `Formula`, which may have parameters. A dict is a saved one's config."""
    text = _as_text(steps)
    if text is not None:
        return Formula(text)
    layer = checked_layer("steps", steps) if isinstance(steps, dict) else steps
    if not isinstance(layer, Formula):
        raise TypeError(f"The steps must be a formula in n or a Formula. Received: {steps!r}")
    return layer


def _as_text(value: object) -> str | None:
    if isinstance(value, str | int | np.integer | sympy.Expr) and not isinstance(value, bool):
        return str(value)
    return None


def count(formula: sympy.Expr, n: int | Tensor) -> int | Tensor:
    """`formula` at `n`, to the nearest whole number and at least 1. An `int` gives an `int`.

    Raises:
        ValueError: If `n` is an `int` and the count is above `LARGEST`. A tensor then gives 1,
            so ask `is_countable` before trusting it.
    """
    if isinstance(n, int):
        value = float(compute_numpy(formula, {"n": n}))
        if not value <= LARGEST:
            raise ValueError(f"{formula} is {value:g} at n = {n}, but the limit is {LARGEST:,}.")
        return math.floor(max(value, 1) + 0.5)
    values = compute(formula, {"n": ops.cast(n, "float32")})
    # Above 2^23, adding a half first would round an odd float32 up to the next even one.
    whole = ops.floor(values)
    nearest = whole + ops.cast(values - whole >= 0.5, whole.dtype)
    countable = ops.where(values <= LARGEST, nearest, 1.0)
    return ops.cast(ops.maximum(countable, 1.0), "int32")


def is_countable(formula: sympy.Expr, n: int | Tensor) -> Tensor:
    """Whether `count` is right for a tensor. `LARGEST` itself may be a larger count, rounded."""
    return compute(formula, {"n": ops.cast(n, "float32")}) < LARGEST
