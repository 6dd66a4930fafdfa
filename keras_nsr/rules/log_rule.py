"""A `Rule` that reads the row before."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import keras
import numpy as np

from keras_nsr._core.columns import changed_by_cast, without_gaps
from keras_nsr._core.failure import held_warnings
from keras_nsr.harden.model import guarded
from keras_nsr.routine.recurrence import ExactRecurrence
from keras_nsr.rules.examples import Examples
from keras_nsr.rules.findings import Judged
from keras_nsr.rules.guess import guessed
from keras_nsr.rules.log import Log, Runs
from keras_nsr.rules.rule import Rule
from keras_nsr.rules.table import Unread, column_title
from keras_nsr.search.shortest import Attempt
from keras_nsr.search.table import gaps_in

_MANY_TURNS = 50  # which take NumPy about as long as it takes to print the rule
_MANY_LOGS = 50  # on which NumPy, taking them side by side, is as quick as plain Python
_MOST_STEPS = 20_000  # that are run forward, to judge it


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

        The rows may come in any order, and the answers are in that order. A rule that does not
        read the answer before needs no first one, and leaves a gap where that is missing.

        Raises:
            ValueError: As `Rule.predict` does. Also for a gap in `order` or `group`, two rows in
                one place, and a log that lacks a first answer which the rule needs.
        """
        unread = Unread.of(x)
        runs = self._log.runs(unread)
        starts = runs.rows[runs.is_first]
        if self._state not in self._schema.needed:
            starts = starts[self._has_an_answer(unread)[starts]]
        rows, before = runs.steps()
        answers = np.zeros(len(runs.rows), self.answer_dtype())
        if len(starts):
            firsts = self._first_answers(unread, starts)
            answers = _with(answers, starts, firsts)
        columns = self._schema.read(unread, rows, before, skipped=self._state)

        answers = self._run_forward(columns, answers, rows, before)
        unanswered = np.setdiff1d(runs.rows[runs.is_first], starts)
        return _with_gaps(self._as_given(answers, self.classes or []), unanswered)

    def _run_forward(
        self, columns: list[np.ndarray], answers: np.ndarray, rows: np.ndarray, before: np.ndarray
    ) -> np.ndarray:
        """The first `answers`, with those of the steps."""
        turns = self._turn_of_each(rows, before).max(initial=0)
        if turns >= _MANY_TURNS and len(rows) < turns * _MANY_LOGS:
            guess = guessed(self._routine, columns, self._state, answers, rows, before)
            if guess is not None and self._is_confirmed(guess, columns, rows, before):
                return guess

        for now in self._turns(rows, before):
            step = self._step(columns, now, answers[before[now]])
            answers = _with(answers, rows[now], self._answers(step, rows[now]))
        return answers

    def _is_confirmed(
        self, guess: np.ndarray, columns: list[np.ndarray], rows: np.ndarray, before: np.ndarray
    ) -> bool:
        """Whether each step, from the guess before it, gives the guess in its own row."""
        steps = self._step(columns, np.arange(len(rows)), guess[before])
        results, is_known = self._evaluate(steps, self._routine)
        agrees = is_known & (results == guess[rows])
        return bool(agrees.all()) and np.can_cast(results.dtype, guess.dtype)

    def _turns(self, rows: np.ndarray, before: np.ndarray) -> list[np.ndarray]:
        """The places of some steps, in groups that each need only the answers of earlier ones."""
        turns = self._turn_of_each(rows, before)
        return np.split(np.argsort(turns, kind="stable"), np.cumsum(np.bincount(turns)))[:-1]

    def _turn_of_each(self, rows: np.ndarray, before: np.ndarray) -> np.ndarray:
        """For each of some steps, how many it must wait for."""
        places = np.arange(len(rows))
        waits = (before == np.roll(rows, 1)) & (self._state in self._schema.needed)
        return places - np.maximum.accumulate(places * ~waits)

    def _step(
        self, columns: list[np.ndarray], places: np.ndarray, answers_before: np.ndarray
    ) -> list[np.ndarray]:
        step = [column[places] for column in columns]
        step[self._state] = answers_before
        return step

    def _has_an_answer(self, x: Unread) -> np.ndarray:
        if self._log.answer not in (x.keys or ()):
            return np.zeros(len(x.columns[0]), bool)
        (answers,) = x.named([self._log.answer])
        return ~without_gaps(column_title(self._log.answer), answers)[1]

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
        are_whole = self.answer_dtype().kind == "i"
        are_whole = are_whole and not changed_by_cast(firsts, np.dtype("int64")).any()
        return firsts.astype("int64") if are_whole else firsts  # gaps have made them floats

    def _rows_to_check(
        self, x: Unread, actual: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        runs, has_answer = self._log.runs(x), ~gaps_in(actual)
        answers, is_reached = self._carried(x, runs, actual)
        rows, before = runs.steps()
        is_checked = has_answer[rows] & (has_answer[before] | is_reached[rows])
        rows, before = rows[is_checked], before[is_checked]
        columns = self._schema.read(x, rows, before, skipped=self._state)
        columns[self._state] = answers[before]
        return columns, rows, before

    def _carried(self, x: Unread, runs: Runs, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The answers, with the rule's own in the gaps; and the rows that it reaches across one."""
        is_gap = gaps_in(actual)
        answers, is_reached = np.where(is_gap, 0, actual), np.zeros(len(actual), bool)
        rows, before = runs.across_gaps(~is_gap)
        if not len(rows):
            return answers, is_reached
        is_readable = self._schema.is_readable(x, rows, before, skipped=self._state)
        rows, before = rows[is_readable], before[is_readable]
        columns = self._schema.read(x, rows, before, skipped=self._state)

        can_go_on = ~is_gap | (self._state not in self._schema.needed)
        for now in self._turns(rows, before):
            step = self._step(columns, now, answers[before[now]])
            results, is_known = self._evaluate(step, self._routine)
            is_reached[rows[now]] = can_go_on[before[now]]
            is_filled = is_gap[rows[now]] & is_reached[rows[now]] & is_known
            answers = _with(answers, rows[now[is_filled]], results[is_filled])
            can_go_on[rows[now[is_filled]]] = True
        return answers, is_reached

    def judge_across_gaps(self, x: Unread, actual: np.ndarray) -> None:
        """Adds to its findings the rows after a gap in the answers, which were no examples."""
        if not gaps_in(actual).any():
            return
        columns, rows, before = self._rows_to_check(x, actual)
        judged = self._judged(columns, actual[rows], rows, before)
        mistakes = int(np.count_nonzero(~judged.is_right))
        inexact = int(np.count_nonzero(judged.is_right & ~judged.is_given))
        self._adopt(replace(self._findings, rows=len(rows), mistakes=mistakes, inexact=inexact))

    def judge_whole_runs(self, x: Unread, actual: np.ndarray) -> None:
        """Steps that each miss a float's last digit may end far from the recorded answers."""
        if not self.exact or self.answer_dtype().kind != "f":
            return
        columns, rows, before = self._rows_to_check(x, actual)
        if np.array_equal(self._evaluate(columns, self._routine)[0], actual[rows]):
            return
        columns = [column[:_MOST_STEPS] for column in columns]
        rows, before = rows[:_MOST_STEPS], before[:_MOST_STEPS]
        answers = np.zeros(len(actual), self.answer_dtype())
        answers[before] = columns[self._state]
        try:
            found = self._run_forward(columns, answers, rows, before)[rows]
            drifts = not self._precision.for_storage_of(actual).is_same(found, actual[rows]).all()
        except ValueError:  # it has left the range of its floats
            drifts = True
        self._adopt(replace(self._findings, drifts=drifts))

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
            step = self._step(columns, again, judged.expected[again - 1])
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


def _with(answers: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The answers with these values in these rows, in a wider dtype if those need one."""
    answers = answers.astype(np.result_type(answers, values), copy=False)
    answers[rows] = values
    return answers


def _with_gaps(answers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """With NaN, NaT or `None` in these rows. Integers become floats, unless that rounds any."""
    if len(rows) and answers.dtype.kind in "ib":
        is_large = changed_by_cast(answers, np.dtype("float64")).any()
        answers = answers.astype(object if is_large else "float64")
    if len(rows):
        answers[rows] = None
    return answers
