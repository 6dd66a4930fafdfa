"""How a sort reads in a formula. Its `key` is a number that rises, or a condition on two rows."""

from collections.abc import Sequence
from typing import Any

import sympy

from keras_nsr._core.symbols import is_boolean


class Rank(sympy.Function):
    """`Rank(key, places)` is a row's place in its list, from 0."""

    def _sympystr(self, printer: Any) -> str:
        return f"rank({_ordering(self.args[0], printer)})"


class Sorted(sympy.Function):
    """`Sorted(value, key, places)` is a value, or a tuple of them, for each of the first places."""

    def _sympystr(self, printer: Any) -> str:
        value, key, places = self.args
        cut = f"[:{places}]" if places.is_finite else ""
        return f"sorted({printer.doprint(value)}, {_ordering(key, printer)}){cut}"


def _ordering(key: sympy.Basic, printer: Any) -> str:
    return f"{'before' if is_boolean(key) else 'key'}={printer.doprint(key)}"


def as_one_sort(row: Sequence[sympy.Basic]) -> list[sympy.Basic]:
    """Columns that are all sorted alike, as one sort of their tuple. Others stay as they are."""
    are_alike = all(isinstance(x, Sorted) and x.args[1:] == row[0].args[1:] for x in row)
    if len(row) < 2 or not are_alike:
        return list(row)
    return [Sorted(sympy.Tuple(*(x.args[0] for x in row)), *row[0].args[1:])]
