"""The self-adaptive selection gate: a soft choice of the step at which to read the answer."""

import math
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.numerics import Tensor
from keras_nsr.complexity.formula import Formula, compute_numpy, substitute
from keras_nsr.layers.arithmetic.base import Clip
from keras_nsr.layers.base import NumericLayer, checked_layer, register

# The range of log β. Above it the gradient dies, and the constant term comes out half a step low.
_WIDEST = math.log(0.05)
_SHARPEST = math.log(4.0)
# Hundredths, tenths, halves, whole numbers. Significant digits would never make -0.09 into 0.
_DENOMINATORS = (100, 10, 2, 1)


@register
class SelectionGate(NumericLayer):
    """The paper's Eq. 10: `g(t) = softmax(-β·(t - C(n))²)` over the steps `t`.

    `β` is trained within [0.05, 4], and the schedule raises its floor from one end to the other.

    Args:
        formula: `C(n)`.
        step_cost: The paper's λ: what one more step costs, against the error summed over cells.
    """

    def __init__(self, formula: Formula, *, step_cost: float = 0.3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.law = checked_layer("formula", formula)
        self.step_cost = checks.positive_float("step_cost", step_cost, or_zero=True)
        self.log_sharpness = self.add_full_weight(
            "log_sharpness",
            (),
            keras.initializers.Constant(_WIDEST),
            constraint=Clip(_WIDEST, _SHARPEST),
        )
        self.built = True

    def call(self, sizes: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """For `sizes` `(batch,)`: weights `(batch, len(steps))`, and the cost `λ·C(n)`."""
        dtype = self.variable_dtype
        centre = ops.cast(self.law(ops.cast(sizes, dtype)), dtype)
        distance = ops.cast(steps, dtype) - centre[:, None]
        weights = ops.softmax(-ops.exp(self.log_sharpness) * ops.square(distance))
        # Outside the steps that were run, only this pulls C(n) back. It counts twice, so that
        # below the first step it outweighs what the cost gains by going lower still.
        outside = ops.relu(distance[:, 0]) + ops.relu(-distance[:, -1])
        return weights, self.step_cost * (centre + 2 * outside)

    def schedule(self, progress: float | Tensor) -> None:
        floor = ops.cast(_WIDEST + (_SHARPEST - _WIDEST) * progress, self.variable_dtype)
        self.log_sharpness.assign(ops.maximum(self.log_sharpness, floor))

    def rounded(self, sizes: np.ndarray) -> sympy.Expr:
        """`C(n)` with the roundest parameters that choose the same steps at `sizes`.

        An exponent of 0.9995 would stop a step too soon at n = 200.
        """
        expression, values = self.law.expression, self.law.values

        def steps_with(parameters: dict[str, float]) -> list[float]:
            return np.floor(compute_numpy(expression, {**parameters, "n": sizes}) + 0.5).tolist()

        chosen = steps_with(values)
        # Each parameter alone, then all together, as their errors may cancel.
        groups = [[name] for name in values] + [list(values)]
        for denominator in _DENOMINATORS:
            for group in groups:
                rounder = dict(values)
                for name in group:
                    rounder[name] = round(values[name] * denominator) / denominator
                if steps_with(rounder) == chosen:
                    values = rounder
        return substitute(expression, values)

    def get_config(self) -> dict[str, Any]:
        formula = keras.saving.serialize_keras_object(self.law)
        return {**super().get_config(), "formula": formula, "step_cost": self.step_cost}
