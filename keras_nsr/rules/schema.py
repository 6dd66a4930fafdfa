"""The columns that a rule was learned from, and how a new table is read into them."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy

from keras_nsr._core.columns import changed_by_cast
from keras_nsr._core.symbols import columns as column_symbols
from keras_nsr.harden.inputs import Header
from keras_nsr.rules.table import Codes, Examples, Unread, check_lengths, column_title, read_column
from keras_nsr.search.table import Columns, Kind, gaps_in


@dataclass(frozen=True)
class Schema:
    """Lists have an entry for each column that was given, and indices are into them.

    Attributes:
        names: As they print.
        keys: As they are in a data frame. `None` for a rule that was learned from an array.
        kinds: What their numbers stand for.
        dtypes: Those of their numbers.
        needed: The columns that the rule reads.
        taken: Those that its model takes by name: the needed, and all of complete numbers.
        with_gaps: The needed ones that had gaps.
        codes: The number of each text in the needed ones.
        levels: For each needed column of text, the codes that it had.
        tells_times_apart: False for version 0.1.0, which took every date for a duration.
    """

    names: list[sympy.Symbol]
    keys: list[str] | None
    kinds: list[Kind]
    dtypes: list[np.dtype]
    needed: list[int]
    taken: list[int]
    with_gaps: list[int] = field(default_factory=list)
    codes: Codes = field(default_factory=dict)
    levels: dict[int, np.ndarray] = field(default_factory=dict)
    tells_times_apart: bool = True

    @staticmethod
    def of(examples: Examples, needed: Iterable[int]) -> "Schema":
        columns, kinds = examples.table.columns, examples.table.kinds
        needed = sorted(needed)
        has_gaps = [gaps_in(column).any() for column in columns]
        complete = [i for i, kind in enumerate(kinds) if kind != Kind.CATEGORY and not has_gaps[i]]
        taken = sorted({*needed, *complete}) or [0]
        stand_in = columns[taken[0]]  # for those that the model does not take

        levels = {i: np.unique(columns[i]) for i in needed if kinds[i] == Kind.CATEGORY}
        seen = {code for codes in levels.values() for code in codes.tolist()}
        return Schema(
            names=examples.names,
            keys=examples.keys,
            kinds=kinds,
            dtypes=[(column if i in taken else stand_in).dtype for i, column in enumerate(columns)],
            needed=needed,
            taken=taken,
            with_gaps=[i for i in needed if has_gaps[i]],
            codes={text: code for text, code in examples.codes.items() if code in seen},
            levels=levels,
        )

    @property
    def labels(self) -> list[str]:
        """The names by which a table gives the columns."""
        return self.keys or [name.name for name in self.names]

    def kinds_by_name(self) -> dict[sympy.Symbol, Kind]:
        return {self.names[i]: self.kinds[i] for i in self.needed}

    def texts(self) -> dict[sympy.Symbol, dict[int, str]]:
        """For each needed column of text, the text of each code that it had."""
        text_of = {code: text for text, code in self.codes.items()}
        return {
            self.names[i]: {int(code): text_of[code] for code in levels[~gaps_in(levels)]}
            for i, levels in self.levels.items()
        }

    def header(self, indices: Sequence[int]) -> Header:
        """For an input of the rule's model that has these columns."""
        names = self.labels
        texts = {i: self.texts()[self.names[i]] for i in indices if i in self.levels}
        return Header(
            names=[names[i] for i in indices],
            categories={names[i]: {text: code for code, text in texts[i].items()} for i in texts},
            times=[names[i] for i in indices if self.kinds[i].is_time],
        )

    def model_dtypes(self) -> list[np.dtype]:
        """An array has one for all its columns."""
        return self.dtypes if self.keys else [np.result_type(*self.dtypes)] * len(self.dtypes)

    def needed_of(self, columns: Columns | dict[int, np.ndarray]) -> list[np.ndarray]:
        """With zeros in place of the others."""
        rows = len(columns[(self.needed or [0])[0]])
        zeros = {dtype: np.zeros(rows, dtype) for dtype in set(self.dtypes)}
        return [columns[i] if i in self.needed else zeros[d] for i, d in enumerate(self.dtypes)]

    def read(self, x: Unread, wanted: np.ndarray | None = None) -> list[np.ndarray]:
        """As `needed_of`, for a new table, or for the rows of it that `wanted` marks.

        Raises:
            ValueError: For a column that is missing or unreadable, or has a new category or gap.
        """
        if not self.needed:
            rows = len(x.columns[0]) if wanted is None else np.count_nonzero(wanted)
            return self.needed_of([np.zeros(rows)])
        pairs = zip(self.needed, self._matched(x), strict=True)
        columns = {i: self._read_column(i, values, wanted) for i, values in pairs}
        check_lengths(list(columns.values()))
        return self.needed_of(columns)

    def _matched(self, x: Unread) -> list[Any]:
        """By name, unless the rule is from an array and `x` has none of its names."""
        names = self.labels
        if x.keys is not None and (self.keys or set(x.keys) & set(names)):
            return x.named([names[i] for i in self.needed])
        if len(x.columns) != len(names):
            raise ValueError(f"The rule takes {len(names)} columns. `x` has {len(x.columns)}.")
        has_names = x.keys is not None and not all(key.isdecimal() for key in x.keys)
        if has_names and self.names != column_symbols(len(names)):
            warnings.warn(
                f"`x` has none of the columns {names}, so its own are matched by position.",
                stacklevel=4,
            )
        return [x.columns[i] for i in self.needed]

    def _title(self, index: int) -> str:
        return column_title(self.labels[index])

    def _read_column(self, index: int, values: Any, wanted: np.ndarray | None) -> np.ndarray:
        is_text, title = self.kinds[index] == Kind.CATEGORY, self._title(index)
        codes = dict(self.codes) if is_text else None
        column, kind, has_gaps = read_column(title, values, codes)
        gaps = gaps_in(column) & has_gaps
        wanted = np.ones(len(column), bool) if wanted is None else wanted
        check_lengths([column, wanted])
        if (gaps & wanted).any() and index not in self.with_gaps:
            raise ValueError(
                f"{title} has a missing value or NaN in row {(gaps & wanted).argmax()}, and the "
                "rule was learned without any. Drop or fill such rows first."
            )
        if codes is not None:
            is_new = wanted & ~gaps & ~np.isin(column, self.levels[index])
            if is_new.any():
                row = int(is_new.argmax())
                texts = {code: text for text, code in codes.items()}
                value = texts[int(column[row])] if kind == Kind.CATEGORY else column[row].item()
                raise ValueError(f"{title} has {value!r:.40} in row {row}, a category that is new.")
        if not gaps.all():
            self._check_kind(index, kind)
        return column[wanted]

    def _check_kind(self, index: int, kind: Kind) -> None:
        learned, title = self.kinds[index], self._title(index)
        if kind == learned or (kind.is_time and learned.is_time and not self.tells_times_apart):
            return
        if learned == Kind.CATEGORY:
            raise ValueError(f"{title} holds numbers, but the rule was learned from text.")
        warnings.warn(
            f"{title} holds {kind.value}s, but the rule was learned from {learned.value}s. A time "
            "counts as its nanoseconds.",
            stacklevel=6,
        )

    def refuse_gaps(self, columns: Columns, row: int) -> None:
        """For a row that has no answer."""
        for i in self.with_gaps:
            if gaps_in(columns[i])[row]:
                raise ValueError(
                    f"{self._title(i)} has a missing value or NaN in row {row}, where the rule "
                    "needs it. Drop or fill such rows first."
                )

    def with_nan_in_integers(self, columns: Columns) -> list[np.ndarray] | None:
        """As floats, if a column of integers has gaps. Only a NaN shows which answers need one."""
        if not any(
            columns[i].dtype.kind == "i" and gaps_in(columns[i]).any() for i in self.with_gaps
        ):
            return None
        return [np.where(gaps_in(column), np.nan, column) for column in columns]

    def in_model_dtypes(self, columns: Columns) -> list[np.ndarray]:
        cast = []
        for name, column, dtype in zip(self.names, columns, self.model_dtypes(), strict=True):
            _check_integers(name, column, dtype)
            cast.append(column.astype(dtype))
        return cast


def _check_integers(name: sympy.Symbol, column: np.ndarray, dtype: np.dtype) -> None:
    if "i" not in (column.dtype.kind, dtype.kind) or not changed_by_cast(column, dtype).any():
        return
    if (column % 1).any():
        raise ValueError(f"Column '{name}' holds fractions, but `model` takes integers.")
    raise ValueError(
        f"Column '{name}' holds integers that `model`'s {dtype} input would round. Use `predict`, "
        "or learn from a data frame or a dict, whose columns stay apart."
    )
