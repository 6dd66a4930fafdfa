"""What `estimate_complexity` found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import sympy

from keras_nsr.complexity.fit.fitting import ComplexityFit
from keras_nsr.complexity.formula.layer import Formula
from keras_nsr.mrcn.estimate.frozen_gate import fit_gate
from keras_nsr.mrcn.estimate.measure import Score
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.layer import MRCN


@dataclass(repr=False)
class Estimate:
    """A learned machine and the steps that it takes. Printing it gives a summary in words.

    The counts are those of the program that was learned: an upper bound, not a proven minimum.

    Attributes:
        steps: `{n: count}`. Empty if the function was not learned.
        fit: The law of those counts, with `.ambiguous` and `.alternatives`, or `None`.
        scores: For each length, the hardened machine's accuracy on held-out inputs.
        model: The hardened Keras model, from integers `(batch, columns, n)` to one-hot outputs.
            If the function was not learned, the best attempt, or `None` if there was none.
        checked_up_to: The greatest length up to which every check passed; 0 if not learned.
        failed_at: The length of the first longer check that failed, if one did.
        failure: Why the function was not learned, or `None`.
        starts: How many machines were started.
    """

    steps: dict[int, int] = field(default_factory=dict)
    fit: ComplexityFit | None = None
    scores: dict[int, Score] = field(default_factory=dict)
    model: keras.Model | None = None
    checked_up_to: int = 0
    failed_at: int | None = None
    failure: str | None = None
    starts: int = 0
    wrong_cells: dict[int, np.ndarray] = field(default_factory=dict)  # mean, after each step

    @property
    def learned(self) -> bool:
        return self.failure is None

    @property
    def formula(self) -> sympy.Expr | None:
        """The number of steps, in the symbol `n`. `None` if the function was not learned."""
        return self.fit.formula if self.fit else None

    @property
    def big_o(self) -> sympy.Expr | None:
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
        """The hardened machine's answer, for lists of any one length."""
        cell = self.machine.cell
        if len(lists) != len(cell.read_heads):
            raise ValueError(f"`run` takes {len(cell.read_heads)} list(s). Received {len(lists)}.")
        arrays = [np.asarray(part) for part in lists]
        if any(a.ndim != 1 or not a.size or a.shape != arrays[0].shape for a in arrays):
            shapes = [a.shape for a in arrays]
            raise ValueError(f"`run` needs flat lists of one non-zero length. Received: {shapes}")
        x = np.stack(arrays)[None]
        if x.dtype.kind not in "iub" or x.min() < 0 or x.max() >= cell.symbols:
            raise ValueError(f"The lists must hold integers from 0 to {cell.symbols - 1}.")
        self.machine.steps_at(x.shape[2])  # refuses a length past the limit
        assert self.model is not None
        return self.model.predict_on_batch(x.astype("int32"))[0].argmax(axis=-1).tolist()

    def gate(self, formula: Any, *, step_cost: float = 0.3) -> Formula:
        """Trains the paper's selection gate over `formula` on the frozen machine.

        Returns a new `Formula` with the parameters that it finds.
        """
        if not self.learned:
            raise ValueError(f"There are no steps to fit. {self}")
        return fit_gate(sizes.as_formula(formula), self.wrong_cells, step_cost)

    def __repr__(self) -> str:
        if not self.learned:
            return f"The function was not learned, so there is no formula: {self.failure}"
        counts = ", ".join(f"{count} at n = {n}" for n, count in self.steps.items())
        longer = f", but wrong at n = {self.failed_at}" if self.failed_at else ""
        stop, cases = self.machine.steps.fitted, sum(score.cases for score in self.scores.values())
        margin = "" if stop == self.formula else f" To be safe, the machine runs for {stop}."
        return "\n".join(
            [
                str(self.fit) if self.fit else "One length gives no law.",
                f"Steps: {counts}.{margin}",
                "This is the learned program's count: an upper bound, not a proven minimum.",
                f"Exact match on {cases:,} held-out inputs: {self.exact_match:.2%} at the worst "
                f"length. Checked up to n = {self.checked_up_to}{longer}.",
            ]
        )
