"""Units that multiply the inputs that they select."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.numerics import Shape, Tensor, dtype_of, float_dtype
from keras_nsr._core.symbols import as_number
from keras_nsr.layers.adaptive.gradients import (
    as_table,
    from_log,
    mean_size,
    with_gradient,
    with_gradient_of,
)
from keras_nsr.layers.adaptive.pace import AdaptiveLayer, Pace, Paced, ramp
from keras_nsr.layers.arithmetic.base import (
    EPSILON,
    Clip,
    PenalizedUnit,
    Terms,
    distance_to_whole,
    fold_inputs,
)
from keras_nsr.layers.base import AfterStep, Initializer, register

_LEAK = 0.01
_NOISE = (1.0, 5.0)
_LEAST_FACTORS = 2

# Of an adaptive unit. These were tuned on random columns, under Adam's defaults.
_EXPLORE_UNTIL = 0.4  # share of the schedule in which the columns are normalised
_PULL_FROM = 0.2  # share of the schedule from which weights are pulled to 0 or 1

_RATE = 0.05
_SCALE_RATE = 0.2  # of a logarithm
_PULL = 0.6  # more than the noise in the votes of 32 rows, and less than a clear majority
_THRIFT = 0.05  # a pull to 0, which drops a column that the votes say nothing about
_FULL_VOTE = 0.1  # share of the mean gradient from which a row's vote counts about fully
_MOST_STAKE = 3.0  # of one row, in mean ones
_ONE_SIDED = 0.99  # their mean, which is 1 or -1 if they all have one sign
_LOG_LIMIT = 3.0  # so that a zero counts as a small number
_TINY = 1e-30
_NO_SPREAD = 1e-5  # of a column's logarithms, which is then rounding noise


def _selected_product(x: Tensor, kernel: Tensor) -> Tensor:
    # In this order a weight of 1 gives exactly x, however small x is.
    return fold_inputs(lambda v, w: w * v + (1 - w), x, kernel, product=True)


@register
class NMU(PenalizedUnit, AdaptiveLayer):
    """Neural Multiplication Unit: `Π (W·x + 1 − W)`, with `W` clipped to [0, 1].

    A negative product keeps its sign, and a zero factor gives 0. It cannot divide. Outputs and
    gradients are finite while the product of `max(|x|, 1)` over the inputs is under 1e30.

    Args:
        units: Number of outputs.
        stochastic: In training, multiply the inputs by noise from U(1, 5) and divide by the
            unit's output on that noise. Only weights of 0 and 1 cancel it, which removes the
            false optima of narrow input ranges. By default it is on where `adaptive` is off.
            With either, an input whose weight is 0 still gets a hundredth of a gradient.
            `False` gives Madsen and Johansen's unit.
        sparsity: Without `adaptive`, the weight of the penalty `mean min(W, 1 − W)`. Under `train`
            or `callbacks.Schedule`, it ramps in from 40% to 70% of training.
        fade: Lower that penalty to a hundredth by 80% of training.
        seed: For the noise.
        kernel_initializer: For `W`. By default U(0.25, 0.75).
        adaptive: Find the factors by comparing the rows of a batch, which works at any size and
            sign of the inputs, and lengthen the optimiser's early steps. A batch of one row gets
            the plain gradient. For the first 40% of training (600 steps of `fit`), the training
            loss is that of a rescaled product. It is on unless `stochastic` is given or
            `fade=False`. Without it, the unit needs Adam at 0.01 to 0.05.
        snap: During that first 40%, round `W` at inference, so that a unit that is stopped early
            multiplies the factors that it has found. It is on where `adaptive` is. Loading saved
            weights that were trained without it turns it off.

    Input shape: `(..., inputs)`. Output shape: `(..., units)`.

    Examples:
        >>> x = np.random.default_rng(0).uniform(-2, 2, (500, 3))
        >>> model = keras.Sequential([keras.Input((3,)), keras_nsr.NMU(1)])
        >>> model.compile("adam", "mse")
        >>> _ = keras_nsr.train(model, x, x[:, 0] * x[:, 2], verbose=0)
        >>> keras_nsr.explain(keras_nsr.harden(model, x))
        x0*x2

    References: Madsen and Johansen, "Neural Arithmetic Units", ICLR 2020. The stochastic form is
    by Mistry, Farrahi and Hare.
    """

    factors_per_input = 1
    marked_option = ("snap", "snapped")

    def __init__(
        self,
        units: int,
        *,
        stochastic: bool | None = None,
        sparsity: float = 10.0,
        fade: bool = True,
        seed: int | None = None,
        kernel_initializer: Initializer = None,
        adaptive: bool | None = None,
        snap: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units, sparsity=sparsity, fade=fade, kernel_initializer=kernel_initializer, **kwargs
        )
        self.set_adaptive(adaptive, default=self.fade and stochastic is None)
        self.snap = self.adaptive if snap is None else checks.flag("snap", snap)
        if stochastic is None:
            stochastic = not self.adaptive and self.factors_per_input == 1
        self.stochastic = checks.flag("stochastic", stochastic)
        self.seed = seed
        if self.stochastic:
            self.seed_generator = keras.random.SeedGenerator(seed)

    def add_weights(self, inputs: int) -> None:
        self.kernel = self.add_kernel(
            (self.factors_per_input * inputs, self.units),
            keras.initializers.RandomUniform(0.25, 0.75),
            constraint=AfterStep(self._bounded) if self.adaptive else Clip(0, 1),
            regularizer=self.penalty(distance_to_whole),
        )

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        if self.adaptive:
            self.pace = Pace(self, _paced_parts(self.units), hurry=True)

    def _bounded(self, kernel: Tensor) -> Tensor:
        """Clipped, and with two factors' worth of weight while the unit explores.

        With fewer, the layer behind it would never learn what a product can use.
        """
        kernel = ops.clip(kernel, 0, 1)
        exploring = self.trained_values()["progress"] < _EXPLORE_UNTIL
        lacking = ops.relu(min(_LEAST_FACTORS, kernel.shape[0]) - ops.sum(kernel, axis=0))
        room = (1 - kernel) / ops.maximum(ops.sum(1 - kernel, axis=0), EPSILON)
        return ops.where(exploring, kernel + lacking * room, kernel)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        x, values = ops.cast(inputs, float_dtype(inputs, self.kernel)), self.trained_values()
        if self.is_guided(training):
            outputs = _guided_product(self._in_training, x, values)
        elif training and self.stochastic:
            outputs = self._in_training(x, values["kernel"])
        else:
            outputs = self.apply(x, {"kernel": self._snapped(values)})
        return ops.cast(outputs, self.compute_dtype)

    def _in_training(self, x: Tensor, kernel: Tensor) -> Tensor:
        terms = {"kernel": kernel}
        if self.stochastic:
            noise = keras.random.uniform(ops.shape(x), *_NOISE, dtype_of(x), self.seed_generator)
            outputs = self.apply(x * noise, terms) / self.apply(noise, terms)
        else:
            outputs = self.apply(x, terms)
        if self.factors_per_input > 1:
            return outputs
        # Zero in value. Without it, the layer behind a closed weight never learns to be useful.
        leak = _LEAK * ops.cast(ops.equal(kernel, 0), dtype_of(x))
        nudge = ops.matmul(x - ops.stop_gradient(x), leak)
        return outputs + ops.stop_gradient(outputs) * nudge

    def schedule(self, progress: Tensor) -> None:
        if self.pace:
            self.pace.schedule(progress)
        else:
            super().schedule(progress)

    def terms(self) -> Terms:
        return {"kernel": self._snapped(self.trained_values())}

    def _snapped(self, values: Mapping[str, Tensor]) -> Tensor:
        """A weight of 0.01 hardly shows in the rescaled product, but on 500 is a factor of 6."""
        kernel = values["kernel"]
        if not (self.snap and self.pace):
            return kernel
        is_rescaled = (values["progress"] > 0) & (values["progress"] < _EXPLORE_UNTIL)
        return with_gradient_of(kernel, ops.where(is_rescaled, ops.round(kernel), kernel))

    def compute(self, x: Tensor, terms: Terms) -> Tensor:
        return _selected_product(x, terms["kernel"])

    def output_formula(self, x: np.ndarray, terms: Terms) -> Any:
        return np.prod(terms["kernel"] * x + (1 - terms["kernel"]))

    def get_config(self) -> dict[str, Any]:
        options = {"stochastic": self.stochastic, "seed": self.seed, "snap": self.snap}
        return {**super().get_config(), **options}


@register
class NMRU(NMU):
    """Neural Multiplicative Reciprocal Unit: an `NMU` over the inputs and their reciprocals.

        z = [x, 1/x]
        output = Π (W·|z| + 1 − W) · cos(π Σ W·[z < 0])

    It takes `NMU`'s options, but `stochastic` is always off by default: noise drives it to the
    false optimum `x · 1/x`. Without `adaptive`, train it with `clipnorm=1`. A negative product or
    quotient keeps its sign. Division by zero, or by anything nearer to it than ε = 1e-7, divides
    by ε. Outputs and gradients are finite while the product of `max(|x|, 1/|x|)` over the inputs
    is under 1e30, where `1/|x|` counts up to 1e7.

    Input shape: `(..., inputs)`. Output shape: `(..., units)`.

    Examples:
        >>> x = np.random.default_rng(0).uniform(1, 5, (500, 2))
        >>> model = keras.Sequential([keras.Input((2,)), keras_nsr.NMRU(1)])
        >>> model.compile("adam", "mse")
        >>> _ = keras_nsr.train(model, x, x[:, 0] / x[:, 1], verbose=0)
        >>> keras_nsr.explain(keras_nsr.harden(model, x), ["a", "b"])
        a/b

    Reference: Mistry, Farrahi and Hare. They use `1/(x + ε)` in training only, which is infinite
    at −ε and at test time; we always use `1/max(|x|, ε)`.
    """

    factors_per_input = 2

    def _bounded(self, kernel: Tensor) -> Tensor:
        """Clipped, and without the `x · 1/x` that a column's two weights have in common."""
        above, below = ops.split(ops.clip(kernel, 0, 1), 2)
        return ops.relu(ops.concatenate([above - below, below - above]))

    def compute(self, x: Tensor, terms: Terms) -> Tensor:
        size, negative = ops.abs(x), ops.cast(x < 0, dtype_of(x))
        sizes = ops.concatenate([size, 1 / ops.maximum(size, EPSILON)], axis=-1)
        turns = ops.matmul(ops.concatenate([negative, negative], axis=-1), terms["kernel"])
        return _selected_product(sizes, terms["kernel"]) * ops.cos(math.pi * turns)

    def output_formula(self, x: np.ndarray, terms: Terms) -> Any:
        product, turns = sympy.S.One, sympy.S.Zero
        powers = np.repeat([1, -1], len(x)).tolist()
        for value, power, weight in zip([*x, *x], powers, terms["kernel"], strict=True):
            if weight.is_Integer:
                product *= value ** (power * weight)
            else:
                product *= weight * abs(value) ** power + 1 - weight
                turns += weight * as_number(value < 0)
        return product * sympy.cos(math.pi * turns)


def _paced_parts(units: int) -> dict[str, Paced]:
    return {
        "kernel": Paced(_RATE),
        "log_scale": Paced(_SCALE_RATE, shape=(units,)),
        "sign": Paced(_RATE, shape=(units,)),
    }


def _guided_product(
    product: Callable[[Tensor, Tensor], Tensor], x: Tensor, values: Mapping[str, Tensor]
) -> Tensor:
    """`product(x, kernel)` for training. Its weights get votes, and `x` gets the true gradient.

    A product's true gradient is of little use. It overflows on large columns, a few rows dominate
    it, and on negative columns the way to the right factors leads through a product of zero. So
    each row only votes on whether the output is too large, and a column is turned up if it is large
    in the rows where the output is too small. Early on, the columns are divided by their typical
    values and the output has a free scale, so that wrong factors do not make every row vote alike.
    """
    values = {name: ops.cast(value, dtype_of(x)) for name, value in values.items()}
    if all(size == 1 for size in x.shape[:-1]):
        return _product_of_one_row(product, x, values["kernel"])
    fixed = {name: ops.stop_gradient(value) for name, value in values.items()}
    kernel, exploring = fixed["kernel"], _is_exploring(fixed)

    typical = _typical(x)
    x = x / ops.where(exploring, typical, 1.0)
    unscaled = product(x, kernel)
    outputs = unscaled * ops.where(exploring, _free_scale(fixed, typical), 1.0)

    pull = _PULL * ramp(fixed["progress"], _PULL_FROM, _EXPLORE_UNTIL)
    is_on = ops.cast(exploring, dtype_of(x))
    outputs = with_gradient(outputs, values["kernel"], _kernel_gradient, x, outputs, kernel, pull)
    outputs = with_gradient(
        outputs, values["log_scale"], _scale_gradient, x, outputs, kernel, is_on
    )
    return with_gradient(outputs, values["sign"], _sign_gradient, unscaled, fixed["sign"])


def _product_of_one_row(
    product: Callable[[Tensor, Tensor], Tensor], x: Tensor, kernel: Tensor
) -> Tensor:
    """A lone row has none to be compared with. The weights get its true gradient, at vote size."""

    def rescaled(upstream: Tensor) -> Tensor:
        return upstream * (_FULL_VOTE / (mean_size(upstream) + _TINY))

    return product(x, with_gradient(ops.stop_gradient(kernel), kernel, rescaled))


def _is_exploring(values: Mapping[str, Tensor]) -> Tensor:
    """Early in training, unless the unit starts from whole weights, which someone has set."""
    kernel, progress = values["kernel"], values["progress"]
    is_set_by_hand = (progress == 0) & ops.all(kernel == ops.round(kernel))
    return (progress < _EXPLORE_UNTIL) & ~is_set_by_hand


def _free_scale(values: Mapping[str, Tensor], typical: Tensor) -> Tensor:
    """Of each output. Its sign is free too if a negative column has been divided away."""
    flipped = (values["sign"] < 0) & ops.any(typical < 0)
    return _negated_where(flipped, from_log(values["log_scale"]))


def _typical(x: Tensor) -> Tensor:
    """Each column's mean size, or 1 for zeros. It is negative if no entry is positive."""
    size = mean_size(x)
    is_negative = ops.max(as_table(x), axis=0) <= 0
    return ops.where(size > 0, _negated_where(is_negative, size), 1.0)


def _votes(upstream: Tensor) -> Tensor:
    """For each row and output, from -1 for "raise it" to 1 for "lower it"."""
    upstream = as_table(upstream)
    return upstream / (ops.abs(upstream) + _FULL_VOTE * mean_size(upstream) + _TINY)


def _too_large(upstream: Tensor, x: Tensor, outputs: Tensor) -> Tensor:
    """The votes on the outputs' absolute values."""
    votes = _negated_where(as_table(outputs) < 0, _votes(upstream))
    # A row with the wrong sign always says "too large". The others must be able to outvote it.
    return ops.where((votes < 0) & ops.any(x < 0), 2 * votes, votes)


def _stakes(upstream: Tensor, outputs: Tensor) -> Tensor:
    """The true gradient for each output's logarithm, in its mean sizes.

    A network beside the unit follows the true gradient. Against votes alone, the two would drift
    apart, each making up for the other. A quotient does without it, as a few rows would decide.
    """
    # Each factor is scaled first, as their own product may overflow.
    return _in_mean_sizes(_in_mean_sizes(upstream) * _in_mean_sizes(outputs))


def _in_mean_sizes(x: Tensor) -> Tensor:
    return as_table(x) / (mean_size(x) + _TINY)


def _has_reciprocals(kernel: Tensor, x: Tensor) -> bool:
    """Which its second half then weighs."""
    return kernel.shape[0] > x.shape[-1]


def _scale_gradient(
    upstream: Tensor, x: Tensor, outputs: Tensor, kernel: Tensor, is_on: Tensor
) -> Tensor:
    votes = _too_large(upstream, x, outputs)
    if not _has_reciprocals(kernel, x):
        votes += _stakes(upstream, outputs)
    return is_on * ops.mean(votes, axis=0)


def _sign_gradient(upstream: Tensor, unscaled: Tensor, sign: Tensor) -> Tensor:
    """Adding `sign` keeps it within ±1, from where it soon turns."""
    return ops.mean(_votes(upstream) * ops.sign(as_table(unscaled)), axis=0) + sign


def _kernel_gradient(
    upstream: Tensor, x: Tensor, outputs: Tensor, kernel: Tensor, pull: Tensor
) -> Tensor:
    votes = _too_large(upstream, x, outputs)
    votes -= ops.mean(votes, axis=0)

    def covariance(features: Tensor, opinions: Tensor) -> Tensor:
        return ops.mean(features[:, :, None] * opinions[:, None, :], axis=0)

    # If the rows where a column is negative have the wrong sign, its weight is on the wrong side.
    by_sign = covariance(ops.cast(as_table(x) < 0, dtype_of(x)), votes)
    if _has_reciprocals(kernel, x):
        by_size = covariance(_standard_logs(x), votes)
        by_size = ops.concatenate([by_size, -by_size])
        by_sign = ops.concatenate([by_sign, ops.zeros_like(by_sign)])
    else:
        # While the scale is far off, the stakes share a sign, and would turn every column up.
        stakes = _stakes(upstream, outputs)
        are_one_sided = ops.abs(ops.mean(stakes, axis=0)) > _ONE_SIDED
        stakes = ops.clip(stakes, -_MOST_STAKE, _MOST_STAKE)
        by_size = covariance(_standard_logs(x), ops.where(are_one_sided, votes, stakes))
    to_nearer_end = _negated_where(kernel >= 0.5, pull - by_sign)
    return by_size + to_nearer_end + _THRIFT * mean_size(votes)


def _standard_logs(x: Tensor) -> Tensor:
    """The logarithms of the columns' sizes, each with a mean of 0 and a mean size of 1."""
    logs = ops.log(ops.abs(as_table(x) / _typical(x)) + _TINY)
    logs = ops.clip(logs, -_LOG_LIMIT, _LOG_LIMIT)
    logs -= ops.mean(logs, axis=0)
    return logs / (mean_size(logs) + _NO_SPREAD)


def _negated_where(condition: Tensor, x: Tensor) -> Tensor:
    return ops.where(condition, -x, x)
