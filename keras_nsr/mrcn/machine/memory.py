"""The memory that a cell works on, and the layers that carry it in and out of an RNN's states."""

from typing import Any, NamedTuple

import keras
from keras import ops

from keras_nsr._core.numerics import Shape, Tensor
from keras_nsr.complexity.formula.parse import parse
from keras_nsr.exact.protocol import Evidence
from keras_nsr.layers.base import register
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import MODES, one_hot

# A cell cannot advance a seed generator inside JAX's scan, so its noise travels in the states:
# one Lehmer generator for each number, small enough that float16 does not overflow.
_MODULUS, _MULTIPLIER = 32749, 219


class Memory(NamedTuple):
    """The columns, and a blurred pointer for each head."""

    inputs: list[Tensor]  # each (batch, n, symbols)
    output: Tensor  # (batch, output length, output symbols)
    input_end: Tensor  # one-hot, (batch, n)
    output_end: Tensor  # one-hot, (batch, output length)
    pointers: list[Tensor]

    def end(self, column: int) -> Tensor:
        return self.input_end if column < len(self.inputs) else self.output_end

    def flat(self) -> list[Tensor]:
        """As states of rank 2, which is all that a masked RNN can hold on JAX."""
        columns = [ops.reshape(c, (ops.shape(c)[0], -1)) for c in (*self.inputs, self.output)]
        return [*columns, self.input_end, self.output_end, *self.pointers]


class Layout(NamedTuple):
    """What the memory needs to know of a cell."""

    symbols: int
    output_symbols: int
    read_heads: tuple[int, ...]
    output_heads: int
    write_heads: int
    addressing: str
    in_place: bool

    @property
    def columns(self) -> list[int]:
        """The column of each head, read heads first. The output is the last column."""
        counts = [*self.read_heads, self.output_heads + self.write_heads]
        return [column for column, heads in enumerate(counts) for _ in range(heads)]

    def first_output(self, inputs: Tensor, cells: Tensor) -> Tensor:
        """The symbols with which the output column starts; -1 is a blank."""
        blank = ops.full((ops.shape(inputs)[0], cells), -1, "int32")
        if not self.in_place:
            return blank
        both = ops.concatenate([inputs[:, 0], blank], axis=1)
        return ops.take(both, ops.arange(cells, dtype="int32"), axis=1)

    def content(self, symbols: Tensor, dtype: str) -> Tensor:
        """Cells of the output column as distributions. A blank is uniform."""
        blank = ops.expand_dims(ops.cast(symbols < 0, dtype), -1)
        return one_hot(symbols, self.output_symbols, dtype) + blank / self.output_symbols

    def load(self, inputs: Tensor, output_length: Any, dtype: str) -> Memory:
        """The memory before the first step, from int32 `(batch, columns, n)`."""
        n, lengths = ops.shape(inputs)[2], sizes.input_lengths(inputs)
        cells = sizes.count(output_length, n)
        used = ops.minimum(sizes.count(output_length, lengths), cells)
        memory = Memory(
            [one_hot(inputs[:, c], self.symbols, dtype) for c in range(len(self.read_heads))],
            self.content(self.first_output(inputs, cells), dtype),
            one_hot(lengths - 1, n, dtype),
            one_hot(used - 1, cells, dtype),
            [],
        )
        start = MODES[self.addressing].start
        return memory._replace(pointers=[start(memory.end(column)) for column in self.columns])

    def unflatten(self, states: list[Tensor]) -> Memory:
        count = len(self.read_heads)
        *inputs, output, input_end, output_end = states[: count + 3]
        return Memory(
            [_cells(column, self.symbols) for column in inputs],
            _cells(output, self.output_symbols),
            input_end,
            output_end,
            states[count + 3 :],
        )


def next_noise(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The next keys, and a uniform number in (0, 1) for each."""
    whole = ops.maximum(ops.cast(keys, "int32") * _MULTIPLIER % _MODULUS, 1)
    keys = ops.cast(whole, keys.dtype)
    return keys, keys / _MODULUS


def _cells(flat: Tensor, symbols: int) -> Tensor:
    rows, width = ops.shape(flat)
    return ops.reshape(flat, (rows, width // symbols, symbols))


@register
class MRCNInitialState(keras.layers.Layer):
    """See `MRCNCell.initial_state`. `widths` are those of the states before the memory."""

    def __init__(
        self,
        layout: Any,
        widths: Any,
        output_length: str,
        seed: int | None = None,
        exact: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.options: dict[str, Any] = {
            "layout": list(layout),
            "widths": list(widths),
            "seed": seed,
        }
        self.output_length = sizes.fixed_law("output_length", output_length)
        self.exact = exact
        self.seeds = None if exact else keras.random.SeedGenerator(seed)

    def call(self, inputs: Tensor) -> list[Tensor]:
        layout, dtype = Layout(*self.options["layout"]), self.variable_dtype
        inputs = sizes.checked_symbols(inputs, len(layout.read_heads), layout.symbols)
        rows = ops.shape(inputs)[0]
        *controller, keys = [ops.zeros((rows, width), dtype) for width in self.options["widths"]]
        if not self.exact:
            shape = (rows, self.options["widths"][-1])
            keys = ops.cast(keras.random.randint(shape, 1, _MODULUS, seed=self.seeds), dtype)
        return [*controller, keys, *layout.load(inputs, parse(self.output_length), dtype).flat()]

    def exact_form(self, evidence: Evidence) -> "MRCNInitialState":
        return self.from_config({**self.get_config(), "exact": True})

    def compute_output_spec(self, inputs: Any) -> list[Any]:
        layout = Layout(*self.options["layout"])
        sizes.check_shape(inputs.shape, len(layout.read_heads))
        free = [None] * (len(layout.read_heads) + 3 + len(layout.columns))
        widths = [*self.options["widths"], *free]
        return [keras.KerasTensor((inputs.shape[0], w), self.variable_dtype) for w in widths]

    def get_config(self) -> dict[str, Any]:
        own = {"output_length": self.output_length, "exact": self.exact}
        return {**super().get_config(), **self.options, **own}


@register
class MRCNOutputColumn(keras.layers.Layer):
    """See `MRCNCell.output_column`."""

    def __init__(self, symbols: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.symbols = symbols

    def call(self, inputs: Tensor) -> Tensor:
        return _cells(inputs, self.symbols)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], None, self.symbols)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "symbols": self.symbols}
