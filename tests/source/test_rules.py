"""Learned rules, against `Rule.predict`."""

import numpy as np
import pandas as pd
import pytest
import sympy
from running import FAILED, in_c, in_each_language, in_python
from sympy.codegen.cfunctions import isnan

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
