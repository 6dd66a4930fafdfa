"""The columns that a rule was learned from, and how a new table is read into them."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy

from keras_nsr._core.columns import changed_by_cast, check_zone, local_times
from keras_nsr._core.symbols import columns as column_symbols
from keras_nsr.harden.inputs import Header
from keras_nsr.rules.examples import Examples, Origin
from keras_nsr.rules.table import Codes, Unread, check_lengths, column_title, read_column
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
        origins: Where the columns come from. Versions before 0.3.0 did not record that.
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
    origins: Sequence[Origin] = ()

    @staticmethod
    def of(examples: Examples, needed: Iterable[int]) -> "Schema":
        columns, kinds = examples.table.columns, examples.table.kinds
        needed = sorted(needed)
        has_gaps = [gaps_in(column).any() for column in columns]
        complete = [i for i, kind in enumerate(kinds) if kind != Kind.CATEGORY and not has_gaps[i]]
        complete = [i for i in complete if not examples.origins[i].is_clock]
        taken = sorted({*needed, *complete}) or [0]
        stand_in = columns[taken[0]]  # for those that the model does not take

        origins = examples.origins
        categories = [i for i in needed if kinds[i] == Kind.CATEGORY]
        levels = {i: np.union1d(columns[i], origins[i].order) for i in categories}
        seen = {code for i in levels if not origins[i].is_coded for code in levels[i].tolist()}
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
            origins=origins,
        )

    def origin(self, index: int) -> Origin:
        return self.origins[index] if self.origins else Origin(self.labels[index])

    def parameters(self) -> list[int]:
        """The columns that printed code takes: the user's, and any local times that it reads."""
        indices = range(len(self.names))
        return [i for i in indices if i in self.needed or not self.origin(i).is_clock]

    def tensor_names(self, keys: Sequence[str]) -> list[str]:
        """A column's own name may not be a valid one for a tensor."""
        is_plain = all(key.isascii() and key.isidentifier() and key[0].isalpha() for key in keys)
        return list(keys) if is_plain else [f"x{i}" for i in range(len(keys))]

    def sequence_key(self, index: int) -> str:
        """The name that a column shares with its value in the row before."""
        origin = self.origin(index)
        return f"local_{origin.key}" if origin.is_clock else origin.key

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
            if not self.origin(i).is_coded
        }

    def known(self, index: int) -> dict[str, int]:
        """For a needed column of categories, the number of each."""
        codes = self.levels[index][~gaps_in(self.levels[index])].astype(int).tolist()
        texts = self.texts().get(self.names[index], {})
        return {texts.get(code, str(code)): code for code in codes}

    def header(self, indices: Sequence[int]) -> Header:
        """For an input of the rule's model that has these columns."""
        names = self.labels
        dates = [i for i in indices if self.kinds[i] == Kind.DATE and self.origins]
        zones = {i: self.origin(i).zone is not None and not self.origin(i).is_clock for i in dates}
        return Header(
            names=[names[i] for i in indices],
            categories={names[i]: self.known(i) for i in indices if i in self.levels},
            times=[names[i] for i in indices if self.kinds[i].is_time],
            has_zones={names[i]: zones[i] for i in dates if i in self.needed},
        )

    def header_of_a_sequence(self, key: str, index: int) -> Header:
        """It has no names, as it is given no frames. Of the answers, only the first is real."""
        is_checked = index in self.levels and not self.origin(index).is_before
        return Header([key], {key: self.known(index)}) if is_checked else Header()

    def model_dtypes(self) -> list[np.dtype]:
        """An array has one for all its columns."""
        return self.dtypes if self.keys else [np.result_type(*self.dtypes)] * len(self.dtypes)

    def needed_of(self, columns: Columns | dict[int, np.ndarray]) -> list[np.ndarray]:
        """With zeros in place of the others."""
        rows = len(columns[(self.needed or [0])[0]])
        zeros = {dtype: np.zeros(rows, dtype) for dtype in set(self.dtypes)}
        return [columns[i] if i in self.needed else zeros[d] for i, d in enumerate(self.dtypes)]

    def read(
        self,
        x: Unread,
        rows: np.ndarray | None = None,
        before: np.ndarray | None = None,
        skipped: int | None = None,
    ) -> list[np.ndarray]:
        """As `needed_of`, for a new table.

        Args:
            x: The table.
            rows: The indices of the rows that are wanted, if not all.
            before: In a log, those of the rows before them.
            skipped: The index of a column that is left as zeros.

        Raises:
            ValueError: For a column that is missing or unreadable, or has a new category or gap.
        """
        indices = [i for i in self.needed if i != skipped]
        given = dict(zip(indices, self._matched(x, indices), strict=True)) if indices else {}
        columns = {
            i: self._read_column(i, values, before if self.origin(i).is_before else rows)
            for i, values in given.items()
        }
        count = len(x.columns[0] if rows is None else rows)
        if columns:
            check_lengths(list(columns.values()))
            count = len(next(iter(columns.values())))
        zeros = {dtype: np.zeros(count, dtype) for dtype in set(self.dtypes)}
        return [columns.get(i, zeros[dtype]) for i, dtype in enumerate(self.dtypes)]

    def is_readable(
        self, x: Unread, rows: np.ndarray, before: np.ndarray, skipped: int
    ) -> np.ndarray:
        """For each of the `rows`, whether `read` would find no new gap or category in it."""
        indices = [i for i in self.needed if i != skipped]
        is_readable = np.ones(len(rows), bool)
        for i, values in zip(indices, self._matched(x, indices), strict=True):
            column = read_column(self._title(i), values, self._codes_for(i)).values
            column = column[before if self.origin(i).is_before else rows]
            is_known = np.isin(column, self.levels[i]) if i in self.levels else True
            is_readable &= np.where(gaps_in(column), i in self.with_gaps, is_known)
        return is_readable

    def _codes_for(self, index: int) -> Codes | None:
        """A copy, as reading a column of text adds its new texts."""
        is_text = self.kinds[index] == Kind.CATEGORY and not self.origin(index).is_coded
        return dict(self.codes) if is_text else None

    def read_sequence(
        self, x: Unread, index: int, rows: np.ndarray, is_first: np.ndarray
    ) -> np.ndarray:
        """One column of logs. A step that the rule does not read gets another step's value."""
        key, places = self.sequence_key(index), np.arange(len(rows))
        lags = {self.origin(i).is_before for i in self.needed if self.sequence_key(i) == key}
        if len(lags) == 1 and not is_first.all():
            is_last = np.roll(is_first, -1)
            places = places - is_last if lags.pop() else places + is_first
        (values,) = self._matched(x, [index])
        return self._read_column(index, values, rows[places])

    def _matched(self, x: Unread, indices: Sequence[int]) -> list[Any]:
        """By name, unless the rule is from an array and `x` has none of its names."""
        names = self.labels
        if x.keys is not None and (self.keys or set(x.keys) & set(names)):
            return x.named([self.origin(i).key if self.keys else names[i] for i in indices])
        own = [self.origin(i).key for i in range(len(names)) if not self.origin(i).is_clock]
        if len(x.columns) != len(own):
            raise ValueError(f"The rule takes {len(own)} columns. `x` has {len(x.columns)}.")
        has_names = x.keys is not None and not all(key.isdecimal() for key in x.keys)
        if has_names and self.names != column_symbols(len(names)):
            warnings.warn(
                f"`x` has none of the columns {names}, so its own are matched by position.",
                stacklevel=4,
            )
        return [x.columns[i if i < len(own) else own.index(self.origin(i).key)] for i in indices]

    def _title(self, index: int) -> str:
        return column_title(self.origin(index).key if self.keys else self.labels[index])

    def _read_column(self, index: int, values: Any, rows: np.ndarray | None) -> np.ndarray:
        origin, title = self.origin(index), self._title(index)
        codes = self._codes_for(index)
        column, kind, has_gaps = read_column(title, values, codes)
        if rows is not None and rows.max(initial=-1) >= len(column):
            raise ValueError(f"{title} has only {len(column)} rows.")
        rows = np.arange(len(column)) if rows is None else rows
        column = column[rows]
        gaps = gaps_in(column) & has_gaps
        if gaps.any() and index not in self.with_gaps:
            raise ValueError(
                f"{title} has a missing value or NaN in row {rows[gaps.argmax()]}, and the "
                "rule was learned without any. Drop or fill such rows first."
            )
        if index in self.levels and (is_new := ~gaps & ~np.isin(column, self.levels[index])).any():
            value, row = column[is_new.argmax()].item(), rows[is_new.argmax()]
            if codes is not None and kind == Kind.CATEGORY:
                value = next(text for text, code in codes.items() if code == value)
            raise ValueError(f"{title} has {value!r:.40} in row {row}, a category that is new.")
        if not gaps.all():
            self._check_kind(index, kind, values)
        return local_times(column, origin.zone) if origin.is_clock and origin.zone else column

    def _check_kind(self, index: int, kind: Kind, values: Any) -> None:
        origin, title = self.origin(index), self._title(index)
        learned = Kind.NUMBER if origin.is_coded else self.kinds[index]
        if kind != learned and not (
            kind.is_time and learned.is_time and not self.tells_times_apart
        ):
            what = "text" if learned == Kind.CATEGORY else f"{learned.value}s"
            raise ValueError(f"{title} holds {kind.value}s, but the rule was learned from {what}.")
        if kind == Kind.DATE and self.origins:
            check_zone(title, values, had_one=origin.zone is not None)

    def refuse_gaps(self, columns: Columns, place: int, row: int) -> None:
        """For a place in the columns that has no answer, which is that row of the user's table."""
        for i in self.with_gaps:
            if gaps_in(columns[i])[place]:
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
        return list(map(self.in_dtype, map(str, self.names), columns, self.model_dtypes()))

    def in_dtype(self, name: str, column: np.ndarray, dtype: np.dtype) -> np.ndarray:
        _check_integers(name, column, dtype)
        return column.astype(dtype)


def _check_integers(name: str, column: np.ndarray, dtype: np.dtype) -> None:
    if "i" not in (column.dtype.kind, dtype.kind) or not changed_by_cast(column, dtype).any():
        return
    if (column % 1).any():
        raise ValueError(f"Column '{name}' holds fractions, but `model` takes integers.")
    raise ValueError(
        f"Column '{name}' holds integers that `model`'s {dtype} input would round. Use `predict`, "
        "or learn from a data frame or a dict, whose columns stay apart."
    )
