"""From a trial that is nearly right to a machine that makes no mistake on fresh examples.

Polishing goes in rounds. Each trains at a falling learning rate, validates the machine, and adds
its hardest cases to the training examples.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sympy

from keras_nsr.complexity.fit import ComplexityFit
from keras_nsr.mrcn.estimate.batches import in_batches
from keras_nsr.mrcn.estimate.data import CASES, Batch
from keras_nsr.mrcn.estimate.profile import GOOD_ERROR_RATE, Profile, profiles_of
from keras_nsr.mrcn.estimate.scoring import step_law
from keras_nsr.mrcn.estimate.trials import (
    LEARNING_RATE,
    STATE_GRID,
    STINT,
    Checkpoint,
    Trainer,
    Trial,
    Window,
)
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.mrcn.program.program import MachineProgram


class _Round(NamedTuple):
    first_rate: float
    stints: int

    def learning_rates(self) -> np.ndarray:
        """One for each stint, along most of a cosine decay."""
        decay = (1 + np.cos(np.pi * np.linspace(0, _DECAY_END, self.stints))) / 2
        return _LOWEST_RATE + self.first_rate * decay


# The constants are settings, not derived values. `python -m benchmarks.mrcn` judges a change.
_ROUNDS = [
    _Round(LEARNING_RATE, 5),
    _Round(LEARNING_RATE / 2, 6),
    _Round(LEARNING_RATE / 4, 8),
    *[_Round(LEARNING_RATE / 6, 10)] * 4,
]
_LONG_ANSWER = 40  # cells. For a shorter one the rounds are stretched, up to twofold
_LOWEST_RATE = 1e-4
_DECAY_END = 0.9  # short of the end, so that the last stint still learns
_STATE_GRIDS = (STATE_GRID, 0.0)  # whole numbers; then, if that leaves mistakes, no grid
_LENGTHS_FOR_A_LAW = 3  # a line goes through any two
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


@dataclass
class Candidate:
    """A hardened machine, and how it did on the validation examples.

    Attributes:
        machine: The hardened machine.
        profiles: Its mistakes at each training length.
        counts: The steps that it needs at each.
        fit: Their law, or `None` if there is one length.
        error_rate: At the worst of the user's lengths, when the machine stops.
        table: The machine as a table, once one has been extracted.
        why_no_table: The reason, if that has failed.
    """

    machine: MRCN
    profiles: dict[int, Profile]
    counts: dict[int, int]
    fit: ComplexityFit | None
    error_rate: float
    table: MachineProgram | None = None
    why_no_table: str = "the machine makes too many mistakes."


def polish(trainer: Trainer, trial: Trial) -> Candidate:
    """The best candidate that comes of `trial`; on a tie, the one that has trained longest.

    A grid for the LSTM's state comes first, as it keeps the state from drifting on long inputs.
    """
    fixed_grid = trainer.options.state_grid
    grids = _STATE_GRIDS if fixed_grid is None else (fixed_grid,)
    candidates: list[Candidate] = []
    for grid in grids:
        candidates += _polish_on_grid(trainer, trial, grid, may_give_up=grid != grids[-1])
        if candidates and candidates[-1].error_rate == 0:
            break
    return min(reversed(candidates), key=lambda candidate: candidate.error_rate)


def _polish_on_grid(
    trainer: Trainer, trial: Trial, grid: float, *, may_give_up: bool
) -> list[Candidate]:
    """One candidate for each round, or none if it gives up. `trial` is left as it was."""
    budget_at = trial.budget_at
    soft = trainer.new_machine(replace(trial.options, state_grid=grid))
    checkpoint = Checkpoint(trial.checkpoint.weights, grid > 0, trial.checkpoint.optimizer)
    examples = trainer.examples
    profiles = trainer.quick_profiles(trial.machine, budget_at)
    target_steps = {n: _target_step(profile) for n, profile in profiles.items()}

    candidates: list[Candidate] = []
    for this_round in _rounds(longest_answer=examples.y.shape[1]):
        windows = {n: Window(target_steps[n], budget_at[n]) for n in budget_at}
        trial.learner.advance(
            checkpoint, examples, windows, this_round.learning_rates(), trainer.data.rng
        )
        soft.set_weights(checkpoint.weights)
        trainer.updates_left -= STINT * this_round.stints
        if may_give_up and not candidates and trainer.quick_error_rate(soft, budget_at) > _HOPELESS:
            break

        latest = validate(trainer, trial, soft)
        candidates.append(latest)
        trainer.report(f"Polishing: {latest.error_rate:.3%} of the cases wrong at the worst length")
        error_rates = [candidate.error_rate for candidate in candidates]
        if _is_finished(error_rates, checkpoint.losses[-1], on_grid=grid > 0):
            break

        if latest.fit and latest.fit.exact:
            target_steps = latest.counts
        examples = Batch.join([examples, _hardest_cases(soft, latest)])
    return candidates


def _rounds(longest_answer: int) -> list[_Round]:
    """A short answer teaches less and takes fewer steps, so a round has more of them."""
    stretch = min(max(_LONG_ANSWER / longest_answer, 1), 2)
    return [_Round(first_rate, round(stints * stretch)) for first_rate, stints in _ROUNDS]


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
    profiles = candidate.profiles
    steps = {n: min(candidate.machine.steps_at(n), profiles[n].steps) for n in profiles}
    losses = _losses_after(soft, Batch.join([profile.data for profile in profiles.values()]), steps)
    batches = []
    for n, profile in profiles.items():
        is_mistake = profile.wrong[steps[n] - 1] > 0
        hardness = losses[n] + _MISTAKE_PENALTY * is_mistake
        hardest = np.argsort(-hardness, kind="stable")[: len(hardness) // _HARD_ONE_IN]
        ranks = np.arange(1, len(hardest) + 1)
        copies = np.ceil(_COPIES_OF_HARDEST / np.sqrt(ranks)).astype(int)
        batches.append(profile.data.take(np.repeat(hardest, copies)))
    return Batch.join(batches)


def _losses_after(soft: MRCN, cases: Batch, steps_at: dict[int, int]) -> dict[int, np.ndarray]:
    """For each length `n`, its cases' cross-entropies after `steps_at[n]`."""
    lengths = cases.n
    weights = np.zeros((len(lengths), max(steps_at.values()), 1), "float32")
    for n, steps in steps_at.items():
        weights[lengths == n, steps - 1] = 1
    losses = in_batches(lambda batch: soft.crossentropy(*batch), [*cases, weights])
    return {n: losses[lengths == n, 0] for n in steps_at}


def validate(trainer: Trainer, trial: Trial, soft: MRCN) -> Candidate:
    """Measures and hardens `soft`, which holds the latest weights of `trial`."""
    data = trainer.data
    profiles = trainer.quick_profiles(soft, trial.budget_at)  # enough for the shorter lengths
    fresh = {n: data.training(n, CASES) for n in data.lengths}
    profiles |= profiles_of(soft, fresh, trial.budget_at)
    counts = {n: profile.steps_needed() for n, profile in profiles.items()}

    law_lengths = data.lengths
    if len(law_lengths) < _LENGTHS_FOR_A_LAW:
        law_lengths = data.training_lengths[-_LENGTHS_FOR_A_LAW:]
    writing_steps = data.output_length / soft.cell.write_heads
    fit = step_law({n: counts[n] for n in law_lengths}, writing_steps)

    stop = _when_to_stop(fit, counts, profiles, trial.budget)
    error_rate = max(profiles[n].error_rate_after(sizes.count(stop, n)) for n in data.lengths)
    return Candidate(soft.hardened(steps=stop), profiles, counts, fit, error_rate)


def _when_to_stop(
    fit: ComplexityFit | None,
    counts: dict[int, int],
    profiles: dict[int, Profile],
    budget: sympy.Expr,
) -> sympy.Expr:
    """The law where that is safe. Else `budget`, until which the machine holds its answer."""
    if fit is None:
        (count,) = counts.values()
        return sympy.Integer(count)
    if not fit.exact:
        return budget
    # A short input may need more steps than the law gives it.
    above_law = [count for n, count in counts.items() if count > sizes.count(fit.formula, n)]
    with_floor = sympy.Max(fit.formula, max(above_law, default=1))
    for stop in (fit.formula, with_floor):
        if _is_safe_to_stop(stop, profiles):
            return stop
    return budget


def _is_safe_to_stop(stop: sympy.Expr, profiles: dict[int, Profile]) -> bool:
    """Whether at every length the error rate is then at most about twice its lowest."""
    for n, profile in profiles.items():
        allowed = 2 * profile.error_rates.min() + GOOD_ERROR_RATE
        if profile.error_rate_after(sizes.count(stop, n)) > allowed:
            return False
    return True
