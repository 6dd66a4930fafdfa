"""Lengths: of padded inputs, and of what a formula in `n` makes of them."""

from typing import Any

import numpy as np
import sympy
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr._core.running import is_concrete
from keras_nsr.complexity.formula.compute import compute, compute_numpy
from keras_nsr.complexity.formula.layer import Formula
from keras_nsr.complexity.formula.parse import parameter_names, parse
from keras_nsr.layers.base import checked_layer

LARGEST = 2**24  # float32 counts exactly this far


def as_text(value: Any) -> Any:
    """A number or a sympy expression as the text of a formula; anything else as it is."""
    is_number = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return str(value) if is_number or isinstance(value, sympy.Expr) else value


def fixed_law(name: str, value: Any) -> str:
    """The text of a formula in `n` alone."""
    value = as_text(value.fitted if isinstance(value, Formula) else value)
    if not isinstance(value, str):
        raise TypeError(f'`{name}` must be a formula in n, such as "n + 1". Received: {value!r}')
    if free := parameter_names(parse(value)):
        raise ValueError(f"`{name}` may depend on n only, but {value!r} also has {free}.")
    return value


def as_formula(steps: Any) -> Formula:
    steps = as_text(steps)
    formula = Formula(steps) if isinstance(steps, str) else steps
    formula = checked_layer("steps", formula) if isinstance(formula, dict) else formula
    if not isinstance(formula, Formula):
        raise TypeError(f"The steps must be a formula in n or a Formula. Received: {steps!r}")
    return formula


def count(law: sympy.Expr, n: Any) -> Any:
    """`law` at `n`, to the nearest whole number and at least 1. An `int` gives an `int`."""
    if not isinstance(n, int):
        value = compute(law, {"n": ops.cast(n, "float32")})
        return ops.cast(ops.maximum(ops.floor(value + 0.5), 1.0), "int32")
    value = float(compute_numpy(law, {"n": n}))
    if not value <= LARGEST:
        raise ValueError(f"{law} is {value:g} at n = {n}, but the limit is {LARGEST:,}.")
    return int(max(np.floor(value + 0.5), 1))


def input_lengths(inputs: Tensor) -> Tensor:
    """Each example's `n`: its cells before the padding of -1."""
    return ops.maximum(ops.sum(ops.cast(inputs[:, 0] >= 0, "int32"), axis=1), 1)


def checked_symbols(inputs: Tensor, columns: int, symbols: int) -> Tensor:
    """`inputs` as int32. Values are checked only where they are known, so not in a graph."""
    check_shape(tuple(inputs.shape), columns)
    if is_concrete(inputs):
        values = ops.convert_to_numpy(inputs)
        good = (values >= -1) & (values < symbols) & (values == np.floor(values))
        if not good.all():
            raise ValueError(
                f"The inputs must be integers from 0 to {symbols - 1}, or -1 for padding. "
                f"Example {np.argwhere(~good)[0, 0]} holds {values[~good][0]}."
            )
        lengths = np.maximum((values[:, :1] >= 0).sum(axis=-1, keepdims=True), 1)
        if (ragged := (values >= 0) != (np.arange(values.shape[-1]) < lengths)).any():
            raise ValueError(
                "An example's columns must have one length, of at least 1, with any padding at "
                f"the end. Example {np.argwhere(ragged)[0, 0]} does not."
            )
    return ops.cast(inputs, "int32")


def check_shape(shape: tuple[Any, ...], columns: int) -> None:
    if len(shape) != 3 or shape[1] != columns or shape[2] == 0:
        raise ValueError(
            f"With `read_heads` for {columns} column(s), the inputs must have the shape "
            f"(batch, {columns}, n), with n at least 1. Received shape: {shape}"
        )
