"""Small loops and branching functions that people write, as plain Python."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from keras_nsr.tasks import piecewise


class Loop(NamedTuple):
    """`steps(items)` gives an answer after each item. Training items are from `low` to `high`.

    Attributes:
        scales: Whether the rule makes sense for larger items too.
    """

    steps: Callable[[list[int]], Iterable[int]]
    low: int
    high: int
    scales: bool = True

    def examples(
        self, rows: int, length: int, rng: np.random.Generator, largest: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Items and answers, of shape `(rows, length, 1)`. `largest` widens the items' range."""
        factor = largest // self.high if largest and self.scales else 1
        x = rng.integers(self.low * factor, self.high * factor + 1, (rows, length))
        y = np.array([list(self.steps(items)) for items in x.tolist()])
        return x[..., None], y[..., None]


def floored_balance(items: list[int]) -> Iterator[int]:
    """Also the wait in a queue, where an item is a service time less the gap to the next."""
    balance = 0
    for item in items:
        balance = max(0, balance + item)
        yield balance


def largest_subarray(items: list[int]) -> Iterator[int]:
    """Kadane's algorithm. The empty subarray counts."""
    return accumulate(floored_balance(items), max)


def largest_drawdown(prices: list[int]) -> Iterator[int]:
    peak, worst = prices[0], 0
    for price in prices:
        peak = max(peak, price)
        worst = max(worst, peak - price)
        yield worst


def second_largest(items: list[int]) -> Iterator[int]:
    """0 until there are two."""
    first = second = 0
    for item in items:
        second, first = sorted([first, second, item])[1:]
        yield second


def longest_run(items: list[int]) -> Iterator[int]:
    """Of positive items."""
    run = longest = 0
    for item in items:
        run = run + 1 if item > 0 else 0
        longest = max(longest, run)
        yield longest


LOOPS = {
    "floored balance": Loop(floored_balance, -10, 10),
    "sum of the positives": Loop(lambda items: accumulate(max(0, x) for x in items), -10, 10),
    "count of the positives": Loop(lambda items: accumulate(int(x > 0) for x in items), -10, 10),
    "largest subarray": Loop(largest_subarray, -10, 10),
    "largest drawdown": Loop(largest_drawdown, 0, 20),
    "second largest": Loop(second_largest, 0, 20),
    "longest run": Loop(longest_run, -10, 10),
    "sum mod 5": Loop(lambda items: (total % 5 for total in accumulate(items)), 0, 4, scales=False),
}

# Of five columns, some of them spare.
FUNCTIONS: dict[str, Callable[[int, int, int, int, int], int]] = {
    "clip": lambda a, b, c, d, e: min(5, max(-3, a)),
    "median of three": lambda a, b, c, d, e: statistics.median_low([a, b, c]),
    "a > 2*b": lambda a, b, c, d, e: int(a > 2 * b),
    "a + b > c": lambda a, b, c, d, e: int(a + b > c),
    "three branches": lambda a, b, c, d, e: c if a > b else a + 1 if c > d else b - d,
    "largest of four": lambda a, b, c, d, e: max(a, b, c, d),
    "overlap": lambda a, b, c, d, e: max(0, min(b, d) - max(a, c)),
    "g": piecewise.g,
}


def answers(function: Callable[..., int], x: np.ndarray) -> np.ndarray:
    """For a table of five columns, the function's answers, of shape `(rows, 1)`."""
    return np.array([[function(*row)] for row in x.tolist()])
