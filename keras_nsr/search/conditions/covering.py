"""Sequential covering: one clause after another, and then each again in the light of the others."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from keras_nsr.search.conditions.atoms import Quantity
from keras_nsr.search.conditions.labels import Labels
from keras_nsr.search.conditions.logic import Clause, Logic, clause_holds
from keras_nsr.search.conditions.pool import Pool
from keras_nsr.search.costs import mistakes_cost
from keras_nsr.search.table import some_of

_BEAM = (8, 6, 4, 3, 2, 2)  # for a new clause
_WIDE_BEAM = (64, 6)  # neither half of an exclusive or shows on its own
_MENDING_BEAM = (2, 1)
_POLISHED = 3  # candidates of a step; polishing is the costly part
_STEPS = 16
_FEW_ROWS = 300
_SAMPLE = 4_000  # rows. The winners are then polished on all
_MISTAKES_IN_SAMPLE = 400

Candidate = tuple[float, Logic]  # with an estimate of its cost


def covered(
    labels: Labels,
    quantities: Sequence[Quantity],
    start: Logic,
    most_atoms: int,
    rng: np.random.Generator,
) -> Logic:
    """The cheapest formula found over the quantities. It is no worse than `start`."""
    rows = _sample(labels, start, rng)
    sample = labels if len(rows) == labels.rows else labels.take(rows)
    search = _Search(sample, Pool(sample, quantities, [*labels.given, *start.atoms]), most_atoms)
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


class _Search:
    def __init__(self, labels: Labels, pool: Pool, most_atoms: int) -> None:
        self.labels, self.pool, self.most_atoms = labels, pool, most_atoms

    def improved(self, logic: Logic) -> Logic:
        """Takes the first kind of step that helps, until none does."""
        for _ in range(_STEPS):
            steps = [self._additions(logic, _BEAM), self._revisions(logic)]
            if len(logic.clauses) < 2:
                steps.append(self._additions(logic, _WIDE_BEAM))
            if self.labels.rows <= _FEW_ROWS:
                steps.append(self._completions(logic))
            better = next(filter(None, (self._best(step, logic) for step in steps)), None)
            if better is None:
                break
            logic = better
            if len(logic.atoms) == 1 and (self.most_atoms == 1 or not self.labels.errors(logic)):
                break
        return logic

    def _best(self, candidates: Iterable[Candidate], present: Logic) -> Logic | None:
        ranked = [logic for _, logic in sorted(candidates, key=lambda candidate: candidate[0])]
        allowed = [c for c in dict.fromkeys(ranked) if len(c.atoms) <= self.most_atoms]
        polished = [self.labels.polished(c) for c in allowed[:_POLISHED] if c != present]
        best = min(polished, key=self.labels.cost, default=present)
        return best if self.labels.cost(best) < self.labels.cost(present) - 1e-4 else None

    def _additions(self, logic: Logic, widths: Sequence[int]) -> Iterator[Candidate]:
        if self.labels.errors(logic):
            yield from self._with_a_clause(logic, (), widths)

    def _completions(self, logic: Logic) -> Iterator[Candidate]:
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

    def _revisions(self, logic: Logic) -> Iterator[Candidate]:
        """A clause is grown anew, or gets more literals, or others in place of one."""
        for i, clause in enumerate(logic.clauses):
            others = logic.with_clauses(logic.clauses[:i] + logic.clauses[i + 1 :])
            yield from self._with_a_clause(others, (), _BEAM[2:])
            yield from self._with_a_clause(others, clause, _MENDING_BEAM)
            for k in range(len(clause) if len(clause) > 1 else 0):
                yield from self._with_a_clause(others, clause[:k] + clause[k + 1 :], _MENDING_BEAM)

    def _with_a_clause(
        self, logic: Logic, start: Clause, widths: Sequence[int]
    ) -> Iterator[Candidate]:
        labels = self.labels
        is_open = ~logic.covered(labels.verdicts_of, labels.rows)
        is_open &= clause_holds(start, labels.verdicts_of, labels.rows)
        is_wanted = labels.verdicts == logic.sign
        errors = np.count_nonzero(labels.wrong(logic)) * labels.total / labels.rows
        wanted, unwanted = is_open & is_wanted, is_open & ~is_wanted
        for clause, gain in self.pool.grown(start, wanted, unwanted, widths[: self.most_atoms]):
            longer = logic.with_clauses([*logic.clauses, clause])
            yield self._length(longer) + mistakes_cost(errors - gain, labels.total), longer
