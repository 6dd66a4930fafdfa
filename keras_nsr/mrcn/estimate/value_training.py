"""Training many starts of a value machine side by side."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core.loops import repeat
from keras_nsr._core.numerics import Tensor
from keras_nsr.mrcn.estimate.data import Batch, Dataset
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.value_layer import SoftMachine, SoftState
from keras_nsr.mrcn.machine.wiring import FIRM, Weights, Wiring
from keras_nsr.training.train import train

# The constants are settings, not derived values. `python -m benchmarks.value_machine` judges them.
STARTS = 32
_UPDATES = 300
_HURRIED_UPDATES = 600  # for a design that may use only a share of its budget
_BATCH_SIZE = 16
_LEARNING_RATE = 0.1
_CLIP = 1.0  # each weight's gradient; a norm would tie the starts together
_EXAMPLES = 400  # of each length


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
    """One compiled training loop for a design, on short examples."""

    def __init__(self, design: Design, data: Dataset, lengths: Sequence[int]) -> None:
        self._design, self._rng = design, data.rng
        examples = Batch.join([data.training(n, _EXAMPLES) for n in lengths])
        allowed = design.share * design.budget
        scored = {n: _scored_steps(allowed, n, data.output_length_at(n)) for n in lengths}
        windows = np.array([scored[n] for n in examples.n.tolist()], "int32")
        self._inputs = [examples.x, examples.y, windows]

        self._model = SideBySide(design.wiring, _stacked(self.new_starts()), int(windows.max()))
        optimizer = keras.optimizers.Adam(_LEARNING_RATE, clipvalue=_CLIP)
        self._model.compile(optimizer, _own_loss, auto_scale_loss=False)
        optimizer.build(self._model.trainable_variables)
        self._unused_optimizer = [np.array(variable) for variable in optimizer.variables]

    def new_starts(self) -> list[Weights]:
        return [self._design.wiring.start(self._rng, self._design.lean) for _ in range(STARTS)]

    def trained(self, starts: Sequence[Weights]) -> list[Weights]:
        self._model.set_weights(_stacked(starts))
        self._model.optimizer.set_weights(self._unused_optimizer)
        train(
            self._model,
            self._inputs,
            np.zeros(len(self._inputs[0]), "float32"),
            steps=_HURRIED_UPDATES if self._design.share < 1 else _UPDATES,
            batch_size=_BATCH_SIZE,
            jit_compile=True,
            seed=int(self._rng.integers(2**31)),
            verbose=0,
        )
        kernels, first_moves = self._model.get_weights()
        return [Weights(kernels[..., i], first_moves[..., i]) for i in range(STARTS)]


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

    def __init__(self, wiring: Wiring, starts: Weights, steps: int) -> None:
        super().__init__(dtype="float32")
        self._wiring, self._steps = wiring, steps
        self.kernels, self.first_moves = (self.add_weight(w.shape, "zeros") for w in starts)
        self.built = True

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, y, windows = inputs
        lengths, output_lengths = (ops.sum(ops.cast(a >= 0, "int32"), 1) for a in (x[:, 0], y))
        last_items = ops.take_along_axis(x, lengths[:, None, None] - 1, axis=2)
        lists = ops.cast(ops.where(x >= 0, x, last_items), "float32")
        weights = Weights(*map(ops.convert_to_tensor, (self.kernels, self.first_moves)))
        machine = SoftMachine(self._wiring, weights, lists, lengths, output_lengths, y.shape[1])
        wanted = ops.cast(ops.transpose(y), "float32")[..., None]
        first, last = windows[:, 0], windows[:, 1]

        def step(index: Tensor, carried: tuple[SoftState, Tensor]) -> tuple[SoftState, Tensor]:
            state = machine.step(carried[0])
            errors = ops.sum(ops.where(wanted >= 0, ops.abs(state.output - wanted), 0), axis=(0, 2))
            is_scored = (first <= index + 1) & (index + 1 <= last)
            return state, carried[1] + ops.where(is_scored, errors, 0)

        _, total = repeat(self._steps, step, (machine.start(), ops.zeros_like(lists[:, 0, 0])))
        return total / ops.cast((last - first + 1) * lengths, "float32")


def _own_loss(_: Tensor, losses: Tensor) -> Tensor:
    return losses[:, None]
