"""Units that add and subtract."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy.optimize import brentq

from keras_nsr._core import checks
from keras_nsr._core.numerics import Shape, Tensor, dtype_of, matmul
from keras_nsr.layers.adaptive.gradients import (
    as_table,
    follow,
    from_log,
    mean_size,
    towards_size,
    with_gradient,
)
from keras_nsr.layers.adaptive.pace import AdaptiveLayer, Pace, Paced, heat
from keras_nsr.layers.arithmetic.base import (
    ArithmeticUnit,
    Clip,
    PenalizedUnit,
    Terms,
    distance_to_whole,
)
from keras_nsr.layers.arithmetic.snapping import across_plateaus, snapped
from keras_nsr.layers.base import Initializer, register

_RATE = 0.05
_ALIKE = 10  # columns within this factor of each other take the same steps
_EARLY_LENIENCE = 30.0
_HEADROOM = 1000  # such columns are hardly clipped, so that a cell's steps keep their proportions
_SIZE_RATE = 0.4  # of a logarithm, which must find a column's size before its weight goes far


def nau_start(inputs: int, units: int) -> keras.Initializer:
    limit = min(0.5, math.sqrt(6 / (inputs + units)))
    return keras.initializers.RandomUniform(-limit, limit)


def nac_start(inputs: int, units: int) -> keras.Initializer:
    """Uniform, and so wide that `tanh(Ŵ)·σ(M̂)` has Glorot's variance (at most 0.4)."""

    def excess(r: float) -> float:
        variance = (1 - math.tanh(r) / r) * (r - math.tanh(r / 2)) / (2 * r)
        return variance - 2 / max(inputs + units, 5)

    limit = brentq(excess, 1e-4, 100)
    return keras.initializers.RandomUniform(-limit, limit)


def nac_weight(pair: Tensor) -> Tensor:
    return ops.tanh(pair[0]) * ops.sigmoid(pair[1])


class LinearUnit(ArithmeticUnit):
    """`x·W`, with an optional bias."""

    def __init__(self, units: int, *, use_bias: bool = False, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.use_bias = checks.flag("use_bias", use_bias)

    def shortcuts(self, x: np.ndarray, terms: Terms) -> list[Terms]:
        """Columns that are equal on the data, as under `a == b`, pool their weights."""
        first: dict[bytes, int] = {}
        pooled = np.zeros_like(terms["kernel"])
        for i, column in enumerate(x.T):
            pooled[first.setdefault(column.tobytes(), i)] += terms["kernel"][i]
        return [{**terms, "kernel": pooled}] if len(first) < x.shape[1] else []

    def compute(self, x: Tensor, terms: Terms) -> Tensor:
        return matmul(x, terms["kernel"])

    def output_formula(self, x: np.ndarray, terms: Terms) -> Any:
        return x @ terms["kernel"]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "use_bias": self.use_bias}


@register
class NAC(LinearUnit):
    """Neural Accumulator: `x·W`, with `W = tanh(Ŵ)·σ(M̂)`.

    `W` reaches −1, 0 and 1 only in the limit, so `NAU` converges sooner. It neither multiplies
    nor divides, so signs and zeros need no care. Outputs and gradients are finite for |x| up to
    1e30.

    Args:
        units: Number of outputs.
        use_bias: Add a learned constant.
        kernel_initializer: For `[Ŵ, M̂]`. By default uniform, giving `W` Glorot's variance.

    Input shape: `(..., inputs)`. Output shape: `(..., units)`.

    Examples:
        >>> tuple(keras_nsr.NAC(2)(np.ones((8, 3))).shape)
        (8, 2)

    Reference: Trask et al., "Neural Arithmetic Logic Units", NeurIPS 2018.
    """

    def add_weights(self, inputs: int) -> None:
        self.kernel = self.add_kernel((2, inputs, self.units), nac_start(inputs, self.units))

    def terms(self) -> Terms:
        return {"kernel": nac_weight(self.kernel)}


@register
class NAU(LinearUnit, PenalizedUnit, AdaptiveLayer):
    """Neural Addition Unit: `x·W`, with `W` clipped to [−1, 1] and pushed to −1, 0 or 1.

    The penalty is `sparsity · mean min(|W|, 1 − |W|)`. It neither multiplies nor divides, so
    signs and zeros need no care. Outputs and gradients are finite for |x| up to 1e30.

    Args:
        units: Number of outputs.
        use_bias: Add a learned constant, as in `e + 4`.
        sparsity: The penalty's weight. Under `train` or `callbacks.Schedule`, it ramps in from
            40% to 70% of training.
        fade: Lower the penalty to a hundredth by 80% of training, so that a true fraction
            settles where it belongs. `False` gives the published schedule.
        kernel_initializer: For `W`. By default uniform in ±min(0.5, √(6 / (inputs + units))).
        adaptive: Lengthen the optimiser's early steps, and fit each weight's step to its column's
            size. It is on unless `fade=False`. Without it, the unit needs Adam at 0.01 to 0.05.
        snap: Count a weight or a bias as whole within 1e-5 of its size, or within 1e-8 of zero.
            With `adaptive`, it also rests there for a few steps on its way. So whole weights that
            fit the data end exactly whole, and fractions are still learned. It is on where
            `adaptive` is. Loading saved weights that were trained without it turns it off.

    Input shape: `(..., inputs)`. Output shape: `(..., units)`.

    Examples:
        >>> x = np.random.default_rng(0).uniform(-2, 2, (500, 3))
        >>> model = keras.Sequential([keras.Input((3,)), keras_nsr.NAU(1, use_bias=True)])
        >>> model.compile("adam", "mse")
        >>> _ = keras_nsr.train(model, x, x[:, 0] - 0.37 * x[:, 2] + 4, verbose=0)
        >>> keras_nsr.explain(keras_nsr.harden(model, x))
        x0 - 0.37*x2 + 4

    Reference: Madsen and Johansen, "Neural Arithmetic Units", ICLR 2020.
    """

    marked_option = ("snap", "snapped")

    def __init__(
        self,
        units: int,
        *,
        use_bias: bool = False,
        sparsity: float = 0.01,
        fade: bool = True,
        kernel_initializer: Initializer = None,
        adaptive: bool | None = None,
        snap: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units,
            use_bias=use_bias,
            sparsity=sparsity,
            fade=fade,
            kernel_initializer=kernel_initializer,
            **kwargs,
        )
        self.set_adaptive(adaptive, default=self.fade)
        self.snap = self.adaptive if snap is None else checks.flag("snap", snap)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        if self.adaptive:
            parts = _paced_parts(self.kernel.shape[0], self.use_bias, self.snap)
            self.pace = Pace(self, parts)

    def add_weights(self, inputs: int) -> None:
        self.kernel = self.add_kernel(
            (inputs, self.units),
            nau_start(inputs, self.units),
            constraint=Clip(-1, 1),
            regularizer=self.penalty(distance_to_whole),
        )

    def terms(self) -> Terms:
        return {"kernel": self.kernel}

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if self.is_guided(training):
            outputs = _guided_sum(self._total, inputs, self.trained_values())
        else:
            outputs = self._total(inputs, self.trained_values())
        return ops.cast(outputs, self.compute_dtype)

    def _total(self, inputs: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        bias = {"bias": ops.expand_dims(values["bias"], 0)} if self.use_bias else {}
        return self.apply(inputs, self._snapped({"kernel": values["kernel"], **bias}))

    def _all_terms(self) -> Terms:
        return self._snapped(super()._all_terms())

    def _snapped(self, terms: Terms) -> Terms:
        return {name: snapped(term) for name, term in terms.items()} if self.snap else terms

    def schedule(self, progress: Tensor) -> None:
        super().schedule(progress)
        if self.pace:
            self.pace.schedule(progress)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "snap": self.snap}


# How an adaptive `NAU` learns from columns of unlike sizes, such as an ID beside a share.
# On columns of one size, this comes down to a higher learning rate.


def _paced_parts(inputs: int, use_bias: bool, snap: bool) -> dict[str, Paced]:
    """A step changes a term by a share of the output's largest term, whatever its column's size."""
    move = across_plateaus if snap else None
    parts = {
        "kernel": Paced(_RATE, unit=_kernel_unit, move=move),
        "log_size": Paced(_SIZE_RATE, shape=(inputs,)),
    }
    if use_bias:
        parts["bias"] = Paced(_RATE, unit=_bias_unit, move=move)
    return parts


def _guided_sum(
    total: Callable[[Tensor, Mapping[str, Tensor]], Tensor], x: Tensor, values: Mapping[str, Tensor]
) -> Tensor:
    """`total(x, values)`, with the weights' gradients clipped to the smallest column's size.

    Adam remembers its largest gradients for thousands of steps. Unclipped, the first errors that
    a large column makes would leave the small columns' weights with no step at all.
    """
    outputs = total(x, {name: ops.stop_gradient(value) for name, value in values.items()})
    x = ops.cast(x, dtype_of(outputs))
    outputs = with_gradient(outputs, values["kernel"], _kernel_gradient, x)
    if "bias" in values:
        outputs = with_gradient(outputs, values["bias"], _bias_gradient, x)
    return follow(outputs, values["log_size"], towards_size(values["log_size"], mean_size(x)))


def _kernel_gradient(upstream: Tensor, x: Tensor) -> Tensor:
    return ops.matmul(ops.transpose(as_table(x)), _clipped(upstream, x))


def _bias_gradient(upstream: Tensor, x: Tensor) -> Tensor:
    return ops.sum(_clipped(upstream, x), axis=0)


def _clipped(upstream: Tensor, x: Tensor) -> Tensor:
    """The outputs' gradient, with each output's total held to the smallest column's size."""
    upstream, sizes = as_table(upstream), mean_size(x)
    limit = _smallest(sizes)
    error = ops.sum(ops.abs(upstream), axis=0)
    error = ops.where(ops.max(sizes) > _ALIKE * limit, error, error / _HEADROOM)
    # Tiny data is scaled up too, or its gradients would vanish beside Adam's epsilon.
    return upstream * (ops.maximum(limit, 1.0) / ops.maximum(error, limit))


def _kernel_unit(values: Mapping[str, Tensor]) -> Tensor:
    sizes = from_log(values["log_size"])
    # More lenient at first: a cell's state shrinks with its item's weight, which must cross zero.
    alike = ops.min(sizes) * _ALIKE * _EARLY_LENIENCE ** heat(values["progress"])
    return ops.minimum(ops.maximum(_largest_term(values), alike) / sizes[:, None], 1.0)


def _bias_unit(values: Mapping[str, Tensor]) -> Tensor:
    return ops.maximum(_largest_term(values), ops.abs(values["bias"]))


def _largest_term(values: Mapping[str, Tensor]) -> Tensor:
    """For each output. It is at least the smallest column, so that weights of 0 can move."""
    sizes = from_log(values["log_size"])
    return ops.maximum(ops.max(sizes[:, None] * ops.abs(values["kernel"]), axis=0), ops.min(sizes))


def _smallest(sizes: Tensor) -> Tensor:
    """Of the sizes that are not zero; 1 if there is none."""
    largest = ops.max(sizes)
    otherwise = ops.where(largest > 0, largest, 1.0)
    return ops.min(ops.where(sizes > 0, sizes, otherwise))
