"""The selection gate, trained on what a frozen machine got wrong at each step."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr.complexity.formula import Formula
from keras_nsr.mrcn.machine.gate import SelectionGate
from keras_nsr.training.train import train

_UPDATES = 8000
_LEARNING_RATE = 0.01
_BETA_2 = 0.99  # a short memory for Adam, as the gradient's scale changes while the gate sharpens
_ERROR_OF_WRONG_CELL = 2  # the squared distance between two one-hot vectors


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
