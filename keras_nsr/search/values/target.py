"""The numbers that a rule is to give, the rounding that they show, and what a miss costs."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from keras_nsr.search.costs import label_cost
from keras_nsr.search.round_numbers import simplest_near
from keras_nsr.search.table import centered

FINE = 1e-5  # of the spread: the last digit of numbers that were merely stored
_FITTED_DIGITS = 2e-11  # of the spread: the error of a coefficient that prints as a decimal
_SHOWN_BY = 0.9  # share of the distinct values that must lie on a grid; others may be errors
_FEWEST_STEPS = 20  # of a grid in the values' range. With fewer, they are levels and no rounding
_ROUNDED_HIT = 0.3  # nats, as a rule that needs no rounding is the likelier
_IN_PLAY = 10  # times that, for a hit at the edge of the play
_NEAR_MISS = 5  # margins
_SAMPLE = 2_000
_GROUP = 8  # numbers, whose common divisor a wrong one among them spoils


@dataclass(frozen=True)
class Precision:
    """How near a rule must come to a number, to be right.

    Attributes:
        decimals: To how many the numbers seem to be rounded, if at all. Tens have -1.
        digits: Likewise, to how many significant digits.
        is_single: Whether they have been through float32.
        spread: Their median distance from their median.
        multiple: Their step, in units of their last decimal: 5 for a rounding to 0.05.
        play: A further error, of what was rounded on the way to them.
    """

    decimals: int | None = None
    digits: int | None = None
    is_single: bool = False
    spread: float = 0.0
    multiple: int = 1
    play: float = 0.0

    @staticmethod
    def shown_by(y: np.ndarray) -> "Precision":
        distinct = np.unique(y)
        distinct = distinct[np.linspace(0, len(distinct) - 1, _SAMPLE).round().astype(int)]
        distinct = np.unique(distinct)
        offsets = centered(distinct)
        spread = float(np.median(np.abs(offsets - np.median(offsets))))
        floats = Precision(is_single=_is_single(distinct), spread=spread)
        slack = floats.slack(distinct)

        def is_on_grid(steps: np.ndarray | float) -> bool:
            is_on = _off_grid(distinct, steps) <= slack
            return bool((is_on & (steps > 4 * slack)).mean() >= _SHOWN_BY)

        decimals = next((d for d in range(-6, 10) if is_on_grid(10.0**-d)), None)
        digits = next((d for d in range(2, 13) if is_on_grid(_last_digit(distinct, d))), None)
        if decimals is not None and digits is not None:
            is_coarser = _last_digit(distinct, digits) > 10.0**-decimals
            is_on = _off_grid(distinct, _last_digit(distinct, digits)) <= slack
            is_shown = is_coarser.mean() > 1 - _SHOWN_BY and is_on[is_coarser].mean() >= _SHOWN_BY
            digits = digits if is_shown else None
        rounded = replace(floats, decimals=decimals, digits=digits)
        step = 2 * np.median(rounded.half_step(distinct))
        return rounded if offsets[-1] >= _FEWEST_STEPS * step else floats

    def with_the_step_of(self, y: np.ndarray) -> "Precision":
        """With the `multiple` that nearly all of `y` shows."""
        if self.decimals is None or self.digits is not None:
            return self
        units = np.unique((y[:: max(1, len(y) // _SAMPLE)] * 10.0**self.decimals).round())
        if len(units) < _FEWEST_STEPS or np.abs(units).max() >= 2**53:
            return self
        groups = np.array_split(units.astype("int64"), len(units) // _GROUP)
        multiple = int(np.sort([np.gcd.reduce(group) for group in groups])[len(groups) // 2])
        is_shown = np.mean(units % multiple == 0) >= _SHOWN_BY
        return replace(self, multiple=multiple) if is_shown else self

    @property
    def step(self) -> Fraction | None:
        """That of their grid, if they have one."""
        if self.decimals is None or self.digits is not None:
            return None
        return self.multiple / Fraction(10) ** self.decimals

    @property
    def has_a_fine_play(self) -> bool:
        return self.play < 3 * FINE * self.spread

    def for_storage_of(self, y: np.ndarray) -> "Precision":
        """New answers may have been through float32."""
        sample = y[:: max(1, len(y) // _SAMPLE)]
        return replace(self, is_single=self.is_single or _is_single(sample))

    @property
    def eps(self) -> float:
        return float(np.finfo("float32" if self.is_single else "float64").eps)

    def unrounded(self) -> "Precision":
        """As if the numbers lay on their grid by nature."""
        return replace(self, decimals=None, digits=None, multiple=1, play=0.0)

    def slack(self, y: np.ndarray, predicted_dtype: np.dtype | None = None) -> np.ndarray:
        """The error of floats. Terms as large as the spread may have cancelled in a sum."""
        both_single = predicted_dtype == "float32"
        eps = float(np.finfo("float32").eps) if both_single else self.eps
        sizes = np.abs(y.astype("float64"))
        # A float32 may be the one rounding of a precise prediction. An offset excuses no more.
        slack = (0.5 if self.is_single and not both_single else 2) * eps * sizes
        slack += max(_FITTED_DIGITS, 32 * eps) * np.maximum(self.spread, 1e-300)
        return np.where((y % 1 == 0) & (sizes < 1 / eps), np.minimum(slack, 0.25), slack)

    def half_step(self, y: np.ndarray) -> np.ndarray:
        """With the play."""
        step = 0.0 if self.decimals is None else self.multiple * 10.0**-self.decimals
        steps = np.full(len(y), step)
        if self.digits is not None:
            steps = np.maximum(steps, _last_digit(y, self.digits) * (y != 0))
        return steps / 2 + self.play

    def is_same(self, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Up to the rounding of floats."""
        if "f" not in (predicted.dtype.kind, y.dtype.kind):
            return predicted == y
        return distance(predicted, y) <= self.slack(y, predicted.dtype)

    def is_right(self, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Up to all the rounding."""
        if "f" not in (predicted.dtype.kind, y.dtype.kind):
            return distance(predicted, y) <= self.half_step(y)
        return distance(predicted, y) <= self.slack(y, predicted.dtype) + self.half_step(y)

    def is_rounding_of(self, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Stricter and slower than `is_right`: among hundreds, 349 is no rounding of 300."""
        as_stored = self.for_storage_of(y)
        steps, slack = 2 * replace(self, play=0.0).half_step(y), as_stored.slack(y)
        while (is_too_coarse := (steps > slack) & (_off_grid(y, steps) > slack)).any():
            steps[is_too_coarse] /= 10
        is_near = distance(predicted, y) <= self.slack(y, predicted.dtype) + steps / 2 + self.play
        return self.is_right(predicted, y) & is_near


def _off_grid(y: np.ndarray, steps: np.ndarray | float) -> np.ndarray:
    """How far each number is from a multiple of its step."""
    with np.errstate(all="ignore"):
        return np.abs(y - (y / steps).round() * steps)


def _is_single(values: np.ndarray) -> bool:
    """A float32 may have been widened, or written as text and read back."""
    if values.dtype != "float64" or not (values % 1).any():
        return values.dtype == "float32"
    with np.errstate(over="ignore"):
        narrow = values.astype("float32")
    is_widened = narrow == values
    is_printed = narrow.astype(str).astype("float64") == values
    return bool(is_widened.all() or (is_printed.all() and not _are_short(values)))


def _are_short(values: np.ndarray) -> bool:
    """Whether they are rounded more coarsely than float32 is, and so print alike in any dtype."""
    has_few_digits = np.char.mod("%.6g", values).astype("float64") == values
    spacing = np.spacing(np.float32(np.median(np.abs(values))))
    has_few_decimals = values.round(math.floor(-math.log10(spacing))) == values
    return bool(has_few_digits.mean() > 0.5 or has_few_decimals.all())


def _last_digit(values: np.ndarray, digits: int) -> np.ndarray:
    """The worth of the last of so many significant digits."""
    sizes = np.abs(values.astype("float64"))
    return 10.0 ** (np.floor(np.log10(np.where(sizes > 0, sizes, 1))) + 1 - digits)


def difference(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """As float64. Large integers are subtracted first, and so stay apart."""
    with np.errstate(all="ignore"):
        rough = np.subtract(y, predicted, dtype="float64")
    if y.dtype.kind == predicted.dtype.kind == "i":
        return np.where(np.abs(rough) < 2.0**62, y - predicted, rough)
    return rough


def distance(predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Infinite where there is no prediction."""
    return np.nan_to_num(np.abs(difference(y, predicted)), nan=np.inf, posinf=np.inf)


@dataclass(frozen=True)
class Target:
    """Numbers, as int64 or float64.

    Attributes:
        values: One for each row.
        precision: That of all the rows, also in a part of them.
        margins: The largest error that is only rounding.
        stated: What it costs to state each value outright, as one of those that occur.
    """

    values: np.ndarray
    precision: Precision
    margins: np.ndarray
    stated: np.ndarray

    @staticmethod
    def of(y: np.ndarray, precision: Precision) -> "Target":
        y = y.astype("float64" if y.dtype.kind == "f" else "int64")
        margins = precision.slack(y) + precision.half_step(y)
        _, kinds, counts = np.unique(y, return_inverse=True, return_counts=True)
        written = np.log1p((np.abs(y.astype("float64")) + precision.spread) / margins)
        return Target(
            y, precision, margins, written / counts[kinds] + np.log(len(y) / counts[kinds])
        )

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray) -> "Target":
        return Target(self.values[rows], self.precision, self.margins[rows], self.stated[rows])

    def levels(self) -> tuple[np.ndarray, np.ndarray]:
        """A row for each different value, and how many rows have it. The commonest are first."""
        _, firsts, counts = np.unique(self.values, return_index=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return firsts[order], counts[order]

    def as_number(self, row: int) -> Fraction:
        """The shortest number that is this row's value, up to the rounding of floats."""
        value = self.values[row].item()
        if value % 1 == 0:
            return Fraction(value)
        return simplest_near(value, self.precision.eps * abs(value))

    def hits(self, predicted: np.ndarray) -> np.ndarray:
        return self.precision.is_right(predicted, self.values)

    def cost(self, predicted: np.ndarray) -> float:
        """That of naming the rows which the prediction misses, and of putting them right."""
        hits = self.hits(predicted)
        with np.errstate(over="ignore"):
            corrections = math.log(2) + np.log1p(distance(predicted, self.values) / self.margins)
        rounded = np.count_nonzero(hits & ~self.precision.is_same(predicted, self.values))
        if self.precision.play:  # in which the nearer hits are the likelier
            rounded = _IN_PLAY * np.sum(
                (distance(predicted, self.values) / self.margins)[hits] ** 2
            )
        misses = np.minimum(corrections, self.stated)[~hits]
        return float(misses.sum() + label_cost(len(misses), hits.sum()) + _ROUNDED_HIT * rounded)

    def saving(self, predicted: np.ndarray) -> float:
        """The nats saved on the rows that the prediction gets right, less those of naming them.

        A hit is worth little among many near misses: noise around a trend gives some by chance.
        """
        hits = self.hits(predicted)
        near_misses = ~hits & (distance(predicted, self.values) <= _NEAR_MISS * self.margins)
        odds = (_NEAR_MISS - 1) * hits.sum() / near_misses.sum() if near_misses.any() else np.inf
        saved = np.minimum(self.stated[hits], math.log1p(odds)).sum()
        spent = label_cost(hits.sum(), (~hits).sum()) + self.take(hits).cost(predicted[hits])
        return float(saved - spent)
