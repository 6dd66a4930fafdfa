"""The length of a function's answers, as a formula in `n`."""

import math
from collections.abc import Iterator

import sympy

from keras_nsr.complexity.fit import fit_complexity
from keras_nsr.complexity.parse import N
from keras_nsr.mrcn.machine import sizes

_PERIODS = range(2, 7)  # from every second item to every sixth
_PLATEAU = 3  # sizes at which the length must have stopped rising, to count as capped


def output_length_formula(observed: dict[int, int]) -> sympy.Expr | None:
    """A short formula that gives every one of `{n: the answer's length}`, if there is one."""
    for formula in _guesses(observed):
        if all(sizes.count(formula, n) == length for n, length in observed.items()):
            return formula
    return None


def _guesses(observed: dict[int, int]) -> Iterator[sympy.Expr]:
    """The simplest first."""
    smallest, largest = min(observed), max(observed)
    if len(set(observed.values())) == 1:
        yield sympy.Integer(observed[smallest])
        return

    fit = fit_complexity(list(observed), list(observed.values()))
    if fit.exact:
        yield fit.formula

    # A length with a cap, such as that of the five smallest items.
    cap = observed[largest]
    rising = {n: length for n, length in observed.items() if length < cap}
    if len(rising) >= 2 and len(observed) - len(rising) >= _PLATEAU:
        below_cap = output_length_formula(rising)
        if below_cap is not None:
            yield sympy.Min(below_cap, cap)

    # A staircase, such as that of every second item.
    slope = (observed[largest] - observed[smallest]) / (largest - smallest)
    for period in _PERIODS:
        for rise in {math.floor(slope * period), math.ceil(slope * period)}:
            offset = max(period * length - rise * n for n, length in observed.items())
            yield sympy.floor((rise * N + offset) / period)
