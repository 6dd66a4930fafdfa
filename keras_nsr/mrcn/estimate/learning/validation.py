"""Counting a trial's steps on fresh examples, and hardening it to stop by their law."""

from dataclasses import dataclass

import sympy

from keras_nsr.complexity.fit import ComplexityFit
from keras_nsr.mrcn.estimate.data.dataset import CASES
from keras_nsr.mrcn.estimate.learning.search import Search, Trial
from keras_nsr.mrcn.estimate.learning.step_law import step_law
from keras_nsr.mrcn.estimate.measure import GOOD_ERROR_RATE, Profile
from keras_nsr.mrcn.estimate.tables.symbol_table import SymbolTable
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.layer import MRCN

_LENGTHS_FOR_A_LAW = 3  # a line goes through any two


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
    table: SymbolTable | None = None
    why_no_table: str = "the machine makes too many mistakes."


def validate(search: Search, trial: Trial, soft: MRCN) -> Candidate:
    """Measures and hardens `soft`, which holds the latest weights of `trial`."""
    data = search.data
    profiles = search.quick_profiles(soft, trial.budget_at)  # enough for the shorter lengths
    for n in data.lengths:
        profiles[n] = Profile.of(soft, data.training(n, CASES), trial.budget_at[n])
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
