"""Calling the user's function, and checking what it returns."""

import numbers
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

MAX_SYMBOLS = 1024  # the memory holds each symbol one-hot


class Oracle:
    """A function from lists of symbols to a list of symbols, with every answer checked.

    The methods raise `ValueError` or `TypeError` if the function fails or its answer is unfit.
    """

    takes, gives = "digits", "integers"

    def __init__(self, function: Callable[..., Sequence[Any]]) -> None:
        if not callable(function):
            raise TypeError(f"`function` must be callable. Received: {reprlib.repr(function)}")
        self.function = function

    def answers(self, x: np.ndarray, length: int | None = None) -> np.ndarray:
        """For inputs `(rows, columns, n)`, the answers `(rows, length)`."""
        answers = [self._answer(row) for row in x]
        if length is None:
            length = len(answers[0])
        for row, answer in zip(x, answers, strict=True):
            if len(answer) != length:
                raise ValueError(
                    f"The output's length must depend on n only, not on the values: "
                    f"{call_text(row)} gave {len(answer)} items, where other inputs gave "
                    f"{length}. Pad the output to a fixed length."
                )
        return np.array(answers, "int32")

    def probe(self, x: np.ndarray) -> np.ndarray:
        """The answers to `x`, once they are known to repeat when asked in another order."""
        first = [self._answer(row) for row in x]
        for row, answer in zip(x[::-1], first[::-1], strict=True):
            again = self._answer(row)
            if again != answer:
                raise ValueError(
                    f"`function` is not deterministic: {call_text(row)} gave "
                    f"{reprlib.repr(answer)}, then {reprlib.repr(again)}."
                )
        return self.answers(x)

    def _answer(self, row: np.ndarray) -> list[int]:
        return _checked_symbols(self._called(row), row)

    def _called(self, row: np.ndarray) -> Sequence[Any]:
        """The function's answer, which is a list and not empty."""
        try:
            answer = self.function(*row.tolist())
        except Exception as error:
            raise ValueError(
                f"{call_text(row)} raised {type(error).__name__}: {error}. It must accept "
                f"`inputs`={len(row)} list(s) of any {self.takes}, at each of `lengths`."
            ) from error
        if isinstance(answer, np.ndarray):
            answer = answer.tolist()
        if not isinstance(answer, list | Sequence) or isinstance(answer, str):  # a list is quickest
            raise TypeError(
                f"`function` must return a list of {self.gives}, but {call_text(row)} gave "
                f"{reprlib.repr(answer)}, of type {type(answer).__name__}."
            )
        if not answer:
            raise ValueError(f"{call_text(row)} gave an empty list, so there is nothing to learn.")
        return answer


def _checked_symbols(answer: Sequence[Any], row: np.ndarray) -> list[int]:
    for kind in set(map(type, answer)) - {int}:
        if not issubclass(kind, numbers.Integral | np.bool_):
            raise TypeError(
                f"`function` must return integers, but {call_text(row)} gave "
                f"{reprlib.repr(answer)}, which holds a {kind.__name__}."
            )
    if min(answer) < 0 or max(answer) >= MAX_SYMBOLS:
        raise ValueError(
            f"`function` must return non-negative integers below {MAX_SYMBOLS}, but "
            f"{call_text(row)} gave {reprlib.repr(answer)}. Return a large number as its digits."
        )
    return list(answer)


def call_text(row: np.ndarray) -> str:
    arguments = ", ".join(map(reprlib.repr, row.tolist()))
    return f"function({arguments})"
