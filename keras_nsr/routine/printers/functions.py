"""What Python and C share beyond expressions: identifiers, helper functions and long lines."""

import re
import textwrap
from collections.abc import Iterable

from keras_nsr.routine.nodes import Node, Variable, name_of, operands_of
from keras_nsr.routine.printers.infix import Binds, Code, InfixPrinter
from keras_nsr.routine.printers.statements import Function

INDENT = "    "
CREDIT = "Printed by keras-nsr from what it learned."
_LONGEST_CONDITION = 72  # characters on one line
_HELPER_NAMES = "table|order|narrow|minus|(min|max|abs)_(double|int64|int128)"
_WIDTH = 92  # of a table


class FunctionPrinter(InfixPrinter):
    """Prints one routine as a function `name`.

    Attributes:
        helpers: The text of each definition that the function needs, by name, in order.
    """

    language: str
    reserved: frozenset[str]

    def __init__(self, routine: Function, name: str) -> None:
        is_plain = isinstance(name, str) and name.isidentifier() and name.isascii()
        if not is_plain or name in self.reserved:
            raise ValueError(
                f"`name` must be an ASCII identifier that {self.language} does not use itself. "
                f"Received: {name!r}"
            )
        self.routine, self.name = routine, name
        self.helpers: dict[str, str] = {}
        self._identifiers: dict[Variable, str] = {}
        for parameter in routine.parameters:  # which get the first choice of names
            self.identifier(parameter)

    def source(self) -> str:
        raise NotImplementedError

    def letters_of(self, name: str) -> str:
        """The name, with `_` for each character that an identifier cannot have."""
        raise NotImplementedError

    def identifier(self, variable: Variable) -> str:
        if variable not in self._identifiers:
            text = re.sub("_+", "_", self.letters_of(variable.name)).strip("_")
            text = text if text.isidentifier() else f"x{text}"
            taken = {*self.reserved, *self._identifiers.values(), self.name}
            while text in taken or re.fullmatch(f"{self.name}_({_HELPER_NAMES})", text):
                text += "_"
            self._identifiers[variable] = text
        return self._identifiers[variable]

    def variable(self, variable: Variable) -> Code:
        return Code(self.identifier(variable))

    def remarks(self) -> list[str]:
        """What a caller cannot tell from the parameters' names."""
        lines = []
        for parameter in self.routine.parameters:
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
