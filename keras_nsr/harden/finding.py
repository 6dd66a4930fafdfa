"""Whether a hardened model fits its labels: exactly, up to their rounding, or up to their noise."""

from typing import Any, NamedTuple

import numpy as np
from keras import tree

from keras_nsr.harden.labels import Comparison, Labels, Misfit, compare, misfit
from keras_nsr.search.noise import is_noise, is_rounding

# Errors beyond this share of the labels' spread are never taken for noise, as a formula that
# explains little, such as a constant for a parity, leaves errors that nothing simple predicts.
_MOST_NOISE = 0.25
_BESIDE_THE_SOFT = 1.1  # times the soft model's error, which has fitted a little of the noise
_MOST_COLUMNS = 64  # of one input. A wider one, such as an image, is not searched for clues
_MOST_LABELS = 20_000
_NEGLIGIBLE = 1e-3  # of the largest weight


class Finding(NamedTuple):
    """How a hardened model stands to its labels.

    Attributes:
        hard: Its misfit. No label is wrong if all are its outputs, rounded.
        soft: That of the soft model.
        fits: Whether no label is wrong, or its errors are the labels' noise.
    """

    hard: Misfit
    soft: Misfit
    fits: bool

    def shortfall(self) -> str:
        """For a message whose subject is the hardened model."""
        return (
            f"gets {percent(self.hard.share_wrong)} of the labels wrong. Its mean error is "
            f"{self.hard.mean_error:.3g}, and that of the soft model is {self.soft.mean_error:.3g}."
        )


def percent(share: float) -> str:
    return f"{share:.2%}" if share >= 1e-4 else f"{100 * share:.1g}%"


def finding_of(outputs: Any, soft_outputs: Any, labels: list[Labels], x: Any) -> Finding:
    """For the outputs that the two models give for `x`."""
    hard, soft = misfit(outputs, labels), misfit(soft_outputs, labels)
    triples = zip(tree.flatten(outputs), tree.flatten(soft_outputs), labels, strict=True)
    compared = [_Output(*triple, x) for triple in triples]
    missed = [output for output in compared if not output.is_right()]
    if not missed:
        return Finding(hard._replace(share_wrong=0.0), soft, fits=True)
    return Finding(hard, soft, fits=all(output.has_only_noise() for output in missed))


def _is_a_table(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.ndim == 2 and x.shape[1] <= _MOST_COLUMNS


class _Output:
    """One output of a hardened model, beside the soft one's and the labels."""

    def __init__(self, hard: np.ndarray, soft: np.ndarray, labels: Labels, x: Any) -> None:
        self.hard, self.soft = compare(hard, labels), compare(soft, labels)
        self.is_table = all(map(_is_a_table, tree.flatten(x)))
        self.places = np.flatnonzero(self.hard.weights > _NEGLIGIBLE * self.hard.weights.max())
        self.predicted = self._flat(np.ma.getdata(hard))
        self.labels = self._flat(labels.values)
        self._x = x

    def _flat(self, array: np.ndarray) -> np.ndarray:
        """A number for each label that counts. Of the scores of classes, the best one's index."""
        if array.ndim > self.hard.weights.ndim:
            array = array.argmax(axis=-1)
        return array.ravel()[self.places]

    def is_right(self) -> bool:
        """Up to the rounding that the labels show."""
        if not self._flat(self.hard.wrong).any():
            return True
        if not self.hard.are_values or not np.isfinite(self.hard.errors).all():
            return False
        return is_rounding(self.predicted, self.labels, self._inputs_at(self.places))

    def has_only_noise(self) -> bool:
        errors, soft_errors = self._errors(self.hard), self._errors(self.soft)
        limit = min(_MOST_NOISE * self._spread(), _BESIDE_THE_SOFT * soft_errors.mean())
        if not errors.mean() <= limit:
            return False
        # Only a table shows all that an answer depends on, and so which rows are equal.
        if np.median(errors) == 0 and not self.is_table:
            return False
        if self.hard.are_values:
            errors = np.copysign(errors, self.labels - self.predicted.astype("float64"))
        rows = slice(None, None, -(-len(errors) // _MOST_LABELS))
        return is_noise(errors[rows], self.predicted[rows], self._inputs_at(self.places[rows]))

    def _errors(self, comparison: Comparison) -> np.ndarray:
        """For verdicts and classes, 1 for each mistake."""
        sizes = comparison.errors if self.hard.are_values else 1.0
        return self._flat(np.where(comparison.wrong, sizes, 0.0))

    def _spread(self) -> float:
        """The mean error of the best constant answer."""
        if self.hard.are_values:
            return float(np.abs(self.labels - np.median(self.labels)).mean())
        return 1 - np.unique(self.labels, return_counts=True)[1].max() / len(self.labels)

    def _inputs_at(self, places: np.ndarray) -> np.ndarray:
        """For each of these labels: its step and unit, and the inputs of its step or its row."""
        shape = self.hard.weights.shape
        index = np.unravel_index(places, shape)
        columns: list[np.ndarray] = [np.zeros((len(places), 0))]
        columns += [axis[:, None] for axis in index[1:] if axis.any()]
        for array in tree.flatten(self._x):
            if isinstance(array, np.ndarray) and len(array) == shape[0]:
                is_by_step = array.ndim > 2 and array.shape[:2] == shape[:2]
                shared_axes = 2 if is_by_step else 1
                if np.prod(array.shape[shared_axes:]) <= _MOST_COLUMNS:
                    columns.append(array[index[:shared_axes]].reshape(len(places), -1))
        return np.concatenate(columns, axis=1, dtype="float64")
