"""The classes of the models that `harden` makes, nested ones too."""

from functools import partial
from typing import Any

import keras
from keras import ops, tree

from keras_nsr import _keras
from keras_nsr._core.base_layer import register
from keras_nsr._core.numerics import Tensor, constant, dtype_of, is_integer, is_wide
from keras_nsr._core.running import is_traced
from keras_nsr.harden.protocol import is_operation
from keras_nsr.routine.backend import KERAS

_Model: Any = object  # to a type checker, the model that the class below is mixed into


@_keras.without_autograph
class RunsExactly(_Model):
    """Runs a Sequential or Functional model with no cast or optimiser changing a number."""

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        graph = _keras.graph_of(self)
        if graph is None or any(x is None for x in tree.flatten(inputs)):
            return super().call(inputs, training=training, mask=mask)

        given = tree.flatten(inputs)
        is_one_each = len(given) == len(graph.inputs)
        if not (is_one_each and all(map(self.takes_as_it_is, given, graph.inputs))):
            given = _keras.as_input_tensors(graph, inputs)
        for x, own_mask in zip(given, tree.flatten(mask), strict=False):
            if own_mask is not None:
                _keras.set_mask(x, own_mask)
        return _keras.run_without_casts(graph, given, partial(_call, training))

    def takes_as_it_is(self, x: Tensor, declared: keras.KerasTensor) -> bool:
        """The layer before a nested model may have been revised to give integers, or floats."""
        if not ops.is_tensor(x):
            return False
        return dtype_of(x) == declared.dtype or (is_wide(dtype_of(x)) and is_wide(declared.dtype))


def _call(training: bool | None, operation: keras.Operation, /, *args: Any, **kwargs: Any) -> Any:
    """In a graph, Keras's own arithmetic is kept from optimisers as that of a routine is."""
    if training is not None and "training" in kwargs:
        kwargs["training"] = training
    if isinstance(operation, keras.layers.TimeDistributed) and args[0].shape[1] is None:
        return _as_one_step(operation, *args, **kwargs)
    name = type(operation).__name__
    if name not in _keras.FLOAT_ARITHMETIC or not any(map(is_traced, tree.flatten(args))):
        return operation(*args, **kwargs)

    if is_operation(operation) and name.endswith("Divide") and not ops.is_tensor(args[1]):
        dtype = dtype_of(operation(*args))
        above = ops.cast(args[0], dtype)
        args = (above, KERAS.hidden(constant(args[1], dtype), beside=above))
    result = operation(*args, **kwargs)
    if is_integer(result):
        return result
    sealed = KERAS.sealed(result)
    if (mask := _keras.mask_of(result)) is not None:
        _keras.set_mask(sealed, mask)
    return sealed


def _as_one_step(wrapper: keras.Layer, steps: Tensor, **kwargs: Any) -> Tensor:
    """Each step becomes a row. Keras takes an unknown number of steps to be the number of rows."""

    def folded(x: Tensor) -> Tensor:
        return ops.reshape(x, (-1, 1, *ops.shape(x)[2:]))

    given = kwargs.pop("mask", None)
    if (mask := _keras.mask_of(steps) if given is None else given) is not None:
        kwargs["mask"] = folded(mask)
    outputs = wrapper(folded(steps), **kwargs)
    unfolded = ops.reshape(outputs, (*ops.shape(steps)[:2], *ops.shape(outputs)[2:]))
    if mask is not None and _keras.mask_of(outputs) is not None:
        _keras.set_mask(unfolded, mask)
    return unfolded


@register
class ExactModel(RunsExactly, _keras.Functional):
    """A Functional model of exact layers."""


@register
class ExactSequential(RunsExactly, keras.Sequential):
    """A Sequential model of exact layers."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _keras.leave_inputs_uncast(self)


# A `.h5` file names a model's class without its package.
keras.saving.get_custom_objects().update(ExactModel=ExactModel, ExactSequential=ExactSequential)
