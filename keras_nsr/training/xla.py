"""When TensorFlow's loop is compiled with XLA."""

import keras
import tensorflow as tf

from keras_nsr._core.tf_graph import has_only_cpu
from keras_nsr._keras import all_layers
from keras_nsr.training.plan import Plan

_SMALL_MODEL = 20_000  # weights; on a CPU, XLA speeds small models up and slows convolutions down
_SHORT_RUN = 500  # steps, which are over before XLA would have compiled them
_CHECKS = {"Assert", "CheckNumerics", "CheckNumericsV2"}  # XLA compiles these to nothing

# What a step that XLA cannot compile raises. The last is for one that reads a lookup table.
REFUSALS = (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError, tf.errors.InternalError)


def is_wanted(model: keras.Model, plan: Plan) -> bool:
    """The argument of `train` decides, then that of `compile`, and then the size of the job."""
    if plan.jit_compile is not None:
        return bool(plan.jit_compile)
    if model.jit_compile is not None and not _false_may_mean_auto(model):
        return bool(model.jit_compile)
    supported = all(getattr(layer, "supports_jit", True) for layer in all_layers(model))
    is_long = plan.steps * plan.starts > _SHORT_RUN
    return supported and is_long and model.count_params() <= _SMALL_MODEL


def may_be_unwanted(model: keras.Model, jit_compile: bool | None) -> bool:
    """Whether the user may have turned XLA off, so that it must make no visible difference."""
    return jit_compile is None and _false_may_mean_auto(model)


def would_skip_checks(graph: tf.Graph) -> bool:
    """Whether the graph holds checks of `tf.debugging`, which XLA drops without a word."""
    definition = graph.as_graph_def()
    nodes = list(definition.node)
    for function in definition.library.function:
        nodes.extend(function.node_def)
    return any(node.op in _CHECKS for node in nodes)


def _false_may_mean_auto(model: keras.Model) -> bool:
    """With only a CPU, Keras 3 stores its default, `"auto"`, just as it stores `False`."""
    return has_only_cpu() and isinstance(model, keras.Model) and not model.jit_compile
