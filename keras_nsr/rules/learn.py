"""`learn_rule`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from keras_nsr._core import checks
from keras_nsr._core.random_state import generator_for
from keras_nsr.rules.examples import Examples, answered, read_examples, with_amounts, with_clocks
from keras_nsr.rules.log import Log
from keras_nsr.rules.log_rule import LogRule
from keras_nsr.rules.rule import Rule
from keras_nsr.rules.table import Unread, answers_beside, column_title
from keras_nsr.search.derived import Lookup, extended
from keras_nsr.search.shortest import Attempt, shortest_rule
from keras_nsr.search.sums import Sum
from keras_nsr.search.table import Kind
from keras_nsr.search.values.target import Target

MIN_ROWS = 20
MAX_BRANCHES = 12
_HELD_OUT_SHARE = 5  # one row in five
_HELD_OUT_MOST = 20_000
_CLEARLY_SHORTER = 20  # nats, which is more than a few codes save by lying in a row


def learn_rule(
    x: Any,
    y: Any,
    *,
    order: Hashable | None = None,
    group: Hashable | None = None,
    feature_names: Sequence[Hashable] | None = None,
    max_branches: int = MAX_BRANCHES,
    seed: int | None = None,
) -> Rule:
    """Finds the shortest rule that gives `y` from the columns of `x`.

    A rule is a value, a condition, or an if/elif/else of them. A value is a short weighted sum of
    columns and their products and quotients, or the quotient of two sums, with the rounding that
    `y` shows. A condition is an and/or/not of up to about nine tests, each of a value, a set of
    categories or a gap. In place of a column may stand its root or logarithm, its quotient or
    remainder by a constant, its hour, weekday or month, or a table of up to 1,000 prices.

    A search for the shortest description finds the rule; no network is trained. A fifth of the
    rows, at most 20,000, is held out from it, to judge the rule.

    Args:
        x: A data frame (pandas, polars or Arrow), a dict of columns, an array or a list of rows.
            It needs at least 20 rows, and at most 256 columns of numbers, bools, times or text.
            Gaps are fine.
        y: One answer per row, or the label of a column of `x`. Numbers, bools, times, or up to 64
            classes as text. Rows without an answer are left out.
        order: The column of numbers or times that orders the rows of a log. The rule may then read
            the row before, its answer included, as `prev_NAME`.
        group: The column that separates several logs.
        feature_names: The names to print. By default the data frame's, or `x0`, `x1`, ...
        max_branches: The most branches that the rule may have.
        seed: Makes the split and the search repeatable. By default it follows
            `keras.utils.set_random_seed`.

    Returns:
        A `Rule`: the formula, whether it is exact, and a hardened Keras model.

    Raises:
        ValueError: For too few rows with an answer, too many columns or classes, a `y` with one
            value, or one whose index differs from that of `x`. For a gap in `order` or `group`, or
            two rows in one place of a log. For a rule that would mix times with and without a zone.
            For numbers stored as text, if `y` depends on their size.
            If no rule fits, also for a column that could not be read: it holds an infinity, a
            number that no dtype holds, or numbers or dates as text.

    Examples:
        >>> x = np.random.default_rng(0).integers(0, 100, (1000, 3))
        >>> y = (x[:, 0] >= 65) & (x[:, 1] > x[:, 2])
        >>> keras_nsr.learn_rule(x, y, feature_names=["age", "cost", "budget"], seed=0)
        (age >= 65) & (cost > budget)
        Right on 100% of 200 held-out rows.
        An exact rule: it is right on all 1,000 rows.
    """
    max_branches = checks.positive_int("max_branches", max_branches)
    if order is None and group is not None:
        raise ValueError("`group` separates logs, so it needs `order`.")
    examples = read_examples(x, y, feature_names)
    if order is not None:
        unread = Unread.of(x)
        log = Log.of(unread, order, group, _answer_key(x, unread, y))
        steps = answered(log.with_the_row_before(examples, unread), MIN_ROWS)
        rule = rule_for(steps, max_branches, seed, log)
        if isinstance(rule, LogRule) and rule.reads_the_row_before():
            rule.judge_across_gaps(unread, examples.answers)
            rule.judge_whole_runs(unread, examples.answers)
            return rule
    return rule_for(answered(examples, MIN_ROWS), max_branches, seed)


def _answer_key(x: Any, unread: Unread, y: Any) -> str:
    """That of its column, or the name that a series has, or else "y"."""
    answers, place = answers_beside(x, unread, y)
    if place is not None and unread.keys:
        return unread.keys[place]
    name = getattr(answers, "name", None)
    key = name if isinstance(name, str) and name not in ("", *(unread.keys or ())) else "y"
    if key in (unread.keys or ()):
        raise ValueError("A log's answers need a name. Make them a column of `x`, and pass that.")
    return key


# Its matrices are small. On a busy machine, threads that wait for each other took 7 times as long.
@threadpool_limits.wrap(limits=1, user_api="blas")
def rule_for(
    examples: Examples, max_branches: int, seed: int | None, log: Log | None = None
) -> Rule:
    rng = generator_for(seed)
    examples = with_clocks(examples)
    is_held_out = _held_out(examples.answers, rng)
    attempt = _search(examples, is_held_out, max_branches, rng)
    if (is_needed := _only_rows_of_a_key(attempt, examples, is_held_out)).any():
        is_held_out &= ~is_needed
        attempt = _search(examples, is_held_out, max_branches, rng)
    rule = _judged_rule(attempt, examples, is_held_out, max_branches, log)

    if not rule.fits and (is_light := _light_rows(examples, is_held_out, rng)).any():
        on_heavy_rows = _search(examples, is_held_out | is_light, max_branches, rng)
        rule = _judged_rule(on_heavy_rows, examples, is_held_out, max_branches, log)
    if examples.unreadable and not rule.fits:
        raise ValueError(f"{examples.unreadable[0]} No rule fits without that column.")

    suspects = rule.in_codes()[1].needed if rule.fits else range(examples.table.width)
    as_amounts, converted = with_amounts(examples, suspects)
    if converted:
        on_amounts = _search(as_amounts, is_held_out, max_branches, rng)
        _check_texts(attempt, on_amounts, examples, converted)
    _check_zones(rule, examples)
    return rule


def _judged_rule(
    attempt: Attempt,
    examples: Examples,
    is_held_out: np.ndarray,
    max_branches: int,
    log: Log | None,
) -> Rule:
    table = extended(examples.table, attempt.derived)
    target = Target.of(examples.answers, attempt.target.precision)
    attempt = replace(attempt, table=table, target=target)
    if log is None:
        return Rule(attempt, examples, is_held_out, max_branches)
    return LogRule(attempt, examples, is_held_out, max_branches, log)


def _light_rows(
    examples: Examples, is_held_out: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Those that a draw by weight leaves out. It takes Kish's effective number of rows."""
    if examples.weights is None:
        return np.zeros_like(is_held_out)
    rows = np.flatnonzero(~is_held_out)
    weights = examples.weights[rows]
    count = max(MIN_ROWS, round(weights.sum() ** 2 / (weights**2).sum()))
    turns = rng.exponential(size=len(rows)) / weights
    is_light = np.zeros_like(is_held_out)
    is_light[rows[np.argsort(turns)[count:]]] = True
    return is_light


def _search(
    examples: Examples, is_held_out: np.ndarray, max_branches: int, rng: np.random.Generator
) -> Attempt:
    ranks = []
    for index, origin in enumerate(examples.origins):
        if origin.order:
            places = np.argsort(origin.order).tolist()
            numbers = tuple(map(Fraction, places))
            ranks.append(Lookup("rank", Sum.of_pair(index), tuple(sorted(origin.order)), numbers))
    table, answers = examples.table.take(~is_held_out), examples.answers[~is_held_out]
    are_classes = examples.kind == Kind.CATEGORY
    return shortest_rule(table, answers, examples.precision, are_classes, ranks, max_branches, rng)


def _held_out(answers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, whether it is. Both parts get the same mix of answers."""
    order = rng.permutation(len(answers))
    order = order[np.argsort(answers[order], kind="stable")]
    stride = max(_HELD_OUT_SHARE, -(-len(order) // _HELD_OUT_MOST))
    is_held_out = np.zeros(len(answers), bool)
    is_held_out[order[min(stride, len(order)) // 2 :: stride]] = True
    return is_held_out


def _only_rows_of_a_key(
    attempt: Attempt, examples: Examples, is_held_out: np.ndarray
) -> np.ndarray:
    """The held-out rows without which a table or a set of the rule would lack a category."""
    lists = [column.operand for column in attempt.used.values() if column.name == "table"]
    atoms = [atom for condition, _ in attempt.branches for atom in condition.atoms]
    lists += [atom.quantity.sum for atom in atoms if atom.members]
    is_needed = np.zeros(len(is_held_out), bool)
    for (index,) in (key.columns for key in lists):
        column = examples.table.columns[index]
        is_needed |= is_held_out & ~np.isin(column, column[~is_held_out]) & (column == column)
    return is_needed & (is_held_out & ~is_needed).any()


def _check_texts(
    attempt: Attempt, on_amounts: Attempt, examples: Examples, converted: list[int]
) -> None:
    """Digits are codes, unless the numbers that they spell make the rule clearly shorter."""
    parts = [part for branch in on_amounts.branches for part in branch]
    derived = [column for column in on_amounts.used.values() if not isinstance(column, Lookup)]
    read = {i for part in (*parts, *(column.operand for column in derived)) for i in part.columns}
    amounts = [i for i in converted if i in read]
    if amounts and on_amounts.is_a_rule and on_amounts.cost < attempt.cost - _CLEARLY_SHORTER:
        raise ValueError(
            f"{column_title(examples.origins[amounts[0]].key)} holds numbers as text, and `y` "
            "depends on their size. Convert it to numbers, or to a categorical dtype if they are "
            "codes."
        )


def _check_zones(rule: Rule, examples: Examples) -> None:
    _, schema = rule.in_codes()
    dates = [examples.origins[i] for i in schema.needed if schema.kinds[i] == Kind.DATE]
    titles = {origin.zone is None: column_title(origin.key) for origin in dates}
    if examples.kind == Kind.DATE and dates:
        titles.setdefault(examples.zone is None, "`y`")
    if len(titles) == 2:
        raise ValueError(
            f"{titles[False]} has a time zone, and the rule would mix it with times that have "
            f"none: {titles[True]}. Give both a zone, or neither."
        )
