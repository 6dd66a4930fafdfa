"""Layers that turn a network's features into symbols, or into numbers, without their labels."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_nsr._core import checks
from keras_nsr._core.numerics import Shape, Tensor, by_row, constant, matmul
from keras_nsr._core.running import to_numpy
from keras_nsr._core.tokens import highest, mask_of_rows, one_hot
from keras_nsr.harden.linear_layers import scale_and_offset
from keras_nsr.harden.protocol import Evidence
from keras_nsr.harden.readers import DROPPED, REFUSED, ExactNumeral, ExactSymbols, OneHotSymbol
from keras_nsr.harden.value_tables import ExactValues, fit_a_table, value_table
from keras_nsr.layers.adaptive.gradients import with_gradient_of
from keras_nsr.layers.adaptive.pace import Pace, Paced
from keras_nsr.layers.base import NumericLayer, register
from keras_nsr.routine.rows import as_written
from keras_nsr.search.automata.merging import STRAY, typical

_DEFAULT_COUNT = 20
_SCORE_SPREAD = 2.0  # at the start, over a batch
_KERNEL_SIZE = 0.1  # of the usual. The normalisation undoes that, so the kernel only learns faster
_MOMENTUM = 0.9  # of the scores' statistics. Keras's 0.99 lags behind a short run
_USAGE_MOMENTUM = 0.95  # of each symbol's share of the readings, which tells the spare ones
_TWIN_GAP = 1.0  # by which a copy of a symbol's score starts below it
_VALUE_SPREAD = 0.1  # at the start. It is small, so that the first gradients set the values' order
_VALUE_RATE = 0.03
_TEMPERATURE = 2.0  # of a numeral's blend in training. A high one lets gradients reach more symbols


@register
class Symbols(NumericLayer):
    """Sorts its inputs into symbols that have no labels, for a `LookupTable` or an `AutomatonCell`.

        output = softmax(batch_normalization(x · W))

    The normalisation keeps every symbol in play at first, so that the inputs do not all fall on
    one. Spare symbols then fall out of use.

    Hardened, it gives 1 for the likeliest symbol. Spare ones are dropped, and one that training
    used is refused if `harden`'s data lacked it. Those that act alike in the tables after it
    become one, and get the numbers that the tables' formulas use. For `a + b` on handwritten
    digits, the place of the 1 is the digit.

    Args:
        count: The number of symbols. Twice as many as there are kinds of input is a good choice.

    Input shape: `(..., features)`. Output shape: `(..., count)`. It works on any axes before the
    last, so put it after a `TimeDistributed`, and not inside.

    Examples:
        >>> pairs = keras.Input((2, 64))
        >>> sums = keras_nsr.LookupTable(19)(keras_nsr.Symbols()(pairs))
        >>> sums.shape
        (None, 19)
    """

    reads_symbols = True
    gives_values = False

    def __init__(self, count: int = _DEFAULT_COUNT, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count = checks.positive_int("count", count)
        if count < 2:
            raise ValueError(f"There must be two symbols or more. Received: {count}")
        self.normalization = keras.layers.BatchNormalization(
            momentum=_MOMENTUM,
            gamma_initializer=keras.initializers.Constant(_SCORE_SPREAD),
            dtype=self.variable_dtype,
            name="normalization",
        )

    def build(self, input_shape: Shape) -> None:
        shape = (self.fix_width(input_shape), self.count)
        start = keras.initializers.VarianceScaling(_KERNEL_SIZE**2)
        self.kernel = self.add_full_weight("kernel", shape, start)
        self.normalization.build((None, self.count))
        self.usage = self.add_full_weight("usage", (self.count,), "ones", trainable=False)

    def call(self, inputs: Tensor, mask: Tensor = None, training: bool | None = None) -> Tensor:
        return ops.cast(ops.softmax(self.scores(inputs, mask, training)), self.compute_dtype)

    def scores(self, inputs: Tensor, mask: Tensor = None, training: bool | None = None) -> Tensor:
        """The logits of the symbols. Padding has no part in their statistics."""
        rows = ops.reshape(ops.cast(inputs, self.variable_dtype), (-1, inputs.shape[-1]))
        if mask is not None:
            mask = ops.broadcast_to(by_row(mask, inputs[..., 0]), ops.shape(inputs)[:-1])
            mask = ops.reshape(mask, (-1,))
        scores = self.normalization(matmul(rows, self.kernel), training=training, mask=mask)
        if training and self.trainable:
            uses = ops.mean(one_hot(highest(scores), self.count, self.usage.dtype), axis=0)
            self.usage.assign(_USAGE_MOMENTUM * self.usage + (1 - _USAGE_MOMENTUM) * uses)
        return ops.reshape(scores, (*ops.shape(inputs)[:-1], self.count))

    def copy_scores(self, other: "Symbols", symbols: np.ndarray, lowered: ArrayLike = ()) -> None:
        """Gives each symbol the score of one of the other's. The `lowered` ones get a bit less."""
        self.set_weights([weight[..., symbols] for weight in other.get_weights()])
        is_lowered = np.isin(np.arange(self.count), lowered)
        self.normalization.beta.assign_sub(constant(_TWIN_GAP * is_lowered, self.variable_dtype))

    def of_symbol(self) -> keras.Layer:
        """A layer from a symbol's number to what this one gives if it is sure of it."""
        return OneHotSymbol(self.count, dtype=self.dtype_policy)

    def exact_form(self, evidence: Evidence) -> ExactSymbols:
        numbers = np.where(self.uses(evidence) > 0, np.arange(self.count), self.marks())
        exact = ExactSymbols(numbers.tolist(), name=self.name, dtype=self.variable_dtype)
        evidence.readers.append(exact)
        return self.copied_to(exact)

    def uses(self, evidence: Evidence) -> np.ndarray:
        """How often each symbol is the likeliest."""
        scores = to_numpy(self.scores(evidence.rows()))
        if not np.isfinite(scores).all():
            raise ValueError(f"Cannot harden the layer '{self.name}': its scores are not finite.")
        return np.bincount(scores.argmax(axis=-1), minlength=self.count)

    def marks(self) -> np.ndarray:
        """What becomes of each symbol if `harden`'s data lacks it: by whether training used it."""
        usage = to_numpy(self.usage.value)
        return np.where(usage < STRAY * typical(usage), DROPPED, REFUSED)

    def copied_to(self, exact: ExactSymbols) -> ExactSymbols:
        """Gives it these scores, with the normalisation taken into its weights."""
        scale, offset = scale_and_offset(self.normalization)
        exact.build((None, self.kernel.shape[0]))
        exact.set_weights([self.kernel.numpy() * scale, offset.ravel()])
        return exact

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return mask_of_rows(previous_mask, 2)  # a step is padding as a whole

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.count)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "count": self.count}


class SymbolValues(NumericLayer):
    """From a symbol's number, `(..., 1)`, to its value. It is the second half of a `Numeral`."""

    pace: Pace | None = None

    def __init__(self, count: int, fixed: tuple[float, ...] | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count, self.fixed = count, fixed

    def build(self, input_shape: Shape) -> None:
        if self.fixed is None:
            start = keras.initializers.RandomNormal(stddev=_VALUE_SPREAD)
            self.values = self.add_full_weight("values", (self.count,), start)
            self.pace = Pace(self, {"values": Paced(_VALUE_RATE)})

    def table(self) -> Tensor:
        """The value of each symbol."""
        return (
            self.pace.read()["values"]
            if self.pace
            else constant(self.numbers(), self.variable_dtype)
        )

    def numbers(self) -> np.ndarray:
        """The same in float64, where the fixed ones are as they were given."""
        return np.array(self.fixed or as_written(self.values), "float64")

    def set_numbers(self, values: np.ndarray) -> None:
        self.values.assign(constant(values, self.values.dtype))

    def take_over(self, exact: ExactValues, may_turn: bool) -> None:
        """Takes the values of its exact form: if it `may_turn`, with the sign that most have."""
        ((_, table, *_),) = exact.table.routine.outputs
        values = np.zeros(self.count)
        for (symbol,), (value,) in table.entries.items():
            values[symbol] = value
        self.set_numbers(-values if may_turn and values.sum() < 0 else values)

    def call(self, inputs: Tensor) -> Tensor:
        chosen = one_hot(ops.cast(inputs, "int32"), self.count, self.variable_dtype)
        return ops.cast(ops.sum(chosen * self.table(), axis=-1), self.compute_dtype)

    def schedule(self, progress: Tensor) -> None:
        """Sets the pace for a share `progress` of training."""
        if self.pace:
            self.pace.schedule(progress)

    def exact_form(self, evidence: Evidence) -> ExactValues:
        symbols, uses = np.unique(evidence.inputs.astype(int), return_counts=True)
        return self.exact_table(symbols, symbols, uses, evidence)

    def exact_table(
        self, keys: np.ndarray, symbols: np.ndarray, uses: np.ndarray, evidence: Evidence
    ) -> ExactValues:
        """From `keys` to the values of `symbols`, which have so many uses."""
        values = self.numbers()[symbols, None]
        is_fixed = not self.trainable_weights
        table = value_table(self.name, keys, values, uses, evidence, is_fixed)
        return ExactValues(table, name=self.name)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "count": self.count, "fixed": self.fixed}


@register
class Numeral(NumericLayer):
    """Reads one number from a network's features: a symbol, and a learned value for each.

        output = value[argmax Symbols(x)]

    It goes before an NSR, an arithmetic unit, a `Program`, a `ProgramCell`, or layers that are
    exact already. In training it gives a random blend of the values, by the symbols' probabilities.

    So `fit` can learn a comparison. For the rest, use `keras_nsr.train`, which finds the
    symbols first, then the values and the program, and then fits the network again by the labels'
    likelihood. Before exact layers, with `values`, it takes only that last step.

    Hardened, its values are round, and equal if their symbols act alike. Before a comparison they
    are 0, 1, 2 and so on, in an order that the labels fix only up to its direction.

    Args:
        symbols: The number of symbols. Twice as many as there are values is a good choice.
        values: Fixes them, such as `range(10)`. There is then one symbol for each.
        seed: For the draws.

    Input shape: `(..., features)`. Output shape: `(..., 1)`. It works on any axes before the last,
    so put it after a `TimeDistributed`, and not inside.

    Raises:
        ValueError: If `values` are fewer than two, not finite, or at odds with `symbols`.

    Examples:
        >>> pairs = keras.Input((2, 64))
        >>> numbers = keras.layers.Flatten()(keras_nsr.Numeral()(pairs))
        >>> keras_nsr.RedundantNSR()(numbers).shape
        (None, 1)
    """

    reads_symbols = True
    gives_values = True

    def __init__(
        self,
        symbols: int = _DEFAULT_COUNT,
        *,
        values: Iterable[float] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.count = checks.positive_int("symbols", symbols)
        fixed = None if values is None else _checked_values(values)
        if fixed is not None:
            if symbols not in (_DEFAULT_COUNT, len(fixed)):
                raise ValueError(f"There are {len(fixed)} `values`, but symbols={symbols}.")
            self.count = len(fixed)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.reader = Symbols(self.count, dtype=self.dtype_policy, name="symbols")
        self.values = SymbolValues(
            self.count, fixed, dtype=self.dtype_policy, name=f"{self.name}_values"
        )

    def build(self, input_shape: Shape) -> None:
        self.fix_width(input_shape)
        self.reader.build(input_shape)
        self.values.build((*input_shape[:-1], 1))

    def call(self, inputs: Tensor, mask: Tensor = None, training: bool | None = None) -> Tensor:
        scores = self.scores(inputs, mask, training)
        chosen = (
            drawn(scores, self.seed_generator, _TEMPERATURE) if training else _likeliest(scores)
        )
        outputs = ops.sum(chosen * self.values.table(), axis=-1, keepdims=True)
        return ops.cast(outputs, self.compute_dtype)

    def scores(self, inputs: Tensor, mask: Tensor = None, training: bool | None = None) -> Tensor:
        """The logits of the symbols."""
        return self.reader.scores(inputs, mask, training)

    def of_symbol(self) -> keras.Layer:
        """The layer from a symbol's number to its value."""
        return self.values

    def scout(self) -> "Numeral":
        """A new one for the same features, with learned values and twice as many symbols."""
        scout = Numeral(2 * self.count, dtype=self.dtype_policy)
        scout.build((None, self.reader.kernel.shape[0]))
        return scout

    def learn_from(self, scout: "Numeral", uses: np.ndarray) -> None:
        """For each fixed value, takes the scores of the scout's commonest symbol for it.

        Unless the scout has found these very values, they are matched by their order.
        """
        own, found = self.values.numbers(), scout.values.numbers()
        distinct = np.unique(found[uses > 0])
        if not np.isin(distinct, own).all():
            places = np.linspace(0, len(distinct) - 1, len(own)).round().astype(int)
            own = distinct[places][own.argsort().argsort()]
        self.reader.copy_scores(scout.reader, scout.commonest_near(own, uses))

    def commonest_near(self, values: np.ndarray, uses: np.ndarray) -> np.ndarray:
        """For each of these values, the commonest of the symbols in use that are nearest to it."""
        gaps = np.abs(values[:, None] - np.where(uses > 0, self.values.numbers(), np.inf))
        return np.where(gaps == gaps.min(axis=1, keepdims=True), uses, -1).argmax(axis=1)

    def exact_form(self, evidence: Evidence) -> ExactSymbols:
        uses = self.reader.uses(evidence)
        is_kept = (uses > 0) | (self.values.fixed is not None)
        keys = np.arange(is_kept.sum())
        table = self.values.exact_table(keys, np.flatnonzero(is_kept), uses[is_kept], evidence)
        numbers = np.where(is_kept, is_kept.cumsum() - 1, self.reader.marks()).tolist()
        exact = ExactNumeral(numbers, table, name=self.name, dtype=self.variable_dtype)
        return self.reader.copied_to(exact)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return self.reader.compute_mask(inputs, previous_mask)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], 1)

    def get_config(self) -> dict[str, Any]:
        values = self.values.fixed and list(self.values.fixed)
        return {**super().get_config(), "symbols": self.count, "values": values, "seed": self.seed}


def drawn(scores: Tensor, seed: keras.random.SeedGenerator, temperature: float = 1.0) -> Tensor:
    """A random blend of the symbols, in which each leads as often as its probability says.

    This is the Gumbel-softmax of Jang, Gu and Poole (2017) and Maddison, Mnih and Teh (2017).
    """
    uniform = keras.random.uniform(ops.shape(scores), 1e-7, 1 - 1e-7, "float32", seed)
    noise = -ops.log(-ops.log(uniform))
    return ops.softmax((scores + ops.cast(noise, scores.dtype)) / temperature)


def _likeliest(scores: Tensor) -> Tensor:
    """A one-hot row, with the gradient of the probabilities. One that holds a NaN stays NaN."""
    chosen = one_hot(highest(scores), scores.shape[-1], scores.dtype)
    return with_gradient_of(ops.softmax(scores), chosen)


def _checked_values(values: Iterable[float]) -> tuple[float, ...]:
    array = np.array(list(values))
    checks.finite("`values`", array)
    if array.ndim != 1 or len(array) < 2:
        raise ValueError(f"`values` must list two numbers or more. Received: values={values!r}")
    if not fit_a_table(as_written(array).astype("float64")[:, None]):
        raise ValueError(f"`values` must span at most 15 digits. Round them. Received: {values!r}")
    return tuple(as_written(array).tolist())
