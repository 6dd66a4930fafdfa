"""What gradient descent and annealing each find, in one round of 64 starts.

"exact_starts" counts the starts that are right on the training data once they are rounded.
"annealing" counts the seeds that end right when the starts take a single step before the search,
and "both" when they take the usual 2,000.
"""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import keras
import numpy as np

import keras_nsr
from benchmarks.harness import Results
from benchmarks.programs import Setup, function_setup, loop_setup, model_for
from keras_nsr.search.programs.annealing import Annealer
from keras_nsr.tasks.programs import FUNCTIONS, LOOPS

STARTS = 64


def one_round(
    setup: Callable[[np.random.Generator], Setup], seed: int, steps: int
) -> tuple[int, bool]:
    """The starts that are exact before the search, and whether it ends with an exact program."""
    keras.utils.set_random_seed(seed)
    layer, (x, y), _ = setup(np.random.default_rng(seed))
    with mock.patch.object(Annealer, "improve", autospec=True, side_effect=Annealer.improve) as spy:
        keras_nsr.train(model_for(layer, x), x, y, steps=steps, starts=STARTS, verbose=0)
    annealer, starts = spy.call_args.args
    return int((annealer.examples.costs(starts) == 0).sum()), annealer.exact is not None


def row(setup: Callable[[np.random.Generator], Setup], seeds: range) -> dict[str, Any]:
    both = [one_round(setup, seed, steps=2000) for seed in seeds]
    return {
        "exact_starts": sum(exact_starts for exact_starts, _ in both),
        "starts": STARTS * len(seeds),
        "annealing": sum(one_round(setup, seed, steps=1)[1] for seed in seeds),
        "both": sum(is_exact for _, is_exact in both),
        "seeds": len(seeds),
    }


if __name__ == "__main__":
    results = Results("program_parts", __doc__)
    seeds = results.seeds(5)
    for name in ("largest subarray", "longest run", "sum mod 5"):
        results.measure(name, row, partial(loop_setup, LOOPS[name], True), seeds)
    for name in ("median of three", "three branches", "overlap"):
        results.measure(name, row, partial(function_setup, FUNCTIONS[name]), seeds)
