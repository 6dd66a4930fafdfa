"""Cases of lengths that training did not have, on which a finished machine or table is checked."""

import time
from collections.abc import Iterator

import sympy

from keras_nsr.mrcn.estimate.data.dataset import Batch, Dataset
from keras_nsr.mrcn.machine import sizes

_MOST_CASES, _FEWEST_CASES = 100, 4  # at each length
_NEXT_LENGTHS = 3  # after the greatest of training, as doubling gives only even ones
_STEPS_A_LENGTH = 1_200_000  # over all its cases

# The checks end where the function would take too long.
_MAX_SECONDS = 10  # for its answers at one length
_MAX_SLOWDOWN = 40  # for twice the length; n^5 gives 32
_TIMER_RESOLUTION = 1e-3  # seconds; keeps a quick function's slowdown from being mere noise


def longer_cases(data: Dataset, steps: sympy.Expr, up_to: int, most_steps: int) -> Iterator[Batch]:
    """At rising lengths, until the function gets slow or `steps` passes `most_steps`.

    A length at which the function raises is left out.
    """
    previous_seconds = None
    for n in _lengths_to_check(data.lengths, up_to):
        try:
            if (count := sizes.count(steps, n)) > most_steps:
                return
            rows = min(max(_STEPS_A_LENGTH // count, _FEWEST_CASES), _MOST_CASES)
            cases, seconds = _timed_cases(data, n, rows)
        except (ValueError, TypeError):
            continue
        yield cases
        grows_too_fast = previous_seconds is not None and seconds > _MAX_SLOWDOWN * previous_seconds
        if seconds > _MAX_SECONDS or grows_too_fast:
            return
        previous_seconds = seconds


def _lengths_to_check(trained: list[int], up_to: int) -> list[int]:
    """One in each gap between the trained lengths, the next few, and then doublings."""
    lengths = {n + 1 for n in trained}
    lengths |= {trained[-1] + step for step in range(1, _NEXT_LENGTHS + 1)}
    doubled = trained[-1]
    while doubled < up_to:
        doubled = min(2 * doubled, up_to)
        lengths.add(doubled)
    return sorted(n for n in lengths if n <= up_to and n not in trained)


def _timed_cases(data: Dataset, n: int, rows: int) -> tuple[Batch, float]:
    """With the seconds that the function took for them."""
    x = data.extreme(n, rows)
    began = time.process_time()
    y = data.oracle.answers(x)
    return Batch(x, y), time.process_time() - began + _TIMER_RESOLUTION
