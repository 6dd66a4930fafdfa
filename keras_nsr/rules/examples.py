"""The user's table and answers, as what a rule is learned from."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Any

import numpy as np
import sympy

from keras_nsr._core import columns
from keras_nsr._core.symbols import columns as column_symbols
from keras_nsr.harden.explain import symbols
from keras_nsr.rules.table import (
    Codes,
    Column,
    Unread,
    answers_beside,
    check_lengths,
    coded,
    column_title,
    read_column,
)
from keras_nsr.search.table import Kind, Table, gaps_in
from keras_nsr.search.values.target import Precision

MAX_CLASSES = 64
MAX_COLUMNS = 256
_MANY_TEXTS = 20  # in a column, which may then be numbers or dates that were not parsed
_FIGURES = re.compile(
    r"[\W\d]*(?:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|[te](?<=\d.))?"
    r"[\W\d]*\d\W*(?:z|[ap]m|usd|eur|gbp)?",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"\s*[$€£]?(-?(?:0|[1-9][\d,]{0,18})(?:\.\d+)?) ?[€%]?\s*")  # 007 is a code


@dataclass(frozen=True)
class Origin:
    """Where a column's numbers come from.

    Attributes:
        key: The name of the user's column.
        zone: That of its dates, if they have one.
        is_coded: Whether its numbers are the user's own codes for categories.
        order: The codes of ordered categories, from the lowest on.
        is_before: Whether it is read in the row before.
        is_clock: Whether it is the local time in `zone`.
        is_plain_text: Whether it is text, in a dtype that does not declare it to be categories.
    """

    key: str
    zone: tzinfo | None = None
    is_coded: bool = False
    order: tuple[int, ...] = ()
    is_before: bool = False
    is_clock: bool = False
    is_plain_text: bool = False


@dataclass(frozen=True)
class Examples:
    """Some rows of a table, and their answers.

    Attributes:
        table: Their columns. One that could not be read is all gaps.
        answers: Bools, numbers, or for classes their indices.
        rows: Their places in the user's table.
        kind: That of the answers.
        classes: Their texts, if they are text.
        zone: Their zone, if they are dates with one.
        span: One of them, if they are periods or Python's dates without a time.
        names: The columns' names, as they print.
        keys: Their names in `x`, if it has any.
        origins: One for each.
        codes: The number of each text in the table. That of a class is its index.
        unreadable: Why columns could not be read.
        precision: The rounding that the answers show.
        before: In a log, the place of the row before each.
        weights: How much each row matters, if they were given. They are 1 on average.
    """

    table: Table
    answers: np.ndarray
    rows: np.ndarray
    kind: Kind
    classes: list[str] | None
    zone: tzinfo | None
    span: Any
    names: list[sympy.Symbol]
    keys: list[str] | None
    origins: list[Origin]
    codes: Codes
    unreadable: list[str]
    precision: Precision = Precision()
    before: np.ndarray | None = None
    weights: np.ndarray | None = None

    def take(self, some: np.ndarray) -> "Examples":
        """Not for a log."""
        table, answers, rows = self.table.take(some), self.answers[some], self.rows[some]
        weights = None if self.weights is None else self.weights[some]
        return replace(self, table=table, answers=answers, rows=rows, weights=weights)


def read_examples(
    x: Any, y: Any, feature_names: Sequence[Hashable] | None, classes: Sequence[str] = ()
) -> Examples:
    """All the rows, with an answer or not. Known `classes` keep their order."""
    unread = Unread.of(x)
    y, place = answers_beside(x, unread, y)
    if place is not None:
        if feature_names is not None and len(feature_names) == len(unread.columns):
            feature_names = [name for i, name in enumerate(feature_names) if i != place]
        unread = unread.without(place)
    width = len(unread.columns)
    if not 1 <= width <= MAX_COLUMNS:
        raise ValueError(f"`x` must have from 1 to {MAX_COLUMNS} columns. It has {width}.")
    if unread.keys is not None:
        unread.named(unread.keys)  # which refuses a name that repeats
    default_names = unread.keys or column_symbols(width)
    names = symbols(default_names if feature_names is None else feature_names, width)

    codes: Codes = {text: index for index, text in enumerate(classes)}
    answers, kind, _ = read_column("`y`", y, codes)
    class_texts = list(codes) if kind == Kind.CATEGORY else None
    titles = unread.keys or (range(width) if feature_names is None else feature_names)
    read, origins, unreadable = _read_columns(unread, titles, codes)
    if len(read[0].values) != len(answers):
        raise ValueError(f"`x` has {len(read[0].values)} rows, but `y` has {len(answers)}.")
    return Examples(
        table=Table([column.values for column in read], [column.kind for column in read]),
        answers=answers,
        rows=np.arange(len(answers)),
        kind=kind,
        classes=class_texts,
        zone=columns.zone_of(y) if kind == Kind.DATE else None,
        span=columns.span_in(y) if kind == Kind.DATE else None,
        names=names,
        keys=unread.keys,
        origins=origins,
        codes=codes,
        unreadable=unreadable,
    )


def answered(examples: Examples, fewest_rows: int) -> Examples:
    """Those that have an answer, with the rounding that it shows."""
    has_answer = ~gaps_in(examples.answers)
    _check_answers(examples, examples.answers[has_answer], fewest_rows)
    examples = examples if has_answer.all() else examples.take(has_answer)
    answers = examples.answers
    if examples.kind == Kind.CATEGORY:
        return replace(examples, answers=answers.astype("int64"))
    if examples.kind == Kind.NUMBER and np.isin(answers, (0, 1)).all():
        return replace(examples, answers=answers.astype(bool))
    return replace(examples, precision=Precision.shown_by(answers).with_the_step_of(answers))


def with_clocks(examples: Examples) -> Examples:
    """With a last column of local times for each one of dates with a zone."""
    table, keys = examples.table, examples.keys
    clocks = {
        i: columns.local_times(table.columns[i], origin.zone)
        for i, origin in enumerate(examples.origins)
        if origin.zone is not None and not gaps_in(table.columns[i]).any()
    }
    clocks = {i: times for i, times in clocks.items() if (times != table.columns[i]).any()}
    if keys is None or not clocks:
        return examples
    return replace(
        examples,
        table=replace(
            table,
            columns=[*table.columns, *clocks.values()],
            kinds=[*table.kinds, *[Kind.DATE] * len(clocks)],
            clocks={i: place for place, i in enumerate(clocks, table.width)},
        ),
        names=[*examples.names, *(sympy.Symbol(f"local_{examples.names[i]}") for i in clocks)],
        keys=[*keys, *(f"local_{keys[i]}" for i in clocks)],
        origins=[*examples.origins, *(replace(examples.origins[i], is_clock=True) for i in clocks)],
    )


def with_amounts(examples: Examples, indices: Iterable[int]) -> tuple[Examples, list[int]]:
    """With numbers in those of these columns whose texts all spell one; and their indices."""
    table, texts = examples.table, list(examples.codes)
    values, kinds, converted = list(table.columns), list(table.kinds), []
    keys = {examples.origins[i].key for i in indices}  # in a log, of the row before too
    for i, origin in enumerate(examples.origins):
        if not (origin.is_plain_text and origin.key in keys):
            continue
        is_present = ~gaps_in(values[i])
        codes, places = np.unique(values[i][is_present].astype(int), return_inverse=True)
        matches = [_AMOUNT.fullmatch(texts[code]) for code in codes]
        amounts = np.array([float(match[1].replace(",", "")) for match in matches if match])
        if len(amounts) == len(codes):
            values[i], kinds[i] = np.full(len(table), np.nan), Kind.NUMBER
            values[i][is_present] = amounts[places]
            converted.append(i)
    return replace(examples, table=replace(table, columns=values, kinds=kinds)), converted


def _read_columns(
    unread: Unread, titles: Sequence[Hashable], codes: Codes
) -> tuple[list[Column], list[Origin], list[str]]:
    read: dict[int, Column] = {}
    origins, unreadable = [Origin(str(title)) for title in titles], []
    for i, (title, values) in enumerate(zip(titles, unread.columns, strict=True)):
        try:
            column = read_column(column_title(title), values, codes)
        except ValueError as error:
            unreadable.append(str(error))
            continue
        read[i], origins[i] = _with_its_origin(column, values, str(title), codes)
        if column.kind == Kind.CATEGORY and (text := _figures_in(column.values, codes)):
            unreadable.append(
                f"{column_title(title)} holds numbers or dates as text, such as {text!r:.40}. "
                "Convert or drop it."
            )
    if not read:
        raise ValueError(unreadable[0])
    check_lengths([column.values for column in read.values()])
    blank = Column(np.full(len(next(iter(read.values())).values), np.nan), Kind.NUMBER, True)
    return [read.get(i, blank) for i in range(len(titles))], origins, unreadable


def _with_its_origin(column: Column, values: Any, key: str, codes: Codes) -> tuple[Column, Origin]:
    """Whole numbers in a categorical dtype are codes."""
    if column.kind == Kind.DATE:
        return column, Origin(key, columns.zone_of(values))
    order = columns.order_of_categories(values)
    if order is None:
        return column, Origin(key, is_plain_text=column.kind == Kind.CATEGORY)
    if column.kind == Kind.CATEGORY:
        in_order = coded(np.array(order, object), codes).astype(int).tolist()
        return column, Origin(key, order=() if column.has_gaps else tuple(in_order))
    present = column.values[~gaps_in(column.values)]
    if column.kind != Kind.NUMBER or (present % 1).any() or np.abs(present).max(initial=0) > 2**53:
        return column, Origin(key)
    has_ranks = not column.has_gaps and np.abs(order).max(initial=0) < 2**23
    origin = Origin(key, is_coded=True, order=tuple(map(int, order)) if has_ranks else ())
    return column._replace(kind=Kind.CATEGORY), origin


def _figures_in(column: np.ndarray, codes: Codes) -> str | None:
    """One of a column's texts, if it has many and nearly all look like numbers or dates."""
    some = np.unique(column[~gaps_in(column)][:1000]).astype(int)
    if len(some) <= _MANY_TEXTS:
        return None
    texts = list(codes)
    figures = [texts[code] for code in some[:100] if _FIGURES.fullmatch(texts[code][:40].strip())]
    return figures[0] if len(figures) >= 0.9 * len(some[:100]) else None


def _check_answers(examples: Examples, answers: np.ndarray, fewest: int) -> None:
    rows, classes = len(examples.answers), examples.classes
    if rows and not len(answers):
        raise ValueError("`y` is missing in every row.")
    if len(answers) < fewest:
        others = f" In the other {rows - len(answers)}, `y` is missing." * (len(answers) < rows)
        if examples.before is not None:
            others = " A row of a log counts if it and the row before have answers."
        raise ValueError(
            f"Too few rows: `learn_rule` needs at least {fewest}, not {len(answers)}.{others}"
        )
    if answers.min() == answers.max():
        value = repr(classes[int(answers[0])]) if classes else answers[0]
        raise ValueError(f"`y` has only one class: it is {value} in every row.")
    if classes and len(classes) > MAX_CLASSES:
        raise ValueError(
            f"`y` holds text with {len(classes):,} different values, such as {classes[0]!r:.40}, "
            f"and the limit is {MAX_CLASSES} classes. If they are numbers or dates, convert them."
        )
