"""What the arithmetic units share: dtypes, the sparsity schedule, hardening and formulas."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.numerics import Shape, Tensor, dtype_of, float_dtype
from keras_nsr._core.running import to_numpy
from keras_nsr.harden.drafts import Constants
from keras_nsr.harden.protocol import Evidence
from keras_nsr.layers.adaptive.pace import ramp
from keras_nsr.layers.arithmetic.weight_rounding import unit_draft
from keras_nsr.layers.base import NumericLayer, Penalty
from keras_nsr.routine.rows import numbers, on_last_axis

Terms: TypeAlias = dict[str, Any]  # the matrices in a unit's equation, each (rows, units)

EPSILON = 1e-7
_RAMP = (0.4, 0.7)  # shares of training, as in the NALM benchmark
_FADE = (0.7, 0.8)
_FADED = 0.01
_UNROLL_UP_TO = 12  # inputs
_LARGEST_FLOAT16 = float(np.finfo("float16").max)


class Clip(keras.constraints.Constraint):
    """Clips the stored weight. A clip in the forward pass would have no gradient outside."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def __call__(self, weight: Tensor) -> Tensor:
        return ops.clip(weight, self.low, self.high)


def bounded_exp(x: Tensor) -> Tensor:
    """`exp`, level from 1e26 (1e282 in float64) on, so that its gradients stay finite too."""
    return ops.exp(ops.minimum(x, 650.0 if dtype_of(x) == "float64" else 60.0))


def fold_inputs(
    function: Callable[..., Tensor], x: Tensor, *matrices: Tensor, product: bool
) -> Tensor:
    """The sum or product, over the inputs `i`, of `function(x[i], *(m[i] for m in matrices))`."""
    if x.shape[-1] > _UNROLL_UP_TO:
        return (ops.prod if product else ops.sum)(function(x[..., None], *matrices), axis=-2)
    # Several times faster than a reduction over a short axis, above all in the gradient.
    parts = (function(x[..., i : i + 1], *(m[i] for m in matrices)) for i in range(x.shape[-1]))
    return reduce(operator.mul if product else operator.add, parts)


def distance_to_whole(weight: Tensor) -> Tensor:
    """The mean distance to -1, 0 or 1."""
    return ops.mean(ops.minimum(ops.abs(weight), ops.abs(1 - ops.abs(weight))))


class ArithmeticUnit(NumericLayer):
    """A unit defines `add_weights`, `terms`, `compute` and `output_formula`."""

    caps_products = False  # to keep them finite; the cap must then fit a float16 output too

    def __init__(self, units: int, *, kernel_initializer: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = checks.positive_int("units", units)
        self.kernel_initializer = kernel_initializer and keras.initializers.get(kernel_initializer)
        self.use_bias = False

    def add_weights(self, inputs: int) -> None:
        raise NotImplementedError

    def terms(self) -> Terms:
        raise NotImplementedError

    def compute(self, x: Tensor, terms: Terms) -> Tensor:
        raise NotImplementedError

    def output_formula(self, x: np.ndarray, terms: Terms) -> Any:
        """One output, from one row of symbols and that output's column of each term."""
        raise NotImplementedError

    def shortcuts(self, x: np.ndarray, terms: Terms) -> list[Terms]:
        """Simpler settings of the terms that rounding alone would not reach, to try on `x`."""
        return []

    def build(self, input_shape: Shape) -> None:
        self.add_weights(self.fix_width(input_shape))
        if self.use_bias:
            self.bias = self.add_full_weight("bias", (self.units,), "zeros")

    def add_kernel(self, shape: Shape, start: Any, **options: Any) -> Any:
        return self.add_full_weight("kernel", shape, self.kernel_initializer or start, **options)

    def call(self, inputs: Tensor) -> Tensor:
        outputs = self.apply(inputs, self._all_terms())
        if self.caps_products and self.compute_dtype == "float16":
            outputs = ops.clip(outputs, -_LARGEST_FLOAT16, _LARGEST_FLOAT16)
        return ops.cast(outputs, self.compute_dtype)

    def apply(self, inputs: Tensor, terms: Terms) -> Tensor:
        """The outputs, computed in a float type that holds both the inputs and the weights."""
        dtype = float_dtype(inputs, *terms.values())
        terms = {name: ops.cast(term, dtype) for name, term in terms.items()}
        outputs = self.compute(ops.cast(inputs, dtype), terms)
        return outputs + terms["bias"][0] if "bias" in terms else outputs

    def _all_terms(self) -> Terms:
        return self.terms() | ({"bias": ops.expand_dims(self.bias, 0)} if self.use_bias else {})

    def _numpy_terms(self) -> Terms:
        return {name: to_numpy(ops.convert_to_tensor(t)) for name, t in self._all_terms().items()}

    def _formulas(self, row: Any, terms: Terms) -> list[Any]:
        row, terms = numbers(row), {name: numbers(term) for name, term in terms.items()}
        per_unit = [{name: t[:, unit] for name, t in terms.items()} for unit in range(self.units)]
        return [self.output_formula(row, t) + t.get("bias", [0])[0] for t in per_unit]

    def formula(self, inputs: np.ndarray) -> np.ndarray:
        return on_last_axis(lambda row: self._formulas(row, self._numpy_terms()), inputs)

    def exact_form(self, evidence: Evidence) -> keras.Layer:
        x = evidence.rows()

        def make_draft() -> Constants:
            return unit_draft(self, self._numpy_terms(), self._formulas, x, evidence.tolerance)

        return evidence.revisable(self, make_draft, width=x.shape[1])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        initializer = keras.saving.serialize_keras_object(self.kernel_initializer)
        return {**super().get_config(), "units": self.units, "kernel_initializer": initializer}


class PenalizedUnit(ArithmeticUnit):
    """A unit whose penalty is off until `train` or `callbacks.Schedule` brings it in."""

    def __init__(self, units: int, *, sparsity: float, fade: bool = True, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.sparsity = checks.positive_float("sparsity", sparsity, or_zero=True)
        self.fade = checks.flag("fade", fade)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.pressure = self.add_full_weight("pressure", (), "zeros", trainable=False)

    def penalty(self, measure: Callable[[Tensor], Tensor]) -> Penalty:
        return Penalty(lambda weight: self.sparsity * self.pressure * measure(weight))

    def ramp(self, progress: Tensor) -> Tensor:
        """The share of `sparsity` in force. Too early a penalty locks in a wrong answer."""
        return ramp(progress, *_RAMP)

    def schedule(self, progress: Tensor) -> None:
        """Sets the penalty for a share `progress` of training, from 0 to 1."""
        progress = ops.cast(progress, self.pressure.dtype)
        # Left on, the penalty would pull a true coefficient of 0.37 away from 0.37.
        kept = 1 - (1 - _FADED) * ramp(progress, *_FADE) if self.fade else 1.0
        self.pressure.assign(self.ramp(progress) * kept)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sparsity": self.sparsity, "fade": self.fade}
