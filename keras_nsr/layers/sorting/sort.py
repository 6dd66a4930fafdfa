"""A layer that learns how to order the rows of a list."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_nsr._core.failure import UntrainedError
from keras_nsr._core.numerics import Shape, Tensor, as_floats, dtype_of, matmul
from keras_nsr._core.running import to_numpy
from keras_nsr.harden.protocol import Evidence
from keras_nsr.harden.rebuild import harden_layer
from keras_nsr.layers.adaptive.gradients import follow, from_log, mean_size, towards_size
from keras_nsr.layers.adaptive.pace import Pace, Paced
from keras_nsr.layers.base import register
from keras_nsr.layers.comparison.guidance import with_weak_registers_shrunk
from keras_nsr.layers.sorting.base import SortingLayer
from keras_nsr.layers.sorting.exact import ExactSort
from keras_nsr.layers.sorting.ranks import rank_probabilities

_KERNEL_RATE = 0.08
_SHARPNESS_RATE, _SIZE_RATE = 0.02, 0.2  # of logarithms
_START_SPREAD = 0.3
_MOST_PAIRS = 20_000  # on which a comparator is hardened
# Other columns that the labels may choose: each costs a copy, and an unrelated one has a τ near 0.
_MOST_RIVALS, _LEAST_TAU = 4, 0.2
_WIDEST_GAP = 1e6  # whose square is still finite
_TINY = 1e-12


@register
class NSRSort(SortingLayer):
    """Orders the rows of a list by a learned comparison: a sort, a top k or an argmax.

        key = λ · Σ_columns w · column / its spread
        P(a before b) = (1 + d / √(2 + d²)) / 2,  d = key(b) − key(a)
        rank(b) = Σ_a coin flip with P(a before b)

    Weak weights shrink to zero, so one column is left, with its direction. Learn it from sorted
    rows or the best row alone under `"mae"`, or from ranks under a cross-entropy. Gradients reach
    the inputs, so the key may come from a network. A place gets the mean of the rows, weighted by
    their probabilities of it. Those are exact for up to 16 rows, and approximate beyond.

    Hardened to the order of one column, it is a stable sort in n log n time, which gives rows
    unchanged in any dtype. Any other comparator is asked about all pairs. A NaN key, a list with
    fewer than `k` real rows, and a list that the comparator cannot order are then errors.

    Args:
        k: The number of places to give, from the first on. By default all.
        comparator: Any layer from two rows side by side, `(pairs, 2 * features)`, to the
            probability that the first comes before the second. It is asked both ways round, so
            `<` and `<=` are one order.
        output: `"items"` for the rows in order, or `"ranks"` for each row's probability of each
            place.

    Input shape: `(batch, n, features)`, with n up to 5,000 while all pairs are compared. Masked
    rows come last. Output shape: `(batch, k or n, features)`, or for ranks `(batch, n, k or n)`.

    Raises:
        ValueError: If `k` is above the length of the lists.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(1000, 5, 3))
        >>> dearest = x[np.arange(1000), x[..., 1].argmax(axis=1)][:, None]
        >>> model = keras.Sequential([keras.Input((None, 3)), keras_nsr.NSRSort(1)])
        >>> model.compile("adam", "mae")
        >>> _ = model.fit(x, dearest, epochs=5, verbose=0)
        >>> keras_nsr.explain(keras_nsr.harden(model, x, dearest), ["id", "price", "age"])
        sorted((id, price, age), key=-price)[:1]

    Reference: Taylor, Guiver, Robertson and Minka, "SoftRank", WSDM 2008, for the law of a rank.
    """

    blends_rows = True
    pace: Pace | None = None

    def __init__(
        self,
        k: int | None = None,
        *,
        comparator: keras.Layer | None = None,
        output: str = "items",
        **kwargs: Any,
    ) -> None:
        super().__init__(k, comparator, output, **kwargs)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        if self.comparator is not None:
            return
        start = keras.initializers.RandomNormal(stddev=_START_SPREAD)
        self.kernel = self.add_full_weight("kernel", (self.features,), start)
        parts = {
            "kernel": Paced(_KERNEL_RATE, shrink=_with_weak_columns_shrunk),
            "sharpness": Paced(_SHARPNESS_RATE, shape=()),
            "log_size": Paced(_SIZE_RATE, shape=(self.features,)),
        }
        self.pace = Pace(self, parts)

    def call(
        self, inputs: Tensor, mask: Tensor = None, training: bool | None = None, blend: bool = True
    ) -> Tensor:
        """Without `blend`, each pair goes its likelier way, and a tie keeps its order."""
        self.check_pairs(inputs)
        is_real = self.real_rows(inputs, mask)
        (rows,) = as_floats(inputs)
        if mask is not None:
            rows = ops.where(is_real[..., None], rows, 0.0)

        if self.comparator is None:
            keys = self._keys(rows, is_real, bool(training) and self.trainable)
            gaps = ops.cast(keys[:, :, None] - keys[:, None], self.variable_dtype)
            ahead = _chance(gaps) if blend else (1 + ops.sign(gaps)) / 2
        else:
            before = ops.cast(self.verdicts(rows, training), self.variable_dtype)
            before = before if blend else ops.round(before)
            ahead = (ops.swapaxes(before, 1, 2) + 1 - before) / 2
        if not blend:
            ahead = ops.where(ops.equal(ahead, 0.5), _is_earlier(ahead), ahead)
        ranks = rank_probabilities(_among_real_rows(ahead, mask), self.k)

        outputs = ranks
        if self.gives == "items":
            shares = ops.swapaxes(ops.cast(ranks, dtype_of(rows)), 1, 2)
            outputs = matmul(shares, rows) / (ops.sum(shares, axis=-1, keepdims=True) + _TINY)
        if inputs.shape[1] is None:  # only now can a graph know the length
            outputs = self.unless_too_short(outputs, ops.ones_like(is_real))
        return ops.cast(outputs, self.compute_dtype)

    def _keys(self, rows: Tensor, is_real: Tensor, training: bool) -> Tensor:
        """A column's spread is the batch's in training, and afterwards what it has been."""
        assert self.pace is not None
        values, dtype = self.pace.read(), dtype_of(rows)
        weights = ops.cast(is_real[..., None], dtype)
        count = ops.maximum(ops.sum(weights, axis=1, keepdims=True), 1.0)
        centered = weights * (rows - ops.sum(rows, axis=1, keepdims=True) / count)

        log_size = values["log_size"]
        size = ops.cast(from_log(ops.stop_gradient(log_size)), dtype)
        if training:
            centered = follow(centered, log_size, towards_size(log_size, mean_size(centered)))
            size = mean_size(centered) + _TINY
        kernel = ops.cast(values["kernel"] * from_log(values["sharpness"]), dtype)
        return ops.sum(centered / size * kernel, axis=-1)

    def schedule(self, progress: Tensor) -> None:
        """Sets the pace for a share `progress` of training."""
        if self.pace:
            self.pace.schedule(progress)

    def exact_form(self, evidence: Evidence) -> ExactSort:
        options = {"k": self.k, "output": self.gives, "name": self.name}
        if self.comparator is None:
            order = evidence.choose(self, self._orders(evidence))
            return ExactSort(**options, order=order, dtype=self.dtype_policy)
        pairs = replace(evidence, inputs=self._pairs(evidence), options={}, importance=None)
        comparator = harden_layer(self.comparator, replace(pairs, weighted=None, classified=None))
        exact = ExactSort(**options, comparator=comparator, dtype=self.dtype_policy)
        evidence.afterwards.append(exact.look_for_a_plain_order)
        return exact

    def _orders(self, evidence: Evidence) -> list[tuple[int, bool]]:
        """The likely columns, each with whether it falls.

        The first has the most weight, of those that vary within a list. The others agree best with
        the key, by Kendall's τ. Training may have pruned them for being so like the first.
        """
        first, second = np.split(self._pairs(evidence), 2, axis=1)
        weights = to_numpy(self.kernel.value) * (first != second).any(axis=0)
        if not weights.any():
            raise UntrainedError(f"Cannot harden '{self.name}': its key is the same in all rows.")
        column = int(np.abs(weights).argmax())

        signs = (first > second).astype("float32") - (first < second)
        taus = (signs * np.sign(signs @ weights)[:, None]).mean(axis=0)
        likely = [int(i) for i in np.argsort(-np.abs(taus)) if abs(taus[i]) >= _LEAST_TAU]
        rivals = [(i, bool(taus[i] < 0)) for i in likely if i != column]
        return [(column, bool(weights[column] < 0)), *rivals[:_MOST_RIVALS]]

    def _pairs(self, evidence: Evidence) -> np.ndarray:
        """Two real rows of one list side by side, each pair both ways round."""
        lists, mask = evidence.inputs, evidence.options.get("mask")
        owners, places = np.nonzero(np.ones(lists.shape[:2], bool) if mask is None else mask)
        counts = np.bincount(owners)[owners]
        if not (counts > 1).any():
            raise ValueError(f"`x` gives the layer '{self.name}' no two rows to compare.")
        rng = np.random.default_rng(0)
        first = rng.choice(np.flatnonzero(counts > 1), _MOST_PAIRS // 2)
        start = np.searchsorted(owners, owners[first])
        second = start + (first - start + rng.integers(1, counts[first])) % counts[first]
        a, b = (lists[owners[rows], places[rows]] for rows in (first, second))
        return np.block([[a, b], [b, a]])


def _chance(gap: Tensor) -> Tensor:
    """Student's law. Its tails are heavier than a sigmoid's, so a misread key costs less."""
    gap = ops.clip(gap, -_WIDEST_GAP, _WIDEST_GAP)
    return ops.clip((1 + gap * ops.rsqrt(2 + gap * gap)) / 2, 0.0, 1.0)


def _is_earlier(ahead: Tensor) -> Tensor:
    """For each row of a list, 1 for each row that came before it."""
    places = ops.arange(ops.shape(ahead)[1])
    return ops.cast(places < places[:, None], dtype_of(ahead))


def _with_weak_columns_shrunk(kernel: Tensor, step: Tensor) -> Tensor:
    return with_weak_registers_shrunk(1, kernel[None], step)[0]


def _among_real_rows(ahead: Tensor, mask: Tensor | None) -> Tensor:
    """No row is ahead of itself. Padding follows the real rows, in its own order."""
    places = ops.arange(ops.shape(ahead)[1])
    ahead = ahead * ops.cast(ops.not_equal(places[:, None], places), dtype_of(ahead))
    if mask is None:
        return ahead
    own, other = (ops.expand_dims(ops.cast(mask, "bool"), axis) for axis in (2, 1))
    is_ahead = ~own & (other | (places < places[:, None]))
    return ops.where(own & other, ahead, ops.cast(is_ahead, dtype_of(ahead)))
