"""Many training steps in one call into TensorFlow, and when XLA compiles them."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, ref

import keras
import numpy as np
import tensorflow as tf

from keras_nsr._core.tf_graph import has_only_cpu
from keras_nsr._keras import all_layers
from keras_nsr.training import xla_session
from keras_nsr.training.data import Arrays, Data
from keras_nsr.training.plan import Chunk, Plan, Watcher
from keras_nsr.training.schedules import set_progress

_SMALL_MODEL = 20_000  # weights; on a CPU, XLA speeds small models up and slows convolutions down
_SHORT_RUN = 500  # steps, which are over before XLA would have compiled them
_CHECKS = {"Assert", "CheckNumerics", "CheckNumericsV2"}  # XLA compiles these to nothing

# What a step that XLA cannot compile raises. The last is for one that reads a lookup table.
_XLA_REFUSALS = (
    tf.errors.InvalidArgumentError,
    tf.errors.UnimplementedError,
    tf.errors.InternalError,
)

# Tracing and compiling take seconds, so each model's last loop is kept for as long as the model.
_loops: "WeakKeyDictionary[keras.Model, _Loop]" = WeakKeyDictionary()


def can_train(model: keras.Model) -> bool:
    """Whether the model runs as a graph, on one device."""
    if model.run_eagerly or tf.distribute.has_strategy():
        return False
    return model.distribute_strategy is tf.distribute.get_strategy()  # the default one


def run(
    model: keras.Model, data: Data, plan: Plan, chunks: Iterable[Chunk], report: Watcher
) -> None:
    """Trains on each chunk in turn, and reports after each."""
    optimizer = model.optimizer
    # Keras 2's legacy optimisers have neither `build` nor `finalize_variable_values`.
    if hasattr(optimizer, "build") and not getattr(optimizer, "built", False):
        optimizer.build(model.trainable_variables)

    if model not in _loops or not _loops[model].fits(model, plan):
        _loops[model] = _Loop(model, plan)
    loop = _loops[model]
    tensors = tf.nest.map_structure(_as_tensor, data.parts)
    for chunk in chunks:
        model.reset_metrics()
        logs = loop.run_chunk(tensors, plan, chunk)
        if not report(chunk.first + chunk.steps, logs):
            break

    if hasattr(optimizer, "finalize_variable_values"):  # with `use_ema`, takes the averages
        optimizer.finalize_variable_values(model.trainable_weights)


class _Loop:
    """A chunk of steps as one `tf.function`. Data, steps and rate are its arguments.

    It refers to the model and its parts weakly, or `_loops` would keep them alive.
    """

    def __init__(self, model: keras.Model, plan: Plan) -> None:
        self._model = ref(model)
        self._parts = list(map(ref, _traced_parts(model, plan)))
        self._settings = plan.jit_compile, wants_xla(model, plan)
        step = partial(_train_step, self._model, list(map(ref, plan.layers)))
        self._step = tf.function(step, autograph=_needs_autograph(model, plan))
        self._use_xla(wants_xla(model, plan))

    def fits(self, model: keras.Model, plan: Plan) -> bool:
        """Whether tracing the step again would give the same graph."""
        has_same_parts = [id(part()) for part in self._parts] == [
            *map(id, _traced_parts(model, plan))
        ]
        return has_same_parts and self._settings == (plan.jit_compile, wants_xla(model, plan))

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

        if self._xla and chunk.first == 0 and _xla_may_be_unwanted(self._model(), plan.jit_compile):
            graph = self._function.get_concrete_function(*arguments).graph
            if _has_checks(graph):
                self._use_xla(False)
        try:
            logs = self._call(arguments, is_first=chunk.first == 0)
        except _XLA_REFUSALS:
            if not self._xla or chunk.first > 0:
                raise
            # Nothing has been updated. An error that is not XLA's own will come again.
            self._use_xla(False)
            logs = self._call(arguments, is_first=True)
        return {name: float(value) for name, value in logs.items()}

    def _use_xla(self, wanted: bool) -> None:
        self._xla = wanted
        steps = partial(_train_steps, self._step)
        self._function = tf.function(steps, jit_compile=wanted, autograph=False)
        self._caller = tf.function(self._function, autograph=False)

    def _call(self, arguments: tuple[Any, ...], is_first: bool) -> Mapping[str, Any]:
        """The chunks of one run have the same shapes, so they share the first one's trace."""
        if not (self._xla and has_only_cpu()):
            return self._function(*arguments)
        if is_first:
            self._trace = self._caller.get_concrete_function(*arguments)
        return xla_session.call(self._trace, *arguments)


def _train_steps(
    train_step: Any,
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
    step = train_step.get_concrete_function(*arguments(start))
    no_logs = {name: tf.zeros((), log.dtype) for name, log in step.structured_outputs.items()}
    _, logs = tf.while_loop(
        cond=lambda i, _: i < count,
        body=lambda i, _: (i + 1, step(*arguments(i))),
        loop_vars=(start, no_logs),
        parallel_iterations=1,
    )
    return logs


def _train_step(
    weak_model: "ref[keras.Model]",
    weak_layers: "list[ref[keras.Layer]]",
    tensors: Arrays,
    rows: tf.Tensor | None,
    progress: tf.Tensor,
    rate: tf.Tensor | None,
) -> dict[str, tf.Tensor]:
    model = weak_model()
    assert model is not None
    set_progress([layer() for layer in weak_layers], model.optimizer, progress, rate)
    if rows is not None:
        tensors = tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), tensors)
    return _scalar_logs(model.train_step(tensors) or {})


def _traced_parts(model: keras.Model, plan: Plan) -> list[object]:
    """The objects that a trace depends on."""
    model.make_train_function()  # each `compile` discards this, so a new one shows a new loss
    return [model.train_function, model.optimizer, *plan.layers, *model.trainable_weights]


def _needs_autograph(model: keras.Model, plan: Plan) -> bool:
    """Someone else's step or schedule may branch on a tensor. Converting ours only takes time."""
    methods = [model.train_step, *(layer.schedule for layer in plan.layers)]
    modules = [getattr(method, "__module__", None) or "" for method in methods]
    return not all(module.startswith(("keras.", "keras_nsr.")) for module in modules)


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


def wants_xla(model: keras.Model, plan: Plan) -> bool:
    """The argument of `train` decides, then that of `compile`, and then the size of the job."""
    if plan.jit_compile is not None:
        return bool(plan.jit_compile)
    if model.jit_compile is not None and not _false_may_mean_auto(model):
        return bool(model.jit_compile)
    supported = all(getattr(layer, "supports_jit", True) for layer in all_layers(model))
    is_long = plan.steps * plan.starts > _SHORT_RUN
    return supported and is_long and model.count_params() <= _SMALL_MODEL


def _xla_may_be_unwanted(model: keras.Model, jit_compile: bool | None) -> bool:
    """Whether the user may have turned XLA off, so that it must make no visible difference."""
    return jit_compile is None and _false_may_mean_auto(model)


def _has_checks(graph: tf.Graph) -> bool:
    """Whether the graph holds checks of `tf.debugging`, which XLA drops without a word."""
    definition = graph.as_graph_def()
    nodes = list(definition.node)
    for function in definition.library.function:
        nodes.extend(function.node_def)
    return any(node.op in _CHECKS for node in nodes)


def _false_may_mean_auto(model: keras.Model) -> bool:
    """With only a CPU, Keras 3 stores its default, `"auto"`, just as it stores `False`."""
    return has_only_cpu() and isinstance(model, keras.Model) and not model.jit_compile
