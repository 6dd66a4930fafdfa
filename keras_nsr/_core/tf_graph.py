"""Runs a model as a TensorFlow graph that computes just what an eager call does."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.record import could_possibly_record

from keras_nsr._core.numerics import Shape, Tensor


def has_only_cpu() -> bool:
    return all(device.device_type == "CPU" for device in tf.config.list_physical_devices())


def is_recording() -> bool:
    """Whether a `GradientTape` is open. A `PlainGraph` has no gradient."""
    return bool(could_possibly_record())


def unoptimised_config(**options: Any) -> tf.compat.v1.ConfigProto:
    """For running a graph as it was traced."""
    config = tf.compat.v1.ConfigProto(**options)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return config


class PlainGraph:
    """A function of tensors, without XLA or the graph optimiser, which both reorder floats.

    A loop over a long sequence is about a hundred times faster than it is eagerly.
    """

    def __init__(self, function: Callable[[list[Tensor]], Any], shapes: list[Shape | None]) -> None:
        """It is traced once for each dtype of the inputs, whose `shapes` may have free sizes.

        Where a shape is `None`, it is traced for each one that it gets.
        """
        self._function = tf.function(function, jit_compile=False, autograph=False)
        self._shapes = shapes
        self._config = unoptimised_config().SerializeToString()

    def __call__(self, inputs: list[Tensor]) -> Any:
        """The outputs, or `None` if the graph fails."""
        specs = [
            tf.TensorSpec(
                shape if shape and x.shape.is_compatible_with(shape) else x.shape, x.dtype
            )
            for x, shape in zip(inputs, self._shapes, strict=True)
        ]
        try:
            graph = self._function.get_concrete_function(specs)
            outputs = tf.raw_ops.StatefulPartitionedCall(
                args=[*inputs, *graph.captured_inputs],
                Tout=[output.dtype for output in graph.outputs],
                f=graph,
                config_proto=self._config,
            )
        except Exception:  # a user's layer may raise anything while it is traced
            return None
        return tf.nest.pack_sequence_as(graph.structured_outputs, outputs, expand_composites=True)
