"""The cells of examples/sequences.py: seeds whose every answer on long sequences is exact."""

from typing import Any

import numpy as np
import sequences as example

from benchmarks.harness import Results
from keras_nsr.tasks import sequences


def solved(name: str, seeds: range) -> dict[str, Any]:
    task, count, restarts = example.CELLS[name][0], 0, []
    for seed in seeds:
        _, exact, tries = example.learn(name, seed)
        rng = np.random.default_rng(seed)
        x, _ = sequences.far_set(task, 4, 10_000 if task == "sum" else 100_000, 10**6, rng)
        if task in ("min", "max"):  # close calls: everything lies within 5% of 1e6
            x = 10**6 - x // 20
        exact.compile(jit_compile=True)
        count += np.array_equal(exact.predict_on_batch(x), sequences.answers(task, x))
        restarts.append(tries)
    return {"solved": count, "seeds": len(seeds), "restarts": sum(restarts), "most": max(restarts)}


if __name__ == "__main__":
    results = Results("sequences", __doc__)
    for name in example.CELLS:
        results.measure(name, solved, name, results.seeds(5))
