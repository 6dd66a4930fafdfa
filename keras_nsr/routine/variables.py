"""The variables that layers bring into a formula, such as a cell's states.

A layer asks for symbols with `state_symbols` or `variable_symbols`, and passes their new values
through `assigned`. `explain` keeps the `Declarations` of both, and gives the variables their final
names.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

import sympy

from keras_nsr._core.symbols import as_number, is_heavy, substituted
from keras_nsr.routine.assignments import Limit
from keras_nsr.routine.tidying import tidy


class Owner(NamedTuple):
    """A layer that keeps states. Its `start`, if it has one, overrides theirs."""

    name: str
    start: str | None = None
    backwards: bool = False


class Variable(NamedTuple):
    """`start` is a state's value before the first step, as a formula in that step's item."""

    owner: str | None
    note: str
    start: sympy.Basic | None = None


class Update(NamedTuple):
    """`variable = formula`. In other formulas, `result` stands for the value afterwards."""

    variable: sympy.Dummy
    formula: sympy.Basic
    result: sympy.Dummy


@dataclass
class Declarations:
    """What the layers of one model have declared.

    Attributes:
        by_name: Whether later formulas read a new value by its name, or repeat its formula.
        prefers_assignments: Whether a layer has asked to be shown as assignments.
        needs_assignments: Whether one expression would hide something, however short it is.
        abbreviations: The symbols that stand in for heavy formulas, and those written out.
        masked: The names of the layers that are given a mask as an argument.
        limits: The loops that refuse some sequences.
    """

    by_name: bool
    prefers_assignments: bool = False
    needs_assignments: bool = False
    variables: dict[sympy.Dummy, Variable] = field(default_factory=dict)
    updates: list[Update] = field(default_factory=list)
    abbreviations: dict[sympy.Dummy, sympy.Expr] = field(default_factory=dict)
    masked: list[str] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)


_DECLARATIONS: ContextVar[Declarations | None] = ContextVar("declarations", default=None)
_OWNER: ContextVar[Owner | None] = ContextVar("owner", default=None)


@contextmanager
def declarations(by_name: bool) -> Iterator[Declarations]:
    """Collects what is declared in the block."""
    new = Declarations(by_name)
    token = _DECLARATIONS.set(new)
    try:
        yield new
    finally:
        _DECLARATIONS.reset(token)


@contextmanager
def owned_by(owner: Owner) -> Iterator[None]:
    """The variables that are declared in the block belong to `owner`."""
    token = _OWNER.set(owner)
    try:
        yield
    finally:
        _OWNER.reset(token)


def variable_symbols(name: str, count: int, note: str = "") -> list[sympy.Dummy]:
    """Symbols for `count` values, numbered if there are several. `note` says what they are."""
    return _declared(name, note, [None] * count)


def state_symbols(name: str, starts: Sequence[sympy.Basic], note: str = "") -> list[sympy.Dummy]:
    """Symbols for one state of a cell, as it is before the step.

    `starts` are its values before the first step, as formulas in that step's item.
    """
    owner = _OWNER.get() or Owner("")
    direction = ", runs backwards" if owner.backwards else ""
    if owner.start:
        return _declared(name, f"starts at {owner.start}{direction}", [None] * len(starts))
    if not note:
        note = f"starts at {starts[0]}" + ("" if starts[0].is_number else " of the first item")
    return _declared(name, note + direction, starts)


def _declared(name: str, note: str, starts: Sequence[sympy.Basic | None]) -> list[sympy.Dummy]:
    symbols = [sympy.Dummy(name if len(starts) == 1 else f"{name}{i}") for i in range(len(starts))]
    owner = _OWNER.get()
    if (current := _DECLARATIONS.get()) is not None:
        for symbol, start in zip(symbols, starts, strict=True):
            start = None if start is None else written_out(as_number(start))
            current.variables[symbol] = Variable(owner and owner.name, note, start)
    return symbols


def assigned(
    variables: Iterable[sympy.Dummy], formulas: Iterable[sympy.Basic]
) -> list[sympy.Basic]:
    """Declares the variables' new values. Returns what later formulas should use for them."""
    current = _DECLARATIONS.get()
    if current is None or not current.by_name:
        return list(formulas)
    results = []
    for variable, formula in zip(variables, formulas, strict=True):
        results.append(sympy.Dummy(variable.name))
        value = written_out(tidy(as_number(formula)))
        current.updates.append(Update(variable, value, results[-1]))
    return results


def abbreviated(formula: sympy.Basic) -> sympy.Basic:
    """A symbol in place of a heavy formula, so that the next layer is as quick as the first."""
    current = _DECLARATIONS.get()
    if current is None or not is_heavy(formula):
        return formula
    symbol = sympy.Dummy()
    current.abbreviations[symbol] = written_out(formula)
    return symbol


def written_out(formula: sympy.Basic) -> sympy.Basic:
    """The formula without abbreviations."""
    current = _DECLARATIONS.get()
    if current is None or not current.abbreviations:
        return formula
    return substituted(formula, current.abbreviations)


def note_mask(layer_name: str) -> None:
    """Records a `mask` argument. The formula of a step does not show which steps are skipped."""
    if (current := _DECLARATIONS.get()) is not None:
        current.masked.append(layer_name)


def note_limit(limit: Limit) -> None:
    """Records what a loop refuses, which only assignments can show."""
    if (current := _DECLARATIONS.get()) is not None:
        current.limits.append(limit._replace(item=[written_out(as_number(x)) for x in limit.item]))
        prefer_assignments(always=True)


def prefer_assignments(always: bool = False) -> None:
    """Asks `explain` for assignments: `always`, or unless one expression says as much."""
    if (current := _DECLARATIONS.get()) is not None:
        current.prefers_assignments = True
        current.needs_assignments |= always
