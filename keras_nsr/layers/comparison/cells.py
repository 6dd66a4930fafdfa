"""Recurrent cells that select and count by a learned comparison.

The first state is the output, all states have rank 2, and all zeros means "nothing seen yet".
Masking on JAX and `reset_state` depend on those three things.
"""

from functools import partial
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.failure import refuse
from keras_nsr._core.numerics import Shape, Tensor, is_integer, nan_where, select, significant_bits
from keras_nsr._core.symbols import as_number, substituted
from keras_nsr.harden.protocol import Evidence
from keras_nsr.harden.recurrent import state_dtype
from keras_nsr.layers.base import register
from keras_nsr.layers.comparison.comparing import ComparingLayer
from keras_nsr.layers.selection import choice_formula, choose, formula_without_doubt, without_doubt
from keras_nsr.routine.scope import NO_SCOPE, Scope
from keras_nsr.routine.values import Verdict, unrounded_floats

Row = list[sympy.Basic]


class _ComparisonCell(ComparingLayer):
    def __init__(
        self,
        comparator: keras.Layer | None = None,
        *,
        features: int = 1,
        key: int = 0,
        select: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(comparator, key=key, select=select, **kwargs)
        self.features = checks.positive_int("features", features)

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 2 or input_shape[-1] != self.features:
            raise ValueError(
                f"{type(self).__name__} takes sequences of shape (batch, time, {self.features}), "
                f"but got steps of shape {input_shape}. For wider rows, set `features`."
            )
        self.fix_width(input_shape)
        self.build_comparator(self.features)

    def _unrounded(self, inputs: Tensor, held: Tensor, kept: Tensor) -> Tensor:
        """The item, refused if the state's dtype rounds it and it is `kept`, or near `held`.

        Far from `held`, its last digits decide nothing. So the largest integer can be padding.
        """
        item = ops.cast(inputs, self.compute_dtype)
        if not (self.select and is_integer(inputs)):
            return item
        is_near = ops.abs(item - held) <= ops.abs(item) / 2
        return unrounded_floats(inputs, self.compute_dtype, where=kept | is_near)

    def _decision_formula(self, held: Any, item: Any, scope: Scope) -> sympy.Basic:
        return formula_without_doubt(self.compare_formula(held, item, scope), self.comparator)

    def _once_started(self, started: Tensor, then: Tensor, first: Tensor) -> Tensor:
        return (select if self.select else ops.where)(started > 0, then, first)

    def _exact(self, evidence: Evidence, held: int, ties_matter: bool) -> Any:
        states = evidence.options["states"]
        started = states[-1][:, 0] > 0
        dtype = state_dtype(self, evidence.dtype)
        rows = (states[held][started], evidence.inputs[started])
        return self.hardened(*rows, evidence, ties_matter, dtype=dtype)

    def formula(self, inputs: np.ndarray, scope: Scope = NO_SCOPE) -> Row:
        return self.step_formula(inputs, scope)[0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "features": self.features}


@register
class NSRSelectCell(_ComparisonCell):
    """Keeps its state or takes the new item, and so learns a minimum or a maximum.

        p = comparator([state, item])
        state = p · item + (1 − p) · state

    At inference, a pruned NSR's `p` is stretched so that 0.05 becomes 0 and 0.95 becomes 1. So a
    trained cell that is sure keeps nothing of the other value, however large that is.

    The first item is always taken. Hardened, it returns one of the items unchanged, as far as the
    state's dtype holds it: whole numbers to 2^24, or to 2^53 with `dtype="float64"` on both the
    cell and the `RNN`, which `harden` sets for 64-bit inputs. An integer that the state would
    round is then an error, and so is a sequence of no items. A NaN key makes the result NaN.

    Args:
        comparator: Any layer from two numbers to a probability. By default a `RedundantNSR`.
        features: The width of an item. The whole row is carried, which makes an argmin.
        key: The column that is compared.
        select: Take the item where `p > 0.5` instead of blending. `harden` sets this.

    Step shape: `(batch, features)`, in and out. States: the row held, and 1 once there is one.

    Examples:
        >>> x = np.random.default_rng(0).integers(1, 11, (400, 5, 1))
        >>> rnn = keras.layers.RNN(keras_nsr.NSRSelectCell())
        >>> model = keras.Sequential([keras.Input((None, 1)), rnn])
        >>> model.compile("adam", "mse")
        >>> _ = keras_nsr.train(model, x, x.min(axis=1), steps=500, verbose=0)
        >>> large = np.array([[[1e15 + 2], [1e15 + 1], [1e15 + 3]]])
        >>> float(keras_nsr.harden(model, x)(large)[0, 0])
        1000000000000001.0

    Reference: Faber and Wattenhofer, "Neural Status Registers", ICML 2023, section 4.4.
    """

    needs_an_item = True

    @property
    def state_size(self) -> list[int]:
        return [self.features, 1]

    @property
    def output_size(self) -> int:
        return self.features

    def call(
        self, inputs: Tensor, states: list[Tensor], training: bool | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        item, held, started = (ops.cast(x, self.compute_dtype) for x in (inputs, *states))
        take = self.compare(held, item)
        item = self._unrounded(inputs, held, kept=(started <= 0) | (take > 0.5))
        choice = partial(choose, if_true=item, if_false=held, select=self.select)
        chosen = without_doubt(choice, take, self.comparator, training)
        chosen = ops.cast(chosen, self.compute_dtype)
        if self.select and is_integer(inputs):  # where the runtime could not refuse the item
            chosen = nan_where(ops.isnan(item), chosen)
        held = self._once_started(started, chosen, item)
        return held, [held, ops.ones_like(started)]

    def exact_form(self, evidence: Evidence) -> "NSRSelectCell":
        return self._exact(evidence, held=0, ties_matter=False)

    def step_formula(self, inputs: np.ndarray, scope: Scope = NO_SCOPE) -> tuple[Row, list[Row]]:
        """The output and the new states, from the second item on."""
        held = scope.states("state", list(inputs), "starts at the first item")
        take = self._decision_formula(held, inputs, scope)
        pairs = zip(inputs, held, strict=True)
        held = scope.assigned(held, [choice_formula(take, *pair, self.select) for pair in pairs])
        return held, [held, [sympy.S.One]]


@register
class NSRCountCell(_ComparisonCell):
    """Counts the later items that stand in a learned relation to the first.

        count = count + comparator([first, item])

    At inference the probability is stretched as in `NSRSelectCell`, so sure counts are whole.

    For `==`, `[3, 3, 5, 2, 3, 1]` gives 2. A single item, or a fully masked sequence, gives 0.
    Hardened, items and the count are exact up to 2^24, or to 2^53 in float64, and an integer that
    the state would round is an error. A NaN key makes the count NaN.

    Args:
        comparator: Any layer from two numbers to a probability. By default a `RedundantNSR`.
        features: The width of an item.
        key: The column that is compared.
        select: Count 1 where `p > 0.5` instead of adding `p`. `harden` sets this.

    Step shape: `(batch, features)` in, `(batch, 1)` out. States: the count, the first item, and
    1 once there is one.

    Examples:
        >>> tuple(keras.layers.RNN(keras_nsr.NSRCountCell())(np.ones((8, 6, 1))).shape)
        (8, 1)

    Reference: Faber and Wattenhofer, "Neural Status Registers", ICML 2023, section 4.4.
    """

    output_size = 1

    @property
    def state_size(self) -> list[int]:
        return [1, self.features, 1]

    def call(
        self, inputs: Tensor, states: list[Tensor], training: bool | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        count, first, started = (ops.cast(state, self.compute_dtype) for state in states)
        item = self._unrounded(inputs, first, kept=started <= 0)
        match = without_doubt(lambda p: p, self.compare(first, item), self.comparator, training)
        if self.select:
            match = Verdict.of_probability(match).to_floats(self.compute_dtype)
            count = self._below_the_limit(count)
        count = self._once_started(started, count + ops.cast(match, self.compute_dtype), count)
        return count, [count, self._once_started(started, first, item), ops.ones_like(started)]

    def _below_the_limit(self, count: Tensor) -> Tensor:
        """From its dtype's limit on, adding 1 would leave the count as it is."""
        bits = significant_bits(self.compute_dtype)
        cause = f"is a count that outgrows its {self.compute_dtype} state"
        full = refuse(count >= 2.0**bits, cause, f"That holds whole numbers up to 2**{bits}.")
        return nan_where(full, count)

    def exact_form(self, evidence: Evidence) -> "NSRCountCell":
        return self._exact(evidence, held=1, ties_matter=True)

    def step_formula(self, inputs: np.ndarray, scope: Scope = NO_SCOPE) -> tuple[Row, list[Row]]:
        """The output and the new states, from the second item on."""
        start = -self._match_with_itself(inputs[self.key])
        (count,) = scope.states("state", [start], "starts at 0 after the first item")
        first = scope.states("first", list(inputs), "the first item")
        match = self._decision_formula(first, inputs, scope)
        output = scope.assigned([count], [choice_formula(match, count + 1, count, self.select)])
        return output, [output, first, [sympy.S.One]]

    def _match_with_itself(self, key: sympy.Basic) -> sympy.Basic:
        """What a step would count for the first item."""
        real = sympy.Dummy(real=True)  # of which sympy knows that it is not above itself
        match = self._decision_formula([real] * self.features, [real] * self.features, NO_SCOPE)
        counted = choice_formula(match, sympy.S.One, sympy.S.Zero, self.select)
        return substituted(counted, {real: as_number(key)})
