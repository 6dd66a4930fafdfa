"""What gradient descent and annealing each find, in one round of 64 starts.

"exact_starts" counts the starts that are right on the training data once they are rounded.
"annealing" counts the seeds that end right when the search begins from the untrained starts, and
"both" when those have trained for the usual 2,000 steps. Neither has `train`'s first look.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np

from benchmarks.harness import Results
from benchmarks.programs import Setup, function_setup, loop_setup, model_for
from keras_nsr.search.programs.annealing import Annealer, first_steps
from keras_nsr.search.programs.examples import Examples
from keras_nsr.search.programs.rounding import rounded
from keras_nsr.tasks.programs import FUNCTIONS, LOOPS
from keras_nsr.training.data import checked_data
from keras_nsr.training.plan import Plan
from keras_nsr.training.program_starts import SideBySide, program_data
from keras_nsr.training.schedules import constant_rate

STARTS = 64
STEPS, BATCH_SIZE = 2000, 512  # the defaults of `train`


def one_round(setup: Callable[[np.random.Generator], Setup], seed: int) -> tuple[int, bool, bool]:
    """The trained starts that are exact, and whether the search succeeds without and with them."""
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    layer, (x, y), _ = setup(rng)
    model = model_for(layer, x)
    task = program_data(model, checked_data(model, x, y, None, BATCH_SIZE))
    examples = Examples.of(task.program.layout, task.items, task.labels, task.weights != 0)

    plan = Plan(STEPS, BATCH_SIZE, [], constant_rate(model.optimizer), jit_compile=None)
    copies = SideBySide(model, task, plan, STARTS, first_steps(examples))
    untrained = copies.layer.random_programs(rng)
    before, after = (rounded(p, task.items) for p in (untrained, copies.trained(untrained, rng)))
    alone, both = (Annealer(examples, rng).improve(p).is_exact for p in (before, after))
    return sum(map(examples.are_met_by, after)), alone, both


def row(setup: Callable[[np.random.Generator], Setup], seeds: range) -> dict[str, Any]:
    exact_starts, alone, both = zip(*(one_round(setup, seed) for seed in seeds), strict=True)
    return {
        "exact_starts": sum(exact_starts),
        "starts": STARTS * len(seeds),
        "annealing": sum(alone),
        "both": sum(both),
        "seeds": len(seeds),
    }


if __name__ == "__main__":
    results = Results("program_parts", __doc__)
    seeds = results.seeds(5)
    for name in ("largest subarray", "longest run", "sum mod 5"):
        results.measure(name, row, partial(loop_setup, LOOPS[name], True), seeds)
    for name in ("median of three", "three branches", "overlap"):
        results.measure(name, row, partial(function_setup, FUNCTIONS[name]), seeds)
