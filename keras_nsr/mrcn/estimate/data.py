"""Examples of the user's function: on symbols, split by a hash, or on numbers, kept as ranks."""

import contextlib
import hashlib
import math
import numbers
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy

from keras_nsr.complexity.fit import fit_complexity
from keras_nsr.complexity.parse import N
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.memory import PADDING

MAX_SYMBOLS = 1024  # the memory holds each symbol one-hot
CASES = 10_000  # per length, for each of validation and the final score; enough to judge 99.9%
_HELD_OUT_ONE_IN = 5
_LIST_UP_TO = 100_000  # up to this many inputs, all are listed, so that the split is exact
_PROBE_ROWS = 24  # inputs with which to try the function at a length
_SHORTER_LENGTHS = 8  # the most to add below the user's
_LONGER_LENGTHS = 4  # above the user's, only to find the output's length

# Three rows in eight draw their symbols from a Dirichlet distribution, each with one of these
# concentrations for ten symbols: a few distinct symbols, one or two, and nearly always one.
_CONCENTRATIONS = (0.3, 0.07, 0.01)
_ROW_CYCLE = 8

# For the length of the answers, as a formula in `n`.
_PERIODS = range(2, 7)  # from every second item to every sixth
_PLATEAU = 3  # sizes at which the length must have stopped rising, to count as capped


# For a function on any numbers.
_LARGEST_POWER = 15  # of ten
_MOST_ITEMS = 500
_FEW_VALUES = 3
_KINDS = 8  # of rows, in turn. Those that are not named here are shuffled
_SORTED, _REVERSED, _FEW, _TIED = 0, 1, 2, 4
_ELSEWHERE = (
    "A value machine only compares numbers and moves them. To learn sums, counts and thresholds, "
    "use `ProgramCell`. For digits, pass `symbols=10`."
)


class Batch(NamedTuple):
    """Inputs `(rows, columns, n)` and answers `(rows, length)`, padded with -1."""

    x: np.ndarray
    y: np.ndarray

    @property
    def n(self) -> np.ndarray:
        """Each row's length."""
        return (self.x[:, 0] >= 0).sum(axis=1)

    def take(self, rows: np.ndarray | slice) -> "Batch":
        return Batch(self.x[rows], self.y[rows])

    @staticmethod
    def join(batches: "Sequence[Batch]") -> "Batch":
        x = _pad_and_join([batch.x for batch in batches])
        y = _pad_and_join([batch.y for batch in batches])
        return Batch(x, y)


class Oracle:
    """A function from lists of symbols to a list of symbols, with every answer checked.

    The methods raise `ValueError` or `TypeError` if the function fails or its answer is unfit.
    """

    takes, gives = "digits", "integers"

    def __init__(self, function: Callable[..., Sequence[Any]]) -> None:
        if not callable(function):
            raise TypeError(f"`function` must be callable. Received: {reprlib.repr(function)}")
        self.function = function

    def answers(self, x: np.ndarray, length: int | None = None) -> np.ndarray:
        """For inputs `(rows, columns, n)`, the answers `(rows, length)`."""
        answers = [self._answer(row) for row in x]
        if length is None:
            length = len(answers[0])
        for row, answer in zip(x, answers, strict=True):
            if len(answer) != length:
                raise ValueError(
                    f"The output's length must depend on n only, not on the values: "
                    f"{call_text(row)} gave {len(answer)} items, where other inputs gave "
                    f"{length}. Pad the output to a fixed length."
                )
        return np.array(answers, "int32")

    def probe(self, x: np.ndarray) -> np.ndarray:
        """The answers to `x`, once they are known to repeat when asked in another order."""
        first = [self._answer(row) for row in x]
        for row, answer in zip(x[::-1], first[::-1], strict=True):
            again = self._answer(row)
            if again != answer:
                raise ValueError(
                    f"`function` is not deterministic: {call_text(row)} gave "
                    f"{reprlib.repr(answer)}, then {reprlib.repr(again)}."
                )
        return self.answers(x)

    def _answer(self, row: np.ndarray) -> list[int]:
        return _checked_symbols(self._called(row), row)

    def _called(self, row: np.ndarray) -> Sequence[Any]:
        """The function's answer, which is a list and not empty."""
        try:
            answer = self.function(*row.tolist())
        except Exception as error:
            raise ValueError(
                f"{call_text(row)} raised {type(error).__name__}: {error}. It must accept "
                f"`inputs`={len(row)} list(s) of any {self.takes}, at each of `lengths`."
            ) from error
        if isinstance(answer, np.ndarray):
            answer = answer.tolist()
        if not isinstance(answer, list | Sequence) or isinstance(answer, str):  # a list is quickest
            raise TypeError(
                f"`function` must return a list of {self.gives}, but {call_text(row)} gave "
                f"{reprlib.repr(answer)}, of type {type(answer).__name__}."
            )
        if not answer:
            raise ValueError(f"{call_text(row)} gave an empty list, so there is nothing to learn.")
        return answer


def _checked_symbols(answer: Sequence[Any], row: np.ndarray) -> list[int]:
    for kind in set(map(type, answer)) - {int}:
        if not issubclass(kind, numbers.Integral | np.bool_):
            raise TypeError(
                f"`function` must return integers, but {call_text(row)} gave "
                f"{reprlib.repr(answer)}, which holds a {kind.__name__}."
            )
    if min(answer) < 0 or max(answer) >= MAX_SYMBOLS:
        raise ValueError(
            f"`function` must return non-negative integers below {MAX_SYMBOLS}, but "
            f"{call_text(row)} gave {reprlib.repr(answer)}. Return a large number as its digits."
        )
    return list(answer)


def call_text(row: np.ndarray) -> str:
    arguments = ", ".join(map(reprlib.repr, row.tolist()))
    return f"function({arguments})"


class Dataset:
    """Examples of a function.

    Args:
        oracle: The function.
        columns: The number of lists that it takes.
        lengths: The values of `n` that the user asked for, in rising order.
        symbols: Its inputs are integers below this.
        shorter: Whether to train on lengths below `lengths` too.
        rng: The source of every random choice in the estimate.
        check_size: Gets an answer's length and the size of its alphabet, and may refuse them.

    Attributes:
        output_length: The answers' length, as a formula in `n`.
        training_lengths: Any shorter lengths at which the function also works, then `lengths`.
    """

    def __init__(
        self,
        oracle: Oracle,
        columns: int,
        lengths: list[int],
        symbols: int,
        shorter: bool,
        rng: np.random.Generator,
        check_size: Callable[[int, int], None],
    ) -> None:
        self.oracle = oracle
        self.columns = columns
        self.lengths = lengths
        self.symbols = symbols
        self.rng = rng
        self._hash_thresholds: dict[int, int] = {}

        asked = {}
        for n in lengths:  # the shortest first, so that a huge output is refused before it is made
            answers = oracle.probe(self.varied(n, _PROBE_ROWS))
            asked[n] = answers.shape[1]
            check_size(asked[n], int(answers.max()) + 1)
        below = self._try_lengths(_lengths_below(lengths[0]))
        above = self._try_lengths(range(lengths[-1] + 1, lengths[-1] + 1 + _LONGER_LENGTHS))
        self.output_length = _find_output_length(below, asked, above)

        usable = [n for n, length in below.items() if length == self.output_length_at(n)]
        self.training_lengths = [*usable, *lengths] if shorter else list(lengths)

    def output_length_at(self, n: int) -> int:
        return sizes.count(self.output_length, n)

    def varied(self, n: int, rows: int) -> np.ndarray:
        """Uniform inputs, and a share with few distinct symbols, for long carries and repeats."""
        rng = self.rng
        x = rng.integers(self.symbols, size=(rows, self.columns, n), dtype="int32")
        for first, concentration in enumerate(_CONCENTRATIONS):
            chosen = x[first::_ROW_CYCLE]
            chosen[:] = self._repetitive(len(chosen), n, concentration)

        # The most repetitive rows get one odd symbol in their run.
        runs = x[len(_CONCENTRATIONS) - 1 :: _ROW_CYCLE]
        odd_symbols = rng.integers(self.symbols, size=(len(runs), self.columns))
        places = rng.integers(n, size=len(runs))
        runs[np.arange(len(runs)), :, places] = odd_symbols
        return x

    def extreme(self, n: int, rows: int) -> np.ndarray:
        """Varied inputs, of which one is all the lowest symbol and one all the highest."""
        x = self.varied(n, rows)
        x[0] = 0
        x[1] = self.symbols - 1
        return x

    def training(self, n: int, rows: int) -> Batch:
        """Fresh examples of one length, none of them held out."""
        x = np.empty((0, self.columns, n), "int32")
        while len(x) < rows:
            more = self.varied(n, rows + rows // 3 + _ROW_CYCLE)  # spares, for those held out
            x = np.concatenate([x, more[~self._is_held_out(more)]])
        distinct, index = _distinct(x[:rows])
        return self._labelled(distinct).take(index)

    def mixed(self, rows: int) -> Batch:
        """About `rows` training examples, of all `training_lengths` alike."""
        rows_each = math.ceil(rows / len(self.training_lengths))
        batches = {}
        for n in self.training_lengths:
            try:
                batches[n] = self.training(n, rows_each)
            except (ValueError, TypeError):
                if n in self.lengths:  # a shorter one was our idea, so it is dropped
                    raise
        self.training_lengths = list(batches)
        return Batch.join(list(batches.values()))

    def held_out(self, n: int) -> Batch:
        """`CASES` different, uniformly drawn inputs; or a fifth of all, if that is fewer."""
        every = self._every_input(n)
        x = self._draw_held_out(n) if every is None else every[self._is_held_out(every)]
        return self._labelled(self.rng.permutation(x)[:CASES])

    def complete(self, n: int, most: int) -> Batch | None:
        """Every input of one length, held out or not. `None` if there are more than `most`."""
        every = self._every_input(n)
        return None if every is None or len(every) > most else self._labelled(every)

    def _labelled(self, x: np.ndarray) -> Batch:
        return Batch(x, self.oracle.answers(x, self.output_length_at(x.shape[2])))

    def _repetitive(self, rows: int, n: int, concentration: float) -> np.ndarray:
        """Inputs in which each column has its own, uneven, distribution over the symbols."""
        alpha = [concentration * 10 / self.symbols] * self.symbols  # as uneven for any alphabet
        chances = self.rng.dirichlet(alpha, (rows, self.columns))
        bounds = chances.cumsum(axis=-1)
        draws = self.rng.random((rows, self.columns, n))
        x = np.zeros(draws.shape, "int32")
        for symbol in range(self.symbols - 1):
            x += draws > bounds[..., symbol, None]
        return x

    def _draw_held_out(self, n: int) -> np.ndarray:
        """At least `CASES` different inputs."""
        x = np.empty((0, self.columns, n), "int32")
        while len(x) < CASES:
            more = self.rng.integers(self.symbols, size=(3 * CASES, self.columns, n), dtype="int32")
            x, _ = _distinct(np.concatenate([x, more[self._is_held_out(more)]]))
        return x

    def _is_held_out(self, x: np.ndarray) -> np.ndarray:
        n = x.shape[2]
        if n not in self.lengths:
            return np.zeros(len(x), bool)
        if n not in self._hash_thresholds:
            self._hash_thresholds[n] = self._hash_threshold(n)
        return _hashes(x) < self._hash_thresholds[n]

    def _hash_threshold(self, n: int) -> int:
        """The hash below which an input is held out."""
        every = self._every_input(n)
        if every is None:
            return 2**64 // _HELD_OUT_ONE_IN
        held_out = max(1, len(every) // _HELD_OUT_ONE_IN)
        return int(np.sort(_hashes(every))[held_out])

    def _every_input(self, n: int) -> np.ndarray | None:
        """`None` if there are too many to list."""
        places = self.columns * n
        if self.symbols**places > _LIST_UP_TO:
            return None
        every = np.indices([self.symbols] * places, "int32").reshape(places, -1).T
        return every.reshape(-1, self.columns, n)

    def _try_lengths(self, lengths: Iterable[int]) -> dict[int, int]:
        """The output's length at sizes that the user did not ask for, where the function works."""
        observed = {}
        for n in lengths:
            with contextlib.suppress(ValueError, TypeError):
                observed[n] = self.oracle.answers(self.varied(n, _PROBE_ROWS)).shape[1]
        return observed


def _lengths_below(shortest: int) -> list[int]:
    spaced = np.geomspace(1, shortest, _SHORTER_LENGTHS + 1).round().astype(int)
    return sorted(set(spaced.tolist()) - {shortest})


def _pad_and_join(arrays: list[np.ndarray]) -> np.ndarray:
    width = max(array.shape[-1] for array in arrays)
    padded = []
    for array in arrays:
        gaps = [(0, 0)] * (array.ndim - 1) + [(0, width - array.shape[-1])]
        padded.append(np.pad(array, gaps, constant_values=PADDING))
    return np.concatenate(padded)


def _hashes(x: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row, which is the same on every platform and in every run."""
    rows = x.astype("<u2", order="C")
    digests = [hashlib.blake2b(row, digest_size=8).digest() for row in rows]
    return np.frombuffer(b"".join(digests), "<u8")


def _distinct(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different rows, and where each row is among them."""
    _, first, index = np.unique(_hashes(x), return_index=True, return_inverse=True)
    return x[first], index


def _find_output_length(
    below: dict[int, int], asked: dict[int, int], above: dict[int, int]
) -> sympy.Expr:
    """Neighbouring sizes help to find the formula, unless the function is different there."""
    for observed in (below | asked | above, asked | above, asked):
        formula = _output_length_formula(observed)
        if formula is not None:
            return formula
    raise ValueError(f"The output's length follows no simple formula in n: {asked}.")


def _output_length_formula(observed: dict[int, int]) -> sympy.Expr | None:
    """A short formula that gives every one of `{n: the answer's length}`, if there is one."""
    for formula in _guesses(observed):
        if all(sizes.count(formula, n) == length for n, length in observed.items()):
            return formula
    return None


def _guesses(observed: dict[int, int]) -> Iterator[sympy.Expr]:
    """The simplest first."""
    smallest, largest = min(observed), max(observed)
    if len(set(observed.values())) == 1:
        yield sympy.Integer(observed[smallest])
        return

    fit = fit_complexity(list(observed), list(observed.values()))
    if fit.exact:
        yield fit.formula

    # A length with a cap, such as that of the five smallest items.
    cap = observed[largest]
    rising = {n: length for n, length in observed.items() if length < cap}
    if len(rising) >= 2 and len(observed) - len(rising) >= _PLATEAU:
        below_cap = _output_length_formula(rising)
        if below_cap is not None:
            yield sympy.Min(below_cap, cap)

    # A staircase, such as that of every second item.
    slope = (observed[largest] - observed[smallest]) / (largest - smallest)
    for period in _PERIODS:
        for rise in {math.floor(slope * period), math.ceil(slope * period)}:
            offset = max(period * length - rise * n for n, length in observed.items())
            yield sympy.floor((rise * N + offset) / period)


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
