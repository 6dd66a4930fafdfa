"""A learned if/else."""

from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.failure import only_where
from keras_nsr._core.numerics import Shape, Tensor, as_floats, dtype_of
from keras_nsr._core.running import run
from keras_nsr._keras import all_layers
from keras_nsr.harden.formulas.walk import formula_of
from keras_nsr.harden.protocol import Evidence
from keras_nsr.harden.rebuild import harden_layer
from keras_nsr.layers.adaptive.gradients import with_gradient_of
from keras_nsr.layers.base import NumericLayer, build_inner, checked_layer, register
from keras_nsr.layers.comparison.nsr import RedundantNSR
from keras_nsr.layers.selection import (
    choice_formula,
    choose,
    formula_without_doubt,
    stretched,
    without_doubt,
)
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.scope import NO_SCOPE, Scope

_PARTS = ("condition", "if_true", "if_false")

# Shares of the condition's schedule, tuned on six columns of small integers under Adam's defaults.
_TOSS_UNTIL = 0.1
_STRETCH_FROM = 0.6  # any earlier, a branch that loses every row would never be trained again
_TRAINING_DOUBT = 0.025  # half of what inference forgives, which leaves a margin for new rows


@register
class Conditional(NumericLayer):
    """Three layers on the same input: a condition blends two branches.

        p = condition(x)
        output = p · if_true(x) + (1 − p) · if_false(x)

    It trains with ordinary losses; the mean absolute error works best. If the condition is a pruned
    NSR, each row takes a random branch for the first steps of training. At inference, its
    `p` is stretched so that 0.05 becomes 0 and 0.95 becomes 1. A sure condition then gives one
    branch's result alone, however large the other's is.

    Hardened, it always selects, so a NaN or an overflow in the branch not taken has no effect.
    A condition that compares a NaN gives NaN.

    Args:
        condition: Gives a probability: one for all outputs, or one for each.
        if_true: A branch.
        if_false: A branch whose output has the same shape.
        select: Take `if_true` where `p > 0.5`, else `if_false`. `harden` sets this; the
            condition then gets no gradient.

    Examples:
        >>> x = np.random.default_rng(0).integers(-10, 10, (500, 2))
        >>> branches = keras_nsr.NAU(1), keras_nsr.NAU(1)
        >>> layer = keras_nsr.Conditional(keras_nsr.RedundantNSR(), *branches)
        >>> model = keras.Sequential([keras.Input((2,)), layer])
        >>> model.compile("adam", "mae")
        >>> _ = keras_nsr.train(model, x, x.max(axis=1), verbose=0)
        >>> float(keras_nsr.harden(model, x)(np.array([[1e15, 1e15 + 1]]))[0, 0])
        1000000000000001.0

    Reference: Faber and Wattenhofer, "Neural Status Registers", ICML 2023, section 4.2.
    """

    def __init__(
        self, condition: Any, if_true: Any, if_false: Any, *, select: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.condition = checked_layer("condition", condition)
        self.if_true = checked_layer("if_true", if_true)
        self.if_false = checked_layer("if_false", if_false)
        self.select = checks.flag("select", select)
        self._keeps_steps = True

    def build(self, input_shape: Shape) -> None:
        p, a, b = (build_inner(getattr(self, name), input_shape) for name in _PARTS)
        if a[1:] != b[1:]:
            raise ValueError(f"The branches must give one shape, but give {a} and {b}.")
        if len(p) != len(a) or any(i not in (1, j) for i, j in zip(p[1:], a[1:], strict=True)):
            raise ValueError(
                f"`condition` must give one probability, or one for each of the branches' "
                f"outputs. It gives shape {p}, and they give {a}."
            )
        self._keeps_steps = len(a) >= len(input_shape)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        probability = self.condition(inputs)
        if not self.select:
            if_true, if_false = self.if_true(inputs), self.if_false(inputs)
            probability = self._guided(probability, training)
            blend = partial(choose, if_true=if_true, if_false=if_false, select=False)
            outputs = without_doubt(blend, probability, self.condition, training)
            return ops.cast(outputs, self.compute_dtype)
        with only_where(_needed(self.if_true, taken=probability > 0.5)):
            if_true = self.if_true(inputs)
        with only_where(_needed(self.if_false, taken=probability <= 0.5)):
            if_false = self.if_false(inputs)
        return choose(probability, if_true, if_false, select=True)

    def _guided(self, probability: Tensor, training: bool | None) -> Tensor:
        """The first branch's share while a pruned NSR learns, with the probability's gradient.

        In a blend, two wrong branches can cancel, and the condition then settles on whatever tells
        them apart. So at first a coin decides, and each branch must fit the labels alone. At the
        end the doubt is stretched away, or the branches would bend to make up for it.
        """
        registers = [
            layer
            for layer in all_layers(self.condition)
            if isinstance(layer, RedundantNSR) and layer.prune and layer.is_guided(training)
        ]
        if not registers:
            return probability
        progress = registers[0].trained_values()["progress"]
        (probability,) = as_floats(probability)
        sure = stretched(probability, _TRAINING_DOUBT)
        share = ops.where(progress < _STRETCH_FROM, probability, sure)
        share = ops.where(progress < _TOSS_UNTIL, _coin_tosses(probability), share)
        return with_gradient_of(probability, share)

    def exact_form(self, evidence: Evidence) -> "Conditional":
        x = evidence.inputs
        outputs = [run(getattr(self, name), x).astype("float64") for name in _PARTS]
        probability, if_true, if_false = outputs

        def branch(layer: Any, taken: np.ndarray) -> Any:
            rows = taken.reshape(len(x), -1).any(axis=1)
            inputs = x[rows] if rows.any() else x
            return harden_layer(
                layer, replace(evidence, inputs=inputs, options={}, importance=None)
            )

        importance = _importance_of_the_condition(if_true, if_false, evidence)
        return Conditional(
            harden_layer(self.condition, replace(evidence, importance=importance)),
            branch(self.if_true, probability > 0.5),
            branch(self.if_false, probability <= 0.5),
            select=True,
            name=self.name,
            dtype=self.dtype_policy,
        )

    def formula(self, inputs: np.ndarray, scope: Scope = NO_SCOPE) -> np.ndarray:
        probability, *branches = (
            formula_of(getattr(self, name), inputs, scope=scope) for name in _PARTS
        )
        stretch = partial(formula_without_doubt, source=self.condition)
        probability = np.frompyfunc(stretch, 1, 1)(probability)
        return np.frompyfunc(choice_formula, 4, 1)(probability, *branches, self.select)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        """Branches that reduce a sequence to one result have used its mask up."""
        return previous_mask if self._keeps_steps else None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return build_inner(self.if_true, input_shape)

    def compute_output_spec(self, inputs: Any) -> Any:
        # Traces `call`, because a selection keeps its branches' dtype.
        return keras.Operation.compute_output_spec(self, inputs)

    def get_config(self) -> dict[str, Any]:
        parts = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in _PARTS}
        return {**super().get_config(), **parts, "select": self.select}


def _coin_tosses(probability: Tensor) -> Tensor:
    """0 or 1 for each row. The batch is the seed, as JAX cannot update one inside an `RNN`."""
    row_numbers = ops.cumsum(ops.ones_like(probability), axis=0)
    angle = 1000 * (1 + ops.mean(probability))
    return ops.cast(ops.sin(row_numbers * angle) > 0, dtype_of(probability))


def _needed(branch: keras.Layer, taken: Tensor) -> Tensor:
    """The positions at which a branch's result is used; whole rows, if it may mix positions."""
    by_position = (Exact, Conditional, keras.Sequential, keras.layers.InputLayer)
    if len(taken.shape) < 2 or all(isinstance(layer, by_position) for layer in all_layers(branch)):
        return ops.any(taken, axis=-1)
    return ops.any(taken, axis=tuple(range(1, len(taken.shape))))


def _importance_of_the_condition(
    if_true: np.ndarray, if_false: np.ndarray, evidence: Evidence
) -> np.ndarray | None:
    """For each row, how far the branches are apart, capped at the median.

    Where they agree, as at a tie in `max(a, b)`, the condition is free.
    """
    gaps = np.nan_to_num(np.abs(if_true - if_false), nan=np.inf).sum(axis=-1)
    gaps = np.minimum(gaps, np.quantile(gaps[np.isfinite(gaps)], 0.5, method="higher"))
    is_one_per_row = gaps.shape == evidence.inputs.shape[:-1] and not evidence.options
    return gaps.ravel() if is_one_per_row and gaps.any() else None
