"""Formulas that `harden` may still revise, once it sees what the whole model makes of them.

A layer offers one through `Evidence.revisable`. A draft never changes: a revision is a new one.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import sympy

from keras_nsr._core.symbols import columns, number
from keras_nsr.routine.cell import ExactCell
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.rows import numbers
from keras_nsr.search.conditions.logic import Atom, Logic
from keras_nsr.search.conditions.vote import Vote
from keras_nsr.search.table import Pair

# A weight further than this from a whole number is a true fraction, however little it matters
# on the data: a small column today may be a large one tomorrow. Only labels overrule that.
REACH = 0.1
BIAS_REACH = 0.25  # a bias does not grow with the inputs


@dataclass(frozen=True, eq=False)
class Constants:
    """Formulas of a fixed shape, whose numbers may be rounded or refitted.

    Attributes:
        values: The numbers, as a float64 matrix. A unit has a column for each output.
        estimates: The same before any rounding.
        write: `write(values)` gives the formulas, over `x0`, `x1`, ..., or a whole `Routine`.
        reach: How far each row's numbers may move to a whole one, without labels.
        refit: Whether any numbers make sense, so that a regression may choose them.
        is_linear: Whether the outputs are `x·values`, with any further row as the bias.
        shortcuts: `shortcuts(values)` gives simpler values, which labels may show to be as good.
        orders: `orders(values)` gives ranks, ever finer, which may do if only comparisons follow.
    """

    values: np.ndarray
    estimates: np.ndarray
    write: Callable[[np.ndarray], list[sympy.Basic] | Routine]
    reach: np.ndarray | float = REACH
    refit: bool = False
    is_linear: bool = False
    shortcuts: Callable[[np.ndarray], Iterable[np.ndarray]] = lambda values: ()
    orders: Callable[[np.ndarray], Iterable[np.ndarray]] = lambda values: ()

    @staticmethod
    def linear(values: np.ndarray, estimates: np.ndarray, width: int) -> "Constants":
        """Sums of `width` columns. A row of `values` beyond those is the bias."""

        def write(weights: np.ndarray) -> list[sympy.Basic]:
            terms = np.array([*columns(width), 1])[: len(weights)]
            return list(terms @ numbers(weights))

        reach = np.where(np.arange(len(values)) < width, REACH, BIAS_REACH)[:, None]
        return Constants(values, estimates, write, reach, refit=True, is_linear=True)

    @property
    def is_whole(self) -> bool:
        return not (self.values % 1).any()

    def with_values(self, values: np.ndarray) -> "Constants":
        return replace(self, values=values)

    def formulas(self) -> list[sympy.Basic] | Routine:
        return self.write(self.values)


@dataclass(frozen=True, eq=False)
class Rules:
    """A yes/no rule for each output, whose relations and constants may be fitted again.

    Attributes:
        rules: One for each output.
        pairs: For each output, the operands that the learned weights name.
        width: The number of input columns.
        constants: Whether the layer can compare with a constant.
        levels: What is given for no and for yes, if not 0 and 1.
        remarks: By output, what the user must be told about its operands.
        guesses: By output, its comparisons whose constants `x` does not pin down.
    """

    rules: tuple[Logic | Vote, ...]
    pairs: tuple[list[Pair], ...]
    width: int
    constants: bool
    levels: tuple[float, float] | None = None
    remarks: dict[int, str] = field(default_factory=dict)
    guesses: dict[int, list[Atom]] = field(default_factory=dict)

    def with_rule(self, unit: int, rule: Logic, x: np.ndarray) -> "Rules":
        """With another rule for one output, which was fitted to the table `x`."""
        rules = (*self.rules[:unit], rule, *self.rules[unit + 1 :])
        guesses = [atom for atom in rule.atoms if atom.is_a_guess(list(x.T))]
        return replace(self, rules=rules, guesses={**self.guesses, unit: guesses})

    def verdicts_in(self, outputs: np.ndarray) -> np.ndarray:
        return outputs > np.mean(self.levels or (0.0, 1.0))

    def outputs_for(self, verdicts: np.ndarray) -> np.ndarray:
        no, yes = self.levels or (0.0, 1.0)
        return np.where(verdicts, yes, no)

    def formulas(self) -> list[sympy.Basic]:
        conditions = [rule.formula(columns(self.width)) for rule in self.rules]
        if self.levels is None:
            return conditions
        no, yes = map(number, self.levels)
        return [sympy.Piecewise((yes, condition), (no, True)) for condition in conditions]


@dataclass(frozen=True, eq=False)
class Scores:
    """A step function for each output, such as the scores of classes. It is never revised."""

    votes: tuple[Vote, ...]
    width: int

    def formulas(self) -> list[sympy.Basic]:
        return [vote.value(columns(self.width)) for vote in self.votes]


Draft: TypeAlias = Constants | Rules | Scores


def routine_of(draft: Draft, width: int) -> Routine:
    formulas = draft.formulas()
    return formulas if isinstance(formulas, Routine) else Routine.of(columns(width), formulas)


@dataclass(eq=False)
class Entry:
    """One place in a model that has a draft.

    Attributes:
        layer: The exact layer in that place, which gets the routine of the last draft.
        draft: The latest draft.
        finish: Makes that routine, if there is a plainer one than the draft writes.
        with_jitter: The draft before a rounding of which the user must be told, if any.
        is_fixed: Whether its numbers are neither revised nor reported, as those of a `Dense` or a
            scaler are not, unless a comparison takes them in.
        is_scaler: Whether it only shifts and scales each column.
    """

    layer: Exact | ExactCell
    draft: Draft
    finish: Callable[[Any], Routine] | None = None
    with_jitter: Constants | None = None
    is_fixed: bool = False
    is_scaler: bool = False

    @property
    def width(self) -> int:
        return len(self.layer.routine.inputs)
