"""A routine as a Python function, which needs at most `math`."""

import keyword
import math
import unicodedata

from keras_nsr.routine.nodes import (
    FUNCTIONS,
    Node,
    is_constant,
    is_whole,
    variable_of,
)
from keras_nsr.routine.printers.exactness import FLOAT64_LIMIT
from keras_nsr.routine.printers.functions import (
    CREDIT,
    FunctionPrinter,
    indented,
    packed,
    wrapped,
)
from keras_nsr.routine.printers.guards import Limits
from keras_nsr.routine.printers.infix import Binds, Code
from keras_nsr.routine.printers.statements import (
    NO_ENTRY,
    Assign,
    Block,
    Fail,
    For,
    If,
    LookUp,
    Return,
    Statement,
    ends,
    mentions,
)

LIMITS = Limits(
    integers=None, whole_floats=FLOAT64_LIMIT, can_lack_integers=True, keeps_integers=True
)

_BUILTINS = [
    "abs",
    "any",
    "bool",
    "float",
    "hasattr",
    "isinstance",
    "key",
    "len",
    "list",
    "math",
    "max",
    "min",
    "range",
    "TypeError",
    "ValueError",
]
_HELPERS = {
    "is_missing": "def is_missing(value):\n    return value is None or value != value",
    "is_gap": (
        "def is_gap(value):\n    try:\n"
        "        return value is None or bool(value != value or value == -2**63)  # as NaT is\n"
        "    except TypeError:  # pandas.NA\n        return True"
    ),
    "maximum": (
        'def maximum(*values):\n    """Unlike `max`, it never passes over a NaN."""\n'
        "    return math.nan if any(value != value for value in values) else max(values)"
    ),
}
_HELPERS["minimum"] = _HELPERS["maximum"].replace("max", "min")


class PythonPrinter(FunctionPrinter):
    language = "Python"
    reserved = frozenset([*keyword.kwlist, *_BUILTINS, *_HELPERS])
    _needs_math = False

    def source(self) -> str:
        parameters = ", ".join(map(self.identifier, self.routine.parameters))
        body = [f'"""{CREDIT}"""', *(f"# {remark}" for remark in self.remarks())]
        body += [*self._arguments(), *self._lengths(), *self._block(self.routine.body)]
        function = "\n".join([f"def {self.name}({parameters}):", *indented(body)])
        imports = ["import math"] if self._needs_math else []
        return "\n\n\n".join([*imports, *self.helpers.values(), function]) + "\n"

    def letters_of(self, name: str) -> str:
        letters = unicodedata.normalize("NFKC", name)  # as Python does with an identifier
        return "".join(letter if f"x{letter}".isidentifier() else "_" for letter in letters)

    def _arguments(self) -> list[str]:
        """A pandas column is indexed by its labels, and NumPy's times are in units of their own."""
        read, lines = mentions(self.routine.body), []
        for parameter in filter(read.__contains__, self.routine.parameters):
            name = self.identifier(parameter)
            if parameter.length:
                lines.append(f"{name} = list({name})")
            if parameter.is_time:
                cause = f"{parameter.name} must be nanoseconds as an int, and is a NumPy scalar"
                lines += [f'if hasattr({name}, "dtype"):', *indented(self._statement(Fail(cause)))]
        return lines

    def _lengths(self) -> list[str]:
        """C is told them. Of lists that share a length, those that are read must agree."""
        lists = [parameter for parameter in self.routine.parameters if parameter.length]
        read, lines = mentions(self.routine.body), []
        for length in dict.fromkeys(items.length for items in lists):
            sharing = [items for items in lists if items.length is length]
            first, *others = [items for items in sharing if items in read] or sharing[:1]
            lines.append(f"{self.text(length or 0)} = len({self.identifier(first)})")
            for other in others:
                lines.append(f"if len({self.identifier(other)}) != {self.text(length or 0)}:")
                cause = f"{first.name} and {other.name} differ in length"
                lines += indented(self._statement(Fail(cause)))
        for items in self.routine.lists:
            length = self.text(items.length or 0, Binds.SIGN)
            lines.append(f"{self.identifier(items)} = [0] * {length}")
        return lines

    def _block(self, block: Block) -> list[str]:
        return [line for statement in block for line in self._statement(statement)] or ["pass"]

    def _statement(self, statement: Statement) -> list[str]:
        match statement:
            case Assign(target, value):
                return [f"{self.text(target)} = {self.text(value)}"]
            case LookUp():
                return self._look_up(statement)
            case If():
                return self._if("if", statement)
            case For(index, count, body):
                name = self.identifier(index) if index in mentions(body) else "_"
                return [f"for {name} in range({self.text(count)}):", *indented(self._block(body))]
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

    def _look_up(self, statement: LookUp) -> list[str]:
        table = f"{self.name}_table"
        entries = [f"{key}: {row}" for key, row in sorted(statement.table.items())]
        lines = [*wrapped(statement.legend, "# "), f"{table} = {{", *indented(packed(entries)), "}"]
        self.helpers[table] = "\n".join(lines)
        return [
            f"key = ({', '.join(map(self.text, statement.key))})",
            f"if key not in {table}:",
            *indented(self._statement(Fail(NO_ENTRY))),
            f"{', '.join(map(self.text, statement.targets))} = {table}[key]",
        ]

    def constant(self, value: bool | int | float | str) -> str:
        if isinstance(value, float) and math.isinf(value):
            return f"{'-' * (value < 0)}{self._math('inf')}"
        text = repr(value)
        return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in value else text

    def code(self, node: Node) -> Code:
        match node:
            case ("If", condition, then, otherwise):
                parts = self.text(then, Binds.OR), self.text(condition, Binds.OR)
                return Code(f"{' if '.join(parts)} else {self.text(otherwise)}", Binds.CHOICE)
            case ("Min" | "Max" as name, *operands):
                if is_whole(node) or all(map(_is_checked, operands)):
                    return self.call(name.lower(), operands)
                self._needs_math = True
                return self.call(self._helper(f"{name.lower()}imum"), operands)
            case ("Abs", operand):
                return self.call("abs", [operand])
            case ("IsMissing", operand):
                column = variable_of(operand)
                may_be_a_gap = column is not None and (column.has_gaps or column.is_time)
                return self.call(
                    self._helper("is_gap" if may_be_a_gap else "is_missing"), [operand]
                )
            case ("IsFinite", operand):
                return self.call(self._math("isfinite"), [operand])
            case ("IsFloat", operand):
                return Code(f"isinstance({self.text(operand)}, float)")
            case ("Float", operand):
                return self.code(operand)
            case ("Not", ("IsOneOf", operand, *texts)):
                options = ", ".join(map(self.text, texts))
                return Code(f"{self.text(operand)} not in {{{options}}}", Binds.RELATION)
            case (name, *operands) if name in FUNCTIONS:
                return self.call(self._math(name), operands)
        return super().code(node)

    def _helper(self, name: str) -> str:
        self.helpers[name] = _HELPERS[name]
        return name

    def _math(self, name: str) -> str:
        self._needs_math = True
        return f"math.{name}"


def _is_checked(operand: Node) -> bool:
    """Whether it cannot be NaN. The guards see to that for an input."""
    if (variable := variable_of(operand)) is None:
        return is_constant(operand)
    return variable.is_input or is_whole(operand)
