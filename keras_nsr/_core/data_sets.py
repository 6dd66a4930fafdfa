"""Reads the first rows of a `tf.data.Dataset` or a `PyDataset`, which may never end."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_nsr._core.running import to_numpy

MOST_ROWS = 20_000
_MOST_VALUES = 50_000_000  # in all the rows, so that large images fit in memory


def is_data_set(x: Any) -> bool:
    return hasattr(x, "element_spec") or isinstance(x, keras.utils.PyDataset)


def batches_in(data_set: Any) -> Iterator[Any]:
    """TensorFlow's tensors are of no use to another backend."""
    if hasattr(data_set, "element_spec") and keras.backend.backend() != "tensorflow":
        return data_set.as_numpy_iterator()
    return iter(data_set)


def first_rows(
    name: str, data_set: Any, model: keras.Model, *beside: Any
) -> list[tuple[Any, Any, Any]]:
    """`x`, `y` and `sample_weight`, or `None` for those that the batches lack.

    Batches may differ in shape, as padded sequences do. So it gives these three for each shape, the
    one with the most rows first.

    Raises:
        ValueError: If it has no rows, or its elements are no batches of arrays, or the user has
            given labels or weights `beside` it.
    """
    if any(part is not None for part in beside):
        raise ValueError(f"A data set brings its own labels and weights. Pass only `{name}`.")
    by_shape, rows, values = defaultdict(list), 0, 0
    rank = _least_rank(model)
    for batch in map(to_numpy, batches_in(data_set)):
        arrays = tree.flatten(batch)
        inputs, _, _ = keras.utils.unpack_x_y_sample_weight(batch)
        if not all(isinstance(array, np.ndarray) and array.ndim for array in arrays):
            raise ValueError(f"`{name}` must give batches of plain arrays. Call its `batch`.")
        if max(array.ndim for array in tree.flatten(inputs)) < rank:
            raise ValueError(f"`{name}` gives too few axes for the model. Call its `batch`.")
        if len(arrays[0]):
            by_shape[row_shapes(batch)].append(_head(batch, MOST_ROWS - rows))
        rows += len(arrays[0])
        values += sum(array.size for array in arrays)
        if rows >= MOST_ROWS or values >= _MOST_VALUES:
            break
    if not rows:
        raise ValueError(f"`{name}` has no rows.")

    joined = [tree.map_structure(_joined, *batches) for batches in by_shape.values()]
    joined.sort(key=lambda batch: -len(tree.flatten(batch)[0]))
    return list(map(keras.utils.unpack_x_y_sample_weight, joined))


def row_shapes(batch: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(array.shape[1:]) for array in tree.flatten(batch))


def _least_rank(model: keras.Model) -> int:
    """Of its input with the most axes, if that is known. Keras adds a last axis of size 1."""
    inputs = tree.flatten(getattr(model, "inputs", None) or [])
    return max((len(x.shape) - (x.shape[-1] == 1) for x in inputs), default=0)


def _head(batch: Any, rows: int) -> Any:
    return tree.map_structure(lambda array: array[:rows], batch)


def _joined(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts)
