"""The whole machine as a layer."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_nsr._core import checks
from keras_nsr._core.loops import repeat
from keras_nsr._core.numerics import Shape, Tensor
from keras_nsr.complexity.formula import Formula
from keras_nsr.complexity.parse import parse
from keras_nsr.harden.protocol import Evidence
from keras_nsr.layers.base import NumericLayer, register
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.cell import Controller, MRCNCell
from keras_nsr.mrcn.machine.gate import SelectionGate
from keras_nsr.mrcn.machine.integer_machine import IntegerMachine, State
from keras_nsr.mrcn.machine.memory import (
    Memory,
    check_shape,
    checked_symbols,
    input_lengths,
    is_readable,
    valid_targets,
)
from keras_nsr.mrcn.machine.portable_ops import one_hot, repeat_at_least, spoil_unless

_EPSILON = 1e-6  # keeps the cross-entropy finite where a cell is certain and wrong


class Snapshot(NamedTuple):
    """One step of the hardened machine."""

    cells: np.ndarray  # (batch, heads): where the heads read and wrote
    output: np.ndarray  # (batch, output length) after the step; -1 is a blank


class _SoftState(NamedTuple):
    """All that changes in the soft machine's loop."""

    controller: Controller
    output: Tensor
    pointers: list[Tensor]
    total: Tensor


@register
class MRCN(NumericLayer):
    """A neural CPU: runs an `MRCNCell` on its inputs, and returns the output column.

    It maps integers `(batch, columns, n)` to probabilities `(batch, output length,
    output_symbols)`, for any `n`. To mix lengths in a batch, pad the ends with -1; cells past an
    example's own output length stay blank, which is uniform. Judge it only after `harden`, because
    blurred pointers can carry information that real ones cannot. `estimate_complexity` holds the
    recipe that trains it reliably.

    An input that is not a symbol, such as a fraction, NaN or too large an integer, is an error in
    an eager call. So are misplaced padding, and a formula that gives more than 2^24. A compiled
    call cannot raise, so it gives that example outputs that are not finite; while the machine is
    soft, it lets misplaced padding pass.

    If `steps` has parameters, the selection gate learns them: the output is the mean of the
    columns after each step `t`, weighted by `softmax(-β·(t - C(n))²)`, and `step_cost·C(n)` joins
    the loss. Set `machine.cell.trainable = False` to train the gate alone.

    Args:
        output_length: A formula in `n`, such as `"n + 1"`.
        steps: A formula or a `Formula`, rounded to the nearest step. By default, `max_steps`.
        max_steps: The steps among which the gate chooses, as a formula in `n`. By default, twice
            the longer of the input and the output, plus 2; or half more than `steps` starts at.
        step_cost: The paper's λ: what one more step costs, against the error summed over cells.
        units: Size of the controller's LSTM.
        symbols: The inputs are integers below this.
        output_symbols: The outputs are integers below this.
        read_heads: The number of heads on each input column.
        write_heads: Heads that write to the output column at every step, in turn.
        registers: Size of the controller's registers; may be 0.
        addressing: `"shift"` for steps on a ring, or `"gaussian"` for the paper's pointers.
        output_heads: Heads that read the output column.
        in_place: Start the output column as a copy of the first input column, not blank.
        directions: -1, 0 or 1 for each head: where it walks before training. The read heads come
            first, then the output heads, then the write heads. By default, all walk forward.
        state_grid: Round the LSTM's cell state to multiples of this, so that it cannot drift on
            long inputs. It slows learning, so set it for the last part of training.
        exact: Take the likeliest move and symbol. `harden` sets it.
        seed: For the starting weights and the noise.
        train_cell: The first value of `cell.trainable`.
        **kwargs: The arguments of any Keras layer, such as `name` and `dtype`.

    Examples:
        >>> machine = keras_nsr.MRCN("n + 1", steps="n^a + b", read_heads=(1, 1))
        >>> tuple(machine(np.array([[[5, 4, 3], [1, 6, 8]]])).shape)
        (1, 4, 10)
        >>> machine.steps.values
        {'a': 1.0, 'b': 1.0}

    Reference: Sha et al., "Estimating Minimum Operation Steps via Memory-based Recurrent
    Calculation Network". The paper's gate weights each step's error, as `error` does; ours weights
    the outputs, so that any Keras loss works. `MRCNCell` has the equations and its own departures.
    """

    def __init__(
        self,
        output_length: sizes.FormulaLike,
        *,
        steps: sizes.FormulaLike | None = None,
        max_steps: sizes.FormulaLike | None = None,
        step_cost: float = 0.3,
        units: int = 64,
        symbols: int = 10,
        output_symbols: int = 10,
        read_heads: Sequence[int] = (1,),
        write_heads: int = 1,
        registers: int = 16,
        addressing: str = "shift",
        output_heads: int = 0,
        in_place: bool = False,
        directions: Sequence[int] | None = None,
        state_grid: float = 0.0,
        exact: bool = False,
        seed: int | None = None,
        train_cell: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.supports_masking = False
        self.output_length = sizes.fixed_formula("output_length", output_length)
        formula = None if steps is None else sizes.as_formula(steps)
        if max_steps is None:
            max_steps = _default_max_steps(self.output_length, formula)
        self.max_steps = sizes.fixed_formula("max_steps", max_steps)
        if formula is None:
            formula = Formula(self.max_steps)
        self.step_cost = checks.positive_float("step_cost", step_cost, or_zero=True)

        self.cell = MRCNCell(
            units,
            symbols=symbols,
            output_symbols=output_symbols,
            read_heads=read_heads,
            write_heads=write_heads,
            registers=registers,
            addressing=addressing,
            output_heads=output_heads,
            in_place=in_place,
            directions=directions,
            state_grid=state_grid,
            exact=exact,
            seed=seed,
            dtype=self.dtype_policy,
            name="cell",
        )
        self.gate: SelectionGate | None = None
        if formula.weights:
            self.gate = SelectionGate(formula, step_cost=step_cost, dtype=self.dtype_policy)
        self.seeds = keras.random.SeedGenerator(self.cell.seed)
        self.trainable = kwargs.get("trainable", True)  # passes it on to the parts
        self.cell.trainable = self.trainable and train_cell

        self._steps_text = formula.text
        self._output_length = parse(self.output_length)
        self._steps_to_run = parse(self.max_steps if self.gate else formula.text)

    @property
    def steps(self) -> Formula:
        """The step whose answer counts, as a formula in `n`."""
        return self.gate.law if self.gate else Formula(self._steps_text)

    def steps_at(self, n: int) -> int:
        """Returns the step whose answer counts, for inputs of length `n`.

        Raises:
            ValueError: If that is more than 2^24.
        """
        formula = self.gate.law.fitted if self.gate else self._steps_to_run
        return sizes.count(formula, int(n))

    def build(self, input_shape: Shape) -> None:
        check_shape(tuple(input_shape), self.cell.layout.input_columns)
        if not self.cell.built:
            self.cell.build()

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        symbols = self._checked(inputs)
        if self.cell.exact and not self.gate:
            column = self._run_hardened(symbols)
        else:
            column = self._run_soft(symbols, training)
        valid = is_readable(inputs, self.cell.symbols, check_padding=self.cell.exact)
        for formula in (self._steps_to_run, self._output_length):
            valid = ops.logical_and(valid, sizes.is_countable(formula, ops.shape(symbols)[2]))
        return spoil_unless(valid[:, None, None], column)

    def _run_hardened(self, inputs: Tensor) -> Tensor:
        machine = IntegerMachine(self.cell, inputs, self._output_length)
        own_steps = sizes.count(self._steps_to_run, input_lengths(inputs))
        batch_steps = sizes.count(self._steps_to_run, ops.shape(inputs)[2])

        def step(index: Tensor, state: State) -> State:
            return machine.step(state, running=index < own_steps)

        state = repeat(batch_steps, step, machine.start())
        return self.cell.layout.content(machine.output(state), self.variable_dtype)

    def _run_soft(self, inputs: Tensor, training: bool) -> Tensor:
        weights, cost = self._step_weights(inputs)
        if self.gate:  # Keras's losses average over the cells, where the paper's sums
            width = sizes.count(self._output_length, ops.shape(inputs)[2])
            cost_per_cell = ops.mean(cost) / ops.cast(width, cost.dtype)
            self.add_loss(ops.cast(cost_per_cell, keras.config.floatx()))

        def weighted_column(column: Tensor, weight: Tensor) -> Tensor:
            return weight[:, None, None] * column

        memory = self._load(inputs)
        zero = ops.zeros_like(memory.output)
        return self._sum_over_steps(weighted_column, zero, memory, weights, training)

    def error(self, inputs: Tensor, targets: Tensor, training: bool = False) -> Tensor:
        """The paper's loss, Eq. 11 and 12: `Σ g(t)·|y - y(t)|² + λ·C(n)`.

        Args:
            inputs: Integers `(batch, columns, n)`.
            targets: Integers `(batch, output length)`. Those of -1 are ignored.
            training: Whether to run with the noise of training.

        Returns:
            Each example's loss, `(batch,)`.

        Raises:
            ValueError: For targets of another shape. In an eager call, also for one that is none of
                the `output_symbols`. In a graph, its example's loss is not finite.
        """
        inputs = self._checked(inputs)
        memory = self._load(inputs)
        is_symbol = valid_targets(targets, memory.output.shape[1], self.cell.output_symbols)
        weights, cost = self._step_weights(inputs)
        wanted = one_hot(targets, self.cell.output_symbols, self.variable_dtype)
        scored = ops.sum(wanted, axis=-1, keepdims=True)

        def squared_error(column: Tensor, weight: Tensor) -> Tensor:
            return weight * ops.sum(scored * ops.square(wanted - column), axis=(1, 2))

        zero = ops.zeros_like(weights[:, 0])
        error = self._sum_over_steps(squared_error, zero, memory, weights, training)
        return spoil_unless(is_symbol, cost + error)

    def crossentropy(
        self, inputs: Tensor, targets: Tensor, weights: Tensor, on_grid: Tensor | None = None
    ) -> Tensor:
        """Weighted sums of the cross-entropy after each step, under the noise of training.

        Args:
            inputs: Integers `(batch, columns, n)`.
            targets: Integers `(batch, output length)`. Those of -1 are ignored.
            weights: `(batch, steps, k)`, for `k` sums. They set the number of steps to run.
            on_grid: `(batch, 1)`: the examples to which `state_grid` applies. By default, all.

        Returns:
            The sums, `(batch, k)`.
        """
        memory = self._load(self._checked(inputs))
        wanted = one_hot(targets, self.cell.output_symbols, self.variable_dtype)
        scored = ops.cast(targets >= 0, self.variable_dtype)
        output_is_read = self.cell.output_heads > 0

        def chance_of_target(column: Tensor) -> Tensor:
            return ops.sum(column * wanted, axis=-1, keepdims=True)

        def written_chance(symbol: Tensor) -> Tensor:
            return chance_of_target(symbol[:, None])

        def weighted_loss(column: Tensor, weight: Tensor) -> Tensor:
            chance = chance_of_target(column) if output_is_read else column
            log_chance = scored * ops.log(chance[..., 0] + _EPSILON)
            return weight * -ops.sum(log_chance, axis=1, keepdims=True)

        # If no head reads the output, a cell need only hold its target's chance, which is faster.
        cells_of = None
        if not output_is_read:
            memory = memory._replace(output=chance_of_target(memory.output))
            cells_of = written_chance
        zero = ops.zeros_like(weights[:, 0])
        has_weight = ops.any(ops.not_equal(weights, 0), axis=(0, 2))
        step = ops.arange(ops.shape(weights)[1], dtype="int32") + 1
        needed = ops.max(ops.where(has_weight, step, 0))
        return self._sum_over_steps(
            weighted_loss,
            zero,
            memory,
            weights,
            training=True,
            cells_of=cells_of,
            on_grid=on_grid,
            needed=needed,
        )

    def trace(self, inputs: ArrayLike, steps: int | None = None) -> Iterator[Snapshot]:
        """Runs the machine as if hardened, one step at a time.

        Args:
            inputs: Integers `(batch, columns, n)`.
            steps: How many to run. By default, `steps_at(n)`, and a padded example stops after
                its own number, as it does in a call.

        Yields:
            For each step, the `cells` that the heads were on, and the `output` column after it.

        Raises:
            ValueError: If an input is not a symbol, or padding is misplaced.
        """
        # Not through a tensor, which may round or wrap a value before it is checked.
        symbols = self._checked(inputs if ops.is_tensor(inputs) else np.asarray(inputs))
        machine = IntegerMachine(self.cell, symbols, self._output_length)
        own_steps = sizes.count(self._steps_to_run, input_lengths(symbols))
        state = machine.start()
        for index in range(steps or self.steps_at(symbols.shape[2])):
            cells = ops.stack(state.indices, axis=1)
            state = machine.step(state, running=None if steps else index < own_steps)
            yield Snapshot(ops.convert_to_numpy(cells), ops.convert_to_numpy(machine.output(state)))

    def _checked(self, inputs: Tensor) -> Tensor:
        if not self.built:
            self.build(inputs.shape)
        return checked_symbols(inputs, self.cell.layout.input_columns, self.cell.symbols)

    def _load(self, inputs: Tensor) -> Memory:
        return self.cell.layout.load(inputs, self._output_length, self.variable_dtype)

    def _step_weights(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's share of the answer, `(batch, steps)`, and the cost of the steps."""
        batch_steps = sizes.count(self._steps_to_run, ops.shape(inputs)[2])
        lengths = input_lengths(inputs)
        if self.gate:
            return self.gate(lengths, ops.arange(batch_steps, dtype="int32") + 1)
        own_steps = ops.minimum(sizes.count(self._steps_to_run, lengths), batch_steps)
        return one_hot(own_steps - 1, batch_steps, self.variable_dtype), 0.0

    def _sum_over_steps(
        self,
        term: Callable[[Tensor, Tensor], Tensor],
        zero: Tensor,
        memory: Memory,
        weights: Tensor,
        training: bool,
        cells_of: Callable[[Tensor], Tensor] | None = None,
        on_grid: Tensor | None = None,
        needed: Tensor | None = None,
    ) -> Tensor:
        """Runs the soft machine, and sums `term(output column, weights[:, t])` from `zero`.

        It may stop after the `needed` steps, if the later ones have no weight.
        """
        cell = self.cell
        rows, steps = ops.shape(weights)[:2]
        noise_at = self._noise(steps, rows) if training and cell.noisy else lambda _: None
        weights_by_step = ops.swapaxes(weights, 0, 1)

        def step(index: Tensor, state: _SoftState) -> _SoftState:
            before = memory._replace(output=state.output, pointers=state.pointers)
            noise = noise_at(index)
            controller, after, _ = cell.step(state.controller, before, noise, cells_of, on_grid)
            total = state.total + term(after.output, ops.take(weights_by_step, index, axis=0))
            return _SoftState(controller, after.output, after.pointers, total)

        start = _SoftState(cell.idle(rows), memory.output, memory.pointers, zero)
        if needed is None:
            return repeat(steps, step, start).total
        # A variable that is read in the loop would be copied at each step, for the gradient.
        values = [(weight, ops.convert_to_tensor(weight.value)) for weight in cell.weights]
        with keras.StatelessScope(values):
            return repeat_at_least(needed, steps, step, start).total

    def _noise(self, steps: int | Tensor, rows: int | Tensor) -> Callable[[Tensor], Tensor]:
        """For each step, uniform numbers `(rows, noise_size)`. One row's are all independent.

        Each is a step's draw plus a row's, modulo 1. A draw for each would take XLA as long as all
        the rest of an update.
        """
        shape = (steps + rows, self.cell.noise_size)
        draws = keras.random.uniform(shape, dtype=self.variable_dtype, seed=self.seeds)
        by_row = ops.take(draws, steps + ops.arange(rows, dtype="int32"), axis=0)

        def noise_at(index: Tensor) -> Tensor:
            total = by_row + ops.take(draws, index, axis=0)
            return total - ops.floor(total)

        return noise_at

    def exact_form(self, evidence: Evidence) -> "MRCN":
        if not self.gate:
            return self.hardened(self._steps_text)
        lengths = (evidence.inputs[:, 0] >= 0).sum(axis=1)
        return self.hardened(self.gate.rounded(np.unique(lengths)))

    def hardened(self, steps: sizes.FormulaLike) -> "MRCN":
        """Returns an exact, frozen copy that stops after `steps`, a formula in `n`."""
        config = {**self.get_config(), "steps": steps, "exact": True, "trainable": False}
        exact = self.from_config(config)
        exact.build((None, self.cell.layout.input_columns, None))
        exact.cell.set_weights(self.cell.get_weights())
        return exact

    def compute_output_spec(
        self, inputs: keras.KerasTensor, training: bool = False
    ) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), self.variable_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        n = input_shape[2]
        width = sizes.count(self._output_length, n) if n else n
        return (input_shape[0], width, self.cell.output_symbols)

    def get_config(self) -> dict[str, Any]:
        steps = keras.saving.serialize_keras_object(self.steps) if self.gate else self._steps_text
        return {
            **super().get_config(),
            **self.cell.get_options(),
            "output_length": self.output_length,
            "steps": steps,
            "max_steps": self.max_steps,
            "step_cost": self.step_cost,
            "train_cell": self.cell.trainable,
        }


def _default_max_steps(output_length: str, steps: Formula | None) -> str:
    """Two passes over the memory; and for a gate, room to move up from where it starts."""
    two_passes = f"2*max({output_length}, n) + 2"
    if steps is None or not steps.weights:
        return two_passes
    return f"max({two_passes}, 3*({steps.fitted})/2)"
