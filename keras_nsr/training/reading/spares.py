"""Puts a numeral's spare symbols to use, as two kinds of input may have fallen on one symbol.

A spare symbol gets a value that the others leave out, and starts as a twin of its neighbour. The
labels' likelihood then parts the two, or lets one fall out of use again.
"""

from collections.abc import Mapping
from typing import TypeAlias

import keras
import numpy as np

from keras_nsr.harden.labels import labels_for, misfit, outputs_of
from keras_nsr.layers.symbols.readers import Numeral
from keras_nsr.training.data import Data

Uses: TypeAlias = Mapping[Numeral, np.ndarray]  # how often each has read each of its symbols

_MOSTLY_WHOLE = 0.75  # the share of the whole numbers in their range that the values must cover
_SAME_ERROR = 1.05


def only_order_matters(program: keras.Model, data: Data, uses: Uses) -> bool:
    """Whether the program fits its labels as well on other values in the same order."""
    values = {numeral: numeral.values.numbers() for numeral in uses}
    labels = labels_for(program, outputs_of(program, data.x), data.y, data.sample_weight)

    def error_with(tables: Mapping[Numeral, np.ndarray]) -> float:
        for numeral, table in tables.items():
            numeral.values.set_numbers(table)
        return misfit(outputs_of(program, data.x), labels).mean_error

    ranks = ranks_of(uses)
    others = ({numeral: ranks[numeral] ** power for numeral in uses} for power in (1, 2))
    worst = max(map(error_with, others))
    return worst <= _SAME_ERROR * error_with(values)


def ranks_of(uses: Uses) -> dict[Numeral, np.ndarray]:
    """Of each symbol's value, among all that are in use."""
    in_use = [numeral.values.numbers()[counts > 0] for numeral, counts in uses.items()]
    distinct = np.unique(np.concatenate(in_use))
    return {x: np.searchsorted(distinct[:-1], x.values.numbers()).astype(float) for x in uses}


def give_values(uses: Uses, labels: np.ndarray, is_an_order: bool) -> None:
    """An order has room between any two values. Otherwise a run of whole numbers may have gaps."""
    ranks = ranks_of(uses)
    for numeral, counts in uses.items():
        values = 2 * ranks[numeral] if is_an_order else numeral.values.numbers()
        found, spare = np.unique(values[counts > 0]), np.flatnonzero(counts == 0)
        gaps = _after_the_commonest(values, counts) if is_an_order else _gaps(found, labels)
        values[spare] = np.resize([*gaps, *found], len(spare))
        numeral.values.set_numbers(values)

        twins, models = spare[: len(gaps)], np.arange(numeral.count)
        models[twins] = numeral.commonest_near(values[twins] - 0.5, counts)
        numeral.reader.copy_scores(numeral.reader, models, lowered=twins)


def _after_the_commonest(values: np.ndarray, uses: np.ndarray) -> np.ndarray:
    totals = np.bincount(values.astype(int), uses)
    return 1 + np.argsort(-totals)[: np.count_nonzero(totals)]


def _gaps(found: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The run may also go on to 0, or up to a number that is among the labels."""
    lowest = found[0] - (found[0] > 0)
    highest = found[-1] + (found[-1] + 1 in labels)
    is_a_run = not (found % 1).any() and len(found) >= _MOSTLY_WHOLE * (found[-1] - lowest + 1)
    return np.setdiff1d(np.arange(lowest, highest + 1), found) if is_a_run else found[:0]
