"""Follows integers through a hardened graph, so that none is rounded without a word."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops, tree

from keras_nsr._core.keras_private import ARITHMETIC_OPERATIONS, JOINING_OPERATIONS
from keras_nsr._core.numerics import WIDE_DTYPES, dtype_of, is_integer, widest
from keras_nsr.exact.protocol import is_operation
from keras_nsr.symbolic.layer import Exact
from keras_nsr.symbolic.values import Ratio, may_round, warn_of_float_limit

_MERGING_LAYERS = (
    layers.Add,
    layers.Average,
    layers.Concatenate,
    layers.Maximum,
    layers.Minimum,
    layers.Multiply,
    layers.Subtract,
)


class DtypeFlow:
    """What is known of the new graph's symbolic tensors, each by its `id`.

    Attributes:
        has_casts: Whether a cast has been put between two layers.
    """

    def __init__(self) -> None:
        self.has_casts = False
        self._true_dtypes: dict[int, str] = {}
        # Integers where the soft layer gave floats, and whether they may outgrow a float.
        self._once_floats: dict[int, bool] = {}

    def dtypes(self, inputs: Any) -> Any:
        """The dtype that each tensor will have when the model runs."""
        return tree.map_structure(self._dtype, inputs)

    def _dtype(self, x: Any) -> str | None:
        if not isinstance(x, keras.KerasTensor):
            return None
        return self._true_dtypes.get(id(x), dtype_of(x))

    def prepared_for(self, reader: keras.Operation, args: tuple[Any, ...]) -> tuple[Any, ...]:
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
            if id(x) in self._once_floats:
                return self._as_floats(x, reader, may_be_large=self._once_floats[id(x)])
            if merges_with_floats and dtype in WIDE_DTYPES and "int" in dtype:
                return self._as_floats(x, reader, may_be_large=dtype.endswith("64"))
            return x

        return tree.map_structure(prepared, args)

    def _as_floats(self, x: keras.KerasTensor, reader: keras.Operation, may_be_large: bool) -> Any:
        # Nobody expects a layer with weights to give whole numbers.
        if may_be_large and not getattr(reader, "weights", None):
            warn_of_float_limit(widest("float"), f"goes into '{reader.name}', which takes floats")
        self.has_casts = True
        return ops.cast(x, widest("float"))

    def note(
        self, copy: keras.Operation, args: tuple[Any, ...], outputs: Any, was_soft: bool
    ) -> None:
        """Takes note of the outputs of a call in the new graph."""
        for output in tree.flatten(outputs):
            if was_soft and is_integer(output):
                self._once_floats[id(output)] = self._may_be_large(copy, args[0])
        if is_operation(copy) or copy.weights or len(args) != 1 or tree.is_nested(args[0]):
            return
        dtype = self._dtype(args[0]) or ""
        if "int" in dtype and not tree.is_nested(outputs) and not is_integer(outputs):
            # A layer such as `Dropout` or `Masking` declares floats, but passes integers on.
            spec = keras.KerasTensor(args[0].shape, dtype)
            traced = keras.Operation.compute_output_spec(copy, spec)
            self._true_dtypes[id(outputs)] = dtype_of(traced)
            becomes_floats = dtype.endswith("64") and "float" in dtype_of(traced)
            if becomes_floats and not was_soft and _may_give_large_integers(copy, spec, traced):
                warn_of_float_limit(dtype_of(traced), f"goes through '{copy.name}' as floats")

    def _may_be_large(self, copy: keras.Operation, inputs: Any) -> bool:
        if not isinstance(copy, Exact):
            return True
        row = [ops.zeros((1, x.shape[-1]), self._dtype(x)) for x in tree.flatten(inputs)]
        values = copy.evaluate(row)  # they carry bounds that follow from the dtypes alone
        return any(isinstance(v, Ratio) and may_round(v, widest("float")) for v in values)


def _may_give_large_integers(
    layer: keras.Layer, inputs: keras.KerasTensor, outputs: keras.KerasTensor
) -> bool:
    """Not an encoding such as one-hot, nor a scaling to fractions."""
    if isinstance(layer, layers.Rescaling):
        return not np.any(np.mod(layer.scale, 1))
    return not hasattr(layer, "output_mode") and outputs.ndim <= inputs.ndim


def _merges(operation: keras.Operation) -> bool:
    if is_operation(operation):
        return type(operation).__name__ in (*ARITHMETIC_OPERATIONS, *JOINING_OPERATIONS)
    return isinstance(operation, _MERGING_LAYERS)
