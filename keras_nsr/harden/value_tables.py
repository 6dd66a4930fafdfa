"""The exact form of a table of learned values: a `Numeral`'s, or a small `Embedding`'s."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy.cluster import hierarchy

from keras_nsr._core.base_layer import FullPrecisionLayer, checked_layer, register
from keras_nsr._core.numerics import Shape, Tensor, widest
from keras_nsr.harden.drafts import Constants
from keras_nsr.harden.protocol import Evidence
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.nodes import Variable
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.rows import as_written
from keras_nsr.routine.scope import NO_SCOPE, Scope
from keras_nsr.routine.table import Table

_DECIMALS = 9  # of a value that is not final, which keeps the table's numerators within int64
_DIGITS = 15  # that a float64 keeps
_MOST_DENOMINATOR = 1000  # of a value that is read as a fraction, such as 1/3
_ROUND = 2  # decimals. Values that have no more were given, or found by a search
_POINTS = 500  # that stand for the symbols' uses, when their values are clustered
MOST_EMBEDDED = 10_000  # numbers. A larger `Embedding` is a network's, and is copied


def value_table(
    name: str,
    keys: np.ndarray,
    values: np.ndarray,
    uses: np.ndarray,
    evidence: Evidence,
    is_fixed: bool,
) -> Exact:
    """From each key to its row of `values`. They may be revised, unless fixed or round."""

    def write(rows: np.ndarray) -> Routine:
        whole_digits = len(str(int(np.abs(rows).max())))
        rows = rows if is_fixed else rows.round(min(_DECIMALS, _DIGITS - whole_digits))
        entries = dict(zip(map(tuple, keys[:, None].tolist()), map(_exactly, rows), strict=True))
        table = Table(entries, "The value of each symbol that training has met.", "value")
        key = Variable("x0")
        return Routine([key], [("LookUp", table, column, key) for column in range(rows.shape[1])])

    exact = Exact(write(values), name=f"{name}_table")
    if not is_fixed and not np.array_equal(values, values.round(_ROUND)):
        draft = Constants(values, values, write, refit=True, orders=lambda v: _ranks(v, uses))
        evidence.offer(exact, draft)
    return exact


def _exactly(row: np.ndarray) -> tuple[int | Fraction, ...]:
    """Each as a short fraction, or else the decimal, that it is the rounding of."""
    numbers = [Fraction(repr(x)) for x in row.tolist()]
    short = [number.limit_denominator(_MOST_DENOMINATOR) for number in numbers]
    numbers = [a if float(a) == float(b) else b for a, b in zip(short, numbers, strict=True)]
    return tuple(int(number) if number.denominator == 1 else number for number in numbers)


def fit_a_table(values: np.ndarray) -> bool:
    """Whether each column's numbers have a common denominator that leaves them exact in floats."""
    for column in values.T:
        denominator = math.lcm(*(number.denominator for number in _exactly(column)))
        if denominator > 2**53 / max(1.0, np.abs(column).max()):
            return False
    return True


def _ranks(values: np.ndarray, uses: np.ndarray) -> Iterator[np.ndarray]:
    """The values as 0, 1, 2, ... in their order: in two groups of near ones, in three, and so on.

    The groups are those of Ward's method, in which a rare symbol is the first to join another.
    """
    if values.shape[1] > 1 or len(values) < 2:
        return
    repeats = np.ceil(_POINTS * uses / uses.sum()).astype(int).clip(1)
    tree = hierarchy.linkage(np.repeat(values, repeats, axis=0), "ward")
    order = values[:, 0].argsort()
    for count in range(2, len(np.unique(values)) + 1):
        groups = hierarchy.fcluster(tree, count, "maxclust")[repeats.cumsum() - 1][order]
        ranks = np.zeros_like(values)
        ranks[order[1:], 0] = np.cumsum(groups[1:] != groups[:-1])
        yield ranks


def is_small_embedding(layer: keras.Operation) -> bool:
    if type(layer) is not keras.layers.Embedding or not layer.built or layer.quantization_mode:
        return False
    if layer.input_dim * layer.output_dim > MOST_EMBEDDED:
        return False
    return layer.trainable or fit_a_table(as_written(layer.embeddings))


def exact_embedding(layer: keras.layers.Embedding, evidence: Evidence) -> keras.Layer:
    """If its values are learned, it has only the tokens in the evidence, and any padding."""
    tokens = evidence.inputs.astype(int).ravel()
    if tokens.min() < 0 or tokens.max() >= layer.input_dim:
        raise ValueError(f"The layer '{layer.name}' takes tokens from 0 to {layer.input_dim - 1}.")
    uses = np.bincount(tokens, minlength=layer.input_dim)
    values = as_written(layer.embeddings)
    is_kept = (uses > 0) | (not layer.trainable)
    if layer.mask_zero:
        is_kept[0] = True
    keys = np.flatnonzero(is_kept)
    table = value_table(layer.name, keys, values[keys], uses[keys], evidence, not layer.trainable)
    return ExactEmbedding(table, mask_zero=layer.mask_zero, name=layer.name)


@register
class ExactValues(FullPrecisionLayer):
    """Gives each token's row of a table in the widest floats, and refuses a token that has none.

    Args:
        table: From a token, `(..., 1)`, to its row.

    Examples:
        >>> import sympy
        >>> doubled = Exact.of([2 * sympy.Symbol("x0")], width=1)
        >>> float(ExactValues(doubled)(np.array([[3]]))[0, 0])
        6.0
    """

    def __init__(self, table: Exact | dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.table = checked_layer("table", table)

    def build(self, input_shape: Shape) -> None:
        self.table.build((None, 1))

    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast(self.table(inputs), widest("float"))

    def formula(self, inputs: np.ndarray, scope: Scope = NO_SCOPE) -> np.ndarray:
        return self.table.formula(inputs, scope)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.table.units)

    def compute_output_spec(self, inputs: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), widest("float"))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "table": keras.saving.serialize_keras_object(self.table)}


@register
class ExactEmbedding(ExactValues):
    """`ExactValues` for tokens without an axis of their own, of which 0 is padding if `mask_zero`.

    Examples:
        >>> import sympy
        >>> doubled = Exact.of([2 * sympy.Symbol("x0")], width=1)
        >>> tuple(ExactEmbedding(doubled)(np.ones((2, 5), "int32")).shape)
        (2, 5, 1)
    """

    def __init__(
        self, table: Exact | dict[str, Any], *, mask_zero: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(table, **kwargs)
        self.mask_zero = mask_zero

    def call(self, inputs: Tensor) -> Tensor:
        return super().call(ops.expand_dims(inputs, -1))

    def formula(  # type: ignore[override]
        self, inputs: np.ndarray, specs: list[keras.KerasTensor], scope: Scope = NO_SCOPE
    ) -> np.ndarray:
        return super().formula(inputs[..., None], scope)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        return ops.not_equal(inputs, 0) if self.mask_zero else None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape, self.table.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mask_zero": self.mask_zero}
