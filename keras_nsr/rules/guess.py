"""A quick guess at the answers of a long log, by the rule's printed Python.

One step in NumPy takes a hundred times as long as one in plain Python, but NumPy can check all the
steps at once. So the guess need not always be right.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_nsr.routine.nodes import Node, Type, Variable
from keras_nsr.routine.printers import printed
from keras_nsr.routine.printers.lowering import straight_function
from keras_nsr.routine.routine import Routine
from keras_nsr.routine.table import Table


def guessed(
    routine: Routine,
    columns: list[np.ndarray],
    state: int,
    answers: np.ndarray,
    rows: np.ndarray,
    before: np.ndarray,
) -> np.ndarray | None:
    """A copy of `answers` with a guess in each of the `rows`, or `None` if a step fails.

    Args:
        routine: One step.
        columns: Its inputs, for each step in order.
        state: The index of the input that is the answer before.
        answers: Those that begin the logs are known.
        rows: Each step's place among the answers.
        before: The place of the answer before it.
    """
    dtypes = [answers.dtype if i == state else column.dtype for i, column in enumerate(columns)]
    items = zip(*(column.tolist() for column in columns), strict=True)
    answers = answers.copy()
    try:
        step = _as_function(routine, dtypes)
        with np.errstate(over="raise"):
            for row, earlier, item in zip(rows.tolist(), before.tolist(), items, strict=True):
                answers[row] = step(*item[:state], answers.item(earlier), *item[state + 1 :])
    except (ArithmeticError, ValueError):
        return None
    return answers


def _as_function(routine: Routine, dtypes: list[np.dtype]) -> Callable[..., Any]:
    """Its source has only numbers and the names given here, and so no text of the user's."""
    parameters = [Variable(f"x{i}", Type.of_dtype(dtype.name)) for i, dtype in enumerate(dtypes)]
    nameless = Routine(routine.inputs, list(map(_without_words, routine.outputs)))
    namespace: dict[str, Any] = {}
    exec(printed(straight_function(nameless, parameters), "python", name="step"), namespace)
    return namespace["step"]


def _without_words(node: Node) -> Node:
    match node:
        case ("LookUp", table, *operands):
            return ("LookUp", Table(table.entries), *map(_without_words, operands))
        case tuple():
            return tuple(map(_without_words, node))
    return node
