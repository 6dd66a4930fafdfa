"""A function as named assignments in order, for what one expression cannot show."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
from sympy.core.function import AppliedUndef

from keras_nsr._core.domain import Bound, Domain
from keras_nsr._core.symbols import number


class Limit(NamedTuple):
    """A loop that refuses the sequences outside its `domain`. `item` has its columns' formulas."""

    owner: str
    domain: Domain
    item: Sequence[sympy.Basic]

    def excess(self, bound: Bound) -> sympy.Basic:
        """The condition on which an item is beyond one of the domain's bounds."""
        column, limit = self.item[bound.column], number(bound.limit)
        return column > limit if bound.is_upper else column < limit

    def __str__(self) -> str:
        parts = [f"an item with {self.excess(bound)}" for bound in self.domain.bounds]
        if self.domain.limits_lengths:
            parts.insert(0, f"any number of items but {self.domain.lengths_in_words()}")
        return f"'{self.owner}' refuses {', and '.join(parts)}"


class Assignments(Mapping[str, sympy.Basic]):
    """Formulas by name, to be carried out from first to last.

    A name in a formula means that variable's latest value: the new one once it has been assigned,
    and until then the one that the step before left. It prints as one line for each, and then
    the tables that they look up. It is indexed by a name or by its symbol.

    Args:
        formulas: Each variable's new value, in order.
        outputs: The names of the variables that are the model's outputs, column by column.
        owners: For each state, the name of the layer that keeps it.
        notes: For a variable, where it starts or what it stands for.
        starts: For a state, its value before the first step, as a formula in that step's item.
        masked: The layers that are called with a `mask` argument, and so skip some steps.
        limits: The loops that refuse some sequences, as their labels have not decided them.

    Examples:
        >>> x, total = sympy.symbols("x total")
        >>> step = Assignments({"total": total + x, "output": 2 * total}, ["output"])
        >>> step
        total = total + x
        output = 2*total
        >>> step["total"].subs({"total": 1, "x": 2})
        3
    """

    def __init__(
        self,
        formulas: Mapping[str, sympy.Basic],
        outputs: Sequence[str],
        owners: Mapping[str, str] | None = None,
        notes: Mapping[str, str] | None = None,
        starts: Mapping[str, sympy.Basic] | None = None,
        masked: Sequence[str] = (),
        limits: Sequence[Limit] = (),
    ) -> None:
        self._formulas = dict(formulas)
        self.outputs = list(outputs)
        self.owners = dict(owners or {})
        self.notes = dict(notes or {})
        self.starts = dict(starts or {})
        self.masked = list(masked)
        self.limits = list(limits)

    def after(self, formulas: Mapping[str, sympy.Basic], notes: Mapping[str, str]) -> "Assignments":
        """With these assignments, and their notes, before its own."""
        formulas, notes = {**formulas, **self}, {**notes, **self.notes}
        return Assignments(
            formulas, self.outputs, self.owners, notes, self.starts, self.masked, self.limits
        )

    def __getitem__(self, name: str | sympy.Symbol) -> sympy.Basic:
        return self._formulas[str(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._formulas)

    def __len__(self) -> int:
        return len(self._formulas)

    def __repr__(self) -> str:
        lines = [f"# {name}: {self._comment(name)}" for name in self.notes if name not in self]
        for name, formula in self.items():
            comment = self._comment(name)
            lines.append(f"{name} = {formula}  # {comment}" if comment else f"{name} = {formula}")
        lines += [f"# {limit}" for limit in self.limits]
        for function in look_ups_in(self.values()):
            legend = f" {function.table.legend}".rstrip()
            lines += ["", f"# {function}, with its last argument across.{legend}"]
            lines += [f"# {line}" for line in function.table.grid(function.column).splitlines()]
        return "\n".join(lines)

    def _comment(self, name: str) -> str:
        owner = f"in '{self.owners[name]}'" if name in self.owners else ""
        return ", ".join(filter(None, [owner, self.notes.get(name)]))


def look_ups_in(formulas: Iterable[sympy.Basic]) -> list[Any]:
    """The sympy function of each column of a table that they read, once each."""
    calls = [sorted(formula.atoms(AppliedUndef), key=str) for formula in formulas]
    functions = (call.func for of_formula in calls for call in of_formula)
    return [function for function in dict.fromkeys(functions) if hasattr(function, "table")]
