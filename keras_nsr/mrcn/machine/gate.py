"""The self-adaptive selection gate: a soft choice of the step at which to read the answer."""

import math
from collections.abc import Mapping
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
from keras_nsr.training.train import train

# The range of log β. Above it the gradient dies, and the constant term comes out half a step low.
_WIDEST = math.log(0.05)
_SHARPEST = math.log(4.0)
# Hundredths, tenths, halves, whole numbers. Significant digits would never make -0.09 into 0.
_DENOMINATORS = (100, 10, 2, 1)

# For `fit_gate`, which trains it on what a frozen machine got wrong at each step.
_UPDATES = 8000
_LEARNING_RATE = 0.01
_BETA_2 = 0.99  # a short memory for Adam, as the gradient's scale changes while the gate sharpens
_ERROR_OF_WRONG_CELL = 2  # the squared distance between two one-hot vectors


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


def fit_gate(formula: Formula, wrong_cells: Mapping[int, np.ndarray], step_cost: float) -> Formula:
    """Minimises the paper's Eq. 12 over a copy of `formula`, from its current values.

    Args:
        formula: `C(n)`, with parameters.
        wrong_cells: For each `n`, the mean number of wrong cells after each step.
        step_cost: The paper's λ.
    """
    if not formula.values:
        raise ValueError(f"The formula {formula.text!r} has no parameters to train.")
    fitted = Formula(formula.text, initial=formula.values, dtype="float32")
    model = GateLoss(SelectionGate(fitted, step_cost=step_cost, dtype="float32"))
    optimizer = keras.optimizers.Adam(_LEARNING_RATE, beta_2=_BETA_2)
    model.compile(optimizer, lambda _, loss: loss, auto_scale_loss=False)

    sizes = np.array(list(wrong_cells), "float32")
    x = [sizes, _squared_errors(wrong_cells)]
    unused_targets = np.zeros_like(sizes)
    train(model, x, unused_targets, steps=_UPDATES, batch_size=None, seed=0, verbose=0)
    return fitted


def _squared_errors(wrong_cells: Mapping[int, np.ndarray]) -> np.ndarray:
    """`(sizes, steps)`, for twice the steps that were run, so that the gate has room."""
    steps = 2 * max(len(wrong) for wrong in wrong_cells.values())
    # After its last step, the machine is at rest.
    rows = [np.pad(wrong, (0, steps - len(wrong)), "edge") for wrong in wrong_cells.values()]
    return _ERROR_OF_WRONG_CELL * np.array(rows, "float32")


class GateLoss(keras.Model):
    """Gives Eq. 12 for each size."""

    def __init__(self, gate: SelectionGate) -> None:
        super().__init__(dtype="float32")
        self.gate = gate
        self.built = True

    def call(self, inputs: list[Tensor]) -> Tensor:
        sizes, errors = inputs
        weights, cost = self.gate(sizes, ops.arange(errors.shape[1], dtype="int32") + 1)
        return ops.sum(weights * errors, axis=1) + cost
