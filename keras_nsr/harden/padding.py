"""Keeps padding out of whatever follows a loop.

Keras's `RNN` drops its mask, as do the functions of `keras.ops`, and several layers never read it.
"""

import operator
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers, ops, tree

from keras_nsr import _keras
from keras_nsr._core.base_layer import FullPrecisionLayer, register
from keras_nsr._core.failure import refuse_rows
from keras_nsr._core.numerics import Shape, Tensor, by_row, select
from keras_nsr._keras import FILLS_FOR_PADDING, all_layers, mask_of
from keras_nsr.harden.protocol import is_operation, runs_users_code

_LOOPS = (layers.RNN, layers.Bidirectional)


class Padding:
    """Makes the calls of one graph in their order, on symbolic tensors or on real ones.

    Args:
        invoke: `invoke(operation, *args, **kwargs)` makes one call.
        refuses: Whether padded rows are refused by a call that cannot pass over their padding.

    Attributes:
        has_new_steps: Whether a layer has been put between two calls.
    """

    def __init__(self, invoke: Callable[..., Any] = operator.call, refuses: bool = False) -> None:
        self.has_new_steps = False
        self._invoke = invoke
        self._refuses = refuses
        self._is_after_a_loop = False

    def call(self, operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        """`operation(*args, **kwargs)`, with a mask on any steps that come out."""
        masked = [x for x in tree.flatten((args, kwargs)) if _has_masked_steps(x)]
        if masked and isinstance(operation, _LOOPS):
            outputs = self._loop(operation, masked[0], args, kwargs)
        elif masked and self._is_after_a_loop and not getattr(operation, "supports_masking", False):
            outputs = self._blind_call(operation, masked[0], args, kwargs)
        elif has_a_loop_of_steps(operation) and (graph := _eager_graph(operation, args)):
            outputs = _keras.run_graph(graph, tree.flatten(args[0]), self.call)
        else:
            outputs = self._invoke(operation, *args, **kwargs)
        self._is_after_a_loop |= has_a_loop_of_steps(operation)
        return outputs

    def _loop(self, loop: keras.Layer, steps: Tensor, args: Any, kwargs: dict[str, Any]) -> Any:
        if kwargs.get("mask") is None and len(args) < 3 and not _is_symbolic(steps):
            kwargs["mask"] = mask_of(steps)  # Keras leaves it out beside an `initial_state`
        outputs = self._invoke(loop, *args, **kwargs)
        if loop.supports_masking or not loop.return_sequences:
            return outputs
        return self._masked_like(outputs, steps, getattr(loop, "go_backwards", False))

    def _blind_call(
        self, operation: keras.Operation, steps: Tensor, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """Of something that neither reads a mask nor hands it on."""
        if (graph := _graph_of_a_function(operation, args)) is not None:
            self.has_new_steps = True
            return _keras.run_graph(graph, tree.flatten(args[0]), self.call)
        if not _mixes_steps(operation, steps, args):
            return self._masked_like(self._invoke(operation, *args, **kwargs), steps)

        fill = _fill_for(operation, args)
        if fill is None and not self._refuses:
            return self._invoke(operation, *args, **kwargs)
        self.has_new_steps = True

        def unpadded(x: Any) -> Any:
            return Unpadded(fill, reader=operation.name)(x) if _has_masked_steps(x) else x

        args, kwargs = tree.map_structure(unpadded, (args, kwargs))
        return self._masked_like(self._invoke(operation, *args, **kwargs), steps)

    def _masked_like(self, outputs: Any, steps: Tensor, backwards: bool = False) -> Any:
        def masked(x: Tensor) -> Tensor:
            if len(x.shape) < len(steps.shape) or x.shape[1] != steps.shape[1]:
                return x
            self.has_new_steps = True
            return MaskedLike(backwards)([x, steps])

        return tree.map_structure(masked, outputs)


def has_a_loop_of_steps(operation: keras.Operation) -> bool:
    """Whether it is or holds a loop that gives the output of every step."""
    return any(isinstance(x, _LOOPS) and x.return_sequences for x in all_layers(operation))


def _is_symbolic(x: Any) -> bool:
    return isinstance(x, keras.KerasTensor)


def _has_masked_steps(x: Any) -> bool:
    mask = mask_of(x) if _is_symbolic(x) or ops.is_tensor(x) else None
    return mask is not None and len(mask.shape) == 2


def _eager_graph(operation: keras.Operation, args: Any) -> keras.Function | None:
    """That of a nested model which is being run. One that is being copied has its own `Padding`."""
    is_running = len(args) == 1 and not any(map(_is_symbolic, tree.flatten(args)))
    return _keras.graph_of(operation) if is_running else None


def _graph_of_a_function(operation: keras.Operation, args: Any) -> keras.Function | None:
    """The calls in a `Lambda`, or in a user's layer without weights, if they can be followed."""
    if not runs_users_code(operation) or operation.weights or len(args) != 1:
        return None
    inputs = tree.map_structure(lambda x: keras.Input(x.shape[1:], dtype=x.dtype), args[0])
    try:
        return keras.Function(tree.flatten(inputs), operation.call(inputs))
    except Exception:  # the user's function may raise anything on symbolic tensors
        return None


def _mixes_steps(operation: keras.Operation, steps: Tensor, args: Any) -> bool:
    """Whether a result may depend on other steps than its own."""
    name = type(operation).__name__
    if name == "GetItem":
        return _index_of_steps(args[1], len(steps.shape)) != slice(None)
    if not is_operation(operation) or name in _keras.RESHAPING_OPERATIONS:
        return True
    axes = getattr(operation, "axis", ())
    return axes is None or 1 in np.mod(tree.flatten(axes), len(steps.shape))


def _index_of_steps(key: Any, rank: int) -> Any:
    """What `x[key]` does to the second axis."""
    parts = list(key) if isinstance(key, tuple | list) else [key]
    named = sum(part is not None and part is not Ellipsis for part in parts)
    if not any(part is Ellipsis for part in parts):
        parts.append(Ellipsis)
    place = [part is Ellipsis for part in parts].index(True)
    parts[place : place + 1] = [slice(None)] * (rank - named)
    return parts[1]


def _fill_for(operation: keras.Operation, args: Any) -> str | None:
    """What may stand in the padding without a change to the result."""
    name = type(operation).__name__
    if name != "GetItem":
        return FILLS_FOR_PADDING.get(name)
    index = _index_of_steps(args[1], len(args[0].shape))
    ends = (0, -1, slice(1), slice(0, 1), slice(-1, None))
    return "nearest" if isinstance(index, int | slice) and index in ends else None


@register
class Unpadded(FullPrecisionLayer):
    """Prepares masked steps for a `reader` that pays no heed to masks.

    Args:
        fill: What takes the place of the padding: `"zeros"`, for a sum, or `"nearest"`, the first
            or last real step, for a maximum or for either end. With `None`, it is refused.
        reader: A name for error messages.
    """

    def __init__(self, fill: str | None, *, reader: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fill, self.reader = fill, reader

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return inputs
        is_real = ops.cast(mask, "bool")
        if self.fill is None:
            return refuse_rows(
                inputs,
                ops.logical_not(ops.all(is_real, axis=1)),
                "would depend on its padding",
                f"'{self.reader}' cannot skip masked steps. Pass sequences without padding.",
            )
        if self.fill == "zeros":
            return select(by_row(is_real, inputs), inputs, ops.zeros_like(inputs))

        first = at_step(inputs, ops.argmax(ops.cast(is_real, "int32"), axis=1))
        last = at_step(inputs, last_real_step(is_real))
        has_begun = ops.cumsum(ops.cast(is_real, "int32"), axis=1) > 0
        nearest = select(by_row(has_begun, inputs), last[:, None], first[:, None])
        return refuse_rows(
            select(by_row(is_real, inputs), inputs, nearest),
            ops.logical_not(ops.any(is_real, axis=1)),
            "needs at least one item",
            f"'{self.reader}' has no value for a sequence that is only padding.",
        )

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None

    def compute_output_spec(self, inputs: Tensor, mask: Tensor | None = None) -> keras.KerasTensor:
        return keras.KerasTensor(inputs.shape, inputs.dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "fill": self.fill, "reader": self.reader}


@register
class MaskedLike(FullPrecisionLayer):
    """Gives the first of two inputs the mask of the second, reversed if `backwards`."""

    def __init__(self, backwards: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.backwards = backwards

    def call(self, inputs: list[Tensor]) -> Tensor:
        return ops.copy(inputs[0])

    def compute_mask(self, inputs: list[Tensor], previous_mask: Any) -> Tensor | None:
        mask = previous_mask[1]
        return ops.flip(mask, axis=1) if self.backwards and mask is not None else mask

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return input_shape[0]

    def compute_output_spec(self, inputs: list[Tensor]) -> keras.KerasTensor:
        return keras.KerasTensor(inputs[0].shape, inputs[0].dtype)

    def formula(self, inputs: list[np.ndarray]) -> np.ndarray:
        return inputs[0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "backwards": self.backwards}


def last_real_step(is_real: Tensor) -> Tensor:
    """For each row, its index."""
    return ops.argmax(ops.cumsum(ops.cast(is_real, "int32"), axis=1), axis=1)


def at_step(steps: Tensor, indices: Tensor) -> Tensor:
    """For each row, the step that `indices` names."""
    return ops.take_along_axis(steps, by_row(indices, steps), axis=1)[:, 0]
