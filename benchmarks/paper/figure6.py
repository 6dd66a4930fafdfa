"""Figure 6: how often one register learns `==`, for each start of W_+ and W_0."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from benchmarks.paper import table5
from benchmarks.paper.experiment import Experiment, prepare, row, train
from benchmarks.paper.grids import STARTS
from benchmarks.paper.recipes import Recipe, at_one_rate


def successes(recipe: Recipe, seeds: range) -> dict[str, Any]:
    """For each W_+, then each W_0: the seeds that get every training pair right."""
    build = partial(table5.build, "NSR", recipe.published, redundancy=1)
    runs = []
    for seed in seeds:
        run = prepare(build, table5.task("=="), recipe, seed)
        operands, _, bias = run.start
        for kernel in itertools.product(STARTS, repeat=2):
            runs.append(run._replace(start=[operands, np.array(kernel, "float32")[:, None], bias]))
    rate, models = train(build, recipe, runs)
    solved = [
        np.array_equal(model.predict_on_batch(run.data[0]) > 0.5, run.data[1])
        for run, model in zip(runs, models, strict=True)
    ]
    counts = np.reshape(solved, (len(seeds), len(STARTS), -1)).sum(axis=0)
    return row(recipe, rate, seeds) | {"solved": counts.tolist()}


if __name__ == "__main__":
    results = Experiment("figure6", __doc__)
    for recipe in results.recipes(*map(at_one_rate, table5.RECIPES)):
        results.measure(recipe.name, successes, recipe, results.seeds())
