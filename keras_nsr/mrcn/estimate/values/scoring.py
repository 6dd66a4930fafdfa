"""Testing the chosen table on new and on longer lists, and counting its steps."""

from collections.abc import Callable
from dataclasses import replace

import keras
import numpy as np
import sympy

from keras_nsr._core.numerics import widest
from keras_nsr.complexity.fit import ComplexityFit, fit_complexity
from keras_nsr.complexity.parse import N
from keras_nsr.harden.model import HardenedModel
from keras_nsr.mrcn.estimate.data.dataset import Batch
from keras_nsr.mrcn.estimate.learning.step_law import step_law
from keras_nsr.mrcn.estimate.longer import longer_cases
from keras_nsr.mrcn.estimate.measure import Score
from keras_nsr.mrcn.estimate.result import Estimate
from keras_nsr.mrcn.estimate.tables.value_table import ValueTable
from keras_nsr.mrcn.estimate.values.examples import Orderings
from keras_nsr.mrcn.estimate.values.pruning import runs
from keras_nsr.mrcn.estimate.values.search import Found
from keras_nsr.mrcn.machine.values.layer import ValueMachine

_CASES = 2_000  # of each length, or as many as take `_STEPS`
_STEPS = 200_000
_MOST_STEPS = 1_100_000  # of one longer check: n² at 1,000
_FAR = 10_000  # a length at which a law's leading term shows
_NO_LOWER_BOUND = sympy.Integer(1)  # in place, no step need write


def final_estimate(
    found: Found, data: Orderings, check_up_to: int, report: Callable[[str], None]
) -> Estimate:
    """Scores the table. If it has learned the function, adds its steps and the longer checks."""
    table = found.table
    report("Scoring on new inputs")
    estimate = Estimate(model=_model_of(table), starts=found.starts)
    worst, means = {}, {}
    for n in data.lengths:
        rows = int(np.clip(_STEPS // table.steps_at(n), 8, _CASES))
        estimate.scores[n], counts = _measured(table, data.training(n, rows))
        worst[n], means[n] = int(counts.max()), float(counts[data.is_shuffled(rows)].mean())
    if not found.is_exact or estimate.exact_match < 1:
        estimate.failure = (
            f"none of {found.starts} value machines is right on every list in the steps allowed. "
            f"At its worst length, the best gets {estimate.exact_match:.2%}. Try another `seed`, "
            "more `updates`, or more `read_heads`, `write_heads` or `registers`."
        )
        estimate.why_no_program = "the function was not learned."
        return estimate

    estimate.steps, estimate.mean_steps = worst, means
    estimate.fit = _law_of(worst, table)
    estimate.trained_from, estimate.checked_up_to = data.training_lengths[0], data.lengths[-1]
    longer_worst = {}
    for cases in longer_cases(data, table.steps, check_up_to, _MOST_STEPS):
        n = cases.x.shape[2]
        report(f"Checking at n = {n}")
        score, counts = _measured(table, cases)
        has_its_length = cases.y.shape[1] == data.output_length_at(n)
        estimate.record_check(n, has_its_length and score.exact_match == 1)
        if estimate.failed_at:
            estimate.why_no_program = f"its table fails at n = {n}."
            return estimate
        longer_worst[n] = int(counts.max())

    # So few long lists may miss the worst case. They join the law only if it is in doubt.
    if estimate.fit and not _holds(estimate.fit, longer_worst):
        estimate.fit = _law_of(worst | longer_worst, table)
    estimate.program = replace(table, checked_up_to=estimate.checked_up_to)
    return estimate


def _law_of(counts: dict[int, int], table: ValueTable) -> ComplexityFit | None:
    """One that grows no faster than the budget, at which the table stops."""
    law = step_law(counts, _NO_LOWER_BOUND)
    if law is None or law.predict(_FAR) <= table.steps.subs(N, _FAR) + 0.5:
        return law
    return fit_complexity(list(counts), list(counts.values()), formula=f"a*({table.steps}) + b")


def _holds(law: ComplexityFit, counts: dict[int, int]) -> bool:
    """Whether it is exact where it was fitted, and none of these further counts exceeds it."""
    return law.exact and all(count <= law.predict(n) + 0.5 for n, count in counts.items())


def _measured(table: ValueTable, cases: Batch) -> tuple[Score, np.ndarray]:
    """With each case's steps, until the output no longer changes; at least 1."""
    finished = [run for run, _ in runs(table, cases)]
    is_right = np.array([run.output for run in finished]) == cases.y
    shares = float(is_right.all(axis=1).mean()), float(is_right.mean())
    return Score(*shares, len(is_right), is_right.size), np.maximum([r.steps for r in finished], 1)


def _model_of(table: ValueTable) -> keras.Model:
    wiring = table.wiring
    machine = ValueMachine(
        table.output_length,
        steps=table.steps,
        read_heads=wiring.read_heads,
        write_heads=wiring.write_heads,
        registers=wiring.registers,
        states=wiring.states,
        exact=True,
        seed=0,  # so that building it draws nothing from the global generator
        trainable=False,
        dtype="float32",
    )
    inputs = keras.Input((len(wiring.read_heads), None), dtype=widest("float"), name="numbers")
    model = HardenedModel(inputs, machine(inputs), name="value_machine")
    machine.set_weights(table.weights)
    return model
