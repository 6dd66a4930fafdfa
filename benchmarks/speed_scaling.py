"""Throughput beside `Dense`, and the cost of ten times the rows, columns, length and edges.

Times are CPU time on one core. The rows of results/speed_scaling.json:

"throughput, LAYER": million_rows_per_second in a `tf.function`, without and with XLA, for one
    output from batches of 100,000 float32 rows of 10 columns. A hardened layer holds the formula in
    its name, as `harden` would write it.

The other rows each come from a new process. peak_mb is its peak resident memory, with
TensorFlow's own. A time in ms is for one call of a `tf.function` that has been traced.

"table, R rows, C columns": `RedundantNSR` learns `x0 > x1`. train_seconds is for 2,000 steps of 512
    rows, with compilation. soft_ms and hardened_ms are for all the rows. exact says whether the
    hardened model is right on all of them when they are shifted to 1e15.
"sequence, length L": `NSRSelectCell` learns the minimum of 400 sequences, in 2,000 steps. The
    keys are those of a table, and exact is for numbers up to 1e15.
"graph, E edges": one call of `NSRAggregation`, with six edges for each node and nothing trained.
    exact compares the hardened minimum with NumPy's.
"""

import statistics
import time
import warnings
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_nsr
from benchmarks.harness import Results
from benchmarks.speed_clock import apart, machine, peak_mb, rounded, seconds
from keras_nsr._core.symbols import columns
from keras_nsr.routine.layer import Exact

A, B, C, D, E = columns(5)
LAYERS = {
    "Dense": lambda: keras.layers.Dense(1, "sigmoid"),
    "NSR, soft": keras_nsr.NSR,
    "RedundantNSR, soft": keras_nsr.RedundantNSR,
    "NSR or RedundantNSR, hardened to a > b": lambda: Exact.of([A > B], 10),
    "NAU, soft": lambda: keras_nsr.NAU(1),
    "NAU, hardened to a - b": lambda: Exact.of([A - B], 10),
    "NMU, soft": lambda: keras_nsr.NMU(1),
    "NMU, hardened to a * b": lambda: Exact.of([A * B], 10),
    "Conditional, soft": lambda: keras_nsr.Conditional(
        keras_nsr.RedundantNSR(), keras_nsr.NAU(1, use_bias=True), keras_nsr.NAU(1, use_bias=True)
    ),
    "Conditional, hardened to e + 4 if a > b else d - c": lambda: keras_nsr.Conditional(
        *(Exact.of([formula], 10) for formula in (A > B, E + 4, D - C)), select=True
    ),
}


def call_ms(layer: Any, x: Any, jit_compile: bool = False) -> float:
    x = tf.nest.map_structure(tf.constant, x)
    layer(x)
    function = tf.function(layer, jit_compile=jit_compile, autograph=False)
    function(x)
    return rounded(1e3 * statistics.median(seconds(function, x) for _ in range(9)))


def throughput(name: str, rows: int) -> dict[str, Any]:
    keras.utils.set_random_seed(0)
    x, layer = np.random.default_rng(0).normal(size=(rows, 10)).astype("float32"), LAYERS[name]()
    plain, xla = (rounded(rows / call_ms(layer, x, jit) / 1e3) for jit in (False, True))
    return {"million_rows_per_second": plain, "million_rows_per_second_with_xla": xla}


def learn(layer: Any, loss: str, data: tuple, far: tuple, steps: int) -> dict[str, Any]:
    x, y = data
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(x.shape[1:]), layer()])
    model.compile(keras.optimizers.Adam(0.1), loss)
    training = seconds(keras_nsr.train, model, x, y, steps=steps, verbose=0)
    start = time.process_time()
    exact = keras_nsr.harden(model, x)
    hardening = time.process_time() - start
    return {
        "train_seconds": rounded(training),
        "harden_seconds": rounded(hardening),
        "soft_ms": call_ms(model, x.astype("float32")),
        "hardened_ms": call_ms(exact, x.astype("float64")),
        "peak_mb": peak_mb(),
        "exact": np.array_equal(exact(far[0]), far[1]),
    }


def table(rows: int, width: int, steps: int) -> dict[str, Any]:
    x = np.random.default_rng(0).integers(-10, 10, (rows, width))
    y = x[:, :1] > x[:, 1:2]
    return learn(keras_nsr.RedundantNSR, "binary_crossentropy", (x, y), (x + 10**15, y), steps)


def sequence(length: int, steps: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    near, far = (rng.integers(1, largest + 1, (400, length, 1)) for largest in (10, 10**15))
    data = ((x, x.min(axis=1)) for x in (near, far))
    return learn(lambda: keras.layers.RNN(keras_nsr.NSRSelectCell()), "mse", *data, steps)


def graph(edges: int) -> dict[str, Any]:
    keras.utils.set_random_seed(0)
    rng, nodes = np.random.default_rng(0), edges // 6
    initial, messages = (rng.random((count, 1), "float32") for count in (nodes, edges))
    x = [initial, messages, rng.integers(nodes, size=edges, dtype="int32")]
    exact = keras_nsr.NSRAggregation(Exact.of([A > B], 2), select=True)
    truth = initial.copy()
    np.minimum.at(truth, x[2], messages)
    return {
        "soft_ms": call_ms(keras_nsr.NSRAggregation(), x),
        "hardened_ms": call_ms(exact, x),
        "peak_mb": peak_mb(),
        "exact": np.array_equal(exact(x), truth),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", keras_nsr.HardeningWarning)  # `exact` checks the labels
    results = Results("speed_scaling", __doc__)
    quick, steps = results.quick, 200 if results.quick else 2_000
    results.measure("machine", machine)
    for name in list(LAYERS)[-1:] if quick else LAYERS:
        results.measure(f"throughput, {name}", apart, throughput, name, 100_000)
    for rows, width in [(200, 2)] if quick else [(10_000, 10), (100_000, 10), (10_000, 100)]:
        results.measure(f"table, {rows} rows, {width} columns", apart, table, rows, width, steps)
    for length in [2] if quick else [5, 50]:
        results.measure(f"sequence, length {length}", apart, sequence, length, steps)
    for edges in [600] if quick else [60_000, 600_000]:
        results.measure(f"graph, {edges} edges", apart, graph, edges)
