"""The shortest rule for a table: searches with and without derived columns, the quickest first."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TypeAlias

import numpy as np

from keras_nsr.search.branches import (
    Branch,
    Found,
    learn_classes,
    learn_numbers,
    learn_verdicts,
    one_value,
    predictions,
)
from keras_nsr.search.derived import Derived, Division, Function, Lookup, extended
from keras_nsr.search.prices import price_list, set_of, tables_for, within_keys
from keras_nsr.search.proposals import Residuals, curves, cycles, dividends, signs
from keras_nsr.search.sums import ONE, Sum, column_term, is_linear, product
from keras_nsr.search.table import Kind, Table, Use, centered, filled, some_of
from keras_nsr.search.values.approximation import approximation
from keras_nsr.search.values.pieces import Peeler, Sketch
from keras_nsr.search.values.selection import Factors, row_weights
from keras_nsr.search.values.target import FINE, Precision, Target, difference, distance
from keras_nsr.search.values.value import Equations, Value, is_pinned_down, is_rounded_by_line

Learn: TypeAlias = Callable[[Table, Target, int, np.random.Generator], Found]

_ROUNDS = 3  # of proposals
_NEARLY_ALL, _MOST = 0.9, 0.5  # shares of the rows
_FEW_STEPS = 4  # up to so many may as well be branches, and from so many on a quotient
_FEWEST_CYCLES = 4  # of a remainder, for it to be tried before plain thresholds are
_MISTAKES, _KEYED_ROWS = 250, 4_000
_SAMPLE = 2_000
_BESIDE_PRODUCTS = 1.25  # times their error, which is well below that of least squares
_TYPOS = 0.03  # share of the rows
_PLAY = 3  # half steps, of what is rounded on the way


@dataclass(frozen=True)
class Attempt:
    """Branches on a table whose last columns are `derived`, and how they stand to `target`."""

    found: Found
    derived: Sequence[Derived]
    table: Table
    target: Target

    @property
    def branches(self) -> list[Branch]:
        return self.found.branches

    @cached_property
    def used(self) -> dict[int, Derived]:
        """The derived columns that it reads, by their indices."""
        read = {i for test, value in self.branches for i in (*test.columns, *value.columns)}
        places = enumerate(self.derived, self.table.width - len(self.derived))
        return {i: column for i, column in places if i in read}

    @cached_property
    def predicted(self) -> np.ndarray:
        return predictions(self.branches, self.table.columns)

    @cached_property
    def hits(self) -> np.ndarray:
        return self.target.hits(self.predicted)

    @cached_property
    def rows_by_branch(self) -> list[np.ndarray]:
        holds = [condition.holds(self.table.columns) for condition, _ in self.branches]
        taken = np.argmax(holds, axis=0)
        return [np.flatnonzero(taken == index) for index in range(len(holds))]

    @cached_property
    def cost(self) -> float:
        """The branches' length has that of the derived columns in their conditions."""
        in_values = {i for _, value in self.branches for i in value.columns}
        lengths = [self.table.lengths.get(i, 0.0) for i in in_values]
        return self.found.length + sum(lengths) + self.target.cost(self.predicted)

    def samples(self) -> Iterator[tuple[Value, list[np.ndarray], Target]]:
        """Each value, with some of the rows that it gets right."""
        for (_, value), rows in zip(self.branches, self.rows_by_branch, strict=True):
            rows = rows[self.hits[rows]][:_SAMPLE]
            columns = [filled(column[rows]) for column in self.table.columns]
            yield value, columns, self.target.take(rows)

    @cached_property
    def is_pinned_down(self) -> bool:
        """Whether no value is a mere curve fit, which holds only within the answers' rounding."""
        return all(
            target.precision.is_same(value.on(columns), target.values).all()
            or is_pinned_down(value, columns, target)
            for value, columns, target in self.samples()
        )

    @property
    def is_a_rule(self) -> bool:
        """And no approximation, though it may have many exceptions."""
        return bool(self.hits.mean() > _MOST) and self.is_pinned_down

    @property
    def is_flawless(self) -> bool:
        return bool(self.hits.all()) and self.is_pinned_down


@np.errstate(all="ignore")
def shortest_rule(
    table: Table,
    answers: np.ndarray,
    precision: Precision,
    are_classes: bool,
    ranks: Sequence[Lookup],
    most_branches: int,
    rng: np.random.Generator,
) -> Attempt:
    """Each search may read `ranks`, the places of ordered categories."""
    target = Target.of(answers, precision)
    if answers.dtype == bool or are_classes:
        learn = learn_classes if are_classes else learn_verdicts
        return _Search(table, target, learn, ranks, most_branches, rng).for_labels()
    return _Search(table, target, learn_numbers, ranks, most_branches, rng).for_numbers()


class _Search:
    """Keeps the cheapest of its attempts as `best`."""

    best: Attempt

    def __init__(
        self,
        table: Table,
        target: Target,
        learn: Learn,
        ranks: Sequence[Lookup],
        most_branches: int,
        rng: np.random.Generator,
    ) -> None:
        self._table, self._target, self._learn, self._ranks = table, target, learn, list(ranks)
        self._most_branches, self._rng = most_branches, rng
        self._searched: list[set[Derived]] = []

    def for_labels(self) -> Attempt:
        labels = self._target.values
        self.best = self._searched_with(self._cycles_in(labels == np.bincount(labels).argmax()))
        self._extend([])
        self._try_sets()
        return self.best

    def _try_sets(self) -> None:
        """Many tests of one column of numbers may imitate a set of codes."""
        used, (condition, value) = self.best.used, self.best.branches[0]
        read = [i for atom in condition.atoms for i in atom.quantity.sum.columns]
        tested = Counter(used[i].operand.columns[0] if i in used else i for i in read)
        verdicts = self._target.values == value.numerator.constant
        for key, count in tested.most_common(1):
            if count > _FEW_STEPS and (codes := set_of(self._table, key, verdicts)):
                self._keep_if_cheaper(self._searched_with([codes]))

    def for_numbers(self) -> Attempt:
        factors = Factors(self._table)
        sketch = Peeler(factors, self._target, self._rng).sketch()
        self.best = self._attempt(one_value(Value.of_constant(0), 1), [])
        precision, answers = self._target.precision, self._target.values[sketch.rows]
        margins = self._target.margins[sketch.rows]
        if not _is_met(sketch, margins) and _is_met(sketch, margins + self._play):
            self._try_with_play()
            if self.best.hits.mean() >= _NEARLY_ALL:
                return self.best

        is_exact = _is_met(sketch, precision.slack(answers)) and sketch.form.may_be_short()
        proposed = [] if is_exact else self._try_derived(sketch, factors)
        if not self._is_settled(sketch):
            self._keep_if_cheaper(self._searched_with([]))
        self._extend(proposed)
        if self._has_near_misses() or not self.best.is_pinned_down:
            self._try_with_play()
        return self._unless_further_than_a_sum(factors)

    def _try_derived(self, sketch: Sketch, factors: Factors) -> list[Derived]:
        """Tries for one value with them, which is quick. Gives those that are worth a search."""
        is_a_line = all(is_linear(term) for term in sketch.form.terms if term)
        self._try_one_value(directions := signs(self._table))
        if self.best.is_flawless:
            return directions
        proposed = [] if is_a_line else curves(self._table, _columns_of(sketch))
        for total in (x for x in proposed if x.name == "sum"):
            self._try_one_value([total], without=total.operand.columns)  # which would imitate it
        self._try_one_value([x for x in proposed if x.name != "sum"])
        self._try_other_bases(self._try_one_value)
        is_met = _is_met(sketch, self._target.margins[sketch.rows])
        # What is within half a cent is rounding. Among whole answers, it may be a remainder.
        if self.best.is_flawless or (is_met and self._target.precision.decimals != 0):
            return proposed
        line, residuals = self._refitted(sketch, factors)
        sample = Residuals(*(part[:_SAMPLE] for part in residuals))
        self._try_one_value(periodic := cycles(self._table, sample, dividends(line)))
        if not is_met:
            self._try_tables(factors, [], residuals)
        if not is_met and not self.best.is_a_rule:
            for rest in within_keys(factors, self._target, sample):
                if steps := cycles(self._table, rest):
                    self._try_tables(Factors(self._with(steps)), steps, residuals)
                    periodic = steps
        return [*proposed, *periodic]

    def _try_tables(self, factors: Factors, derived: list[Derived], residuals: Residuals) -> None:
        """`factors` are those of the table with the `derived` columns."""
        if self.best.hits.mean() >= _NEARLY_ALL:
            return
        for prices in tables_for(factors, self._target, residuals, self._rng):
            if prices.operand.columns[0] < self._table.width:
                self._try_one_value([*derived, prices])
                if prices.name == "table" and self.best.hits.mean() < _NEARLY_ALL:
                    self._keep_if_cheaper(self._searched_with([*derived, prices]))
                    self._refit_prices()
            if self.best.hits.mean() >= _NEARLY_ALL:
                return

    def _is_settled(self, sketch: Sketch) -> bool:
        """Whether the search without derived columns is unlikely to find anything shorter."""
        best = self.best
        if best.hits.mean() < _NEARLY_ALL or not best.used or not best.is_pinned_down:
            return False
        steps = [i for i, column in best.used.items() if isinstance(column, Division)]
        if any(len(np.unique(best.table.columns[i][:_SAMPLE])) <= _FEW_STEPS for i in steps):
            return False
        is_met = _is_met(sketch, self._target.margins[sketch.rows])
        return (
            not is_met or len(best.branches[0].value.numerator.terms) < len(sketch.form.terms) - 1
        )

    def _extend(self, proposed: list[Derived]) -> None:
        """Searches again, with the columns that may explain the mistakes or shorten the rule."""
        has_ranges = any(column.name == "ranges" for column in self._used())
        if has_ranges and any(isinstance(column, Division) for column in proposed):
            self._keep_if_cheaper(self._searched_with(proposed))  # they may imitate a quotient
        for _ in range(_ROUNDS):
            best = self.best
            is_sound = best.hits.mean() >= _NEARLY_ALL and best.is_pinned_down
            steps = sum(len(value.numerator.terms) == 1 for _, value in best.branches)
            is_a_ladder = steps >= _FEW_STEPS and self._learn is learn_numbers
            new = [x for x in proposed if not is_sound or (is_a_ladder and isinstance(x, Division))]
            for condition, _ in best.branches:
                tested = Counter(atom.quantity for atom in condition.atoms)
                if max(tested.values(), default=0) > 2:  # as it is in stretches that come again
                    new += self._cycles_in(condition.holds(best.table.columns), fewest=2)
            if _MOST < best.hits.mean() < 1 or (is_a_ladder and self._compared_sums()):
                new += cycles(self._table, self._mistakes(), self._compared_sums())
            derived = list(dict.fromkeys([*self._used(), *new]))
            if best.hits.all() and not new:
                return
            if any(set(derived) <= before for before in self._searched):
                return
            if not self._keep_if_cheaper(self._searched_with(derived)):
                return
            self._try_other_bases(lambda others: self._keep_if_cheaper(self._searched_with(others)))
            self._refit_prices()

    def _used(self) -> list[Derived]:
        return [column for column in self.best.used.values() if column not in self._ranks]

    def _cycles_in(self, verdicts: np.ndarray, fewest: int = _FEWEST_CYCLES) -> list[Derived]:
        rows = some_of(np.arange(len(verdicts)), _SAMPLE, self._rng)
        residuals = Residuals(rows, verdicts[rows] - verdicts.mean(), np.zeros((len(rows), 0)))
        return cycles(self._table, residuals, fewest=fewest)

    def _try_other_bases(self, search: Callable[[list[Derived]], object]) -> None:
        """A logarithm's base is known by the coefficient, which is round in only one."""
        used = self._used()
        if any(column.name == "log" for column in used):
            for name in ("log10", "log2"):
                search([Function(name, x.operand) if x.name == "log" else x for x in used])

    def _searched_with(self, derived: Sequence[Derived], target: Target | None = None) -> Attempt:
        self._searched.append(set(derived))
        derived, target = [*self._ranks, *derived], target or self._target
        table = self._with(derived)
        found = self._learn(table, target, self._most_branches, self._rng)
        return _with_the_best_roundings(Attempt(found, derived, table, target), self._table)

    def _try_one_value(self, derived: Sequence[Derived], without: Sequence[int] = ()) -> None:
        if not derived:
            return
        table = self._with(derived)
        uses = {**table.uses, **dict.fromkeys(without, Use.NOWHERE)}
        peeler = Peeler(Factors(replace(table, uses=uses)), self._target, self._rng)
        if (value := peeler.one_value()) is not None:
            attempt = Attempt(one_value(value, table.width), derived, table, self._target)
            if attempt.used:
                self._keep_if_cheaper(_with_the_best_roundings(attempt, self._table))

    def _refit_prices(self) -> None:
        """A price that was read off one branch may be that of another."""
        best = self.best
        for index, prices in best.used.items():
            if prices.name == "table" and not best.hits.all():
                at_0, at_1 = (self._with_a_constant(index, price) for price in (0.0, 1.0))
                (key,) = prices.operand.columns
                new = price_list(self._table, key, best.target, at_1 - at_0, at_0) or prices
                derived = [new if column is prices else column for column in best.derived]
                self._keep_if_cheaper(self._attempt(best.found, derived))

    def _with_a_constant(self, index: int, constant: float) -> np.ndarray:
        """The best rule's answers, with that in place of a column in its values."""
        best, answers = self.best, np.zeros(len(self._table))
        for (_, value), rows in zip(best.branches, best.rows_by_branch, strict=True):
            columns = [filled(column[rows]) for column in best.table.columns]
            columns[index] = np.full(len(rows), constant)
            answers[rows] = value.on(columns)
        return answers

    def _try_with_play(self) -> None:
        """Wider margins need a cause: stored inputs, rounded lines, or a rounding towards 0."""
        target, precision = self._target, replace(self._target.precision, play=self._play)
        loose = replace(target, precision=precision, margins=target.margins + self._play)
        attempt = self._searched_with(self._used(), loose)
        has_lines = any(is_rounded_by_line(*sample) for sample in attempt.samples())
        has_a_cause = precision.has_a_fine_play or has_lines
        if target.values.min() < 0 < target.values.max() and precision.step:
            middles = target.values + np.sign(target.values) * float(precision.step) / 2
            shifted = self._searched_with(self._used(), replace(target, values=middles))
            if shifted.hits.mean() >= _NEARLY_ALL and shifted.is_pinned_down:
                attempt, has_a_cause = replace(shifted, target=loose), True
        if has_a_cause and attempt.hits.mean() >= max(_NEARLY_ALL, self.best.hits.mean()):
            self.best = attempt

    def _has_near_misses(self) -> bool:
        """Whether the play would forgive most of its mistakes, and more than a few typos."""
        best = self.best
        if best.hits.all():
            return False
        is_near = distance(best.predicted, best.target.values) <= best.target.margins + self._play
        forgiven = np.count_nonzero(is_near & ~best.hits)
        return bool(forgiven > max(_MOST * np.count_nonzero(~best.hits), _TYPOS * len(best.hits)))

    @cached_property
    def _play(self) -> float:
        """A few last digits: those of the answers, or of any inputs that have many."""
        precision, stride = self._target.precision, max(1, len(self._table) // _SAMPLE)
        own = float(np.median(precision.half_step(self._target.values[::stride])))
        half_steps = []
        for i in self._table.informative(Kind.NUMBER) if own < FINE * precision.spread else []:
            column = filled(self._table.columns[i][:: 10 * stride])
            if (column % 1).any():
                half_steps.append(float(Precision.shown_by(column).half_step(column).max()))
        return _PLAY * max([own, *(step for step in half_steps if step < FINE * precision.spread)])

    def _unless_further_than_a_sum(self, factors: Factors) -> Attempt:
        """A rule that does not fit stays only if each branch is mostly right."""
        best = self.best
        if best.hits.mean() >= _NEARLY_ALL:
            return best
        value = approximation(factors, self._target, self._rng)
        plain = self._attempt(one_value(value, self._table.width), [])
        is_sound = all(best.hits[rows].mean() > _MOST for rows in best.rows_by_branch if len(rows))
        best_error, plain_error = (
            distance(attempt.predicted, self._target.values).mean() for attempt in (best, plain)
        )
        allowed = plain_error * (_BESIDE_PRODUCTS if value.products_length() else 1)
        return best if is_sound and best_error <= allowed else plain

    def _attempt(self, found: Found, derived: Sequence[Derived]) -> Attempt:
        return Attempt(found, derived, self._with(derived), self._target)

    def _with(self, derived: Sequence[Derived]) -> Table:
        return extended(self._table, derived) if derived else self._table

    def _keep_if_cheaper(self, attempt: Attempt) -> bool:
        is_first = not self.best.found.length  # it only holds the place
        if is_cheaper := is_first or attempt.cost < self.best.cost:
            self.best = attempt
        return is_cheaper

    def _refitted(self, sketch: Sketch, factors: Factors) -> tuple[Sum, Residuals]:
        """On more rows than it has had: its numerator, and what it leaves."""
        others = np.setdiff1d(
            some_of(np.arange(len(self._table)), _KEYED_ROWS, self._rng), sketch.rows
        )
        rows = np.concatenate([sketch.rows, self._rng.permutation(others)])
        equations = Equations(sketch.form, factors.at(rows), self._target.take(rows))
        weights = row_weights(self._target.values[rows]) * np.pad(sketch.is_kept, (0, len(others)))
        coefficients = equations.fit(weights)
        errors = equations.goal - equations.design @ coefficients
        value = sketch.form.value([Fraction(c) for c in np.nan_to_num(coefficients).tolist()])
        return value.numerator, Residuals(rows, errors, equations.design)

    def _mistakes(self) -> Residuals:
        """The best rule's, beside as many rows that it gets right. If it has none, its steps."""
        best = self.best
        if best.hits.all():
            rows = some_of(np.arange(len(self._table)), _SAMPLE, self._rng)
            sums = [total.on(self._table.columns)[rows] for total in self._compared_sums()]
            design = np.nan_to_num(np.array(sums, "float64").reshape(-1, len(rows)).T)
            return Residuals(rows, centered(best.predicted[rows]), design)
        sides = (np.flatnonzero(best.hits == side) for side in (False, True))
        rows = np.concatenate([some_of(side, _MISTAKES, self._rng) for side in sides])
        signs = np.sign(np.nan_to_num(difference(self._target.values[rows], best.predicted[rows])))
        return Residuals(rows, signs * ~best.hits[rows], np.zeros((len(rows), 0)))

    def _compared_sums(self) -> list[Sum]:
        """Those of plain columns in the best rule's conditions."""
        sums = [atom.quantity.sum for test, _ in self.best.branches for atom in test.atoms]
        return [x for x in sums if len(x.columns) > 1 and max(x.columns) < self._table.width]


def _is_met(sketch: Sketch, margins: np.ndarray) -> bool:
    return bool(np.mean(sketch.errors <= 1.1 * margins) >= _NEARLY_ALL)


def _columns_of(sketch: Sketch) -> list[int]:
    """Those that it reads, the most often read first."""
    read = [i for term in sketch.form.terms for pair, _ in term for i in pair if i is not None]
    return sorted(dict.fromkeys(read), key=read.count, reverse=True)


def _with_the_best_roundings(attempt: Attempt, plain: Table) -> Attempt:
    """A floor is a ceiling less 1, except at the multiples, which a robust fit passes over."""
    for index, column in attempt.used.items():
        is_tested = any(index in condition.columns for condition, _ in attempt.branches)
        if isinstance(column, Division) and column.name in ("floor", "ceil") and not is_tested:
            name, shift = ("ceil", -1) if column.name == "floor" else ("floor", 1)
            derived = [replace(column, name=name) if x is column else x for x in attempt.derived]
            branches = [
                Branch(condition, Value(*(_shifted(part, index, shift) for part in value)))
                for condition, value in attempt.branches
            ]
            lengths = [
                sum(value.length(attempt.table.width) for _, value in each)
                for each in (branches, attempt.branches)
            ]
            found = Found(branches, attempt.found.length + lengths[0] - lengths[1])
            other = Attempt(found, derived, extended(plain, derived), attempt.target)
            attempt = min(attempt, other, key=lambda candidate: candidate.cost)
    return attempt


def _shifted(total: Sum, index: int, shift: int) -> Sum:
    """With `column + shift` for a column, in the terms that are linear in it."""
    (factor,) = column_term(index)
    rests = [(product(term, ((factor[0], -1),)), c) for term, c in total.terms if factor in term]
    return total + Sum.of(rests).times(ONE, shift)
