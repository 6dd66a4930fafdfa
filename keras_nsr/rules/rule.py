"""What `learn_rule` returns."""

import datetime
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import keras
import numpy as np

from keras_nsr import _migrate
from keras_nsr._core.columns import as_spans, as_times, changed_by_cast, check_zone
from keras_nsr._core.failure import NoAnswerError, held_warnings, only_where
from keras_nsr._core.symbols import is_boolean
from keras_nsr.harden.model import guarded
from keras_nsr.routine.layer import Exact
from keras_nsr.routine.nodes import Node, Variable, is_constant, variables_in
from keras_nsr.routine.operations import RELATIONS
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.values import as_numbers, to_tensors
from keras_nsr.rules import wording
from keras_nsr.rules.examples import Examples
from keras_nsr.rules.findings import Findings, Judged, findings_of
from keras_nsr.rules.formulas import formula_of
from keras_nsr.rules.schema import Schema
from keras_nsr.rules.table import Unread, answers_beside, listed, read_column
from keras_nsr.search.shortest import Attempt
from keras_nsr.search.table import Kind, gaps_in
from keras_nsr.search.values.target import Precision


class Rule:
    """A learned rule. Printing it says whether it is exact, has exceptions, or only approximates.

    Attributes:
        expression: The rule as a sympy formula in the columns' names. A text is a symbol such as
            `'gold'`, a time is in nanoseconds, and `isnan` tests for a gap.
        exact: Whether `predict` and the printed source give every answer, held out or not, and
            it is no mere curve fit.
        score: The share of held-out rows that it gets right.
        held_out: The number of those rows, which took no part in the search.
        fits: False if `expression` is only the closest that was found: it scores under 90%, or
            does little better than always giving the most common answer.
        classes: If `y` was text, its values. `model` gives an index into them.
    """

    _unrounded: Routine | None = None  # what `_precision` applies to, if not to the routine itself
    _zone: datetime.tzinfo | None = None  # of answers that are dates
    _span: Any = None  # one of them, if they are periods or days

    def __init__(
        self, attempt: Attempt, examples: Examples, is_held_out: np.ndarray, max_branches: int
    ) -> None:
        self._routine, in_codes, self._unrounded, ties = formula_of(attempt, examples)
        read = variables_in(self._routine.outputs)
        needed = [i for i, variable in enumerate(self._routine.inputs) if variable in read]
        self._schema = Schema.of(examples, needed)
        self._kind, self._zone, self.classes = examples.kind, examples.zone, examples.classes
        self._span = examples.span
        self.expression: Any = wording.with_texts(in_codes, self._schema.texts(), self.classes)

        self._precision = attempt.target.precision
        if self._unrounded is None and not self._precision.has_a_fine_play:
            self._precision = replace(self._precision, play=0.0)  # nothing accounts for it
        columns = self._schema.needed_of(examples.table.columns)
        judged = self._judged(columns, examples.answers, examples.rows, examples.before)
        findings = findings_of(judged, attempt, ties, examples, is_held_out, max_branches)
        missed = self._missed_in_print(columns, judged, examples.answers)
        self._adopt(replace(findings, missed_in_print=missed))
        if not self._findings.inexact:
            self._unrounded, self._precision = None, self._precision.unrounded()

    def _adopt(self, findings: Findings) -> None:
        self._findings = findings
        self.score, self.held_out = findings.score, findings.held_out
        self.fits, self.exact = findings.fits, findings.is_exact

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_migrate.rule_attributes(state))
        self.__dict__.pop("model", None)  # it is made anew, in today's class

    @property
    def categories(self) -> dict[str, int]:
        """The number that `model` takes for each text, in the columns that the rule reads."""
        return dict(self._schema.codes)

    def confusion(self) -> np.ndarray:
        """For each class that it gave on its examples, how many of them had each class."""
        if self._findings.confusion is None:
            raise ValueError("Only a rule for classes, learned by 0.3.0 or later, has that.")
        return np.array(self._findings.confusion, "float64")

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
        names = schema.tensor_names(schema.keys)
        taken = {i: keras.Input((1,), dtype=dtypes[i].name, name=names[i]) for i in schema.taken}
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
            One answer per row, computed in `x`'s own dtypes, in the form that `y` had. Dates with
            a zone are Python's `datetime`s.

        Raises:
            ValueError: For a column that is missing or unreadable, a category that the rule has
                not seen, a gap that it does not provide for, or an answer that is not finite.
        """
        return self._as_given(self._answers(self._schema.read(Unread.of(x))), self.classes or [])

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
        actual, texts = self._read_answers(answers_beside(x, unread, y)[0], "`y`")
        if len(actual) != len(unread.columns[0]):
            raise ValueError(f"`x` has {len(unread.columns[0])} rows, but `y` has {len(actual)}.")
        columns, rows, before = self._rows_to_check(unread, actual)
        judged = self._judged(columns, actual[rows], rows, before)
        wrong = np.flatnonzero(~judged.is_right)
        wrong = wrong[np.argsort(rows[wrong])]
        answers = [self._as_given(a[wrong], texts) for a in (judged.expected, actual[rows])]
        if not judged.is_known.all():
            answers[0] = np.where(judged.is_known[wrong], answers[0], np.array(None))
        return listed(x, rows[wrong], *answers)

    def _read_answers(self, y: Any, title: str) -> tuple[np.ndarray, list[str]]:
        """As numbers, and the texts that those stand for."""
        codes = {text: index for index, text in enumerate(self.classes or ())}
        answers, kind, _ = read_column(title, y, codes or None)
        if kind != self._kind and not gaps_in(answers).all() and self._schema.tells_times_apart:
            gives = f"text, such as {next(iter(codes))!r:.40}" if codes else f"{self._kind.value}s"
            raise ValueError(
                f"{title} holds {kind.value}s, but the rule gives {gives}. Convert it."
            )
        if kind == Kind.DATE and self._schema.origins:
            check_zone(title, y, had_one=self._zone is not None)
        return answers, list(codes)

    def _rows_to_check(
        self, x: Unread, actual: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray | None]:
        """Their columns and their indices, and in a log those of the rows before."""
        rows = np.flatnonzero(~gaps_in(actual))
        return self._schema.read(x, rows), rows, None

    def _judged(
        self,
        columns: list[np.ndarray],
        actual: np.ndarray,
        rows: np.ndarray,
        before: np.ndarray | None,
    ) -> Judged:
        expected, is_known = self._evaluate(columns, self._routine)
        is_given = is_known & self._precision.for_storage_of(actual).is_same(expected, actual)
        is_right, others = is_given.copy(), np.flatnonzero(is_known & ~is_given)
        if len(others):
            routine = self._unrounded or self._routine
            unrounded, _ = self._evaluate([column[others] for column in columns], routine)
            is_right[others] = self._precision.is_rounding_of(unrounded, actual[others])
        return Judged(expected, is_known, is_given, is_right)

    def _missed_in_print(
        self, columns: list[np.ndarray], judged: Judged, actual: np.ndarray
    ) -> int:
        """How many of the answers that it gives are lost in printed code, which has no float32."""
        if all(columns[i].dtype != "float32" for i in self._schema.needed):
            return 0
        doubles = [x.astype("float64") if x.dtype == "float32" else x for x in columns]
        printed, is_known = self._evaluate([*doubles, *columns], _in_64_bits(self._routine))
        if printed.dtype.kind == judged.expected.dtype.kind:
            printed = printed.astype(judged.expected.dtype)
        is_given = is_known & self._precision.for_storage_of(actual).is_same(printed, actual)
        return int(np.count_nonzero(judged.is_given & ~is_given))

    def _as_given(self, answers: np.ndarray, texts: list[str]) -> np.ndarray:
        """In the form that `y` had."""
        if self._kind == Kind.CATEGORY:
            return np.array(texts, object)[answers.astype(int)]
        if self._kind.is_time:
            times = as_times(answers, self._kind == Kind.DATE, self._zone)
            return times if self._span is None else as_spans(times, self._span)
        are_verdicts = is_boolean(self.expression) and np.isin(answers, (0, 1)).all()
        return answers.astype(bool) if are_verdicts else answers

    def _answers(self, columns: list[np.ndarray], rows: np.ndarray | None = None) -> np.ndarray:
        """`rows` are their places in the user's table, if those differ."""
        answers, is_known = self._evaluate(columns, self._routine)
        if not is_known.all():
            place = int(is_known.argmin())
            row = place if rows is None else int(rows[place])
            self._schema.refuse_gaps(columns, place, row)
            try:
                with only_where(np.arange(len(is_known)) == place):
                    self._outputs(columns, self._routine)
            except NoAnswerError as error:
                raise ValueError(f"The answer for row {row} {error.why}") from None
            raise ValueError(
                f"The answer for row {row} overflows {answers.dtype}, divides by zero, or takes "
                "a root or a logarithm that has no value."
            )
        return answers

    def _evaluate(
        self, columns: list[np.ndarray], routine: Routine
    ) -> tuple[np.ndarray, np.ndarray]:
        """The answers, and whether each is one: it is finite, and needs no gap."""
        is_known = np.ones(len(columns[0]), bool)
        if (floats := self._schema.with_nan_in_integers(columns)) is not None:
            _, is_known = self._outputs_where_known(floats, routine)
            columns = [np.where(is_known | ~gaps_in(column), column, 0) for column in columns]
        outputs, has_a_value = self._outputs_where_known(columns, routine)
        is_known &= has_a_value
        if is_boolean(self.expression):
            return outputs > 0.5, is_known
        if self.classes is not None:
            return np.where(is_known, outputs, 0).astype("int64"), is_known
        return outputs, is_known

    def _outputs_where_known(
        self, columns: list[np.ndarray], routine: Routine
    ) -> tuple[np.ndarray, np.ndarray]:
        """And whether each is known. A row that the routine refuses does not stop the others."""
        is_known = np.ones(len(columns[0]), bool)
        while True:
            try:
                with nullcontext() if is_known.all() else only_where(is_known):
                    outputs = self._outputs(columns, routine)
                return outputs, is_known & np.isfinite(outputs)
            except NoAnswerError as error:
                is_known[error.rows] = False

    def _outputs(self, columns: list[np.ndarray], routine: Routine) -> np.ndarray:
        results = routine.run([column[:, None] for column in columns])
        (outputs,) = to_tensors(as_numbers(results, "float32"))
        return outputs[:, 0]

    def __repr__(self) -> str:
        lines = wording.lines(self.expression, self._schema.kinds_by_name(), self._kind)
        is_numeric = self.classes is None and not is_boolean(self.expression)
        lines += wording.tables_in(self.expression, self._schema.texts())
        return self._findings.report(lines, is_numeric)


def _in_64_bits(routine: Routine) -> Routine:
    """It takes the columns twice. It computes on the first, and tests the second against constants.

    Printed code does likewise: a float32 that prints as 0.1 is equal to that constant.
    """
    doubles = {variable: Variable(f"double_{variable.name}") for variable in routine.inputs}

    def widened(node: Node) -> Node:
        match node:
            case Variable():
                return doubles[node]
            case (name, Variable(), other) | (name, other, Variable()) if (
                name in RELATIONS and is_constant(other)
            ):
                return node
            case tuple():
                return tuple(map(widened, node))
        return node

    return Routine([*doubles.values(), *routine.inputs], list(map(widened, routine.outputs)))
