"""The value machine, with its defaults, on functions of any numbers."""

import itertools
import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import keras_nsr
from benchmarks.harness import Results
from keras_nsr.tasks.algorithms import ON_VALUES, Algorithm

ON_EVERY_SEED = ["sort", "descending sort", "running maximum", "pool", "reverse"]
# To sort ten numbers in fewer steps than the MRCN paper's 38.
QUICKER = {"in_place": True, "write_heads": 4, "max_steps": 37, "updates": 120_000}
FAR = 1000
LARGEST = 10**15
MOST_BITS = 16


def far_lists(rng: np.random.Generator) -> Iterator[list[Any]]:
    """Integers and floats in a random order, then sorted, reversed, tied and nearly equal ones."""
    whole = rng.integers(-LARGEST, LARGEST, FAR, endpoint=True)
    yield whole.tolist()
    yield (rng.normal(size=FAR) * 10.0 ** rng.integers(-15, 15, FAR)).tolist()
    yield np.sort(whole).tolist()
    yield np.sort(whole)[::-1].tolist()
    yield rng.choice(whole[:5], FAR).tolist()
    yield (LARGEST - rng.integers(FAR, size=FAR)).tolist()
    yield [LARGEST] * FAR


def is_right_far(result: keras_nsr.Estimate, task: Algorithm) -> bool:
    rng = np.random.default_rng(12345)
    cases = zip(*(far_lists(rng) for _ in range(task.inputs)), strict=True)
    return all(result.run(*lists) == task.function(*lists) for lists in cases)


def is_right_on_bits(result: keras_nsr.Estimate, task: Algorithm) -> bool:
    """On every list of zeros and ones."""
    for n in range(1, MOST_BITS + 1):
        lists = list(map(list, itertools.product((0, 1), repeat=n)))
        answers = result.program.answers(np.array(lists, "float32")[:, None])
        if answers.tolist() != list(map(task.function, lists)):
            return False
    return True


def run(name: str, seed: int, **options: Any) -> dict[str, Any]:
    task = ON_VALUES[name]
    start = time.process_time()
    result = keras_nsr.estimate_complexity(
        task.function, inputs=task.inputs, symbols=None, seed=seed, verbose=0, **options
    )
    row = {"starts": result.starts, "seconds": round(time.process_time() - start)}
    if result.program is None:
        return row | {"exact_match": result.exact_match, "failed_at": result.failed_at}
    row |= {
        "formula": str(result.formula),
        "steps": list(result.steps.values()),
        "mean_steps": [round(mean, 1) for mean in result.mean_steps.values()],
        "states": result.program.states,
        "right_far": is_right_far(result, task),
    }
    if name.endswith("sort"):
        row["right_on_bits"] = is_right_on_bits(result, task)
        tens = itertools.product((0, 1), repeat=10)
        row["steps_on_bits"] = max(result.program.after(100, [bits], 10).steps for bits in tens)
    return row


def main() -> None:
    results = Results("value_machine", __doc__)
    if results.quick:
        results.measure("reverse, seed 0", run, "reverse", 0)
        return
    for seed in results.seeds(3):
        for name in ON_EVERY_SEED if seed else ON_VALUES:
            results.measure(f"{name}, seed {seed}", run, name, seed)
    for seed in results.seeds(5):  # against the paper's count of steps
        key = f"sort with four heads, seed {seed}"
        results.measure(key, partial(run, **QUICKER), "sort", seed, kept=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The function was not learned")
    main()
