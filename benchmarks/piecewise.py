"""The paper's `f` and `g`: seeds whose error is exactly 0 when all five inputs reach 1e9."""

import time
import warnings
from typing import Any

import keras
import numpy as np

import keras_nsr
from benchmarks.harness import Reseeded, Results
from keras_nsr.tasks import piecewise


def build() -> keras.Model:
    branches = (keras_nsr.NAU(1, use_bias=True) for _ in range(2))
    layer = keras_nsr.Conditional(keras_nsr.RedundantNSR(), *branches)
    model = keras.Sequential([keras.Input((5,), dtype="int64"), layer])
    model.compile(keras.optimizers.Adam(0.05), "mae")
    return model


def solved(route: str, name: str, seeds: range) -> dict[str, Any]:
    fresh, count, slowest = Reseeded(build), 0, 0.0
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x, y = piecewise.training_set(name, rng)
        test, truth = piecewise.far_set(name, 10**9, rng, others=10**9)
        start = time.perf_counter()
        if route == "learn_rule":
            model = keras_nsr.learn_rule(x, y, seed=seed).model
        else:
            keras_nsr.train(soft := fresh(seed), x, y, steps=10_000, verbose=0)
            model = keras_nsr.harden(soft, x)
        slowest = max(slowest, time.perf_counter() - start)
        count += np.array_equal(model(test)[:, 0], truth)
    return {"solved": count, "seeds": len(seeds), "slowest_seconds": round(slowest, 1)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", keras_nsr.HardeningWarning)
    results = Results("piecewise", __doc__)
    for route in ("learn_rule", "Conditional"):
        for name in piecewise.FUNCTIONS:
            results.measure(f"{route} {name}", solved, route, name, results.seeds())
