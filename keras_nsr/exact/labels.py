"""Matches labels to a model's outputs, and measures how far the outputs are from them."""

from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import tree
from scipy.special import expit, softmax

from keras_nsr._core.arrays import as_arrays, spread_over
from keras_nsr._core.keras_private import mask_of
from keras_nsr._core.numerics import Tensor
from keras_nsr._core.running import in_batches, to_numpy

_ROUNDINGS = 16  # units in the last place that a short chain of float operations may lose
_NEAR_A_VERDICT = 0.25  # outputs this close to labels of 0 and 1 are values, and no logits


class Misfit(NamedTuple):
    """How far outputs are from their labels. The better of two sorts first.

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
        counted: Whether the label is not masked.
        are_values: Whether the labels are plain numbers, and neither verdicts nor classes.
    """

    wrong: np.ndarray
    errors: np.ndarray
    counted: np.ndarray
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
    if not layers or not _is_a(layers[0], "Masking") or not isinstance(x, np.ndarray):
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


def checked_labels(y: Any, outputs: Any, names: list[str] | None = None) -> list[np.ndarray]:
    """Reads `y`, and matches it to a model's outputs.

    Args:
        y: The labels as `fit` takes them: an array, or a list or dict for several outputs.
        outputs: What the model gives for `x`, trained or not.
        names: The model's `output_names`, which let a dict label a list of outputs.

    Returns:
        An array for each of `tree.flatten(outputs)`, in that output's shape. Class indices lack
        its last axis.

    Raises:
        ValueError: If `y` is not finite, or its structure, length or shape does not fit.
        TypeError: If `y` or an output is not an array of numbers.
    """
    flat_outputs = tree.flatten(outputs)
    if not all(isinstance(output, np.ndarray) for output in flat_outputs):
        raise TypeError("`y` needs a model whose outputs are plain tensors.")
    if len(flat_outputs) == 1 and isinstance(y, list) and len(y) == len(flat_outputs[0]) > 1:
        y = [np.asarray(row).tolist() for row in y]  # rows, and not one array for each output
    named = _in_output_order(as_arrays("y", y, same_length=False), outputs, names)
    if len(named) != len(flat_outputs):
        raise ValueError(f"The model has {len(flat_outputs)} outputs, but `y` has {len(named)}.")
    pairs = zip(named, flat_outputs, strict=True)
    return [_in_shape(name, labels, output.shape) for (name, labels), output in pairs]


def _in_output_order(y: Any, outputs: Any, names: list[str] | None) -> list[tuple[str, Any]]:
    """Each array of `y`, after its name in an error message."""
    if not isinstance(y, dict):
        arrays = tree.flatten(y)
        if len(arrays) == 1:
            return [("y", arrays[0])]
        return [(f"y[{i}]", array) for i, array in enumerate(arrays)]
    keys = sorted(outputs) if isinstance(outputs, dict) else names
    if keys is None and len(y) > 1:
        raise ValueError("`y` is a dict, but the model's outputs have no names. Pass a list.")
    if keys is not None and set(keys) != set(y):
        raise ValueError(f"`y` has the keys {list(y)}, but the model's outputs are {list(keys)}.")
    return [(f"y[{key!r}]", array) for key in keys or y for array in tree.flatten(y[key])]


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


def without_unweighted(outputs: Any, weights: Any, names: list[str] | None) -> list[np.ndarray]:
    """The flattened outputs, masked where `weights`, a `sample_weight`, is zero."""
    flat_outputs = tree.flatten(outputs)
    flat_weights = [weight for _, weight in _in_output_order(weights, outputs, names)]
    if len(flat_weights) == 1:
        flat_weights *= len(flat_outputs)
    masked: list[np.ndarray] = []
    for output, weight in zip(flat_outputs, flat_weights, strict=True):
        masked.append(np.ma.masked_where(spread_over(output.shape, weight) == 0, output))
    return masked


def misfit(outputs: Any, labels: list[np.ndarray]) -> Misfit:
    """How far a model's outputs are from the labels that `checked_labels` gave.

    Masked outputs, as from `outputs_of`, do not count. One that is not finite is wrong, with an
    infinite error.

    >>> outputs = np.array([[0.75], [0.25], [1.0], [0.0]])
    >>> misfit(outputs, checked_labels([True, True, True, False], outputs))
    Misfit(share_wrong=0.25, mean_error=0.25)
    """
    parts = [compare(*pair) for pair in zip(tree.flatten(outputs), labels, strict=True)]
    count = max(1, sum(int(part.counted.sum()) for part in parts))
    wrong = sum(int(part.wrong.sum()) for part in parts)
    error = sum(float(part.errors.sum()) for part in parts)
    return Misfit(wrong / count, error / count)


def compare(output: np.ndarray, labels: np.ndarray) -> Comparison:
    """One output against its labels."""
    counted = ~np.ma.getmaskarray(output)
    output = np.ma.getdata(output)
    are_values = False
    with np.errstate(all="ignore"):
        if (classes := _classes(labels, counted)) is not None:
            counted = np.asarray(counted.any(axis=-1))
            wrong, errors = _compare_classes(output.astype("float64"), classes)
        elif (probabilities := _probabilities(output, labels, counted)) is not None:
            errors = np.abs(probabilities - labels)
            wrong = ((probabilities > 0.5) != (labels > 0.5)) | np.isnan(errors)
        else:
            are_values = True
            wrong, errors = _compare_values(output, labels)
    errors = np.where(np.isnan(errors), np.inf, errors)
    return Comparison(wrong & counted, np.where(counted, errors, 0.0), counted, are_values)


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
    if not _are_bits(labels[counted]):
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
