"""Printed SQL on columns of each type, in SQLite, DuckDB and PostgreSQL."""

import math
import sqlite3
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import sympy
from running import DIALECTS, DOUBLE, FAILED, database, in_a_table, in_sql, model_of

from keras_nsr import learn_rule

A, B, C = sympy.symbols("x:3")
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def answers(formula, dtype, dialect, types, rows):
    model = model_of([formula], dtype, width=len(types))
    return in_a_table(model, dialect, {f"x{i}": kind for i, kind in enumerate(types)}, rows)


@each_dialect
@pytest.mark.parametrize(("kind", "size"), [("SMALLINT", 300), ("INTEGER", 50_000)])
def test_narrow_integers_are_multiplied_in_64_bits(dialect, kind, size):
    assert answers(A * B, "int64", dialect, [kind] * 2, [[size, size]]) == [size**2]


@each_dialect
def test_a_choice_of_constants_has_64_bits(dialect):
    fee = sympy.Piecewise((2 * 10**9, A > 0), (1, True))
    total = fee + sympy.Piecewise((2 * 10**9, B > 0), (2, True))
    assert answers(total, "int64", dialect, ["INTEGER"] * 2, [[1, 1]]) == [4 * 10**9]


@each_dialect
@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_a_boolean_is_a_number(dialect, dtype):
    types, rows = ["BOOLEAN", "BIGINT"], [[True, 70], [False, 70], [None, 70]]
    assert answers(B + 10 * A, dtype, dialect, types, rows) == [80, 70, FAILED]
    assert answers((A > 0) & (B > 50), dtype, dialect, types, rows) == [True, False, FAILED]


@each_dialect
def test_reals_and_decimals_are_computed_as_doubles(dialect):
    a, b = 12345.25, 6789.75
    assert answers(A * B, "float64", dialect, ["REAL"] * 2, [[a, b]]) == [a * b]
    tenths = [[Decimal("0.1"), Decimal("0.2"), Decimal("0.3")]]
    assert answers(A + B > C, "float64", dialect, ["NUMERIC(9, 2)"] * 3, tenths) == [True]


@each_dialect
def test_what_the_learned_type_cannot_hold_is_never_rounded(dialect):
    for kind in (DOUBLE, "NUMERIC(9, 2)"):
        whole, fraction = answers(A > B, "int64", dialect, [kind] * 2, [[3, 2], [2.25, 2]])
        assert whole == 1 and fraction in (True, FAILED)
    (large,) = answers(A > B, "float64", dialect, ["BIGINT"] * 2, [[2**53 + 1, 2**53]])
    assert large in (True, FAILED)
    assert answers(A > B, "float64", dialect, [DOUBLE] * 2, [[2e17, 1e17]]) == [True]


@each_dialect
def test_an_integer_is_not_rounded_beside_a_double(dialect):
    x = pd.DataFrame({"a": np.arange(100) % 11, "b": np.arange(100) % 7 * 1.5})
    rule, rows = learn_rule(x, x.a > x.b, seed=0), [[2**53 + 1, 2.0**53], [2**62, 0.5]]
    tie, apart = in_a_table(rule, dialect, {"a": "BIGINT", "b": DOUBLE}, rows)
    assert tie in (True, FAILED) and apart == 1


@each_dialect
@pytest.mark.parametrize("formula", [A > B, A + B, sympy.Min(A, B), sympy.Min(A - B, 1)], ids=str)
def test_a_nan_is_missing(dialect, formula):
    rows = [[math.nan, 1.0], [1.0, None]]
    assert answers(formula, "float64", dialect, [DOUBLE] * 2, rows) == [FAILED] * 2


@each_dialect
@pytest.mark.parametrize(
    ("formula", "good", "expected", "bad"),
    [
        (A / B, [3, 2], 1.5, [3, 0]),
        (sympy.Max(A / B, 1), [3, 2], 1.5, [3, 0]),
        (sympy.Eq(A, 3) | (A / B > 1), [3, 0], True, [2, 0]),
        (sympy.Min(A - B, 1), [3, 1], 1, [math.inf, math.inf]),
        (sympy.Max(sympy.sqrt(A), B), [4, 1], 2, [-4, 1]),
        (sympy.log(A) > B, [1, -1], True, [-1, -1]),
        (sympy.cos(A) > B, [0, 0], True, [math.inf, 0]),
        (A**B, [-2, 3], -8, [-2, 0.5]),
        (A**1.5 + B, [4, 0], 8, [-4, 0]),
        (1 / (1 + sympy.exp(A)) + 1 / (1 + sympy.exp(B)), [800, -800], 1, [math.nan, 0]),
    ],
    ids=str,
)
def test_a_row_without_a_value_is_null_and_spoils_no_other(dialect, formula, good, expected, bad):
    assert answers(formula, "float64", dialect, [DOUBLE] * 2, [good, bad]) == [expected, FAILED]


@each_dialect
def test_an_overflow_is_null(dialect):
    rows = [[2**62, 2**62, 0], [3, 4, 5]]
    assert answers((A + B) * C, "int64", dialect, ["BIGINT"] * 3, rows) == [FAILED, 35]
    arguments = A * B > 1, "float64", dialect, [DOUBLE] * 2, [[1e200, 1e200]]
    if dialect == "postgres":
        with pytest.raises(pytest.importorskip("psycopg").DataError, match="overflow"):
            answers(*arguments)
    else:
        assert answers(*arguments) == [FAILED]


@each_dialect
@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_numbers_are_not_compared_as_text(dialect, dtype):
    assert answers(A > B, dtype, dialect, ["TEXT"] * 2, [["9", "10"]])[0] in (False, FAILED)


@pytest.fixture(scope="module")
def by_zone():
    x = pd.DataFrame({"zone": ["EU", "eu", "zone", "it's \\ 100%"] * 20})
    return learn_rule(x, x.zone == "eu", seed=0)


@each_dialect
def test_text_is_compared_with_regard_to_case(dialect, by_zone):
    kind = "TEXT COLLATE nocase"
    if dialect == "postgres":
        kind = "TEXT COLLATE pg_temp.nocase"
        options = "provider = icu, locale = 'und-u-ks-level2', deterministic = false"
        database(dialect).execute(f"CREATE COLLATION pg_temp.nocase ({options})")
    rows = [["eu"], ["EU"], ["it's \\ 100%"], ["Eu"], [None]]
    assert in_a_table(by_zone, dialect, {"zone": kind}, rows) == [1, 0, 0, FAILED, FAILED]


def test_sqlite_takes_no_absent_column_for_text(by_zone):
    assert in_sql(model_of([A > B], "int64"), ["other", "x1"])(1, 10) is FAILED
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        in_sql(by_zone, ["other"])("eu")


def test_sqlite_takes_no_column_for_a_constant():
    assert in_sql(model_of([A * B > 1000], "float64"), ["x0", "x1", "true"])(50, 50, 0) == 1
