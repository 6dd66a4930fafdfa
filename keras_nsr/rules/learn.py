"""`learn_rule`."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from keras_nsr._core import checks
from keras_nsr._core.random_state import generator_for
from keras_nsr._core.symbols import columns
from keras_nsr.rules.formulas import branches_formula, condition_formula, trusted_rows
from keras_nsr.rules.rule import Rule
from keras_nsr.rules.table import Examples, read_examples
from keras_nsr.search.branches import Branch, learn_classes, learn_condition, learn_numbers
from keras_nsr.search.conditions.logic import Logic
from keras_nsr.search.table import Kind
from keras_nsr.search.values.value import Value

MIN_ROWS = 20
MAX_BRANCHES = 12
_HELD_OUT_SHARE = 5  # one row in five
_HELD_OUT_MOST = 20_000


def learn_rule(
    x: Any,
    y: Any,
    *,
    feature_names: Sequence[Hashable] | None = None,
    max_branches: int = MAX_BRANCHES,
    seed: int | None = None,
) -> Rule:
    """Finds the shortest rule that gives `y` from the columns of `x`.

    A rule is a value, a condition, or an if/elif/else of them. A value is a short weighted sum of
    columns and their products and quotients, or the quotient of two sums. A condition is an
    and/or/not of up to about nine tests, each of a value, a category or a gap. A search for the
    shortest description finds the rule; no network is trained. A fifth of the rows, at most
    20,000, is held out and only used to judge it.

    Args:
        x: A data frame (pandas, polars or Arrow), a dict of columns, an array or a list of rows.
            It needs at least 20 rows, and at most 256 columns of numbers, bools, times or text.
            Gaps are fine.
        y: One answer per row, or the name of a column of `x`. Numbers, bools, times, or up to 64
            classes as text. Rows without an answer are left out.
        feature_names: The names to print. By default the data frame's, or `x0`, `x1`, ...
        max_branches: The most branches that the rule may have.
        seed: Makes the split and the search repeatable. By default it follows
            `keras.utils.set_random_seed`.

    Returns:
        A `Rule`: the formula, whether it is exact, and a hardened Keras model.

    Raises:
        ValueError: For too few rows with an answer, too many columns or classes, a `y` with one
            value, or one whose index differs from that of `x`. If no rule fits, also for a column
            that could not be read: it holds an infinity, or a number that no dtype holds.

    Examples:
        >>> x = np.random.default_rng(0).integers(0, 100, (1000, 3))
        >>> y = (x[:, 0] >= 65) & (x[:, 1] > x[:, 2])
        >>> keras_nsr.learn_rule(x, y, feature_names=["age", "cost", "budget"], seed=0)
        (age >= 65) & (cost > budget)
        Right on 100% of 200 held-out rows.
        An exact rule: it is right on all 1,000 rows.
    """
    max_branches = checks.positive_int("max_branches", max_branches)
    return rule_for(read_examples(x, y, feature_names, MIN_ROWS), max_branches, seed)


# Its matrices are small. On a busy machine, threads that wait for each other took 7 times as long.
@threadpool_limits.wrap(limits=1, user_api="blas")
def rule_for(examples: Examples, max_branches: int, seed: int | None) -> Rule:
    rng = generator_for(seed)
    is_held_out = _held_out(examples.answers, rng)
    table, answers = examples.table.take(~is_held_out), examples.answers[~is_held_out]
    names = columns(table.width)
    if answers.dtype == bool:
        condition = learn_condition(table, answers, rng)
        branches = [Branch(condition, Value.of_constant(1))]
        branches += [Branch(Logic.always(True), Value.of_constant(0))]
        formula = condition_formula(condition, trusted_rows(branches, examples), names)
    else:
        if examples.kind == Kind.CATEGORY:
            branches = learn_classes(table, answers, max_branches, rng)
        else:
            branches = learn_numbers(table, answers, examples.precision, max_branches, rng)
        formula = branches_formula(branches, trusted_rows(branches, examples), names)
    rule = Rule(formula, branches, examples, is_held_out, max_branches)
    if examples.unreadable and not rule.fits:
        raise ValueError(f"{examples.unreadable[0]} No rule fits without that column.")
    return rule


def _held_out(answers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, whether it is. Both parts get the same mix of answers."""
    order = rng.permutation(len(answers))
    order = order[np.argsort(answers[order], kind="stable")]
    stride = max(_HELD_OUT_SHARE, -(-len(order) // _HELD_OUT_MOST))
    is_held_out = np.zeros(len(answers), bool)
    is_held_out[order[min(stride, len(order)) // 2 :: stride]] = True
    return is_held_out
