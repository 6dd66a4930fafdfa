"""The exact form and the formula of an NSR."""

from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core.running import to_numpy
from keras_nsr.exact.protocol import Evidence
from keras_nsr.layers.comparison.registers import Registers, two_levels
from keras_nsr.symbolic import activations
from keras_nsr.symbolic.layer import Exact
from keras_nsr.symbolic.rows import numbers

_BATCH = 50_000


def registers(layer: Any) -> list[Registers]:
    """The layer's weights, output by output."""
    mixture = to_numpy(layer.mixture())[: -1 if layer.constants else None]
    kernel, bias = ops.convert_to_numpy(layer.kernel), ops.convert_to_numpy(layer.bias)
    parts = (np.split(array, layer.units, axis=1) for array in (mixture, kernel))
    return [Registers(m, k, b, layer.constants) for m, k, b in zip(*parts, bias, strict=True)]


def exact_form(layer: Any, evidence: Evidence) -> Exact:
    x = evidence.rows()
    yes_no = layer.activation is keras.activations.sigmoid
    one_logit = layer.activation is keras.activations.linear and layer.units == 1
    formulas = []
    for unit, weights in enumerate(registers(layer)):

        def logits_of(rows: np.ndarray, unit: int = unit) -> np.ndarray:
            batches = (rows[at : at + _BATCH] for at in range(0, len(rows) or 1, _BATCH))
            logits = (layer.logits(ops.convert_to_tensor(batch))[:, unit] for batch in batches)
            return np.concatenate([to_numpy(part) for part in logits]).astype("float64")

        if yes_no:
            formulas.append(weights.verdict(x, logits_of, evidence.importance))
            continue
        logits = logits_of(x)
        if one_logit and logits.min() < 0 < logits.max():
            formulas.append(two_levels(weights.verdict(x, logits_of, evidence.importance), logits))
        else:
            formulas.append(weights.value(x, logits))
    activation = None if yes_no else layer.activation
    return Exact.of(
        formulas, x.shape[1], activation=activation, name=layer.name, dtype=layer.dtype_policy
    )


def soft_formula(layer: Any, row: np.ndarray) -> list[Any]:
    row, mixture = numbers(row), layer.mixture()
    if layer.constants:
        center = ops.convert_to_numpy(layer.center).astype("float64").sum(axis=0)
        standard = (row - numbers(center)) / numbers(layer.spread)
        scaled = standard @ numbers(mixture[:-1]) + numbers(layer.offset)
        scaled *= numbers(layer.gain(mixture[:-1]))
    else:
        gain = layer.anneal_from ** (1 - float(ops.convert_to_numpy(layer.annealed)))
        scaled = (row[1:] - row[0]) @ numbers(to_numpy(mixture[1:]) * (gain / layer.resolution))
    sign = np.array([sympy.tanh(value, evaluate=False) for value in scaled])
    plus, zero = numbers(layer.kernel)
    votes = (plus * sign + zero * (1 - 2 * sign**2)).reshape(layer.units, -1)
    return activations.apply(layer.activation, votes.sum(axis=1) + numbers(layer.bias))
