"""The whole machine as a layer."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from keras_nsr._core import checks
from keras_nsr._core.numerics import Shape, Tensor
from keras_nsr._core.running import to_numpy
from keras_nsr.complexity.formula.layer import Formula
from keras_nsr.complexity.formula.parse import parse
from keras_nsr.exact.protocol import Evidence
from keras_nsr.layers.base import NumericLayer, register
from keras_nsr.mrcn.machine import sizes
from keras_nsr.mrcn.machine.addressing import one_hot
from keras_nsr.mrcn.machine.cell import OPTIONS, MRCNCell
from keras_nsr.mrcn.machine.gate import SelectionGate
from keras_nsr.mrcn.machine.integer_machine import IntegerMachine


class Snapshot(NamedTuple):
    """One step of the hardened machine."""

    cells: np.ndarray  # (batch, heads): where the heads read and wrote
    output: np.ndarray  # (batch, output length) after the step; -1 is a blank


@register
class MRCN(NumericLayer):
    """A neural CPU: runs an `MRCNCell` on its inputs, and returns the output column.

    It maps integers `(batch, columns, n)` to probabilities `(batch, output length,
    output_symbols)`, for any `n`. To mix lengths in a batch, pad the ends with -1; cells past an
    example's own output length stay blank. Judge it only after `harden`, because blurred pointers
    can carry information that real ones cannot. `estimate_complexity` holds the recipe that
    trains it reliably. A symbol outside the alphabet is an error in an eager call, and gives
    outputs that are not finite in a compiled one.

    If `steps` has parameters, the selection gate learns them: the output is the mean of the
    columns after each step `t`, weighted by `softmax(-β·(t - C(n))²)`, and `step_cost·C(n)` joins
    the loss. Set `machine.cell.trainable = False` to train the gate alone. `error` gives the
    paper's loss, which weights each step's error instead.

    Args:
        output_length: A formula in `n`, such as `"n + 1"`.
        steps: A formula or a `Formula`, rounded to the nearest step. By default, `max_steps`.
        max_steps: The steps among which the gate chooses, as a formula in `n`. By default, twice
            the longer of the input and the output, plus 2; or half more than `steps` starts at.
        step_cost: The paper's λ.
        **kwargs: The options of `MRCNCell`, and those of any layer.

    Example:

    >>> machine = keras_nsr.MRCN("n + 1", steps="n^a + b", read_heads=(1, 1))
    >>> tuple(machine(np.array([[[5, 4, 3], [1, 6, 8]]])).shape)
    (1, 4, 10)
    >>> machine.steps.values
    {'a': 1.0, 'b': 1.0}

    Reference: Sha et al., "Estimating Minimum Operation Steps via Memory-based Recurrent
    Calculation Network". Formulas may give up to 2^24.
    """

    def __init__(
        self,
        output_length: Any,
        *,
        steps: Any = None,
        max_steps: Any = None,
        step_cost: float = 0.3,
        **kwargs: Any,
    ) -> None:
        options = {name: kwargs.pop(name) for name in OPTIONS if name in kwargs}
        train_cell = kwargs.pop("train_cell", True)  # `cell.trainable`, in a saved config
        super().__init__(**kwargs)
        self.supports_masking = False
        self.output_length = sizes.fixed_law("output_length", output_length)
        default = f"2*max({self.output_length}, n) + 2"
        formula = None if steps is None else sizes.as_formula(steps)
        if formula and formula.weights:
            default = f"max({default}, 3*({formula.fitted})/2)"
        self.max_steps = sizes.fixed_law("max_steps", default if max_steps is None else max_steps)
        self.step_cost = checks.positive_float("step_cost", step_cost, or_zero=True)
        self.cell = MRCNCell(**options, dtype=self.dtype_policy, name="cell")
        formula = formula or Formula(self.max_steps)
        self.gate = None
        if formula.weights:
            self.gate = SelectionGate(formula, step_cost=step_cost, dtype=self.dtype_policy)
        self.seeds = keras.random.SeedGenerator(self.cell.seed)
        self._text = formula.text
        self._cells = parse(self.output_length)
        self._horizon = parse(self.max_steps if self.gate else formula.text)
        self.trainable = kwargs.get("trainable", True)  # passes it on to the parts
        self.cell.trainable = self.trainable and train_cell

    @property
    def steps(self) -> Formula:
        return self.gate.law if self.gate else Formula(self._text)

    def steps_at(self, n: int) -> int:
        """The step whose answer counts, for inputs of length `n`."""
        return sizes.count(self.gate.law.fitted if self.gate else self._horizon, int(n))

    def build(self, input_shape: Shape) -> None:
        sizes.check_shape(tuple(input_shape), len(self.cell.read_heads))
        if not self.cell.built:
            self.cell.build()

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        inputs = self._checked(inputs)
        exact = self.cell.exact and not self.gate
        column = self._run_exactly(inputs) if exact else self._run_softly(inputs, training)
        # A graph cannot raise an error, so there a bad symbol spoils its example's answer.
        known = ops.all((inputs >= -1) & (inputs < self.cell.symbols), axis=(1, 2), keepdims=True)
        return column / ops.cast(known, column.dtype)

    def _run_softly(self, inputs: Tensor, training: bool) -> Tensor:
        weights, cost = self._selection(inputs)
        if self.gate:  # Keras's losses average over the cells, where the paper's sums
            cells = sizes.count(self._cells, ops.shape(inputs)[2])
            cost = ops.mean(cost) / ops.cast(cells, cost.dtype)
            self.add_loss(ops.cast(cost, keras.config.floatx()))
        memory = self.cell.layout.load(inputs, self._cells, self.variable_dtype)
        return self._accumulate(
            memory, weights, lambda column, w: w[:, None, None] * column, memory.output, training
        )

    def error(self, inputs: Tensor, targets: Tensor, training: bool = False) -> Tensor:
        """Each example's `Σ g(t)·|y - y(t)|² + λ·C(n)`: the paper's Eq. 11 and 12."""
        inputs, dtype = self._checked(inputs), self.variable_dtype
        weights, cost = self._selection(inputs)
        wanted = one_hot(targets, self.cell.output_symbols, dtype)
        scored = ops.sum(wanted, axis=-1, keepdims=True)

        def squared(column: Tensor, weight: Tensor) -> Tensor:
            return weight * ops.sum(scored * ops.square(wanted - column), axis=(1, 2))

        memory = self.cell.layout.load(inputs, self._cells, dtype)
        return cost + self._accumulate(memory, weights, squared, weights[:, 0], training)

    def crossentropy(self, inputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Sums `(batch, k)` of each step's cross-entropy, by `weights` `(batch, steps, k)`.

        It runs with the noise of training. Targets of -1 are ignored.
        """
        dtype, symbols = self.variable_dtype, self.cell.output_symbols
        memory = self.cell.layout.load(self._checked(inputs), self._cells, dtype)
        wanted, scored = one_hot(targets, symbols, dtype), ops.cast(targets >= 0, dtype)
        options, readable = {}, self.cell.output_heads > 0

        def chance(column: Tensor) -> Tensor:
            return ops.sum(column * wanted, axis=-1, keepdims=True)

        def weighted(column: Tensor, weight: Tensor) -> Tensor:
            right = (chance(column) if readable else column)[..., 0]
            return weight * -ops.sum(scored * ops.log(right + 1e-6), axis=1, keepdims=True)

        if not readable:  # then each cell need only hold the chance of its target
            memory = memory._replace(output=chance(memory.output))
            options = {"cells_of": lambda symbol: chance(symbol[:, None])}
        return self._accumulate(memory, weights, weighted, weights[:, 0], True, **options)

    def trace(self, inputs: Any, steps: int | None = None) -> Iterator[Snapshot]:
        """Runs the machine as if hardened, for `steps` or its own number of steps, one by one."""
        inputs = self._checked(ops.convert_to_tensor(inputs))
        machine = IntegerMachine(self.cell, inputs, self._cells)
        state = machine.start()
        for _ in range(steps or self.steps_at(inputs.shape[2])):
            cells, state = ops.stack(state.cells, axis=1), machine.step(state)
            yield Snapshot(*to_numpy([cells, machine.output(state)]))

    def _checked(self, inputs: Tensor) -> Tensor:
        if not self.built:
            self.build(inputs.shape)
        return sizes.checked_symbols(inputs, len(self.cell.read_heads), self.cell.symbols)

    def _selection(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's share of the answer, and the cost of the steps."""
        horizon = sizes.count(self._horizon, ops.shape(inputs)[2])
        lengths = sizes.input_lengths(inputs)
        if self.gate:
            return self.gate(lengths, ops.arange(horizon, dtype="int32") + 1)
        last = ops.minimum(sizes.count(self._horizon, lengths), horizon) - 1
        return one_hot(last, horizon, self.variable_dtype), 0.0

    def _accumulate(
        self,
        memory: Any,
        weights: Tensor,
        term: Callable[[Tensor, Tensor], Tensor],
        like: Tensor,
        training: bool,
        **options: Any,
    ) -> Tensor:
        """The sum of `term(output column, weights[:, t])` over the steps, shaped `like`."""
        cell, (rows, steps) = self.cell, ops.shape(weights)[:2]
        noise, shape = None, (steps, rows, cell.noise_size)
        if training and cell.noisy:
            noise = keras.random.uniform(shape, dtype=self.variable_dtype, seed=self.seeds)
        weights = ops.swapaxes(weights, 0, 1)

        def body(t: Tensor, state: Any) -> Any:
            controller, output, pointers, total = state
            now = memory._replace(output=output, pointers=pointers)
            draw = None if noise is None else ops.take(noise, t, axis=0)
            controller, now, _ = cell.step(controller, now, draw, **options)
            total = total + term(now.output, ops.take(weights, t, axis=0))
            return controller, now.output, now.pointers, total

        start = (cell.idle(rows), memory.output, memory.pointers, ops.zeros_like(like))
        return _repeat(steps, body, start)[-1]

    def _run_exactly(self, inputs: Tensor) -> Tensor:
        machine = IntegerMachine(self.cell, inputs, self._cells)
        own = sizes.count(self._horizon, sizes.input_lengths(inputs))
        steps = sizes.count(self._horizon, ops.shape(inputs)[2])
        state = _repeat(steps, lambda t, state: machine.step(state, t < own), machine.start())
        return self.cell.layout.content(machine.output(state), self.variable_dtype)

    def exact_form(self, evidence: Evidence) -> "MRCN":
        if not self.gate:
            return self.hardened(self._text)
        return self.hardened(self.gate.rounded(np.unique((evidence.inputs[:, 0] >= 0).sum(axis=1))))

    def hardened(self, steps: Any) -> "MRCN":
        """An exact copy that stops after `steps`."""
        exact = self.from_config(
            {**self.get_config(), "steps": steps, "exact": True, "trainable": False}
        )
        exact.build((None, len(self.cell.read_heads), None))
        exact.cell.set_weights(self.cell.get_weights())
        return exact

    def compute_output_spec(self, inputs: Any, training: bool = False) -> Any:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), self.variable_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        n = input_shape[2]
        return (input_shape[0], n and sizes.count(self._cells, n), self.cell.output_symbols)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **{name: getattr(self.cell, name) for name in OPTIONS},
            "output_length": self.output_length,
            "steps": keras.saving.serialize_keras_object(self.steps) if self.gate else self._text,
            "max_steps": self.max_steps,
            "step_cost": self.step_cost,
            "train_cell": self.cell.trainable,
        }


def _repeat(count: Any, body: Callable[[Tensor, Any], Any], start: Any) -> Any:
    """A loop that every backend can differentiate and compile."""
    if keras.backend.backend() == "jax":  # differentiates only loops of a fixed length
        return ops.fori_loop(0, count, body, start)

    def flat_body(t: Tensor, *flat: Tensor) -> tuple[Tensor, ...]:
        return (t + 1, *tree.flatten(body(t, tree.pack_sequence_as(start, flat))))

    first = (ops.convert_to_tensor(0, "int32"), *tree.flatten(start))
    _, *last = ops.while_loop(lambda t, *_: t < count, flat_body, first, maximum_iterations=count)
    return tree.pack_sequence_as(start, last)
