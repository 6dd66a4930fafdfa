"""Judging either machine: among the starts, on longer inputs, and by the law of its steps."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
import sympy

from keras_nsr.complexity.fit import ComplexityFit, fit_complexity
from keras_nsr.complexity.formula import compute_numpy
from keras_nsr.complexity.parse import parse
from keras_nsr.mrcn.estimate.data import Batch, Dataset
from keras_nsr.mrcn.estimate.result import Estimate, output_symbols
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.mrcn.program.frame import Run

Report: TypeAlias = Callable[[str], None]  # shows a line of progress

# The most steps of one longer check.
_MOST_LSTM_STEPS = 12_000
_MOST_TABLE_STEPS = 110_000
_MOST_VALUE_STEPS = 1_100_000  # n² at 1,000

_MOST_CASES, _FEWEST_CASES = 100, 4  # at each length
_NEXT_LENGTHS = 3  # after the greatest of training, as doubling gives only even ones
_STEPS_A_LENGTH = 1_200_000  # over all its cases

# The checks end where the function would take too long.
_MAX_SECONDS = 10  # for its answers at one length
_MAX_SLOWDOWN = 40  # for twice the length; n^5 gives 32
_TIMER_RESOLUTION = 1e-3  # seconds; keeps a quick function's slowdown from being mere noise

_MAY_SKIP = 2  # of the smallest sizes, which may be quicker than the law
_MUST_KEEP = 4  # sizes that must then remain

# A law is judged at a size far beyond those counted, with slack for its fitted coefficients.
_FAR = 100  # times the greatest size
_LEAST_SHARE_OF_WRITING = 0.8
_MOST_TIMES_WRITING = 100  # or the size cubed, if that is more
_MOST_CELLS_A_STEP = 5  # in a law that grows at all


class Standing(NamedTuple):
    """How a result ranks in a search.

    Attributes:
        error_rate: The share of cases whose output is not exactly right.
        is_final: Whether the search ends with it.
    """

    error_rate: float
    is_final: bool

    def beats(self, other: "Standing") -> bool:
        return self.is_final or self.error_rate < other.error_rate


def verdicts(runs: Iterator[Run | None], cases: Batch) -> Iterator[bool]:
    """For each case, whether its run has the right answer."""
    for run, answer in zip(runs, cases.y, strict=True):
        yield run is not None and run.output == answer.tolist()


def steps_if_right(runs: Iterator[Run | None], cases: Batch) -> list[int] | None:
    """For each case, the last step that changed its output. `None` at the first mistake."""
    counts = []
    for run, answer in zip(runs, cases.y, strict=True):
        if run is None or run.output != answer.tolist():
            return None
        counts.append(run.steps)
    return counts


def not_learned(estimate: Estimate, failure: str) -> Estimate:
    return replace(estimate, failure=failure, why_no_program="the function was not learned.")


def check_longer_inputs(
    estimate: Estimate, data: Dataset, up_to: int, report: Report
) -> dict[int, int]:
    """Notes in `estimate` how far its model and its program stay right. A wrong program goes.

    Returns:
        The program's worst count at each further length at which it was right.
    """
    machine, program = estimate.machine, estimate.program
    counts: dict[int, int] = {}
    estimate.trained_from = data.training_lengths[0]

    def model_is_right(cases: Batch) -> bool:
        return np.array_equal(output_symbols(estimate.model, cases.x), cases.y)

    if isinstance(machine, MRCN):  # an LSTM may drift where its table does not
        longer = _longer_cases(data, parse(machine.steps.text), up_to, _MOST_LSTM_STEPS)
        estimate.checked_up_to, estimate.failed_at = _how_far(model_is_right, longer, data, report)
    if program is None:
        return counts

    def program_is_right(cases: Batch) -> bool:
        if steps := steps_if_right(program.runs(cases.x), cases):
            counts[cases.x.shape[2]] = max(*steps, 1)
        return steps is not None

    most_steps = _MOST_VALUE_STEPS if program.frame.holds_numbers else _MOST_TABLE_STEPS
    longer = _longer_cases(data, program.frame.steps, up_to, most_steps)
    checked_up_to, failed_at = _how_far(program_is_right, longer, data, report)
    if program.frame.holds_numbers:  # its model makes the very same decisions
        estimate.checked_up_to, estimate.failed_at = checked_up_to, failed_at
    if failed_at is None:
        estimate.program = replace(program, checked_up_to=checked_up_to)
    else:
        reason = f"its table fits the lengths of training, but not n = {failed_at}."
        estimate.program, estimate.why_no_program = None, reason
    return counts


def _how_far(
    is_right: Callable[[Batch], bool], longer: Iterator[Batch], data: Dataset, report: Report
) -> tuple[int, int | None]:
    """The length up to which every check passes, and that of the first that fails, if any."""
    checked_up_to = data.lengths[-1]
    for cases in longer:
        n = cases.x.shape[2]
        report(f"Checking at n = {n}")
        if not is_right(cases):
            return min(checked_up_to, n - 1), n
        checked_up_to = max(checked_up_to, n)
    return checked_up_to, None


def _longer_cases(data: Dataset, steps: sympy.Expr, up_to: int, most_steps: int) -> Iterator[Batch]:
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


def step_law(counts: Mapping[int, int], writing_steps: sympy.Expr) -> ComplexityFit | None:
    """The law of `{n: steps}`, or `None` for one size.

    Args:
        counts: The steps that the machine needs at each size.
        writing_steps: The fewest in which the output can be written, as a formula in `n`.
    """
    lengths = sorted(counts)
    if len(lengths) < 2:
        return None

    def fit(kept: list[int], formula: str | None = None) -> ComplexityFit:
        return fit_complexity(kept, [counts[n] for n in kept], formula=formula)

    def is_possible(law: ComplexityFit) -> bool:
        return _is_possible(law, writing_steps, far=_FAR * lengths[-1])

    def allows_every_count(law: ComplexityFit) -> bool:
        return all(counts[n] <= law.predict(n) + 0.5 for n in lengths)

    overall = fit(lengths)
    if not overall.exact:
        for skipped in range(1, min(_MAY_SKIP, len(lengths) - _MUST_KEEP) + 1):
            law = fit(lengths[skipped:])
            if law.exact and is_possible(law) and allows_every_count(law):
                return law
    if is_possible(overall):
        return overall
    growth = writing_steps if writing_steps.free_symbols else "n"
    return fit(lengths, f"a*({growth}) + b")


def _is_possible(law: ComplexityFit, writing_steps: sympy.Expr, far: int) -> bool:
    steps = law.predict(far)
    writing = float(compute_numpy(writing_steps, {"n": far}))
    fewest = _LEAST_SHARE_OF_WRITING * writing
    most = max(far**3, _MOST_TIMES_WRITING * writing)
    # A head moves one cell a step, so nothing lies between a constant and a line.
    constant_or_walks = law.big_o == 1 or steps > far / _MOST_CELLS_A_STEP
    return fewest <= steps <= most and constant_or_walks
