"""Layers that learn a few lines of code: straight-line, or as the body of a loop."""

from typing import Any

import numpy as np
import sympy
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.numerics import Shape, Tensor, float_dtype
from keras_nsr.harden.protocol import Evidence
from keras_nsr.layers.base import register
from keras_nsr.layers.control import readout
from keras_nsr.layers.control.listing import earlier_names
from keras_nsr.layers.control.registers import RegisterLayer
from keras_nsr.routine.cell import ExactCell
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.rows import numbers, on_last_axis
from keras_nsr.routine.scope import NO_SCOPE, Scope
from keras_nsr.search.programs.layout import CONSTANT, START, Layout


@register
class Program(RegisterLayer):
    """Learns straight-line code with branches, such as a median, a clip or a tariff.

    Each register in turn chooses between two learned sums by the sign of a third:

        v = [inputs, earlier registers, 1]
        register = A·v if C·v > 0 else B·v

    That covers sums, `max`, `min`, `abs` and thresholds; `==` takes two registers. In training
    the choice is a blend by `σ(λ·C·v)`, λ rises, and the weights stay within ±2 and are drawn to
    whole numbers. Once the layer's schedule has ended, it chooses outright at inference.

    One start seldom finds a program. Compile with `"adam"` and `"mae"`, and use
    `train(starts=256)`. Hardened, the layer has no dead registers, and on integers it is exact.

    Args:
        units: Number of outputs, which are the last registers.
        registers: Lines of code. A spare one or two make a program much easier to find.

    Input shape: `(..., features)`. Output shape: `(..., units)`.

    Raises:
        ValueError: If there are fewer registers than units.

    Examples:
        >>> x = np.random.default_rng(0).integers(-10, 11, (500, 1))
        >>> model = keras.Sequential([keras.Input((1,)), keras_nsr.Program()])
        >>> model.compile("adam", "mae")
        >>> _ = keras_nsr.train(model, x, x.clip(-3, 5), starts=64, verbose=0)
        >>> keras_nsr.explain(keras_nsr.harden(model, x), ["a"])
        Min(5, Max(-3, a))

    Reference: the sign bit of Faber and Wattenhofer's status register, "Neural Status Registers",
    ICML 2023, gating two of Madsen and Johansen's addition units.
    """

    def __init__(self, units: int = 1, *, registers: int = 3, **kwargs: Any) -> None:
        super().__init__(units, registers, **kwargs)

    def build(self, input_shape: Shape) -> None:
        features = self.fix_width(input_shape)
        self.add_program(Layout(features, 0, self.registers, self.units, is_loop=False))

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        table = ops.reshape(inputs, (-1, self.layout.features))
        table = ops.cast(table, float_dtype(inputs, self.kernel))
        zeros = ops.repeat(ops.zeros_like(table[:, :1]), self.registers, axis=1)
        outputs = self.step(table, zeros, None, training)[:, -self.units :]
        outputs = ops.reshape(outputs, (*ops.shape(inputs)[:-1], self.units))
        return ops.cast(outputs, self.compute_dtype)

    def exact_form(self, evidence: Evidence) -> Exact:
        return readout.exact_program(self, evidence)

    def formula(self, inputs: np.ndarray, scope: Scope = NO_SCOPE) -> np.ndarray:
        def of_row(row: np.ndarray) -> list[sympy.Basic]:
            registers = [sympy.S.Zero] * self.registers
            for index, name in enumerate(scope.variables("r", self.registers)):
                formula = self.register_formula(index, [*row, *registers])
                (registers[index],) = scope.assigned([name], [formula])
            return registers[-self.units :]

        scope.prefer_assignments()
        return on_last_axis(of_row, inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)


@register
class ProgramCell(RegisterLayer):
    """A `Program` as the body of a loop, for `keras.layers.RNN`.

        v = [item, earlier items, registers, 1]
        register = A·v if C·v > 0 else B·v

    The registers keep their values from step to step, so each reads the new values of those
    before it, and the old values of itself and those after it. They start at zero, or at a
    learned sum of the first item and 1 where the data needs that, as a minimum does.

    Train it as a `Program`, on sequences of about six items, with every step's output or the
    last alone. Hardened, it and its `RNN` compute in float64 if the inputs have 64 bits or are
    int32. Whole numbers are then exact to about 2^53, and beyond that they are an error. So is a
    sequence on which another rule that fits the labels would differ, such as one of a new length.

    Args:
        units: Number of outputs, which are the last registers.
        registers: Lines of code. A spare one or two make a program much easier to find.
        history: How many earlier items it may read. Those before the start are zero.
        features: The width of an item. It is needed only for an `RNN` that returns its states.

    Step shape: `(batch, features)` in, `(batch, units)` out. States: the outputs; and the other
    registers, the earlier items and 1 once there has been one.

    Raises:
        ValueError: If there are fewer registers than units.

    Examples:
        >>> x = np.random.default_rng(0).integers(-10, 11, (500, 6, 1))
        >>> rnn = keras.layers.RNN(keras_nsr.ProgramCell())
        >>> model = keras.Sequential([keras.Input((None, 1)), rnn])
        >>> model.compile("adam", "mae")
        >>> _ = keras_nsr.train(model, x, x.clip(0).sum(axis=1), starts=64, verbose=0)
        >>> float(keras_nsr.harden(model, x)(np.array([[[10**15], [-7], [1]]]))[0, 0])
        1000000000000001.0
    """

    def __init__(
        self,
        units: int = 1,
        *,
        registers: int = 3,
        history: int = 1,
        features: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, registers, **kwargs)
        self.history = checks.count("history", history)
        self.features = None if features is None else checks.positive_int("features", features)
        self.output_size = self.units

    @property
    def state_size(self) -> list[int]:
        others = self.registers - self.units
        return [self.units, others + self.history * (self.features or 1) + 1]

    def build(self, input_shape: Shape) -> None:
        features = self.fix_width(input_shape)
        if len(input_shape) != 2 or self.features not in (None, features):
            raise ValueError(
                f"ProgramCell takes sequences of shape (batch, time, {self.features or 'features'})"
                f", but got steps of shape {input_shape}."
            )
        self.features = features
        self.add_program(Layout(features, self.history, self.registers, self.units, is_loop=True))

    def get_initial_state(self, batch_size: int | Tensor) -> list[Tensor]:
        return [ops.zeros((batch_size, size), self.compute_dtype) for size in self.state_size]

    def call(
        self, inputs: Tensor, states: list[Tensor], training: bool | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        dtype, others = float_dtype(self.kernel), self.registers - self.units
        item, outputs, rest = (ops.cast(x, dtype) for x in (inputs, *states))
        started = rest[:, -1:]
        window = ops.concatenate([item, rest[:, others:-1]], axis=1)
        registers = ops.concatenate([rest[:, :others], outputs], axis=1)

        registers = self.step(window, registers, 1 - started, training)
        earlier = window[:, : self.history * self.layout.features]
        rest = ops.concatenate([registers[:, :others], earlier, ops.ones_like(started)], axis=1)
        outputs, rest = (ops.cast(x, self.compute_dtype) for x in (registers[:, others:], rest))
        return outputs, [outputs, rest]

    def exact_form(self, evidence: Evidence) -> ExactCell:
        return readout.exact_cell(self, evidence)

    def formula(self, inputs: np.ndarray, scope: Scope = NO_SCOPE) -> list[sympy.Basic]:
        scope.prefer_assignments()
        item = [x.name if x.is_Symbol else f"item{index}" for index, x in enumerate(inputs)]
        earlier = [scope.states(n, [sympy.S.Zero])[0] for n in earlier_names(item, self.history)]
        weights = self.programs()[0, :, START][:, [*range(len(inputs)), CONSTANT]]
        starts = numbers(weights) @ numbers(np.array([*inputs, 1]))
        names = [scope.states(f"r{i}", [start])[0] for i, start in enumerate(starts)]
        registers = list(names)
        for index, name in enumerate(names):
            formula = self.register_formula(index, [*inputs, *earlier, *registers])
            (registers[index],) = scope.assigned([name], [formula])
        scope.assigned(earlier, [*inputs, *earlier][: len(earlier)])
        return registers[-self.units :]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "history": self.history, "features": self.features}
