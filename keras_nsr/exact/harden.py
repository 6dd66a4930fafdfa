"""From a trained model to an exact copy."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_nsr._core import checks
from keras_nsr._core.arrays import as_arrays
from keras_nsr._core.failure import HardeningWarning
from keras_nsr._core.random_state import own_random_state
from keras_nsr._core.running import run
from keras_nsr.exact.labels import checked_labels, misfit, outputs_of
from keras_nsr.exact.protocol import Evidence, exact_form_of
from keras_nsr.exact.rebuild import harden_graph
from keras_nsr.exact.widening import input_dtypes

_FAR = 0.1  # of the outputs' standard deviation: more than a trained soft layer's blur


def harden(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    dtype: str | None = None,
    tolerance: float = 0.005,
) -> keras.Model:
    """Returns a copy of `model` in which each of this library's layers is exact.

    A comparison reads two columns instead of a mixture, a selection selects, and arithmetic
    weights are rounded. Other layers are copied as they are, and `model` is untouched. The copy
    is an ordinary, uncompiled model. A subclassed model becomes a Functional one.

    Args:
        model: A trained Keras 3 or Keras 2 model.
        x: Typical inputs, such as the training data. They settle constants and margins, and
            show which registers change nothing, so they must cover every case of the rule.
        y: The labels for `x`, as `fit` takes them. The copy is then judged by them.
        dtype: The dtype of the copy's inputs. By default the model's, except that float32
            becomes float64 when `x` is int32 or 64-bit (int64 when float64 cannot hold `x`),
            unless a CNN or another layer with weights stands before all of this library's.
        tolerance: The change that rounding an arithmetic weight may make on `x`, as a share of
            the output's standard deviation.

    Returns:
        The exact copy. `explain` prints it as a formula.

    Raises:
        ValueError: For data that is not finite or does not fit the model, and naming any layer
            that cannot be followed or copied.

    Warns:
        HardeningWarning: With the share of `x` on which the two models disagree; naming a
            comparison that `x` never exercises; or if whole results must pass through floats.

    Example:

    >>> x = np.random.default_rng(0).integers(-10, 10, (500, 4))
    >>> model = keras.Sequential([keras.Input((4,)), keras_nsr.RedundantNSR(1)])
    >>> model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    >>> _ = keras_nsr.train(model, x, x[:, 3] >= x[:, 1], verbose=0)
    >>> keras_nsr.explain(keras_nsr.harden(model, x))
    x3 >= x1
    """
    if not hasattr(model, "fit"):
        raise TypeError(f"`harden` needs a Keras model. Received: {type(model).__name__}")
    if not model.built:
        raise ValueError("`harden` needs a trained model, but this one has not been built.")
    tolerance = checks.positive_float("tolerance", tolerance, or_zero=True)
    x = as_arrays("x", x, model, same_length=False)
    with own_random_state(0):
        soft_outputs = run(model, x)
        names = getattr(model, "output_names", None)
        labels = None if y is None else checked_labels(y, soft_outputs, names)
        evidence = Evidence(x, dtype=dtype or input_dtypes(model, x), tolerance=tolerance)
        exact_form = exact_form_of(model)
        exact = exact_form(evidence) if exact_form else harden_graph(model, evidence)
        exact_outputs = outputs_of(exact, x)
    if labels is None:
        _warn_of_disagreement(soft_outputs, tree.map_structure(np.ma.getdata, exact_outputs))
    elif share := misfit(exact_outputs, labels).share_wrong:
        message = f"The hardened model gets {share:.2%} of the labels wrong."
        warnings.warn(message, HardeningWarning, stacklevel=2)
    return exact


def _warn_of_disagreement(soft_outputs: Any, exact_outputs: Any) -> None:
    per_output = []
    for soft, exact in zip(tree.flatten(soft_outputs), tree.flatten(exact_outputs), strict=True):
        if isinstance(soft, np.ndarray):
            per_output.append(_disagreeing_rows(soft.astype("float64"), exact.astype("float64")))
    worst = max(per_output, key=np.mean, default=np.zeros(1, bool))
    if worst.any():
        warnings.warn(
            f"The hardened model disagrees with the original on {worst.mean():.2%} of `x` "
            f"({worst.sum()} of {len(worst)} rows). Check both against your labels: the exact one "
            "may be the right one. If not, train for more steps or from another seed. For a "
            "comparison, set `resolution` to the smallest difference that matters, or use "
            "`constants=True` if the rule has a threshold.",
            HardeningWarning,
            stacklevel=3,
        )


def _disagreeing_rows(soft: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """For each row: whether the values are far apart, and do not stand for one verdict."""
    with np.errstate(all="ignore"):
        size = np.abs(soft[np.isfinite(soft)]).max(initial=0)  # squares must not overflow
        spread = size * (np.std(soft[np.isfinite(soft)] / size) or 1.0) if size else 0.0
        is_close = (np.abs(soft - exact) <= _FAR * spread) | (soft == exact)
    levels = np.unique(exact)
    are_probabilities = min(soft.min(), levels[0]) >= 0 and max(soft.max(), levels[-1]) <= 1
    are_logits = len(levels) == 2 and levels[0] < 0 < levels[1]
    if are_probabilities:
        is_close |= (soft > 0.5) == (exact > 0.5)
    elif are_logits:
        is_close |= (soft > 0) == (exact > 0)
    return ~is_close.reshape(len(is_close), -1).all(axis=1)
