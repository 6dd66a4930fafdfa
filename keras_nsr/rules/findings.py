"""How well a rule does on its examples, and how to say so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from keras_nsr.rules.examples import Examples
from keras_nsr.rules.wording import rounding_text
from keras_nsr.search.branches import Branch
from keras_nsr.search.conditions import rivals
from keras_nsr.search.conditions.logic import Atom
from keras_nsr.search.derived import Ranges
from keras_nsr.search.shortest import Attempt
from keras_nsr.search.table import Columns
from keras_nsr.search.values.target import distance

_FITS_FROM = 0.9  # held-out score
_BEATS_GUESS_BY = 0.75  # the rule's mistakes, as a share of a constant answer's
_NEAR_MISS = 3  # half steps of the rounding
_FEWEST_FOR_A_BRANCH = 8  # mistakes; fewer are more likely typos

_MOST_UNDECIDED = 0.005  # share of new rows. It is a rough estimate, and 1% must seldom be passed
_NEAR = 0.1  # share of the rows, on either side of a threshold
_CHANCE = 1e-3


class Judged(NamedTuple):
    """For each row: the rule's answer, whether that is one, and how it stands to the true one.

    Attributes:
        is_given: Whether the two are the same, but for the rounding of floats.
        is_right: Whether they are the same up to a rounding that the formula cannot repeat.
    """

    expected: np.ndarray
    is_known: np.ndarray
    is_given: np.ndarray
    is_right: np.ndarray


@dataclass(frozen=True)
class Findings:
    """The first five are of the held-out rows, and the others of all.

    Attributes:
        error: The mean absolute error.
        guess: The score of always giving the most common answer.
        rows: `None` if only the held-out rows were judged.
        is_blurred: Whether the mistakes are near misses, as those of an approximation are.
        rounding: To what the answers are rounded, if the rule is right only up to that.
        inexact: The number of rows on which it is right only up to that.
        is_a_curve_fit: Whether its coefficients need all the digits that the rounding leaves open.
        undecided: The share of new rows that thresholds or roundings that fit as well would change.
        lacks_branches: Whether it has many mistakes, and as many branches as it may have.
        confusion: For each class that it gave, the weight of the rows that had each class.
        missed_in_print: The number of answers that it gives in float32, but not in 64 bits.
        drifts: Whether a log that runs on its own answers leaves the recorded ones.
    """

    score: float
    held_out: int
    fits: bool
    error: float
    guess: float
    rows: int | None = None
    mistakes: int = 0
    is_blurred: bool = False
    rounding: str | None = None
    inexact: int = 0
    is_a_curve_fit: bool = False
    undecided: float = 0.0
    lacks_branches: bool = False
    confusion: list[list[float]] | None = None
    missed_in_print: int = 0
    drifts: bool = False

    @property
    def is_exact(self) -> bool:
        has_flaws = self.mistakes or self.inexact or self.is_a_curve_fit or self.drifts
        has_flaws = has_flaws or self.missed_in_print or self.undecided > _MOST_UNDECIDED
        return self.fits and self.rows is not None and not has_flaws

    def report(self, lines: list[str], is_numeric: bool) -> str:
        """The rule's `lines`, and what kind of finding it is."""
        score = f"{np.floor(self.score * 1000) / 10:g}% of {self.held_out:,} held-out rows"
        if self.fits:
            return "\n".join([*lines, f"Right on {score}.", *self._verdict(), *self._hints()])
        if is_numeric:
            opening = "No rule fits exactly."
            detail = f", with a mean absolute error of {self.error:.3g}"
        else:
            opening = "No rule fits."
            detail = f"; always giving the most common answer is right on {self.guess:.0%}"
        opening += " The closest one found is only an approximation:"
        return "\n".join([opening, *lines, f"It is right on {score}{detail}.", *self._hints()])

    def _verdict(self) -> list[str]:
        if self.rows is None:
            return []
        rounding = [f"`y` is its value, rounded to {self.rounding}."] if self.rounding else []
        if self.is_a_curve_fit:
            return [
                "Only an approximation: it is a fit of many digits, within the rounding of `y`."
            ]
        if self.inexact:
            rounding = [f"On {self.inexact:,} rows `predict` differs from `y` in the last digit."]
            rounding[0] += f" `y` is rounded to {self.rounding}, in a way that it cannot repeat."
        if not self.mistakes and self.inexact:
            return [f"Not exact, but right on all {self.rows:,} rows up to rounding.", *rounding]
        if not self.mistakes and self.undecided > _MOST_UNDECIDED:
            return [
                f"Right on all {self.rows:,} rows, which are too few to make it exact: other "
                "thresholds, or other ways to round a tie, fit them too. Those would change about "
                f"{self.undecided:.0%} of new rows."
            ]
        if not self.mistakes and self.missed_in_print:
            return [
                f"Not exact, but right on all {self.rows:,} rows in float32. Printed code computes "
                f"in 64 bits, and differs from `y` on {self.missed_in_print:,}."
            ]
        if not self.mistakes and self.drifts:
            return [
                f"Not exact, but right on all {self.rows:,} steps from the recorded answer before. "
                "`predict` goes on from its own answers, in which the rounding of floats adds up."
            ]
        if not self.mistakes:
            return [f"An exact rule: it is right on all {self.rows:,} rows.", *rounding]
        if self.is_blurred:
            wrong = f"{self.mistakes:,} of all {self.rows:,} rows"
            return [f"Only an approximation: it is wrong on {wrong}, which are near misses."]
        exceptions = f"{self.mistakes:,} exception{'s' * (self.mistakes > 1)}"
        return [f"A rule with {exceptions} in all {self.rows:,} rows.", *rounding]

    def _hints(self) -> list[str]:
        hint = "It has all the branches that it may have. Try a larger `max_branches`."
        return [hint] if self.lacks_branches else []


def findings_of(
    judged: Judged,
    attempt: Attempt,
    ties: Sequence[int],
    examples: Examples,
    is_held_out: np.ndarray,
    max_branches: int,
) -> Findings:
    answers, precision, branches = examples.answers, examples.precision, attempt.branches
    is_right, errors = judged.is_right, distance(judged.expected, answers)
    inexact = int(np.count_nonzero(is_right & ~judged.is_given))
    is_float32 = precision.is_single and errors[is_right].any()
    held_out, score = int(is_held_out.sum()), float(is_right[is_held_out].mean())
    guess = float(np.unique(answers[is_held_out], return_counts=True)[1].max() / held_out)
    reads_a_column = any(condition.atoms or value.columns for condition, value in branches)
    is_proven = 1 - score < _BEATS_GUESS_BY * (1 - guess) or (score == 1 and reads_a_column)

    wrong = ~is_right
    near_misses = errors[wrong] <= _NEAR_MISS * precision.half_step(answers[wrong])
    is_blurred = wrong.any() and _has_blurred_edges(branches, attempt.table.columns, wrong)
    is_at_the_limit = answers.dtype != bool and len(branches) >= max_branches
    return Findings(
        score=score,
        held_out=held_out,
        fits=bool(score >= _FITS_FROM and is_proven),
        error=float(errors[is_held_out].mean()),
        guess=guess,
        rows=len(answers),
        mistakes=int(wrong.sum()),
        is_blurred=bool(is_blurred or near_misses.sum() > max(10, wrong.sum() / 2)),
        rounding=rounding_text(precision) if inexact else "float32" if is_float32 else None,
        inexact=inexact,
        undecided=_undecided_rows(attempt, ties) / len(answers),
        is_a_curve_fit=not attempt.is_pinned_down,
        lacks_branches=bool(wrong.sum() >= _FEWEST_FOR_A_BRANCH) and is_at_the_limit,
        confusion=_confusion(judged, examples),
    )


def _undecided_rows(attempt: Attempt, ties: Sequence[int]) -> float:
    columns = attempt.table.columns
    ranges = [column for column in attempt.used.values() if isinstance(column, Ranges)]
    return (
        rivals.undecided_by_conditions([test for test, _ in attempt.branches], columns)
        + sum(rivals.undecided_by_ranges(column, columns) for column in ranges)
        + sum(map(rivals.undecided_by_ties, ties))
    )


def _confusion(judged: Judged, examples: Examples) -> list[list[float]] | None:
    if examples.classes is None and examples.answers.dtype != bool:
        return None
    count = len(examples.classes or (False, True))
    pairs = (count * judged.expected.astype(int) + examples.answers)[judged.is_known]
    weights = None if examples.weights is None else examples.weights[judged.is_known]
    tallies: np.ndarray = np.bincount(pairs, weights, minlength=count**2)
    return tallies.reshape(count, count).tolist()


def _has_blurred_edges(branches: Sequence[Branch], columns: Columns, wrong: np.ndarray) -> bool:
    """Whether more mistakes lie near the thresholds than chance would put there."""
    is_near = np.zeros(len(wrong), bool)
    for condition, _ in branches:
        verdicts = {atom: atom.on(columns) for atom in condition.atoms}
        for atom in condition.atoms:
            if_on, if_off = condition.if_and_unless(atom, verdicts.__getitem__, len(wrong))
            is_near[_nearest(atom, columns, np.flatnonzero(if_on != if_off))] = True
    near_mistakes = np.count_nonzero(wrong & is_near)
    return bool(bdtrc(near_mistakes - 1, np.count_nonzero(wrong), is_near.mean()) < _CHANCE)


def _nearest(atom: Atom, columns: Columns, rows: np.ndarray) -> np.ndarray:
    if atom.relation not in (">", ">="):
        return rows[:0]
    values = atom.quantity.on(columns)[rows]
    rows = rows[np.argsort(values, kind="stable")]
    edge, reach = np.count_nonzero(~atom.holds(values)), round(_NEAR * len(rows))
    return rows[max(0, edge - reach) : edge + reach]
