"""The exact forms of `LookupTable` and `AutomatonCell`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_nsr._core.arrays import spread_over
from keras_nsr._core.domain import Domain, Span
from keras_nsr._core.failure import UntrainedError
from keras_nsr._core.running import to_numpy
from keras_nsr.harden.protocol import Evidence, Naming
from keras_nsr.routine.finite import ExactAutomatonCell, ExactTable, FiniteLayer
from keras_nsr.routine.nodes import Node, Variable
from keras_nsr.routine.routine import Routine, Step
from keras_nsr.routine.table import Table
from keras_nsr.search.automata.formulas import Term
from keras_nsr.search.automata.machine import UNKNOWN, Machine, Run, Traces
from keras_nsr.search.automata.merging import Alphabet, fitted, period, smallest
from keras_nsr.search.automata.naming import Column, Named, named

_SURE = 1 / 3  # of the median lead of the likeliest class over the next
_MOSTLY = 0.75  # of the steps
_STATE = Variable("state")
_SAME_CHANCE = 0.02  # in half precision too
_PRODUCTS_PER_BATCH = 2**24  # of a state's and some symbols' probabilities


def exact_table(layer: Any, evidence: Evidence) -> FiniteLayer:
    row_shape = evidence.inputs.shape[-1 if layer.symbols else -2 :]
    rows = evidence.inputs.reshape(-1, *row_shape)
    if (mask := layer.compute_mask(evidence.inputs, evidence.options.get("mask"))) is not None:
        leading = evidence.inputs.shape[: -len(row_shape)]
        rows = rows[spread_over(leading, to_numpy(mask)).ravel()]
    chances = _in_batches(layer, layer, rows)
    traces = _traces(layer, rows[:, None], chances[:, None], np.ones((len(rows), 1), bool))
    machine = _machine(layer, np.zeros(layer.answers.shape[:-1], int))
    run = smallest(machine, traces, _alphabets(layer, evidence))
    return _exact_form(ExactTable, layer, run, evidence)


def exact_cell(cell: Any, evidence: Evidence) -> FiniteLayer:
    if "sequences" not in evidence.options:
        raise ValueError(
            f"Cannot harden '{cell.name}': an AutomatonCell must be the only cell of its `RNN`, "
            "of Keras 3 and with no `initial_state`. Chain `RNN`s in place of stacking cells."
        )
    items, is_due = evidence.options["sequences"]
    loop = keras.layers.RNN(cell, return_sequences=True, dtype=cell.dtype_policy)
    chances = _in_batches(loop, cell, items)
    traces = _traces(cell, items, chances, is_due)
    machine = _machine(cell, to_numpy(cell.prepare())[:, cell.classes :].argmax(axis=-1))
    alphabets = _alphabets(cell, evidence)
    if (labels := _labels(chances, is_due, evidence)) is None:
        run = smallest(machine, traces, alphabets)
    else:
        run = fitted(machine, traces, np.where(traces.is_due, labels, UNKNOWN), alphabets)
    return _exact_form(ExactAutomatonCell, cell, run, evidence)


def _machine(layer: Any, moves: np.ndarray) -> Machine:
    legends = np.tile(np.arange(layer.count), (layer.inputs, 1))
    return Machine(moves.reshape(layer.answers.shape[:-1]), legends)


def _labels(chances: np.ndarray, is_due: np.ndarray, evidence: Evidence) -> np.ndarray | None:
    """The model's, for each step, if its outputs are this layer's."""
    if evidence.classified is None:
        return None
    outputs, classes = evidence.classified
    own = chances[is_due]
    if own.shape != outputs.shape or not np.allclose(own, outputs, atol=_SAME_CHANCE):
        return None
    labels = np.full(is_due.shape, UNKNOWN)
    labels[is_due] = classes
    return labels


def _in_batches(function: keras.Layer, layer: Any, x: np.ndarray) -> np.ndarray:
    rows = max(1, _PRODUCTS_PER_BATCH // (layer.states * layer.count**layer.inputs))
    outputs = [to_numpy(function(x[first : first + rows])) for first in range(0, len(x), rows)]
    return np.concatenate(outputs).astype("float32")


def _traces(layer: Any, items: np.ndarray, chances: np.ndarray, is_due: np.ndarray) -> Traces:
    """The likeliest symbols and classes. A tie, which training has never broken, is no answer."""
    symbols = items if layer.symbols else items.argmax(axis=-1)
    second, first = np.moveaxis(np.sort(chances, axis=-1)[..., -2:], -1, 0)
    lead = first - second
    is_due = is_due & (lead > 0)
    if not is_due.any():
        raise UntrainedError(f"Cannot harden '{layer.name}': it has learned no answer for `x`.")
    return Traces(
        symbols=symbols.reshape(*is_due.shape, layer.inputs).astype(int),
        answers=np.where(is_due, chances.argmax(axis=-1), UNKNOWN),
        is_sure=lead >= _SURE * np.median(lead[is_due]),
        classes=layer.classes,
        is_doubtful=False if layer.symbols else _is_doubtful(items, is_due.shape),
    )


def _is_doubtful(items: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """For each step, whether its reader is much less sure than it mostly is."""
    doubts = (1 - items.max(axis=-1)).reshape(*shape, -1).max(axis=-1)
    return np.asarray(doubts > 2 * np.quantile(doubts, _MOSTLY))


def _exact_form(cls: type[FiniteLayer], layer: Any, run: Run, evidence: Evidence) -> FiniteLayer:
    alphabets = _alphabets(layer, evidence)
    machine = named(run, alphabets)

    lengths = np.flatnonzero(run.traces.is_due.any(axis=0)) + 1
    stride = period(run.machine, lengths)
    domain = Domain((Span(int(lengths[0] - 1) % stride + 1, None, stride),))
    exact = cls(
        _routine(machine, domain, with_legends=bool(alphabets)),
        symbols=layer.count,
        classes=layer.classes,
        takes_tokens=layer.symbols is not None,
        states=run.machine.states,
        name=layer.name,
        dtype=layer.variable_dtype,
    )
    if alphabets:
        plain = _routine(machine, domain, with_legends=False)
        evidence.namings.append(Naming(exact, machine.legends, plain))
    return exact


def _alphabets(layer: Any, evidence: Evidence) -> list[Alphabet]:
    """The symbols of a model's only reader mean the same in every input."""
    if layer.symbols or not evidence.readers:
        return []
    inputs = tuple(range(layer.inputs))
    return [inputs] if len(evidence.readers) == 1 else [(index,) for index in inputs]


def _routine(machine: Named, domain: Domain, with_legends: bool) -> Routine:
    """`with_legends`, it takes the soft layer's symbols, and looks up their numbers."""
    inputs = [Variable(f"x{index}") for index in range(len(machine.legends))]
    numbering = _numbering(machine, inputs) if with_legends else []
    symbols = [step.variable for step in numbering] or inputs
    if len(machine.axes[0]) == 1:
        output = _value("table", machine.answers, machine.axes, [0, *symbols])
        return Routine(inputs, [output], numbering)

    body = _moore_step if machine.by_new_state is not None else _mealy_step
    steps, output = body(machine, [_STATE, *symbols])
    return Routine(inputs, [output], [*numbering, *steps], {_STATE: 0}, domain=domain)


def _numbering(machine: Named, inputs: Sequence[Variable]) -> list[Step]:
    steps = []
    for index, (given, legend) in enumerate(zip(inputs, machine.legends, strict=True)):
        numbers = _table("number", legend, [range(len(legend))])
        steps.append(Step(Variable(f"symbol{index}"), ("LookUp", numbers, 0, given)))
    return steps


def _moore_step(machine: Named, operands: Sequence[Node]) -> tuple[list[Step], Node]:
    """The move, and then the new state's answer."""
    assert machine.by_new_state is not None
    move = Step(_STATE, _value("next_state", machine.moves, machine.axes, operands))
    return [move], _value("table", machine.by_new_state, machine.axes[:1], [_STATE])


def _mealy_step(machine: Named, operands: Sequence[Node]) -> tuple[list[Step], Node]:
    """The answer, and then the move. A step that needs only one must not fail for the other."""
    moves, answers, answer = machine.moves, machine.answers, Variable("answer")
    is_met = (moves.entries != UNKNOWN) | (answers.entries != UNKNOWN)
    is_met |= moves.formula is not None or answers.formula is not None
    steps = [
        Step(answer, _value("table", answers, machine.axes, operands, is_met)),
        Step(_STATE, _value("next_state", moves, machine.axes, operands, is_met)),
    ]
    if answers.formula is not None or UNKNOWN not in answers.entries[is_met]:
        return steps, answer
    classes = np.unique(answers.entries)[1:]
    return steps, ("LookUp", _table("known", classes, [classes.tolist()]), 0, answer)


def _value(
    name: str,
    column: Column,
    axes: Sequence[Sequence[int]],
    operands: Sequence[Node],
    is_listed: np.ndarray | None = None,
) -> Node:
    """The column's formula, or else a look-up in the table of this name."""
    if column.formula is not None:
        return _node(column.formula, operands)
    if not isinstance(operands[0], Variable):  # there is one state
        return ("LookUp", _table(name, column.entries[0], axes[1:]), 0, *operands[1:])
    return ("LookUp", _table(name, column.entries, axes, is_listed), 0, *operands)


def _table(
    name: str,
    numbers: np.ndarray,
    axes: Sequence[Sequence[int]],
    is_listed: np.ndarray | None = None,
) -> Table:
    """By default, of the numbers that are known."""
    entries = {}
    for place in np.argwhere(numbers != UNKNOWN if is_listed is None else is_listed).tolist():
        key = tuple(axis[index] for axis, index in zip(axes, place, strict=True))
        entries[key] = (int(numbers[tuple(place)]),)
    has_gaps = (UNKNOWN,) in entries.values()
    return Table(entries, f"{UNKNOWN} is for what training never met." if has_gaps else "", name)


def _node(term: Term, operands: Sequence[Node]) -> Node:
    if not isinstance(term, tuple):
        return int(term)
    if term[0] == "Axis":
        return operands[term[1]]
    name, left, right = term[0], _node(term[1], operands), _node(term[2], operands)
    match name:
        case "Subtract":
            return ("Add", left, ("Mul", -1, right))
        case "Distance":
            return ("Abs", ("Add", left, ("Mul", -1, right)))
        case "Quotient":
            return ("floor", ("Divide", left, right))
        case "Gt" | "Ge" | "Eq" | "Ne":
            return ("If", (name, left, right), 1, 0)
    return (name, left, right)
