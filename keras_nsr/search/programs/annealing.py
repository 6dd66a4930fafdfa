"""Simulated annealing over programs with round weights, from near misses to an exact one.

The method is that of Schkufza, Sharma and Aiken, "Stochastic Superoptimization" (2013): random
edits, an energy that adds a program's length to its errors, and a few test cases to which each
counterexample is added. Here many chains run at once, as one array.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from keras_nsr.search.programs.examples import Examples
from keras_nsr.search.programs.layout import CONDITION, CONSTANT, has_threshold
from keras_nsr.search.programs.mutations import Mutator
from keras_nsr.search.programs.shortening import lengths, rank, shortest

# A generation is 512 programs on about 200 labels. With fewer, NumPy's overhead takes the time.
_CHAINS = 32
_CHOICES = 16  # for each chain in each generation: itself, and its mutants
_LABELS = 200
_LEAST_ROWS = 32

# The energy is the logarithm of a cost, so these are shares of that cost. They were tuned on
# carries, remainders and counters.
_TEMPERATURE = 0.012
_PER_BIT = 0.005
_LEAST_COST = 0.05  # added to the cost, so that the logarithm has a floor

# The budget of one call of `improve`, which is a few seconds: about what its starts took to train.
_MOST_GENERATIONS = 400
_MOST_UPDATES = 1e8  # of one register for one row
_GENERATIONS_PER_SET = (
    25  # after which the working set is drawn anew, lest chains learn it by heart
)

_FIRST_STEPS = 6  # of a sequence: the length on which `benchmarks.programs` learns its loops


def first_steps(examples: Examples) -> int:
    """How much of each sequence to learn from at first. Later steps mostly add noise and cost."""
    enough = max(_FIRST_STEPS, examples.layout.history + 2)
    has_early_labels = examples.counted[0].any()
    return min(examples.steps, enough) if has_early_labels else examples.steps


class Annealed(NamedTuple):
    """The best program so far.

    Attributes:
        program: Its weights, on the examples' grid.
        is_exact: Whether it meets every label.
        was_given: Whether one of the programs that were given met the same labels before any edit.
    """

    program: np.ndarray
    is_exact: bool
    was_given: bool


class Annealer:
    """Looks for the shortest program that is right on all the examples.

    Programs are judged on a small working set. One that is right there is tried on all the
    examples, and a row that it gets wrong joins the set.
    """

    def __init__(self, examples: Examples, rng: np.random.Generator) -> None:
        self._examples = examples
        self._rng = rng
        self._exact: np.ndarray | None = None  # the shortest right program so far
        self._chains = np.zeros((0, *examples.layout.shape))
        self._steps = first_steps(examples)
        labels_per_row = max(1, examples.counted[: self._steps, 0, 0].sum())
        self._rows = max(_LEAST_ROWS, _LABELS // (2 * labels_per_row))
        self._hard_rows: list[int] = []

    def improve(self, programs: np.ndarray, budget: float = 1.0) -> Annealed:
        """Anneals the best of `programs`, beside the best chains from earlier calls.

        Args:
            programs: With whole weights, on the examples' grid.
            budget: The share of the usual work after which to give up.
        """
        kept = self._ranked(self._chains)[: _CHAINS // 4] if len(self._chains) else self._chains
        given = self._ranked(programs)[:_CHAINS]
        self._set_chains(np.concatenate([kept, given]))
        are_right = [self._check(program) for program in given[:_CHOICES]]

        updates = _CHAINS * _CHOICES * self._rows * self._steps * self._examples.layout.registers
        generations = budget * min(_MOST_GENERATIONS, _MOST_UPDATES / updates)
        for _ in range(max(1, round(generations / _GENERATIONS_PER_SET))):
            if self._exact is None:
                self._anneal()
        if self._exact is None:
            return self._nearest_miss(given)
        return Annealed(self._shortened(), is_exact=True, was_given=any(are_right))

    def _shortened(self) -> np.ndarray:
        """Anneals the exact program for as long as each working set gives a shorter one."""
        while True:
            before = self._exact
            assert before is not None
            self._set_chains(before[None])
            self._anneal()
            if self._exact is before:
                return before

    def _nearest_miss(self, given: np.ndarray) -> Annealed:
        """The best program, shortened on the labels that it meets, as the others may be wrong."""
        ranked = self._ranked(np.concatenate([self._chains, given]))
        met = self._examples.met_by(ranked[0])
        if met.counted.sum() <= self._examples.counted.sum() / 2:  # too few to pin a program down
            return Annealed(ranked[0], is_exact=False, was_given=False)
        as_good = filter(met.are_met_by, np.unique(ranked[:_CHOICES], axis=0))
        shortened = [shortest(program, met) for program in as_good]
        best = min(shortened, key=lambda program: rank(program, met))
        return Annealed(best, is_exact=False, was_given=any(map(met.are_met_by, given)))

    def _anneal(self) -> None:
        """Some generations, or until there is a new exact program."""
        before = self._exact
        working_set = self._working_set(self._rows)
        mutator = Mutator(working_set, self._rng)
        for _ in range(_GENERATIONS_PER_SET):
            # Each chain moves to one of its choices, by their Boltzmann odds.
            choices = mutator.mutants(np.repeat(self._chains, _CHOICES, axis=0))
            choices[::_CHOICES] = self._chains
            costs = working_set.costs(choices)
            energies = self._energies(choices, costs).reshape(_CHAINS, _CHOICES)
            noise = _TEMPERATURE * self._rng.gumbel(size=energies.shape)
            chosen = _CHOICES * np.arange(_CHAINS) + (energies - noise).argmin(axis=1)
            self._chains = choices[chosen]

            promising = self._shortest_new(self._chains[costs[chosen] == 0])
            if promising is not None and not self._check(promising):
                working_set = self._working_set(self._rows)
            if self._exact is not before:
                return

    def _shortest_new(self, programs: np.ndarray) -> np.ndarray | None:
        """The shortest of them, if it is shorter than the exact program."""
        grid = self._examples.grid
        bits = lengths(programs, grid)
        to_beat = np.inf if self._exact is None else lengths(self._exact, grid) - 1e-6
        return programs[bits.argmin()] if (bits < to_beat).any() else None

    def _check(self, program: np.ndarray) -> bool:
        """Whether it is right on all the examples. It notes the program, or else a hard row."""
        examples = self._examples
        is_wrong = (examples.errors(program[None])[0] != 0).any(axis=1)
        if is_wrong.any():
            step = is_wrong.any(axis=1).argmax()
            self._steps = max(self._steps, step + 1)
            self._hard_rows.append(self._rng.choice(np.flatnonzero(is_wrong[step])))
            return False
        program = shortest(program, examples)
        if self._exact is None or rank(program, examples) < rank(self._exact, examples):
            self._exact = program
        return True

    def _set_chains(self, programs: np.ndarray) -> None:
        self._chains = np.resize(programs, (_CHAINS, *programs.shape[1:]))

    def _ranked(self, programs: np.ndarray) -> np.ndarray:
        sample = self._working_set(8 * self._rows)
        return programs[self._energies(programs, sample.costs(programs)).argsort(kind="stable")]

    def _energies(self, programs: np.ndarray, costs: np.ndarray) -> np.ndarray:
        return np.log(costs + _LEAST_COST) + _PER_BIT * lengths(programs, self._examples.grid)

    def _working_set(self, size: int) -> Examples:
        """Up to half are the latest hard rows, and the others are drawn at random."""
        hard = np.array(self._hard_rows[-size // 2 :], int)
        others = self._rng.integers(self._examples.rows, size=size - len(hard))
        return self._examples.part(np.concatenate([hard, others]), self._steps)


def with_thresholds_tuned(program: np.ndarray, examples: Examples) -> np.ndarray:
    """Moves one threshold at a time by 1, 2 or 5 in any of its digits, while the cost falls.

    A threshold that is a little off misses too few labels for a working set to show that.
    """
    digits = np.log10(1 + np.abs(examples.inputs).max())
    moves = np.outer(10 ** np.arange(digits), [1, -1, 2, -2, 5, -5]).ravel()
    while True:
        choices = [program]
        for index, move in product(np.flatnonzero(has_threshold(program)), moves):
            choices.append(program.copy())
            choices[-1][index, CONDITION, CONSTANT] += move
        best = int(np.argmin([examples.costs(choice[None]) for choice in choices]))
        if best == 0:
            return program
        program = choices[best]
