"""Learned rules, against `Rule.predict`."""

import numpy as np
import pandas as pd
import pytest
import sympy
from running import (
    DIALECTS,
    DOUBLE,
    FAILED,
    database,
    in_a_table,
    in_c,
    in_each_language,
    in_python,
)
from sympy.codegen.cfunctions import isnan

from benchmarks import table_tasks
from keras_nsr import Exact, learn_rule, to_source

TIERS = ["gold", 'it\'s "x" \\ ??/', "'); DROP TABLE t; --\n", "銀"]
RULES = {
    "a rate": lambda t: t.debt > 0.43 * t["net income"],
    "a category or a gap": lambda t: (t.tier == TIERS[1]) | (t.age >= 65),
    "a category with gaps": lambda t: t.club.isna() | (t.club == "b"),
    "branches": lambda t: np.select(
        [t.tier == TIERS[2], t.debt > 5000], [0.07 * t.debt, t.price], 5
    ),
    "a quotient": lambda t: t.debt / t["net income"],
    "a gap as zero": lambda t: t.debt + t.age.fillna(0),
    "classes": lambda t: np.select([t.age.isna(), t.age >= 65], TIERS[1:3], TIERS[3]),
}


def table(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": [f"row {i}" for i in range(rows)],
            "debt": rng.integers(0, 9000, rows),
            "net income": rng.integers(1000, 20000, rows),
            "tier": rng.choice(TIERS, rows),
            "club": rng.choice(np.array(["a", "b", "c", None]), rows),
            "age": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(18, 90, rows)),
            "price": rng.uniform(0, 100, rows).round(2),
        }
    )


@pytest.mark.parametrize("name", RULES)
def test_each_language_gives_what_predict_gives(name):
    x, new = table(1000, seed=0), table(100, seed=1)
    rule = learn_rule(x, RULES[name](x), seed=0)
    assert rule.exact
    expected = rule.predict(new).tolist()
    for language, run in in_each_language(rule, new.columns).items():
        assert [run(*row) for row in new.itertuples(index=False)] == expected, language


KINDS = {
    "rounded": lambda t: (t.n0 * t.a0 * 0.85).round(2),
    "as Python rounds": lambda t: [round(0.25 * a, 2) for a in t.a0.tolist()],
    "line by line": lambda t: (1.19 * t.a0).round(2) + (1.07 * t.a1).round(2),
    "boxes": lambda t: -(-t.n0 // 12) + t.n1 % 7,
    "a logarithm": lambda t: (10 * np.log10(t.a0)).round(1),
    "a table": lambda t: t.n0 * t["product"].map(PRICES),
    "ranges": lambda t: np.array(list(PRICES.values()))[t.n0 // 3],
    "a set": lambda t: t["product"].isin(table_tasks.PRODUCTS[::3]) & (t.n0 > 20),
    "an order": lambda t: t.group > "north",
    "codes": lambda t: t.n0 * t.zone.map({10: 5, 20: 9, 30: 2}).astype(int),
    "a month": lambda t: t.n0 + t["at"].dt.month,
}
PRICES = dict(
    zip(table_tasks.PRODUCTS, np.random.default_rng(0).integers(9999, size=150) / 100, strict=False)
)


def orders(rows, seed):
    x = table_tasks.table(rows, np.random.default_rng(seed))
    x["group"] = pd.Categorical(x.group, ["west", "east", "north", "south"], ordered=True)
    x["zone"] = pd.Categorical(10 + 10 * (x.n3 % 3))
    x["at"] -= pd.to_timedelta(x.n2 * 1000, "D")  # over nearly three centuries
    return x[["n0", "n1", "a0", "a1", "product", "group", "zone", "at"]]


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_rule_prints_and_runs_as_a_model(name):
    x, new = orders(1500, seed=0), orders(300, seed=1)
    rule = learn_rule(x, KINDS[name](x), seed=0)
    expected = rule.predict(new).tolist()
    assert rule.exact and expected == pytest.approx(list(KINDS[name](new)), rel=1e-12)
    assert rule.model.predict(new, verbose=0)[:, 0].tolist() == expected

    rows = new.assign(at=new["at"].dt.as_unit("ns").astype("int64")).to_numpy().tolist()
    for run in (in_python(rule), in_c(rule)):
        assert [run(*row) for row in rows] == expected


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", [name for name in KINDS if name != "a month"])
def test_each_kind_of_rule_runs_in_sql(name, dialect):
    database(dialect)
    x, new = (orders(rows, seed).drop(columns="at") for rows, seed in ((1500, 0), (100, 1)))
    rule = learn_rule(x, KINDS[name](x), seed=0)
    types = dict(
        zip(x.columns, 2 * ["BIGINT"] + 2 * [DOUBLE] + 2 * ["TEXT"] + ["BIGINT"], strict=False)
    )
    assert in_a_table(rule, dialect, types, new.to_numpy().tolist()) == rule.predict(new).tolist()


def test_a_new_category_and_a_new_gap_fail():
    x = table(500, seed=0)
    rule = learn_rule(x, (x.tier == "gold") & (x.price > 50), seed=0)
    for run in in_each_language(rule, x.columns).values():
        row = {**dict.fromkeys(x.columns, 0), "tier": "gold", "price": 99.0}
        assert run(*row.values()) == 1
        for change in ({"tier": "Gold"}, {"tier": None}, {"price": np.nan}):
            assert run(*{**row, **change}.values()) is FAILED


A, B = sympy.symbols("x:2")


@pytest.mark.parametrize(
    "formula",
    [
        (A > 1) | (B > 1),
        (A > 1) & sympy.Ne(B, 0),
        isnan(A) | ((A > 1) & (B < 1)),
        (~isnan(B) & (B > 1)) | (A + B > 1),
        sympy.Piecewise((B, A > 1), (7, (A < 1) | (B > 1)), (A, True)),
    ],
    ids=str,
)
def test_a_gap_fails_only_where_it_decides(formula):
    x = pd.DataFrame({"a": [np.nan, *range(40)], "b": [*range(40, 0, -1), np.nan]})
    rule = learn_rule(x, x.a.fillna(0) + x.b.fillna(0) * 2, seed=0)
    rule._layer = Exact.of([formula], 2)  # a search would provide for every gap that it meets
    rows = [(a, b) for a in (0.0, 1.0, 2.0, np.nan) for b in (0.0, 2.0, np.nan)]
    answers = rule._outputs(list(np.array(rows).T), rule._routine)
    expected = [FAILED if np.isnan(answer) else answer for answer in answers]
    for language, run in in_each_language(rule, "ab").items():
        assert [run(*row) for row in rows] == expected, language


def test_times_are_nanoseconds_and_not_for_sql():
    hours = np.random.default_rng(0).integers(100, size=(300, 2))
    x = pd.DataFrame(np.datetime64("2024-01-01T00") + hours, columns=["sent", "read"])
    rule = learn_rule(x, x.read - x.sent > pd.Timedelta(hours=24), seed=0)
    for run in (in_python(rule), in_c(rule)):
        assert [
            run(sent.value, read.value) for sent, read in x.itertuples(index=False)
        ] == rule.predict(x).tolist()
        assert run(pd.NaT.value, 0) is FAILED
    assert in_python(rule)(*x.to_numpy()[0]) is FAILED  # NumPy's times have other units
    assert "sent is in nanoseconds" in to_source(rule, "python")
    with pytest.raises(ValueError, match="'(sent|read)' is a time"):
        to_source(rule, "sql")


def test_python_takes_the_gaps_of_a_nullable_column():
    x = pd.DataFrame({"age": pd.array([None, *range(40, 90)] * 3, "Int64")})
    rule = learn_rule(x, (x.age >= 65).fillna(True), seed=0)
    assert list(map(in_python(rule), x.age.astype(object))) == rule.predict(x).tolist()


def test_a_rule_that_does_not_fit_is_printed_with_a_warning():
    noise = np.random.default_rng(0).random((100, 2))
    with pytest.warns(UserWarning, match="does not fit"):
        to_source(learn_rule(noise[:, :1], noise[:, 1], seed=0), "python")
