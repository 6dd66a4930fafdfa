"""How well a rule does on its examples, and how to say so."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from keras_nsr.rules.table import Examples
from keras_nsr.rules.wording import rounding_text
from keras_nsr.search.branches import Branch
from keras_nsr.search.conditions.logic import Atom
from keras_nsr.search.table import Columns, Kind
from keras_nsr.search.values.target import distance

_FITS_FROM = 0.9  # held-out score
_BEATS_GUESS_BY = 0.75  # the rule's mistakes, as a share of a constant answer's
_NEAR_MISS = 3  # half steps of the rounding
_FEWEST_FOR_A_BRANCH = 8  # mistakes; fewer are more likely typos
_MANY_LEVELS = 20  # of a column of text, which may then be numbers or dates that were not parsed

_NEAR = 0.1  # share of the rows, on either side of a threshold
_CHANCE = 1e-3


@dataclass(frozen=True)
class Findings:
    """The first five are of the held-out rows, and the others of all.

    Attributes:
        error: The mean absolute error.
        guess: The score of always giving the most common answer.
        rows: `None` if only the held-out rows were judged.
        is_blurred: Whether the mistakes are near misses, as those of an approximation are.
        rounding: To what the answers are rounded, if the rule is right only up to that.
        texts: The columns of text with many values.
        lacks_branches: Whether it has many mistakes, and as many branches as it may have.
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
    texts: tuple[str, ...] = ()
    lacks_branches: bool = False

    @property
    def is_exact(self) -> bool:
        return self.fits and self.rows is not None and not self.mistakes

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
        if not self.mistakes:
            return [f"An exact rule: it is right on all {self.rows:,} rows.", *rounding]
        if self.is_blurred:
            wrong = f"{self.mistakes:,} of all {self.rows:,} rows"
            return [f"Only an approximation: it is wrong on {wrong}, which are near misses."]
        exceptions = f"{self.mistakes:,} exception{'s' * (self.mistakes > 1)}"
        return [f"A rule with {exceptions} in all {self.rows:,} rows.", *rounding]

    def _hints(self) -> list[str]:
        hints = []
        if self.lacks_branches:
            hints.append("It has all the branches that it may have. Try a larger `max_branches`.")
        if self.texts and (self.is_blurred or not self.fits):
            hints.append(
                f"Read as text: {list(self.texts)}. If they are numbers or dates, convert them."
            )
        return hints


def findings_of(
    predicted: np.ndarray,
    is_known: np.ndarray,
    branches: Sequence[Branch],
    examples: Examples,
    is_held_out: np.ndarray,
    max_branches: int,
) -> Findings:
    answers, precision = examples.answers, examples.precision
    is_right = is_known & precision.is_rounding_of(predicted, answers)
    errors = distance(predicted, answers)
    held_out, score = int(is_held_out.sum()), float(is_right[is_held_out].mean())
    guess = float(np.unique(answers[is_held_out], return_counts=True)[1].max() / held_out)
    reads_a_column = any(condition.atoms or value.columns for condition, value in branches)
    is_proven = 1 - score < _BEATS_GUESS_BY * (1 - guess) or (score == 1 and reads_a_column)

    wrong = ~is_right
    near_misses = errors[wrong] <= _NEAR_MISS * precision.half_step(answers[wrong])
    is_blurred = wrong.any() and _has_blurred_edges(branches, examples.table.columns, wrong)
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
        rounding=_rounding(predicted[is_right], answers[is_right], examples),
        texts=_long_texts(examples),
        lacks_branches=bool(wrong.sum() >= _FEWEST_FOR_A_BRANCH) and is_at_the_limit,
    )


def _rounding(predicted: np.ndarray, answers: np.ndarray, examples: Examples) -> str | None:
    precision = examples.precision
    if not precision.is_same(predicted, answers).all():
        return rounding_text(precision)
    return "float32" if precision.is_single and distance(predicted, answers).any() else None


def _long_texts(examples: Examples) -> tuple[str, ...]:
    table = examples.table
    return tuple(
        name.name
        for name, column, kind in zip(examples.names, table.columns, table.kinds, strict=True)
        if kind == Kind.CATEGORY and len(np.unique(column)) > _MANY_LEVELS
    )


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
