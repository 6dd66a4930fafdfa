"""What was learned, in the one form in which it is saved, run and printed."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import sympy

from keras_nsr._core.domain import Domain
from keras_nsr._core.numerics import Tensor
from keras_nsr._core.symbols import as_number
from keras_nsr.routine.evaluate import Evaluator
from keras_nsr.routine.formulas import formula_of_node, node_of
from keras_nsr.routine.nodes import Node, Variable, check, parts_of, variables_in
from keras_nsr.routine.scope import NO_SCOPE, Scope
from keras_nsr.routine.table import Table
from keras_nsr.routine.values import Value, Verdict

_FORMAT = 3  # `_migrate` opens the earlier ones


class Step(NamedTuple):
    variable: Variable
    value: Node


@dataclass(frozen=True, eq=False)
class Routine:
    """Assignments in order, from some inputs to some outputs. With states, the body of a loop.

    A variable means its latest value, as in Python. Its type follows from those of the inputs, so
    one routine serves integers and floats.

    Attributes:
        inputs: One for each column. In a loop, those of an item.
        outputs: Numbers or conditions, which are computed after the steps.
        steps: Each assigns a variable of its own: a number, if anything computes with it.
        states: The variables that keep their values for the next item. For each, its value before
            the first step, which may depend on the first item.
        whole: Whether floats stand for whole numbers, so that a sum that they may round fails.
        domain: If it is a loop's step, the sequences on which that may answer.

    Raises:
        ValueError: If a node is none of the language, or reads a variable that has no value yet.

    Examples:
        >>> import sympy
        >>> a, b, gap = sympy.symbols("a b gap")
        >>> routine = Routine.of([a, b], outputs=[gap * gap + gap], steps={gap: abs(a - b)})
        >>> routine.run([np.array([[3.0, 5.0]])])
        [array([[6.]])]
    """

    inputs: Sequence[Variable]
    outputs: Sequence[Node]
    steps: Sequence[Step] = ()
    states: Mapping[Variable, Node] = field(default_factory=dict)
    whole: bool = False
    domain: Domain = Domain()

    def __post_init__(self) -> None:
        if not self.inputs or not self.outputs:
            raise ValueError("A routine needs at least one input, and one formula for an output.")
        known, numbers = {*self.inputs, *self.states}, {*self._read(), *self.states}
        for variable, value in self.steps:
            check(value, known, is_condition=False if variable in numbers else None)
            known.add(variable)
        for start in self.states.values():
            check(start, known, is_condition=False)
        for output in self.outputs:
            check(output, known)

    @classmethod
    def of(
        cls,
        inputs: Sequence[sympy.Symbol],
        outputs: Sequence[sympy.Basic],
        steps: Mapping[sympy.Symbol, sympy.Basic] | None = None,
        states: Mapping[sympy.Symbol, sympy.Basic] | None = None,
        **options: Any,
    ) -> "Routine":
        """From sympy's symbols and formulas. The arguments are the class's."""
        steps, states = steps or {}, states or {}
        leaves = {symbol: Variable(symbol.name) for symbol in (*inputs, *states, *steps)}
        return cls(
            [leaves[symbol] for symbol in inputs],
            [node_of(output, leaves) for output in outputs],
            [Step(leaves[symbol], node_of(value, leaves)) for symbol, value in steps.items()],
            {leaves[symbol]: node_of(start, leaves) for symbol, start in states.items()},
            **options,
        )

    def run(self, tensors: Sequence[Tensor]) -> list[Value | Verdict]:
        """The outputs and then the new states, each of shape `(..., 1)`.

        Args:
            tensors: Keras's or NumPy's. Side by side, they hold the inputs and then the states.
        """
        evaluator = Evaluator([*self.inputs, *self.states], tensors, self.whole)
        with np.errstate(all="ignore"):
            for variable, value in self.steps:
                evaluator.assign(variable, value)
            return [evaluator.result(node) for node in (*self.outputs, *self.states)]

    def starts(self, item: Tensor) -> list[Value]:
        """The states before the first step."""
        evaluator = Evaluator(self.inputs, [item], self.whole)
        return [evaluator.result(start) for start in self.states.values()]

    def nodes(self) -> list[Node]:
        return [*self.states.values(), *(value for _, value in self.steps), *self.outputs]

    def constants(self) -> list[Any]:
        parts = (part for node in self.nodes() for part in parts_of(node))
        return [part for part in parts if type(part) in (int, float, Fraction)]

    def length(self) -> int:
        """A measure of how long it is to write: its parts, and the digits of its constants."""
        parts = sum(1 for node in self.nodes() for _ in parts_of(node))
        return parts + sum(len(str(constant)) for constant in self.constants())

    def needed(self) -> set[Variable]:
        """The variables on which the outputs depend, in this step or in a later one."""
        sources = [*self.steps, *self.states.items()]
        found: set[Variable] = set()
        new = variables_in(self.outputs)
        while new:
            found |= new
            new = variables_in(value for variable, value in sources if variable in new) - found
        return found

    def _read(self) -> set[Variable]:
        """The variables that are computed with, and not merely given as outputs."""
        computed = [node for node in self.outputs if not isinstance(node, Variable)]
        return variables_in([*(value for _, value in self.steps), *computed])

    def carried(self) -> set[Variable]:
        """The states whose old values are read."""
        old, found = set(self.states), set()
        for variable, value in self.steps:
            found |= old & variables_in([value])
            old.discard(variable)
        return found | (old & variables_in(self.outputs))

    def formulas(self, inputs: Iterable[sympy.Basic], scope: Scope = NO_SCOPE) -> list[sympy.Basic]:
        """The outputs in sympy. It declares its states, and the results that are read by name."""
        leaves = dict(zip(self.inputs, map(as_number, inputs), strict=True))
        symbols = {}
        for state in filter(self.carried().__contains__, self.states):
            start = formula_of_node(self.states[state], leaves)
            (symbols[state],) = scope.states(self._name_beside(state, leaves), [start])
        leaves |= symbols

        read = self._read()
        for variable, value in self.steps:
            formula = formula_of_node(value, leaves)
            if variable not in symbols and variable in read and not isinstance(value, Variable):
                (symbols[variable],) = scope.variables(variable.name, 1)
            if variable in symbols:
                (formula,) = scope.assigned([symbols[variable]], [formula])
            leaves[variable] = formula
        return [formula_of_node(output, leaves) for output in self.outputs]

    def _name_beside(self, state: Variable, leaves: Mapping[Variable, sympy.Basic]) -> str:
        """`prev_x0` becomes `prev_price`, if that is what the input `x0` is called."""
        prefix, _, suffix = state.name.partition("_")
        for index, column in enumerate(self.inputs):
            if column.name == suffix:
                given = leaves[column]
                return f"{prefix}_{given.name if given.is_Symbol else f'item{index}'}"
        return state.name

    def to_json(self) -> str:
        """A variable is saved as `["Variable", index]`, and a table or a fraction likewise."""
        variables = [*self.inputs, *self.states, *(variable for variable, _ in self.steps)]
        indices = {variable: index for index, variable in enumerate(dict.fromkeys(variables))}
        tables: dict[Table, int] = {}

        def saved(part: Any) -> Any:
            match part:
                case Variable():
                    return ["Variable", indices[part]]
                case Table():
                    return ["Table", tables.setdefault(part, len(tables))]
                case Fraction():
                    return ["Fraction", part.numerator, part.denominator]
                case tuple():
                    return list(map(saved, part))
            return part

        def with_indices(pairs: Iterable[tuple[Variable, Node]]) -> list[list[Any]]:
            return [[indices[variable], saved(node)] for variable, node in pairs]

        data = {
            "format": _FORMAT,
            "variables": [variable.name for variable in indices],
            "inputs": len(self.inputs),
            "states": with_indices(self.states.items()),
            "steps": with_indices(self.steps),
            "outputs": list(map(saved, self.outputs)),
            "whole": self.whole,
            "domain": self.domain.get_config(),
        }
        data["tables"] = [
            [saved(tuple(table.entries.items())), table.legend, table.name] for table in tables
        ]
        return json.dumps(data)

    @classmethod
    def from_json(cls, text: str) -> "Routine":
        """Only the operations of the language exist, so loading never evaluates text."""
        try:
            data = json.loads(text)
            if data["format"] > _FORMAT:
                raise ValueError(f"It has format {data['format']}. Upgrade keras-nsr to load it.")
            return cls._from_data(data)
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise ValueError(f"Cannot read the formulas of a saved routine: {error}") from error

    @classmethod
    def _from_data(cls, data: dict[str, Any]) -> "Routine":
        variables = [Variable(str(name)) for name in data["variables"]]
        tables: list[Table] = []

        def loaded(part: Any) -> Any:
            match part:
                case ["Variable", int(index)] if index >= 0:
                    return variables[index]
                case ["Table", int(index)]:
                    return tables[index]
                case ["Fraction", int(above), int(below)]:
                    return Fraction(above, below)
                case list():
                    return tuple(map(loaded, part))
            return part

        tables += [Table(dict(loaded(rows)), *map(str, words)) for rows, *words in data["tables"]]
        return cls(
            variables[: data["inputs"]],
            loaded(data["outputs"]),
            [Step(variables[index], loaded(value)) for index, value in data["steps"]],
            {variables[index]: loaded(start) for index, start in data["states"]},
            bool(data["whole"]),
            Domain.from_config(data["domain"]),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Routine.from_json, (self.to_json(),)
