"""A function in Python, which needs at most `math`."""

import keyword
import math
import re
import unicodedata
from collections.abc import Sequence

from keras_nsr.routine.nodes import (
    Node,
    Type,
    Variable,
    is_constant,
    is_whole,
    variable_of,
)
from keras_nsr.routine.printers.base import (
    CREDIT,
    NAN_KEY,
    NO_ENTRY,
    Binds,
    Code,
    Form,
    FunctionPrinter,
    indented,
    packed,
    wrapped,
)
from keras_nsr.routine.printers.exactness import FLOAT64_LIMIT, division_of
from keras_nsr.routine.printers.guards import Limits
from keras_nsr.routine.printers.statements import (
    Assign,
    Block,
    Fail,
    For,
    If,
    Return,
    Sort,
    Statement,
    ends,
    mentions,
)
from keras_nsr.routine.table import Table

LIMITS = Limits(
    integers=None, whole_floats=FLOAT64_LIMIT, can_lack_integers=True, keeps_integers=True
)

_FORMS = {
    "Mod": Form("{0} % {1}", Binds.QUOTIENT, Binds.SIGN),
    "Min": Form("minimum({all})"),
    "Max": Form("maximum({all})"),
    "Abs": Form("abs({0})"),
    "floor": Form("float(math.floor({0}))"),
    "ceil": Form("float(math.ceil({0}))"),
    "round": Form("round({0}, 0)"),
    "sign": Form("sign_of({0})"),
    "pow": Form("math.pow({0}, {1})"),
    "sqrt": Form("math.sqrt({0})"),
    "exp": Form("math.exp({0})"),
    "log": Form("math.log({0})"),
    "cos": Form("math.cos({0})"),
    "sin": Form("math.sin({0})"),
    "tanh": Form("math.tanh({0})"),
    "Float": Form("float({0})"),
    "Index": Form("int({0})"),
    "IsMissing": Form("is_missing({0})"),
    "IsFinite": Form("math.isfinite({0})"),
    "IsFloat": Form("isinstance({0}, float)"),
}
# A rounding gets the two integers whose quotient it rounds.
_INTEGER_FORMS = {
    "Min": Form("min({all})"),
    "Max": Form("max({all})"),
    "floor": Form("{0} // {1}", Binds.QUOTIENT, Binds.SIGN),
    "ceil": Form("-({0} // -{1})", Binds.SIGN, Binds.ATOM),
    "round": Form("rounded_quotient({0}, {1})"),
    "pow": Form("{0} ** {1}", Binds.POWER, Binds.ATOM),
}

# Each is printed above the function, if a form calls it.
_HELPERS = {
    "as_number": '''\
def as_number(value, name):
    """Python's own int or float. NumPy's integers overflow, and as text "9" is above "10"."""
    if hasattr(value, "tolist") and getattr(value.dtype, "kind", "f") in "biuf":
        value = value.tolist()
    if isinstance(value, (int, float)):
        return +value
    if hasattr(value, "as_integer_ratio"):  # a Decimal or a Fraction
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    if repr(value) in ("None", "<NA>", "NaT"):
        return math.nan
    raise ValueError(f"{name} must be a number, and is {value!r}")''',
    "is_missing": """\
def is_missing(value):
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA
        return True""",
    "is_gap": """\
def is_gap(integer):
    return integer != integer or integer == -2**63  # as NaT is""",
    "maximum": '''\
def maximum(*values):
    """Unlike `max`, it never passes over a NaN."""
    return math.nan if any(value != value for value in values) else max(values)''',
    "minimum": '''\
def minimum(*values):
    """Unlike `min`, it never passes over a NaN."""
    return math.nan if any(value != value for value in values) else min(values)''',
    "sign_of": """\
def sign_of(value):
    return value if value != value else float((value > 0) - (value < 0))""",
    "rounded_quotient": '''\
def rounded_quotient(a, b):
    """The whole number nearest to a / b. Of two, the even one."""
    quotient, remainder = divmod(2 * a + b, 2 * b)
    return quotient - quotient % 2 if remainder == 0 else quotient''',
    "stable_order": f"""\
def stable_order(keys, falls):
    if any(key != key for key in keys):
        raise ValueError("{NAN_KEY}")
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=falls)""",
    "look_up": f"""\
def look_up(table, *key):
    if key not in table:
        raise ValueError("{NO_ENTRY}")
    return table[key]""",
}
_BUILTINS = """
    abs any bool divmod float getattr hasattr int isinstance len list math max min range repr round
    sorted TypeError ValueError
"""
_RESERVED = frozenset([*keyword.kwlist, *_BUILTINS.split(), *_HELPERS])


class PythonPrinter(FunctionPrinter):
    language = "Python"
    forms, integer_forms = _FORMS, _INTEGER_FORMS
    _needs_math = False

    def source(self) -> str:
        parameters = ", ".join(map(self.identifier, self.function.parameters))
        body = [f'"""{CREDIT}"""', *(f"# {remark}" for remark in self.remarks())]
        body += [*self._arguments(), *self._lengths(), *self._block(self.function.body)]
        function = "\n".join([f"def {self.name}({parameters}):", *indented(body)])
        imports = ["import math"] if self._needs_math else []
        return "\n\n\n".join([*imports, *self.helpers.values(), function]) + "\n"

    def is_reserved(self, identifier: str) -> bool:
        return identifier in _RESERVED

    def letters_of(self, name: str) -> str:
        letters = unicodedata.normalize("NFKC", name)  # as Python does with an identifier
        return "".join(letter if f"x{letter}".isidentifier() else "_" for letter in letters)

    def _arguments(self) -> list[str]:
        """A list is copied, as a pandas column is indexed by its labels."""
        read, lines = mentions(self.function.body), []
        for parameter in filter(read.__contains__, self.function.parameters):
            name, title = self.identifier(parameter), self.constant(parameter.name)
            if parameter.type == Type.TEXT:
                lines += [f"{name} = list({name})"] if parameter.length else []
                continue
            self._provide_for("as_number(")
            if parameter.length:
                lines.append(f"{name} = [as_number(item, {title}) for item in {name}]")
            else:
                lines.append(f"{name} = as_number({name}, {title})")
        return lines

    def _lengths(self) -> list[str]:
        """C is told them. Of lists that share a length, those that are read must agree."""
        lists = [parameter for parameter in self.function.parameters if parameter.length]
        read, lines = mentions(self.function.body), []
        for length in dict.fromkeys(items.length for items in lists):
            sharing = [items for items in lists if items.length is length]
            first, *others = [items for items in sharing if items in read] or sharing[:1]
            lines.append(f"{self.text(length or 0)} = len({self.identifier(first)})")
            for other in others:
                lines.append(f"if len({self.identifier(other)}) != {self.text(length or 0)}:")
                cause = f"{first.name} and {other.name} differ in length"
                lines += indented(self._statement(Fail(cause)))
        for items in self.function.lists:
            length = self.text(items.length or 0, Binds.SIGN)
            lines.append(f"{self.identifier(items)} = [0] * {length}")
        return lines

    def _block(self, block: Block) -> list[str]:
        return [line for statement in block for line in self._statement(statement)] or ["pass"]

    def _statement(self, statement: Statement) -> list[str]:
        match statement:
            case Assign(target, value):
                return [f"{self.text(target)} = {self.text(value)}"]
            case If():
                return self._if("if", statement)
            case For(index, count, body):
                name = self.identifier(index) if index in mentions(body) else "_"
                return [f"for {name} in range({self.text(count)}):", *indented(self._block(body))]
            case Sort(order, keys, falls):
                call = self.filled(Form("stable_order({0}, falls={1})"), [keys, falls])
                return [f"{self.text(order)} = {call.text}"]
            case Return([value]):
                return self._with_condition("return ", value, "")
            case Return(values):
                return [f"return {', '.join(map(self.text, values))}"]
        return [f"raise ValueError({self.constant(statement.cause)})"]

    def _if(self, word: str, statement: If) -> list[str]:
        lines = self._with_condition(f"{word} ", statement.condition, ":")
        lines += indented(self._block(statement.then))
        match statement.otherwise:
            case []:
                return lines
            case otherwise if word == "if" and ends(statement.then):
                return lines + self._block(otherwise)
            case [If() as only]:
                return lines + self._if("elif", only)
        return [*lines, "else:", *indented(self._block(statement.otherwise))]

    def _with_condition(self, before: str, condition: Node, after: str) -> list[str]:
        lines = self.condition_lines(condition)
        if len(lines) == 1:
            return [before + lines[0] + after]
        return [f"{before}(", *indented(lines), f"){after}"]

    def constant(self, value: bool | int | float | str) -> str:
        if isinstance(value, float) and not math.isfinite(value):
            self._needs_math = True
            return f"{'-' * (value < 0)}math.{abs(value)}"
        text = repr(value)
        return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in value else text

    def code(self, node: Node) -> Code:
        match node:
            case ("If", condition, then, otherwise):
                parts = self.text(then, Binds.OR), self.text(condition, Binds.OR)
                return Code(f"{' if '.join(parts)} else {self.text(otherwise)}", Binds.CHOICE)
            case ("Min" | "Max" as name, *operands) if all(map(_is_checked, operands)):
                return self.filled(_INTEGER_FORMS[name], operands)
            case (name, *_) if division := division_of(node):
                return self.filled(_INTEGER_FORMS.get(name, _FORMS[name]), division)
            case ("Row", table, *key):
                return self.filled(Form(f"look_up({self._table(table)}, {{all}})"), key)
            case ("IsMissing", ("LookUp", table, _, *key)):
                parts_of_key = ", ".join(map(self.text, key)) + "," * (len(key) == 1)
                return Code(f"({parts_of_key}) not in {self._table(table)}", Binds.RELATION)
            case ("IsMissing", operand) if _may_be_a_gap(variable_of(operand)):
                return self.call("is_gap", [operand])
            case ("Not", ("IsOneOf", operand, *texts)) | ("IsOneOf", operand, *texts):
                word = "not in" if node[0] == "Not" else "in"
                options = ", ".join(map(self.text, texts))
                return Code(f"{self.text(operand, Binds.SUM)} {word} {{{options}}}", Binds.RELATION)
        return super().code(node)

    def filled(self, form: Form, operands: Sequence[Node]) -> Code:
        self._provide_for(form.template)
        return super().filled(form, operands)

    def _provide_for(self, template: str) -> None:
        """Adds the helpers that it calls, and the import that it or they need."""
        names = [name for name in re.findall(r"(\w+)\(", template) if name in _HELPERS]
        self.helpers |= {name: _HELPERS[name] for name in names}
        texts = [template, *(_HELPERS[name] for name in names)]
        self._needs_math |= any("math." in text for text in texts)

    def _table(self, table: Table) -> str:
        name = self.table_name(table)
        entries = packed([f"{key}: {row}" for key, row in sorted(table.entries.items())])
        lines = [*wrapped(table.legend, "# "), f"{name} = {{", *indented(entries), "}"]
        self.helpers[name] = "\n".join(lines)
        return name


def _may_be_a_gap(column: Variable | None) -> bool:
    """Whether int64's lowest stands for a missing value in it."""
    return column is not None and is_whole(column) and (column.has_gaps or column.is_time)


def _is_checked(operand: Node) -> bool:
    """Whether it cannot be NaN. The guards see to that for an input."""
    if (variable := variable_of(operand)) is None:
        return is_constant(operand)
    return variable.is_input or is_whole(operand)
