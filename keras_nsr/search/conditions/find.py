"""The search for a condition, by sequential covering.

It adds one clause after another, and then revises each in the light of the others. A clause is
grown by a beam search among thousands of rough atoms, whose verdicts are kept as bits.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keras_nsr.search.conditions.labels import GAP_COST, Labels, bins_of, rough_atoms, set_atom
from keras_nsr.search.conditions.logic import (
    Atom,
    Clause,
    Literal,
    Logic,
    Quantity,
    clause_holds,
    plain_atoms,
    quantities_of,
)
from keras_nsr.search.conditions.quantities import promising_pairs, promising_quantities
from keras_nsr.search.costs import mistakes_cost
from keras_nsr.search.table import (
    Columns,
    Kind,
    Pair,
    Table,
    Use,
    filled,
    gaps_in,
    some_of,
    some_of_each,
)

_FEW_ATOMS = 3
_MOST_ATOMS = 12
_ROUNDS = 4
_DECISIVE_SETS = 3  # atoms whose own rows get a search for quantities, in each round
_FEWEST = 8  # rows of either verdict from which a quantity can be learned
_MOST_ROWS = 5_000  # likewise, that are needed

_BEAM = (8, 6, 4, 3, 2, 2)  # for a new clause
_MENDING_BEAM = (2, 1)
_POLISHED = 3  # candidates of a step; polishing is the costly part
_STEPS = 16
_FEW_ROWS = 300
_SAMPLE = 4_000  # rows. The winners are then polished on all
_MISTAKES_IN_SAMPLE = 400

_Candidate = tuple[float, Logic]  # with an estimate of its cost

_BINS = 24
_CATEGORIES = 64  # of a column that has more, the frequent ones take part


def find_logic(
    columns: Columns,
    verdicts: np.ndarray,
    weights: np.ndarray,
    pairs: Sequence[Pair],
    *,
    constants: bool,
    is_long: bool = False,
) -> Logic:
    """The cheapest formula found over these `pairs` of columns.

    It joins up to three comparisons, or with `is_long` up to twelve.
    """
    labels = Labels(Table.of_numbers(columns), verdicts, weights, constants=constants)
    quantities, rng = quantities_of(pairs, constants), np.random.default_rng(0)
    most_atoms = _MOST_ATOMS if is_long else _FEW_ATOMS
    logic = _covered(labels, quantities, labels.constant_logic(), most_atoms, rng)
    if logic.atoms and labels.errors(logic):  # its mistakes now take part
        logic = _covered(labels, quantities, logic, most_atoms, rng)
    return logic


def simple_condition(labels: Labels, rng: np.random.Generator, tests: int = _FEW_ATOMS) -> Logic:
    """The cheapest formula found that joins a few tests of columns, or of what is given."""
    return _covered(labels, _plain_quantities(labels), labels.constant_logic(), tests, rng)


def best_condition(labels: Labels, logic: Logic, rng: np.random.Generator) -> Logic:
    """The cheapest formula found, from that of `simple_condition` on.

    A formula of simple tests approximates the true one, and so shows which columns and rows
    matter. Each round looks there for quantities that would make it shorter or more often right.
    """
    singles = _plain_quantities(labels)
    positive = {i for i in range(labels.table.width) if _is_positive(labels.table.columns[i])}
    for index in range(_ROUNDS):
        if not labels.errors(logic) and len(logic.atoms) <= (_FEW_ATOMS if index else 1):
            break
        quantities = singles + promising_pairs(labels, logic, rng)
        for rows, wanted in _open_questions(labels, logic, rng):
            part = labels.table.take(rows)
            quantities += promising_quantities(part, wanted, logic.columns, positive, rng)
        quantities += [atom.quantity for atom in logic.atoms]
        before = labels.cost(logic)
        logic = _covered(labels, list(dict.fromkeys(quantities)), logic, _MOST_ATOMS, rng)
        if labels.cost(logic) > before - 1:
            break
    return logic


def _plain_quantities(labels: Labels) -> list[Quantity]:
    return [*map(Quantity.of_pair, labels.table.informative(use=Use.AS_A_TEST)), *labels.shared]


def _is_positive(column: np.ndarray) -> bool:
    return bool((filled(column)[~gaps_in(column)] > 0).all())


def _open_questions(
    labels: Labels, logic: Logic, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows with their verdicts: all of them, and those of the atoms that make most mistakes."""
    longest_first = sorted(logic.atoms, key=labels.atom_length, reverse=True)
    questions = [labels.decided_by(atom, logic) for atom in longest_first if len(logic.atoms) > 1]
    wrong = labels.wrong(logic)
    questions.sort(key=lambda question: -wrong[question[0]].sum())
    questions = [(np.arange(labels.rows), labels.verdicts), *questions[:_DECISIVE_SETS]]
    useful = []
    for rows, wanted in questions:
        sides = some_of_each(wanted, _MOST_ROWS, rng)
        if min(map(len, sides)) >= _FEWEST:
            kept = np.concatenate(sides)
            useful.append((rows[kept], wanted[kept]))
    return useful


def _covered(
    labels: Labels,
    quantities: Sequence[Quantity],
    start: Logic,
    most_atoms: int,
    rng: np.random.Generator,
) -> Logic:
    """The cheapest formula found over the quantities. It is no worse than `start`."""
    rows = _sample(labels, start, rng)
    sample = labels if len(rows) == labels.rows else labels.take(rows)
    search = _Search(sample, _Pool(sample, quantities, [*labels.given, *start.atoms]), most_atoms)
    finalists = [search.improved(Logic((), sign)) for sign in (True, False)]
    if start.atoms:
        finalists.append(search.improved(start))
    if sample is not labels:
        finalists = [labels.polished(logic) for logic in dict.fromkeys(finalists)]
    return min([start, *finalists], key=labels.cost)


def _sample(labels: Labels, logic: Logic, rng: np.random.Generator) -> np.ndarray:
    """Rows that keep a rare verdict, and the few mistakes of a formula that is nearly right."""
    is_drawn = rng.random(labels.rows) * labels.weights.mean() < labels.weights
    rows = np.flatnonzero(is_drawn)
    if len(rows) <= _SAMPLE:
        return rows
    rare, common = sorted((rows[labels.verdicts[rows] == side] for side in (True, False)), key=len)
    rare = some_of(rare, _SAMPLE // 2, rng)
    wrong = some_of(rows[labels.wrong(logic)[rows]], _MISTAKES_IN_SAMPLE * bool(logic.atoms), rng)
    return np.unique(np.concatenate([rare, some_of(common, _SAMPLE - len(rare), rng), wrong]))


class _Growth(NamedTuple):
    """A clause, the rows on which it holds as bits, and how much it tells beyond its length."""

    clause: Clause
    wanted: np.ndarray
    unwanted: np.ndarray
    merit: float


class _Pool:
    """The atoms from which clauses are grown, on a sample in which every row counts alike."""

    def __init__(
        self, labels: Labels, quantities: Iterable[Quantity], known: Sequence[Atom]
    ) -> None:
        self._worth = labels.total / labels.rows  # of a row
        self._atoms: list[Atom] = []
        bits, lengths, families = [], [], []
        groups = [(quantity, self._atoms_of(labels, quantity)) for quantity in quantities]
        groups += [(atom.quantity, [atom]) for atom in known]
        for index, (quantity, atoms) in enumerate(groups):
            is_known = len(atoms) == 1
            length = labels.quantity_length(quantity)
            lengths += [labels.atom_length(a) if is_known else length + a.cost for a in atoms]
            families += [2 * index + (atom.relation == "==") for atom in atoms]
            bits.append(_packed(_verdicts(labels, quantity, atoms)))
            self._atoms += atoms
        self._bits = np.concatenate([_packed(np.zeros((0, labels.rows), bool)), *bits])
        # A literal's index is its atom's, plus the number of atoms if it is negated.
        self._lengths = np.tile(lengths, 2) + math.log(2)
        self._families = np.concatenate([2 * np.array(families), 2 * np.array(families) + 1])

    def _atoms_of(self, labels: Labels, quantity: Quantity) -> list[Atom]:
        kind, gaps = quantity.kind(labels.table.kinds), quantity.gaps(labels.table.columns)
        is_usable = ~gaps & np.isfinite(labels.values(quantity))
        values = labels.values(quantity)[is_usable]
        atoms = plain_atoms(quantity)
        if kind == Kind.CATEGORY and quantity.is_signed:
            atoms = [atom for atom in atoms if atom.relation == "=="]
        elif labels.constants and len(values):
            bins = bins_of(values, _CATEGORIES if kind == Kind.CATEGORY else _BINS)
            atoms += rough_atoms(quantity, bins, kind)
            if kind == Kind.CATEGORY:
                atoms += _rough_sets(quantity, values, labels.verdicts[is_usable])
        if not gaps.any():
            return atoms
        atoms = [
            replace(atom, on_gap=verdict, cost=atom.cost + GAP_COST)
            for atom in atoms
            for verdict in (False, True)
        ]
        is_a_column = len(quantity.sum.columns) == 1
        return atoms + [Atom(quantity, "gap", on_gap=True, cost=GAP_COST)] * is_a_column

    def grown(
        self, start: Clause, wanted: np.ndarray, unwanted: np.ndarray, widths: Sequence[int]
    ) -> Iterator[tuple[Clause, float]]:
        """Longer clauses, each with the weight of the wanted rows less the unwanted that it covers.

        Args:
            start: The literals to begin with.
            wanted: The rows that it should cover, of those on which `start` holds.
            unwanted: Likewise, those that it should not.
            widths: How many clauses go on, after each literal that is added.
        """
        odds = wanted.sum() / max(1, (wanted | unwanted).sum())
        beam = [_Growth(start, _packed(wanted), _packed(unwanted), 0.0)] if odds else []
        had_a_winner = False
        for width in widths:
            longer = [new for old in beam for new in self._extensions(old, odds, width)]
            longer.sort(key=lambda growth: -growth.merit)
            beam = list({frozenset(growth.clause): growth for growth in longer}.values())[:width]
            for clause, right, wrong, _ in beam:
                yield clause, self._worth * float(_count(right) - _count(wrong))
            if not beam or had_a_winner:
                return
            had_a_winner = not beam[0].unwanted.any()  # two short literals may yet beat a long one
            beam = [growth for growth in beam if growth.unwanted.any()]

    def _extensions(self, growth: _Growth, odds: float, most: int) -> Iterator[_Growth]:
        """The clause with each of the best literals added."""
        merits = self._merits(growth, odds)
        for index in self._best_of_their_families(merits, most):
            is_negated, atom = divmod(index, len(self._atoms))
            bits = ~self._bits[atom] if is_negated else self._bits[atom]
            clause = (*growth.clause, Literal(self._atoms[atom], not is_negated))
            yield _Growth(clause, growth.wanted & bits, growth.unwanted & bits, merits[index])

    def _merits(self, growth: _Growth, odds: float) -> np.ndarray:
        """For each literal, FOIL's information gain less the length of the clause with it."""
        right, wrong = self._counts(growth.wanted), self._counts(growth.unwanted)
        precision = (right + odds) / (right + wrong + 1)
        gains = self._worth * right * np.log(precision / odds)
        lengths = self._lengths + _length_of(growth.clause)
        helps = (right > 0) & (wrong < _count(growth.unwanted))
        return np.where(helps, gains - lengths, -np.inf)

    def _best_of_their_families(self, merits: np.ndarray, most: int) -> list[int]:
        """Literals of one family differ only in their threshold, so one stands for them all."""
        ranked = np.argsort(-merits, kind="stable")[: most * 4 * _BINS]
        ranked = ranked[np.isfinite(merits[ranked])]
        _, first_of_each = np.unique(self._families[ranked], return_index=True)
        return ranked[np.sort(first_of_each)[:most]].tolist()

    def _counts(self, rows: np.ndarray) -> np.ndarray:
        """For each literal, on how many of the rows it holds."""
        counts = _count(self._bits & rows)
        return np.concatenate([counts, _count(rows) - counts])


class _Search:
    def __init__(self, labels: Labels, pool: _Pool, most_atoms: int) -> None:
        self.labels, self.pool, self.most_atoms = labels, pool, most_atoms

    def improved(self, logic: Logic) -> Logic:
        """Takes the first kind of step that helps, until none does."""
        for _ in range(_STEPS):
            steps = [self._additions(logic), self._revisions(logic)]
            if self.labels.rows <= _FEW_ROWS:
                steps.append(self._completions(logic))
            better = next(filter(None, (self._best(step, logic) for step in steps)), None)
            if better is None:
                break
            logic = better
            if len(logic.atoms) == 1 and (self.most_atoms == 1 or not self.labels.errors(logic)):
                break
        return logic

    def _best(self, candidates: Iterable[_Candidate], present: Logic) -> Logic | None:
        ranked = [logic for _, logic in sorted(candidates, key=lambda candidate: candidate[0])]
        allowed = [c for c in dict.fromkeys(ranked) if len(c.atoms) <= self.most_atoms]
        polished = [self.labels.polished(c) for c in allowed[:_POLISHED] if c != present]
        best = min(polished, key=self.labels.cost, default=present)
        return best if self.labels.cost(best) < self.labels.cost(present) - 1e-4 else None

    def _additions(self, logic: Logic) -> Iterator[_Candidate]:
        if self.labels.errors(logic):
            yield from self._with_a_clause(logic, (), _BEAM)

    def _completions(self, logic: Logic) -> Iterator[_Candidate]:
        """With all the flawless clauses that it takes. On few rows, none pays for itself alone."""
        labels, limit = self.labels, self.labels.cost(logic)
        logic = logic.with_clauses(c for c in logic.clauses if self._is_flawless(logic, c))
        while labels.errors(logic):
            grown = [longer for _, longer in self._with_a_clause(logic, (), _BEAM)]
            flawless = [new for new in grown if self._is_flawless(new, new.clauses[-1])]
            if not flawless:
                return
            logic = min(flawless, key=lambda new: labels.errors(new) + self._length(new) / 4)
            if self._length(logic) > 2 * limit or len(logic.atoms) > self.most_atoms:
                return
        yield self._length(logic), logic

    def _length(self, logic: Logic) -> float:
        return logic.length(self.labels.atom_length)

    def _is_flawless(self, logic: Logic, clause: Clause) -> bool:
        holds = clause_holds(clause, self.labels.verdicts_of, self.labels.rows)
        return bool((self.labels.verdicts[holds] == logic.sign).all())

    def _revisions(self, logic: Logic) -> Iterator[_Candidate]:
        """A clause is grown anew, or gets more literals, or others in place of one."""
        for i, clause in enumerate(logic.clauses):
            others = logic.with_clauses(logic.clauses[:i] + logic.clauses[i + 1 :])
            yield from self._with_a_clause(others, (), _BEAM[2:])
            yield from self._with_a_clause(others, clause, _MENDING_BEAM)
            for k in range(len(clause) if len(clause) > 1 else 0):
                yield from self._with_a_clause(others, clause[:k] + clause[k + 1 :], _MENDING_BEAM)

    def _with_a_clause(
        self, logic: Logic, start: Clause, widths: Sequence[int]
    ) -> Iterator[_Candidate]:
        labels = self.labels
        is_open = ~logic.covered(labels.verdicts_of, labels.rows)
        is_open &= clause_holds(start, labels.verdicts_of, labels.rows)
        is_wanted = labels.verdicts == logic.sign
        errors = np.count_nonzero(labels.wrong(logic)) * labels.total / labels.rows
        wanted, unwanted = is_open & is_wanted, is_open & ~is_wanted
        for clause, gain in self.pool.grown(start, wanted, unwanted, widths[: self.most_atoms]):
            longer = logic.with_clauses([*logic.clauses, clause])
            yield self._length(longer) + mistakes_cost(errors - gain, labels.total), longer


def _rough_sets(quantity: Quantity, codes: np.ndarray, verdicts: np.ndarray) -> list[Atom]:
    """The categories that are true more often than most, or less often if those are fewer."""
    distinct, index = np.unique(codes, return_inverse=True)
    leanings = np.bincount(index, verdicts - verdicts.mean())
    sets = [
        set_atom(quantity, distinct, is_in, len(codes)) for is_in in (leanings > 0, leanings < 0)
    ]
    return sorted(filter(None, sets), key=lambda atom: len(atom.members))[:1]


def _length_of(clause: Clause) -> float:
    """Near enough to rank clauses with as many literals."""
    return sum(atom.cost + 4 * len(atom.quantity.sum.columns) for atom, _ in clause)


def _verdicts(labels: Labels, quantity: Quantity, atoms: list[Atom]) -> np.ndarray:
    values, gaps = labels.values(quantity), quantity.gaps(labels.table.columns)
    verdicts = np.array([atom.holds(values) for atom in atoms], bool).reshape(-1, len(values))
    verdicts[:, gaps] = np.array([bool(atom.on_gap) for atom in atoms], bool)[:, None]
    return verdicts


def _packed(verdicts: np.ndarray) -> np.ndarray:
    """Along the last axis, 64 to a word."""
    padded = np.zeros((*verdicts.shape[:-1], -(-verdicts.shape[-1] // 64) * 64), bool)
    padded[..., : verdicts.shape[-1]] = verdicts
    return np.packbits(padded, axis=-1).view("uint64")


def _count(bits: np.ndarray) -> np.ndarray:
    return np.bitwise_count(bits).sum(axis=-1, dtype="int32")
