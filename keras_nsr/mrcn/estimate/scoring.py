"""Testing the chosen machine on inputs that it was not trained on: held-out and longer ones."""

import keras
import numpy as np

from keras_nsr.complexity.parse import parse
from keras_nsr.harden.model import HardenedModel
from keras_nsr.mrcn.estimate.learning.search import Search
from keras_nsr.mrcn.estimate.learning.validation import Candidate
from keras_nsr.mrcn.estimate.longer import longer_cases
from keras_nsr.mrcn.estimate.measure import GOOD_ERROR_RATE, score
from keras_nsr.mrcn.estimate.result import Estimate, output_symbols
from keras_nsr.mrcn.estimate.tables.extraction import NoTable, checked

_VALIDATION_ERROR_RATE = 0.005  # the most that a learned machine may have on those harder cases
_MOST_STEPS = 12_000  # of one longer check


def final_estimate(candidate: Candidate, search: Search, check_up_to: int) -> Estimate:
    """Scores `candidate`. If it has learned the function, adds its steps and the longer checks."""
    data, machine = search.data, candidate.machine
    search.report("Scoring on held-out inputs")
    inputs = keras.Input((data.columns, None), dtype="int32", name="symbols")
    scores = {n: score(machine, data.held_out(n)) for n in data.lengths}
    model = HardenedModel(inputs, machine(inputs), name="mrcn")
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
        estimate.why_no_program = "the function was not learned."
        return estimate

    estimate.fit = candidate.fit
    estimate.steps = {n: candidate.counts[n] for n in data.lengths}
    estimate.wrong_cells = {n: candidate.profiles[n].wrong.mean(axis=1) for n in data.lengths}
    estimate.trained_from, estimate.checked_up_to = data.training_lengths[0], data.lengths[-1]
    for cases in longer_cases(data, parse(machine.steps.text), check_up_to, _MOST_STEPS):
        n = cases.x.shape[2]
        search.report(f"Checking at n = {n}")
        estimate.record_check(n, np.array_equal(output_symbols(model, cases.x), cases.y))
        if estimate.failed_at:
            break

    if candidate.table is None:
        estimate.why_no_program = candidate.why_no_table
        return estimate
    try:
        estimate.program = checked(candidate.table, data, check_up_to, search.report)
    except NoTable as reason:
        estimate.why_no_program = str(reason)
    return estimate
