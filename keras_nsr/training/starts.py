"""Many starts, of which the one whose hardened form fits the data best is kept."""

import math
import statistics
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
from keras import tree

from keras_nsr._core.failure import HardeningWarning
from keras_nsr._core.random_state import own_random_state
from keras_nsr._keras import all_layers
from keras_nsr.harden.finding import Finding
from keras_nsr.harden.harden import Hardener
from keras_nsr.harden.labels import Misfit
from keras_nsr.routine.layer import Exact
from keras_nsr.search.regression import share_by_chance
from keras_nsr.training.data import Data
from keras_nsr.training.plan import Plan, Report, Run
from keras_nsr.training.program_data import program_data
from keras_nsr.training.program_starts import candidates
from keras_nsr.training.restarts import Restarter, State, restore, state_of

# The starts made so far, and the history of the one that is now in the model, unless it is dropped.
Attempt: TypeAlias = tuple[int, keras.callbacks.History | None]

_JUDGED_ROWS = 20_000
_TRIAL_ROWS = 32
_CHECKPOINTS = (0.25, 0.5)  # shares of a start's steps, at which it may be dropped
_PEERS = 4  # earlier starts that it takes to call one poor
_HOPELESS = Misfit(share_wrong=1.0, mean_error=math.inf)


class Score(NamedTuple):
    """Of a start's hardened form: how it fits the labels, and the length of its formulas."""

    finding: Finding = Finding(_HOPELESS, _HOPELESS, fits=False)
    size: float = math.inf

    @property
    def share_wrong(self) -> float:
        return self.finding.hard.share_wrong

    @property
    def is_final(self) -> bool:
        """Whether no start could do better: it is exact, or all its labels have noise.

        A few mistakes may look like wrong labels, and yet be a case that another start learns.
        """
        return self.finding.fits and not 0 < self.share_wrong < 0.5

    def beats(self, other: "Score", chance: float) -> bool:
        """By its error. If both leave only noise, a share `chance` of that is worth no length."""
        if self.finding.fits != other.finding.fits:
            return self.finding.fits
        error, other_error = self.finding.hard.mean_error, other.finding.hard.mean_error
        is_close = self.finding.fits and abs(error - other_error) <= chance * other_error
        if is_close:
            return (self.size, error) < (other.size, other_error)
        return (error, self.size) < (other_error, other.size)


class _Finished(NamedTuple):
    score: Score
    state: State
    history: keras.callbacks.History


class _Dropped(Exception):
    """The start is not worth its remaining steps."""


def best_of_starts(
    model: keras.Model,
    data: Data,
    run: Run,
    plan: Plan,
    rng: np.random.Generator,
    bar: keras.utils.Progbar,
) -> keras.callbacks.History:
    """Leaves the best start in `model`, after an interrupt too, and gives its history."""
    if data.parts[2:] and not any(weights.any() for weights in tree.flatten(data.parts[2])):
        raise ValueError("`sample_weight` is zero everywhere, so no start can be judged.")
    judged = data.with_weight().sample(_JUDGED_ROWS)
    judge = _Judge(model, judged)
    if (task := program_data(model, judged)) is None:
        attempts = _one_by_one(model, data, plan, run, rng)
    else:
        history_of = partial(_evaluated, model, judged, plan)
        attempts = ((made, history_of()) for made in candidates(model, task, plan, run, rng))
    bar.stateful_metrics.add("error")
    best = _Finished(Score(), [], keras.callbacks.History())  # until the first start has finished
    try:
        for made, history in attempts:
            if history is not None:
                score = judge.score()
                if not best.state or not score.share_wrong or score.beats(best.score, judge.chance):
                    best = _Finished(score, state_of(model), history)
            if best.score.is_final:
                break
            bar.update(made, [("error", best.score.finding.hard.mean_error)], finalize=False)
    finally:
        restore(best.state)
    bar.update(made, [("error", best.score.finding.hard.mean_error)], finalize=True)
    if not best.score.finding.fits:
        warnings.warn(
            f"None of the {made} starts fits the labels. Hardened, the best one "
            f"{best.score.finding.shortfall()} Check the labels, or try more starts, more steps "
            "or a larger model.",
            HardeningWarning,
            stacklevel=3,
        )
    best.history.params.update(starts=made, share_wrong=best.score.share_wrong)
    model.history = best.history
    return best.history


def _one_by_one(
    model: keras.Model, data: Data, plan: Plan, run: Run, rng: np.random.Generator
) -> Iterator[Attempt]:
    with own_random_state(0):
        restarter = Restarter(model)
    race = _Race(plan.steps)
    for start in range(1, plan.starts + 1):
        if start > 1:
            with own_random_state(int(rng.integers(2**32))):
                restarter.restart()
        history = None
        with suppress(_Dropped):
            history = run(model, data, plan, race.watcher())
        yield start, history


def _evaluated(model: keras.Model, data: Data, plan: Plan) -> keras.callbacks.History:
    """A history whose one entry is the model's loss and metrics as it stands."""
    model.reset_metrics()
    history = plan.new_history(model)
    history.on_epoch_end(0, model.test_on_batch(*data.parts, return_dict=True))
    return history


class _Judge:
    """Hardens the model, and compares it with the labels.

    Attributes:
        chance: The share of its error by which a start may be better through luck alone.

    Raises:
        ValueError: At once, if the labels do not fit the model or it cannot be hardened.
    """

    def __init__(self, model: keras.Model, data: Data) -> None:
        self._model, self._data = model, data
        labels = self._hardener().labels
        self.chance = share_by_chance(sum(part.values.size for part in labels))
        with warnings.catch_warnings(action="ignore", category=HardeningWarning):
            Hardener(model, data.sample(_TRIAL_ROWS).x, None, None).copy(use_labels=False)

    def _hardener(self) -> Hardener:
        return Hardener(self._model, self._data.x, self._data.y, self._data.sample_weight)

    def score(self) -> Score:
        if not all(np.isfinite(weight).all() for weight in self._model.get_weights()):
            return Score()
        try:
            with warnings.catch_warnings(action="ignore", category=HardeningWarning):
                copy = self._hardener().copy(use_labels=True)
        except ValueError:  # these weights overflow, say; the model as such can be hardened
            return Score()
        assert copy.finding is not None
        return Score(copy.finding, sum(map(_formula_length, all_layers(copy.model))))


def _formula_length(layer: keras.Layer) -> int:
    if not isinstance(layer, Exact):
        return 0
    return len(layer.formulas) + len(getattr(layer, "steps", ""))


class _Race:
    """The median stopping rule: a start goes on while its loss is in the better half so far."""

    def __init__(self, steps: int) -> None:
        self._checkpoints = [share * steps for share in _CHECKPOINTS]
        self._losses: dict[float, list[float]] = defaultdict(list)

    def watcher(self) -> Report:
        """For one start. It raises `_Dropped`."""
        ahead = list(self._checkpoints)

        def watch(steps_done: int, logs: dict[str, float]) -> None:
            if ahead and steps_done >= ahead[0] and "loss" in logs:
                self._compare(logs["loss"], self._losses[ahead.pop(0)])

        return watch

    def _compare(self, loss: float, earlier: list[float]) -> None:
        loss = math.inf if math.isnan(loss) else loss
        is_poor = len(earlier) >= _PEERS and loss > statistics.median(earlier)
        earlier.append(loss)
        if is_poor:
            raise _Dropped
