"""A table that a routine looks numbers up in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from keras_nsr._core.failure import refuse
from keras_nsr._core.numerics import X64_ADVICE, Tensor, dtype_of, significant_bits
from keras_nsr.routine.arithmetic import with_failures
from keras_nsr.routine.backend import Backend
from keras_nsr.routine.integers import WideInt
from keras_nsr.routine.values import Ratio, Value, backend_of, common_float_dtype, to_floats

_MOST_PLACES = 2**24  # for keys, with or without an entry. float32 counts up to here
_FAR = 2**16  # keys beyond it, such as product codes, are searched for


@dataclass(frozen=True, eq=False)
class Table:
    """From a few whole numbers, its key, to a row of numbers.

    Attributes:
        entries: The row for each key. Looking up another key fails.
        legend: What a reader must know of the keys and the rows.
        name: What a formula calls it.
    """

    entries: Mapping[tuple[int, ...], tuple[int | Fraction, ...]]
    legend: str = ""
    name: str = "table"

    def __post_init__(self) -> None:
        sizes = {(len(key), len(row)) for key, row in self.entries.items()}
        if len(sizes) != 1 or 0 in sizes.pop():
            raise ValueError("A table needs entries, with keys of one size and rows of one size.")

    def takes(self, column: int, key_size: int) -> bool:
        key, row = next(iter(self.entries.items()))
        return 0 <= column < len(row) and key_size == len(key)

    def grid(self, column: int) -> str:
        """One column as text, with a place across for each value of the key's last part."""
        across = sorted({key[-1] for key in self.entries})
        lines = [["", *map(str, across)]]
        for start in sorted({key[:-1] for key in self.entries}):
            rows = [self.entries.get((*start, last)) for last in across]
            cells = ["." if row is None else _as_decimal(row[column]) for row in rows]
            lines.append([", ".join(map(str, start)), *cells])
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        padded = [list(map(str.rjust, cells, widths)) for cells in lines]
        text = [f"{first} | {' '.join(cells)}" for first, *cells in padded]
        return "\n".join([text[0], "-" * len(text[0]), *text[1:]])

    def look_up(self, column: int, *key: Value) -> Ratio:
        backend = backend_of(*key)
        ops, dtype = backend.ops, backend.widest("float")
        axes, row_numbers = self._index

        place, is_inside = backend.constant(0, dtype), backend.constant(True, "bool")
        for part, axis, size in zip(key, axes, row_numbers.shape, strict=True):
            number = to_floats(part, dtype, backend)
            offset = _offset(number, axis, backend)
            is_in_range = (offset >= 0) & (offset <= size - 1)
            is_inside = is_inside & is_in_range & (ops.floor(number) == number)
            place = place * float(size) + offset
        place = backend.cast(backend.select(is_inside, place, ops.zeros_like(place)), "int32")
        row = ops.take(backend.constant(row_numbers.ravel(), "int32"), place)
        has_entry = is_inside & (row >= 1)
        failed = refuse(~has_entry, "needs an entry that its table lacks", self.legend)

        numbers = [0, *(entry[column] for entry in self.entries.values())]
        denominator = math.lcm(*(number.denominator for number in numbers))
        wholes = [int(number * denominator) for number in numbers]
        found = WideInt.of(ops.take(backend.constant(wholes, backend.widest("int")), row))
        found = with_failures(found, failed, denominator)
        return Ratio(found, denominator, common_float_dtype(*key))

    @cached_property
    def _index(self) -> tuple[list[np.ndarray], np.ndarray]:
        """The values along each part of the key, and for each key the number of its entry, or 0."""
        parts = np.array(list(self.entries)).T
        axes = [np.unique(x) if _is_far(x) else np.arange(x.min(), x.max() + 1) for x in parts]
        shape = list(map(len, axes))
        if math.prod(shape) > _MOST_PLACES:
            raise ValueError(f"A table's keys may span at most {_MOST_PLACES:,} places.")
        row_numbers = np.zeros(shape, "int32")
        row_numbers[tuple(map(np.searchsorted, axes, parts))] = 1 + np.arange(len(self.entries))
        return axes, row_numbers


def _is_far(keys: np.ndarray) -> bool:
    return bool(np.abs(keys).max() > _FAR)


def _offset(number: Tensor, axis: np.ndarray, backend: Backend) -> Tensor:
    """The index of a whole float among these rising values. It is out of range if it is absent."""
    if not _is_far(axis):
        return number - float(axis[0])
    dtype, ops = dtype_of(number), backend.ops
    if np.abs(axis).max() >= 2 ** significant_bits(dtype):
        advice = X64_ADVICE if dtype == "float32" else ""
        raise ValueError(f"A table has keys that {dtype} cannot tell apart. {advice}")

    # A binary search, as not every runtime has one.
    rounds = len(axis).bit_length()
    values = backend.constant([*axis.tolist(), *[math.inf] * (2**rounds - len(axis))], dtype)
    index = backend.cast(ops.zeros_like(number), "int32")
    for stride in (2**power for power in reversed(range(rounds))):
        index = ops.where(ops.take(values, index + stride) <= number, index + stride, index)
    is_found = ops.take(values, index) == number
    return backend.select(is_found, backend.cast(index, dtype), -ops.ones_like(number))


def _as_decimal(number: int | Fraction) -> str:
    return str(number) if number.denominator == 1 else repr(float(number))
