"""Chooses the dtypes of a hardened model's inputs."""

from typing import Any

import keras
import numpy as np
from keras import tree

from keras_nsr import _keras
from keras_nsr._core.base_layer import FullPrecisionLayer
from keras_nsr._core.columns import largest_size
from keras_nsr._core.numerics import dtype_of, is_integer, significant_bits, widest
from keras_nsr._core.running import reads_a_graph
from keras_nsr.harden.graph import declared_inputs
from keras_nsr.harden.linear_layers import feeding_layers, has_own_precision, is_small_linear_dense
from keras_nsr.harden.protocol import is_operation, is_reader, is_soft_itself


def input_dtypes(model: keras.Model, x: Any) -> list[str] | None:
    """The model's own, widened to hold `x` if a soft layer reads it.

    `None` for a graph.
    """
    declared = declared_inputs(model)
    arrays = in_input_order(x, declared)
    if not all(isinstance(array, np.ndarray) for array in arrays):
        return None
    if declared is not None:
        dtypes = [dtype_of(tensor) for tensor in tree.flatten(declared)]
    else:  # Keras casts only floats on their way into a subclassed model
        dtypes = [a.dtype.name if a.dtype.kind in "iub" else model.compute_dtype for a in arrays]
    if not any(operand_inputs(model)):
        return dtypes
    return [_widened(dtype, array) for dtype, array in zip(dtypes, arrays, strict=True)]


def keeping_indices(model: keras.Model, dtype: str) -> str | list[str]:
    """`dtype` for each input, except that a graph's node indices stay integers."""
    declared = declared_inputs(model)
    if declared is None or not reads_a_graph(model) or "float" not in dtype:
        return dtype
    return [dtype_of(x) if is_integer(x) and x.ndim == 1 else dtype for x in tree.flatten(declared)]


def in_input_order(x: Any, declared: Any) -> list[Any]:
    """The arrays of `x`, one for each of `tree.flatten(declared)`."""
    if not isinstance(x, dict) or declared is None:
        return tree.flatten(x)
    if isinstance(declared, dict):
        return tree.flatten([x[key] for key in sorted(declared)])
    return tree.flatten([x[tensor.name] for tensor in tree.flatten(declared)])


def operand_inputs(layer: keras.Layer, *, or_outputs: bool = False) -> list[bool]:
    """For each input, whether it reaches one of our layers before another layer's weights.

    With `or_outputs`, to reach an output in that way counts too.
    """
    graph = _keras.graph_of(layer)
    if graph is None:
        return [_ours_comes_first(layer)]
    return [reaches_ours(tensor, graph, or_outputs) for tensor in graph.inputs]


def reaches_ours(start: keras.KerasTensor, graph: keras.Function, or_outputs: bool) -> bool:
    """Whether a tensor gets to one of our layers, or an output, before a layer with weights."""
    raw, feeding = {id(start)}, feeding_layers(graph)
    for operation, inputs, outputs in _keras.steps(graph):
        if raw.isdisjoint(map(id, inputs)):
            continue
        if not is_operation(operation) and any(operand_inputs(operation)):
            return True
        if id(operation) in feeding or not has_own_precision(operation):
            raw.update(map(id, outputs))
    return or_outputs and not raw.isdisjoint(map(id, graph.outputs))


def _ours_comes_first(layer: keras.Layer) -> bool:
    """With no graph to follow, the layers' order has to do."""
    for inner in _keras.all_layers(layer):
        if is_reader(inner):  # which belongs to the network
            return False
        if _is_ours(inner):
            return True
        rounds = has_own_precision(inner) and not is_small_linear_dense(inner)
        if rounds and not any(map(_is_ours, _keras.all_layers(inner))):
            return False
    return False


def _is_ours(layer: keras.Layer) -> bool:
    return is_soft_itself(layer) or isinstance(layer, FullPrecisionLayer)


def _widened(dtype: str, x: np.ndarray) -> str:
    if "float" not in dtype or x.itemsize < 4:
        return dtype
    if x.dtype == "float32":
        return "float64" if dtype == "float64" else "float32"
    if x.dtype.kind in "iu" and largest_size(x) > 2 ** significant_bits("float64"):
        return x.dtype.name
    return widest("float")
