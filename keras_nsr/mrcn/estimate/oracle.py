"""Calling the user's function, and finding how long its answers are."""

import numbers
import reprlib
from collections.abc import Callable, Sequence

import numpy as np
import sympy

from keras_nsr.complexity.fit.fitting import fit_complexity
from keras_nsr.complexity.formula.parse import N
from keras_nsr.mrcn.machine import sizes

MAX_SYMBOLS = 1024
_PERIODS = range(2, 7)


class Oracle:
    """A function from lists of digits to a list of digits, with every answer checked."""

    def __init__(self, function: Callable[..., Sequence[int]]) -> None:
        if not callable(function):
            raise TypeError(f"`function` must be callable. Received: {reprlib.repr(function)}")
        self.function = function

    def answers(self, x: np.ndarray, length: int | None = None) -> np.ndarray:
        """For inputs `(rows, columns, n)`, the answers `(rows, length)`."""
        found = [self._answer(row) for row in x]
        length = len(found[0]) if length is None else length
        for row, answer in zip(x, found, strict=True):
            if len(answer) != length:
                raise ValueError(
                    f"The output's length must depend on n only, not on the values: "
                    f"{_call(row)} gave {len(answer)} items, where other inputs gave {length}. "
                    "Pad the output to a fixed length."
                )
        return np.array(found, "int32")

    def probe(self, x: np.ndarray) -> np.ndarray:
        """The answers to `x`, once they are known to repeat."""
        first = [self._answer(row) for row in x]
        for row, answer in zip(x[::-1], first[::-1], strict=True):
            if (again := self._answer(row)) != answer:
                raise ValueError(
                    f"`function` is not deterministic: {_call(row)} gave {reprlib.repr(answer)}, "
                    f"then {reprlib.repr(again)}."
                )
        return self.answers(x)

    def _answer(self, row: np.ndarray) -> list[int]:
        try:
            answer = self.function(*row.tolist())
        except Exception as error:
            raise ValueError(
                f"{_call(row)} raised {type(error).__name__}: {error}. It must accept "
                f"`inputs`={len(row)} list(s) of any digits, at each of `lengths`."
            ) from error
        if type(answer) is not list:
            answer = answer.tolist() if isinstance(answer, np.ndarray) else answer
            if not isinstance(answer, Sequence) or isinstance(answer, str):
                raise TypeError(
                    f"`function` must return a list of integers, but {_call(row)} gave "
                    f"{reprlib.repr(answer)}, of type {type(answer).__name__}."
                )
        if not answer:
            raise ValueError(f"{_call(row)} gave an empty list, so there is nothing to learn.")
        for kind in set(map(type, answer)) - {int}:
            if not issubclass(kind, numbers.Integral | np.bool_):
                raise TypeError(
                    f"`function` must return integers, but {_call(row)} gave "
                    f"{reprlib.repr(answer)}, which holds a {kind.__name__}."
                )
        if min(answer) < 0 or max(answer) >= MAX_SYMBOLS:
            raise ValueError(
                f"`function` must return non-negative integers below {MAX_SYMBOLS}, but "
                f"{_call(row)} gave {reprlib.repr(answer)}. Return a large number as its digits."
            )
        return list(answer)


def _call(row: np.ndarray) -> str:
    return f"function({', '.join(map(reprlib.repr, row.tolist()))})"


def length_law(known: dict[int, int]) -> sympy.Expr | None:
    """A short formula that gives every one of the lengths, if there is one."""
    (first, start), *rest = sorted(known.items())
    if all(length == start for _, length in rest):
        return sympy.Integer(start)
    laws = [fit.formula] if (fit := fit_complexity(*zip(*known.items(), strict=True))).exact else []
    rising = {n: length for n, length in known.items() if length < rest[-1][1]}
    if 1 < len(rising) < len(known) - 2 and (below := length_law(rising)) is not None:
        laws.append(sympy.Min(below, rest[-1][1]))  # such as the five smallest
    slope = (rest[-1][1] - start) / (rest[-1][0] - first)
    for period in _PERIODS:  # such as every second item
        for rise in {int(np.floor(slope * period)), int(np.ceil(slope * period))}:
            offset = max(period * length - rise * n for n, length in known.items())
            laws.append(sympy.floor((rise * N + offset) / period))
    fitting = (law for law in laws if all(sizes.count(law, n) == known[n] for n in known))
    return next(fitting, None)
