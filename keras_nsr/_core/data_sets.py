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


def first_rows(name: str, data_set: Any, *beside: Any) -> tuple[Any, Any, Any]:
    """`x`, `y` and `sample_weight`, or `None` for those that the batches lack.

    If the batches differ in shape, as padded sequences do, it gives the shape with the most rows.

    Raises:
        ValueError: If it has no rows, or its elements are no batches of arrays, or the user has
            given labels or weights `beside` it.
    """
    if any(part is not None for part in beside):
        raise ValueError(f"A data set brings its own labels and weights. Pass only `{name}`.")
    by_shape, rows, values = defaultdict(list), 0, 0
    for batch in map(to_numpy, batches_in(data_set)):
        arrays = tree.flatten(batch)
        if not all(isinstance(array, np.ndarray) and array.ndim for array in arrays):
            raise ValueError(f"`{name}` must give batches of plain arrays. Call its `batch`.")
        by_shape[tuple(array.shape[1:] for array in arrays)].append(batch)
        rows += len(arrays[0])
        values += sum(array.size for array in arrays)
        if rows >= MOST_ROWS or values >= _MOST_VALUES:
            break
    if not rows:
        raise ValueError(f"`{name}` has no rows.")

    def count(batches: list[Any]) -> int:
        return sum(len(tree.flatten(batch)[0]) for batch in batches)

    batches = max(by_shape.values(), key=count)
    joined = tree.map_structure(lambda *parts: np.concatenate(parts)[:MOST_ROWS], *batches)
    return keras.utils.unpack_x_y_sample_weight(joined)
