"""Chooses the dtypes of a hardened model's inputs."""

from typing import Any

import keras
import numpy as np
from keras import tree

from keras_nsr._core.keras_private import all_layers
from keras_nsr._core.numerics import widest
from keras_nsr.exact.graph import interpret
from keras_nsr.exact.protocol import is_soft
from keras_nsr.exact.rebuild import declared_inputs

_MOST_TENSORS = 1024  # into or out of one layer


def input_dtypes(model: Any, x: Any) -> list[str] | None:
    """The model's own, widened to hold `x` if a soft layer reads it. `None` for a graph."""
    declared = declared_inputs(model)
    if isinstance(x, dict) and declared is not None:
        names = (
            sorted(declared)
            if isinstance(declared, dict)
            else [t.name for t in tree.flatten(declared)]
        )
        x = [x[name] for name in names]
    arrays = tree.flatten(x)
    if not all(isinstance(array, np.ndarray) for array in arrays):
        return None
    if declared is not None:
        dtypes = [keras.backend.standardize_dtype(t.dtype) for t in tree.flatten(declared)]
    else:
        dtypes = [a.dtype.name if a.dtype.kind in "iub" else model.compute_dtype for a in arrays]
    if not _reads_raw_input(model):
        return dtypes
    return [_widened(dtype, array) for dtype, array in zip(dtypes, arrays, strict=True)]


def _reads_raw_input(layer: Any) -> bool:
    """Whether the input reaches a soft layer without passing through another layer's weights."""
    if not isinstance(layer, keras.Function | keras.Sequential):
        for inner in all_layers(layer):  # with no graph to follow, go by the layers' order
            if hasattr(inner, "exact_form") or (inner.weights and not is_soft(inner)):
                return hasattr(inner, "exact_form")
        return False
    reached = False

    def apply(operation: Any, *args: Any, **kwargs: Any) -> list[bool]:
        nonlocal reached
        raw = any(leaf is True for leaf in tree.flatten(args))
        if raw and isinstance(operation, keras.Layer) and is_soft(operation):
            reached |= _reads_raw_input(operation)
        return [raw and not getattr(operation, "weights", None)] * _MOST_TENSORS

    interpret(layer, [True] * _MOST_TENSORS, apply)
    return reached


def _widened(dtype: str, x: np.ndarray) -> str:
    if "float" not in dtype or x.itemsize < 4:
        return dtype
    if x.dtype == "float32":
        return "float64" if dtype == "float64" else "float32"
    beyond_floats = x.dtype.kind in "iu" and max(int(x.max()), -int(x.min())) > 2**53
    return x.dtype.name if beyond_floats else widest("float")
