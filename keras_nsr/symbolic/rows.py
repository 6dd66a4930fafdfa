"""Object arrays of sympy expressions, which stand for one row of a tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from keras_nsr._core.symbols import as_number, number


def weights_as_numbers(weights: Any) -> np.ndarray:
    """Each weight by its shortest decimal form, so that float32's 0.37 reads 0.37."""
    array = np.asarray(ops.convert_to_numpy(weights) if ops.is_tensor(weights) else weights)
    numbers = [number(float(str(value))) for value in array.ravel()]
    return np.array(numbers, object).reshape(array.shape)


def numbers(values: Any) -> np.ndarray:
    """An object array of formulas in which conditions count as 1 or 0."""
    if not (isinstance(values, np.ndarray) and values.dtype == object):
        return weights_as_numbers(values)
    return np.vectorize(as_number, otypes=[object])(values)


def on_last_axis(function: Callable[[Any], Any], inputs: np.ndarray) -> np.ndarray:
    rows = [function(row) for row in inputs.reshape(-1, inputs.shape[-1])]
    return np.array(rows, object).reshape(*inputs.shape[:-1], -1)
