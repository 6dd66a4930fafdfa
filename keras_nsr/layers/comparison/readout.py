"""The exact form of an NSR: one formula for each of its outputs."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Protocol

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core.failure import HardeningWarning
from keras_nsr._core.numerics import Tensor
from keras_nsr._core.running import to_numpy
from keras_nsr._core.symbols import columns, number
from keras_nsr.exact.protocol import Evidence
from keras_nsr.layers.comparison import distill
from keras_nsr.layers.comparison.registers import Registers
from keras_nsr.symbolic.layer import Exact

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

    def logits(self, inputs: Tensor) -> Tensor: ...


def exact_form(layer: SoftLayer, evidence: Evidence) -> Exact:
    x = evidence.rows()
    formulas = [_formula(layer, output, x, evidence.importance) for output in _outputs(layer)]
    # A verdict of 0 or 1 is what the sigmoid tends to.
    activation = None if layer.activation is keras.activations.sigmoid else layer.activation
    return Exact.of(
        formulas, x.shape[1], activation=activation, name=layer.name, dtype=layer.dtype_policy
    )


def _outputs(layer: SoftLayer) -> list[distill.Output]:
    mixture = to_numpy(layer.mixture())
    if layer.constants:
        mixture = mixture[:-1]  # the last operand is zero, and no column
    mixtures = np.split(mixture, layer.units, axis=1)
    kernels = np.split(ops.convert_to_numpy(layer.kernel), layer.units, axis=1)
    outputs = []
    for unit, bias in enumerate(ops.convert_to_numpy(layer.bias)):
        registers = Registers(mixtures[unit], kernels[unit], bias, layer.constants)
        outputs.append(distill.Output(registers, partial(_logits, layer, unit)))
    return outputs


def _logits(layer: SoftLayer, unit: int, x: np.ndarray) -> np.ndarray:
    logits = np.empty(len(x))
    for start in range(0, len(x), _BATCH):
        batch = ops.convert_to_tensor(x[start : start + _BATCH], x.dtype.name)
        logits[start : start + _BATCH] = to_numpy(layer.logits(batch)[:, unit])
    return logits


def _formula(
    layer: SoftLayer, output: distill.Output, x: np.ndarray, importance: np.ndarray | None
) -> sympy.Basic:
    if layer.activation is keras.activations.sigmoid:
        return _verdict(layer, output, x, importance)
    logits = output.logits(x)
    is_one_logit = layer.activation is keras.activations.linear and layer.units == 1
    if is_one_logit and logits.min() < 0 < logits.max():
        yes, no = _typical(logits[logits > 0]), _typical(logits[logits <= 0])
        return sympy.Piecewise((yes, _verdict(layer, output, x, importance)), (no, True))
    return distill.value_rule(output, x).value(columns(x.shape[1]))


def _verdict(
    layer: SoftLayer, output: distill.Output, x: np.ndarray, importance: np.ndarray | None
) -> sympy.Basic:
    rule = distill.verdict_rule(output, x, importance)
    formula = rule.formula(columns(x.shape[1]))
    if pairs := distill.unexercised_pairs(output, x, rule):
        omitted = ", and ".join(f"x{left} with x{right}" for left, right in pairs)
        warnings.warn(
            f"The layer '{layer.name}' also compares {omitted}, but `x` has them in one order "
            f"only. Its exact form, {str(formula):.200}, leaves that out. If the other order can "
            "occur, harden on rows that have it.",
            HardeningWarning,
            stacklevel=2,
        )
    return formula


def _typical(logits: np.ndarray) -> sympy.Expr:
    return number(float(f"{np.median(logits):.3g}"))
