"""Who follows a call of `train`: a progress bar, validation data and Keras's callbacks."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, Self

import keras
from keras import tree

from keras_nsr._keras import forget_initial_epoch
from keras_nsr.training.data import Data
from keras_nsr.training.descent import in_order
from keras_nsr.training.plan import Plan, Watcher


class Monitor:
    """Each entry of the history is an epoch. A *run* is one start's or one stage's descent.

    Callbacks see one training, whose epochs go on from run to run. Those that wait for the loss to
    fall, such as `EarlyStopping`, begin anew with each run, as its loss does.

    Attributes:
        validation: The data, if there is any.
    """

    def __init__(
        self,
        model: keras.Model,
        plan: Plan,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        validation: Data | None = None,
        verbose: Literal["auto"] | int = 0,
    ) -> None:
        self._model, self._plan, self.validation = model, plan, validation
        self._is_shown = sys.stdout.isatty() if verbose == "auto" else bool(verbose)
        self._batches = None if validation is None else in_order(validation.shapes, plan.batch_size)
        self._epoch = 0
        self._logs: dict[str, float] = {}
        epochs = math.ceil(plan.steps / plan.chunk_steps)
        for callback in callbacks:
            callback.set_model(model)
            callback.set_params({"epochs": epochs, "steps": plan.chunk_steps, "verbose": 0})
        self._callbacks = list(callbacks)
        self._lasting = [x for x in callbacks if not hasattr(x, "patience")]
        self._waiting = {x: dict(vars(x)) for x in callbacks if hasattr(x, "patience")}
        self._bests = {x: x.best for x in callbacks if getattr(x, "save_best_only", False)}

    def __enter__(self) -> Self:
        for callback in self._lasting:
            callback.on_train_begin({})
            if hasattr(callback, "backup_dir") and self._plan.rate is not None:
                self._model.optimizer.learning_rate.assign(self._plan.rate)  # it was saved decayed
        forget_initial_epoch(self._model)
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if error is not None:  # as in `fit`, so that a backup stays
            return
        for callback in self._lasting:
            callback.on_train_end(self._logs)

    def progress_bar(self, total: int, unit: str) -> keras.utils.Progbar:
        return keras.utils.Progbar(total, verbose=int(self._is_shown), unit_name=unit)

    @contextmanager
    def run(self, shows_steps: bool = True) -> Iterator[Watcher]:
        """Gives the watcher of a run. It adds the validation's figures to the logs."""
        bar, first = self.progress_bar(self._plan.steps, "step"), self._epoch

        def watch(steps_done: int, logs: dict[str, float]) -> bool:
            self._end_epoch(steps_done, logs)
            for callback in self._waiting:
                callback.on_epoch_end(self._epoch - 1 - first, logs)
            if shows_steps:
                bar.stateful_metrics.update(logs)  # shown as they are, not averaged again
                bar.update(steps_done, list(logs.items()))
            if self._model.stop_training:
                return False
            if steps_done < self._plan.steps:
                self._begin_epoch()
            return True

        self._model.stop_training = False
        for callback, unused in self._waiting.items():
            vars(callback).update(unused)
            callback.on_train_begin({})
        self._begin_epoch()
        yield watch
        for callback in self._waiting:
            callback.on_train_end(self._logs)

    def conclude(self, history: keras.callbacks.History) -> None:
        """A last epoch for a result that was chosen or searched for, so that it is saved too."""
        logs = {name: values[-1] for name, values in history.history.items()}
        # What these have saved may be of a start that was discarded, though its loss was lower.
        checkpoints = [x for x, best in self._bests.items() if x.best != best]
        for checkpoint in checkpoints:
            checkpoint.save_best_only = False
        try:
            self._begin_epoch()
            self._end_epoch(self._plan.steps, logs)
        finally:
            for checkpoint in checkpoints:
                checkpoint.save_best_only = True
        for name, value in logs.items():
            history.history.setdefault(name, [value])

    def _begin_epoch(self) -> None:
        for callback in self._callbacks:
            callback.on_epoch_begin(self._epoch, {})

    def _end_epoch(self, steps_done: int, logs: dict[str, float]) -> None:
        for callback in self._callbacks:
            callback.on_train_batch_end(steps_done - 1, logs)
        if self.validation is not None:
            logs |= {f"val_{name}": value for name, value in self._validated().items()}
        for callback in self._lasting:
            callback.on_epoch_end(self._epoch, logs)
        self._epoch, self._logs = self._epoch + 1, logs

    def _validated(self) -> dict[str, float]:
        for callback in self._callbacks:
            callback.on_test_begin({})
        logs = self._model.evaluate(self._batches, verbose=0, return_dict=True)
        for callback in self._callbacks:
            callback.on_test_end(logs)
        return tree.map_structure(float, logs)
