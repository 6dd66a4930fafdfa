"""Random edits of programs, such as a person makes: one more term, a `max`, a remainder."""

from collections.abc import Callable

import numpy as np

from keras_nsr.search.programs.examples import Examples
from keras_nsr.search.programs.layout import (
    BRANCHES,
    CONDITION,
    CONSTANT,
    IF_FALSE,
    IF_TRUE,
    START,
    Layout,
    extreme_sign,
)

_STOCK = 2048  # terms and constants that are drawn ahead

# These shares, and the odds of each edit, were tuned on carries, remainders and counters.
_SECOND_EDIT = 0.4  # share of the mutants
_SPLIT = 0.06  # share of the edits

# Where a new term goes: its factor in the condition and in each branch.
_PLACES = np.array(
    [[1, 0, 0]] * 4
    + [[0, 1, 1]] * 4
    + [[0, 1, 0], [0, 0, 1]] * 2
    + [[1, 1, 1], [-1, 1, 1], [1, 1, 0], [1, 0, -1]]
)


class Mutator:
    """Edits programs for some examples.

    Args:
        examples: Their items and labels are likely constants.
        rng: The source of chance.
    """

    def __init__(self, examples: Examples, rng: np.random.Generator) -> None:
        self.layout = examples.layout
        self.rng = rng
        self.one = round(1 / examples.grid)
        self._constants = self._drawn_constants(examples)
        self._terms = self._drawn_terms()

    def mutants(self, programs: np.ndarray) -> np.ndarray:
        """Each program with one or two edits."""
        mutants = self._edited(programs.copy())
        again = self.rng.random(len(programs)) < _SECOND_EDIT
        mutants[again] = self._edited(mutants[again])
        return mutants * self.layout.usable()

    def _edited(self, programs: np.ndarray) -> np.ndarray:
        chosen = self.rng.integers(self.layout.registers, size=len(programs))
        kinds = self.rng.choice(len(_EDITS), len(programs), p=_CHANCES)
        for kind, edit in enumerate(_EDITS):
            (which,) = np.nonzero(kinds == kind)
            registers = programs[which, chosen[which]]
            edit(registers, Draw(self, programs[which]))
            programs[which, chosen[which]] = registers
        is_split = self.rng.random(len(programs)) < _SPLIT
        programs[is_split] = with_a_split(programs[is_split], self.layout, self.rng)
        return programs

    def _drawn_constants(self, examples: Examples) -> np.ndarray:
        """Sizes: 1, numbers that occur, and single digits times any power of ten in range."""
        largest = 2 * np.abs(examples.inputs).max() + 1
        sizes = largest ** self.rng.random(_STOCK)
        places = 10 ** np.floor(np.log10(sizes))
        occurring = [examples.inputs.ravel(), examples.labels.ravel()]
        sources = [[self.one]] * 3 + [(sizes / places).round() * places] * 2 + occurring
        drawn = [self.rng.choice(source, _STOCK) for source in sources]
        return np.abs(np.concatenate(drawn)).round()

    def _drawn_terms(self) -> np.ndarray:
        """Plus or minus one column, or a constant. An item is the less likely the older it is."""
        layout = self.layout
        ages = np.arange(layout.inputs) // layout.features
        odds = np.concatenate([1 / (1 + 2 * ages), np.ones(layout.registers), [1.5]])
        terms = np.eye(len(odds))[self.rng.choice(len(odds), _STOCK, p=odds / odds.sum())]
        terms[:, CONSTANT] *= self.constants(_STOCK)
        return terms * self.rng.choice([-1, 1], (_STOCK, 1))

    def constants(self, count: int) -> np.ndarray:
        return self._constants[self.rng.integers(len(self._constants), size=count)]

    def terms(self, count: int) -> np.ndarray:
        return self._terms[self.rng.integers(_STOCK, size=count)]


class Draw:
    """Random parts for an edit. Each has a row for each of the programs that it is made to."""

    def __init__(self, mutator: Mutator, programs: np.ndarray) -> None:
        self._mutator = mutator
        self._programs = programs
        self._rng = mutator.rng
        self._count = len(programs)
        self.rows = np.arange(self._count)
        self.one = np.eye(programs.shape[-1])[CONSTANT] * mutator.one

    def chance(self, probability: float) -> np.ndarray:
        return self._rng.random((self._count, 1)) < probability

    def sign(self) -> np.ndarray:
        return np.where(self.chance(0.5), 1, -1)

    def index(self, length: int | np.ndarray) -> np.ndarray:
        return self._rng.integers(length, size=self._count)

    def one_of(self, *sums: np.ndarray) -> np.ndarray:
        return np.stack(sums)[self.index(len(sums)), self.rows]

    def marked(self, marks: np.ndarray) -> np.ndarray:
        """The index of one of each row's true entries."""
        return (marks * self._rng.random(marks.shape)).argmax(axis=1)

    def term(self) -> np.ndarray:
        return self._mutator.terms(self._count)

    def short_sum(self) -> np.ndarray:
        return self.term() + self.term() * self.chance(0.4)

    def branch(self, registers: np.ndarray) -> np.ndarray:
        return self.one_of(registers[:, IF_TRUE], registers[:, IF_FALSE])

    def condition(self) -> np.ndarray:
        """That of one of the program's registers."""
        return self._programs[self.rows, self.index(self._programs.shape[1]), CONDITION]

    def constant(self) -> np.ndarray:
        """A positive constant as a sum. Half are within 1 of one that the program has."""
        sizes = np.abs(self._programs[..., CONSTANT]).max(axis=2)
        own = sizes[self.rows, self.marked(sizes > 0)]
        is_own = (own > 0) & self.chance(0.5)[:, 0]
        constant = np.zeros((self._count, len(self.one)))
        new = self._mutator.constants(self._count)
        constant[:, CONSTANT] = np.where(is_own, own + self.index(3) - 1, new)
        return constant


def _add_term(registers: np.ndarray, draw: Draw) -> None:
    sign = extreme_sign(registers)
    places = _PLACES[draw.index(len(_PLACES))]
    registers[:, :START] += places[:, :, None] * draw.short_sum()[:, None]
    _keep_extreme(registers, sign * (places[:, CONDITION] == 0), draw)


def _drop_term(registers: np.ndarray, draw: Draw) -> None:
    sign = extreme_sign(registers)
    column = draw.marked(np.any(registers, axis=1))
    row = draw.marked(registers[draw.rows, :, column] != 0)
    registers[draw.rows, row, column] = 0
    registers[draw.rows, :, column] *= draw.chance(0.6)  # otherwise, from all of its sums
    _keep_extreme(registers, sign, draw)


def _keep_extreme(registers: np.ndarray, sign: np.ndarray, draw: Draw) -> None:
    """A `max` or a `min` mostly stays one when a branch changes."""
    condition = sign[:, None] * (registers[:, IF_TRUE] - registers[:, IF_FALSE])
    stays = (sign[:, None] != 0) & draw.chance(0.8)
    registers[:, CONDITION] = np.where(stays, condition, registers[:, CONDITION])


def _move_constant(registers: np.ndarray, draw: Draw) -> None:
    """Rounds it at one of its digits, which may then go up or down by 1."""
    sign = extreme_sign(registers)
    row = draw.marked(registers[..., CONSTANT] != 0)
    constant = registers[draw.rows, row, CONSTANT]
    place = 10.0 ** draw.index(1 + np.log10(1 + np.abs(constant)).round().astype(int))
    registers[draw.rows, row, CONSTANT] = place * ((constant / place).round() + draw.index(3) - 1)
    _keep_extreme(registers, sign, draw)


def _swap_columns(registers: np.ndarray, draw: Draw) -> None:
    used = draw.marked(np.any(registers[:, :START, :CONSTANT], axis=1))
    other = draw.index(registers.shape[-1] - 1)
    weights = registers[draw.rows, :START, used]
    registers[draw.rows, :START, used] = registers[draw.rows, :START, other]
    registers[draw.rows, :START, other] = weights


def _drop_branch(registers: np.ndarray, draw: Draw) -> None:
    registers[:, BRANCHES] = draw.branch(registers)[:, None]
    registers[:, CONDITION] = 0


def _add_branch(registers: np.ndarray, draw: Draw) -> None:
    kept = draw.branch(registers)
    shifted = kept + draw.sign() * draw.constant()
    other = draw.one_of(0 * kept, draw.term(), kept + draw.term(), shifted)
    condition = draw.one_of(draw.short_sum(), draw.condition())
    _choose(registers, condition, other, kept)
    _swap_branches(registers, draw.chance(0.5))


def _take_extreme(registers: np.ndarray, draw: Draw) -> None:
    """`max` or `min` of a branch and something else. With its own negative, that is `abs`."""
    kept = np.where(draw.chance(0.7), draw.branch(registers), draw.term())
    other = draw.one_of(0 * kept, -kept, draw.term(), draw.term(), kept + draw.term())
    _choose(registers, draw.sign() * (other - kept), other, kept)


def _take_remainder(registers: np.ndarray, draw: Draw) -> None:
    """Subtracts a constant from a sum that has reached it."""
    kept, modulus = draw.branch(registers), draw.constant()
    _choose(registers, kept - modulus + draw.one, kept - modulus, kept)


def _become_flag(registers: np.ndarray, draw: Draw) -> None:
    condition = draw.short_sum() - draw.constant() * draw.chance(0.6)
    _choose(registers, condition, draw.one, 0 * draw.one)
    _swap_branches(registers, draw.chance(0.5))


def _negate(registers: np.ndarray, draw: Draw) -> None:
    """The opposite condition, which on whole numbers may need a 1, with the branches swapped."""
    condition = draw.one * draw.chance(0.5) - registers[:, CONDITION]
    _choose(registers, condition, registers[:, IF_FALSE].copy(), registers[:, IF_TRUE].copy())


def _change_start(registers: np.ndarray, draw: Draw) -> None:
    registers[:, START] = draw.term()


def _choose(
    registers: np.ndarray, condition: np.ndarray, if_true: np.ndarray, if_false: np.ndarray
) -> None:
    registers[:, CONDITION] = condition
    registers[:, IF_TRUE] = if_true
    registers[:, IF_FALSE] = if_false


def _swap_branches(registers: np.ndarray, where: np.ndarray) -> None:
    branches = registers[:, BRANCHES]
    registers[:, BRANCHES] = np.where(where[:, None], branches[:, ::-1], branches)


def with_a_split(programs: np.ndarray, layout: Layout, rng: np.random.Generator) -> np.ndarray:
    """Makes room for another operation: a register's work moves to a spare one, which it copies."""
    if layout.registers == layout.units:
        return programs
    rows, registers = np.arange(len(programs)), layout.register_columns
    uses = np.abs(programs[..., registers][..., : -layout.units]).sum(axis=(1, 2))
    spare = (uses * rng.random(uses.shape)).argmin(axis=1)
    other = (spare + rng.integers(1, layout.registers, len(rows))) % layout.registers
    split = np.where(rng.random(len(rows)) < 0.5, layout.registers - 1, other)
    spare_column, split_column = layout.inputs + spare, layout.inputs + split

    programs[rows, :, :, spare_column] = 0
    programs[rows, spare] = programs[rows, split]
    programs[rows, split, :START] = 0
    programs[rows, split, BRANCHES, spare_column] = 1
    # What the work read of its own last value, it may now read of the spare register's.
    moved = programs[rows, spare, :, split_column] * (rng.random((len(rows), 1)) < 0.6)
    programs[rows, spare, :, split_column] -= moved
    programs[rows, spare, :, spare_column] += moved

    places = np.tile(np.arange(layout.registers, dtype=float), (len(rows), 1))
    places[rows, spare] = split - 0.5
    order = places.argsort(axis=1)
    programs = programs[rows[:, None], order]
    programs[..., registers] = np.take_along_axis(programs[..., registers], order[:, None, None], 3)
    return programs


_ODDS: dict[Callable[[np.ndarray, Draw], None], float] = {
    _add_term: 12,
    _drop_term: 2,
    _move_constant: 2,
    _swap_columns: 1,
    _drop_branch: 1,
    _add_branch: 4,
    _take_extreme: 3,
    _take_remainder: 1,
    _become_flag: 1.5,
    _negate: 0.5,
    _change_start: 0.5,
}
_EDITS = list(_ODDS)
_CHANCES = np.array(list(_ODDS.values())) / sum(_ODDS.values())
