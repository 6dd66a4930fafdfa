"""What one run of `train` is to do, and which rows each of its steps gets."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
from numpy.typing import NDArray

# Is told the steps done so far, and the logs since it was last told. It answers whether to go on.
Watcher: TypeAlias = Callable[[int, dict[str, float]], bool]

_HISTORY_ENTRIES = 20


class Chunk(NamedTuple):
    """The steps between two entries of the history."""

    first: int
    steps: int
    indices: NDArray[np.int32] | None  # of shape (steps, batch size); `None` for all the data


@dataclass
class Plan:
    """The settings of a run. Each run works on a copy, so one plan serves any number of them.

    Attributes:
        steps: The number of batches.
        batch_size: Rows per batch, or `None` if each batch is all the data.
        layers: The layers whose schedules run.
        rate: The learning rate to decay from, or `None` to leave it alone.
        jit_compile: What the caller asked of XLA, if anything.
        starts: The most runs that will be made.
    """

    steps: int
    batch_size: int | None
    layers: list[keras.Layer]
    rate: float | None
    jit_compile: bool | None
    starts: int = 1

    @property
    def chunk_steps(self) -> int:
        """The steps in every chunk but the last, which may have fewer."""
        return math.ceil(self.steps / _HISTORY_ENTRIES)

    def new_history(self, model: keras.Model) -> keras.callbacks.History:
        history = keras.callbacks.History()
        history.set_model(model)
        history.set_params({"steps": self.steps})
        history.on_train_begin()
        return history

    def chunks(self, rows: int | None, rng: np.random.Generator) -> Iterator[Chunk]:
        """Deals out `rows` rows to the steps, from one shuffle after another."""
        unused = np.empty(0, "int32")
        for first in range(0, self.steps, self.chunk_steps):
            steps = min(self.chunk_steps, self.steps - first)
            if rows is None or self.batch_size is None:
                yield Chunk(first, steps, None)
                continue
            needed = steps * self.batch_size
            missing = max(0, needed - len(unused))
            shuffles = [rng.permutation(rows) for _ in range(math.ceil(missing / rows))]
            indices, unused = np.split(np.concatenate([unused, *shuffles]), [needed])
            yield Chunk(first, steps, indices.reshape(steps, self.batch_size).astype("int32"))
