"""Whole values for symbols, together with the program that takes them to the labels.

Annealing finds the right program on values that are only roughly right, as it is still the nearest
to the labels. With the program fixed, the labels then give the values. The two take turns.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from keras_nsr.search.programs.annealing import Annealer
from keras_nsr.search.programs.examples import Examples
from keras_nsr.search.programs.layout import CONSTANT, Layout, run, windows
from keras_nsr.search.programs.shortening import rank, shortest
from keras_nsr.search.regression import least_absolute

_DIRECTIONS = 3
_PRIOR_USES = 5  # of a pair of symbols with the mean label, so that a rare pair says little
_TURNS = 3
_NUDGE = 0.25
_NEWTON_STEPS = 4
_ON_A_LATTICE = 0.7  # the least coherence, where 1 is perfect
_LATTICE_TRIALS = 500
_MOSTLY_SUMS = 0.8  # share of the labels


class Solution(NamedTuple):
    """A program with whole weights, the value of each symbol, and how far off the labels are."""

    program: np.ndarray
    values: np.ndarray
    cost: float
    share_wrong: float


@dataclass(frozen=True)
class SymbolExamples:
    """Sequences of symbols, with whole labels.

    Attributes:
        layout: That of the programs.
        symbols: Of shape `(rows, steps, features)`.
        labels: Of shape `(rows, steps, units)`.
        counted: Of shape `(rows, steps)`: whether there is a label.
        count: A number above every symbol.
    """

    layout: Layout
    symbols: np.ndarray
    labels: np.ndarray
    counted: np.ndarray
    count: int

    @cached_property
    def is_read(self) -> np.ndarray:
        """For each step, whether a label comes at it or after it."""
        return before_a_label(self.counted)

    @cached_property
    def uses(self) -> np.ndarray:
        return np.bincount(self.symbols[self.is_read].ravel(), minlength=self.count)

    def with_values(self, values: np.ndarray) -> Examples:
        return Examples.of(self.layout, values[self.symbols], self.labels, self.counted)

    def judged(self, program: np.ndarray, values: np.ndarray) -> Solution:
        examples = self.with_values(values)
        share_wrong = np.count_nonzero(examples.errors(program[None])) / examples.counted.sum()
        return Solution(program, values, float(examples.costs(program[None])[0]), share_wrong)

    def residuals(self, program: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For any values."""
        inputs = windows(values[self.symbols].astype("float64"), self.layout.history)
        with np.errstate(all="ignore"):
            outputs = run(program[None], inputs, self.layout)[0].transpose(2, 0, 1)
        return np.nan_to_num(self.labels - outputs)[self.counted].ravel().clip(-1e30, 1e30)


def before_a_label(counted: np.ndarray) -> np.ndarray:
    return np.flip(np.flip(counted, axis=1).cumsum(axis=1), axis=1) > 0


def random_values(examples: SymbolExamples, count: int, rng: np.random.Generator) -> np.ndarray:
    """So many tables to train from, each along one of the main ways in which the symbols differ.

    Symbols of like value give like labels beside any neighbour. Their mean labels alone would
    mislead, as the lowest and the highest both make for a wide range.
    """
    size = examples.count
    symbols = examples.symbols.reshape(len(examples.symbols), -1)
    is_read = np.repeat(examples.is_read, examples.symbols.shape[-1], axis=1)[:, 1:]
    labels = examples.labels.mean(axis=-1)
    labels = (labels - labels[examples.counted].mean()) * examples.counted
    by_row = np.broadcast_to(labels.sum(axis=1, keepdims=True), is_read.shape)[is_read]
    pairs = (symbols[:, :-1] * size + symbols[:, 1:])[is_read]
    totals, uses = (np.bincount(pairs, w, size**2).reshape(size, size) for w in (by_row, None))
    means = totals / (uses + _PRIOR_USES)

    profiles = np.hstack([means, means.T])
    profiles -= np.average(profiles, axis=0, weights=examples.uses)
    directions = np.linalg.svd(profiles * (examples.uses > 0)[:, None])[0].T[:_DIRECTIONS]
    chosen = np.resize(directions * np.sqrt(np.count_nonzero(examples.uses)), (count, size))
    spread = examples.labels[examples.counted].std()
    signs, shifts = rng.choice([-1, 1], (count, 1)), rng.uniform(0, 1.5, (count, 1))
    return spread * (signs * chosen + shifts)


def summed_values(examples: SymbolExamples) -> Iterator[np.ndarray]:
    """The whole values whose running sum is most of the labels, if there are any.

    Soft programs seldom learn values as uneven as those of coins.
    """
    if examples.labels.shape[-1] > 1:
        return
    by_step = np.eye(examples.count)[examples.symbols].sum(axis=2)
    counts = by_step.cumsum(axis=1)[examples.counted][:, examples.uses > 0]
    labels = examples.labels[examples.counted].ravel()
    values = np.zeros(examples.count)
    values[examples.uses > 0] = found = least_absolute(counts, labels)[0].round()
    if (counts @ found == labels).mean() > _MOSTLY_SUMS:
        yield values


def guesses(learned: np.ndarray, uses: np.ndarray) -> Iterator[np.ndarray]:
    """Whole values, from those that some soft programs have learned, the best program's first.

    A soft program seldom has the loop, but its values come out in order, though shifted, scaled or
    reversed. If they are evenly spaced, their lattice undoes the first two.
    """
    coherence, points = max((_lattice(values, uses) for values in learned), key=lambda x: x[0])
    if coherence >= _ON_A_LATTICE:
        yield points - points[uses > 0].min()
        yield points[uses > 0].max() - points
    yield from learned[:2].round()


def _lattice(values: np.ndarray, uses: np.ndarray) -> tuple[float, np.ndarray]:
    """How near the values are to evenly spaced points, and the number of each one's point."""
    common = values[uses >= 0.1 * uses.max()]
    # Any values lie near some fine lattice, so it has hardly more points than there are values.
    steps = np.linspace(len(common) / 3, 1.25 * len(common), _LATTICE_TRIALS)
    scaled = steps[:, None] * (values - common.min()) / (np.ptp(common) or 1.0)
    waves = np.exp(2j * np.pi * scaled) @ (uses / uses.sum())
    best = np.abs(waves).argmax()
    return float(np.abs(waves[best])), (scaled[best] - np.angle(waves[best]) / (2 * np.pi)).round()


def solved(
    examples: SymbolExamples, programs: np.ndarray, values: np.ndarray, rng: np.random.Generator
) -> Solution:
    """Anneals the `programs` and refits the `values` in turn, for as long as the values change."""
    best = None
    for _ in range(_TURNS):
        program = Annealer(examples.with_values(values), rng).improve(programs).program
        new = _refitted(examples, examples.judged(program, values))
        if best is not None and new.cost >= best.cost:
            break
        best = new
        if not new.share_wrong or np.array_equal(new.values, values):
            break
        programs, values = np.concatenate([[program], programs]), new.values
    assert best is not None
    return best


def _refitted(examples: SymbolExamples, solution: Solution) -> Solution:
    """All values at once by Gauss-Newton, and then each alone, which also moves them past ties."""
    program, values = solution.program, solution.values.astype("float64")
    used = np.flatnonzero(examples.uses)
    nudges = np.eye(examples.count)[used]
    for _ in range(_NEWTON_STEPS if solution.share_wrong else 0):
        residuals = examples.residuals(program, values)
        moved = [examples.residuals(program, values + _NUDGE * nudge) for nudge in nudges]
        slopes = (residuals - np.array(moved)).T / _NUDGE
        values = values + least_absolute(slopes, residuals)[0] @ nudges
        solution = min(solution, examples.judged(program, values.round()), key=_cost)

    while solution.share_wrong:
        before = solution
        for symbol in used:
            present = solution.values
            choices = {*present[used], present[symbol] - 1, present[symbol] + 1}
            changed = (np.where(np.arange(len(present)) == symbol, c, present) for c in choices)
            solution = min(solution, *(examples.judged(program, c) for c in changed), key=_cost)
        if solution is before:
            break
    return solution


def _cost(solution: Solution) -> float:
    return solution.cost


def plainest_values(
    examples: SymbolExamples, found: Solution, rng: np.random.Generator
) -> Solution:
    """With the shift and the sign of the values that give the shortest program.

    Of equals, it takes values that are not negative, and the smallest.
    """
    if found.share_wrong >= 0.5:  # too few labels are met to pin the program down
        return found
    is_met = ~examples.with_values(found.values).errors(found.program[None])[0].any(axis=1).T
    met = replace(examples, counted=examples.counted & is_met)
    used = examples.uses > 0

    def key(solution: Solution) -> tuple[float, ...]:
        length, *others = rank(solution.program, met.with_values(solution.values))
        return (
            length,
            solution.values[used].min().item() < 0,
            *others,
            abs(solution.values[used]).sum(),
        )

    options = [met.judged(*pair) for pair in _equivalents(found, used, examples.layout)]
    best = min(
        (
            option._replace(program=shortest(option.program, met.with_values(option.values)))
            for option in options
            if not option.share_wrong
        ),
        key=key,
    )
    program = Annealer(met.with_values(best.values), rng).improve(best.program[None]).program
    return examples.judged(program, best.values)


def _equivalents(
    found: Solution, used: np.ndarray, layout: Layout
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Other values, each with the program that should make up for them."""
    program, values = found.program, found.values
    yield program, values
    yield program, np.searchsorted(np.unique(values[used]), values).astype(float)  # their ranks
    on_items = program[..., : layout.inputs].sum(axis=-1)
    cancelling = -program[..., CONSTANT][on_items != 0] / on_items[on_items != 0]
    for zero in {values[used].min(), values[used].max(), *cancelling.round().tolist()}:
        for sign in (1, -1):
            moved = program.copy()
            moved[..., CONSTANT] += zero * on_items
            moved[..., : layout.inputs] *= sign
            yield moved, sign * (values - zero)
