"""From a trial that is nearly right to a machine that makes no mistake on fresh examples.

Polishing goes in rounds. Each trains at a falling learning rate, validates the machine, and adds
its hardest cases to the training examples.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_nsr.mrcn.estimate.data.dataset import Batch
from keras_nsr.mrcn.estimate.learning.learner import (
    LEARNING_RATE,
    STINT,
    Checkpoint,
    Learner,
    Window,
)
from keras_nsr.mrcn.estimate.learning.search import Search, Trial
from keras_nsr.mrcn.estimate.learning.validation import Candidate, validate
from keras_nsr.mrcn.estimate.measure import GOOD_ERROR_RATE, Profile
from keras_nsr.mrcn.machine.layer import MRCN


class _Round(NamedTuple):
    first_rate: float
    stints: int

    def learning_rates(self) -> np.ndarray:
        """One for each stint, along most of a cosine decay."""
        decay = (1 + np.cos(np.pi * np.linspace(0, _DECAY_END, self.stints))) / 2
        return _LOWEST_RATE + self.first_rate * decay


# The constants are settings, not derived values. `python -m benchmarks.mrcn` judges a change.
_CELLS_IN_A_BATCH = 1280  # of the answers
_SMALLEST_BATCH, LARGEST_BATCH = 32, 64
_ROUNDS = [
    _Round(LEARNING_RATE, 5),
    _Round(LEARNING_RATE / 2, 8),
    _Round(LEARNING_RATE / 3, 12),
    *[_Round(LEARNING_RATE / 4, 12)] * 4,
]
_LOWEST_RATE = 1e-4
_DECAY_END = 0.9  # short of the end, so that the last stint still learns
_STATE_GRIDS = (1.0, 0.0)  # whole numbers; then, if that leaves mistakes, no grid
_MOST_CASES_MARGIN = 0.2  # "most cases" are all but this share

# When to stop. See `_is_finished`.
_ENOUGH_ROUNDS = 4
_IMPROVING = 0.8  # an error rate is improving if it drops to this share of what it was
_FAR_FROM_GOOD = 5 * GOOD_ERROR_RATE
_HOPELESS = 0.02  # an error rate after the first round, at which the next grid gets its turn
_CONFIDENT_LOSS = 2e-4

# Which validation cases join the training examples.
_HARD_ONE_IN = 25
_COPIES_OF_HARDEST = 60  # at each length; the k-th hardest gets 1/√k as many
_MISTAKE_PENALTY = 100  # added to a case's loss, so that real mistakes rank first


def polish(search: Search, trial: Trial) -> Candidate:
    """The best candidate that comes of `trial`; on a tie, the one that has trained longest.

    A grid for the LSTM's state comes first, as it keeps the state from drifting on long inputs.
    """
    fixed_grid = search.options.state_grid
    grids = _STATE_GRIDS if fixed_grid is None else (fixed_grid,)
    candidates: list[Candidate] = []
    for grid in grids:
        candidates += _polish_on_grid(search, trial, grid, may_give_up=grid != grids[-1])
        if candidates and candidates[-1].error_rate == 0:
            break
    return min(reversed(candidates), key=lambda candidate: candidate.error_rate)


def _polish_on_grid(
    search: Search, trial: Trial, grid: float, *, may_give_up: bool
) -> list[Candidate]:
    """One candidate for each round, or none if it gives up. `trial` is left as it was."""
    budget_at = trial.budget_at
    soft = search.new_machine(replace(trial.options, state_grid=grid))
    batch_size = _batch_size(longest_answer=search.examples.y.shape[1])
    learner = Learner(soft, max(budget_at.values()), batch_size)
    checkpoint = Checkpoint(trial.checkpoint.weights, trial.checkpoint.optimizer)
    examples = search.examples
    profiles = search.quick_profiles(trial.machine(), budget_at)
    target_steps = {n: _target_step(profile) for n, profile in profiles.items()}

    candidates: list[Candidate] = []
    for this_round in _ROUNDS:
        windows = {n: Window(target_steps[n], budget_at[n]) for n in budget_at}
        learner.advance(checkpoint, examples, windows, this_round.learning_rates(), search.data.rng)
        search.updates_left -= STINT * this_round.stints
        if may_give_up and not candidates and search.quick_error_rate(soft, budget_at) > _HOPELESS:
            break

        latest = validate(search, trial, soft)
        candidates.append(latest)
        search.report(f"Polishing: {latest.error_rate:.3%} of the cases wrong at the worst length")
        error_rates = [candidate.error_rate for candidate in candidates]
        if _is_finished(error_rates, checkpoint.losses[-1], on_grid=grid > 0):
            break

        if latest.fit and latest.fit.exact:
            target_steps = latest.counts
        examples = Batch.join([examples, _hardest_cases(soft, latest)])
    return candidates


def _batch_size(longest_answer: int) -> int:
    """A long answer teaches more and takes more steps, so a batch holds fewer of them."""
    rows = _CELLS_IN_A_BATCH // longest_answer
    return min(max(rows, _SMALLEST_BATCH), LARGEST_BATCH)


def _target_step(profile: Profile) -> int:
    """When most cases are right, or a step sooner if every cell is written by then.

    A target that is too early does no harm in training, but one that is too late would stay.
    """
    step = profile.steps_needed(_MOST_CASES_MARGIN)
    sooner = step - 1
    if sooner >= 1 and not profile.blank[sooner - 1].any():
        return sooner
    return step


def _is_finished(error_rates: list[float], loss: float, *, on_grid: bool) -> bool:
    """From each round's error rate, and the last loss under the noise of training."""
    latest = error_rates[-1]
    previous = error_rates[-2] if len(error_rates) > 1 else None
    if latest == 0:
        # On a grid, a mistake too rare for one validation to see would still show on long inputs.
        return not on_grid or loss < _CONFIDENT_LOSS or previous == 0

    stalled = previous is not None and latest > _IMPROVING * previous
    if len(error_rates) < _ENOUGH_ROUNDS:
        return stalled and latest > _FAR_FROM_GOOD
    return stalled or latest <= GOOD_ERROR_RATE / 2


def _hardest_cases(soft: MRCN, candidate: Candidate) -> Batch:
    """Copies of the validation's mistakes, and of the cases with the highest loss."""
    batches = []
    for n, profile in candidate.profiles.items():
        steps = min(candidate.machine.steps_at(n), profile.steps)
        is_mistake = profile.wrong[steps - 1] > 0
        hardness = _loss_after(soft, profile.data, steps) + _MISTAKE_PENALTY * is_mistake
        hardest = np.argsort(-hardness, kind="stable")[: len(hardness) // _HARD_ONE_IN]
        ranks = np.arange(1, len(hardest) + 1)
        copies = np.ceil(_COPIES_OF_HARDEST / np.sqrt(ranks)).astype(int)
        batches.append(profile.data.take(np.repeat(hardest, copies)))
    return Batch.join(batches)


def _loss_after(soft: MRCN, cases: Batch, steps: int) -> np.ndarray:
    """Each case's cross-entropy after `steps`."""
    weights = np.zeros((len(cases.x), steps, 1), "float32")
    weights[:, -1] = 1
    return ops.convert_to_numpy(soft.crossentropy(cases.x, cases.y, weights))[:, 0]
