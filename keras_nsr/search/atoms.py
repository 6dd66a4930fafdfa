"""Single comparisons on a table, and what each costs to write down.

Costs are description lengths in nats. They let "fewer mistakes" and "simpler" be traded
against each other in one sum.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import sympy
from scipy.special import xlogy

from keras_nsr._core.symbols import number

Pair: TypeAlias = tuple[int, int | None]  # two columns, or one column and no subtrahend

_BINS = 128
_CONSTANT_COST = 3.0  # for having a constant at all; its digits cost extra
_FLAG_COST = -2.0  # reading a yes/no column is simpler than comparing it with another column
_SHORT = 2  # significant digits, of a constant that someone chose
_SECOND = 10**9  # in nanoseconds
_TIME_STEPS = (86_400 * _SECOND, 3_600 * _SECOND, 60 * _SECOND)


def label_cost(ones: Any, zeros: Any) -> Any:
    """The cost of saying which of some rows are the ones, such as a rule's mistakes."""
    ones, zeros = np.maximum(ones, 0), np.maximum(zeros, 0)
    return xlogy(ones + zeros, ones + zeros) - xlogy(ones, ones) - xlogy(zeros, zeros)


@dataclass(frozen=True)
class Quantity:
    """`a`, `a - b` or `abs(a - b)`, for columns `left` and `right`."""

    left: int
    right: int | None
    absolute: bool = False

    def on(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        a = _widened(columns[self.left])
        if self.right is None:
            return a
        b = _widened(columns[self.right])
        with np.errstate(over="ignore"):
            values = a - b
        if a.dtype.kind == b.dtype.kind != "f":  # stop at the limit instead of wrapping around
            values = values.view("int64")
            limit = np.iinfo("int64").max
            values = np.where((a > b) == (values > 0), values, np.where(a > b, limit, -limit))
        return np.abs(values) if self.absolute else values


def _widened(column: np.ndarray) -> np.ndarray:
    if column.dtype == "uint64":
        return column
    if column.dtype.kind in "iub":
        return column.astype("int64", copy=False)
    return column if column.itemsize >= 4 else column.astype("float32")


@dataclass(frozen=True)
class Atom:
    """`quantity > constant`, `>=` or `==`. The other three relations are their negations."""

    quantity: Quantity
    relation: str
    constant: int | float = 0
    cost: float = field(default=0.0, compare=False)  # of the constant

    def holds(self, values: np.ndarray) -> np.ndarray:
        test = {">": np.greater, ">=": np.greater_equal, "==": np.equal}[self.relation]
        return test(values, self.constant)

    def is_a_guess(self, columns: Sequence[np.ndarray]) -> bool:
        """Whether the constant is long, and no two neighbouring whole numbers enclose it."""
        if self.relation == "==" or float(f"{self.constant:.{_SHORT}g}") == self.constant:
            return False
        values = self.quantity.on(columns)
        above, below = values[self.holds(values)], values[~self.holds(values)]
        if not len(above) or not len(below) or (values % 1).any():
            return True
        return bool(above.min() - below.max() > 1)

    def formula(self, names: Sequence[sympy.Symbol], negated: bool = False) -> Any:
        kind = {">": sympy.Gt, ">=": sympy.Ge, "==": sympy.Eq}[self.relation]
        a, constant = names[self.quantity.left], number(self.constant)
        if self.quantity.right is None:
            return kind(a, constant).negated if negated else kind(a, constant)
        b = names[self.quantity.right]
        if self.quantity.absolute or constant != 0:
            relation = kind(sympy.Abs(a - b) if self.quantity.absolute else a - b, constant)
            relation = relation.negated if negated else relation
            return relation.reversedsign if constant < 0 else relation
        relation = kind(a, b).negated if negated else kind(a, b)
        return relation.reversed if relation.rel_op in ("<", "<=") else relation


class Scale:
    """One quantity's values, and the atoms that can be made of it."""

    def __init__(self, quantity: Quantity, values: np.ndarray, constants: bool, time: bool) -> None:
        self.quantity, self.values, self.constants, self.time = quantity, values, constants, time
        self.has_plain = quantity.right is not None and not quantity.absolute

    def plain_atoms(self) -> list[Atom]:
        return [Atom(self.quantity, r) for r in (">", ">=", "==")] if self.has_plain else []

    @cached_property
    def _base_cost(self) -> float:
        is_flag = self.quantity.right is None and np.isin(self.values, (0, 1)).all()
        return _FLAG_COST if is_flag else _CONSTANT_COST

    @cached_property
    def _binned(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's bin, each bin's lowest value, and whether that is its only value."""
        ordered = np.sort(self.values)
        distinct = np.unique(ordered) if self.constants else ordered[:1]
        starts = distinct
        if len(distinct) > _BINS:
            # Dense near both ends, where a rule with few true rows has its threshold.
            shares = (1 - np.cos(np.linspace(0, np.pi, _BINS))) / 2
            starts = ordered[(shares * (len(ordered) - 1)).astype(int)]
            frequent = starts[1:][starts[1:] == starts[:-1]]
            following = np.minimum(np.searchsorted(distinct, frequent) + 1, len(distinct) - 1)
            starts = np.concatenate([starts, distinct[following]])
        if self.has_plain:
            around_zero = [np.searchsorted(ordered, 0, side) for side in ("left", "right")]
            starts = np.concatenate([starts, ordered[np.minimum(around_zero, len(ordered) - 1)]])
        starts = np.unique(starts)
        ends = ordered[np.append(np.searchsorted(ordered, starts[1:]) - 1, -1)]
        return np.searchsorted(starts, self.values, "right") - 1, starts, starts == ends

    @cached_property
    def rough_atoms(self) -> tuple[list[Atom], np.ndarray, np.ndarray]:
        """Atoms at the bins' edges, their costs, and a matrix of the bins in which each holds."""
        _, starts, single = self._binned
        atoms = self.plain_atoms()
        if self.constants:
            cost = self._base_cost + math.log(len(starts))
            atoms += [Atom(self.quantity, ">=", v, cost) for v in starts[1:].tolist()]
            if not self.quantity.absolute:
                atoms += [Atom(self.quantity, "==", v, cost + 1) for v in starts[single].tolist()]
        members = np.array([atom.holds(starts) for atom in atoms], float).reshape(-1, len(starts))
        return atoms, np.array([atom.cost for atom in atoms]), members

    def totals(self, groups: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
        """For each rough atom and each group of rows, the weight of the rows where it holds."""
        bins, starts, _ = self._binned
        sums = np.bincount(bins * count + groups, weights, len(starts) * count)
        return self.rough_atoms[2] @ sums.reshape(-1, count)

    def exact_atoms(self, rows: np.ndarray, gains: np.ndarray) -> Iterator[tuple[Atom, float]]:
        """The best atom for each roundness of constant, with the sum of `gains` where it holds."""
        values = self.values[rows]
        for atom in self.plain_atoms():
            yield atom, gains[atom.holds(values)].sum()
        if not self.constants or not len(values):
            return
        distinct, index = np.unique(values, return_inverse=True)
        each = np.bincount(index, gains)
        above = np.append(np.cumsum(each[::-1])[::-1], 0.0)  # of the rows from each value on
        if not self.quantity.absolute:
            value = _shortest(distinct[each.argmax()])
            cost = self._base_cost + math.log(len(distinct)) + 1
            yield Atom(self.quantity, "==", value, cost), each.max()
        cut = int(np.clip(above.argmax(), 1, max(1, len(distinct) - 1)))
        low, high = distinct[cut - 1], distinct[min(cut, len(distinct) - 1)]
        span = float(distinct[-1]) - float(distinct[0])
        for constant, step in self._round_numbers(_shortest(low), _shortest(high), span):
            constant = _as_in_data(constant, distinct)
            cost = self._base_cost + math.log1p(span / step) if step else 50.0
            # Of `> 3` and `>= 4`, the one nearer zero; of `>` and `>=` inside a gap, the first.
            cost += 1e-6 * (abs(constant) > abs(low / 2 + high / 2))
            for relation, side in ((">", "right"), (">=", "left")):
                kind = distinct.dtype if distinct.dtype.kind == "f" or constant >= 0 else None
                at = np.searchsorted(distinct, np.array(constant, kind), side)  # type: ignore[call-overload]
                yield Atom(self.quantity, relation, constant, cost), above[at]

    def _round_numbers(self, low: Any, high: Any, span: float) -> Iterator[tuple[Any, float]]:
        """The multiples of ever finer steps that are nearest to the gap from `low` to `high`."""
        whole = self.values.dtype.kind != "f"
        top = math.ceil(math.log10(min(span, 1e300) or 1.0))
        steps = [m * Fraction(10) ** k for k in range(top, top - 19, -1) for m in (5, 1)]
        steps = [*map(Fraction, _TIME_STEPS), *steps] if self.time else steps
        middle = (Fraction(str(low)) + Fraction(str(high))) / 2
        for step in steps:
            if whole and step < 1:
                break
            inside = False
            for multiple in (middle // step, middle // step + 1):
                constant = int(multiple * step) if step >= 1 else float(multiple * step)
                inside |= low <= constant <= high
                if not whole or abs(constant) <= np.iinfo(self.values.dtype).max:
                    yield constant, float(step)
            if inside:
                return
        yield high, 0.0


def _shortest(value: np.generic) -> int | float:
    """A Python number that converts back to `value`: 0.1 for float32's 0.1."""
    return int(value.item()) if value.item() % 1 == 0 else float(str(value))


def _as_in_data(constant: int | float, values: np.ndarray) -> int | float:
    """A whole constant is compared exactly, so it must not stand in for a float near it."""
    if values.dtype.kind != "f" or not isinstance(constant, int):
        return constant
    nearest = values.dtype.type(constant)
    return int(nearest) if nearest in values else constant


def scales(
    columns: Sequence[np.ndarray],
    pairs: Sequence[Pair],
    constants: bool,
    times: frozenset[int] = frozenset(),
) -> list[Scale]:
    """Everything that can be compared, for the given pairs of columns."""
    quantities = []
    for left, right in pairs:
        if right is not None:
            left, right = sorted((left, right))
        if right is not None or constants:
            quantities.append(Quantity(left, right))
        if right is not None and constants:
            quantities.append(Quantity(left, right, absolute=True))
    return [Scale(q, q.on(columns), constants, q.left in times) for q in dict.fromkeys(quantities)]
