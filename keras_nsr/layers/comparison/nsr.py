"""Neural Status Registers."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.numerics import Shape, Tensor, as_floats, dtype_of, matmul
from keras_nsr._core.recording import report
from keras_nsr._core.running import to_numpy
from keras_nsr.harden.protocol import Evidence
from keras_nsr.layers.adaptive.gradients import follow, with_gradient
from keras_nsr.layers.adaptive.pace import AdaptiveLayer, Pace, heat
from keras_nsr.layers.base import (
    Activation,
    Constraint,
    Initializer,
    Penalty,
    Regularizer,
    register,
)
from keras_nsr.layers.comparison import differences, guidance, readout
from keras_nsr.routine.rows import activated, numbers, on_last_axis

_ANNEAL_UNTIL = 0.5  # share of training
_L1 = 2e-3
_EARLY_L2 = 1e-6


@register
class RedundantNSR(AdaptiveLayer):
    """Learns which columns to compare, and how, with several registers per output.

    Each register picks a minuend and a subtrahend and reads two status bits:

        d = x · softmax(W_M) − x · softmax(W_S)
        S = tanh(λ·d),  Z = 1 − 2 S²
        output = activation(b + Σ_registers (W_+ S + W_0 Z))

    Train it with binary cross-entropy. It finds its own λ and its own learning rate, so
    `compile("adam", ...)` and about 1,500 steps will do, on columns in any units. A row's output
    never depends on its batch. It prunes the columns and registers that it does not need, so a
    comparison of two columns holds at any size of the numbers. It is unsure of differences that
    are smaller than any that it saw: `keras_nsr.harden` removes that blur.

    Args:
        units: Number of outputs.
        redundancy: Registers per output.
        resolution: Fixes λ at its inverse: the smallest difference that matters, in the data's
            units. Without `adaptive` the default is 1.
        constants: Also compare with a learned constant, as in `a > 16` or `a - b > 3`. The
            columns are then standardised (see `adapt`), and zero becomes an operand. A fixed
            resolution is kept between 1/100 and 1/16 of the operands' standard deviation.
        activation: `None` gives logits.
        anneal_from: Without `adaptive`, and under `train` or `callbacks.Schedule`, λ starts at
            this share of its value (0.02) and reaches it halfway through. 1 turns that off.
        operand_initializer: For `[W_M, W_S]`, of shape `(2, operands, units * redundancy)`.
        kernel_initializer: For `[W_+, W_0]`, of shape `(2, units * redundancy)`.
        bias_initializer: For `b`.
        kernel_regularizer: For `[W_+, W_0]`. With `adaptive` or only two operands, `"auto"` is
            none. Otherwise it is an L1 penalty that grows to 2e-3 during annealing and silences
            spare registers, plus a slight decay of `[W_M, W_S]` that ends with the annealing.
        kernel_constraint: For `[W_+, W_0]`.
        adaptive: Learn λ for each register, lengthen the optimiser's early steps, and judge each
            column as an operand by its signs alone. It is on unless `resolution`, `anneal_from` or
            `operand_initializer` is given. Without it, the layer needs Adam at about 0.1.
        prune: In training and after it, drop each softmax's shares below 5% of its largest. With
            `constants`, also make a register's two sides cancel if they do so within 5%. With
            `adaptive`, also shrink weak registers to zero, and leave what a bit has in common over
            a batch to the bias's gradient. It is on where `adaptive` is. Loading saved weights
            that were trained without it turns it off.

    Input shape: `(..., columns)`, floats or integers; at least two columns without `constants`.
    Output shape: `(..., units)`. Outputs and gradients are finite for all finite inputs. With
    `constants`, the columns are rounded to the weights' dtype once they are standardised, so
    float32 weights tell neighbouring integers apart up to about 1e6.

    Examples:
        >>> x = np.array([(a, b) for a in range(-5, 5) for b in range(-5, 5)], "float32")
        >>> model = keras.Sequential([keras.Input((2,)), keras_nsr.RedundantNSR(1)])
        >>> model.compile("adam", "binary_crossentropy")
        >>> _ = model.fit(x, x[:, 0] > x[:, 1], epochs=30, verbose=0)
        >>> model.predict_on_batch(np.array([[1e7 + 1, 1e7], [1e7, 1e7]])).round().ravel().tolist()
        [1.0, 0.0]

    Reference: Faber and Wattenhofer, "Neural Status Registers", ICML 2023. We subtract
    columns before mixing them, which is the same function without its rounding error. `adaptive`,
    `prune`, annealing, the penalty and constants are additions; `anneal_from=1`,
    `kernel_regularizer=None` and `operand_initializer=VarianceScaling(2, "fan_avg", "uniform")`
    give the paper's layer.
    """

    gives_verdicts = True  # so `harden` revises a linear layer before it along with it
    marked_option = ("prune", "pruned")

    def __init__(
        self,
        units: int = 1,
        *,
        redundancy: int = 10,
        resolution: float | None = None,
        constants: bool = False,
        activation: Activation = "sigmoid",
        anneal_from: float | None = None,
        operand_initializer: Initializer = None,
        kernel_initializer: Initializer = None,
        bias_initializer: Initializer = "zeros",
        kernel_regularizer: Regularizer = "auto",
        kernel_constraint: Constraint = None,
        adaptive: bool | None = None,
        prune: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        by_hand = (resolution, anneal_from, operand_initializer)
        self.set_adaptive(adaptive, default=all(option is None for option in by_hand))
        self.prune = self.adaptive if prune is None else checks.flag("prune", prune)
        resolution = 1.0 if resolution is None else resolution
        anneal_from = 0.02 if anneal_from is None else anneal_from
        self.units = checks.positive_int("units", units)
        self.redundancy = checks.positive_int("redundancy", redundancy)
        self.resolution = checks.positive_float("resolution", resolution)
        self.constants = checks.flag("constants", constants)
        self.activation = keras.activations.get(activation)
        self.anneal_from = checks.positive_float("anneal_from", anneal_from)
        self.operand_initializer = keras.initializers.get(
            operand_initializer or keras.initializers.RandomNormal(stddev=1.0)
        )
        self.kernel_initializer = keras.initializers.get(
            kernel_initializer or keras.initializers.RandomUniform(-0.5, 0.5)
        )
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_regularizer = (
            "auto" if kernel_regularizer == "auto" else keras.regularizers.get(kernel_regularizer)
        )
        self.kernel_constraint = keras.constraints.get(kernel_constraint)

    def build(self, input_shape: Shape) -> None:
        columns = self.fix_width(input_shape)
        operands = columns + self.constants
        if operands < 2:
            raise ValueError(
                f"{type(self).__name__} compares columns, so it needs at least two. Received: "
                f"input_shape={input_shape}. To compare one with a constant, pass constants=True."
            )
        regularizer, looseness = self.kernel_regularizer, None
        if regularizer == "auto":
            choice = operands > 2 and not self.adaptive
            regularizer = Penalty(self._sparsity) if choice else None
            looseness = Penalty(self._looseness) if choice else None
        registers = self.units * self.redundancy
        add = self.add_full_weight
        # One tensor for both selectors: a seeded initialiser would start two of them equal.
        shape = (2, operands, registers)
        self.operands = add("operands", shape, self.operand_initializer, regularizer=looseness)
        self.kernel = add(
            "kernel",
            (2, registers),
            self.kernel_initializer,
            regularizer=regularizer,
            constraint=self.kernel_constraint,
        )
        self.bias = add("bias", (self.units,), self.bias_initializer)
        self.annealed = add("annealed", (), "ones", trainable=False)
        if self.constants:
            self.offset = add("offset", (registers,), keras.initializers.RandomUniform(-0.5, 0.5))
            # The sum of three floats, so that float32 weights can hold a 64-bit timestamp.
            self.center = add("center", (3, columns), "zeros", trainable=False)
            self.spread = add("spread", (columns,), "ones", trainable=False)
            self.adapted = add("adapted", (), "zeros", trainable=False)
        if self.adaptive:
            self.pace = Pace(
                self, guidance.paced_parts(columns, registers, self.constants, self._shrunk)
            )

    def _shrunk(self, kernel: Tensor, step: Tensor) -> Tensor:
        if not self.prune:
            return kernel
        return guidance.with_weak_registers_shrunk(self.units, kernel, step)

    def _sparsity(self, kernel: Tensor) -> Tensor:
        return _L1 * ops.square(self.annealed) * ops.sum(ops.abs(kernel))

    def _looseness(self, operands: Tensor) -> Tensor:
        """Keeps the softmaxes from settling on a column before the right ones stand out."""
        return _EARLY_L2 * (1.0 - self.annealed) * ops.sum(ops.square(operands))

    def call(self, inputs: Tensor, mask: Tensor = None, training: bool | None = None) -> Tensor:
        report(self, inputs, mask=mask)  # for `train`, which adapts the layer to them
        logits = self.logits(inputs, self.is_guided(training), mask)
        return ops.cast(self.activation(logits), self.compute_dtype)

    def logits(self, inputs: Tensor, training: bool = False, mask: Tensor = None) -> Tensor:
        """The outputs before the activation. `training` and `mask` change only their gradients."""
        values = self.trained_values()
        is_real = guidance.real_rows(inputs, mask) if training else None

        # Each register's λ·d, as `(registers, rows)`.
        mixture = self._mixture(values)
        scaled = self._differences(inputs, mixture, values, training, is_real)
        if self.adaptive:
            scaled = guidance.sharpened(scaled, values, training)

        # Its status bits, S and Z.
        sign = ops.tanh(scaled)
        zero = 1.0 - 2.0 * sign * sign

        # Each output adds up the votes of its registers.
        votes = self._votes(values["kernel"][0], sign) + self._votes(values["kernel"][1], zero)
        logits = ops.reshape(votes, (*ops.shape(inputs)[:-1], self.units)) + values["bias"]
        return self._guided(logits, inputs, [sign, zero], values, is_real) if training else logits

    def _votes(self, weights: Tensor, bits: Tensor) -> Tensor:
        """Each output's weighted sum of its registers' bits, as `(rows, 1, units)`."""
        weights = ops.reshape(weights, (self.units, 1, self.redundancy))
        bits = ops.reshape(bits, (self.units, self.redundancy, -1))
        return ops.transpose(matmul(weights, bits), (2, 1, 0))

    def _mixture(self, values: Mapping[str, Tensor]) -> Tensor:
        selectors = differences.selectors(values["operands"])
        if self.prune:
            selectors = differences.without_small_shares(selectors, are_alike=self.constants)
        mixture = selectors[0] - selectors[1]
        if not (self.prune and self.constants):
            return mixture
        spread = self.spread * guidance.spread(values) if self.adaptive else self.spread
        return ops.concatenate([differences.balanced(mixture[:-1], spread), mixture[-1:]])

    def _differences(
        self,
        inputs: Tensor,
        mixture: Tensor,
        values: Mapping[str, Tensor],
        training: bool,
        is_real: Tensor | None,
    ) -> Tensor:
        """Each register's `d`, times as much of λ as is not learned."""
        if not self.constants:
            mix = differences.from_own_pair if self.prune else differences.from_first_column
            mixed = mix(differences.by_column(inputs), mixture, self.resolution)
            return mixed * self.anneal_from ** (1.0 - self.annealed)
        standard = differences.standardized(inputs, self.center, self.spread)
        if self.adaptive:
            standard = guidance.standardized(standard, values, self.adapted, training, is_real)
        mixed = differences.mixed(differences.by_column(standard), mixture[:-1])
        return (mixed + values["offset"][:, None]) * self.gain(mixture[:-1])[:, None]

    def _guided(
        self,
        logits: Tensor,
        inputs: Tensor,
        bits: list[Tensor],
        values: Mapping[str, Tensor],
        is_real: Tensor | None,
    ) -> Tensor:
        """`logits`, with gradients that note ties and score each column as an operand."""
        if self.prune:
            logits = guidance.with_centered_gradient(logits, bits, values["kernel"])
        (rows,) = as_floats(inputs)
        has_ties = ops.cast(guidance.tied_columns(rows, is_real), dtype_of(logits))
        logits = follow(logits, values["ties"], has_ties)
        if self.constants:  # standardised columns cannot drown each other
            return logits
        selectors = differences.selectors(values["operands"])
        operands = values["operands"] * heat(values["progress"])
        return with_gradient(
            logits, operands, guidance.operand_scores, rows, selectors, values["kernel"]
        )

    def mixture(self) -> Tensor:
        """Each register's weight on each operand: `softmax(W_M) − softmax(W_S)`, as pruned."""
        return self._mixture(self.trained_values())

    def never_tied(self) -> np.ndarray:
        """For each column, whether it is known to have equalled no other in training."""
        columns = self.operands.shape[1] - self.constants
        values = to_numpy(self.pace.read()) if self.pace else None
        if values is None or not values["log_size"].any():  # then it has not been measuring
            return np.zeros(columns, bool)
        return values["ties"] <= 0

    def gain(self, mixture: Tensor) -> Tensor:
        """Each register's λ per standard deviation of the columns that it mixes."""
        return ops.exp(differences.log_gain(mixture, self.spread, self.resolution) * self.annealed)

    def adapt(self, x: Any) -> None:
        """Takes each column's offset and spread from `x`. Only `constants=True` uses them.

        `keras_nsr.train` calls this if nothing has before. Under `model.fit`, an adaptive layer
        finds them itself in its first 450 steps, to float32's precision. So call this first for
        64-bit timestamps, or if the layer is not adaptive.
        """
        x = np.asarray(x if isinstance(x, list | tuple) else ops.convert_to_numpy(x))
        checks.finite("The data given to `adapt`", x)
        if not self.built:
            self.build((None, *x.shape[1:]))
        if not self.constants:
            return
        if x.ndim < 2 or not x.size or x.shape[-1] != self.spread.shape[0]:
            raise ValueError(
                f"`adapt` needs rows of {self.spread.shape[0]} columns. Received shape {x.shape}."
            )
        rows = x.reshape(-1, x.shape[-1])
        center, spread = differences.center_and_spread(rows, self.variable_dtype)
        self.center.assign(center)
        self.spread.assign(spread)
        self.adapted.assign(1.0)
        if self.pace:
            self.pace.assign(shift=np.zeros_like(spread), log_spread=np.zeros_like(spread))

    @property
    def needs_adapt(self) -> bool:
        if not self.constants or float(ops.convert_to_numpy(self.adapted)):
            return False
        return not (self.pace and ops.convert_to_numpy(self.pace.read()["log_spread"]).any())

    def schedule(self, progress: Tensor) -> None:
        """Sets the pace or the annealing for a share `progress` of training, from 0 to 1."""
        if self.pace:
            self.pace.schedule(progress)
        elif self.anneal_from != 1:
            progress = ops.cast(progress, self.annealed.dtype)
            self.annealed.assign(ops.minimum(progress / _ANNEAL_UNTIL, 1.0))

    def exact_form(self, evidence: Evidence) -> keras.Layer:
        return readout.exact_form(self, evidence)

    def formula(self, inputs: np.ndarray) -> np.ndarray:
        return on_last_axis(self._formula_of_row, numbers(inputs))

    def _formula_of_row(self, row: np.ndarray) -> list[sympy.Expr]:
        """What `call` computes, in sympy."""
        mixture, values = self.mixture(), self.trained_values()
        if self.constants:
            center = ops.convert_to_numpy(self.center).astype("float64").sum(axis=0)
            standard = (row - numbers(center)) / numbers(self.spread)
            if self.adaptive:
                standard = (standard - numbers(values["shift"])) / numbers(guidance.spread(values))
            scaled = standard @ numbers(mixture[:-1]) + numbers(self.offset)
            scaled *= numbers(self.gain(mixture[:-1]))
        else:
            annealing = self.anneal_from ** (1 - float(ops.convert_to_numpy(self.annealed)))
            weights = ops.convert_to_numpy(mixture[1:]) * (annealing / self.resolution)
            scaled = (row[1:] - row[0]) @ numbers(weights)
        if self.adaptive:
            scaled *= numbers(guidance.sharpness(values))
        sign = np.array([sympy.tanh(value, evaluate=False) for value in scaled])
        plus, zero = numbers(self.kernel)
        votes = (plus * sign + zero * (1 - 2 * sign**2)).reshape(self.units, -1)
        return activated(self.activation, votes.sum(axis=1) + numbers(self.bias))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            **super().get_config(),
            "units": self.units,
            "redundancy": self.redundancy,
            "resolution": self.resolution,
            "constants": self.constants,
            "activation": keras.activations.serialize(self.activation),
            "anneal_from": self.anneal_from,
            "operand_initializer": serialize(self.operand_initializer),
            "kernel_initializer": serialize(self.kernel_initializer),
            "bias_initializer": serialize(self.bias_initializer),
            "kernel_regularizer": serialize(self.kernel_regularizer),
            "kernel_constraint": serialize(self.kernel_constraint),
            "prune": self.prune,
        }


@register
class NSR(RedundantNSR):
    """The paper's basic Neural Status Register: `RedundantNSR` with one register per output.

    It takes the same options, except `redundancy`. One register can start badly, most often on
    `==`, so prefer `RedundantNSR` unless the number of weights matters.

    Examples:
        >>> tuple(keras_nsr.NSR(3, resolution=0.01)(np.zeros((8, 5, 2))).shape)
        (8, 5, 3)
    """

    def __init__(
        self,
        units: int = 1,
        *,
        resolution: float | None = None,
        constants: bool = False,
        activation: Activation = "sigmoid",
        anneal_from: float | None = None,
        operand_initializer: Initializer = None,
        kernel_initializer: Initializer = None,
        bias_initializer: Initializer = "zeros",
        kernel_regularizer: Regularizer = "auto",
        kernel_constraint: Constraint = None,
        adaptive: bool | None = None,
        prune: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if "redundancy" in kwargs:
            raise ValueError("NSR has one register per output. For `redundancy`, use RedundantNSR.")
        super().__init__(
            units,
            redundancy=1,
            resolution=resolution,
            constants=constants,
            activation=activation,
            anneal_from=anneal_from,
            operand_initializer=operand_initializer,
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            kernel_constraint=kernel_constraint,
            adaptive=adaptive,
            prune=prune,
            **kwargs,
        )

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["redundancy"]
        return config
