"""`harden` and `learn_rule`: seeds that get every test case right, and time and memory."""

import resource
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np

import keras_nsr
from benchmarks.harness import Reseeded, Results
from keras_nsr.tasks import tables

ROWS = 5000
Answers = Callable[[np.ndarray], np.ndarray]


def problem(kind: str, seed: int) -> tuple[np.ndarray, ...]:
    """Training rows and labels, then test rows near 1e15 and theirs."""
    rng = np.random.default_rng(seed)
    comparisons, columns = {"two": (2, 8), "three": (3, 8), "threshold": (1, 8)}.get(kind, (1, 32))
    x, test = tables.small_table(ROWS, columns, rng), tables.close_calls(ROWS, columns, 10**15, rng)
    if kind == "threshold":
        column, limit = rng.integers(columns), rng.integers(10, 90)
        x = rng.integers(0, 100, x.shape)
        test[::2, column] = limit + rng.integers(-3, 4, ROWS // 2)
        return x, x[:, column] >= limit, test, test[:, column] >= limit
    rule = tables.random_rule(comparisons, columns, rng)
    y = rule.labels(x)
    if kind == "5% flipped":
        y ^= rng.random(ROWS) < 0.05
    if kind == "2% true":
        x = tables.small_table(30 * ROWS, columns, rng)
        y = rule.labels(x)
        keep = [*np.flatnonzero(y)[: ROWS // 50], *np.flatnonzero(~y)[: ROWS - ROWS // 50]]
        x, y = x[keep], y[keep]
    return x, y, test, rule.labels(test)


def by_learn_rule(kind: str, seeds: range) -> dict[str, Any]:
    solved = 0
    for seed in seeds:
        x, y, test, truth = problem(kind, seed)
        solved += np.array_equal(keras_nsr.learn_rule(x, y, seed=seed).predict(test), truth)
    return {"solved": solved, "seeds": len(seeds)}


def build(columns: int, constants: bool) -> keras.Model:
    layer = keras_nsr.RedundantNSR(constants=constants)
    model = keras.Sequential([keras.Input((columns,), dtype="int64"), layer])
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    return model


def by_one_layer(kind: str, seeds: range) -> dict[str, Any]:
    fresh = Reseeded(partial(build, problem(kind, 0)[0].shape[1], kind == "threshold"))
    soft = hardened = 0
    for seed in seeds:
        x, y, test, truth = problem(kind, seed)
        model = fresh(seed)
        keras_nsr.train(model, x, y, verbose=0)
        soft += np.array_equal(model(test)[:, 0] > 0.5, truth)
        hardened += np.array_equal(keras_nsr.harden(model, x)(test)[:, 0] > 0.5, truth)
    return {"soft": soft, "hardened": hardened, "seeds": len(seeds)}


def verdicts(x: np.ndarray) -> np.ndarray:
    return (x[:, 0] > x[:, 5]) & (x[:, 9] >= 250)


def flipped_verdicts(x: np.ndarray) -> np.ndarray:
    return verdicts(x) ^ (np.random.default_rng(1).random(len(x)) < 0.05)


def totals(x: np.ndarray) -> np.ndarray:
    return (x[:, 2] * x[:, 7] * np.where(x[:, 9] >= 250, 0.85, 1)).round(2)


def time_to_learn(rows: int, columns: int, answers: Answers) -> dict[str, Any]:
    x = np.random.default_rng(0).integers(0, 1000, (rows, columns))
    y = answers(x)
    start = time.perf_counter()
    rule = keras_nsr.learn_rule(x, y, seed=0)
    return {
        "rule": str(rule.expression),
        "seconds": round(time.perf_counter() - start, 1),
        "peak_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
    }


def time_to_predict(rows: int, columns: int) -> dict[str, Any]:
    x = tables.small_table(rows, columns, np.random.default_rng(0)).astype("float32")
    soft = keras.Sequential([keras.Input((columns,)), keras_nsr.RedundantNSR()])
    soft.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    keras_nsr.train(soft, x[:ROWS], x[:ROWS, 0] > x[:ROWS, -1], verbose=0)
    models = {
        "dense": keras.Sequential([keras.Input((columns,)), keras.layers.Dense(1)]),
        "hardened": keras_nsr.harden(soft, x[:ROWS]),
        "soft": soft,
    }
    calls = {name: partial(m.predict_on_batch, keras.ops.array(x)) for name, m in models.items()}
    return {
        f"{name}_ms": round(1000 * min(timeit.repeat(call, number=1, repeat=30)), 1)
        for name, call in calls.items()
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", keras_nsr.HardeningWarning)
    results = Results("rules", __doc__)
    most = 20_000 if results.quick else 1_000_000
    # First, while the peak memory is theirs alone.
    for rows, columns in ((10_000, 16), (10_000, 256), (most, 16)):
        for answers in (verdicts, flipped_verdicts, totals):
            name = f"time, {rows:,} rows, {columns} columns, {answers.__name__.replace('_', ' ')}"
            results.measure(name, time_to_learn, rows, columns, answers)
    for columns in (2, 16, 32):
        results.measure(f"time to predict, {columns} columns", time_to_predict, most, columns)
    for kind in ("one", "threshold", "two", "three", "5% flipped", "2% true"):
        results.measure(f"layer, {kind}", by_one_layer, kind, results.seeds(5))
        results.measure(f"learn_rule, {kind}", by_learn_rule, kind, results.seeds(5))
