"""`learn_rule` as scikit-learn estimators. Importing this needs scikit-learn."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from keras_nsr._core import checks
from keras_nsr._core.columns import is_frame
from keras_nsr.rules.examples import answered, read_examples
from keras_nsr.rules.learn import MAX_BRANCHES, rule_for

__all__ = ["RuleClassifier", "RuleRegressor"]

_PRIOR = 0.5  # rows of each class
_FEWEST_ROWS = 5  # as a fold of a small table may have fewer than `learn_rule` asks for


class _RuleEstimator(BaseEstimator):
    def __init__(self, max_branches: int = MAX_BRANCHES, random_state: Any = None) -> None:
        self.max_branches = max_branches
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _table(self, X: Any, *, reset: bool) -> Any:
        """A data frame stays as it is, so that each column keeps its dtype."""
        if not is_frame(X):
            X = np.array(X, dtype=object) if isinstance(X, list) else X
            fewest = _FEWEST_ROWS if reset else 1
            X = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=fewest)
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _vector(self, y: Any) -> np.ndarray:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return check_array(column_or_1d(y, warn=True), dtype=None, ensure_2d=False, input_name="y")

    def _learn(
        self, table: Any, answers: Any, weights: np.ndarray, classes: Sequence[str] = ()
    ) -> None:
        """Each row that has a weight is taken once, and their order does not matter."""
        max_branches = checks.positive_int("max_branches", self.max_branches)
        seed = check_random_state(self.random_state).randint(2**31)
        examples = replace(read_examples(table, answers, None, classes), weights=weights)
        rows = np.lexsort([weights, *examples.table.columns, examples.answers])
        examples = answered(examples.take(rows[weights[rows] > 0]), _FEWEST_ROWS)
        self.rule_ = rule_for(examples, max_branches, seed)
        if not self.rule_.fits:
            message = "No rule fits, so the predictions are an approximation. Print `rule_`."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _answers(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.rule_.predict(self._table(X, reset=False))


def _weights(sample_weight: Any, rows: int) -> np.ndarray:
    """Scaled, so that the positive ones are 1 on average."""
    if sample_weight is None:
        return np.ones(rows)
    weights = check_array(
        sample_weight,
        dtype="float64",
        ensure_2d=False,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (rows,):
        raise ValueError(f"`sample_weight` has the shape {weights.shape}, and `y` has {rows} rows.")
    if not weights.any():
        raise ValueError(
            "`sample_weight` is zero everywhere. At least one weight must be positive."
        )
    weights = weights / weights.max()  # equal ones become exactly 1
    return weights / weights[weights > 0].mean()


class RuleClassifier(ClassifierMixin, _RuleEstimator):
    """A classifier whose model is the rule that `learn_rule` finds.

    As everywhere in scikit-learn, rows and labels are matched by position.

    Args:
        max_branches: The most branches that the rule may have.
        random_state: Makes the search repeatable.

    Attributes:
        rule_: The `Rule`. If it does not fit, `fit` gives a `ConvergenceWarning`. Labels other
            than 0 and 1 are text in it, so give its `exceptions` `y.astype(str)`.
        classes_: The labels, sorted.

    Examples:
        >>> x = np.random.default_rng(0).integers(0, 100, (300, 3))
        >>> y = np.where(x[:, 0] > x[:, 2], "over", "within")
        >>> RuleClassifier(random_state=0).fit(x, y).predict([[10**15, 0, 10**15]]).tolist()
        ['within']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Rows of weight 0 are left out. Any other is one row of evidence, whatever its weight.

        The weights set the shares of `predict_proba`. If no rule fits all the rows, the closest
        is sought on a sample that favors the heavy ones.
        """
        table, labels = self._table(X, reset=True), self._vector(y)
        check_classification_targets(labels)
        weights = _weights(sample_weight, len(labels))
        self.classes_ = np.unique(labels[weights > 0])
        if self.classes_.tolist() == [0, 1]:
            self._learn(table, labels == 1, weights)
        else:
            self._learn(table, labels.astype(str), weights, self.classes_.astype(str).tolist())
        return self

    def predict(self, X: Any) -> np.ndarray:
        indices = self._indices(self._answers(X))
        return self.classes_[indices]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The weighted share of each class among the training rows that got the same answer."""
        indices, count = self._indices(self._answers(X)), len(self.classes_)
        tallies = self.rule_.confusion()[:count, :count] + _PRIOR
        np.fill_diagonal(tallies, tallies.max(axis=1) + _PRIOR)  # its own answer is the likeliest
        return (tallies / tallies.sum(axis=1, keepdims=True))[indices]

    def _indices(self, answers: np.ndarray) -> np.ndarray:
        if answers.dtype == bool:
            return answers.astype(int)
        index_of = {text: index for index, text in enumerate(self.classes_.astype(str))}
        return np.array([index_of[text] for text in answers], int)


class RuleRegressor(RegressorMixin, _RuleEstimator):
    """A regressor whose model is the rule that `learn_rule` finds.

    It has the arguments of `RuleClassifier`, and `rule_`. Whole predictions stay int64.

    Examples:
        >>> x = np.random.default_rng(0).integers(1, 100, (300, 3))
        >>> print(RuleRegressor(random_state=0).fit(x, x[:, 0] * x[:, 1]).rule_.expression)
        x0*x1
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """The weights act as in `RuleClassifier.fit`."""
        table = self._table(X, reset=True)
        has_a_zone = getattr(getattr(y, "dtype", None), "tz", None) is not None
        answers = np.asarray(y) if has_a_zone else self._vector(y)
        if answers.dtype.kind in "SU" or any(isinstance(answer, str) for answer in answers):
            raise ValueError("`y` holds text. Convert it to numbers, or use RuleClassifier.")
        self._learn(table, answers, _weights(sample_weight, len(answers)))
        return self

    def predict(self, X: Any) -> np.ndarray:
        answers = self._answers(X)
        return answers.astype("int64") if answers.dtype == bool else answers
