"""What `learn_rule` returns."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import keras
import numpy as np
import sympy

from keras_nsr import _migrate
from keras_nsr._core.columns import changed_by_cast
from keras_nsr._core.failure import held_warnings
from keras_nsr._core.symbols import columns as column_symbols
from keras_nsr._core.symbols import is_boolean
from keras_nsr.harden.model import guarded
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.values import as_numbers, to_tensors
from keras_nsr.rules import wording
from keras_nsr.rules.findings import findings_of
from keras_nsr.rules.schema import Schema
from keras_nsr.rules.table import Examples, Unread, answers_beside, listed, read_column
from keras_nsr.search.branches import Branch
from keras_nsr.search.table import Kind, gaps_in
from keras_nsr.search.values.target import Precision


class Rule:
    """A learned rule. Printing it says whether it is exact, has exceptions, or only approximates.

    Attributes:
        expression: The rule as a sympy formula in the columns' names. A text is a symbol such as
            `'gold'`, a time is in nanoseconds, and `isnan` tests for a gap.
        exact: Whether it is right on every row, held out or not, up to the rounding of `y`.
        score: The share of held-out rows that it gets right, likewise.
        held_out: The number of those rows, which took no part in learning.
        fits: False if `expression` is only the closest that was found: it scores under 90%, or
            does little better than always giving the most common answer.
        classes: If `y` was text, its values. `model` gives an index into them.
    """

    def __init__(
        self,
        formula: sympy.Basic,
        branches: Sequence[Branch],
        examples: Examples,
        is_held_out: np.ndarray,
        max_branches: int,
    ) -> None:
        self._routine = Routine.of(column_symbols(examples.table.width), [formula])
        self._schema = Schema.of(examples, [int(x.name[1:]) for x in formula.free_symbols])
        self._kind, self._precision = examples.kind, examples.precision
        self.classes = examples.classes
        (in_codes,) = self._routine.formulas(examples.names)
        self.expression: Any = wording.with_texts(in_codes, self._schema.texts(), self.classes)

        predicted, is_known = self._evaluate(self._schema.needed_of(examples.table.columns))
        self._findings = findings_of(
            predicted, is_known, branches, examples, is_held_out, max_branches
        )
        self.score, self.held_out = self._findings.score, self._findings.held_out
        self.fits, self.exact = self._findings.fits, self._findings.is_exact

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_migrate.rule_attributes(state))
        self.__dict__.pop("model", None)  # it is made anew, in today's class

    @property
    def categories(self) -> dict[str, int]:
        """The number that `model` takes for each text, in the columns that the rule reads."""
        return dict(self._schema.codes)

    def in_codes(self) -> tuple[Routine, Schema]:
        """Its routine, with a number for each text, and the columns that this reads."""
        return self._routine, self._schema

    @cached_property
    @held_warnings()  # `learn_rule` has given them
    def model(self) -> keras.Model:
        """The rule as a hardened Keras model. It reads a data frame, or what `inputs(x)` gives."""
        schema, dtypes = self._schema, self._schema.model_dtypes()
        layer = Exact(self._routine, dtype="float32", name="exact")
        if schema.keys is None:
            inputs = keras.Input((len(dtypes),), dtype=dtypes[0].name)
            model = keras.Model(inputs, layer(inputs), name="rule")
            return guarded(model, [schema.header(range(len(dtypes)))])
        # A column's own name may not be a valid one for a tensor.
        is_plain = all(
            key.isascii() and key.isidentifier() and key[0].isalpha() for key in schema.keys
        )
        taken = {
            i: keras.Input((1,), dtype=dtypes[i].name, name=schema.keys[i] if is_plain else f"x{i}")
            for i in schema.taken
        }
        outputs = layer([taken.get(i, taken[schema.taken[0]]) for i in range(len(dtypes))])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
            model = keras.Model({schema.keys[i]: taken[i] for i in taken}, outputs, name="rule")
        by_key = {schema.keys[i]: schema.header([i]) for i in taken}
        return guarded(model, [by_key[key] for key in sorted(by_key)])

    def inputs(self, x: Any) -> Any:
        """Converts a table to what `model` takes.

        Returns:
            An array, or a dict of columns. Times are nanoseconds, texts are their `categories`,
            and a column that the rule does not read is zeros.

        Raises:
            ValueError: As `predict` does, or if `model`'s fixed dtypes would change an answer.
        """
        schema = self._schema
        columns = schema.read(Unread.of(x))
        cast = schema.in_model_dtypes(columns)
        is_cast = [column.dtype for column in cast] != [column.dtype for column in columns]
        if is_cast or any(gaps_in(columns[i]).any() for i in schema.with_gaps):
            self._check_same_answers(self._answers(columns), self._answers(cast), cast)
        if schema.keys is None:
            return np.stack(cast, axis=1)
        return {schema.keys[i]: cast[i][:, None] for i in schema.taken}

    def _check_same_answers(
        self, wanted: np.ndarray, given: np.ndarray, cast: list[np.ndarray]
    ) -> None:
        differs = ~Precision(spread=self._precision.spread).is_same(given, wanted)
        if wanted.dtype.kind == "i":
            differs |= changed_by_cast(wanted, given.dtype)
        if differs.any():
            dtypes = " and ".join(sorted({column.dtype.name for column in cast}))
            raise ValueError(
                f"`model` takes {dtypes}, in which row {differs.argmax()} has another answer. Use "
                "`predict`, or learn from a data frame in the dtypes that the model will get."
            )

    def predict(self, x: Any) -> np.ndarray:
        """Applies the rule to a table.

        Named columns are matched by name, and only those that the rule reads are needed.

        Returns:
            One answer per row, computed in `x`'s own dtypes, and not rounded. A date or a duration
            comes as its nanoseconds.

        Raises:
            ValueError: For a column that is missing or unreadable, a category that the rule has
                not seen, a gap that it does not provide for, or an answer that is not finite.
        """
        answers = self._answers(self._schema.read(Unread.of(x)))
        return answers if self.classes is None else np.array(self.classes, object)[answers]

    def exceptions(self, x: Any, y: Any) -> Any:
        """The rows that break the rule. `y` may be a column's name; a row without one breaks none.

        Returns:
            For a data frame, those of its rows, with the rule's answer as `expected` and that of
            `y` as `actual`. They keep a pandas index, and otherwise get their position as `row`.
            For any other `x`, a NumPy record array of `row`, `expected` and `actual`.

        Raises:
            ValueError: As `predict` does, or if `y` does not belong to `x`.
        """
        unread = Unread.of(x)
        y, _ = answers_beside(x, unread, y)
        codes = {text: index for index, text in enumerate(self.classes or ())}
        actual, kind, _ = read_column("`y`", y, codes or None)
        if len(actual) != len(unread.columns[0]):
            raise ValueError(f"`x` has {len(unread.columns[0])} rows, but `y` has {len(actual)}.")
        has_answer = ~gaps_in(actual)
        if codes and kind != Kind.CATEGORY and has_answer.any():
            raise ValueError(
                f"`y` holds numbers, but the rule gives text, such as {next(iter(codes))!r:.40}. "
                "Convert `y` to text."
            )
        expected, is_known = self._evaluate(self._schema.read(unread, has_answer))
        actual = actual[has_answer]
        is_wrong = ~(is_known & self._precision.is_rounding_of(expected, actual))
        answers = [self._as_given(a[is_wrong], list(codes)) for a in (expected, actual)]
        if not is_known.all():
            answers[0] = np.where(is_known[is_wrong], answers[0], np.array(None))
        return listed(x, np.flatnonzero(has_answer)[is_wrong], *answers)

    def _as_given(self, answers: np.ndarray, texts: list[str]) -> np.ndarray:
        """In the form that `y` had."""
        if self._kind == Kind.CATEGORY:
            return np.array(texts, object)[answers.astype(int)]
        if self._kind.is_time:
            return answers.astype("int64").astype("M8[ns]" if self._kind == Kind.DATE else "m8[ns]")
        are_verdicts = is_boolean(self.expression) and np.isin(answers, (0, 1)).all()
        return answers.astype(bool) if are_verdicts else answers

    def _answers(self, columns: list[np.ndarray]) -> np.ndarray:
        answers, is_known = self._evaluate(columns)
        if not is_known.all():
            row = int(is_known.argmin())
            self._schema.refuse_gaps(columns, row)
            raise ValueError(
                f"The answer for row {row} overflows {answers.dtype}, or divides by zero."
            )
        return answers

    def _evaluate(self, columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The answers, and whether each is one: it is finite, and needs no gap."""
        is_known = np.ones(len(columns[0]), bool)
        if (floats := self._schema.with_nan_in_integers(columns)) is not None:
            is_known = np.isfinite(self._outputs(floats))
            columns = [np.where(is_known, column, 0) for column in columns]
        outputs = self._outputs(columns)
        is_known &= np.isfinite(outputs)
        if is_boolean(self.expression):
            return outputs > 0.5, is_known
        if self.classes is not None:
            return np.where(is_known, outputs, 0).astype("int64"), is_known
        return outputs, is_known

    def _outputs(self, columns: list[np.ndarray]) -> np.ndarray:
        results = self._routine.run([column[:, None] for column in columns])
        (outputs,) = to_tensors(as_numbers(results, "float32"))
        return outputs[:, 0]

    def __repr__(self) -> str:
        lines = wording.lines(self.expression, self._schema.kinds_by_name(), self._kind)
        is_numeric = self.classes is None and not is_boolean(self.expression)
        return self._findings.report(lines, is_numeric)
