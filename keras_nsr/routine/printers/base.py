"""What the printers share: a table of forms for expressions, and a frame for a function."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum, auto
from fractions import Fraction
from typing import NamedTuple

from keras_nsr.routine.nodes import (
    RELATIONS,
    Node,
    Variable,
    is_negative,
    is_whole,
    name_of,
    operands_of,
    product,
    without_minus,
)
from keras_nsr.routine.printers.statements import Function, with_rows_kept
from keras_nsr.routine.table import Table

INDENT = "    "
CREDIT = "Printed by keras-nsr from what it learned."
NAN_KEY = "a key is missing or NaN"
NO_ENTRY = "the table has no entry for this key"
_HELPER_SUFFIXES = r"table\d*|found|narrow|minus|after|sink|sort|[a-z]+_(double|int64|int128)"
_LONGEST_CONDITION = 72  # characters on one line
_WIDTH = 92  # of a table


class Binds(IntEnum):
    """How tightly, from the loosest operator on."""

    CHOICE = auto()
    OR = auto()
    AND = auto()
    NOT = auto()
    RELATION = auto()
    SUM = auto()
    QUOTIENT = auto()  # below a product, as `-a // b` is not `-(a // b)`
    PRODUCT = auto()
    SIGN = auto()
    POWER = auto()
    ATOM = auto()


class Code(NamedTuple):
    text: str
    binds: Binds = Binds.ATOM


class Form(NamedTuple):
    """The text of an operation.

    Attributes:
        template: `{0}` and `{1}` stand for operands, and `{all}` for all of them, with commas.
        binds: How tightly the whole does.
        operands: How tightly they must, to need no brackets.
    """

    template: str
    binds: Binds = Binds.ATOM
    operands: Binds = Binds.CHOICE


class ExpressionPrinter:
    """Prints nodes, with no needless brackets.

    Attributes:
        spelling: That of the operators that all languages have.
        forms: Those of the other operations, by name.
        integer_forms: Those that differ where the result is an integer.
    """

    spelling: Mapping[str, str] = {"And": "and", "Or": "or", "Not": "not ", **RELATIONS}
    forms: Mapping[str, Form]
    integer_forms: Mapping[str, Form] = {}

    def text(self, node: Node, at_least: Binds = Binds.CHOICE) -> str:
        """In brackets, unless it binds at least so tightly."""
        code = self.code(node)
        return code.text if code.binds >= at_least else f"({code.text})"

    def code(self, node: Node) -> Code:
        match node:
            case Variable():
                return self.variable(node)
            case bool() | int() | float() | str() | Fraction():
                text = self.constant(float(node) if isinstance(node, Fraction) else node)
                return Code(text, Binds.SIGN if is_negative(node) else Binds.ATOM)
            case ("Item", items, index):
                return Code(f"{self.variable(items).text}[{self.text(index)}]")
            case ("Add", *terms):
                return self._sum(terms)
            case ("Mul", -1, *factors):
                return self._negative(product(factors))
            case ("Mul", *factors):
                return self.chain(" * ", factors)
            case ("Divide", *operands):
                return self.chain(" / ", operands)
            case ("And" | "Or" as name, *parts):
                texts = [self.text(part, Binds.NOT) for part in parts]
                return Code(f" {self.spelling[name]} ".join(texts), Binds[name.upper()])
            case ("Not", part):
                return Code(self.spelling["Not"] + self.text(part, Binds.ATOM), Binds.NOT)
            case (name, *sides) if name in RELATIONS:
                left, right = (self.text(side, Binds.SUM) for side in sides)
                return Code(f"{left} {self.spelling[name]} {right}", Binds.RELATION)
        name = node[0]
        is_on_integers = name in self.integer_forms and is_whole(node)
        forms = self.integer_forms if is_on_integers else self.forms
        return self.filled(forms[name], operands_of(node))

    def variable(self, variable: Variable) -> Code:
        raise NotImplementedError

    def constant(self, value: bool | int | float | str) -> str:
        raise NotImplementedError

    def filled(self, form: Form, operands: Sequence[Node]) -> Code:
        texts = [self.text(operand, form.operands) for operand in operands]
        return Code(form.template.format(*texts, all=", ".join(texts)), form.binds)

    def call(self, function: str, arguments: Sequence[Node]) -> Code:
        return self.filled(Form(function + "({all})"), arguments)

    def chain(self, operator: str, operands: Sequence[Node], binds: Binds = Binds.PRODUCT) -> Code:
        first = self.text(operands[0], Binds.PRODUCT)
        others = [self.text(operand, Binds.SIGN) for operand in operands[1:]]
        return Code(operator.join([first, *others]), binds)

    def _sum(self, terms: list[Node]) -> Code:
        text = self.text(terms[0], Binds.SUM)
        for term in terms[1:]:
            sign, size = ("-", without_minus(term)) if is_negative(term) else ("+", term)
            text += f" {sign} {self.text(size, Binds.QUOTIENT)}"
        return Code(text, Binds.SUM)

    def _negative(self, node: Node) -> Code:
        """`--` would decrement in C, and start a comment in SQL."""
        text = self.text(node, Binds.PRODUCT)
        return Code(f"-({text})" if text.startswith("-") else f"-{text}", Binds.PRODUCT)


class FunctionPrinter(ExpressionPrinter):
    """Prints a `function`, under this `name`.

    Attributes:
        helpers: The text of each definition that the function needs, by name, in order.
    """

    language: str

    def __init__(self, function: Function, name: str) -> None:
        is_plain = isinstance(name, str) and name.isidentifier() and name.isascii()
        if not is_plain or self.is_reserved(name):
            raise ValueError(
                f"`name` must be an ASCII identifier that {self.language} does not use itself. "
                f"Received: {name!r}"
            )
        self.function, self.name = replace(function, body=with_rows_kept(function.body)), name
        self.helpers: dict[str, str] = {}
        self._identifiers: dict[Variable, str] = {}
        self._tables: list[Mapping] = []
        for parameter in function.parameters:  # which get the first choice of names
            self.identifier(parameter)

    def source(self) -> str:
        raise NotImplementedError

    def is_reserved(self, identifier: str) -> bool:
        raise NotImplementedError

    def letters_of(self, name: str) -> str:
        """The name, with `_` for each character that an identifier cannot have."""
        raise NotImplementedError

    def variable(self, variable: Variable) -> Code:
        return Code(self.identifier(variable))

    def identifier(self, variable: Variable) -> str:
        if variable not in self._identifiers:
            text = re.sub("_+", "_", self.letters_of(variable.name)).strip("_")
            text = text if text.isidentifier() else f"x{text}"
            while self._is_taken(text):
                text += "_"
            self._identifiers[variable] = text
        return self._identifiers[variable]

    def _is_taken(self, text: str) -> bool:
        """The function's own helpers are named after it."""
        own = rf"{self.name}(_({_HELPER_SUFFIXES}))?"
        is_own = re.fullmatch(own, text) is not None
        return is_own or self.is_reserved(text) or text in self._identifiers.values()

    def code(self, node: Node) -> Code:
        match node:
            case ("LookUp", table, column, *key):
                return Code(f"{self.text(('Row', table, *key))}[{column}]")
        return super().code(node)

    def table_name(self, table: Table) -> str:
        """Tables with the same entries are one."""
        if table.entries not in self._tables:
            self._tables.append(table.entries)
        number = self._tables.index(table.entries) + 1
        return f"{self.name}_table{number if number > 1 else ''}"

    def remarks(self) -> list[str]:
        """What a caller cannot tell from the parameters' names."""
        lines = []
        for parameter in self.function.parameters:
            identifier = self.identifier(parameter)
            if identifier != parameter.name:
                lines.append(f"{identifier} is the column {self.constant(parameter.name)}.")
            if parameter.note:
                lines.append(f"{identifier} {parameter.note}.")
        return lines

    def condition_lines(self, condition: Node) -> list[str]:
        """One line, or if that is long, one for each operand of its `and` or `or`."""
        name, text = name_of(condition), self.text(condition)
        if name not in ("And", "Or") or len(text) <= _LONGEST_CONDITION:
            return [text]
        first, *others = (self.text(part, Binds.NOT) for part in operands_of(condition))
        return [first, *(f"{self.spelling[name]} {other}" for other in others)]


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line for line in lines]


def packed(entries: list[str]) -> list[str]:
    """As many on each line as fit."""
    count = max(1, _WIDTH // (max(map(len, entries)) + 2))
    return [", ".join(entries[i : i + count]) + "," for i in range(0, len(entries), count)]


def wrapped(comment: str, mark: str) -> list[str]:
    return textwrap.wrap(comment, _WIDTH, initial_indent=mark, subsequent_indent=mark)
