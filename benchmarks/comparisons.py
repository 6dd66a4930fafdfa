"""The six comparisons: seeds that get every pair (p, p±5) right, in each dtype."""

from functools import partial

import keras
import numpy as np

import keras_nsr
from benchmarks.harness import Reseeded, Results
from keras_nsr.tasks import comparisons

LARGEST_POWER = {"float32": 7, "float64": 15, "int64": 15}


def build(dtype: str) -> keras.Model:
    model = keras.Sequential([keras.Input((2,), dtype=dtype), keras_nsr.RedundantNSR(1)])
    model.compile("adam", "binary_crossentropy")
    return model


def solved(comparison: str, dtype: str, seeds: range) -> dict[str, int]:
    x = comparisons.training_pairs(dtype)
    pivots = [0, *(10**k for k in range(LARGEST_POWER[dtype] + 1))]
    test = np.concatenate([comparisons.pairs_near(p, dtype) for p in pivots])
    fresh, count = Reseeded(partial(build, dtype)), 0
    for seed in seeds:
        model = fresh(seed)
        keras_nsr.train(model, x, comparisons.labels(comparison, x), verbose=0)
        verdicts = model.predict_on_batch(test) > 0.5
        count += np.array_equal(verdicts, comparisons.labels(comparison, test))
    return {"solved": count, "seeds": len(seeds)}


if __name__ == "__main__":
    results = Results("comparisons", __doc__)
    for dtype in ["int64"] if results.quick else LARGEST_POWER:
        for comparison in comparisons.COMPARISONS:
            results.measure(f"{comparison} {dtype}", solved, comparison, dtype, results.seeds(5))
