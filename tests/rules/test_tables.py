"""Data frames as they come, and what a `Rule` does with new ones."""

import pickle

import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import numpy

from benchmarks.table_tasks import table
from keras_nsr import learn_rule

T = table(400, np.random.default_rng(0))
T["band"] = np.select([T.extra.isna(), T.group == "east", T.n0 >= 60], ["?", "B", "C"], "D")
WRONG = T.assign(band=T.band.mask(T.index == 7, "new"))


@pytest.fixture(scope="module")
def rule():
    return learn_rule(T, "band", seed=0)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, pa.table])
def test_every_kind_of_frame_gives_the_same_rule(frame, rule):
    learned = learn_rule(frame(T), "band", seed=0)
    assert learned.exact and learned.expression == rule.expression
    (row,) = pa.table(learned.exceptions(frame(WRONG), "band")).to_pylist()
    assert (row["id"], row["expected"], row["actual"]) == (T.id[7], T.band[7], "new")


def test_predict_asks_only_for_the_columns_that_it_reads(rule):
    assert rule.predict(T[["n0", "group", "extra"]]).tolist() == T.band.tolist()
    assert "Eq(group, 'east')" in str(rule) and "An exact rule" in str(rule)


def test_the_model_and_a_pickle_answer_alike(rule, tmp_path):
    rule.model.save(tmp_path / "rule.keras")
    indices = numpy(keras.saving.load_model(tmp_path / "rule.keras")(rule.inputs(T)))[:, 0]
    assert [rule.classes[int(index)] for index in indices] == T.band.tolist()
    assert pickle.loads(pickle.dumps(rule)).predict(T).tolist() == T.band.tolist()


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (T.assign(group="centre"), "'group' has 'centre' in row 0"),
        (T.assign(n0=T.n0.mask(T.index == 3)), "'n0' has a missing value.*row 3"),
        (T.drop(columns="extra"), "lacks.*'extra'"),
    ],
)
def test_predict_names_what_it_cannot_read(rule, changed, cause):
    with pytest.raises(ValueError, match=cause):
        rule.predict(changed)


@pytest.mark.parametrize(
    "spare", [np.inf, np.uint64(2**63), np.datetime64("3000-01-01", "s"), None, [[1]] * len(T)]
)
def test_a_spare_column_never_stops_it(spare):
    x = T[["n0", "n1"]].assign(spare=spare)
    assert str(learn_rule(x, T.n0 > T.n1, seed=0).expression) == "n0 > n1"


def test_a_date_where_a_number_was_learned_is_named(rule):
    with pytest.raises(ValueError, match="'n0' holds dates, but the rule was learned from numbers"):
        rule.predict(T.assign(n0=pd.Timestamp("2024-01-01")))


def test_rows_without_an_answer_are_left_out():
    rule = learn_rule(T, (T.n0 - T.n1).mask(T.index % 4 == 0), seed=0)
    assert str(rule.expression) == "n0 - n1" and "all 300 rows" in str(rule)


def test_a_row_without_an_answer_is_no_exception_whatever_it_holds(rule):
    unanswered = T.index.isin([2, 5])
    spoiled = WRONG.assign(
        band=WRONG.band.mask(unanswered),
        n0=T.n0.mask(unanswered),
        group=T.group.mask(unanswered, "centre"),
    )
    assert rule.exceptions(spoiled, "band").index.tolist() == [7]


def test_numbers_are_no_answers_for_a_rule_that_gives_text(rule):
    with pytest.raises(ValueError, match="`y` holds numbers, but the rule gives text"):
        rule.exceptions(T, T.n0)


def test_a_gap_that_hides_a_number_is_not_provided_for():
    hidden = T[["n0", "n1"]].assign(n0=T.n0.mask(T.index == T.n0.idxmax()))
    rule = learn_rule(hidden, T.n0 + T.n1, seed=0)
    assert "isnan" not in str(rule)
    assert rule.exceptions(hidden, T.n0 + T.n1).index.tolist() == [T.n0.idxmax()]
    with pytest.raises(ValueError, match="'n0' has a missing value"):
        rule.predict(hidden)


def test_a_date_where_a_duration_was_learned_is_named():
    hours = {"age": pd.to_timedelta(np.arange(100), "h")}
    rule = learn_rule(hours, np.arange(100) > 48, seed=0)
    with pytest.raises(ValueError, match="holds dates, but the rule was learned from durations"):
        rule.predict({"age": pd.to_datetime(["2020-01-01"])})


def test_columns_with_other_names_than_those_given_are_named():
    rule = learn_rule(T[["n0", "n1"]].to_numpy(), T.n0 - T.n1, feature_names=["a", "b"], seed=0)
    with pytest.warns(UserWarning, match="matched by position"):
        assert rule.predict({"B": [2], "A": [5]}).tolist() == [-3]


def test_an_answer_with_another_index_is_refused():
    with pytest.raises(ValueError, match="another index"):
        learn_rule(T, T.n0.sort_values())


def test_an_answer_off_the_grid_is_no_rounding():
    x = pd.DataFrame({"n": np.random.default_rng(0).integers(1, 90, 500)})
    fees = 100 * x.n
    fees[[5, 50, 99]] += [30, -45, 49]
    learned = learn_rule(x, fees, seed=0)
    assert not learned.exact and learned.exceptions(x, fees).index.tolist() == [5, 50, 99]


@pytest.mark.parametrize(
    ("per_hour", "text"), [(7, "7*t/(1 h)"), (2, "t/(30 min)"), (1.08e12, "300*t/(1 us)")]
)
def test_a_rate_prints_without_rounding(per_hour, text):
    hours = np.random.default_rng(0).integers(1, 90, 200)
    x = pd.DataFrame({"t": pd.to_timedelta(hours, "h")})
    assert str(learn_rule(x, per_hour * hours, seed=0)).startswith(text + "\n")


def test_columns_that_are_called_by_number_do_not_print_as_numbers():
    x = pd.DataFrame(np.random.default_rng(0).integers(50, size=(200, 3)))
    assert str(learn_rule(x, x[0] > x[2], seed=0)).startswith("x[0] > x[2]")


def test_a_rule_says_when_it_has_run_out_of_branches():
    scores = np.arange(400)[:, None] % 40
    grades = (scores[:, 0] // 10).astype(str)
    assert "larger `max_branches`" in str(learn_rule(scores, grades, max_branches=3, seed=0))
    grades[5] = "3"
    assert "max_branches" not in str(learn_rule(scores, grades, max_branches=4, seed=0))


def test_a_dict_of_columns_with_different_indexes_gets_a_warning(rule):
    with pytest.warns(UserWarning, match="matched by position"):
        rule.predict({**T, "n0": T.n0[::-1]})


@pytest.mark.parametrize("stored", [np.float32, lambda y: np.float32(y).astype("float64")])
def test_rounded_answers_that_went_through_float32_are_no_exceptions(stored):
    x = np.random.default_rng(0).uniform(1, 50, (500, 2))
    y = (x[:, 0] * x[:, 1]).round(2)
    rule = learn_rule(x, y, seed=0)
    y[3] += 0.5
    assert rule.exceptions(x, stored(y)).row.tolist() == [3]
