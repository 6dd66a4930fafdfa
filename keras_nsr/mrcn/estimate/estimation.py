"""From a Python function to a learned machine and its time complexity."""

import itertools
import random
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from keras_nsr._core import checks
from keras_nsr.mrcn.estimate import limits
from keras_nsr.mrcn.estimate.dataset import Batch, Dataset
from keras_nsr.mrcn.estimate.measure import score
from keras_nsr.mrcn.estimate.oracle import Oracle
from keras_nsr.mrcn.estimate.polish import GOOD, Program, polish, validate
from keras_nsr.mrcn.estimate.result import Estimate
from keras_nsr.mrcn.estimate.search import Search, budget
from keras_nsr.mrcn.machine import sizes

_VALID = 0.005  # share of the validation cases that may be wrong
_LONG_CASES = 100
_LONG_STEPS = 12_000
_COSTLIER = 40  # for twice the length; a function that grows faster is not called again


def estimate_complexity(
    function: Callable[..., Sequence[int]],
    *,
    inputs: int = 1,
    lengths: Iterable[int] = range(4, 11),
    symbols: int = 10,
    max_steps: int | None = None,
    seed: int | None = None,
    updates: int = 40_000,
    shorter: bool = True,
    check_up_to: int = 1000,
    verbose: Any = "auto",
    **options: Any,
) -> Estimate:
    """Trains an `MRCN` on `function`'s inputs and outputs, and counts the steps that it takes.

    It searches over budgets of steps, numbers of heads and the ways that they first walk, polishes
    the first program that nearly works, and hardens it. The count at a length is the first step
    at which it is as good as it gets on 10,000 validation cases, to within 0.02% of them and half
    of its remaining errors. The function is learned if, at every length, 99.9% of the held-out
    cases and 99.5% of the validation cases, many of them repetitive, are then exactly right.

    Args:
        function: Takes `inputs` lists of `n` integers below `symbols`, and returns a list of
            integers from 0 to 1023 whose length depends on `n` only. It must be deterministic and
            quick, as it is called some 300,000 times, at other lengths too.
        inputs: The number of lists.
        lengths: The values of `n` to count and score. A fifth of their inputs is held out.
        symbols: From 2 to 1024.
        max_steps: The most steps to allow at the greatest length. By default n² + 2, or four
            times what reading the input and writing the output take, if that is more.
        seed: By default it follows `keras.utils.set_random_seed`.
        updates: Start nothing new after this many updates. Long budgets count for more.
        shorter: Also train on lengths below `lengths`, which speeds learning up.
        check_up_to: Afterwards, test 100 cases at doubling lengths up to this one, or as far as
            12,000 steps reach. They have no part in training or in choosing the machine.
        verbose: 0 is silent, and 1 prints progress. `"auto"` prints it to standard error.
        **options: Options of `MRCNCell` to fix, such as `units` or `output_heads`.

    Returns:
        An `Estimate`. If the function was not learned, it has no formula and a warning says why.

    Raises:
        ValueError: Also if the job would need more than 4 GB.

    Example:

    >>> print(keras_nsr.estimate_complexity(lambda a: a[::-1], seed=0).formula)  # doctest: +SKIP
    n + 1
    """
    oracle = Oracle(function)
    inputs, updates = checks.positive_int("inputs", inputs), checks.positive_int("updates", updates)
    check_up_to = checks.count("check_up_to", check_up_to)
    if max_steps is not None:
        max_steps = checks.positive_int("max_steps", max_steps)
    if verbose not in ("auto", 0, 1):
        raise ValueError(f'`verbose` must be "auto", 0 or 1. Received: verbose={verbose!r}')
    lengths, symbols = limits.checked_lengths(lengths), limits.checked_alphabet(symbols)
    job = limits.Job(inputs, lengths, symbols, limits.checked_options(options, inputs, symbols))
    job.check()

    rng = np.random.default_rng(random.getrandbits(32) if seed is None else seed)
    data = Dataset(
        oracle, inputs, lengths, symbols, checks.flag("shorter", shorter), rng, job.check
    )
    longest, cells = lengths[-1], data.cells(lengths[-1])
    max_steps = max_steps or max(
        longest**2 + 2, sizes.count(budget(3, data.output_length), longest)
    )
    if max_steps * options.get("write_heads", 1) < cells:
        failure = f"writing {cells} outputs takes more than `max_steps`={max_steps}."
        estimate = Estimate(failure=failure)
    else:
        with _progress(verbose) as report:
            search = Search(data, min(max_steps, job.most_steps(cells)), updates, options, report)
            estimate = _scored(_best_program(search), search, check_up_to)
    if not estimate.learned:
        warnings.warn(str(estimate), stacklevel=2)
    return estimate


def _best_program(search: Search) -> Program:
    programs = []
    for trial in search:
        programs.append(polish(search, trial))
        if programs[-1].error <= GOOD:
            break
    if not programs:
        trial = min(search.trials, key=lambda trial: trial.progress.losses[-1])
        return validate(search, trial, trial.machine())
    return min(programs, key=lambda program: program.error)


def _scored(program: Program, search: Search, check_up_to: int) -> Estimate:
    data, machine = search.data, program.machine
    search.report("Scoring on held-out inputs")
    start = keras.Input((data.columns, None), dtype="int32", name="symbols")
    estimate = Estimate(
        scores={n: score(machine, data.held_out(n)) for n in data.lengths},
        model=keras.Model(start, machine(start), name="mrcn"),
        starts=search.started,
    )
    # Uniform inputs may hardly ever show a rare answer, such as that a list is sorted.
    if estimate.exact_match < 1 - GOOD or program.error > _VALID:
        estimate.failure = (
            f"at its worst length, the best of {search.started} machines gets "
            f"{estimate.exact_match:.2%} of the held-out inputs right, and {1 - program.error:.2%} "
            "of the validation inputs, which are more varied. Try another `seed`, more `updates`, "
            f"a higher `max_steps` than {search.max_steps}, or fewer `symbols`."
        )
        return estimate
    estimate.fit, estimate.checked_up_to = program.fit, data.lengths[-1]
    estimate.steps = {n: program.counts[n] for n in data.lengths}
    estimate.wrong_cells = {n: program.profiles[n].wrong.mean(axis=1) for n in data.lengths}
    assert estimate.model is not None
    for batch in _longer(data, machine.steps_at, check_up_to):
        n = batch.x.shape[2]
        search.report(f"Checking at n = {n}")
        found = estimate.model.predict_on_batch(batch.x)
        if (found.max(axis=-1) < 1).any() or not np.array_equal(found.argmax(axis=-1), batch.y):
            estimate.failed_at = n
            break
        estimate.checked_up_to = n
    return estimate


def _longer(data: Dataset, steps_at: Callable[[int], int], limit: int) -> Iterator[Batch]:
    """Cases at doubling lengths, for as long as the function can answer them."""
    n, cost = data.lengths[-1], None
    for doublings in itertools.count():
        try:
            if steps_at(n) > _LONG_STEPS:
                return
            x = data.varied(n, _LONG_CASES)
            x[0], x[1] = 0, data.symbols - 1
            began = time.process_time()
            y = data.oracle.answers(x)
        except (ValueError, TypeError):
            return
        before, cost = cost, time.process_time() - began + 1e-3
        if doublings:
            yield Batch(x, y)
        if n >= limit or cost > 10 or (before and cost > _COSTLIER * before):
            return
        n = min(2 * n, limit)


@contextmanager
def _progress(verbose: Any) -> Iterator[Callable[[str], None]]:
    """On a terminal, one line that changes; elsewhere, a line every ten seconds."""
    stream = sys.stderr if verbose == "auto" else sys.stdout
    began, shown, live = time.monotonic(), -np.inf, stream.isatty()

    def report(text: str) -> None:
        nonlocal shown
        now = time.monotonic() - began
        if verbose and (live or now - shown >= 10):
            shown, line = now, f"{now:4.0f} s  {text}"
            print(
                f"\r{line}\x1b[K" if live else line, end="\n" * (not live), file=stream, flush=True
            )

    report("Calling the function")
    try:
        yield report
    finally:
        if verbose and live:
            print("\r\x1b[K", end="", file=stream, flush=True)
