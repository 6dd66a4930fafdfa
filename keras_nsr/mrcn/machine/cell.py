"""The calculator cell: one elementary operation on a memory."""

import random
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.numerics import Shape, Tensor
from keras_nsr.exact.protocol import Evidence
from keras_nsr.layers.base import NumericLayer, register
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import MODES, sharpened
from keras_nsr.mrcn.machine.memory import (
    Layout,
    Memory,
    MRCNInitialState,
    MRCNOutputColumn,
    next_noise,
)

_DITHER = 0.87  # width of the noise on the LSTM's cell state, as a share of the grid


class Controller(NamedTuple):
    hidden: Tensor
    carry: Tensor
    registers: Tensor


@register
class MRCNCell(NumericLayer):
    """An LSTM with registers that reads, writes and moves heads over a multi-column memory.

    With `w` a head's distribution over its column `M`, one step is:

        h, c = LSTM([w·M of each read head, w[first] and w[last] of every head, r, h])
        r = tanh(h·Wr);   y = softmax(h·Wy + by);   M += w·(y - M) for each write head
        w = m[-1]·left(w) + m[0]·w + m[+1]·right(w),   m = softmax(h·Wm + bm + Gumbel noise)

    Every head starts on cell 0, and each column is a ring. The noise, in training only, makes
    blurred pointers useless, so that the program survives hardening. `MRCN` is the whole machine.
    In a `keras.layers.RNN`, the items only count the steps: the memory enters through
    `initial_state`, and a step's output is `y`.

    Args:
        units: Size of the LSTM.
        symbols: The inputs are integers below this.
        output_symbols: The outputs are integers below this.
        read_heads: The number of heads on each input column.
        write_heads: Heads that write to the output column at every step, in turn.
        registers: Size of `r`; may be 0.
        addressing: `"shift"`, or `"gaussian"` for the paper's `w = softmax(-β·(cell - p)²)`, where
            the controller sets `β` and adds to `p`, and columns do not wrap around.
        output_heads: Heads that read the output column.
        in_place: Start the output column as a copy of the first input column, not blank.
        directions: -1, 0 or 1 for each head, in the order above: where it walks before training.
            By default, all walk forward. A head rarely learns to turn round for good.
        state_grid: Round `c` to multiples of this, with noise in training. The state then cannot
            drift on long inputs. It slows learning, so set it for the last part of training.
        exact: Take the likeliest move and symbol. `harden` sets it.
        seed: For the starting weights and the noise.

    Example:

    >>> cell = keras_nsr.MRCNCell(read_heads=(1, 1))
    >>> digits, clock = np.array([[[5, 4, 3], [1, 6, 8]]]), np.zeros((1, 4, 1))
    >>> rnn = keras.layers.RNN(cell, return_state=True)
    >>> _, *states = rnn(clock, initial_state=cell.initial_state(digits, "n + 1"))
    >>> tuple(cell.output_column(states).shape)
    (1, 4, 10)

    Reference: Sha et al., "Estimating Minimum Operation Steps via Memory-based Recurrent
    Calculation Network". We add the first and last flags, without which the outer product is not
    learned; write in the step that reads; and take `y` from `h`, not from the output gate.
    """

    def __init__(
        self,
        units: int = 64,
        *,
        symbols: int = 10,
        output_symbols: int = 10,
        read_heads: Sequence[int] = (1,),
        write_heads: int = 1,
        registers: int = 16,
        addressing: str = "shift",
        output_heads: int = 0,
        in_place: bool = False,
        directions: Sequence[int] | None = None,
        state_grid: float = 0.0,
        exact: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if addressing not in tuple(MODES):
            raise ValueError(f"`addressing` must be one of {list(MODES)}. Received: {addressing!r}")
        if not isinstance(read_heads, list | tuple) or not read_heads:
            raise ValueError(
                "`read_heads` must count the heads on each input column, such as (1, 1). "
                f"Received: read_heads={read_heads!r}"
            )
        self.units = checks.positive_int("units", units)
        self.symbols = checks.positive_int("symbols", symbols)
        self.output_symbols = checks.positive_int("output_symbols", output_symbols)
        self.read_heads = tuple(checks.count("read_heads", heads) for heads in read_heads)
        self.write_heads = checks.positive_int("write_heads", write_heads)
        self.registers = checks.count("registers", registers)
        self.addressing = addressing
        self.output_heads = checks.count("output_heads", output_heads)
        self.in_place = checks.flag("in_place", in_place)
        self.state_grid = checks.positive_float("state_grid", state_grid, or_zero=True)
        self.exact = checks.flag("exact", exact)
        self.seed = None if seed is None else checks.count("seed", seed)
        self.heads = len(self.layout.columns)
        self.directions = _checked_directions(directions, self.heads)
        if in_place and output_symbols < symbols:
            raise ValueError("`in_place` needs `output_symbols` to be at least `symbols`.")

        self.output_size = self.write_heads * self.output_symbols
        self.noise_size = self.heads * MODES[addressing].controls + self.units * bool(state_grid)
        # The memory's widths are placeholders: `initial_state` may bring any.
        memory = [symbols] * len(read_heads) + [output_symbols, 1, 1] + [1] * self.heads
        controller = [self.units, self.units, self.registers]
        self.state_size = [self.output_size, *controller, self.noise_size, *memory]
        # Untracked, as they belong to the models that use them.
        object.__setattr__(self, "_loaders", {})

    @property
    def layout(self) -> Layout:
        return Layout(*(getattr(self, name) for name in Layout._fields))

    @property
    def noisy(self) -> bool:
        """Whether training adds noise. A frozen cell runs as it will in use."""
        return self.trainable and not self.exact

    def build(self, input_shape: Shape | None = None) -> None:
        mode, units = MODES[self.addressing], self.units
        rng = random if self.seed is None else random.Random(self.seed)

        def kernel(name: str, shape: Shape, scale: float = 1.0) -> Any:
            start = keras.initializers.VarianceScaling(
                scale**2, "fan_avg", "uniform", seed=rng.getrandbits(30)
            )
            return self.add_full_weight(name, shape, start)

        reads = sum(self.read_heads) * self.symbols + self.output_heads * self.output_symbols
        self.kernel = kernel("kernel", (reads + 2 * self.heads + self.registers + units, 4 * units))
        self.bias = self.add_full_weight("bias", (4 * units,), "zeros")
        self.symbol_kernel = kernel("symbol_kernel", (units, self.output_size))
        self.symbol_bias = self.add_full_weight("symbol_bias", (self.output_size,), "zeros")
        self.move_kernel = kernel("move_kernel", (units, self.heads * mode.controls), 0.1)
        walk = np.concatenate([mode.bias(direction) for direction in self.directions])
        self.move_bias = self.add_full_weight(
            "move_bias", walk.shape, lambda shape, dtype: ops.convert_to_tensor(walk, dtype)
        )
        if self.registers:
            self.register_kernel = kernel("register_kernel", (units, self.registers))

    def call(self, inputs: Tensor, states: list[Tensor], training: bool = False) -> Any:
        _, *before, keys = (ops.cast(state, self.variable_dtype) for state in states[:5])
        memory = self.layout.unflatten([ops.cast(s, self.variable_dtype) for s in states[5:]])
        keys, noise = next_noise(keys)
        noise = noise if training and self.noisy else None
        controller, memory, written = self.step(Controller(*before), memory, noise)
        new = [ops.concatenate(written, axis=1), *controller, keys, *memory.flat()]
        new = [
            ops.cast(ops.reshape(state, ops.shape(old)), old.dtype)
            for state, old in zip(new, states, strict=True)
        ]
        return new[0], new

    def step(
        self,
        controller: Controller,
        memory: Memory,
        noise: Tensor | None = None,
        cells_of: Callable[[Tensor], Tensor] = lambda symbol: symbol[:, None],
    ) -> tuple[Controller, Memory, list[Tensor]]:
        """One step with blurred pointers. `cells_of(y)` is what a write puts into each cell."""
        mode, columns = MODES[self.addressing], self.layout.columns
        ends = [memory.end(column) for column in columns]
        weights = [
            mode.weights(*pair, self.exact) for pair in zip(memory.pointers, ends, strict=True)
        ]
        contents = [*memory.inputs, memory.output]
        seen = [
            ops.sum(weights[head][..., None] * contents[column], axis=1)
            for head, column in enumerate(columns[: -self.write_heads])
        ]
        for weight, end in zip(weights, ends, strict=True):
            seen += [weight[:, :1], ops.sum(weight * end, axis=1, keepdims=True)]
        controller, scores, controls = self.control(seen, controller, noise)

        written = [sharpened(score) if self.exact else ops.softmax(score) for score in scores]
        output = memory.output
        for weight, symbol in zip(weights[-self.write_heads :], written, strict=True):
            output = output + weight[..., None] * (cells_of(symbol) - output)
        pointers = [
            mode.move(*head, self.exact)
            for head in zip(memory.pointers, controls, ends, strict=True)
        ]
        return controller, memory._replace(output=output, pointers=pointers), written

    def control(
        self, seen: list[Tensor], before: Controller, noise: Tensor | None = None
    ) -> tuple[Controller, list[Tensor], list[Tensor]]:
        """From the reads and flags: the new state, symbol scores, and each head's control."""
        inputs = ops.concatenate([*seen, before.registers, before.hidden], axis=1)
        keep, forget, candidate, show = ops.split(inputs @ self.kernel + self.bias, 4, axis=1)
        carry = ops.sigmoid(forget) * before.carry + ops.sigmoid(keep) * ops.tanh(candidate)
        if grid := self.state_grid:
            if noise is not None:
                carry = carry + _DITHER * grid * (noise[:, -self.units :] - 0.5)
            fixed = ops.stop_gradient(carry)
            carry = grid * ops.round(fixed / grid) + (carry - fixed)
        hidden = ops.sigmoid(show) * ops.tanh(carry)
        registers = ops.tanh(hidden @ self.register_kernel) if self.registers else before.registers
        controls = hidden @ self.move_kernel + self.move_bias
        if noise is not None and MODES[self.addressing].noisy:
            uniform = ops.maximum(noise[:, : controls.shape[1]], 1e-20)
            controls = controls - ops.log(-ops.log(uniform))
        scores = hidden @ self.symbol_kernel + self.symbol_bias
        return (
            Controller(hidden, carry, registers),
            ops.split(scores, self.write_heads, axis=1),
            ops.split(controls, self.heads, axis=1),
        )

    def idle(self, rows: Tensor) -> Controller:
        """The controller before the first step."""
        return Controller(
            *(ops.zeros((rows, w), self.variable_dtype) for w in self.state_size[1:4])
        )

    def initial_state(self, inputs: Tensor, output_length: Any = "n") -> list[Tensor]:
        """An RNN's states, holding integers `(batch, columns, n)` and a blank output column."""
        law = sizes.fixed_law("output_length", output_length)
        if law not in self._loaders:  # kept, so that a seeded cell's noise does not repeat
            self._loaders[law] = MRCNInitialState(
                self.layout,
                self.state_size[:5],
                law,
                self.seed,
                self.exact,
                dtype=self.variable_dtype,
            )
        return self._loaders[law](inputs)

    def get_initial_state(self, batch_size: Tensor = None) -> list[Tensor]:
        """A memory of one 0 in each column."""
        warnings.warn(
            "MRCNCell reads its memory, not the RNN's items. Call the RNN with "
            "`initial_state=cell.initial_state(inputs)`, or use the `MRCN` layer.",
            stacklevel=2,
        )
        memory = self.layout.load(
            ops.zeros((batch_size, len(self.read_heads), 1), "int32"),
            sympy.S.One,
            self.variable_dtype,
        )
        zeros = [ops.zeros((batch_size, width)) for width in self.state_size[:5]]
        return [ops.cast(state, self.compute_dtype) for state in (*zeros, *memory.flat())]

    def output_column(self, states: Sequence[Tensor]) -> Tensor:
        """From an RNN's final states: probabilities `(batch, output length, output_symbols)`."""
        column = states[5 + len(self.read_heads)]
        return MRCNOutputColumn(self.output_symbols, dtype=self.variable_dtype)(column)

    def exact_form(self, evidence: Evidence | None = None) -> "MRCNCell":
        exact = self.from_config({**self.get_config(), "exact": True, "trainable": False})
        exact.build()
        exact.set_weights(self.get_weights())
        return exact

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **{name: getattr(self, name) for name in OPTIONS}}


OPTIONS = ("units", *Layout._fields, "registers", "directions", "state_grid", "exact", "seed")


def _checked_directions(directions: Any, heads: int) -> tuple[int, ...]:
    if directions is None:
        return (1,) * heads
    listed = isinstance(directions, list | tuple) and len(directions) == heads
    if not (listed and all(direction in (-1, 0, 1) for direction in directions)):
        raise ValueError(
            f"`directions` must give -1, 0 or 1 for each of the {heads} heads. "
            f"Received: directions={directions!r}"
        )
    return tuple(map(int, directions))
