"""The exact form of an NSR: one formula for each of its outputs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

import keras
import numpy as np
from keras import ops

from keras_nsr._core.numerics import Tensor
from keras_nsr._core.running import to_numpy
from keras_nsr._core.symbols import columns
from keras_nsr.harden.drafts import Rules, Scores
from keras_nsr.harden.protocol import Evidence
from keras_nsr.layers.comparison import distill
from keras_nsr.layers.comparison.registers import Registers
from keras_nsr.routine.layer import Exact

_BATCH = 50_000  # rows, so that a large table's registers fit in memory


class SoftLayer(Protocol):
    """What is read of an NSR."""

    name: str
    dtype_policy: keras.DTypePolicy
    units: int
    constants: bool
    activation: Callable[[Tensor], Tensor]
    kernel: keras.Variable
    bias: keras.Variable

    def mixture(self) -> Tensor: ...

    def never_tied(self) -> np.ndarray: ...

    def logits(self, inputs: Tensor) -> Tensor: ...


def exact_form(layer: SoftLayer, evidence: Evidence) -> Exact:
    x = evidence.rows()
    # A verdict of 0 or 1 is what the sigmoid tends to.
    activation = None if layer.activation is keras.activations.sigmoid else layer.activation
    make_draft = partial(_draft, layer, x, evidence.importance)
    return evidence.revisable(layer, make_draft, width=x.shape[1], activation=activation)


def _outputs(layer: SoftLayer) -> list[distill.Output]:
    mixture = to_numpy(layer.mixture())
    if layer.constants:
        mixture = mixture[:-1]  # the last operand is zero, and no column
    mixtures = np.split(mixture, layer.units, axis=1)
    kernels = np.split(ops.convert_to_numpy(layer.kernel), layer.units, axis=1)
    outputs = []
    for unit, bias in enumerate(ops.convert_to_numpy(layer.bias)):
        registers = Registers(mixtures[unit], kernels[unit], bias, layer.constants)
        outputs.append(distill.Output(registers, partial(_logits, layer, unit), layer.never_tied()))
    return outputs


def _logits(layer: SoftLayer, unit: int, x: np.ndarray) -> np.ndarray:
    logits = np.empty(len(x))
    for start in range(0, len(x), _BATCH):
        batch = ops.convert_to_tensor(x[start : start + _BATCH], x.dtype.name)
        logits[start : start + _BATCH] = to_numpy(layer.logits(batch)[:, unit])
    return logits


def _draft(layer: SoftLayer, x: np.ndarray, importance: np.ndarray | None) -> Rules | Scores:
    outputs = _outputs(layer)
    if layer.activation is keras.activations.sigmoid:
        return _rules(layer, outputs, x, importance)
    if layer.activation is keras.activations.linear and layer.units == 1:
        logits = outputs[0].logits(x)
        if logits.min() < 0 < logits.max():
            levels = _typical(logits[logits <= 0]), _typical(logits[logits > 0])
            return replace(_rules(layer, outputs, x, importance), levels=levels)
    return Scores(tuple(distill.value_rule(output, x) for output in outputs), x.shape[1])


def _rules(
    layer: SoftLayer, outputs: list[distill.Output], x: np.ndarray, importance: np.ndarray | None
) -> Rules:
    names = columns(x.shape[1])
    rules = tuple(distill.verdict_rule(output, x, importance) for output in outputs)
    remarks, guesses = {}, {}
    for unit, (output, rule) in enumerate(zip(outputs, rules, strict=True)):
        if layer.constants:
            guesses[unit] = [atom for atom in rule.atoms if atom.is_a_guess(list(x.T))]
        if pairs := distill.unexercised_pairs(output, x, rule):
            omitted = ", and ".join(f"x{left} with x{right}" for left, right in pairs)
            remarks[unit] = (
                f"The layer '{layer.name}' also compares {omitted}, but `x` has them in one order "
                f"only. Its exact form, {str(rule.formula(names)):.200}, leaves that out. If the "
                "other order can occur, harden on rows that have it."
            )
    operands = tuple(output.registers.pairs() for output in outputs)
    return Rules(rules, operands, x.shape[1], layer.constants, remarks=remarks, guesses=guesses)


def _typical(logits: np.ndarray) -> float:
    return float(f"{np.median(logits):.3g}")
