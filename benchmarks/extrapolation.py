"""Trained layers as they are, with no `harden`: seeds that are right on every row near 1e6.

Each model gets `compile("adam")` and 30 epochs of `fit` on 2,000 rows of small integers, or `train`
where the row says so. Seeds take turns at 4 to 8 columns, and each draws which ones its rule reads.
"""

import math
import statistics
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

import keras_nsr
from benchmarks.harness import Reseeded, Results, Row

ROWS, EPOCHS, BATCH = 2000, 30, 32
STEPS = EPOCHS * math.ceil(ROWS / BATCH)
FAR = 10**6
BCE = "binary_crossentropy"

LAYERS: dict[str, Callable[[], keras.Layer]] = {
    "default": keras_nsr.RedundantNSR,
    "unpruned": partial(keras_nsr.RedundantNSR, prune=False),
    "single": keras_nsr.NSR,
    "three units": partial(keras_nsr.RedundantNSR, 3),
    "constants": partial(keras_nsr.RedundantNSR, constants=True),
    "select": lambda: keras.layers.RNN(keras_nsr.NSRSelectCell()),
    "count": lambda: keras.layers.RNN(keras_nsr.NSRCountCell()),
    "branches": lambda: keras_nsr.Conditional(
        keras_nsr.RedundantNSR(), keras_nsr.NAU(1), keras_nsr.NAU(1)
    ),
    "biased branches": lambda: keras_nsr.Conditional(
        keras_nsr.RedundantNSR(), keras_nsr.NAU(1, use_bias=True), keras_nsr.NAU(1, use_bias=True)
    ),
}


class Comparison(NamedTuple):
    """`rule` takes the columns `a` to `d`. It turns where `a` is `edge(b)`, or `c` is `d`."""

    rule: Callable[..., np.ndarray]
    layer: str = "default"
    edge: Callable[[np.ndarray], np.ndarray | int] = lambda b: b
    uses_train: bool = False


def greater(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    return a > b


def equal(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    return a == b


def both(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    return (a > b) & (c < d)


HEADLINE = {
    "a > b": Comparison(greater),
    "a == b": Comparison(equal),
    "a > b and c < d": Comparison(both),
    "a > b or c < d": Comparison(lambda a, b, c, d: (a > b) | (c < d)),
}
OTHERS = {
    "a >= b": Comparison(lambda a, b, c, d: a >= b),
    "a != b": Comparison(lambda a, b, c, d: a != b),
    "a > b and c == d": Comparison(lambda a, b, c, d: (a > b) & (c == d)),
    "a > b and c < d, after train": Comparison(both, uses_train=True),
    "a == b, with NSR": Comparison(equal, "single"),
    "a > b, c == d, a <= b, with units=3": Comparison(
        lambda a, b, c, d: np.stack([a > b, c == d, a <= b], axis=1), "three units"
    ),
    "a > 3, with constants=True": Comparison(lambda a, b, c, d: a > 3, "constants", lambda b: 3),
    "a - b > 3, with constants=True": Comparison(
        lambda a, b, c, d: a - b > 3, "constants", lambda b: b + 3
    ),
    "a > b, with prune=False": Comparison(greater, "unpruned"),
}
SEQUENCES = {
    "min(items), with NSRSelectCell": ("select", lambda x: x.min(axis=1)),
    "items[1:].count(items[0]), with NSRCountCell": (
        "count",
        lambda x: (x[:, 1:] == x[:, :1]).sum(axis=1),
    ),
}
BRANCHES = {
    "c if a > b else d": ("branches", lambda a, b, c, d: np.where(a > b, c, d)),
    "max(a, b)": ("branches", lambda a, b, c, d: np.maximum(a, b)),
    "abs(a - b)": ("branches", lambda a, b, c, d: abs(a - b)),
    "a + 4 if a > b else 4 - b": (
        "biased branches",
        lambda a, b, c, d: np.where(a > b, a + 4, 4 - b),
    ),
}


@cache
def models(layer: str, shape: tuple[int | None, ...], loss: str) -> Reseeded:
    def build() -> keras.Model:
        model = keras.Sequential([keras.Input(shape), LAYERS[layer]()])
        model.compile("adam", loss, steps_per_execution=STEPS)
        return model

    return Reseeded(build)


def fit(model: keras.Model, x: np.ndarray, y: np.ndarray) -> None:
    """The steps of `fit(x, y, epochs=30)` in one call, which saves most of its time."""
    rows = tf.data.Dataset.from_tensor_slices((x.astype("float32"), y.astype("float32")))
    model.fit(rows.shuffle(ROWS).batch(BATCH).repeat(EPOCHS), shuffle=False, verbose=0)


def answers(model: keras.Model, x: np.ndarray) -> np.ndarray:
    """Three sets: from `predict_on_batch`, from a call, and from one behind an int64 `Input`."""
    on_integers = keras.Sequential([keras.Input(x.shape[1:], dtype="int64"), *model.layers])
    floats = x.astype("float32")
    return np.stack([model.predict_on_batch(floats), model(floats), on_integers(x)])


def far_rows(columns: int, edge: Callable, rng: np.random.Generator) -> np.ndarray:
    """A third lie within 2 of 1e6, so spare columns tie too. Most are within 2 of each edge."""
    x = rng.integers(-FAR, FAR, (6000, columns))
    x[:2000] = FAR + rng.integers(-2, 3, (2000, columns))
    for column, turn in [(0, edge(x[:, 1])), (2, x[:, 3])]:
        is_on_edge = rng.random(len(x)) < 0.75
        x[:, column] = np.where(is_on_edge, turn + rng.integers(-2, 3, len(x)), x[:, column])
    return x


def comparison(task: Comparison, seeds: range) -> Row:
    solved = 0
    for seed in seeds:
        rng, columns = np.random.default_rng(seed), 4 + seed % 5
        order = rng.permutation(columns)
        x, far = rng.integers(-10, 10, (ROWS, columns)), far_rows(columns, task.edge, rng)
        y, truth = (task.rule(*rows.T[:4]).reshape(len(rows), -1) for rows in (x, far))
        model = models(task.layer, (columns,), BCE)(seed)
        if task.uses_train:
            keras_nsr.train(model, x[:, order], y, verbose=0)
        else:
            fit(model, x[:, order], y)
        solved += bool(((answers(model, far[:, order]) > 0.5) == truth).all())
    return {"solved": solved, "seeds": len(seeds)}


def by_errors(errors: list[float]) -> Row:
    """From each seed's largest error."""
    return {"solved": errors.count(0), "seeds": len(errors), "error": statistics.median(errors)}


def sequence(layer: str, rule: Callable[[np.ndarray], np.ndarray], seeds: range) -> Row:
    """Trained on 6 items from 1 to 10, and tested on 40, of which a fifth are near the first."""
    errors = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x, far = rng.integers(1, 11, (ROWS, 6, 1)), rng.integers(-FAR, FAR, (300, 40, 1))
        far[:100] = FAR + rng.integers(-2, 3, far[:100].shape)
        near_first = far[:, :1] + rng.integers(-2, 3, far.shape)
        far = np.where(rng.random(far.shape) < 0.2, near_first, far)
        model = models(layer, (None, 1), "mse")(seed)
        fit(model, x, rule(x))
        errors.append(float(np.abs(answers(model, far) - rule(far)).max()))
    return by_errors(errors)


def conditional(layer: str, rule: Callable[..., np.ndarray], seeds: range) -> Row:
    errors = []
    for seed in seeds:
        rng, columns = np.random.default_rng(seed), 4 + seed % 5
        order = rng.permutation(columns)
        x, far = rng.integers(-10, 10, (ROWS, columns)), far_rows(columns, lambda b: b, rng)
        y, truth = (rule(*rows.T[:4])[:, None] for rows in (x, far))
        model = models(layer, (columns,), "mae")(seed)
        fit(model, x[:, order], y)
        errors.append(float(np.abs(answers(model, far[:, order]) - truth).max()))
    return by_errors(errors)


if __name__ == "__main__":
    results = Results("extrapolation", __doc__)
    twenty = results.seeds(20, reason="the layer is held to 19 of 20 seeds on these rules")
    for name, task in HEADLINE.items():
        results.measure(name, comparison, task, twenty)
    for name, task in OTHERS.items():
        results.measure(name, comparison, task, results.seeds())
    for name, (layer, rule) in SEQUENCES.items():
        results.measure(name, sequence, layer, rule, results.seeds())
    for name, (layer, rule) in BRANCHES.items():
        seeds = twenty if name == "c if a > b else d" else results.seeds()
        results.measure(f"{name}, with Conditional", conditional, layer, rule, seeds)
