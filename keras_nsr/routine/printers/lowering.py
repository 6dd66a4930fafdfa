"""From a routine to the statements of a function: straight-line code, or a loop over lists."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import islice

import sympy

from keras_nsr._core.domain import LENGTH_CURE, RANGE_CURE, Span
from keras_nsr.routine.arithmetic import MOST_FACTORS
from keras_nsr.routine.assignments import Limit
from keras_nsr.routine.formulas import node_of
from keras_nsr.routine.nodes import (
    Node,
    Type,
    Variable,
    all_of,
    any_of,
    choice,
    is_rational,
    is_whole,
    name_of,
    operands_of,
    opposite,
    parts_of,
    product,
    replaced,
    type_of,
    variables_in,
)
from keras_nsr.routine.printers.exactness import denominator, numerator
from keras_nsr.routine.printers.statements import (
    Assign,
    For,
    Function,
    If,
    Return,
    Statement,
    failing_if,
)
from keras_nsr.routine.routine import Routine

_NO_ITEMS = "there are no items"
MOST_PARTS = 100_000  # of one formula


def straight_function(
    routine: Routine, parameters: Sequence[Variable], in_one_expression: bool = False
) -> Function:
    """For a routine without states. Its steps stay, unless it is to be `in_one_expression`."""
    leaves: dict[Variable, Node] = dict(zip(routine.inputs, parameters, strict=True))
    body: list[Statement] = []
    for variable, step in routine.steps:
        value = spelled_out(replaced(step, leaves))
        is_fraction = is_rational(value) and not is_whole(value)  # which no variable holds exactly
        if in_one_expression or is_fraction:
            leaves[variable] = value
        else:
            leaves[variable] = Variable(variable.name, type_of(value))
            body.append(Assign(leaves[variable], value))
    results = Return([spelled_out(replaced(output, leaves)) for output in routine.outputs])
    return Function(parameters, [*body, results], holds_whole_floats=routine.whole)


def loop_function(
    routine: Routine,
    parameters: Sequence[Variable],
    *,
    every_step: bool,
    backwards: bool = False,
    padding: Node | None = None,
    limits: Sequence[Limit] = (),
) -> Function:
    """For a routine with states, each of whose outputs is a step of its own.

    Args:
        routine: The loop's body.
        parameters: One for each of its inputs. Those that are lists have one length.
        every_step: Whether to fill a list for each output, or to return the last step's.
        backwards: Whether to begin with the last item.
        padding: An item is skipped if all its columns hold this.
        limits: The sequences that it refuses.
    """
    loop = _Loop(routine, parameters, backwards, padding, limits)
    body, lists = loop.giving_every_step() if every_step else (loop.giving_the_last(), [])
    return Function(parameters, body, lists, routine.whole)


def spelled_out(node: Node) -> Node:
    """With the operations that suit its variables' types: `a*a` for `a**2`, and so on."""
    if sum(1 for _ in islice(parts_of(node), MOST_PARTS + 1)) > MOST_PARTS:
        raise ValueError(f"A formula has too many parts. The limit is {MOST_PARTS:,}.")
    return _spelled_out(node)


def _spelled_out(node: Node) -> Node:
    if isinstance(node, float) and math.isnan(node):
        raise ValueError("The constant nan cannot be printed as source.")
    if not isinstance(node, tuple):
        return node
    node = (node[0], *map(_spelled_out, operands_of(node)))
    match node:
        case ("pow", base, int(exponent)) if 0 < exponent <= MOST_FACTORS and not is_rational(base):
            return product([base] * exponent)  # which rounds as the model does
        case ("pow", base, exponent) if exponent == Fraction(1, 2):
            return ("sqrt", base)
        case ("sign", value) if is_rational(value):  # which keeps what follows exact
            return choice([(("Gt", value, 0), 1), (("Lt", value, 0), -1), (True, 0)])
    return node


def widen(assignments: Iterable[tuple[Variable, Node]]) -> None:
    """Makes a float of each integer variable that is given one, also by way of another."""
    assignments = list(assignments)
    for _ in assignments:  # each pass takes the floats at least one assignment further
        for variable, value in assignments:
            if type_of(value) == Type.FLOAT:
                variable.type = Type.FLOAT


class _Loop:
    """The statements before, in and after a loop. The arguments are those of `loop_function`."""

    def __init__(
        self,
        routine: Routine,
        parameters: Sequence[Variable],
        backwards: bool,
        padding: Node | None,
        limits: Sequence[Limit],
    ) -> None:
        self.n = next(parameter.length for parameter in parameters if parameter.length)
        self.i, self.has_started = Variable("i", Type.INDEX), Variable("has_started", Type.BOOL)
        self.padding, self.limits = padding, limits
        last = ("Add", self.n, -1)
        from_the_end = ("Add", self.n, -1, ("Mul", -1, self.i))
        self.items = _items(routine, parameters, from_the_end if backwards else self.i)

        needed = routine.needed().difference(routine.inputs)
        variables = {old: Variable(old.name, Type.INT) for old in needed}
        leaves = self.items | variables
        starts, updates = (
            {variables[old]: replaced(value, leaves) for old, value in pairs if old in needed}
            for pairs in (routine.states.items(), routine.steps)
        )
        widen([*starts.items(), *updates.items()])
        self.outputs = [variables[x] for x in routine.outputs if isinstance(x, Variable)]
        self.updates, fractions = _with_whole_steps(updates, kept={*starts, *self.outputs})
        self.starts = {state: spelled_out(replaced(s, fractions)) for state, s in starts.items()}

        by_symbol = {sympy.Symbol(x.name): replaced(new, fractions) for x, new in leaves.items()}
        self.item_checks = [
            check
            for limit in limits
            for bound in limit.domain.bounds
            for check in failing_if(
                spelled_out(node_of(limit.excess(bound), by_symbol)),
                f"the answer is undecided for an item {bound}. {RANGE_CURE}",
            )
        ]
        for output in self.outputs:
            output.type = type_of(self.updates[output])

        # These are set before the loop. The others need a part of the first step.
        first = _items(routine, parameters, last if backwards else 0) if padding is None else {}
        self.early_starts = {
            variables[state]: spelled_out(replaced(start, first))
            for state, start in routine.states.items()
            if state in needed and variables_in([start]) <= first.keys()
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
        needs_an_item |= any(_reads(value, self._of_one_step()) for value in at_the_end.values())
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
        must_wait = name_of(self.updates[output]) == "LookUp"  # an earlier step may have no entry
        of_one_step = [] if must_wait else self._of_one_step()
        return not _reads(self.updates[output], [self.i, *assigned_later, *of_one_step])

    def _of_one_step(self) -> list[Variable]:
        return [variable for variable in self.updates if variable not in self.starts]

    def _loop(self, body: list[Statement], needs_an_item: bool) -> list[Statement]:
        before: list[Statement] = [Assign(*start) for start in self.early_starts.items()]
        if self.early_starts.keys() == self.starts.keys() and self.padding is None:
            needs_an_item |= any(_reads(start, [self.i]) for start in self.starts.values())
            check = failing_if(("Eq", self.n, 0), _NO_ITEMS) if needs_an_item else []
            return [*check, *before, For(self.i, self.n, body)]

        body.append(Assign(self.has_started, True))
        if self.padding is not None:
            is_real = any_of([("Ne", item, self.padding) for item in self.items.values()])
            body = [If(is_real, body)]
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


def _with_whole_steps(
    updates: dict[Variable, Node], kept: set[Variable]
) -> tuple[dict[Variable, Node], dict[Variable, Node]]:
    """No variable holds a fraction exactly, so unless it is `kept` it holds the numerator.

    Returns:
        The updates, and the fraction that stands in place of each such variable.
    """
    whole_updates: dict[Variable, Node] = {}
    fractions: dict[Variable, Node] = {}
    for variable, update in updates.items():
        value = spelled_out(replaced(update, fractions))
        if variable not in kept and (below := denominator(value)):
            variable.type = Type.INT
            if below > 1:
                variable.name = f"{variable.name}_times_{below}"
                value, fractions[variable] = numerator(value), ("Divide", variable, below)
        whole_updates[variable] = value
    return whole_updates, fractions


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


def _items(routine: Routine, parameters: Sequence[Variable], index: Node) -> dict[Variable, Node]:
    """What each input stands for in the step with this index."""
    items = [("Item", each, index) if each.length else each for each in parameters]
    return dict(zip(routine.inputs, items, strict=True))
