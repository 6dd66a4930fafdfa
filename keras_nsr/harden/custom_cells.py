"""Hardens a recurrent cell that a user wrote, by turning its `call` into a Functional model."""

import warnings
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_nsr import _keras
from keras_nsr._core.failure import HardeningWarning
from keras_nsr._core.numerics import constant, dtype_of, is_integer, widest
from keras_nsr._keras import CAST_OPERATIONS, all_layers
from keras_nsr.harden.formulas.walk import state_names
from keras_nsr.harden.graph import (
    described,
    initial_states,
    inner_graph,
    interpret,
    is_symbolic,
    traced_step,
)
from keras_nsr.harden.protocol import Evidence, is_operation, is_soft
from keras_nsr.harden.rebuild import harden_graph
from keras_nsr.harden.step_cell import StepCell
from keras_nsr.routine.rows import as_written


def exact_custom_cell(
    cell: keras.Layer, evidence: Evidence, soft_dtype: str, dtype: str
) -> StepCell:
    """The cell with its soft layers in their exact forms.

    Args:
        cell: Its `call(inputs, states)` is written with layers and `keras.ops`.
        evidence: Single steps, with the states before them in `options["states"]`.
        soft_dtype: The float dtype in which to run the soft step on the evidence.
        dtype: The float dtype of the exact cell's states and arithmetic.

    Raises:
        ValueError: Naming the cell, if its `call` or its initial state cannot be followed.

    Warns:
        HardeningWarning: Naming a layer in the cell whose weights keep it in a narrower dtype.
    """
    graph = traced_step(cell, evidence.inputs.shape[1:], soft_dtype)
    inputs = [keras.Input(tensor.shape[1:], dtype=soft_dtype) for tensor in graph.inputs]
    outputs = interpret(graph, inputs, _Rewriter(dtype).apply)
    soft_step = keras.Model(inputs, tree.flatten(outputs), name=f"{cell.name}_step")
    _keras.forget_calls(soft_step)

    rows = [evidence.inputs, *evidence.options["states"]]
    seen = replace(evidence, inputs=rows, options={}, dtype=dtype, is_provisional=False)
    step = harden_graph(soft_step, seen)
    _warn_of_lowering(step, cell, dtype)
    starts = initial_states(cell)
    return StepCell(
        step,
        cell.state_size,
        starts=[_as_start(start).tolist() for start in starts],
        state_names=state_names(cell, len(starts)),
        name=cell.name,
        dtype=dtype,
    )


class _Rewriter:
    """Makes each call of a traced step anew, free of the user's classes and of the soft dtypes.

    A float keeps the dtype of the floats that it is computed from, and so will follow the inputs
    into the exact cell's `dtype`. One that has another source is given that dtype.
    """

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype

    def apply(self, operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        operands = list(filter(is_symbolic, tree.flatten((args, kwargs))))
        if is_operation(operation) and type(operation).__name__ in CAST_OPERATIONS:
            return self._cast(operands[0], operation.dtype)
        if (graph := inner_graph(operation, args, kwargs)) is not None:
            return interpret(graph, operands[: len(graph.inputs)], self.apply)

        reads_floats = not all(map(is_integer, operands))
        if is_operation(operation):
            args = tree.map_structure(lambda x: self._constant(x, reads_floats), args)
        outputs = operation(*args, **kwargs)
        sets_its_dtype = getattr(operation, "dtype" if is_operation(operation) else "weights", None)
        if reads_floats and not sets_its_dtype and not is_soft(operation):
            return outputs
        return tree.map_structure(self._in_dtype, outputs)

    def _cast(self, x: keras.KerasTensor, target: str | None) -> keras.KerasTensor:
        target = keras.backend.standardize_dtype(target or x.dtype)
        if "float" in target:
            return ops.cast(x, self.dtype) if is_integer(x) else x
        return ops.cast(x, "bool" if target == "bool" else widest("int"))

    def _constant(self, x: Any, beside_floats: bool) -> Any:
        """Fractions and weights as tensors that can be saved, with the digits that they print."""
        if isinstance(x, float):
            # Some operations take a Python float through float32, whatever stands beside it.
            is_safe = beside_floats and float(constant(x, "float32")) == x
            return x if is_safe else constant(x, self.dtype)
        is_array = isinstance(x, np.ndarray | keras.Variable) or ops.is_tensor(x)
        if not is_array or is_symbolic(x):
            return x
        return constant(as_written(x), dtype_of(x) if is_integer(x) else self.dtype)

    def _in_dtype(self, x: keras.KerasTensor) -> keras.KerasTensor:
        return x if is_integer(x) else ops.cast(x, self.dtype)


def _as_start(state: np.ndarray) -> np.ndarray:
    """A float32 0.1 starts a float64 state at 0.1, and a whole number stays as it is."""
    return np.where(state == np.round(state), state.astype("float64"), as_written(state))


def _warn_of_lowering(step: keras.Model, cell: keras.Layer, dtype: str) -> None:
    for layer in all_layers(step):
        has_own_weights = layer.weights and len(all_layers(layer)) == 1
        if has_own_weights and dtype == "float64" != layer.compute_dtype:
            warnings.warn(
                f"The layer {described(layer)} in the cell '{cell.name}' computes in "
                f"{layer.compute_dtype}, and so rounds its float64 inputs. Use `NAU` for exact "
                'sums, or give the layer `dtype="float64"`.',
                HardeningWarning,
                stacklevel=2,
            )
