"""The likelihood of a label under a fixed program: the probability of all readings that give it.

The readings form a trellis, in which those that leave the program in one state share a node. The
sum over them is then one pass from the last step back, as in a hidden Markov model.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree
from scipy.spatial import KDTree

from keras_nsr._core.failure import refusing_nothing
from keras_nsr._core.numerics import Tensor, constant, matmul
from keras_nsr._core.running import run
from keras_nsr.harden.routines import loop_routine
from keras_nsr.layers.symbols.tables import outer_product
from keras_nsr.routine.values import as_numbers, to_floats
from keras_nsr.training.reading.task import Task

MOST_EDGES = 2**20
_WRONG_LABEL = 1e-5  # its probability, so that a label that no reading gives costs only so much
_ROUNDING = 1e-6  # of the largest label, within which an output gives one
_NO_LABEL, _OTHER_LABEL = -1, -2
# An untrained reader is sure of random readings, and may then settle on wrong ones. So its scores
# start at this share of their size: the deterministic annealing of Ueda and Nakano (1998).
_FIRST_SHARPNESS = 0.1
_SHARP_FROM = 0.3  # share of training


class NoTrellisError(ValueError):
    """The readings of a program cannot be summed."""


class Stage(NamedTuple):
    """The edges of one step. Each array has a row for each node, and a column for each reading.

    Attributes:
        ends: The node that the edge leads to, among the next stage's.
        labels: The index of the label that the program gives there.
    """

    ends: np.ndarray
    labels: np.ndarray


def likelihood_for(
    task: Task, program: keras.Model, is_given: bool = False
) -> tuple[keras.Layer, Any]:
    """The head and its targets, for a hardened `program` that takes the values that are read.

    Raises:
        NoTrellisError: If the trellis is too large, or the program's loops cannot be followed.
        ValueError: If the program `is_given`, and no reading makes it give one of the labels.
    """
    tables = [np.unique(reader.values.numbers(), return_inverse=True) for reader in task.readers]
    values = [distinct for distinct, _ in tables]
    distinct, labels = task.distinct_labels()

    def index_of(outputs: np.ndarray) -> np.ndarray:
        return _label_indices(outputs, distinct, task.are_classes)

    if task.is_loop:
        stages = _loop_stages(program, values, labels.shape[1], index_of)
    elif task.split.masks:
        raise NoTrellisError("A program over masked steps must be a loop, in an `RNN`.")
    else:
        stages = _straight_stages(program, task, values, index_of)
        labels = np.pad(labels, [(0, 0), (len(stages) - 1, 0)], constant_values=_NO_LABEL)
    possible = np.concatenate([stage.labels.ravel() for stage in stages])
    if is_given and len(impossible := np.setdiff1d(np.arange(len(distinct)), possible)):
        label = distinct[impossible[0]].squeeze()
        raise ValueError(f"`y` holds {label}, which the program gives for none of the `values`.")
    weights = task.weights.max(axis=1) / task.weights.max(axis=1).mean()
    head = Likelihood(stages, [places for _, places in tables], task.is_loop, anneals=is_given)
    return head, (labels, weights.astype("float32"))


def _label_indices(outputs: np.ndarray, labels: np.ndarray, are_classes: bool) -> np.ndarray:
    """For each row of the program's outputs, which of the distinct labels it is."""
    if are_classes and outputs.shape[1] > labels.shape[1]:
        outputs = outputs.reshape(len(outputs), labels.shape[1], -1).argmax(axis=-1)
    elif np.isin(labels, (0, 1)).all() and not ((outputs < 0) | (outputs > 1)).any():
        outputs = outputs.round()  # probabilities
    allowed = _ROUNDING * np.abs(labels).max() if (labels % 1).any() else _ROUNDING
    gaps, indices = KDTree(labels).query(np.nan_to_num(outputs, nan=np.inf).clip(-1e100, 1e100))
    return np.where(gaps <= allowed, indices, _OTHER_LABEL)


def _loop_stages(
    program: keras.Model,
    values: list[np.ndarray],
    steps: int,
    index_of: Callable[[np.ndarray], np.ndarray],
) -> list[Stage]:
    """A node is a state that the loop can be in after so many steps."""
    try:
        routine, edges = loop_routine(program), 0
    except ValueError as error:
        raise NoTrellisError(f"Cannot follow the program's loop. {error}") from error
    _check_size(math.prod(map(len, values)))
    items, units = _combinations(values), len(routine.outputs)

    def as_table(results: list[Any]) -> np.ndarray:
        return np.hstack([to_floats(x, "float64") for x in as_numbers(results, "float64")])

    stages: list[Stage] = []
    nodes, before = 1, as_table(routine.starts(items))
    for _ in range(steps):
        _check_size(edges := edges + len(before))
        with refusing_nothing():  # a reading that fails gives no label
            results = as_table(routine.run([np.tile(items, (nodes, 1)), before]))
        states, ends = np.unique(np.nan_to_num(results[:, units:]), axis=0, return_inverse=True)
        stages.append(
            Stage(ends.reshape(nodes, -1), index_of(results[:, :units]).reshape(nodes, -1))
        )
        nodes, before = (
            len(states),
            np.repeat(states[: 1 + MOST_EDGES // len(items)], len(items), 0),
        )
    return stages


def _straight_stages(
    program: keras.Model,
    task: Task,
    values: list[np.ndarray],
    index_of: Callable[[np.ndarray], np.ndarray],
) -> list[Stage]:
    """A stage for each symbol. Its nodes are the beginnings that the rest cannot tell apart."""
    _check_size(math.prod(map(len, values)))
    table = _combinations(values)
    widths = np.cumsum([math.prod(shape) for shape in task.shapes])[:-1]
    parts = zip(np.split(table, widths, axis=1), task.shapes, program.inputs, strict=True)
    inputs = [part.reshape(-1, *shape).astype(declared.dtype) for part, shape, declared in parts]
    with refusing_nothing():
        outputs = [output.reshape(len(table), -1) for output in tree.flatten(run(program, inputs))]

    labels = index_of(np.hstack(outputs).astype("float64")).reshape(-1, len(values[-1]))
    labels, nodes = np.unique(labels, axis=0, return_inverse=True)
    stages = [Stage(np.zeros_like(labels), labels)]
    for choices in reversed(values[:-1]):
        ends, nodes = np.unique(nodes.reshape(-1, len(choices)), axis=0, return_inverse=True)
        stages.insert(0, Stage(ends, np.full_like(ends, _OTHER_LABEL)))
    return stages


def _combinations(values: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*values, indexing="ij"), axis=-1).reshape(-1, len(values))


def _check_size(edges: int) -> None:
    if edges > MOST_EDGES:
        raise NoTrellisError(
            f"The program can read its inputs in over {MOST_EDGES:,} ways that it tells apart, "
            "which is the limit. Train on shorter sequences, or write it as a loop with few states."
        )


class Likelihood(keras.Layer):
    """Gives the negative logarithm of each row's.

    Args:
        stages: The trellis.
        places: For each symbol of a step, the index of each symbol's value among the distinct ones.
        is_loop: Whether a stage is a step, or else one symbol.
        anneals: Whether to blur the readings early in training.
    """

    def __init__(
        self, stages: list[Stage], places: list[np.ndarray], is_loop: bool, anneals: bool = False
    ) -> None:
        super().__init__(dtype="float32")
        self.stages, self.places = tuple(stages), tuple(places)
        self.is_loop, self.anneals = is_loop, anneals
        self.sharpness = self.add_weight((), "ones", trainable=False, name="sharpness")

    def schedule(self, progress: Tensor) -> None:
        if self.anneals:
            share = ops.minimum(progress / _SHARP_FROM, 1.0)
            self.sharpness.assign(_FIRST_SHARPNESS + (1 - _FIRST_SHARPNESS) * share)

    def call(self, columns: list[Tensor], targets: Any, training: bool | None = None) -> Tensor:
        labels, weights = targets
        chances = self._chances(columns)

        # For each node and each row: the probability of the labels from here on, over `exp(total)`.
        total = 0.0
        later = ops.ones((self.stages[-1].ends.max() + 1, 1)) * ops.ones_like(weights)
        for index, stage in reversed(list(enumerate(self.stages))):
            wanted = labels[:, index]
            is_met = ops.equal(constant(stage.labels[..., None], "int32"), wanted)
            fit = ops.where(is_met | ops.equal(wanted, _NO_LABEL), 1.0, _WRONG_LABEL)
            edges = ops.take(later, constant(stage.ends, "int32"), axis=0) * fit
            later = ops.sum(edges * ops.transpose(chances[index]), axis=1)
            largest = ops.stop_gradient(ops.max(later, axis=0))
            later, total = later / largest, total + ops.log(largest)
        return -weights * (total + ops.log(later[0]))

    def _chances(self, columns: list[Tensor]) -> list[Tensor]:
        """For each stage, the probability of each reading."""
        by_column = []
        for scores, places in zip(columns, self.places, strict=True):
            merging = constant(np.eye(places.max() + 1)[places], "float32")
            chances = matmul(ops.softmax(self.sharpness * scores), merging)
            by_column.append(ops.unstack(chances, axis=1))
        if not self.is_loop:
            return [chances for (chances,) in by_column]
        return [reduce(outer_product, step) for step in zip(*by_column, strict=True)]
