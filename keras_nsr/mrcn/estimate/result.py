"""What `estimate_complexity` found."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

import keras
import numpy as np
import sympy

from keras_nsr import _migrate
from keras_nsr.complexity.fit import ComplexityFit
from keras_nsr.complexity.formula import Formula
from keras_nsr.complexity.parse import parse
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.gate import fit_gate
from keras_nsr.mrcn.machine.layer import MRCN
from keras_nsr.mrcn.machine.memory import BLANK
from keras_nsr.mrcn.machine.value_layer import ValueMachine
from keras_nsr.mrcn.program.program import MachineProgram
from keras_nsr.mrcn.program.rules import HardWeights


class Score(NamedTuple):
    """The paper's measures at one length.

    Attributes:
        exact_match: The share of cases whose whole output is right.
        digit_accuracy: The share of output cells that are right.
        cases: How many inputs were tried.
        digits: How many output cells they have in all.
    """

    exact_match: float
    digit_accuracy: float
    cases: int
    digits: int

    @staticmethod
    def of(wrong: np.ndarray, width: int) -> "Score":
        """From how many of its `width` output cells each case has wrong."""
        cells = len(wrong) * width
        return Score(float(np.mean(wrong == 0)), float(1 - wrong.sum() / cells), len(wrong), cells)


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
    program: MachineProgram | None = None
    why_no_program: str | None = None
    mean_steps: dict[int, float] | None = None
    trained_from: int = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_migrate.estimate_attributes(state))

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
        """Runs `program`, or else the hardened machine.

        Args:
            *lists: The function's arguments: lists of symbols, of any one length. With
                `symbols=None` they hold any real numbers, which are compared exactly.

        Returns:
            The answer.

        Raises:
            ValueError: Before it starts, if the machine cannot read the lists, as with NaN, or
                would need more than 2^24 steps for them; if the function was not learned; if they
                are shorter than any in training; or if they are longer than `checked_up_to` and a
                check failed. Also if it stops with a part of its answer unwritten.
        """
        machine = self.machine
        if isinstance(machine, ValueMachine):
            checked = _as_numbers(lists, len(machine.wiring.read_heads))
        else:
            checked = _as_symbols(lists, machine.cell.layout.input_columns, machine.cell.symbols)
        n = len(checked[0])
        machine.steps_at(n)  # refuses a length past the limit

        if not self.learned:
            raise _doubt(n, "the function was not learned")
        if n < self.trained_from:
            raise _doubt(n, f"no list of fewer than {self.trained_from} items was in training")
        # A table lacks any case that never arose, and the machine then answers.
        if self.program is not None and (answer := self.program.answer(checked)):
            return answer
        if self.failed_at is not None and n > self.checked_up_to and n not in self.steps:
            raise _doubt(n, self._how_far())
        return self._machines_answer(checked)

    def _machines_answer(self, lists: list[list[Any]]) -> list[Any]:
        n = len(lists[0])
        if isinstance(self.machine, ValueMachine):  # whose tensors could not hold every number
            weights = HardWeights.of(self.machine)
            run = weights.frame.run(weights.action, lists, *weights.frame.sizes_at(n))
            assert run is not None
            return run.output
        (answer,) = output_symbols(self.model, np.array([lists], "int32"))
        if (answer == BLANK).any():
            raise ValueError(
                f"The machine has no answer for this input of length {n}: it left "
                f"{np.sum(answer == BLANK)} of its {len(answer)} output cells unwritten."
            )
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


def _doubt(n: int, cause: str) -> ValueError:
    return ValueError(
        f"The answer at n = {n} may well be wrong: {cause}. To see the machine's attempt all the "
        "same, call the estimate's `model`."
    )


def _as_symbols(lists: Sequence[Sequence[int]], columns: int, symbols: int) -> list[list[int]]:
    """Python's own integers. The values are checked first, as the cast would wrap or cut them."""
    arrays = _flat_arrays(lists, columns, dtype=None)
    for items, array in zip(lists, arrays, strict=True):
        holds_integers = array.dtype.kind in "iub" and not np.ma.is_masked(items)
        if not holds_integers or array.min() < 0 or array.max() >= symbols:
            raise ValueError(f"The lists must hold integers from 0 to {symbols - 1}.")
    return np.array(arrays, "int32").tolist()


def _as_numbers(lists: Sequence[Sequence[Any]], columns: int) -> list[list[Any]]:
    """Python's own numbers, which compare exactly whatever their types."""
    if any(map(np.ma.is_masked, lists)):
        raise ValueError("A list holds a masked value. Drop or fill it first.")
    arrays = _flat_arrays(lists, columns, dtype=object)
    return [[_as_number(item, place) for place, item in enumerate(array)] for array in arrays]


def _as_number(item: Any, place: int) -> Any:
    if isinstance(item, np.number | np.bool_):
        item = item.item()
    if not isinstance(item, numbers.Real | Decimal):
        raise ValueError(f"A list holds {item!r:.40} at index {place}, which is no real number.")
    if item != item:
        raise ValueError(f"A list holds NaN at index {place}, which has no place in an order.")
    return item


def _flat_arrays(lists: Sequence[Any], columns: int, dtype: type | None) -> list[np.ndarray]:
    if len(lists) != columns:
        raise ValueError(f"`run` takes {columns} list(s). Received {len(lists)}.")
    arrays = [np.asarray(items, dtype) for items in lists]
    shapes = [array.shape for array in arrays]
    if len(set(shapes)) > 1 or arrays[0].ndim != 1 or arrays[0].size == 0:
        raise ValueError(f"`run` needs flat lists of one non-zero length. Received: {shapes}")
    return arrays
