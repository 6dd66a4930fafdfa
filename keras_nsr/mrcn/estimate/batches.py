"""Running a machine on more cases than an eager call is quick for."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import ops

from keras_nsr._core.numerics import Tensor

_ROWS_AT_ONCE = 2500


def in_batches(
    function: Callable[[list[Tensor]], Tensor], arrays: Sequence[np.ndarray]
) -> np.ndarray:
    """`function(arrays)`, some rows at a time. TensorFlow runs it as a graph."""
    graph = None
    if keras.backend.backend() == "tensorflow":
        from keras_nsr._core.tf_graph import PlainGraph  # other backends need no TensorFlow

        graph = PlainGraph(function, [(None, *array.shape[1:]) for array in arrays])

    results = []
    for first in range(0, len(arrays[0]), _ROWS_AT_ONCE):
        tensors = [ops.convert_to_tensor(array[first : first + _ROWS_AT_ONCE]) for array in arrays]
        result = graph(tensors) if graph else None
        if result is None:
            result = function(tensors)
        results.append(ops.convert_to_numpy(result))
    return np.concatenate(results)
