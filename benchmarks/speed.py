"""`train` against the NSR paper's models in eager PyTorch, on `a > b`, `f` and the minimum.

Times are CPU time on one core, without imports. Both sides train on the same 400 float32 rows, all
of them in each step, with ten registers. The rows of results/speed.json:

"step, TASK": the paper's model, loss and optimiser on both sides, taking turns.
    torch_ms, train_ms: the median time per step, once compiled. speedup is their ratio.
    compile_seconds: what the first call of `train` takes beyond a later one.
"step, TASK, our defaults": likewise, with the default layers and the documented loss on our side.

"solved, TASK": the time to a solved model, as medians over the seeds. Solved means, on both sides,
that the model's output rounds to the right whole number on every training and test row. The tests
are (p, p±5) for p to 1e6; `f` with a = ±512; and 50 numbers up to 512.
    ours_steps, ours_seconds, ours_solved: the documented recipe, from a new process, with building
        and compilation, and the seeds that it solved. Except for `a > b` it ends with `harden`,
        whose time counts; ours_solved_before_hardening gives the seeds solved without that.
    paper_steps, paper_seconds_extrapolated: the paper's budget, times the measured time per step.
        The paper gives none for the minimum, so that has the comparison's. speedup is this time
        over ours_seconds. Whether that budget ends in a solved model is not measured here.
    torch_steps_limit, torch_first_solved_step: PyTorch was really run until a check, one every 250
        steps and not timed, found it solved, or to the limit (null). One entry for each seed.
    torch_seconds_run, speedup_if_stopped_early: the time of those runs, and that over ours_seconds.
        This favours PyTorch, which alone stops by the test set. Where most seeds are null, it is
        a lower bound.

"whole recipe, comparison": seed 0 with nothing extrapolated, and `train` with and without XLA.
    torch_fast_*: PyTorch with cross-entropy and Adam at 0.1, stopped by a check every 10 steps.
"""

import statistics
import time
import warnings
from typing import Any

import keras
import torch
import torch._dynamo  # PyTorch's optimisers import it on first use, which must not be timed

import keras_nsr
from benchmarks import eager_torch
from benchmarks.harness import Results
from benchmarks.speed_clock import apart, machine, rounded, seconds
from benchmarks.speed_tasks import TASKS, data, solved

CHECK_EVERY = 250
TORCH_LIMIT = {"comparison": 10_000, "piecewise": 5_000, "minimum": 5_000}


def step(name: str, steps: int, is_default: bool = False) -> dict[str, Any]:
    (x, y), _ = data(name, 0)
    keras.utils.set_random_seed(0)
    torch.manual_seed(0)
    recipe = TASKS[name].ours if is_default else TASKS[name].paper
    model, run = recipe.model(x), eager_torch.trainer(TASKS[name].torch_model(), x, y)

    def train() -> None:
        keras_nsr.train(model, x, y, steps=steps, decay=False, verbose=0)

    first, eager_steps = seconds(train), steps // 10
    run(10)
    turns = [(seconds(run, eager_steps) / eager_steps, seconds(train) / steps) for _ in range(5)]
    theirs, ours = map(statistics.median, zip(*turns, strict=True))
    return {
        "torch_ms": rounded(1e3 * theirs),
        "train_ms": rounded(1e3 * ours),
        "speedup": rounded(theirs / ours),
        "compile_seconds": rounded(first - ours * steps),
    }


def our_recipe(name: str, seed: int, jit_compile: bool | None = None) -> tuple[float, bool, bool]:
    """The time, whether the model is solved, and whether the soft one is."""
    (x, y), _ = sets = data(name, seed)
    recipe, start = TASKS[name].ours, time.process_time()
    keras.utils.set_random_seed(seed)
    model = recipe.model(x)
    keras_nsr.train(model, x, y, steps=recipe.steps, jit_compile=jit_compile, verbose=0)
    final = keras_nsr.harden(model, x) if recipe.harden else model
    return time.process_time() - start, solved(final, sets), solved(model, sets)


def torch_recipe(
    name: str, seed: int, limit: int, stop: bool, every: int = CHECK_EVERY, *recipe: Any
) -> tuple[float, bool, int]:
    """The time, whether the model is solved, and the steps taken."""
    (x, y), _ = sets = data(name, seed)
    torch.manual_seed(seed)
    model = TASKS[name].torch_model()
    run, spent, steps, done = eager_torch.trainer(model, x, y, *recipe), 0.0, 0, False
    while steps < limit and not (stop and done):
        spent += seconds(run, every)
        steps += every
        done = solved(lambda rows: eager_torch.predict(model, rows), sets)
    return spent, done, steps


def time_to_solve(name: str, seeds: range, limit: int) -> dict[str, Any]:
    ours, theirs = [], []
    for seed in seeds:
        ours.append(apart(our_recipe, name, seed))
        theirs.append(apart(torch_recipe, name, seed, limit, True))
    our_time, their_time = (statistics.median(run[0] for run in side) for side in (ours, theirs))
    whole = TASKS[name].paper.steps * statistics.median(spent / steps for spent, _, steps in theirs)
    before = {"ours_solved_before_hardening": sum(soft for _, _, soft in ours)}
    return {
        "seeds": len(seeds),
        "ours_steps": TASKS[name].ours.steps,
        "ours_seconds": rounded(our_time),
        "ours_solved": sum(done for _, done, _ in ours),
        **(before if TASKS[name].ours.harden else {}),
        "paper_steps": TASKS[name].paper.steps,
        "paper_seconds_extrapolated": rounded(whole),
        "speedup": rounded(whole / our_time),
        "torch_steps_limit": limit,
        "torch_first_solved_step": [steps if done else None for _, done, steps in theirs],
        "torch_seconds_run": rounded(their_time),
        "speedup_if_stopped_early": rounded(their_time / our_time),
    }


def whole_recipe(name: str, steps: int) -> dict[str, Any]:
    theirs, done, _ = apart(torch_recipe, name, 0, steps, False)
    row = {"paper_steps": steps, "paper_seconds": rounded(theirs), "paper_solved": done}
    for suffix, jit_compile in {"": None, "_with_xla": True}.items():
        ours, done, _ = apart(our_recipe, name, 0, jit_compile)
        row[f"ours_seconds{suffix}"], row[f"ours_solved{suffix}"] = rounded(ours), done
        row[f"speedup{suffix}"] = rounded(theirs / ours)
    fast, done, _ = apart(torch_recipe, name, 0, steps, True, 10, "bce", 0.1)
    row["torch_fast_seconds"], row["torch_fast_solved"] = rounded(fast), done
    row["torch_fast_speedup"] = rounded(theirs / fast)
    return row


if __name__ == "__main__":
    warnings.simplefilter("ignore", keras_nsr.HardeningWarning)  # `solved` checks the labels
    results = Results("speed", __doc__)
    torch.set_num_threads(1)
    results.measure("machine", machine)
    for name in ["comparison"] if results.quick else TASKS:
        steps = 200 if results.quick else 2_000
        results.measure(f"step, {name}", apart, step, name, steps)
        results.measure(f"step, {name}, our defaults", apart, step, name, steps, True)
        limit = CHECK_EVERY if results.quick else TORCH_LIMIT[name]
        results.measure(f"solved, {name}", time_to_solve, name, results.seeds(3), limit)
    steps = CHECK_EVERY if results.quick else TASKS["comparison"].paper.steps
    results.measure("whole recipe, comparison", whole_recipe, "comparison", steps)
