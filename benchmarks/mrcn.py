"""MRCN: the paper's Tables I to V, longer inputs, other algorithms, and the cost of a step."""

import time
import timeit
import warnings
from functools import partial
from typing import Any

import keras
import numpy as np

import keras_nsr
from benchmarks.harness import Results
from keras_nsr.tasks import algorithms
from keras_nsr.tasks.algorithms import OTHERS, PAPER, Algorithm

FAR = {"add": 1000, "pool": 1000, "outer": 100, "sort": 20, "max": 200, "reverse": 200}
FAR["running sum mod 10"] = 200
MILLION = 1_000_000
POWER, LOG = "n^a + b", "n^c*log2(n)^d + b"
FAMILIES = {
    "add": [POWER, LOG, "n^a + n^c*log2(n)^d + b"],
    "pool": [POWER],
    "outer": [POWER],
    "sort": [POWER, LOG, "a*n^2 + b*n + c"],
}
SETTINGS = {task: [[4, 5], [4, 5, 6], [7]] for task in PAPER} | {"outer": [[4, 5], [5]]}
ABLATIONS = {
    "no register": {"registers": 0},
    "Gaussian pointers": {"addressing": "gaussian"},
    "one memory": {"read_heads": (0,), "output_heads": 2, "in_place": True},
}
UNLEARNED = ("mirror", "sum mod 10", "count the first")  # whose searches may use all their budget
OWN_SEEDS = 2  # of the targets that are not the paper's, as every rerun pays for them
SHORT = 9_000  # updates for an ablation


def far_match(result: keras_nsr.Estimate, task: Algorithm, n: int) -> float:
    """On 150 uniform inputs, 40 of small digits only, and each digit repeated."""
    rng = np.random.default_rng(12345)
    x = rng.integers(10, size=(200, task.inputs, n))
    x[:40] %= rng.integers(2, 10, (40, 1, 1))
    x[40:50] = np.arange(10)[:, None, None]
    found = np.vstack([result.model.predict_on_batch(part).argmax(-1) for part in np.split(x, 4)])
    return float(np.mean((found == [task.function(*row) for row in x.tolist()]).all(axis=1)))


def on_a_million(result: keras_nsr.Estimate, task: Algorithm) -> dict[str, Any]:
    """Uniform digits, digits below 5, and all nines. With the CPU seconds of the slowest run."""
    uniform = np.random.default_rng(12345).integers(10, size=(task.inputs, MILLION))
    verdicts, seconds = [], []
    for x in (uniform, uniform % 5, np.full_like(uniform, 9)):
        lists = x.tolist()
        start = time.process_time()
        answer = result.run(*lists)
        seconds.append(time.process_time() - start)
        verdicts.append(answer == task.function(*lists))
    return {"right_on_a_million": all(verdicts), "seconds_on_a_million": round(max(seconds), 1)}


def run(task: Algorithm, seed: int, far: int | None, gates: list[str], **options: Any) -> Any:
    start = time.process_time()
    result = keras_nsr.estimate_complexity(
        task.function, inputs=task.inputs, lengths=task.lengths, seed=seed, **options
    )
    scores = result.scores.values()
    accuracy = [score.digit_accuracy for score in scores]
    row = {
        "formula": result.formula and str(result.formula),
        "steps": list(result.steps.values()),
        "exact_match": result.exact_match,
        "macro": round(np.average(accuracy, weights=[score.cases for score in scores]), 6),
        "micro": round(np.average(accuracy, weights=[score.digits for score in scores]), 6),
        "checked_up_to": result.checked_up_to,
        "failed_at": result.failed_at,
        "states": result.program and result.program.states,
        "why_no_program": result.why_no_program,
        "starts": result.starts,
        "seconds": round(time.process_time() - start),
    }
    if result.learned and far:
        row |= {"far": far, "far_match": far_match(result, task, far)}
    if result.program and far and str(result.big_o) == "n":
        row |= on_a_million(result, task)
    for text in gates if result.learned else []:
        formula = result.gate(text)
        row.setdefault("gates", {})[text] = {
            "values": {name: round(value, 3) for name, value in formula.values.items()},
            "steps": np.round(formula(list(task.lengths))).astype(int).tolist(),
        }
    return row


def in_one_memory(task: Algorithm) -> Algorithm:
    """The inputs lie end to end, and the answer overwrites them from the first cell on."""

    def function(cells: list[int]) -> list[int]:
        answer = task.function(*np.reshape(cells, (task.inputs, -1)).tolist())
        return answer + cells[len(answer) :]

    return Algorithm(function, 1, [task.inputs * n for n in task.lengths])


def counted_sorts(cases: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    lists = [rng.integers(10, size=(cases, n)).tolist() for n in PAPER["sort"].lengths]
    counters = {
        "quicksort": algorithms.quicksort_operations,
        "bubble sort": algorithms.bubble_sort_comparisons,
    }
    return {
        name: [round(float(np.mean(list(map(counter, rows)))), 2) for rows in lists]
        for name, counter in counters.items()
    }


def step_time(steps: int) -> dict[str, Any]:
    """Microseconds for one more step of a hardened machine with a readable output."""

    def seconds(n: int, count: int) -> float:
        machine = keras_nsr.MRCN("n", steps=count, output_heads=1, exact=True)
        model = keras.Sequential([keras.Input((1, None), dtype="int32"), machine])
        call = partial(model.predict_on_batch, np.zeros((1, 1, n), "int32"))
        return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=4))

    return {
        str(n): round(1e6 * (seconds(n, 2 * steps) - seconds(n, steps)) / steps)
        for n in (10, 1000, 1_000_000)
    }


def main() -> None:
    results = Results("mrcn", __doc__)
    tasks = {**PAPER, **OTHERS}
    results.measure("counted sorts", counted_sorts, 100 if results.quick else 100_000, kept=True)
    if results.quick:
        small = tasks["last item"]._replace(lengths=[3, 4])
        results.measure("last item", partial(run, units=16, check_up_to=0), small, 0, 8, [POWER])
        return
    results.measure("step time", step_time, 10_000)
    for seed in results.seeds(5):
        for name, far in FAR.items():
            gates = [] if seed else FAMILIES.get(name, [])
            key = f"target {name}, seed {seed}"
            if name in PAPER or seed < OWN_SEEDS:
                results.measure(key, run, tasks[name], seed, far, gates, kept=name in PAPER)
    for name in OTHERS:
        if name not in FAR:
            results.measure(f"other {name}", run, tasks[name], 0, None, [], kept=name in UNLEARNED)
    readable = partial(run, output_heads=1)
    results.measure("readable sort", readable, PAPER["sort"], 0, 50, [], kept=True)
    for name, settings in SETTINGS.items():
        for lengths in settings:
            only = partial(run, shorter=False, check_up_to=0)
            task = PAPER[name]._replace(lengths=lengths)
            key = f"lengths {name} {lengths}"
            results.measure(key, only, task, 0, None, FAMILIES[name], kept=True)
    for change, options in ABLATIONS.items():
        for name, task in PAPER.items():
            task = in_one_memory(task) if "in_place" in options else task
            changed = partial(run, updates=SHORT, **options)
            results.measure(f"ablation {change}, {name}", changed, task, 0, None, [], kept=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The function was not learned")
    main()
