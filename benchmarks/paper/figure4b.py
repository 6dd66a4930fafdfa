"""Figure 4b: the NSR's training error, for its scale λ against the numbers' spacing δ."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.paper import table5
from benchmarks.paper.experiment import Experiment, mean_errors, prepare, row, train
from benchmarks.paper.grids import SCALES
from benchmarks.paper.recipes import Recipe, at_one_rate


def errors(comparison: str, scale: float, recipe: Recipe, seeds: range) -> dict[str, Any]:
    """For one λ, each seed's error at each δ."""
    build = partial(table5.build, "NSR", recipe.published, resolution=1 / scale)
    runs = []
    for seed in seeds:
        run = prepare(build, table5.task(comparison), recipe, seed)
        for spacing in SCALES:
            data, *batches = ((spacing * x, y) for x, y in (run.data, *run.batches))
            runs.append(run._replace(data=data, batches=batches))
    rate, models = train(build, recipe, runs)
    found = [mean_errors(model, [run.data]) for run, model in zip(runs, models, strict=True)]
    return row(recipe, rate, seeds, soft=np.reshape(found, (len(seeds), -1)))


if __name__ == "__main__":
    results = Experiment("figure4b", __doc__)
    for recipe in results.recipes(*map(at_one_rate, table5.RECIPES)):
        for comparison in results.cases((">", "==")):
            for scale in results.cases(SCALES):
                key = f"{recipe.name} {comparison}, lambda {scale}"
                results.measure(key, errors, comparison, scale, recipe, results.seeds())
