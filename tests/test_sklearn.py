import numpy as np
import pandas as pd
import pytest
from helpers import integers
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from keras_nsr.sklearn import RuleClassifier, RuleRegressor

TABLE = pd.DataFrame(integers(300, 3, 1, 100), columns=["qty", "price", "age"])
DIFFER = {"check_sample_weight_equivalence_on_dense_data": "A weight adds no evidence."}


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [RuleClassifier(), RuleRegressor()], expected_failed_checks=lambda _: DIFFER
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_pipeline_keeps_the_names():
    imputer = SimpleImputer().set_output(transform="pandas")
    pipeline = make_pipeline(imputer, RuleRegressor(random_state=0))
    pipeline.fit(TABLE, TABLE.qty * TABLE.price)
    assert str(pipeline[-1].rule_.expression) == "price*qty"
    assert pipeline.score(1000 * TABLE, 10**6 * TABLE.qty * TABLE.price) == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_grid_search_finds_enough_branches():
    y = np.digitize(TABLE.age, [30, 65]) * 10
    search = GridSearchCV(RuleClassifier(random_state=0), {"max_branches": [2, 3]}, cv=2)
    assert search.fit(TABLE, y).best_params_ == {"max_branches": 3}
    assert search.predict(TABLE).tolist() == y.tolist()


def test_text_and_large_integers_pass_through():
    table = TABLE.assign(tier=["gold", "basic", None] * 100, qty=TABLE.qty + 2**60)
    y = (table.tier == "gold") & (table.qty > 2**60 + 50)
    assert RuleClassifier(random_state=0).fit(table, y).predict(table).tolist() == y.tolist()


def test_probabilities_are_the_shares_of_the_labels():
    y = (TABLE.qty > TABLE.price) ^ (TABLE.index % 20 == 0)
    classifier = RuleClassifier(random_state=0).fit(TABLE, y)
    says = classifier.predict(TABLE)
    assert classifier.predict_proba(TABLE)[says, 1] == pytest.approx(y[says].mean(), abs=0.01)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("weights", [(1, 0), (0.3, 0.01)])
def test_the_weights_say_which_rows_count(weights):
    is_new = TABLE.index < 100
    y = np.where(is_new, TABLE.qty + TABLE.price, np.random.default_rng(0).integers(200, size=300))
    regressor = RuleRegressor(random_state=0).fit(TABLE, y, np.where(is_new, *weights))
    assert str(regressor.rule_.expression) == "price + qty"
    assert regressor.rule_.exact == (weights[1] == 0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_weights_are_no_evidence():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 100, (60, 2)), rng.random(60) < 0.5
    plain, equal, uneven, lopsided = (
        RuleClassifier(random_state=0).fit(x, y, weights)
        for weights in (None, np.full(60, 5), rng.uniform(0.1, 1, 60), np.where(y, 1e9, 1))
    )
    assert str(equal.rule_) == str(plain.rule_)
    assert equal.predict_proba(x).tolist() == plain.predict_proba(x).tolist()
    assert not (equal.rule_.fits or uneven.rule_.fits or lopsided.rule_.fits)


def test_probabilities_are_weighted():
    is_flipped = TABLE.index % 20 == 0
    y, weights = (TABLE.qty > TABLE.price) ^ is_flipped, np.where(is_flipped, 4, 1)
    classifier = RuleClassifier(random_state=0).fit(TABLE, y, weights)
    says = classifier.predict(TABLE)
    share = np.average(y[says], weights=weights[says])
    assert classifier.predict_proba(TABLE)[says, 1] == pytest.approx(share, abs=0.01)


def test_an_approximation_warns():
    with pytest.warns(ConvergenceWarning, match="No rule fits"):
        RuleClassifier(random_state=0).fit(TABLE, np.random.default_rng(1).random(300) < 0.5)
