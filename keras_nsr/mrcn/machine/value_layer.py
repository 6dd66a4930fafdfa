"""The value machine: an MRCN whose memory holds numbers, and whose controller sees status bits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.loops import repeat
from keras_nsr._core.numerics import (
    Shape,
    Tensor,
    constant,
    dtype_of,
    is_integer,
    nan_where,
    select,
)
from keras_nsr._core.random_state import generator_for
from keras_nsr._core.running import is_concrete
from keras_nsr.complexity.parse import parse
from keras_nsr.harden.protocol import Evidence
from keras_nsr.layers.base import NumericLayer, register
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import BACK
from keras_nsr.mrcn.machine.memory import check_shape
from keras_nsr.mrcn.machine.portable_ops import argmax
from keras_nsr.mrcn.machine.wiring import Weights, Wiring

MAX_VALUES = 12  # heads and registers; each pair of them has a status register
GRID = 2.0**-8  # of hardened weights, so that their sums are exact in float32, in any order
_SHARPNESS = 2.0  # the registers' λ, in units of the mean gap between an example's sorted numbers


@register
class ValueMachine(NumericLayer):
    """An MRCN that moves numbers about without seeing them, so that their size cannot matter.

    It maps numbers `(batch, columns, n)` to numbers `(batch, output length)`, for any `n`. Read
    heads walk on the input columns, and write heads on the output column. Each column is a ring.
    The output starts as a copy of the first input, cut short or filled up with its last item, and
    the registers start with its first item. Each head starts on its first cell, or one move away.

    In each step, a status register compares each two of the values `v` that are under the heads or
    in the registers: `B+ = tanh(λ·(v_i - v_k))` and `B0 = 1 - B+²`. The controller sees those bits,
    and whether each head is on a first or a last cell. From them, a linear map for its present
    state gives the logits of its decisions: which of `v` each write head and each register takes,
    how each head moves, and the next state.

    Soft, every decision is a softmax, and λ is 2 over the mean gap between an example's sorted
    numbers. Hardened, every decision is the likeliest, `B+` is the sign, and the output has the
    dtype of the input. `estimate_complexity(function, symbols=None)` holds the recipe that trains
    it reliably.

    NaN, or more than 2^24 steps, is an error in an eager call. A compiled call cannot raise, so it
    gives that example NaN, or for integers the lowest one of their dtype.

    Args:
        output_length: A formula in `n`.
        steps: A formula in `n`. By default one pass: the longer of the input and the output.
        read_heads: The number of heads on each input column. With none, it works in place.
        write_heads: Heads on the output column, which read it too. They write in turn.
        registers: Each holds one number; may be 0.
        states: Those of the controller.
        exact: Whether it is hardened. `harden` sets it.
        seed: For the starting weights.
        **kwargs: The arguments of any Keras layer, such as `name` and `dtype`.

    Examples:
        >>> machine = keras_nsr.ValueMachine(steps="n^2", read_heads=(0,), write_heads=2)
        >>> tuple(machine(np.array([[[0.5, -4.0, 1e15]]])).shape)
        (1, 3)

    References: the heads and columns are those of Sha et al., "Estimating Minimum Operation Steps
    via Memory-based Recurrent Calculation Network". The bits are those of Faber and Wattenhofer,
    "Neural Status Registers" (ICML 2023), with the zero bit scaled to lie between 0 and 1.
    """

    def __init__(
        self,
        output_length: sizes.FormulaLike = "n",
        *,
        steps: sizes.FormulaLike | None = None,
        read_heads: Sequence[int] = (1,),
        write_heads: int = 1,
        registers: int = 1,
        states: int = 1,
        exact: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.supports_masking = False
        self.output_length = sizes.fixed_formula("output_length", output_length)
        one_pass = f"max(n, {self.output_length})"
        self.steps = sizes.fixed_formula("steps", one_pass if steps is None else steps)
        self.wiring = checked_wiring(read_heads, write_heads, registers, states)
        self.exact = checks.flag("exact", exact)
        self.seed = None if seed is None else checks.count("seed", seed)

    def steps_at(self, n: int) -> int:
        """Returns the steps that it runs on inputs of length `n`.

        Raises:
            ValueError: If that is more than 2^24.
        """
        return sizes.count(parse(self.steps), int(n))

    def build(self, input_shape: Shape) -> None:
        check_shape(tuple(input_shape), len(self.wiring.read_heads))
        rng = generator_for(self.seed)
        self.kernel, self.first_moves = (
            self.add_full_weight(name, start.shape, _giving(start))
            for name, start in self.wiring.start(rng)._asdict().items()
        )

    def call(self, inputs: Tensor) -> Tensor:
        check_shape(tuple(inputs.shape), len(self.wiring.read_heads))
        if is_concrete(inputs):
            _refuse_nan(ops.convert_to_numpy(inputs))
        n, formulas = ops.shape(inputs)[2], (parse(self.steps), parse(self.output_length))
        steps, width = (sizes.count(formula, n) for formula in formulas)
        run = self._run_hardened if self.exact else self._run_soft
        outputs = run(inputs, steps, width)

        is_countable = ops.logical_and(*(sizes.is_countable(formula, n) for formula in formulas))
        if is_integer(outputs):
            lowest = constant(np.iinfo(dtype_of(outputs)).min, dtype_of(outputs))
            return ops.where(is_countable, outputs, lowest)
        has_nan = ops.any(ops.isnan(ops.cast(inputs, dtype_of(outputs))), axis=(1, 2))
        return nan_where(ops.logical_or(has_nan[:, None], ops.logical_not(is_countable)), outputs)

    def _run_hardened(self, inputs: Tensor, steps: int | Tensor, width: int | Tensor) -> Tensor:
        weights = Weights(*map(ops.convert_to_tensor, (self.kernel, self.first_moves)))
        machine = HardMachine(self.wiring, weights, inputs, width)
        return machine.output(repeat(steps, lambda _, state: machine.step(state), machine.start()))

    def _run_soft(self, inputs: Tensor, steps: int | Tensor, width: int | Tensor) -> Tensor:
        weights = Weights(*(ops.expand_dims(w, -1) for w in (self.kernel, self.first_moves)))
        rows, _, n = ops.shape(inputs)
        ones = ops.ones((rows,), "int32")
        floats = ops.cast(inputs, self.variable_dtype)
        machine = SoftMachine(self.wiring, weights, floats, n * ones, width * ones, width)
        last = repeat(steps, lambda _, state: machine.step(state), machine.start())
        return ops.transpose(last.output[..., 0])

    def exact_form(self, evidence: Evidence) -> "ValueMachine":
        exact = self.from_config({**self.get_config(), "exact": True, "trainable": False})
        exact.build((None, len(self.wiring.read_heads), None))
        exact.set_weights(on_grid(Weights(*self.get_weights())))
        return exact

    def compute_output_spec(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        dtype = inputs.dtype if self.exact else self.variable_dtype
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        n = input_shape[2]
        return (input_shape[0], sizes.count(parse(self.output_length), n) if n else n)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "output_length": self.output_length,
            "steps": self.steps,
            "read_heads": list(self.wiring.read_heads),
            "write_heads": self.wiring.write_heads,
            "registers": self.wiring.registers,
            "states": self.wiring.states,
            "exact": self.exact,
            "seed": self.seed,
        }


def checked_wiring(
    read_heads: Sequence[int], write_heads: int, registers: int, states: int
) -> Wiring:
    if not isinstance(read_heads, Sequence) or not read_heads:
        raise ValueError(
            "`read_heads` must have a count for each input column, such as (1,). "
            f"Received: read_heads={read_heads!r}"
        )
    wiring = Wiring(
        tuple(checks.count("read_heads", count) for count in read_heads),
        checks.positive_int("write_heads", write_heads),
        checks.count("registers", registers),
        checks.positive_int("states", states),
    )
    if not 2 <= wiring.values <= MAX_VALUES:
        raise ValueError(
            f"A value machine compares from 2 to {MAX_VALUES} heads and registers. "
            f"This one would have {wiring.values}."
        )
    return wiring


def on_grid(weights: Weights) -> Weights:
    return Weights(*(np.round(part / GRID) * GRID for part in weights))


def _giving(values: np.ndarray) -> Any:
    return lambda shape, dtype: ops.convert_to_tensor(values, dtype)


def _refuse_nan(inputs: np.ndarray) -> None:
    if (is_nan := inputs != inputs).any():
        raise ValueError(
            f"The inputs must be numbers that have an order. Example {np.argwhere(is_nan)[0, 0]} "
            "holds nan."
        )


class SoftState(NamedTuple):
    """All that changes from one step to the next. Shapes are before the last two axes."""

    pointers: list[Tensor]  # for each head, a distribution over its column's cells
    output: Tensor  # (cells,)
    registers: list[Tensor]
    control: Tensor  # a distribution over the controller's states


class SoftMachine:
    """Runs on floats `(batch, columns, n)`, with blurred heads and choices that have a gradient.

    Every tensor ends in the axes `(batch, starts)`, so that many starts can train side by side.

    Args:
        wiring: The machine's.
        weights: With a last axis for the starts.
        inputs: Any padding must repeat each list's last item.
        lengths: Each example's `n`.
        output_lengths: Each example's.
        width: The longest that those can be.
    """

    def __init__(
        self,
        wiring: Wiring,
        weights: Weights,
        inputs: Tensor,
        lengths: Tensor,
        output_lengths: Tensor,
        width: int | Tensor,
    ) -> None:
        self.wiring, self.weights, self.width = wiring, weights, width
        self.lists = ops.transpose(inputs, (1, 2, 0))[..., None]
        self.n, dtype = ops.shape(inputs)[2], dtype_of(inputs)

        spans = ops.max(inputs, axis=(1, 2)) - ops.min(inputs, axis=(1, 2))
        gaps = ops.cast(ops.maximum(lengths * len(wiring.read_heads) - 1, 1), dtype)
        self.sharpness = (_SHARPNESS * gaps / ops.where(spans > 0, spans, 1))[:, None]

        def ends(cells: int | Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
            index = ops.arange(cells, dtype="int32")[:, None, None]
            is_first, is_last = ops.equal(index, 0), ops.equal(index, counts[:, None] - 1)
            return ops.cast(is_first, dtype), ops.cast(is_last, dtype)

        # For each head, which cell of its column is the first, and which the last.
        self.ends = [ends(self.n, lengths)] * wiring.readers
        self.ends += [ends(width, output_lengths)] * wiring.write_heads

    def start(self) -> SoftState:
        ones = ops.ones_like(self.sharpness * self.weights.first_moves[0, 0])  # (batch, starts)
        moves = ops.softmax(self.weights.first_moves, axis=1)
        pointers = [
            self._moved(head, is_first * ones, moves[head])
            for head, (is_first, _) in enumerate(self.ends)
        ]
        copied = ops.minimum(ops.arange(self.width, dtype="int32"), self.n - 1)
        return SoftState(
            pointers=pointers,
            output=ops.take(self.lists[0], copied, axis=0) * ones,
            registers=[self.lists[0, 0] * ones] * self.wiring.registers,
            control=ops.stack([ones] + [0 * ones] * (self.wiring.states - 1)),
        )

    def step(self, state: SoftState) -> SoftState:
        """Reads, writes and moves once."""
        wiring = self.wiring
        columns = [self.lists[column] for column in wiring.columns]
        columns += [state.output] * wiring.write_heads
        values = [*map(_read, state.pointers, columns), *state.registers]
        moves, sources, control = wiring.parted(self._decisions(state, values))
        stacked = ops.stack(values)

        output = state.output
        for head, source in zip(range(wiring.readers, wiring.heads), sources, strict=False):
            # It adds the change, so a blurred head that keeps its value does not blur the column.
            pointer = state.pointers[head]
            changes = source * (stacked - _read(pointer, output))
            output = output + pointer * (ops.sum(changes, axis=0) - changes[head])
        pointers = list(map(self._moved, range(wiring.heads), state.pointers, moves))
        registers = [_read(source, stacked) for source in sources[wiring.write_heads :]]
        return SoftState(pointers, output, registers, control)

    def _decisions(self, state: SoftState, values: list[Tensor]) -> list[Tensor]:
        """A distribution for each."""
        signs = [ops.tanh(self.sharpness * (values[i] - values[k])) for i, k in self.wiring.pairs]
        zeros = [1 - sign * sign for sign in signs]
        firsts, lasts = (map(_read, state.pointers, end) for end in zip(*self.ends, strict=True))
        bits = ops.stack([*signs, *zeros, *firsts, *lasts, ops.ones_like(values[0])])
        logits = ops.einsum("qfbs,qfls->lbs", state.control[:, None] * bits, self.weights.kernel)
        return [_softmax(logits[part]) for part in self.wiring.decisions]

    def _moved(self, head: int, pointer: Tensor, chances: Tensor) -> Tensor:
        """On a ring as long as the example's own column."""
        _, is_last = self.ends[head]
        back = ops.concatenate([pointer[1:], 0 * pointer[:1]]) + pointer[0] * is_last
        wrapped = _read(pointer, is_last)[None]
        forward = ops.concatenate([wrapped, (pointer * (1 - is_last))[:-1]])
        return chances[0] * back + chances[1] * pointer + chances[2] * forward


def _read(chances: Tensor, values: Tensor) -> Tensor:
    return ops.sum(chances * values, axis=0)


def _softmax(logits: Tensor) -> Tensor:
    """Over the first axis. Keras's own transposes, and XLA cannot differentiate that in a loop."""
    powers = ops.exp(logits - ops.stop_gradient(ops.max(logits, axis=0)))
    return powers / ops.sum(powers, axis=0)


class HardState(NamedTuple):
    """All that changes from one step to the next. Each tensor but `output` is `(batch,)`."""

    places: list[Tensor]  # for each head, the cell that it is on
    output: Tensor  # the examples' output columns, end to end in one vector
    registers: list[Tensor]
    control: Tensor  # the controller's state


class HardMachine:
    """Runs on numbers `(batch, columns, n)`, with `width` cells in the output column.

    It only compares and copies them, and so is exact in any dtype.
    """

    def __init__(
        self, wiring: Wiring, weights: Weights, inputs: Tensor, width: int | Tensor
    ) -> None:
        self.wiring, self.weights, self.inputs, self.width = wiring, weights, inputs, width
        self.flat_inputs = ops.reshape(inputs, (-1,))
        self.rows, columns, self.n = ops.shape(inputs)
        row = ops.arange(self.rows, dtype="int32")
        # For each head, its column's length, and where that starts in its vector.
        self.lengths = [self.n] * wiring.readers + [width] * wiring.write_heads
        self.offsets = [(row * columns + column) * self.n for column in wiring.columns]
        self.offsets += [row * width] * wiring.write_heads

    def start(self) -> HardState:
        zero = ops.zeros((self.rows,), "int32")
        moves = argmax(self.weights.first_moves)
        copied = ops.minimum(ops.arange(self.width, dtype="int32"), self.n - 1)
        return HardState(
            places=[self._moved(head, zero, moves[head]) for head in range(self.wiring.heads)],
            output=ops.reshape(ops.take(self.inputs[:, 0], copied, axis=1), (-1,)),
            registers=[self.inputs[:, 0, 0]] * self.wiring.registers,
            control=zero,
        )

    def step(self, state: HardState) -> HardState:
        """Reads, writes and moves once."""
        wiring = self.wiring
        addresses = list(map(ops.add, self.offsets, state.places))
        vectors = [self.flat_inputs] * wiring.readers + [state.output] * wiring.write_heads
        values = [*map(ops.take, vectors, addresses), *state.registers]
        moves, sources, control = wiring.parted(self._decisions(state, values))

        output = state.output
        for head, source in zip(range(wiring.readers, wiring.heads), sources, strict=False):
            present = ops.take(output, addresses[head])  # an earlier head may have written here
            value = select(ops.equal(source, head), present, _chosen(source, values))
            output = ops.scatter_update(output, addresses[head][:, None], value)
        places = list(map(self._moved, range(wiring.heads), state.places, moves))
        registers = [_chosen(source, values) for source in sources[wiring.write_heads :]]
        return HardState(places, output, registers, control)

    def output(self, state: HardState) -> Tensor:
        """The output column, `(batch, output length)`."""
        return ops.reshape(state.output, (self.rows, self.width))

    def _decisions(self, state: HardState, values: list[Tensor]) -> list[Tensor]:
        """The index of each one's choice."""
        kernel = ops.take(self.weights.kernel, state.control, axis=0)

        def bit(holds: Tensor) -> Tensor:
            return ops.cast(holds, dtype_of(kernel))

        pairs = [(values[i], values[k]) for i, k in self.wiring.pairs]
        signs = [bit(left > right) - bit(left < right) for left, right in pairs]
        zeros = [1 - sign * sign for sign in signs]
        firsts = [bit(place < 1) for place in state.places]
        lasts = [bit(place + 1 >= n) for place, n in zip(state.places, self.lengths, strict=True)]
        bits = ops.stack([*signs, *zeros, *firsts, *lasts, ops.ones_like(firsts[0])], axis=1)
        logits = ops.sum(bits[:, :, None] * kernel, axis=1)  # a GPU may round a matrix product
        return [argmax(logits[:, part]) for part in self.wiring.decisions]

    def _moved(self, head: int, place: Tensor, choice: Tensor) -> Tensor:
        length = self.lengths[head]
        return ops.mod(place + length + BACK + choice, length)


def _chosen(index: Tensor, values: list[Tensor]) -> Tensor:
    chosen = values[0]
    for other, value in enumerate(values[1:], start=1):
        chosen = select(ops.equal(index, other), value, chosen)
    return chosen
