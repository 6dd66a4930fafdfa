"""From a trained model to an exact copy."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_nsr._core import checks
from keras_nsr._core.arrays import as_arrays
from keras_nsr._core.columns import changed_by_cast
from keras_nsr._core.failure import HardeningWarning, held_warnings
from keras_nsr._core.random_state import own_random_state
from keras_nsr._core.running import run
from keras_nsr.exact.drafts import Ledger
from keras_nsr.exact.labels import checked_labels, outputs_of
from keras_nsr.exact.protocol import Evidence, exact_form_of
from keras_nsr.exact.rebuild import harden_graph
from keras_nsr.exact.revision.report import doubts
from keras_nsr.exact.revision.revise import revise
from keras_nsr.exact.widening import input_dtypes, keeping_indices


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
    weights are rounded. The result is then judged as a whole: branches are refitted on the rows
    that they get, and sums that only feed a comparison get their smallest whole coefficients.
    Other layers are copied as they are, and `model` is untouched. The copy is an ordinary,
    uncompiled model. A subclassed model becomes a Functional one.

    Args:
        model: A trained Keras 3 or Keras 2 model.
        x: Typical inputs, such as the training data. They settle constants and margins, and
            show which registers change nothing, so they must cover every case of the rule.
        y: The labels for `x`, as `fit` takes them: numbers, verdicts or classes, and a list or
            dict for several outputs. Sums and comparisons are then fitted to them, and not to
            the soft model's outputs. Masked steps do not count.
        dtype: The dtype of the copy's inputs. By default the model's, except that float32
            becomes float64 when `x` is int32 or 64-bit (int64 when float64 cannot hold `x`),
            unless a CNN or another copied layer with weights stands before all of this library's.
        tolerance: The change that rounding an arithmetic weight may make on `x`, as a share of
            the output's spread. With `y`, a weight that the labels need is put back.

    Returns:
        The exact copy. `explain` prints it as a formula.

    Raises:
        ValueError: For data that is not finite or does not fit the model, and naming any layer
            that cannot be followed or copied.

    Warns:
        HardeningWarning: With the share of labels that the copy gets wrong or, without `y`, the
            share of `x` on which the two models disagree; naming a term that is only
            approximate, or a comparison that `x` never exercises; or if whole results must pass
            through floats.

    Examples:
        >>> x = np.random.default_rng(0).integers(-10, 10, (500, 4))
        >>> model = keras.Sequential([keras.Input((4,)), keras_nsr.RedundantNSR(1)])
        >>> model.compile("adam", "binary_crossentropy")
        >>> _ = keras_nsr.train(model, x, x[:, 3] >= x[:, 1], verbose=0)
        >>> keras_nsr.explain(keras_nsr.harden(model, x))
        x3 >= x1
    """
    if not hasattr(model, "fit"):
        raise TypeError(f"`harden` needs a Keras model. Received: {type(model).__name__}")
    if not model.built:
        raise ValueError("`harden` needs a trained model, but this one has not been built.")
    tolerance = checks.positive_float("tolerance", tolerance, or_zero=True)
    dtype = None if dtype is None else tree.map_structure(keras.backend.standardize_dtype, dtype)
    x = as_arrays("x", x, model, same_length=False)
    if dtype and not all(isinstance(array, np.ndarray) for array in tree.flatten(x)):
        raise ValueError("A graph's spec fixes the dtypes of its features. Leave out `dtype`.")
    ledger = Ledger()
    with own_random_state(0):
        soft_outputs = run(model, x)
        names = getattr(model, "output_names", None)
        labels = None if y is None else checked_labels(y, soft_outputs, names)
        if labels and dtype:
            _check_integers(x, dtype)

        def build(widen: bool) -> tuple[keras.Model, list[str]]:
            dtypes = keeping_indices(model, dtype) if dtype else input_dtypes(model, x, widen=widen)
            return _copy(model, Evidence(x, dtype=dtypes, tolerance=tolerance, ledger=ledger))

        exact, messages = build(widen=False)
        targets = labels or tree.flatten(soft_outputs)
        with held_warnings():
            revise(exact, ledger, x, targets, has_labels=bool(labels), tolerance=tolerance)
        if revised := [entry.copy for entry in ledger.entries if entry.is_revised]:
            # A `Dense` that becomes a formula no longer rounds the inputs.
            has_dense = any(isinstance(layer, keras.layers.Dense) for layer in revised)
            exact, messages = build(widen=has_dense)
        with held_warnings() as held:
            exact_outputs = outputs_of(exact, x)
    messages += held + doubts(ledger, soft_outputs, exact_outputs, labels)
    for message in dict.fromkeys(messages):
        warnings.warn(message, HardeningWarning, stacklevel=2)
    return exact


def _check_integers(x: Any, dtype: str) -> None:
    """Otherwise the weights would be refitted to make up for what the cast drops."""
    arrays = [array for array in tree.flatten(x) if isinstance(array, np.ndarray)]
    if keras.backend.is_int_dtype(dtype) and any(
        changed_by_cast(array, np.dtype(dtype)).any() for array in arrays
    ):
        raise ValueError(
            f"`x` holds numbers that {dtype} cannot, so the copy cannot be fitted to `y`. Pass "
            "another `dtype`, or rows of the kind that the copy will get."
        )


def _copy(model: keras.Model, evidence: Evidence) -> tuple[keras.Model, list[str]]:
    """The model built from the ledger's latest drafts, and the warnings due if it is kept."""
    evidence.ledger.rewind()
    exact_form = exact_form_of(model)
    with held_warnings() as held:
        exact = exact_form(evidence) if exact_form else harden_graph(model, evidence)
    return exact, held
