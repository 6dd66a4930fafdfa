"""The hardened value machine. It compares and copies numbers, and so is exact in any dtype."""

from typing import NamedTuple

from keras import ops

from keras_nsr._core.numerics import Tensor, dtype_of, select
from keras_nsr.mrcn.machine.addressing import BACK
from keras_nsr.mrcn.machine.portable_ops import argmax
from keras_nsr.mrcn.machine.values.wiring import Weights, Wiring


class State(NamedTuple):
    """All that changes from one step to the next. Each tensor but `output` is `(batch,)`."""

    places: list[Tensor]  # for each head, the cell that it is on
    output: Tensor  # the examples' output columns, end to end in one vector
    registers: list[Tensor]
    control: Tensor  # the controller's state


class HardMachine:
    """Runs on numbers `(batch, columns, n)`, with `width` cells in the output column."""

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

    def start(self) -> State:
        zero = ops.zeros((self.rows,), "int32")
        moves = argmax(self.weights.first_moves)
        copied = ops.minimum(ops.arange(self.width, dtype="int32"), self.n - 1)
        return State(
            places=[self._moved(head, zero, moves[head]) for head in range(self.wiring.heads)],
            output=ops.reshape(ops.take(self.inputs[:, 0], copied, axis=1), (-1,)),
            registers=[self.inputs[:, 0, 0]] * self.wiring.registers,
            control=zero,
        )

    def step(self, state: State) -> State:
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
        return State(places, output, registers, control)

    def output(self, state: State) -> Tensor:
        """The output column, `(batch, output length)`."""
        return ops.reshape(state.output, (self.rows, self.width))

    def _decisions(self, state: State, values: list[Tensor]) -> list[Tensor]:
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
