"""The 62 tasks of MIPS, all by one recipe. One is solved if 100 sequences of 1,000 are right.

The recipe is `compile("adam", ...)` and `train` on 1,000 sequences, with each of `candidates` in
turn until one is exact on them. This is that paper's table, so its rows are kept.
"""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import layers, ops

import keras_nsr
from benchmarks.harness import Results
from benchmarks.mips_tasks import TASKS, Task
from benchmarks.programs import is_right, learn

# Spare registers, earlier items and starts.
CELLS = [(2, 1, 64), (3, 6, 64), (2, 1, 256)]
MOST_TOKENS = 32


def candidates(x: np.ndarray, y: np.ndarray) -> Iterator[tuple[keras.Model, bool]]:
    """Hardened models, and whether each is exact on the training data."""
    units = y.shape[-1]
    for spare, history, starts in CELLS:
        cell = keras_nsr.ProgramCell(units, registers=units + spare, history=history)
        yield learn(layers.RNN(cell, return_sequences=True), x, y, starts)
    if x.shape[-1] == units == 1 and min(x.min(), y.min()) >= 0 and x.max() < MOST_TOKENS:
        yield with_an_embedding(x, y)
        yield as_an_automaton(x, y)


def with_an_embedding(x: np.ndarray, y: np.ndarray) -> tuple[keras.Model, bool]:
    tokens = keras.Input((None, 1), dtype="int64")
    values = layers.Embedding(int(x.max()) + 1, 1)(tokens[..., 0])
    model = keras.Model(tokens, layers.RNN(keras_nsr.ProgramCell(), return_sequences=True)(values))
    model.compile("adam", "mae")
    keras_nsr.train(model, x, y, starts=64, verbose=0)
    exact = keras_nsr.harden(model, x, y)
    return exact, is_right(exact, x, y)


def as_an_automaton(x: np.ndarray, y: np.ndarray) -> tuple[keras.Model, bool]:
    cell = keras_nsr.AutomatonCell(int(y.max()) + 1, states=64, symbols=int(x.max()) + 1)
    tokens = keras.Input((None, 1), dtype="int64")
    model = keras.Model(tokens, layers.RNN(cell, return_sequences=True)(tokens))
    model.compile("adam", "sparse_categorical_crossentropy")
    keras_nsr.train(model, x, y, starts=2, batch_size=256, verbose=0)
    exact = keras_nsr.harden(model, x, y)
    classes = keras.Model(exact.input, ops.argmax(exact.output, axis=-1, keepdims=True))
    return classes, is_right(classes, x, y)


def row(task: Task) -> dict[str, Any]:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    x, y = task.examples(1000, task.length, rng)
    began = time.process_time()
    model = next((model for model, fits in candidates(x, y) if fits), None)
    seconds = round(time.process_time() - began, 1)
    if model is None:
        return {"solved": False, "fits": False, "seconds": seconds}
    solved = is_right(model, *task.examples(100, 1000, rng))
    program = repr(keras_nsr.explain(model))
    return {"solved": solved, "fits": True, "seconds": seconds, "program": program}


if __name__ == "__main__":
    warnings.simplefilter("ignore", keras_nsr.HardeningWarning)  # `learn` reports the same
    results = Results("mips", __doc__)
    for name, task in TASKS.items():
        results.measure(name, row, task, kept=True)
