"""The starts of a network that reads numbers for a given program."""

from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np

from keras_nsr._core.random_state import own_random_state
from keras_nsr._keras import all_layers
from keras_nsr.harden.copying import untrained_copy
from keras_nsr.layers.symbols.readers import Symbols
from keras_nsr.training.data import Data
from keras_nsr.training.model_starts import ModelStarts, Snapshot, state_of
from keras_nsr.training.plan import Plan
from keras_nsr.training.starts import FoundBy


class ReaderStarts(ModelStarts[Snapshot]):
    """A new start draws the symbols' scores anew. The network goes on from what it has learned.

    `fit` trains the model once.
    """

    def __init__(
        self,
        model: keras.Model,
        judged: Data,
        plan: Plan,
        rng: np.random.Generator,
        fit: Callable[[], keras.callbacks.History],
    ) -> None:
        super().__init__(model, judged, plan, rng)
        self._fit = fit
        self._readers = [x for x in all_layers(model) if isinstance(x, Symbols) and x.trainable]

    @property
    def is_solved(self) -> bool:
        """Another start would misread some inputs too."""
        return self.best is not None and self.best.score.finding.fits

    def propose(self) -> list[Snapshot]:
        if self.proposed == (self.plan.starts if self._readers else 1):
            return []
        if self.proposed:
            with own_random_state(int(self.rng.integers(2**32))):
                for reader in self._readers:
                    reader.set_weights(untrained_copy(reader).get_weights())
        return [Snapshot(state_of(self.model), self.plan.new_history(self.model))]

    def train(self, starts: Sequence[Snapshot]) -> list[Snapshot]:
        history = self._fit()
        return [Snapshot(state_of(self.model), history)]

    def mend(self, trained: Sequence[Snapshot]) -> Iterator[tuple[Snapshot, FoundBy]]:
        for snapshot in trained:
            yield snapshot, "gradient descent"
