"""The exact form of `NSRSort`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core.failure import refuse_rows
from keras_nsr._core.numerics import Tensor, dtype_of, is_integer, select
from keras_nsr._core.running import is_traced
from keras_nsr._core.symbols import as_condition, as_number, columns, substituted
from keras_nsr.harden.formulas.sorting import Rank, Sorted
from keras_nsr.harden.formulas.walk import formula_of
from keras_nsr.harden.routines import recurrent_layers
from keras_nsr.layers.base import register
from keras_nsr.layers.sorting.base import SortingLayer
from keras_nsr.routine.backend import KERAS
from keras_nsr.routine.values import from_tensor, to_tensors


@register
class ExactSort(SortingLayer):
    """A stable sort, by one column or else by an exact comparator.

    Args:
        k: As in `NSRSort`.
        order: The column, and whether it falls.
        comparator: As in `NSRSort`. It is asked only if there is no `order`.
        output: As in `NSRSort`. A probability is 1 or 0.

    Examples:
        >>> rows = np.array([[[1, 7], [3, 8], [2, 9]]])
        >>> keras.ops.convert_to_numpy(ExactSort(2, order=(0, True))(rows)).tolist()
        [[[3, 8], [2, 9]]]
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        order: Sequence[int] | None = None,
        comparator: Any = None,
        output: str = "items",
        **kwargs: Any,
    ) -> None:
        super().__init__(k, comparator, output, **kwargs)
        self.order = None if order is None else tuple(order)

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        is_real = self.real_rows(inputs, mask)
        if self.order is None:
            keys, has_no_order = self._by_comparator(inputs, is_real)
        else:
            keys, has_no_order = self._by_column(inputs, is_real, *self.order)

        chosen = _stable_order(_digits(keys))
        if is_traced(keys) and dtype_of(keys) == "float64":  # beyond float32's range, ONNX fails
            in_order = ops.take_along_axis(keys, chosen, axis=1)
            has_no_order |= ~ops.all(in_order[:, 1:] >= in_order[:, :-1], axis=1)
        if mask is not None:
            chosen = _stable_order([ops.cast(~is_real, "int32")], chosen)
        chosen = ops.cast(chosen[:, : self.k], "int32")

        batch, length, _ = ops.shape(inputs)
        if self.gives == "items":
            firsts = length * ops.arange(batch, dtype="int32")[:, None]
            outputs = ops.take(ops.reshape(inputs, (-1, self.features)), firsts + chosen, axis=0)
        else:
            is_there = ops.equal(ops.arange(length, dtype="int32")[:, None], chosen[:, None])
            outputs = ops.cast(is_there, self.compute_dtype)
        advice = f"A key in '{self.name}' is NaN, or its comparator contradicts itself there."
        outputs = refuse_rows(outputs, has_no_order, "needs an order that the list lacks", advice)
        return self.unless_too_short(outputs, is_real)

    def _by_column(
        self, rows: Tensor, is_real: Tensor, column: int, falls: int
    ) -> tuple[Tensor, Tensor]:
        """Keys that rise in the order, and for each list whether it has none."""
        (keys,) = to_tensors([from_tensor(rows[..., column])])
        if is_integer(keys):
            return -1 - keys if falls else keys, ops.zeros(ops.shape(rows)[:1], "bool")
        is_nan = ops.isnan(keys)
        # Some runtimes put -0 before 0.
        keys = select(is_nan | ops.equal(keys, 0), ops.zeros_like(keys), -keys if falls else keys)
        return keys, ops.any(is_nan & is_real, axis=1)

    def _by_comparator(self, rows: Tensor, is_real: Tensor) -> tuple[Tensor, Tensor]:
        """Likewise. A row's key is the number of rows before it, which explains each verdict.

        Of two rows that tie, it must say what it says of each and itself.
        """
        self.check_pairs(rows)
        first_real = ops.argmax(ops.cast(is_real, "int32"), axis=1)[:, None, None]
        rows = select(is_real[..., None], rows, ops.take_along_axis(rows, first_real, axis=1))
        verdicts = self.verdicts(rows)  # on padding too, which so cannot be refused
        holds = verdicts > 0.5
        is_before = holds & ~ops.swapaxes(holds, 1, 2)
        keys = ops.sum(ops.cast(is_before, "int32"), axis=1)

        own, other = keys[:, :, None], keys[:, None]
        places = ops.arange(ops.shape(rows)[1])
        on_a_tie = ops.any(holds & ops.equal(places[:, None], places), axis=2, keepdims=True)
        expected = (own < other) | (ops.equal(own, other) & on_a_tie)
        is_odd = ops.logical_xor(holds, expected) | ops.isnan(verdicts)
        return keys, ops.any(is_odd, axis=(1, 2))

    def look_for_a_plain_order(self) -> None:
        """Takes the comparator's, if it only sets one column of its two rows side by side."""
        try:
            verdict = self._verdict(columns(2 * self.features))
        except (ValueError, NotImplementedError):  # it has no formula
            return
        if not isinstance(verdict, sympy.Lt | sympy.Le | sympy.Gt | sympy.Ge):
            return
        symbols = columns(2 * self.features)
        for column, pair in enumerate(zip(symbols, symbols[self.features :], strict=False)):
            if {verdict.lts, verdict.gts} == set(pair):
                self.order = (column, verdict.gts == pair[0])

    def _verdict(self, pair: Sequence[sympy.Basic]) -> sympy.Basic:
        if recurrent_layers(self.comparator):
            raise NotImplementedError("its comparator is a loop. Explain that by itself")
        return as_condition(formula_of(self.comparator, np.array(pair))[0])

    def formula(self, inputs: np.ndarray, specs: list[keras.KerasTensor]) -> list[sympy.Basic]:
        """From one row's columns. A comparator's second row has the same names, with a prime."""
        row = list(map(as_number, inputs))
        if self.order is None:
            names = sympy.Tuple(*row).free_symbols
            primed = {symbol: sympy.Symbol(f"{symbol.name}'") for symbol in names}
            key = self._verdict([*row, *(substituted(value, primed) for value in row)])
        else:
            column, falls = self.order
            key = -row[column] if falls else row[column]
        places = sympy.oo if self.k is None else sympy.Integer(self.k)
        if self.gives == "ranks":
            return [Rank(key, places)]
        return [Sorted(value, key, places) for value in row]

    def compute_output_spec(self, inputs: Tensor, mask: Tensor = None) -> keras.KerasTensor:
        dtype = inputs.dtype if self.gives == "items" else self.compute_dtype
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "order": self.order and list(self.order)}


def _stable_order(digits: list[Tensor], order: Tensor | None = None) -> Tensor:
    """Sorts by each in turn, so the last counts most. `argsort` is stable on every backend."""
    for digit in digits:
        if order is None:
            order = ops.argsort(digit, axis=1)
        else:
            moves = ops.argsort(ops.take_along_axis(digit, order, axis=1), axis=1)
            order = ops.take_along_axis(order, moves, axis=1)
    return order


def _digits(keys: Tensor) -> list[Tensor]:
    """ONNX sorts in float32. So a graph takes 64-bit keys in parts, from the lowest on."""
    if not (is_traced(keys) and dtype_of(keys).endswith("64")):
        return [keys]
    if is_integer(keys):
        low = keys % 2**22
        middle = (keys - low) % 2**44
        return [ops.cast(part, "float32") for part in (low, middle, keys - low - middle)]

    def rest(x: Tensor) -> Tensor:
        lost = x - ops.cast(KERAS.sealed(ops.cast(x, "float32")), "float64")
        return select(ops.abs(lost) <= ops.abs(x) / 2, lost, ops.zeros_like(x))

    return [rest(middle := rest(keys)), middle, keys]
