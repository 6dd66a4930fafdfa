"""A table whose rows follow one another, so that a rule may read the row before."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sympy

from keras_nsr.rules.examples import Examples, Origin
from keras_nsr.rules.table import Codes, Unread, column_title, read_column
from keras_nsr.search.table import Kind, Table, gaps_in

PREFIX = "prev_"


class Runs(NamedTuple):
    """The rows of a table in their order, log after log.

    Attributes:
        rows: Their indices.
        is_first: Whether each begins a log.
    """

    rows: np.ndarray
    is_first: np.ndarray

    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have a row before; and those rows before."""
        places = np.flatnonzero(~self.is_first)
        return self.rows[places], self.rows[places - 1]

    def pairs(self, has_answer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps that have an answer, as has the row before."""
        rows, before = self.steps()
        is_pair = has_answer[rows] & has_answer[before]
        return rows[is_pair], before[is_pair]

    def across_gaps(self, has_answer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps from a row without an answer, or to one, up to their log's last answer."""
        logs = np.cumsum(self.is_first) - 1
        answered = np.flatnonzero(has_answer[self.rows])
        lasts = np.full(np.count_nonzero(self.is_first), -1)
        np.maximum.at(lasts, logs[answered], answered)
        is_in_reach = np.arange(len(logs)) <= lasts[logs]
        rows, before = self.steps()
        is_across = is_in_reach[~self.is_first] & ~(has_answer[rows] & has_answer[before])
        return rows[is_across], before[is_across]


@dataclass(frozen=True)
class Log:
    """The names of the columns that order the rows, part the logs, and hold the answers."""

    order: str
    group: str | None
    answer: str

    @staticmethod
    def of(x: Unread, order: Hashable, group: Hashable | None, answer: str) -> "Log":
        group = None if group is None else x.key_of(group, "group")
        return Log(x.key_of(order, "order"), group, answer)

    def runs(self, x: Unread) -> Runs:
        """Raises a `ValueError` for a gap in either column, or for two rows in one place."""
        order = _complete(x, self.order)
        groups = np.zeros(len(order)) if self.group is None else _complete(x, self.group, True)
        rows = np.lexsort((order, groups))
        is_first = np.r_[True, groups[rows][1:] != groups[rows][:-1]][: len(rows)]
        is_repeated = ~is_first[1:] & (order[rows][1:] == order[rows][:-1])
        if is_repeated.any():
            first, second = rows[is_repeated.argmax() :][:2]
            cure = f"one {self.group!r}" if self.group else "one log. For several, pass `group`"
            raise ValueError(
                f"{column_title(self.order)} is the same in row {first} and row {second} of {cure}."
            )
        return Runs(rows, is_first)

    def with_the_row_before(self, examples: Examples, x: Unread) -> Examples:
        """For examples of all the rows. The answer before is the last column."""
        assert examples.keys is not None
        has_answer = ~gaps_in(examples.answers)
        rows, before = self.runs(x).pairs(has_answer)
        table, keys = examples.table, examples.keys
        lagged = [i for i, key in enumerate(keys) if key != self.group]
        answers = examples.answers.astype(float) if examples.classes else examples.answers

        new_keys = [PREFIX + key for key in (*(keys[i] for i in lagged), self.answer)]
        if taken := [key for key in new_keys if key in keys]:
            raise ValueError(f"{column_title(taken[0])} has the name of the row before. Rename it.")
        names = [*(examples.names[i].name for i in lagged), self.answer]
        origins = [*(examples.origins[i] for i in lagged), Origin(self.answer, examples.zone)]
        earlier = [column[before] for column in (*(table.columns[i] for i in lagged), answers)]
        kinds = [*table.kinds, *(table.kinds[i] for i in lagged), examples.kind]
        changes = [(i, place) for place, i in enumerate(lagged, table.width)]
        return replace(
            examples,
            table=Table([*table.take(rows).columns, *earlier], kinds, changes=changes),
            answers=examples.answers[rows],
            rows=rows,
            before=before,
            names=[*examples.names, *(sympy.Symbol(PREFIX + name) for name in names)],
            keys=[*keys, *new_keys],
            origins=[*examples.origins, *(replace(x, is_before=True) for x in origins)],
        )


def _complete(x: Unread, key: str, may_be_text: bool = False) -> np.ndarray:
    """Numbers that rise as the column does."""
    (values,) = x.named([key])
    codes: Codes = {}
    column, kind, has_gaps = read_column(column_title(key), values, codes)
    if has_gaps:
        raise ValueError(
            f"{column_title(key)} has a missing value in row {gaps_in(column).argmax()}, so that "
            "row has no place in a log."
        )
    if kind == Kind.CATEGORY and not may_be_text:
        raise ValueError(
            f"{column_title(key)} holds text, such as that in row 0, which gives the rows no sure "
            "order. Convert it to numbers or dates."
        )
    return np.argsort(np.argsort(list(codes)))[column.astype(int)] if codes else column
