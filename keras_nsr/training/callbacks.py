"""The library's schedules for `model.fit`."""

import warnings
from typing import Any

import keras

from keras_nsr._core import checks
from keras_nsr._core.keras_private import all_layers

_FEW_EPOCHS = 10


def scheduled_layers(model: Any) -> list[Any]:
    """The trainable layers, however nested, that have a `schedule(progress)` method."""
    return [
        layer
        for layer in all_layers(model)
        if layer.built and layer.trainable and callable(getattr(layer, "schedule", None))
    ]


class StepCallback(keras.callbacks.Callback):
    """A callback on training steps that also answers what Keras 2's `fit` asks of one."""

    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    _implements_predict_batch_hooks = _implements_test_batch_hooks


class Schedule(StepCallback):
    """Anneals the resolution of comparisons and ramps the sparsity penalty of arithmetic units.

    The schedules span the call to `fit`, and are at their final values once it returns. Weights
    that a later callback restores bring back the values of their own epoch.

    Args:
        steps: Spread the schedules over this many steps of the optimiser, counted from its
            first, so that they continue across several calls to `fit` and after a reload.

    Example:

    >>> x = np.random.default_rng(0).integers(-10, 10, (400, 2))
    >>> model = keras.Sequential([keras.Input((2,)), keras_nsr.RedundantNSR(1)])
    >>> model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    >>> schedule = keras_nsr.callbacks.Schedule()
    >>> _ = model.fit(x, x[:, 0] > x[:, 1], epochs=5, callbacks=[schedule], verbose=0)
    """

    def __init__(self, steps: int | None = None) -> None:
        super().__init__()
        self.steps = None if steps is None else checks.positive_int("steps", steps)
        self._layers: list[Any] = []
        self._epoch = 0

    def on_train_begin(self, logs: Any = None) -> None:
        self._layers = []
        if not (self.steps or self.params.get("steps")) and self.params["epochs"] < _FEW_EPOCHS:
            warnings.warn(
                "The dataset's length is unknown, so the schedules move only between epochs. "
                "Pass `Schedule(steps=...)`, or `steps_per_epoch` to `fit`.",
                stacklevel=2,
            )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        within = batch / self.params["steps"] if self.params.get("steps") else 0.0
        self._advance((self._epoch + within) / self.params["epochs"])

    def on_train_end(self, logs: Any = None) -> None:
        self._advance(1.0)

    def _advance(self, progress: float) -> None:
        # On JAX, reading `self.model` is what makes `fit` pick up the assignments below.
        model = self.model
        if self.steps:
            progress = min(int(model.optimizer.iterations.numpy()) / self.steps, 1.0)
        # A model without an `Input` has no built layers until its first batch.
        self._layers = self._layers or scheduled_layers(model)
        for layer in self._layers:
            layer.schedule(progress)
