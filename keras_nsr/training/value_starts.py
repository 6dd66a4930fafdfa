"""Many starts of a program that reads tokens through a table of values, and learns that too."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_nsr._core.numerics import Shape, Tensor
from keras_nsr._core.random_state import own_random_state
from keras_nsr._core.running import to_numpy
from keras_nsr._core.tokens import one_hot
from keras_nsr._keras import all_layers
from keras_nsr.harden.value_tables import is_small_embedding
from keras_nsr.layers.adaptive.pace import Pace, Paced
from keras_nsr.layers.base import NumericLayer
from keras_nsr.layers.symbols.readers import SymbolValues
from keras_nsr.search.programs.examples import typical_size
from keras_nsr.search.programs.layout import CONSTANT
from keras_nsr.search.programs.plainness import plainest
from keras_nsr.search.programs.probing import Sequences
from keras_nsr.search.programs.rounding import rounded
from keras_nsr.search.programs.values import (
    Solution,
    SymbolExamples,
    before_a_label,
    guesses,
    plainest_values,
    random_values,
    solved,
    summed_values,
)
from keras_nsr.training.data import Data
from keras_nsr.training.plan import Plan
from keras_nsr.training.program_starts import ProgramData, SideBySide, program_data
from keras_nsr.training.starts import FoundBy, Starts

_ROUND = 64  # starts
_BEST = 8  # of a round's starts, whose values are looked at
_MOST_SYMBOLS = 100
_MOST_DECIMALS = 4
_VALUE_RATE = 0.01  # of a typical label
_MISREAD = 0.01  # the share of wrong labels that leaves no reason to go on, behind a network


class ValueData(NamedTuple):
    """A program's data with symbols for its items, and the weight that holds their values."""

    task: ProgramData
    values: keras.Variable


def value_data(model: keras.Model, data: Data) -> ValueData | None:
    """`None` unless the model trains a program, and the values of one table that it reads."""
    tables = [layer for layer in all_layers(model) if _values_of(layer) is not None]
    if len(tables) != 1 or (weight := _values_of(tables[0])).shape[0] > _MOST_SYMBOLS:
        return None
    values, numbers = np.array(weight.numpy()), np.arange(weight.shape[0])

    def task_with(table: np.ndarray) -> ProgramData | None:
        weight.assign(table.reshape(weight.shape).astype(weight.dtype))
        return program_data(model, data, beside=tables[0])

    # What the program gets for two tables shows whether it gets their values as they are.
    try:
        task, other = task_with(numbers), task_with(numbers**2 + 1)
    finally:
        weight.assign(values)
    if task is None or other is None:
        return None
    is_read = before_a_label(task.weights)
    if not np.array_equal(task.items[is_read] ** 2 + 1, other.items[is_read]):
        return None
    return ValueData(task._replace(items=(task.items * is_read[..., None]).astype(int)), weight)


def _values_of(layer: keras.Layer) -> Any:
    """The weight of a table with one trainable number for each symbol."""
    if isinstance(layer, SymbolValues) and layer.trainable_weights:
        return layer.values
    if is_small_embedding(layer) and layer.trainable and layer.output_dim == 1:
        return layer.embeddings
    return None


class Start(NamedTuple):
    program: np.ndarray
    values: np.ndarray


class Score(NamedTuple):
    """Of a solution: its cost, and whether so few labels are wrong that none could do better."""

    cost: float
    is_final: bool

    def beats(self, other: "Score") -> bool:
        return self.cost < other.cost


class ValueStarts(Starts[Start, Solution, Score]):
    """Each start has its own values. The search counts in the labels' last decimal.

    Args:
        model: The compiled model, which only receives the result.
        data: From `value_data`.
        plan: For each round.
        rng: For the starts and the search.
        are_read: Whether a network has read the symbols, so that a few are wrong.
    """

    def __init__(
        self,
        model: keras.Model,
        data: ValueData,
        plan: Plan,
        rng: np.random.Generator,
        are_read: bool,
    ) -> None:
        super().__init__()
        self._task, self._weight = data
        self._starts, self._rng, self._are_read = plan.starts, rng, are_read
        task, count = data.task, data.values.shape[0]
        counted = task.weights != 0
        self._unit = _last_decimal(task.labels[counted])
        labels = (task.labels / self._unit).round()
        self._examples = SymbolExamples(task.program.layout, task.items, labels, counted, count)

        copies = math.ceil(plan.starts / math.ceil(plan.starts / _ROUND))  # in even rounds
        with own_random_state(0):
            self._values = OwnValues(copies, count, typical_size(labels[counted]))
            self._copies = SideBySide(
                model, task._replace(labels=labels), plan, copies, labels.shape[1], self._values
            )

    def propose(self) -> list[Start]:
        programs = self._copies.layer.random_programs(self._rng)[: self._starts - self.proposed]
        values = random_values(self._examples, len(programs), self._rng)
        return list(map(Start, programs, values))

    def train(self, starts: Sequence[Start]) -> list[Start]:
        """The best come first."""
        programs, values = map(np.array, zip(*starts, strict=True))
        own_values = [(self._values.values, np.resize(values, self._values.values.shape))]
        programs = self._copies.trained(programs, self._rng, own_values)
        trained = map(Start, programs, to_numpy(self._values.values.value).astype("float64"))
        finite = [start for start in trained if all(np.isfinite(part).all() for part in start)]
        return sorted(finite or starts, key=lambda x: np.abs(self._examples.residuals(*x)).mean())

    def mend(self, trained: Sequence[Start]) -> Iterator[tuple[Solution, FoundBy]]:
        programs, learned = map(np.array, zip(*trained, strict=True))
        sums = summed_values(self._examples) if self.best is None else ()
        for values in chain(sums, guesses(learned[:_BEST], self._examples.uses)):
            whole = rounded(programs, values[self._task.items]).round()
            if self.best is not None:
                whole = np.concatenate([[self.best.result.program], whole])
            yield solved(self._examples, whole, values, self._rng), "search"

    def score(self, result: Solution) -> Score:
        return Score(result.cost, result.share_wrong <= _MISREAD * self._are_read)

    def keep_best(self) -> Solution:
        """Runs, and gives the model the best program. A symbol that is not in use gets 0."""
        best = self.run()
        assert best is not None
        found = plainest_values(self._examples, best.result, self._rng)
        decimals = round(-math.log10(self._unit))
        values = (found.values * self._unit).round(decimals)
        program = found.program.copy()
        program[..., CONSTANT] = (program[..., CONSTANT] * self._unit).round(decimals)

        items, layer = values[self._task.items], self._task.program
        if (shown := Sequences.of(layer.layout, items, self._examples.counted)) is not None:
            program = plainest(program, shown)
        layer.set_programs(program[None])
        layer.settle(typical_size(items))
        values = np.where(self._examples.uses > 0, values, 0.0)
        self._weight.assign(values.reshape(self._weight.shape).astype(self._weight.dtype))
        return found


def _last_decimal(labels: np.ndarray) -> float:
    """The largest power of ten, up to 1, of which they are multiples but for float32's rounding."""
    for decimals in range(_MOST_DECIMALS):
        if np.allclose(labels.round(decimals), labels, rtol=1e-6, atol=1e-6):
            return 10.0**-decimals
    return 10.0**-_MOST_DECIMALS


class OwnValues(NumericLayer):
    """A table of values for each of so many copies, which get equal shares of a batch in turn."""

    def __init__(self, copies: int, count: int, typical_label: float) -> None:
        super().__init__(dtype="float32")
        self.values = self.add_full_weight("values", (copies, count), "zeros")
        self.pace = Pace(self, {"values": Paced(_VALUE_RATE, unit=lambda _: typical_label)})

    def call(self, symbols: Tensor) -> Tensor:
        copies, count = self.values.shape
        chosen = one_hot(ops.reshape(ops.cast(symbols, "int32"), (copies, -1)), count, "float32")
        values = ops.sum(chosen * self.pace.read()["values"][:, None], axis=-1)
        return ops.reshape(values, ops.shape(symbols))

    def schedule(self, progress: Tensor) -> None:
        self.pace.schedule(progress)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
