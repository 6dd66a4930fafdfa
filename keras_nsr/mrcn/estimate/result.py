"""What `estimate_complexity` found."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import sympy

from keras_nsr import _migrate
from keras_nsr.complexity.fit import ComplexityFit
from keras_nsr.complexity.formula import Formula
from keras_nsr.complexity.parse import parse
from keras_nsr.mrcn.estimate.arguments import as_numbers, as_symbols
from keras_nsr.mrcn.estimate.frozen_gate import fit_gate
from keras_nsr.mrcn.estimate.measure import Score
from keras_nsr.mrcn.estimate.tables.symbol_table import SymbolTable
from keras_nsr.mrcn.estimate.tables.value_table import ValueTable
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.mrcn.machine.memory import BLANK
from keras_nsr.mrcn.machine.values.layer import ValueMachine


@dataclass(repr=False)
class Estimate:
    """A learned machine and the steps that it takes. Printing it gives a summary in words.

    The counts are those of the program that was learned: an upper bound, not a proven minimum.
    Unless `is_law`, they hold only where they were counted, and `formula` is a curve through them.

    Attributes:
        steps: `{n: count}`, for the worst input. Empty if the function was not learned.
        fit: The law of those counts, with `.ambiguous` and `.alternatives`, or `None`.
        scores: For each length, the hardened machine's accuracy on held-out inputs.
        model: The hardened Keras model, from integers `(batch, columns, n)` to one-hot outputs; or
            with `symbols=None`, from float64 numbers to numbers. If the function was not learned,
            the best attempt, or `None` if there was none.
        checked_up_to: The greatest length up to which `model` passed every check, or 0.
        failed_at: The length of the first longer check that it failed, if any.
        failure: Why the function was not learned, or `None`.
        starts: How many machines were started.
        wrong_cells: For each length, the mean number of wrong output cells after each step.
        program: The machine as a finite table that has passed every check, or `None`. Printing it
            shows the transitions. It has `.states`, and its own `.checked_up_to`.
        why_no_program: The reason, if it is `None`.
        mean_steps: With `symbols=None`, `{n: the mean count}` on shuffled lists without ties.
        trained_from: The least length that took part in training.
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
    program: SymbolTable | ValueTable | None = None
    why_no_program: str | None = None
    mean_steps: dict[int, float] | None = None
    trained_from: int = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_migrate.estimate_attributes(state))

    def record_check(self, n: int, passed: bool) -> None:
        """Notes a check of `model` at one more length. They come in rising order."""
        if passed:
            self.checked_up_to = max(self.checked_up_to, n)
        else:
            self.checked_up_to, self.failed_at = min(self.checked_up_to, n - 1), n

    @property
    def learned(self) -> bool:
        """Whether the machine computes the function at the lengths that were asked for."""
        return self.failure is None

    @property
    def is_law(self) -> bool:
        """Whether the table or the machine was checked on longer inputs, and stayed right."""
        if self.fit is None or (self.program is None and self.failed_at is not None):
            return False
        return (self.program or self).checked_up_to > max(self.steps, default=0)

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
    def machine(self) -> MRCN | ValueMachine:
        """The layer in `model`."""
        if self.model is None:
            raise ValueError(f"There is no machine. {self}")
        return self.model.layers[-1]

    def run(self, *lists: Sequence[Any]) -> list[Any]:
        """Runs `program`, or else the hardened machine, and warns where that may be wrong.

        Args:
            *lists: The function's arguments: lists of symbols, of any one length. With
                `symbols=None` they hold any real numbers, which are compared exactly.

        Returns:
            The answer.

        Raises:
            ValueError: Before it starts, if the machine cannot read the lists, as with NaN, or
                would need more than 2^24 steps for them. Also if it stops with a part of its
                answer unwritten.
        """
        machine = self.machine
        if isinstance(machine, ValueMachine):
            numbers = as_numbers(lists, len(machine.wiring.read_heads))
            self._warn_of_mistakes(len(numbers[0]))
            return ValueTable.of(machine).answer(numbers)

        x = as_symbols(lists, machine.cell.layout.input_columns, machine.cell.symbols)
        n = x.shape[1]
        machine.steps_at(n)  # refuses a length past the limit
        # A table lacks any case that never arose, and the machine then answers.
        if self.program is not None and (from_table := self.program.answer(x.tolist())):
            self._warn_if_too_short(n)
            return from_table
        (answer,) = output_symbols(self.model, x[None])
        if (answer == BLANK).any():
            raise ValueError(
                f"The machine has no answer for this input of length {n}: it left "
                f"{np.sum(answer == BLANK)} of its {len(answer)} output cells unwritten."
            )
        self._warn_of_mistakes(n)
        return answer.tolist()

    def _warn_of_mistakes(self, n: int) -> None:
        if not self.learned:
            warnings.warn("The answer may be wrong: the function was not learned.", stacklevel=3)
        elif self.failed_at is not None and n > self.checked_up_to:
            warnings.warn(f"The answer may be wrong: {self._how_far()}.", stacklevel=3)
        else:
            self._warn_if_too_short(n, stacklevel=4)

    def _warn_if_too_short(self, n: int, stacklevel: int = 3) -> None:
        if n < self.trained_from:
            cause = f"no list of fewer than {self.trained_from} items took part in training"
            warnings.warn(f"The answer may be wrong: {cause}.", stacklevel=stacklevel)

    def gate(self, formula: sizes.FormulaLike, *, step_cost: float = 0.3) -> Formula:
        """Trains the paper's selection gate over `formula` on the frozen machine.

        Args:
            formula: Text such as `"n^a + b"`, or a `Formula` with starting values, which is left
                as it is.
            step_cost: The paper's λ: what one more step costs, against the error summed over cells.

        Returns:
            A new `Formula` with the parameters that the gate finds.

        Raises:
            ValueError: If the function was not learned, or by a value machine, which has no gate;
                or if `formula` has no parameters.
        """
        if not self.learned:
            raise ValueError(f"There are no steps to fit. {self}")
        if isinstance(self.machine, ValueMachine):
            raise ValueError("A value machine has no gate. Give its `steps` to `fit_complexity`.")
        return fit_gate(sizes.as_formula(formula), self.wrong_cells, step_cost)

    def __repr__(self) -> str:
        if not self.learned:
            return f"The function was not learned, so there is no formula: {self.failure}"
        lines = [
            self._law_line(),
            self._steps_line(),
            "This is the learned program's count: an upper bound, not a proven minimum.",
            self._checks_line(),
            *self._program_lines(),
        ]
        return "\n".join(lines)

    def _how_far(self) -> str:
        return (
            f"the machine is right up to n = {self.checked_up_to}, "
            f"but fails at n = {self.failed_at}"
        )

    def _law_line(self) -> str:
        if self.failed_at is not None and self.program is None:
            return f"These counts are no law: {self._how_far()}."
        if self.fit is None:
            return "One length gives no law."
        return str(self.fit) if self.is_law else f"{self.fit}\nIt is not checked on longer inputs."

    def _steps_line(self) -> str:
        counts = ", ".join(f"{count} at n = {n}" for n, count in self.steps.items())
        line = f"Steps: {counts}."
        if self.mean_steps is not None:
            means = ", ".join(f"{mean:.1f}" for mean in self.mean_steps.values())
            line = f"Steps at worst: {counts}. On average: {means}."
        steps = self.machine.steps
        stop = parse(steps) if isinstance(steps, str) else steps.fitted
        return line if stop == self.formula else f"{line} To be safe, the machine runs for {stop}."

    def _program_lines(self) -> list[str]:
        if self.program is None:
            return [f"There is no `program`: {self.why_no_program}"] if self.why_no_program else []
        states = f"{self.program.states} state{'s' * (self.program.states > 1)}"
        checked = f"checked up to n = {self.program.checked_up_to}"
        return [f"`program` is a table of {states}, {checked}. `run` uses it."]

    def _checks_line(self) -> str:
        cases = sum(score.cases for score in self.scores.values())
        kind = "held-out" if self.mean_steps is None else "new"
        wrong = "" if self.failed_at is None else f", but wrong at n = {self.failed_at}"
        return (
            f"Exact match on {cases:,} {kind} inputs: {self.exact_match:.2%} at the worst "
            f"length. Checked up to n = {self.checked_up_to}{wrong}."
        )


def output_symbols(model: keras.Model, x: np.ndarray) -> np.ndarray:
    """A hardened model's answers, with `BLANK` wherever a cell does not hold one symbol."""
    cells = model.predict_on_batch(x)
    return np.where(cells.max(axis=-1) == 1, cells.argmax(axis=-1), BLANK)
