"""One run of gradient descent.

A TensorFlow graph on one device has a loop of its own, in `tf_loop.py`. JAX, PyTorch,
`run_eagerly`, `tf.distribute` and data sets go through one call to `model.fit`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from keras_nsr._keras import StepCallback
from keras_nsr.training.data import Arrays, Data
from keras_nsr.training.plan import Chunk, Plan, Watcher
from keras_nsr.training.schedules import constant_rate, set_progress

if TYPE_CHECKING:
    import tensorflow as tf

_VALIDATION_BATCH = 512


def descend(
    model: keras.Model, data: Data, plan: Plan, rng: np.random.Generator, watch: Watcher
) -> keras.callbacks.History:
    """Trains from the model's present weights, until the plan ends or `watch` says to stop."""
    history, plan = plan.new_history(model), replace(plan)

    def yield_to_callbacks(expected_rate: float | None) -> None:
        """The decay ends once one of them has set the rate."""
        if plan.rate is not None and constant_rate(model.optimizer) != expected_rate:
            plan.rate = None

    def report(steps_done: int, logs: dict[str, float]) -> bool:
        rate = None if plan.rate is None else constant_rate(model.optimizer)
        goes_on = watch(steps_done, logs)  # which may add to the logs
        yield_to_callbacks(rate)
        history.on_epoch_end(len(history.epoch), logs)
        return goes_on

    yield_to_callbacks(plan.rate)
    run = _run_through_fit
    if data.stream is None and keras.backend.backend() == "tensorflow":
        from keras_nsr.training import tf_loop  # only here, as other backends need no TensorFlow

        if tf_loop.can_train(model):
            run = tf_loop.run
    try:
        if data.stream is None:
            run(model, data, plan, plan.chunks(data.rows, rng), report)
        else:
            _fit(model, data.stream.batches(plan.steps, rng), plan, report)
    finally:
        for layer in plan.layers:
            layer.schedule(1.0)
        if plan.rate is not None:
            model.optimizer.learning_rate.assign(plan.rate)
    model.history = history
    return history


def _run_through_fit(
    model: keras.Model, data: Data, plan: Plan, chunks: Iterable[Chunk], report: Watcher
) -> None:
    """Trains on all the chunks as one epoch, and reports after each."""
    drawn = [chunk.indices for chunk in chunks if chunk.indices is not None]
    indices = np.concatenate(drawn) if drawn else None
    if keras.backend.backend() == "tensorflow":
        batches = _tf_batches(data, indices, plan.steps)
    else:
        batches = _Batches(data, indices, plan.steps)
    _fit(model, batches, plan, report)


def _fit(model: keras.Model, batches: Any, plan: Plan, report: Watcher) -> None:
    options = {"steps_per_epoch": plan.steps, "shuffle": False, "verbose": 0}
    model.fit(batches, callbacks=[_FollowPlan(plan, report)], **options)


class _FollowPlan(StepCallback):
    """Sets the schedules before each step, and reports at the end of each chunk.

    On JAX, reading `self.model` is what makes `fit` pick up assignments to its variables.
    """

    def __init__(self, plan: Plan, report: Watcher) -> None:
        super().__init__()
        self._plan = plan
        self._report = report
        self._reported = 0

    def on_train_batch_begin(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        plan = self._plan
        set_progress(plan.layers, self.model.optimizer, batch / plan.steps, plan.rate)

    def on_train_batch_end(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        # With `steps_per_execution`, `batch` moves in strides and may pass the last step.
        done = min(batch + 1, self._plan.steps)
        if done < self._plan.steps and done - self._reported < self._plan.chunk_steps:
            return
        if not self._report(done, self._over_all_replicas(logs or {})):
            self.model.stop_training = True
        self._reported = done
        if done < self._plan.steps:
            self.model.reset_metrics()

    def _over_all_replicas(self, logs: dict[str, Any]) -> dict[str, float]:
        strategy = getattr(self.model, "distribute_strategy", None)
        if strategy is not None and strategy.num_replicas_in_sync > 1:
            totals = self.model.get_metrics_result()  # a step's logs see one replica's share
            logs = {name: totals.get(name, value) for name, value in logs.items()}
        return {name: float(np.mean(ops.convert_to_numpy(value))) for name, value in logs.items()}


class _Batches(keras.utils.PyDataset):
    """The batch of each step: the rows `indices[step]`, or all the data."""

    def __init__(self, data: Data, indices: NDArray[np.int32] | None, steps: int) -> None:
        super().__init__()
        self._data = data
        self._indices = indices
        self._steps = steps

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, step: int) -> tuple[Arrays, ...]:
        if self._indices is None:
            return self._data.parts
        return self._data.take(self._indices[step]).parts


def _tf_batches(data: Data, indices: NDArray[np.int32] | None, steps: int) -> "tf.data.Dataset":
    """The same batches from TensorFlow's own operations.

    Keras would read a `PyDataset` as a generator, for which TensorFlow retunes the C allocator
    and slows the whole process down.
    """
    import tensorflow as tf

    batches = tf.data.Dataset.from_tensors(data.parts).repeat(steps)
    if indices is not None:

        def take(parts: Arrays, rows: tf.Tensor) -> Arrays:
            return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), parts)

        batches = tf.data.Dataset.zip(batches, tf.data.Dataset.from_tensor_slices(indices)).map(
            take
        )
    return _sharded_by_rows(batches)


def in_order(shapes: Sequence[Data], batch_size: int | None) -> Any:
    """All their rows once, as a data set. Given arrays, `evaluate` would round float64."""
    size = shapes[0].fixed_batch or batch_size or _VALIDATION_BATCH
    if keras.backend.backend() != "tensorflow":
        return _Listed([batch for data in shapes for batch in data.batches(size)])
    import tensorflow as tf

    def batched(data: Data) -> tf.data.Dataset:
        if data.rows is None:
            return tf.data.Dataset.from_tensors(data.parts)
        rows = tf.data.Dataset.from_tensor_slices(data.parts)
        return rows.batch(size, drop_remainder=data.rows % size == 0)  # which fixes the shape

    return _sharded_by_rows(reduce(tf.data.Dataset.concatenate, map(batched, shapes)))


class _Listed(keras.utils.PyDataset):
    def __init__(self, batches: list[Data]) -> None:
        super().__init__()
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> tuple[Arrays, ...]:
        return self._batches[index].parts


def _sharded_by_rows(batches: "tf.data.Dataset") -> "tf.data.Dataset":
    import tensorflow as tf

    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return batches.with_options(options)
