"""The questions that mnist_programs.py asks about sequences of handwritten digits."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from mnist_data import Digits, distort


class Task(NamedTuple):
    """A question, and the lengths to learn it from.

    Attributes:
        answer: From the digits of one sequence to its answer, or to one for each step.
        lengths: The shortest and the longest training sequence.
        classes: The number of answers, if an automaton is to give them. Else they are numbers.
        step: The shape of the digits in one step.
        every_step: Whether each step has an answer.
    """

    answer: Callable[[np.ndarray], Any]
    lengths: tuple[int, int] = (2, 5)
    classes: int | None = None
    step: tuple[int, ...] = ()
    every_step: bool = False


def long_addition(columns: np.ndarray) -> list[int]:
    """The lowest digits come first."""
    totals = accumulate(columns.sum(axis=1), lambda before, total: before // 10 + total)
    return [total % 10 for total in totals]


def is_greater(columns: np.ndarray) -> bool:
    """The lowest digits come first."""
    first, second = columns[::-1].T.tolist()
    return first > second


def floored_balance(digits: np.ndarray) -> int:
    """Each step pays the digit in and 4 out, and the balance cannot fall below 0."""
    *_, balance = accumulate(digits, lambda balance, digit: max(0, balance + digit - 4), initial=0)
    return balance


TASKS = {
    "add": Task(long_addition, lengths=(3, 3), classes=10, step=(2,), every_step=True),
    "compare": Task(is_greater, lengths=(1, 3), classes=2, step=(2,)),
    "parity": Task(lambda digits: digits.sum() % 2, lengths=(1, 4), classes=2),
    "sum": Task(np.sum),
    "max": Task(np.max),
    "range": Task(np.ptp),
    "second": Task(lambda digits: np.sort(digits)[-2]),
    "drawdown": Task(lambda digits: (np.maximum.accumulate(digits) - digits).max()),
    "balance": Task(floored_balance),
    "rises": Task(lambda digits: (np.diff(digits) > 0).sum()),
}


def sequences(
    task: Task,
    data: Digits,
    rows: int,
    lengths: tuple[int, int],
    rng: np.random.Generator,
    distorted: bool = False,
) -> tuple[list[np.ndarray], np.ndarray]:
    """`[images, is_real]` and the answers. The padding is images too, which `is_real` rules out."""
    shortest, longest = lengths
    chosen = rng.integers(len(data.digits), size=(rows, longest, *task.step))
    is_real = np.arange(longest) < rng.integers(shortest, longest + 1, (rows, 1))
    pairs = zip(data.digits[chosen], is_real, strict=True)
    answers = np.array([task.answer(digits[real]) for digits, real in pairs], "int64")
    images = data.images[chosen.ravel()]
    images = distort(images, rng) if distorted else images
    return [images.reshape(*chosen.shape, *images.shape[1:]), is_real], answers
