"""From a trained model to an exact copy."""

import warnings
from typing import Any

import numpy as np
from keras import tree

from keras_nsr._core import checks
from keras_nsr._core.arrays import as_arrays
from keras_nsr._core.running import run
from keras_nsr.exact.protocol import Evidence, method
from keras_nsr.exact.rebuild import harden_graph
from keras_nsr.exact.widening import input_dtypes

_FAR = 0.1  # of the outputs' standard deviation


class HardeningWarning(UserWarning):
    """The exact copy does not always give the soft model's answer."""


def harden(model: Any, x: Any, *, dtype: str | None = None, tolerance: float = 0.005) -> Any:
    """Returns a copy of `model` in which each of this library's layers is exact.

    A comparison reads two columns instead of a mixture, a selection selects, and arithmetic
    weights are rounded. Other layers are copied as they are, and `model` is untouched. The copy
    is an ordinary, uncompiled model. A subclassed model becomes a Functional one.

    Args:
        model: A trained Keras 3 or Keras 2 model.
        x: Typical inputs, such as the training data. They settle constants and margins, and
            show which registers change nothing, so they must cover every case of the rule.
        dtype: The dtype of the copy's inputs. By default the model's, except that float32
            becomes float64 when `x` is int32 or 64-bit (int64 when float64 cannot hold `x`),
            unless a CNN or another layer with weights stands before all of this library's.
        tolerance: The change that rounding an arithmetic weight may make on `x`, as a share of
            the output's standard deviation.

    Warns:
        HardeningWarning: With the share of `x` on which the two models disagree, if any.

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
    soft = run(model, x)
    evidence = Evidence(x, dtype=dtype or input_dtypes(model, x), tolerance=tolerance)
    exact_form = method(model, "exact_form")
    exact = exact_form(evidence) if exact_form else harden_graph(model, evidence)
    differs = [
        _disagree(a.astype("float64"), b.astype("float64"))
        for a, b in zip(tree.flatten(soft), tree.flatten(run(exact, x)), strict=True)
        if isinstance(a, np.ndarray)
    ]
    if any(rows.any() for rows in differs):
        worst = max(differs, key=np.mean)
        warnings.warn(
            f"The hardened model disagrees with the original on {worst.mean():.2%} of `x` "
            f"({worst.sum()} of {len(worst)} rows). Check both against your labels: the exact one "
            "may be the right one. If not, train for more steps or from another seed. For a "
            "comparison, set `resolution` to the smallest difference that matters, or use "
            "`constants=True` if the rule has a threshold.",
            HardeningWarning,
            stacklevel=2,
        )
    return exact


def _disagree(soft: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """For each row: whether the values are far apart, and do not stand for one verdict."""
    with np.errstate(invalid="ignore"):
        spread = np.std(soft[np.isfinite(soft)]) or np.abs(soft).max()
        differ = ~(np.abs(soft - exact) <= _FAR * spread) & (soft != exact)
    levels = np.unique(exact)
    if min(soft.min(), levels[0]) >= 0 and max(soft.max(), levels[-1]) <= 1:
        differ &= (soft > 0.5) != (exact > 0.5)
    elif len(levels) == 2 and levels[0] < 0 < levels[1]:  # logits
        differ &= (soft > 0) != (exact > 0)
    return differ.reshape(len(differ), -1).any(axis=1)
