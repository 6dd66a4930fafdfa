"""`Program` and `ProgramCell` on small loops and functions, all by one recipe.

A run is `compile("adam", "mae")`, `train(starts=256)` and `harden` with labels. Loops learn from
1,000 sequences of six items, and are tested on 1,000 items, small ones and ones up to 1e9.
Functions learn from 2,000 rows in ±10, and are tested up to 1e9. Each run builds and compiles anew.
The operations of each loop that is right are counted beside those of its oracle.
"""

import ast
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np

import keras_nsr
from benchmarks.harness import Results
from keras_nsr.tasks.programs import FUNCTIONS, LOOPS, Loop, answers

FAR = 10**9
PADDING = -999
Pair = tuple[np.ndarray, np.ndarray]
Setup = tuple[keras.Layer, Pair, list[Pair]]  # the layer, the training set and the test sets

# One step of each loop's oracle, in the words of `explain`. The answer is `y`.
ORACLES = {
    "floored balance": "y = Max(0, y + x)",
    "sum of the positives": "y = y + Max(0, x)",
    "count of the positives": "y = y + (x > 0)",
    "largest subarray": "r = Max(0, r + x); y = Max(y, r)",
    "largest drawdown": "r = Max(r, x); y = Max(y, r - x)",
    "second largest": "y = Max(y, Min(r, x)); r = Max(r, x)",
    "longest run": "r = r + 1 if x > 0 else 0; y = Max(y, r)",
    "sum mod 5": "y = (y + x) % 5",
}


def operations(code: str) -> int:
    """The operators, comparisons and functions in some lines, each time that they are written.

    A choice counts through its comparison, and `Max(a, b, c)` twice. Signs and copies are free.

    >>> operations("Piecewise((r + 1, x > 0), (0, True))"), operations("Max(0, -r + 2*x, y)")
    (2, 4)
    """
    count = 0
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.BinOp | ast.Compare):
            count += 1
        elif isinstance(node, ast.Call) and ast.unparse(node.func) != "Piecewise":
            count += max(1, len(node.args) - 1)
    return count


def loop_setup(loop: Loop, every_step: bool, rng: np.random.Generator) -> Setup:
    sets = [loop.examples(1000, 6, rng), loop.examples(20, 1000, rng)]
    sets += [loop.examples(20, 1000, rng, FAR), loop.examples(500, 4, rng, FAR)]
    training, *tests = [(x, y if every_step else y[:, -1]) for x, y in sets]
    return keras.layers.RNN(keras_nsr.ProgramCell(), return_sequences=every_step), training, tests


def mixed_lengths_setup(loop: Loop, rng: np.random.Generator) -> Setup:
    """From the last output, with the training sequences cut to one to six items."""
    layer, _, tests = loop_setup(loop, False, rng)
    x, y = loop.examples(1000, 6, rng)
    lengths = rng.integers(1, 7, len(x))
    is_past_the_end = np.arange(6) >= lengths[:, None]
    x[is_past_the_end] = PADDING
    last_outputs = y[np.arange(len(y)), lengths - 1]
    return layer, (x, last_outputs), tests


def function_setup(function: Callable[..., int], rng: np.random.Generator) -> Setup:
    near = rng.integers(-10, 11, (2000, 5))
    near[::4, 1] = near[::4, 0]
    # At random, close together, and close to the edges of `a > 2*b` and `a + b > c`.
    far = [rng.integers(-FAR, FAR, near.shape), near + FAR, near + [FAR, FAR // 2, 0, 0, 0]]
    far += [near + [FAR, -FAR, 0, 0, 0], rng.integers(-30, 31, near.shape)]
    training, *tests = [(x, answers(function, x)) for x in (near, *far)]
    return keras_nsr.Program(registers=4), training, tests


def model_for(layer: keras.Layer, x: np.ndarray) -> keras.Model:
    shape = (None, x.shape[2]) if x.ndim == 3 else x.shape[1:]
    masking = [keras.layers.Masking(PADDING)] if PADDING in x else []
    model = keras.Sequential([keras.Input(shape), *masking, layer])
    model.compile("adam", "mae")
    return model


def learn(
    layer: keras.Layer, x: np.ndarray, y: np.ndarray, starts: int
) -> tuple[keras.Model, bool]:
    """The hardened model, and whether it is exact on the training data."""
    model = model_for(layer, x)
    history = keras_nsr.train(model, x, y, starts=starts, verbose=0)
    return keras_nsr.harden(model, x, y), history.params["share_wrong"] == 0


def is_right(model: keras.Model, x: np.ndarray, y: np.ndarray) -> bool:
    try:
        return np.array_equal(keras.ops.convert_to_numpy(model(x)), y)
    except ValueError:  # an overflow
        return False


def setups() -> dict[str, Callable[[np.random.Generator], Setup]]:
    by_row = {}
    for name, loop in LOOPS.items():
        by_row[f"every step, {name}"] = partial(loop_setup, loop, True)
    for name, function in FUNCTIONS.items():
        by_row[f"function, {name}"] = partial(function_setup, function)
    for name, loop in LOOPS.items():
        by_row[f"last output, {name}"] = partial(loop_setup, loop, False)
        by_row[f"mixed lengths, {name}"] = partial(mixed_lengths_setup, loop)
    return by_row


def row(
    setup: Callable[[np.random.Generator], Setup], seeds: range, oracle: str | None
) -> dict[str, Any]:
    solved = silently_wrong = 0
    seconds, counts = [], []
    for seed in seeds:
        keras.utils.set_random_seed(seed)
        layer, (x, y), tests = setup(np.random.default_rng(seed))
        began = time.process_time()
        model, fits = learn(layer, x, y, starts=256)
        seconds.append(time.process_time() - began)
        right = all(is_right(model, *test) for test in tests)
        solved += right
        silently_wrong += fits and not right
        if right:
            counts.append(operations(str(keras_nsr.explain(model))))
    figures: dict[str, Any] = {
        "solved": solved,
        "seeds": len(seeds),
        "silently_wrong": silently_wrong,
        "median_seconds": round(statistics.median(seconds), 1),
        "most_seconds": round(max(seconds), 1),
    }
    if oracle:
        figures |= {"operations": counts, "oracle_operations": operations(oracle)}
    return figures


if __name__ == "__main__":
    warnings.simplefilter("ignore", keras_nsr.HardeningWarning)  # `learn` reports the same
    results = Results("programs", __doc__)
    for name, setup in setups().items():
        oracle = ORACLES.get(name.split(", ")[1])
        results.measure(name, row, setup, results.seeds(5), oracle)
