"""Tells the noise in some labels from the errors of a wrong formula: nothing predicts noise."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree
from scipy.special import bdtrc, ndtr

from keras_nsr.search.regression import least_squares
from keras_nsr.search.values.target import Precision

_FALSE_ALARMS = 1e-3  # the chance that true noise fails one of the tests
_BINS = 32  # of each column. Small whole numbers get one each
_PAIRED_COLUMNS = 12  # up to so many, their differences are looked at too
_GROSS = 10.0  # times the median error, which for normal noise is 6.7 standard deviations
_SIZES = 16  # groups of predictions, in each of which the noise may have its own size
_FEWEST_CONFLICTS = 3
_FEWEST_ROWS = 50  # with fewer, the tests would pass any formula
_TREND = 0.1  # share of the squared rounding errors that a straight line may explain
_MOST_TIES = 0.75  # of the labels. `a/2` has half; `a + 0.5` has all, if it lacks a term of 0 or 1


def is_rounding(predicted: np.ndarray, labels: np.ndarray, inputs: np.ndarray) -> bool:
    """Whether the labels are the predictions, rounded in one way to the digits they show.

    Labels may be whole by nature, and `0.99*a` is then within a half of a small `a`. But such
    errors follow the inputs, whereas those of rounding rise and fall like the teeth of a saw.

    >>> a = np.arange(-40, 41)
    >>> is_rounding(0.37 * a, (0.37 * a).round(), a[:, None]), is_rounding(0.99 * a, a, a[:, None])
    (True, False)
    """
    precision = Precision.shown_by(labels)
    half_step = precision.half_step(labels)
    columns = _standardized(np.c_[predicted, inputs])
    for middles in (labels, labels + half_step, labels - half_step):  # to the nearest, down and up
        errors = middles - predicted.astype("float64")
        is_near = np.abs(errors) <= half_step + precision.slack(labels, predicted.dtype)
        ties = np.mean(np.abs(errors) > 0.9 * half_step)
        if is_near.all() and ties <= _MOST_TIES and not _has_a_trend(errors, columns):
            return True
    return False


def _has_a_trend(errors: np.ndarray, columns: np.ndarray) -> bool:
    design = np.column_stack([np.ones(len(errors)), columns])
    trend = errors - least_squares(design, errors, precision=1e-12).residuals
    by_chance = 3 * design.shape[1] / len(np.unique(design, axis=0))
    return bool(trend @ trend > min(_TREND + by_chance, 0.5) * (errors @ errors))


def is_noise(errors: np.ndarray, predicted: np.ndarray, inputs: np.ndarray) -> bool:
    """Whether the errors are alike in every group of rows that the inputs could pick out.

    In no group may the gross errors crowd together, or the others lean to one side. Their size may
    vary, as it does when noise grows with the reading.

    Where most labels are met, the others may be a case that the formula lacks, and that no group
    shows. They are noise only if equal rows with different labels prove that there is some.

    Args:
        errors: With their signs, and 0 for a label that is met.
        predicted: A number for each label.
        inputs: A row for each label.

    >>> rng = np.random.default_rng(0)
    >>> x, noise = rng.uniform(-1, 1, (1000, 2)), rng.normal(0, 0.1, 1000)
    >>> is_noise(noise, x[:, 0], x), is_noise(noise + 0.3 * x[:, 0] * x[:, 1], x[:, 0], x)
    (True, False)
    """
    if np.median(np.abs(errors)) == 0:
        if not _are_contradicted(errors != 0, inputs):
            return False
        is_gross = errors != 0
    else:  # a row that is listed twice is no second witness
        firsts = np.unique(np.c_[errors, predicted, inputs], axis=0, return_index=True)[1]
        errors, predicted, inputs = (part[np.sort(firsts)] for part in (errors, predicted, inputs))
        errors = errors / _typical_sizes(errors, predicted)
        is_gross = np.abs(errors) > _GROSS
    ordinary = np.where(is_gross, 0.0, errors)
    ordinary /= np.abs(ordinary).max() or 1.0
    quantities = np.stack([np.ones(len(errors)), is_gross, ordinary, ordinary**2])

    marks = np.where(is_gross, 2.0, ordinary)  # what a row's error says of its neighbours'
    sums = [_group_sums(quantities, column) for column in _clues(marks, predicted, inputs)]
    rows, gross, total, squares = np.concatenate(sums, axis=1)
    crowding = bdtrc(gross.round() - 1, rows.round().astype(int), is_gross.mean())
    leaning = 2 * ndtr(-np.abs(total) / np.sqrt(np.maximum(squares, 1e-12)))
    chances = np.concatenate([crowding, leaning])
    return len(errors) >= _FEWEST_ROWS and bool(chances.min() * len(chances) > _FALSE_ALARMS)


def _are_contradicted(is_wrong: np.ndarray, inputs: np.ndarray) -> bool:
    """Whether nearly every mistake whose row occurs again has a label that is met there."""
    _, kinds, counts = np.unique(inputs, axis=0, return_inverse=True, return_counts=True)
    is_repeated = is_wrong & (counts[kinds] > 1)
    conflicts = np.count_nonzero(is_repeated & np.isin(kinds, kinds[~is_wrong]))
    return bool(conflicts >= max(_FEWEST_CONFLICTS, 0.8 * np.count_nonzero(is_repeated)))


def _typical_sizes(errors: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """For each error, the median size of those whose predictions are about as large."""
    sizes = np.empty(len(errors))
    groups = min(_SIZES, math.ceil(len(errors) / _FEWEST_ROWS))
    for rows in np.array_split(np.argsort(np.abs(predicted), kind="stable"), groups):
        sizes[rows] = np.median(np.abs(errors[rows])) or np.abs(errors).mean()
    return sizes


def _clues(marks: np.ndarray, predicted: np.ndarray, inputs: np.ndarray) -> Iterator[np.ndarray]:
    """Columns by which the errors of a wrong formula may sort themselves."""
    yield predicted
    yield np.arange(len(marks))
    yield np.roll(marks, 1)  # in a loop, a mistake is carried on to the next step
    if not inputs.size:
        return
    yield marks[_nearest_rows(inputs)]
    yield from inputs.T
    if inputs.shape[1] <= _PAIRED_COLUMNS:
        yield from (a - b for a, b in combinations(inputs.T, 2))


def _nearest_rows(inputs: np.ndarray) -> np.ndarray:
    """For each row, the index of another like it. Equal rows name each other in a ring."""
    points, kinds = np.unique(_standardized(inputs), axis=0, return_inverse=True)
    by_kind = np.argsort(kinds, kind="stable")
    counts = np.bincount(kinds)
    firsts = np.cumsum(counts) - counts
    nearest_kinds = KDTree(points).query(points, k=[min(2, len(points))], eps=1.0)[1][:, 0]

    kinds = kinds[by_kind]
    next_equal = firsts[kinds] + (np.arange(len(kinds)) + 1 - firsts[kinds]) % counts[kinds]
    nearest = np.empty_like(by_kind)
    nearest[by_kind] = by_kind[
        np.where(counts[kinds] > 1, next_equal, firsts[nearest_kinds][kinds])
    ]
    return nearest


def _group_sums(quantities: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Each quantity's sum in each bin of the column, and in all the bins up to or from that one."""
    edges = np.unique(column)
    if len(edges) > _BINS:
        edges = np.unique(np.quantile(column, np.arange(_BINS) / _BINS, method="lower"))
    bins = np.digitize(column, edges) - 1
    sums = np.stack([np.bincount(bins, quantity) for quantity in quantities])
    return np.concatenate([sums, sums.cumsum(axis=1), sums[:, ::-1].cumsum(axis=1)], axis=1)


def _standardized(columns: np.ndarray) -> np.ndarray:
    centered = columns - np.median(columns, axis=0)
    sizes = np.abs(centered).mean(axis=0)
    return centered / np.where(sizes > 0, sizes, 1.0)
