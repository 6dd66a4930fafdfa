"""Times one hardened model, with whichever `keras_nsr` the path gives. `calls.py` runs it.

It uses only what 0.2.0 has too, and prints its CPU seconds as JSON.
"""

import json
import os
import sys
import time
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # or idle threads would count as CPU time

import keras  # noqa: E402
import numpy as np  # noqa: E402
import sympy  # noqa: E402

import keras_nsr  # noqa: E402

SAVED = Path(__file__).parents[1] / "saved_models"
RNG = np.random.default_rng(0)


def saved(name: str, x: np.ndarray) -> tuple[keras.Model, Any]:
    """Hardened once more, so that it is in the class that this version's `harden` gives."""
    few = x[:8, :, :8] if x.shape[1] == 1 else x[:8, :8]
    return keras_nsr.harden(keras.saving.load_model(SAVED / f"{name}.keras"), few), x


def chain(nodes: int) -> tuple[keras.Model, Any]:
    a, b = sympy.symbols("x:2")
    message, comparator = keras_nsr.Exact.of([a + b], 2), keras_nsr.Exact.of([a > b], 2)
    layer = keras_nsr.NSRPropagation(message, comparator=comparator, select=True)
    inputs = [keras.Input((1,), dtype="float64") for _ in range(2)]
    inputs += [keras.Input((), dtype="int32") for _ in range(2)]

    def graph(nodes: int) -> list[np.ndarray]:
        initial = np.array([[0.0]] + [[1e9]] * (nodes - 1))
        senders = np.arange(nodes - 1, dtype="int32")
        return [initial, np.abs(numbers(nodes - 1, 1)), senders, senders + 1]

    return keras_nsr.harden(keras.Model(inputs, layer(inputs)), graph(5)), graph(nodes)


def numbers(*shape: int) -> np.ndarray:
    return RNG.integers(-1000, 1000, shape).astype("float64")


CASES: dict[str, Callable[[], tuple[keras.Model, Any]]] = {
    "call, largest subarray of 1,000 items": partial(saved, "programs_kadane", numbers(1, 1000, 1)),
    "call, minimum of 1,000 items": partial(saved, "sequences_min", numbers(1, 1000, 1)),
    "call, chain of 1,000 nodes": partial(chain, 1000),
    "call, sorting 40 numbers": partial(saved, "complexity_sort", numbers(1, 1, 40)),
    "predict, if/else on 100,000 rows": partial(saved, "piecewise", numbers(100_000, 5)),
    "predict, minimum on 100,000 rows": partial(saved, "sequences_min", numbers(100_000, 6, 1)),
}


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    answer = function()
    return time.process_time() - start, answer


if __name__ == "__main__":
    model, x = CASES[sys.argv[1]]()
    is_a_call = sys.argv[1].startswith("call")
    run = partial(model, x) if is_a_call else partial(model.predict, x, verbose=0)
    (first, answer), (again, _) = timed(run), timed(run)
    call = again if is_a_call else timed(partial(model, x))[0]
    checksum = zlib.crc32(np.asarray(answer).tobytes())
    print(json.dumps({"first": first, "again": again, "call": call, "answer": checksum}))
