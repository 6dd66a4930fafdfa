"""What the three languages share: operators between operands, with no needless brackets."""

from collections.abc import Sequence
from enum import IntEnum, auto
from fractions import Fraction
from typing import NamedTuple

from keras_nsr.routine.nodes import (
    RELATIONS,
    Node,
    Variable,
    is_negative,
    product,
    without_minus,
)


class Binds(IntEnum):
    """How tightly, from the loosest operator on."""

    CHOICE = auto()
    OR = auto()
    AND = auto()
    NOT = auto()
    RELATION = auto()
    SUM = auto()
    PRODUCT = auto()
    SIGN = auto()
    ATOM = auto()


class Code(NamedTuple):
    text: str
    binds: Binds = Binds.ATOM


class InfixPrinter:
    """Prints expressions. A language adds its leaves and the operations that `code` lacks."""

    spelling: dict[str, str] = {"And": "and", "Or": "or", "Not": "not ", **RELATIONS}

    def variable(self, variable: Variable) -> Code:
        raise NotImplementedError

    def constant(self, value: bool | int | float | str) -> str:
        raise NotImplementedError

    def text(self, node: Node, at_least: Binds = Binds.CHOICE) -> str:
        """In brackets, unless it binds at least so tightly."""
        return bracketed(self.code(node), at_least)

    def call(self, function: str, arguments: Sequence[Node]) -> Code:
        return Code(f"{function}({', '.join(map(self.text, arguments))})")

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
                positive = self.text(product(factors), Binds.PRODUCT)
                return Code(f"-{positive}", Binds.PRODUCT)
            case ("Mul", *factors):
                return self._chain(" * ", factors)
            case ("Divide", *operands):
                return self._chain(" / ", operands)
            case ("Mod", *operands):
                return self._chain(" % ", operands)
            case ("And" | "Or" as name, *parts):
                texts = [self.text(part, Binds.NOT) for part in parts]
                return Code(f" {self.spelling[name]} ".join(texts), Binds[name.upper()])
            case ("Not", part):
                return Code(self.spelling["Not"] + self.text(part, Binds.ATOM), Binds.NOT)
            case (name, *sides) if name in RELATIONS:
                left, right = (self.text(side, Binds.SUM) for side in sides)
                return Code(f"{left} {self.spelling[name]} {right}", Binds.RELATION)
        raise NotImplementedError(f"no text for {node[0]}")

    def _sum(self, terms: list[Node]) -> Code:
        text = self.text(terms[0], Binds.SUM)
        for term in terms[1:]:
            sign, size = ("-", without_minus(term)) if is_negative(term) else ("+", term)
            text += f" {sign} {self.text(size, Binds.PRODUCT)}"
        return Code(text, Binds.SUM)

    def _chain(self, operator: str, operands: list[Node]) -> Code:
        first = self.text(operands[0], Binds.PRODUCT)
        others = [self.text(operand, Binds.SIGN) for operand in operands[1:]]
        return Code(operator.join([first, *others]), Binds.PRODUCT)


def bracketed(code: Code, at_least: Binds) -> str:
    return code.text if code.binds >= at_least else f"({code.text})"
