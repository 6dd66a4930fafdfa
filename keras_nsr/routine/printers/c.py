"""A routine as a C function, which needs only the standard library."""

import re
from collections.abc import Sequence

from keras_nsr.routine.nodes import (
    Node,
    Type,
    Variable,
    common_type,
    type_of,
    without_nul,
)
from keras_nsr.routine.printers.c_expressions import FAIL, TYPES, WIDE, CExpressions, c_type
from keras_nsr.routine.printers.exactness import FLOAT64_LIMIT
from keras_nsr.routine.printers.functions import CREDIT, indented, packed, wrapped
from keras_nsr.routine.printers.guards import Limits
from keras_nsr.routine.printers.statements import (
    NO_ENTRY,
    Assign,
    Block,
    Fail,
    For,
    Function,
    If,
    LookUp,
    Return,
    Statement,
    all_statements,
    ends,
    mentions,
)

LIMITS = Limits(integers=1.7e38, whole_floats=FLOAT64_LIMIT, can_lack_integers=False)

_HEADERS = ("math", "stdbool", "stdint", "stdio", "stdlib", "string")
_FAILURE = f"""\
// Called where there is no right answer. To handle that, define your own, which must not return.
#ifndef {FAIL}
#define {FAIL}(cause) (fprintf(stderr, "%s: %s\\n", __func__, cause), abort())
#endif"""
_WIDE_TYPE = f"__extension__ typedef __int128 {WIDE};"
_ORDER_OF_ROWS = """\
static int {name}(const void *key, const void *row) {{
    for (int i = 0; i < {width}; i++) {{
        int64_t a = ((const int64_t *)key)[i], b = ((const short *)row)[i];
        if (a != b) return a < b ? -1 : 1;
    }}
    return 0;
}}"""


class CPrinter(CExpressions):
    """One number is returned. Several, and lists, go to further parameters."""

    def __init__(self, routine: Function, name: str) -> None:
        super().__init__(routine, name)
        returns = [s.values for s in all_statements(routine.body) if isinstance(s, Return)]
        self._results = [
            Variable(f"output{index}", common_type(values))
            for index, values in enumerate(zip(*returns, strict=True))
            if not routine.lists
        ]
        self._lengths = list(dict.fromkeys(p.length for p in routine.parameters if p.length))
        self._declared = {*routine.parameters, *routine.lists, *self._lengths}
        self._declared |= {s.index for s in all_statements(routine.body) if isinstance(s, For)}
        self._declared_at_the_top: list[Variable] = []
        self._mentions = mentions(routine.body)

    def source(self) -> str:
        signature, statements = self._signature(), self._block(self.routine.body)
        unused = [p for p in self.routine.parameters if p not in self._mentions]
        body = [f"(void){self.identifier(parameter)};" for parameter in unused]
        body += [f"{self._declaration(variable)} = 0;" for variable in self._declared_at_the_top]
        body += statements
        comments = [f"// {remark}" for remark in [CREDIT, *self.remarks()]]
        function = "\n".join([*comments, f"{signature} {{", *indented(body), "}"])

        code = "\n\n".join([*self.helpers.values(), function])
        parts = ["\n".join(f"#include <{header}.h>" for header in _HEADERS)]
        parts += [_FAILURE] if FAIL in code else []
        parts += [_WIDE_TYPE] if re.search(rf"\b{WIDE}\b", code) else []
        return "\n\n".join([*parts, code]) + "\n"

    def remarks(self) -> list[str]:
        lines = super().remarks()
        for parameter in self.routine.parameters:
            if parameter.has_gaps:
                gap = {Type.TEXT: "NULL", Type.FLOAT: "NAN"}.get(type_of(parameter), "INT64_MIN")
                lines.append(f"{self.identifier(parameter)} is {gap} where it is missing.")
        for items in self.routine.lists:
            size = self.text(items.length or 0)
            lines.append(f"{self.identifier(items)} {items.note}. It needs room for {size} items.")
        return lines

    def _signature(self) -> str:
        parameters = [self._declaration(p, "const ") for p in self.routine.parameters]
        parameters += [f"int64_t {self.text(length or 0)}" for length in self._lengths]
        parameters += map(self._declaration, self.routine.lists)
        result = "void"
        if len(self._results) == 1:
            result = TYPES[self._results[0].type]
        else:
            parameters += [f"{TYPES[r.type]} *{self.identifier(r)}" for r in self._results]
        return _typed(result, f"{self.name}({', '.join(parameters)})")

    def _declaration(self, variable: Variable, of_a_list: str = "") -> str:
        text = _typed(TYPES[variable.type], self.identifier(variable))
        return f"{of_a_list}{text}[]" if variable.length else text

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
            case LookUp():
                return self._look_up(statement)
            case If():
                return self._if("if", statement)
            case For(index, count, body):
                i = self.identifier(index)
                head = f"for (int64_t {i} = 0; {self.text(('Lt', index, count))}; {i}++) {{"
                return [head, *indented(self._block(body)), "}"]
            case Return(values):
                return self._return(values, is_last=statement is self.routine.body[-1])
        return [f"{FAIL}({self.constant(statement.cause)});"]

    def _target(self, target: Node) -> str:
        if isinstance(target, Variable) and target not in self._declared:
            self._declared.add(target)
            return self._declaration(target)
        return self.text(target)

    def _fitted(self, value: Node, into: Type) -> str:
        if into == Type.INT and c_type(value) == WIDE:
            return self.call(self.helper("narrow"), [value]).text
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

    def _look_up(self, statement: LookUp) -> list[str]:
        table, order, width = f"{self.name}_table", f"{self.name}_order", len(statement.key)
        rows = [(*key, *row) for key, row in sorted(statement.table.items())]
        entries = [f"{{{', '.join(map(str, row))}}}" for row in rows]
        lines = [
            *wrapped(statement.legend, "// "),
            f"static const short {table}[][{len(rows[0])}] = {{",
        ]
        self.helpers[table] = "\n".join([*lines, *indented(packed(entries)), "};"])
        self.helpers[order] = _ORDER_OF_ROWS.format(name=order, width=width)
        return [
            f"const int64_t key[] = {{{', '.join(map(self.text, statement.key))}}};",
            f"const short *row = bsearch(key, {table}, {len(rows)}, sizeof {table}[0], {order});",
            "if (row == NULL) {",
            *indented(self._statement(Fail(NO_ENTRY))),
            "}",
            *(f"{self._target(t)} = row[{i}];" for i, t in enumerate(statement.targets, width)),
        ]


def _typed(c_type: str, name: str) -> str:
    return f"{c_type}{name}" if c_type.endswith("*") else f"{c_type} {name}"
