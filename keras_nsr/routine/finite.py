"""The layer and the cell that `harden` puts in place of a `LookupTable` and an `AutomatonCell`.

Their routines take a few symbols, so each is run once on all its inputs, and a call looks up.
"""

from functools import lru_cache
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core.base_layer import FullPrecisionLayer, register
from keras_nsr._core.domain import Domain
from keras_nsr._core.failure import refuse_rows, refusing_nothing
from keras_nsr._core.numerics import Shape, Tensor, constant, nan_where
from keras_nsr._core.tokens import checked_tokens, highest, mask_of_rows, one_hot
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.rows import likeliest, one_hot_row
from keras_nsr.routine.scope import NO_SCOPE, Scope
from keras_nsr.routine.values import as_numbers, to_floats

UNMET = "needs a combination that training never met"
_NONE = -1  # in place of a class or a state


class FiniteLayer(FullPrecisionLayer):
    """What the layer and the cell share. Neither has weights.

    Args:
        routine: From one symbol for each input to a class, or the JSON text of that.
        symbols: The number of symbols.
        classes: The number of classes.
        takes_tokens: Whether it gets the symbols' numbers, or a probability for each.
        states: The number of values of the routine's state, if it has one.
    """

    def __init__(
        self,
        routine: Routine | str,
        *,
        symbols: int,
        classes: int,
        takes_tokens: bool,
        states: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.routine = routine if isinstance(routine, Routine) else Routine.from_json(routine)
        self.symbols, self.classes, self.states = symbols, classes, states
        self.takes_tokens = takes_tokens

    def build(self, input_shape: Shape) -> None:
        sizes = self._row_shape[-(len(input_shape) - 1) :]
        self.input_spec = keras.InputSpec(axes=dict(enumerate(sizes, -len(sizes))))
        self.built = True

    @property
    def _row_shape(self) -> tuple[int, ...]:
        """That of the inputs for one look-up."""
        inputs = len(self.routine.inputs)
        return (inputs,) if self.takes_tokens else (inputs, self.symbols)

    def _look_up(self, inputs: Tensor, state: Tensor | int) -> tuple[Tensor, Tensor]:
        """The class and the next state. Each is `_NONE` where the routine has none."""
        if self.takes_tokens:
            symbols, is_bad = checked_tokens(inputs, self.symbols, self.name)
        else:
            symbols = highest(inputs)
            is_bad = ops.any(ops.isnan(ops.cast(inputs, "float32")), axis=(-2, -1))
        place = ops.maximum(state, 0)
        for symbol in ops.unstack(symbols, len(self.routine.inputs), axis=-1):
            place = place * self.symbols + symbol
        is_bad = ops.logical_or(is_bad, ops.less(state, 0))
        columns = _tabulated(self.routine, self.states, self.symbols, self.classes)
        found = (ops.take(constant(column, "int32"), place) for column in columns)
        answer, new_state = (ops.where(is_bad, _NONE, column) for column in found)
        return answer, new_state

    def _formula(self, inputs: np.ndarray, scope: Scope) -> list[sympy.Basic]:
        rows = inputs.reshape(len(self.routine.inputs), -1)
        symbols = rows.ravel() if self.takes_tokens else list(map(likeliest, rows))
        if self.routine.steps:
            scope.prefer_assignments()
        (answer,) = self.routine.formulas(symbols, scope)
        return one_hot_row(answer, self.classes)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "routine": self.routine.to_json(),
            "symbols": self.symbols,
            "classes": self.classes,
            "takes_tokens": self.takes_tokens,
            "states": self.states,
        }


@register
class ExactTable(FiniteLayer):
    """Gives 1 for the class that its routine names, and refuses symbols for which that has none.

    Examples:
        >>> import sympy
        >>> a, b = sympy.symbols("a b")
        >>> table = ExactTable(Routine.of([a, b], [a + b]), symbols=2, classes=3, takes_tokens=True)
        >>> keras.ops.convert_to_numpy(table(np.array([[1, 1]]))).tolist()
        [[0.0, 0.0, 1.0]]
    """

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        answer, _ = self._look_up(inputs, 0)
        is_unmet = answer < 0
        if (mask := self.compute_mask(inputs, mask)) is not None:
            is_unmet = ops.logical_and(is_unmet, ops.cast(mask, "bool"))
        advice = f"The table '{self.name}' has no entry for it. Train on such rows too."
        outputs = one_hot(answer, self.classes, self.compute_dtype)
        return refuse_rows(outputs, is_unmet, UNMET, advice)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return mask_of_rows(previous_mask, len(inputs.shape) - len(self._row_shape))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[: -len(self._row_shape)], self.classes)

    def formula(self, inputs: np.ndarray, scope: Scope = NO_SCOPE) -> np.ndarray:
        row_shape = self._row_shape
        rows = [self._formula(row, scope) for row in inputs.reshape(-1, *row_shape)]
        return np.array(rows, object).reshape(*inputs.shape[: -len(row_shape)], self.classes)


@register
class ExactAutomatonCell(FiniteLayer):
    """A routine over symbols as the body of a loop. Where it has no class, it gives NaN.

    Its `RNN` refuses that NaN, unless the step is padding or its output is not asked for.

    Examples:
        >>> import sympy
        >>> bit, odd = sympy.symbols("bit odd")
        >>> step = Routine.of([bit], [odd], {odd: sympy.Mod(odd + bit, 2)}, {odd: sympy.S.Zero})
        >>> cell = ExactAutomatonCell(step, symbols=2, classes=2, states=2, takes_tokens=True)
        >>> keras.ops.convert_to_numpy(keras.layers.RNN(cell)(np.ones((1, 3, 1)))).tolist()
        [[0.0, 1.0]]
    """

    has_the_soft_states = False  # they are merged, and held as one number
    needs_an_item = True
    cause_of_nan = UNMET
    steps_have_any_rank = True

    @property
    def state_size(self) -> list[int]:
        return [self.classes, 1]

    @property
    def domain(self) -> Domain:
        return self.routine.domain

    def call(self, inputs: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        if not self.takes_tokens and len(inputs.shape) == 2:
            inputs = ops.expand_dims(inputs, 1)
        answer, state = self._look_up(inputs, ops.cast(states[1][:, 0], "int32"))
        outputs = one_hot(answer, self.classes, self.compute_dtype)
        outputs = nan_where(ops.expand_dims(answer < 0, -1), outputs)
        return outputs, [outputs, ops.cast(ops.expand_dims(state, -1), self.compute_dtype)]

    def formula(self, inputs: np.ndarray, scope: Scope = NO_SCOPE) -> list[sympy.Basic]:
        return self._formula(inputs, scope)


@lru_cache(64)
def _tabulated(
    routine: Routine, states: int, symbols: int, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The class and the next state for each state and each combination of symbols, in a row."""
    state, *inputs = np.indices((states, *[symbols] * len(routine.inputs))).reshape(
        1 + len(routine.inputs), -1, 1
    )
    columns = [*inputs, state] if routine.states else inputs
    with refusing_nothing():  # a missing entry gives the lowest integer
        results = as_numbers(routine.run(columns), "float64")
    answers, *moves = (to_floats(result, "float64").ravel() for result in results)
    return _below(classes, answers), _below(states, moves[0] if moves else state.ravel())


def _below(limit: int, numbers: np.ndarray) -> np.ndarray:
    return np.where((numbers >= 0) & (numbers < limit), numbers, _NONE).astype("int32")
