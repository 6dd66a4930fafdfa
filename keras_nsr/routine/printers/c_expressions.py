"""Expressions in C. Integer arithmetic that may outgrow 64 bits is done in 128."""

import math
import unicodedata
from fractions import Fraction
from string import Template

from keras_nsr.routine.nodes import (
    FUNCTIONS,
    RELATIONS,
    Node,
    Type,
    is_constant,
    is_negative,
    is_whole,
    name_of,
    type_of,
    variable_of,
    without_minus,
    without_nul,
)
from keras_nsr.routine.printers.exactness import FLOAT64_LIMIT, INT64_LIMIT, bound
from keras_nsr.routine.printers.functions import FunctionPrinter
from keras_nsr.routine.printers.infix import Binds, Code

FAIL = "KERAS_NSR_FAIL"
WIDE = "int128"
TYPES = {
    Type.BOOL: "bool",
    Type.INDEX: "int64_t",
    Type.INT: "int64_t",
    Type.UNSIGNED: "uint64_t",
    Type.FLOAT: "double",
    Type.FLOAT32: "double",
    Type.TEXT: "const char *",
}
_RESERVED = """
    alignas alignof asm auto bool break case char const constexpr continue default do double else
    enum extern false float for goto if inline int long nullptr register restrict return short
    signed sizeof static static_assert struct switch thread_local true typedef typeof typeof_unqual
    union unsigned void volatile while
    errno i386 linux main math_errhandling stderr stdin stdout unix
    abort bsearch fabs fprintf int128 int64_t isfinite isnan key row strcmp uint64_t
    abs div exit fmax fmin free int32_t isinf rand remainder round size_t EOF NAN NULL
"""
_HELPERS = {
    "Max": "static $type $name($type a, $type b) {\n    return a > b$or_nan ? a : b;\n}",
    "Min": "static $type $name($type a, $type b) {\n    return a < b$or_nan ? a : b;\n}",
    "Abs": "static $type $name($type a) {\n    return a < 0 ? -a : a;\n}",
    "narrow": (
        "static int64_t $name(int128 a) {\n"
        f'    if (a < INT64_MIN || a > INT64_MAX) {FAIL}("the result overflows int64_t");\n'
        "    return (int64_t)a;\n}"
    ),
    "minus": (
        "// It has the sign of a - b, even where no double holds a.\n"
        "static double $name(int128 a, double b) {\n"
        "    return (double)a != b ? (double)a - b : (double)(a - (int128)b);\n}"
    ),
}
_SPLIT = 10**18  # a literal has 64 bits at most


class CExpressions(FunctionPrinter):
    language = "C"
    reserved = frozenset([*_RESERVED.split(), *FUNCTIONS])
    spelling = {"And": "&&", "Or": "||", "Not": "!", **RELATIONS}

    def letters_of(self, name: str) -> str:
        """In lower case, which few macros have."""
        letters = unicodedata.normalize("NFKD", name.casefold()).encode("ascii", "ignore").decode()
        return "".join(letter.lower() if letter.isalnum() else "_" for letter in letters)

    def constant(self, value: bool | int | float | str) -> str:
        match value:
            case bool():
                return str(value).lower()
            case str():
                return f'"{"".join(map(_escaped, value.encode()))}"'
            case int() if abs(value) >= 2**126:
                raise ValueError(f"C has no integer that holds the constant {value}.")
            case int() if abs(value) >= INT64_LIMIT:
                high, low = divmod(value, _SPLIT)
                return f"(({WIDE}){self.constant(high)} * {_SPLIT} + {low})"
            case float() if math.isinf(value):
                return f"{'-' * (value < 0)}INFINITY"
        return repr(value)

    def code(self, node: Node) -> Code:
        if (variable := variable_of(node)) and variable.type == Type.UNSIGNED:
            return Code(f"({WIDE}){super().code(node).text}", Binds.SIGN)
        match node:
            case ("Wide" | "Float" as name, operand):
                cast = WIDE if name == "Wide" else "double"
                return Code(f"({cast}){self.text(operand, Binds.SIGN)}", Binds.SIGN)
            case ("Add" | "Mul" | "Divide", *_):
                return super().code(_with_casts(node))
            case ("If", *parts):
                condition, then = (self.text(part, Binds.OR) for part in parts[:2])
                return Code(f"{condition} ? {then} : {self.text(parts[2])}", Binds.CHOICE)
            case ("Abs", operand) if not is_whole(operand):
                return self.call("fabs", [operand])
            case ("Min" | "Max" as name, first, second, *others) if others:
                return self.code((name, (name, first, second), *others))
            case ("Min" | "Max" | "Abs" as name, *operands):
                return self.call(self.helper(name, c_type(node)), operands)
            case ("floor" | "ceil" as name, operand):
                return Code(f"(int64_t){self.call(name, [operand]).text}", Binds.SIGN)
            case (name, *operands) if name in FUNCTIONS:
                return self.call(name, operands)
        return self._test(node) if type_of(node) == Type.BOOL else super().code(node)

    def _test(self, node: Node) -> Code:
        match node:
            case ("IsMissing", operand) if type_of(operand) == Type.FLOAT:
                return self.call("isnan", [operand])
            case ("IsMissing", operand):
                gap = "INT64_MIN" if is_whole(operand) else "NULL"
                return Code(f"{self.text(operand)} == {gap}", Binds.RELATION)
            case ("IsFinite", operand):
                return self.call("isfinite", [operand])
            case ("Not", ("IsOneOf", operand, *texts)):
                return self.code(("And", *(("Ne", operand, text) for text in texts)))
            case (name, left, right) if name in RELATIONS:
                return self._relation(name, left, right)
        return super().code(node)

    def _relation(self, name: str, left: Node, right: Node) -> Code:
        operator = RELATIONS[name]
        if type_of(left) == Type.TEXT:
            right = without_nul(right, "C") if isinstance(right, str) else right
            return Code(f"{self.call('strcmp', [left, right]).text} {operator} 0", Binds.RELATION)
        if _would_round(left, beside=right):
            gap = self.call(self.helper("minus"), [left, right]).text
            return Code(f"{gap} {operator} 0", Binds.RELATION)
        if _would_round(right, beside=left):
            gap = self.call(self.helper("minus"), [right, left]).text
            return Code(f"0 {operator} {gap}", Binds.RELATION)
        return super().code((name, left, right))

    def helper(self, kind: str, of_type: str = "") -> str:
        name = "_".join(filter(None, [self.name, kind.lower(), of_type.removesuffix("_t")]))
        or_nan = " || isnan(a)" if of_type == "double" else ""
        self.helpers[name] = Template(_HELPERS[kind]).substitute(
            name=name, type=of_type, or_nan=or_nan
        )
        return name


def _escaped(byte: int) -> str:
    """A `?` could start a trigraph."""
    if chr(byte) in '"\\?':
        return f"\\{chr(byte)}"
    return chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"


def c_type(node: Node) -> str:
    return WIDE if is_whole(node) and _is_wide(node) else TYPES[type_of(node)]


def _is_wide(node: Node) -> bool:
    if (variable := variable_of(node)) is not None:
        return variable.type == Type.UNSIGNED
    match node:
        case ("If", _, *parts) | ("Min" | "Max", *parts):
            return any(map(_is_wide, parts))
    return name_of(node) == "Wide" or bound(node) >= INT64_LIMIT


def _with_casts(node: tuple[Node, ...]) -> Node:
    """Beside a float each integer becomes a double. Among integers, the first one becomes wide."""
    name, *operands = node
    if not is_whole(node):
        return (name, *(_cast("Float", part) if is_whole(part) else part for part in operands))
    first = next((i for i, part in enumerate(operands) if not is_constant(part)), 0)
    if _is_wide(node) and not _is_wide(operands[first]):
        operands[first] = _cast("Wide", operands[first])
    return (name, *operands)


def _cast(kind: str, node: Node) -> Node:
    """A minus stays outside, so that a sum can print it."""
    if is_constant(node):
        return node
    if is_negative(node):
        return ("Mul", -1, (kind, without_minus(node)))
    return (kind, node)


def _would_round(side: Node, beside: Node) -> bool:
    """Rounding an integer never takes it past a constant that is not whole."""
    is_float = type_of(beside) == Type.FLOAT and not isinstance(beside, Fraction)
    return is_float and is_whole(side) and bound(side) > FLOAT64_LIMIT
