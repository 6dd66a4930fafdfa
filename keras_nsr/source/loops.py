"""The statements before, in and after a loop whose body is `explain`'s step."""

from collections.abc import Iterable, Mapping

import sympy

from keras_nsr._core.domain import LENGTH_CURE, RANGE_CURE, Span
from keras_nsr.routine.assignments import Assignments
from keras_nsr.routine.nodes import (
    Node,
    Type,
    Variable,
    all_of,
    any_of,
    node_of,
    opposite,
    parts_of,
    type_of,
)
from keras_nsr.routine.printers.statements import Assign, For, If, Return, Statement, failing_if
from keras_nsr.source.models import checked_node, widen

_NO_ITEMS = "there are no items"


class Loop:
    """Runs `step` on each of the `n` items of the `parameters`, except where all are `padding`."""

    def __init__(
        self,
        step: Assignments,
        parameters: list[Variable],
        n: Variable,
        backwards: bool,
        padding: sympy.Expr | None,
    ) -> None:
        self.n, self.padding = n, padding
        self.i, self.has_started = Variable("i", Type.INDEX), Variable("has_started", Type.BOOL)
        last = ("Add", n, -1)
        from_the_end = ("Add", n, -1, ("Mul", -1, self.i))
        self.items = _items(parameters, from_the_end if backwards else self.i)
        variables = {name: Variable(name, Type.INT) for name in _needed_variables(step)}
        leaves = self.items | {sympy.Symbol(name): each for name, each in variables.items()}

        def nodes_of(formulas: Mapping[str, sympy.Basic]) -> dict[Variable, Node]:
            names = [name for name in formulas if name in variables]
            return {variables[name]: checked_node(formulas[name], leaves) for name in names}

        self.starts, self.updates = nodes_of(step.starts), nodes_of(step)
        widen([*self.starts.items(), *self.updates.items()])
        self.limits = step.limits
        self.item_checks = [
            check
            for limit in step.limits
            for bound in limit.domain.bounds
            for check in failing_if(
                checked_node(limit.excess(bound), leaves),
                f"the answer is undecided for an item {bound}. {RANGE_CURE}",
            )
        ]
        self.outputs = [variables[name] for name in step.outputs]
        for output in self.outputs:
            output.type = type_of(self.updates[output])

        # These are set before the loop. The others need a part of the first step.
        first_items = _items(parameters, last if backwards else 0) if padding is None else {}
        self.early_starts = {
            variables[name]: node_of(start, first_items)
            for name, start in step.starts.items()
            if name in variables and start.free_symbols <= first_items.keys()
        }

    def giving_every_step(self) -> tuple[list[Statement], list[Variable]]:
        """With the list that it fills for each output column."""
        targets: dict[Variable, Node] = {variable: variable for variable in self.updates}
        for output in self.outputs:
            output.length, output.note = self.n, "gets each step's result"
            targets[output] = ("Item", output, self.i)
        body = [*self._step(targets), *self._length_checks(("Add", self.i, 1))]
        return [*self._loop(body, needs_an_item=False), Return(self.outputs)], self.outputs

    def giving_the_last(self) -> list[Statement]:
        """An output that reads only the finished states is computed once, after the loop."""
        at_the_end = {x: self.updates[x] for x in self.outputs if self._can_wait(x)}
        targets: dict[Variable, Node] = {x: x for x in self.updates if x not in at_the_end}
        body, needs_an_item = self._step(targets), len(at_the_end) < len(self.outputs)
        result = Return([at_the_end.get(output, output) for output in self.outputs])
        if self.padding is None or not self._length_checks(self.n):
            return [*self._length_checks(self.n), *self._loop(body, needs_an_item), result]
        count = Variable("count", Type.INDEX)  # of the items that are no padding
        loop = self._loop([*body, Assign(count, ("Add", count, 1))], needs_an_item)
        return [Assign(count, 0), *loop, *self._length_checks(count), result]

    def _length_checks(self, length: Node) -> list[Statement]:
        checks: list[Statement] = []
        for domain in (limit.domain for limit in self.limits if limit.domain.limits_lengths):
            is_decided = any_of([_is_in(span, length) for span in domain.spans])
            cause = f"the answer is decided only for {domain.lengths_in_words()} items"
            checks += failing_if(opposite(is_decided), f"{cause}. {LENGTH_CURE}")
        return checks

    def _can_wait(self, output: Variable) -> bool:
        order = list(self.updates)
        assigned_later = order[order.index(output) + 1 :]
        of_one_step = [self.i, *(variable for variable in order if variable not in self.starts)]
        return not _reads(self.updates[output], [*assigned_later, *of_one_step])

    def _loop(self, body: list[Statement], needs_an_item: bool) -> list[Statement]:
        before: list[Statement] = [Assign(*start) for start in self.early_starts.items()]
        if self.early_starts.keys() == self.starts.keys() and self.padding is None:
            needs_an_item |= any(_reads(start, [self.i]) for start in self.starts.values())
            check = failing_if(("Eq", self.n, 0), _NO_ITEMS) if needs_an_item else []
            return [*check, *before, For(self.i, self.n, body)]

        body.append(Assign(self.has_started, True))
        if self.padding is not None:
            mark = node_of(self.padding, {})
            body = [If(any_of([("Ne", item, mark) for item in self.items.values()]), body)]
        check = failing_if(("Not", self.has_started), _NO_ITEMS)
        return [*before, Assign(self.has_started, False), For(self.i, self.n, body), *check]

    def _step(self, targets: dict[Variable, Node]) -> list[Statement]:
        """The updates in `targets`, which says where each one goes.

        In the first step, each other start is set as soon as it can be.
        """
        late = {state: s for state, s in self.starts.items() if state not in self.early_starts}
        pending = {variable: self.updates[variable] for variable in targets}
        statements: list[Statement] = []
        for variable, target in targets.items():
            statements += self._take_ready_starts(late, pending)
            update = pending.pop(variable)
            if variable in late or _reads(update, late):
                raise ValueError(f"'{variable.name}' reads a state before its start is known.")
            statements.append(Assign(target, update))
        return statements + self._take_ready_starts(late, pending) + self.item_checks

    def _take_ready_starts(
        self, late: dict[Variable, Node], pending: Iterable[Variable]
    ) -> list[Statement]:
        """Sets the `late` starts that read no `pending` variable, and removes them from `late`."""
        ready = [state for state, start in late.items() if not _reads(start, pending)]
        starts = [Assign(state, late.pop(state)) for state in ready]
        return [If(("Not", self.has_started), starts)] if starts else []


def _needed_variables(step: Assignments) -> list[str]:
    """The outputs, and those on which they depend."""
    names = list(step.outputs)
    unvisited = list(step.outputs)
    while unvisited:
        name = unvisited.pop(0)
        formulas = [each[name] for each in (step, step.starts) if name in each]
        read = {symbol.name for formula in formulas for symbol in formula.free_symbols}
        new = sorted(read.intersection([*step, *step.starts]).difference(names))
        names += new
        unvisited += new
    return names


def _is_in(span: Span, length: Node) -> Node:
    if span.first == span.last:
        return ("Eq", length, span.first)
    tests: list[Node] = [("Ge", length, span.first)]
    if span.last is not None:
        tests.append(("Le", length, span.last))
    if span.step > 1:
        tests.append(("Eq", ("Mod", length, span.step), span.first % span.step))
    return all_of(tests)


def _reads(value: Node, variables: Iterable[Variable]) -> bool:
    return not set(variables).isdisjoint(parts_of(value))


def _items(parameters: list[Variable], index: Node) -> dict[sympy.Basic, Node]:
    return {sympy.Symbol(p.name): ("Item", p, index) if p.length else p for p in parameters}
