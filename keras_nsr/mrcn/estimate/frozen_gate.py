"""The selection gate, trained on what a frozen machine got wrong at each step."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr.complexity.formula.layer import Formula
from keras_nsr.mrcn.machine.gate import SelectionGate
from keras_nsr.training.train import train

_STEPS = 8000


def fit_gate(formula: Formula, wrong_cells: Mapping[int, np.ndarray], step_cost: float) -> Formula:
    """Minimises the paper's Eq. 12 over a copy of `formula`, from its current values."""
    if not formula.values:
        raise ValueError(f"The formula {formula.text!r} has no parameters to train.")
    copy = Formula(formula.text, initial=formula.values, dtype="float32")
    horizon = 2 * max(map(len, wrong_cells.values()))
    # A wrong one-hot cell has a squared error of 2. After its last step, the machine is at rest.
    errors = [np.pad(2 * row, (0, horizon - len(row)), "edge") for row in wrong_cells.values()]
    model = Objective(SelectionGate(copy, step_cost=step_cost, dtype="float32"), dtype="float32")
    optimizer = keras.optimizers.Adam(0.01, beta_2=0.99)
    model.compile(optimizer, lambda _, loss: loss, auto_scale_loss=False)
    x = [np.array(list(wrong_cells), "float32"), np.array(errors, "float32")]
    train(model, x, np.zeros_like(x[0]), steps=_STEPS, batch_size=None, seed=0, verbose=0)
    return copy


class Objective(keras.Model):
    def __init__(self, gate: SelectionGate, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gate = gate
        self.built = True

    def call(self, inputs: list[Tensor]) -> Tensor:
        sizes, errors = inputs
        weights, cost = self.gate(sizes, ops.arange(errors.shape[1], dtype="int32") + 1)
        return ops.sum(weights * errors, axis=1) + cost
