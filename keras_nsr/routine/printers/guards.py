"""Adds the checks that make a function fail where its language would give a plausible wrong answer.

That is where a missing value or a NaN is compared, and where arithmetic overflows.

A test of a column that may have gaps is *undecided* there, as is one that divides by zero. Other
tests may still settle the condition. So with gaps in `age`, `age > 60 or is_member` becomes:

    if (not is_gap(age) and age > 60) or is_member:  # it surely holds
        ...
    if not (not is_gap(age) and age <= 60 and not is_member):  # it does not surely fail
        raise ...
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from keras_nsr.routine.nodes import (
    RELATIONS,
    Node,
    Type,
    all_of,
    any_of,
    is_constant,
    is_rational,
    is_whole,
    kind_of,
    name_of,
    operands_of,
    opposite,
    parts_of,
    type_of,
    variable_of,
)
from keras_nsr.routine.operations import Kind
from keras_nsr.routine.printers.exactness import (
    FLOAT64_LIMIT,
    bound,
    division_of,
    exactly,
    magnitude,
    would_round,
    wraps_an_index,
)
from keras_nsr.routine.printers.statements import (
    Assign,
    Block,
    Fail,
    For,
    Function,
    If,
    Return,
    Statement,
    failing_if,
)

Facts: TypeAlias = frozenset[Node]  # conditions that are known to hold
Check: TypeAlias = tuple[Node, str]  # when to fail, and the cause

_ALWAYS_FINITE = ("Float", "sign", "tanh", "Min", "Max", "Abs")  # if their operands are
_TINY = 1e-290  # beside this, what underflows is less than a rounding error
_UNDECIDED = "the answer depends on a missing value or entry, or a division by zero"
_OVERFLOW = "the arithmetic may overflow"


@dataclass(frozen=True)
class Limits:
    """What can go wrong in one language.

    Attributes:
        integers: The size up to which its arithmetic is exact, or `None` for any.
        whole_floats: Likewise, for floats that stand for whole numbers.
        can_lack_integers: Whether an input that should be an integer can be missing or NaN.
        keeps_integers: Whether an integer that is passed for a float stays an integer.
        fails_by_null: Whether what has no value is a NULL, which a choice passes over.
        extremes_skip_nan: Whether a minimum or a maximum passes over a NaN or a NULL.
        compares_in_floats: Whether an integer is rounded, to be compared with a float.
    """

    integers: float | None
    whole_floats: float | None
    can_lack_integers: bool
    keeps_integers: bool = False
    fails_by_null: bool = False
    extremes_skip_nan: bool = False
    compares_in_floats: bool = False


def guarded(function: Function, limits: Limits) -> Function:
    """The function with exact arithmetic on integers, and with its checks."""
    if not function.needs_guards:
        return function
    if not function.holds_whole_floats:
        limits = replace(limits, whole_floats=None)
    return replace(function, body=_Guards(limits).block(function.body, frozenset()))


class _Guards:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    def block(self, block: Block, facts: Facts) -> list[Statement]:
        result: list[Statement] = []
        for statement in block:
            new = self._statement(statement, facts)
            result += new
            for each in new:
                facts = _facts_after(each, facts)
        return result

    def _statement(self, statement: Statement, facts: Facts) -> list[Statement]:
        match statement:
            case If(condition, [Fail(_)]) if only_looks_for_gaps(condition):
                return _failing(self._missing(_leaves(condition), facts))
            case If(_, [Fail(_)]):
                return [statement]
            case If(condition, then, otherwise):
                return self._branching(exactly(condition), then, otherwise, facts)
            case For(index, count, body):
                return [For(index, count, self.block(body, frozenset()))]
            case Assign(target, value) if target == value:
                return []
            case Assign(target, ("If", condition, then, otherwise)):
                choice = If(condition, [Assign(target, then)], [Assign(target, otherwise)])
                return self._statement(choice, facts)
            case Assign(target, value):
                value = exactly(value)
                return [*self._checks([value], _reads(value), facts), Assign(target, value)]
            case Return([("If", condition, then, otherwise)]):
                choice = If(condition, [Return([then])], [Return([otherwise])])
                return self._statement(choice, facts)
            case Return([tuple(value)]) if type_of(value) == Type.BOOL:
                return self._verdict(exactly(value), facts)
            case Return(values):
                values = list(map(exactly, values))
                # Elsewhere a NaN shows in the answer.
                needed = [leaf for value in values for leaf in _reads(value) if _has_gaps(leaf)]
                needed += [leaf for value in values for leaf in _compared(value)]
                return [*self._checks(values, needed, facts), Return(values)]
        return [statement]

    def _verdict(self, condition: Node, facts: Facts) -> list[Statement]:
        statements = self._branching(condition, [Return([True])], [Return([False])], facts)
        match statements:
            case [*checks, If(holds, _, [Return()])]:
                return [*checks, Return([holds])]
        return statements

    def _branching(
        self, condition: Node, then: Block, otherwise: Block, facts: Facts
    ) -> list[Statement]:
        """In Kleene's logic: `p or q` holds where `p` does, even if `q` reads a gap."""
        checks = self._checks_of_condition(condition, facts)
        for check in checks:
            facts = _facts_after(check, facts)
        holds, fails = _surely(condition, facts), _surely(opposite(condition), facts)
        is_decided = fails == opposite(holds)
        undecided = [] if is_decided else failing_if(_negated(fails), _UNDECIDED)
        then = self.block(then, facts | _implied_by(holds))
        otherwise = [*undecided, *self.block(otherwise, facts | _implied_by(fails))]
        if not then and is_decided:
            return [*checks, If(fails, otherwise)] if otherwise else checks
        return [*checks, If(holds, then, otherwise)]

    def _checks_of_condition(self, condition: Node, facts: Facts) -> list[Statement]:
        """Among several tests, one that reads a gap or divides by zero is merely undecided."""
        if name_of(condition) not in ("And", "Or"):
            return self._checks([condition], _reads(condition), facts, is_a_test=True)
        needed = [leaf for leaf in _reads(condition) if not _has_gaps(leaf)]
        overflows = []
        for test in _tests(condition):
            for when, cause in self._overflows(test):
                # A divisor cannot be computed until it is known not to overflow.
                needs = _has_no_gaps(test) if cause == _OVERFLOW else _preconditions(test)
                overflows.append((all_of([*(p for p in needs if p not in facts), when]), cause))
        return _failing([*self._missing(needed, facts), *_integers_first(overflows)])

    def _checks(
        self, values: list[Node], needed: list[Node], facts: Facts, is_a_test: bool = False
    ) -> list[Statement]:
        overflows = _integers_first([check for value in values for check in self._overflows(value)])
        if self._limits.fails_by_null and not is_a_test:
            for value in filter(chooses, values):
                conditions = [test for test in _has_a_value(value) if test not in facts]
                overflows.append((opposite(all_of(conditions)), _UNDECIDED))
        compared = {leaf for value in values for leaf in _compared(value, also_extremes=False)}
        needed = [leaf for leaf in needed if _is_input(leaf) or leaf in compared]
        return _failing([*self._missing(needed, facts), *overflows])

    def _missing(self, leaves: list[Node], facts: Facts) -> list[Check]:
        leaves = [leaf for leaf in leaves if ("Not", ("IsMissing", leaf)) not in facts]
        leaves = list(filter(self._may_be_missing, leaves))
        names = " or ".join(dict.fromkeys(v.name for v in map(variable_of, leaves) if v))
        return [(("IsMissing", leaf), f"{names} is missing or NaN") for leaf in leaves]

    def _may_be_missing(self, leaf: Node) -> bool:
        variable = variable_of(leaf)
        if variable is None or variable.type in (Type.INDEX, Type.BOOL):
            return False
        if is_whole(leaf):
            has_a_mark = variable.has_gaps or variable.is_time  # int64's lowest, as in NaT
            return has_a_mark or (variable.is_input and self._limits.can_lack_integers)
        return True

    def _overflows(self, node: Node) -> Iterator[Check]:
        """The innermost come first."""
        name, operands = name_of(node), operands_of(node)
        if name in ("Add", "Mul", "Abs", "pow") and is_whole(node):
            yield from self._integer_overflows(node)
            return
        if division := division_of(node):  # SQL adds up to twice the divisor on the way
            above, room = division[0], ("Mul", 2, division[1])
            for part in [above, room] if name == "Mod" else [("Add", above, room)]:
                yield from self._overflows(part)
            return
        if name in ("Add", "Mul") and self._limits.whole_floats is not None:
            is_float = ("IsFloat", node) if self._limits.keeps_integers else True
            is_large = ("Ge", magnitude(node), self._limits.whole_floats)
            yield all_of([is_float, is_large]), "a sum may be rounded"
            return
        for operand in operands:
            yield from self._overflows(operand)
        if name == "Divide":
            yield from _exponentials_out_of_range(*operands)
        if name in RELATIONS or (name in ("Min", "Max") and self._may_skip_a_failure(node)):
            for side in filter(_may_be_infinite, operands):
                yield ("Not", ("IsFinite", side)), "a compared value is not finite"
        if name in RELATIONS and self._limits.compares_in_floats:
            yield from _ties_by_rounding(*operands)
            yield from _ties_by_rounding(*reversed(operands))

    def _may_skip_a_failure(self, extreme: Node) -> bool:
        """In C, the minimum of 1 / 0 and 5 is 5."""
        return self._limits.extremes_skip_nan or "Divide" in map(name_of, parts_of(extreme))

    def _integer_overflows(self, arithmetic: Node) -> Iterator[Check]:
        """One check covers all its sums and products."""
        limit = self._limits.integers
        if limit is not None and bound(arithmetic) >= limit:
            yield ("Ge", magnitude(arithmetic), limit), _OVERFLOW
        for part in _beyond_the_magnitude(arithmetic):
            yield from self._overflows(part)


def _beyond_the_magnitude(node: Node) -> list[Node]:
    """The parts whose own partial results `magnitude` leaves out."""
    match node:
        case ("If", condition, *parts):
            return [condition, *_beyond_the_magnitude(("Add", *parts))]
        case ("Add" | "Mul" | "Min" | "Max" | "Abs" | "pow", *parts):
            return [inner for part in parts for inner in _beyond_the_magnitude(part)]
    return [node]


def _integers_first(checks: list[Check]) -> list[Check]:
    """The other checks compute with the integers."""
    return sorted(checks, key=lambda check: check[1] != _OVERFLOW)


def _ties_by_rounding(side: Node, other: Node) -> Iterator[Check]:
    """Rounding keeps the order of two numbers, unless it makes them equal."""
    is_a_float_too = isinstance(side, int) and float(side) == side
    if would_round(side, beside=other) and not is_a_float_too:
        is_large = is_constant(side) or ("Ge", magnitude(side), FLOAT64_LIMIT)
        yield all_of([is_large, ("Eq", ("Float", side), other)]), "a compared integer is rounded"


def _exponentials_out_of_range(above: Node, below: Node) -> Iterator[Check]:
    """A softmax gives zeros where only its sum overflows, and few digits where that underflows."""
    if all("exp" in map(name_of, parts_of(side)) for side in (above, below)):
        is_outside = any_of([("Not", ("IsFinite", below)), ("Lt", ("Abs", below), _TINY)])
        yield is_outside, "the exponentials of a quotient are too large or too small"


def _failing(checks: list[Check]) -> list[Statement]:
    """One statement for each cause."""
    by_cause: dict[str, list[Node]] = {}
    for when, cause in checks:
        by_cause.setdefault(cause, []).append(when)
    return [s for cause, whens in by_cause.items() for s in failing_if(any_of(whens), cause)]


def _facts_after(statement: Statement, facts: Facts) -> Facts:
    match statement:
        case If(condition, [Fail(_)], []):
            return facts | _implied_by(opposite(condition))
        case Assign(target, _):
            changed = variable_of(target) or target
            return frozenset(fact for fact in facts if changed not in parts_of(fact))
    return frozenset(fact for fact in facts if all(map(_is_input, _leaves(fact))))


def _implied_by(condition: Node) -> Facts:
    return frozenset(operands_of(condition) if name_of(condition) == "And" else [condition])


def _surely(condition: Node, facts: Facts) -> Node:
    """The condition in two-valued logic, where an undecided test counts as false."""
    name = name_of(condition)
    if name not in ("And", "Or"):
        preconditions = [test for test in _preconditions(condition) if test not in facts]
        return all_of([*preconditions, condition])
    parts = []
    for part in operands_of(condition):
        parts.append(_surely(part, facts))
        facts |= _implied_by(parts[-1] if name == "And" else _known_unless(part))
    return all_of(parts) if name == "And" else any_of(parts)


def _known_unless(condition: Node) -> Node:
    """What is known where it does not surely hold: nothing, if it may be undecided."""
    return True if any(map(_preconditions, _tests(condition))) else opposite(condition)


def _negated(condition: Node) -> Node:
    """It leaves the order of the tests as it is."""
    return ("Not", condition) if name_of(condition) in ("And", "Or") else opposite(condition)


def only_looks_for_gaps(condition: Node) -> bool:
    return all(name_of(test) == "IsMissing" for test in _tests(condition))


def chooses(value: Node) -> bool:
    """Whether it may have a value where a part of it has none."""
    return any(name_of(part) in ("If", "And", "Or", "Min", "Max") for part in parts_of(value))


def _tests(condition: Node) -> list[Node]:
    if name_of(condition) in ("And", "Or"):
        return [test for part in operands_of(condition) for test in _tests(part)]
    return [condition]


def _preconditions(test: Node) -> list[Node]:
    """What must hold for it to be decided."""
    return [*_has_no_gaps(test), *_has_a_value(test)]


def _has_no_gaps(test: Node) -> list[Node]:
    return [("Not", ("IsMissing", leaf)) for leaf in _reads(test) if _has_gaps(leaf)]


def _has_a_value(node: Node) -> list[Node]:
    """What must hold for no divisor to be zero and no entry to be lacking, the innermost first."""
    match node:
        case ("If", condition, then, otherwise):  # of whose branches one is not taken
            conditions = _has_a_value(condition)
            for taken, branch in ((condition, then), (opposite(condition), otherwise)):
                needed = [test for test in _has_a_value(branch) if test != taken]
                conditions += [any_of([opposite(taken), test]) for test in needed]
            return conditions
        case ("And" | "Or", *parts) if any(map(_has_a_value, parts)):  # one part may settle it
            return [any_of([_surely(side, frozenset()) for side in (node, opposite(node))])]
    inner = [test for operand in operands_of(node) for test in _has_a_value(operand)]
    match node:
        case ("Divide" | "Mod", _, below) if not is_constant(below) and not wraps_an_index(node):
            return [*inner, ("Ne", below, 0)]
        case ("Divide" | "Mod", _, 0):
            return [False]
        case ("LookUp", *_):
            return [*inner, ("Not", ("IsMissing", node))]
    return inner


def _leaves(node: Node, is_skipped: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    if variable_of(node):
        return [node]
    operands = [] if is_skipped(node) else operands_of(node)
    return [leaf for operand in operands for leaf in _leaves(operand, is_skipped)]


def _provides_for_a_gap(node: Node) -> bool:
    match node:
        case ("If", ("IsMissing", tested), _, value):
            return tested == value
    return name_of(node) == "IsMissing"


_reads = partial(_leaves, is_skipped=_provides_for_a_gap)


def _compared(node: Node, also_extremes: bool = True) -> list[Node]:
    if name_of(node) in RELATIONS or (also_extremes and name_of(node) in ("Min", "Max")):
        return _reads(node)
    return [leaf for operand in operands_of(node) for leaf in _compared(operand, also_extremes)]


def _has_gaps(leaf: Node) -> bool:
    return (variable := variable_of(leaf)) is not None and variable.has_gaps


def _is_input(leaf: Node) -> bool:
    return (variable := variable_of(leaf)) is not None and variable.is_input


def _may_be_infinite(side: Node) -> bool:
    """Or NaN. After an overflow on the way, its true value could be anything."""
    if not isinstance(side, tuple) or variable_of(side) or is_rational(side):
        return False
    match side:
        case ("If", _, *parts):
            return any(map(_may_be_infinite, parts))
        case (name, *parts) if name in _ALWAYS_FINITE or kind_of(side) == Kind.ROUNDING:
            return any(map(_may_be_infinite, parts))
    return True
