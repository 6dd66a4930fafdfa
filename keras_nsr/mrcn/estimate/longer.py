"""Cases longer than those of training, on which a finished machine or table is checked."""

import time
from collections.abc import Iterator

import sympy

from keras_nsr.mrcn.estimate.data.dataset import Batch, Dataset
from keras_nsr.mrcn.machine import sizes

_MOST_CASES, _FEWEST_CASES = 100, 4  # at each doubled length
_STEPS_A_LENGTH = 1_200_000  # over all its cases

# The checks end where the function would take too long.
_MAX_SECONDS = 10  # for its answers at one length
_MAX_SLOWDOWN = 40  # for twice the length; n^5 gives 32
_TIMER_RESOLUTION = 1e-3  # seconds; keeps a quick function's slowdown from being mere noise


def longer_cases(data: Dataset, steps: sympy.Expr, up_to: int, most_steps: int) -> Iterator[Batch]:
    """At doubling lengths, while the function answers and `steps` stays within `most_steps`."""
    trained_on = data.lengths[-1]
    previous_seconds = None
    for n in _doublings(trained_on, up_to):
        try:
            if (count := sizes.count(steps, n)) > most_steps:
                return
            rows = min(max(_STEPS_A_LENGTH // count, _FEWEST_CASES), _MOST_CASES)
            cases, seconds = _timed_cases(data, n, rows)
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


def _timed_cases(data: Dataset, n: int, rows: int) -> tuple[Batch, float]:
    """With the seconds that the function took for them."""
    x = data.extreme(n, rows)
    began = time.process_time()
    y = data.oracle.answers(x)
    return Batch(x, y), time.process_time() - began + _TIMER_RESOLUTION
