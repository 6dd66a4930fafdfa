"""Training one start after another, until one is nearly right."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import sympy

from keras_nsr.mrcn.estimate.data.dataset import Dataset
from keras_nsr.mrcn.estimate.learning import starts
from keras_nsr.mrcn.estimate.learning.learner import (
    LEARNING_RATE,
    STINT,
    Checkpoint,
    Learner,
    Window,
)
from keras_nsr.mrcn.estimate.learning.starts import TWO_PASSES, CellOptions, Design
from keras_nsr.mrcn.estimate.measure import Profile
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import BACK, FORWARD, STAY
from keras_nsr.mrcn.machine.layer import MRCN

# The constants are settings, not derived values. `python -m benchmarks.mrcn` judges a change.
TRAINING_EXAMPLES = 120_000
_BATCH_SIZE = 32
_QUICK_CASES = 250  # of each length, in a quick measure
_QUICK_MARGIN = 0.01  # of those cases, which may come right later than the counted step

# The least stints that a trial gets at a time. It goes on while its loss falls.
_FIRST_START_STINTS = 5  # a design's most promising start
_OTHER_START_STINTS = 2
_LEADER_STINTS = (10, 4)  # the best two trials so far, after each design but the first
_FALLING = 0.8  # a loss is falling if it drops below this share of what it was

# A trial is nearly right if its error rate at the worst length is this low.
_NEARLY_RIGHT = 0.1
_MEASURE_BELOW_LOSS = 1.0  # above this, the error rate is not worth measuring

# A trial that has stalled close to the answer is polished too, as that lowers the learning rate.
_STALLED_AFTER_STINTS = 15
_STALLED_OVER_STINTS = 4
_CLOSE_LOSS = 0.5
_CLOSE_ERROR_RATE = 0.4

_ARROWS = {BACK: "<", STAY: ".", FORWARD: ">"}


@dataclass(eq=False)
class Trial:
    """One start, and its training so far.

    Attributes:
        name: For the progress report.
        options: The machine's, with its heads and their directions filled in.
        budget: The steps that it may take, as a formula in `n`.
        windows: For each training length, the steps at which the answer is scored.
        learner: The training loop, which other trials share.
        checkpoint: Its own weights and losses.
    """

    name: str
    options: CellOptions
    budget: sympy.Expr
    windows: dict[int, Window]
    learner: Learner
    checkpoint: Checkpoint

    @property
    def budget_at(self) -> dict[int, int]:
        """`budget` at each training length."""
        return {n: window.last for n, window in self.windows.items()}

    @property
    def loss(self) -> float:
        return self.checkpoint.losses[-1]

    def machine(self) -> MRCN:
        """The learner's machine, with this trial's weights until another trial uses it."""
        self.learner.machine.set_weights(self.checkpoint.weights)
        return self.learner.machine


class Search:
    """Trains trials on `data`, and hands out those that are nearly right.

    Args:
        data: The function's examples.
        max_steps: The largest budget, at the greatest length.
        updates: Start nothing new after this many.
        options: What the user has fixed.
        report: Shows a line of progress.

    Attributes:
        examples: The training examples, of all lengths.
        unfinished: The trials that are not nearly right so far.
        started: How many trials have been started.
        updates_left: What remains of `updates`. Polishing draws on it too.
    """

    def __init__(
        self,
        data: Dataset,
        max_steps: int,
        updates: int,
        options: CellOptions,
        report: Callable[[str], None],
    ) -> None:
        self.data = data
        self.max_steps = max_steps
        self.updates_left = float(updates)
        self.options = options
        self.report = report
        self.unfinished: list[Trial] = []
        self.started = 0
        self._longest = data.lengths[-1]
        self._learners: dict[tuple[tuple[int, ...], int], Learner] = {}

        self.examples = data.mixed(TRAINING_EXAMPLES)
        stride = max(1, TRAINING_EXAMPLES // (_QUICK_CASES * len(data.training_lengths)))
        self._quick_cases = self.examples.take(slice(None, None, stride))

        self._output_symbols = max(int(self.examples.y.max()) + 1, 2)
        if options.in_place:
            self._output_symbols = max(self._output_symbols, data.symbols)

    def nearly_right_trials(self) -> Iterator[Trial]:
        """Goes round the designs until the updates are spent."""
        designs = starts.designs(self.options, self.data.columns, self._top_level())
        for turn, design in enumerate(itertools.cycle(designs)):
            yield from self._try_design(design)
            if turn > 0:
                yield from self._train_leaders()
            if self.updates_left <= 0:
                return

    def new_machine(self, options: CellOptions) -> MRCN:
        """A soft machine with fresh weights. `options` must have its `read_heads` filled in."""
        assert options.read_heads is not None
        machine = MRCN(
            self.data.output_length,
            symbols=self.data.symbols,
            output_symbols=self._output_symbols,
            units=options.units,
            read_heads=options.read_heads,
            write_heads=options.write_heads,
            registers=options.registers,
            addressing=options.addressing,
            output_heads=options.output_heads,
            in_place=options.in_place,
            directions=options.directions,
            state_grid=options.state_grid or 0.0,
            seed=int(self.data.rng.integers(2**30)),
            dtype="float32",
        )
        machine.build((None, self.data.columns, None))
        return machine

    def quick_profiles(self, machine: MRCN, budget_at: Mapping[int, int]) -> dict[int, Profile]:
        """The hardened machine's mistakes at each length, on a few of the training examples."""
        profile = Profile.of(machine, self._quick_cases, max(budget_at.values()))
        return profile.by_length(budget_at)

    def quick_error_rate(self, machine: MRCN, budget_at: Mapping[int, int]) -> float:
        """On those examples, at the worst of the user's lengths and its best step."""
        profiles = self.quick_profiles(machine, budget_at)
        return max(profiles[n].error_rates.min() for n in self.data.lengths)

    def _try_design(self, design: Design) -> Iterator[Trial]:
        """Trains each start of one design. Yields the nearly right ones, the quickest first."""
        walks = starts.directions(self.options, design.read_heads, self.data.output_length)
        fewest_steps = self.data.output_length_at(self._longest)
        slower: dict[Trial, int] = {}
        for index, directions in enumerate(walks):
            if self.updates_left <= 0:
                break
            trial = self._new_trial(design, directions)
            steps = self._train(trial, _FIRST_START_STINTS if index == 0 else _OTHER_START_STINTS)
            if steps is None:
                self.unfinished.append(trial)
            elif steps <= fewest_steps + 1:
                yield trial  # no other start can be much quicker
            else:
                slower[trial] = steps
        yield from sorted(slower, key=lambda trial: slower[trial])

    def _train_leaders(self) -> Iterator[Trial]:
        """A hard function improves slowly, so the best trials so far get more time."""
        ranked = sorted(self.unfinished, key=lambda trial: trial.loss)
        for trial, stints in zip(ranked, _LEADER_STINTS, strict=False):
            nearly_right = self._train(trial, stints) is not None
            if nearly_right or self._has_stalled_close(trial):
                self.unfinished.remove(trial)
                yield trial

    def _train(self, trial: Trial, stints: int) -> int | None:
        """Trains for `stints`, and on while the loss falls.

        Returns:
            As soon as the trial is nearly right, its steps at the greatest length. Else `None`.
        """
        checkpoint, budget_at = trial.checkpoint, trial.budget_at
        steps = budget_at[self._longest]
        # A long budget makes each update slower, so it counts for more.
        stint_cost = STINT * max(1.0, steps / self._steps_allowed(TWO_PASSES))
        done = 0
        while self.updates_left > 0 and (done < stints or _is_falling(checkpoint.losses)):
            trial.learner.advance(
                checkpoint, self.examples, trial.windows, [LEARNING_RATE], self.data.rng
            )
            done += 1
            self.updates_left -= stint_cost
            self.report(
                f"Searching: {trial.name}, up to {steps} steps, "
                f"{STINT * len(checkpoint.losses)} updates, loss {trial.loss:.3f}"
            )
            if self._is_nearly_right(trial):
                profiles = self.quick_profiles(trial.machine(), budget_at)
                return profiles[self._longest].steps_needed(_QUICK_MARGIN)
        return None

    def _is_nearly_right(self, trial: Trial) -> bool:
        if trial.loss < _MEASURE_BELOW_LOSS:
            return self.quick_error_rate(trial.machine(), trial.budget_at) <= _NEARLY_RIGHT
        return False

    def _has_stalled_close(self, trial: Trial) -> bool:
        """Whether only a lower learning rate is likely to help."""
        losses = trial.checkpoint.losses
        if len(losses) < _STALLED_AFTER_STINTS:
            return False
        stalled = trial.loss > _FALLING * losses[-1 - _STALLED_OVER_STINTS]
        if stalled and trial.loss < _CLOSE_LOSS:
            return self.quick_error_rate(trial.machine(), trial.budget_at) <= _CLOSE_ERROR_RATE
        return False

    def _new_trial(self, design: Design, directions: tuple[int, ...]) -> Trial:
        self.started += 1
        options = replace(self.options, read_heads=design.read_heads, directions=directions)
        budget = starts.budget(design.level, self.data.output_length)
        if sizes.count(budget, self._longest) > self.max_steps:
            budget = sympy.Min(budget, self.max_steps)
        learner = self._learner(design, options)
        checkpoint = Checkpoint(self.new_machine(options).get_weights())
        arrows = "".join(_ARROWS[direction] for direction in directions)
        name = f"start {self.started}, heads {arrows}"
        return Trial(name, options, budget, self._windows(budget), learner, checkpoint)

    def _windows(self, budget: sympy.Expr) -> dict[int, Window]:
        """From one step after the output could have been written, to the end of the budget.

        A reward at the very first step possible would teach a head that must wait once to skip the
        wait on lucky inputs, and such a program never becomes exact.
        """
        windows = {}
        for n in self.data.training_lengths:
            writing_steps = self.data.output_length_at(n) // self.options.write_heads
            last = sizes.count(budget, n)
            windows[n] = Window(first=min(writing_steps + 1, last), last=last)
        return windows

    def _learner(self, design: Design, options: CellOptions) -> Learner:
        """Compiling takes seconds, so trials share a loop, and so do the two tightest budgets."""
        steps = self._steps_allowed(max(design.level, TWO_PASSES))
        key = (design.read_heads, steps)
        if key not in self._learners:
            self._learners[key] = Learner(self.new_machine(options), steps, _BATCH_SIZE)
        return self._learners[key]

    def _steps_allowed(self, level: int) -> int:
        """A level's budget at the greatest length."""
        budget = starts.budget(level, self.data.output_length)
        return min(sizes.count(budget, self._longest), self.max_steps)

    def _top_level(self) -> int:
        """The first level whose budget reaches `max_steps`."""
        level = 0
        while self._steps_allowed(level) < self.max_steps:
            level += 1
        return level


def _is_falling(losses: list[float]) -> bool:
    return losses[-1] < _FALLING * losses[-2]
