"""A `Rule` as a function to print, with its categories and classes as text."""

from collections.abc import Hashable, Sequence

from keras_nsr.harden.explain import symbols
from keras_nsr.routine.nodes import Node, Type, Variable, all_of, any_of, replaced
from keras_nsr.routine.printers.lowering import spelled_out
from keras_nsr.routine.printers.statements import Function, Return, failing_if
from keras_nsr.rules.rule import Rule
from keras_nsr.rules.schema import Schema
from keras_nsr.search.table import Kind

_NOTES = {Kind.DATE: "is in nanoseconds since 1970, UTC", Kind.DURATION: "is in nanoseconds"}


def rule_function(rule: Rule, feature_names: Sequence[Hashable] | None) -> Function:
    """Like `predict`, it refuses a new category, and a gap in a column that had none."""
    routine, schema = rule.in_codes()
    names = schema.names if feature_names is None else symbols(feature_names, len(schema.names))
    parameters = [_parameter(schema, index, name.name) for index, name in enumerate(names)]
    texts = {parameters[schema.names.index(name)]: t for name, t in schema.texts().items()}

    needed = [parameters[index] for index in schema.needed]
    gaps: list[Node] = [("IsMissing", column) for column in needed if not column.has_gaps]
    checks = failing_if(any_of(gaps), "a column is missing")
    for column, known in texts.items():
        is_present = ("Not", ("IsMissing", column)) if column.has_gaps else True
        is_new = ("Not", ("IsOneOf", column, *known.values()))
        checks += failing_if(all_of([is_present, is_new]), f"{column.name} has a new category")

    (output,) = routine.outputs
    leaves: dict[Variable, Node] = dict(zip(routine.inputs, parameters, strict=True))
    value = _with_texts(spelled_out(replaced(output, leaves)), texts)
    return Function(parameters, [*checks, Return([_with_classes(value, rule.classes)])])


def _parameter(schema: Schema, index: int, name: str) -> Variable:
    kind = schema.kinds[index]
    dtype = schema.dtypes[index].name if index in schema.taken else "float64"
    return Variable(
        name,
        Type.TEXT if kind == Kind.CATEGORY else Type.of_dtype(dtype),
        is_input=True,
        has_gaps=index in schema.with_gaps,
        note=_NOTES.get(kind, "") if index in schema.needed else "",
        is_time=kind.is_time,
    )


def _with_texts(node: Node, texts: dict[Variable, dict[int, str]]) -> Node:
    match node:
        case ("Eq" | "Ne" as name, Variable() as column, int(code)) if column in texts:
            return (name, column, texts[column][code])
        case (name, *operands):
            return (name, *(_with_texts(operand, texts) for operand in operands))
    return node


def _with_classes(value: Node, classes: list[str] | None) -> Node:
    match value:
        case ("If", condition, *values):
            return ("If", condition, *(_with_classes(each, classes) for each in values))
        case int(index) if classes is not None:
            return classes[index]
    return value
