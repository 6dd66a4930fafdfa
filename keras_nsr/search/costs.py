"""What it costs to put a rule's mistakes right."""

from typing import TypeVar

import numpy as np
from scipy.special import xlogy

Counts = TypeVar("Counts", float, np.ndarray)


def label_cost(ones: Counts, zeros: Counts) -> Counts:
    """The cost of saying which of some rows are the ones, such as a rule's mistakes."""
    ones, zeros = np.maximum(ones, 0), np.maximum(zeros, 0)
    return xlogy(ones + zeros, ones + zeros) - xlogy(ones, ones) - xlogy(zeros, zeros)


def mistakes_cost(mistakes: Counts, rows: float) -> Counts:
    """The cost of naming the wrong rows. It goes on rising where they are the majority."""
    capped = np.minimum(mistakes, rows / 2)
    return label_cost(capped, rows - capped) + mistakes - capped
