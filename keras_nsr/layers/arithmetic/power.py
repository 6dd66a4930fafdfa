"""Units that multiply powers of their inputs."""

import math
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.numerics import Tensor, dtype_of
from keras_nsr._core.symbols import as_number
from keras_nsr.layers.arithmetic.additive import nau_start
from keras_nsr.layers.arithmetic.base import (
    EPSILON,
    Clip,
    PenalizedUnit,
    Terms,
    bounded_exp,
    distance_to_whole,
)
from keras_nsr.layers.base import register


@register
class RealNPU(PenalizedUnit):
    """Real Neural Power Unit: a product of powers of the inputs, such as `a² / √b`.

        r = g·(|x| + ε) + 1 − g,  k = π·g·[x < 0],  one gate g in [0, 1] per input
        output = exp(log(r)·W) · cos(k·W)

    A negative product keeps its sign; a fractional power of a negative number gives its real
    part. Division by zero divides by ε = 1e-7. Outputs and gradients are finite for |x| up to 1e7.

    Args:
        units: Number of outputs.
        bounded: Use the NAU's start, clip and penalty, for powers of −1, 0 and 1 only.
        sparsity: The penalty's final weight. By default 1e-5 on the L1 norm of `W` and `g`,
            reached from a hundredth of that in two tenfold steps, at 20% and 40% of training.
            With `bounded`, 1 on the NAU's penalty and ramp.
        fade: Lower the penalty to a hundredth by 80% of training.
        kernel_initializer: For `W`. By default Glorot uniform. `g` starts at 0.5.

    Input shape: `(..., inputs)`. Output shape: `(..., units)`.

    Examples:
        >>> x = np.random.default_rng(0).uniform(0.5, 3, (500, 2))
        >>> unit = keras_nsr.RealNPU(1, kernel_initializer="zeros")
        >>> model = keras.Sequential([keras.Input((2,)), unit])
        >>> model.compile(keras.optimizers.Adam(0.05), "mse")
        >>> _ = keras_nsr.train(model, x, x[:, 0] ** 2 / x[:, 1], verbose=0)
        >>> keras_nsr.explain(keras_nsr.harden(model, x))
        x0**2/x1

    Reference: Heim, Pevný and Šmídl, "Neural Power Units", NeurIPS 2020. We cap the magnitude at
    1e26 (1e282 in float64, 65,504 in float16), and clip the stored gate instead of its use.
    """

    caps_products = True

    def __init__(
        self, units: int, *, bounded: bool = False, sparsity: float | None = None, **kwargs: Any
    ) -> None:
        default = 1.0 if bounded else 1e-5
        super().__init__(units, sparsity=default if sparsity is None else sparsity, **kwargs)
        self.bounded = checks.flag("bounded", bounded)

    def add_weights(self, inputs: int) -> None:
        start = nau_start(inputs, self.units) if self.bounded else "glorot_uniform"
        self.kernel = self.add_kernel((inputs, self.units), start, **self._power_options())
        self.gate = self.add_full_weight(
            "gate",
            (inputs, 1),
            keras.initializers.Constant(0.5),
            constraint=Clip(0, 1),
            regularizer=self._power_options()["regularizer"],
        )

    def _power_options(self) -> dict[str, Any]:
        if self.bounded:
            return {"regularizer": self.penalty(distance_to_whole), "constraint": Clip(-1, 1)}
        return {"regularizer": self.penalty(lambda weight: ops.sum(ops.abs(weight)))}

    def ramp(self, progress: Tensor) -> Tensor:
        if self.bounded:
            return super().ramp(progress)
        return ops.power(10.0, ops.minimum(ops.floor(5.0 * progress) - 2, 0.0))

    def terms(self) -> Terms:
        return {"kernel": self.kernel, "gate": ops.repeat(self.gate, self.units, axis=1)}

    def compute(self, x: Tensor, terms: Terms) -> Tensor:
        x, gate, real = x[..., None], terms["gate"], terms["kernel"]
        log_size = ops.log(gate * (ops.abs(x) + EPSILON) + (1 - gate))
        angle = gate * ops.cast(x < 0, dtype_of(x)) * ops.convert_to_tensor(np.pi, dtype_of(x))
        exponent, phase = log_size * real, angle * real
        if "imaginary" in terms:
            exponent = exponent - angle * terms["imaginary"]
            phase = phase + log_size * terms["imaginary"]
        return bounded_exp(ops.sum(exponent, axis=-2)) * ops.cos(ops.sum(phase, axis=-2))

    def output_formula(self, x: np.ndarray, terms: Terms) -> Any:
        product, phase = sympy.S.One, sympy.S.Zero
        turns = terms.get("imaginary", np.zeros(len(x), object))
        for value, gate, real, imaginary in zip(
            x, terms["gate"], terms["kernel"], turns, strict=True
        ):
            if gate == 1 and real.is_Integer and imaginary == 0:
                product *= value**real
            elif gate != 0:
                size = gate * abs(value) + 1 - gate
                angle = math.pi * gate * as_number(value < 0)
                product *= size**real * sympy.exp(-angle * imaginary)
                phase += angle * real + sympy.log(size) * imaginary
        return product * sympy.cos(phase)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "bounded": self.bounded}


@register
class NPU(RealNPU):
    """Neural Power Unit: `RealNPU` with complex powers, `W = Wre + i·Wim`.

        output = exp(log(r)·Wre − k·Wim) · cos(k·Wre + log(r)·Wim)

    It takes `RealNPU`'s options, and `Wim` starts at 0. A negative product keeps its sign.
    Division by zero divides by ε = 1e-7. Outputs and gradients are finite for |x| up to 1e7.

    Input shape: `(..., inputs)`. Output shape: `(..., units)`.

    Examples:
        >>> tuple(keras_nsr.NPU(2)(np.ones((8, 3))).shape)
        (8, 2)

    Reference: Heim, Pevný and Šmídl, "Neural Power Units", NeurIPS 2020.
    """

    def add_weights(self, inputs: int) -> None:
        super().add_weights(inputs)
        shape = (inputs, self.units)
        self.imaginary = self.add_full_weight("imaginary", shape, "zeros", **self._power_options())

    def terms(self) -> Terms:
        return {**super().terms(), "imaginary": self.imaginary}
