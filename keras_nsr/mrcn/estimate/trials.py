"""Training one MRCN, a *trial*, to hold the right answer throughout a window of steps.

It trains a *stint* of 300 updates at a time. An *error rate* is the share of cases whose output is
not exactly right.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr.complexity.parse import N
from keras_nsr.mrcn.estimate.data import Batch, Dataset
from keras_nsr.mrcn.estimate.profile import Profile
from keras_nsr.mrcn.estimate.scoring import Report
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import BACK, FORWARD, STAY
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.training.train import train

ONE_PASS = 0  # the level of the tightest budget
TWO_PASSES = 1
_SPARE_STEPS = 2  # so that a head may wait or turn

# The constants are settings, not derived values. `python -m benchmarks.mrcn` judges a change.
TRAINING_EXAMPLES = 120_000
BATCH_SIZE = 32
STATE_GRID = 1.0  # for polishing, unless the user has fixed one
_QUICK_CASES = 250  # of each length, in a quick measure
_QUICK_MARGIN = 0.01  # of those cases, which may come right later than the counted step
STINT = 300  # updates in one call to `train`; another number would compile again
LEARNING_RATE = 0.01
_LAST_ENTRIES = 7  # of the 20 in `train`'s history: a stint's loss is that of its last third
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


@dataclass(frozen=True)
class CellOptions:
    """The options of `MRCNCell` that a user may fix. `None` leaves one to the search."""

    units: int
    read_heads: Sequence[int] | None
    write_heads: int
    registers: int
    addressing: str
    output_heads: int
    in_place: bool
    directions: Sequence[int] | None
    state_grid: float | None


class Design(NamedTuple):
    """What a group of starts share. They differ in their heads' directions."""

    level: int  # of the budget
    read_heads: tuple[int, ...]


def budget_of(level: int, output_length: sympy.Expr) -> sympy.Expr:
    """One pass; then one to read and one to write; then twice as many steps at each level."""
    if level == ONE_PASS:
        return sympy.Max(N, output_length) + _SPARE_STEPS
    return 2 ** (level - TWO_PASSES) * (N + output_length + _SPARE_STEPS)


class Window(NamedTuple):
    """The steps, counted from 1, after each of which the answer should be right."""

    first: int
    last: int


@dataclass
class Checkpoint:
    """How far one set of weights has come.

    Attributes:
        weights: The machine's.
        on_grid: Whether it trains with its state rounded.
        optimizer: The optimiser's variables, or `None` before the first update.
        losses: For each stint, the cross-entropy at the window's last step.
    """

    weights: list[np.ndarray]
    on_grid: bool
    optimizer: list[np.ndarray] | None = None
    losses: list[float] = field(default_factory=list)


class Learner:
    """One compiled training loop, for any checkpoint that fits `machine`, on its grid or off it.

    Args:
        machine: The soft machine into which checkpoints are loaded.
        steps: The most that it runs. No window may end later.
    """

    def __init__(self, machine: MRCN, steps: int) -> None:
        self.machine = machine
        self._model = WindowLoss(machine, steps)
        optimizer = keras.optimizers.Adam(LEARNING_RATE, global_clipnorm=1.0)
        self._model.compile(optimizer, _loss, metrics=[_last_step_loss], auto_scale_loss=False)
        optimizer.build(machine.trainable_variables)
        self._unused_optimizer = self._optimizer_values()

    def advance(
        self,
        checkpoint: Checkpoint,
        data: Batch,
        windows: Mapping[int, Window],
        rates: Iterable[float],
        rng: np.random.Generator,
    ) -> None:
        """Trains one stint at each learning rate, and updates `checkpoint`."""
        optimizer = self._model.optimizer
        self.machine.set_weights(checkpoint.weights)
        optimizer.set_weights(checkpoint.optimizer or self._unused_optimizer)
        window_at = np.zeros((max(windows) + 1, 2), "int32")
        for n, window in windows.items():
            window_at[n] = window
        rows = STINT * BATCH_SIZE
        on_grid = np.full((rows, 1), checkpoint.on_grid, "int32")
        unused_targets = np.zeros(rows, "float32")

        for rate in rates:
            optimizer.learning_rate.assign(rate)
            examples = data.take(rng.integers(len(data.x), size=rows))
            history = train(
                self._model,
                [examples.x, examples.y, window_at[examples.n], on_grid],
                unused_targets,
                steps=STINT,
                batch_size=BATCH_SIZE,
                jit_compile=True,
                seed=0,
                verbose=0,
            )
            losses = history.history[_last_step_loss.__name__]
            checkpoint.losses.append(float(np.mean(losses[-_LAST_ENTRIES:])))

        checkpoint.weights = self.machine.get_weights()
        checkpoint.optimizer = self._optimizer_values()

    def _optimizer_values(self) -> list[np.ndarray]:
        return [np.array(variable) for variable in self._model.optimizer.variables]


class WindowLoss(keras.Model):
    """Gives two columns: each example's loss, and its cross-entropy at the window's last step.

    The loss is half that, and half the mean over the window, which rewards an early answer.
    """

    def __init__(self, machine: MRCN, steps: int) -> None:
        super().__init__(dtype="float32")
        self.machine = machine
        self.steps = steps
        self.built = True

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, y, windows, on_grid = inputs
        first, last = windows[:, :1], windows[:, 1:]
        step = ops.arange(1, self.steps + 1, dtype="int32")
        inside = ops.cast((step >= first) & (step <= last), "float32")
        at_last = ops.cast(step == last, "float32")
        over_window = inside / ops.sum(inside, axis=1, keepdims=True)
        weights = ops.stack([(over_window + at_last) / 2, at_last], axis=-1)
        return self.machine.crossentropy(x, y, weights, on_grid > 0)


def _loss(_: Tensor, outputs: Tensor) -> Tensor:
    return outputs[:, 0]


def _last_step_loss(_: Tensor, outputs: Tensor) -> Tensor:
    return outputs[:, 1]


@dataclass(eq=False)
class Trial:
    """One start, and its training so far.

    Attributes:
        name: For the progress report.
        options: The machine's, with its heads and their directions filled in.
        budget: The steps that it may take, as a formula in `n`.
        windows: For each training length, the steps at which the answer is scored.
        learner: The training loop, which other trials and the polishing share.
        checkpoint: Its own weights and losses.
        machine: The soft machine, with the checkpoint's weights.
    """

    name: str
    options: CellOptions
    budget: sympy.Expr
    windows: dict[int, Window]
    learner: Learner
    checkpoint: Checkpoint
    machine: MRCN

    @property
    def budget_at(self) -> dict[int, int]:
        """`budget` at each training length."""
        return {n: window.last for n, window in self.windows.items()}

    @property
    def loss(self) -> float:
        return self.checkpoint.losses[-1]


class Trainer:
    """Starts trials, trains them on `data`, and counts the updates.

    Args:
        data: The function's examples.
        max_steps: The largest budget, at the greatest length.
        updates: Start nothing new after this many.
        options: What the user has fixed.
        report: Shows a line of progress.

    Attributes:
        examples: The training examples, of all lengths.
        started: How many trials have been started.
        updates_left: What remains of `updates`. Polishing draws on it too.
    """

    def __init__(
        self,
        data: Dataset,
        max_steps: int,
        updates: int,
        options: CellOptions,
        report: Report,
    ) -> None:
        self.data = data
        self.max_steps = max_steps
        self.updates_left = float(updates)
        self.options = options
        self.report = report
        self.started = 0
        self._longest = data.lengths[-1]
        self._learners: dict[tuple[tuple[int, ...], int], Learner] = {}

        self.examples = data.mixed(TRAINING_EXAMPLES)
        stride = max(1, TRAINING_EXAMPLES // (_QUICK_CASES * len(data.training_lengths)))
        self._quick_cases = self.examples.take(slice(None, None, stride))

        self._output_symbols = max(int(self.examples.y.max()) + 1, 2)
        if options.in_place:
            self._output_symbols = max(self._output_symbols, data.symbols)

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

    def train(self, trial: Trial, stints: int) -> int | None:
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
            trial.machine.set_weights(checkpoint.weights)
            done += 1
            self.updates_left -= stint_cost
            self.report(
                f"Searching: {trial.name}, up to {steps} steps, "
                f"{STINT * len(checkpoint.losses)} updates, loss {trial.loss:.3f}"
            )
            if self._is_nearly_right(trial):
                profiles = self.quick_profiles(trial.machine, budget_at)
                return profiles[self._longest].steps_needed(_QUICK_MARGIN)
        return None

    def _is_nearly_right(self, trial: Trial) -> bool:
        if trial.loss < _MEASURE_BELOW_LOSS:
            return self.quick_error_rate(trial.machine, trial.budget_at) <= _NEARLY_RIGHT
        return False

    def has_stalled_close(self, trial: Trial) -> bool:
        """Whether only a lower learning rate is likely to help."""
        losses = trial.checkpoint.losses
        if len(losses) < _STALLED_AFTER_STINTS:
            return False
        stalled = trial.loss > _FALLING * losses[-1 - _STALLED_OVER_STINTS]
        if stalled and trial.loss < _CLOSE_LOSS:
            return self.quick_error_rate(trial.machine, trial.budget_at) <= _CLOSE_ERROR_RATE
        return False

    def new_trial(self, design: Design, directions: tuple[int, ...]) -> Trial:
        self.started += 1
        options = replace(self.options, read_heads=design.read_heads, directions=directions)
        budget = budget_of(design.level, self.data.output_length)
        if sizes.count(budget, self._longest) > self.max_steps:
            budget = sympy.Min(budget, self.max_steps)
        learner = self._learner(design, options)
        machine = self.new_machine(options)
        checkpoint = Checkpoint(machine.get_weights(), on_grid=bool(options.state_grid))
        arrows = "".join(_ARROWS[direction] for direction in directions)
        name = f"start {self.started}, heads {arrows}"
        return Trial(name, options, budget, self._windows(budget), learner, checkpoint, machine)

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
            grid = STATE_GRID if options.state_grid is None else options.state_grid
            machine = self.new_machine(replace(options, state_grid=grid))
            self._learners[key] = Learner(machine, steps)
        return self._learners[key]

    def _steps_allowed(self, level: int) -> int:
        """A level's budget at the greatest length."""
        budget = budget_of(level, self.data.output_length)
        return min(sizes.count(budget, self._longest), self.max_steps)

    def top_level(self) -> int:
        """The first level whose budget reaches `max_steps`."""
        level = 0
        while self._steps_allowed(level) < self.max_steps:
            level += 1
        return level


def _is_falling(losses: list[float]) -> bool:
    return losses[-1] < _FALLING * losses[-2]
