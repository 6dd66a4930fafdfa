"""The verdicts that a condition is to give: its cost on them, and its best constants."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from keras_nsr.search.conditions.logic import Atom, Logic, Quantity, plain_atoms
from keras_nsr.search.costs import label_cost, mistakes_cost
from keras_nsr.search.round_numbers import description_length
from keras_nsr.search.table import ROWS_PER_CATEGORY, Kind, Table

GAP_COST = 3.0  # nats, for saying what happens at a gap. A test of a value is likelier
_POLISHING_ROUNDS = 3

Number: TypeAlias = int | float

CONSTANT_COST = 2.0  # nats, for having a constant at all; its digits cost extra
_TIE_BREAK_FOR_DIGITS = 1e-3  # far below any real cost, so it only chooses among equals
_TIE_BREAK_FOR_SIZE = 1e-6  # likewise, among those of as many digits
_EQUALITY_COST = 1.0
# Where each relation starts to hold, among sorted values.
_SIDES: dict[str, Literal["left", "right"]] = {">": "right", ">=": "left"}
_SECOND = 10**9  # in nanoseconds
_TIME_STEPS = (86_400 * _SECOND, 3_600 * _SECOND, 60 * _SECOND)


class Labels:
    """Verdicts on a table.

    Args:
        table: The rows.
        verdicts: One for each.
        weights: How much each row counts. By default, once.
        constants: Whether a quantity may be compared with a constant.
        given: Atoms that cost nothing, as they follow from the rest of a rule.
        shared: Quantities that cost nothing, as other parts of the rule compare them too.
    """

    def __init__(
        self,
        table: Table,
        verdicts: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        constants: bool = True,
        given: Sequence[Atom] = (),
        shared: Sequence[Quantity] = (),
    ) -> None:
        self.table, self.verdicts = table, verdicts
        self.weights = np.ones(len(verdicts)) if weights is None else weights
        self.constants, self.given, self.shared = constants, given, shared
        self.rows, self.total = len(verdicts), float(self.weights.sum())
        self._free = {(atom.quantity, atom.relation, atom.constant) for atom in given}
        self._values: dict[Quantity, np.ndarray] = {}
        self._verdicts: dict[Atom, np.ndarray] = {}
        self._lengths = dict.fromkeys(shared, 0.0)

    def take(self, rows: np.ndarray) -> "Labels":
        parts = self.table.take(rows), self.verdicts[rows], self.weights[rows]
        return Labels(*parts, constants=self.constants, given=self.given, shared=self.shared)

    def values(self, quantity: Quantity) -> np.ndarray:
        if quantity not in self._values:
            self._values[quantity] = quantity.on(self.table.columns)
        return self._values[quantity]

    def verdicts_of(self, atom: Atom) -> np.ndarray:
        if atom not in self._verdicts:
            self._verdicts[atom] = atom.on(self.table.columns)
        return self._verdicts[atom]

    def quantity_length(self, quantity: Quantity) -> float:
        """Less that of the operation and the coefficient which its first column does not need."""
        if quantity not in self._lengths:
            width = self.table.width
            first = Quantity.of_pair(0).length(width) - math.log(width)
            derived = sum(self.table.lengths.get(i, 0.0) for i in quantity.sum.columns)
            self._lengths[quantity] = quantity.length(width) - first + derived
        return self._lengths[quantity]

    def atom_length(self, atom: Atom) -> float:
        if (atom.quantity, atom.relation, atom.constant) in self._free:
            return 0.0
        return self.quantity_length(atom.quantity) + atom.cost

    def wrong(self, logic: Logic) -> np.ndarray:
        return (logic.covered(self.verdicts_of, self.rows) == logic.sign) != self.verdicts

    def errors(self, logic: Logic) -> float:
        return float(self.weights @ self.wrong(logic))

    def cost(self, logic: Logic) -> float:
        return logic.length(self.atom_length) + mistakes_cost(self.errors(logic), self.total)

    def constant_logic(self) -> Logic:
        return min(Logic.always(False), Logic.always(True), key=self.errors)

    def decided_by(self, atom: Atom, logic: Logic) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose verdict depends on the atom, and what the atom should say on each."""
        if_on, if_off = logic.if_and_unless(atom, self.verdicts_of, self.rows)
        rows = np.flatnonzero(if_on != if_off)
        return rows, if_on[rows] == self.verdicts[rows]

    def polished(self, logic: Logic) -> Logic:
        """With each constant at its best round number, and without what is not worth its length."""
        for _ in range(_POLISHING_ROUNDS):
            before = logic
            for atom in before.atoms:
                if atom in logic.atoms:
                    logic = logic.replaced(atom, self._retuned(atom, logic))
            logic = self._pruned(logic)
            if logic == before or len(before.atoms) == 1:
                break
        return logic

    def _pruned(self, logic: Logic) -> Logic:
        """A part that changes no verdict goes too, even if it is free."""
        cost, errors = self.cost(logic), self.errors(logic)
        better = [new for new in _shorter(logic) if self.cost(new) < cost]
        better = better or [new for new in _shorter(logic) if self.errors(new) <= errors]
        return self._pruned(min(better, key=self.cost)) if better else logic

    def _retuned(self, atom: Atom, logic: Logic) -> Atom:
        """The atom on the same quantity that, in its place, gives the shortest description."""
        rows, wanted = self.decided_by(atom, logic)
        gains = np.where(wanted, 1, -1) * self.weights[rows]
        values = self.values(atom.quantity)[rows]
        errors_if_off = self.errors(logic) + gains[self.verdicts_of(atom)[rows]].sum()
        is_gap = atom.quantity.gaps(self.table.columns)[rows] & (atom.on_gap is not None)
        is_usable = ~is_gap & np.isfinite(values)
        if atom.relation == "gap" or not is_usable.any():
            return atom

        at_gaps = gains[is_gap].sum()
        on_gap = bool(at_gaps > 0) if is_gap.any() else atom.on_gap
        gap_cost = GAP_COST * is_gap.any()
        found = list(self._options(atom.quantity, values[is_usable], gains[is_usable]))
        options = [replace(new, on_gap=on_gap, cost=new.cost + gap_cost) for new, _ in found]
        errors = errors_if_off - np.array([gain for _, gain in found]) - max(at_gaps, 0)
        lengths = [self._length_in_place_of(atom, option, logic) for option in options]
        costs = mistakes_cost(errors, self.total) + lengths
        return options[costs.round(9).argmin()] if options else atom

    def _length_in_place_of(self, atom: Atom, option: Atom, logic: Logic) -> float:
        """An atom that the rule already has need only be pointed to."""
        is_reused = option != atom and option in logic.atoms
        length = math.log(len(logic.atoms)) if is_reused else self.atom_length(option)
        # Where the data cannot tell, prefer what prints as `>` or `<`: the negation of `>=`.
        sign = next(sign for clause in logic.clauses for other, sign in clause if other == atom)
        strict = ">" if sign == logic.sign else ">="
        return length + 1e-7 * (option.relation != strict)

    def _options(
        self, quantity: Quantity, values: np.ndarray, gains: np.ndarray
    ) -> Iterator[tuple[Atom, float]]:
        """Atoms of the quantity, each with the sum of `gains` where it holds."""
        kind = quantity.kind(self.table.kinds)
        given = [atom for atom in self.given if atom.quantity == quantity]
        for atom in plain_atoms(quantity) + given:
            if kind != Kind.CATEGORY or atom.relation == "==":
                yield atom, gains[atom.holds(values)].sum()
        if self.constants and not (kind == Kind.CATEGORY and quantity.is_signed):
            yield from _round_atoms(quantity, values, gains, kind)


def _shorter(logic: Logic) -> Iterator[Logic]:
    """Without one clause, or without one literal."""
    for i, clause in enumerate(logic.clauses):
        before, after = logic.clauses[:i], logic.clauses[i + 1 :]
        yield logic.with_clauses(before + after)
        for k in range(len(clause) if len(clause) > 1 else 0):
            yield logic.with_clauses([*before, clause[:k] + clause[k + 1 :], *after])


class Bins(NamedTuple):
    """The lowest value of each bin, and whether that is its only value."""

    starts: np.ndarray
    is_single: np.ndarray


def bins_of(values: np.ndarray, most: int) -> Bins:
    """About `most` bins. A frequent value gets one of its own, and zero starts and ends one."""
    ordered = np.sort(values)
    starts = distinct = np.unique(ordered)
    if len(distinct) > most:
        # Dense near both ends, where a rule with few true rows has its threshold.
        shares = (1 - np.cos(np.linspace(0, np.pi, most))) / 2
        starts = ordered[(shares * (len(ordered) - 1)).astype(int)]
        frequent = starts[1:][starts[1:] == starts[:-1]]
        following = [np.searchsorted(distinct, frequent) + 1]
        following += [[np.searchsorted(distinct, 0, side) for side in ("left", "right")]]
        extra = distinct[np.minimum(np.concatenate(following), len(distinct) - 1)]
        starts = np.unique(np.concatenate([starts, extra]))
    ends = ordered[np.append(np.searchsorted(ordered, starts[1:]) - 1, -1)]
    return Bins(starts, starts == ends)


def rough_atoms(quantity: Quantity, bins: Bins, kind: Kind) -> list[Atom]:
    """Thresholds at the bins' edges, and equalities with the values that fill a bin."""
    starts, is_single = bins
    cost = _constant_cost(starts, math.log(len(starts)))
    atoms = []
    if kind != Kind.CATEGORY:
        atoms += [Atom(quantity, ">=", v, cost=cost) for v in starts[1:].tolist()]
    if not quantity.absolute and (kind == Kind.CATEGORY or len(starts) > 2):
        cost += _EQUALITY_COST * (kind != Kind.CATEGORY)
        atoms += [Atom(quantity, "==", v, cost=cost) for v in starts[is_single].tolist()]
    return atoms


def with_a_round_threshold(atom: Atom, values: np.ndarray) -> Atom:
    """The roundest threshold that gives a rough atom's verdicts on these values of its quantity."""
    if atom.relation != ">=" or not atom.constant:
        return atom
    distinct = np.unique(values[np.isfinite(values)])
    verdicts = atom.holds(distinct)
    options = _round_thresholds(atom.quantity, distinct, np.where(verdicts, 1, -1), Kind.NUMBER)
    alike = [new for new, _ in options if np.array_equal(new.holds(distinct), verdicts)]
    return min(alike, key=lambda new: new.cost, default=atom)


def _constant_cost(distinct: np.ndarray, digits: float) -> float:
    """A column with few values leaves few constants to choose from, and a flag leaves none."""
    return min(CONSTANT_COST + digits, 2 * math.log(max(1, len(distinct) - 1)))


def _round_atoms(
    quantity: Quantity, values: np.ndarray, gains: np.ndarray, kind: Kind
) -> Iterator[tuple[Atom, float]]:
    """The best atom for each roundness of constant, with the sum of `gains` where it holds."""
    distinct, index = np.unique(values, return_inverse=True)
    each = np.bincount(index, gains)
    if not quantity.absolute:
        cost = _constant_cost(distinct, math.log(len(distinct)))
        cost += _EQUALITY_COST * (kind != Kind.CATEGORY)
        yield Atom(quantity, "==", _shortest(distinct[each.argmax()]), cost=cost), each.max()
    if kind != Kind.CATEGORY:
        yield from _round_thresholds(quantity, distinct, each, kind)
    elif (atom := set_atom(quantity, distinct, each > 0, len(values))) is not None:
        yield atom, each[each > 0].sum()


def set_atom(quantity: Quantity, codes: np.ndarray, is_in: np.ndarray, rows: int) -> Atom | None:
    """The test for some of a column's categories, unless that is one, or the column is an ID."""
    count = int(np.count_nonzero(is_in))
    if not 2 <= count <= len(codes) - 2 or rows < ROWS_PER_CATEGORY * len(codes):
        return None
    cost = CONSTANT_COST + math.log(len(codes)) + label_cost(count, len(codes) - count)
    return Atom(quantity, "in", cost=float(cost), members=tuple(codes[is_in].astype(int).tolist()))


def _round_thresholds(
    quantity: Quantity, distinct: np.ndarray, each: np.ndarray, kind: Kind
) -> Iterator[tuple[Atom, float]]:
    """Those near the best cut through the `distinct` values. `each` is one value's gain."""
    above = np.append(np.cumsum(each[::-1])[::-1], 0.0)  # of the rows from each value on
    cut = int(np.clip(above.argmax(), 1, max(1, len(distinct) - 1)))
    low, high = _shortest(distinct[cut - 1]), _shortest(distinct[min(cut, len(distinct) - 1)])
    span = float(distinct[-1]) - float(distinct[0])
    is_whole = distinct.dtype.kind != "f"
    for constant, digits in _round_numbers(low, high, span, is_whole, kind.is_time):
        if is_whole and abs(constant) > np.iinfo(distinct.dtype).max:
            continue
        constant = _as_in_data(constant, distinct)
        is_far_from_zero = abs(constant) > abs(low / 2 + high / 2)  # as `>= 4` is, beside `> 3`
        cost = _constant_cost(distinct, digits) + _TIE_BREAK_FOR_DIGITS * digits
        cost += _TIE_BREAK_FOR_SIZE * is_far_from_zero
        needle = np.array(constant, None if is_whole and constant < 0 else distinct.dtype)
        for relation, side in _SIDES.items():
            gain = float(above[np.searchsorted(distinct, needle, side)])
            yield Atom(quantity, relation, constant, cost=cost), gain


@lru_cache(2**10, typed=True)
def _round_numbers(
    low: Number, high: Number, span: float, is_whole: bool, is_time: bool
) -> list[tuple[Number, float]]:
    """The multiples of ever finer steps that are nearest to the gap, each with its length."""
    top = math.ceil(math.log10(min(span, 1e300) or 1.0))
    steps = [m * Fraction(10) ** k for k in range(top, top - 19, -1) for m in (5, 1)]
    steps = [*map(Fraction, _TIME_STEPS), *steps] if is_time else steps
    middle = (Fraction(str(low)) + Fraction(str(high))) / 2
    found: dict[Number, float] = {}
    for step in (step for step in steps if step >= 1 or not is_whole):
        for multiple in (middle // step, middle // step + 1):
            constant = int(multiple * step) if step >= 1 else float(multiple * step)
            written = description_length(np.array([float(constant)]))
            found.setdefault(constant, min(written, math.log1p(span / step)))
        if any(low <= constant <= high for constant in found):
            return list(found.items())
    return [*found.items(), (high, description_length(np.array([float(high)])))]


def _shortest(value: np.generic) -> Number:
    """A Python number that converts back to `value`: 0.1 for float32's 0.1."""
    return int(value.item()) if value.item() % 1 == 0 else float(str(value))


def _as_in_data(constant: Number, values: np.ndarray) -> Number:
    """A whole constant is compared exactly, so it must not stand in for a float near it."""
    if values.dtype.kind != "f" or not isinstance(constant, int):
        return constant
    nearest = values.dtype.type(constant)
    return int(nearest) if nearest in values else constant
