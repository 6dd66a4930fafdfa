"""Many training steps in one call into TensorFlow."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_nsr._core.tf_graph import has_only_cpu
from keras_nsr.training import xla, xla_session
from keras_nsr.training.data import Arrays, Data
from keras_nsr.training.plan import Chunk, Plan, Report
from keras_nsr.training.schedules import set_progress


def can_train(model: keras.Model) -> bool:
    """Whether the model runs as a graph, on one device."""
    if model.run_eagerly or tf.distribute.has_strategy():
        return False
    return model.distribute_strategy is tf.distribute.get_strategy()  # the default one


def run(
    model: keras.Model, data: Data, plan: Plan, chunks: Iterable[Chunk], report: Report
) -> None:
    """Trains on each chunk in turn, and reports after each."""
    optimizer = model.optimizer
    # Keras 2's legacy optimisers have neither `build` nor `finalize_variable_values`.
    if hasattr(optimizer, "build") and not getattr(optimizer, "built", False):
        optimizer.build(model.trainable_variables)

    loop = _loop_for(model, plan)
    tensors = tf.nest.map_structure(_as_tensor, data.parts)
    for chunk in chunks:
        model.reset_metrics()
        logs = loop.run_chunk(tensors, plan, chunk)
        report(chunk.first + chunk.steps, logs)

    if hasattr(optimizer, "finalize_variable_values"):  # with `use_ema`, takes the averages
        optimizer.finalize_variable_values(model.trainable_weights)


def _loop_for(model: keras.Model, plan: Plan) -> "_Loop":
    """The loop that was last traced for this model if it still fits, or else a new one.

    It is kept on the step that Keras makes for `fit`, and so shares that step's life: `compile`
    discards it, saving and copying pass it over, and it is freed with the model.
    """
    model.make_train_function()
    kept = vars(model.train_function)
    loop = kept.get("keras_nsr_loop")
    if loop is None or not loop.fits(model, plan):
        loop = kept["keras_nsr_loop"] = _Loop(model, plan)
    return loop


def _traced_parts(model: keras.Model, plan: Plan) -> list[object]:
    """What a trace depends on, and what can change without a call to `compile`."""
    settings = [plan.jit_compile, xla.is_wanted(model, plan)]
    return [*settings, model.optimizer, *plan.layers, *model.trainable_weights]


def _needs_autograph(model: keras.Model, plan: Plan) -> bool:
    """Someone else's step or schedule may branch on a tensor. Converting ours only takes time."""
    methods = [model.train_step, *(layer.schedule for layer in plan.layers)]
    modules = [getattr(method, "__module__", None) or "" for method in methods]
    return not all(module.startswith(("keras.", "keras_nsr.")) for module in modules)


class _Loop:
    """A chunk of steps as one `tf.function`. Data, steps and rate are its arguments."""

    def __init__(self, model: keras.Model, plan: Plan) -> None:
        self._model = model
        self._layers = plan.layers
        self._parts = _traced_parts(model, plan)
        self._step = tf.function(self._train_step, autograph=_needs_autograph(model, plan))
        self._use_xla(xla.is_wanted(model, plan))

    def fits(self, model: keras.Model, plan: Plan) -> bool:
        parts = _traced_parts(model, plan)
        return len(parts) == len(self._parts) and all(map(operator.is_, parts, self._parts))

    def run_chunk(self, tensors: Arrays, plan: Plan, chunk: Chunk) -> dict[str, float]:
        """Trains, and gives what `train_step` returned last."""
        indices = None
        if chunk.indices is not None:
            # One shape for every chunk, so that the last one does not compile again.
            padding = [(0, plan.chunk_steps - chunk.steps), (0, 0)]
            indices = tf.constant(np.pad(chunk.indices, padding))
        rate = None if plan.rate is None else tf.constant(plan.rate)
        counts = [tf.constant(count) for count in (chunk.first, chunk.steps, plan.steps)]
        arguments = (tensors, indices, rate, *counts)

        if self._xla and chunk.first == 0 and xla.may_be_unwanted(self._model, plan.jit_compile):
            graph = self._function.get_concrete_function(*arguments).graph
            if xla.would_skip_checks(graph):
                self._use_xla(False)
        try:
            logs = self._call(arguments)
        except xla.REFUSALS:
            if not self._xla or chunk.first > 0:
                raise
            # Nothing has been updated. An error that is not XLA's own will come again.
            self._use_xla(False)
            logs = self._call(arguments)
        return {name: float(value) for name, value in logs.items()}

    def _use_xla(self, wanted: bool) -> None:
        self._xla = wanted
        self._function = tf.function(self._train_steps, jit_compile=wanted, autograph=False)
        self._caller = tf.function(self._function, autograph=False)

    def _call(self, arguments: tuple[Any, ...]) -> Mapping[str, Any]:
        if self._xla and has_only_cpu():
            return xla_session.call(self._caller.get_concrete_function(*arguments), *arguments)
        return self._function(*arguments)

    def _train_steps(
        self,
        tensors: Arrays,
        indices: tf.Tensor | None,
        rate: tf.Tensor | None,
        first: tf.Tensor,
        count: tf.Tensor,
        total: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        def arguments(i: tf.Tensor) -> tuple[Any, ...]:
            rows = None if indices is None else indices[i]
            progress = tf.cast(first + i, "float32") / tf.cast(total, "float32")
            return tensors, rows, progress, rate

        # Traced ahead of the loop, which must know the names of the logs to carry them.
        start = tf.constant(0)
        step = self._step.get_concrete_function(*arguments(start))
        no_logs = {name: tf.zeros((), log.dtype) for name, log in step.structured_outputs.items()}
        _, logs = tf.while_loop(
            cond=lambda i, _: i < count,
            body=lambda i, _: (i + 1, step(*arguments(i))),
            loop_vars=(start, no_logs),
            parallel_iterations=1,
        )
        return logs

    def _train_step(
        self, tensors: Arrays, rows: tf.Tensor | None, progress: tf.Tensor, rate: tf.Tensor | None
    ) -> dict[str, tf.Tensor]:
        set_progress(self._layers, self._model.optimizer, progress, rate)
        if rows is not None:
            tensors = tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), tensors)
        return _scalar_logs(self._model.train_step(tensors) or {})


def _scalar_logs(logs: Mapping[str, Any]) -> dict[str, tf.Tensor]:
    """One number for each name. A metric may give a dict, or one value for each class."""
    scalars = {}
    for name, value in logs.items():
        if isinstance(value, Mapping):
            scalars.update(_scalar_logs(value))
        else:
            scalars[name] = tf.reduce_mean(tf.cast(value, "float64"))
    return scalars


def _as_tensor(part: Arrays) -> Arrays:
    return tf.constant(part) if isinstance(part, np.ndarray) else part
