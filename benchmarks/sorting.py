"""`NSRSort` on sets of five rows, and its speed beside diffsort's (Petersen et al., 2021, 2022).

The speed rows need the `baselines` extra.
"""

import resource
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_nsr
from benchmarks.harness import Results

# The number of places, the direction, and what the labels are.
TASKS = {
    "ascending": (None, 1, "items"),
    "descending": (None, -1, "items"),
    "top 2": (2, -1, "items"),
    "best row": (1, -1, "items"),
    "ranks": (None, 1, "ranks"),
}
SETS, EPOCHS, TEST_ROWS = 1000, 10, 100_000
BATCH, REPEATS = 32, 7


def answers(x: np.ndarray, column: int, k: int | None, sign: int, output: str) -> np.ndarray:
    order = np.argsort(sign * x[..., column], axis=1, kind="stable")
    if output == "ranks":
        return order.argsort(axis=1)
    return np.take_along_axis(x, order[:, :k, None], axis=1)


def is_solved(k: int | None, sign: int, output: str, seed: int) -> bool:
    """Each column has its own size, from 10 to a million."""
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    columns = int(rng.integers(3, 7))
    task = (rng.integers(columns), k, sign, output)
    x = rng.integers(10 ** rng.integers(1, 7, columns), size=(SETS, 5, columns))
    model = keras.Sequential([keras.Input((None, columns)), keras_nsr.NSRSort(k, output=output)])
    model.compile("adam", "mae" if output == "items" else "sparse_categorical_crossentropy")
    model.fit(x, answers(x, *task), epochs=EPOCHS, verbose=0)
    exact = keras_nsr.harden(model, x, answers(x, *task))

    lists = (1, TEST_ROWS) if output == "items" else (TEST_ROWS // 100, 100)
    far = rng.integers(-(10**15), 10**15, (*lists, columns))
    found = exact.predict(far, verbose=0)
    return np.array_equal(found if output == "items" else found.argmax(-1), answers(far, *task))


def learning(task: tuple[Any, ...], seeds: range) -> dict[str, Any]:
    began = time.process_time()
    solved = sum(is_solved(*task, seed) for seed in seeds)
    seconds = round((time.process_time() - began) / len(seeds), 1)
    return {"solved": solved, "seeds": len(seeds), "seconds": seconds}


def our_pass(scores: np.ndarray, weights: np.ndarray) -> Callable[[], Any]:
    layer, x = keras_nsr.NSRSort(output="ranks"), tf.constant(scores[..., None])
    layer.build(x.shape)

    @tf.function(autograph=False)
    def gradients(x: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(layer(x, training=True) * weights)
        return tape.gradient(loss, [x, *layer.trainable_weights])

    return lambda: gradients(x)


def diffsort_pass(network: str, scores: np.ndarray, weights: np.ndarray) -> Callable[[], Any]:
    import diffsort
    import torch

    sorter, x = diffsort.DiffSortNet(network, scores.shape[1]), torch.tensor(scores)
    x.requires_grad = True
    return lambda: (sorter(x)[1] * torch.from_numpy(weights)).sum().backward()


def milliseconds(run: Callable[[], Any]) -> float:
    """Of CPU time, after a first call."""
    times = []
    for _ in range(REPEATS + 1):
        began = time.process_time()
        run()
        times.append(time.process_time() - began)
    return round(1000 * statistics.median(times[1:]), 2)


def random_task(batch: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The scores, and a weight in the loss for each row and place."""
    rng = np.random.default_rng(0)
    return rng.standard_normal((batch, length), "f"), rng.standard_normal((length, length), "f")


def speed(length: int) -> dict[str, Any]:
    task = random_task(BATCH, length)
    theirs = {name: milliseconds(diffsort_pass(name, *task)) for name in ("bitonic", "odd_even")}
    return {"ours": milliseconds(our_pass(*task)), **theirs}


def memory(length: int) -> dict[str, Any]:
    """The whole process's peak, for one list. So this row comes first."""
    ours = milliseconds(our_pass(*random_task(1, length)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"ours": ours, "peak_gb": round(peak, 2)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", keras_nsr.HardeningWarning)
    results = Results("sorting", __doc__)
    results.measure("memory, 1000", memory, 1000)
    for name, task in TASKS.items():
        results.measure(f"learning, {name}", learning, task, results.seeds())
    for length in (32, 128):
        results.measure(f"speed, {length}", speed, length)
