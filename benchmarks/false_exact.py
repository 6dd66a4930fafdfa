"""How often `learn_rule` calls a rule exact that is wrong on over 1% of fresh rows.

Half of the random tables follow a rule of its language, and half one outside it. They have from 50
to 2,000 rows. A fresh row that the rule refuses is counted apart, as that is no wrong answer.
"""

import statistics
import time
from typing import Any

import numpy as np
import pandas as pd

import keras_nsr
from benchmarks.harness import Results
from benchmarks.table_tasks import KINDS, OUTSIDE, Function, table

TABLES, FRESH_ROWS = 100, 1000  # in each of ten parts
RERUN_PARTS = 2  # all ten take half an hour
ROWS = (50, 100, 200, 500, 1000, 2000)


def is_wrong(rule: keras_nsr.Rule, truth: Function, fresh: pd.DataFrame) -> bool:
    predicted, y = rule.predict(fresh), truth(fresh)
    is_right = np.isclose(predicted, y, 1e-9, 1e-9) if y.dtype.kind == "f" else predicted == y
    return bool(is_right.mean() < 0.99)


def part(seeds: range) -> dict[str, Any]:
    inside = [kind.draw for kind in KINDS.values() if not kind.errors]
    exact, refused, wrong, seconds = 0, 0, [], []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        draws = OUTSIDE if seed % 2 else inside
        draw, rows = draws[rng.integers(len(draws))], int(rng.choice(ROWS))
        truth, x = draw(rng), table(rows, rng)
        if len(np.unique(truth(x))) == 1:
            continue
        began = time.process_time()
        rule = keras_nsr.learn_rule(x, truth(x), seed=seed)
        seconds.append(time.process_time() - began)
        exact += rule.exact
        try:
            if rule.exact and is_wrong(rule, truth, table(FRESH_ROWS, rng)):
                wrong.append({"seed": seed, "rows": rows, "kind": draw.__name__})
        except ValueError:
            refused += 1
    counts = {"tables": len(seconds), "exact": exact, "refused": refused, "wrong": wrong}
    return counts | {"median_seconds": round(statistics.median(seconds), 2)}


if __name__ == "__main__":
    results = Results("false_exact", __doc__)
    size = 4 if results.quick else TABLES
    for index in results.seeds(10):
        seeds = range(index * size, (index + 1) * size)
        results.measure(f"part {index}", part, seeds, kept=index >= RERUN_PARTS)
