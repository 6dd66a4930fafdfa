"""A hardened model's inputs: finds each in what the caller gave, and a dtype that holds it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from keras_nsr._core import columns
from keras_nsr._core.arrays import from_values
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
from keras_nsr.routine.values import nearest_float

_DTYPES = frozenset(np.dtype(code).name for code in "?bhiqBHIQefd")  # that NumPy can check


@dataclass(frozen=True)
class Header:
    """What is known of the columns of one input. It is saved as JSON.

    Attributes:
        names: Of all its columns, or none.
        categories: By the name of a column of text, the number that stands for each text.
        times: The names of the columns that hold times, in nanoseconds.
        has_zones: By the name of a column of dates, whether they had a zone.
    """

    names: list[str] = field(default_factory=list)
    categories: dict[str, dict[str, int]] = field(default_factory=dict)
    times: list[str] = field(default_factory=list)
    has_zones: dict[str, bool] = field(default_factory=dict)

    @staticmethod
    def of(data: Any) -> "Header":
        """With the names of a data frame's columns, if they have any and no name repeats."""
        names = [name for name, _ in columns.named_columns(data)] if columns.is_frame(data) else []
        are_names = not _are_positions(names) and len(set(names)) == len(names)
        return Header(names if are_names else [])

    def read(self, data: Any, declared: keras.KerasTensor) -> Any:
        """The input as an array or a tensor, with its columns in the model's order."""
        what = title(declared)
        if self.categories and ops.is_tensor(data) and dtype_of(data) == "string":
            data = np.char.decode(to_numpy(data).astype(bytes))
        if data is None or ops.is_tensor(data) or "string" in declared.dtype:
            return data
        if columns.is_frame(data) or isinstance(data, Mapping):
            return self._from_table(what, columns.named_columns(data))
        if len(self.names) == 1 and not (isinstance(data, np.ndarray) and _is_numeric(data)):
            return self._from_table(what, [(self.names[0], data)])
        array = from_values(what, data)
        if not _is_numeric(array):
            raise ValueError(f"{what} must hold real numbers. Received dtype {array.dtype}.")
        return array

    def _from_table(self, what: str, table: list[tuple[str, Any]]) -> np.ndarray:
        given = [name for name, _ in table]
        is_unnamed = _are_positions(given) or self.names == [f"x{i}" for i in range(len(given))]
        if is_unnamed and len(given) == len(self.names) and set(given).isdisjoint(self.names):
            table = list(zip(self.names, (values for _, values in table), strict=True))
        elif self.names:
            table = [(name, _named(table, name)) for name in self.names]
        titles = [f"Column {name!r}" for name, _ in table]
        if not titles:
            raise ValueError(f"{what} has no columns.")
        return columns.side_by_side(titles, [self._column(*column) for column in table])

    def _column(self, name: str, values: Any) -> np.ndarray:
        """With NaN for a missing value."""
        what = f"Column {name!r}"
        present, gaps = columns.without_gaps(what, values)
        if name in self.categories and any(isinstance(value, str) for value in present.tolist()):
            present = _coded(what, present, self.categories[name])
        elif not _is_numeric(present):
            present = columns.from_objects(what, present) if len(present) else np.zeros(0)
        if name in self.times and gaps.any():
            raise ValueError(f"{what} has no time in row {gaps.argmax()}. Use `Rule.inputs`.")
        if name in self.times and present.dtype.kind in "Mm":
            if name in self.has_zones:
                columns.check_zone(what, values, self.has_zones[name])
            return columns.nanoseconds(what, present)
        if not _is_numeric(present):
            raise ValueError(f"{what} holds times, but the model was given numbers there.")
        if not gaps.any():
            return present
        if columns.changed_by_cast(present, np.dtype("float64")).any():
            raise ValueError(f"{what} has a missing value beside integers that floats would round.")
        column = np.full(len(gaps), np.nan, present.dtype if present.dtype.kind == "f" else float)
        column[~gaps] = present
        return column

    def with_known_categories(self, x: Tensor) -> Tensor:
        """`x`, unless a number in a column of text stands for none of its texts."""
        for name, codes in self.categories.items():
            index = self.names.index(name)
            column = x[..., None] if len(x.shape) == 1 else x[..., index : index + 1]
            numbers = constant(list(codes.values()), dtype_of(x))
            is_unknown = ~ops.any(column == numbers, axis=-1) & ~ops.isnan(column[..., 0])
            if is_concrete(is_unknown) and not to_numpy(is_unknown).any():
                continue
            advice = f"Column {name!r} takes {str(codes):.200}."
            is_unknown = refuse(is_unknown, "needs a category that is new", advice)
            x = nan_where(is_unknown if len(x.shape) == 1 else is_unknown[..., None], x)
        return x


def title(declared: keras.KerasTensor) -> str:
    return f"The input '{declared.name}'"


def parts_of(x: Any, declared: Any) -> list[Any]:
    """What `x` holds for each of `tree.flatten(declared)`, unread."""
    if not tree.is_nested(declared):
        if isinstance(x, Mapping) and np.ndim(x.get(declared.name, 0)) >= declared.ndim:
            return [x[declared.name]]
        return [x[0]] if _is_wrapped(x, declared) else [x]

    inner = [declared[key] for key in sorted(declared)] if isinstance(declared, dict) else declared
    if not isinstance(declared, dict) and len(inner) == 1:
        return parts_of(x, inner[0])
    if isinstance(x, Mapping) or columns.is_frame(x):
        keys = sorted(declared) if isinstance(declared, dict) else [t.name for t in inner]
        table = columns.named_columns(x)
        given = [_named(table, key) for key in keys]
    elif isinstance(declared, dict) and list(declared) != sorted(declared):
        raise ValueError(f"The model takes a dict or a data frame of {list(declared)}.")
    else:
        given = list(x) if isinstance(x, list | tuple) else [x]
    if len(given) != len(inner):
        raise ValueError(f"The model has {len(inner)} inputs, but was given {len(given)}.")
    return [part for pair in zip(given, inner, strict=True) for part in parts_of(*pair)]


def _is_wrapped(x: Any, declared: keras.KerasTensor) -> bool:
    """Whether it is a list of the one input, and not of one row."""
    if not isinstance(x, list | tuple) or len(x) != 1 or not hasattr(x[0], "shape"):
        return False
    return len(x[0].shape) >= declared.ndim - (declared.shape[-1] == 1)


def _named(table: list[tuple[str, Any]], name: str) -> Any:
    found = [values for key, values in table if key == name]
    if len(found) != 1:
        names = str([key for key, _ in table])
        hint = " A rule's `inputs` makes its local times." if name.startswith("local_") else ""
        raise ValueError(f"The model needs one column {name!r}, but was given {names:.200}.{hint}")
    return found[0]


def _are_positions(names: list[str]) -> bool:
    """Whether they are those of a data frame that was made from an array."""
    return names == [str(i) for i in range(len(names))]


def _is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind not in "OSUTMmc" and not array.dtype.names


def _coded(what: str, texts: np.ndarray, codes: dict[str, int]) -> np.ndarray:
    try:
        return np.array([codes[str(text)] for text in texts.tolist()], "float64")
    except KeyError as error:
        raise ValueError(f"{what} has {error!s:.40}, a category that is new.") from None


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
