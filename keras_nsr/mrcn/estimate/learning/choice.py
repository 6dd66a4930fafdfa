"""Which machine a search ends with: a good one, and if possible one that has a table."""

from keras_nsr.mrcn.estimate.learning.polish import polish
from keras_nsr.mrcn.estimate.learning.search import Search
from keras_nsr.mrcn.estimate.learning.validation import Candidate, validate
from keras_nsr.mrcn.estimate.measure import GOOD_ERROR_RATE
from keras_nsr.mrcn.estimate.tables.extraction import NoTable, can_have_a_table, extracted

_UPDATES_FOR_A_TABLE = 3_000  # that other starts get, once a good machine has proved to have none


def best_candidate(search: Search) -> Candidate:
    """Polishes trials until one is good. If none was nearly right, takes the lowest loss."""
    candidates = []
    for trial in search.nearly_right_trials():
        candidates.append(candidate := polish(search, trial))
        if candidate.error_rate > GOOD_ERROR_RATE:
            continue
        try:
            candidate.table = extracted(candidate.machine, search.data, search.report)
        except NoTable as reason:
            candidate.why_no_table = str(reason)
        if candidate.table or search.updates_left <= 0 or not can_have_a_table(candidate.machine):
            return candidate
        search.updates_left = min(search.updates_left, _UPDATES_FOR_A_TABLE)
    if candidates:
        return min(candidates, key=lambda candidate: candidate.error_rate)
    trial = min(search.unfinished, key=lambda trial: trial.loss)
    return validate(search, trial, trial.machine())
