"""Learns a yes/no rule: train registers, read their operands, keep the simplest formula."""

import hashlib
from itertools import count

import keras
import numpy as np

from keras_nsr.layers.comparison.nsr import RedundantNSR
from keras_nsr.layers.comparison.readout import registers
from keras_nsr.rules.screen import promising_pairs
from keras_nsr.rules.table import Table
from keras_nsr.search.atoms import Pair
from keras_nsr.search.logic import Logic, balanced_sample, find_logic
from keras_nsr.training.train import train

_REGISTERS = (32, 16)  # without and with constants
_RANDOM_STARTS = 6  # in each layer; the other registers start on a promising pair
_START_LOGIT = 30.0
_ROWS = 4_000
_STEPS = 600
_MAX_STARTS = 6
_PATIENCE = 2  # starts without a better rule


def learn_logic(table: Table, labels: np.ndarray, rng: np.random.Generator) -> Logic:
    """The simplest and/or/not of comparisons found for `labels`."""

    def harden(pairs: list[Pair]) -> Logic:
        weights = np.ones(len(labels))
        return find_logic(table.columns, labels, weights, pairs, constants=True, times=table.times)

    best, useful = harden([]), informative_columns(table)
    if not useful or not best.errors:
        return best
    network, stale = None, 0
    for start in count(1):
        # From the second start on, half of the rows are those that the rule so far gets wrong.
        rows, _ = balanced_sample(best.holds(table.columns) != labels, _ROWS, rng)
        sample = table.take(rows)
        x = as_floats([sample.columns[i] for i in useful])
        starts = promising_pairs(x, labels[rows], best.cells(sample.columns))
        network = network or _Network(len(useful), _resolution(x, starts[0]))
        network.restart(x, labels[rows], starts, rng)

        before = best.cost
        for silent in (0.05, 0.0):  # the registers that training kept; failing that, all
            pairs = [(useful[a], b if b is None else useful[b]) for a, b in network.pairs(silent)]
            best = min(best, harden(best.pairs + pairs), key=lambda logic: logic.cost)
            if best.is_final or (not best.errors and len(best.atoms) == 1):
                return best
        stale = stale + 1 if best.cost > before - 1 else 0
        if stale == _PATIENCE or start == _MAX_STARTS or (stale and not best.errors):
            break
    return best


def informative_columns(table: Table) -> list[int]:
    """The columns that are neither constant nor a copy of an earlier one."""
    first: dict[bytes, int] = {}
    for i, column in enumerate(table.columns):
        if column.min() != column.max():
            exact_as_float = np.abs(column).max() < 2**53
            values = column.astype("float64") + 0.0 if exact_as_float else column
            first.setdefault(hashlib.blake2b(values.tobytes()).digest(), i)
    return list(first.values())


def as_floats(columns: list[np.ndarray]) -> np.ndarray:
    """A float64 matrix near zero. Columns whose ranges overlap keep their differences."""
    shifted: dict[int, np.ndarray] = {}
    origin, reach = 0, -np.inf
    for i in sorted(range(len(columns)), key=lambda i: columns[i].min().item()):
        low, high = columns[i].min().item(), columns[i].max().item()
        if low > reach + (high - low):
            origin = int(low) if abs(low) > 1e6 else 0
        reach = max(reach, high)
        fits = columns[i].dtype.kind == "i" and max(high - origin, -origin) < 2**63
        shifted[i] = columns[i] - origin if fits else columns[i].astype("float64") - float(origin)
    return np.stack([shifted[i].astype("float64") for i in range(len(columns))], axis=1)


def _resolution(x: np.ndarray, pairs: list[Pair]) -> float:
    """A small difference between the most promising operands."""
    gaps = np.abs(x[:, pairs[0][0]] - x[:, pairs[0][1]]) if pairs else np.abs(x - x.mean())
    return float(np.quantile(gaps[gaps > 0], 0.02, method="lower")) if gaps.any() else 1.0


class _Network:
    """Registers with and without constants, summed. It compiles once for all restarts."""

    def __init__(self, width: int, resolution: float) -> None:
        self.layers = [
            RedundantNSR(
                redundancy=size,
                resolution=resolution,
                constants=constants,
                activation=None,
                operand_initializer="zeros",
                kernel_initializer="zeros",
                kernel_regularizer=keras.regularizers.L1(2e-3),
                dtype="float32",
            )
            for size, constants in zip(_REGISTERS, (False, True), strict=True)
            if constants or width > 1
        ]
        inputs = keras.Input((width,), dtype="float64")
        self.model = keras.Model(inputs, sum(layer(inputs) for layer in self.layers))
        loss = keras.losses.BinaryCrossentropy(from_logits=True)
        self.model.compile(keras.optimizers.Adam(0.1), loss, auto_scale_loss=False)

    def restart(
        self,
        x: np.ndarray,
        labels: np.ndarray,
        starts: tuple[list[Pair], list[Pair]],
        rng: np.random.Generator,
    ) -> None:
        for layer in self.layers:
            for weight in layer.trainable_weights:
                weight.assign(rng.uniform(-0.3, 0.3, weight.shape))
            operands = rng.normal(size=layer.operands.shape)
            chosen = starts[layer.constants][: layer.redundancy - _RANDOM_STARTS]
            for register, (left, right) in enumerate(chosen):
                operands[[0, 1], [left, -1 if right is None else right], register] = _START_LOGIT
            layer.operands.assign(operands)
            layer.adapt(x)
        seed = int(rng.integers(2**32))
        train(self.model, x, labels[:, None], steps=_STEPS, batch_size=256, seed=seed, verbose=0)

    def pairs(self, silent: float) -> list[Pair]:
        return [pair for layer in self.layers for pair in registers(layer)[0].pairs(silent)]
