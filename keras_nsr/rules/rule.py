"""What `learn_rule` returns."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import keras
import numpy as np
import sympy
from keras import ops

from keras_nsr._core.columns import changed_by_cast
from keras_nsr._core.numerics import widest
from keras_nsr._core.symbols import is_boolean
from keras_nsr.rules.table import Table, column_names, read_table
from keras_nsr.symbolic.layer import Exact

_FITS_FROM = 0.9  # held-out score
_FITTED_DIGITS = 2e-11  # the error of a coefficient such as 1/3, which prints as a decimal
_BEATS_GUESS_BY = 0.75  # the rule's mistakes, as a share of a constant answer's


class Rule:
    """A learned rule.

    Attributes:
        expression: The rule as a sympy formula in the columns' names.
        score: The share of held-out rows that it gets exactly right.
        held_out: The number of those rows, which took no part in learning.
        fits: False if `expression` is only the closest that was found: it scores under 90%, or
            does little better than always giving the most common answer.
    """

    def __init__(
        self, layer: Exact, names: list[sympy.Symbol], held_out: Table, answers: np.ndarray
    ) -> None:
        self._layer, self._names = layer, names
        self._keys, self._times = held_out.keys, held_out.times
        self._dtypes = [column.dtype for column in held_out.columns]
        self.expression: Any = layer.formula(np.array(names))[0]
        self._yes_no = is_boolean(self.expression)
        self.held_out = len(answers)
        predicted = self._evaluate(held_out)
        self.score = float(same(predicted, answers).mean())
        self._error = float(np.abs(np.subtract(predicted, answers, dtype="float64")).mean())
        self._guess = np.unique(answers, return_counts=True)[1].max() / len(answers)
        beats_guess = 1 - self.score < _BEATS_GUESS_BY * (1 - self._guess)
        proven = beats_guess or (self.score == 1 and self.expression.free_symbols)
        self.fits = bool(self.score >= _FITS_FROM and proven)

    @cached_property
    def model(self) -> keras.Model:
        """The rule as a hardened Keras model. `inputs(x)` gives what it takes."""
        if self._keys is None:
            inputs = keras.Input((len(self._names),), dtype=np.result_type(*self._dtypes).name)
            return keras.Model(inputs, self._layer(inputs), name="rule")
        columns = {
            # A column's own name may not be a valid one for a tensor.
            key: keras.Input((1,), dtype=dtype.name, name=key if _is_plain(self._keys) else f"x{i}")
            for i, (key, dtype) in enumerate(zip(self._keys, self._dtypes, strict=True))
        }
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
            return keras.Model(columns, self._layer(list(columns.values())), name="rule")

    def inputs(self, x: Any) -> Any:
        """`x` as `model` takes it: an array, or a dict of columns with times in nanoseconds.

        Raises:
            ValueError: If `model`, in its fixed dtypes, would not answer as `predict` does.
        """
        table = self._read(x)
        dtypes = self._dtypes
        if self._keys is None:
            dtypes = [np.result_type(*dtypes)] * len(dtypes)
        cast = []
        for name, column, dtype in zip(self._names, table.columns, dtypes, strict=True):
            _check_integers(name, column, dtype)
            cast.append(column.astype(dtype))
        if dtypes != [column.dtype for column in table.columns]:
            self._check_answers(table, replace(table, columns=cast))
        if self._keys is None:
            return np.stack(cast, axis=1)
        return {key: column[:, None] for key, column in zip(self._keys, cast, strict=True)}

    def _check_answers(self, table: Table, cast: Table) -> None:
        wanted, given = self._evaluate(table), self._evaluate(cast)
        differs = ~same(given, wanted)
        if wanted.dtype.kind == "i":
            differs |= changed_by_cast(wanted, given.dtype)
        if differs.any():
            dtypes = " and ".join(sorted({column.dtype.name for column in cast.columns}))
            raise ValueError(
                f"`model` takes {dtypes}, in which row {differs.argmax()} has another answer. Use "
                "`predict`, or learn from a data frame in the dtypes that the model will get."
            )

    def predict(self, x: Any) -> np.ndarray:
        """One answer per row, computed in `x`'s own dtypes. Named columns are matched by name.

        Raises:
            ValueError: For a column that is missing or unreadable, or an answer that overflows.
        """
        answers = self._evaluate(self._read(x))
        if not (finite := np.isfinite(answers)).all():
            raise ValueError(f"The answer for row {finite.argmin()} overflows {answers.dtype}.")
        return answers

    def _read(self, x: Any) -> Table:
        names = [name.name for name in self._names]
        labels = set(column_names(x) or ())
        # A rule from an array has names only if it was given some. Then they must all match.
        by_name = self._keys or (names if labels & set(names) else None)
        table = read_table(x, by_name, names)
        if len(table.columns) != len(names):
            raise ValueError(f"The rule takes {len(names)} columns. `x` has {len(table.columns)}.")
        return table

    def _evaluate(self, table: Table) -> np.ndarray:
        if widest("int") != "int64" and any(
            column.dtype.kind == "i" and (column != column.astype("int32")).any()
            for column in table.columns
        ):
            raise ValueError("`x` needs 64-bit integers. Set KERAS_X64_MODE=explicit_x64.")
        outputs = ops.convert_to_numpy(self._layer([c[:, None] for c in table.columns]))[:, 0]
        return outputs > 0.5 if self._yes_no else outputs

    def __repr__(self) -> str:
        score = f"{np.floor(self.score * 1000) / 10:g}% of {self.held_out:,} held-out rows"
        if not self.fits and not self._yes_no:
            return (
                f"No rule fits exactly. The closest one found, {self.expression}, is right on "
                f"{score}, with a mean absolute error of {self._error:.3g}."
            )
        if not self.fits:
            return (
                f"No rule fits. The closest one found, {self.expression}, is right on {score}; "
                f"always giving the most common answer is right on {self._guess:.0%}."
            )
        lines = [str(self.expression), f"Right on {score}."]
        if self.score < 1:
            lines.append("The rest are noise, or the true rule is of a kind that is not searched.")
        if {self._names[i] for i in self._times} & self.expression.free_symbols:
            lines.append("Times are in nanoseconds; dates count from 1970 in UTC.")
        return "\n".join(lines)


def same(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Equality, up to the rounding of floats."""
    floats = [a.dtype for a in (predicted, true) if a.dtype.kind == "f"]
    if not floats:
        return predicted == true
    eps = max(float(np.finfo(dtype).eps) for dtype in floats)
    # A float32 answer may be the rounding of a more precise prediction. Otherwise, both went
    # through a few roundings of their own.
    rounded_once = true.dtype == "float32" and predicted.dtype != "float32"
    slack = np.spacing(np.abs(true)) / 2 if rounded_once else 2 * eps * np.abs(true)
    # Terms as large as the answers' spread may have cancelled. An offset excuses nothing.
    distinct = np.unique(true).astype("float64")
    spread = np.median(np.abs(distinct - np.median(distinct)))
    slack = slack + max(_FITTED_DIGITS, 32 * eps) * spread
    if (true % 1 == 0).all() and np.abs(true).max() < 1 / eps:
        slack = np.minimum(slack, 0.25)
    return np.abs(predicted - true) <= slack


def _check_integers(name: sympy.Symbol, column: np.ndarray, dtype: np.dtype) -> None:
    if "i" not in (column.dtype.kind, dtype.kind) or not changed_by_cast(column, dtype).any():
        return
    if (column % 1).any():
        raise ValueError(f"Column '{name}' holds fractions, but `model` takes integers.")
    raise ValueError(
        f"Column '{name}' holds integers that `model`'s {dtype} input would round. Use `predict`, "
        "or learn from a data frame or a dict, whose columns stay apart."
    )


def _is_plain(keys: list[str]) -> bool:
    return all(key.isascii() and key.isidentifier() and key[0].isalpha() for key in keys)
