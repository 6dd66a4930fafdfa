"""The starts of a compiled model, of which the one whose hardened form fits best is kept."""

import math
import statistics
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import NamedTuple, TypeAlias

import keras
import numpy as np

from keras_nsr._core.failure import HardeningWarning, UntrainedError
from keras_nsr._core.random_state import own_random_state
from keras_nsr._keras import all_layers, own_weights
from keras_nsr.harden.copying import untrained_copy
from keras_nsr.harden.graph import routines_in
from keras_nsr.harden.harden import Hardener, finding_on
from keras_nsr.harden.labels import Finding, Misfit, has_weight, pooled
from keras_nsr.harden.protocol import has_a_reader
from keras_nsr.harden.split import Split
from keras_nsr.search.regression import share_by_chance
from keras_nsr.training.data import Data
from keras_nsr.training.descent import descend
from keras_nsr.training.monitor import Monitor
from keras_nsr.training.plan import Plan
from keras_nsr.training.starts import FoundBy, Starts, StartT

State: TypeAlias = list[tuple[keras.Variable, np.ndarray]]  # variables, each with a value

_JUDGED_ROWS = 20_000
_TRIAL_ROWS = 32
_CHECKPOINTS = (0.25, 0.5)  # shares of a start's steps, at which it may be dropped
_PEERS = 4  # earlier starts that it takes to call one poor
_HOPELESS = Misfit(share_wrong=1.0, mean_error=math.inf)


class Snapshot(NamedTuple):
    """A model as it stood after a start."""

    state: State
    history: keras.callbacks.History


class Score(NamedTuple):
    """Of a start's hardened form.

    Attributes:
        finding: How it fits the labels.
        size: The length of its formulas.
        chance: The share of its error by which it may be better than another through luck alone.
        validation: How it fits the validation data, if there is any.
    """

    finding: Finding = Finding(_HOPELESS, _HOPELESS, fits=False)
    size: float = math.inf
    chance: float = 0.0
    validation: Finding | None = None

    @property
    def is_validated(self) -> bool:
        return self.validation is None or self.validation.fits

    @property
    def share_wrong(self) -> float:
        return self.finding.hard.share_wrong

    @property
    def error(self) -> float:
        return self.finding.hard.mean_error

    @property
    def is_final(self) -> bool:
        """Whether no start could do better: it is exact, or all its labels have noise.

        A few mistakes may look like wrong labels, and yet be a case that another start learns.
        """
        return self.finding.fits and self.is_validated and not 0 < self.share_wrong < 0.5

    def beats(self, other: "Score") -> bool:
        """By its error. If both leave only noise, a lucky share of that is worth no length."""
        is_a_tie = self.finding.fits and other.finding.fits
        if is_a_tie and not (self.is_validated and other.is_validated):
            assert self.validation is not None and other.validation is not None
            return self.validation.hard.mean_error < other.validation.hard.mean_error
        if not self.share_wrong:
            return True
        if self.finding.fits != other.finding.fits:
            return self.finding.fits
        if self.finding.fits and abs(self.error - other.error) <= self.chance * other.error:
            return (self.size, self.error) < (other.size, other.error)
        return (self.error, self.size) < (other.error, other.size)


def judged_rows(data: Data) -> Data:
    """Those by which starts are compared."""
    if not has_weight(data.sample_weight):
        raise ValueError("`sample_weight` is zero everywhere, so no start can be judged.")
    return data.with_weight().sample(_JUDGED_ROWS)


def judged_shapes(data: Data) -> list[Data]:
    """Likewise, for each shape that has any."""
    shapes = [rows for rows in data.shapes if has_weight(rows.sample_weight)]
    return [judged_rows(rows) for rows in shapes or [data]]


def check_hardening(model: keras.Model, judged: Data) -> None:
    """Raises a `ValueError` if the labels do not fit the model, or it cannot be hardened."""
    Hardener(model, judged.x, judged.y, judged.sample_weight)
    with (
        warnings.catch_warnings(action="ignore", category=HardeningWarning),
        suppress(UntrainedError),
    ):
        Hardener(model, judged.sample(_TRIAL_ROWS).x, None, None).copy(use_labels=False)


def score_of(model: keras.Model, judged: Data, validation: Data | None = None) -> Score:
    """Hardens the model as it stands, and compares it with the labels."""
    exact, score = hardened_and_scored(model, judged)
    if exact is None or validation is None:
        return score
    shapes = judged_shapes(validation)
    findings = [finding_on(model, exact, rows.x, rows.y, rows.sample_weight) for rows in shapes]
    return score._replace(validation=pooled(findings))


def hardened_and_scored(model: keras.Model, judged: Data) -> tuple[keras.Model | None, Score]:
    """As `score_of`, with the hardened model if these weights have one."""
    if not all(np.isfinite(weight).all() for weight in model.get_weights()):
        return None, Score()
    try:
        with warnings.catch_warnings(action="ignore", category=HardeningWarning):
            hardener = Hardener(model, judged.x, judged.y, judged.sample_weight)
            copy = hardener.fitted_copy()
    except ValueError:  # these weights overflow, say; the model as such can be hardened
        return None, Score()
    assert copy.finding is not None
    size = sum(routine.length() for routine in routines_in(copy.model))
    labels = sum(part.values.size for part in hardener.labels)
    return copy.model, Score(copy.finding, size, share_by_chance(labels))


class ModelStarts(Starts[StartT, Snapshot, Score]):
    """What `train` does with its starts, however they are proposed and mended."""

    def __init__(
        self,
        model: keras.Model,
        judged: Data,
        plan: Plan,
        rng: np.random.Generator,
        monitor: Monitor | None = None,
    ) -> None:
        super().__init__()
        self.model, self.judged, self.plan, self.rng = model, judged, plan, rng
        self.monitor = monitor or Monitor(model, plan)
        self._bar = self.monitor.progress_bar(plan.starts, "start")
        self._bar.stateful_metrics.add("error")

    def keep_best(self) -> tuple[keras.callbacks.History, Score]:
        """Runs, and leaves the best start in the model, after an interrupt too."""
        try:
            best = self.run()
        finally:
            if self.best is not None:
                restore(self.best.result.state)
        assert best is not None  # as the first start is never dropped
        self.model.history = history = best.result.history
        history.params.update(starts=self.proposed, found_by=best.found_by)
        return history, best.score

    def score(self, result: Snapshot) -> Score:
        restore(result.state)
        return score_of(self.model, self.judged, self.monitor.validation)

    def report(self) -> None:
        if self.best is None:
            return
        is_last = self.is_solved or self.proposed >= self.plan.starts
        self._bar.update(self.proposed, [("error", self.best.score.error)], finalize=is_last)


class OneByOne(ModelStarts[State]):
    """Trains the model itself, first from its own weights and then from new ones.

    Raises:
        ValueError: At once, if the labels do not fit or the model cannot be hardened or restarted.
    """

    def __init__(
        self,
        model: keras.Model,
        data: Data,
        plan: Plan,
        rng: np.random.Generator,
        monitor: Monitor | None = None,
    ) -> None:
        super().__init__(model, judged_rows(data), plan, rng, monitor)
        check_hardening(model, self.judged)
        self._data = data
        self._losses: dict[float, list[float]] = defaultdict(list)  # by checkpoint
        with own_random_state(0):
            self._restarter = Restarter(model, _network_of(model, data))

    def propose(self) -> list[State]:
        if self.proposed == self.plan.starts:
            return []
        if self.proposed:
            with own_random_state(int(self.rng.integers(2**32))):
                self._restarter.restart()
        return [state_of(self.model)]

    def train(self, starts: Sequence[State]) -> list[State]:
        (start,) = starts
        restore(start)
        checkpoints = [share * self.plan.steps for share in _CHECKPOINTS]
        goes_on = True

        def watch(steps_done: int, logs: dict[str, float]) -> bool:
            nonlocal goes_on
            if not report(steps_done, logs):  # it is stopped early, and not dropped
                return False
            if checkpoints and steps_done >= checkpoints[0] and "loss" in logs:
                goes_on = self._keeps_up(logs["loss"], checkpoints.pop(0))
            return goes_on

        with self.monitor.run(shows_steps=False) as report:
            descend(self.model, self._data, self.plan, self.rng, watch)
        return [state_of(self.model)] if goes_on else []

    def _keeps_up(self, loss: float, checkpoint: float) -> bool:
        """The median stopping rule of Golovin et al., "Google Vizier" (2017)."""
        earlier = self._losses[checkpoint]
        loss = math.inf if math.isnan(loss) else loss
        keeps_up = len(earlier) < _PEERS or loss <= statistics.median(earlier)
        earlier.append(loss)
        return keeps_up

    def mend(self, trained: Sequence[State]) -> Iterator[tuple[Snapshot, FoundBy]]:
        """No search mends these."""
        for state in trained:
            yield Snapshot(state, self.model.history), "gradient descent"


def _network_of(model: keras.Model, data: Data) -> list[keras.Layer]:
    """The layers before any `Symbols` or `Numeral`, which take long to train or come trained."""
    return all_layers(Split(model, data.sample(2).x).network) if has_a_reader(model) else []


def state_of(model: keras.Model) -> State:
    """The present values of the model's and the optimiser's variables."""
    variables = [*model.weights, *_variables_of(model.optimizer)]
    return [(variable, np.array(variable.numpy())) for variable in variables]


def restore(state: State) -> None:
    for variable, value in state:
        variable.assign(value)


class Restarter:
    """Draws the trained weights anew, and leaves frozen ones and statistics as they are now.

    The `kept` layers go on from whatever they have learned.

    Raises:
        ValueError: If a layer cannot be made again, or every start would be the same.
    """

    def __init__(self, model: keras.Model, kept: Sequence[keras.Layer] = ()) -> None:
        self._model = model
        self._trained = [pair for pair in _trained_weights(model) if pair[0] not in kept]
        kept_weights = {id(weight) for layer in kept for weight in getattr(layer, "weights", ())}
        self._before = [
            (w, np.array(w.numpy())) for w in model.weights if id(w) not in kept_weights
        ]
        first, second = ([value for _, value in self._drawn()] for _ in range(2))
        if all(map(np.array_equal, first, second)):
            raise ValueError(
                "The model cannot be restarted, as no trainable weight starts at random. "
                "Take the seeds off its initialisers, and pass `seed` to `train` instead."
            )
        self._unused_optimizer = _unused_values(model)

    def restart(self) -> None:
        restore(self._before)
        restore(self._drawn())
        variables = _variables_of(self._model.optimizer)
        values = self._unused_optimizer or [np.zeros_like(v.numpy()) for v in variables]
        restore(list(zip(variables, values, strict=True)))

    def _drawn(self) -> State:
        state = []
        for layer, places in self._trained:
            old, new = own_weights(layer), own_weights(_new_layer(layer))
            state += [(old[place], new[place].numpy()) for place in places]
        return state


def _trained_weights(model: keras.Model) -> list[tuple[keras.Layer, list[int]]]:
    """Each layer that the optimiser trains, with the places of such weights among its own."""
    trained = {id(weight) for weight in model.trainable_weights}
    found = []
    for layer in all_layers(model):
        if hasattr(layer, "keras3_layer"):  # its weights are those of the layer in it
            continue
        # A Keras 2 model lists the `value` of a Keras 3 weight.
        forms = [{id(w), id(w.value)} for w in own_weights(layer)]
        if places := [place for place, ids in enumerate(forms) if ids & trained]:
            found.append((layer, places))
    return found


def _new_layer(layer: keras.Layer) -> keras.Layer:
    problem = (
        f"Cannot restart the layer '{layer.name}' ({type(layer).__name__}). It needs a working "
        "`get_config` and `build`, as for saving."
    )
    try:
        new = untrained_copy(layer)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ValueError(f"{problem} ({error})") from error
    if [w.shape for w in own_weights(new)] != [w.shape for w in own_weights(layer)]:
        raise ValueError(problem)
    return new


def _unused_values(model: keras.Model) -> list[np.ndarray] | None:
    """Of an optimiser like the model's. `None` for Keras 2's legacy ones, which start at zero."""
    optimizer = model.optimizer
    if not hasattr(optimizer, "build"):
        return None
    strategy = getattr(model, "distribute_strategy", None)
    with nullcontext() if strategy is None else strategy.scope():
        unused = type(optimizer).from_config(optimizer.get_config())
        unused.build(model.trainable_variables)
    return [np.array(variable.numpy()) for variable in unused.variables]


def _variables_of(optimizer: keras.Optimizer) -> list[keras.Variable]:
    variables = optimizer.variables
    return variables if isinstance(variables, list) else variables()  # a method in legacy ones
