"""Examples of a function that only compares and moves numbers. They are kept as ranks."""

import numbers
import reprlib
from collections.abc import Callable, Sequence

import numpy as np

from keras_nsr.mrcn.estimate.data.dataset import Batch, Dataset
from keras_nsr.mrcn.estimate.data.oracle import Oracle, call_text

_LARGEST_POWER = 15  # of ten
_MOST_ITEMS = 500
_FEW_VALUES = 3
_KINDS = 8  # of rows, in turn. Those that are not named here are shuffled
_SORTED, _REVERSED, _FEW, _TIED = 0, 1, 2, 4
_ELSEWHERE = (
    "A value machine only compares numbers and moves them. To learn sums, counts and thresholds, "
    "use `ProgramCell`. For digits, pass `symbols=10`."
)


class ValueOracle(Oracle):
    """From ranks to ranks. The function gets new numbers each time, in the order of the ranks."""

    takes = gives = "numbers"

    def __init__(self, function: Callable[..., Sequence[float]], rng: np.random.Generator) -> None:
        super().__init__(function)
        self._rng = rng

    def probe(self, x: np.ndarray) -> np.ndarray:
        """The answers to `x`, once they are known to depend on nothing but the order."""
        for row in x:
            first, second = (self._numbers(row.max() + 1) for _ in range(2))
            if self._ranks_given(row, first) != self._ranks_given(row, second):
                raise ValueError(
                    "`function` is not deterministic, or depends on more than the order of its "
                    f"numbers: {call_text(first[row])} and {call_text(second[row])} pick "
                    f"different items. {_ELSEWHERE}"
                )
        return self.answers(x)

    def _answer(self, row: np.ndarray) -> list[int]:
        return self._ranks_given(row, self._numbers(row.max() + 1))

    def _numbers(self, count: int) -> np.ndarray:
        """Rising integers or floats, of any size, and with zero anywhere among or beside them."""
        rng = self._rng
        largest_gap = max(2, 10 ** int(rng.integers(_LARGEST_POWER + 1)) // int(count))
        whole = rng.integers(1, largest_gap, count, endpoint=True).cumsum()
        whole -= rng.integers(-whole[-1] // 2, 3 * whole[-1] // 2, endpoint=True)
        return whole if rng.random() < 0.5 else whole * 0.7 ** rng.integers(1, 40)

    def _ranks_given(self, row: np.ndarray, by_rank: np.ndarray) -> list[int]:
        lists = by_rank[row]
        answer = self._called(lists)
        rank_of = dict(zip(lists.ravel().tolist(), row.ravel().tolist(), strict=True))
        for item in answer:
            if not isinstance(item, numbers.Real) or item not in rank_of:
                raise ValueError(
                    f"{call_text(lists)} gave {reprlib.repr(item)}, which is not in its input. "
                    + _ELSEWHERE
                )
        return [rank_of[item] for item in answer]


class Orderings(Dataset):
    """Inputs are ranks from 0, without gaps. None is held out, as the numbers are always new."""

    def __init__(
        self,
        function: Callable[..., Sequence[float]],
        columns: int,
        lengths: list[int],
        shorter: bool,
        rng: np.random.Generator,
    ) -> None:
        oracle, ranks = ValueOracle(function, rng), columns * lengths[-1]
        _check_size(ranks)
        super().__init__(oracle, columns, lengths, ranks, shorter, rng, _check_size)

    def varied(self, n: int, rows: int) -> np.ndarray:
        """Of each eight, one is sorted, one reversed, two have ties, and the others have none."""
        size = self.columns * n
        x = self.rng.permuted(np.tile(np.arange(size), (rows, 1)), axis=1)
        x[_FEW::_KINDS] = self.rng.integers(_FEW_VALUES, size=x[_FEW::_KINDS].shape)
        x[_TIED::_KINDS] = self.rng.integers(size, size=x[_TIED::_KINDS].shape)
        x = np.array([np.unique(row, return_inverse=True)[1] for row in x], "int32")
        x = x.reshape(rows, self.columns, n)
        x[_SORTED::_KINDS].sort()
        x[_REVERSED::_KINDS, :, ::-1].sort()
        return x

    def is_shuffled(self, rows: int) -> np.ndarray:
        """Which of so many varied rows are distinct numbers in a random order."""
        return ~np.isin(np.arange(rows) % _KINDS, (_SORTED, _REVERSED, _FEW, _TIED))

    def extreme(self, n: int, rows: int) -> np.ndarray:
        return self.varied(n, rows)

    def training(self, n: int, rows: int) -> Batch:
        return self._labelled(self.varied(n, rows))


def _check_size(items: int, _: int = 0) -> None:
    if items > _MOST_ITEMS:
        raise ValueError(
            f"At `lengths`, `function` takes or gives {items:,} items, and the limit is "
            f"{_MOST_ITEMS}. Use shorter ones: a machine learned on short lists runs on long ones."
        )
