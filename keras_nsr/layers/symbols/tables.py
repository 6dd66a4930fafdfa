"""Any function of a few symbols, and any finite-state loop over them."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_nsr._core import checks
from keras_nsr._core.numerics import Shape, Tensor, constant, matmul, nan_where
from keras_nsr._core.tokens import checked_tokens, mask_of_rows, one_hot
from keras_nsr._keras import PreparesEachLoop
from keras_nsr.harden.protocol import Evidence
from keras_nsr.layers.adaptive.pace import Pace, Paced
from keras_nsr.layers.base import NumericLayer, register
from keras_nsr.layers.symbols import readout

MOST_INPUTS = 3
MOST_WEIGHTS = 2**24
# Moves start almost certain, as a random machine. Blurred ones lose their spare states early on,
# and rare cases, such as a low maximum, are then left without any.
_SPREADS = {"answers": 0.5, "moves": 3.0}
_RATE = 0.3
_DECAY = 0.02  # of a logit, for a step of 1. It lets an early mistake be undone


class TableLayer(NumericLayer):
    """Has logits for every state and every combination of its inputs' symbols.

    Attributes:
        inputs: How many symbols it reads at once.
        count: How many there are to choose from.
    """

    states = 1
    inputs: int
    count: int
    pace: Pace

    def __init__(self, classes: int, symbols: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.classes = checks.positive_int("classes", classes)
        self.symbols = None if symbols is None else checks.positive_int("symbols", symbols)
        if classes < 2:
            raise ValueError("A yes or no takes two classes. Received: classes=1")

    def add_tables(self, row_shape: Shape, widths: dict[str, int]) -> None:
        """For inputs that end in `row_shape`, adds each named table with so many logits a row."""
        sizes = row_shape if self.symbols is None else (*row_shape, self.symbols)
        inputs, count = (1, *sizes)[-2:]
        if inputs is None or count is None or not 0 < inputs <= MOST_INPUTS:
            form = "(..., inputs, count)" if self.symbols is None else "(..., inputs)"
            raise ValueError(
                f"{type(self).__name__} takes 1 to {MOST_INPUTS} symbols at once, as {form}, but "
                f"its input ends in {row_shape}. For integer tokens, pass `symbols`."
            )
        self.inputs, self.count = inputs, count
        entries = (self.states, *[count] * inputs)
        if (weights := math.prod(entries) * sum(widths.values())) > MOST_WEIGHTS:
            raise ValueError(
                f"The tables of '{self.name}' would have {weights:,} weights, and the limit is "
                f"{MOST_WEIGHTS:,}. Give it fewer inputs, symbols, states or classes."
            )
        self.input_spec = keras.InputSpec(axes=dict(enumerate(row_shape, -len(row_shape))))
        for name, width in widths.items():
            setattr(self, name, self.add_full_weight(name, (*entries, width), self._start(name)))
        self.pace = Pace(self, dict.fromkeys(widths, Paced(_RATE, shrink=_decayed)))

    def _start(self, name: str) -> Any:
        """Learned symbols must start unlike. A token's answers start as a tie, until it is met."""
        if name == "answers" and self.symbols is not None:
            return "zeros"
        return keras.initializers.RandomNormal(stddev=_SPREADS[name])

    def combinations(self, inputs: Tensor) -> Tensor:
        """From `(rows, inputs, count)`, or tokens, to the probability of each combination."""
        if self.symbols is None:
            chances = ops.cast(inputs, self.variable_dtype)
        else:
            tokens, is_bad = checked_tokens(inputs, self.symbols, self.name)
            chances = one_hot(tokens, self.symbols, self.variable_dtype)
            chances = nan_where(is_bad[:, None, None], chances)
        joint, *others = ops.unstack(chances, self.inputs, axis=1)
        for other in others:
            joint = outer_product(joint, other)
        return joint

    def schedule(self, progress: Tensor) -> None:
        """Sets the pace for a share `progress` of training."""
        self.pace.schedule(progress)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "classes": self.classes, "symbols": self.symbols}


def _decayed(logits: Tensor, step: Tensor) -> Tensor:
    return logits * (1 - _DECAY * ops.minimum(step, 1.0))


def outer_product(a: Tensor, b: Tensor) -> Tensor:
    """Of each row, flattened."""
    return ops.reshape(a[:, :, None] * b[:, None, :], (-1, a.shape[1] * b.shape[1]))


@register
class LookupTable(TableLayer):
    """Learns any function from one to three symbols to a class.

    It has logits `T` for every combination, and gives the exact expectation over its inputs:

        output = Σ_a Σ_b p(a) · q(b) · softmax(T[a, b])

    So a network before it, ending in `Symbols`, learns to read from the final answers alone.
    Compile with `"adam"` and `"sparse_categorical_crossentropy"`, and `fit`.

    Hardened, it gives 1 for one class. Learned symbols that act alike are merged, and the others
    are numbered so that a short formula, such as `a + b`, describes the table if one can. Without
    a formula, a combination that `harden`'s data does not hold is refused.

    Args:
        classes: The number of answers, from 0 on.
        symbols: Take integer tokens below this number, in place of probabilities.

    Input shape: `(..., inputs, count)`, or with `symbols`, `(..., inputs)`.
    Output shape: `(..., classes)`.

    Raises:
        ValueError: If the table would have more than 2^24 weights, or a token is out of range.

    Examples:
        >>> x = np.random.default_rng(0).integers(10, size=(2000, 2))
        >>> model = keras.Sequential([keras.Input((2,)), keras_nsr.LookupTable(19, symbols=10)])
        >>> model.compile("adam", "sparse_categorical_crossentropy")
        >>> _ = model.fit(x, x.sum(axis=1), epochs=2, verbose=0)
        >>> keras_nsr.explain(keras_nsr.harden(model, x), ["a", "b"])
        a + b

    Reference: Daniele et al., "Deep Symbolic Learning", IJCAI 2023, which samples one entry where
    this layer takes the expectation.
    """

    def __init__(self, classes: int, *, symbols: int | None = None, **kwargs: Any) -> None:
        super().__init__(classes, symbols, **kwargs)
        self._row_rank = 2 if symbols is None else 1

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) <= self._row_rank:
            raise ValueError(
                f"LookupTable needs an axis for its inputs, even for one. Received: input_shape="
                f"{input_shape}. For integer tokens, pass `symbols`."
            )
        self.add_tables(tuple(input_shape[-self._row_rank :]), {"answers": self.classes})

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        rows = ops.reshape(inputs, (-1, *inputs.shape[-self._row_rank :]))
        table = ops.softmax(ops.reshape(self.pace.read()["answers"], (-1, self.classes)))
        outputs = matmul(self.combinations(rows), table)
        outputs = ops.reshape(outputs, (*ops.shape(inputs)[: -self._row_rank], self.classes))
        return ops.cast(outputs, self.compute_dtype)

    def exact_form(self, evidence: Evidence) -> keras.Layer:
        return readout.exact_table(self, evidence)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return mask_of_rows(previous_mask, len(inputs.shape) - self._row_rank)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[: -self._row_rank], self.classes)


@register
class AutomatonCell(TableLayer, PreparesEachLoop):
    """Learns a finite-state transducer, for `keras.layers.RNN`.

    Its state is a distribution `h`, which starts on the first state. With `p` for the probability
    of each combination of a step's symbols, it follows the forward algorithm:

        output = Σ_s Σ_a h(s) · p(a) · softmax(T[s, a])
        new h  = Σ_s Σ_a h(s) · p(a) · softmax(M[s, a])

    That covers carries, remainders, comparisons of long numbers and every regular language.
    Compile with `"adam"` and `"sparse_categorical_crossentropy"`, and `fit` on short sequences,
    with every step's label or the last alone. With the last alone, give it several lengths.

    Hardened, it has the fewest states that give its answers on `harden`'s data. If its answers
    are the model's, labels then mend its mistakes, with more states where need be. It prints
    and refuses as a `LookupTable` does. It needs an `RNN` of its own, with no `initial_state`.

    Args:
        classes: The number of answers, from 0 on.
        states: Of the soft machine. Spare ones make it much easier to train.
        symbols: Take integer tokens below this number, in place of probabilities.

    Step shape: `(batch, count)` or `(batch, inputs, count)` in, or with `symbols`,
    `(batch, inputs)`; `(batch, classes)` out. States: the output, and `h`.

    Raises:
        ValueError: If the tables would have more than 2^24 weights, or a token is out of range.

    Examples:
        >>> x = np.random.default_rng(0).integers(2, size=(1000, 6, 1))
        >>> cell = keras_nsr.AutomatonCell(2, states=4, symbols=2)
        >>> rnn = keras.layers.RNN(cell, return_sequences=True)
        >>> model = keras.Sequential([keras.Input((None, 1)), rnn])
        >>> model.compile("adam", "sparse_categorical_crossentropy")
        >>> _ = model.fit(x, x.cumsum(axis=1) % 2, epochs=8, verbose=0)
        >>> int(keras_nsr.harden(model, x).predict_on_batch(np.ones((1, 1001, 1)))[0, -1].argmax())
        1

    Reference: Rabiner, "A Tutorial on Hidden Markov Models", 1989, for the forward algorithm.
    """

    def __init__(
        self, classes: int, *, states: int = 32, symbols: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(classes, symbols, **kwargs)
        self.states = checks.positive_int("states", states)
        self.state_size = [self.classes, self.states]
        self.output_size = self.classes

    def build(self, input_shape: Shape) -> None:
        ranks = (2, 3) if self.symbols is None else (2,)
        if len(input_shape) not in ranks:
            form = "(batch, count) or (batch, inputs, count)" if 3 in ranks else "(batch, inputs)"
            raise ValueError(f"AutomatonCell takes steps of {form}. Received: {input_shape}")
        self.add_tables(tuple(input_shape[1:]), {"answers": self.classes, "moves": self.states})

    def prepare(self) -> Tensor:
        """For each entry, the probabilities of the classes and then those of the next states."""
        values = self.pace.read()
        table = ops.concatenate([ops.softmax(values[name]) for name in _SPREADS], axis=-1)
        return ops.reshape(table, (-1, self.classes + self.states))

    def call(self, inputs: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        if self.symbols is None and len(inputs.shape) == 2:
            inputs = ops.expand_dims(inputs, 1)

        # Keras starts a state at zeros, which here stand for the first state.
        state = ops.cast(states[1], self.variable_dtype)
        is_first = ops.all(ops.equal(state, 0), axis=-1, keepdims=True)
        state = ops.where(is_first, constant(np.eye(1, self.states), self.variable_dtype), state)

        results = matmul(outer_product(state, self.combinations(inputs)), self.prepared())
        outputs, state = ops.split(ops.cast(results, self.compute_dtype), [self.classes], axis=-1)
        return outputs, [outputs, state]

    def exact_form(self, evidence: Evidence) -> keras.Layer:
        return readout.exact_cell(self, evidence)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "states": self.states}
