"""`fit_complexity` on timings of Python and NumPy, taken here, caches and all.

`benchmarks/results/real_timings.json` keeps the timings beside each verdict.
"""

import bisect
import heapq
import itertools
import random
import time
import timeit
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sympy

from benchmarks.harness import Results
from keras_nsr import fit_complexity

N = sympy.Symbol("n")
SECONDS = 0.005  # the least that one measurement takes
REPEATS = 3


class Case(NamedTuple):
    """`prepare` gives the call to be timed, for one size."""

    law: sympy.Expr
    sizes: list[int]
    prepare: Callable[[int], Callable[[], object]]


def geometric(first: int, last: int) -> list[int]:
    return np.geomspace(first, last, 12).round().astype(int).tolist()


def floats(n: int) -> list[float]:
    return [random.random() for _ in range(n)]


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def heap_sort(items: list[float]) -> list[float]:
    heap = list(items)
    heapq.heapify(heap)
    return [heapq.heappop(heap) for _ in items]


def inversions(items: list[float]) -> int:
    return sum(a > b for a, b in itertools.combinations(items, 2))


def triangles(items: list[float]) -> int:
    return sum(a + b > c for a, b, c in itertools.combinations(items, 3))


def subset_sums(items: list[float]) -> list[float]:
    sums = [0.0]
    for item in items:
        sums += [total + item for total in sums]
    return sums


def orders(items: list[float]) -> int:
    return sum(1 for _ in itertools.permutations(items))


def divisors(n: int) -> int:
    return sum(n % d == 0 for d in range(1, int(n**0.5) + 1))


def on_floats(function: Callable[..., object]) -> Callable[[int], Callable[[], object]]:
    return lambda n: partial(function, floats(n))


def gather(n: int) -> Callable[[], object]:
    return partial(np.take, np.ones(n), np.random.default_rng(0).permutation(n))


def look_ups(n: int) -> Callable[[], object]:
    table = dict.fromkeys(range(n))
    keys = random.choices(range(n), k=20_000)
    return lambda: [table[key] for key in keys]


def multiply(n: int) -> Callable[[], object]:
    return partial(int.__mul__, random.getrandbits(n), random.getrandbits(n))


WIDE, LARGE = geometric(100, 1_000_000), geometric(10_000, 1_000_000)
EVEN = list(range(50_000, 500_001, 50_000))
N_LOG_N = N * sympy.log(N)
CASES = {
    "len": Case(sympy.S.One, WIDE, on_floats(len)),
    "20,000 look-ups in a dict": Case(sympy.S.One, WIDE, look_ups),
    "bisect": Case(sympy.log(N), WIDE, lambda n: partial(bisect.bisect, range(n), n // 3)),
    "trial division": Case(sympy.sqrt(N), geometric(10**3, 10**9), lambda n: partial(divisors, n)),
    "sum": Case(N, WIDE, on_floats(sum)),
    "set": Case(N, WIDE, on_floats(set)),
    "set, large": Case(N, LARGE, on_floats(set)),
    "Counter": Case(N, WIDE, on_floats(Counter)),
    "copy of a list": Case(N, WIDE, on_floats(list)),
    "gather": Case(N, geometric(1_000, 4_000_000), gather),
    "sorted": Case(N_LOG_N, WIDE, on_floats(sorted)),
    "sorted, large": Case(N_LOG_N, LARGE, on_floats(sorted)),
    "sorted, evenly spaced": Case(N_LOG_N, EVEN, on_floats(sorted)),
    "heap sort": Case(N_LOG_N, geometric(100, 300_000), on_floats(heap_sort)),
    "numpy.sort": Case(N_LOG_N, WIDE, lambda n: partial(np.sort, np.array(floats(n)))),
    "product of integers": Case(N**1.585, geometric(10_000, 1_000_000), multiply),
    "inversions": Case(N**2, geometric(10, 1_000), on_floats(inversions)),
    "triangles": Case(N**3, geometric(10, 150), on_floats(triangles)),
    "fibonacci": Case(1.618**N, list(range(5, 27, 2)), lambda n: partial(fibonacci, n)),
    "subset sums": Case(2**N, list(range(4, 21)), on_floats(subset_sums)),
    "permutations": Case(sympy.factorial(N), list(range(2, 11)), on_floats(orders)),
}


def seconds_for(call: Callable[[], object]) -> float:
    timer = timeit.Timer(call, timer=time.process_time)
    number = 1
    while (seconds := timer.timeit(number)) < SECONDS:
        number *= 4
    return min(seconds, *timer.repeat(REPEATS - 1, number)) / number


def is_law(term: sympy.Expr, law: sympy.Expr) -> bool:
    """A fitted power or base may be off by 0.1."""
    (base, power), (true_base, true_power) = term.as_base_exp(), law.as_base_exp()
    differences = [base - true_base, power - true_power]
    return all(difference.is_number and abs(difference) <= 0.1 for difference in differences)


def row(case: Case) -> dict[str, Any]:
    seconds = [float(f"{seconds_for(case.prepare(n)):.4g}") for n in case.sizes]
    fit = fit_complexity(case.sizes, seconds)
    return {
        "answer": str(fit.big_o),
        "right": is_law(fit.big_o, case.law),
        "named": any(is_law(term, case.law) for term in (fit.big_o, *fit.alternatives)),
        "doubted": fit.ambiguous,
        "sizes": case.sizes,
        "seconds": seconds,
    }


if __name__ == "__main__":
    results = Results("real_timings", __doc__)
    for name, case in list(CASES.items())[: 1 if results.quick else None]:
        results.measure(name, row, case)
