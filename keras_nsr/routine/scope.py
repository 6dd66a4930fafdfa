"""The variables that layers bring into a formula, such as a cell's states.

A `formula` method with a parameter `scope` gets a `Scope`. It asks that for symbols, passes their
new values through `assigned`, and hands it on to the layers inside. `explain` then gives the
variables their final names.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import sympy

from keras_nsr._core.symbols import as_number, is_heavy, numbered, substituted
from keras_nsr.routine.assignments import Limit
from keras_nsr.routine.tidying import tidy


class Owner(NamedTuple):
    """A layer that keeps states. Its `start`, if it has one, overrides theirs."""

    name: str
    start: str | None = None
    backwards: bool = False


class Declared(NamedTuple):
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
    variables: dict[sympy.Dummy, Declared] = field(default_factory=dict)
    updates: list[Update] = field(default_factory=list)
    abbreviations: dict[sympy.Dummy, sympy.Expr] = field(default_factory=dict)
    masked: list[str] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)


@dataclass(frozen=True)
class Scope:
    """Where a layer declares its variables, and who keeps them.

    Without `declared`, nothing is recorded, and each formula is written out where it is read.
    """

    declared: Declarations | None = None
    owner: Owner | None = None

    def owned_by(self, owner: Owner) -> "Scope":
        return replace(self, owner=owner)

    def variables(self, name: str, count: int, note: str = "") -> list[sympy.Dummy]:
        """Symbols for `count` values, numbered if there are several. `note` says what they are."""
        return self._declare(name, note, [None] * count)

    def states(self, name: str, starts: Sequence[sympy.Basic], note: str = "") -> list[sympy.Dummy]:
        """Symbols for one state of a cell, as it is before the step.

        `starts` are its values before the first step, as formulas in that step's item.
        """
        owner = self.owner or Owner("")
        direction = ", runs backwards" if owner.backwards else ""
        if owner.start:
            return self._declare(name, f"starts at {owner.start}{direction}", [None] * len(starts))
        if not note:
            note = f"starts at {starts[0]}" + ("" if starts[0].is_number else " of the first item")
        return self._declare(name, note + direction, starts)

    def _declare(
        self, name: str, note: str, starts: Sequence[sympy.Basic | None]
    ) -> list[sympy.Dummy]:
        symbols = list(map(sympy.Dummy, numbered(name, len(starts))))
        if self.declared is not None:
            owner = self.owner and self.owner.name
            for symbol, start in zip(symbols, starts, strict=True):
                start = None if start is None else self.written_out(as_number(start))
                self.declared.variables[symbol] = Declared(owner, note, start)
        return symbols

    def assigned(
        self, variables: Iterable[sympy.Dummy], formulas: Iterable[sympy.Basic]
    ) -> list[sympy.Basic]:
        """Declares the variables' new values. Returns what later formulas should use for them."""
        if self.declared is None or not self.declared.by_name:
            return list(formulas)
        results = []
        for variable, formula in zip(variables, formulas, strict=True):
            results.append(sympy.Dummy(variable.name))
            value = self.written_out(tidy(as_number(formula)))
            self.declared.updates.append(Update(variable, value, results[-1]))
        return results

    def abbreviated(self, formula: sympy.Basic) -> sympy.Basic:
        """A symbol in place of a heavy formula, so that the next layer is as quick as the first."""
        if self.declared is None or not is_heavy(formula):
            return formula
        symbol = sympy.Dummy()
        self.declared.abbreviations[symbol] = self.written_out(formula)
        return symbol

    def written_out(self, formula: sympy.Basic) -> sympy.Basic:
        """The formula without abbreviations."""
        if self.declared is None or not self.declared.abbreviations:
            return formula
        return substituted(formula, self.declared.abbreviations)

    def note_mask(self, layer_name: str) -> None:
        """Records a `mask` argument. A step's formula does not show which steps are skipped."""
        if self.declared is not None:
            self.declared.masked.append(layer_name)

    def note_limit(self, limit: Limit) -> None:
        """Records what a loop refuses, which only assignments can show."""
        if self.declared is not None:
            item = [self.written_out(as_number(column)) for column in limit.item]
            self.declared.limits.append(limit._replace(item=item))
            self.prefer_assignments(always=True)

    def prefer_assignments(self, always: bool = False) -> None:
        """Asks `explain` for assignments: `always`, or unless one expression says as much."""
        if self.declared is not None:
            self.declared.prefers_assignments = True
            self.declared.needs_assignments |= always


NO_SCOPE = Scope()
