import keras
import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import integers, numpy, python

from keras_nsr import explain, learn_rule
from keras_nsr.tasks import tables

X = integers(100, 3)
Y = X[:, 0] > X[:, 1]


def solves(comparisons, columns, seed, flipped=0.0):
    rng = np.random.default_rng(seed)
    truth = tables.random_rule(comparisons, columns, rng)
    x, far = tables.small_table(4000, columns, rng), tables.close_calls(2000, columns, 10**15, rng)
    rule = learn_rule(x, truth.labels(x) ^ (rng.random(len(x)) < flipped), seed=seed)
    return np.array_equal(rule.predict(far), truth.labels(far))


@pytest.mark.parametrize(("comparisons", "columns", "flipped"), [(1, 32, 0.05), (3, 8, 0)])
def test_random_rules_hold_at_1e15(comparisons, columns, flipped):
    assert solves(comparisons, columns, 1000, flipped)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2000, 2010))
@pytest.mark.parametrize(("comparisons", "columns"), [(1, 32), (2, 8)])
def test_many_seeds(comparisons, columns, seed):
    assert solves(comparisons, columns, seed)


def test_ranges_and_differences_on_more_rows_than_the_search_takes():
    x = integers(30_000, 5, 0, 100)
    y = (x[:, 3] >= 20) & (x[:, 3] <= 50) | (x[:, 0] - x[:, 1] > 7)
    a, b, c = sympy.symbols("x0 x1 x3")
    assert learn_rule(x, y, seed=0).expression == (c >= 20) & (c <= 50) | (a - b > 7)


def test_exclusive_or_from_lists():
    x = integers(1000, 5)
    y = (x[:, 0] > x[:, 1]) ^ (x[:, 2] >= x[:, 4])
    rule = learn_rule(x.tolist(), y[:, None].astype(int).tolist(), seed=0)
    assert rule.score == 1 and (rule.predict(x + 10**15) == y).all()
    assert (numpy(rule.model(x + 10**15))[:, 0] == y).all()


def test_a_mixed_dataframe(tmp_path):
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2026-01-01", tz="Europe/Zurich") + pd.to_timedelta(
        rng.integers(0, 10**16, 600)
    )
    frame = pd.DataFrame(
        {
            "due date": start,
            "lambda": start + pd.to_timedelta(rng.integers(-3, 4, 600)),  # nanoseconds apart
            "N": rng.random(600),
            "цена/шт": pd.array(rng.integers(0, 9, 600), "Int64"),
            "open": rng.random(600) > 0.5,
            "constant": 1,
        }
    )
    frame["copy"] = frame["lambda"]
    y = (frame["due date"] > frame["lambda"]) & frame["open"]
    rule = learn_rule(frame, y, seed=0)
    due, keyword, is_open = map(sympy.Symbol, ["due date", "lambda", "open"])
    assert rule.expression == (due > keyword) & (is_open > 0) == explain(rule.model)
    assert str(rule.expression) in str(rule) and "100% of 120 held-out" in str(rule)

    shuffled = frame[frame.columns[::-1]].assign(note="text")
    assert rule.predict(shuffled).tolist() == y.tolist()
    rule.model.save(tmp_path / "rule.keras")
    rule.model.export(str(tmp_path / "rule"), verbose=False)
    loaded = keras.saving.load_model(tmp_path / "rule.keras")
    assert (numpy(loaded(rule.inputs(shuffled)))[:, 0] == y).all()
    with pytest.raises(ValueError, match="lacks.*'open'"):
        rule.predict(frame.drop(columns="open"))


def test_it_says_when_nothing_fits():
    rule = learn_rule(integers(500, 4), np.random.default_rng(1).random(500) > 0.5, seed=0)
    assert not rule.fits and rule.score < 0.7 and str(rule).startswith("No rule fits")


def test_one_column_and_fractions_at_predict_time():
    x = integers(300, 1, 0, 100)
    rule = learn_rule(x, x[:, 0] >= 65, feature_names=["age"], seed=0)
    assert str(rule.expression) == "age >= 65"
    assert rule.predict([[64.9], [65.0]]).tolist() == [False, True]
    with pytest.raises(ValueError, match="fractions"):
        rule.inputs([[64.9]])
    with pytest.raises(ValueError, match="1 columns"):
        rule.predict(X)


def frame(**columns):
    return pd.DataFrame({"a": X[:, 0], **columns})


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        (frame(b=[1.0, np.inf] * 50), Y, "'b' holds an infinite value in row 1"),
        (frame(b=np.datetime64("3000-01-01", "s")), Y, "'b' holds a time beyond"),
        (frame(b=np.uint64(2**63)), Y, "'b' holds an integer that int64 cannot"),
        (pd.DataFrame(X, columns=["a", "b", "a"]), Y, "repeat"),
        ([[1, 2], [3]] * 50, Y, "same number of values"),
        (X[:, 0], Y, r"\(rows, 1\)"),
        (np.zeros((100, 257)), Y, "256 columns"),
        (X, Y[1:], "100 rows.*99"),
        (X[:10], Y[:10], "Too few rows"),
        (X, Y & False, "only one class"),
        (X, np.full(100, np.nan), "`y` is missing in every row"),
        (X, np.arange(100).astype(str), "limit is 64 classes"),
        (frame(), "b", "lacks.*'b'"),
        (X, np.stack([Y, Y], axis=1), "one value per row"),
    ],
)
def test_bad_input_is_named(x, y, cause):
    with pytest.raises(ValueError, match=cause):
        learn_rule(x, y)


@pytest.mark.exhaustive
def test_pandas_is_optional():
    script = """
import sys; sys.modules["pandas"] = None
import keras_nsr
rows = [[a, b] for a in range(8) for b in range(8)]
print(keras_nsr.learn_rule(rows, [a == b for a, b in rows], seed=0).expression)
"""
    assert python("-c", script).stdout.strip() == "Eq(x0, x1)"
