"""A routine without variables or loops as one SQL expression, which is NULL where it fails.

It is written for SQLite. sqlglot quotes the names and texts, and translates it to other dialects.
"""

import math
import sys

import sqlglot
from sqlglot import exp

from keras_nsr.routine.nodes import (
    RELATIONS,
    Node,
    Variable,
    name_of,
    parts_of,
    without_nul,
)
from keras_nsr.routine.printers.exactness import INT64_LIMIT
from keras_nsr.routine.printers.guards import Limits, only_looks_for_gaps
from keras_nsr.routine.printers.infix import Binds, Code, InfixPrinter
from keras_nsr.routine.printers.statements import Block, Fail, Function, If, Return, mentions

# Beyond int64, SQLite goes on in floats without a word.
LIMITS = Limits(integers=9.2e18, whole_floats=None, can_lack_integers=True)

_OWN_DIALECT = "sqlite"
_FUNCTIONS = {"Min": "MIN", "Max": "MAX", "Abs": "ABS", "pow": "POWER", "log": "LN"}
_FUNCTIONS |= {name: name.upper() for name in ("sqrt", "exp", "cos", "sin", "tanh")}


def sql_source(routine: Function, dialect: str) -> str:
    """Raises a `ValueError` for an unknown dialect, and for what SQL cannot express."""
    sqlglot.Dialect.get_or_raise(dialect)
    _check_columns(list(dict.fromkeys(mentions(routine.body))))
    if any(isinstance(s, Return) and len(s.values) > 1 for s in routine.body):
        raise ValueError("The model has several outputs, and one SQL expression has one value.")
    text = _SqlPrinter().block(_without_a_needless_check(routine.body))
    if dialect == _OWN_DIALECT:
        return text
    try:
        tree = sqlglot.parse_one(text, read=_OWN_DIALECT)
        return tree.sql(dialect, pretty=True, unsupported_level=sqlglot.ErrorLevel.RAISE)
    except sqlglot.errors.UnsupportedError as error:
        raise ValueError(f"The dialect {dialect!r} cannot express it: {error}") from None


def _check_columns(columns: list[Variable]) -> None:
    seen: dict[str, str] = {}
    for column in columns:
        if column.is_time:
            raise ValueError(
                f"The column {column.name!r} is a time, and each database has its own arithmetic "
                "for those. Learn the rule from numbers, such as seconds."
            )
        if (other := seen.setdefault(column.name.lower(), column.name)) != column.name:
            raise ValueError(f"SQL may not tell the columns {other!r} and {column.name!r} apart.")


def _without_a_needless_check(body: Block) -> Block:
    """Comparisons and arithmetic pass a NULL on by themselves."""
    match body:
        case [If(condition, [Fail(_)], []), Return([value])] if only_looks_for_gaps(condition):
            may_hide_it = {"If", "And", "Or", "IsMissing", "Min", "Max"}
            if may_hide_it.isdisjoint(map(name_of, parts_of(value))):
                return body[1:]
    return body


class _SqlPrinter(InfixPrinter):
    spelling = {"And": "AND", "Or": "OR", "Not": "NOT ", **RELATIONS, "Eq": "=", "Ne": "<>"}

    def block(self, block: Block, indent: str = "") -> str:
        """A `WHEN` for each `If`. A block without one is a plain expression."""
        lines, rest = [], list(block)
        while isinstance(first := rest.pop(0), If):
            then = self.block(first.then, indent + "  ")
            lines.append(f"  WHEN {self.text(first.condition)} THEN {then}")
            rest = [*first.otherwise, *rest]
        last = self.text(first.values[0]) if isinstance(first, Return) else "NULL"
        return f"\n{indent}".join(["CASE", *lines, f"  ELSE {last}", "END"]) if lines else last

    def variable(self, variable: Variable) -> Code:
        name = without_nul(variable.name, "SQL")
        return Code(exp.to_identifier(name, quoted=True).sql(_OWN_DIALECT))

    def constant(self, value: bool | int | float | str) -> str:
        match value:
            case bool():
                return str(value).upper()
            case str():
                return exp.Literal.string(without_nul(value, "SQL")).sql(_OWN_DIALECT)
            case float() if math.isinf(value):
                raise ValueError("SQL has no constant for infinity.")
            case int() if not -INT64_LIMIT <= value < INT64_LIMIT:
                raise ValueError(f"SQL has no integer that holds the constant {value}.")
        return repr(value)

    def code(self, node: Node) -> Code:
        match node:
            case ("If", *parts):
                return Code("CASE WHEN {} THEN {} ELSE {} END".format(*map(self.text, parts)))
            case ("Float", operand):
                return Code(f"CAST({self.text(operand)} AS DOUBLE)")
            case ("Divide", above, below):  # which would drop the remainder of two integers
                return super().code(("Divide", ("Float", above), below))
            case ("IsMissing", operand):
                return Code(f"{self.text(operand, Binds.SUM)} IS NULL", Binds.RELATION)
            case ("Not", ("IsMissing", operand)):
                return Code(f"{self.text(operand, Binds.SUM)} IS NOT NULL", Binds.RELATION)
            case ("Not", ("IsFinite", operand)):  # a NaN is NULL
                is_finite = self.text(("Le", ("Abs", operand), sys.float_info.max))
                return Code(f"({is_finite}) IS NOT TRUE", Binds.RELATION)
            case ("Not", ("IsOneOf", operand, *texts)):
                return Code(self.call(f"{self.text(operand)} NOT IN ", texts).text, Binds.RELATION)
            case (name, *operands) if name in _FUNCTIONS:
                return self.call(_FUNCTIONS[name], operands)
        return super().code(node)
