"""Puts each input of a hardened model into a dtype that holds it, or refuses it."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_nsr._core.columns import changed_by_cast
from keras_nsr._core.failure import refuse
from keras_nsr._core.numerics import (
    X64_ADVICE,
    Tensor,
    available,
    constant,
    dtype_of,
    float_dtype,
    is_integer,
    nan_where,
    significant_bits,
)
from keras_nsr._core.running import is_concrete, to_numpy
from keras_nsr._keras import mask_of, set_mask
from keras_nsr.harden.graph import routines_in
from keras_nsr.harden.reading import title
from keras_nsr.routine.values import nearest_float

_DTYPES = frozenset(np.dtype(code).name for code in "?bhiqBHIQefd")  # that NumPy can check


class Needs(NamedTuple):
    """What a model asks of its inputs.

    Attributes:
        declared: Its symbolic inputs.
        are_operands: For each, whether exact layers compute on it, and not only a network.
        takes_any_dtype: Whether its layers are exact in whichever dtype they are given.
        constants: The numbers in its formulas.
    """

    declared: list[keras.KerasTensor]
    are_operands: list[bool]
    takes_any_dtype: bool
    constants: np.ndarray


def constants_of(model: keras.Layer) -> np.ndarray:
    """The numbers in the formulas of its exact layers."""
    constants = [number for routine in routines_in(model) for number in routine.constants()]
    numbers = [Fraction(number) for number in constants if abs(number) < math.inf]
    return np.array(list(map(nearest_float, numbers)))


def admitted(inputs: Sequence[Any], needs: Needs) -> list[Tensor]:
    """The inputs as tensors: in their declared dtypes, or failing that in their own.

    Raises:
        ValueError: Naming an input that neither holds.
    """
    tensors, operands = [], []
    for x, declared, is_operand in zip(inputs, needs.declared, needs.are_operands, strict=True):
        if not _is_checkable(x, declared):
            tensors.append(x)
        elif not is_concrete(x):
            tensors.append(_traced(x, declared, needs.takes_any_dtype))
        else:
            values = np.asarray(to_numpy(x))
            dtype = _dtype_for(values, declared, is_operand, needs.takes_any_dtype)
            if is_operand and (values.dtype, dtype) == ("float32", "float64"):
                x = _with_decimals(x, values, needs.constants)
            tensors.append(_cast(x, dtype))
            if is_operand and "float" in dtype:
                with np.errstate(all="ignore"):
                    operands.append(_Floats(declared, values, values.astype(dtype, copy=False)))
                _check_not_tiny(operands[-1])
    _check_rounding(operands, needs.constants)
    return tensors


def _is_checkable(x: Any, declared: keras.KerasTensor) -> bool:
    is_dense = not (declared.sparse or getattr(declared, "ragged", False))
    return x is not None and is_dense and {dtype_of(x), declared.dtype} <= _DTYPES


def _dtype_for(
    values: np.ndarray, declared: keras.KerasTensor, is_operand: bool, takes_any_dtype: bool
) -> str:
    dtypes = [available(declared.dtype)]
    if "float" in declared.dtype and not is_operand:
        return dtypes[0]
    if takes_any_dtype and values.dtype == "float32" and _are_tiny(values, values).any():
        return available("float64")
    if takes_any_dtype:
        dtypes.append(available(values.dtype.name))
    for dtype in dtypes:
        if not changed_by_cast(values, np.dtype(dtype)).any():
            return dtype
    if values.dtype.kind == "f" and "float" in dtypes[-1]:
        return dtypes[-1]  # `_check_rounding` sees to it that only the last digits of fractions go
    lost = changed_by_cast(values, np.dtype(dtypes[-1]))
    raise _error(declared, values, lost, f"which {dtypes[-1]} cannot hold")


def _with_decimals(x: Any, singles: np.ndarray, constants: np.ndarray) -> Any:
    """The float32 that prints as a constant such as 19.99 stands for it, in float64 too."""
    with np.errstate(over="ignore"):
        decimals = [c for c in constants.tolist() if c % 1 and float(str(np.float32(c))) == c]
    if not np.isin(singles, np.array(decimals, "float32")).any():
        return x
    doubles = singles.astype("float64")
    for decimal in decimals:
        doubles[singles == np.float32(decimal)] = decimal
    return doubles


class _Floats(NamedTuple):
    declared: keras.KerasTensor
    given: np.ndarray
    cast: np.ndarray


def _are_tiny(given: np.ndarray, cast: np.ndarray) -> np.ndarray:
    """TensorFlow and XLA take the numbers below a dtype's normal range for zero."""
    return (given != 0) & (np.abs(cast) < np.finfo(float_dtype(cast)).tiny)


def _check_not_tiny(floats: _Floats) -> None:
    declared, given, cast = floats
    is_tiny = _are_tiny(given, cast)
    if is_tiny.any():
        raise _error(declared, given, is_tiny, f"which {cast.dtype} takes for 0", "Rescale it.")


def _check_rounding(inputs: list[_Floats], constants: np.ndarray) -> None:
    """A fraction may be rounded as any float is, while it stays apart from the numbers near it."""
    for floats in inputs:
        declared, given, cast = floats
        if not changed_by_cast(given, cast.dtype).any():
            continue
        sizes = np.abs(given)
        is_whole = (sizes >= 2 ** significant_bits(cast.dtype.name)) & (sizes < 2**53)
        is_lost = (given != cast) & (is_whole | np.isinf(cast))
        if is_lost.any():
            raise _error(declared, given, is_lost, f"which {cast.dtype} cannot hold")
        is_merged = _merged_in_row(floats, inputs)
        with np.errstate(over="ignore"):
            is_merged |= np.isin(cast, constants.astype(cast.dtype)) & ~np.isin(given, constants)
        if (is_merged := is_merged & (given != cast)).any():
            raise _error(declared, given, is_merged, f"which {cast.dtype} makes equal to another")


def _merged_in_row(floats: _Floats, inputs: list[_Floats]) -> np.ndarray:
    """Which of its numbers the cast makes equal to another of the same row, in any input."""
    rows = len(floats.given)
    others = [other for other in inputs if other is not floats and len(other.given) == rows]
    given = np.hstack([part.given.reshape(rows, -1) for part in (floats, *others)])
    cast = np.hstack([part.cast.reshape(rows, -1) for part in (floats, *others)])
    order = given.argsort(axis=1)
    given, cast = np.take_along_axis(given, order, 1), np.take_along_axis(cast, order, 1)
    merges_with_next = (given[:, :-1] != given[:, 1:]) & (cast[:, :-1] == cast[:, 1:])
    is_merged = np.zeros(given.shape, bool)
    row, place = np.nonzero(merges_with_next)
    is_merged[row, order[row, place]] = is_merged[row, order[row, place + 1]] = True
    return is_merged[:, : floats.given[0].size].reshape(floats.given.shape)


def _error(
    declared: keras.KerasTensor, values: np.ndarray, is_bad: np.ndarray, why: str, cure: str = ""
) -> ValueError:
    place, given = tuple(np.argwhere(is_bad)[0]), values.dtype.name
    wider = f'`harden` gives a model for such inputs with `dtype="{given}"`.'
    if available(given) != given and ("float" in given) == ("float" in declared.dtype):
        wider = X64_ADVICE
    cure = cure or f"{wider} To accept the change, cast it yourself."
    return ValueError(f"{title(declared)} holds {values[place]} in row {place[0]}, {why}. {cure}")


def _cast(x: Any, dtype: str) -> Tensor:
    if isinstance(x, np.ndarray):  # in NumPy, as JAX would take it through 32 bits
        with np.errstate(all="ignore"):
            return ops.convert_to_tensor(x.astype(dtype, copy=False), dtype)
    return x if dtype_of(x) == dtype else _with_mask_of(x, ops.cast(x, dtype))


def _traced(x: Tensor, declared: keras.KerasTensor, takes_any_dtype: bool) -> Tensor:
    """In the caller's own graph, where a lost integer or fraction is refused as it runs."""
    dtype = available(declared.dtype)
    if takes_any_dtype or dtype_of(x) == dtype:
        return x
    cast = ops.cast(x, dtype)
    is_lost = ops.cast(cast, dtype_of(x)) != x
    if not is_integer(x) and not is_integer(cast):
        sizes = ops.abs(x)
        is_lost &= (sizes >= 2.0 ** significant_bits(dtype)) & (sizes < 2.0**53)
    is_lost = refuse(is_lost, f"needs an input that {dtype} cannot hold", "")
    if is_integer(cast):
        return _with_mask_of(x, ops.where(is_lost, constant(np.iinfo(dtype).max, dtype), cast))
    return _with_mask_of(x, nan_where(is_lost, cast))


def _with_mask_of(x: Tensor, cast: Tensor) -> Tensor:
    if (mask := mask_of(x)) is not None:
        set_mask(cast, mask)
    return cast
