"""The calculator cell: one elementary operation on a memory."""

import random
import warnings
from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.numerics import Shape, Tensor
from keras_nsr.harden.protocol import Evidence
from keras_nsr.layers.base import NumericLayer, register
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import FORWARD, MODES, MOVES
from keras_nsr.mrcn.machine.memory import Layout, Memory
from keras_nsr.mrcn.machine.portable_ops import hardmax, spoil_unless
from keras_nsr.mrcn.machine.rnn_states import (
    STATES_BEFORE_MEMORY,
    MRCNInitialState,
    MRCNOutputColumn,
    next_noise,
)

LSTM_GATES = 4  # input, forget, candidate and output
_FLAGS = 2  # for each head: it is on the first cell; it is on the last
_MOVE_SCALE = 0.1  # of the starting move kernel, so that at first the bias decides the moves
# Width of the noise on `c`, as a share of the grid. Below 1, a state on the grid rounds to itself.
_DITHER = 0.87


class Controller(NamedTuple):
    """The state of the LSTM and of its registers: `h`, `c` and `r`."""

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
    `initial_state`, and a step's output is `y`, of shape `(batch, write_heads * output_symbols)`.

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
        **kwargs: The arguments of any Keras layer, such as `name` and `dtype`.

    Examples:
        >>> cell = keras_nsr.MRCNCell(read_heads=(1, 1))
        >>> digits, clock = np.array([[[5, 4, 3], [1, 6, 8]]]), np.zeros((1, 4, 1))
        >>> rnn = keras.layers.RNN(cell, return_state=True)
        >>> _, *states = rnn(clock, initial_state=cell.initial_state(digits, "n + 1"))
        >>> tuple(cell.output_column(states).shape)
        (1, 4, 10)

    Reference: Sha et al., "Estimating Minimum Operation Steps via Memory-based Recurrent
    Calculation Network". We depart from it in five ways:

    - Heads shift on a ring, unless `addressing="gaussian"`.
    - The controller sees the first and last flags, without which the outer product is not learned.
    - A step writes at once, where the paper writes one step later.
    - `y`, `r` and the moves come from `h`, not from the LSTM's output gate.
    - The output gate is not fed back to the controller, as it is in the paper's Eq. 1.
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
        self.noise_size = self.heads * MODES[addressing].controls
        if self.state_grid:
            self.noise_size += self.units
        self.state_size = [
            self.output_size,
            self.units,
            self.units,
            self.registers,
            self.noise_size,
            *self.layout.flat_widths,  # placeholders: `initial_state` may bring any
        ]
        # Untracked, as they belong to the models that use them.
        object.__setattr__(self, "_loaders", {})

    @property
    def layout(self) -> Layout:
        return Layout(
            symbols=self.symbols,
            output_symbols=self.output_symbols,
            read_heads=self.read_heads,
            output_heads=self.output_heads,
            write_heads=self.write_heads,
            addressing=self.addressing,
            in_place=self.in_place,
        )

    @property
    def noisy(self) -> bool:
        """Whether training adds noise. A frozen cell runs as it will in use."""
        return self.trainable and not self.exact

    def build(self, input_shape: Shape | None = None) -> None:
        mode, units = MODES[self.addressing], self.units
        rng = random if self.seed is None else random.Random(self.seed)

        def add_glorot_uniform(name: str, shape: Shape, scale: float = 1.0) -> keras.Variable:
            seed = rng.getrandbits(30)
            start = keras.initializers.VarianceScaling(scale**2, "fan_avg", "uniform", seed=seed)
            return self.add_full_weight(name, shape, start)

        reads = sum(self.read_heads) * self.symbols + self.output_heads * self.output_symbols
        lstm_inputs = reads + _FLAGS * self.heads + self.registers + units
        self.kernel = add_glorot_uniform("kernel", (lstm_inputs, LSTM_GATES * units))
        self.bias = self.add_full_weight("bias", (LSTM_GATES * units,), "zeros")

        self.symbol_kernel = add_glorot_uniform("symbol_kernel", (units, self.output_size))
        self.symbol_bias = self.add_full_weight("symbol_bias", (self.output_size,), "zeros")

        walk = np.concatenate([mode.bias(direction) for direction in self.directions])
        self.move_kernel = add_glorot_uniform("move_kernel", (units, len(walk)), _MOVE_SCALE)
        self.move_bias = self.add_full_weight(
            "move_bias", walk.shape, lambda shape, dtype: ops.convert_to_tensor(walk, dtype)
        )
        if self.registers:
            self.register_kernel = add_glorot_uniform("register_kernel", (units, self.registers))

    def call(
        self, inputs: Tensor, states: Sequence[Tensor], training: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        full_precision = [ops.cast(state, self.variable_dtype) for state in states]
        _, hidden, carry, registers, keys, *flat_memory = full_precision
        controller = Controller(hidden, carry, registers)
        memory = self.layout.unflatten(flat_memory)
        keys, noise = next_noise(keys)
        if not (training and self.noisy):
            noise = None

        controller, memory, written = self.step(controller, memory, noise)

        new_states = [ops.concatenate(written, axis=1), *controller, keys, *memory.flat()]
        # An RNN's loop needs each state to keep its static shape and its dtype.
        new_states = [
            ops.cast(ops.reshape(new, ops.shape(old)), old.dtype)
            for new, old in zip(new_states, states, strict=True)
        ]
        return new_states[0], new_states

    def step(
        self,
        controller: Controller,
        memory: Memory,
        noise: Tensor | None = None,
        cells_of: Callable[[Tensor], Tensor] | None = None,
        on_grid: Tensor | None = None,
    ) -> tuple[Controller, Memory, list[Tensor]]:
        """One step of the soft machine: it reads, runs the controller, writes and moves.

        Args:
            controller: Its state before the step.
            memory: Likewise.
            noise: In training, uniform numbers `(batch, noise_size)`.
            cells_of: Maps `y` to what a write would put into each cell. By default, `y` itself.
            on_grid: `(batch, 1)`: the examples to which `state_grid` applies. By default, all.

        Returns:
            The new controller, the new memory, and each write head's `y`.
        """
        mode, layout = MODES[self.addressing], self.layout
        ends = [memory.end(column) for column in layout.columns]
        attention = [
            mode.attention(pointer, end, self.exact)
            for pointer, end in zip(memory.pointers, ends, strict=True)
        ]

        seen = self._read(memory, attention, ends)
        controller, symbol_logits, controls = self.control(seen, controller, noise, on_grid)

        written = [self._symbol(logits) for logits in symbol_logits]
        output = memory.output
        for head, symbol in zip(layout.writers, written, strict=True):
            content = symbol[:, None] if cells_of is None else cells_of(symbol)
            output = output + attention[head][..., None] * (content - output)

        pointers = [
            mode.move(pointer, control, end, self.exact)
            for pointer, control, end in zip(memory.pointers, controls, ends, strict=True)
        ]
        return controller, memory._replace(output=output, pointers=pointers), written

    def _read(self, memory: Memory, attention: list[Tensor], ends: list[Tensor]) -> list[Tensor]:
        """The content under each head that reads, then every head's first and last flag."""
        layout = self.layout
        contents = [*memory.inputs, memory.output]
        seen = []
        for head in layout.readers:
            column = contents[layout.columns[head]]
            seen.append(ops.sum(attention[head][..., None] * column, axis=1))
        for weights, end in zip(attention, ends, strict=True):
            seen.append(weights[:, :1])
            seen.append(ops.sum(weights * end, axis=1, keepdims=True))
        return seen

    def _symbol(self, logits: Tensor) -> Tensor:
        if not self.exact:
            return ops.softmax(logits)
        # `hardmax` alone would turn a spoiled state into a plausible symbol.
        return spoil_unless(ops.logical_not(ops.isnan(logits)), hardmax(logits))

    def control(
        self,
        seen: list[Tensor],
        before: Controller,
        noise: Tensor | None = None,
        on_grid: Tensor | None = None,
    ) -> tuple[Controller, list[Tensor], list[Tensor]]:
        """One step of the controller alone, which the soft and the hardened machine share.

        Args:
            seen: What each head that reads has read, then every head's first and last flag.
            before: The controller's state.
            noise: In training, uniform numbers `(batch, noise_size)`: the moves', then the grid's.
            on_grid: As in `step`.

        Returns:
            The new state, each write head's logits over the symbols, and each head's control.
        """
        inputs = ops.concatenate([*seen, before.registers, before.hidden], axis=1)
        gates = ops.split(inputs @ self.kernel + self.bias, LSTM_GATES, axis=1)
        input_gate, forget_gate, candidate, output_gate = gates
        kept = ops.sigmoid(forget_gate) * before.carry
        carry = kept + ops.sigmoid(input_gate) * ops.tanh(candidate)
        if self.state_grid:
            rounded = self._round_to_grid(carry, noise)
            carry = rounded if on_grid is None else ops.where(on_grid, rounded, carry)
        hidden = ops.sigmoid(output_gate) * ops.tanh(carry)
        registers = ops.tanh(hidden @ self.register_kernel) if self.registers else before.registers

        controls = hidden @ self.move_kernel + self.move_bias
        if noise is not None and MODES[self.addressing].noisy:
            controls = _add_gumbel_noise(controls, noise[:, : controls.shape[1]])
        symbol_logits = hidden @ self.symbol_kernel + self.symbol_bias
        return (
            Controller(hidden, carry, registers),
            ops.split(symbol_logits, self.write_heads, axis=1),
            ops.split(controls, self.heads, axis=1),
        )

    def _round_to_grid(self, carry: Tensor, noise: Tensor | None) -> Tensor:
        """Rounds, with a straight-through gradient."""
        grid = self.state_grid
        if noise is not None:
            carry = carry + _DITHER * grid * (noise[:, -self.units :] - 0.5)
        fixed = ops.stop_gradient(carry)
        return grid * ops.round(fixed / grid) + (carry - fixed)

    def idle(self, rows: int | Tensor) -> Controller:
        """The controller before the first step."""
        return Controller(
            hidden=ops.zeros((rows, self.units), self.variable_dtype),
            carry=ops.zeros((rows, self.units), self.variable_dtype),
            registers=ops.zeros((rows, self.registers), self.variable_dtype),
        )

    def initial_state(self, inputs: Tensor, output_length: sizes.FormulaLike = "n") -> list[Tensor]:
        """The states with which an RNN starts: the inputs, and a blank output column.

        Args:
            inputs: Integers `(batch, columns, n)`, padded at the end with -1.
            output_length: A formula in `n`.

        Returns:
            The RNN's `initial_state`.

        Raises:
            ValueError: If an input is not a symbol. A compiled model cannot raise, so there that
                example's outputs are not finite.
        """
        text = sizes.fixed_formula("output_length", output_length)
        if text not in self._loaders:  # kept, so that a seeded cell's noise does not repeat
            self._loaders[text] = MRCNInitialState(
                layout=astuple(self.layout),
                widths=self.state_size[:STATES_BEFORE_MEMORY],
                output_length=text,
                seed=self.seed,
                exact=self.exact,
                dtype=self.variable_dtype,
            )
        return self._loaders[text](inputs)

    def get_initial_state(self, batch_size: int | Tensor | None = None) -> list[Tensor]:
        """A memory of one 0 in each column."""
        warnings.warn(
            "MRCNCell reads its memory, not the RNN's items. Call the RNN with "
            "`initial_state=cell.initial_state(inputs)`, or use the `MRCN` layer.",
            stacklevel=2,
        )
        inputs = ops.zeros((batch_size, self.layout.input_columns, 1), "int32")
        memory = self.layout.load(inputs, sympy.S.One, self.variable_dtype)
        zeros = [ops.zeros((batch_size, width)) for width in self.state_size[:STATES_BEFORE_MEMORY]]
        return [ops.cast(state, self.compute_dtype) for state in (*zeros, *memory.flat())]

    def output_column(self, states: Sequence[Tensor]) -> Tensor:
        """Reads the answer from an RNN's final `states`.

        Returns:
            Probabilities `(batch, output length, output_symbols)`.

        Raises:
            ValueError: If `states` holds anything else, such as the RNN's output.
        """
        if len(states) != len(self.state_size):
            raise ValueError(
                f"`states` must be the cell's {len(self.state_size)} states, without the RNN's "
                f"output: `output, *states = rnn(...)`. Received: {len(states)} tensors"
            )
        column = states[STATES_BEFORE_MEMORY + self.layout.input_columns]
        return MRCNOutputColumn(self.output_symbols, dtype=self.variable_dtype)(column)

    def exact_form(self, evidence: Evidence | None = None) -> "MRCNCell":
        exact = self.from_config({**self.get_config(), "exact": True, "trainable": False})
        exact.build()
        exact.set_weights(self.get_weights())
        return exact

    def get_options(self) -> dict[str, Any]:
        """The part of the config that is the cell's own, and that `MRCN` takes too."""
        return {
            "units": self.units,
            "symbols": self.symbols,
            "output_symbols": self.output_symbols,
            "read_heads": self.read_heads,
            "output_heads": self.output_heads,
            "write_heads": self.write_heads,
            "addressing": self.addressing,
            "in_place": self.in_place,
            "registers": self.registers,
            "directions": self.directions,
            "state_grid": self.state_grid,
            "exact": self.exact,
            "seed": self.seed,
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.get_options()}


def _add_gumbel_noise(logits: Tensor, uniform: Tensor) -> Tensor:
    positive = ops.maximum(uniform, 1e-20)  # a draw may be exactly 0
    return logits - ops.log(-ops.log(positive))


def _checked_directions(directions: Sequence[int] | None, heads: int) -> tuple[int, ...]:
    if directions is None:
        return (FORWARD,) * heads
    one_for_each = isinstance(directions, list | tuple) and len(directions) == heads
    if not (one_for_each and all(direction in MOVES for direction in directions)):
        raise ValueError(
            f"`directions` must give -1, 0 or 1 for each of the {heads} heads. "
            f"Received: directions={directions!r}"
        )
    return tuple(map(int, directions))
