"""Runs what `to_source` prints, in each of its languages. A run that fails gives `FAILED`."""

import ctypes
import functools
import os
import re
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import keras
import pytest

import keras_nsr

FAILED = type("Failed", (), {"__repr__": lambda _: "FAILED"})()
STRICT = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Wno-tautological-compare"]
DIALECTS = ["sqlite", "duckdb", "postgres"]
DOUBLE = "DOUBLE PRECISION"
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


def model_of(formulas, dtype, width=3):
    inputs = keras.Input((width,), dtype=dtype)
    return keras.Model(inputs, keras_nsr.Exact.of(formulas, width)(inputs))


def in_python(model, **options):
    names = {}
    exec(keras_nsr.to_source(model, "python", **options), names)

    def run(*arguments):
        try:
            return names["rule"](*arguments)
        except (ValueError, ArithmeticError):
            return FAILED

    return run


def compiled(source, folder, *options, compiler="cc"):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    (Path(folder) / "rule.c").write_text(source)
    command = [compiler, *STRICT, *options, "rule.c", "-o", "rule", "-lm"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr + source
    return Path(folder) / "rule"


def in_c(model, compiler="cc", flags=(), **options):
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
        path = compiled(code, folder, "-shared", "-fPIC", *flags, compiler=compiler)
        library = ctypes.CDLL(str(path))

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
    if "char" in c_type and brackets:
        return (ctypes.c_char_p * len(value))(*(text.encode() for text in value))
    if "char" in c_type:
        return ctypes.c_char_p(value.encode() if isinstance(value, str) else None)
    kind = C_TYPES[c_type.removeprefix("const ").removesuffix(" *")]
    return (kind * len(value))(*value) if isinstance(value, list) else kind(value)


@functools.cache
def database(dialect):
    """`.ci/run` starts a PostgreSQL, and says where it is."""
    if dialect == "sqlite":
        return sqlite3.connect(":memory:")
    if dialect == "duckdb":
        return pytest.importorskip("duckdb").connect(config={"threads": 1})
    if not (address := os.environ.get("POSTGRES_DSN")):
        pytest.skip("POSTGRES_DSN is not set")
    return pytest.importorskip("psycopg").connect(address, autocommit=True, prepare_threshold=None)


def in_a_table(model, dialect, types, rows, **options):
    """The answer for each row of a table whose columns have these `types`, by name."""
    connection = database(dialect)
    expression = keras_nsr.to_source(model, "sql", dialect=dialect, **options)
    columns = ", ".join(f"{_quoted(name)} {kind}" for name, kind in types.items())
    connection.execute("DROP TABLE IF EXISTS t")
    connection.execute(f"CREATE TEMPORARY TABLE t (place INTEGER, {columns})")
    lines = [", ".join(_literal(x, dialect) for x in [i, *row]) for i, row in enumerate(rows)]
    connection.execute(f"INSERT INTO t VALUES ({'), ('.join(lines)})")
    found = connection.execute(f"SELECT {expression} FROM t ORDER BY place").fetchall()
    return [FAILED if value is None else value for (value,) in found]


def _quoted(name):
    return '"{}"'.format(name.replace('"', '""'))


def _literal(value, dialect):
    """As text, which each database converts to its column's type."""
    if value is None or (dialect == "sqlite" and value != value):
        return "NULL"
    if dialect == "sqlite" and isinstance(value, bool | float):
        return repr(value).replace("inf", "9e999")
    return "'{}'".format(str(value).replace("'", "''"))


def in_sql(model, names, **options):
    """In SQLite, on values of any type."""
    expression = keras_nsr.to_source(model, "sql", **options)
    columns = ", ".join(f"? AS {_quoted(name)}" for name in names)

    def run(*row):
        query = f"SELECT {expression} FROM (SELECT {columns})"
        (value,) = database("sqlite").execute(query, row).fetchone()
        return FAILED if value is None else value

    return run


def in_each_language(model, names, **options):
    return {
        "python": in_python(model, **options),
        "c": in_c(model, **options),
        "sql": in_sql(model, names, **options),
    }
