"""`learn_rule`."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_nsr._core.symbols import columns
from keras_nsr.exact.explain import symbols
from keras_nsr.rules.numeric import learn_numeric
from keras_nsr.rules.rule import Rule
from keras_nsr.rules.table import read_column, read_table
from keras_nsr.rules.yes_no import learn_logic
from keras_nsr.symbolic.layer import Exact

MIN_ROWS = 20
_HELD_OUT_SHARE = 5  # one row in five
_HELD_OUT_MOST = 20_000


def learn_rule(
    x: Any, y: Any, *, feature_names: Sequence[Any] | None = None, seed: int | None = None
) -> Rule:
    """Finds the simplest rule that gives `y` from the columns of `x`.

    For a yes/no `y`, the rule is an and/or/not of up to three comparisons, each of two columns,
    or of a column, a difference or an absolute difference with a constant. For any other `y`, it
    is a weighted sum of columns and a constant, or two such sums and a yes/no rule that chooses
    between them. A fifth of the rows, at most 20,000, is held out and only used for the score.

    Args:
        x: A data frame (pandas, polars or Arrow), a dict of columns, an array or a list of rows:
            at least 20 rows and at most 256 columns of numbers, bools or times, with no gaps.
        y: One answer per row.
        feature_names: The names to print. By default the DataFrame's, or `x0`, `x1`, ...
        seed: Makes the split and the search repeatable. By default it follows
            `keras.utils.set_random_seed`.

    Returns:
        A `Rule`: the formula, its score on the held-out rows, and a hardened Keras model. A search
        for the shortest description finds it; no network is trained.

    Raises:
        ValueError: Naming the column, for text, gaps, or a number that no dtype holds unrounded.
            Also for too few rows, too many columns, or a `y` with one value.

    Example:

    >>> x = np.random.default_rng(0).integers(0, 100, (1000, 3))
    >>> y = (x[:, 0] >= 65) & (x[:, 1] > x[:, 2])
    >>> keras_nsr.learn_rule(x, y, feature_names=["age", "cost", "budget"], seed=0)
    (age >= 65) & (cost > budget)
    Right on 100% of 200 held-out rows.
    """
    table = read_table(x, names=feature_names)
    width = len(table.columns)
    names = symbols(
        (table.keys or columns(width)) if feature_names is None else feature_names, width
    )
    answers, _ = read_column("`y`", y)
    if len(answers) != len(table):
        raise ValueError(f"`x` has {len(table)} rows, but `y` has {len(answers)}.")
    if len(table) < MIN_ROWS:
        raise ValueError(f"Too few rows: `learn_rule` needs at least {MIN_ROWS}, not {len(table)}.")
    if answers.min() == answers.max():
        raise ValueError(f"`y` has only one class: it is {answers[0]} in every row.")

    rng = np.random.default_rng(random.getrandbits(32) if seed is None else seed)
    learning, held_out = _split(answers, rng)
    if np.isin(answers, (0, 1)).all():
        answers = answers.astype(bool)
        formula = learn_logic(table.take(learning), answers[learning], rng).formula(columns(width))
    else:
        formula = learn_numeric(table.take(learning), answers[learning], rng)
    layer = Exact.of([formula], width, dtype="float32", name="exact")
    return Rule(layer, names, table.take(held_out), answers[held_out])


def _split(answers: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Rows to learn from and rows to hold out, with the same mix of answers."""
    order = rng.permutation(len(answers))
    order = order[np.argsort(answers[order], kind="stable")]
    stride = max(_HELD_OUT_SHARE, -(-len(order) // _HELD_OUT_MOST))
    held = np.arange(len(order)) % stride == stride // 2
    return np.sort(order[~held]), np.sort(order[held])
