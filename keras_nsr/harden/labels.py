"""Matches labels to a model's outputs, and finds whether those fit: exactly, or up to noise."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree
from scipy.special import bdtrc, expit, softmax

from keras_nsr._core.arrays import as_arrays, spread_over
from keras_nsr._core.numerics import Tensor
from keras_nsr._core.running import in_batches, to_numpy
from keras_nsr._keras import all_layers, mask_of
from keras_nsr.search.noise import is_noise, is_rounding

_ROUNDINGS = 16  # units in the last place that a short chain of float operations may lose
_NEAR_A_VERDICT = 0.25  # outputs this close to labels of 0 and 1 are values, and no logits
# In the name of a loss, or of its class, that measures the distance between two numbers.
_DISTANCES = ("mse", "mae", "mape", "msle", "error", "huber", "cosh")

# Errors beyond this share of the labels' spread are never taken for noise, as a formula that
# explains little, such as a constant for a parity, leaves errors that nothing simple predicts.
_MOST_NOISE = 0.25
_BESIDE_THE_SOFT = 1.1  # times the soft model's error, which has fitted a little of the noise
_MOST_COLUMNS = 64  # of one input. A wider one, such as an image, is not searched for clues
_MOST_LABELS = 20_000
_NEGLIGIBLE = 1e-3  # of the largest weight

# Shares of the labels in the rows that a network reads best. Up to the first are misreadings, and
# up to the second if the other rows have so many times as many.
_MISREAD_WHEN_SURE, _MOST_MISREAD_WHEN_SURE = 0.002, 0.1
_UNSURE_TO_SURE = 3
_BY_CHANCE = 1e-3


class Labels(NamedTuple):
    """What one output of a model should give.

    Attributes:
        values: In that output's shape. Class indices lack its last axis.
        weights: Of each value. One with a weight of 0 does not count.
        are_numbers: Whether they are known to be plain numbers, even if all are 0 or 1.
    """

    values: np.ndarray
    weights: np.ndarray
    are_numbers: bool = False

    @staticmethod
    def of(values: np.ndarray) -> "Labels":
        """With equal weights."""
        return Labels(values, np.broadcast_to(1.0, values.shape))

    def take(self, rows: np.ndarray) -> "Labels":
        return self._replace(values=self.values[rows], weights=self.weights[rows])


class Misfit(NamedTuple):
    """How far outputs are from their labels. Each label counts by its weight.

    Attributes:
        share_wrong: The share of labels that are wrong. Verdicts and classes are compared as
            such, and other numbers up to the rounding of their float types.
        mean_error: The mean absolute error; for verdicts and classes, that of the probability.
    """

    share_wrong: float
    mean_error: float


class Comparison(NamedTuple):
    """One output against its labels, with an entry for each label. Masked ones count as right.

    Attributes:
        wrong: Whether the label is missed.
        errors: By how much, as in `Misfit`.
        weights: The label's weight, or 0 if it is masked.
        are_values: Whether the labels are plain numbers, and neither verdicts nor classes.
    """

    wrong: np.ndarray
    errors: np.ndarray
    weights: np.ndarray
    are_values: bool


def outputs_of(model: keras.Layer, x: Any) -> Any:
    """The model's outputs, computed eagerly. One with padded steps is a NumPy masked array."""

    def outputs_for(batch: Any) -> Any:
        with_mask = partial(_with_mask, steps=_unmasked_steps(model, batch))
        return tree.map_structure(with_mask, model(batch))

    return in_batches(outputs_for, model, x)


def _unmasked_steps(model: keras.Layer, x: Any) -> np.ndarray | None:
    """The mask of a model that starts with `Masking`. A plain `RNN` does not pass that on."""
    layers = [layer for layer in getattr(model, "layers", []) if not _is_a(layer, "InputLayer")]
    if not layers or not hasattr(layers[0], "mask_value") or not isinstance(x, np.ndarray):
        return None
    if any(getattr(layer, "go_backwards", False) for layer in layers):  # its steps are reversed
        return None
    return (x != layers[0].mask_value).any(axis=-1)


def _is_a(layer: keras.Layer, class_name: str) -> bool:
    return type(layer).__name__ == class_name  # in Keras 3 or Keras 2


def _with_mask(output: Tensor, steps: np.ndarray | None) -> Any:
    array = to_numpy(output)
    if not isinstance(array, np.ndarray):
        return array
    mask = mask_of(output)
    if mask is None and steps is not None and array.ndim > steps.ndim:
        mask = steps
    if mask is None:
        return array
    padding = ~to_numpy(mask).astype(bool)
    if padding.shape != array.shape[: padding.ndim]:
        return array
    return np.ma.array(array, mask=spread_over(array.shape, padding))


def labels_for(model: keras.Model, outputs: Any, y: Any, sample_weight: Any) -> list[Labels]:
    """As `checked_labels`, with their weights, and with what the model's loss says of them."""
    names = getattr(model, "output_names", None)
    values = [labels.values for labels in checked_labels(y, outputs, names)]
    weights = _checked_weights(sample_weight, values, outputs, names)
    return list(map(Labels, values, weights, _are_numbers(model, outputs)))


def checked_labels(y: Any, outputs: Any, names: list[str] | None = None) -> list[Labels]:
    """Reads `y`, and matches it to a model's outputs.

    Args:
        y: The labels as `fit` takes them: an array, or a list or dict for several outputs.
        outputs: What the model gives for `x`, trained or not.
        names: The model's `output_names`, which let a dict label a list of outputs.

    Returns:
        The labels of each of `tree.flatten(outputs)`.

    Raises:
        ValueError: If `y` is not finite, or its structure, length or shape does not fit.
        TypeError: If `y` or an output is not an array of numbers.
    """
    flat_outputs = tree.flatten(outputs)
    if not all(isinstance(output, np.ndarray) for output in flat_outputs):
        raise TypeError("`y` needs a model whose outputs are plain tensors.")
    if len(flat_outputs) == 1 and isinstance(y, list) and len(y) == len(flat_outputs[0]) > 1:
        y = [np.asarray(row).tolist() for row in y]  # rows, and not one array for each output
    named = _in_output_order("y", as_arrays("y", y, same_length=False), outputs, names)
    if len(named) != len(flat_outputs):
        raise ValueError(f"The model has {len(flat_outputs)} outputs, but `y` has {len(named)}.")
    pairs = zip(named, flat_outputs, strict=True)
    return [Labels.of(_in_shape(name, labels, output.shape)) for (name, labels), output in pairs]


def has_weight(sample_weight: Any) -> bool:
    """Whether any label counts."""
    return sample_weight is None or any(weights.any() for weights in tree.flatten(sample_weight))


def _checked_weights(
    sample_weight: Any, labels: list[np.ndarray], outputs: Any, names: list[str] | None
) -> list[np.ndarray]:
    """A weight for each label of each output."""
    if sample_weight is None:
        return [Labels.of(values).weights for values in labels]
    arrays = as_arrays("sample_weight", sample_weight, same_length=False)
    named = _in_output_order("sample_weight", arrays, outputs, names)
    if len(named) not in (1, len(labels)):
        raise ValueError(f"The model has {len(labels)} outputs, but {len(named)} have weights.")
    if not any(weights.any() for _, weights in named):
        raise ValueError("`sample_weight` is zero everywhere, so no label counts.")
    checked = []
    for (name, weights), values in zip(cycle(named), labels):
        if (weights < 0).any():
            raise ValueError(f"`{name}` holds a negative weight.")
        try:
            checked.append(spread_over(values.shape, weights.astype("float64")))
        except ValueError as error:
            shapes = f"has shape {weights.shape}, but the labels have shape {values.shape}"
            raise ValueError(f"`{name}` {shapes}.") from error
    return checked


def _are_numbers(model: keras.Model, outputs: Any) -> list[bool]:
    """For each output, whether its loss is a distance, unless a layer gives probabilities."""
    count = len(tree.flatten(outputs))
    losses = getattr(model, "loss", None)
    if not losses or any(map(_gives_probabilities, all_layers(model))):
        return [False] * count
    if isinstance(losses, dict):
        losses = [losses.get(key) for key in _keys(outputs, model.output_names) or losses]
    names = [str(getattr(loss, "name", loss)).lower() for loss in tree.flatten(losses)]
    are_distances = [any(word in name for word in _DISTANCES) for name in names]
    return are_distances if len(are_distances) == count else [all(are_distances)] * count


def _gives_probabilities(layer: keras.Layer) -> bool:
    """After hardening, too. A comparison then gives just 0 or 1."""
    activation = getattr(getattr(layer, "activation", None), "__name__", None)
    squashes = activation in ("sigmoid", "softmax") or _is_a(layer, "Softmax")
    return squashes and not hasattr(layer, "exact_form")


def _keys(outputs: Any, names: list[str] | None) -> list[str] | None:
    """Those of a dict with an entry for each output, in the outputs' order."""
    return sorted(outputs) if isinstance(outputs, dict) else names


def _in_output_order(
    name: str, data: Any, outputs: Any, names: list[str] | None
) -> list[tuple[str, Any]]:
    """Each array of the argument `name`, after what an error message calls it."""
    if not isinstance(data, dict):
        arrays = tree.flatten(data)
        if len(arrays) == 1:
            return [(name, arrays[0])]
        return [(f"{name}[{i}]", array) for i, array in enumerate(arrays)]
    keys = _keys(outputs, names)
    if keys is None and len(data) > 1:
        raise ValueError(f"`{name}` is a dict, but the model's outputs have no names. Pass a list.")
    if keys is not None and set(keys) != set(data):
        raise ValueError(
            f"`{name}` has the keys {list(data)}, but the model's outputs are {list(keys)}."
        )
    return [(f"{name}[{key!r}]", part) for key in keys or data for part in tree.flatten(data[key])]


def _in_shape(name: str, labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if not isinstance(labels, np.ndarray):
        raise TypeError(f"`{name}` must be an array. Received: {type(labels).__name__}")
    if len(labels) != shape[0]:
        raise ValueError(f"`{name}` has {len(labels)} rows, but the model gives {shape[0]}.")
    if labels.shape in (shape, (*shape, 1)) or (*labels.shape, 1) == shape:
        return labels.reshape(shape)
    mismatch = f"`{name}` has shape {labels.shape}, but the model gives shape {shape}"
    if labels.shape not in (shape[:-1], (*shape[:-1], 1)):
        raise ValueError(f"{mismatch}.")
    if not np.isin(labels, np.arange(shape[-1])).all():
        raise ValueError(f"{mismatch}, and it does not hold class indices below {shape[-1]}.")
    return labels.reshape(shape[:-1]).astype("int64")


def misfit(outputs: Any, labels: list[Labels]) -> Misfit:
    """How far a model's outputs are from the labels that `checked_labels` gave.

    Masked outputs, as from `outputs_of`, do not count. One that is not finite is wrong, with an
    infinite error.

    >>> outputs = np.array([[0.75], [0.25], [1.0], [0.0]])
    >>> misfit(outputs, checked_labels([True, True, True, False], outputs))
    Misfit(share_wrong=0.25, mean_error=0.25)
    """
    parts = [compare(*pair) for pair in zip(tree.flatten(outputs), labels, strict=True)]
    total = sum(float(part.weights.sum()) for part in parts) or 1.0
    wrong = sum(float(part.weights[part.wrong].sum()) for part in parts)
    error = sum(float((part.weights * part.errors).sum()) for part in parts)
    return Misfit(wrong / total, error / total)


def loss_of(model: keras.Model, x: Any, outputs: Any, labels: list[Labels], weights: Any) -> float:
    """The model's own loss for any outputs, or without one their mean error. NaN counts as worst.

    Args:
        model: The soft model.
        x: Its inputs.
        outputs: As from `outputs_of`.
        labels: For those outputs.
        weights: The `sample_weight` that the user gave.
    """
    has_own_loss = type(model).compute_loss.__module__.split(".")[0] not in ("keras", "tf_keras")
    if not (getattr(model, "loss", None) or has_own_loss):
        return misfit(outputs, labels).mean_error

    def as_tensors(arrays: list[np.ndarray]) -> Any:
        tensors = [ops.convert_to_tensor(array.astype(model.dtype)) for array in arrays]
        return tree.pack_sequence_as(outputs, tensors)

    predictions = [
        np.where(np.ma.getmaskarray(output), spread_over(output.shape, wanted.values), output)
        for output, wanted in zip(tree.flatten(outputs), labels, strict=True)
    ]  # a padded step gets its label, and so costs nothing
    y_true, y_pred = as_tensors([wanted.values for wanted in labels]), as_tensors(predictions)
    if weights is not None:
        weights = tree.map_structure(np.float32, as_arrays("sample_weight", weights))
    loss = float(to_numpy(model.compute_loss(x, y_true, y_pred, weights)))
    return math.inf if math.isnan(loss) else loss


def compare(output: np.ndarray, labels: Labels) -> Comparison:
    """One output against its labels."""
    weights = spread_over(output.shape, labels.weights) * ~np.ma.getmaskarray(output)
    output, values = np.ma.getdata(output), labels.values
    classes = probabilities = None
    with np.errstate(all="ignore"):
        if not labels.are_numbers or values.ndim < output.ndim:
            classes = _classes(values, weights > 0)
        if not labels.are_numbers and classes is None:
            probabilities = _probabilities(output, values, weights > 0)

        if classes is not None:
            weights = np.asarray(weights.max(axis=-1))
            wrong, errors = _compare_classes(output.astype("float64"), classes)
        elif probabilities is not None:
            errors = np.abs(probabilities - values)
            wrong = ((probabilities > 0.5) != (values > 0.5)) | np.isnan(errors)
        else:
            wrong, errors = _compare_values(output, values)
    errors = np.where(weights > 0, np.where(np.isnan(errors), np.inf, errors), 0.0)
    are_values = classes is None and probabilities is None
    return Comparison(wrong & (weights > 0), errors, weights, are_values)


def classified(outputs: Any, labels: list[Labels]) -> tuple[np.ndarray, np.ndarray] | None:
    """The scores and the class of each label that counts, for one output with classes."""
    if len(labels) != 1:
        return None
    (output,), (wanted,) = tree.flatten(outputs), labels
    counted = (spread_over(output.shape, wanted.weights) > 0) & ~np.ma.getmaskarray(output)
    if (classes := _classes(wanted.values, counted)) is None:
        return None
    rows = counted.any(axis=-1)
    return np.ma.getdata(output)[rows], classes[rows]


def _classes(labels: np.ndarray, counted: np.ndarray) -> np.ndarray | None:
    """The class indices, if the labels are such or are one-hot."""
    if labels.ndim < counted.ndim:
        return labels
    if labels.ndim < 2 or labels.shape[-1] < 2:
        return None
    rows = labels[counted.any(axis=-1)]
    is_one_hot = _are_bits(rows) and (rows.sum(axis=-1) == 1).all()
    return labels.argmax(axis=-1) if is_one_hot else None


def _compare_classes(scores: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A tie for the highest score names no class, so it is wrong."""
    is_label = np.arange(scores.shape[-1]) == classes[..., None]
    own = np.where(is_label, scores, 0.0).sum(axis=-1)
    best_other = np.where(is_label, -np.inf, scores).max(axis=-1)
    probabilities = scores if _are_shares(scores) else softmax(scores, axis=-1)
    errors = np.abs(probabilities - is_label).sum(axis=-1) / 2
    return ~(own > best_other), errors


def _probabilities(
    output: np.ndarray, labels: np.ndarray, counted: np.ndarray
) -> np.ndarray | None:
    """The output as probabilities, if the labels are verdicts and it holds those or logits."""
    if not counted.any() or not _are_bits(labels[counted]):
        return None
    values = output.astype("float64")
    if _are_shares(values[counted]):
        return values
    is_far = np.median(np.abs(values - labels)[counted]) > _NEAR_A_VERDICT
    are_logits = is_far and values[counted].min() != 0  # as it is for a count
    return expit(values) if are_logits else None


def _compare_values(output: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    errors = np.abs(output.astype("float64") - labels.astype("float64"))
    if output.dtype.kind in "iub" and labels.dtype.kind in "iub":
        wrong = output != labels
        return wrong, np.maximum(errors, wrong)  # as floats, large neighbours are equal
    allowed = rounding_error(output, labels)
    if _are_whole(output) and _are_whole(labels):  # small whole numbers are never rounded
        allowed = np.where(np.abs(labels) * _epsilon(output, labels) < 2, 0.0, allowed)
    return ~(errors <= allowed), errors


def rounding_error(output: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each label, the error that the float types of the two arrays account for."""
    values = labels.astype("float64")
    # An offset that all labels share is rounded, but must not excuse the loss of a small term.
    offset = np.clip(0, values.min(), values.max())
    sizes = np.abs(values - offset)
    # A small difference carries the rounding error of its larger operands.
    sizes = np.maximum(sizes, np.median(sizes))
    return _epsilon(output, labels) * (_ROUNDINGS * sizes + abs(offset))


def _epsilon(output: np.ndarray, labels: np.ndarray) -> float:
    dtypes = [array.dtype for array in (output, labels) if array.dtype.kind == "f"]
    with np.errstate(over="ignore"):
        was_float32 = (labels.astype("float32") == labels).all() and not _are_whole(labels)
    dtypes.append(np.dtype("float32" if was_float32 else "float64"))
    return max(float(np.finfo(dtype).eps) for dtype in dtypes)


def _are_bits(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _are_shares(values: np.ndarray) -> bool:
    return not ((values < 0) | (values > 1)).any()


def _are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "iub" or bool((np.rint(values) == values).all())


class Finding(NamedTuple):
    """How a hardened model stands to its labels.

    Attributes:
        hard: Its misfit. No label is wrong if all are its outputs, rounded.
        soft: That of the soft model.
        fits: Whether no label is wrong, or its errors are the labels' noise.
        weight: That of all the labels that count.
    """

    hard: Misfit
    soft: Misfit
    fits: bool
    weight: float = 1.0

    def shortfall(self) -> str:
        """For a message whose subject is the hardened model."""
        return (
            f"gets {percent(self.hard.share_wrong)} of the labels wrong. Its mean error is "
            f"{self.hard.mean_error:.3g}, and that of the soft model is {self.soft.mean_error:.3g}."
        )


def percent(share: float) -> str:
    return f"{share:.2%}" if share >= 1e-4 else f"{100 * share:.1g}%"


def finding_of(
    outputs: Any, soft_outputs: Any, labels: list[Labels], x: Any, is_sure: np.ndarray | None = None
) -> Finding:
    """For the outputs that the two models give for `x`.

    If a network reads symbols from `x`, `is_sure` marks the half of the rows that it reads best.
    """
    hard, soft = misfit(outputs, labels), misfit(soft_outputs, labels)
    triples = zip(tree.flatten(outputs), tree.flatten(soft_outputs), labels, strict=True)
    compared = [_Output(*triple, x) for triple in triples]
    missed = [output for output in compared if not output.is_right()]
    weight = sum(float(output.hard.weights.sum()) for output in compared)
    if not missed:
        return Finding(hard._replace(share_wrong=0.0), soft, fits=True, weight=weight)
    if is_sure is not None and _are_misreadings(outputs, labels, is_sure):
        fits = not any(output.misses_one_answer() for output in missed)
    else:
        fits = all(output.has_only_noise() for output in missed)
    return Finding(hard, soft, fits, weight)


def pooled(findings: Sequence[Finding]) -> Finding:
    """Of all their labels together.

    A few noisy labels may look like a misfit by chance, so it is enough that most error is noise.
    """
    if len(findings) == 1:
        return findings[0]
    weights = np.array([finding.weight for finding in findings])
    fit = np.array([finding.fits for finding in findings])

    def mean(misfits: list[Misfit]) -> Misfit:
        return Misfit(*(weights @ np.array(misfits) / (weights.sum() or 1.0)).tolist())

    hard = mean([finding.hard for finding in findings])
    soft = mean([finding.soft for finding in findings])
    errors = weights * [finding.hard.mean_error for finding in findings]
    fits = bool(fit.all() or errors[~fit].sum() < errors[fit].sum())
    return Finding(hard, soft, fits, float(weights.sum()))


def _are_misreadings(outputs: Any, labels: list[Labels], is_sure: np.ndarray) -> bool:
    """Whether the mistakes are where the network is unsure. A wrong program makes them anywhere."""

    def share_wrong(rows: np.ndarray) -> float:
        parts = [output[rows] for output in tree.flatten(outputs)]
        return misfit(parts, [part.take(rows) for part in labels]).share_wrong

    among_sure = share_wrong(is_sure)
    if among_sure <= _MISREAD_WHEN_SURE or is_sure.all():
        return among_sure <= _MISREAD_WHEN_SURE
    return among_sure <= min(_MOST_MISREAD_WHEN_SURE, share_wrong(~is_sure) / _UNSURE_TO_SURE)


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

    def misses_one_answer(self) -> bool:
        """Whether some label is mostly wrong, as when two digits share a symbol."""
        _, kinds, counts = np.unique(self.labels, return_inverse=True, return_counts=True)
        misses = np.bincount(kinds, self._flat(self.hard.wrong)).astype(int)
        return bool(bdtrc(misses - 1, counts, 0.5).min() * len(counts) < _BY_CHANCE)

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
