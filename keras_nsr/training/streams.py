"""The batches of a data set, for so many steps as `train` takes."""

from typing import Any, NamedTuple

import keras
import numpy as np

from keras_nsr._core.data_sets import row_shapes


class Stream(NamedTuple):
    """A `tf.data.Dataset` or a `PyDataset`, with the `class_weight` for its batches."""

    source: Any
    class_weight: dict[int, float] | None
    is_uneven: bool  # whether its batches are known to differ in shape

    def batches(self, steps: int, rng: np.random.Generator) -> Any:
        """At least so many, as `fit` takes them."""
        if not isinstance(self.source, keras.utils.PyDataset):
            return self.source.repeat()
        if self.source.num_batches is None:
            return self.source
        return _Passes(self.source, steps, rng, self.is_uneven)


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
