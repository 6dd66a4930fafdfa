"""The layers under Keras's defaults: seeds whose hardened model is right on every case near 1e6.

"fit" rows: `compile("adam")`, `fit(epochs=30)` on 2,000 rows, and `harden` without labels.
"starts" rows: `compile("adam")`, `train(starts=32)`, and `harden` with labels.
"""

import statistics
import time
import warnings
from functools import partial
from typing import Any

import keras
import numpy as np

import keras_nsr
from benchmarks.drop_in_tasks import COMPOSED, PLAIN, SCALES, Scale, Task
from benchmarks.harness import Reseeded, Results


def verdict(
    model: keras.Model, data: tuple[np.ndarray, ...], far: tuple[np.ndarray, ...]
) -> tuple[bool, bool]:
    """Whether the hardened model is right, and whether it warned or failed visibly."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            exact = keras_nsr.harden(model, *data)
            answers = keras.ops.convert_to_numpy(exact(far[0]))
        except ValueError:
            return False, True
    warned = any(warning.category is keras_nsr.HardeningWarning for warning in caught)
    if answers.dtype == "float32":  # a float32 model is asked only for float32's digits
        return np.array_equal(answers, far[1].astype("float32")), warned
    return np.array_equal(answers, far[1]), warned


def counts(verdicts: list[tuple[bool, bool]]) -> dict[str, int]:
    return {
        "solved": sum(right for right, _ in verdicts),
        "seeds": len(verdicts),
        "silently_wrong": sum(not right and not warned for right, warned in verdicts),
        "right_but_warned": sum(right and warned for right, warned in verdicts),
    }


def by_fit(task: Task, scale: Scale, seeds: range) -> dict[str, Any]:
    # An epoch in one call takes the same steps, without half of `fit`'s overhead.
    fresh, verdicts = Reseeded(partial(task.model, steps_per_execution=63)), []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x, y = task.training_set(scale, rng)
        model = fresh(seed)
        model.fit(x, y, epochs=30, verbose=0)
        verdicts.append(verdict(model, (x,), task.far_set(scale, rng)))
    return counts(verdicts)


def by_starts(task: Task, seeds: range) -> dict[str, Any]:
    fresh, scale = Reseeded(task.model), SCALES["±10"]
    verdicts, starts, seconds = [], [], []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x, y = task.training_set(scale, rng)
        model, began = fresh(seed), time.process_time()
        starts.append(keras_nsr.train(model, x, y, starts=32, verbose=0).params["starts"])
        seconds.append(time.process_time() - began)
        verdicts.append(verdict(model, (x, y), task.far_set(scale, rng)))
    cost = {"most_starts": max(starts), "seconds": round(statistics.median(seconds), 1)}
    return counts(verdicts) | cost


if __name__ == "__main__":
    results = Results("drop_in", __doc__)
    for name, task in COMPOSED.items():
        results.measure(f"starts, {name}", by_starts, task, results.seeds(5))
    for name, task in PLAIN.items():
        for span, scale in SCALES.items():
            results.measure(f"fit, {name}, {span}", by_fit, task, scale, results.seeds(5))
