"""The shortest formula that gives the known entries of a table of whole numbers.

Formulas are enumerated from the bottom up, and of those that agree on every entry only the first is
kept (Udupa et al., "TRANSIT", 2013).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from keras_nsr.search.automata.machine import UNKNOWN

# A whole number; `("Axis", i)`, for the value along an axis of the table; or a name and operands.
Term: TypeAlias = Any

MOST_OPERATIONS = 3
_SAMPLE = 256  # entries on which formulas are told apart
_MOST_CHECKS = 200  # of formulas on the whole table, once they fit the sample
_SMALL_CONSTANTS = range(1, 11)
_BITS_PER_PART = 4  # of a formula. It must save that many before it stands for unknown entries

# Of equally short formulas, the one whose last operation comes first here is found first.
_OPERATIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "Add": np.add,
    "Subtract": np.subtract,
    "Mul": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
    "Gt": np.greater,
    "Ge": np.greater_equal,
    "Eq": np.equal,
    "Ne": np.not_equal,
    "Mod": np.mod,
    "Quotient": np.floor_divide,
    "Distance": lambda a, b: np.abs(a - b),
}
_ORDERED = ("Subtract", "Gt", "Ge")  # these are tried with their operands either way round
_BY_A_CONSTANT = ("Mod", "Quotient")


class Level(NamedTuple):
    """Formulas of one length, and a row of values for each."""

    terms: Sequence[Term]
    values: np.ndarray


class Formulas:
    """Those over the values along a table's axes.

    Args:
        axes: For each axis, the values of its places, in rising order.
        constants: Numbers that they may hold, beside the small ones.
    """

    def __init__(self, axes: Sequence[Sequence[int]], constants: Sequence[int]) -> None:
        self._grid = np.array(np.meshgrid(*axes, indexing="ij")).reshape(len(axes), -1)
        self._sample = np.random.default_rng(0).permutation(self._grid.shape[1])[:_SAMPLE]
        numbers = sorted({*_SMALL_CONSTANTS, *constants} - {0})
        self._divisors = self._level_of([number for number in numbers if number > 1])
        varying = [("Axis", index) for index, values in enumerate(axes) if len(values) > 1]
        self._seen: set[bytes] = set()
        self._levels = [self._new(self._level_of([*varying, 0, *numbers]))]

    def matching(self, table: np.ndarray, operations: int) -> Term | None:
        """The formula with so many operations that gives the entries that are not `UNKNOWN`.

        `None` if there is none, if the entries are too few to rule out luck, or if two such
        formulas differ on other entries.
        """
        found = self.all_matching(table, operations)
        return found[0] if len(found) == 1 else None

    def all_matching(self, table: np.ndarray, operations: int) -> list[Term]:
        """Likewise, with one formula for each way to fill in the other entries."""
        wanted = table.ravel()
        is_known = wanted != UNKNOWN
        if not is_known.any() or not (is_known.all() or _is_beyond_luck(wanted, operations)):
            return []
        found: dict[bytes, Term] = {}
        for _, term in zip(range(_MOST_CHECKS), self._fitting(wanted, operations), strict=False):
            values = value_of(term, self._grid)
            if np.array_equal(values[is_known], wanted[is_known]):
                found.setdefault(values.tobytes(), term)
        return list(found.values())

    def _fitting(self, wanted: np.ndarray, operations: int) -> Iterator[Term]:
        """The formulas that give the sample's known entries."""
        wanted = wanted[self._sample]
        known = np.flatnonzero(wanted != UNKNOWN)
        if operations < MOST_OPERATIONS:
            level = self._level(operations)
            fits = (level.values[:, known] == wanted[known]).all(axis=1)
            yield from (level.terms[index] for index in np.flatnonzero(fits).tolist())
            return
        if not len(known):
            return
        # The longest are too many to keep. Each entry in turn rules out most of those that remain.
        first, *others = known[np.argsort(-wanted[known], kind="stable")]
        for name, left, right in self._combinations(operations):
            compute = _OPERATIONS[name]
            i, j = np.nonzero(
                compute(left.values[:, first, None], right.values[:, first]) == wanted[first]
            )
            for entry in np.random.default_rng(0).permutation(others).astype(int):
                if not len(i):
                    break
                fits = compute(left.values[i, entry], right.values[j, entry]) == wanted[entry]
                i, j = i[fits], j[fits]
            pairs = zip(i.tolist(), j.tolist(), strict=True)
            yield from ((name, left.terms[a], right.terms[b]) for a, b in pairs)

    def _level(self, operations: int) -> Level:
        while len(self._levels) <= operations:
            terms: list[Term] = []
            values = []
            for name, left, right in self._combinations(len(self._levels)):
                results = _OPERATIONS[name](left.values[:, None], right.values[None])
                pairs = [(name, *pair) for pair in product(left.terms, right.terms)]
                new = self._new(Level(pairs, results.reshape(-1, len(self._sample))))
                terms += new.terms
                values.append(new.values)
            self._levels.append(Level(terms, np.asfortranarray(np.concatenate(values))))
        return self._levels[operations]

    def _combinations(self, operations: int) -> Iterator[tuple[str, Level, Level]]:
        """Each last operation, with all its first operands of one length and all its second."""
        for name in _OPERATIONS:
            if name in _BY_A_CONSTANT:
                yield name, self._level(operations - 1), self._divisors
                continue
            for in_left in reversed(range(operations)):
                in_right = operations - 1 - in_left
                if in_left >= in_right or name in _ORDERED:
                    yield name, self._level(in_left), self._level(in_right)

    def _level_of(self, terms: Sequence[Term]) -> Level:
        sample = self._grid[:, self._sample]
        return Level(terms, np.array([value_of(term, sample) for term in terms], "int32"))

    def _new(self, level: Level) -> Level:
        """Without the formulas whose values an earlier one has."""
        values, kept = np.ascontiguousarray(level.values, "int32"), []
        for index, row in enumerate(values):
            if (key := row.tobytes()) not in self._seen:
                self._seen.add(key)
                kept.append(index)
        return Level([level.terms[index] for index in kept], values[kept])


def value_of(term: Term, grid: np.ndarray) -> np.ndarray:
    """At each column of `grid`, which has a row for each axis."""
    match term:
        case ("Axis", index):
            return grid[index].astype("int64")
        case (name, left, right):
            return _OPERATIONS[name](value_of(left, grid), value_of(right, grid)).astype("int64")
    return np.full(grid.shape[1], term, "int64")


def _is_beyond_luck(entries: np.ndarray, operations: int) -> bool:
    """Whether a formula of this length takes fewer bits than the known entries do."""
    _, counts = np.unique(entries[entries != UNKNOWN], return_counts=True)
    bits = sum(count * math.log2(counts.sum() / count) for count in counts.tolist())
    return bits > _BITS_PER_PART * (2 * operations + 1)


def formula_finder(constants: Sequence[int]) -> Callable[[tuple[tuple[int, ...], ...]], Formulas]:
    """Gives the `Formulas` for some axes, and enumerates them only once."""
    return cache(lambda axes: Formulas(axes, constants))
