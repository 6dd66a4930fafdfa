"""A `Rule` that reads the row before."""

import warnings
from functools import cached_property
from typing import Any

import keras
import numpy as np

from keras_nsr._core.failure import held_warnings
from keras_nsr.harden.model import guarded
from keras_nsr.routine.recurrence import ExactRecurrence
from keras_nsr.rules.examples import Examples
from keras_nsr.rules.findings import Judged
from keras_nsr.rules.log import Log
from keras_nsr.rules.rule import Rule
from keras_nsr.rules.table import Unread, column_title
from keras_nsr.search.shortest import Attempt
from keras_nsr.search.table import gaps_in


class LogRule(Rule):
    """It is judged one step at a time, from the recorded answer before, and predicts in a loop."""

    def __init__(
        self,
        attempt: Attempt,
        examples: Examples,
        is_held_out: np.ndarray,
        max_branches: int,
        log: Log,
    ) -> None:
        self._log = log
        sources = [(origin.key, origin.is_before) for origin in examples.origins]
        self._state = sources.index((log.answer, True))  # the column of the answer before
        super().__init__(attempt, examples, is_held_out, max_branches)

    def reads_the_row_before(self) -> bool:
        return any(self._schema.origin(i).is_before for i in self._schema.needed)

    def answer_column(self) -> int:
        """The index of the column that holds the answer before."""
        return self._state

    def answer_dtype(self) -> np.dtype:
        """That in which answers are handed on."""
        columns = [np.ones(0, dtype) for dtype in self._schema.dtypes]
        results = self._outputs(columns, self._routine).dtype
        own = self._schema.dtypes[self._state] if self._state in self._schema.taken else results
        return np.result_type(own, results) if results.kind == "f" else own

    def predict(self, x: Any) -> np.ndarray:
        """Runs each log forward on its own answers, from the answer in its first row.

        The rows may come in any order, and the answers are in that order.

        Raises:
            ValueError: As `Rule.predict` does. Also for a gap in `order` or `group`, two rows in
                one place, and a log whose first answer is missing.
        """
        unread = Unread.of(x)
        in_order, is_first = self._log.runs(unread)
        firsts = self._first_answers(unread, in_order[is_first])
        rows, before = in_order[~is_first], in_order[np.flatnonzero(~is_first) - 1]
        columns = self._schema.read(unread, rows, before, skipped=self._state)

        answers = np.zeros(len(in_order), np.result_type(firsts, self.answer_dtype()))
        answers[in_order[is_first]] = firsts
        places = np.arange(len(in_order))
        steps = (places - np.maximum.accumulate(places * is_first))[~is_first]
        steps *= self._state in self._schema.needed  # or else no row need wait for another
        by_step = np.split(np.argsort(steps, kind="stable"), np.cumsum(np.bincount(steps))[:-1])
        for now in filter(len, by_step):
            step = [column[now] for column in columns]
            step[self._state] = answers[before[now]]
            results = self._answers(step, rows[now])
            if results.dtype.kind == "f" and answers.dtype.kind != "f":
                answers = answers.astype("float64")
            answers[rows[now]] = results
        return self._as_given(answers, self.classes or [])

    def _first_answers(self, x: Unread, rows: np.ndarray) -> np.ndarray:
        title = column_title(self._log.answer)
        if self._log.answer not in (x.keys or ()):
            raise ValueError(f"{title} must give the answer in row {rows[0]}, where a log begins.")
        answers, texts = self._read_answers(x.named([self._log.answer])[0], title)
        firsts = answers[rows]
        if gaps_in(firsts).any():
            row = rows[gaps_in(firsts).argmax()]
            raise ValueError(f"{title} has no answer in row {row}, where a log begins.")
        if self.classes and (firsts >= len(self.classes)).any():
            row = rows[firsts.argmax()]
            raise ValueError(
                f"{title} has {texts[int(firsts.max())]!r:.40} in row {row}, a new class."
            )
        are_whole = self.answer_dtype().kind == "i" and not (firsts % 1).any()
        return firsts.astype("int64") if are_whole else firsts  # gaps have made them floats

    def _rows_to_check(
        self, x: Unread, actual: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray | None]:
        rows, before = self._log.runs(x).pairs(~gaps_in(actual))
        columns = self._schema.read(x, rows, before, skipped=self._state)
        columns[self._state] = actual[before]
        return columns, rows, before

    def _judged(
        self,
        columns: list[np.ndarray],
        actual: np.ndarray,
        rows: np.ndarray,
        before: np.ndarray | None,
    ) -> Judged:
        """After a wrong row, the next may go on from its answer, or from the one that was due."""
        judged = super()._judged(columns, actual, rows, before)
        assert before is not None
        is_wrong = ~judged.is_right
        again = 1 + np.flatnonzero(is_wrong[1:] & is_wrong[:-1] & (before[1:] == rows[:-1]))
        again = again[judged.is_known[again - 1]]
        if len(again):
            step = [column[again] for column in columns]
            step[self._state] = judged.expected[again - 1]
            second = super()._judged(step, actual[again], rows[again], None)
            for first_results, results in zip(judged, second, strict=True):
                first_results[again[second.is_right]] = results[second.is_right]
        return judged

    def sequences(self) -> dict[str, int]:
        """The columns that a loop takes, by their names, each with one of its indices."""
        schema = self._schema
        indices = {schema.sequence_key(i): i for i in schema.needed if i != self._state}
        return indices | {self._log.answer: self._state}

    @cached_property
    @held_warnings()
    def model(self) -> keras.Model:
        """The loop as a hardened Keras model, from what `inputs` gives to each step's answer."""
        schema, sequences = self._schema, self.sequences()
        dtypes = {key: schema.dtypes[i] for key, i in sequences.items()}
        dtypes[self._log.answer] = self.answer_dtype()
        inputs = {
            key: keras.Input((None, 1), dtype=dtypes[key].name, name=name)
            for key, name in zip(sequences, schema.tensor_names(list(sequences)), strict=True)
        }
        reads = [
            (list(sequences).index(schema.sequence_key(i)), int(schema.origin(i).is_before))
            if i in schema.needed
            else (0, 0)
            for i in range(len(schema.names))
        ]
        loop = ExactRecurrence(self._routine, reads, name="exact")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
            model = keras.Model(inputs, loop(list(inputs.values())), name="rule")
        headers = {key: schema.header_of_a_sequence(key, i) for key, i in sequences.items()}
        return guarded(model, [headers[key] for key in sorted(headers)])

    def inputs(self, x: Any) -> Any:
        """Converts logs of one length to what `model` takes.

        Returns:
            A dict of arrays `(logs, steps, 1)`, in the order of the rows' `group` and `order`. Of
            the answers, only each log's first is read.

        Raises:
            ValueError: As `predict` does, or if the logs differ in length.
        """
        unread, schema = Unread.of(x), self._schema
        rows, is_first = self._log.runs(unread)
        lengths = np.diff([*np.flatnonzero(is_first), len(rows)])
        if len(set(lengths.tolist())) != 1:
            raise ValueError("`model` takes logs of one length. Convert them one at a time.")
        firsts = self._first_answers(unread, rows[is_first])
        arrays = {}
        for key, i in self.sequences().items():
            if i == self._state:
                column, dtype = firsts.repeat(lengths), self.answer_dtype()
            else:
                column, dtype = schema.read_sequence(unread, i, rows, is_first), schema.dtypes[i]
            arrays[key] = schema.in_dtype(key, column, dtype).reshape(len(lengths), -1, 1)
        return arrays
