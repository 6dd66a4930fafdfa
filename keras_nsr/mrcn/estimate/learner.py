"""Training a machine to hold the right answer throughout a window of steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr.mrcn.estimate.dataset import Batch
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.training.train import train

UPDATES = 300  # per call to `train`; another number would compile again
RATE = 0.01

Window = Mapping[int, tuple[int, int]]  # the first and last step, for each n


@dataclass
class Progress:
    """How far one set of weights has come."""

    weights: list[np.ndarray]
    optimizer: list[np.ndarray] | None = None
    losses: list[float] = field(default_factory=list)  # at the window's last step


class Learner:
    """One compiled training loop, for any weights of one design of machine."""

    def __init__(self, machine: MRCN, horizon: int, batch_size: int) -> None:
        self.machine, self.batch_size = machine, batch_size
        self._model = Objective(machine, horizon, dtype="float32")
        optimizer = keras.optimizers.Adam(RATE, global_clipnorm=1.0)
        self._model.compile(optimizer, _first, metrics=[_final], auto_scale_loss=False)
        optimizer.build(machine.trainable_variables)
        self._fresh = [np.array(variable) for variable in optimizer.variables]

    def advance(
        self,
        progress: Progress,
        data: Batch,
        window: Window,
        rates: Sequence[float],
        rng: np.random.Generator,
    ) -> None:
        """Makes `UPDATES` updates at each rate. `machine` is left with the new weights."""
        optimizer = self._model.optimizer
        self.machine.set_weights(progress.weights)
        optimizer.set_weights(progress.optimizer or self._fresh)
        table = np.zeros((max(window) + 1, 2), "int32")
        table[list(window)] = list(window.values())
        for rate in rates:
            optimizer.learning_rate.assign(rate)
            part = data.take(rng.integers(len(data.x), size=UPDATES * self.batch_size))
            history = train(
                self._model,
                [*part, table[part.n]],
                np.zeros(len(part.x), "float32"),
                steps=UPDATES,
                batch_size=self.batch_size,
                jit_compile=True,
                seed=0,
                verbose=0,
            )
            progress.losses.append(float(np.mean(history.history["_final"][-7:])))
        progress.weights = self.machine.get_weights()
        progress.optimizer = [np.array(variable) for variable in optimizer.variables]


class Objective(keras.Model):
    """Each example's loss, and its cross-entropy at the last step.

    The loss is half that, and half the mean over the window, which rewards an early answer.
    """

    def __init__(self, machine: MRCN, horizon: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.machine, self.horizon = machine, horizon
        self.built = True

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, y, window = inputs
        steps = ops.arange(1, self.horizon + 1, dtype="int32")
        inside = ops.cast((steps >= window[:, :1]) & (steps <= window[:, 1:]), "float32")
        last = ops.cast(steps == window[:, 1:], "float32")
        mean = inside / ops.sum(inside, axis=1, keepdims=True)
        return self.machine.crossentropy(x, y, ops.stack([(mean + last) / 2, last], axis=-1))


def _first(_: Tensor, losses: Tensor) -> Tensor:
    return losses[:, 0]


def _final(_: Tensor, losses: Tensor) -> Tensor:
    return losses[:, 1]
