"""An edit for fractions, which chance would never draw: a branch is solved for some labels."""

import numpy as np

from keras_nsr.search.programs.examples import Examples
from keras_nsr.search.programs.layout import (
    BRANCHES,
    CONDITION,
    CONSTANT,
    IF_FALSE,
    IF_TRUE,
    extreme_sign,
    first_columns,
    update_registers,
)
from keras_nsr.search.programs.rounding import RATE_DECIMALS


def may_have_rates(examples: Examples) -> bool:
    """In a loop, a branch reads its own last value, which is wrong until the branch is right."""
    return examples.grid < 1 and not examples.layout.is_loop


def with_solved_branch(
    programs: np.ndarray, examples: Examples, rng: np.random.Generator
) -> np.ndarray:
    """Each straight-line program, with one branch of one output solved anew."""
    layout, programs = examples.layout, programs.copy()
    columns = first_columns(programs, examples.inputs[0], layout)
    update_registers(programs, columns, layout)
    output = rng.integers(layout.units) - layout.units
    usable = np.flatnonzero(layout.usable()[output, IF_TRUE])
    for register, values in zip(programs[:, output], columns, strict=True):
        terms = register[BRANCHES].any(axis=0)
        terms[[CONSTANT, rng.choice(usable)]] = True
        _solve(register, terms, values, examples.labels[0, output], rng)
    return programs


def _solve(
    register: np.ndarray,
    terms: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Uses no more rows than `terms`, as the condition may send others to the wrong branch."""
    holds = register[CONDITION] @ values > 0
    side = rng.choice(holds)
    rows = rng.permutation(np.flatnonzero(holds == side))[: terms.sum()]
    equations = values[:, rows].T
    if not np.isfinite(equations).all():
        return

    weights = np.zeros(len(terms))
    weights[terms] = np.linalg.lstsq(equations[:, terms], labels[rows])[0].round(RATE_DECIMALS)
    weights[CONSTANT] += (labels[rows] - equations @ weights).mean()
    weights[CONSTANT] = weights[CONSTANT].round()

    sign = extreme_sign(register)
    if not register[CONDITION].any():
        register[BRANCHES] = weights
    register[IF_TRUE if side else IF_FALSE] = weights
    if sign:
        register[CONDITION] = sign * (register[IF_TRUE] - register[IF_FALSE])
