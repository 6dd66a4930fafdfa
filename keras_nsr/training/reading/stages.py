"""The order in which a model with a `Numeral` is trained."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import keras
import numpy as np

from keras_nsr._core.failure import refusing_nothing
from keras_nsr._core.random_state import own_random_state
from keras_nsr._keras import all_layers
from keras_nsr.harden.harden import Hardener
from keras_nsr.harden.split import Split
from keras_nsr.layers.symbols.readers import Numeral
from keras_nsr.training.data import Data
from keras_nsr.training.model_starts import (
    Score,
    hardened_and_scored,
    judged_rows,
    restore,
    score_of,
    state_of,
)
from keras_nsr.training.monitor import Monitor
from keras_nsr.training.plan import Plan
from keras_nsr.training.reading import spares
from keras_nsr.training.reading.given import ReaderStarts
from keras_nsr.training.reading.likelihood import NoTrellisError, likelihood_for
from keras_nsr.training.reading.stand_in import stand_in_for
from keras_nsr.training.reading.task import Task, fit_network
from keras_nsr.training.reading.values import OnSymbols

_FEW_ROWS = 32
_JUDGED_ROWS = 2000  # as hardening runs the network several times
_HOPELESS = 0.5  # a share of wrong labels. Fitted to such a program, the network would unlearn
_HELD_OUT = 0.15  # the share of the rows that judge a doubtful program
# By default. Half the rounds of 64 starts find the second largest, the hardest loop that was tried.
_STARTS_ON_SYMBOLS, _STARTS_OF_A_READER = 384, 4


def default_starts(split: Split) -> int:
    return _STARTS_ON_SYMBOLS if split.program.trainable_weights else _STARTS_OF_A_READER


def split_for_stages(model: keras.Model, data: Data) -> Split | None:
    """`None` unless the program reads `Numeral`s and nothing else.

    Raises:
        ValueError: If it reads something else, and has no weights that could be trained.
    """
    if data.rows is None or not any(isinstance(x, Numeral) for x in all_layers(model)):
        return None
    split = Split(model, data.sample(2).x)
    if not split.others and all(isinstance(r.reader, Numeral) for r in split.readings):
        return split
    if not split.program.trainable_weights:
        raise ValueError("A given program must read all its inputs through a `Numeral`.")
    return None


class Stages:
    """Trains a model whose program reads `Numeral`s and nothing else.

    Args:
        model: The compiled model.
        split: Its two parts.
        data: With rows.
        plan: For each stage.
        rng: For all that is random.
        monitor: Follows each stage that trains the network.
    """

    def __init__(
        self,
        model: keras.Model,
        split: Split,
        data: Data,
        plan: Plan,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> None:
        self.model, self.split, self.data, self.plan, self.rng = model, split, data, plan, rng
        self._monitor = monitor
        self._task = Task(model, split, data)
        self._numerals = list(dict.fromkeys(reading.reader for reading in split.readings))
        self._on_symbols = OnSymbols(model, plan, rng)
        self._in_order: list[Numeral] = []  # those of whose values only the order matters
        readers = [numeral.reader for numeral in self._numerals]
        self._can_learn_to_read = any(x.trainable_weights for x in (split.network, *readers))

    def run(self) -> tuple[keras.callbacks.History, Score]:
        judged = judged_rows(self.data).sample(_JUDGED_ROWS)
        if not self.split.program.trainable_weights:
            with refusing_nothing():  # an untrained reader gives any combination
                hardener = Hardener(self.model, judged.sample(_FEW_ROWS).x, None, None)
                exact = hardener.copy(use_labels=False).model
            fit = partial(self._fit_to, exact, self._task, is_given=True)
            return ReaderStarts(self.model, judged, self.plan, self.rng, fit).keep_best()

        history = self._find_symbols_and_program()
        exact, score = hardened_and_scored(self.model, judged)
        if score.share_wrong < _HOPELESS and self._can_learn_to_read:
            with suppress(NoTrellisError):  # the network then stays as it is
                history, score = self._refitted(exact, score) or (history, score)
        if self._in_order:
            self._number_by_rank(judged)
        history.params.update(starts=self._on_symbols.starts, found_by="search")
        return history, score

    def _refitted(
        self, exact: keras.Model, score: Score
    ) -> tuple[keras.callbacks.History, Score] | None:
        """Fits the network to the program, and undoes that unless the two then fit the labels.

        A network can learn to misread its own rows so that a wrong program gives their labels. So
        a program that does not fit yet is judged on rows that are held out.
        """
        task, judged = self._task, self.data
        if not score.finding.fits:
            rows = self.rng.permutation(len(task.order))
            held_out, others = np.split(rows, [math.ceil(_HELD_OUT * len(rows))])
            task = Task(self.model, self.split, self.data.take(others))
            judged = self.data.take(held_out)
        before = state_of(self.model)
        history = self._fit_to(exact, task)
        score = score_of(self.model, judged_rows(judged).sample(_JUDGED_ROWS))
        if score.finding.fits:
            return history, score
        restore(before)
        return None

    def _find_symbols_and_program(self) -> keras.callbacks.History:
        """A numeral with fixed values has no spare symbols, so a scout takes its place at first."""
        with own_random_state(int(self.rng.integers(2**32))):
            scouts = {x: x.scout() for x in self._numerals if x.values.fixed and x.trainable}
            split = Split(self.model, self.data.sample(2).x, stand_ins=scouts)
            task = Task(self.model, split, self.data) if scouts else self._task
            history = self.plan.new_history(self.model)
            if self._can_learn_to_read:
                history = self._fit(task, *stand_in_for(task))

        numerals = [scouts.get(numeral, numeral) for numeral in self._numerals]
        learning = [numeral for numeral in numerals if numeral.values.trainable_weights]
        if learning:
            on_symbols = self._surer_half(split)
            self._on_symbols.find_values(split.program, on_symbols, learning)
            uses = {numeral: _uses(numeral, split, on_symbols.x) for numeral in learning}
            is_free = self._can_learn_to_read and not any(x.values.fixed for x in self._numerals)
            if is_free and spares.only_order_matters(split.program, on_symbols, uses):
                self._in_order = learning
            spares.give_values(uses, task.labels, is_an_order=bool(self._in_order))
        for numeral, scout in scouts.items():
            numeral.learn_from(scout, _uses(scout, split, on_symbols.x))
        if (scouts or not learning) and self._has_a_soft_program():
            self._on_symbols.find_program(
                self.split.program, self._surer_half(self.split), self._numerals
            )
        return history

    def _number_by_rank(self, data: Data) -> None:
        read = self.split.read(data.x)
        uses = {numeral: _uses(numeral, self.split, read.inputs) for numeral in self._in_order}
        for numeral, ranks in spares.ranks_of(uses).items():
            numeral.values.set_numbers(ranks)

    def _has_a_soft_program(self) -> bool:
        in_tables = sum(len(numeral.values.trainable_weights) for numeral in self._numerals)
        return len(self.split.program.trainable_weights) > in_tables

    def _surer_half(self, split: Split) -> Data:
        """The data with its symbols for inputs, on the rows that the network reads best."""
        read = split.read(self.data.x)
        data = Data((tuple(read.inputs), *self.data.parts[1:]), self.data.rows)
        return data.take(np.flatnonzero(read.is_sure))

    def _fit_to(
        self, exact: keras.Model, task: Task, is_given: bool = False
    ) -> keras.callbacks.History:
        """Fits the network to a hardened model's program."""
        program = Split(exact, for_printing=True).program
        return self._fit(task, *likelihood_for(task, program, is_given))

    def _fit(self, task: Task, head: keras.Layer, targets: object) -> keras.callbacks.History:
        with self._monitor.run() as watch:
            return fit_network(self.model, task, head, targets, self.plan, self.rng, watch)


def _uses(numeral: Numeral, split: Split, inputs: Any) -> np.ndarray:
    """How often it has read each symbol, among the program's `inputs`."""
    pairs = zip(split.readings, inputs, strict=False)
    symbols = [read.ravel() for reading, read in pairs if reading.reader is numeral]
    return np.bincount(np.concatenate(symbols), minlength=numeral.count)
