"""A function without variables or loops as one SQL expression, which is NULL where it fails.

The expression cannot know the types of the columns, and databases differ in just what the guards
rely on. So each has its own printer, which checks what a column holds and reads it in 64 bits.
"""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from sqlglot import exp

from keras_nsr.routine.nodes import (
    RELATIONS,
    Node,
    Type,
    Variable,
    is_constant,
    is_whole,
    kind_of,
    name_of,
    parts_of,
    product,
    type_of,
    without_nul,
)
from keras_nsr.routine.operations import Kind
from keras_nsr.routine.printers.base import Binds, Code, ExpressionPrinter, Form
from keras_nsr.routine.printers.exactness import (
    INT64_LIMIT,
    division_of,
    with_float_casts,
)
from keras_nsr.routine.printers.guards import Limits, chooses, guarded, only_looks_for_gaps
from keras_nsr.routine.printers.statements import (
    Block,
    Fail,
    Function,
    If,
    Return,
    mentions,
    nodes_in,
)

_FORMS = {
    "If": Form("CASE WHEN {0} THEN {1} ELSE {2} END"),
    "Min": Form("LEAST({all})"),
    "Max": Form("GREATEST({all})"),
    "Abs": Form("ABS({0})"),
    "floor": Form("FLOOR({0})"),
    "ceil": Form("CEIL({0})"),
    "sign": Form("SIGN(NULLIF({0}, 'NaN'))::FLOAT8"),
    "pow": Form("POWER({0}, {1})"),
    "sqrt": Form("SQRT({0})"),
    "exp": Form("EXP({0})"),
    "log": Form("LN({0})"),
    "cos": Form("COS({0})"),
    "sin": Form("SIN({0})"),
    "tanh": Form("TANH({0})"),
    "Float": Form("{0}::FLOAT8", operands=Binds.ATOM),
    "IsNotTrue": Form("{0} IS NOT TRUE", Binds.RELATION, Binds.ATOM),
}
# `/` and `%` round towards zero. `{2}` is the divisor `{1}`, or NULL in place of zero.
_DIVISIONS = {
    "Mod": Form("({0} % {2} + {1}) % {1}", Binds.QUOTIENT),
    "floor": Form("({0} - ({0} % {2} + {1}) % {1}) / {1}", Binds.QUOTIENT),
    "ceil": Form("({0} + ({1} - {0} % {2}) % {1}) / {1}", Binds.QUOTIENT),
    "round": Form(
        "{0} / {2} + CASE WHEN 2 * ABS({0} % {2}) + ABS({0} / {2} % 2) <= ABS({1}) THEN 0 "
        "WHEN ({0} < 0) = ({1} < 0) THEN 1 ELSE -1 END",
        Binds.SUM,
    ),
}
_OF_FLOATS = (Kind.ROUNDING, Kind.FUNCTION)


def sql_source(function: Function, dialect: str) -> str:
    """Raises a `ValueError` for another dialect, and for what SQL cannot express."""
    printers = {printer.dialect: printer for printer in (_SQLite, _DuckDB, _PostgreSQL)}
    if dialect not in printers:
        raise ValueError(
            f"`dialect` must be one of {list(printers)}, as the checks that keep the answer exact "
            f"differ between databases. Received: {dialect!r}"
        )
    return printers[dialect](function).source()


class _SqlPrinter(ExpressionPrinter):
    """What the dialects share.

    Attributes:
        float_remainder: The text of C's `fmod`, with the operands of `_DIVISIONS`.
        integer_division: Its operator.
    """

    dialect: str
    float_remainder: str
    integer_division = "/"
    limits = Limits(integers=9.2e18, whole_floats=None, can_lack_integers=True, fails_by_null=True)
    spelling = {"And": "AND", "Or": "OR", "Not": "NOT ", **RELATIONS, "Eq": "=", "Ne": "<>"}

    def __init__(self, function: Function) -> None:
        self.columns = list(dict.fromkeys(mentions(function.body)))
        _check_columns(self.columns)
        if any(isinstance(s, Return) and len(s.values) > 1 for s in function.body):
            raise ValueError("The model has several outputs, and one SQL expression has one value.")
        self.body = guarded(function, self.limits).body

    def source(self) -> str:
        return self.block(self.without_a_needless_check(), self.checks_of_columns())

    def unreadable(self, column: Variable) -> str:
        """The condition that a column of numbers holds what its type here cannot."""
        raise NotImplementedError

    def checks_of_columns(self) -> list[str]:
        numbers = [column for column in self.columns if column.type != Type.TEXT]
        return [f"  WHEN {self.unreadable(column)} THEN NULL" for column in numbers]

    def without_a_needless_check(self) -> Block:
        """Comparisons and arithmetic pass a NULL on by themselves."""
        match self.body:
            case [If(condition, [Fail(_)], []), Return([value])] if only_looks_for_gaps(condition):
                if not chooses(value) and "IsMissing" not in map(name_of, parts_of(value)):
                    return self.body[1:]
        return self.body

    def block(self, block: Block, checks: Sequence[str] = (), indent: str = "") -> str:
        """A `WHEN` for each `If`. A block without one is a plain expression."""
        lines, rest = list(checks), list(block)
        while isinstance(first := rest.pop(0), If):
            then = self.block(first.then, indent=indent + "  ")
            lines.append(f"  WHEN {self.text(first.condition)} THEN {then}")
            rest = [*first.otherwise, *rest]
        last = self.result(first.values[0]) if isinstance(first, Return) else "NULL"
        return f"\n{indent}".join(["CASE", *lines, f"  ELSE {last}", "END"]) if lines else last

    def result(self, value: Node) -> str:
        return self.text(value)

    def quoted(self, column: Variable) -> str:
        return exp.to_identifier(without_nul(column.name, "SQL"), quoted=True).sql(self.dialect)

    def constant(self, value: bool | int | float | str) -> str:
        match value:
            case bool():
                return str(value).upper()
            case str():
                return exp.Literal.string(without_nul(value, "SQL")).sql(self.dialect)
            case float() if not math.isfinite(value):
                raise ValueError(f"SQL has no constant for {value}.")
            case int() if not -INT64_LIMIT <= value < INT64_LIMIT:
                raise ValueError(f"SQL has no integer that holds the constant {value}.")
        return repr(value)

    def code(self, node: Node) -> Code:
        match node:
            case (name, *_) if division := division_of(node):
                form = _DIVISIONS[name]
                template = form.template.replace("/", self.integer_division)
                return Code(self._divided(template, *division), form.binds)
            case ("Mod", above, below):
                rest = self.float_remainder
                template = f"CASE WHEN {rest} * SIGN({{1}}) < 0 THEN {rest} + {{1}} ELSE {rest} END"
                return Code(self._divided(template, above, below))
            case ("pow", base, exponent) if is_whole(node):
                return self.code(product([base] * exponent))
            case ("LookUp", table, column, *key):
                values = {numbers: row[column] for numbers, row in table.entries.items()}
                return Code(self._cases(key, values))
            case ("IsMissing", operand):
                return Code(f"{self.null_if_missing(operand)} IS NULL", Binds.RELATION)
            case ("Not", ("IsMissing", operand)):
                return Code(f"{self.null_if_missing(operand)} IS NOT NULL", Binds.RELATION)
            case ("Not", ("IsFinite", operand)):  # a NaN is NULL, or above all numbers
                return self.filled(self.forms["IsNotTrue"], [_is_finite(operand)])
            case ("Not", ("IsOneOf", operand, *texts)) | ("IsOneOf", operand, *texts):
                word = "NOT IN" if node[0] == "Not" else "IN"
                options = ", ".join(map(self.text, texts))
                return Code(f"{self.text(operand, Binds.SUM)} {word} ({options})", Binds.RELATION)
        return super().code(node)

    def null_if_missing(self, node: Node) -> str:
        return self.quoted(node) if isinstance(node, Variable) else self.text(node, Binds.SUM)

    def null_if_zero(self, divisor: Node) -> str:
        if is_constant(divisor) and divisor != 0:
            return self.text(divisor, Binds.SIGN)
        return f"NULLIF({self.text(divisor)}, 0)"

    def _divided(self, template: str, above: Node, below: Node) -> str:
        sides = self.text(above, Binds.SIGN), self.text(below, Binds.SIGN)
        return template.format(*sides, self.null_if_zero(below))

    def _cases(self, key: list[Node], values: Mapping[tuple[int, ...], Node]) -> str:
        """A `CASE` on the first part of the key, and within it one on the next."""
        if not key:
            return self.text(values[()])
        groups: dict[int, dict[tuple[int, ...], Node]] = {}
        for (first, *others), value in sorted(values.items()):
            groups.setdefault(first, {})[tuple(others)] = value
        cases = [
            f"WHEN {self.text(first)} THEN {self._cases(key[1:], rest)}"
            for first, rest in groups.items()
        ]
        return " ".join(["CASE", self.text(key[0]), *cases, "END"])


class _SQLite(_SqlPrinter):
    """Each value has its own type, and what has no value is NULL."""

    dialect = "sqlite"
    float_remainder = "MOD({0}, {1})"
    forms = _FORMS | {
        "Min": Form("MIN({all})"),
        "Max": Form("MAX({all})"),
        "round": Form(  # ROUND takes 2.5 to 3
            "CASE SIGN({0} - FLOOR({0}) - 0.5) WHEN -1 THEN FLOOR({0}) WHEN 1 THEN CEIL({0}) "
            "WHEN 0 THEN 2 * ROUND({0} / 2.0) END",
            operands=Binds.PRODUCT,
        ),
        "sign": Form("CAST(SIGN({0}) AS REAL)"),
        "Float": Form("CAST({0} AS REAL)"),
        "IsNotTrue": Form("{0} IS NOT 1", Binds.RELATION, Binds.ATOM),
    }

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        parts = [part for node in nodes_in(self.body) for part in parts_of(node)]
        self._texts = {part for part in parts if isinstance(part, str)}
        # Other arithmetic is right for integers and floats alike. `%` would drop a fraction.
        self._needs_types = any(name_of(p) == "Mod" or kind_of(p) == Kind.ROUNDING for p in parts)

    def quoted(self, column: Variable) -> str:
        """A column that is not there is read as text, which must not be one of its categories."""
        if column.name in self._texts:
            return f"`{column.name.replace('`', '``')}`"
        return super().quoted(column)

    def unreadable(self, column: Variable) -> str:
        name = self.quoted(column)
        is_changed = f" OR {name} <> {self.text(column)}" if self._needs_types else ""
        return f"typeof({name}) IN ('text', 'blob'){is_changed}"

    def variable(self, variable: Variable) -> Code:
        name = self.quoted(variable)
        if variable.type == Type.TEXT:
            return Code(f"CAST({name} AS TEXT) COLLATE BINARY")
        if self._needs_types:
            return Code(f"CAST({name} AS {'INTEGER' if is_whole(variable) else 'REAL'})")
        return Code(name)

    def constant(self, value: bool | int | float | str) -> str:
        """TRUE could be the name of a column."""
        return super().constant(int(value) if isinstance(value, bool) else value)

    def code(self, node: Node) -> Code:
        match node:
            case ("Divide", above, below):  # which would drop the remainder of two integers
                return super().code(("Divide", ("Float", above), below))
            case ("Float", Variable() as column):
                return Code(f"CAST({self.quoted(column)} AS REAL)")
        return super().code(node)


class _TypedPrinter(_SqlPrinter):
    """For databases that compute in their columns' types, have a NaN, and may raise an error."""

    limits = replace(_SqlPrinter.limits, extremes_skip_nan=True, compares_in_floats=True)

    def result(self, value: Node) -> str:
        if type_of(value) != Type.FLOAT:
            return self.text(value)
        text = self.text(_as_float(value))
        return text if is_constant(value) else f"NULLIF({text}, 'NaN')"

    def code(self, node: Node) -> Code:
        match node:
            case ("If" | "LookUp", *_) if is_whole(node):  # whose constants have 32 bits
                return Code(f"{super().code(node).text}::BIGINT")
            case ("Mul", *_) if not is_whole(node):
                return super().code(with_float_casts(node))
            case ("Divide", above, below):
                dividend = self.text(_as_float(above), Binds.PRODUCT)
                return Code(f"{dividend} / {self.null_if_zero(below)}", Binds.PRODUCT)
            case (name, first, *others) if (
                name != "Float" and kind_of(node) in _OF_FLOATS and not is_whole(node)
            ):
                call = self.filled(self.forms[name], [_as_float(first), *others])
                if (domain := _domain(node)) is True:
                    return call
                return Code(f"CASE WHEN {self.text(domain)} THEN {call.text} END")
        return super().code(node)


class _DuckDB(_TypedPrinter):
    dialect = "duckdb"
    float_remainder = "{0} % {2}"
    integer_division = "//"
    forms = _FORMS | {
        "round": Form("ROUND_EVEN({0}, 0)"),
        "Float": Form("{0}::DOUBLE", operands=Binds.ATOM),
    }

    def without_a_needless_check(self) -> Block:
        """A NaN is not passed on."""
        has_floats = any(type_of(column) == Type.FLOAT for column in self.columns)
        return self.body if has_floats else super().without_a_needless_check()

    def unreadable(self, column: Variable) -> str:
        name = self.quoted(column)
        if is_whole(column):
            is_changed = f"TRY_CAST({name} AS BIGINT) IS DISTINCT FROM {name}"
            return f"typeof({name}) = 'VARCHAR' OR {is_changed}"
        return f"typeof({name}) NOT IN ('DOUBLE', 'FLOAT') AND ABS({name}::DOUBLE) >= 9e15"

    def variable(self, variable: Variable) -> Code:
        types = {Type.INT: "BIGINT", Type.FLOAT: "DOUBLE", Type.TEXT: 'TEXT COLLATE "binary"'}
        return Code(f"{self.quoted(variable)}::{types[type_of(variable)]}")

    def constant(self, value: bool | int | float | str) -> str:
        """Without an exponent it would be a DECIMAL, of few digits."""
        text = super().constant(value)
        return f"{text}e0" if isinstance(value, float) and "e" not in text else text

    def code(self, node: Node) -> Code:
        match node:
            case ("Float", Variable() as column):
                return Code(f"{self.quoted(column)}::DOUBLE")
        return super().code(node)

    def null_if_missing(self, node: Node) -> str:
        if type_of(node) == Type.FLOAT:
            return f"NULLIF({self.text(node)}, 'NaN')"
        return super().null_if_missing(node)


class _PostgreSQL(_TypedPrinter):
    """Only by way of text does one cast take both a BOOLEAN and a number. A subquery does that."""

    dialect = "postgres"
    float_remainder = (
        "CASE WHEN ABS({0}) < 9e18 THEN TRUNC({0})::BIGINT % {2} + ({0} - TRUNC({0})) END"
    )
    forms = _FORMS | {
        "round": Form("ROUND({0})"),
        "exp": Form(  # EXP raises an error beyond these
            "CASE WHEN {0} < -745 THEN 0 WHEN {0} BETWEEN 709.7827128933841 AND 'Infinity' "
            "THEN 'Infinity' ELSE EXP({0}) END",
            operands=Binds.SUM,
        ),
    }

    def source(self) -> str:
        value = self.block(self.without_a_needless_check(), indent="    ")
        if not self.columns:
            return value
        readings = ",\n".join(f"      {self._read(x)} AS {self.quoted(x)}" for x in self.columns)
        # OFFSET keeps the planner from reading a column anew wherever it is used.
        table = f"(SELECT\n{readings}\n    OFFSET 0) AS columns"
        query = f"(\n    SELECT {value}\n    FROM {table}\n  )"
        checks = self.checks_of_columns()
        return "\n".join(["CASE", *checks, f"  ELSE {query}", "END"]) if checks else query

    def unreadable(self, column: Variable) -> str:
        if is_whole(column):
            return f"{self.quoted(column)}::TEXT !~ '^(true|false|-?[0-9]+([.]0*)?)$'"
        # From 9e15 on a float has an exponent, and other numbers might be rounded.
        return f"{self.quoted(column)}::TEXT ~ '^-?(9[0-9]{{15}}|[0-9]{{17}})'"

    def _read(self, column: Variable) -> str:
        text = f"{self.quoted(column)}::TEXT"
        if column.type == Type.TEXT:
            return f'{text} COLLATE "C"'
        number = (
            f"{text}::NUMERIC::BIGINT" if is_whole(column) else f"NULLIF({text}::FLOAT8, 'NaN')"
        )
        return f"CASE {text} WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE {number} END"

    def variable(self, variable: Variable) -> Code:
        return Code(self.quoted(variable))

    def code(self, node: Node) -> Code:
        match node:
            case ("Mod", _, divisor) if not is_whole(divisor):
                raise ValueError("PostgreSQL has the remainder of a float only by an integer.")
        return super().code(node)


def _as_float(node: Node) -> Node:
    """A constant is an integer or a NUMERIC, and so is a choice between them."""
    is_float = type_of(node) == Type.FLOAT and not is_constant(node) and name_of(node) != "If"
    return node if is_float else ("Float", node)


def _is_finite(node: Node) -> Node:
    return ("Le", ("Abs", node), sys.float_info.max)


def _domain(call: Node) -> Node:
    """The condition that a function has a value."""
    match call:
        case ("sqrt", x):
            return ("Ge", x, 0)
        case ("log", x):
            return ("Gt", x, 0)
        case ("cos" | "sin", x):
            return _is_finite(x)
        case ("pow", x, int(exponent)):
            return exponent >= 0 or ("Ne", x, 0)
        case ("pow", x, Fraction() as exponent):
            return ("Ge" if exponent > 0 else "Gt", x, 0)
        case ("pow", x, y):
            is_real = ("Or", ("Ge", x, 0), ("Eq", y, ("floor", ("Float", y))))
            return ("And", is_real, ("Or", ("Ne", x, 0), ("Ge", y, 0)))
    return True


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
