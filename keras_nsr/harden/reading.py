"""Finds each input of a hardened model in what the caller gave: arrays, lists or a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_nsr._core import columns
from keras_nsr._core.arrays import from_values
from keras_nsr._core.failure import refuse
from keras_nsr._core.numerics import Tensor, constant, dtype_of, nan_where
from keras_nsr._core.running import is_concrete, to_numpy


@dataclass(frozen=True)
class Header:
    """What is known of the columns of one input. It is saved as JSON.

    Attributes:
        names: Of all its columns, or none.
        categories: By the name of a column of text, the number that stands for each text.
        times: The names of the columns that hold times, in nanoseconds.
    """

    names: list[str] = field(default_factory=list)
    categories: dict[str, dict[str, int]] = field(default_factory=dict)
    times: list[str] = field(default_factory=list)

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
        raise ValueError(f"The model needs one column {name!r}, but was given {names:.200}.")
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
