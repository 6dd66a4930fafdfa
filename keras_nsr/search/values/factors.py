"""The columns of a table as the factors from which a value's terms are made."""

from itertools import combinations

import numpy as np

from keras_nsr.search.sums import ONE, Term, column_term, is_linear, term_values
from keras_nsr.search.table import Kind, Pair, Table, centered, filled, unit_of

_ALIKE = 0.9  # the correlation of two columns whose difference is a factor of its own
_DIFFERENCES = 12
_ROWS = 2_000


class Factors:
    """A table with zeros in its gaps.

    Attributes:
        columns: As int64 or float64.
        numbers: The indices of those that hold numbers or durations, and vary.
        plain: The terms that are one column.
        multipliable: Those that may be a factor of a product. A date is one only in a difference.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.columns = [filled(column) for column in table.columns]
        usable = table.informative(Kind.NUMBER, Kind.DURATION, Kind.DATE)
        # Of two columns that say the same, an integer one keeps a sum exact.
        usable.sort(key=lambda i: self.columns[i].dtype.kind == "f")
        dates = [i for i in usable if table.kinds[i] == Kind.DATE]
        self.numbers = numbers = [i for i in usable if i not in dates]
        differences = [(b, a) for a, b in combinations(dates, 2)] + self._alike(numbers)
        pairs: list[Pair] = [(i, None) for i in numbers]
        self.plain: list[Term] = [column_term(i) for i in usable]
        pairs += differences[:_DIFFERENCES]
        self.multipliable: list[Term] = [((pair, 1),) for pair in pairs]

    def _alike(self, numbers: list[int]) -> list[tuple[int, int]]:
        """Pairs whose difference is small beside either, and so would not be found term by term."""
        if len(numbers) < 2:
            return []
        stride = max(1, len(self.table) // _ROWS)
        x = np.column_stack([centered(self.columns[i][::stride]) for i in numbers])
        covariances = np.cov((x / unit_of(x).max()).T)
        totals = np.add.outer(np.diag(covariances), np.diag(covariances))
        likeness = np.triu(2 * covariances / np.maximum(totals, 1e-300), k=1)
        order = np.argsort(-likeness, axis=None, kind="stable")
        best = order[: np.count_nonzero(likeness > _ALIKE)]
        return [(numbers[b], numbers[a]) for a, b in (divmod(i, len(numbers)) for i in best)]

    def at(self, rows: np.ndarray) -> list[np.ndarray]:
        return [column[rows] for column in self.columns]


def as_floats(term: Term, columns: list[np.ndarray], *, center: bool = False) -> np.ndarray:
    """The term's values, with 0 where it has none. With `center`, a column loses its offset."""
    if term == ONE:
        return np.ones(len(columns[0]))
    values = np.ones(len(columns[0]))
    with np.errstate(all="ignore"):
        for factor, power in term:
            exact = term_values(((factor, 1),), columns)
            if center and is_linear(term):
                return centered(exact)
            values *= exact.astype("float64") ** power
    return np.where(np.isfinite(values), values, 0.0)
