"""The batches of a data set, for so many steps as `train` takes."""

from typing import Any, NamedTuple

import keras
import numpy as np

from keras_nsr._core.data_sets import row_shapes
from keras_nsr._core.numerics import Tensor
from keras_nsr._core.running import to_numpy


class ClassWeights(NamedTuple):
    """A weight for each label, by its class. One that is not listed weighs 1.

    Attributes:
        weights: By class.
        has_class_axis: Whether the labels' last axis is one-hot, or holds just the class.
    """

    weights: dict[int, float]
    has_class_axis: bool

    def of(self, y: np.ndarray) -> np.ndarray:
        if self.has_class_axis:
            y = y[..., 0] if y.shape[-1] == 1 else y.argmax(axis=-1)
        weights = np.ones(y.shape, "float32")
        for label, weight in self.weights.items():
            weights[y == label] = weight
        return weights


class Stream(NamedTuple):
    """A `tf.data.Dataset` or a `PyDataset`, with the `class_weight` for its batches."""

    source: Any
    class_weight: ClassWeights | None
    is_uneven: bool  # whether its batches are known to differ in shape

    def batches(self, steps: int, rng: np.random.Generator) -> Any:
        """At least so many, as `fit` takes them."""
        source, weights = self.source, self.class_weight
        if not isinstance(source, keras.utils.PyDataset):
            return (source if weights is None else _tf_weighted(source, weights)).repeat()
        if weights is not None:
            source = _Weighted(source, weights)
        if source.num_batches is None:
            return source
        return _Passes(source, steps, rng, self.is_uneven)


def _tf_weighted(source: Any, class_weight: ClassWeights) -> Any:
    """Keras's own `class_weight` takes neither bools nor a label for each step."""
    import tensorflow as tf

    def weighted(x: Any, y: Tensor) -> tuple[Any, Tensor, Tensor]:
        weights = tf.numpy_function(class_weight.of, [y], tf.float32, stateful=False)
        shape = y.shape[:-1] if class_weight.has_class_axis else y.shape
        return x, y, tf.ensure_shape(weights, shape)

    return source.map(weighted)


class _Weighted(keras.utils.PyDataset):
    """Likewise, for a `PyDataset`."""

    def __init__(self, source: keras.utils.PyDataset, class_weight: ClassWeights) -> None:
        super().__init__(source.workers, source.use_multiprocessing, source.max_queue_size)
        self._source, self._class_weight = source, class_weight
        self.on_epoch_begin, self.on_epoch_end = source.on_epoch_begin, source.on_epoch_end

    @property
    def num_batches(self) -> int | None:
        return self._source.num_batches

    def __getitem__(self, index: int) -> tuple[Any, Any, np.ndarray]:
        x, y = self._source[index]
        return x, y, self._class_weight.of(to_numpy(y))


class _Passes(keras.utils.PyDataset):
    """One pass after another, each in a new order, with the hooks of an epoch around it."""

    def __init__(
        self, source: keras.utils.PyDataset, steps: int, rng: np.random.Generator, is_uneven: bool
    ) -> None:
        super().__init__()
        self._source, self._steps, self._rng = source, steps, rng
        self._is_uneven = is_uneven
        self._passes = 0
        self._order = np.empty(0, int)

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, step: int) -> Any:
        finished, place = divmod(step, self._source.num_batches)
        if finished == self._passes:
            if finished:
                self._source.on_epoch_end()
            self._source.on_epoch_begin()
            self._passes += 1
            self._order = self._rng.permutation(self._source.num_batches)
            if self._is_uneven and not finished:
                leaders = self._two_shapes()
                self._order = np.append(leaders, self._order[~np.isin(self._order, leaders)])
        return self._source[int(self._order[place])]

    def _two_shapes(self) -> list[int]:
        """Batches to begin with, as Keras takes any size that the first two share for fixed."""
        first = row_shapes(self._source[0])
        for index in range(1, self._source.num_batches):
            if row_shapes(self._source[index]) != first:
                return [0, index]
        return [0]
