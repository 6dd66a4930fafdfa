"""Simulated annealing over programs with round weights, from near misses to an exact one."""

import numpy as np

from keras_nsr.search.programs.examples import Examples
from keras_nsr.search.programs.mutations import Mutator
from keras_nsr.search.programs.shortening import lengths, shortest

# The numbers here were tuned on carries, remainders and counters.
CHAINS = 32
_CHOICES = 16  # for each chain in each generation: itself, and its mutants
_TEMPERATURES = np.geomspace(0.003, 0.05, CHAINS)  # in the logarithm of the cost
_PER_BIT = 0.005  # likewise
_LEAST_COST = 0.05  # added to it, so that the logarithm has a floor

_FIRST_STEPS = 6
_LABELS = 200  # about so many make up the working set
_LEAST_ROWS = 32
_GENERATIONS_PER_SET = 25
_WORK = 1e8  # updates of a register for one row in one call of `improve`: about three seconds
_MOST_GENERATIONS = 400
_SHORTENING_SETS = 3  # that must pass without a shorter program


def first_steps(examples: Examples) -> int:
    """How much of each sequence to learn from at first. Later steps mostly add noise and cost."""
    enough = max(_FIRST_STEPS, examples.layout.history + 2)
    has_early_labels = examples.counted[0].any()
    return min(examples.steps, enough) if has_early_labels else examples.steps


class Annealer:
    """Looks for the shortest program that is right on all the examples.

    Programs are judged on a small working set. One that is right there is tried on all the
    examples, and a row that it gets wrong joins the set.

    Attributes:
        examples: All of them.
        exact: The shortest right program so far, if any.
        has_mended: Whether it has had to edit the programs that it was given, as none was right.
    """

    def __init__(self, examples: Examples, rng: np.random.Generator) -> None:
        self.exact: np.ndarray | None = None
        self.has_mended = False
        self.examples = examples
        self._rng = rng
        self._chains = np.zeros((0, *examples.layout.shape))
        self._steps = first_steps(examples)
        labels_per_row = max(1, examples.counted[: self._steps, 0, 0].sum())
        self._rows = max(_LEAST_ROWS, _LABELS // (2 * labels_per_row))
        self._hard_rows: list[int] = []

    def best(self) -> np.ndarray:
        return self._ranked(self._chains)[0] if self.exact is None else self.exact

    def improve(self, programs: np.ndarray) -> None:
        """Anneals the best of `programs`, beside the best chains from earlier calls.

        It goes on after the first exact program, as another chain often finds a shorter one.
        """
        kept = self._ranked(self._chains)[: CHAINS // 4] if len(self._chains) else self._chains
        ranked = self._ranked(programs)
        self._set_chains(np.concatenate([kept, ranked]))
        self._check(ranked[:_CHOICES])
        self.has_mended = self.exact is None
        updates = CHAINS * _CHOICES * self._rows * self._steps * self.examples.layout.registers
        generations = min(_MOST_GENERATIONS, _WORK / updates)
        for _ in range(max(1, round(generations / _GENERATIONS_PER_SET))):
            self._anneal()
        if self.exact is not None:
            self._shorten()

    def _shorten(self) -> None:
        """A longer program may owe its success to the examples' small numbers."""
        in_vain = 0
        while in_vain < _SHORTENING_SETS:
            before = self.exact
            self._set_chains(np.array([before]))
            self._anneal()
            in_vain = in_vain + 1 if self.exact is before else 0

    def _set_chains(self, programs: np.ndarray) -> None:
        chains = np.resize(programs, (CHAINS, *programs.shape[1:]))
        self._chains = self._rng.permutation(chains)  # so that each meets any temperature

    def _ranked(self, programs: np.ndarray) -> np.ndarray:
        sample = self._working_set(8 * self._rows)
        return programs[self._energies(programs, sample.costs(programs)).argsort(kind="stable")]

    def _energies(self, programs: np.ndarray, costs: np.ndarray) -> np.ndarray:
        return np.log(costs + _LEAST_COST) + _PER_BIT * lengths(programs, self.examples.grid)

    def _working_set(self, size: int) -> Examples:
        hard = np.array(self._hard_rows[-size // 2 :], int)
        others = self._rng.integers(self.examples.rows, size=size - len(hard))
        return self.examples.part(np.concatenate([hard, others]), self._steps)

    def _anneal(self) -> None:
        """Some generations. Each chain moves to one of its choices, by their Boltzmann odds."""
        working_set = self._working_set(self._rows)
        errors = working_set.errors(self._chains)
        hints = errors[np.isfinite(errors) & (errors != 0)]
        mutator = Mutator(working_set, hints, self._rng)
        for _ in range(_GENERATIONS_PER_SET):
            choices = mutator.mutants(np.repeat(self._chains, _CHOICES, axis=0))
            choices[::_CHOICES] = self._chains
            costs = working_set.costs(choices)
            energies = self._energies(choices, costs).reshape(CHAINS, _CHOICES)
            noise = _TEMPERATURES[:, None] * self._rng.gumbel(size=energies.shape)
            chosen = _CHOICES * np.arange(CHAINS) + (energies - noise).argmin(axis=1)
            self._chains = choices[chosen]
            if self._check(self._chains[costs[chosen] == 0], most=1):
                working_set = self._working_set(self._rows)

    def _check(self, programs: np.ndarray, most: int = _CHOICES) -> bool:
        """Tries the shortest programs on all the examples. Returns whether a hard row was found."""
        grid, hard_rows = self.examples.grid, len(self._hard_rows)
        for program in programs[lengths(programs, grid).argsort(kind="stable")[:most]]:
            if not self._is_shorter(program):
                break
            is_wrong = (self.examples.errors(program[None])[0] != 0).any(axis=1)
            if is_wrong.any():
                step = is_wrong.any(axis=1).argmax()
                self._steps = max(self._steps, step + 1)
                self._hard_rows.append(self._rng.choice(np.flatnonzero(is_wrong[step])))
            elif self._is_shorter(shortened := shortest(program, self.examples)):
                self.exact = shortened
        return len(self._hard_rows) > hard_rows

    def _is_shorter(self, program: np.ndarray) -> bool:
        if self.exact is None:
            return True
        new, old = lengths(np.array([program, self.exact]), self.examples.grid)
        return new < old - 1e-6
