"""Algorithms on lists, in plain Python: the MRCN paper's four, and others."""

import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple


def add(a: list[int], b: list[int]) -> list[int]:
    """Long addition, with the lowest digit first."""
    digits, carry = [], 0
    for x, y in zip(a, b, strict=True):
        carry, digit = divmod(x + y + carry, 10)
        digits.append(digit)
    return [*digits, carry]


def pool(a: list[int]) -> list[int]:
    """The largest of each item and its two neighbours."""
    return [max(a[max(i - 1, 0) : i + 2]) for i in range(len(a))]


def outer(a: list[int], b: list[int]) -> list[int]:
    return [x * y for x in a for y in b]


class Algorithm(NamedTuple):
    function: Callable[..., list[int]]
    inputs: int = 1
    lengths: Sequence[int] = range(4, 11)


PAPER = {
    "add": Algorithm(add, 2),
    "pool": Algorithm(pool),
    "outer": Algorithm(outer, 2, range(4, 7)),
    "sort": Algorithm(sorted),
}
OTHERS = {
    "max": Algorithm(lambda a: [max(a)]),
    "reverse": Algorithm(lambda a: a[::-1]),
    "last item": Algorithm(lambda a: a[-1:]),
    "each item twice": Algorithm(lambda a: [x for x in a for _ in range(2)]),
    "join": Algorithm(lambda a, b: a + b, 2),
    "add, highest digit first": Algorithm(lambda a, b: add(a[::-1], b[::-1])[::-1], 2),
    "maxima from the right": Algorithm(lambda a: list(itertools.accumulate(a[::-1], max))[::-1]),
    "subtract the minimum": Algorithm(lambda a: [x - min(a) for x in a]),
    "mirror": Algorithm(lambda a: a + a[::-1]),
    "sum mod 10": Algorithm(lambda a: [sum(a) % 10]),
    "count the first": Algorithm(lambda a: [a.count(a[0])]),
    "running sum mod 10": Algorithm(lambda a: [total % 10 for total in itertools.accumulate(a)]),
}
ON_VALUES = {  # for `symbols=None`
    "sort": Algorithm(sorted),
    "descending sort": Algorithm(lambda a: sorted(a, reverse=True)),
    "running maximum": Algorithm(lambda a: list(itertools.accumulate(a, max))),
    "pool": Algorithm(pool),
    "reverse": OTHERS["reverse"],
    "rotate": Algorithm(lambda a: a[1:] + a[:1]),
    "maxima from the right": OTHERS["maxima from the right"],
    "second largest": Algorithm(lambda a: [sorted(a)[-2]]),
    "least and greatest": Algorithm(lambda a: [min(a), max(a)]),
    "each item twice": OTHERS["each item twice"],
    "mirror": OTHERS["mirror"],
    "join": OTHERS["join"],
    "interleave": Algorithm(lambda a, b: [x for pair in zip(a, b, strict=True) for x in pair], 2),
    "every other item": Algorithm(lambda a: a[::2]),
    "median": Algorithm(lambda a: [sorted(a)[len(a) // 2]]),
    "merge": Algorithm(lambda a, b: list(heapq.merge(a, b)), 2),
}


def quicksort_operations(a: list[int]) -> int:
    """Comparisons and swaps of quicksort with the last item as the pivot."""
    if len(a) < 2:
        return 0
    a, edge, operations = list(a), 0, 0
    for i in range(len(a)):
        operations += i < len(a) - 1
        if i == len(a) - 1 or a[i] < a[-1]:
            operations += i != edge
            a[i], a[edge] = a[edge], a[i]
            edge += 1
    return operations + quicksort_operations(a[: edge - 1]) + quicksort_operations(a[edge:])


def bubble_sort_comparisons(a: list[int]) -> int:
    a, comparisons = list(a), 0
    for end in range(len(a) - 1, 0, -1):
        for i in range(end):
            comparisons += 1
            if a[i] > a[i + 1]:
                a[i], a[i + 1] = a[i + 1], a[i]
    return comparisons
