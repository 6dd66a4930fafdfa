"""Training many starts of a value machine side by side."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr.mrcn.estimate.data import Batch, Dataset
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import MOVES
from keras_nsr.mrcn.machine.portable_ops import repeat_at_least
from keras_nsr.mrcn.machine.value_layer import SoftMachine, SoftState
from keras_nsr.mrcn.machine.wiring import FIRM, Weights, Wiring
from keras_nsr.training.train import train

# The constants are settings, not derived values. `python -m benchmarks.value_machine` judges them.
STARTS = 32
_UPDATES = 300
_HURRIED_UPDATES = 600  # for a design that may use only a share of its budget
_TRAINING_LENGTHS = 4
_BATCH_SIZE = 16
_LEARNING_RATE = 0.1
_CLIP = 1.0  # each weight's gradient; a norm would tie the starts together
_EXAMPLES = 400  # of each length
_NEVER = -1e4  # the logit of a state that is only padding. Its chance and its gradient are 0


class Design(NamedTuple):
    """A kind of start.

    Attributes:
        wiring: The machine's parts.
        budget: Its steps, as a formula in `n`.
        share: The part of the budget by which it must have the answer.
        lean: How firmly its heads walk before training.
    """

    wiring: Wiring
    budget: sympy.Expr
    share: float = 1
    lean: float = FIRM


class Trainer:
    """Trains starts of any of `designs`, on examples of the first few of `lengths` that suit it.

    Compiling takes ten times as long as a round. So designs that differ only in their states and
    their steps share one loop, which has room for the most of each.
    """

    def __init__(self, designs: Sequence[Design], data: Dataset, lengths: Sequence[int]) -> None:
        self._designs, self._data, self._lengths = designs, data, lengths
        self._inputs: dict[Design, list[np.ndarray]] = {}
        self._models: dict[Wiring, SideBySide] = {}

    def new_starts(self, design: Design) -> list[Weights]:
        if design not in self._inputs:
            self._inputs[design] = self._examples(design)
            self._random_starts(design)  # unused, but without them every seed's result would change
        return self._random_starts(design)

    def _random_starts(self, design: Design) -> list[Weights]:
        return [design.wiring.start(self._data.rng, design.lean) for _ in range(STARTS)]

    def trained(self, design: Design, starts: Sequence[Weights]) -> list[Weights]:
        inputs, model = self._inputs[design], self._model_for(design)
        model.restart([_padded(start, model.wiring.states) for start in starts])
        train(
            model,
            inputs,
            np.zeros(len(inputs[0]), "float32"),
            steps=_HURRIED_UPDATES if design.share < 1 else _UPDATES,
            batch_size=_BATCH_SIZE,
            jit_compile=True,
            seed=int(self._data.rng.integers(2**31)),
            verbose=0,
        )
        kernels, first_moves = model.get_weights()
        states, _, logits = starts[0].kernel.shape
        return [
            Weights(kernels[:states, :, :logits, i], first_moves[..., i]) for i in range(STARTS)
        ]

    def _windows(self, design: Design) -> dict[int, tuple[int, int]]:
        """The scored steps at each length on which it trains."""
        with_room = [n for n in self._lengths if n >= max(design.wiring.write_heads, 2)]
        lengths = (with_room or self._lengths)[:_TRAINING_LENGTHS]
        allowed = design.share * design.budget
        return {n: _scored_steps(allowed, n, self._data.output_length_at(n)) for n in lengths}

    def _examples(self, design: Design) -> list[np.ndarray]:
        """The inputs of `SideBySide`."""
        scored = self._windows(design)
        examples = Batch.join([self._data.training(n, _EXAMPLES) for n in scored])
        windows = np.array([scored[n] for n in examples.n.tolist()], "int32")
        return [examples.x, examples.y, windows]

    def _model_for(self, design: Design) -> "SideBySide":
        parts = replace(design.wiring, states=1)
        if parts not in self._models:
            alike = [other for other in self._designs if replace(other.wiring, states=1) == parts]
            states = max(other.wiring.states for other in alike)
            steps = max(last for other in alike for _, last in self._windows(other).values())
            self._models[parts] = SideBySide(replace(parts, states=states), steps)
        return self._models[parts]


def _padded(start: Weights, states: int) -> Weights:
    """With further states, which it never enters."""
    own_states, _, own_logits = start.kernel.shape
    more = states - own_states
    kernel = np.pad(start.kernel, [(0, more), (0, 0), (0, more)])
    kernel[:, -1, own_logits:] = _NEVER
    return start._replace(kernel=kernel)


def _stacked(starts: Sequence[Weights]) -> Weights:
    return Weights(*(np.stack(parts, axis=-1) for parts in zip(*starts, strict=True)))


def _scored_steps(budget: sympy.Expr, n: int, output_length: int) -> tuple[int, int]:
    """The first and the last. Beyond two passes, the answer must hold for half of the budget."""
    last = sizes.count(budget, n)
    return min(last, max(n + output_length + 1, last // 2)), last


class SideBySide(keras.Model):
    """Gives each example's absolute error per item, averaged over its scored steps.

    That is summed over the starts, which share nothing but the batch.
    """

    def __init__(self, wiring: Wiring, most_steps: int) -> None:
        super().__init__(dtype="float32")
        self.wiring, self._most_steps = wiring, most_steps
        logits = wiring.decisions[-1].stop
        self.kernels = self.add_weight((wiring.states, wiring.bits, logits, STARTS), "zeros")
        self.first_moves = self.add_weight((wiring.heads, len(MOVES), STARTS), "zeros")
        self.built = True

        optimizer = keras.optimizers.Adam(_LEARNING_RATE, clipvalue=_CLIP)
        self.compile(optimizer, _own_loss, auto_scale_loss=False)
        optimizer.build(self.trainable_variables)
        self._unused_optimizer = [np.array(variable) for variable in optimizer.variables]

    def restart(self, starts: Sequence[Weights]) -> None:
        self.set_weights(_stacked(starts))
        self.optimizer.set_weights(self._unused_optimizer)

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, y, windows = inputs
        lengths, output_lengths = (ops.sum(ops.cast(a >= 0, "int32"), 1) for a in (x[:, 0], y))
        last_items = ops.take_along_axis(x, lengths[:, None, None] - 1, axis=2)
        lists = ops.cast(ops.where(x >= 0, x, last_items), "float32")
        weights = Weights(*map(ops.convert_to_tensor, (self.kernels, self.first_moves)))
        machine = SoftMachine(self.wiring, weights, lists, lengths, output_lengths, y.shape[1])
        wanted = ops.cast(ops.transpose(y), "float32")[..., None]
        first, last = windows[:, 0], windows[:, 1]

        def step(index: Tensor, carried: tuple[SoftState, Tensor]) -> tuple[SoftState, Tensor]:
            state = machine.step(carried[0])
            errors = ops.sum(ops.where(wanted >= 0, ops.abs(state.output - wanted), 0), axis=(0, 2))
            is_scored = (first <= index + 1) & (index + 1 <= last)
            return state, carried[1] + ops.where(is_scored, errors, 0)

        start = (machine.start(), ops.zeros_like(lists[:, 0, 0]))
        _, total = repeat_at_least(ops.max(last), self._most_steps, step, start)
        return total / ops.cast((last - first + 1) * lengths, "float32")


def _own_loss(_: Tensor, losses: Tensor) -> Tensor:
    return losses[:, None]
