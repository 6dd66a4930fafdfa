"""Runs a hardened model with other drafts in its layers, and says which drafts are better."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
from keras import tree

from keras_nsr._core.numerics import Tensor, constant, float_dtype
from keras_nsr._core.running import eager_loops, is_concrete, to_numpy
from keras_nsr._keras import all_layers
from keras_nsr.harden.drafts import Constants, Entry, Rules, routine_of
from keras_nsr.harden.labels import Labels, compare, outputs_of, rounding_error
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.values import as_numbers, to_floats
from keras_nsr.search.regression import share_by_chance

Drafts: TypeAlias = dict[Entry, Constants | Rules]

# A revision stops after so many calls of layers, which take a few seconds. A loop over long
# sequences makes many in one trial, and still gets enough trials for a refit.
_CALLS = 1_000
_LEAST_TRIALS = 40
_REMEMBERED = 64  # routines. A trial shares all but one of its drafts with the trial before
_MISROUTED = 3.0  # spreads: about the most that a wrong verdict costs a row


class NotEagerError(Exception):
    """A layer is called inside a traced function, where NumPy cannot stand in for it."""


class Flip(NamedTuple):
    """The opposite verdict, for one output in one call of a layer."""

    entry: Entry
    call: int
    unit: int


@dataclass
class Trial:
    """One run of the model.

    Attributes:
        drafts: What stood in for the layers.
        flip: A verdict that was reversed.
        held: The verdicts that all comparisons had to repeat.
        inputs: For each layer, what each of its calls received.
        verdicts: For each comparison, a table of what each of its calls found.
        errors: For each output of the model, each label's error as a share of their spread, times
            its weight.
        residuals: The signed errors of all labels that are plain numbers, in one vector.
        rounding: The size of residual that the rounding of floats accounts for.
        is_exact: Whether there are labels, and all of them are right.
    """

    drafts: Drafts
    flip: Flip | None = None
    held: dict[Entry, list[np.ndarray]] | None = None
    inputs: dict[Entry, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    verdicts: dict[Entry, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    errors: list[np.ndarray] = field(default_factory=list)
    residuals: np.ndarray = field(default_factory=lambda: np.zeros(0))
    rounding: float = 0.0
    is_exact: bool = False

    def constants(self, entry: Entry) -> Constants:
        draft = self.drafts[entry]
        assert isinstance(draft, Constants)
        return draft

    def rules(self, entry: Entry) -> Rules:
        draft = self.drafts[entry]
        assert isinstance(draft, Rules)
        return draft

    @property
    def all_errors(self) -> np.ndarray:
        return np.concatenate([errors.ravel() for errors in self.errors])

    @property
    def error(self) -> float:
        return float(self.all_errors.mean())

    def errors_at(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """The total error at each position of a layer's input, if the outputs have those."""
        aligned = [errors for errors in self.errors if errors.shape[: len(shape)] == shape]
        if not aligned:
            return None
        return np.sum([errors.reshape(*shape, -1).sum(axis=-1) for errors in aligned], axis=0)


class Judge:
    """Measures drafts against the labels or, without any, against the soft model's outputs.

    Args:
        model: A hardened model that nobody else holds yet.
        x: The inputs.
        targets: For each output, the labels or the soft model's outputs.
        has_labels: Which of the two `targets` holds.
        tolerance: As in `harden`. It applies only without labels.
    """

    def __init__(
        self,
        model: keras.Model,
        x: Any,
        targets: list[Labels],
        has_labels: bool,
        tolerance: float,
    ) -> None:
        self.model = model
        self.x = x
        mean_weight = np.mean([target.weights.mean() for target in targets]) or 1.0
        self.targets = [target._replace(weights=target.weights / mean_weight) for target in targets]
        self.spreads = [_spread(target.values) for target in targets]
        self.has_labels = has_labels
        self.tolerance = 0.0 if has_labels else tolerance
        self._trials = 0
        self._calls = 0
        self._routine_of = lru_cache(_REMEMBERED)(routine_of)
        self._trial = Trial({})  # the one that is being run

    @property
    def is_exhausted(self) -> bool:
        return self._calls > _CALLS and self._trials > _LEAST_TRIALS

    def run(self, drafts: Drafts, *, flip: Flip | None = None, held: Trial | None = None) -> Trial:
        """The model's errors with these drafts.

        Args:
            drafts: One for each entry.
            flip: A verdict to reverse.
            held: An earlier trial, whose verdicts all comparisons are to repeat.

        Raises:
            NotEagerError: If the model does not run its layers eagerly.
        """
        trial = self._trial = Trial(drafts, flip, None if held is None else held.verdicts)
        with eager_loops(), np.errstate(all="ignore"):
            outputs = tree.flatten(outputs_of(self.model, self.x))
            self._score(trial, outputs)
        self._trials += 1
        self._calls += sum(map(len, trial.inputs.values()))
        return trial

    def is_better(self, new: Trial, old: Trial) -> bool:
        """Whether `new` is worth having even if it is no simpler."""
        if not self.has_labels:
            return old.error - new.error > self.tolerance
        if old.is_exact:
            return False
        return new.is_exact or new.error < old.error * (1 - self._chance(old))

    def is_as_good(self, new: Trial, old: Trial, *, reroutes: bool = False) -> bool:
        """Whether `new` is worth having if it is simpler. `reroutes`: its verdicts may differ."""
        if old.is_exact or new.is_exact:
            return new.is_exact
        if self.has_labels:
            return self.is_within_chance(new, old)
        if reroutes:
            return new.error - old.error <= _MISROUTED * self.tolerance
        return self.growth(new, old) <= self.tolerance

    def is_within_chance(self, new: Trial, old: Trial) -> bool:
        """Whether its error is no larger, or only by what other rows might as well undo."""
        return new.error <= old.error * (1 + self._chance(old))

    def growth(self, new: Trial, old: Trial) -> float:
        """The mean rise of the errors that change, so that a rare branch counts in full."""
        changes = new.all_errors - old.all_errors
        return float(changes.sum() / max(1, np.count_nonzero(changes)))

    def _chance(self, trial: Trial) -> float:
        return share_by_chance(len(trial.all_errors))

    @contextmanager
    def standing_in(self, copies: dict[Entry, list[keras.Layer]]) -> Iterator[None]:
        """In the block, these layers hold stand-ins for their routines, and trials can be run.

        A graph layer makes a fixed number of rounds there, as a wrong draft may never settle.
        """
        routines = {layer: layer.routine for layers in copies.values() for layer in layers}
        settling = [x for x in all_layers(self.model) if getattr(x, "until_settled", False)]
        for entry, layers in copies.items():
            stand_in = _StandIn(**vars(entry.layer.routine), compute=partial(self._compute, entry))
            for layer in layers:
                layer.routine = stand_in
        for layer in settling:
            layer.until_settled = False
        try:
            yield
        finally:
            for layer, routine in routines.items():
                layer.routine = routine
            for layer in settling:
                layer.until_settled = True

    def _compute(self, entry: Entry, tensors: Sequence[Tensor]) -> list[Tensor]:
        """One call of a layer, by the routine of its draft in NumPy."""
        if not all(map(is_concrete, tensors)):
            raise NotEagerError(entry.layer.name)
        trial, x = self._trial, np.concatenate(to_numpy(list(tensors)), axis=-1)
        draft, call = trial.drafts[entry], len(trial.inputs[entry])
        trial.inputs[entry].append(x)

        table = x.reshape(-1, x.shape[-1])
        if isinstance(draft, Constants):
            outputs = _outputs(self._routine_of(draft, entry.width), table.astype("float64"))
            dtype = float_dtype(*tensors)
        else:
            if trial.held is None:
                verdicts = draft.verdicts_in(_outputs(self._routine_of(draft, entry.width), table))
            else:
                verdicts = trial.held[entry][call]
            if trial.flip is not None and (trial.flip.entry, trial.flip.call) == (entry, call):
                verdicts = verdicts ^ (np.arange(verdicts.shape[1]) == trial.flip.unit)
            trial.verdicts[entry].append(verdicts)
            outputs, dtype = draft.outputs_for(verdicts), "float32"
        return [constant(column.reshape(*x.shape[:-1], 1), dtype) for column in outputs.T]

    def _score(self, trial: Trial, outputs: list[np.ndarray]) -> None:
        residuals = [np.zeros(0)]
        trial.is_exact = self.has_labels
        for output, target, spread in zip(outputs, self.targets, self.spreads, strict=True):
            values = np.ma.getdata(output)
            if self.has_labels:
                comparison = compare(output, target)
                trial.is_exact &= not comparison.wrong.any()
                if not comparison.are_values:
                    trial.errors.append(_finite(comparison.errors) * comparison.weights)
                    continue
                rounding = float(np.mean(rounding_error(values, target.values) / spread))
                trial.rounding = max(trial.rounding, rounding)
            weights = target.weights * (~np.ma.getmaskarray(output) & np.isfinite(target.values))
            residual = weights * _finite((target.values - values.astype("float64")) / spread)
            trial.errors.append(np.abs(residual))
            residuals.append(residual.ravel())
        trial.residuals = np.concatenate(residuals)


@dataclass(frozen=True, eq=False)
class _StandIn(Routine):
    """Has a routine's inputs and states, and leaves its results to a `Judge`."""

    compute: Callable[[Sequence[Tensor]], list[Tensor]] = field(kw_only=True)

    def run(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return self.compute(tensors)


def _outputs(routine: Routine, table: np.ndarray) -> np.ndarray:
    results = routine.run([np.asfortranarray(table)])
    return np.hstack([to_floats(value, "float64") for value in as_numbers(results, "float64")])


def _spread(target: np.ndarray) -> np.ndarray:
    """Each column's mean distance from its median; for a constant column, its size, or 1."""
    table = np.where(np.isfinite(target), target, 0).astype("float64")
    table = table.reshape(-1, target.shape[-1] if target.ndim > 1 else 1)
    with np.errstate(over="ignore"):
        spread = np.abs(table - np.median(table, axis=0)).mean(axis=0)
    size = np.abs(table).max(axis=0)
    return np.where(spread > 0, spread, np.where(size > 0, size, 1.0))


def _finite(errors: np.ndarray) -> np.ndarray:
    """An error that is not finite becomes a huge one, whose square can still be summed."""
    huge = 1e100
    return np.clip(np.nan_to_num(errors, nan=huge), -huge, huge)
