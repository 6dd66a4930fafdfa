"""A hardened `ProgramCell` against `SimpleRNN` with as many units, on 32 sequences.

Each figure is the best of five calls of `predict_on_batch`, in CPU time, for each step.
"""

from typing import Any

import keras
import numpy as np
import sympy

from benchmarks.harness import Results
from benchmarks.speed_clock import rounded, seconds
from keras_nsr.routine.cell import ExactCell
from keras_nsr.routine.routine import Routine

X, RUN, BEST = sympy.symbols("x run best")
# As `harden` gives them for whole numbers.
PROGRAMS = {
    "floored balance": {RUN: sympy.Max(0, RUN + X)},
    "largest subarray": {RUN: sympy.Max(0, RUN + X), BEST: sympy.Max(BEST, RUN)},
    "longest run": {RUN: sympy.Piecewise((RUN + 1, X > 0), (0, True)), BEST: sympy.Max(BEST, RUN)},
}


def microseconds(rnn: keras.Layer, length: int, jit_compile: bool) -> float:
    model = keras.Sequential([keras.Input((None, 1), dtype=rnn.dtype), rnn])
    model.compile(jit_compile=jit_compile)
    x = np.random.default_rng(0).integers(-10, 11, (32, length, 1)).astype(rnn.dtype)
    model.predict_on_batch(x)
    return rounded(1e6 * min(seconds(model.predict_on_batch, x) for _ in range(5)) / length)


def row(lines: dict[sympy.Symbol, sympy.Expr], length: int, jit_compile: bool) -> dict[str, Any]:
    states = dict.fromkeys(reversed(lines), sympy.S.Zero)
    routine = Routine.of([X], list(states)[:1], lines, states, whole=True)
    cell = ExactCell(routine, dtype="float64")
    rnns = {
        "ours": keras.layers.RNN(cell, return_sequences=True, dtype="float64"),
        "simple_rnn": keras.layers.SimpleRNN(len(lines), return_sequences=True),
    }
    return {name: microseconds(rnn, length, jit_compile) for name, rnn in rnns.items()}


if __name__ == "__main__":
    results = Results("cell_speed", __doc__)
    for name, lines in PROGRAMS.items():
        for mode, jit_compile in {"graph": False, "XLA": True}.items():
            for length in (100,) if results.quick else (1_000, 10_000):
                results.measure(f"{name}, {mode}, {length}", row, lines, length, jit_compile)
