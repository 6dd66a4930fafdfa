"""Runs what `to_source` prints, in each of its languages. A run that fails gives `FAILED`."""

import ctypes
import re
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest

import keras_nsr

FAILED = type("Failed", (), {"__repr__": lambda _: "FAILED"})()
STRICT = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Wno-tautological-compare"]
C_TYPES = {
    "bool": ctypes.c_bool,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "double": ctypes.c_double,
    "const char *": ctypes.c_char_p,
}
CATCHING = """
#include <setjmp.h>
static jmp_buf failure;
#define KERAS_NSR_FAIL(cause) longjmp(failure, 1)
{source}
int has_failed({parameters}, {result} *the_result) {{
    if (setjmp(failure)) return 1;
    (void)the_result;
    {store}rule({arguments});
    return 0;
}}
"""


def in_python(model, **options):
    names = {}
    exec(keras_nsr.to_source(model, "python", **options), names)

    def run(*arguments):
        try:
            return names["rule"](*arguments)
        except (ValueError, ArithmeticError):
            return FAILED

    return run


def compiled(source, folder, *options):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    (Path(folder) / "rule.c").write_text(source)
    command = ["cc", *STRICT, *options, "rule.c", "-o", "rule", "-lm"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr + source
    return Path(folder) / "rule"


def in_c(model, **options):
    """Pass the lengths too, and for each result a list with room for it. The first is returned."""
    source = keras_nsr.to_source(model, "c", **options)
    result, parameters = re.search(r"^(\w[\w *]*?) ?rule\((.*)\) \{$", source, re.M).groups()
    declared = [re.fullmatch(r"(.*?) ?(\w+)(\[\])?", p).groups() for p in parameters.split(", ")]
    code = CATCHING.format(
        source=source,
        parameters=parameters,
        result=result,
        store="" if result == "void" else "*the_result = ",
        arguments=", ".join(name for _, name, _ in declared),
    )
    with tempfile.TemporaryDirectory() as folder:
        library = ctypes.CDLL(str(compiled(code, folder, "-shared", "-fPIC")))

    def run(*arguments):
        values = [_to_c(value, *kind) for value, kind in zip(arguments, declared, strict=True)]
        answer = C_TYPES.get(result, ctypes.c_int)()
        if library.has_failed(*values, ctypes.byref(answer)):
            return FAILED
        if result != "void":
            return answer.value.decode() if "char" in result else answer.value
        pairs = zip(values, declared, strict=True)
        filled = [list(v) for v, kind in pairs if _is_filled(*kind)]
        return filled[0] if len(filled) == 1 else tuple(filled)

    return run


def _is_filled(c_type, name, brackets):
    return not c_type.startswith("const") and bool(brackets or c_type.endswith("*"))


def _to_c(value, c_type, name, brackets):
    if "char" in c_type:
        return ctypes.c_char_p(value.encode() if isinstance(value, str) else None)
    kind = C_TYPES[c_type.removeprefix("const ").removesuffix(" *")]
    return (kind * len(value))(*value) if isinstance(value, list) else kind(value)


def in_sql(model, names, **options):
    expression = keras_nsr.to_source(model, "sql", **options)
    columns = ", ".join('? AS "{}"'.format(name.replace('"', '""')) for name in names)

    def run(*row):
        try:
            query = f"SELECT {expression} FROM (SELECT {columns})"
            (value,) = sqlite3.connect(":memory:").execute(query, row).fetchone()
        except sqlite3.OperationalError as error:
            assert "integer overflow" in str(error), expression
            return FAILED
        return FAILED if value is None else value

    return run


def in_each_language(model, names, **options):
    return {
        "python": in_python(model, **options),
        "c": in_c(model, **options),
        "sql": in_sql(model, names, **options),
    }
