"""Testing the chosen machine on held-out inputs and on longer ones, which never shaped it."""

import time
from collections.abc import Iterator

import keras
import numpy as np

from keras_nsr.mrcn.estimate.data.dataset import Batch, Dataset
from keras_nsr.mrcn.estimate.learning.search import Search
from keras_nsr.mrcn.estimate.learning.validation import Candidate
from keras_nsr.mrcn.estimate.measure import GOOD_ERROR_RATE, score
from keras_nsr.mrcn.estimate.result import Estimate, output_symbols
from keras_nsr.mrcn.machine.layer import MRCN

_VALIDATION_ERROR_RATE = 0.005  # the most that a learned machine may have on those harder cases
_LONG_CASES = 100  # at each doubled length

# The longer checks end where the machine, or the function, would take too long.
_MAX_STEPS = 12_000
_MAX_SECONDS = 10  # for the function's answers at one length
_MAX_SLOWDOWN = 40  # for twice the length; n^5 gives 32
_TIMER_RESOLUTION = 1e-3  # seconds; keeps a quick function's slowdown from being mere noise


def final_estimate(candidate: Candidate, search: Search, check_up_to: int) -> Estimate:
    """Scores `candidate`. If it has learned the function, adds its steps and the longer checks."""
    data, machine = search.data, candidate.machine
    search.report("Scoring on held-out inputs")
    inputs = keras.Input((data.columns, None), dtype="int32", name="symbols")
    scores = {n: score(machine, data.held_out(n)) for n in data.lengths}
    model = keras.Model(inputs, machine(inputs), name="mrcn")
    estimate = Estimate(scores=scores, model=model, starts=search.started)

    # Uniform inputs may hardly ever show a rare answer, such as that a list is sorted.
    if estimate.exact_match < 1 - GOOD_ERROR_RATE or candidate.error_rate > _VALIDATION_ERROR_RATE:
        estimate.failure = (
            f"at its worst length, the best of {search.started} machines gets "
            f"{estimate.exact_match:.2%} of the held-out inputs right, and "
            f"{1 - candidate.error_rate:.2%} of the validation inputs, which are more varied. Try "
            f"another `seed`, more `updates`, a higher `max_steps` than {search.max_steps}, or "
            "fewer `symbols`."
        )
        return estimate

    estimate.fit = candidate.fit
    estimate.steps = {n: candidate.counts[n] for n in data.lengths}
    estimate.wrong_cells = {n: candidate.profiles[n].wrong.mean(axis=1) for n in data.lengths}
    estimate.checked_up_to = data.lengths[-1]
    for cases in _longer_cases(data, machine, check_up_to):
        n = cases.x.shape[2]
        search.report(f"Checking at n = {n}")
        if not np.array_equal(output_symbols(model, cases.x), cases.y):
            estimate.failed_at = n
            break
        estimate.checked_up_to = n
    return estimate


def _longer_cases(data: Dataset, machine: MRCN, up_to: int) -> Iterator[Batch]:
    """Cases at doubling lengths, for as long as the function and the machine can answer them."""
    trained_on = data.lengths[-1]
    previous_seconds = None
    for n in _doublings(trained_on, up_to):
        try:
            if machine.steps_at(n) > _MAX_STEPS:
                return
            cases, seconds = _timed_cases(data, n)
        except (ValueError, TypeError):
            return
        if n > trained_on:  # the first length is there only for its time
            yield cases
        grows_too_fast = previous_seconds is not None and seconds > _MAX_SLOWDOWN * previous_seconds
        if seconds > _MAX_SECONDS or grows_too_fast:
            return
        previous_seconds = seconds


def _doublings(first: int, last: int) -> list[int]:
    lengths = [first]
    while lengths[-1] < last:
        lengths.append(min(2 * lengths[-1], last))
    return lengths


def _timed_cases(data: Dataset, n: int) -> tuple[Batch, float]:
    """Varied cases, two of them extreme, and the seconds that the function took for them."""
    x = data.varied(n, _LONG_CASES)
    x[0] = 0
    x[1] = data.symbols - 1
    began = time.process_time()
    y = data.oracle.answers(x)
    return Batch(x, y), time.process_time() - began + _TIMER_RESOLUTION
