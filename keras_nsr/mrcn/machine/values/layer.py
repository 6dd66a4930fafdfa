"""The value machine as a layer."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.loops import repeat
from keras_nsr._core.numerics import Shape, Tensor, constant, dtype_of, is_integer, nan_where
from keras_nsr._core.random_state import generator_for
from keras_nsr._core.running import is_concrete
from keras_nsr.complexity.parse import parse
from keras_nsr.harden.protocol import Evidence
from keras_nsr.layers.base import NumericLayer, register
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.inputs import check_shape
from keras_nsr.mrcn.machine.values.hard import HardMachine
from keras_nsr.mrcn.machine.values.soft import SoftMachine
from keras_nsr.mrcn.machine.values.wiring import Weights, Wiring

MAX_VALUES = 12  # heads and registers; each pair of them has a status register
GRID = 2.0**-8  # of hardened weights, so that their sums are exact in float32, in any order


@register
class ValueMachine(NumericLayer):
    """An MRCN that moves numbers about without seeing them, so that their size cannot matter.

    It maps numbers `(batch, columns, n)` to numbers `(batch, output length)`, for any `n`. Read
    heads walk on the input columns, and write heads on the output column. Each column is a ring.
    The output starts as a copy of the first input, cut short or filled up with its last item, and
    the registers start with its first item. Each head starts on its first cell, or one move away.

    In each step, a status register compares each two of the values `v` that are under the heads or
    in the registers: `B+ = tanh(λ·(v_i - v_k))` and `B0 = 1 - B+²`. The controller sees those bits,
    and whether each head is on a first or a last cell. From them, a linear map for its present
    state gives the logits of its decisions: which of `v` each write head and each register takes,
    how each head moves, and the next state.

    Soft, every decision is a softmax, and λ is 2 over the mean gap between an example's sorted
    numbers. Hardened, every decision is the likeliest, `B+` is the sign, and the output has the
    dtype of the input. `estimate_complexity(function, symbols=None)` holds the recipe that trains
    it reliably.

    NaN, or more than 2^24 steps, is an error in an eager call. A compiled call cannot raise, so it
    gives that example NaN, or for integers the lowest one of their dtype.

    Args:
        output_length: A formula in `n`.
        steps: A formula in `n`. By default one pass: the longer of the input and the output.
        read_heads: The number of heads on each input column. With none, it works in place.
        write_heads: Heads on the output column, which read it too. They write in turn.
        registers: Each holds one number; may be 0.
        states: Those of the controller.
        exact: Whether it is hardened. `harden` sets it.
        seed: For the starting weights.
        **kwargs: The arguments of any Keras layer, such as `name` and `dtype`.

    Examples:
        >>> machine = keras_nsr.ValueMachine(steps="n^2", read_heads=(0,), write_heads=2)
        >>> tuple(machine(np.array([[[0.5, -4.0, 1e15]]])).shape)
        (1, 3)

    References: the heads and columns are those of Sha et al., "Estimating Minimum Operation Steps
    via Memory-based Recurrent Calculation Network". The bits are those of Faber and Wattenhofer,
    "Neural Status Registers" (ICML 2023), with the zero bit scaled to lie between 0 and 1.
    """

    def __init__(
        self,
        output_length: sizes.FormulaLike = "n",
        *,
        steps: sizes.FormulaLike | None = None,
        read_heads: Sequence[int] = (1,),
        write_heads: int = 1,
        registers: int = 1,
        states: int = 1,
        exact: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.supports_masking = False
        self.output_length = sizes.fixed_formula("output_length", output_length)
        one_pass = f"max(n, {self.output_length})"
        self.steps = sizes.fixed_formula("steps", one_pass if steps is None else steps)
        self.wiring = checked_wiring(read_heads, write_heads, registers, states)
        self.exact = checks.flag("exact", exact)
        self.seed = None if seed is None else checks.count("seed", seed)

    def steps_at(self, n: int) -> int:
        """Returns the steps that it runs on inputs of length `n`.

        Raises:
            ValueError: If that is more than 2^24.
        """
        return sizes.count(parse(self.steps), int(n))

    def build(self, input_shape: Shape) -> None:
        check_shape(tuple(input_shape), len(self.wiring.read_heads))
        rng = generator_for(self.seed)
        self.kernel, self.first_moves = (
            self.add_full_weight(name, start.shape, _giving(start))
            for name, start in self.wiring.start(rng)._asdict().items()
        )

    def call(self, inputs: Tensor) -> Tensor:
        check_shape(tuple(inputs.shape), len(self.wiring.read_heads))
        if is_concrete(inputs):
            _refuse_nan(ops.convert_to_numpy(inputs))
        n, formulas = ops.shape(inputs)[2], (parse(self.steps), parse(self.output_length))
        steps, width = (sizes.count(formula, n) for formula in formulas)
        run = self._run_hardened if self.exact else self._run_soft
        outputs = run(inputs, steps, width)

        is_countable = ops.logical_and(*(sizes.is_countable(formula, n) for formula in formulas))
        if is_integer(outputs):
            lowest = constant(np.iinfo(dtype_of(outputs)).min, dtype_of(outputs))
            return ops.where(is_countable, outputs, lowest)
        has_nan = ops.any(ops.isnan(ops.cast(inputs, dtype_of(outputs))), axis=(1, 2))
        return nan_where(ops.logical_or(has_nan[:, None], ops.logical_not(is_countable)), outputs)

    def _run_hardened(self, inputs: Tensor, steps: int | Tensor, width: int | Tensor) -> Tensor:
        weights = Weights(*map(ops.convert_to_tensor, (self.kernel, self.first_moves)))
        machine = HardMachine(self.wiring, weights, inputs, width)
        return machine.output(repeat(steps, lambda _, state: machine.step(state), machine.start()))

    def _run_soft(self, inputs: Tensor, steps: int | Tensor, width: int | Tensor) -> Tensor:
        weights = Weights(*(ops.expand_dims(w, -1) for w in (self.kernel, self.first_moves)))
        rows, _, n = ops.shape(inputs)
        ones = ops.ones((rows,), "int32")
        floats = ops.cast(inputs, self.variable_dtype)
        machine = SoftMachine(self.wiring, weights, floats, n * ones, width * ones, width)
        last = repeat(steps, lambda _, state: machine.step(state), machine.start())
        return ops.transpose(last.output[..., 0])

    def exact_form(self, evidence: Evidence) -> "ValueMachine":
        exact = self.from_config({**self.get_config(), "exact": True, "trainable": False})
        exact.build((None, len(self.wiring.read_heads), None))
        exact.set_weights(on_grid(Weights(*self.get_weights())))
        return exact

    def compute_output_spec(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        dtype = inputs.dtype if self.exact else self.variable_dtype
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        n = input_shape[2]
        return (input_shape[0], sizes.count(parse(self.output_length), n) if n else n)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "output_length": self.output_length,
            "steps": self.steps,
            "read_heads": list(self.wiring.read_heads),
            "write_heads": self.wiring.write_heads,
            "registers": self.wiring.registers,
            "states": self.wiring.states,
            "exact": self.exact,
            "seed": self.seed,
        }


def checked_wiring(
    read_heads: Sequence[int], write_heads: int, registers: int, states: int
) -> Wiring:
    if not isinstance(read_heads, Sequence) or not read_heads:
        raise ValueError(
            "`read_heads` must have a count for each input column, such as (1,). "
            f"Received: read_heads={read_heads!r}"
        )
    wiring = Wiring(
        tuple(checks.count("read_heads", count) for count in read_heads),
        checks.positive_int("write_heads", write_heads),
        checks.count("registers", registers),
        checks.positive_int("states", states),
    )
    if not 2 <= wiring.values <= MAX_VALUES:
        raise ValueError(
            f"A value machine compares from 2 to {MAX_VALUES} heads and registers. "
            f"This one would have {wiring.values}."
        )
    return wiring


def on_grid(weights: Weights) -> Weights:
    return Weights(*(np.round(part / GRID) * GRID for part in weights))


def _giving(values: np.ndarray) -> Any:
    return lambda shape, dtype: ops.convert_to_tensor(values, dtype)


def _refuse_nan(inputs: np.ndarray) -> None:
    if (is_nan := inputs != inputs).any():
        raise ValueError(
            f"The inputs must be numbers that have an order. Example {np.argwhere(is_nan)[0, 0]} "
            "holds nan."
        )
