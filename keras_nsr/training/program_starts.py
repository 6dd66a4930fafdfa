"""Many starts of a model that ends in a `Program` or a `ProgramCell`, and trains nothing else.

One start in dozens finds a program, and others come within a few weights of it. So the starts
train side by side, each on its share of every batch, and simulated annealing mends the best. Where
no whole weights fit, a second search looks for rates.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from keras_nsr import _keras
from keras_nsr._core.random_state import own_random_state
from keras_nsr.harden.graph import joined, record_calls
from keras_nsr.harden.labels import labels_for, outputs_of
from keras_nsr.harden.protocol import Evidence
from keras_nsr.layers.control.registers import RegisterLayer
from keras_nsr.search.programs.annealing import Annealer, first_steps, with_thresholds_tuned
from keras_nsr.search.programs.examples import Examples, typical_size
from keras_nsr.search.programs.layout import CONDITION, CONSTANT, has_threshold
from keras_nsr.search.programs.plainness import plainest
from keras_nsr.search.programs.probing import Sequences, stacked_sequences, unshown_sides
from keras_nsr.search.programs.rates import fitted_program, may_have_rates
from keras_nsr.search.programs.rounding import rounded
from keras_nsr.search.programs.shortening import rank
from keras_nsr.training.data import Data
from keras_nsr.training.descent import descend
from keras_nsr.training.model_starts import (
    ModelStarts,
    OneByOne,
    Snapshot,
    State,
    check_hardening,
    judged_rows,
    judged_shapes,
    restore,
    state_of,
)
from keras_nsr.training.monitor import Monitor
from keras_nsr.training.plan import Plan
from keras_nsr.training.starts import FoundBy

_ROUND = 64  # starts
_FIRST_LOOK = 0.5  # share of a round's annealing, within which most loops of a few lines are found
_LEAST_ROWS = 8  # of a batch, for each start


class ProgramData(NamedTuple):
    """A program, with what it reads and should give. A table is sequences of one step.

    Attributes:
        program: The layer or the cell.
        items: Of shape `(rows, steps, features)`, in the order in which they are read.
        labels: Of shape `(rows, steps, units)`.
        weights: Of shape `(rows, steps)`; 0 where there is no label.
    """

    program: RegisterLayer
    items: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    @property
    def lengths(self) -> tuple[int, ...]:
        """Those that have a label."""
        return tuple((np.flatnonzero(self.weights.any(axis=0)) + 1).tolist())

    def followed_by(self, other: "ProgramData") -> "ProgramData":
        return ProgramData(self.program, *map(stacked_sequences, self[1:], other[1:]))


class ProgramStarts(ModelStarts[np.ndarray]):
    """A start is one program's weights. The user's model only receives the results.

    On whole numbers, the first round is a *first look*: its starts are annealed untrained. That
    finds most short programs in less time than it takes to compile gradient descent. If it finds
    none, all the rounds follow in full.
    """

    def __init__(
        self,
        model: keras.Model,
        judged: Data,
        task: ProgramData,
        plan: Plan,
        rng: np.random.Generator,
        monitor: Monitor | None = None,
    ) -> None:
        super().__init__(model, judged, plan, rng, monitor)
        if not _is_only_a_program(model):
            check_hardening(model, judged)
        self._task = task
        self._search_in(task)
        self._unseen = self.monitor.validation
        self._first_looks = int(self._examples.grid == 1)
        self._own_program = task.program.programs()
        copies = math.ceil(plan.starts / math.ceil(plan.starts / _ROUND))  # in even rounds
        with own_random_state(0):
            self._copies = SideBySide(model, task, plan, copies, first_steps(self._examples))

    def _search_in(self, task: ProgramData) -> None:
        layout, is_labelled = task.program.layout, task.weights != 0
        self._examples = Examples.of(layout, task.items, task.labels, is_labelled)
        self._shown = Sequences.of(layout, task.items, is_labelled)
        self._annealer = Annealer(self._examples, self.rng)

    @property
    def proposed(self) -> int:
        """A first look's starts count only if no round has followed."""
        return self._trained_so_far() or super().proposed

    def _trained_so_far(self) -> int:
        return sum(record.proposed for record in self.rounds[self._first_looks :])

    def propose(self) -> list[np.ndarray]:
        programs = self._copies.layer.random_programs(self.rng)
        if not self._trained_so_far():
            programs[:1] = self._own_program
        return list(programs[: self.plan.starts - self._trained_so_far()])

    def train(self, starts: Sequence[np.ndarray]) -> list[np.ndarray]:
        programs = np.array(starts)
        if len(self.rounds) >= self._first_looks:
            programs = self._copies.trained(programs, self.rng)
        return [program for program in programs if np.isfinite(program).all()]

    def mend(self, trained: Sequence[np.ndarray]) -> Iterator[tuple[Snapshot, FoundBy]]:
        # If every start has diverged, annealing begins from scratch.
        learned = np.array(trained or self._copies.layer.random_programs(self.rng))
        whole = self._examples.on_grid(rounded(learned, self._task.items))
        if self._trained_so_far():
            for program, found_by in self._searched(learned, whole):
                yield self._snapshot(program), found_by if trained else "search"
        elif (found := self._first_look(whole)) is not None:
            yield self._snapshot(found), "search"

        # A program that fails only the validation has a rival, which those rows help to find.
        if self._unseen is not None and self.best is not None and self.best.score.finding.fits:
            more, self._unseen = validation_task(self.model, self._unseen), None
            if more is not None and not self.best.score.is_validated:
                self._search_in(self._task.followed_by(more))
                yield from self.mend(trained)

    def _searched(
        self, learned: np.ndarray, whole: np.ndarray
    ) -> Iterator[tuple[np.ndarray, FoundBy]]:
        """The promising programs near those that were learned. `whole` has them rounded."""
        examples = self._examples
        annealed = self._annealer.improve(whole)
        program = annealed.program
        found_by: FoundBy = "gradient descent" if annealed.was_given else "search"
        if not annealed.is_exact:
            plain = examples.on_grid(self._plainest(program))
            tuned = with_thresholds_tuned(plain, examples)
            if not np.array_equal(tuned, plain):
                program, found_by = tuned, "search"

        # On whole numbers, whole weights get all their chances first.
        is_exact = examples.are_met_by(program)
        is_time_for_rates = examples.grid < 1 or self.proposed == self.plan.starts
        if not is_exact and is_time_for_rates and may_have_rates(examples):
            programs = np.array([program, *examples.on_grid(learned)])
            fitted = fitted_program(programs, examples, self.rng)
            is_no_news = np.array_equal(*examples.errors(np.array([fitted, program])))
            yield fitted, found_by if is_no_news else "search"
        yield program, found_by

        # The search adds decimals exactly. If floats did not, a tie must keep clear of a threshold.
        if is_exact and examples.grid < 1:
            program = program.copy()
            program[has_threshold(program), CONDITION, CONSTANT] -= 1
            yield program, found_by

    def _first_look(self, untrained: np.ndarray) -> np.ndarray | None:
        """An exact program, if annealing alone finds one that can be trusted.

        It may stumble on a trick, such as a constant beyond all the items. Two searches seldom do.
        """
        first = self._annealer.improve(untrained, _FIRST_LOOK)
        if not first.is_exact:
            return None
        second = Annealer(self._examples, self.rng).improve(untrained, _FIRST_LOOK)
        if second.is_exact:
            return min(first.program, second.program, key=partial(rank, examples=self._examples))
        if self._shown is not None and unshown_sides(self._plainest(first.program), self._shown):
            return None
        return first.program

    def _plainest(self, program: np.ndarray) -> np.ndarray:
        """From the examples' grid to the layer's weights."""
        program = self._examples.off_grid(program)
        return program if self._shown is None else plainest(program, self._shown)

    def _snapshot(self, program: np.ndarray) -> Snapshot:
        """Of the model with this program."""
        self._task.program.set_programs(self._plainest(program)[None])
        self._task.program.settle(typical_size(self._task.items))
        history = history_as_it_stands(self.model, self.judged, self.plan)
        return Snapshot(state_of(self.model), history)


def _is_only_a_program(model: keras.Model) -> bool:
    """Apart from `Masking`. Such a model can always be hardened."""
    *others, _ = model.layers
    return all(
        isinstance(layer, keras.layers.InputLayer | keras.layers.Masking) for layer in others
    )


def history_as_it_stands(model: keras.Model, data: Data, plan: Plan) -> keras.callbacks.History:
    """With one entry, for a model whose weights a search has set."""
    history = plan.new_history(model)
    history.on_epoch_end(0, _logs(model, data))
    return history


def _logs(model: keras.Model, data: Data) -> dict[str, float]:
    """As `test_on_batch` gives them, without the time that it takes to trace a graph."""
    x, y, *weights = tree.map_structure(ops.convert_to_tensor, data.parts)
    outputs = model(x, training=False)
    model.reset_metrics()
    loss = model.compute_loss(x, y, outputs, *weights, training=False)
    logs = {**model.compute_metrics(x, y, outputs, *weights), "loss": loss}
    return {name: float(np.mean(ops.convert_to_numpy(value))) for name, value in logs.items()}


class SideBySide:
    """A model of `copies` programs, with the loss and the optimiser of the user's.

    A layer `before` them makes their items of the task's, and is trained too.
    """

    def __init__(
        self,
        model: keras.Model,
        task: ProgramData,
        plan: Plan,
        copies: int,
        steps: int,
        *before: keras.Layer,
    ) -> None:
        self.layer = layer = task.program.side_by_side(copies)
        if task.program.layout.is_loop:
            layer = keras.layers.RNN(layer, return_sequences=True, dtype="float32")
        self._model = keras.Sequential([keras.Input((steps, task.items.shape[-1])), *before, layer])
        optimizer = new_optimizer(model)
        self._model.compile(optimizer, tree.flatten(model.loss)[0], run_eagerly=model.run_eagerly)
        optimizer.build(self._model.trainable_variables)
        self._untrained = state_of(self._model)

        # The loss is a mean over the copies, so that each would get a share of its gradient.
        arrays = (task.items, task.labels, task.weights * copies)
        self._data = Data(tuple(a[:, :steps].astype("float32") for a in arrays), len(task.items))
        rows = max(_LEAST_ROWS, (plan.batch_size or 0) // copies)
        self._plan = replace(plan, batch_size=rows * copies, layers=[*before, self.layer])

    def trained(
        self, programs: np.ndarray, rng: np.random.Generator, others: State | None = None
    ) -> np.ndarray:
        """After one run with a new optimiser. A last round may have fewer programs than copies."""
        restore([*self._untrained, *(others or ())])
        self.layer.set_programs(np.resize(programs, self.layer.programs().shape))
        descend(self._model, self._data, self._plan, rng, lambda steps_done, logs: True)
        return self.layer.programs()[: len(programs)]


def validation_task(model: keras.Model, validation: Data) -> ProgramData | None:
    """As `program_data`, with the sequences of every length."""
    tasks = [program_data(model, rows) for rows in judged_shapes(validation)]
    found = [task for task in tasks if task is not None]
    return reduce(ProgramData.followed_by, found) if found else None


def new_optimizer(model: keras.Model) -> keras.Optimizer:
    """An unused one like the model's."""
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    return type(optimizer).from_config(optimizer.get_config())


def starts_for(
    model: keras.Model,
    data: Data,
    plan: Plan,
    rng: np.random.Generator,
    monitor: Monitor | None = None,
) -> ModelStarts[Any]:
    """Side by side for a program, and one by one for any other model."""
    judged = judged_rows(data)
    if (task := program_data(model, judged)) is not None:
        return ProgramStarts(model, judged, task, plan, rng, monitor)
    return OneByOne(model, data, plan, rng, monitor)


def program_data(
    model: keras.Model, data: Data, beside: keras.Layer | None = None
) -> ProgramData | None:
    """`None` unless the model has the usual step, and trains only a last program and `beside`."""
    layer = _last_layer(model)
    program = None if layer is None else _program_in(layer)
    if layer is None or program is None or not _has_plain_step(model):
        return None
    others = len(beside.trainable_weights) if beside else 0
    if not 0 < len(program.trainable_weights) == len(model.trainable_weights) - others:
        return None

    calls = record_calls(model, model, Evidence(data.x))[id(layer)]
    seen = joined(calls, Evidence(None))
    outputs = outputs_of(model, data.x)
    (checked,) = labels_for(model, outputs, data.y, data.sample_weight)
    if seen.options.get("initial_state") is not None or checked.values.shape != outputs.shape:
        return None
    labels, weights = checked.values, checked.weights.max(axis=-1)
    mask = tree.flatten(seen.options.get("mask"))[0]
    if isinstance(layer, RegisterLayer):
        weights = weights * ~np.ma.getmaskarray(outputs).any(axis=-1)
        items = seen.inputs.reshape(weights.size, 1, -1)
        return ProgramData(
            program, items, labels.reshape(weights.size, 1, -1), weights.reshape(-1, 1)
        )
    mask = np.ones(seen.inputs.shape[:2], bool) if mask is None else mask
    by_step = in_reading_order(seen.inputs, mask, labels, weights, backwards=layer.go_backwards)
    return ProgramData(program, *by_step)


def _last_layer(model: keras.Model) -> keras.Operation | None:
    """The one that gives a Keras 3 graph's only output, if it is called nowhere else."""
    graph = _keras.graph_of(model) if isinstance(model, keras.Model) else None
    if graph is None or len(graph.outputs) != 1:
        return None
    *others, last = (step.operation for step in _keras.steps(graph))
    inner = {id(layer) for other in others for layer in _keras.all_layers(other)}
    return last if inner.isdisjoint(map(id, _keras.all_layers(last))) else None


def _program_in(layer: keras.Operation) -> RegisterLayer | None:
    """The layer itself, or the cell of a plain `RNN`."""
    if type(layer) is keras.layers.RNN and not (layer.stateful or layer.return_state):
        layer = layer.cell
    return layer if isinstance(layer, RegisterLayer) else None


def _has_plain_step(model: keras.Model) -> bool:
    methods = ("train_step", "compute_loss")
    is_stock = all(getattr(type(model), name) is getattr(keras.Model, name) for name in methods)
    return is_stock and model.loss is not None


def in_reading_order(
    items: np.ndarray,
    mask: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    *,
    backwards: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The items, labels and weights by step, with the padding last."""
    if backwards:  # its outputs are in the order of reading already
        items, mask = items[:, ::-1], mask[:, ::-1]
    padding_last = np.argsort(~mask, axis=1, kind="stable")
    in_order = (np.arange(len(items))[:, None], padding_last)
    items, mask = items[in_order], mask[in_order]
    if weights.ndim > 1:  # there is a label for every step
        return items, labels[in_order], weights[in_order] * mask
    last_step = mask.sum(axis=1, keepdims=True) - 1
    is_last = np.arange(mask.shape[1]) == last_step
    return items, labels[:, None] * is_last[..., None], weights[:, None] * is_last
