"""A function in C, which needs only the standard library.

Integer arithmetic that may outgrow 64 bits is done in 128.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from string import Template

from keras_nsr.routine.nodes import (
    RELATIONS,
    Node,
    Type,
    Variable,
    common_type,
    is_constant,
    is_whole,
    name_of,
    operands_of,
    parts_of,
    type_of,
    variable_of,
    without_nul,
)
from keras_nsr.routine.printers import c_names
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
from keras_nsr.routine.printers.exactness import (
    FLOAT64_LIMIT,
    INT64_LIMIT,
    bound,
    cast,
    division_of,
    with_float_casts,
    would_round,
    wraps_an_index,
)
from keras_nsr.routine.printers.guards import Limits
from keras_nsr.routine.printers.statements import (
    Assign,
    Block,
    For,
    Function,
    If,
    Return,
    Sort,
    Statement,
    all_statements,
    ends,
    mentions,
)
from keras_nsr.routine.table import Table

LIMITS = Limits(integers=1.7e38, whole_floats=FLOAT64_LIMIT, can_lack_integers=False)

FAIL = "KERAS_NSR_FAIL"
WIDE = "int128"

_FORMS = {
    "Abs": Form("fabs({0})"),
    "floor": Form("floor({0})"),
    "ceil": Form("ceil({0})"),
    "round": Form("rint({0})"),
    "pow": Form("pow({0}, {1})"),
    "sqrt": Form("sqrt({0})"),
    "exp": Form("exp({0})"),
    "log": Form("log({0})"),
    "cos": Form("cos({0})"),
    "sin": Form("sin({0})"),
    "tanh": Form("tanh({0})"),
    "Float": Form("(double){0}", Binds.SIGN, Binds.SIGN),
    "Index": Form("(int64_t){0}", Binds.SIGN, Binds.SIGN),
    "Wide": Form(f"({WIDE}){{0}}", Binds.SIGN, Binds.SIGN),
    "IsMissing": Form("isnan({0})"),
    "IsFinite": Form("isfinite({0})"),
}

# What C lacks is printed as a helper on `a` and `b`, of the type `T`, with this body.
_NOT_BY_ZERO = f'if (b == 0) {FAIL}("division by zero");'
_WITH_THE_SIGN_OF_B = "return r != 0 && (r < 0) != (b < 0) ? r + b : r;"
_FLOAT_HELPERS = {
    "Mod": [_NOT_BY_ZERO, "T r = fmod(a, b);", _WITH_THE_SIGN_OF_B],
    "Min": ["return a < b || isnan(a) ? a : b;"],
    "Max": ["return a > b || isnan(a) ? a : b;"],
    "sign": ["return isnan(a) ? a : (a > 0) - (a < 0);"],
}
_INTEGER_HELPERS = {
    "Mod": [_NOT_BY_ZERO, "T r = a % b;", _WITH_THE_SIGN_OF_B],
    "Min": ["return a < b ? a : b;"],
    "Max": ["return a > b ? a : b;"],
    "Abs": ["return a < 0 ? -a : a;"],
    "pow": ["T result = 1;", "while (b-- > 0) result *= a;", "return result;"],
    # These round a / b.
    "floor": [_NOT_BY_ZERO, "return a / b - (a % b != 0 && (a < 0) != (b < 0));"],
    "ceil": [_NOT_BY_ZERO, "return a / b + (a % b != 0 && (a < 0) == (b < 0));"],
    "round": [
        _NOT_BY_ZERO,
        "T q = a / b, r = a < 0 ? -(a % b) : a % b, rest = (b < 0 ? -b : b) - r;",
        "if (r < rest || (r == rest && q % 2 == 0)) return q;",
        "return (a < 0) == (b < 0) ? q + 1 : q - 1;",
    ],
}

_NARROW = f"""\
static int64_t $name({WIDE} a) {{
    if (a < INT64_MIN || a > INT64_MAX) {FAIL}("the result overflows int64_t");
    return (int64_t)a;
}}"""
_MINUS = f"""\
// It has the sign of a - b, even where no double holds a.
static double $name({WIDE} a, double b) {{
    return (double)a != b ? (double)a - b : (double)(a - ({WIDE})b);
}}"""
_TABLE = """\
static const int64_t *{name}({parameters}) {{
    static const int64_t rows[][{width}] = {{
{rows}
    }};
    const double key[] = {{{key}}};
    int low = 0, high = {count};
    while (low < high) {{
        int middle = (low + high) / 2, i = 0;
        while (i < {size} && rows[middle][i] == key[i]) i++;
        if (i == {size}) return &rows[middle][{size}];
        if (rows[middle][i] < key[i]) low = middle + 1;
        else high = middle;
    }}
    return NULL;
}}"""
_TEXT_TABLE = """\
static const int64_t *{name}(const char *key) {{
    static const struct {{ const char *key; int64_t row[{width}]; }} rows[] = {{
{rows}
    }};
    int low = 0, high = key == NULL ? 0 : {count};
    while (low < high) {{
        int middle = (low + high) / 2, order = strcmp(rows[middle].key, key);
        if (order == 0) return rows[middle].row;
        if (order < 0) low = middle + 1;
        else high = middle;
    }}
    return NULL;
}}"""
_FOUND = f"""\
static const int64_t *$name(const int64_t *row) {{
    if (row == NULL) {FAIL}("{NO_ENTRY}");
    return row;
}}"""
_SORT = f"""\
// Whether row a comes after row b. Of two equal keys, the later one does.
static bool $after(const T keys[], int64_t a, int64_t b) {{
    return keys[a] == keys[b] ? a > b : keys[a] $beyond keys[b];
}}

static void $sink(const T keys[], int64_t heap[], int64_t at, int64_t n) {{
    int64_t row = heap[at];
    for (int64_t child; (child = 2 * at + 1) < n; at = child) {{
        if (child + 1 < n && $after(keys, heap[child + 1], heap[child])) child++;
        if (!$after(keys, heap[child], row)) break;
        heap[at] = heap[child];
    }}
    heap[at] = row;
}}

// A heapsort of the rows' indices.
static void $name(const T keys[], int64_t order[], int64_t n) {{
    for (int64_t i = 0; i < n; i++) {{
        if (isnan((double)keys[i])) {FAIL}("{NAN_KEY}");
        order[i] = i;
    }}
    for (int64_t at = n / 2 - 1; at >= 0; at--) $sink(keys, order, at, n);
    while (--n > 0) {{
        int64_t last = order[0];
        order[0] = order[n];
        order[n] = last;
        $sink(keys, order, 0, n);
    }}
}}"""

_FAILURE = f"""\
// Called where there is no right answer. To handle that, define your own, which must not return.
#ifndef {FAIL}
#define {FAIL}(cause) (fprintf(stderr, "%s: %s\\n", __func__, cause), abort())
#endif"""
_WIDE_TYPE = f"__extension__ typedef __int128 {WIDE};"
_NO_FAST_MATH = """\
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "-ffast-math would reorder these sums, and drop the checks for a NaN."
#endif"""
# Each compiler has its own way to round a product before it is added, in one function alone.
_UNFUSED_IN_GCC = """\
#if defined(__GNUC__) && !defined(__clang__)
__attribute__((optimize("fp-contract=off")))  // no fused multiply-add
#endif"""
_UNFUSED_IN_CLANG = """\
#if !defined(__GNUC__) || defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#endif"""

_TYPES = {
    Type.BOOL: "bool",
    Type.INDEX: "int64_t",
    Type.INT: "int64_t",
    Type.UNSIGNED: "uint64_t",
    Type.FLOAT: "double",
    Type.FLOAT32: "double",
    Type.TEXT: "const char *",
    Type.ROW: "const int64_t *",
}
_SPLIT = 10**18  # a literal has 64 bits at most


class CPrinter(FunctionPrinter):
    """One number is returned. Several, and lists, go to further parameters."""

    language = "C"
    spelling = {"And": "&&", "Or": "||", "Not": "!", **RELATIONS}
    forms = _FORMS
    _multiplies_floats = False

    def __init__(self, function: Function, name: str) -> None:
        super().__init__(function, name)
        function = self.function
        returns = [s.values for s in all_statements(function.body) if isinstance(s, Return)]
        self._results = [
            Variable(f"output{index}", common_type(values))
            for index, values in enumerate(zip(*returns, strict=True))
            if not function.lists
        ]
        self._lengths = list(dict.fromkeys(p.length for p in function.parameters if p.length))
        self._declared = {*function.parameters, *function.lists, *self._lengths}
        self._declared |= {s.index for s in all_statements(function.body) if isinstance(s, For)}
        self._declared_at_the_top: list[Variable] = []
        self._mentions = mentions(function.body)

    def source(self) -> str:
        signature, statements = self._signature(), self._block(self.function.body)
        unused = [p for p in self.function.parameters if p not in self._mentions]
        body = [f"(void){self.identifier(parameter)};" for parameter in unused]
        body += [f"{self._declaration(variable)} = 0;" for variable in self._declared_at_the_top]
        body += statements
        comments = [f"// {remark}" for remark in [CREDIT, *self.remarks()]]
        head = [f"{signature} {{"]
        if self._multiplies_floats:
            head = [_UNFUSED_IN_GCC, *head, _UNFUSED_IN_CLANG]
        function = "\n".join([*comments, *head, *indented(body), "}"])

        code = "\n\n".join([*self.helpers.values(), function])
        has_floats = any(type_of(variable) == Type.FLOAT for variable in self._mentions)
        parts = ["\n".join(f"#include <{header}.h>" for header in c_names.HEADERS)]
        parts += [_NO_FAST_MATH] if has_floats or "(double)" in code else []
        parts += [_FAILURE] if FAIL in code else []
        parts += [_WIDE_TYPE] if re.search(rf"\b{WIDE}\b", code) else []
        return "\n\n".join([*parts, code]) + "\n"

    def remarks(self) -> list[str]:
        lines = super().remarks()
        for parameter in self.function.parameters:
            if parameter.has_gaps:
                gap = {Type.TEXT: "NULL", Type.FLOAT: "NAN"}.get(type_of(parameter), "INT64_MIN")
                lines.append(f"{self.identifier(parameter)} is {gap} where it is missing.")
        for items in self.function.lists:
            size = self.text(items.length or 0)
            lines.append(f"{self.identifier(items)} {items.note}. It needs room for {size} items.")
        return lines

    def _signature(self) -> str:
        parameters = [self._declaration(p, "const ") for p in self.function.parameters]
        parameters += [f"int64_t {self.text(length or 0)}" for length in self._lengths]
        parameters += map(self._declaration, self.function.lists)
        result = "void"
        if len(self._results) == 1:
            result = _TYPES[self._results[0].type]
        else:
            parameters += [f"{_TYPES[r.type]} *{self.identifier(r)}" for r in self._results]
        return _typed(result, f"{self.name}({', '.join(parameters)})")

    def _declaration(self, variable: Variable, of_a_list: str = "") -> str:
        text = _typed(_TYPES[variable.type], self.identifier(variable))
        return f"{of_a_list * (variable.type != Type.TEXT)}{text}[]" if variable.length else text

    def _block(self, block: Block) -> list[str]:
        """A variable is declared where it is first assigned, if it is not needed beyond there."""
        lines = []
        for statement in block:
            inner = mentions([statement]) if isinstance(statement, If | For) else []
            for variable in dict.fromkeys(inner):
                is_shared = inner.count(variable) < self._mentions.count(variable)
                if is_shared and variable not in self._declared:
                    self._declared.add(variable)
                    self._declared_at_the_top.append(variable)
            lines += self._statement(statement)
        return lines

    def _statement(self, statement: Statement) -> list[str]:
        match statement:
            case Assign(target, value):
                return [f"{self._target(target)} = {self._fitted(value, type_of(target))};"]
            case If():
                return self._if("if", statement)
            case For(index, count, body):
                i = self.identifier(index)
                head = f"for (int64_t {i} = 0; {self.text(('Lt', index, count))}; {i}++) {{"
                return [head, *indented(self._block(body)), "}"]
            case Sort():
                return [self._sort(statement)]
            case Return(values):
                return self._return(values, is_last=statement is self.function.body[-1])
        return [f"{FAIL}({self.constant(statement.cause)});"]

    def _sort(self, sort: Sort) -> str:
        names = {part: f"{self.name}_{part}" for part in ("after", "sink")}
        text = Template(_SORT).safe_substitute(names, beyond="<" if sort.falls else ">")
        helper = self._defined("sort", re.sub(r"\bT\b", _TYPES[sort.keys.type], text))
        keys, order = self.identifier(sort.keys), self.identifier(sort.order)
        return f"{helper}({keys}, {order}, {self.text(sort.keys.length or 0)});"

    def _target(self, target: Node) -> str:
        if isinstance(target, Variable) and target not in self._declared:
            self._declared.add(target)
            return self._declaration(target)
        return self.text(target)

    def _fitted(self, value: Node, into: Type) -> str:
        if into == Type.INT and _c_type(value) == WIDE:
            return self.call(self._defined("narrow", _NARROW), [value]).text
        return self.text(without_nul(value, "C") if isinstance(value, str) else value)

    def _return(self, values: Sequence[Node], is_last: bool) -> list[str]:
        if len(self._results) == 1 and self._results[0].type == Type.BOOL:
            return self._with_condition("return ", values[0], ";")
        if len(self._results) == 1:
            return [f"return {self._fitted(values[0], self._results[0].type)};"]
        pairs = zip(self._results, values, strict=False)
        lines = [f"*{self.identifier(r)} = {self._fitted(value, r.type)};" for r, value in pairs]
        return lines if is_last else [*lines, "return;"]

    def _if(self, word: str, statement: If) -> list[str]:
        lines = self._with_condition(f"{word} (", statement.condition, ") {")
        lines += indented(self._block(statement.then))
        match statement.otherwise:
            case []:
                return [*lines, "}"]
            case otherwise if word == "if" and ends(statement.then):
                return [*lines, "}", *self._block(otherwise)]
            case [If() as only]:
                return lines + self._if("} else if", only)
        return [*lines, "} else {", *indented(self._block(statement.otherwise)), "}"]

    def _with_condition(self, before: str, condition: Node, after: str) -> list[str]:
        first, *others = self.condition_lines(condition)
        lines = [before + first, *indented(others)]
        return [*lines[:-1], lines[-1] + after]

    def is_reserved(self, identifier: str) -> bool:
        return identifier in (FAIL, WIDE) or c_names.is_reserved(identifier)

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
            case float() if math.isnan(value):
                return "NAN"
            case float() if math.isinf(value):
                return f"{'-' * (value < 0)}INFINITY"
        return repr(value)

    def code(self, node: Node) -> Code:
        if (variable := variable_of(node)) and variable.type == Type.UNSIGNED:
            return Code(f"({WIDE}){super().code(node).text}", Binds.SIGN)
        self._multiplies_floats |= _could_be_fused(node)
        match node:
            case ("Add" | "Mul" | "Divide", *_):
                return super().code(_widened(node) if is_whole(node) else with_float_casts(node))
            case ("If", *parts):
                condition, then = (self.text(part, Binds.OR) for part in parts[:2])
                return Code(f"{condition} ? {then} : {self.text(parts[2])}", Binds.CHOICE)
            case ("Min" | "Max" as name, first, second, *others) if others:
                return self.code((name, (name, first, second), *others))
            case ("Mod", *operands) if wraps_an_index(node):
                return self.chain(" % ", operands, Binds.QUOTIENT)
            case ("Row", table, *key):
                row = self.call(self._table(table), key).text
                return Code(f"{self._defined('found', _FOUND)}({row})")
            case (name, *_) if name in (_INTEGER_HELPERS if is_whole(node) else _FLOAT_HELPERS):
                return self._by_a_helper(name, node)
        return self._test(node) if type_of(node) == Type.BOOL else super().code(node)

    def _test(self, node: Node) -> Code:
        match node:
            case ("IsMissing", ("LookUp", table, _, *key)):
                return Code(f"{self.call(self._table(table), key).text} == NULL", Binds.RELATION)
            case ("IsMissing", operand) if type_of(operand) != Type.FLOAT:
                gap = "INT64_MIN" if is_whole(operand) else "NULL"
                return Code(f"{self.text(operand, Binds.SUM)} == {gap}", Binds.RELATION)
            case ("Not", ("IsOneOf", operand, *texts)):
                return self.code(("And", *(("Ne", operand, text) for text in texts)))
            case ("IsOneOf", operand, *texts):
                return self.code(("Or", *(("Eq", operand, text) for text in texts)))
            case (name, left, right) if name in RELATIONS:
                return self._relation(name, left, right)
        return super().code(node)

    def _relation(self, name: str, left: Node, right: Node) -> Code:
        operator = RELATIONS[name]
        if type_of(left) == Type.TEXT:
            right = without_nul(right, "C") if isinstance(right, str) else right
            return Code(f"{self.call('strcmp', [left, right]).text} {operator} 0", Binds.RELATION)
        if would_round(left, beside=right):
            gap = self.call(self._defined("minus", _MINUS), [left, right]).text
            return Code(f"{gap} {operator} 0", Binds.RELATION)
        if would_round(right, beside=left):
            gap = self.call(self._defined("minus", _MINUS), [right, left]).text
            return Code(f"0 {operator} {gap}", Binds.RELATION)
        return super().code((name, left, right))

    def _by_a_helper(self, name: str, node: Node) -> Code:
        operands = division_of(node) or operands_of(node)
        c_type = WIDE if _divides_widely(node) else _c_type(node)
        lines = (_INTEGER_HELPERS if is_whole(node) else _FLOAT_HELPERS)[name]
        parameters = ", ".join(f"T {letter}" for letter in "ab"[: len(operands)])
        text = "\n".join([f"static T $name({parameters}) {{", *indented(lines), "}"])
        suffix = f"{name.lower()}_{c_type.removesuffix('_t')}"
        return self.call(self._defined(suffix, re.sub(r"\bT\b", c_type, text)), operands)

    def _table(self, table: Table) -> str:
        """The name of a function from a key to its row, or to NULL. A key of 2.5 stays 2.5."""
        name = self.table_name(table)
        if any(abs(int(number)) >= INT64_LIMIT for row in table.entries.values() for number in row):
            raise ValueError("In C, the numbers of a table must fit an int64_t.")
        is_by_text = isinstance(next(iter(table.entries))[0], str)
        definition = (
            self._text_table(table, name) if is_by_text else self._number_table(table, name)
        )
        self.helpers[name] = "\n".join([*wrapped(table.legend, "// "), definition])
        return name

    def _text_table(self, table: Table, name: str) -> str:
        """Python orders texts as `strcmp` orders their UTF-8."""
        entries = [
            f"{{{self.constant(without_nul(str(key), 'C'))}, {{{', '.join(map(str, row))}}}}}"
            for (key,), row in sorted(table.entries.items())
        ]
        rows = "\n".join(indented(indented(packed(entries))))
        width = len(next(iter(table.entries.values())))
        return _TEXT_TABLE.format(name=name, width=width, rows=rows, count=len(entries))

    def _number_table(self, table: Table, name: str) -> str:
        rows = [(*key, *row) for key, row in sorted(table.entries.items())]
        key = [f"key{index}" for index in range(len(next(iter(table.entries))))]
        entries = packed([f"{{{', '.join(map(str, row))}}}" for row in rows])
        return _TABLE.format(
            name=name,
            parameters=", ".join(f"double {part}" for part in key),
            width=len(rows[0]),
            rows="\n".join(indented(indented(entries))),
            key=", ".join(key),
            count=len(rows),
            size=len(key),
        )

    def _defined(self, suffix: str, definition: str) -> str:
        """The name of a helper, which is now printed too."""
        name = f"{self.name}_{suffix}"
        self.helpers[name] = definition.replace("$name", name)
        return name


def _typed(c_type: str, name: str) -> str:
    return f"{c_type}{name}" if c_type.endswith("*") else f"{c_type} {name}"


def _escaped(byte: int) -> str:
    """A `?` could start a trigraph."""
    if chr(byte) in '"\\?':
        return f"\\{chr(byte)}"
    return chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"


def _c_type(node: Node) -> str:
    return WIDE if is_whole(node) and _is_wide(node) else _TYPES[type_of(node)]


def _is_wide(node: Node) -> bool:
    if (variable := variable_of(node)) is not None:
        return variable.type == Type.UNSIGNED
    match node:
        case ("If", _, *parts) | ("Min" | "Max", *parts):
            return any(map(_is_wide, parts))
    return name_of(node) == "Wide" or bound(node) >= INT64_LIMIT


def _could_be_fused(node: Node) -> bool:
    """A compiler turns `pow(x, 2)` into a product."""
    match node:
        case ("Mul", -1, _):
            return False
    return name_of(node) in ("Mul", "pow") and not is_whole(node)


def _divides_widely(node: Node) -> bool:
    """In 64 bits, the lowest integer cannot be divided by -1."""
    match division_of(node):
        case (above, int(below)) if below > 0:
            return _is_wide(above) or _is_wide(below)
        case (above, below):
            return max(bound(above), bound(below)) >= INT64_LIMIT
    return False


def _widened(node: tuple[Node, ...]) -> Node:
    """Integers are computed in the type of the first. A choice of constants is an `int`."""
    name, *operands = node
    first = next((i for i, part in enumerate(operands) if not is_constant(part)), 0)
    may_be_an_int = "If" in map(name_of, parts_of(operands[first]))
    is_too_large = _is_wide(node) or (may_be_an_int and bound(node) >= 2**31)
    if is_too_large and not _is_wide(operands[first]):
        operands[first] = cast("Wide", operands[first])
    return (name, *operands)
