"""Object arrays of sympy expressions, which stand for one row of a tensor."""

from collections.abc import Callable, Sequence

import numpy as np
import sympy
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr._core.symbols import as_number, number


def numbers(values: Tensor | np.ndarray | float) -> np.ndarray:
    """Weights or formulas as an object array of sympy numbers. Conditions count as 1 or 0."""
    if isinstance(values, np.ndarray) and values.dtype == object:
        return np.vectorize(as_number, otypes=[object])(values)
    array = np.asarray(ops.convert_to_numpy(values) if ops.is_tensor(values) else values)
    # Floats through text, so that float32's 0.37 reads 0.37.
    plain = [v if array.dtype.kind in "iub" else float(str(v)) for v in array.ravel()]
    return np.array([number(value) for value in plain], object).reshape(array.shape)


def on_last_axis(
    function: Callable[[np.ndarray], Sequence[sympy.Basic]], inputs: np.ndarray
) -> np.ndarray:
    rows = [function(row) for row in inputs.reshape(-1, inputs.shape[-1])]
    return np.array(rows, object).reshape(*inputs.shape[:-1], -1)
