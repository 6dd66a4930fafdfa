"""Running a function that XLA compiles, in such a way that its code can be freed.

TensorFlow keeps compiled code for as long as the device that ran it, and the eager devices last as
long as the process. On a CPU one training loop holds hundreds of memory mappings, of which Linux
allows 65,530. A session has a device of its own, so the code goes when the session does.
"""

import threading
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2

from keras_nsr._core.tf_graph import unoptimised_config

Trace: TypeAlias = tf.types.experimental.ConcreteFunction

# A search may keep all its models, so only those that trained last keep their code too. This many
# hold the loops between which `estimate_complexity` alternates, at about 550 mappings each.
_MOST_SESSIONS = 16

_sessions: "WeakKeyDictionary[Trace, _Session]" = WeakKeyDictionary()  # the last used comes last
_lock = threading.Lock()


def call(trace: Trace, *arguments: Any) -> Any:
    """`trace(*arguments)`, for a trace that calls a function with `jit_compile=True`."""
    if not _can_be_copied(trace):
        return trace(*arguments)
    leaves = tf.nest.flatten(arguments, expand_composites=True)
    tensors = [leaf for leaf in leaves if tf.is_tensor(leaf)]
    outputs = _session_for(trace).run([*tensors, *trace.captured_inputs])
    return tf.nest.pack_sequence_as(trace.structured_outputs, outputs)


def _can_be_copied(trace: Trace) -> bool:
    """Whether all its state is in variables, and not in a lookup table, say."""
    handles = {id(variable.handle) for variable in trace.variables}
    resources = [tensor for tensor in trace.captured_inputs if tensor.dtype == tf.resource]
    return all(id(resource) in handles for resource in resources)


def _session_for(trace: Trace) -> "_Session":
    with _lock:
        session = _sessions.pop(trace, None) or _Session(trace)
        _sessions[trace] = session
        for oldest in list(_sessions)[:-_MOST_SESSIONS]:
            del _sessions[oldest]
    return session


class _Session:
    """A copy of a trace, with a twin for each of its variables. It holds no part of the model."""

    def __init__(self, trace: Trace) -> None:
        variables = {id(variable.handle): variable for variable in trace.variables}
        arguments = trace.inputs[: len(trace.inputs) - len(trace.captured_inputs)]
        sources = [*arguments, *trace.captured_inputs]
        # The dtype of each input that is a variable, by its place among the inputs.
        self._dtypes: dict[int, tf.DType] = {}

        graph = tf.Graph()
        with graph.as_default():
            feeds, inputs = [], []
            for place, source in enumerate(sources):
                like = variables.get(id(source), source)
                feeds.append(tf.compat.v1.placeholder(like.dtype, like.shape))
                if source.dtype == tf.resource:
                    self._dtypes[place] = like.dtype
                    inputs.append(_twin(feeds[-1]))
                else:
                    inputs.append(feeds[-1])
            outputs = tf.graph_util.import_graph_def(
                trace.graph.as_graph_def(),
                input_map={old.name: new for old, new in zip(trace.inputs, inputs, strict=True)},
                return_elements=[output.name for output in trace.outputs],
            )
            with tf.control_dependencies(outputs):
                values = [_read(inputs[place], dtype) for place, dtype in self._dtypes.items()]
        # As an eager call has it: in the caller's thread, with no optimiser but XLA's.
        config = unoptimised_config(allow_soft_placement=True, inter_op_parallelism_threads=-1)
        session = tf.compat.v1.Session(graph=graph, config=config)
        # The public `make_callable` checks each feed in Python, which takes longer than 50 steps.
        options = config_pb2.CallableOptions(
            feed=[feed.name for feed in feeds], fetch=[x.name for x in (*outputs, *values)]
        )
        self._run, self._outputs = session._make_callable_from_options(options), len(outputs)

    def run(self, inputs: list[tf.Tensor]) -> list[np.ndarray]:
        """Gives the outputs, and copies the twins' new values to the variables among `inputs`."""
        feeds = list(inputs)
        for place, dtype in self._dtypes.items():
            feeds[place] = _read(inputs[place], dtype)
        results = self._run(*map(np.asarray, feeds))
        outputs, values = results[: self._outputs], results[self._outputs :]
        for place, value in zip(self._dtypes, values, strict=True):
            tf.raw_ops.AssignVariableOp(resource=inputs[place], value=value)
        return outputs


def _twin(value: tf.Tensor) -> tf.Tensor:
    """The handle of a new variable, which each run sets to `value` before it can be used."""
    handle = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name=value.op.name)
    with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=value)]):
        return tf.identity(handle)


def _read(handle: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
