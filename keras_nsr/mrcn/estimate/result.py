"""What `estimate_complexity` found."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import keras
import numpy as np
import sympy

from keras_nsr.complexity.fit.fitting import ComplexityFit
from keras_nsr.complexity.formula.layer import Formula
from keras_nsr.mrcn.estimate.frozen_gate import fit_gate
from keras_nsr.mrcn.estimate.measure import Score
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.mrcn.machine.memory import BLANK


@dataclass(repr=False)
class Estimate:
    """A learned machine and the steps that it takes. Printing it gives a summary in words.

    The counts are those of the program that was learned: an upper bound, not a proven minimum.
    If `failed_at` is set they are no law either, and `formula` is only a curve through them.

    Attributes:
        steps: `{n: count}`. Empty if the function was not learned.
        fit: The law of those counts, with `.ambiguous` and `.alternatives`, or `None`.
        scores: For each length, the hardened machine's accuracy on held-out inputs.
        model: The hardened Keras model, from integers `(batch, columns, n)` to one-hot outputs.
            If the function was not learned, the best attempt, or `None` if there was none.
            Keras casts its inputs to int32 unchecked, so give doubtful ones to `run` or `machine`.
        checked_up_to: The greatest length up to which every check passed; 0 if not learned.
        failed_at: The length of the first longer check that failed, if one did.
        failure: Why the function was not learned, or `None`.
        starts: How many machines were started.
        wrong_cells: For each length, the mean number of wrong output cells after each step.
    """

    steps: dict[int, int] = field(default_factory=dict)
    fit: ComplexityFit | None = None
    scores: dict[int, Score] = field(default_factory=dict)
    model: keras.Model | None = None
    checked_up_to: int = 0
    failed_at: int | None = None
    failure: str | None = None
    starts: int = 0
    wrong_cells: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def learned(self) -> bool:
        """Whether the machine computes the function at the lengths that were asked for."""
        return self.failure is None

    @property
    def formula(self) -> sympy.Expr | None:
        """The number of steps, in the symbol `n`. `None` if the function was not learned."""
        return self.fit.formula if self.fit else None

    @property
    def big_o(self) -> sympy.Expr | None:
        """The leading term of `formula`, without its coefficient."""
        return self.fit.big_o if self.fit else None

    @property
    def exact_match(self) -> float:
        """The share of held-out inputs that are exactly right, at the worst length."""
        return min((score.exact_match for score in self.scores.values()), default=0.0)

    @property
    def machine(self) -> MRCN:
        """The layer in `model`. Its `trace` shows the heads at each step."""
        if self.model is None:
            raise ValueError(f"There is no machine. {self}")
        return self.model.layers[-1]

    def run(self, *lists: Sequence[int]) -> list[int]:
        """Runs the hardened machine, and warns where it is known to make mistakes.

        Args:
            *lists: The function's arguments: lists of symbols, of any one length.

        Returns:
            The machine's answer.

        Raises:
            ValueError: If the machine cannot read the lists, would need more than 2^24 steps for
                them, or stops with a part of its answer unwritten.
        """
        machine = self.machine
        x = _as_one_example(lists, machine.cell.layout.input_columns, machine.cell.symbols)
        n = x.shape[2]
        machine.steps_at(n)  # refuses a length past the limit
        (answer,) = output_symbols(self.model, x)
        if (answer == BLANK).any():
            raise ValueError(
                f"The machine has no answer for this input of length {n}: it left "
                f"{np.sum(answer == BLANK)} of its {len(answer)} output cells unwritten."
            )
        if not self.learned:
            warnings.warn("The answer may be wrong: the function was not learned.", stacklevel=2)
        elif self.failed_at is not None and n > self.checked_up_to:
            warnings.warn(f"The answer may be wrong: {self._how_far()}.", stacklevel=2)
        return answer.tolist()

    def gate(self, formula: sizes.FormulaLike, *, step_cost: float = 0.3) -> Formula:
        """Trains the paper's selection gate over `formula` on the frozen machine.

        Args:
            formula: Text such as `"n^a + b"`, or a `Formula` with starting values, which is left
                as it is.
            step_cost: The paper's λ: what one more step costs, against the error summed over cells.

        Returns:
            A new `Formula` with the parameters that the gate finds.

        Raises:
            ValueError: If the function was not learned, or `formula` has no parameters.
        """
        if not self.learned:
            raise ValueError(f"There are no steps to fit. {self}")
        return fit_gate(sizes.as_formula(formula), self.wrong_cells, step_cost)

    def __repr__(self) -> str:
        if not self.learned:
            return f"The function was not learned, so there is no formula: {self.failure}"
        lines = [
            self._law_line(),
            self._steps_line(),
            "This is the learned program's count: an upper bound, not a proven minimum.",
            self._checks_line(),
        ]
        return "\n".join(lines)

    def _how_far(self) -> str:
        return (
            f"the machine is right up to n = {self.checked_up_to}, "
            f"but fails at n = {self.failed_at}"
        )

    def _law_line(self) -> str:
        if self.failed_at is not None:
            return f"These counts are no law: {self._how_far()}."
        return str(self.fit) if self.fit else "One length gives no law."

    def _steps_line(self) -> str:
        counts = ", ".join(f"{count} at n = {n}" for n, count in self.steps.items())
        stop = self.machine.steps.fitted
        if stop == self.formula:
            return f"Steps: {counts}."
        return f"Steps: {counts}. To be safe, the machine runs for {stop}."

    def _checks_line(self) -> str:
        cases = sum(score.cases for score in self.scores.values())
        wrong = "" if self.failed_at is None else f", but wrong at n = {self.failed_at}"
        return (
            f"Exact match on {cases:,} held-out inputs: {self.exact_match:.2%} at the worst "
            f"length. Checked up to n = {self.checked_up_to}{wrong}."
        )


def output_symbols(model: keras.Model, x: np.ndarray) -> np.ndarray:
    """A hardened model's answers, with `BLANK` wherever a cell does not hold one symbol."""
    cells = model.predict_on_batch(x)
    return np.where(cells.max(axis=-1) == 1, cells.argmax(axis=-1), BLANK)


def _as_one_example(lists: Sequence[Sequence[int]], columns: int, symbols: int) -> np.ndarray:
    """int32 `(1, columns, n)`. The values are checked first, as the cast would wrap or cut them."""
    if len(lists) != columns:
        raise ValueError(f"`run` takes {columns} list(s). Received {len(lists)}.")
    arrays = [np.asarray(items) for items in lists]
    shapes = [array.shape for array in arrays]
    if len(set(shapes)) > 1 or arrays[0].ndim != 1 or arrays[0].size == 0:
        raise ValueError(f"`run` needs flat lists of one non-zero length. Received: {shapes}")
    for items, array in zip(lists, arrays, strict=True):
        holds_integers = array.dtype.kind in "iub" and not np.ma.is_masked(items)
        if not holds_integers or array.min() < 0 or array.max() >= symbols:
            raise ValueError(f"The lists must hold integers from 0 to {symbols - 1}.")
    return np.array([arrays], "int32")
