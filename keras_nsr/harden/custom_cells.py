"""Hardens a recurrent cell that a user wrote, by turning its `call` into a Functional model."""

import copy
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_nsr import _keras
from keras_nsr._core.base_layer import FullPrecisionLayer, register
from keras_nsr._core.failure import HardeningWarning, refuse
from keras_nsr._core.numerics import (
    Shape,
    Tensor,
    any_in_row,
    by_row,
    constant,
    dtype_of,
    is_integer,
    nan_where,
    select,
    significant_bits,
    unshared,
    widest,
)
from keras_nsr._keras import CAST_OPERATIONS, GROWING_OPERATIONS, all_layers, source_of
from keras_nsr.harden.formulas.walk import graph_step_formula, state_names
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
from keras_nsr.routine.rows import as_written
from keras_nsr.routine.scope import NO_SCOPE, Scope


def exact_custom_cell(
    cell: keras.Layer, evidence: Evidence, soft_dtype: str, dtype: str
) -> "StepCell":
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


@register
class StepCell(FullPrecisionLayer):
    """A recurrent cell whose step is a Functional model, so that it saves without any class.

    Items and states are floats of the cell's dtype. On integer items, a whole number that would
    be rounded is an error: an item, or a result of the step, that reaches 2^24 in float32 or 2^53
    in float64. A state that starts beyond that, such as infinity, may stay there.

    Args:
        step: A Functional model from `[item, *states]` to `[output, *new_states]`.
        state_size: As for any cell: the width of the state, or a list of widths.
        starts: One row for each state, from which every sequence starts. By default zeros.
        state_names: What `explain` calls the states.

    Raises:
        ValueError: If `step` does not take and give one tensor more than there are states.

    Examples:
        >>> item, best = keras.Input((1,)), keras.Input((1,))
        >>> step = keras.Model([item, best], [keras.ops.minimum(item, best)] * 2)
        >>> rnn = keras.layers.RNN(StepCell(step, 1, starts=[[np.inf]]))
        >>> float(rnn(np.array([[[3.0], [2.0], [4.0]]]))[0, 0])
        2.0
    """

    def __init__(
        self,
        step: keras.Model | dict[str, Any],
        state_size: int | Sequence[int],
        *,
        starts: Sequence[Sequence[float]] | None = None,
        state_names: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(step, dict):  # loading a Functional model empties the config that it reads
            step = keras.saving.deserialize_keras_object(copy.deepcopy(step))
        self.step: keras.Model = step
        self.state_size = state_size if isinstance(state_size, int) else list(state_size)
        count = len(self.step.inputs) - 1
        if not count == len(self.step.outputs) - 1 == len(tree.flatten(self.state_size)):
            raise ValueError(
                "`step` must map [item, *states] to [output, *new_states], with one state for "
                f"each entry of `state_size`. Received: state_size={state_size}"
            )
        if starts is None:
            self.starts = [np.zeros(state.shape[1:]) for state in self.step.inputs[1:]]
        else:
            self.starts = [np.array(start, "float64") for start in starts]
        self.state_names = None if state_names is None else list(state_names)
        self.output_size = self.step.outputs[0].shape[-1]

    @property
    def output_state(self) -> int | None:
        """The index of the state that is also the output, if there is one."""
        output, *states = map(source_of, self.step.outputs)
        return next((index for index, state in enumerate(states) if state is output), None)

    @property
    def needs_an_item(self) -> bool:
        """A start other than 0, such as the infinity of a minimum, is seldom meant as an answer."""
        return self.output_state is None or bool(self.starts[self.output_state].any())

    def build(self, input_shape: Shape) -> None:
        self.built = True

    def get_initial_state(self, batch_size: int | Tensor) -> Tensor | list[Tensor]:
        states = []
        for start in self.starts:
            zeros = ops.zeros((batch_size, *start.shape), self.compute_dtype)
            states.append(zeros + constant(start, self.compute_dtype))
        return states[0] if isinstance(self.state_size, int) else states

    def call(self, inputs: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        rows = [ops.cast(x, self.compute_dtype) for x in (inputs, *tree.flatten(states))]
        if is_integer(inputs) and not is_symbolic(inputs):
            results = _WholeStep(self.compute_dtype).run(self.step, rows)
        else:
            results = self.step(rows)
        output, *new_states = (ops.cast(x, self.compute_dtype) for x in results)
        return output, unshared(new_states, rows[1:])

    def formula(self, inputs: np.ndarray, scope: Scope = NO_SCOPE) -> np.ndarray:
        return self.step_formula(inputs, scope)[0]

    def step_formula(
        self, inputs: np.ndarray, scope: Scope = NO_SCOPE
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The output and the new states."""
        return graph_step_formula(self, self.step, inputs, scope)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "step": keras.saving.serialize_keras_object(self.step),
            "state_size": self.state_size,
            "starts": [start.tolist() for start in self.starts],
            "state_names": self.state_names,
        }


class _WholeStep:
    """Runs one step on floats that hold integers, and refuses the rows that outgrow them."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.bits = significant_bits(dtype)
        self.outgrown: list[Tensor] = []  # for each check, a bool for each row

    def run(self, step: keras.Model, rows: list[Tensor]) -> list[Tensor]:
        self.outgrown.append(self._any_large(rows[:1]))
        results = interpret(step, rows, self._apply)
        failed = refuse(
            reduce(ops.logical_or, self.outgrown),
            f"needs an integer that would be rounded in a {self.dtype} state",
            f"That holds whole numbers up to 2**{self.bits}. Subtract a common offset, or give "
            "the model float inputs to accept the rounding.",
        )
        return [nan_where(by_row(failed, x), ops.cast(x, self.dtype)) for x in results]

    def _apply(self, operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        outputs = operation(*args, **kwargs)
        if all(isinstance(inner, FullPrecisionLayer) for inner in all_layers(operation)):
            outputs = self._redone_in_integers(operation, args, outputs)
        if not is_operation(operation) or type(operation).__name__ in GROWING_OPERATIONS:
            # What is computed from a stand-in for infinity was never a whole number.
            was_small = ops.logical_not(self._any_large(args))
            self.outgrown.append(ops.logical_and(was_small, self._any_large(outputs, math.inf)))
        return outputs

    def _redone_in_integers(self, layer: keras.Layer, args: tuple[Any, ...], outputs: Any) -> Any:
        """An exact layer's sums and products may be large on the way to a small result."""
        x, *others = args
        if layer.weights or others or tree.is_nested(x) or is_integer(x):
            return outputs
        is_whole = _all_in_row(ops.equal(x, ops.floor(x)) & (ops.abs(x) < 2.0**self.bits))
        integers = ops.cast(select(by_row(is_whole, x), x, ops.zeros_like(x)), widest("int"))
        in_floats = ops.cast(outputs, self.dtype)
        return select(by_row(is_whole, outputs), ops.cast(layer(integers), self.dtype), in_floats)

    def _any_large(self, values: Any, below: float | None = None) -> Tensor:
        """For each row, whether any of the numbers reaches the limit, yet stays `below`."""
        found = constant(False, "bool")
        for x in tree.flatten(values):
            if isinstance(x, int | float):
                x = constant(x, self.dtype)
            if not ops.is_tensor(x) or dtype_of(x) == "bool":
                continue
            sizes = ops.abs(ops.cast(x, self.dtype))
            is_large = sizes >= 2.0**self.bits
            if below is not None:
                is_large &= sizes < below
            found = ops.logical_or(found, any_in_row(is_large))
        return found


def _all_in_row(flags: Tensor) -> Tensor:
    return ops.logical_not(any_in_row(ops.logical_not(flags)))
