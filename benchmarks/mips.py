"""The 62 tasks of MIPS, all by one recipe. One is solved if 100 sequences of 1,000 are right.

The recipe is `compile("adam", "mae")` and `train(starts=...)` on 1,000 sequences, with each of
`CELLS` in turn until one is exact on them. This is that paper's table, so its rows are kept.
"""

import time
import warnings
from typing import Any

import keras
import numpy as np

import keras_nsr
from benchmarks.harness import Results
from benchmarks.mips_tasks import TASKS, Task
from benchmarks.programs import is_right, learn

# Spare registers, earlier items and starts.
CELLS = [(2, 1, 64), (3, 6, 64), (2, 1, 256)]


def row(task: Task) -> dict[str, Any]:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    x, y = task.examples(1000, task.length, rng)
    units, began = y.shape[-1], time.process_time()
    for spare, history, starts in CELLS:
        cell = keras_nsr.ProgramCell(units, registers=units + spare, history=history)
        model, fits = learn(keras.layers.RNN(cell, return_sequences=True), x, y, starts)
        if fits:
            break
    seconds = round(time.process_time() - began, 1)
    solved = is_right(model, *task.examples(100, 1000, rng))
    program = {"program": repr(keras_nsr.explain(model))} if fits else {}
    return {"solved": solved, "fits": fits, "seconds": seconds, **program}


if __name__ == "__main__":
    warnings.simplefilter("ignore", keras_nsr.HardeningWarning)  # `learn` reports the same
    results = Results("mips", __doc__)
    for name, task in TASKS.items():
        results.measure(name, row, task, kept=True)
