"""Recurrent arithmetic on the input and the state."""

from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.domain import Domain
from keras_nsr._core.numerics import Shape, Tensor, dtype_of, is_integer, nan_where, select, widest
from keras_nsr._core.symbols import columns
from keras_nsr.harden.formulas.walk import formula_of
from keras_nsr.harden.protocol import Evidence
from keras_nsr.harden.rebuild import harden_layer
from keras_nsr.harden.recurrent import state_dtype
from keras_nsr.layers.arithmetic.additive import NAU
from keras_nsr.layers.arithmetic.gated import NALU
from keras_nsr.layers.base import NumericLayer, build_inner, checked_layer, register
from keras_nsr.routine import values
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.scope import NO_SCOPE, Scope
from keras_nsr.search.programs.layout import of_sums
from keras_nsr.search.programs.probing import Sequences
from keras_nsr.search.programs.rivals import decided


class _ArithmeticCell(NumericLayer):
    @property
    def domain(self) -> Domain:
        """The sequences on which a hardened one may answer."""
        return self.unit.routine.domain if isinstance(self.unit, Exact) else Domain()

    def default_unit(self) -> keras.Layer:
        raise NotImplementedError

    def __init__(self, units: int, *, unit: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = self.state_size = self.output_size = checks.positive_int("units", units)
        if unit is None:
            unit = self.default_unit()
        self.unit = checked_layer("unit", unit)

    def build(self, input_shape: Shape) -> None:
        shape = build_inner(self.unit, (None, self.fix_width(input_shape) + self.units))
        if shape[1:] != (self.units,):
            raise ValueError(f"`unit` must give {self.units} outputs. It gives shape {shape}.")

    def call(self, inputs: Tensor, states: Any) -> tuple[Tensor, Any]:
        item, state = (
            ops.cast(x, self.compute_dtype) for x in (inputs, keras.tree.flatten(states)[0])
        )
        new_state = ops.cast(self.unit(ops.concatenate([item, state], axis=-1)), self.compute_dtype)
        if isinstance(self.unit, Exact) and is_integer(inputs):
            new_state = self._whole_step(inputs, state, new_state)
        elif dtype_of(inputs) in ("int64", "uint64") and not self.unit.weights:
            values.warn_of_float_limit(self.compute_dtype, f"comes from '{self.unit.name}'")
        return new_state, [new_state] if keras.tree.is_nested(states) else new_state

    def _whole_step(self, item: Tensor, state: Tensor, in_floats: Tensor) -> Tensor:
        """Where the states are whole, redoes the step in integers, so that nothing is rounded."""
        whole_state = ops.cast(state, widest("int"))
        is_whole = ops.equal(ops.cast(whole_state, self.compute_dtype), state)
        is_whole = ops.all(is_whole, axis=-1, keepdims=True)
        results = self.unit.evaluate([item, whole_state * ops.cast(is_whole, widest("int"))])
        if not all(map(values.is_whole, results)):
            return in_floats
        in_integers = ops.concatenate(values.to_tensors(results), axis=-1)
        floats = values.unrounded_floats(in_integers, self.compute_dtype)
        # An overflow that cannot be raised stops at a limit, and floats hold the lower one.
        floats = nan_where(floats <= float(np.iinfo(dtype_of(in_integers)).min), floats)
        return select(is_whole, floats, in_floats)

    def exact_form(self, evidence: Evidence) -> Any:
        rows = np.hstack([evidence.inputs, *keras.tree.flatten(evidence.options["states"])])
        unit = harden_layer(self.unit, replace(evidence, inputs=rows, options={}))
        dtype = state_dtype(self, evidence.dtype)
        cell = type(self)(**{**self.get_config(), "unit": unit, "dtype": dtype})
        if self.unit.weights and isinstance(unit, Exact) and "sequences" in evidence.options:
            evidence.afterwards.append(partial(_decide, cell, *evidence.options["sequences"]))
        return cell

    def formula(self, inputs: np.ndarray, scope: Scope = NO_SCOPE) -> np.ndarray:
        return self.step_formula(inputs, scope)[0]

    def step_formula(
        self, inputs: np.ndarray, scope: Scope = NO_SCOPE
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The output and the new states."""
        state = scope.states("state", [sympy.S.Zero] * self.units)
        new = formula_of(self.unit, np.array([*inputs, *state]), scope=scope)
        output = np.array(scope.assigned(state, new))
        return output, [output]

    def get_config(self) -> dict[str, Any]:
        unit = keras.saving.serialize_keras_object(self.unit)
        return {**super().get_config(), "units": self.units, "unit": unit}


def _decide(cell: _ArithmeticCell, items: np.ndarray, labelled: np.ndarray) -> None:
    cell.unit.routine = replace(cell.unit.routine, domain=_domain_of(cell.unit, items, labelled))


def _domain_of(unit: Exact, items: np.ndarray, labelled: np.ndarray) -> Domain:
    """A step of sums is a program without branches, and has the same rivals."""
    symbols = columns(unit.width)
    try:
        weights, offsets = sympy.linear_eq_to_matrix(list(unit.formula(np.array(symbols))), symbols)
    except ValueError:  # it is no sum
        return Domain()
    program, layout = of_sums(np.array(weights.row_join(-offsets), "float64"))
    shown = Sequences.of(layout, items, labelled)
    return Domain() if shown is None else decided(program, shown)


@register
class NAUCell(_ArithmeticCell):
    """`state = NAU([item, state])`, starting from zero. It learns running sums.

    A fully masked sequence gives 0. Hardened, it is exact while the state's dtype holds the sums:
    to 2^24, or to 2^53 with `dtype="float64"` on both the cell and the `RNN`. On integer items, a
    whole result that the state would round is an error. If `unit` is made of several layers, there
    is only a warning of that limit.

    Args:
        units: The width of the state and the output.
        unit: A layer to use instead of `NAU(units)`, such as one with a bias.

    Step shape: `(batch, features)` in, `(batch, units)` out.

    Examples:
        >>> x = np.random.default_rng(0).integers(1, 11, (400, 5, 1))
        >>> rnn = keras.layers.RNN(keras_nsr.NAUCell(1))
        >>> model = keras.Sequential([keras.Input((None, 1)), rnn])
        >>> model.compile("adam", "mse")
        >>> _ = keras_nsr.train(model, x, x.sum(axis=1), verbose=0)
        >>> keras_nsr.explain(keras_nsr.harden(model, x), ["item"])
        item + state
    """

    def default_unit(self) -> keras.Layer:
        # From a large item's weight of the wrong sign, the state's would run off to -1 and stay.
        start = keras.initializers.RandomUniform(-0.05, 0.05)
        return NAU(self.units, kernel_initializer=start, dtype=self.dtype_policy)


@register
class NALUCell(_ArithmeticCell):
    """`state = NALU([item, state])`, starting from zero. Otherwise like `NAUCell`.

    Its gate may settle on the product when the sum is wanted, so restart if the loss stays high.

    Examples:
        >>> tuple(keras.layers.RNN(keras_nsr.NALUCell(2))(np.ones((8, 6, 3))).shape)
        (8, 2)
    """

    def default_unit(self) -> keras.Layer:
        return NALU(self.units, dtype=self.dtype_policy)
