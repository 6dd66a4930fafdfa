"""From a trained model to an exact copy."""

import warnings
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import tree

from keras_nsr._core import checks
from keras_nsr._core.arrays import as_arrays
from keras_nsr._core.columns import changed_by_cast, is_frame
from keras_nsr._core.data_sets import first_rows, is_data_set
from keras_nsr._core.failure import HardeningWarning, held_warnings, refusing_nothing
from keras_nsr._core.random_state import own_random_state
from keras_nsr._keras import all_layers
from keras_nsr.harden.attention import PickingAttention
from keras_nsr.harden.drafts import Entry
from keras_nsr.harden.graph import declared_inputs, run_like_its_copy
from keras_nsr.harden.inputs import parts_of
from keras_nsr.harden.labels import (
    Finding,
    Labels,
    classified,
    finding_of,
    has_weight,
    labels_for,
    loss_of,
    outputs_of,
    pooled,
)
from keras_nsr.harden.model import ChecksInputs, as_hardened
from keras_nsr.harden.naming import move_into_readers
from keras_nsr.harden.protocol import Choice, Evidence, exact_form_of, has_a_reader
from keras_nsr.harden.rebuild import harden_graph
from keras_nsr.harden.revision.report import doubts
from keras_nsr.harden.revision.revise import revise
from keras_nsr.harden.revision.rounding import write_the_rounding
from keras_nsr.harden.split import Split
from keras_nsr.harden.widening import input_dtypes, keeping_indices
from keras_nsr.search.regression import share_by_chance

_TOLERANCE = 0.005


def harden(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    dtype: str | None = None,
    tolerance: float = _TOLERANCE,
) -> keras.Model:
    """Returns a copy of `model` in which each of this library's layers is exact.

    A comparison reads two columns instead of a mixture, a selection selects, and arithmetic
    weights are rounded. The result is then judged as a whole: branches are refitted on the rows
    that they get, and sums that only feed a comparison get their smallest whole coefficients.
    A `keras.layers.Attention` whose weights are nearly one-hot on `x` picks outright, unless that
    fits `y` worse. Of columns that order its lists alike, an `NSRSort` takes the one that fits `y`
    best. Other layers are copied as they are, and `model` is untouched. A subclassed model
    becomes a Functional one.

    The copy is a `keras.Model` that checks its inputs: one that its dtype cannot hold is computed
    in its own dtype, or is an error. `predict` and `evaluate` give the answers and the errors of a
    call, and `evaluate` has the loss and the metrics of `model`. If `x` is a data frame, the copy
    reads later ones by its `feature_names`.

    Args:
        model: A trained Keras 3 or Keras 2 model.
        x: Typical inputs, such as the training data. They settle constants and margins, and
            show which registers change nothing, so they must cover every case of the rule. Of a
            `tf.data.Dataset` or a `PyDataset`, the first 20,000 rows are used, or fewer if they
            hold 50 million numbers, with any labels. Of batches that differ in shape, the copy
            is made on the commonest shape, and checked against the labels of all.
        y: The labels for `x`, as `fit` takes them: numbers, verdicts or classes, and a list or
            dict for several outputs. Sums and comparisons are then fitted to them, and not to
            the soft model's outputs. Masked steps do not count. If that fit is worse by the
            model's own loss than the copy made without labels, the latter is returned.
        sample_weight: As in `fit`. A label with a weight of zero has no say.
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
        HardeningWarning: With the share of labels that the copy gets wrong, unless their rounding
            or noise accounts for that. Without `y`, with the share of `x` on which the two models
            disagree. Also naming a term that is only approximate, or a comparison that `x` never
            exercises; or if whole results must pass through floats.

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
    other_shapes: list[tuple[Any, Any, Any]] = []
    if is_data_set(x):
        (x, y, sample_weight), *other_shapes = first_rows("x", x, model, y, sample_weight)
    given = x = _by_input(x, model)
    x = as_arrays("x", x, model, same_length=False)
    if dtype and not all(isinstance(array, np.ndarray) for array in tree.flatten(x)):
        raise ValueError("A graph's spec fixes the dtypes of its features. Leave out `dtype`.")
    if y is None and sample_weight is not None:
        raise ValueError("`sample_weight` weighs labels, so it needs `y`.")

    hardener = Hardener(model, x, y, sample_weight, dtype, tolerance)
    copy = hardener.best_copy()
    messages = copy.messages + _doubts_on(other_shapes, model, copy)
    for message in dict.fromkeys(messages):
        warnings.warn(message, HardeningWarning, stacklevel=2)
    hardened = copy.model
    if isinstance(hardened, ChecksInputs):
        hardened.with_headers(getattr(model, "headers", ())).read_names_from(given)
    return hardened


def _by_input(x: Any, model: keras.Model) -> Any:
    """A data frame's columns, if the model takes a dict of them."""
    declared = declared_inputs(model)
    if not (isinstance(declared, dict) and is_frame(x)):
        return x
    return dict(zip(sorted(declared), parts_of(x, declared), strict=True))


class Copy(NamedTuple):
    """An exact copy, with its outputs for `x`, how they fit any labels, and the warnings due."""

    model: keras.Model
    outputs: Any
    finding: Finding | None
    messages: list[str]


def _doubts_on(others: list[tuple[Any, Any, Any]], model: keras.Model, copy: Copy) -> list[str]:
    """The warning that is due if the copy fits the labels of one shape, but not those of all."""
    if copy.finding is None or not copy.finding.fits:
        return []
    findings = [copy.finding]
    for rows, y, weights in others:
        if has_weight(weights):
            x = as_arrays("x", rows, model, same_length=False)
            with own_random_state(0), held_warnings():
                is_sure = Split(copy.model).read(x).is_sure if has_a_reader(model) else None
                findings.append(finding_on(model, copy.model, x, y, weights, is_sure))
    return doubts([], None, None, pooled(findings))


def finding_on(
    model: keras.Model,
    exact: keras.Model,
    x: Any,
    y: Any,
    sample_weight: Any,
    is_sure: np.ndarray | None = None,
) -> Finding:
    """How the exact copy of a model fits rows on which it was not made."""
    soft_outputs = run_like_its_copy(model, x)
    labels = labels_for(model, soft_outputs, y, sample_weight)
    with refusing_nothing():  # a loop may not know these lengths yet
        outputs = outputs_of(exact, x)
    return finding_of(outputs, soft_outputs, labels, x, is_sure)


class Hardener:
    """Makes exact copies of a model as it stands now. The arguments are `harden`'s, checked."""

    def __init__(
        self,
        model: keras.Model,
        x: Any,
        y: Any,
        sample_weight: Any,
        dtype: str | None = None,
        tolerance: float = _TOLERANCE,
    ) -> None:
        self.model, self.x, self.sample_weight = model, x, sample_weight
        self.dtype, self.tolerance = dtype, tolerance
        self._may_pick = True
        self._choices: dict[int, Choice] = {}
        with own_random_state(0):
            self.soft_outputs = run_like_its_copy(model, x)
        self.labels = [] if y is None else labels_for(model, self.soft_outputs, y, sample_weight)
        if self.labels and dtype:
            _check_integers(x, dtype)

    def best_copy(self) -> Copy:
        """The one that is fitted to the labels, unless the loss is lower without that.

        The fit passes over outliers and seeks the middle of the noise, and a loss need not.
        """
        fitted = self.fitted_copy()
        if fitted.finding is None or not fitted.finding.hard.share_wrong:
            return fitted
        if any(isinstance(layer, PickingAttention) for layer in all_layers(fitted.model)):
            self._may_pick = False
            blending = self.best_copy()
            assert blending.finding is not None
            is_worse = fitted.finding.hard.mean_error > blending.finding.hard.mean_error
            return blending if is_worse else fitted
        if fitted.finding.fits and has_a_reader(self.model):  # its errors are misreadings
            return fitted
        try:
            unfitted = self.copy(use_labels=False)
        except ValueError:  # it overflows, say
            return fitted
        fitted_loss, unfitted_loss = (
            loss_of(self.model, self.x, copy.outputs, self.labels, self.sample_weight)
            for copy in (fitted, unfitted)
        )
        # The true formula, too, has a little more loss than one that has fitted the noise.
        may_be_true = fitted.finding.fits or fitted.finding.hard.share_wrong < 0.5
        count = sum(labels.values.size for labels in self.labels)
        chance = share_by_chance(count) if may_be_true else 0.0
        return unfitted if unfitted_loss + chance * abs(unfitted_loss) < fitted_loss else fitted

    def fitted_copy(self) -> Copy:
        """Fitted to the labels. While it misses any, each layer's other options are tried."""
        self._choices = {}
        best = self.copy(use_labels=True)
        for choice in list(self._choices.values()):
            for option in range(1, choice.count):
                if best.finding is None or not best.finding.hard.share_wrong:
                    return best
                before, choice.taken = choice.taken, option
                other = self._copy_with_less_error(best.finding.hard.mean_error)
                if other is None:
                    choice.taken = before
                best = other or best
        return best

    def _copy_with_less_error(self, error: float) -> Copy | None:
        try:
            copy = self.copy(use_labels=True)
        except ValueError:  # it overflows, say
            return None
        return copy if copy.finding and copy.finding.hard.mean_error < error else None

    def copy(self, *, use_labels: bool) -> Copy:
        """Drafts each layer, revises the drafts as a whole, and checks the result."""
        if self.dtype:
            dtypes: str | list[str] | None = keeping_indices(self.model, self.dtype)
        else:
            dtypes = input_dtypes(self.model, self.x)
        evidence = Evidence(
            self.x,
            dtype=dtypes,
            tolerance=self.tolerance,
            weighted=self._weighted(),
            classified=classified(self.soft_outputs, self.labels) if use_labels else None,
            may_pick=self._may_pick,
            choices=self._choices,
        )

        with own_random_state(0), held_warnings() as messages:
            exact_form = exact_form_of(self.model)
            exact = exact_form(evidence) if exact_form else harden_graph(self.model, evidence)
            program, x, read = exact, self.x, None
            if has_a_reader(exact):  # the network is run once, and the rest revised on its symbols
                split = Split(exact)
                move_into_readers(split, evidence.namings)
                read = split.read(self.x)
                program, x = split.program, read.inputs
            self._revise(program, x, evidence.entries, use_labels and bool(self.labels))
            if use_labels and self.labels and read is None:
                write_the_rounding(exact, x, self.labels)
            for function in evidence.afterwards:
                function()
            outputs = outputs_of(program, x)
            hardened = as_hardened(exact, self.model)

        finding, is_sure = None, None if read is None else read.is_sure
        if self.labels:
            finding = finding_of(outputs, self.soft_outputs, self.labels, self.x, is_sure)
        soft, hard = self.soft_outputs, outputs
        if is_sure is not None:  # where the network wavers, the soft model blends its readings
            soft, hard = tree.map_structure(lambda output: output[is_sure], (soft, hard))
        messages += doubts(evidence.entries, soft, hard, finding)
        return Copy(hardened, outputs, finding, messages)

    def _weighted(self) -> np.ndarray | None:
        """Which rows or steps have a say, if they are those of the model's only loop."""
        loops = [layer for layer in all_layers(self.model) if isinstance(layer, keras.layers.RNN)]
        if self.sample_weight is None or len(loops) != 1 or len(self.labels) != 1:
            return None
        weights = self.labels[0].weights
        axes = 2 if loops[0].return_sequences and weights.ndim > 2 else 1
        return np.asarray(weights.any(axis=tuple(range(axes, weights.ndim))))

    def _revise(self, exact: keras.Model, x: Any, entries: list[Entry], has_labels: bool) -> None:
        soft_outputs = tree.flatten(self.soft_outputs)
        targets = None  # if the output is a graph, say
        if all(isinstance(output, np.ndarray) for output in soft_outputs):
            targets = self.labels if has_labels else list(map(Labels.of, soft_outputs))
        revise(exact, entries, x, targets, has_labels=has_labels, tolerance=self.tolerance)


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
