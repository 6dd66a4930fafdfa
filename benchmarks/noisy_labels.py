"""Moving averages and two-rate tariffs, from labels that are rounded to cents or have noise.

A run is `compile("adam", "mae")`, `train(starts=256)` and `harden` with labels, on 1,000 rows. Each
seed draws its own rates and threshold. The noise is normal, with 1% of the labels' spread.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from scipy.signal import lfilter

import keras_nsr
from benchmarks.harness import Results


class Problem(NamedTuple):
    x: np.ndarray
    far: np.ndarray
    rule: Callable[[np.ndarray], np.ndarray]


def moving_average(rng: np.random.Generator) -> Problem:
    share = rng.choice([0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5])
    x, far = rng.normal(20, 5, (1000, 8, 1)).round(2), rng.normal(0, 1e6, (20, 200, 1))
    return Problem(x, far, lambda items: lfilter([share], [1, share - 1], items, axis=1))


def tariff(rng: np.random.Generator) -> Problem:
    first, second = rng.choice([0.1, 0.15, 0.2, 0.25, 0.3, 0.4], 2, replace=False)
    limit = rng.choice([80, 100, 120, 150, 200])
    x, far = rng.uniform(0, 300, (1000, 1)).round(1), 10 ** rng.uniform(0, 9, (1000, 1))
    return Problem(x, far, lambda used: first * used + (second - first) * (used - limit).clip(0))


def loop() -> keras.Layer:
    return keras.layers.RNN(keras_nsr.ProgramCell(), return_sequences=True)


TASKS = {"moving average": (moving_average, loop), "tariff": (tariff, keras_nsr.Program)}
LABELS = {
    "rounded": lambda y, rng: y.round(2),
    "noisy": lambda y, rng: y + rng.normal(0, 0.01 * y.std(), y.shape),
}


def run(task: str, labels: str, seed: int) -> tuple[bool, bool]:
    """Whether the hardened model is right far away, and whether `train` or `harden` warned."""
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    draw, layer = TASKS[task]
    x, far, rule = draw(rng)
    y = LABELS[labels](rule(x), rng)

    model = keras.Sequential([keras.Input((None, 1) if x.ndim == 3 else (1,)), layer()])
    model.compile("adam", "mae")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", keras_nsr.HardeningWarning)
        keras_nsr.train(model, x, y, starts=256, verbose=0)
        exact = keras_nsr.harden(model, x, y)
    is_right = np.allclose(exact.predict_on_batch(far), rule(far), rtol=1e-9, atol=1e-6)
    return is_right, any(warning.category is keras_nsr.HardeningWarning for warning in caught)


def row(task: str, labels: str, seeds: range) -> dict[str, Any]:
    outcomes = [run(task, labels, seed) for seed in seeds]
    return {
        "solved": outcomes.count((True, False)),
        "seeds": len(seeds),
        "silently_wrong": outcomes.count((False, False)),
    }


if __name__ == "__main__":
    results = Results("noisy_labels", __doc__)
    for task in TASKS:
        for labels in LABELS:
            results.measure(f"{task}, {labels}", row, task, labels, results.seeds())
