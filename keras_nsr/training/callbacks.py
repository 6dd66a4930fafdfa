"""The library's schedules for `model.fit`."""

import warnings
from typing import Any

import keras
from keras import ops

from keras_nsr._core import checks
from keras_nsr._keras import StepCallback
from keras_nsr.training.schedules import scheduled_layers

_FEW_EPOCHS = 10  # with fewer, schedules that move once an epoch are too coarse


class Schedule(StepCallback):
    """Anneals the resolution of comparisons and ramps the sparsity penalty of arithmetic units.

    The schedules span the call to `fit`, and are at their final values once it returns. Weights
    that a later callback restores bring back the values of their own epoch.

    Args:
        steps: Spread the schedules over this many updates of the optimiser, counted from its
            first, so that they continue across several calls to `fit` and after a reload. This is
            `optimizer.iterations`: with `gradient_accumulation_steps=k`, one for every k batches.

    Raises:
        ValueError: If `steps` is not a positive integer.

    Examples:
        >>> x = np.random.default_rng(0).integers(-10, 10, (400, 2))
        >>> model = keras.Sequential([keras.Input((2,)), keras_nsr.RedundantNSR(1)])
        >>> model.compile("adam", "binary_crossentropy")
        >>> schedule = keras_nsr.callbacks.Schedule()
        >>> _ = model.fit(x, x[:, 0] > x[:, 1], epochs=5, callbacks=[schedule], verbose=0)
    """

    def __init__(self, steps: int | None = None) -> None:
        super().__init__()
        self.steps = None if steps is None else checks.positive_int("steps", steps)
        self._layers: list[keras.Layer] = []
        self._epoch = 0

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self._layers = []
        moves_each_step = self.steps or self.params.get("steps")
        if not moves_each_step and self.params["epochs"] < _FEW_EPOCHS:
            warnings.warn(
                "The dataset's length is unknown, so the schedules move only between epochs. "
                "Pass `Schedule(steps=...)`, or `steps_per_epoch` to `fit`.",
                stacklevel=2,
            )

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        batches = self.params.get("steps")
        share_of_epoch = batch / batches if batches else 0.0
        self._advance((self._epoch + share_of_epoch) / self.params["epochs"])

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        self._advance(1.0)

    def _advance(self, progress: float) -> None:
        # On JAX, reading `self.model` is what makes `fit` pick up the assignments below.
        model = self.model
        if self.steps:
            progress = min(float(ops.divide(model.optimizer.iterations, self.steps)), 1.0)
        # A model without an `Input` has no built layers until its first batch.
        self._layers = self._layers or scheduled_layers(model)
        for layer in self._layers:
            layer.schedule(progress)
