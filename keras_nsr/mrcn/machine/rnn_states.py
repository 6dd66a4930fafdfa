"""Carrying a memory, and the noise of training, in the states of a `keras.layers.RNN`.

The states are, in order: the symbols last written, the controller's three, the noise's keys, and
then `Memory.flat()`.
"""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import keras
from keras import ops

from keras_nsr._core.numerics import Shape, Tensor
from keras_nsr.complexity.parse import parse
from keras_nsr.harden.protocol import Evidence
from keras_nsr.layers.base import register
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.memory import (
    Layout,
    check_shape,
    checked_symbols,
    is_readable,
    unflatten_column,
)
from keras_nsr.mrcn.machine.portable_ops import spoil_unless

STATES_BEFORE_MEMORY = 5

# A cell cannot advance a seed generator inside JAX's scan, so each number of its noise has a Lehmer
# generator in the states.
_MODULUS = 32749  # the largest prime below 2^15, so that a key does not overflow float16
_MULTIPLIER = 219  # a primitive root of it, which gives the longest period


def next_noise(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The next keys, and a uniform number in (0, 1) for each."""
    advanced = ops.cast(keys, "int32") * _MULTIPLIER % _MODULUS
    keys = ops.cast(ops.maximum(advanced, 1), keys.dtype)  # a key of 0 would stay 0
    return keys, keys / _MODULUS


@register
class MRCNInitialState(keras.layers.Layer):
    """From integers `(batch, columns, n)` to the states. `MRCNCell.initial_state` makes it.

    Args:
        layout: The fields of the cell's `Layout`, in order.
        widths: Those of the states before the memory.
        output_length: A formula in `n`.
        seed: For the noise's keys.
        exact: Whether the cell is hardened, and so needs no noise.
    """

    def __init__(
        self,
        layout: Sequence[Any],
        widths: Sequence[int],
        output_length: str,
        seed: int | None = None,
        exact: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.layout = Layout(*layout)
        self.widths = tuple(widths)
        self.output_length = sizes.fixed_formula("output_length", output_length)
        self.seed = seed
        self.exact = exact
        self.seeds = None if exact else keras.random.SeedGenerator(seed)

    def call(self, inputs: Tensor) -> list[Tensor]:
        layout, dtype = self.layout, self.variable_dtype
        symbols = checked_symbols(inputs, layout.input_columns, layout.symbols)
        rows = ops.shape(symbols)[0]
        *zeros, keys = [ops.zeros((rows, width), dtype) for width in self.widths]
        if not self.exact:
            keys = keras.random.randint((rows, self.widths[-1]), 1, _MODULUS, seed=self.seeds)
            keys = ops.cast(keys, dtype)
        memory = layout.load(symbols, parse(self.output_length), dtype)
        readable = is_readable(inputs, layout.symbols, check_padding=self.exact)[:, None]
        return [spoil_unless(readable, state) for state in (*zeros, keys, *memory.flat())]

    def exact_form(self, evidence: Evidence) -> "MRCNInitialState":
        return self.from_config({**self.get_config(), "exact": True})

    def compute_output_spec(self, inputs: keras.KerasTensor) -> list[keras.KerasTensor]:
        check_shape(inputs.shape, self.layout.input_columns)
        memory_widths = [None] * len(self.layout.flat_widths)
        return [
            keras.KerasTensor((inputs.shape[0], width), self.variable_dtype)
            for width in (*self.widths, *memory_widths)
        ]

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "layout": list(astuple(self.layout)),
            "widths": list(self.widths),
            "seed": self.seed,
            "output_length": self.output_length,
            "exact": self.exact,
        }


@register
class MRCNOutputColumn(keras.layers.Layer):
    """From the output column's state to its cells. `MRCNCell.output_column` makes it.

    Args:
        symbols: The size of the output's alphabet.
    """

    def __init__(self, symbols: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.symbols = symbols

    def call(self, inputs: Tensor) -> Tensor:
        return unflatten_column(inputs, self.symbols)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], None, self.symbols)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "symbols": self.symbols}
