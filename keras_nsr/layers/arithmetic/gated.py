"""Units in which a gate chooses between a sum and a product."""

from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core.numerics import Tensor, matmul
from keras_nsr.layers.arithmetic.additive import NAC, nac_weight
from keras_nsr.layers.arithmetic.base import EPSILON, PenalizedUnit, Terms, bounded_exp
from keras_nsr.layers.base import register
from keras_nsr.routine.rows import sigmoid

_INALU_LIMIT = 20.0  # of the product's logarithm, and the size that the penalty asks of weights


@register
class NALU(NAC):
    """Neural Arithmetic Logic Unit: a gate blends a sum and a product with the same weights.

        W = tanh(Ŵ)·σ(M̂),  g = σ(x·G)
        output = g · x·W + (1 − g) · exp(log(|x| + ε)·W)

    A negative product comes out positive. Division by zero divides by ε = 1e-7. Outputs and
    gradients are finite for |x| up to 1e7. Hardened, an output whose gate picks one path on all
    the data keeps only that path; otherwise the gate stays soft.

    Args:
        units: Number of outputs.
        use_bias: Add a learned constant.
        kernel_initializer: For `[Ŵ, M̂]`, as in `NAC`. `G` starts Glorot uniform.

    Input shape: `(..., inputs)`. Output shape: `(..., units)`.

    Examples:
        >>> tuple(keras_nsr.NALU(2)(np.ones((8, 3))).shape)
        (8, 2)

    Reference: Trask et al., "Neural Arithmetic Logic Units", NeurIPS 2018. We cap the product at
    1e26 (1e282 in float64): an overflow would give NaN even behind a closed gate. A float16
    output stops at 65,504.
    """

    caps_products = True

    def add_weights(self, inputs: int) -> None:
        super().add_weights(inputs)
        self.gate = self.add_full_weight("gate", (inputs, self.units), "glorot_uniform")

    def terms(self) -> Terms:
        # `path` is for hardening: 1 fixes the gate at the sum and -1 at the product.
        return {**super().terms(), "gate": self.gate, "path": ops.zeros((1, self.units))}

    def shortcuts(self, x: np.ndarray, terms: Terms) -> list[Terms]:
        return [{**terms, "path": terms["path"] + path} for path in (1, -1)]

    def compute(self, x: Tensor, terms: Terms) -> Tensor:
        path = terms["path"][0]
        gate = ops.where(path == 0, ops.sigmoid(matmul(x, terms["gate"])), (path + 1) / 2)
        product = bounded_exp(matmul(ops.log(ops.abs(x) + EPSILON), terms["kernel"]))
        return gate * matmul(x, terms["kernel"]) + (1 - gate) * product

    def output_formula(self, x: np.ndarray, terms: Terms) -> Any:
        (path,) = terms["path"]
        gate = (path + 1) / 2 if path else sigmoid(x @ terms["gate"])
        return gate * (x @ terms["kernel"]) + (1 - gate) * np.prod(np.abs(x) ** terms["kernel"])


@register
class INALU(PenalizedUnit):
    """Improved NALU: separate weights for the sum and the product, and a gate per output.

        Wa, Wm = tanh(Ŵ)·σ(M̂),  g = σ(G)
        product = exp(min(log(max(|x|, ε))·Wm, 20)) · Π (sign(x)·|Wm| + 1 − |Wm|)
        output = g · x·Wa + (1 − g) · product

    A negative product keeps its sign. A zero operand, as a factor or as a divisor, gives 0.
    Products stop at e^20 = 4.85e8 until the layer is hardened. Outputs and gradients are finite
    for |x| up to 1e30.

    Args:
        units: Number of outputs.
        sparsity: The weight of the penalty `mean max(20 − |θ|, 0)` on each of `[Ŵ, M̂]` and
            `G`. It ramps in from 40% to 70% of training.
        fade: Lower the penalty to a hundredth by 80% of training.
        kernel_initializer: For `[[Ŵa, Ŵm], [M̂a, M̂m]]`. By default `Ŵ ~ N(0.88, 0.2)` and
            `M̂ ~ N(0.5, 0.2)`. `G` starts at `N(0, 0.2)`.

    Input shape: `(..., inputs)`. Output shape: `(..., units)`.

    Examples:
        >>> tuple(keras_nsr.INALU(2)(np.ones((8, 3))).shape)
        (8, 2)

    Reference: Schlör, Ring and Hotho, "iNALU: Improved Neural Arithmetic Logic Unit", 2020. Their
    gradient clipping (the optimiser's `clipvalue`) and restarts are left to the caller.
    """

    caps_products = True

    def __init__(self, units: int, *, sparsity: float = 0.05, **kwargs: Any) -> None:
        super().__init__(units, sparsity=sparsity, **kwargs)

    def add_weights(self, inputs: int) -> None:
        def start(shape: Any, dtype: Any = None) -> Tensor:
            means = ops.reshape(ops.array([0.88, 0.5], dtype), (2, 1, 1, 1))
            return keras.random.normal(shape, stddev=0.2, dtype=dtype) + means

        penalty = self.penalty(lambda w: ops.mean(ops.relu(_INALU_LIMIT - ops.abs(w))))
        self.kernel = self.add_kernel((2, 2, inputs, self.units), start, regularizer=penalty)
        near_zero = keras.initializers.RandomNormal(stddev=0.2)
        self.gate = self.add_full_weight("gate", (1, self.units), near_zero, regularizer=penalty)

    def terms(self) -> Terms:
        weights = nac_weight(self.kernel)
        return {"kernel": weights[0], "powers": weights[1], "gate": ops.sigmoid(self.gate)}

    def compute(self, x: Tensor, terms: Terms) -> Tensor:
        logarithm = matmul(ops.log(ops.maximum(ops.abs(x), EPSILON)), terms["powers"])
        used = ops.abs(terms["powers"])
        sign = ops.prod(ops.sign(x)[..., None] * used + (1 - used), axis=-2)
        product = ops.exp(ops.minimum(logarithm, _INALU_LIMIT)) * sign
        gate = terms["gate"][0]
        return gate * matmul(x, terms["kernel"]) + (1 - gate) * product

    def output_formula(self, x: np.ndarray, terms: Terms) -> Any:
        factors = [
            v**p if p.is_Integer else abs(v) ** p * (sympy.sign(v) * abs(p) + 1 - abs(p))
            for v, p in zip(x, terms["powers"], strict=True)
        ]
        (gate,) = terms["gate"]
        return gate * (x @ terms["kernel"]) + (1 - gate) * sympy.Mul(*factors)
