"""What `Program` and `ProgramCell` share: their weights, how those learn, and one soft step.

The rates and shares here were tuned on small loops and functions, under Adam's defaults.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import sympy
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.numerics import Shape, Tensor, constant, dtype_of, matmul
from keras_nsr._core.random_state import generator_for
from keras_nsr._core.running import to_numpy
from keras_nsr.layers.adaptive.gradients import follow, from_log, towards_median_size
from keras_nsr.layers.adaptive.pace import Pace, Paced, heat, ramp
from keras_nsr.layers.base import AfterStep, NumericLayer
from keras_nsr.layers.selection import choice_formula, choose
from keras_nsr.routine.rows import as_written, numbers
from keras_nsr.search.programs.layout import CONSTANT, START, Layout

_SPREAD = 0.5  # of the starting weights
_LARGEST_WEIGHT = 2.0
_RATE = 0.07
_SIZE_RATE = 0.4  # of a logarithm
_CONSTANT_UNIT = 0.3  # a constant's step, for a weight's step of 1, in typical items
# Shares of a step. They act on the weights and not on the loss, so its scale does not matter.
_PULL_TO_ZERO = 0.03
_PULL_TO_WHOLE = 0.1
_PULL_RAMP = (0.3, 0.6)  # shares of the schedule
_SHARPNESS = (2.0, 32.0)  # λ times a typical item, at the start and at the end
_TRACE_OF_A_STEP = 1e-6  # shows that a program was learned, and is too small to change its pace
_HEADROOM = 1e3  # times a typical item, at which a register is clipped in training


class RegisterLayer(NumericLayer):
    """Registers that each choose between two learned sums by the sign of a third.

    Attributes:
        kernel: The sums' weights, as `search/programs/layout.py` describes them.
        copies: The number of programs in the layer, each of which gets its share of a batch.
        validated_lengths: Those at which the program that `train` found has passed validation.
    """

    layout: Layout
    copies = 1
    validated_lengths: tuple[int, ...] = ()

    def __init__(self, units: int, registers: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = checks.positive_int("units", units)
        self.registers = checks.positive_int("registers", registers)
        if registers < units:
            raise ValueError(
                f"The last `units` registers are the outputs, so {type(self).__name__} needs at "
                f"least as many. Received: units={units}, registers={registers}"
            )

    def add_program(self, layout: Layout) -> None:
        self.layout = layout
        shape = (self.copies * self.registers, *layout.shape[1:])
        self.kernel = self.add_full_weight(
            "kernel", shape, self._initial_kernel, constraint=AfterStep(self._pulled)
        )
        parts = {"kernel": Paced(_RATE, unit=self._unit), "log_size": Paced(_SIZE_RATE, shape=())}
        self.pace = Pace(self, parts)

    def _initial_kernel(self, shape: Shape, dtype: str) -> Tensor:
        rng = generator_for(None)
        return constant(self.random_programs(rng).reshape(shape), dtype)

    def random_programs(self, rng: np.random.Generator) -> np.ndarray:
        """Weights to train from. The registers start at zero, and older items count for less."""
        layout = self.layout
        spreads = _SPREAD * layout.usable()
        spreads[:, START] = 0
        spreads[..., : layout.inputs] /= np.maximum(np.arange(layout.inputs) // layout.features, 1)
        return spreads * rng.uniform(-1, 1, (self.copies, *layout.shape))

    def side_by_side(self, copies: int) -> Self:
        """A new, unbuilt layer that trains so many programs at once."""
        layer = type(self).from_config({**self.get_config(), "dtype": "float32"})
        layer.copies = copies
        return layer

    def programs(self) -> np.ndarray:
        """The weights, with a first axis for the copies."""
        weights = as_written(self.kernel)
        return weights.reshape(self.copies, *self.layout.shape) * self.layout.usable()

    def set_programs(self, programs: np.ndarray) -> None:
        self.kernel.assign(constant(programs.reshape(self.kernel.shape), self.kernel.dtype))

    def settle(self, typical_item: float) -> None:
        """Leaves the layer as training on such items would, for a program that a search has set."""
        largest_step = ops.maximum(self.pace.largest_step(), _TRACE_OF_A_STEP)
        self.pace.assign(log_size=math.log(typical_item), largest_step=largest_step)
        self.schedule(1.0)

    def is_learned(self) -> bool:
        """Whether the program comes from data. One that a person has set means what it says."""
        traces = to_numpy([self.pace.read()["log_size"], self.pace.largest_step()])
        return bool(np.any(traces))

    def schedule(self, progress: Tensor) -> None:
        """Sets the pace and the gates' sharpness for a share `progress` of training."""
        self.pace.schedule(progress)

    def _is_constant(self) -> Tensor:
        return constant(np.eye(self.layout.shape[-1])[CONSTANT], "bool")

    def _unit(self, values: Mapping[str, Tensor]) -> Tensor:
        return ops.where(self._is_constant(), _CONSTANT_UNIT * from_log(values["log_size"]), 1.0)

    def _pulled(self, kernel: Tensor) -> Tensor:
        """After a step: nearer to zero and to whole numbers, until the layer settles."""
        values = self.pace.read()
        step = _RATE * heat(values["progress"]) ** 3 * self._unit(values)
        to_zero = step * _PULL_TO_ZERO
        kernel -= ops.clip(kernel, -to_zero, to_zero)
        to_whole = step * _PULL_TO_WHOLE * ramp(values["progress"], *_PULL_RAMP)
        weights = kernel - ops.clip(kernel - ops.round(kernel), -to_whole, to_whole)
        weights = ops.clip(weights, -_LARGEST_WEIGHT, _LARGEST_WEIGHT)
        return ops.where(self._is_constant(), kernel, weights)

    def step(
        self, inputs: Tensor, registers: Tensor, is_first: Tensor | None, training: bool | None
    ) -> Tensor:
        """The new registers. All are tables of one float dtype, with a row for each example."""
        dtype = dtype_of(inputs)
        in_weight_dtype = self.pace.read()
        state = {name: ops.cast(value, dtype) for name, value in in_weight_dtype.items()}
        kernel = ops.reshape(state["kernel"], (self.copies, *self.layout.shape))
        size = ops.stop_gradient(from_log(state["log_size"]))
        sharpness = _sharpness(state["progress"]) / size
        limit = _HEADROOM * ops.maximum(size, 1.0)

        columns, old = self._by_copy(inputs), self._by_copy(registers)
        ones = ops.ones_like(columns[:, :1])
        if is_first is not None:
            starts = matmul(kernel[:, :, START], ops.concatenate([columns, old, ones], 1))
            old += self._by_copy(is_first) * starts
        # A register reads the new values of those before it, and the old values of the others.
        latest = ops.split(old, self.registers, axis=1)
        for index, weights in enumerate(ops.unstack(kernel[:, :, :START], axis=1)):
            sums = matmul(weights, ops.concatenate([columns, *latest, ones], axis=1))
            condition, if_true, if_false = ops.split(sums, 3, axis=1)
            gate = ops.sigmoid(sharpness * condition)
            if not training:
                gate = ops.where(state["progress"] >= 1, ops.cast(condition > 0, dtype), gate)
            new = choose(gate, if_true, if_false, select=False)
            latest[index] = ops.clip(new, -limit, limit) if training else new

        by_row = ops.transpose(ops.concatenate(latest, axis=1), (0, 2, 1))
        registers = ops.reshape(by_row, (-1, self.registers))
        if not (training and self.trainable):
            return registers
        log_size = in_weight_dtype["log_size"]
        return follow(registers, log_size, towards_median_size(log_size, inputs))

    def _by_copy(self, table: Tensor) -> Tensor:
        """Of shape `(copies, columns, rows)`. With the rows last, XLA is four times faster."""
        return ops.transpose(ops.reshape(table, (self.copies, -1, table.shape[-1])), (0, 2, 1))

    def register_formula(self, index: int, columns: Sequence[sympy.Basic]) -> sympy.Expr:
        """What `step` makes of one register, from the inputs and the registers as they stand."""
        values = to_numpy(self.pace.read())
        sums = numbers(self.programs()[0, index, :START]) @ numbers(np.array([*columns, 1]))
        condition, if_true, if_false = sums
        if values["progress"] >= 1:
            return choice_formula(condition > 0, if_true, if_false, select=True)
        sharpness = float(_sharpness(values["progress"]) / np.exp(values["log_size"]))
        gate = 1 / (1 + sympy.exp(-sharpness * condition, evaluate=False))
        return choice_formula(gate, if_true, if_false, select=False)

    def get_config(self) -> dict[str, Any]:
        config = {**super().get_config(), "units": self.units, "registers": self.registers}
        if self.validated_lengths:
            config["validated_lengths"] = list(self.validated_lengths)
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        lengths = config.pop("validated_lengths", ())
        layer = super().from_config(config)
        layer.validated_lengths = tuple(lengths)
        return layer


def _sharpness(progress: Tensor) -> Tensor:
    first, last = _SHARPNESS
    return first * (last / first) ** progress
