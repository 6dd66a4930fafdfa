"""A `Rule` as a function to print, with its categories and classes as text."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from keras_nsr.harden.explain import symbols
from keras_nsr.routine.nodes import (
    Node,
    Type,
    Variable,
    all_of,
    any_of,
    joined,
    opposite,
    replaced,
    type_of,
)
from keras_nsr.routine.printers.lowering import spelled_out
from keras_nsr.routine.printers.statements import (
    Assign,
    For,
    Function,
    If,
    Return,
    Statement,
    failing_if,
)
from keras_nsr.rules.log_rule import LogRule
from keras_nsr.rules.rule import Rule
from keras_nsr.rules.schema import Schema
from keras_nsr.search.table import Kind

_NOTES = {Kind.DATE: "is in nanoseconds since 1970", Kind.DURATION: "is in nanoseconds"}
_FEW_MEMBERS = 3

Texts = dict[Node, dict[int, str]]  # for each column of text, the text of each code


def rule_function(rule: Rule, feature_names: Sequence[Hashable] | None) -> Function:
    """Like `predict`, it refuses a new category, and a gap in a column that had none."""
    if isinstance(rule, LogRule):
        return _loop(rule, feature_names)
    _, schema = rule.in_codes()
    indices = schema.parameters()
    names = _names([schema.names[i].name for i in indices], feature_names)
    parameters = {i: _parameter(schema, i, name) for i, name in zip(indices, names, strict=True)}
    checks, value = _answer(rule, parameters, dict(parameters))
    return Function(list(parameters.values()), [*checks, Return([value])])


def _loop(rule: LogRule, feature_names: Sequence[Hashable] | None) -> Function:
    """It takes a list for each column that it reads, and the first answer. It gives all answers."""
    _, schema = rule.in_codes()
    sequences, state = rule.sequences(), rule.answer_column()
    n, i = Variable("n", Type.INDEX), Variable("i", Type.INDEX)
    *names, answer_name = _names(list(sequences), feature_names)
    lists = {
        key: replace(_parameter(schema, index, name), length=n)
        for (key, index), name in zip(sequences.items(), names, strict=False)
    }
    if not lists:
        lists[""] = Variable("steps", length=n, note="is any list with an item for each step")
    kind = Type.TEXT if rule.classes else Type.of_dtype(rule.answer_dtype().name)
    first = replace(_parameter(schema, state, f"first_{answer_name}"), type=kind)
    answers = Variable(answer_name, kind, n, note="gets each step's answer")

    needed = {k: lists.get(schema.sequence_key(k), answers) for k in schema.needed}
    before = ("Add", i, -1)
    items: dict[int, Node] = {
        k: ("Item", column, before if schema.origin(k).is_before else i)
        for k, column in needed.items()
    }
    checks, value = _answer(rule, needed, items)
    value = ("If", value, 1, 0) if type_of(value) == Type.BOOL else value
    step = [*checks, Assign(("Item", answers, i), value)]
    start = failing_if(("IsMissing", first), "the first answer is missing")
    loop = For(i, n, [If(("Eq", i, 0), [Assign(("Item", answers, i), first)], step)])
    return Function([*lists.values(), first], [*start, loop, Return([answers])], [answers])


def _names(own: list[str], feature_names: Sequence[Hashable] | None) -> list[str]:
    return own if feature_names is None else [x.name for x in symbols(feature_names, len(own))]


def _answer(
    rule: Rule, variables: dict[int, Variable], leaves: dict[int, Node]
) -> tuple[list[Statement], Node]:
    """The checks and the value of one row. Each needed column has a variable, read as its leaf."""
    routine, schema = rule.in_codes()
    complete = [i for i in schema.needed if i not in schema.with_gaps]
    checks = failing_if(any_of([("IsMissing", leaves[i]) for i in complete]), "a column is missing")
    texts: Texts = {}
    for i in schema.levels:
        known = schema.known(i)
        if variables[i].type == Type.TEXT:
            texts[leaves[i]] = {code: text for text, code in known.items()}
        is_present = True if i in complete else ("Not", ("IsMissing", leaves[i]))
        is_new = ("Not", ("IsOneOf", leaves[i], *(known if leaves[i] in texts else known.values())))
        checks += failing_if(
            all_of([is_present, is_new]), f"{variables[i].name} has a new category"
        )

    (output,) = routine.outputs
    value = spelled_out(replaced(output, {routine.inputs[i]: leaf for i, leaf in leaves.items()}))
    return checks, _with_classes(_with_texts(value, texts), rule.classes)


def _parameter(schema: Schema, index: int, name: str) -> Variable:
    kind, origin = schema.kinds[index], schema.origin(index)
    dtype = schema.dtypes[index].name if index in schema.taken else "float64"
    note = _NOTES.get(kind, "")
    if kind == Kind.DATE:
        note += f", by the clocks of {origin.zone}" if origin.is_clock else ", UTC"
    return Variable(
        name,
        Type.TEXT if kind == Kind.CATEGORY and not origin.is_coded else Type.of_dtype(dtype),
        is_input=True,
        has_gaps=index in schema.with_gaps,
        note=note if index in schema.needed else "",
        is_time=kind.is_time,
    )


def _with_texts(node: Node, texts: Texts) -> Node:
    match node:
        case ("Eq" | "Ne" as name, column, int(code)) if column in texts:
            return (name, column, texts[column][code])
        case ("LookUp", table, place, column) if column in texts:
            entries = {(texts[column][code],): row for (code,), row in table.entries.items()}
            return ("LookUp", replace(table, entries=entries), place, column)
        case ("Or" | "And" as name, *parts):
            return _with_sets(name, [_with_texts(part, texts) for part in parts])
        case (name, *operands) if name != "Item":
            return (name, *(_with_texts(operand, texts) for operand in operands))
    return node


def _with_sets(name: str, parts: list[Node]) -> Node:
    """Many tests of one column become one."""
    members, others = defaultdict(list), []
    for part in parts:
        match part if name == "Or" else opposite(part):
            case ("Eq", column, str() | int() as member):
                members[column].append((member, part))
            case _:
                others.append(part)
    for column, pairs in members.items():
        is_in: Node = ("IsOneOf", column, *sorted(member for member, _ in pairs))
        if len(pairs) > _FEW_MEMBERS:
            others.append(is_in if name == "Or" else ("Not", is_in))
        else:
            others += [part for _, part in pairs]
    has_a_set = any(len(pairs) > _FEW_MEMBERS for pairs in members.values())
    return joined(name, others if has_a_set else parts, True)


def _with_classes(value: Node, classes: list[str] | None) -> Node:
    match value:
        case ("If", condition, *values):
            return ("If", condition, *(_with_classes(each, classes) for each in values))
        case int(index) if classes is not None:
            return classes[index]
    return value
