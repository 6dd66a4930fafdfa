"""The three tasks that `benchmarks.speed` times: their data, and each side's model and recipe."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np

import keras_nsr
from benchmarks import eager_torch
from keras_nsr.tasks import comparisons, piecewise, sequences

Data = tuple[np.ndarray, np.ndarray]
PUBLISHED = {"anneal_from": 1, "kernel_regularizer": None, "operand_initializer": "glorot_uniform"}


class Recipe(NamedTuple):
    layer: Callable[[], keras.Layer]
    loss: str
    rate: float
    steps: int
    harden: bool = False  # the manual asks for it wherever an output is a blend

    def model(self, x: np.ndarray) -> keras.Model:
        shape = (None, 1) if x.ndim == 3 else x.shape[1:]
        model = keras.Sequential([keras.Input(shape), self.layer()])
        model.compile(keras.optimizers.Adam(self.rate), self.loss)
        return model


class Task(NamedTuple):
    data: Callable[[np.random.Generator], list[Data]]  # the training set, then the test set
    torch_model: Callable[[], Any]
    paper: Recipe  # `torch_model` and the paper's recipe, in our layers
    ours: Recipe  # as documented


def comparison_data(rng: np.random.Generator) -> list[Data]:
    far = np.concatenate([comparisons.pairs_near(10**k) for k in range(1, 7)])
    return [(x, comparisons.labels(">", x)) for x in (comparisons.training_pairs(), far)]


def piecewise_data(rng: np.random.Generator) -> list[Data]:
    sets = [piecewise.training_set("f", rng), piecewise.far_set("f", 2**9, rng)]
    return [(x, y[:, None]) for x, y in sets]


def minimum_data(rng: np.random.Generator) -> list[Data]:
    return [sequences.training_set("min", rng), sequences.far_set("min", 50, 50, 2**9, rng)]


def conditional(unit: type, **options: Any) -> keras.Layer:
    branches = (unit(1, use_bias=True) for _ in range(2))
    return keras_nsr.Conditional(keras_nsr.RedundantNSR(**options), *branches)


def minimum(**options: Any) -> keras.Layer:
    return keras.layers.RNN(keras_nsr.NSRSelectCell(keras_nsr.RedundantNSR(**options)))


TASKS = {
    "comparison": Task(
        comparison_data,
        partial(eager_torch.NSR, 2),
        Recipe(partial(keras_nsr.RedundantNSR, **PUBLISHED), "mae", 1e-3, 50_000),
        Recipe(keras_nsr.RedundantNSR, "binary_crossentropy", 1e-3, 200),
    ),
    "piecewise": Task(
        piecewise_data,
        eager_torch.Piecewise,
        Recipe(partial(conditional, keras_nsr.NALU, **PUBLISHED), "mae", 1e-3, 500_000),
        Recipe(partial(conditional, keras_nsr.NAU), "mae", 1e-3, 2_000, harden=True),
    ),
    "minimum": Task(
        minimum_data,
        eager_torch.Minimum,
        Recipe(partial(minimum, **PUBLISHED), "mae", 1e-3, 50_000),
        Recipe(minimum, "mse", 1e-3, 2_000, harden=True),
    ),
}


def data(name: str, seed: int) -> list[Data]:
    sets = TASKS[name].data(np.random.default_rng(seed))
    return [(x.astype("float32"), y.astype("float32")) for x, y in sets]


def solved(predict: Callable[[np.ndarray], np.ndarray], sets: list[Data]) -> bool:
    return all(np.array_equal(np.round(predict(x)), y) for x, y in sets)
