"""Each feature through each interface, beside a peer, on a small input and one ten times as large.

A row is "FEATURE, BACKEND, SIZE", from a new process on one core. It has, for each interface, our
CPU seconds and the peer's. A time is that of the first use, with its tracing, except for a call.
"""

import multiprocessing
import os
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import big_o
import keras
import numpy as np
import pandas as pd
from keras import layers
from scipy.signal import lfilter
from sklearn.tree import DecisionTreeRegressor, export_text

import keras_nsr
from benchmarks.harness import Results, Row
from benchmarks.speed_clock import rounded, seconds

ROWS = {"small": 1000, "large": 10_000}  # to learn from. Ten times as many are then answered
EPOCHS, STEPS, BATCH = 3, 1000, 512
CLASSES = "sparse_categorical_crossentropy"
PROTOTYPES = 10 * np.eye(10, 16, dtype="float32")  # stand for the images of ten digits


class Feature(NamedTuple):
    """`answers` is the NumPy baseline of a call. `peer` is an ordinary network for the same job."""

    stack: Callable[[], list[keras.Layer]]
    peer: Callable[[], list[keras.Layer]]
    loss: str
    draw: Callable[[np.random.Generator, int], np.ndarray]
    answers: Callable[[np.ndarray], np.ndarray]
    starts: int | None = None

    def model(self, stack: list[keras.Layer], x: np.ndarray) -> keras.Model:
        model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
        model.compile("adam", self.loss)
        return model


def mlp(units: int, activation: str | None = None) -> list[keras.Layer]:
    return [layers.Flatten(), layers.Dense(32, "relu"), layers.Dense(units, activation)]


def integers(low: int, high: int, *shape: int) -> Callable[..., np.ndarray]:
    return lambda rng, rows: rng.integers(low, high, (rows, *shape)).astype("float32")


def noisy_digits(rng: np.random.Generator, rows: int) -> np.ndarray:
    return PROTOTYPES[rng.integers(10, size=(rows, 2))] + rng.standard_normal((rows, 2, 16), "f")


def sum_of_digits(x: np.ndarray) -> np.ndarray:
    return (x @ PROTOTYPES.T).argmax(axis=-1).sum(axis=1)


def best_profit(x: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(x - np.minimum.accumulate(x, axis=1), axis=1)


def by_second_column(x: np.ndarray) -> np.ndarray:
    return np.take_along_axis(x, x[..., 1:2].argsort(axis=1, kind="stable"), axis=1)


FEATURES = {
    "comparison": Feature(
        lambda: [keras_nsr.RedundantNSR()],
        partial(mlp, 1, "sigmoid"),
        "binary_crossentropy",
        integers(-50, 50, 12),
        lambda x: x[:, 3:4] <= x[:, 7:8],
    ),
    "product": Feature(
        lambda: [keras_nsr.NMU(1)],
        partial(mlp, 1),
        "mse",
        integers(-20, 20, 5),
        lambda x: x[:, 1:2] * x[:, 4:5],
    ),
    "loop": Feature(
        lambda: [layers.RNN(keras_nsr.ProgramCell(), return_sequences=True)],
        lambda: [layers.LSTM(32, return_sequences=True), layers.Dense(1)],
        "mae",
        integers(0, 30, 8, 1),
        best_profit,
        starts=256,
    ),
    "reader": Feature(
        lambda: [keras_nsr.Symbols(), keras_nsr.LookupTable(19)],
        partial(mlp, 19, "softmax"),
        CLASSES,
        noisy_digits,
        sum_of_digits,
    ),
    "automaton": Feature(
        lambda: [layers.RNN(keras_nsr.AutomatonCell(3, symbols=3), return_sequences=True)],
        lambda: [layers.LSTM(32, return_sequences=True), layers.Dense(3, "softmax")],
        CLASSES,
        integers(0, 3, 8, 1),
        lambda x: x[..., 0].cumsum(axis=1) % 3,
    ),
    "sort": Feature(
        lambda: [keras_nsr.NSRSort()],
        lambda: [*mlp(8 * 3), layers.Reshape((8, 3))],
        "mae",
        integers(0, 1000, 8, 3),
        by_second_column,
    ),
}


def warm(function: Callable[..., Any], *args: Any) -> float:
    """The best of three, with the answer in NumPy, as JAX returns before it has computed."""
    return min(seconds(lambda: np.asarray(function(*args))) for _ in range(3))


def of_a_layer(name: str, rows: int) -> dict[str, tuple[float, float]]:
    feature, rng = FEATURES[name], np.random.default_rng(0)
    x, many = feature.draw(rng, rows), feature.draw(rng, 10 * rows)
    y = feature.answers(x).astype("float32")
    ours, peer = (feature.model(stack(), x) for stack in (feature.stack, feature.peer))
    times = {"fit": tuple(seconds(m.fit, x, y, epochs=EPOCHS, verbose=0) for m in (ours, peer))}

    ours, peer = (feature.model(stack(), x) for stack in (feature.stack, feature.peer))
    train = partial(seconds, keras_nsr.train, x=x, y=y, steps=STEPS, verbose=0)
    batches = np.resize(np.arange(rows), STEPS * BATCH)
    theirs = seconds(peer.fit, x[batches], y[batches], batch_size=BATCH, verbose=0)
    times["train"] = train(ours, starts=feature.starts), theirs
    times["soft call"] = warm(ours, many), warm(peer, many)

    found, tree = [], DecisionTreeRegressor(random_state=0)
    theirs = seconds(tree.fit, x.reshape(rows, -1), y.reshape(rows, -1))
    times["harden"] = seconds(lambda: found.append(keras_nsr.harden(ours, x, y))), theirs
    (exact,), printing = found, seconds(export_text, tree)
    times["explain"] = seconds(keras_nsr.explain, exact), printing
    times["to_source"] = seconds(keras_nsr.to_source, exact, "python"), printing
    times["call"] = warm(exact, many), warm(feature.answers, many)
    theirs = seconds(peer.predict, many, batch_size=rows, verbose=0)  # its default is far slower
    times["predict"] = seconds(exact.predict, many, verbose=0), theirs
    return times | of_files(exact, peer)


def of_files(*models: keras.Model) -> dict[str, Any]:
    loads, exports = [], []
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder) / "model.keras")
            loads.append(seconds(keras.saving.load_model, path))
            if keras.backend.backend() == "tensorflow":
                exports.append(seconds(model.export, Path(folder) / "export", verbose=False))
    return {"load": loads} | ({"export": exports} if exports else {})


def of_a_rule(rows: int, is_a_log: bool) -> dict[str, tuple[float, float]]:
    def table(rows: int) -> tuple[pd.DataFrame, Callable[[], Any]]:
        x = pd.DataFrame(rng.integers(1, 500, (rows, 6)), columns=list("abcdef")).reset_index()
        if is_a_log:
            return x, lambda: lfilter([0.25], [1, -0.75], x.b)
        return x, lambda: np.where(x.a >= 200, 3 * x.b * x.c, x.d + 40)

    rng, found, tree = np.random.default_rng(0), [], DecisionTreeRegressor(random_state=0)
    (x, answers), (many, baseline) = table(rows), table(10 * rows)
    y, many = answers(), many.assign(y=baseline())
    learn = partial(keras_nsr.learn_rule, x, y, order="index" if is_a_log else None, seed=0)
    times = {"learn_rule": (seconds(lambda: found.append(learn())), seconds(tree.fit, x, y))}
    times["to_source"] = seconds(keras_nsr.to_source, *found, "python"), seconds(export_text, tree)
    return times | {"predict": (warm(found[0].predict, many), warm(baseline))}


def of_complexity(rows: int) -> dict[str, tuple[float, float]]:
    sizes = np.geomspace(10, 1000, rows // 100).round()  # `big_O` fails on a wider range
    timings = sizes * np.log(sizes) * np.random.default_rng(0).lognormal(0, 0.05, len(sizes))
    fits = (seconds(f, sizes, timings) for f in (keras_nsr.fit_complexity, big_o.infer_big_o_class))

    def minima(items: list[float]) -> list[float]:
        return np.minimum.accumulate(items).tolist()

    found, items = [], np.random.default_rng(0).normal(size=rows).tolist()
    estimate = partial(keras_nsr.estimate_complexity, minima, symbols=None, seed=0, verbose=0)
    ours = seconds(lambda: found.append(estimate()))
    theirs = seconds(big_o.big_o, minima, big_o.datagen.range_n)
    return {
        "fit_complexity": tuple(fits),
        "estimate_complexity": (ours, theirs),
        "run": (seconds(found[0].run, items), seconds(minima, items)),
    }


MEASURES: dict[str, Callable[[int], dict[str, Any]]] = {
    **{name: partial(of_a_layer, name) for name in FEATURES},
    "rule": partial(of_a_rule, is_a_log=False),
    "log": partial(of_a_rule, is_a_log=True),
    "complexity": of_complexity,
}


def measured(name: str, rows: int) -> Row:
    warnings.simplefilter("ignore")
    keras.utils.set_random_seed(0)
    return {key: list(map(rounded, pair)) for key, pair in MEASURES[name](rows).items()}


def row(name: str, backend: str, rows: int) -> Row:
    os.environ["KERAS_BACKEND"] = backend
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured, name, rows).result()


if __name__ == "__main__":
    results = Results("interfaces", __doc__)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # or idle threads count as CPU time
    for name in MEASURES:
        for backend in ("tensorflow", "jax"):
            for size in ["small"] if results.quick else ROWS:
                results.measure(
                    f"{name}, {backend}, {size}", row, name, backend, ROWS[size], kept=True
                )
