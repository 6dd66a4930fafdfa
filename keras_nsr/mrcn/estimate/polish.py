"""From a program that is nearly right to one that makes no mistake on fresh examples."""

from dataclasses import dataclass

import numpy as np
import sympy
from keras import ops

from keras_nsr.complexity.fit.fitting import ComplexityFit
from keras_nsr.mrcn.estimate.dataset import CASES, Batch
from keras_nsr.mrcn.estimate.law import step_law
from keras_nsr.mrcn.estimate.learner import RATE, UPDATES, Learner, Progress
from keras_nsr.mrcn.estimate.measure import Profile
from keras_nsr.mrcn.estimate.search import Search, Trial
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.layer import MRCN

BATCH = 64
_FINAL_RATE = 1e-4
_ROUNDS = [(RATE, 5), (RATE / 2, 8), (RATE / 3, 12), *[(RATE / 4, 12)] * 4]  # first rate, calls
_ENOUGH = 4  # rounds, unless the program is still improving and not yet good
GOOD = 1e-3  # share of wrong cases
_HOPELESS = 0.02  # share of wrong cases after a round on a grid
_SURE = 2e-4  # loss
_HARD_ONE_IN = 25  # validation cases, which then join the training examples
_COPIES = 60  # of the hardest one at each length


@dataclass
class Program:
    """A hardened machine, and how it did on validation examples."""

    machine: MRCN
    profiles: dict[int, Profile]
    counts: dict[int, int]
    fit: ComplexityFit | None
    error: float  # share of wrong cases at the worst length


def polish(search: Search, trial: Trial) -> Program:
    """Tries a grid for the state, which keeps it from drifting on long inputs; then none."""
    grids = [search.options["state_grid"]] if "state_grid" in search.options else [1.0, 0.0]
    programs: list[Program] = []
    for grid in grids:
        programs += _settle(search, trial, grid, last=grid == grids[-1])
        if programs and not programs[-1].error:
            break
    return min(reversed(programs), key=lambda program: program.error)


def _settle(search: Search, trial: Trial, grid: float, last: bool) -> list[Program]:
    data, limits = search.data, trial.limits
    options = {**trial.options, "state_grid": grid}
    learner = Learner(search.machine(options), max(limits.values()), BATCH)
    progress, pool = Progress(trial.progress.weights, trial.progress.optimizer), search.pool
    quick = search.profiles(trial.machine(), limits)
    first = {n: _hoped_for(profile) for n, profile in quick.items()}
    programs: list[Program] = []
    for rate, calls in _ROUNDS:
        share = (1 + np.cos(np.pi * np.linspace(0, 0.9, calls))) / 2
        window = {n: (first[n], limits[n]) for n in limits}
        learner.advance(progress, pool, window, _FINAL_RATE + rate * share, data.rng)
        search.left -= UPDATES * calls
        if not (last or programs) and search.error(learner.machine, limits) > _HOPELESS:
            break
        program = validate(search, trial, learner.machine)
        search.report(f"Polishing: {program.error:.3%} of the cases wrong at the worst length")
        programs.append(program)
        if _is_finished([p.error for p in programs], progress.losses[-1], bool(grid)):
            break
        if program.fit and program.fit.exact:
            first = program.counts
        pool = Batch.join([pool, _hardest(learner.machine, program)])
    return programs


def _is_finished(errors: list[float], loss: float, on_grid: bool) -> bool:
    """From each round's share of wrong cases, and the last loss under the noise of training."""
    *earlier, error = errors
    if not error:
        # A mistake too rare for the validation to see would still show on long inputs.
        return not on_grid or loss < _SURE or earlier[-1:] == [0]
    late = len(errors) >= _ENOUGH
    stalled = bool(earlier) and error > 0.8 * earlier[-1]
    return (late and error <= GOOD / 2) or (stalled and (late or error > 5 * GOOD))


def _hardest(soft: MRCN, program: Program) -> Batch:
    """Copies of the validation's mistakes, and of the cases with the highest loss."""
    parts = []
    for n, profile in program.profiles.items():
        steps = min(program.machine.steps_at(n), len(profile.wrong))
        weights = np.zeros((len(profile.data.x), steps, 1), "float32")
        weights[:, -1] = 1
        loss = ops.convert_to_numpy(soft.crossentropy(*profile.data, weights))[:, 0]
        ranked = np.argsort(-(loss + 100 * (profile.wrong[steps - 1] > 0)))
        hardest = ranked[: len(ranked) // _HARD_ONE_IN]
        # The harder a case, the more copies.
        copies = np.ceil(_COPIES / np.sqrt(np.arange(1, len(hardest) + 1))).astype(int)
        parts.append(profile.data.take(np.repeat(hardest, copies)))
    return Batch.join(parts)


def _hoped_for(profile: Profile) -> int:
    """When most cases are right, or a step sooner if every cell is written by then.

    A count that is too low does no harm in training, but one that is too high would stay.
    """
    count = profile.count(0.2)
    return count - 1 if count > 1 and not profile.blank[count - 2].any() else count


def validate(search: Search, trial: Trial, soft: MRCN) -> Program:
    """Counts the steps on fresh training examples, and sets the machine to stop by their law."""
    data = search.data
    profiles = search.profiles(soft, trial.limits)  # enough for the shorter lengths
    profiles |= {
        n: Profile.of(soft, data.training(n, CASES), trial.limits[n]) for n in data.lengths
    }
    counts = {n: profile.count() for n, profile in profiles.items()}
    fitted = data.lengths if len(data.lengths) > 2 else data.trained[-3:]
    fit = step_law({n: counts[n] for n in fitted}, data.output_length / soft.cell.write_heads)

    def errors(law: sympy.Expr) -> dict[int, float]:
        steps = {n: sizes.count(law, n) for n in profiles}
        return {
            n: profile.errors[steps[n] - 1] if steps[n] <= len(profile.errors) else 1.0
            for n, profile in profiles.items()
        }

    # The machine was trained to hold its answer until the end of its budget.
    stop = trial.budget
    if fit and fit.exact:
        least = max((c for n, c in counts.items() if c > sizes.count(fit.formula, n)), default=1)
        for law in (sympy.Max(fit.formula, least), fit.formula):
            if all(e <= 2 * profiles[n].errors.min() + 1e-3 for n, e in errors(law).items()):
                stop = law
    elif not fit:
        stop = sympy.Integer(counts[fitted[0]])
    machine = soft.hardened(steps=stop)
    return Program(machine, profiles, counts, fit, max(errors(stop)[n] for n in data.lengths))
