"""Training a machine to hold the right answer throughout a window of steps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr.mrcn.estimate.data.dataset import Batch
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.training.train import train

STINT = 300  # updates in one call to `train`; another number would compile again
LEARNING_RATE = 0.01
_LAST_ENTRIES = 7  # of the 20 in `train`'s history: a stint's loss is that of its last third


class Window(NamedTuple):
    """The steps, counted from 1, after each of which the answer should be right."""

    first: int
    last: int


@dataclass
class Checkpoint:
    """How far one set of weights has come.

    Attributes:
        weights: The machine's.
        optimizer: The optimiser's variables, or `None` before the first update.
        losses: For each stint, the cross-entropy at the window's last step.
    """

    weights: list[np.ndarray]
    optimizer: list[np.ndarray] | None = None
    losses: list[float] = field(default_factory=list)


class Learner:
    """One compiled training loop, for any checkpoint that fits `machine`.

    Args:
        machine: The soft machine into which checkpoints are loaded.
        steps: How many it runs. No window may end later.
        batch_size: Examples in each update.
    """

    def __init__(self, machine: MRCN, steps: int, batch_size: int) -> None:
        self.machine = machine
        self.batch_size = batch_size
        self._model = WindowLoss(machine, steps)
        optimizer = keras.optimizers.Adam(LEARNING_RATE, global_clipnorm=1.0)
        self._model.compile(optimizer, _loss, metrics=[_last_step_loss], auto_scale_loss=False)
        optimizer.build(machine.trainable_variables)
        self._unused_optimizer = self._optimizer_values()

    def advance(
        self,
        checkpoint: Checkpoint,
        data: Batch,
        windows: Mapping[int, Window],
        rates: Iterable[float],
        rng: np.random.Generator,
    ) -> None:
        """Trains one stint at each learning rate, and updates `checkpoint` and `machine`."""
        optimizer = self._model.optimizer
        self.machine.set_weights(checkpoint.weights)
        optimizer.set_weights(checkpoint.optimizer or self._unused_optimizer)
        window_at = np.zeros((max(windows) + 1, 2), "int32")
        for n, window in windows.items():
            window_at[n] = window

        for rate in rates:
            optimizer.learning_rate.assign(rate)
            examples = data.take(rng.integers(len(data.x), size=STINT * self.batch_size))
            unused_targets = np.zeros(len(examples.x), "float32")
            history = train(
                self._model,
                [examples.x, examples.y, window_at[examples.n]],
                unused_targets,
                steps=STINT,
                batch_size=self.batch_size,
                jit_compile=True,
                seed=0,
                verbose=0,
            )
            losses = history.history[_last_step_loss.__name__]
            checkpoint.losses.append(float(np.mean(losses[-_LAST_ENTRIES:])))

        checkpoint.weights = self.machine.get_weights()
        checkpoint.optimizer = self._optimizer_values()

    def _optimizer_values(self) -> list[np.ndarray]:
        return [np.array(variable) for variable in self._model.optimizer.variables]


class WindowLoss(keras.Model):
    """Gives two columns: each example's loss, and its cross-entropy at the window's last step.

    The loss is half that, and half the mean over the window, which rewards an early answer.
    """

    def __init__(self, machine: MRCN, steps: int) -> None:
        super().__init__(dtype="float32")
        self.machine = machine
        self.steps = steps
        self.built = True

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, y, windows = inputs
        first, last = windows[:, :1], windows[:, 1:]
        step = ops.arange(1, self.steps + 1, dtype="int32")
        inside = ops.cast((step >= first) & (step <= last), "float32")
        at_last = ops.cast(step == last, "float32")
        over_window = inside / ops.sum(inside, axis=1, keepdims=True)
        weights = ops.stack([(over_window + at_last) / 2, at_last], axis=-1)
        return self.machine.crossentropy(x, y, weights)


def _loss(_: Tensor, outputs: Tensor) -> Tensor:
    return outputs[:, 0]


def _last_step_loss(_: Tensor, outputs: Tensor) -> Tensor:
    return outputs[:, 1]
