"""Calling the user's function, and checking what it returns."""

import numbers
import reprlib
from collections.abc import Callable, Sequence

import numpy as np

MAX_SYMBOLS = 1024  # the memory holds each symbol one-hot


class Oracle:
    """A function from lists of symbols to a list of symbols, with every answer checked.

    The methods raise `ValueError` or `TypeError` if the function fails or its answer is unfit.
    """

    def __init__(self, function: Callable[..., Sequence[int]]) -> None:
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
                    f"{_call_text(row)} gave {len(answer)} items, where other inputs gave "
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
                    f"`function` is not deterministic: {_call_text(row)} gave "
                    f"{reprlib.repr(answer)}, then {reprlib.repr(again)}."
                )
        return self.answers(x)

    def _answer(self, row: np.ndarray) -> list[int]:
        try:
            answer = self.function(*row.tolist())
        except Exception as error:
            raise ValueError(
                f"{_call_text(row)} raised {type(error).__name__}: {error}. It must accept "
                f"`inputs`={len(row)} list(s) of any digits, at each of `lengths`."
            ) from error
        return _checked_answer(answer, row)


def _checked_answer(answer: object, row: np.ndarray) -> list[int]:
    if isinstance(answer, np.ndarray):
        answer = answer.tolist()
    if not isinstance(answer, list | Sequence) or isinstance(answer, str):  # a list is quickest
        raise TypeError(
            f"`function` must return a list of integers, but {_call_text(row)} gave "
            f"{reprlib.repr(answer)}, of type {type(answer).__name__}."
        )
    if not answer:
        raise ValueError(f"{_call_text(row)} gave an empty list, so there is nothing to learn.")
    for kind in set(map(type, answer)) - {int}:
        if not issubclass(kind, numbers.Integral | np.bool_):
            raise TypeError(
                f"`function` must return integers, but {_call_text(row)} gave "
                f"{reprlib.repr(answer)}, which holds a {kind.__name__}."
            )
    if min(answer) < 0 or max(answer) >= MAX_SYMBOLS:
        raise ValueError(
            f"`function` must return non-negative integers below {MAX_SYMBOLS}, but "
            f"{_call_text(row)} gave {reprlib.repr(answer)}. Return a large number as its digits."
        )
    return list(answer)


def _call_text(row: np.ndarray) -> str:
    arguments = ", ".join(map(reprlib.repr, row.tolist()))
    return f"function({arguments})"
