"""The value machine with blurred heads and choices, which can be differentiated.

Every tensor ends in the axes `(batch, starts)`, so that many sets of weights train side by side.
"""

from typing import NamedTuple

from keras import ops

from keras_nsr._core.numerics import Tensor, dtype_of
from keras_nsr.mrcn.machine.values.wiring import Weights, Wiring

_SHARPNESS = 2.0  # the registers' λ, in units of the mean gap between an example's sorted numbers


class State(NamedTuple):
    """All that changes from one step to the next. Shapes are before the last two axes."""

    pointers: list[Tensor]  # for each head, a distribution over its column's cells
    output: Tensor  # (cells,)
    registers: list[Tensor]
    control: Tensor  # a distribution over the controller's states


class SoftMachine:
    """Runs on floats `(batch, columns, n)`.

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

    def start(self) -> State:
        ones = ops.ones_like(self.sharpness * self.weights.first_moves[0, 0])  # (batch, starts)
        moves = ops.softmax(self.weights.first_moves, axis=1)
        pointers = [
            self._moved(head, is_first * ones, moves[head])
            for head, (is_first, _) in enumerate(self.ends)
        ]
        copied = ops.minimum(ops.arange(self.width, dtype="int32"), self.n - 1)
        return State(
            pointers=pointers,
            output=ops.take(self.lists[0], copied, axis=0) * ones,
            registers=[self.lists[0, 0] * ones] * self.wiring.registers,
            control=ops.stack([ones] + [0 * ones] * (self.wiring.states - 1)),
        )

    def step(self, state: State) -> State:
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
        return State(pointers, output, registers, control)

    def _decisions(self, state: State, values: list[Tensor]) -> list[Tensor]:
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
