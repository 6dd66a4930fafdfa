"""Follows integers through a hardened graph, so that none is rounded or wraps around."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops, tree

from keras_nsr._core.base_layer import FullPrecisionLayer, register
from keras_nsr._core.failure import held_warnings, refuse, refusing_nothing
from keras_nsr._core.numerics import (
    WIDE_DTYPES,
    Shape,
    Tensor,
    available,
    constant,
    dtype_of,
    is_integer,
    is_wide,
    select,
    widest,
)
from keras_nsr._keras import (
    ARITHMETIC_OPERATIONS,
    CAST_OPERATIONS,
    COMPARING_OPERATIONS,
    JOINING_OPERATIONS,
    LEFT_SHIFTS,
    WRAPPING_OPERATIONS,
    Step,
    set_mask,
)
from keras_nsr.harden.graph import is_symbolic
from keras_nsr.harden.protocol import is_operation
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.values import (
    Ratio,
    is_whole,
    may_round,
    unrounded_floats,
    warn_of_float_limit,
)

_MERGING_LAYERS = (
    layers.Add,
    layers.Average,
    layers.Concatenate,
    layers.Dot,
    layers.Maximum,
    layers.Minimum,
    layers.Multiply,
    layers.Subtract,
)
_LOOPS = (layers.RNN, layers.Bidirectional)  # whose states are always floats
_MERGING_OPERATIONS = (*ARITHMETIC_OPERATIONS, *JOINING_OPERATIONS, *COMPARING_OPERATIONS, "Where")
# These apply a function that may be arithmetic, and are checked by its result.
_APPLYING_LAYERS = (layers.Activation, layers.Lambda, layers.TimeDistributed)
_WRAPPING_LAYERS = (layers.Add, layers.Dot, layers.Multiply, layers.Subtract, *_APPLYING_LAYERS)


class DtypeFlow:
    """What is known of the new graph's symbolic tensors, each by its `id`.

    The graph is built before its routines are revised. A layer that computes on integers may then
    give integers, or floats if a fraction joins in. Its output is *provisional*: it counts as
    floats, and is converted for any reader that could not take both.

    Args:
        afterwards: Gets the warnings that depend on the final routines.

    Attributes:
        has_new_steps: Whether it has more than one call for each of the old graph.
        revisable: The `id` of each exact form whose numbers may still change.
    """

    def __init__(self, afterwards: list[Callable[[], None]]) -> None:
        self.has_new_steps = False
        self.revisable: set[int] = set()
        self._afterwards = afterwards
        self._true_dtypes: dict[int, str] = {}
        self._provisional: set[int] = set()
        # Where the soft layer gave floats and its exact form may not: whether they may outgrow one.
        self._once_floats: dict[int, Callable[[], bool]] = {}

    def is_provisional(self, inputs: Any) -> bool:
        return not self._provisional.isdisjoint(map(id, tree.flatten(inputs)))

    def note_provisional(self, inputs: Any) -> None:
        """For those inputs of the graph that are provisional in an outer one."""
        for x in tree.flatten(inputs):
            if is_wide(dtype_of(x)):
                self._provisional.add(id(x))
                self._once_floats[id(x)] = lambda: False

    def settle_integers(self, inputs: Any) -> bool:
        """Takes those that are integers for final. Says whether any had been provisional."""
        integers = {id(x) for x in tree.flatten(inputs) if is_symbolic(x) and is_integer(x)}
        were_provisional = bool(integers & self._provisional)
        self._provisional -= integers
        return were_provisional

    def dtypes(self, inputs: Any) -> Any:
        """The dtype that each tensor will have when the model runs."""

        def expected(x: Any) -> str | None:
            return widest("float") if id(x) in self._provisional else self._dtype(x)

        return tree.map_structure(expected, inputs)

    def _dtype(self, x: Any) -> str | None:
        if not isinstance(x, keras.KerasTensor):
            return None
        return self._true_dtypes.get(id(x), dtype_of(x))

    def prepared_for(
        self, reader: keras.Operation, args: tuple[Any, ...], only_provisional: bool = False
    ) -> tuple[Any, ...]:
        """The arguments for one of Keras's or the user's layers, with casts where it needs them.

        It got floats from a soft layer, and may not take integers. And where Keras merges integers
        with floats, it would round them to the floats' own dtype.
        """
        has_floats = any(
            isinstance(x, float) or "float" in (self._dtype(x) or "") or id(x) in self._once_floats
            for x in tree.flatten(args)
        )
        merges_with_floats = has_floats and _merges(reader)

        def prepared(x: Any) -> Any:
            dtype = self._dtype(x) or ""
            if only_provisional and id(x) not in self._provisional:
                return x
            if id(x) in self._once_floats:
                return self._as_floats(x, reader, may_be_large=self._once_floats[id(x)])
            if merges_with_floats and _is_wide_integer(dtype):
                return self._as_floats(x, reader, may_be_large=lambda: dtype.endswith("64"))
            return x

        return tree.map_structure(prepared, args)

    def _as_floats(
        self, x: keras.KerasTensor, reader: keras.Operation, may_be_large: Callable[[], bool]
    ) -> keras.KerasTensor:
        def warn_if_large() -> None:
            if may_be_large():
                reason = f"goes into '{reader.name}', which takes floats"
                warn_of_float_limit(widest("float"), reason)

        self.has_new_steps = True
        if getattr(reader, "weights", None):  # nobody expects such a layer to give whole numbers
            return ops.cast(x, widest("float"))
        self._afterwards.append(warn_if_large)
        return Unrounded()(x)

    def _unrounded(self, x: Any) -> Any:
        """As the widest floats, if it is a tensor of wide integers."""
        if not _is_wide_integer(self._dtype(x)):
            return x
        self.has_new_steps = True
        return Unrounded()(x)

    def call(
        self, copy: keras.Operation, args: tuple[Any, ...], kwargs: dict[str, Any], was_soft: bool
    ) -> Any:
        """Makes a call in the new graph, with a check beside it if it could lose a number."""
        with held_warnings():  # `guarded` repeats the call with the final routines
            outputs = copy(*args, **kwargs)
        is_arithmetic = is_operation(copy) or isinstance(copy, _MERGING_LAYERS)
        is_arithmetic |= _applies_arithmetic(copy, self.dtypes(args))
        if was_soft or not is_arithmetic or tree.is_nested(outputs):
            self._note(copy, args, outputs, was_soft)
            return outputs

        given = [dtype for dtype in tree.flatten(self.dtypes(args)) if dtype]
        dtype = self._result_dtype(copy, args, outputs)
        sums_first = isinstance(copy, layers.Average) and any(map(_is_wide_integer, given))
        if sums_first or _narrows_to_floats(given, dtype):
            floats = tree.map_structure(self._unrounded, args)
            return floats[0] if _is_cast(copy) else copy(*floats, **kwargs)
        self._true_dtypes[id(outputs)] = dtype
        if not _may_wrap(copy, given, dtype):
            return outputs
        self.has_new_steps = True
        checked = Unwrapped()([outputs, _estimate(copy, args, kwargs)])
        self._true_dtypes[id(checked)] = dtype
        return checked

    def _result_dtype(self, copy: keras.Operation, args: tuple[Any, ...], outputs: Any) -> str:
        """A layer declares floats whatever it gets, and so may have given its inputs' dtype."""
        if not any("int" in (dtype or "") for dtype in tree.flatten(self.dtypes(args))):
            return dtype_of(outputs)
        if _is_cast(copy):
            return dtype_of(outputs)

        def true_spec(x: Any) -> Any:
            return keras.KerasTensor(x.shape, self._dtype(x)) if is_symbolic(x) else x

        specs = tree.map_structure(true_spec, args)
        compute = type(copy) if is_operation(copy) else keras.Operation
        return dtype_of(compute.compute_output_spec(copy, *specs))

    def _note(
        self, copy: keras.Operation, args: tuple[Any, ...], outputs: Any, was_soft: bool
    ) -> None:
        """Takes note of the outputs of a call in the new graph."""
        if was_soft:
            self._note_exact_form(copy, args[0], outputs)
        if is_operation(copy) or copy.weights or len(args) != 1 or tree.is_nested(args[0]):
            return
        dtype = self._dtype(args[0]) or ""
        if "int" in dtype and not tree.is_nested(outputs) and not is_integer(outputs):
            # A layer such as `Dropout` or `Masking` declares floats, but passes integers on.
            spec = keras.KerasTensor(args[0].shape, dtype)
            with held_warnings():
                traced = keras.Operation.compute_output_spec(copy, spec)
            self._true_dtypes[id(outputs)] = dtype_of(traced)
            becomes_floats = dtype.endswith("64") and "float" in dtype_of(traced)
            is_ours = was_soft or isinstance(copy, FullPrecisionLayer)
            if becomes_floats and not is_ours and _may_give_large_integers(copy, spec, traced):
                warn_of_float_limit(dtype_of(traced), f"goes through '{copy.name}' as floats")

    def _note_exact_form(self, copy: keras.Layer, inputs: Any, outputs: Any) -> None:
        def at_its_most_exact(x: keras.KerasTensor) -> keras.KerasTensor:
            is_open = id(x) in self._provisional
            return keras.KerasTensor(x.shape, widest("int") if is_open else self._dtype(x))

        given = tree.map_structure(at_its_most_exact, inputs)
        may_change = id(copy) in self.revisable and any(map(is_integer, tree.flatten(given)))
        for output in tree.flatten(outputs):
            passes_them_on = self.is_provisional(inputs) and is_wide(dtype_of(output))
            if (may_change or passes_them_on) and not isinstance(copy, _LOOPS):
                self._provisional.add(id(output))
            if is_integer(output) or id(output) in self._provisional:
                self._once_floats[id(output)] = partial(_may_be_large, copy, given)


def _may_be_large(layer: keras.Layer, inputs: Any) -> bool:
    """Whether it gives integers that floats may round."""
    with held_warnings():
        if not isinstance(layer, Exact):
            return any(map(is_integer, tree.flatten(layer.compute_output_spec(inputs))))
        row = [ops.zeros((1, x.shape[-1]), x.dtype) for x in tree.flatten(inputs)]
        with refusing_nothing():  # a table need have no entry for zeros
            values = layer.evaluate(row)  # they carry bounds that follow from the dtypes alone
    ratios = [value for value in values if isinstance(value, Ratio)]
    return all(map(is_whole, values)) and any(may_round(r, widest("float")) for r in ratios)


def _applies_arithmetic(layer: keras.Operation, dtypes: Any) -> bool:
    """Whether it applies a function to integers that also takes floats, unlike a bit shift."""
    if not isinstance(layer, _APPLYING_LAYERS) or layer.weights:
        return False
    if not any("int" in (dtype or "") for dtype in tree.flatten(dtypes)):
        return False
    floats = tree.map_structure(lambda x: keras.KerasTensor(x.shape, widest("float")), layer.input)
    try:
        keras.Operation.compute_output_spec(layer, floats)
    except Exception:  # the user's function may raise anything
        return False
    return True


def changes_numbers(step: Step) -> bool:
    """Whether a call that Keras makes may wrap an integer around, or put it in narrower floats."""
    given, dtype = list(map(dtype_of, step.inputs)), dtype_of(step.outputs[0])
    return _may_wrap(step.operation, given, dtype) or _narrows_to_floats(given, dtype)


def _may_wrap(operation: keras.Operation, given: list[str], dtype: str) -> bool:
    if "int" not in dtype or set(given) == {"bool"}:
        return False
    if _is_cast(operation):
        return not np.can_cast(given[0], dtype)
    if is_operation(operation):
        return type(operation).__name__ in WRAPPING_OPERATIONS
    return isinstance(operation, _WRAPPING_LAYERS)


def _narrows_to_floats(given: list[str], dtype: str) -> bool:
    """Whether all that it reads is wide, and it gives floats that are not."""
    is_narrow = "float" in dtype and available(dtype) != widest("float")
    return is_narrow and bool(given) and set(given) <= WIDE_DTYPES


def _is_wide_integer(dtype: str | None) -> bool:
    return dtype in WIDE_DTYPES and "int" in dtype


def _is_cast(operation: keras.Operation) -> bool:
    return is_operation(operation) and type(operation).__name__ in CAST_OPERATIONS


def _estimate(operation: keras.Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of a call on integers, computed in floats."""
    floats = tree.map_structure(
        lambda x: ops.cast(x, widest("float")) if is_symbolic(x) else x, args
    )
    if _is_cast(operation):
        return floats[0]
    if type(operation).__name__ in LEFT_SHIFTS:
        return floats[0] * 2.0 ** floats[1]
    return operation(*floats, **kwargs)


def _may_give_large_integers(
    layer: keras.Layer, inputs: keras.KerasTensor, outputs: keras.KerasTensor
) -> bool:
    """Not an encoding such as one-hot, nor a scaling to fractions."""
    if isinstance(layer, layers.Rescaling):
        return not np.any(np.mod(layer.scale, 1))
    return not hasattr(layer, "output_mode") and outputs.ndim <= inputs.ndim


def _merges(operation: keras.Operation) -> bool:
    if is_operation(operation):
        return type(operation).__name__ in _MERGING_OPERATIONS
    return isinstance(operation, _MERGING_LAYERS)


@register
class Unrounded(FullPrecisionLayer):
    """Casts integers to the widest floats, and refuses one that those would round."""

    def build(self, input_shape: Shape) -> None:
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        return unrounded_floats(inputs, widest("float"), kept_in="operation")

    def compute_output_spec(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(inputs.shape, widest("float"))

    def formula(self, inputs: np.ndarray, specs: list[keras.KerasTensor]) -> np.ndarray:
        return inputs


@register
class Unwrapped(FullPrecisionLayer):
    """Passes on the integer result of an operation, and refuses one that has wrapped around.

    It takes `[result, estimate]`, the second being the same operation on floats. That is rounded,
    but by far less than the whole range of the dtype, by which a wrapped result is off.
    """

    def build(self, input_shape: list[Shape]) -> None:
        self.built = True

    def call(self, inputs: list[Tensor]) -> Tensor:
        result, estimate = inputs
        if not is_integer(result):
            return result
        dtype, floats = dtype_of(result), dtype_of(estimate)
        limits = np.iinfo(dtype)
        is_in_range = (estimate >= limits.min - 1.0) & (estimate <= limits.max + 1.0)
        is_near = ops.abs(ops.cast(result, floats) - estimate) <= 2.0 ** (limits.bits - 2)
        advice = "To get it rounded instead, give the model float inputs."
        has_wrapped = refuse(~(is_in_range & is_near), f"overflows {dtype}", advice)
        limit = ops.where(estimate >= 0, constant(limits.max, dtype), constant(limits.min, dtype))
        return ops.where(has_wrapped, limit, result)

    def compute_mask(self, inputs: list[Tensor], previous_mask: list[Tensor]) -> Tensor:
        return previous_mask[0]

    def compute_output_spec(self, inputs: list[keras.KerasTensor]) -> keras.KerasTensor:
        return keras.KerasTensor(inputs[0].shape, inputs[0].dtype)

    def formula(self, inputs: list[Any], specs: list[keras.KerasTensor]) -> np.ndarray:
        return inputs[0]


@register
class WideMasking(keras.layers.Masking):
    """`Masking` in float64 by a value such as -999.9, which Keras would round to float32 first."""

    @staticmethod
    def is_needed_for(layer: keras.Layer) -> bool:
        if type(layer) is not keras.layers.Masking or np.ndim(layer.mask_value):
            return False
        return float(constant(layer.mask_value, "float32")) != float(layer.mask_value)

    def compute_mask(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        """A step is padding if it holds the value as it was given, or as float32 data has it."""
        is_whole = is_integer(inputs) and float(self.mask_value).is_integer()
        dtype = dtype_of(inputs) if is_whole else widest("float")
        is_real = ops.not_equal(ops.cast(inputs, dtype), constant(self.mask_value, dtype))
        if not is_integer(inputs):
            rounded = constant(np.float32(self.mask_value), dtype)
            is_real = ops.logical_and(is_real, ops.not_equal(inputs, rounded))
        return ops.any(is_real, axis=-1)

    def call(self, inputs: Tensor) -> Tensor:
        mask = self.compute_mask(inputs)
        outputs = select(mask[..., None], inputs, ops.zeros_like(inputs))
        set_mask(outputs, mask)
        return outputs
