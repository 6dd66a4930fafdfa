"""The 62 tasks of Michaud et al., "Opening the AI black box" (2024), as plain Python.

Each gives one answer for each item of a sequence. Items before the start count as zeros.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

Items = list[Any]  # numbers, or pairs of them


class Task(NamedTuple):
    steps: Callable[[Items], Iterable[Any]]
    low: int
    high: int
    features: int = 1
    length: int = 10  # in training

    def examples(self, rows: int, length: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Items and answers, with the steps on the second axis. Huge answers are objects."""
        x = rng.integers(self.low, self.high + 1, (rows, length, self.features))
        sequences = x.tolist() if self.features > 1 else x[..., 0].tolist()
        y = np.array([list(self.steps(items)) for items in sequences])
        return x, y.reshape(rows, length, -1)


def each(function: Callable[[Any], Any]) -> Callable[[Items], Iterable[Any]]:
    return partial(map, function)


def of_last(count: int, function: Callable[[Items], int]) -> Callable[[Items], Iterator[int]]:
    """`function` of the last `count` items, oldest first."""

    def steps(items: Items) -> Iterator[int]:
        padded = [0] * (count - 1) + items
        return (int(function(padded[i : i + count])) for i in range(len(items)))

    return steps


def addition(base: int, digits: Items) -> Iterator[int]:
    carry = 0
    for a, b in digits:
        carry, digit = divmod(a + b + carry, base)
        yield digit


def quotients(factor: int, divisor: int, items: Items) -> Iterator[int]:
    remainder = 0
    for item in items:
        quotient, remainder = divmod(factor * remainder + item, divisor)
        yield quotient


def sum_mod(modulus: int, items: Iterable[int]) -> Iterator[int]:
    return (total % modulus for total in accumulate(items))


def most_frequent(items: Items) -> Iterator[int]:
    counts: Counter[int] = Counter()
    for item in items:
        counts[item] += 1
        yield max(sorted(counts), key=counts.get)


def is_palindrome(items: Items) -> Iterator[int]:
    return (int(items[:end] == items[:end][::-1]) for end in range(1, len(items) + 1))


def is_balanced(items: Items) -> Iterator[int]:
    depths = list(accumulate(1 - 2 * bit for bit in items))
    for depth, lowest in zip(depths, accumulate(depths, min), strict=True):
        yield int(depth == 0 and lowest >= 0)


def alternate(bits: Items) -> bool:
    return all(a != b for a, b in pairwise(bits))


def positions(force: Callable[[Any, Any, Any], Any], pushes: Items) -> Iterator[Any]:
    position = velocity = 0
    for push in pushes:
        velocity += force(push, position, velocity)
        position += velocity
        yield position


def magnetic(pushes: Items) -> Iterator[tuple[int, int]]:
    p1 = p2 = v1 = v2 = 0
    for x1, x2 in pushes:
        v1, v2 = v1 + x1 - v2, v2 + x2 + v1
        p1, p2 = p1 + v1, p2 + v2
        yield p1, p2


def _tasks() -> Iterator[tuple[str, Task]]:
    for base in range(2, 8):
        yield f"addition, base {base}", Task(partial(addition, base), 0, base - 1, features=2)
    for name, gate in {"xor": operator.xor, "or": operator.or_, "and": operator.and_}.items():
        yield name, Task(partial(starmap, gate), 0, 1, features=2)
    yield "not", Task(each(lambda bit: 1 - bit), 0, 1)
    for count in (2, 3, 4):
        yield f"parity of the last {count}", Task(of_last(count, lambda w: sum(w) % 2), 0, 1)
    yield "parity of all", Task(partial(sum_mod, 2), 0, 1)
    yield "parity of the zeros", Task(lambda bits: sum_mod(2, (1 - bit for bit in bits)), 0, 1)
    yield "count of evens", Task(lambda items: accumulate(1 - x % 2 for x in items), 0, 9)
    yield "is even", Task(each(lambda x: 1 - x % 2), 0, 9)
    yield "sum of all", Task(accumulate, 0, 99)
    for count in range(2, 8):
        length = 10 if count < 6 else 20
        yield f"sum of the last {count}", Task(of_last(count, sum), 0, 99, length=length)
    yield "current item", Task(list, 0, 99)
    for back in range(1, 6):
        yield f"{back} back", Task(of_last(back + 1, lambda w: w[0]), 0, 99)
    yield "equal to the previous", Task(of_last(2, lambda w: w[1] == w[0]), 0, 7)
    yield "x - prev", Task(of_last(2, lambda w: w[1] - w[0]), -100, 99)
    yield "abs(x - prev)", Task(of_last(2, lambda w: abs(w[1] - w[0])), -100, 99)
    yield "abs(x)", Task(each(abs), -100, 99)
    yield "abs(x) - abs(prev)", Task(of_last(2, lambda w: abs(w[1]) - abs(w[0])), -100, 99)
    yield "minimum", Task(partial(accumulate, func=min), 0, 9)
    yield "maximum", Task(partial(accumulate, func=max), 0, 99)
    for high in (1, 2, 3):
        yield f"most frequent of {high + 1}", Task(most_frequent, 0, high)
    yield "is a square", Task(each(lambda x: int(math.isqrt(x) ** 2 == x)), 0, 19)
    yield "palindrome", Task(is_palindrome, 0, 1)
    yield "brackets", Task(is_balanced, 0, 1)
    yield "index mod 2", Task(lambda bits: (i % 2 for i in range(len(bits))), 0, 1)
    yield "previous bit", Task(of_last(2, lambda w: w[0]), 0, 1)
    for count in (3, 4):
        yield f"the last {count} alternate", Task(of_last(count, alternate), 0, 1)
    yield "dot product mod 2", Task(lambda ab: sum_mod(2, starmap(operator.mul, ab)), 0, 1, 2)
    for divisor in (3, 5, 7):
        yield f"division by {divisor}", Task(partial(quotients, 2, divisor), 0, 1)
    for modulus in range(3, 9):
        yield f"sum mod {modulus}", Task(partial(sum_mod, modulus), 0, modulus - 1)
    yield "dithering", Task(partial(quotients, 1, 15), 0, 15)
    yield "Newton, free", Task(partial(positions, lambda x, p, v: x), -10, 10)
    yield "Newton, gravity", Task(partial(positions, lambda x, p, v: x - 1), -10, 10)
    yield "Newton, spring", Task(partial(positions, lambda x, p, v: x - p), -10, 10)
    yield "Newton, magnetic", Task(magnetic, -10, 10, features=2)


TASKS = dict(_tasks())
