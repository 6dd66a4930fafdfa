"""Finding a program: trials over step budgets, numbers of heads, and the ways that heads walk.

Gradient descent seldom turns a head round, and a generous budget invites a slow program. So trials
start with heads that walk each way, under the tightest budget first.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import sympy

from keras_nsr.complexity.formula.parse import N
from keras_nsr.mrcn.estimate.dataset import Dataset
from keras_nsr.mrcn.estimate.learner import RATE, UPDATES, Learner, Progress, Window
from keras_nsr.mrcn.estimate.measure import Profile
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.layer import MRCN

POOL = 120_000
_CHECKED = 250  # cases a length, in a quick measure
_BATCH = 32
_NEARLY = 0.1  # share of wrong cases at the worst length, below which polishing takes over
_CLOSE = 0.4  # the same, for a trial that has stopped improving
_STILL_FALLING = 0.8  # of the loss, over one call to the learner
_CHECK_BELOW = 1.0  # loss


def budget(level: int, output_length: sympy.Expr) -> sympy.Expr:
    """One pass; then one to read and one to write; then twice as many steps at each level."""
    if level == 0:
        return sympy.Max(N, output_length) + 2
    return 2 ** (level - 1) * (N + output_length + 2)


@dataclass(eq=False)
class Trial:
    """One start, with the machine's options and its budget of steps."""

    name: str
    options: dict[str, Any]
    budget: sympy.Expr
    window: Window
    learner: Learner
    progress: Progress

    @property
    def limits(self) -> dict[int, int]:
        return {n: last for n, (_, last) in self.window.items()}

    def machine(self) -> MRCN:
        """The learner's machine, with this trial's weights."""
        self.learner.machine.set_weights(self.progress.weights)
        return self.learner.machine


class Search:
    """Yields trials that are nearly right, until `updates` are spent."""

    def __init__(
        self,
        data: Dataset,
        max_steps: int,
        updates: int,
        options: dict[str, Any],
        report: Callable[[str], None],
    ) -> None:
        self.data, self.max_steps, self.left, self.report = data, max_steps, float(updates), report
        self.pool = data.mixed(POOL)
        self.sample = self.pool.take(
            slice(None, None, max(1, POOL // (_CHECKED * len(data.trained))))
        )
        alphabet = int(self.pool.y.max()) + 1
        if options.get("in_place"):
            alphabet = max(alphabet, data.symbols)
        self.options = {"symbols": data.symbols, "output_symbols": max(alphabet, 2), **options}
        self.trials: list[Trial] = []
        self.started = 0
        self._learners: dict[Any, Learner] = {}

    def __iter__(self) -> Iterator[Trial]:
        for turn, (level, heads) in enumerate(itertools.cycle(self._designs())):
            yield from self._open(level, heads)
            # A hard function improves slowly, so the best trials so far get more time.
            leaders = sorted(self.trials, key=lambda trial: trial.progress.losses[-1])
            for trial, calls in zip(leaders if turn else [], (10, 4), strict=False):
                if self._pursue(trial, calls) is not None or self._is_stuck_close(trial):
                    self.trials.remove(trial)
                    yield trial
            if self.left <= 0:
                return

    def machine(self, options: dict[str, Any], **more: Any) -> MRCN:
        seed = int(self.data.rng.integers(2**30))
        machine = MRCN(
            self.data.output_length, **{**options, "seed": seed, **more}, dtype="float32"
        )
        machine.build((None, self.data.columns, None))
        return machine

    def _steps(self, level: int) -> int:
        law = budget(level, self.data.output_length)
        return min(sizes.count(law, self.data.lengths[-1]), self.max_steps)

    def _designs(self) -> list[tuple[int, tuple[int, ...]]]:
        """Pairs of a budget's level and the heads on each column, the cheapest first."""
        top = next(level for level in itertools.count() if self._steps(level) == self.max_steps)
        if "read_heads" in self.options:
            return [(level, tuple(self.options["read_heads"])) for level in range(top + 1)]
        pairs = itertools.product(range(top + 1), (1, 2))
        ordered = sorted(pairs, key=lambda pair: pair[0] + 1.5 * pair[1])
        return [(level, (heads,) * self.data.columns) for level, heads in ordered]

    def _directions(self, heads: tuple[int, ...]) -> list[tuple[int, ...]]:
        if "directions" in self.options:
            return [tuple(self.options["directions"])]
        readers = sum(heads) + self.options.get("output_heads", 0)
        alternating = [tuple((1, other)[i % 2] for i in range(readers)) for other in (-1, 0)]
        forward, back = (1,) * readers, (-1,) * readers
        pairs = [(forward, 1), (forward, -1), (back, -1), (back, 1), (alternating[0], 1)]
        if max(heads) > 1 and "read_heads" not in self.options:
            pairs = [(reads, 1) for reads in alternating]
        if self.data.output_length == 1:  # the write head has nowhere to go
            pairs = [(reads, 1) for reads, _ in pairs]
        writers = self.options.get("write_heads", 1)
        return list(dict.fromkeys((*reads, *[write] * writers) for reads, write in pairs))

    def _open(self, level: int, heads: tuple[int, ...]) -> Iterator[Trial]:
        """Tries each start of one design, and yields those that work, the quickest first."""
        found = []
        for index, directions in enumerate(self._directions(heads)):
            if self.left <= 0:
                break
            trial = self._trial(
                level, {**self.options, "read_heads": heads, "directions": directions}
            )
            steps = self._pursue(trial, 2 if index else 5)
            if steps is None:
                self.trials.append(trial)
            elif steps <= self.data.cells(self.data.lengths[-1]) + 1:
                yield trial  # no other start can be much quicker
            else:
                found.append((steps, index, trial))
        yield from (trial for *_, trial in sorted(found))

    def _trial(self, level: int, options: dict[str, Any]) -> Trial:
        self.started += 1
        law = budget(level, self.data.output_length)
        if sizes.count(law, self.data.lengths[-1]) > self.max_steps:
            law = sympy.Min(law, self.max_steps)
        writers = options.get("write_heads", 1)
        last = {n: sizes.count(law, n) for n in self.data.trained}
        # A reward at the very first step possible would teach a head that must wait once to skip
        # the wait on lucky inputs, and such a program never becomes exact.
        window = {n: (min(self.data.cells(n) // writers + 1, t), t) for n, t in last.items()}
        # Compiling takes seconds, so the two tightest budgets share a loop.
        key = (options["read_heads"], horizon := self._steps(max(level, 1)))
        if key not in self._learners:
            self._learners[key] = Learner(self.machine(options), horizon, _BATCH)
        progress = Progress(self.machine(options).get_weights())
        arrows = "".join("<.>"[direction + 1] for direction in options["directions"])
        name = f"start {self.started}, heads {arrows}"
        return Trial(name, options, law, window, self._learners[key], progress)

    def _pursue(self, trial: Trial, calls: int) -> int | None:
        """Trains for `calls`, and on while that pays. Gives the steps, if it is nearly right."""
        losses, longest = trial.progress.losses, self.data.lengths[-1]
        steps = trial.limits[longest]
        while self.left > 0 and (calls > 0 or losses[-1] < _STILL_FALLING * losses[-2]):
            trial.learner.advance(trial.progress, self.pool, trial.window, [RATE], self.data.rng)
            calls -= 1
            self.left -= UPDATES * max(1.0, steps / self._steps(1))
            self.report(
                f"Searching: {trial.name}, up to {steps} steps, "
                f"{UPDATES * len(losses)} updates, loss {losses[-1]:.3f}"
            )
            if losses[-1] < _CHECK_BELOW and self.error(trial.machine(), trial.limits) <= _NEARLY:
                return self.profiles(trial.machine(), trial.limits)[longest].count(0.01)
        return None

    def _is_stuck_close(self, trial: Trial) -> bool:
        """Whether only a lower learning rate is likely to help."""
        losses = trial.progress.losses
        if len(losses) < 15 or not _STILL_FALLING * losses[-5] < losses[-1] < _CHECK_BELOW / 2:
            return False
        return self.error(trial.machine(), trial.limits) <= _CLOSE

    def error(self, machine: MRCN, limits: dict[int, int]) -> float:
        """The share of wrong cases at the worst length, in a quick measure."""
        profiles = self.profiles(machine, limits)
        return max(profiles[n].errors.min() for n in self.data.lengths)

    def profiles(self, machine: MRCN, limits: dict[int, int]) -> dict[int, Profile]:
        """A quick measure, on training examples."""
        return Profile.of(machine, self.sample, max(limits.values())).by_length(limits)
