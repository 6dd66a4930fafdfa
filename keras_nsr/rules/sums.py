"""Sums of columns with round coefficients, fitted by least squares that ignore outliers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from keras_nsr._core.symbols import number
from keras_nsr.search.round_numbers import roundest

_OUTLIER = 6.0  # times the median error
_SIGMAS = 4.0  # standard errors by which rounding may move a coefficient


@dataclass(frozen=True)
class Sum:
    """`constant + Σ coefficient · column`."""

    coefficients: dict[int, int | float]
    constant: int | float = 0

    def on(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """In int64 if everything is whole, else in float64."""
        total = np.zeros(len(columns[0]), "int64")
        for i, coefficient in self.coefficients.items():
            total = total + coefficient * columns[i].astype(np.result_type(columns[i], "int64"))
        return total + self.constant

    def errors(self, columns: Sequence[np.ndarray], y: np.ndarray) -> np.ndarray:
        return np.abs(y - self.on(columns)).astype("float64")

    def formula(self, names: Sequence[sympy.Symbol]) -> Any:
        terms = (number(c) * names[i] for i, c in self.coefficients.items())
        return sympy.Add(*terms, number(self.constant))


def centered(values: np.ndarray) -> np.ndarray:
    """As float64, after a subtraction in their own dtype that keeps large integers apart."""
    return (
        (values - values[0]).astype("float64")
        if values.dtype.kind == "i"
        else values - np.float64(values[0])
    )


def power_of_two(size: Any) -> Any:
    """A unit near `size`. Dividing by it changes no digit, and keeps squares finite."""
    return np.ldexp(1.0, np.frexp(size)[1] - 1)


def design_matrix(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Ones, then the standardised columns; and what each was divided by."""
    x = np.stack([centered(column) for column in columns], axis=1)
    unit = power_of_two(np.abs(x).max(axis=0))
    scale = np.where(x.any(axis=0), (x / unit).std(axis=0) * unit, 1.0)
    return np.column_stack([np.ones(len(x)), (x - x.mean(axis=0)) / scale]), scale


def least_squares(design: np.ndarray, y: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and the rows that are no outliers, after `rounds` of dropping those."""
    kept = np.ones(len(y), bool)
    for _ in range(rounds):
        weights = np.linalg.lstsq(design[kept].T @ design[kept], design[kept].T @ y[kept])[0]
        errors = np.abs(design @ weights - y)
        before, kept = kept, errors <= _OUTLIER * np.median(errors) + 1e-9 * np.abs(y).max()
        if np.array_equal(before, kept):
            break
    return weights, kept


def fit_sum(columns: Sequence[np.ndarray], y: np.ndarray) -> Sum:
    """The fewest columns that explain `y`, with coefficients as round as their errors allow."""
    design, scale = design_matrix(columns)
    unit = power_of_two(np.abs(centered(y)).max())
    target, scale = centered(y) / unit, scale / unit
    kept = least_squares(design, target, rounds=10)[1]
    design, target = design[kept], target[kept]
    floor = precision(y) / unit * (1 if y.dtype.kind == "f" else 0) + 1e-13 * np.abs(target).max()
    # Of two columns that say the same, an integer one keeps the sum exact.
    favour = np.array([1.0, *(1 + 1e-9 * (column.dtype.kind != "f") for column in columns)])
    used = _select(design, target, max(floor, 1e-300), favour)
    inverse = np.linalg.pinv(design[:, used])
    weights = inverse @ target
    freedom = max(len(target) - len(used), 1)
    noise = max(np.linalg.norm(design[:, used] @ weights - target) / np.sqrt(freedom), floor)
    margins = _SIGMAS * noise * np.linalg.norm(inverse, axis=1)
    coefficients = {
        k - 1: _rounded(weight / scale[k - 1], margin / scale[k - 1])
        for k, weight, margin in zip(used[1:], weights[1:], margins[1:], strict=True)
    }
    coefficients = {i: c for i, c in coefficients.items() if c}
    rest = np.sort((y - Sum(coefficients).on(columns))[kept])
    middle = rest[len(rest) // 2].item()
    margin = max(_SIGMAS * unit * (centered(rest) / unit).std() / np.sqrt(len(rest)), precision(y))
    exact = isinstance(middle, int) and np.mean(rest == middle) > 0.5
    return Sum(coefficients, middle if exact else _rounded(middle, margin))


def precision(y: np.ndarray) -> float:
    """The error that the rounding of `y` itself can cause."""
    eps = np.finfo(y.dtype if y.dtype.kind == "f" else "float64").eps
    return float(4 * eps * np.median(np.abs(y)))


def _select(design: np.ndarray, y: np.ndarray, floor: float, favour: np.ndarray) -> list[int]:
    """Adds columns while they are worth their cost, then drops those that no longer are."""
    rows, price = len(y), np.log(len(y)) + 2 * np.log(design.shape[1])

    def cost(used: list[int]) -> float:
        left = y - design[:, used] @ np.linalg.lstsq(design[:, used], y)[0]
        return 2 * rows * np.log(max(np.sqrt(np.mean(left**2)), floor)) + price * len(used)

    used, others, left = [0], design - design.mean(axis=0), y - y.mean()
    path = [(cost(used), used)]
    while len(used) < min(design.shape[1], rows - 1) and np.sqrt(np.mean(left**2)) > floor:
        sizes = np.linalg.norm(others, axis=0)
        pull = np.where(sizes > 1e-9, np.abs(left @ others) / np.maximum(sizes, 1e-9), 0.0)
        pull *= favour
        if not pull.any() or len(path) - path.index(min(path)) > 8:
            break
        unit = others[:, pull.argmax()] / sizes[pull.argmax()]
        left, others = left - unit * (unit @ left), others - np.outer(unit, unit @ others)
        used = [*used, int(pull.argmax())]
        path.append((cost(used), used))
    best, used = min(path)
    for k in used[:0:-1]:
        without = [i for i in used if i != k]
        best, used = min((best, used), (cost(without), without))
    return used


def _rounded(value: float, margin: float) -> int | float:
    if abs(round(value) - value) <= margin:
        found = float(round(value))
    else:
        found = float(roundest(value, lambda number: abs(number - value) <= margin))
    return int(found) if found.is_integer() and abs(found) < 2**63 else found
