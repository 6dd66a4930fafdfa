"""What `learn_rule` learns from: the user's table and answers, read and checked."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from keras_nsr._core.symbols import columns
from keras_nsr.harden.formulas.inputs import symbols
from keras_nsr.rules.table import (
    Codes,
    Column,
    Unread,
    answers_beside,
    check_lengths,
    check_width,
    column_title,
    read_column,
)
from keras_nsr.search.table import Kind, Table, gaps_in
from keras_nsr.search.values.target import Precision

MAX_CLASSES = 64


@dataclass(frozen=True)
class Examples:
    """The rows that have an answer.

    Attributes:
        table: Their columns. One that could not be read is all gaps.
        answers: Bools, numbers, or for classes their indices.
        kind: That of the answers.
        classes: Their texts, if they are text.
        precision: The rounding that they show.
        names: The columns' names, as they print.
        keys: Their names in `x`, if it has any.
        codes: The number of each text in the table.
        unreadable: Why columns could not be read.
    """

    table: Table
    answers: np.ndarray
    kind: Kind
    classes: list[str] | None
    precision: Precision
    names: list[sympy.Symbol]
    keys: list[str] | None
    codes: Codes
    unreadable: list[str]


def read_examples(
    x: Any, y: Any, feature_names: Sequence[Hashable] | None, fewest_rows: int
) -> Examples:
    unread = Unread.of(x)
    y, place = answers_beside(x, unread, y)
    if place is not None:
        if feature_names is not None and len(feature_names) == len(unread.columns):
            feature_names = [name for i, name in enumerate(feature_names) if i != place]
        unread = unread.without(place)
    width = len(unread.columns)
    check_width(width)
    if unread.keys is not None:
        unread.named(unread.keys)  # which refuses a name that repeats
    default_names = unread.keys or columns(width)
    names = symbols(default_names if feature_names is None else feature_names, width)

    class_codes: Codes = {}
    answers, kind, _ = read_column("`y`", y, class_codes)
    has_answer = ~gaps_in(answers)
    titles = unread.keys or (range(width) if feature_names is None else feature_names)
    codes: Codes = {}
    read, unreadable = _read_columns(unread, titles, codes)
    if len(read[0].values) != len(answers):
        raise ValueError(f"`x` has {len(read[0].values)} rows, but `y` has {len(answers)}.")
    classes = list(class_codes) if kind == Kind.CATEGORY else None
    _check_answers(answers[has_answer], len(answers), classes, fewest_rows)

    table = Table([column.values for column in read], [column.kind for column in read])
    table = table if has_answer.all() else table.take(has_answer)
    answers = _in_own_dtype(answers[has_answer], kind)
    is_numeric = kind != Kind.CATEGORY and answers.dtype != bool
    precision = Precision.shown_by(answers) if is_numeric else Precision()
    return Examples(table, answers, kind, classes, precision, names, unread.keys, codes, unreadable)


def _read_columns(
    unread: Unread, titles: Sequence[Hashable], codes: Codes
) -> tuple[list[Column], list[str]]:
    read: dict[int, Column] = {}
    unreadable = []
    for i, (title, values) in enumerate(zip(titles, unread.columns, strict=True)):
        try:
            read[i] = read_column(column_title(title), values, codes)
        except ValueError as error:
            unreadable.append(str(error))
    if not read:
        raise ValueError(unreadable[0])
    check_lengths([column.values for column in read.values()])
    blank = Column(np.full(len(next(iter(read.values())).values), np.nan), Kind.NUMBER, True)
    return [read.get(i, blank) for i in range(len(titles))], unreadable


def _check_answers(answers: np.ndarray, rows: int, classes: list[str] | None, fewest: int) -> None:
    if rows and not len(answers):
        raise ValueError("`y` is missing in every row.")
    if len(answers) < fewest:
        gaps = f" In the other {rows - len(answers)}, `y` is missing." * (len(answers) < rows)
        raise ValueError(
            f"Too few rows: `learn_rule` needs at least {fewest}, not {len(answers)}.{gaps}"
        )
    if answers.min() == answers.max():
        value = repr(classes[0]) if classes else answers[0]
        raise ValueError(f"`y` has only one class: it is {value} in every row.")
    if classes and len(classes) > MAX_CLASSES:
        raise ValueError(
            f"`y` holds text with {len(classes):,} different values, such as {classes[0]!r:.40}, "
            f"and the limit is {MAX_CLASSES} classes. If they are numbers or dates, convert them."
        )


def _in_own_dtype(answers: np.ndarray, kind: Kind) -> np.ndarray:
    if kind == Kind.CATEGORY:
        return answers.astype("int64")
    return (
        answers.astype(bool) if kind == Kind.NUMBER and np.isin(answers, (0, 1)).all() else answers
    )
