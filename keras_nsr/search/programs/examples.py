"""The examples that a program is to reproduce, and how far programs are from that."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from keras_nsr.search.programs.layout import CONSTANT, Layout, run, windows

_SMALL = 2**14  # whole numbers up to this leave float32 room for their sums
_DIGITS = 5  # of a constant, below the first digit of a typical number that is not whole
_ROUNDING = 16 * float(np.finfo("float32").eps)  # as `harden` allows
# A label weighs this power of its frequency. Otherwise nothing near the right program beats
# always giving the commonest answer.
_BALANCE = -0.7
_HOPELESS = 1e3  # the cost of a program that overflows


@dataclass(frozen=True)
class Examples:
    """Sequences with their labels, in multiples of `grid`. A table has sequences of one step.

    Attributes:
        layout: That of the programs.
        inputs: Of shape `(steps, inputs, rows)`.
        labels: Of shape `(steps, units, rows)`.
        counted: Like `labels`: whether there is one.
        grid: A power of ten of which the programs' constants are multiples.
        tolerance: The largest error that is only rounding.
    """

    layout: Layout
    inputs: np.ndarray
    labels: np.ndarray
    counted: np.ndarray
    grid: float
    tolerance: float

    @staticmethod
    def of(
        layout: Layout, items: np.ndarray, labels: np.ndarray, counted: np.ndarray
    ) -> "Examples":
        """From arrays whose first axes are the rows and the steps. `counted` has no other."""
        numbers = np.abs(np.concatenate([items.ravel(), labels[counted].ravel()], dtype="float64"))
        if (numbers % 1).any():
            grid = 10.0 ** min(0, math.floor(math.log10(typical_size(numbers))) - _DIGITS)
            dtype, tolerance = "float64", _ROUNDING * typical_size(numbers) / grid
        else:
            grid, tolerance = 1.0, 0.0
            dtype = "float32" if numbers.max() <= _SMALL else "float64"
        labels = (labels.astype(dtype) / grid).transpose(1, 2, 0)
        # Short decimals become whole, so that an item of 0.3 is not above a threshold of 0.3.
        on_grid = items if grid == 1 else (as_decimals(items) / grid).round(6)
        inputs = windows(on_grid.astype(dtype), layout.history)
        counted = np.broadcast_to(counted.T[:, None], labels.shape)
        return Examples(layout, inputs, labels, counted, grid, tolerance)

    @property
    def steps(self) -> int:
        return len(self.inputs)

    @property
    def rows(self) -> int:
        return self.inputs.shape[-1]

    def on_grid(self, programs: np.ndarray) -> np.ndarray:
        """With the constants as multiples of `grid`, as the methods here take them."""
        programs = programs.copy()
        programs[..., CONSTANT] = (programs[..., CONSTANT] / self.grid).round()
        return programs

    def off_grid(self, programs: np.ndarray) -> np.ndarray:
        programs = programs.copy()
        programs[..., CONSTANT] /= round(1 / self.grid)
        return programs

    def part(self, rows: np.ndarray, steps: int) -> "Examples":
        """The first `steps` of these rows."""
        arrays = {name: getattr(self, name) for name in ("inputs", "labels", "counted")}
        parts = {name: array[:steps].take(rows, axis=-1) for name, array in arrays.items()}
        return replace(self, **parts)

    def met_by(self, program: np.ndarray) -> "Examples":
        """Without the labels that the program misses."""
        return replace(self, counted=self.counted & (self.errors(program[None])[0] == 0))

    def are_met_by(self, program: np.ndarray) -> bool:
        return not self.errors(program[None]).any()

    def errors(self, programs: np.ndarray) -> np.ndarray:
        """Of shape `(programs, steps, units, rows)`; 0 where there is no label, or it is met."""
        with np.errstate(all="ignore"):
            errors = np.abs(run(programs, self.inputs, self.layout) - self.labels)
            return errors * (self.counted & (errors > self._allowed))

    def costs(self, programs: np.ndarray) -> np.ndarray:
        """0 for a program that is right, and otherwise about the nats that a label still takes."""
        errors = self.errors(programs)
        nats = np.log1p(errors / self._unit) + (errors != 0)
        costs = nats.reshape(len(programs), -1) @ self._weights
        return np.nan_to_num(costs, nan=_HOPELESS, posinf=_HOPELESS)

    @cached_property
    def _allowed(self) -> np.ndarray | float:
        return self.tolerance and np.maximum(self.tolerance, _ROUNDING * np.abs(self.labels))

    @cached_property
    def _unit(self) -> float:
        return max(1.0, typical_size(self.labels[self.counted]) / 10)

    @cached_property
    def _weights(self) -> np.ndarray:
        counted = self.counted.ravel()
        _, kinds, counts = np.unique(
            self.labels.ravel()[counted], return_inverse=True, return_counts=True
        )
        weights = np.zeros(counted.shape, self.labels.dtype)
        weights[counted] = counts[kinds] ** _BALANCE
        return weights / (weights.sum() or 1)


def typical_size(numbers: np.ndarray) -> float:
    """The median size of the numbers that are not zero, or 1."""
    sizes = np.abs(numbers[numbers != 0])
    return float(np.median(sizes)) if len(sizes) else 1.0


def as_decimals(items: np.ndarray) -> np.ndarray:
    """In float64. A float32 stands for the shortest decimal that it is the rounding of."""
    if items.dtype != "float32" or not (items % 1).any():
        return items.astype("float64")
    distinct, places = np.unique(items, return_inverse=True)
    return distinct.astype(str).astype("float64")[places].reshape(items.shape)
